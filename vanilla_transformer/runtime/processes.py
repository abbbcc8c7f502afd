"""The processes that a launcher started: how they join, how they agree, and the `Accelerator` of each.

Each setting of a launcher, or of the user's own accelerator, is obeyed or refused by name.
"""

import atexit
import os
import platform
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from datetime import timedelta
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import psutil
import torch
from accelerate import Accelerator
from accelerate.state import AcceleratorState, GradientState, PartialState
from accelerate.utils import (
    DDPCommunicationHookType,
    DistributedDataParallelKwargs,
    TorchDynamoPlugin,
    get_cpu_distributed_information,
    parse_flag_from_env,
    patch_environment,
)
from torch import Tensor, distributed, nn
from torch.optim import Optimizer

from ..errors import UserError
from .devices import check_precision, choose_device

T = TypeVar("T")
R = TypeVar("R")
PREPARATION = timedelta(hours=6)  # how long the others wait while one process prepares a corpus
# The variables by which `accelerate launch` asks for a model that is split among the processes
SHARDING = {
    "FSDP": "ACCELERATE_USE_FSDP",
    "DeepSpeed": "ACCELERATE_USE_DEEPSPEED",
    "Megatron-LM": "ACCELERATE_USE_MEGATRON_LM",
    "a `parallelism_config`": "ACCELERATE_USE_PARALLELISM_CONFIG",
}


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
    hosts: Any = None  # the gloo group, for all but the gradients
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

    def hardware(self) -> str:
        if self.device.type == "cuda":
            return f"{self.size} × {torch.cuda.get_device_name(self.device)}"
        if self.device.type == "cpu":
            return f"{self.size * torch.get_num_threads()} CPU threads ({platform.machine()})"
        return f"{self.size} × {self.device.type}"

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

    def start_max(self, *values: float) -> Callable[[], list[float]]:
        """Begin to find each value's maximum over the processes. Calling the result waits for them."""
        total = torch.tensor(values, dtype=torch.float64)
        if self.size == 1:
            return total.tolist
        work = distributed.all_reduce(total, distributed.ReduceOp.MAX, self.hosts, async_op=True)
        return lambda: work.wait() and total.tolist()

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
        """Send the other processes the result or the error, since they would otherwise wait for it."""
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


@contextmanager
def join_process_group(
    precision: str | None = None,
    device: str | torch.device | None = None,
    compile: bool | None = None,
    accelerator: Accelerator | None = None,
) -> Iterator[ProcessGroup]:
    """Join the processes that a launcher started, if any, on GPUs if there are some and `device` allows."""
    _check_setup(accelerator)
    chosen, precision = _asked_device(device, accelerator), asked_precision(precision, accelerator)
    if precision is None:
        has_bf16 = chosen.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)
        precision = "bf16" if has_bf16 else "no"
    check_precision(precision, chosen)
    if compile is None:
        compile = _dynamo_settings(accelerator)["backend"] != "no"
    alone = ProcessGroup(chosen, precision, compile=compile, accelerator=accelerator)
    if not _is_launched():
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


def _is_launched() -> bool:
    """Whether this is one of a group of processes, from `accelerate launch`, `torchrun` or `mpirun`."""
    return "LOCAL_RANK" in os.environ or get_cpu_distributed_information().world_size > 1


