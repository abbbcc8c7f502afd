"""The paper's beam search (section 6.1).

A sentence has a few beams: unfinished translations, each with its total log-probability. A step asks a
`Decoder` for every beam's next logits, and keeps the likeliest continuations as the new beams. A beam that
writes the end token is set aside, with its total divided by the length penalty as its score. A sentence is
done when no open beam can beat its best, and it then leaves the batch.
"""

import bisect
import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Protocol

import torch
from torch import Tensor

from ...changes import changes
from ...errors import UserError
from ...runtime.devices import attention_kernels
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
    search_width,
)
from .decoders import CachedDecoder, Decoder, PlainDecoder, log_probabilities, padded
from .generation import TokenRules
from .tree_decoder import TreeDecoder

TREE_BEAMS = 32  # the most for `TreeDecoder`, whose cost grows with their square

Observer = Callable[[Tensor, Tensor, Tensor], None]


class Guide(Protocol):
    """Changes the distribution of the next token, for one batch of sentences."""

    def adjust(self, log_probs: Tensor, states: Tensor, tokens: Tensor) -> Tensor:
        """New log-probabilities [batch, beams, vocabulary]. It may overwrite the model's, and return them.

        `states` are the last layer's [batch, beams, d_model], and `tokens` those so far [batch, beams, step].
        """

    def keep(self, order: list[int]) -> None:
        """Only these sentences of the batch go on, in this order."""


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
) -> list[list[Hypothesis]]:
    """The best `n_best` translations of each source, best first. One beam is greedy search.

    A changed model is searched through its own `forward`. Not every change can work from a cache, so the
    results are checked against a whole pass, and if they differ the search is done again without one.
    """

    def search(make_decoder: Callable[[Any, Tensor, Tensor], Decoder]) -> list[list[Hypothesis]]:
        settings = (beams, alpha, n_best, extra_length, required, guide)
        return search_with(make_decoder, model, sources, *settings, most_tokens=most_tokens)

    if not changes(model):
        width = max((search_width(phrases, beams) for phrases in required), default=beams)
        fits_tree = width <= TREE_BEAMS and not model.training  # `TreeDecoder` has no dropout
        return search(TreeDecoder if fits_tree else partial(CachedDecoder, gives_states=bool(guide)))
    if model.generation_config.use_cache is not False and not guide:  # guided scores cannot be checked
        found = search(CachedDecoder)
        if _agree_with_whole_pass(model, sources, [best for best, *_ in found], alpha):
            return found
    return search(partial(PlainDecoder, gives_states=bool(guide)))


