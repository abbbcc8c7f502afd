"""Preparing a network and its optimiser with an `Accelerator`: the user's own, or one that is made here."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import Any, NamedTuple

from accelerate import Accelerator
from accelerate.state import AcceleratorState, GradientState, PartialState
from accelerate.utils import DistributedDataParallelKwargs, TorchDynamoPlugin, patch_environment
from torch import nn
from torch.optim import Optimizer

from .processes import ProcessGroup


class Accelerated(NamedTuple):
    accelerator: Accelerator
    network: nn.Module  # runs under autocast, and averages gradients over the processes during `backward`
    optimizer: Optimizer  # in fp16, it skips an update whose gradient overflowed

    @contextmanager
    def updating(self) -> Iterator[None]:
        """For one update, the accelerator knows only this optimiser, and is not amid an accumulation."""
        with (
            _replaced(self.accelerator, "_optimizers", [self.optimizer]),
            _replaced(self.accelerator, "sync_gradients", True),
        ):
            yield


def prepare(
    network: nn.Module, optimizer: Optimizer, group: ProcessGroup, may_skip_weights: bool
) -> Accelerated:
    """Both must be on the group's device. The network is not compiled here: the caller compiles its parts."""
    with ExitStack() as stack:
        accelerator = group.accelerator or stack.enter_context(_private_accelerator(group))
        stack.enter_context(_replaced(accelerator.state, "dynamo_plugin", TorchDynamoPlugin("no")))
        for kept in ("_models", "_optimizers"):  # or the user's accelerator would hold ours after the run
            stack.enter_context(_replaced(accelerator, kept, []))
        if may_skip_weights:
            options = accelerator.ddp_handler or DistributedDataParallelKwargs()
            options = replace(options, find_unused_parameters=True)
            stack.enter_context(_replaced(accelerator, "ddp_handler", options))
        return Accelerated(
            accelerator, *accelerator.prepare(network, optimizer, device_placement=[False, False])
        )


@contextmanager
def _private_accelerator(group: ProcessGroup) -> Iterator[Accelerator]:
    """An accelerator that shares no state with any other. It stays usable for what was prepared inside.

    All of a process's accelerators normally share one state, so ours would clash with the user's, or fix
    the precision of every later one.
    """
    with ExitStack() as stack:
        for state in (AcceleratorState, PartialState, GradientState):
            stack.enter_context(_replaced(state, "_shared_state", {}))
        if group.size == 1:  # Accelerate demands these on some cards, though one process never uses NCCL
            stack.enter_context(patch_environment(NCCL_P2P_DISABLE="1", NCCL_IB_DISABLE="1"))
        on_cpu = group.device.type == "cpu"
        yield Accelerator(mixed_precision=group.precision, cpu=on_cpu, dynamo_backend="no")


@contextmanager
def _replaced(owner: Any, name: str, value: Any) -> Iterator[None]:
    before = getattr(owner, name)
    setattr(owner, name, value)
    try:
        yield
    finally:
        setattr(owner, name, before)
