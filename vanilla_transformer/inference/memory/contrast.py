"""Keeping an entry's meaning out of a translation, by how the model's scores depend on the source.

The contrast of a translation y, between a sentence x and another source x', is log p(y | x) - log p(y | x'),
with no guidance. It is high if y says what sets x apart from x'. It works for any language.

Before the guided search, `with_facts` and `with_attended_facts` mark an example's facts: the target tokens
that hold for its own source and not for the sentence. They get no vote. After the search, `faithful` keeps
the guided translations that have enough of the unguided translation's contrast.
"""

from collections.abc import Sequence
from itertools import groupby, pairwise
from typing import NamedTuple, Self

import numpy as np
from rapidfuzz.distance import Levenshtein

from ..engine import Engine, Example, Hypothesis, Ids

Tokens = tuple[int, ...]

# Chosen on validation data: the rows of scripts/benchmarks/contrasts.tsv, and BLEU on Sorbian.
CLOSE = 0.5  # every difference from an example of this similarity is examined
NEAR = 0.3  # from this similarity, and in the best example, small differences are examined
SMALL = 2  # the most tokens in such a difference
OWN_FACT = 1.0  # an example's token with this contrast, in favour of its own source, gets no vote
OWN_GAIN = 0.15  # nor does a token to which its own source gives this much more probability
OWNED = 0.25  # a target token translates a source token if it pays this share of all the attention to it
NOTICED, NOTICED_PEAK = 3.0, 1.0  # a difference counts if the unguided translation's total or peak is so high
KEPT = 0.5  # the share of the unguided translation's contrast that a guided one must have


class Contrast(NamedTuple):
    total: float  # the sum of the tokens' contrasts
    peak: float  # the highest token's, which small changes elsewhere cannot make up for
    gain: float  # in probabilities and not in logarithms, so that a token which is a guess counts for little

    @classmethod
    def of(cls, own: np.ndarray, other: np.ndarray) -> Self:
        """From the tokens' log-probabilities, given the sentence and given the other source."""
        return cls((own - other).sum(), (own - other).max(), (np.exp(own) - np.exp(other)).clip(min=0).sum())

    @property
    def is_noticed(self) -> bool:
        return self.total > NOTICED or self.peak > NOTICED_PEAK

    def keeps(self, unguided: "Contrast") -> bool:
        keeps_total = self.total >= KEPT * unguided.total and self.gain >= KEPT * unguided.gain
        keeps_peak = self.peak >= KEPT * unguided.peak
        return (keeps_total or unguided.total <= NOTICED) and (keeps_peak or unguided.peak <= NOTICED_PEAK)


def with_facts(engine: Engine, sources: Ids, examples: Sequence[Sequence[Example]]) -> list[list[Example]]:
    """Each example, with the target tokens marked that hold for its source and not for the sentence."""
    close = [
        (x, each)
        for x, own in zip(sources, examples, strict=True)
        for each in own
        if each.similarity >= CLOSE
    ]
    scores = _scores(engine, [(source, each.target) for x, each in close for source in (x, each.source)])

    def marked(sentence: Sequence[int], example: Example) -> Example:
        copied = set(example.source).difference(sentence)
        is_fact = np.array([token in copied for token in example.target])
        if example.similarity >= CLOSE:
            own, other = (scores[tuple(x), tuple(example.target)] for x in (example.source, sentence))
            starts_word = np.array([a != b for a, b in pairwise([-1, *example.words])])
            # Within a word that the model does not know, a ratio of two small probabilities is noise.
            is_own = (np.exp(own) - np.exp(other) > OWN_GAIN) | (starts_word & (own - other > OWN_FACT))
            is_fact |= is_own
            # A word of one token before a fact may agree with it, as an article does.
            is_fact[:-2] |= starts_word[:-2] & (starts_word & is_own)[1:-1]
        return example._replace(facts=tuple(is_fact.nonzero()[0].tolist()))

    return [[marked(x, each) for each in own] for x, own in zip(sources, examples, strict=True)]