@torch.inference_mode()
def search_with(
    make_decoder: Callable[[Any, Tensor, Tensor], Decoder],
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
) -> list[list[Hypothesis]]:
    """Each step keeps the `beams` likeliest continuations, and sets aside those that end.

    `observe` gets, before each choice, the beams' tokens [batch, beams, step], their log-probabilities
    [batch, beams] (-inf for a beam that has ended) and the next token's [batch, beams, vocabulary].
    """
    config, device, end = model.config, model.device, model.config.eos_token_id
    if any_required := any(required):
        from .constraints import Allocation, constrained_continuations
    limits = [length_limit(config, len(source), extra_length, most_tokens) for source in sources]
    results = [
        Finished(Allocation(phrases, beams, end) if any_required else None, end, limit, beams, alpha, n_best)
        for limit, phrases in zip(limits, required or [()] * len(sources), strict=True)
    ]
    rules = TokenRules(model, is_greedy=beams == 1)

    active, limit = results, torch.tensor(limits, device=device)[:, None]
    tokens = torch.full((len(sources), 1, 1), config.decoder_start_token_id or 0, device=device)
    totals = torch.zeros(len(sources), 1, device=device)  # [batch, beams]
    with attention_kernels(device):
        decoder = make_decoder(model, *padded(sources, config.pad_token_id or 0, device))
        for length in range(1, max(limits) + 1):
            logits = decoder.logits(tokens)  # [batch, beams, vocabulary]
            logits = logits.to(torch.promote_types(logits.dtype, torch.float32))
            log_probs = rules.log_probabilities(logits, tokens)
            if guide:
                log_probs = guide.adjust(log_probs, decoder.states, tokens[:, :, 1:])
            log_probs = rules.without_banned(log_probs, is_first=length == 1)
            if observe:
                observe(tokens[:, :, 1:], totals, log_probs)

            if any_required:
                allocations = [found.allocation for found in active if found.allocation]
                likeliest = top_k(log_probs, min(max(beams, 2), log_probs.shape[-1]))
                totals, parents, chosen = constrained_continuations(allocations, totals, log_probs, likeliest)
            else:
                totals, parents, chosen = best_continuations(totals, log_probs, beams)
            inherited = tokens.gather(1, parents[..., None].expand(-1, -1, length))
            tokens = torch.cat([inherited, chosen[..., None]], dim=-1)
            decoder.follow(parents)

            ended = (chosen == end) | (limit == length)
            if ended.any():
                rows, columns = (ended & totals.isfinite()).nonzero(as_tuple=True)
                found_now = (rows, columns, tokens[rows, columns, 1:], totals[rows, columns])
                for row, beam, output, total in zip(*(each.tolist() for each in found_now), strict=True):
                    active[row].add(beam, output, total)
                totals = totals.masked_fill(ended, -math.inf)

            best_open = totals.amax(dim=1).tolist()
            going_on = [i for i, found in enumerate(active) if found.can_be_overtaken(best_open[i], length)]
            if not going_on:
                break
            if len(going_on) < len(active):
                order = fill_gaps(going_on)
                decoder.keep(order)
                if guide:
                    guide.keep(order)
                active, kept = [active[i] for i in order], torch.tensor(order, device=device)
                tokens, totals, limit = tokens[kept], totals[kept], limit[kept]

    if failed := [i for i, found in enumerate(results) if not found.hypotheses]:
        if not any_required:
            raise UserError(DAMAGED)
        # These sentences have no translation with their phrases, so they get one without.
        again, settings = [sources[i] for i in failed], (beams, alpha, n_best, extra_length)
        free = search_with(make_decoder, model, again, *settings, most_tokens=most_tokens)
        for i, hypotheses in zip(failed, free, strict=True):
            results[i].hypotheses = hypotheses
    return [found.hypotheses[:n_best] for found in results]


class Finished:
    """One sentence's finished translations, best first. One cut off at the limit ranks last."""

    def __init__(self, allocation: Any, end: int, limit: int, beams: int, alpha: float, n_best: int) -> None:
        self.allocation = allocation  # which required phrases each beam has written: see constraints.py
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


def fill_gaps(rows: list[int]) -> list[int]:
    """Reorder ascending row numbers so that most keep their places: the last ones take the vacant places."""
    kept, last = set(rows), reversed(rows)
    return [place if place in kept else next(last) for place in range(len(rows))]


def best_continuations(totals: Tensor, log_probs: Tensor, k: int) -> tuple[Tensor, Tensor, Tensor]:
    """The `k` best (total, beam, token) of each sentence, each [batch, k]."""
    tokens = None
    if len(totals) > 1 and k < min(TREE_BEAMS, log_probs.shape[-1]):  # no beam can supply more than k
        log_probs, tokens = top_k(log_probs, k)
    candidates = (totals[..., None] + log_probs).flatten(1)
    totals, best = candidates.topk(min(k, candidates.shape[1]))
    width = log_probs.shape[-1]
    return totals, best // width, best % width if tokens is None else tokens.flatten(1).gather(1, best)


def top_k(x: Tensor, k: int, block: int = 64) -> tuple[Tensor, Tensor]:
    """`x.topk(k)`. On CPU a maximum is ten times cheaper, so look only in the blocks with the k highest."""
    blocks = x.shape[-1] // block
    if not x.is_cpu or blocks < 4 * k:
        return x.topk(k)
    best = x[..., : blocks * block].unflatten(-1, (blocks, block)).amax(-1).topk(k, sorted=False).indices
    inside = (best[..., None] * block + torch.arange(block)).flatten(-2)
    left_over = torch.arange(blocks * block, x.shape[-1]).expand(*x.shape[:-1], -1)
    candidates = torch.cat([inside, left_over], dim=-1)
    values, found = x.gather(-1, candidates).topk(k)
    return values, candidates.gather(-1, found)
