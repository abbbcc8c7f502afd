"""Choosing beams so that a translation holds given phrases, each exactly once.

The method is dynamic beam allocation (Post and Vilar 2018). At every step, each beam is also offered the
phrases that it lacks. Candidates that have got equally far through the phrases form a bank, and the best of
each bank survives, however unlikely. So when the model omits a phrase, a translation that has it is at hand.
"""

import math
from collections.abc import Iterator, Sequence
from itertools import islice
from operator import itemgetter
from typing import NamedTuple

import numpy as np

from ..engine import Phrase, search_width

OFFERED = 16  # a beam may write only the first so many of its missing phrases, which bounds a step's work


class Progress(NamedTuple):
    """How far one beam has got through its sentence's phrases."""

    begun: int = 0  # bit i is set once phrase i has been begun
    rest: tuple[int, ...] = ()  # the tokens that are still to come of the last of them
    not_next: frozenset[int] = frozenset()  # the tokens that may not follow that one
    tail: tuple[int, ...] = ()  # the latest tokens outside phrases, if they begin a spelling
    bank: tuple[int, int] = (0, 0)  # the phrases that are complete, and the tokens written of the next


class Continuation(NamedTuple):
    total: float
    parent: int
    token: int
    progress: Progress


class Allocation:
    """One sentence's beams, and the rules by which they continue."""

    def __init__(self, phrases: Sequence[Phrase], beams: int, end: int) -> None:
        self.phrases, self.end, self.width = phrases, end, search_width(phrases, beams)
        self.reserved = self.width - max(beams // 2, 1)  # the most beams that survive by their bank alone
        self.spellings = {spelling for phrase in phrases for spelling in phrase.spellings}
        self.beginnings = {spelling[:n] for spelling in self.spellings for n in range(1, len(spelling) + 1)}
        self.tokens = {token for spelling in self.spellings for token in spelling}
        self.progress = [Progress()]  # of each beam
        self.furthest = (0, 0)  # the highest bank that a beam has reached
        self.given_up = 0  # beams that wanted to end without their phrases
        self._offers: dict[Progress, list[tuple[int, Progress]]] = {}

    def offers(self, progress: Progress) -> list[tuple[int, Progress]]:
        """Each token that would continue or begin a missing phrase, with the progress that it would make."""
        if progress not in self._offers:
            self._offers[progress] = list(self._find_offers(progress))
        return self._offers[progress]

    def _find_offers(self, progress: Progress) -> Iterator[tuple[int, Progress]]:
        begun, (complete, written) = progress.begun, progress.bank
        ways = {progress.rest: (begun, progress.not_next)} if progress.rest else {}
        missing = (index for index in range(len(self.phrases)) if not begun >> index & 1)
        for index in islice(missing, 0 if progress.rest else OFFERED):
            phrase = self.phrases[index]
            if phrase.after is None or begun >> phrase.after & 1:
                for spelling in phrase.spellings:
                    if spelling[0] not in progress.not_next:
                        ways.setdefault(spelling, (begun | 1 << index, phrase.not_before))
        for (token, *rest), (begun, not_next) in ways.items():
            bank = (complete, written + 1) if rest else (complete + 1, 0)
            yield token, Progress(begun, tuple(rest), not_next, (), bank)

    def free_choices(self, progress: Progress, likeliest: list[int]) -> list[Progress | None]:
        """The progress after each of these tokens, taken as part of no phrase. None if it is not allowed."""
        outside = (
            Progress(progress.begun, bank=progress.bank) if progress.not_next or progress.tail else progress
        )
        choices: list[Progress | None] = []
        for token in likeliest:
            if token in progress.not_next or (token == self.end and not self.is_complete(progress)):
                choices.append(None)
            elif token in self.tokens:
                tail = (*progress.tail, token)
                endings = [tail[n:] for n in range(len(tail)) if tail[n:] in self.beginnings]
                spells_one = not self.spellings.isdisjoint(endings)  # only an offer may do that
                choices.append(None if spells_one else outside._replace(tail=(*endings, ())[0]))
            else:
                choices.append(outside)
        return choices

    def is_complete(self, progress: Progress) -> bool:
        return progress.bank[0] == len(self.phrases)

    def choose(self, candidates: list[Continuation]) -> list[Continuation]:
        """The best of each bank, unless a likelier candidate has got further, and then the likeliest."""
        candidates.sort(key=itemgetter(0), reverse=True)
        leaders = candidates[:1]
        for candidate in candidates:
            if candidate.progress.bank > leaders[-1].progress.bank:
                leaders.append(candidate)
        chosen = leaders[:1] + leaders[1:][-self.reserved :]
        chosen += [candidate for candidate in candidates[: self.width] if candidate not in chosen]
        del chosen[self.width :]
        self.progress = [candidate.progress for candidate in chosen]
        self.furthest = max([self.furthest, *(leader.progress.bank for leader in leaders[-1:])])
        return chosen


def offered_tokens(beams: list[tuple[Allocation, int]]) -> np.ndarray:
    """For each open beam, given as its sentence and its place, the tokens of its offers, padded with 0."""
    offers = [[token for token, _ in sentence.offers(sentence.progress[place])] for sentence, place in beams]
    width = max(map(len, offers))
    return np.array([tokens + [0] * (width - len(tokens)) for tokens in offers], int)


def constrained_continuations(
    beams: list[tuple[Allocation, int]], totals: np.ndarray, tokens: np.ndarray, offered: int
) -> tuple[np.ndarray, ...]:
    """The totals, rows, tokens and places of the beams that go on.

    A row of `totals` and `tokens` has a beam's likeliest few candidates, and then the `offered` ones.
    """
    free = totals.shape[1] - offered
    candidates: dict[Allocation, list[Continuation]] = {}
    for row, ((sentence, place), sums, ids) in enumerate(
        zip(beams, totals.tolist(), tokens.tolist(), strict=True)
    ):
        progress, found = sentence.progress[place], candidates.setdefault(sentence, [])
        # A beam that wants to end is dropped if another has got further: made to go on, it would ramble.
        if ids[0] == sentence.end and not progress.rest and progress.bank < sentence.furthest:
            sentence.given_up += 1
            continue
        afters = [None] * free if progress.rest else sentence.free_choices(progress, ids[:free])
        choices = zip(sums, ids, [*afters, *(after for _, after in sentence.offers(progress))], strict=False)
        found += [
            Continuation(x, row, token, after) for x, token, after in choices if after and x > -math.inf
        ]
    chosen = [
        (*each[:3], place) for x, found in candidates.items() for place, each in enumerate(x.choose(found))
    ]
    new_totals, *others = np.array(chosen).reshape(-1, 4).T
    return new_totals, *(x.astype(int) for x in others)
