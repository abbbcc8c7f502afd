"""Near matches: which entries of a memory are like a sentence, and their token ids, which guide the search.

The index finds candidates that share words with the sentence. `near_matches` keeps the one that needs the
fewest edits, and then, one at a time, the one that adds most of the sentence's words and pairs of words.
"""

import unicodedata
from collections.abc import Iterable, Sequence
from itertools import pairwise
from operator import attrgetter

import regex
from rapidfuzz.distance import Levenshtein

from ...data.directions import Direction, model_input
from ...inference.engine import Engine, Example, segment_limit
from ...inference.memory.match import MOST_SIMILAR, Match
from ..text.prose import UNSPACED
from ..text.spans import Kind, protect, unpacked
from .exact import has_stale_figure

# A word, a punctuation mark, or one character of a script that puts no space between words.
WORD_OR_SIGN = regex.compile(rf"(?V1)[\w--[{UNSPACED}]]+|\S\p{{M}}*")
MAY_HAVE_TAGS = regex.compile(r"[<\[*_~]")
AS_PLAIN_TEXT = {Kind.OPEN: "", Kind.CLOSE: "", Kind.BREAK: " ", Kind.MARK: " "}
MOST_MATCHES = 8  # the most that guide one sentence
LEAST_COVERAGE = 0.3  # the share of a text that its matches must hold between them
LEAST_SHARED_BYTES = 8  # a match must have so much in common with the text, or else LEAST_COVERAGE of it
ALREADY_COVERED = 0.3  # what a term is still worth, each time that a chosen match has it
ENDINGS = ".:!…"  # final punctuation that does not change a sentence's words, as a question mark does


def without_markup(text: str) -> str:
    """The text as a model reads it: on one line, and with no tags."""
    if MAY_HAVE_TAGS.search(text):
        pieces = unpacked(protect([text]))
        text = "".join(x if isinstance(x, str) else AS_PLAIN_TEXT.get(x.kind, x.text) for x in pieces)
    return " ".join(text.split())


def words_of(text: str) -> list[str]:
    return WORD_OR_SIGN.findall(unicodedata.normalize("NFKC", without_markup(text)).lower())


def terms_of(words: list[str]) -> list[str]:
    """What sentences are compared by: their words and pairs of neighbouring words, without punctuation."""
    words = [word for word in words if word[0].isalnum()]
    return words + [f"{first}+{second}" for first, second in pairwise(words)]


def near_matches(text: str, pairs: list[tuple[str, str]]) -> list[Match]:
    """The most similar of the pairs, then those that best cover the rest of the text. Later pairs win ties.

    Pairs that each share another phrase with the text help more than pairs that all share the same one.
    """
    words = words_of(text)
    weights = dict.fromkeys(terms_of(words), 1.0)
    size = _size(weights)
    candidates = {}
    for source, target in reversed(pairs):
        own = words_of(source)
        shared = weights.keys() & terms_of(own)
        if shared and _size(shared) >= min(LEAST_SHARED_BYTES, LEAST_COVERAGE * size):
            match = Match(similarity(words, own), source, target)
            candidates[match] = sorted(shared), (len(words) + len(own)) ** -0.5
    if _size({term for shared, _ in candidates.values() for term in shared}) < LEAST_COVERAGE * size:
        return []

    def gain(match: Match) -> float:
        shared, brevity = candidates[match]
        return brevity * sum(map(weights.__getitem__, shared))

    chosen: list[Match] = []
    while candidates and len(chosen) < MOST_MATCHES:
        chosen.append(max(candidates, key=gain if chosen else attrgetter("score")))
        for term in candidates.pop(chosen[-1])[0]:
            weights[term] *= ALREADY_COVERED
    return chosen


def _size(terms: Iterable[str]) -> int:
    """The size of the single words among the terms, in bytes, since an ideograph says more than a letter."""
    return sum(len(term.encode()) for term in terms if "+" not in term)


def similarity(first: list[str], second: list[str]) -> float:
    """The share of words that need no edit, as translators' tools give it. It stays below an exact match."""
    return min(round(Levenshtein.normalized_similarity(first, second), 3), MOST_SIMILAR)


def as_examples(
    matches: Sequence[Sequence[Match]], engine: Engine, direction: Direction, texts: Sequence[str]
) -> list[list[Example]]:
    """Each text's matches as token ids, less those that are longer than the model's training sentences.

    `texts` are as the model will read them.
    """
    limit = min(engine.trained_length, segment_limit(engine.config))
    matches = [
        [_adapted(x, text) for x in found if not has_stale_figure(text, x.source, x.target)]
        for found, text in zip(matches, texts, strict=True)
    ]
    flat = [match for found in matches for match in found]
    sources = engine.encode([model_input(engine.config, match.source, direction) for match in flat])
    targets = engine.encode([match.target for match in flat], target=True)
    examples = {
        match: Example(source.ids, target.ids, match.score, target.word_ids)
        for match, source, target in zip(flat, sources, targets, strict=True)
        if max(len(source), len(target)) <= limit
    }
    return [[examples[match] for match in found if match in examples] for found in matches]


def _adapted(match: Match, text: str) -> Match:
    """Remove the match's markup, and copy the text's case and final punctuation to it."""
    score, (source, target) = match.score, map(without_markup, match[1:])
    ending, source_ending, target_ending = (x[len(x.rstrip(ENDINGS)) :] for x in (text, source, target))
    if ending != source_ending == target_ending != target and "?" not in text[-1:] + source[-1:]:
        source, target = (side.rstrip(ENDINGS) + ending for side in (source, target))
        score = similarity(words_of(text), words_of(source))
    return Match(score, text if source.casefold() == text.casefold() else source, target)
