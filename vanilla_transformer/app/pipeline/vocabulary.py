"""What a model's vocabulary says about words: which it knows whole, and how they are spelt in tokens."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import regex

from ...inference.engine import Engine
from ..text.prose import LETTER

WORD_STARTS = " Ġ▁"  # how our tokenizers, byte-level ones and SentencePiece write the space before a word
JOINS = regex.compile(rf"[{LETTER}--\p{{Hangul}}]", regex.V1)  # Korean particles join any word
COMMON = 1000  # tokens are numbered from the commonest
INNER_CAPITAL = regex.compile(r"(?<=\p{Ll})\p{Lu}")


class Continuations(NamedTuple):
    """The tokens that would join what stands before them."""

    digits: frozenset[int]
    letters_or_digits: frozenset[int]
    with_hyphens: frozenset[int]


_continuations: dict[tuple[str, int], Continuations] = {}  # finding them takes longer than one translation


@dataclass
class Vocabulary:
    engine: Engine

    def sizes(self, words: list[str]) -> list[tuple[int, int]]:
        """For each word, its number of tokens and the first one's id. Commoner tokens have lower ids."""
        encodings = self.engine.encode(words)
        return [(len(x) - 1 + 100 * x.tokens.count("<unk>"), x.ids[0]) for x in encodings]

    def knows(self, word: str) -> bool:
        """Whether it is one token."""
        return self.sizes([word])[0][0] == 1

    def is_common(self, word: str) -> bool:
        """Whether it is one token, and among the commonest, as articles and prepositions are."""
        size, token = self.sizes([word])[0]
        return size == 1 and token < COMMON

    def writes_so(self, word: str) -> bool:
        """Whether each capital inside a word shares a token with the letter before it.

        Then the corpus often has such words, as Irish has `mBaile`. Otherwise it is code, like `myName`.
        """
        starts = {start for start, _ in self.engine.encode([word])[0].offsets}
        capitals = {found.start() for found in INNER_CAPITAL.finditer(word)}
        return bool(capitals) and starts.isdisjoint(capitals)

    def spelling(self, text: str, after_space: bool) -> tuple[int, ...]:
        """The tokens of a text in a translation."""
        bracket, spaced, joined = (
            x.ids[:-1] for x in self.engine.encode(["(", text, f"({text}"], target=True)
        )
        return tuple(spaced if after_space or joined[: len(bracket)] != bracket else joined[len(bracket) :])

    @cached_property
    def continuations(self) -> Continuations:
        config = self.engine.config
        if not (digest := getattr(config, "vocabulary_digest", None)):
            return _find_continuations(self.engine.vocabulary())
        if (key := (digest, config.vocab_size)) not in _continuations:
            _continuations[key] = _find_continuations(self.engine.vocabulary())
        return _continuations[key]


def _find_continuations(tokens: dict[str, int]) -> Continuations:
    inner = {number: token for token, number in tokens.items() if token[0] not in WORD_STARTS}
    digits = frozenset(number for number, token in inner.items() if token[0].isdigit())
    endings = digits | {number for number, token in inner.items() if JOINS.match(token)}
    return Continuations(digits, endings, endings | {x for x, token in inner.items() if token[0] == "-"})
