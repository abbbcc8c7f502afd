"""The training loop: update, log, validate, save, until the steps or the minutes are spent."""

import math
import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass

import torch

from ..data.batches import Updates
from ..errors import Interrupted, UserError
from .folder import RunFolder
from .learner import Learner
from .monitor import Monitor
from .recipes import Recipe
from .shortlists import Shortlists

LOG_EVERY = 20  # updates; reading the loss is the only time that the host waits for a GPU
VALIDATIONS = 20  # in a run
SAVE_SECONDS = 300


@dataclass
class Position:
    """How far a run has come. Every process holds the same values."""

    step: int = 0
    seconds: float = 0.0
    snapshots: int = 0
    metrics_size: int = 0

    def progress(self, recipe: Recipe) -> float:
        return self.seconds / (60 * recipe.minutes) if recipe.minutes else self.step / (recipe.steps or 1)


@dataclass
class Loop:
    learner: Learner
    updates: Updates
    validation: Updates
    folder: RunFolder
    position: Position
    save: Callable[[], None]
    save_every: int | None

    @property
    def progress(self) -> float:
        return self.position.progress(self.learner.recipe)

    def run(self) -> None:
        """Train to the end, and leave the average of the last snapshots in the model."""
        team, recipe, at = self.learner.team, self.learner.recipe, self.position
        monitor = Monitor(team, self.folder, at.metrics_size, min(self.progress, 1.0))
        shortlists = Shortlists(self.updates.pairs, self.learner.model, recipe)
        started = time.monotonic() - at.seconds
        logged_at = saved_at = at.seconds
        loss, tokens = torch.zeros((), device=team.device), 0

        with closing(monitor.bar), _catching_signals() as signalled:
            while self.progress < 1:
                before = self.progress
                pairs = self.updates.at(at.step)
                at.step += 1
                rate = recipe.rate(at.step, before)
                loss += self.learner.update(pairs, at.step, rate, shortlists.draw(pairs, at.step, before))
                tokens += sum(len(target) for _, target in pairs)

                # All go by the main process's clock, and stop if any was told to.
                at.seconds, stop = team.total(team.is_main * (time.monotonic() - started), signalled.is_set())
                finished = self.progress >= 1
                if _snapshots_due(self.progress, recipe.average, recipe.average_spacing) > _snapshots_due(
                    before, recipe.average, recipe.average_spacing
                ):
                    self.learner.take_snapshot()
                    at.snapshots += 1
                validate = finished or int(self.progress * VALIDATIONS) > int(before * VALIDATIONS)
                due = (
                    at.step % self.save_every == 0
                    if self.save_every
                    else at.seconds > saved_at + SAVE_SECONDS
                )
                save = due or stop or finished

                when = {"epoch": at.step / len(self.updates), "minutes": at.seconds / 60}
                if validate or save or at.step % LOG_EVERY == 0:
                    mean_loss = team.total(loss.item())[0] / tokens
                    if not math.isfinite(mean_loss) or (save and not self.learner.is_finite()):
                        raise UserError(
                            f"The loss or the weights stopped being finite by update {at.step:,}. Train with "
                            "a lower --learning-rate and a new --output. If a checkpoint was saved, it is "
                            f"kept, and --from {self.folder.path} goes on from it."
                        )
                    speed = tokens / max(at.seconds - logged_at, 1e-9)
                    monitor.log(at.step, **when, loss=mean_loss, learning_rate=rate, tokens_per_second=speed)
                    loss, tokens, logged_at = loss.zero_(), 0, at.seconds
                if validate:
                    monitor.log(at.step, **when, validation_loss=self.validation_loss())
                if save:
                    at.metrics_size, saved_at = monitor.size, at.seconds
                    self.save()
                monitor.advance(self.progress)
                if stop:
                    raise Interrupted(f"Stopped and saved at update {at.step:,}. The same command resumes.")
        self.learner.use_average(at.snapshots)

    def validation_loss(self) -> float:
        """Cross-entropy for each target token. Each pair is counted by one process."""
        team, data = self.learner.team, self.validation
        mine = range(team.rank, len(data), team.size)
        loss = sum(self.learner.cross_entropy(data.at(index)) for index in mine)
        return team.total(loss)[0] / int(data.pairs.lengths[data.pairs.usable, 1].sum())


def _snapshots_due(progress: float, count: int, spacing: float) -> int:
    """How many of the evenly spaced moments, the last of them the run's end, have been reached."""
    return count if progress >= 1 else sum(progress + 1e-12 >= 1 - i * spacing for i in range(1, count))


@contextmanager
def _catching_signals() -> Iterator[threading.Event]:
    """Turn Ctrl-C and SIGTERM into a request to stop after the current update."""
    signalled = threading.Event()
    caught = [signal.SIGINT, signal.SIGTERM] if threading.current_thread() is threading.main_thread() else []
    handlers = {number: signal.signal(number, lambda *_: signalled.set()) for number in caught}
    try:
        yield signalled
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
