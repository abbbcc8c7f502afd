"""The search's fast path, which only the stock model may take. It calls no layers, whose overhead is large.

Nothing is padded but attention's keys. The sources' tokens lie end to end, and each open beam is one row. A
token's keys and values are stored once, in a slot, and each beam lists the slots that it looks at. So a
sentence's beams share its source and their common past, and choosing among them copies none of the cache.

No sum depends on the other sentences of a batch, not even in its order. In int8 or bfloat16, a difference in
the last bit would be rounded into a large one, and would change words.
"""

import warnings
from collections.abc import Callable
from functools import cache, cached_property, partial
from itertools import chain, groupby
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ...runtime.devices import to_device
from ...runtime.products import Product, fused_attention, has_onednn, joined, passes, product
from ..engine import Ids
from .decoders import Rows

LANES = 16  # keys are padded to at least this many; a CPU's softmax adds fewer in another order, and slowly
PRIME = 1021  # a stride that no row or head shares, so that reordering them changes a fingerprint
SCREENED = 5_000_000  # weights; a smaller output layer gains little from a pass in int8

Attention = Callable[[Tensor, Tensor, Tensor, float], Tensor]  # of q, k, v [rows, width] and the scaling
_prepared = WeakKeyDictionary[nn.Module, dict[Any, tuple[Any, Any]]]()


class Network:
    """A model's weights, as the fastest products need them. The copies are kept until the weights change."""

    @torch.inference_mode()
    def __init__(self, model: Any, int8: bool = False) -> None:
        self.device, self.head, self.dtype, largest = model.device, model.lm_head, model.dtype, None
        if self.device.type == "cpu":  # there, half precision is only for the layers' products
            self.dtype = torch.promote_types(self.dtype, torch.float32)
        is_large = self.head.weight.numel() >= SCREENED
        if self.dtype == torch.float32 and (int8 or is_large):
            from .int8 import Int8Product, Screen, largest_integer

            largest = largest_integer(self.device)
        self.is_int8 = bool(largest and int8)
        self.screen = self.prepare(Screen, largest, self.head) if largest and is_large else None
        dtype = model.dtype if has_onednn(self.device, model.dtype) else self.dtype
        kind = (Int8Product, largest) if self.is_int8 else (product, dtype)
        self.encoder, self.decoder = (
            [Layer(layer, partial(self.prepare, *kind), self.dtype) for layer in stack.layers]
            for stack in (model.model.encoder, model.model.decoder)
        )

    def start(self, model: Any, sources: Ids) -> "FastDecoder":
        return FastDecoder(self, model, sources)

    @cached_property
    def project(self) -> Product:
        return self.prepare(product, self.dtype, self.head)

    def prepare(self, build: Callable, precision: Any, *linears: Any) -> Any:
        """`build(weight, bias, precision)`, for one product that does the work of all the `linears`."""
        weights, biases = [x.weight for x in linears], [x.bias for x in linears]
        known, key = _prepared.setdefault(linears[0], {}), (build, precision)
        fingerprint = _fingerprint(weights + biases) if has_onednn(self.device, torch.float32) else None
        if fingerprint and key in known and known[key][0] == fingerprint:
            return known[key][1]
        built = build(*joined(linears, weights[0].dtype), precision)
        known[key] = fingerprint, built if fingerprint else None
        return built


def _fingerprint(tensors: list[Tensor | None]) -> list[tuple[int, bytes]]:
    """Addresses, and sums of every PRIME-th weight. PyTorch's own count of edits misses those to `.data`."""
    found = []
    for x in (x for x in tensors if x is not None):
        for part in x.flatten().split(1024 * PRIME):
            part, cut = part.to(torch.promote_types(x.dtype, torch.float32)), len(part) // PRIME * PRIME
            sums = torch.cat([part[:cut].view(-1, PRIME).sum(0), part[cut:]])
            found.append((x.data_ptr(), sums.numpy().tobytes()))
    return found


