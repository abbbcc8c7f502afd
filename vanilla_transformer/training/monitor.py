"""Watching a run: its validation scores, and the progress line, metrics.jsonl and trackers that show them."""

import json
import logging
import math
import time
from collections import defaultdict
from collections.abc import Sequence
from contextlib import ExitStack
from statistics import fmean
from typing import Any

import numpy as np
import torch
from accelerate import PartialState
from accelerate.tracking import LOGGER_TYPE_TO_CLASS, get_available_trackers
from torch import Tensor, nn
from tqdm import tqdm

from ..data.batches import BatchSampler, collate, micro_batches
from ..errors import UserError
from ..inference.engine import ALPHA, decode
from ..inference.metrics import score_as_written
from ..inference.pytorch.engine import TorchEngine, default_batch_size
from ..runtime.console import StandardError
from ..tokenization_vanilla_transformer import VanillaTransformerTokenizer
from .optimizers import learning_rate
from .run import ActiveRun

logger = logging.getLogger(__name__)
VALIDATIONS = 20  # in a run
SMALLEST_SAMPLE, LARGEST_SAMPLE = 10, 500
# Validation translates this many sentences for each pair trained on. Translating one costs about as much as
# training on one, or four times that while the model cannot yet end a sentence, so under 3% of a run.
SAMPLE_SHARE = 0.01
EXTRA_LENGTH = 20  # tokens; fewer than the real search allows, since only a model that rambles needs more
# When `patience` runs out, a rate above this share of its peak falls to zero over this share more updates.
LOW_RATE, COOLING = 0.1, 0.2
SHOWN = {
    "loss": "loss {:.3f}",
    "validation_loss": "val {:.3f}",
    "validation_bleu": "BLEU {:.1f}",
    "validation_chrf": "chrF {:.1f}",
    "tokens_per_second": "{:,.0f} tokens/s",
}


class ProgressLine(tqdm):
    monitor_interval = 0  # or tqdm starts a thread that outlives the run


class Monitor:
    """Reports a run's metrics, and ends the run if they stop being finite. `cleanup` closes the trackers."""

    def __init__(self, run: ActiveRun, cleanup: ExitStack) -> None:
        self.run, self.latest, self.trackers = run, dict[str, float](), list[Any]()
        # This process's summed loss and target tokens since the last row of metrics
        self.loss, self.tokens = torch.zeros((), device=run.group.device), 0
        self.logged_at, stream = time.perf_counter(), StandardError()
        run.state.metrics_size = run.group.on_main(lambda: self._open(cleanup))
        self.line = ProgressLine(
            total=1.0,
            initial=min(run.state.progress(run.settings), 1.0),
            file=stream,
            bar_format="{percentage:3.0f}%|{bar}| {remaining} left{postfix}",
            dynamic_ncols=stream.isatty(),
            disable=not run.group.is_main,
            mininterval=0.2 if stream.isatty() else 30,
            miniters=0,
            smoothing=0,
        )
        cleanup.callback(self.line.close)

    def count(self, loss: Tensor, tokens: int) -> None:
        self.loss += loss
        self.tokens += tokens

    def advance(self, progress: float) -> None:
        self.line.update(min(progress, 1.0) - self.line.n)

    def log_training(self, rate: float, check_weights: bool) -> None:
        run, seconds = self.run, time.perf_counter()
        tokens = run.group.sum(self.tokens)
        loss = run.group.sum(self.loss.item()) / tokens
        self.stop_unless(math.isfinite(loss))
        if check_weights:
            self.stop_unless(bool(torch.stack([x.isfinite().all() for x in run.model.parameters()]).all()))
        speed = tokens / max(seconds - self.logged_at, 1e-9)
        self.log({"loss": loss, "learning_rate": rate, "tokens_per_second": speed})
        self.loss, self.tokens, self.logged_at = self.loss.zero_(), 0, seconds

    def stop_unless(self, is_finite: bool) -> None:
        if not is_finite:
            raise UserError(
                f"The loss or the weights stopped being finite by update {self.run.state.step:,}. Train with "
                "a lower `learning_rate` and a new `output`. If a checkpoint was saved, it is kept, and "
                f"`from_model` {self.run.folder.path} goes on from it."
            )

    def log(self, metrics: dict[str, float]) -> dict[str, float]:
        """Add a row to metrics.jsonl, and return it."""
        run, state = self.run, self.run.state
        metrics = {"epoch": state.step / len(run.data.sampler), "minutes": state.seconds / 60} | metrics
        row = {"step": state.step} | metrics

        def write() -> int:
            for tracker in self.trackers:
                tracker.log(metrics, step=state.step)
            with run.folder.writing(), run.folder.metrics.open("ab") as file:
                file.write(json.dumps(row).encode() + b"\n")
                return file.tell()

        state.metrics_size = run.group.on_main(write)
        self.latest |= metrics
        parts = [form.format(self.latest[name]) for name, form in SHOWN.items() if name in self.latest]
        self.line.set_postfix_str(", ".join([f"update {state.step:,}", *parts]), refresh=False)
        return row

    def _open(self, cleanup: ExitStack) -> int:
        """Start the trackers, and return the size of metrics.jsonl once it is cut back to the checkpoint."""
        run, path = self.run, self.run.folder.path
        self.trackers += [run.group.accelerator] if run.group.accelerator else []  # it has its own trackers
        for name in dict.fromkeys(run.request.tracker):
            PartialState()  # Accelerate's logger raises an error unless this exists
            kind: Any = LOGGER_TYPE_TO_CLASS[name]
            # Its files go in the run's `logs`, or its project is named after the run.
            place = ("logs", str(path)) if kind.requires_logging_directory else (path.resolve().name,)
            self.trackers.append(tracker := kind(*place))
            tracker.start()
            cleanup.callback(tracker.finish)
            tracker.store_init_configuration({k: v for k, v in run.record.settings.items() if v is not None})
        # Later rows are of updates that will be made again, and a power cut can leave half a row.
        with run.folder.writing(), run.folder.metrics.open("ab+") as file:
            file.seek(0)
            file.truncate(end := file.read(run.state.metrics_size).rfind(b"\n") + 1)
            return end


