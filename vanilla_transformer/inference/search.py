"""The paper's beam search (section 6.1).

The decoder sees all the beams of a sentence as one sequence, which grows by a token for each beam at every
step, and a mask shows each token only its own ancestors. So beams share the source's keys and values and
their common past, and choosing among them copies none of the cache.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from ..modeling_vanilla_transformer import VanillaTransformerForConditionalGeneration
from .cache import SearchCache

BEAMS, ALPHA = 4, 0.6
EXTRA_LENGTH = 50  # a translation has at most this many tokens more than its source


@dataclass(frozen=True)
class Hypothesis:
    tokens: list[int]  # ends in the end token, unless it reached the length limit
    score: float  # log-probability, divided by the length penalty


def length_penalty(length: int, alpha: float) -> float:
    """From Wu et al. 2016. The length counts the end token."""
    return ((5 + length) / 6) ** alpha


def default_search(model: VanillaTransformerForConditionalGeneration) -> tuple[int, float]:
    """The beams and α of the model's generation config, or else the paper's."""
    config = model.generation_config
    return config.num_beams or BEAMS, ALPHA if config.length_penalty is None else config.length_penalty


@torch.inference_mode()
def beam_search(
    model: VanillaTransformerForConditionalGeneration,
    sources: Sequence[Sequence[int]],
    beams: int = BEAMS,
    alpha: float = ALPHA,
    n_best: int = 1,
    extra_length: int = EXTRA_LENGTH,
    observe: Callable[[Tensor, Tensor, Tensor], None] | None = None,
) -> list[list[Hypothesis]]:
    """The best `n_best` translations of each source, best first. One beam is greedy search.

    Each step keeps the `beams` likeliest continuations, and sets aside those that end. A sentence leaves
    the batch once no open beam could overtake its results: at any length, or, when `beams` translations
    have ended, by ending next. One that was cut off at the limit ranks below all that ended.

    `observe` gets, before each choice, the beams' tokens [batch, beams, step], their log-probabilities
    [batch, beams] (-inf for a beam that has ended) and the next token's [batch, beams, vocabulary].
    """
    config, device = model.config, model.device
    longest = config.max_position_embeddings if config.position_encoding == "learned" else math.inf
    limits = [int(min(len(source) + extra_length, longest)) for source in sources]
    limit = torch.tensor(limits, device=device)
    banned = torch.tensor(model.generation_config.suppress_tokens or [], dtype=torch.long, device=device)

    ids = pad_sequence([torch.tensor(s) for s in sources], batch_first=True, padding_value=-1).to(device)
    source_mask = (ids >= 0)[:, None, None, :]
    memory = model.model.encoder(ids.clamp(min=0), source_mask, return_dict=True).last_hidden_state
    decoder, cache = model.model.decoder, SearchCache(config.decoder_layers)
    eager = device.type == "cpu" and beams <= 8  # for so few queries, plain attention beats the fused kernel

    results: list[list[Hypothesis]] = [[] for _ in sources]
    active = list(range(len(sources)))
    tokens = torch.full((len(sources), 1, 1), config.decoder_start_token_id or 0, device=device)
    totals = torch.zeros(len(sources), 1, device=device)  # [batch, beams]
    ancestors = torch.ones(len(sources), 1, 1, dtype=torch.bool, device=device)  # [batch, beams, cached]

    for length in range(1, max(limits) + 1):
        x = decoder.embed(tokens[:, :, -1], None, torch.full((1,), length - 1, device=device))
        # The masks are ready, so the decoder's own `forward` would add only its overhead.
        for layer in decoder.layers:  # `memory` is read at the first step alone
            x = layer(x, memory, ancestors[:, None], source_mask, cache=cache, need_weights=eager)
        logits = model.lm_head(x)  # [batch, beams, vocabulary]
        logits = logits.to(torch.promote_types(logits.dtype, torch.float32))
        log_probs = torch.log_softmax(logits, -1, out=logits)
        log_probs.index_fill_(-1, banned, -math.inf)
        if length == 1:
            log_probs[..., config.eos_token_id] = -math.inf  # saying nothing is no translation
        if observe:
            observe(tokens[:, :, 1:], totals, log_probs)

        totals, parents, chosen = best_continuations(totals, log_probs, beams)
        rows = torch.arange(len(active), device=device)[:, None]
        tokens = torch.cat([tokens[rows, parents], chosen[..., None]], dim=-1)
        itself = torch.eye(totals.shape[1], dtype=torch.bool, device=device).expand(len(active), -1, -1)
        ancestors = torch.cat([ancestors[rows, parents], itself], dim=-1)

        ended = ((chosen == config.eos_token_id) | (limit == length)[:, None]) & totals.isfinite()
        row, beam = ended.nonzero(as_tuple=True)
        finished = zip(row.tolist(), tokens[row, beam, 1:].tolist(), totals[row, beam].tolist(), strict=True)
        for index, output, total in finished:
            found = results[active[index]]
            found.append(Hypothesis(output, total / length_penalty(length, alpha)))
            found.sort(
                key=lambda hypothesis: (hypothesis.tokens[-1] != config.eos_token_id, -hypothesis.score)
            )
        totals = totals.masked_fill(ended, -math.inf)

        going_on = []
        for index, (i, best) in enumerate(zip(active, totals.amax(dim=1).tolist(), strict=True)):
            found = results[i]
            hope = best / length_penalty(limits[i] if len(found) < beams else length + 1, alpha)
            if hope > (found[n_best - 1].score if len(found) >= n_best else -math.inf):
                going_on.append(index)
        if not going_on:
            break
        if len(going_on) < len(active):
            order = fill_gaps(going_on)
            active, shrink = [active[index] for index in order], row_mover(order, device)
            cache.shrink(shrink)
            tokens, totals, ancestors, source_mask, limit = map(
                shrink, (tokens, totals, ancestors, source_mask, limit)
            )
    return [found[:n_best] for found in results]


def fill_gaps(rows: list[int]) -> list[int]:
    """Reorder ascending row numbers so that most keep their places: the last ones take the vacant places."""
    kept, last = set(rows), reversed(rows)
    return [place if place in kept else next(last) for place in range(len(rows))]


def row_mover(order: list[int], device: torch.device) -> Callable[[Tensor], Tensor]:
    """`lambda x: x[order]`, in place, copying only the rows that move."""
    moves = [(place, row) for place, row in enumerate(order) if place != row]
    indices = torch.tensor(moves, device=device)

    def move(x: Tensor) -> Tensor:
        if moves:
            places, rows = indices.to(x.device).unbind(1)  # a model's layers may be on several devices
            x.index_copy_(0, places, x.index_select(0, rows))
        return x[: len(order)]

    return move


def best_continuations(totals: Tensor, log_probs: Tensor, k: int) -> tuple[Tensor, Tensor, Tensor]:
    """The `k` best (total, beam, token) of each sentence, each [batch, k]."""
    values, tokens = top_k(log_probs, min(k, log_probs.shape[-1]))  # no beam can supply more than k
    candidates = (totals[..., None] + values).flatten(1)
    totals, best = candidates.topk(min(k, candidates.shape[1]))
    return totals, best // values.shape[-1], tokens.flatten(1).gather(1, best)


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
