"""A batch without padding, for compiled updates: its sentences end to end, and attention to keep them apart.

On a GPU, filler sentences round each batch up to one of a few shapes, each of which is one CUDA graph.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.attention.varlen import varlen_attn

from ..data.tokens import Pair
from ..modeling_vanilla_transformer import IGNORED, IMPOSSIBLE, smoothed_cross_entropy
from ..runtime.devices import to_device
from .fused import run_layer
from .loss import disagreement


class Shape(NamedTuple):
    sentences: int
    source_tokens: int
    target_tokens: int
    longest: int  # no sentence has more tokens


class PackedBatch(NamedTuple):
    numbers: Tensor  # all that `unpack` returns, in one tensor, so that one copy takes it to the device
    shape: Shape

    def unpack(self) -> tuple["PackedSide", "PackedSide", Tensor]:
        """The source, the target shifted right, and the labels."""
        starts, source, target = self.shape.sentences + 1, self.shape.source_tokens, self.shape.target_tokens
        parts = self.numbers.split([source, source, starts, target, target, starts, target])
        return (
            PackedSide(parts[0], parts[1], parts[2].int()),
            PackedSide(parts[3], parts[4], parts[5].int()),
            parts[6].clone(),
        )

    def loss(self, model: Any, consistency: float, dtype: torch.dtype, call: Callable[..., Any]) -> Tensor:
        """The summed loss. `call` is compiled, and takes one layer at a time, so they share their code."""
        (source, target, labels), longest = self.unpack(), self.shape.longest
        encoder, decoder = model.model.encoder, model.model.decoder
        memory, x = (
            call(stack.positional_encoding, stack.embed_tokens(side.ids), side.positions.clone())
            for stack, side in ((encoder, source), (decoder, target))
        )
        for layer in encoder.layers:
            memory = call(run_layer, layer, dtype, memory, Boundaries(source.starts, source.starts, longest))
        own, cross = (Boundaries(target.starts, side.starts, longest) for side in (target, source))
        for layer in decoder.layers:
            x = call(run_layer, layer, dtype, x, own, memory, cross)
        smoothing, impossible = model.config.label_smoothing, model.config.impossible_token_id
        return call(_output_loss, model.lm_head, x, labels, smoothing, impossible, consistency)


class PackedSide(NamedTuple):
    ids: Tensor  # [tokens]
    positions: Tensor  # [tokens]: each token's place in its own sentence
    starts: Tensor  # [sentences + 1]: where each sentence starts, and where the last one ends


class Boundaries(NamedTuple):
    """The queries of each sentence look only at the keys of the sentence with the same number."""

    query_starts: Tensor
    key_starts: Tensor
    longest: int

    def attend(self, q: Tensor, k: Tensor, v: Tensor, is_causal: bool, scaling: float) -> Tensor:
        """From [tokens, heads, width] to [tokens, heads · width]."""
        return (_flash if _can_use_flash(q, v) else _padded)(q, k, v, self, is_causal, scaling).flatten(1)


def _output_loss(
    head: nn.Module, x: Tensor, labels: Tensor, smoothing: float, impossible: int | None, consistency: float
) -> Tensor:
    logits, passes = head(x), 2 if consistency else 1  # [passes · tokens, vocabulary]
    if impossible is not None:
        logits[:, impossible] = IMPOSSIBLE
    log_p = logits.log_softmax(-1, dtype=torch.promote_types(logits.dtype, torch.float32))
    losses = smoothed_cross_entropy(log_p, labels, smoothing, impossible)
    if consistency:
        penalty = consistency * disagreement(log_p.unflatten(0, (passes, -1))).flatten()
        losses = losses + (penalty - penalty.detach())
    return losses.masked_fill(labels == IGNORED, 0).sum() / passes


def pack_in_parts(
    pairs: Sequence[Pair], limit: int | None, start_token: int, passes: int, device: torch.device
) -> list[PackedBatch]:
    """Batches of about `limit` tokens a side at most, or one batch."""
    tokens = max(sum(map(len, side)) for side in zip(*pairs, strict=True))
    count = min(len(pairs), -(-tokens // limit)) if limit else 1
    return [pack(pairs[i::count], start_token, passes, device, device.type == "cuda") for i in range(count)]


def pack(
    pairs: Sequence[Pair], start_token: int, passes: int, device: torch.device, few_shapes: bool
) -> PackedBatch:
    """The pairs, `passes` times over. With `few_shapes`, unlabelled fillers round the shape up."""
    lengths = np.array([(len(source), len(target)) for source, target in pairs])
    longest, totals = int(lengths.max()), lengths.sum(axis=0)
    last_position = longest - 1  # a filler may be longer than a learned table of positions
    source, labels = (np.concatenate(side).astype(np.int64) for side in zip(*pairs, strict=True))
    shifted = np.roll(labels, 1)
    shifted[np.cumsum(lengths[:, 1]) - lengths[:, 1]] = start_token
    if few_shapes or len(pairs) == 1:  # compiled code would treat a count of one as a special case
        longest = max(64, 1 << (longest - 1).bit_length())
        fillers = _filler_lengths(len(pairs), totals, longest)
        lengths, (more_source, more_target) = np.concatenate([lengths, fillers]), fillers.sum(axis=0)
        source = np.concatenate([source, np.full(more_source, start_token)])
        shifted = np.concatenate([shifted, np.full(more_target, start_token)])
        labels = np.concatenate([labels, np.full(more_target, IGNORED)])

    arrays = []
    for ids, counts in zip((source, shifted), np.tile(lengths, (passes, 1)).T, strict=True):
        starts = np.concatenate([[0], np.cumsum(counts)])
        positions = np.arange(starts[-1]) - np.repeat(starts[:-1], counts)
        arrays += [np.tile(ids, passes), np.minimum(positions, last_position), starts]
    (numbers,) = to_device([np.concatenate([*arrays, np.tile(labels, passes)])], device)
    return PackedBatch(
        numbers, Shape(passes * len(lengths), passes * len(source), passes * len(labels), longest)
    )


def _filler_lengths(sentences: int, tokens: np.ndarray, longest: int) -> np.ndarray:
    """[fillers, 2]. Each has 1 to `longest` tokens a side, so attention writes every row of its output."""
    token_step = max(256, 2 ** int(np.log2(tokens.max())) // 32)
    sentence_step = max(64, 2 ** int(np.log2(sentences)) // 2)
    least = token_step // (longest - 1) + 1
    fillers = least + -(sentences + least) % sentence_step
    spare = fillers + -(tokens + fillers) % token_step
    return spare // fillers + (np.arange(fillers)[:, None] < spare % fillers)


def _can_use_flash(q: Tensor, v: Tensor) -> bool:
    if not q.is_cuda or q.dtype not in (torch.bfloat16, torch.float16):
        return False
    fits = q.shape[-1] == v.shape[-1] and q.shape[-1] % 8 == 0 and q.shape[-1] <= 128
    return fits and _has_flash(q.device.index)


@torch.compiler.assume_constant_result
def _has_flash(index: int) -> bool:
    is_built = torch.backends.cuda.is_flash_attention_available()
    return is_built and torch.cuda.get_device_capability(index) >= (8, 0)


def _flash(q: Tensor, k: Tensor, v: Tensor, mask: Boundaries, causal: bool, scaling: float) -> Any:
    """FlashAttention, which reads the packed sentences in place."""
    starts, longest = (mask.query_starts, mask.key_starts), (mask.longest, mask.longest)
    return varlen_attn(q, k, v, *starts, *longest, scale=scaling, window_size=(-1, 0 if causal else -1))


def _padded(q: Tensor, k: Tensor, v: Tensor, mask: Boundaries, causal: bool, scaling: float) -> Tensor:
    """Without FlashAttention: give each sentence a row, attend, and take the real tokens back."""
    places = torch.arange(mask.longest, device=q.device)

    def rows(x: Tensor, starts: Tensor) -> Tensor:
        return x[(starts[:-1, None] + places).clamp(max=len(x) - 1)].transpose(1, 2)

    is_key = (places < mask.key_starts.diff()[:, None])[:, None, None, :]
    q_k_v = rows(q, mask.query_starts), rows(k, mask.key_starts), rows(v, mask.key_starts)
    heads = F.scaled_dot_product_attention(
        *q_k_v, None if causal else is_key, is_causal=causal, scale=scaling
    )
    tokens = torch.arange(len(q), device=q.device, dtype=torch.int32)
    sentence = torch.searchsorted(mask.query_starts, tokens, right=True) - 1
    return heads.transpose(1, 2)[sentence, tokens - mask.query_starts[sentence]]
