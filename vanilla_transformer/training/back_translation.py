"""Back-translation (Sennrich et al. 2016), as further stages after an ordinary run.

1. A copy of the trained model learns the reverse direction, unless the model already has it.
2. That translates the monolingual text. Each translation is the source of a new pair, whose target is real.
3. Another copy of the trained model goes on training, on the real pairs and the new ones.
4. It ends on the real pairs alone, since the new ones have faulty sources and may be on other subjects.

Each stage keeps its state among the run's checkpoints, so a run resumes at any point.
"""

import json
import logging
import math
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from ..data.cache import cached_by_text
from ..data.directions import Direction
from ..data.mixture import Mixture
from ..inference.translator import BareTranslator
from ..runtime.files import write_atomically
from .fine_tuning.parent import INITIAL_SCALES, RATE_SHARE
from .fine_tuning.replay import machine_translate
from .finish import Fitted, choose_weights
from .folder import RunFolder
from .request import Request
from .selection import Choice, no_worse_than
from .settings import Settings
from .start import Trained

logger = logging.getLogger(__name__)
# The length of each stage, as a multiple of the ordinary run's. Translating ends sooner if the text runs out.
REVERSE, TRANSLATING, MIXED, REAL = 0.5, 0.25, 0.75, 0.25
# Bounds on the lines to back-translate. Within them, it takes as many as the mixed stage can train on.
FEWEST_LINES, MOST_LINES = 1_000, 1_000_000
CHUNK = 1_000  # lines for each process, between looks at the clock
# The stages start from a trained model, but take these from the ordinary run, not fine-tuning's defaults.
AS_THE_RUN = (
    "learning_rate",
    "batch_tokens",
    "bias_rate",
    "bias_decay",
    "spelling_rate",
    "augment",
    "replay",
    "anchor",
)
FOR_NEW_MODELS = ("vocab_size", *INITIAL_SCALES)

TranslatedTexts = list[list[tuple[str, str]]]  # for each of the mixture's monolingual texts


def first_stage(settings: Settings, mixture: Mixture) -> Settings:
    """The settings of the ordinary run. The later stages share its `minutes`, but add to its `steps`."""
    if not (mixture.monolingual and settings.minutes):
        return settings
    stages = 1 + TRANSLATING + MIXED + REAL + (REVERSE if _unlearnt(mixture) else 0)
    return replace(settings, minutes=settings.minutes / stages)


def _unlearnt(mixture: Mixture) -> list[Direction]:
    return list(dict.fromkeys(back for back, _ in mixture.monolingual if back not in mixture.train))