def with_attended_facts(
    engine: Engine, sources: Ids, examples: Sequence[Sequence[Example]], is_unsure: Sequence[bool]
) -> list[list[Example]]:
    """Mark more facts where the model is unsure. Contrast misses unknown words, but attention finds them."""
    results = [list(own) for own in examples]
    places = [
        (i, j)
        for i, own in enumerate(results)
        for j, x in enumerate(own)
        if is_unsure[i] and x.similarity >= CLOSE
    ]
    chosen = [results[i][j] for i, j in places]
    found = engine.attention([x.source for x in chosen], [x.target for x in chosen]) if chosen else []
    for (i, j), example, attention in zip(places, chosen, found, strict=True):
        weights = attention**2  # this favours the peaks
        weights[:, -1] = 0  # idle heads look at the end token
        weights /= weights.sum(axis=1, keepdims=True) + 1e-12
        of_missing = weights[:, [token not in sources[i] for token in example.source]]
        facts = (of_missing > OWNED * of_missing.sum(axis=0)).any(axis=1).nonzero()[0].tolist()
        results[i][j] = example._replace(facts=tuple(sorted({*example.facts, *facts})))
    return results


def faithful(
    engine: Engine,
    sources: Ids,
    examples: Sequence[Sequence[Example]],
    unguided: Sequence[Hypothesis],
    guided: Sequence[Sequence[Hypothesis]],
    is_unsure: Sequence[bool],
) -> list[list[Hypothesis]]:
    """For each sentence, those of its guided translations that show how it differs from the examples.

    The unguided translation is the standard. Differences are judged one at a time, since a translated noun
    would make up for a lost negation. Where the model `is_unsure`, its own translation is a poor standard,
    and the result is doubtful in any case. Then only examples that differ by one token are examined.
    """
    plain = [tuple(each.tokens) for each in unguided]
    variants = []
    for source, own, best, found, unsure in zip(sources, examples, unguided, guided, is_unsure, strict=True):
        is_reworded = any(x.tokens != best.tokens for x in found)
        variants.append((_one_token_apart if unsure else _variants)(list(source), own) if is_reworded else [])
    measured = _contrasts(engine, [*zip(sources, variants, plain, strict=True)])
    noticed = [{other: x for other, x in each.items() if x.is_noticed} for each in measured]
    trials = [(i, each) for i, found in enumerate(guided) for each in found]
    measured = _contrasts(engine, [(sources[i], [*noticed[i]], tuple(each.tokens)) for i, each in trials])
    kept: list[list[Hypothesis]] = [[] for _ in sources]
    for (i, each), contrasts in zip(trials, measured, strict=True):
        if all(contrasts[other].keeps(wanted) for other, wanted in noticed[i].items()):
            kept[i].append(each)
    return kept


def _contrasts(
    engine: Engine, rows: Sequence[tuple[Sequence[int], list[Tokens], Tokens]]
) -> list[dict[Tokens, Contrast]]:
    """For each row of a sentence, other sources and a translation, the contrast with each other source."""
    scores = _scores(engine, [(each, y) for x, others, y in rows if others for each in (x, *others)])
    return [
        {other: Contrast.of(scores[tuple(x), y], scores[other, y]) for other in others}
        for x, others, y in rows
    ]


def _one_token_apart(sentence: list[int], examples: Sequence[Example]) -> list[Tokens]:
    return [tuple(x.source) for x in examples if Levenshtein.distance(sentence, list(x.source)) == 1]


def _variants(sentence: list[int], examples: Sequence[Example]) -> list[Tokens]:
    """The sentence with each difference from an example undone in turn, and each close example's source."""
    variants = []
    for example in [*examples[:1], *(each for each in examples[1:] if each.similarity >= NEAR)]:
        other, is_close = list(example.source), example.similarity >= CLOSE
        variants += [other] if is_close else []
        for is_equal, group in groupby(
            Levenshtein.opcodes(sentence, other), lambda edit: edit.tag == "equal"
        ):
            edits = list(group)
            start, end = edits[0].src_start, edits[-1].src_end
            theirs = other[edits[0].dest_start : edits[-1].dest_end]
            if not is_equal and (is_close or (0 < end - start <= SMALL and len(theirs) <= SMALL)):
                variants.append(sentence[:start] + theirs + sentence[end:])
    return [*dict.fromkeys(tuple(variant) for variant in variants if variant != sentence)]


def _scores(
    engine: Engine, pairs: Sequence[tuple[Sequence[int], Sequence[int]]]
) -> dict[tuple[Tokens, Tokens], np.ndarray]:
    distinct = [*dict.fromkeys((tuple(source), tuple(target)) for source, target in pairs)]
    found = engine.log_probabilities([x for x, _ in distinct], [y for _, y in distinct]) if distinct else []
    return dict(zip(distinct, found, strict=True))
