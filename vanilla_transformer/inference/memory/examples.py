"""Near matches as the token ids that guide an engine's search, and which of those tokens must not."""

from collections.abc import Sequence

import numpy as np
from rapidfuzz.distance import Levenshtein

from ...data.directions import Direction, model_input
from ..engine import Engine, Example, Ids, segment_limit
from .exact import has_stale_figure
from .match import Match, similarity, without_markup, words_of

ENDINGS = ".:!…"  # final punctuation that does not change a sentence's words, as a question mark does
CLOSE = 0.5  # in so similar an example, a word that has moved is another fact: red hat, blue coat
LEAST_FOR_PREFIX = 0.6  # a less similar example gives no prefix
OWNED = 0.25  # a target token translates a source token if it pays this share of all the attention to it


def as_examples(
    matches: Sequence[Sequence[Match]], engine: Engine, direction: Direction, texts: Sequence[str]
) -> list[list[Example]]:
    """For each text's matches, those that are no longer than the model's training sentences.

    `texts` are as the model will read them.
    """
    limit = min(engine.trained_length, segment_limit(engine.config))
    matches = [
        [_adapted(x, text) for x in found if not has_stale_figure(text, x.source, x.target)]
        for found, text in zip(matches, texts, strict=True)
    ]
    flat = [match for found in matches for match in found]
    sources = iter(engine.encode([model_input(engine.config, match.source, direction) for match in flat]))
    targets = iter(engine.encode([match.target for match in flat], target=True))
    encoded = [[Example(next(sources).ids, next(targets).ids, x.score) for x in found] for found in matches]
    return [[x for x in found if max(len(x.source), len(x.target)) <= limit] for found in encoded]


def _adapted(match: Match, text: str) -> Match:
    """Without markup, and with the text's final punctuation and capitals, which are no facts."""
    score, (source, target) = match.score, map(without_markup, match[1:])
    ending, source_ending, target_ending = (x[len(x.rstrip(ENDINGS)) :] for x in (text, source, target))
    if ending != source_ending == target_ending != target and "?" not in text[-1:] + source[-1:]:
        source, target = (side.rstrip(ENDINGS) + ending for side in (source, target))
        score = similarity(words_of(text), words_of(source))
    return Match(score, text if source.casefold() == text.casefold() else source, target)


def own_facts(example: Example, sentence: Sequence[int], attention: np.ndarray) -> np.ndarray:
    """Mark the example's target tokens that copy or translate a source token which the sentence lacks.

    `attention` is [target, source] for the example. It is all zeros if the model gives none.
    """
    missing = set(example.source).difference(sentence)
    weights = attention**2  # this favours the peaks
    weights[:, -1] *= 1e-4  # idle heads look at the end token
    weights /= weights.sum(axis=1, keepdims=True) + 1e-12
    differs = np.array([token in missing for token in example.source])
    if example.similarity >= CLOSE:
        edits = Levenshtein.editops(list(example.source), list(sentence))
        differs[[edit.src_pos for edit in edits if edit.tag == "replace"]] = True
    of_missing = weights[:, differs]
    translates = (of_missing > OWNED * of_missing.sum(axis=0)).any(axis=1)
    return translates | [token in missing for token in example.target]


def prefixes(sources: Ids, examples: Sequence[Sequence[Example]], engine: Engine) -> dict[int, list[int]]:
    """For an engine that can only lean to a prefix: a close example's target, up to its first own fact."""
    close = {i: like[0] for i, like in enumerate(examples) if like and like[0].similarity >= LEAST_FOR_PREFIX}
    if not close:
        return {}
    weights = engine.attention([x.source for x in close.values()], [x.target for x in close.values()])
    found = {}
    for (i, example), attention in zip(close.items(), weights, strict=True):
        is_fact = [*own_facts(example, sources[i], attention)[:-1], True]  # the end token is left out
        found[i] = list(example.target[: is_fact.index(True)])
    return {i: prefix for i, prefix in found.items() if prefix}
