"""Choosing the weights and the length penalty to save, by their validation scores."""

import logging
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain
from statistics import fmean
from typing import Any

from ..data.cache import scan
from ..data.directions import Direction
from ..inference.metrics import score_as_written, tokenised_line
from ..inference.translator import BareTranslator
from .run import ActiveRun, Weights, copy_weights, set_weights

logger = logging.getLogger(__name__)
HALVINGS = 3  # how many times to halve a change of weights that did not raise the score
LIKELIER = 1e-3  # the least rise in a token's mean log-probability that counts
LEAST_BLEU = 5  # below this, BLEU rests on a few lucky runs of four words, so chrF chooses
FEW_SENTENCES = 200  # a score on fewer is rough, and nothing is fitted to it
RUNS_ON = 1.5  # a translation runs on if it is this many times as long as its reference
MORE_RUN_ON = 0.02  # a new length penalty may make at most this share more of the translations run on
PENALTY_STEPS = (0.5, 1.0, 1.5, 2.5)
NAMES = {"bleu": "BLEU", "chrf": "chrF"}

Scores = dict[str, Any]
Translations = dict[Direction, list[str]]


@dataclass(frozen=True)
class Choice:
    """Weights that might be saved, and their scores on the validation set."""

    weights: Weights
    scores: Scores
    step: int  # the update that they come from
    share: float = 1.0  # of the change from the parent's weights that they keep
    translations: Translations = field(default_factory=dict)  # that were scored, if they are at hand


class Scorer:
    """Scores weights on one split, by putting them in the model. `{}` scores the model as it is."""

    def __init__(
        self, run: ActiveRun, split: str = "validation", translator: BareTranslator | None = None
    ) -> None:
        self.translator, self.group = translator or run.translator(), run.group
        self.pairs = {direction: list(scan(pairs)) for direction, pairs in run.mixture.scored(split).items()}
        self.has_several = len(self.pairs) > 1  # directions. Scoring a parent may drop some afterwards.

    def judge(self, weights: Weights, step: int, **search: Any) -> Choice:
        """Translate and score. Several directions get mean scores, with their own under "directions"."""
        translations = self.translate(weights, **search)
        return Choice(weights, self.group.on_main(lambda: self.score(translations)), step, 1.0, translations)

    def translate(self, weights: Weights, **search: Any) -> Translations:
        set_weights(self.translator.model, weights)
        translate = partial(self.translator.translate_whole, **search)
        return {
            way: self.group.share_out(partial(translate, **way._asdict()), [source for source, _ in pairs])
            for way, pairs in self.pairs.items()
        }

    def references(self, direction: Direction) -> list[str]:
        return [target for _, target in self.pairs[direction]]

    def log_probability(self, weights: Weights, with_wrong_sources: bool = False) -> float:
        """The mean log-probability of a reference's token. References that are too long are left out."""
        model, tokenizer = self.translator.model, self.translator.tokenizer
        set_weights(model, weights)
        longest = min(tokenizer.model_max_length, model.config.max_position_embeddings)
        means: list[float] = []
        for way, pairs in self.pairs.items():
            fitting = [
                x for x in pairs if len(tokenizer(text_target=x[1], verbose=False).input_ids) < longest
            ]
            if fitting:
                sources, targets = zip(*fitting, strict=True)
                shift = len(sources) // 2 if with_wrong_sources else 0
                means += self.translator.score(sources[shift:] + sources[:shift], targets, **way._asdict())
        return self.group.on_main(lambda: fmean(means or [0]))

    def score(self, translations: Translations) -> Scores:
        each: dict[str, Scores] = {}
        for direction, texts in translations.items():
            references = self.references(direction)
            scores = score_as_written(texts, [references], direction.target) | {"sentences": len(references)}
            if tokenised_line(references):
                scores["tokenised"] = True
            if not self.has_several:
                return scores
            each["-".join(direction)] = direction._asdict() | scores
        mean: Scores = {name: fmean(one[name] for one in each.values()) for name in ("bleu", "chrf")}
        for name in ("signature", "chrf_signature"):
            mean[name] = " + ".join(dict.fromkeys(one[name] for one in each.values()))
        return mean | {"sentences": sum(one["sentences"] for one in each.values()), "directions": each}


def by_direction(scores: Scores) -> dict[str, Scores]:
    """Each direction's scores, by a name such as "en-de". The name of a model's only direction is ""."""
    return scores.get("directions", {"": scores} if scores else {})


def deciding_metric(*scores: Scores) -> str:
    return "bleu" if max(each["bleu"] for each in scores) >= LEAST_BLEU else "chrf"


def choose_weights(run: ActiveRun) -> Choice:
    """The best weights of the run, or the parent's if they score higher. The model is left with them."""
    scorer = Scorer(run)
    choice = _last_or_best(run, scorer)
    if (parent := run.state.parent_weights) and run.record.parent_scores:
        before = Choice(parent, run.record.parent_scores["validation"], step=0, share=0.0)
        choice = no_worse_than(before, choice, scorer)
    set_weights(run.model, choice.weights)
    return choice


def _last_or_best(run: ActiveRun, scorer: Scorer) -> Choice:
    """The last weights, or those with the lowest validation loss if they score as high."""
    state = run.state
    set_weights(run.model, state.average())
    last = scorer.judge(copy_weights(run.model), state.step)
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

    Such weights must also make the references likelier, since a slight change can raise a score by chance.
    """
    metric = deciding_metric(before.scores, after.scores)
    if after.scores[metric] > before.scores[metric]:
        return after
    to_beat = scorer.log_probability(before.weights) + LIKELIER
    for share in (0.5**halvings for halvings in range(HALVINGS + 1)):
        weights = _blend(before.weights, after.weights, share)
        if scorer.log_probability(weights) > to_beat:
            between = after if share == 1 else scorer.judge(weights, after.step)
            if between.scores[metric] >= before.scores[metric]:
                return replace(between, share=before.share + share * (after.share - before.share))
    return before


def _blend(start: Weights, end: Weights, share: float) -> Weights:
    """The weights `share` of the way from `start` to `end` (Wortsman et al. 2022)."""
    return {
        name: start[name].lerp(tensor, share) if tensor.is_floating_point() else tensor
        for name, tensor in end.items()
    }


def fit_length_penalty(scorer: Scorer, choice: Choice, alpha: float) -> tuple[Choice, float]:
    """Lower the penalty for as long as the score rises, or else raise it.

    The translations' length does not say which way to go, as short ones and loops make up for each other.
    chrF also rises with loops, so a penalty that makes more translations run on is not taken.
    """

    def run_on(trial: Choice) -> float:
        texts = chain.from_iterable(trial.translations.values())
        references = chain.from_iterable(map(scorer.references, scorer.pairs))
        return fmean(len(x) > RUNS_ON * len(y) for x, y in zip(texts, references, strict=True))

    if choice.scores["sentences"] < FEW_SENTENCES:
        return choice, alpha
    best, metric = (choice, alpha), deciding_metric(choice.scores)
    for steps in [-x for x in PENALTY_STEPS if x <= alpha], PENALTY_STEPS:
        for other in (alpha + step for step in steps):
            trial = scorer.judge(choice.weights, choice.step, length_penalty=other)
            if trial.scores[metric] <= best[0].scores[metric] or run_on(trial) > run_on(choice) + MORE_RUN_ON:
                break
            best = replace(trial, share=choice.share), other
        if best[1] != alpha:
            break
    return best
