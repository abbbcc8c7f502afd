"""The paper's beam search (section 6.1).

A sentence has a few beams: unfinished translations, each with its total log-probability. A step asks a
`Decoder` for every open beam's next logits, and keeps the likeliest continuations as the new beams. A beam
that writes the end token is set aside, with its total divided by the length penalty as its score. A sentence
is done when no open beam can beat its best. Unlike the paper's, it drops a beam that is far behind.

The beams are NumPy arrays. Only each one's few likeliest tokens leave the device, in one copy for each step.
"""

import bisect
import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor

from ...changes import changes
from ...errors import UserError
from ...runtime.devices import attention_kernels, to_device
from ..engine import (
    ALPHA,
    BEAMS,
    DAMAGED,
    EXTRA_LENGTH,
    Hypothesis,
    Ids,
    Phrase,
    length_limit,
    length_penalty,
)
from .decoders import ROWS_AT_ONCE, CachedDecoder, Decoder, PlainDecoder, Rows, log_probabilities
from .fast_decoder import FastDecoder, Network
from .generation import TokenRules
from .top_k import top_k

# A beam is dropped when it is this many nats behind its sentence's best, with up to four beams and an α of up
# to 1.5. Beyond either, the margin grows in step. In int8, some of the wording is traded for speed anyway.
MARGIN, INT8_MARGIN = 3.0, 2.0

Observer = Callable[[np.ndarray, np.ndarray, Tensor], None]


class Beams(NamedTuple):
    """The open beams of a batch. Each field has a row for each."""

    sentences: np.ndarray  # the number of its source, in rising order
    places: np.ndarray  # its number among that sentence's beams
    parents: np.ndarray  # its row at the last step
    tokens: np.ndarray  # [rows, length], from the start token on
    totals: np.ndarray  # its log-probability


class Guide(Protocol):
    """Changes the distribution of the next token, for one batch of sentences."""

    def adjust(self, log_probs: Tensor, states: Tensor, tokens: np.ndarray, sentences: np.ndarray) -> Tensor:
        """New log-probabilities [rows, vocabulary]. It may overwrite the model's, and return them.

        Each row is a beam. It has the last layer's state, its tokens so far from the start token on, and the
        number of its sentence, in rising order.
        """


def beam_search(
    model: Any,
    sources: Ids,
    beams: int = BEAMS,
    alpha: float = ALPHA,
    n_best: int = 1,
    extra_length: int = EXTRA_LENGTH,
    required: Sequence[Sequence[Phrase]] = (),
    guide: Guide | None = None,
    most_tokens: int | None = None,
    network: Network | None = None,
) -> list[list[Hypothesis]]:
    """The best `n_best` translations of each source, best first. One beam is greedy search.

    Without the `network` of the fast path, the model is searched through its own `forward`. Not every change
    to a model can work from a cache, so its results are checked against a whole pass, and if they differ the
    search is done again without one.
    """
    margin = (INT8_MARGIN if network and network.is_int8 else MARGIN) * max(beams / BEAMS, alpha / 1.5, 1)
    if n_best > 1 or any(required):  # these need the beams that are far behind
        margin = math.inf

    def search(make_decoder: Callable[[Any, Ids], Decoder]) -> list[list[Hypothesis]]:
        settings = (beams, alpha, n_best, extra_length, required, guide)
        return search_with(make_decoder, model, sources, *settings, most_tokens=most_tokens, margin=margin)

    if network:
        return search(network.start)
    if not changes(model):
        return search(partial(CachedDecoder, gives_states=bool(guide)))
    if model.generation_config.use_cache is not False and not guide:  # guided scores cannot be checked
        found = search(CachedDecoder)
        if _agree_with_whole_pass(model, sources, [best for best, *_ in found], alpha):
            return found
    return search(partial(PlainDecoder, gives_states=bool(guide)))


