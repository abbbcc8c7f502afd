"""Getting required phrases into a translation, with a search that takes a prefix but no constraints.

A translation that lacks a phrase is cut where the model finds that phrase likeliest. The phrase is added
there, and the search goes on from it.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from .engine import Hypothesis, Phrase

PLACES = 2  # that are tried for a phrase


@dataclass(eq=False)
class Constrained:
    """A sentence whose translation must hold `phrases`."""

    source: Sequence[int]
    phrases: Sequence[Phrase]
    found: list[Hypothesis]  # it is kept sorted by `rank`
    end: int  # the end token
    limit: int  # the most tokens in a translation
    forced: int = 0  # the length of the prefix that the best translation was made to start with

    def __post_init__(self) -> None:
        self.found.sort(key=self.rank)

    def rank(self, hypothesis: Hypothesis) -> tuple[bool, int, int, float]:
        """A key that sorts the best first. A missing phrase is worse than one that is written too often."""
        tokens, (is_cut_off, cost) = hypothesis.tokens, hypothesis.rank(self.end)
        written = {end for phrase in self.phrases for end in _ends(tokens, phrase)}
        return is_cut_off, len(_missing(tokens, self.phrases)), max(len(written), len(self.phrases)), cost

    @property
    def missing(self) -> list[Phrase]:
        return _missing(self.found[0].tokens, self.phrases)

    def prefixes(self, logits: np.ndarray) -> list[list[int]]:
        """The best translation up to each of the likeliest places for a missing phrase, and then the phrase.

        `logits` are the model's before each token of that translation: [tokens, vocabulary].
        """
        highest, tokens = logits.max(axis=1), self.found[0].tokens
        normaliser = highest + np.log(np.exp(logits - highest[:, None]).sum(axis=1))
        choices = [
            (logits[place, spelling[0]] - normaliser[place], [*tokens[:place], *spelling])
            for spelling in self.missing[0].spellings
            for place in range(self.forced, min(len(logits), self.limit - len(spelling)))
        ]
        return [prefix for _, prefix in sorted(choices, reverse=True)[:PLACES]]

    def offer(self, hypothesis: Hypothesis, prefix: list[int]) -> bool:
        """Keep it if it is the best so far."""
        if is_better := self.rank(hypothesis) < self.rank(self.found[0]):
            self.found.insert(0, hypothesis)
            self.forced = len(prefix)
        return is_better


def _missing(tokens: list[int], phrases: Sequence[Phrase]) -> list[Phrase]:
    """Those that are absent, out of their order, or joined to the next token."""
    places: list[int | None] = []
    for phrase in phrases:
        earliest = 0 if phrase.after is None else places[phrase.after] or 0
        ends = [end for end in _ends(tokens, phrase) if end > earliest and end not in places]
        places.append(next((end for end in ends if tokens[end] not in phrase.not_before), None))
    return [phrase for phrase, place in zip(phrases, places, strict=True) if place is None]


def _ends(tokens: list[int], phrase: Phrase) -> list[int]:
    """The place after each of the phrase's occurrences. The last token is no part of one."""
    return sorted(
        {
            start + len(spelling)
            for spelling in phrase.spellings
            for start, token in enumerate(tokens[: -len(spelling)])
            if token == spelling[0] and tuple(tokens[start : start + len(spelling)]) == spelling
        }
    )
