"""How alike two sentences are, and which entries of a memory are near matches for one."""

import unicodedata
from collections.abc import Iterable
from itertools import pairwise
from operator import attrgetter

import regex
from rapidfuzz.distance import Levenshtein

from ...inference.memory.match import MOST_SIMILAR, Match
from ..text.prose import UNSPACED
from ..text.spans import Kind, protect, unpacked

# A word, a punctuation mark, or one character of a script that puts no space between words.
WORD = regex.compile(rf"(?V1)[\w--[{UNSPACED}]]+|\S\p{{M}}*")
MAY_HAVE_TAGS = regex.compile(r"[<\[*_~]")
STANDS_FOR = {Kind.OPEN: "", Kind.CLOSE: "", Kind.BREAK: " ", Kind.MARK: " "}
MOST_MATCHES = 8  # the most that guide one sentence
LEAST_COVERAGE = 0.3  # the share of a text that its matches must hold between them
LEAST_SHARED_BYTES = 8  # a match must have so much in common with the text, or else LEAST_COVERAGE of it
ALREADY_COVERED = 0.3  # what a term is still worth, each time that a chosen match has it


def without_markup(text: str) -> str:
    """The text as a model reads it: on one line, and with no tags."""
    if MAY_HAVE_TAGS.search(text):
        pieces = unpacked(protect([text]))
        text = "".join(x if isinstance(x, str) else STANDS_FOR.get(x.kind, x.text) for x in pieces)
    return " ".join(text.split())


def words_of(text: str) -> list[str]:
    return WORD.findall(unicodedata.normalize("NFKC", without_markup(text)).lower())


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
    letters = _letters(weights)
    candidates = {}
    for source, target in reversed(pairs):
        own = words_of(source)
        shared = weights.keys() & terms_of(own)
        if shared and _letters(shared) >= min(LEAST_SHARED_BYTES, LEAST_COVERAGE * letters):
            match = Match(similarity(words, own), source, target)
            candidates[match] = sorted(shared), (len(words) + len(own)) ** -0.5
    if (
        not candidates
        or _letters({x for shared, _ in candidates.values() for x in shared}) < LEAST_COVERAGE * letters
    ):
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


def _letters(terms: Iterable[str]) -> int:
    """The size of the single words among the terms, in bytes, since an ideograph says more than a letter."""
    return sum(len(term.encode()) for term in terms if "+" not in term)


def similarity(first: list[str], second: list[str]) -> float:
    """The share of words that need no edit, as translators' tools give it. It stays below an exact match."""
    return min(round(Levenshtein.normalized_similarity(first, second), 3), MOST_SIMILAR)
