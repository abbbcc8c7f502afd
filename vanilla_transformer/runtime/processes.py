"""The processes of one `train` or `evaluate` command, and how they agree with each other."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from datetime import timedelta
from pathlib import Path
from typing import Any, TypeVar

import torch
from accelerate import Accelerator, InitProcessGroupKwargs
from accelerate.state import AcceleratorState
from accelerate.tracking import get_available_trackers
from torch import distributed

from ..errors import UserError
from .devices import choose_device

T = TypeVar("T")
R = TypeVar("R")
PREPARATION = timedelta(hours=6)  # how long the others wait while one process prepares a corpus


class Team:
    """One process's view of all of them.

    Accelerate carries the gradients. Everything else goes between the hosts over gloo, so that agreeing
    on when to stop never waits for a GPU.
    """

    def __init__(self, accelerator: Accelerator) -> None:
        self.accelerator, self.device = accelerator, accelerator.device
        self.rank, self.size = accelerator.process_index, accelerator.num_processes
        self.is_main = self.rank == 0
        self._hosts = distributed.new_group(backend="gloo", timeout=PREPARATION) if self.size > 1 else None

    def on_main(self, work: Callable[[], R]) -> R:
        """Do something once. Every process gets its result, or its error."""
        if self.size == 1:
            return work()
        outcome = [_attempt(work) if self.is_main else None]
        distributed.broadcast_object_list(outcome, group=self._hosts)
        return _result(outcome[0])

    def share_out(self, work: Callable[[Sequence[T]], list[R]], items: Sequence[T]) -> list[R]:
        """`work(items)`, with each item worked on by exactly one process."""
        if self.size == 1:
            return work(items)
        outcomes: list[Any] = [None] * self.size
        mine = _attempt(lambda: work(items[self.rank :: self.size]))
        distributed.all_gather_object(outcomes, mine, group=self._hosts)
        shares = [_result(outcome) for outcome in outcomes]
        return [shares[i % self.size][i // self.size] for i in range(len(items))]

    def total(self, *values: float) -> list[float]:
        """Each value, summed over the processes."""
        sums = torch.tensor(values, dtype=torch.float64)
        if self.size > 1:
            distributed.all_reduce(sums, group=self._hosts)
        return sums.tolist()


def _attempt(work: Callable[[], R]) -> R | UserError:
    try:
        return work()
    except (UserError, OSError) as error:
        return UserError(str(error))


def _result(outcome: Any) -> Any:
    if isinstance(outcome, UserError):
        raise outcome
    return outcome


@contextmanager
def join_team(
    precision: str | None = None,
    device: str | None = None,
    trackers: Sequence[str] = (),
    folder: Path | None = None,
) -> Iterator[Team]:
    """Join the processes that the launcher started, on GPUs if there are any and `device` is not "cpu"."""
    cpu = choose_device(device).type == "cpu" or os.environ.get("ACCELERATE_USE_CPU", "").lower() == "true"
    if precision is None:
        has_bf16 = not cpu and torch.cuda.is_available() and torch.cuda.is_bf16_supported(False)
        precision = os.environ.get("ACCELERATE_MIXED_PRECISION", "bf16" if has_bf16 else "no")
    if precision == "fp16" and cpu:
        raise UserError("fp16 needs a GPU. On a CPU, leave out --precision.")
    AcceleratorState._reset_state(reset_partial_state=True)  # an earlier call may have chosen otherwise
    handlers = [InitProcessGroupKwargs(backend="gloo" if cpu else None)] if "LOCAL_RANK" in os.environ else []
    installed = [str(tracker) for tracker in get_available_trackers()]
    for tracker in set(trackers) - set(installed):  # Accelerate would pass over it in silence
        raise UserError(
            f"The tracker {tracker} is not installed. Installed: {', '.join(installed) or 'none'}."
        )
    accelerator = Accelerator(
        cpu=cpu,
        mixed_precision=precision,
        kwargs_handlers=handlers,
        log_with=list(trackers) or None,
        project_dir=folder,
    )
    accelerator.gradient_accumulation_steps = 1  # whatever the launcher says: the loop divides each update
    try:
        yield Team(accelerator)
    except RuntimeError as error:  # gloo has no error type of its own
        if accelerator.num_processes > 1 and (
            isinstance(error, distributed.DistError) or "gloo" in str(error)
        ):
            raise UserError(
                "Lost contact with another process, which has probably died. Run the same command again: "
                "training resumes from its last checkpoint."
            ) from error
        raise
    finally:
        accelerator.end_training()
