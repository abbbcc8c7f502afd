"""Keeping an entry's meaning out of a translation, by how the model's scores depend on the source.

The contrast of a translation y, between a sentence x and another source x', is log p(y | x) - log p(y | x'),
with no guidance. It is high if y says what sets x apart. No language is known here.
"""

from collections.abc import Sequence
from itertools import groupby, pairwise

import numpy as np
from rapidfuzz.distance import Levenshtein

from ..engine import Engine, Example, Hypothesis, Ids

Tokens = tuple[int, ...]

# These were chosen on the validation rows of scripts/contrasts.tsv, and by BLEU on Sorbian validation text.
CLOSE = 0.5  # the similarity from which every difference between an example and the sentence is examined
NEAR, SMALL = 0.3, 2  # from this one on, and for the best example, a difference of so few tokens is
OWN_FACT = 1.0  # an example's token with this contrast, in favour of its own source, gets no vote
OWN_GAIN = 0.15  # nor does one that its own source gives so much more probability
NOTICED = 3.0  # a difference counts if the unguided translation has this contrast for it
KEPT = 0.5  # the share of that contrast which a guided translation must have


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
            # A short word before one may agree with it, as an article does.
            is_fact[:-2] |= starts_word[:-2] & (starts_word & is_own)[1:-1]
        return example._replace(facts=tuple(is_fact.nonzero()[0].tolist()))

    return [[marked(x, each) for each in own] for x, own in zip(sources, examples, strict=True)]


def faithful(
    engine: Engine,
    sources: Ids,
    examples: Sequence[Sequence[Example]],
    unguided: Sequence[Hypothesis],
    guided: Sequence[Sequence[Hypothesis]],
) -> list[list[bool]]:
    """Whether each guided translation shows each way in which its sentence differs from the examples.

    The measure is the unguided translation. Differences are judged one at a time, since a translated noun
    would make up for a lost negation.
    """
    rows = [
        (tuple(x), tuple(plain.tokens), [tuple(each.tokens) for each in found], _variants(list(x), own))
        for x, own, plain, found in zip(sources, examples, unguided, guided, strict=True)
    ]
    rows = [(x, plain, found, [] if found == [plain] else others) for x, plain, found, others in rows]
    scores = _scores(
        engine, [(each, plain) for x, plain, _, others in rows if others for each in (x, *others)]
    )

    def contrast(x: Tokens, other: Tokens, y: Tokens) -> np.ndarray:
        """In logarithms; and in probabilities, where a token that is a mere guess counts for little."""
        own, others = scores[x, y], scores[other, y]
        return np.array([(own - others).sum(), (np.exp(own) - np.exp(others)).clip(min=0).sum()])

    rows = [
        (x, plain, found, [each for each in others if contrast(x, each, plain)[0] > NOTICED])
        for x, plain, found, others in rows
    ]
    scores |= _scores(
        engine, [(each, y) for x, _, found, others in rows if others for each in (x, *others) for y in found]
    )
    return [
        [all(all(contrast(x, each, y) >= KEPT * contrast(x, each, plain)) for each in others) for y in found]
        for x, plain, found, others in rows
    ]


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
