"""Choosing the weights and the length penalty, by their validation scores."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from statistics import fmean
from typing import Any

from datasets import Dataset
from torch import Tensor

from ..data.cache import scan
from ..data.directions import Direction
from ..inference.evaluation.comparison import MAX_COMPARED, compare
from ..inference.evaluation.scoring import translate_whole
from ..inference.metrics import make_bleu, score_as_written, tokenised_line
from ..inference.translator import BareTranslator
from ..runtime.processes import ProcessGroup
from .loop.state import TrainingState, copy_weights, set_weights

logger = logging.getLogger(__name__)
# How many times to halve a change of weights that did not raise the score
HALVINGS = 3
LIKELIER = 1e-3  # the least rise in a token's mean log-probability that counts
LEAST_BLEU = 5  # below this, BLEU rests on a few lucky runs of four words, so chrF chooses
FEW_SENTENCES = 200  # a score on fewer is rough, and nothing is fitted to it
LENGTH_TOLERANCE = 0.05  # translations within this share of their references' length need no fitting
RUNS_ON, MORE_RUN_ON = 1.5, 0.02  # times its reference's length; and the share of such that a penalty may add
PENALTY_STEPS = (0.5, 1.0, 1.5, 2.5)
NAMES = {"bleu": "BLEU", "chrf": "chrF"}

Scores = dict[str, Any]
Weights = dict[str, Tensor]
Translations = dict[Direction, list[str]]


@dataclass(frozen=True)
class Choice:
    """Weights that might be saved, and their scores on the validation set."""

    weights: Weights
    scores: Scores
    step: int  # the update that they come from
    share: float = 1.0  # of the change from the parent's weights that they keep
    translations: Translations = field(default_factory=dict)  # that were scored, if they are at hand


@dataclass(frozen=True)
class Scorer:
    """Scores weights on one split. They are put in the translator's model; `{}` scores those it has."""

    translator: BareTranslator
    split: Mapping[Direction, Dataset]
    group: ProcessGroup

    def judge(self, weights: Weights, step: int, **search: Any) -> Choice:
        """With the scores of the one direction, or the mean of several with each one's under "directions"."""
        translations = self.translate(weights, **search)
        each = self.by_direction(translations)
        return Choice(
            weights, combined(each) if len(each) > 1 else next(iter(each.values())), step, 1.0, translations
        )

    def translate(self, weights: Weights, **search: Any) -> Translations:
        set_weights(self.translator.model, weights)
        return {
            direction: translate_whole(
                self.translator,
                [source for source, _ in scan(pairs)],
                self.group,
                **direction._asdict(),
                **search,
            )
            for direction, pairs in self.split.items()
        }

    def references(self, direction: Direction) -> list[str]:
        return [target for _, target in scan(self.split[direction])]

    def by_direction(self, translations: Translations) -> dict[Direction, Scores]:
        def score(direction: Direction) -> Scores:
            references = self.references(direction)
            scores = score_as_written(translations[direction], [references], direction.target)
            return (
                scores
                | {"sentences": len(references)}
                | ({"tokenised": True} if tokenised_line(references) else {})
            )

        return self.group.on_main(lambda: {direction: score(direction) for direction in translations})

    def with_p_values(self, choice: Choice, parent: Weights) -> Scores:
        """Its scores, each direction's with the `p_value` of its difference from the parent's BLEU."""
        theirs = self.translate(parent)
        set_weights(self.translator.model, choice.weights)

        def tested(direction: Direction, scores: Scores) -> Scores:
            if len(references := self.references(direction)) > MAX_COMPARED:
                return scores
            bleu = make_bleu(direction.target, None, references)
            result = compare([choice.translations[direction]], [theirs[direction]], [references], bleu)
            return scores | {"p_value": result["p_value"]}

        def test_each() -> Scores:
            if len(self.split) == 1:
                return tested(next(iter(self.split)), choice.scores)
            each = zip(self.split, choice.scores["directions"].items(), strict=True)
            return choice.scores | {"directions": {name: tested(d, scores) for d, (name, scores) in each}}

        return self.group.on_main(test_each)

    def log_probability(self, weights: Weights, with_wrong_sources: bool = False) -> float:
        """The mean for a token of the references, over those that the model is long enough for."""
        model, tokenizer = self.translator.model, self.translator.tokenizer
        set_weights(model, weights)
        longest = min(tokenizer.model_max_length, model.config.max_position_embeddings)
        means: list[float] = []
        for direction, pairs in self.split.items():
            if fitting := [pair for pair in scan(pairs) if self._length(pair[1]) < longest]:
                sources, targets = zip(*fitting, strict=True)
                shift = len(sources) // 2 if with_wrong_sources else 0
                means += self.translator.score(
                    sources[shift:] + sources[:shift], targets, **direction._asdict()
                )
        return self.group.on_main(lambda: fmean(means or [0]))

    def _length(self, target: str) -> int:
        return len(self.translator.tokenizer(text_target=target, verbose=False).input_ids)