@dataclass
class BackTranslation:
    """The stages that follow `run`, whose model holds the weights that were chosen for it."""

    run: Fitted
    request: Request
    settings: Settings  # as they were asked for, with some still open
    folder: RunFolder
    fit: Callable[[Request, Settings, Mixture, Trained, RunFolder], Fitted]  # trains one stage
    lines: int = 0  # that were back-translated
    seconds: float = 0.0  # that the stages took

    def train(self) -> Choice:
        """The best weights of the last two stages."""
        mixture, path = self.run.data.mixture, self.folder.stages / "translations.json"
        saved = self.run.group.on_main(lambda: json.loads(path.read_bytes()) if path.exists() else None)
        if saved is None:
            pairs = self._translate(self._reverse_model())
            saved = {"pairs": pairs, "seconds": self.seconds}
            self.run.group.on_main(lambda: self._save(path, saved))
        self.lines, self.seconds = sum(map(len, saved["pairs"])), saved["seconds"]
        logger.info("Training on the real pairs and the back-translated ones.")
        mixed = self.run.group.on_each(lambda: _with_new_pairs(mixture, saved["pairs"]))
        # The run's own rate would undo much of what the model has learnt.
        settings = self.run.plan.settings
        gentle = {"learning_rate": RATE_SHARE * settings.learning_rate, "dropout": settings.dropout}
        stage, before = self._stage("mixed", self.run, mixed, MIXED, gentle)
        logger.info(f"Its validation BLEU is {before.scores['bleu']:.2f}. Training on the real pairs alone.")
        stage, after = self._stage("real", stage, replace(mixture, monolingual=[]), REAL, gentle)
        return no_worse_than(before, after, stage.scorer())

    def _reverse_model(self) -> BareTranslator:
        mixture = self.run.data.mixture
        if not _unlearnt(mixture):
            return self.run.translator
        logger.info("Training a model in the reverse direction, to back-translate with.")
        train = self.run.group.on_each(
            lambda: {d: mixture.reversed(d.reverse) for d, _ in mixture.monolingual}
        )
        reverse = replace(mixture, train=train, monolingual=[])
        stage, choice = self._stage("reverse", self.run, reverse, REVERSE, {"replay": 0.0, "anchor": 0.0})
        logger.info(f"Its validation BLEU is {choice.scores['bleu']:.2f}.")
        return stage.translator

    def _stage(
        self, name: str, start: Fitted, mixture: Mixture, length: float, overrides: dict[str, Any]
    ) -> tuple[Fitted, Choice]:
        """Train a copy of `start`'s model on `mixture`, for `length` times as long as the run took."""
        run, folder = self.run, RunFolder(self.folder.stages / name)
        minutes = run.plan.settings.minutes and length * run.plan.settings.minutes
        changes = {key: getattr(run.plan.settings, key) for key in AS_THE_RUN} | overrides
        changes |= {"minutes": minutes, "steps": None if minutes else math.ceil(length * run.state.step)}
        changes |= {"epochs": None}
        requested = {key: value for key, value in self.request.requested.items() if key not in FOR_NEW_MODELS}
        request = replace(self.request, output=folder.path, requested=requested | changes, test=False)
        request = replace(request, from_model=None, revision=None, on_validation=None, trackers=[])
        run.group.on_main(folder.create)
        parent = start.translator.model, start.translator.tokenizer
        stage = self.fit(request, replace(self.settings, **changes), mixture, parent, folder)
        self.seconds += stage.state.seconds
        return stage, choose_weights(stage)

    def _translate(self, translator: BareTranslator) -> TranslatedTexts:
        """Back-translate the lines in a fixed random order, until there are enough or the time is up."""
        data, settings, group = self.run.data, self.run.plan.settings, self.run.group
        texts = data.mixture.monolingual
        # The file and the row of each line
        rows = np.concatenate(
            [np.c_[np.full(len(x.usable), i), x.usable] for i, x in enumerate(data.monolingual)]
        )
        pairs_seen = int(MIXED * self.run.state.step * len(data.sampler.pairs.usable) / len(data.sampler))
        chosen = np.random.default_rng(settings.seed).permutation(rows)
        chosen = chosen[: np.clip(pairs_seen // 2, FEWEST_LINES, MOST_LINES)]  # the other half are real
        started, allowed = time.monotonic(), TRANSLATING * 60 * (settings.minutes or math.inf)
        pairs: TranslatedTexts = [[] for _ in texts]
        for start in range(0, len(chosen), CHUNK * group.size):
            chunk = chosen[start : start + CHUNK * group.size]
            for file, (back, text) in enumerate(texts):
                lines = [text[row]["target"] for row in chunk[chunk[:, 0] == file, 1].tolist()]
                pairs[file] += zip(machine_translate(translator, lines, back, group), lines, strict=True)
            if group.any(time.monotonic() - started > allowed):
                break
        self.seconds += group.max(time.monotonic() - started)
        done = sum(map(len, pairs))
        reason = "" if done == len(rows) else ": a longer run would use more"
        logger.info(f"Back-translated {done:,} of {len(rows):,} lines{reason}.")
        return pairs

    def _save(self, path: Path, content: dict[str, Any]) -> None:
        with self.folder.writing():
            path.parent.mkdir(parents=True, exist_ok=True)
            write_atomically(path, lambda draft: draft.write_bytes(json.dumps(content).encode()))


def _with_new_pairs(mixture: Mixture, made: TranslatedTexts) -> Mixture:
    """The real pairs are repeated until they are about as many as the new ones."""
    train = dict(mixture.train)
    for direction, real in mixture.train.items():
        files = zip(mixture.monolingual, made, strict=True)
        if pairs := [pair for (back, _), pairs in files if back.reverse == direction for pair in pairs]:
            repeated = [real] * max(1, round(len(pairs) / len(real)))
            train[direction] = mixture.extended(repeated, cached_by_text(pairs, "The back-translation"))
    return replace(mixture, train=train, monolingual=[])
