"""The processes that a launcher started, and how they agree with each other.

Accelerate connects and places them. No `Accelerator` is made: all of a process's share one state, so ours
would change the user's, or fix the precision of every later one.
"""

import atexit
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from functools import partial
from typing import Any, TypeVar

import torch
from accelerate import PartialState
from accelerate.utils import get_int_from_env, parse_flag_from_env
from torch import Tensor, distributed

from ..errors import UserError
from .devices import check_precision, choose_device

T = TypeVar("T")
R = TypeVar("R")
PREPARATION = timedelta(hours=6)  # how long the others wait while one process prepares a corpus
WORLD_SIZES = ["PMI_SIZE", "OMPI_COMM_WORLD_SIZE", "MV2_COMM_WORLD_SIZE", "WORLD_SIZE"]
SHARDING = {"FSDP": "ACCELERATE_USE_FSDP", "DeepSpeed": "ACCELERATE_USE_DEEPSPEED"}
SHARDING["Megatron-LM"] = "ACCELERATE_USE_MEGATRON_LM"


@dataclass(frozen=True)
class ProcessGroup:
    """One process's view of all of them. The defaults are a process on its own.

    Gradients go over the devices' own backend. Everything else goes between the hosts over gloo, so that
    agreeing on when to stop never waits for a GPU.
    """

    device: torch.device
    precision: str = "no"
    rank: int = 0
    size: int = 1
    hosts: Any = None  # the gloo group

    @property
    def is_main(self) -> bool:
        return self.rank == 0

    def on_main(self, work: Callable[[], R]) -> R:
        """Do something once. Every process gets its result, or its error."""
        if self.size == 1:
            return work()
        if self.is_main:
            return self._do_and_tell(work, self._broadcast)
        return _result(self._broadcast(None))

    def on_each(self, work: Callable[[], R]) -> R:
        """Do something in every process. Each gets its own result, but an error in one is an error in all."""
        results: list[R] = []
        self.gather(lambda: results.append(work()))
        return results[0]

    def gather(self, work: Callable[[], R]) -> list[R]:
        """Do something in every process. Each gets all the results, or the first error."""
        if self.size == 1:
            return [work()]
        outcomes: list[Any] = [None] * self.size
        self._do_and_tell(work, lambda mine: distributed.all_gather_object(outcomes, mine, self.hosts))
        return [_result(outcome) for outcome in outcomes]

    def share_out(self, work: Callable[[Sequence[T]], list[R]], items: Sequence[T]) -> list[R]:
        """`work(items)`, with each item worked on by exactly one process."""
        shares = self.gather(lambda: work(items[self.rank :: self.size]))
        return [shares[i % self.size][i // self.size] for i in range(len(items))]

    def share_tensors(self, tensors: dict[str, Tensor]) -> dict[str, Tensor]:
        """The main process's tensors, sent one at a time."""
        names = self.on_main(lambda: list(tensors))
        return {name: self.on_main(partial(tensors.__getitem__, name)) for name in names}

    def sum(self, value: float) -> float:
        return self._reduce(value, distributed.ReduceOp.SUM)

    def max(self, value: float) -> float:
        return self._reduce(value, distributed.ReduceOp.MAX)

    def any(self, value: bool) -> bool:
        return bool(self.max(value))

    def _reduce(self, value: float, operation: Any) -> float:
        if self.size == 1:
            return value
        total = torch.tensor(value, dtype=torch.float64)
        distributed.all_reduce(total, operation, self.hosts)
        return total.item()

    def _broadcast(self, value: Any) -> Any:
        box = [value]
        distributed.broadcast_object_list(box, group=self.hosts)
        return box[0]

    def _do_and_tell(self, work: Callable[[], R], tell: Callable[[Any], object]) -> R:
        try:
            result = work()
        except Exception as error:
            cause = error if isinstance(error, UserError | OSError) else repr(error)
            tell(UserError(f"Process {self.rank} failed: {cause}"))
            raise
        tell(result)
        return result


def _result(outcome: Any) -> Any:
    if isinstance(outcome, UserError):
        raise outcome
    return outcome


def asked_precision(given: str | None) -> str | None:
    """The caller's, or else the launcher's."""
    return os.environ.get("ACCELERATE_MIXED_PRECISION") if given is None else given


@contextmanager
def join_process_group(
    precision: str | None = None, device: str | torch.device | None = None
) -> Iterator[ProcessGroup]:
    """Join the processes that a launcher started, if any, on GPUs if there are some and `device` allows."""
    chosen = choose_device("cpu" if parse_flag_from_env("ACCELERATE_USE_CPU") else device)
    precision = asked_precision(precision)
    if precision is None:
        has_bf16 = chosen.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)
        precision = "bf16" if has_bf16 else "no"
    check_precision(precision, chosen)
    for name, variable in SHARDING.items():
        if parse_flag_from_env(variable):
            raise UserError(
                f"The launcher is set up for {name}, but each process here holds the whole model. Launch "
                "with `accelerate launch --multi_gpu` and a config without it, or with `torchrun`."
            )
    if "LOCAL_RANK" not in os.environ and get_int_from_env(WORLD_SIZES, 1) == 1:
        yield ProcessGroup(chosen, precision)
        return

    group = _connect(chosen, precision)
    # After a failure no group is destroyed: under NCCL that waits for the others, which wait for us.
    atexit.unregister(_disconnect)
    try:
        yield group
    except RuntimeError as error:  # gloo has no error type of its own
        if isinstance(error, distributed.DistError) or "gloo" in str(error):
            raise UserError(
                "Lost contact with another process, whose own output gives the cause. The same command "
                f"resumes a run from its last checkpoint. ({_one_line(error)})"
            ) from error
        raise
    distributed.destroy_process_group(group.hosts)
    atexit.register(_disconnect)  # the default group stays until then, for the next call and for the user


def _connect(device: torch.device, precision: str) -> ProcessGroup:
    on_cpu = device.type == "cpu"
    try:
        state = PartialState(cpu=on_cpu, backend="gloo" if on_cpu else None)
        hosts = distributed.new_group(backend="gloo", timeout=PREPARATION)
    except (RuntimeError, ValueError) as error:
        raise UserError(
            f"The processes cannot connect: {_one_line(error)} Check the launcher's address and port, and "
            "set GLOO_SOCKET_IFNAME (and NCCL_SOCKET_IFNAME, for GPUs) to a network interface that all share."
        ) from error
    return ProcessGroup(
        device if on_cpu else state.device, precision, state.process_index, state.num_processes, hosts
    )


def _disconnect() -> None:
    if distributed.is_initialized():
        distributed.destroy_process_group()


def _one_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0]
