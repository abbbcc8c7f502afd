"""Which device to compute on, in what precision, with which kernels, and on how many threads."""

import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from typing import Any

import numpy as np
import psutil
import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

from ..errors import UserError

PRECISIONS = {"no": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}
# cuDNN's attention is left out: it makes a new plan for every shape, and no two batches or steps are alike.
ATTENTION_KERNELS = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]
_changing_threads = threading.Lock()
_has_computed = False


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
    """On a machine with several GPUs, make seeds, streams and graphs apply to this one."""
    return torch.cuda.device(device) if device.type == "cuda" else nullcontext()


def attention_kernels(device: torch.device) -> AbstractContextManager:
    """Choose a GPU's attention kernels. A CPU is left alone: the choice would affect every thread."""
    return sdpa_kernel(ATTENTION_KERNELS) if device.type == "cuda" else nullcontext()


def to_device(arrays: Sequence[np.ndarray], device: torch.device) -> list[Tensor]:
    """Copy arrays to a device, without waiting for a GPU to receive them."""
    tensors = map(torch.from_numpy, arrays)
    if device.type == "cuda":
        return [tensor.pin_memory().to(device, non_blocking=True) for tensor in tensors]
    return [tensor.to(device) for tensor in tensors]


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


def _after_fork() -> None:
    """Reset the lock and OpenMP's pool in a forked child, which would wait for threads that it lacks."""
    global _changing_threads
    _changing_threads = threading.Lock()
    if _has_computed:
        torch.set_num_threads(1)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)


@contextmanager
def side_by_side(most: int, one_thread_each: bool = False) -> Iterator[Callable[..., Iterator[Any]]]:
    """A `map` that works on up to `most` items at once, and gives their results in order.

    A small network's operations are too short to be split among threads, so this keeps the cores busy.
    PyTorch's thread count is divided among the workers, and is restored on leaving. Callers in other threads
    wait their turn, so it cannot be nested.
    """
    global _has_computed
    _has_computed = True
    with ExitStack() as cleanup:
        if most > 1:
            cleanup.enter_context(_changing_threads)
        # A lone item does not wait for the lock. If another task holds it, the thread count stays as it is.
        elif one_thread_each := one_thread_each and _changing_threads.acquire(blocking=False):
            cleanup.callback(_changing_threads.release)
        threads = torch.get_num_threads()
        workers = min(threads, most)
        share = 1 if one_thread_each else threads // max(workers, 1)
        if share == threads:
            cleanup.close()
        else:
            cleanup.callback(torch.set_num_threads, threads)
            torch.set_num_threads(share)
        if workers < 2:
            yield map
            return
        # Calling `get_num_threads` makes a new thread take on PyTorch's current thread count.
        pool = ThreadPoolExecutor(workers, initializer=torch.get_num_threads)
        cleanup.callback(pool.shutdown, cancel_futures=True)
        yield pool.map