def check_trackers(names: Sequence[str]) -> None:
    installed = [str(tracker) for tracker in get_available_trackers()]
    for name in names:
        if name not in LOGGER_TYPE_TO_CLASS:
            raise UserError(f"`tracker` must be one of {', '.join(LOGGER_TYPE_TO_CLASS)}, not {name!r}.")
        if name not in installed:
            raise UserError(f"The tracker {name} is not installed: pip install {name}")


class Validator:
    """Measures the validation loss, and BLEU and chrF on a sample. The processes share the work."""

    def __init__(self, run: ActiveRun, loss: nn.Module, micro_batch_tokens: int) -> None:
        self.run, self.network, self.pairs, self.limit = run, loss, run.data.validation, micro_batch_tokens
        self.batches = BatchSampler(self.pairs, min(run.settings.batch_tokens, micro_batch_tokens))
        # The same draw in every run, so that their curves can be compared
        self.rows = np.random.default_rng(0).permutation(self.pairs.usable)[:LARGEST_SAMPLE].tolist()
        scored = run.data.scored["validation"]
        everything = [(direction, text) for direction in scored for text in scored[direction]["target"]]
        self.references = [everything[row] for row in self.rows]

    @staticmethod
    def is_due(before: float, after: float) -> bool:
        """Whether to validate after an update that took the run from one share of its length to another."""
        return after >= 1 or int(after * VALIDATIONS) > int(before * VALIDATIONS)

    def validate(self, monitor: Monitor) -> None:
        """Log the scores, keep the weights if they are the best yet, and call `on_validation`."""
        run, state, callback = self.run, self.run.state, self.run.request.on_validation
        if not state.sample_size:
            pairs = run.data.pairs_seen(state.step / state.progress(run.settings))  # in the whole run
            affordable = round(SAMPLE_SHARE * pairs / VALIDATIONS)
            state.sample_size = min(max(affordable, SMALLEST_SAMPLE), len(self.rows))
        self.network.eval()
        monitor.stop_unless(math.isfinite(loss := self.loss()))
        row = monitor.log({"validation_loss": loss} | self.scores(state.sample_size))
        self.network.train()
        # With averaging, the last snapshots' mean is always saved.
        state.note_if_best(loss, run.model if run.settings.average == 1 else None)
        if 0 < run.settings.patience <= state.stale and not state.cooling_to:
            self._end_soon()

        def wants_to_stop() -> bool:
            answer = callback(row) if callback else None
            return isinstance(answer, bool | np.bool_) and bool(answer)  # not a count, as `write` returns

        is_ending = run.group.on_main(wants_to_stop) or state.step == state.cooling_to
        state.stopped = is_ending and state.progress(run.settings) < 1

    def _end_soon(self) -> None:
        """Weights are noisy while the rate is high, so it first falls to zero, unless it is low already."""
        state, settings = self.run.state, self.run.settings
        rate = learning_rate(settings, state.step, state.progress(settings))
        more = math.ceil(COOLING * state.step) if rate > LOW_RATE * settings.learning_rate else 0
        state.cooling_from, state.cooling_to = state.step, state.step + more
        logger.info(
            f"The validation loss was lowest at update {state.best_step:,}, so the run ends "
            f"by update {state.cooling_to:,}."
        )

    @torch.no_grad()
    def loss(self) -> float:
        """The mean cross-entropy of a target token. Each pair is counted by one process."""
        group, start_token, total = self.run.group, self.run.model.config.decoder_start_token_id or 0, 0.0
        for index in range(group.rank, len(self.batches), group.size):
            for part in micro_batches(self.batches.at(index), self.limit):
                total += self.network(collate(part, start_token, group.device)).item()
        return group.sum(total) / int(self.pairs.lengths[self.pairs.usable, 1].sum())

    def scores(self, sample_size: int) -> dict[str, float]:
        run, sources = self.run, [self.pairs[row][0].tolist() for row in self.rows[:sample_size]]
        found = run.group.share_out(lambda mine: greedy_search(run.model, run.tokenizer, mine), sources)
        hypotheses, references = defaultdict(list), defaultdict(list)
        for tokens, (direction, reference) in zip(found, self.references, strict=False):
            hypotheses[direction].append(decode(run.tokenizer.backend_tokenizer, tokens))
            references[direction].append(reference)
        scores = [score_as_written(hypotheses[way], [references[way]], way.target) for way in references]
        return {
            "validation_bleu": fmean(each["bleu"] for each in scores),
            "validation_chrf": fmean(each["chrf"] for each in scores),
            "validation_sample": sample_size,
        }


def greedy_search(
    model: nn.Module, tokenizer: VanillaTransformerTokenizer, sources: Sequence[list[int]]
) -> list[list[int]]:
    """Each source's translation as token ids, by the cheapest search."""
    engine = TorchEngine(model, tokenizer, default_batch_size(model), EXTRA_LENGTH)
    return [best.tokens for (best,) in engine.search(sources, 1, ALPHA, 1)]