class Layer:
    """An `EncoderLayer` or a `DecoderLayer`, for x of [rows, d_model]."""

    def __init__(self, layer: Any, multiply: Callable[..., Product], dtype: torch.dtype) -> None:
        def norm(add_and_norm: Any) -> tuple:
            x = add_and_norm.norm
            return x.normalized_shape, *(w if w is None else w.to(dtype) for w in (x.weight, x.bias)), x.eps

        own, feed_forward = layer.self_attention, layer.feed_forward
        self.w_qkv, self.w_o = multiply(own.w_q, own.w_k, own.w_v), multiply(own.w_o)
        self.widths = [own.w_q.out_features, own.w_k.out_features, own.w_v.out_features]
        self.w_1, self.w_2 = multiply(feed_forward.w_1), multiply(feed_forward.w_2)
        self.heads, self.scaling, self.activation = own.heads, own.scaling, feed_forward.activation
        self.norm, self.last_norm = norm(layer.self_attention_norm), norm(layer.feed_forward_norm)
        if cross := getattr(layer, "cross_attention", None):
            self.cross = {name: multiply(getattr(cross, name)) for name in ("w_q", "w_k", "w_v", "w_o")}
            self.cross_scaling, self.cross_norm = cross.scaling, norm(layer.cross_attention_norm)

    def self_attention(self, x: Tensor, attend: Attention) -> Tensor:
        q, k, v = self.w_qkv(x).split_with_sizes(self.widths, 1)
        return torch.layer_norm(self.w_o(attend(q, k, v, self.scaling)).add_(x), *self.norm)

    def cross_attention(self, x: Tensor, k: Tensor, v: Tensor, attend: Attention) -> Tensor:
        w_q, w_o = self.cross["w_q"], self.cross["w_o"]
        return torch.layer_norm(w_o(attend(w_q(x), k, v, self.cross_scaling)).add_(x), *self.cross_norm)

    def feed_forward(self, x: Tensor) -> Tensor:
        return torch.layer_norm(self.w_2(self.activation(self.w_1(x))).add_(x), *self.last_norm)


