"""The training loop: update, log, validate and save, until the steps or the minutes are spent."""

import math
import time
from collections.abc import Callable
from typing import NoReturn

import numpy as np
import torch

from ...data.batches import target_tokens
from ...errors import Interrupted, UserError
from ...runtime.checkpoints import save_checkpoint
from ...runtime.signals import stop_requests
from ..plan import Plan
from ..prepared import PreparedData
from ..schedules import learning_rate, snapshot_is_due, validation_is_due
from ..update.shortlists import Shortlists
from ..update.updates import Updater
from .monitor import Monitor
from .state import TrainingState, make_checkpoint
from .validation import Validator

LOG_EVERY = 20  # updates; reading the loss is the only time that the host waits for a GPU
SAVE_SECONDS = 300


class Loop:
    def __init__(
        self,
        plan: Plan,
        updater: Updater,
        state: TrainingState,
        data: PreparedData,
        monitor: Monitor,
        on_validation: Callable[[dict[str, float]], object] | None,
    ) -> None:
        self.plan, self.updater, self.state, self.data = plan, updater, state, data
        self.monitor, self.on_validation = monitor, on_validation
        self.settings, self.model, self.group = plan.settings, updater.model, updater.group
        self.folder = monitor.folder
        self.shortlists = Shortlists(data.sampler.pairs, self.model, self.settings)
        self.sampler = data.sampler
        self.validator = Validator(updater.gradients, data, self.settings.batch_tokens)
        self.saved_at = self.logged_at = state.seconds
        # The summed loss and the target tokens since the last row of metrics
        self.loss, self.tokens = torch.zeros((), device=self.group.device), 0

    def run(self) -> None:
        state, settings, group = self.state, self.settings, self.group
        started = time.monotonic() - state.seconds
        with stop_requests() as signalled:
            while not state.is_over(settings):
                before = state.progress(settings)
                rate = self.update(before)
                state.seconds = group.max(time.monotonic() - started)  # so that all reach the end together
                interrupted = group.any(signalled.is_set())
                after = state.progress(settings)

                validate, save = validation_is_due(before, after), interrupted or self.checkpoint_is_due()
                if validate or save or state.step % LOG_EVERY == 0:
                    self.log(rate, check_weights=validate or save)
                if validate:
                    self.validate()
                if snapshot_is_due(settings, before, after) or state.stopped:
                    state.take_snapshot(self.model)
                if save or state.is_over(settings):
                    self.save()
                self.monitor.advance(after)
                if interrupted:
                    break
            if group.any(signalled.is_set()):
                self.save_and_stop()

    def update(self, progress: float) -> float:
        """Make the next update, and return its learning rate."""
        pairs = self.sampler.at(self.state.step)
        if self.data.augmentation:
            pairs = self.data.augmentation.vary(pairs, self.state.step)
        self.state.step += 1
        step = self.state.step
        rate = learning_rate(self.settings, step, progress)
        self.loss += self.updater.update(pairs, step, rate, self.shortlists.draw(pairs, step, progress))
        self.tokens += target_tokens(pairs)
        return rate

    def log(self, rate: float, check_weights: bool) -> None:
        loss = self.group.sum(self.loss.item()) / self.tokens
        if not math.isfinite(loss) or (check_weights and not self.updater.weights_are_finite()):
            raise self.diverged()
        speed = self.tokens / max(self.state.seconds - self.logged_at, 1e-9)
        metrics = {"loss": loss, "learning_rate": rate, "tokens_per_second": speed}
        self.monitor.log(self.state.step, self.when() | metrics)
        self.loss, self.tokens, self.logged_at = self.loss.zero_(), 0, self.state.seconds

    def diverged(self) -> UserError:
        return UserError(
            f"The loss or the weights stopped being finite by update {self.state.step:,}. Train with a "
            "lower `learning_rate` and a new `output`. If a checkpoint was saved, it is kept, and "
            f"`from_model` {self.folder.path} goes on from it."
        )

    def validate(self) -> None:
        state, callback = self.state, self.on_validation
        if not state.sample_size:
            state.sample_size = self.validator.sample_size(state.step / state.progress(self.settings))
        if not math.isfinite(loss := self.validator.loss()):
            raise self.diverged()
        metrics = self.when() | {"validation_loss": loss} | self.validator.scores(state.sample_size)
        self.monitor.log(state.step, metrics)
        if self.settings.average == 1:  # with averaging, the last snapshots' mean is always saved
            state.keep_if_best(self.model, metrics["validation_loss"])

        def wants_to_stop() -> bool:
            answer = callback({"step": state.step} | metrics) if callback else None
            return isinstance(answer, bool | np.bool_) and bool(answer)  # `file.write`'s count is no request

        state.stopped = self.group.on_main(wants_to_stop) and state.progress(self.settings) < 1

    def checkpoint_is_due(self) -> bool:
        if self.plan.save_every:
            return self.state.step % self.plan.save_every == 0
        return self.state.seconds > self.saved_at + SAVE_SECONDS

    def save(self) -> None:
        def write() -> None:
            checkpoint = make_checkpoint(self.updater, self.state, self.data.tokenizer, self.data.replay)
            with self.folder.writing():
                save_checkpoint(self.folder.checkpoints, self.state.step, checkpoint)

        self.state.metrics_size, self.saved_at = self.monitor.size, self.state.seconds
        self.group.on_main(write)

    def save_and_stop(self) -> NoReturn:
        if self.saved_at != self.state.seconds:
            self.save()
        raise Interrupted(f"Stopped and saved at update {self.state.step:,}. The same command resumes.")

    def when(self) -> dict[str, float]:
        return {"epoch": self.state.step / len(self.data.sampler), "minutes": self.state.seconds / 60}
