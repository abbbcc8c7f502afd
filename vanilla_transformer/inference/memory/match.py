"""What a look-up in the memory finds, and how alike two sentences are."""

import unicodedata
from typing import NamedTuple

import regex
from rapidfuzz.distance import Levenshtein

UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}ー\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}"
# A word, a punctuation mark, or one character of a script that puts no space between words.
WORD = regex.compile(rf"(?V1)[\w--[{UNSPACED}]]+|\S\p{{M}}*")


class Match(NamedTuple):
    """An entry of the memory, as it is stored. Only an exact match has a score of 1."""

    score: float
    source: str
    target: str


def words_of(text: str) -> list[str]:
    return WORD.findall(unicodedata.normalize("NFKC", text).lower())


def similarity(first: list[str], second: list[str]) -> float:
    """The share of words that need no edit, as translators' tools give it. It stays below an exact match."""
    return min(round(Levenshtein.normalized_similarity(first, second), 3), 0.99)