def deciding_metric(*scores: Scores) -> str:
    return "bleu" if max(each["bleu"] for each in scores) >= LEAST_BLEU else "chrf"


def combined(scores: dict[Direction, Scores]) -> Scores:
    each = list(scores.values())
    mean: Scores = {name: fmean(one[name] for one in each) for name in ("bleu", "chrf")}
    for name in ("signature", "chrf_signature"):
        mean[name] = " + ".join(dict.fromkeys(one[name] for one in each))
    mean["sentences"] = sum(one["sentences"] for one in each)
    return mean | {"directions": {"-".join(d): d._asdict() | one for d, one in scores.items()}}


def best_of_run(scorer: Scorer, state: TrainingState) -> Choice:
    """The last weights, or those with the lowest validation loss if they score as high."""
    set_weights(scorer.translator.model, state.average())
    last = scorer.judge(copy_weights(scorer.translator.model), state.step)
    if not state.best_weights or state.best_step == state.step:
        return last
    earlier = scorer.judge(state.best_weights, state.best_step)
    # BLEU often goes on rising after the loss has turned, so the translations decide between the two.
    metric = deciding_metric(earlier.scores, last.scores)
    then, now = earlier.scores[metric], last.scores[metric]
    if then != now and scorer.group.is_main:
        verdict = "The run overfitted, so those earlier weights are used"
        logger.warning(
            f"The validation loss was lowest at update {earlier.step:,} of {last.step:,}. "
            f"{verdict if then > now else 'The last weights translate better all the same'}: "
            f"{NAMES[metric]} was {then:.2f} then, and {now:.2f} at the end."
        )
    return earlier if then >= now else last


def no_worse_than(before: Choice, after: Choice, scorer: Scorer) -> Choice:
    """`after` if it scores higher. Otherwise weights part of the way to it that do better, or `before`.

    Those must also make the references likelier, since a slight change can raise a score by chance.
    """
    metric = deciding_metric(before.scores, after.scores)
    if after.scores[metric] > before.scores[metric]:
        return after
    to_beat = scorer.log_probability(before.weights) + LIKELIER
    for share in (0.5**halvings for halvings in range(HALVINGS + 1)):
        weights = blend(before.weights, after.weights, share)
        if scorer.log_probability(weights) > to_beat:
            between = after if share == 1 else scorer.judge(weights, after.step)
            if between.scores[metric] >= before.scores[metric]:
                return replace(between, share=before.share + share * (after.share - before.share))
    return before


def fit_length_penalty(scorer: Scorer, choice: Choice, alpha: float) -> tuple[Choice, float]:
    """If the translations are too short or too long, move the penalty for as long as the score rises.

    chrF also rises with loops, so a penalty that makes more translations run on is not taken.
    """

    def run_on(trial: Choice) -> float:
        pairs = [
            x
            for way, texts in trial.translations.items()
            for x in zip(texts, scorer.references(way), strict=True)
        ]
        return sum(len(text) > RUNS_ON * len(reference) for text, reference in pairs) / len(pairs)

    written = sum(len(text) for texts in choice.translations.values() for text in texts)
    ratio = written / sum(len(text) for direction in scorer.split for text in scorer.references(direction))
    if choice.scores["sentences"] < FEW_SENTENCES or abs(ratio - 1) <= LENGTH_TOLERANCE:
        return choice, alpha
    best, metric = (choice, alpha), deciding_metric(choice.scores)
    for other in (alpha + step if ratio < 1 else alpha - step for step in PENALTY_STEPS):
        if other < 0:
            break
        trial = scorer.judge(choice.weights, choice.step, length_penalty=other)
        if trial.scores[metric] <= best[0].scores[metric] or run_on(trial) > run_on(choice) + MORE_RUN_ON:
            break
        best = replace(trial, share=choice.share), other
    return best


def blend(start: Weights, end: Weights, share: float) -> Weights:
    """The weights `share` of the way from `start` to `end` (Wortsman et al. 2022)."""
    return {
        name: start[name].lerp(tensor, share) if tensor.is_floating_point() else tensor
        for name, tensor in end.items()
    }
