"""The processes that a launcher started, how each computes, and how they agree with each other."""

import atexit
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from datetime import timedelta
from functools import partial
from typing import Any, TypeVar

import torch
from accelerate import Accelerator, PartialState
from accelerate.utils import TorchDynamoPlugin, parse_flag_from_env
from torch import Tensor, distributed

from ..errors import UserError
from .devices import check_precision, choose_device
from .launcher import adopt_mpi_variables, check_launcher, is_launched, launchers_precision

T = TypeVar("T")
R = TypeVar("R")
PREPARATION = timedelta(hours=6)  # how long the others wait while one process prepares a corpus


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
    compile: bool = False
    accelerator: Accelerator | None = None  # the user's own

    def compile_options(self) -> dict[str, Any]:
        """The keywords of `torch.compile`: the accelerator's or the launcher's, but shapes always vary."""
        options = _dynamo_settings(self.accelerator)
        del options["use_regional_compilation"]  # a stock model's layers are always compiled one at a time
        return options | {
            "backend": "inductor" if options["backend"] == "no" else options["backend"],
            "mode": None if options["mode"] == "default" else options["mode"],
            "dynamic": True,
        }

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


def asked_precision(given: str | None, accelerator: Accelerator | None = None) -> str | None:
    """The caller's, or else the accelerator's or the launcher's. None if nobody chose one."""
    if accelerator and given not in (None, accelerator.mixed_precision):
        raise UserError(f"`precision` is {given}, but the accelerator's is {accelerator.mixed_precision}.")
    if accelerator:
        return accelerator.mixed_precision
    return given or launchers_precision()


def _dynamo_settings(accelerator: Accelerator | None) -> dict[str, Any]:
    """The accelerator's, or else the launcher's."""
    return (accelerator.state.dynamo_plugin if accelerator else TorchDynamoPlugin()).to_dict()


def _asked_device(given: str | torch.device | None, accelerator: Accelerator | None) -> torch.device:
    """The caller's, or else the accelerator's or the launcher's, or else a GPU if there is one."""
    if accelerator:
        wanted, its = choose_device(given or accelerator.device), accelerator.device
        if wanted.type != its.type or wanted.index not in (None, its.index or 0):
            raise UserError(f"`device` is {given}, but the accelerator's is {its}.")
        return its
    if parse_flag_from_env("ACCELERATE_USE_CPU"):
        if given and choose_device(given).type != "cpu":
            raise UserError(f"`device` is {given}, but the launcher's use_cpu is set.")
        return torch.device("cpu")
    return choose_device(given)


def _check_accelerator(accelerator: Accelerator) -> None:
    kind = accelerator.distributed_type.value
    if accelerator.parallelism_config or not (kind == "NO" or kind.startswith("MULTI_")):
        name = "a parallelism_config" if accelerator.parallelism_config else kind
        raise UserError(f"The accelerator is set up for {name}, but each process here holds the whole model.")


@contextmanager
def join_process_group(
    precision: str | None = None,
    device: str | torch.device | None = None,
    compile: bool | None = None,
    accelerator: Accelerator | None = None,
) -> Iterator[ProcessGroup]:
    """Join the processes that a launcher started, if any, on GPUs if there are some and `device` allows."""
    check_launcher()
    if accelerator:
        _check_accelerator(accelerator)
    chosen, precision = _asked_device(device, accelerator), asked_precision(precision, accelerator)
    if precision is None:
        has_bf16 = chosen.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)
        precision = "bf16" if has_bf16 else "no"
    check_precision(precision, chosen)
    if compile is None:
        compile = _dynamo_settings(accelerator)["backend"] != "no"
    alone = ProcessGroup(chosen, precision, compile=compile, accelerator=accelerator)
    if not is_launched():
        yield alone
        return
    if accelerator and accelerator.distributed_type.value == "NO":
        raise UserError(
            "A launcher started this process, but the accelerator has not joined the others. On a CPU, make "
            "it with Accelerator(cpu=True)."
        )

    group = _connect(alone)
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


def _connect(alone: ProcessGroup) -> ProcessGroup:
    on_cpu = alone.device.type == "cpu"
    adopt_mpi_variables()
    try:
        state = PartialState(cpu=on_cpu, backend="gloo" if on_cpu else None)
        hosts = distributed.new_group(backend="gloo", timeout=PREPARATION)
    except (RuntimeError, ValueError) as error:
        raise UserError(
            f"The processes cannot connect: {_one_line(error)} Check the launcher's address and port, and "
            "set GLOO_SOCKET_IFNAME (and NCCL_SOCKET_IFNAME, for GPUs) to a network interface that all share."
        ) from error
    device = alone.device if on_cpu else state.device
    if alone.device.index not in (None, device.index):
        raise UserError(
            f"`device` is {alone.device}, but the launcher gives this process {device}. Choose GPUs with "
            "CUDA_VISIBLE_DEVICES or the launcher's --gpu_ids."
        )
    return replace(alone, device=device, rank=state.process_index, size=state.num_processes, hosts=hosts)


def _disconnect() -> None:
    if distributed.is_initialized():
        distributed.destroy_process_group()


def _one_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0]