@torch.inference_mode()
def search_with(
    make_decoder: Callable[[Any, Ids], Decoder],
    model: Any,
    sources: Ids,
    beams: int,
    alpha: float,
    n_best: int = 1,
    extra_length: int = EXTRA_LENGTH,
    required: Sequence[Sequence[Phrase]] = (),
    guide: Guide | None = None,
    observe: Observer | None = None,
    most_tokens: int | None = None,
    margin: float = math.inf,
) -> list[list[Hypothesis]]:
    """Each step keeps the `beams` likeliest continuations, and sets aside those that end.

    `observe` gets, before each choice, the open beams' tokens [rows, step], their totals [rows] and the next
    token's log-probabilities [rows, vocabulary].
    """
    config, end = model.config, model.config.eos_token_id
    limits = np.array([length_limit(config, len(source), extra_length, most_tokens) for source in sources])
    results = [Finished(end, limit, beams, alpha, n_best) for limit in limits.tolist()]
    if any_required := any(required):
        from .constraints import Allocation, constrained_continuations, offered_tokens

        for found, phrases in zip(results, required, strict=True):
            found.allocation = Allocation(phrases, beams, end)

    numbers, start = np.arange(len(sources)), np.full((len(sources), 1), config.decoder_start_token_id or 0)
    now = Beams(numbers, numbers * 0, numbers, start, np.zeros(len(sources)))
    with attention_kernels(model.device):
        decoder, count = make_decoder(model, sources), max(beams, 2) if any_required else beams
        next_tokens = NextTokens(TokenRules(model, is_greedy=beams == 1), decoder, count, guide, observe)
        while len(now.tokens):
            decoder.step(now.tokens, now.parents)
            if any_required:
                owners = [(results[i].allocation, x) for i, x in zip(now.sentences, now.places, strict=True)]
                offered = offered_tokens(owners)
                choice = constrained_continuations(owners, *next_tokens(now, offered), offered.shape[1])
            else:
                choice = best_continuations(now.sentences, *next_tokens(now, now.tokens[:, :0]), beams)
            totals, parents, chosen, places = choice
            sentences, length = now.sentences[parents], now.tokens.shape[1]
            tokens = np.column_stack([now.tokens[parents], chosen])

            ended = (chosen == end) | (limits[sentences] == length)
            for row in np.flatnonzero(ended).tolist():
                results[sentences[row]].add(places[row], tokens[row, 1:].tolist(), totals[row].item())
            best = np.full(len(sources), -math.inf)  # of each sentence's open beams
            np.maximum.at(best, sentences[~ended], totals[~ended])
            for i in np.flatnonzero(best > -math.inf).tolist():
                if not results[i].can_be_overtaken(best[i], length):
                    ended |= sentences == i
            kept = ~ended & (totals >= best[sentences] - margin)
            now = Beams(*(field[kept] for field in (sentences, places, parents, tokens, totals)))

    if failed := [i for i, found in enumerate(results) if not found.hypotheses]:
        if not any_required:
            raise UserError(DAMAGED)
        # These sentences have no translation with their phrases, so they get one without.
        again, settings = [sources[i] for i in failed], (beams, alpha, n_best, extra_length)
        free = search_with(make_decoder, model, again, *settings, most_tokens=most_tokens)
        for i, hypotheses in zip(failed, free, strict=True):
            results[i].hypotheses = hypotheses
    return [found.hypotheses[:n_best] for found in results]


