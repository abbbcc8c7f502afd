"""The stock model's layers, for training: the equations of layers.py, in fewer and larger products.

Q, K and V are one product. A side's tokens lie end to end in a matrix [rows, d_model], and only attention
knows where its sentences are. So batches of different lengths share one pass through the layers.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ..data.batches import Batch
from ..runtime.products import ROWS, fused_attention, joined, linear

SHORT = 64  # keys. Up to here, two plain products are faster on a CPU than its fused attention.


class Padded(NamedTuple):
    """Where the sentences of some padded batches are. Rows after the last batch only round their number."""

    queries: list[torch.Size]  # each batch's [sentences, length]
    is_key: list[Tensor]  # [sentences, keys]

    def attend(self, q: Tensor, k: Tensor, v: Tensor, is_causal: bool, scaling: float) -> Tensor:
        """From [rows, heads, width] to [rows, heads · width]."""
        keys = [x.shape for x in self.is_key]
        batches = zip(_cut(q, self.queries), _cut(k, keys), _cut(v, keys), self.is_key, strict=True)
        return _end_to_end([_attend(*batch, is_causal, scaling) for batch in batches])


def _attend(q: Tensor, k: Tensor, v: Tensor, is_key: Tensor, is_causal: bool, scaling: float) -> Tensor:
    """From [sentences, length, heads, width] to [sentences · length, heads · width]."""
    dtype, keys, mask = q.dtype, k.shape[1], None if is_causal else is_key[:, None, None]
    q, k, v = (x.transpose(1, 2) for x in (q, k, v))
    if q.is_cpu and dtype.itemsize < 4:  # a CPU is slow at attention in half precision
        q, k, v = (x.to(torch.float32, memory_format=torch.contiguous_format) for x in (q, k, v))
    if not q.is_cpu or keys > SHORT:
        return fused_attention(q, k, v, mask, scaling, is_causal).to(dtype)
    mask = torch.ones(keys, keys, dtype=torch.bool).tril() if mask is None else mask
    scores = torch.add(mask.to(q.dtype).log(), q @ k.mT, alpha=scaling)
    weights = F.pad(scores, (0, -keys % 16), value=-torch.inf).softmax(-1)[..., :keys]  # whole vectors
    return (weights @ v).to(dtype).transpose(1, 2).flatten(2).flatten(0, 1)


def run_layer(
    layer: Any, dtype: torch.dtype, x: Tensor, own: Any, memory: Any = None, cross: Any = None
) -> Tensor:
    """`own` and `cross` are `Padded`, or a packed batch's `Boundaries`. The products are in `dtype`."""

    def product(x: Tensor, *linears: nn.Linear) -> Tensor:
        return linear(x, *joined(linears, dtype))

    def attention(x: Tensor, module: Any, sentences: Any) -> Tensor:
        parts = [(x, module.w_q, module.w_k, module.w_v)]
        if sentences is cross:
            parts = [(x, module.w_q), (memory, module.w_k, module.w_v)]
        q_k_v = [y for x, *ws in parts for y in product(x, *ws).split([w.out_features for w in ws], 1)]
        heads = sentences.attend(
            *(y.unflatten(1, (module.heads, -1)) for y in q_k_v), module.is_causal, module.scaling
        )
        return product(heads, module.w_o).to(x.dtype)

    x = layer.self_attention_norm(x, attention(x, layer.self_attention, own))
    if cross is not None:
        x = layer.cross_attention_norm(x, attention(x, layer.cross_attention, cross))
    hidden = layer.feed_forward.activation(product(x, layer.feed_forward.w_1))
    return layer.feed_forward_norm(x, product(hidden, layer.feed_forward.w_2).to(x.dtype))


def decoder_states(model: Any, batches: Sequence[Batch], passes: int, dtype: torch.dtype) -> list[Tensor]:
    """The last layer's output for each batch: [passes · sentences, length, d_model]."""

    def embed(stack: Any, ids: list[Tensor]) -> Tensor:  # each lookup has a gradient as large as the table
        vectors = _cut(stack.embed_tokens(torch.cat([x.flatten() for x in ids])), [x.shape for x in ids])
        return _end_to_end([stack.embed(None, each, None).flatten(0, 1) for each in vectors])

    sources, is_real, targets = (
        [getattr(x, name).repeat(passes, 1) for x in batches] for name in ("source", "source_mask", "shifted")
    )
    memory, shapes = embed(model.encoder, sources), [each.shape for each in targets]
    for layer in model.encoder.layers:
        memory = run_layer(layer, dtype, memory, Padded([x.shape for x in sources], is_real))
    x = embed(model.decoder, targets)
    for layer in model.decoder.layers:  # a target's padding comes last, where the look-ahead mask hides it
        x = run_layer(layer, dtype, x, Padded(shapes, targets), memory, Padded(shapes, is_real))
    return _cut(x, shapes)


def _end_to_end(parts: list[Tensor]) -> Tensor:
    spare = -sum(map(len, parts)) % ROWS if parts[0].is_cpu else 0
    parts = [*parts, parts[0].new_zeros(spare, parts[0].shape[1])] if spare else parts
    return torch.cat(parts) if parts[1:] else parts[0]


def _cut(x: Tensor, shapes: list[torch.Size]) -> list[Tensor]:
    sizes = [shape.numel() for shape in shapes]
    parts = [x] if sizes == [len(x)] else x.split([*sizes, len(x) - sum(sizes)])
    return [part.unflatten(0, shape) for part, shape in zip(parts, shapes, strict=False)]
