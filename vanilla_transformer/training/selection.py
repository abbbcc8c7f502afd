"""Comparing weights by their validation scores."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass
from statistics import fmean
from typing import Any

from datasets import Dataset
from torch import Tensor

from ..data.cache import scan
from ..data.directions import Direction
from ..inference.evaluation.scoring import translate_whole
from ..inference.metrics import score
from ..inference.translator import Translator
from ..runtime.processes import ProcessGroup
from .loop.state import TrainingState, copy_weights, set_weights

logger = logging.getLogger(__name__)
# How many times to halve a change of weights that did not raise BLEU
HALVINGS = 3
LIKELIER = 1e-3  # the least rise in a token's mean log-probability that counts

Scores = dict[str, Any]
Weights = dict[str, Tensor]


@dataclass(frozen=True)
class Choice:
    """Weights that might be saved, and their scores on the validation set."""

    weights: Weights
    scores: Scores
    step: int  # the update that they come from
    share: float = 1.0  # of the change from the parent's weights that they keep


@dataclass(frozen=True)
class Scorer:
    """Scores weights on one split. They are put in the translator's model; `{}` scores those it has."""

    translator: Translator
    split: Mapping[Direction, Dataset]
    group: ProcessGroup

    def scores(self, weights: Weights, **search: Any) -> Scores:
        """Those of the one direction, or the mean of several with each one's own under "directions"."""
        each = self.by_direction(weights, **search)
        return combined(each) if len(each) > 1 else next(iter(each.values()))

    def by_direction(self, weights: Weights, **search: Any) -> dict[Direction, Scores]:
        set_weights(self.translator.model, weights)
        return {direction: self._score(direction, search) for direction in self.split}

    def _score(self, direction: Direction, search: dict[str, Any]) -> Scores:
        sources, references = zip(*scan(self.split[direction]), strict=True)
        translations = translate_whole(self.translator, sources, self.group, **direction._asdict(), **search)
        scores = self.group.on_main(lambda: score(translations, references, direction.target))
        return scores | {"sentences": len(sources)}

    def log_probability(self, weights: Weights, longest: int) -> float:
        """The mean for a token of the references, over those that have under `longest` tokens."""
        set_weights(self.translator.model, weights)
        means: list[float] = []
        for direction, pairs in self.split.items():
            if fitting := [pair for pair in scan(pairs) if self._length(pair[1]) < longest]:
                means += self.translator.score(*zip(*fitting, strict=True), **direction._asdict())
        return self.group.on_main(lambda: fmean(means or [0]))

    def _length(self, target: str) -> int:
        return len(self.translator.tokenizer(text_target=target, verbose=False).input_ids)


def combined(scores: dict[Direction, Scores]) -> Scores:
    each = list(scores.values())
    mean: Scores = {name: fmean(one[name] for one in each) for name in ("bleu", "chrf")}
    for name in ("signature", "chrf_signature"):
        mean[name] = " + ".join(dict.fromkeys(one[name] for one in each))
    mean["sentences"] = sum(one["sentences"] for one in each)
    return mean | {"directions": {"-".join(d): d._asdict() | one for d, one in scores.items()}}


def best_of_run(scorer: Scorer, state: TrainingState) -> Choice:
    """The last weights, or those with the lowest validation loss if their BLEU is as high."""
    set_weights(scorer.translator.model, state.average())
    last = Choice(copy_weights(scorer.translator.model), scorer.scores({}), state.step)
    if not state.best_weights or state.best_step == state.step:
        return last
    earlier = Choice(state.best_weights, scorer.scores(state.best_weights), state.best_step)
    # BLEU often goes on rising after the loss has turned, so BLEU decides between the two.
    then, now = earlier.scores["bleu"], last.scores["bleu"]
    if then != now and scorer.group.is_main:
        verdict = "The run overfitted, so those earlier weights are used"
        logger.warning(
            f"The validation loss was lowest at update {earlier.step:,} of {last.step:,}. "
            f"{verdict if then > now else 'The last weights translate better all the same'}: "
            f"BLEU was {then:.2f} then, and {now:.2f} at the end."
        )
    return earlier if then >= now else last


def no_worse_than(before: Choice, after: Choice, scorer: Scorer) -> Choice:
    """`after` if its BLEU is higher. Otherwise weights part of the way to it that do better, or `before`.

    Those must also make the references likelier, since a slight change can raise BLEU by chance.
    """
    if after.scores["bleu"] > before.scores["bleu"]:
        return after
    model = scorer.translator.model
    longest = min(scorer.translator.tokenizer.model_max_length, model.config.max_position_embeddings)
    to_beat = scorer.log_probability(before.weights, longest) + LIKELIER
    for share in (0.5**halvings for halvings in range(HALVINGS + 1)):
        weights = blend(before.weights, after.weights, share)
        if scorer.log_probability(weights, longest) > to_beat:
            scores = after.scores if share == 1 else scorer.scores(weights)
            if scores["bleu"] >= before.scores["bleu"]:
                kept = before.share + share * (after.share - before.share)
                return Choice(weights, scores, after.step, kept)
    return before


def blend(start: Weights, end: Weights, share: float) -> Weights:
    """The weights `share` of the way from `start` to `end` (Wortsman et al. 2022)."""
    return {
        name: start[name].lerp(tensor, share) if tensor.is_floating_point() else tensor
        for name, tensor in end.items()
    }