class NextTokens:
    """The `count` likeliest next tokens of each open beam, as the generation config and a guide have them."""

    def __init__(self, rules: TokenRules, decoder: Any, count: int, guide: Any, observe: Any) -> None:
        self.rules, self.decoder, self.count, self.guide, self.observe = rules, decoder, count, guide, observe
        # A processor or a guide could make any token the likeliest, and so needs every logit exact.
        is_plain = isinstance(decoder, FastDecoder) and not (rules.processors or guide)
        self.screen: Any = decoder.network.screen if is_plain else None

    def __call__(self, beams: Beams, offered: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The totals that the tokens would give, and the tokens. A row's `offered` follow its likeliest."""
        (wanted,), parts = to_device([offered], self.rules.banned.device), []
        size = ROWS_AT_ONCE if wanted.is_cpu and not self.observe else len(offered)
        for rows in (slice(start, start + size) for start in range(0, len(offered), size)):
            values, ids = (self._screened if self.screen else self._exact)(beams, rows, wanted[rows])
            parts.append(torch.stack([values, ids.to(values.dtype)]).cpu().numpy())
        values, ids = np.concatenate(parts, 1)
        return beams.totals[:, None] + values, ids.astype(int)

    def _exact(self, beams: Beams, rows: Rows, wanted: Tensor) -> tuple[Tensor, Tensor]:
        tokens = beams.tokens[rows]
        log_probs = self.rules.log_probabilities(self.decoder.logits(rows), tokens)
        if self.guide:
            log_probs = self.guide.adjust(log_probs, self.decoder.states[rows], tokens, beams.sentences[rows])
        log_probs = self.rules.without_banned(log_probs, is_first=tokens.shape[1] == 1)
        if self.observe:
            self.observe(tokens[:, 1:], beams.totals, log_probs)
        values, ids = top_k(log_probs, self.count)
        return torch.cat([values, log_probs.gather(1, wanted)], 1), torch.cat([ids, wanted], 1)

    def _screened(self, beams: Beams, rows: slice, wanted: Tensor) -> tuple[Tensor, Tensor]:
        banned, excluded = self.rules.ruled_out(is_first=beams.tokens.shape[1] == 1)
        log_probs, ids, is_close = self.screen(self.decoder.states[rows], self.count, wanted, excluded)
        log_probs.masked_fill_(torch.isin(ids, banned), -math.inf)
        found = ids.shape[1] - wanted.shape[1]
        values, best = log_probs[:, :found].topk(self.count)
        is_close &= values[:, -1].isfinite()
        values = torch.cat([values, log_probs[:, found:]], 1)
        ids = torch.cat([ids.gather(1, best), wanted], 1)
        if len(poor := np.flatnonzero(~is_close.numpy())):
            values[poor], ids[poor] = self._exact(beams, rows.start + poor, wanted[poor])
        return values, ids


def best_continuations(
    sentences: np.ndarray, totals: np.ndarray, tokens: np.ndarray, beams: int
) -> tuple[np.ndarray, ...]:
    """Each sentence's best `beams` of the candidates [rows, k]: their totals, rows, tokens and new places."""
    places, k = np.arange(len(sentences)) - sentences.searchsorted(sentences), totals.shape[1]
    starts = np.flatnonzero(places == 0)
    grid = np.full((len(starts), places.max() + 1, k), -math.inf)
    grid[np.cumsum(places == 0) - 1, places] = totals
    flat = torch.from_numpy(grid).flatten(1)
    best, columns = (x.numpy() for x in flat.topk(min(beams, flat.shape[1])))
    groups, places = np.nonzero(np.isfinite(best))
    beam, rank = np.divmod(columns[groups, places], k)
    rows = starts[groups] + beam
    return best[groups, places], rows, tokens[rows, rank], places


class Finished:
    """One sentence's finished translations, best first. One cut off at the limit ranks last."""

    def __init__(self, end: int, limit: int, beams: int, alpha: float, n_best: int) -> None:
        self.allocation: Any = None  # which required phrases each beam has written: see constraints.py
        self.end, self.limit, self.beams, self.alpha, self.n_best = end, limit, beams, alpha, n_best
        self.hypotheses: list[Hypothesis] = []

    def add(self, beam: int, tokens: list[int], log_probability: float) -> None:
        if self.allocation and not self.allocation.is_complete(self.allocation.progress[beam]):
            return  # it reached the limit without its phrases
        new = Hypothesis(tokens, log_probability / length_penalty(len(tokens), self.alpha))
        bisect.insort(self.hypotheses, new, key=lambda found: found.rank(self.end))

    def can_be_overtaken(self, log_probability: float, length: int) -> bool:
        """Whether an open beam could win: at any length or, once `beams` have ended, by ending next."""
        count = len(self.hypotheses)
        ended = count + (self.allocation.given_up if self.allocation else 0)
        longest = self.limit if ended < self.beams else length + 1
        best_possible = log_probability / length_penalty(longest, self.alpha)
        return best_possible > (self.hypotheses[self.n_best - 1].score if count >= self.n_best else -math.inf)


def _agree_with_whole_pass(model: Any, sources: Ids, found: list[Hypothesis], alpha: float) -> bool:
    rounding = max(2e-5, torch.finfo(model.dtype).eps * 8)  # for each token
    whole = [each.sum() for each in log_probabilities(model, sources, [best.tokens for best in found])]
    return all(
        abs(best.score * length_penalty(len(best.tokens), alpha) - total) <= rounding * len(best.tokens)
        for best, total in zip(found, whole, strict=True)
    )