def adopt_mpi_variables() -> None:
    """Set the variables that PyTorch reads from those that `mpirun` sets."""
    if "LOCAL_RANK" in os.environ:
        return
    place = get_cpu_distributed_information()
    if "MASTER_ADDR" not in os.environ and place.local_world_size != place.world_size:
        raise UserError(
            "Under mpirun on several machines, set MASTER_ADDR to the first one's address, and MASTER_PORT "
            "to a free port there, as in `mpirun -x MASTER_ADDR=... -x MASTER_PORT=29500`."
        )
    defaults = {name.upper(): str(value) for name, value in vars(place).items()}
    for name, value in (defaults | {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": "29500"}).items():
        os.environ.setdefault(name, value)


def _check_setup(accelerator: Accelerator | None) -> None:
    """Refuse a launcher or an accelerator that would split the model, or start too few processes."""
    for name, variable in SHARDING.items():
        if parse_flag_from_env(variable):
            raise UserError(
                f"The launcher is set up for {name}, but each process here holds the whole model. Launch "
                "with `accelerate launch --multi_gpu` and a config without it, or with `torchrun`."
            )
    if "ACCELERATE_MIXED_PRECISION" in os.environ and not _is_launched():  # a sign of `accelerate launch`
        wanted = _launchers_choice("num_processes", default=1) or 1
        if wanted > 1:
            raise UserError(
                f"The launcher's num_processes is {wanted}, but it started one process. On GPUs, add "
                f"--multi_gpu. On a CPU, launch with `torchrun --nproc_per_node {wanted}`."
            )
    kind = accelerator.distributed_type.value if accelerator else "NO"
    if accelerator and (accelerator.parallelism_config or not (kind == "NO" or kind.startswith("MULTI_"))):
        name = "a parallelism_config" if accelerator.parallelism_config else kind
        raise UserError(f"The accelerator is set up for {name}, but each process here holds the whole model.")


def asked_precision(given: str | None, accelerator: Accelerator | None = None) -> str | None:
    """The caller's precision, or else the accelerator's or the launcher's. None if nobody chose one."""
    if accelerator and given not in (None, accelerator.mixed_precision):
        raise UserError(f"`precision` is {given}, but the accelerator's is {accelerator.mixed_precision}.")
    if accelerator or given:
        return accelerator.mixed_precision if accelerator else given
    passed = os.environ.get("ACCELERATE_MIXED_PRECISION", "").lower() or None
    # The launcher passes "no" both when the user chose it and when they chose nothing.
    return None if passed == "no" and not _launchers_choice("mixed_precision", default="no") else passed


def _asked_device(given: str | torch.device | None, accelerator: Accelerator | None) -> torch.device:
    """The caller's device, or else the accelerator's or the launcher's, or else a GPU if there is one."""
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


def _dynamo_settings(accelerator: Accelerator | None) -> dict[str, Any]:
    """The settings of `torch.compile`: the accelerator's, or else the launcher's."""
    return (accelerator.state.dynamo_plugin if accelerator else TorchDynamoPlugin()).to_dict()


def _launchers_choice(setting: str, default: Any) -> Any:
    """What the user gave `accelerate launch`, by a flag or in its config file. `default` if it did not run.

    The launcher's environment variables do not say, so its command line is read.
    """
    from accelerate.commands.config import default_config_file, load_config_from_file
    from accelerate.commands.launch import launch_command_parser

    if (words := _launchers_arguments()) is None:
        return default
    arguments = launch_command_parser().parse_args(words)
    if (value := getattr(arguments, setting)) is not None:
        return value
    if arguments.config_file or (os.path.isfile(default_config_file) and not arguments.cpu):
        return getattr(load_config_from_file(arguments.config_file), setting, None)
    return None


def _launchers_arguments() -> list[str] | None:
    """The arguments of the `accelerate launch` that started this process, if one did."""
    for process in psutil.Process().parents():
        try:
            words = process.cmdline()
        except psutil.Error:
            return None
        names = [Path(word).name.removesuffix(".exe") for word in words]
        for at, name in enumerate(names[:3]):
            if name in ("accelerate-launch", "accelerate.commands.launch"):
                return words[at + 1 :]
            is_accelerate = name in ("accelerate", "accelerate.commands.accelerate_cli")
            if is_accelerate and names[at + 1 : at + 2] == ["launch"]:
                return words[at + 2 :]
    return None


def accelerate(
    network: nn.Module, optimizer: Optimizer, group: ProcessGroup, may_skip_weights: bool
) -> tuple[Accelerator, nn.Module, Optimizer]:
    """Prepare both with the user's accelerator or a private one. Neither is moved or compiled here."""
    with ExitStack() as stack:
        accelerator = group.accelerator or stack.enter_context(_private_accelerator(group))
        stack.enter_context(_replaced(accelerator.state, "dynamo_plugin", TorchDynamoPlugin("no")))
        for kept in ("_models", "_optimizers"):  # or the user's accelerator would hold ours after the run
            stack.enter_context(_replaced(accelerator, kept, []))
        options = accelerator.ddp_handler or DistributedDataParallelKwargs(gradient_as_bucket_view=True)
        options = replace(options, comm_hook=DDPCommunicationHookType(exchange_hook(accelerator, group)))
        options.find_unused_parameters |= may_skip_weights
        stack.enter_context(_replaced(accelerator, "ddp_handler", options))
        return accelerator, *accelerator.prepare(network, optimizer, device_placement=[False, False])


def exchange_hook(accelerator: Accelerator, group: ProcessGroup) -> str:
    """How gradients are compressed between processes: as the user asked, or else in bf16 if GPUs use that."""
    if accelerator.ddp_handler:
        return accelerator.ddp_handler.comm_hook.value
    return "bf16" if (group.device.type, group.precision) == ("cuda", "bf16") else "no"


@contextmanager
def only_optimizer(accelerator: Accelerator, optimizer: Optimizer) -> Iterator[None]:
    """For one update, the accelerator knows only this optimiser, and is not amid an accumulation."""
    with _replaced(accelerator, "_optimizers", [optimizer]), _replaced(accelerator, "sync_gradients", True):
        yield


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
