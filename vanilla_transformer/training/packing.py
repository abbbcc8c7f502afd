"""A batch without padding, for compiled updates: its sentences end to end, and attention to keep them apart.

The stock layers run as they are. They treat the row as one long sentence, except in attention, which gets
`Boundaries` in place of a mask. On a GPU, filler sentences round each batch up to one of a few shapes, so
that a small update can be recorded once as a CUDA graph and replayed.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.attention.varlen import varlen_attn
from transformers import AttentionInterface

from ..data.tokens import Pair
from ..modeling_vanilla_transformer import IGNORED
from ..runtime.devices import to_device

ATTENTION = "vanilla_transformer_packed"  # its name among Transformers' attention functions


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


class PackedSide(NamedTuple):
    ids: Tensor  # [tokens]
    positions: Tensor  # [tokens]: each token's place in its own sentence
    starts: Tensor  # [sentences + 1]: where each sentence starts, and where the last one ends


class Boundaries(NamedTuple):
    """The queries of each sentence look only at the keys of the sentence with the same number."""

    query_starts: Tensor
    key_starts: Tensor
    longest: int


def pack(
    pairs: Sequence[Pair], start_token: int, passes: int, device: torch.device, few_shapes: bool
) -> PackedBatch:
    """The pairs, `passes` times over. With `few_shapes`, unlabelled fillers round the shape up."""
    lengths = np.array([(len(source), len(target)) for source, target in pairs])
    longest, totals = int(lengths.max()), lengths.sum(axis=0)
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
        arrays += [np.tile(ids, passes), np.arange(starts[-1]) - np.repeat(starts[:-1], counts), starts]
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


@contextmanager
def packed_attention(config: Any) -> Iterator[None]:
    before, config._attn_implementation = config._attn_implementation, ATTENTION
    try:
        yield
    finally:
        config._attn_implementation = before


def _attend(
    module: nn.Module, q: Tensor, k: Tensor, v: Tensor, mask: Boundaries, scaling: float
) -> tuple[Tensor, None]:
    """From [1, heads, tokens, width] to [1, tokens, heads, width]."""
    q, k, v = (x[0].transpose(0, 1) for x in (q, k, v))
    kernel = _flash if _can_use_flash(q, v) else _padded
    return kernel(q, k, v, mask, bool(module.is_causal), scaling)[None], None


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


AttentionInterface.register(ATTENTION, _attend)


class CudaGraphs:
    """Replays a small update's forward and backward pass as one CUDA graph.

    Launching its kernels one at a time takes the host several times longer than the GPU takes to run them.
    `differentiate` must leave the weights' gradients in `.grad`, and return the loss. It is recorded
    once for each shape of batch. The recordings share their memory.
    """

    def __init__(self, differentiate: Callable[[PackedBatch], Tensor], weights: list[nn.Parameter]) -> None:
        self.differentiate, self.weights = differentiate, weights
        self.recordings: dict[Shape, tuple[torch.cuda.CUDAGraph, Tensor]] = {}  # each with its input
        self.device = weights[0].device
        self.stream, self.pool = torch.cuda.Stream(self.device), torch.cuda.graph_pool_handle()
        # Where every graph writes its results
        self.gradients = [torch.zeros_like(weight) for weight in weights]
        self.loss = torch.zeros((), device=self.device)

    def __call__(self, batch: PackedBatch) -> Tensor:
        if batch.shape not in self.recordings:
            self.recordings[batch.shape] = self._record(batch)
        graph, numbers = self.recordings[batch.shape]
        numbers.copy_(batch.numbers)
        graph.replay()
        for weight, gradient in zip(self.weights, self.gradients, strict=True):
            weight.grad = gradient
        return self.loss.clone()

    def _record(self, batch: PackedBatch) -> tuple[torch.cuda.CUDAGraph, Tensor]:
        batch, graph = PackedBatch(batch.numbers.clone(), batch.shape), torch.cuda.CUDAGraph()
        self.stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self.stream):
            # Libraries set themselves up in a first run, which cannot be recorded. It must not use up random
            # numbers: a resumed run meets each shape for the first time at another update.
            with torch.random.fork_rng([self.device]):
                self._run(batch)
            graph.capture_begin(self.pool, capture_error_mode="thread_local")
            try:
                self._run(batch)
            finally:
                graph.capture_end()
        torch.cuda.current_stream().wait_stream(self.stream)
        return graph, batch.numbers

    def _run(self, batch: PackedBatch) -> None:
        self.loss.copy_(self.differentiate(batch))
        torch._foreach_copy_(self.gradients, [weight.grad for weight in self.weights])  # type: ignore[misc]
        for weight in self.weights:
            weight.grad = None
