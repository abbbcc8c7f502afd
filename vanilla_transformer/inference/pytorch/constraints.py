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

import torch
from torch import Tensor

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


def constrained_continuations(
    sentences: list[Allocation], totals: Tensor, log_probs: Tensor, likeliest: tuple[Tensor, Tensor]
) -> tuple[Tensor, Tensor, Tensor]:
    """The (total, beam, token) that each sentence goes on with, each [batch, width]. Spare places get -inf.

    `likeliest` is the log-probabilities and ids of each beam's few best next tokens, each [batch, beams, k].
    """
    (_, beams, vocabulary), sums, best_tokens = log_probs.shape, totals.tolist(), likeliest[1].tolist()
    best_totals = (totals[..., None] + likeliest[0]).tolist()
    candidates: list[list[Continuation]] = [[] for _ in sentences]
    offered, places = [], []
    for row, sentence in enumerate(sentences):
        for beam, progress in enumerate(sentence.progress):
            if sums[row][beam] == -math.inf:
                continue
            tokens = best_tokens[row][beam]
            # A beam that wants to end is dropped if another has got further: made to go on, it would ramble.
            if tokens[0] == sentence.end and not progress.rest and progress.bank < sentence.furthest:
                sentence.given_up += 1
                continue
            for token, after in sentence.offers(progress):
                offered.append((row, beam, token, after))
                places.append((row * beams + beam) * vocabulary + token)
            if not progress.rest:
                choices = zip(
                    best_totals[row][beam], tokens, sentence.free_choices(progress, tokens), strict=True
                )
                candidates[row] += [
                    Continuation(total, beam, token, after)
                    for total, token, after in choices
                    if after and total > -math.inf
                ]
    costs = log_probs.take(torch.tensor(places, dtype=torch.long, device=totals.device)).tolist()
    for (row, beam, token, after), cost in zip(offered, costs, strict=True):
        if cost > -math.inf:
            candidates[row].append(Continuation(sums[row][beam] + cost, beam, token, after))

    width, spare = max(sentence.width for sentence in sentences), Continuation(-math.inf, 0, 0, Progress())
    chosen = [sentence.choose(each) for sentence, each in zip(sentences, candidates, strict=True)]
    new_totals, parents, next_tokens, _ = zip(
        *(candidate for each in chosen for candidate in each + [spare] * (width - len(each))), strict=True
    )
    ids = torch.tensor([parents, next_tokens], device=totals.device).view(2, -1, width)
    return log_probs.new_tensor(new_totals).view(-1, width), ids[0], ids[1]