class FastDecoder:
    """The search's `Decoder`."""

    def __init__(self, network: Network, model: Any, sources: Ids) -> None:
        self.network, self.heads, self.device = network, network.decoder[0].heads, network.device
        self.look = _in_place if self.device.type == "cpu" and _sparse_works() else _gathered
        lengths = np.array([len(source) for source in sources])
        starts = lengths.cumsum() - lengths
        flat = np.fromiter(chain.from_iterable(sources), np.int64)
        ids, places = to_device([flat, np.arange(len(flat)) - starts.repeat(lengths)], self.device)
        self.stack, x = model.model.decoder, self._embed(model.model.encoder, ids, places)
        runs = [(length, len([*run])) for length, run in groupby(map(len, sources))]
        for layer in network.encoder:
            x = layer.feed_forward(layer.self_attention(x, partial(_within_sentences, runs, self.heads)))
        x = F.pad(x, (0, 0, 0, max(LANES - len(x), 0)))  # a sparse mask can list no more keys than there are
        self.source = [(layer.cross["w_k"](x), layer.cross["w_v"](x)) for layer in network.decoder]
        self.own = [[k[:0], v[:0]] for k, v in self.source]  # the target's keys and values, [slots, width]
        # For each beam: the first and the last slot of its source, and the slots of its own tokens
        self.spans, self.slots = np.stack([starts, starts + lengths - 1], 1), np.zeros((len(sources), 0), int)

    def step(self, tokens: np.ndarray, parents: np.ndarray) -> None:
        (rows, length), past = tokens.shape, self.slots[parents]
        self.spans, free = self.spans[parents], self._free_slots(past, rows)
        self.slots, first, last = np.column_stack([past, free]), self.spans[:, :1], self.spans[:, 1:]
        keys = first + np.arange(max((last - first).max() + 1, LANES))
        to_source = self.look(np.minimum(keys, last), keys <= last, self.heads, self.source[0][0])
        keys = np.arange(max(length, LANES))
        to_past = self.look(self.slots.take(keys, 1, mode="clip"), keys < length, self.heads, self.own[0][0])
        newest, position, written = to_device([tokens[:, -1], np.array([length - 1]), free], self.device)

        def attend(stored: list[Tensor], q: Tensor, k: Tensor, v: Tensor, scaling: float) -> Tensor:
            k, v = stored[0].index_copy_(0, written, k), stored[1].index_copy_(0, written, v)
            return to_past(q, k, v, scaling)

        x = self._embed(self.stack, newest, position)
        for layer, stored, (k, v) in zip(self.network.decoder, self.own, self.source, strict=True):
            x = layer.self_attention(x, partial(attend, stored))
            x = layer.feed_forward(layer.cross_attention(x, k, v, to_source))
        self.states = x

    def logits(self, rows: Rows) -> Tensor:
        return self.network.project(self.states[rows])

    def _free_slots(self, used: np.ndarray, count: int) -> np.ndarray:
        """Slots that no beam looks at any more. If there are too few, the cache grows."""
        size = self.own[0][0].shape[0]
        is_free = np.ones(size + count, bool)
        is_free[used] = False
        free = np.flatnonzero(is_free)[:count]
        if free[-1] >= size:
            more = max(size // 2, count, self.source[0][0].shape[0], LANES)
            for stored in self.own:
                stored[:] = [F.pad(x, (0, 0, 0, more)) for x in stored]
        return free

    def _embed(self, stack: Any, ids: Tensor, positions: Tensor) -> Tensor:
        return stack.positional_encoding(stack.embed_tokens(ids).to(self.network.dtype), positions)


def _within_sentences(
    runs: list[tuple[int, int]], heads: int, q: Tensor, k: Tensor, v: Tensor, scaling: float
) -> Tensor:
    """The encoder's attention. `runs` has the length and the number of each run of equally long sentences."""
    sizes, results = [length * count for length, count in runs], []
    for (length, count), *parts in zip(runs, *(x.split_with_sizes(sizes) for x in (q, k, v)), strict=True):
        q, k, v = (x.view(count, length, heads, -1).transpose(1, 2) for x in parts)
        results.append(fused_attention(q, k, v, None, scaling))
    return torch.cat(results)


def _gathered(slots: np.ndarray, is_real: np.ndarray, heads: int, stored: Tensor) -> Attention:
    """Attention in which each row of q looks at its own `slots` [rows, keys] of k and v."""
    index, mask = to_device([slots, np.atleast_2d(is_real)[:, None, None]], stored.device)

    def attend(q: Tensor, k: Tensor, v: Tensor, scaling: float) -> Tensor:
        q, k, v = (x.unflatten(2, (heads, -1)).transpose(1, 2) for x in (q[:, None], k[index], v[index]))
        return fused_attention(q, k, v, mask, scaling)

    return attend


def _in_place(slots: np.ndarray, is_real: np.ndarray, heads: int, stored: Tensor) -> Attention:
    """The same, with no copy: QKᵀ at the places that a sparse mask lists, and a weighted sum of V's rows."""
    (rows, keys), dtype = slots.shape, stored.dtype
    columns = torch.from_numpy(slots[:, None] * heads + np.arange(heads)[:, None]).view(-1)
    starts = torch.arange(0, rows * heads * keys + 1, keys)
    values = torch.from_numpy(np.where(is_real, 0, -np.inf)).to(dtype)[..., None, :].expand(rows, heads, keys)
    shape, firsts = (rows * heads, stored.shape[0] * heads), starts[:-1]
    mask = torch.sparse_csr_tensor(starts, columns, values.flatten(), shape, check_invariants=False)

    def attend(q: Tensor, k: Tensor, v: Tensor, scaling: float) -> Tensor:
        q, k, v = q.reshape(shape[0], -1), k.view(shape[1], -1), v.view(shape[1], -1)  # a row for each head
        weights = torch.sparse.sampled_addmm(mask, q, k.T, alpha=scaling).values().view(-1, keys).softmax(1)
        summed = F.embedding_bag(columns, v, firsts, mode="sum", per_sample_weights=weights.view(-1))
        return summed.view(rows, -1)

    return attend


@cache
def _sparse_works() -> bool:
    """A row's slots are unsorted and may repeat, which PyTorch's sparse tensors do not promise to allow."""
    x, slots = torch.arange(24.0, dtype=torch.float32).sin().view(6, 4), np.array([[5, 0, 0], [2, 4, 1]])
    fast, plain = (partial(way, slots, slots != 4, 2, x) for way in (_in_place, _gathered))
    with warnings.catch_warnings(action="ignore"):  # the first sparse tensor warns that they are in beta
        return passes(lambda: torch.allclose(fast()(x[:2], x, x, 0.5), plain()(x[:2], x, x, 0.5), atol=1e-5))
