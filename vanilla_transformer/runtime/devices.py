"""Which device to compute on, in what precision, and with which kernels."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

import psutil
import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

from ..errors import UserError

PRECISIONS = {"no": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}
# cuDNN's attention is left out: it makes a new plan for every shape, and no two batches or steps are alike.
ATTENTION_KERNELS = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]


def choose_device(wanted: str | torch.device | None = None) -> torch.device:
    """The device that was asked for, or else a GPU if there is one."""
    gpu = torch.accelerator.current_accelerator(check_available=True)
    try:
        device = torch.device(wanted or gpu or "cpu")
    except RuntimeError:
        raise UserError(f"`device` must be cpu, cuda or mps, not {wanted!r}.") from None
    if device.type != "cpu" and (gpu is None or gpu.type != device.type):
        raise UserError(f"`device` is {wanted}, but PyTorch finds no such device here.")
    return device


def check_precision(precision: str, device: torch.device) -> None:
    if precision not in PRECISIONS:
        raise UserError(f"`precision` must be one of {', '.join(PRECISIONS)}, not {precision!r}.")
    if precision == "fp16" and device.type == "cpu":
        raise UserError("fp16 needs a GPU. On a CPU, leave out `precision`.")


def current_device(device: torch.device) -> AbstractContextManager:
    """Make it the one that seeds, streams and graphs apply to, where a machine has several GPUs."""
    return torch.cuda.device(device) if device.type == "cuda" else nullcontext()


def attention_kernels(device: torch.device) -> AbstractContextManager:
    """The choice is the whole process's, so it is left alone on a CPU, where threads work side by side."""
    return sdpa_kernel(ATTENTION_KERNELS) if device.type == "cuda" else nullcontext()


def memory_bytes(device: torch.device) -> int:
    if device.type == "cuda":
        return torch.cuda.get_device_properties(device).total_memory
    return psutil.virtual_memory().total


@contextmanager
def out_of_memory_advice(advice: str) -> Iterator[None]:
    try:
        yield
    except (MemoryError, RuntimeError) as error:  # only CUDA's allocator has an error type of its own
        exhausted = "can't allocate memory" in str(error) or "out of memory" in str(error)
        if exhausted or isinstance(error, MemoryError | torch.OutOfMemoryError):
            raise UserError(f"Out of memory. {advice}") from error
        raise
