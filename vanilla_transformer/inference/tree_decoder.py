"""The search's fast path, which only the stock model may take."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from ..attention import additive, attend
from ..layers import scaled_dot_product_attention

FEW_BEAMS = 8  # for so few queries, a CPU is faster with the equation than with the fused kernel


class TreeDecoder:
    """The decoder sees all the beams of a sentence as one sequence, which grows by a token for each beam at
    every step, and a mask shows each token only its own ancestors. So beams share the source's keys and
    values and their common past, and choosing among them copies none of the cache.
    """

    def __init__(self, model: Any, ids: Tensor, mask: Tensor) -> None:
        decoder, self.projection = model.model.decoder, model.lm_head
        self.embed, self.positional = decoder.embed_tokens, decoder.positional_encoding
        memory = model.model.encoder(ids, mask[:, None, None, :], return_dict=True).last_hidden_state
        self.layers = [CachedLayer(layer, memory) for layer in decoder.layers]
        self.source_mask = mask[:, None, None, :]
        self.ancestors = mask.new_ones(len(ids), 1, 1)  # [batch, beams, cached tokens]

    def logits(self, tokens: Tensor) -> Tensor:
        position = torch.full((1,), tokens.shape[2] - 1, device=tokens.device)
        x = self.positional(self.embed(tokens[:, :, -1]), position)
        masks = self.ancestors[:, None], self.source_mask
        if x.is_cpu and x.shape[1] <= FEW_BEAMS:
            masks = additive(masks[0]), additive(masks[1])  # once for all the layers
        for layer in self.layers:
            x = layer.step(x, *masks)
        return self.projection(x)

    def follow(self, parents: Tensor) -> None:
        (batch, beams), cached = parents.shape, self.ancestors.shape[2]
        inherited = self.ancestors.gather(1, parents[..., None].expand(-1, -1, cached))
        itself = torch.eye(beams, dtype=torch.bool, device=parents.device).expand(batch, -1, -1)
        self.ancestors = torch.cat([inherited, itself], dim=-1)

    def keep(self, order: list[int]) -> None:
        move = row_mover(order, self.ancestors.device)
        for layer in self.layers:
            layer.own, layer.source = [*map(move, layer.own)], [*map(move, layer.source)]
        self.ancestors, self.source_mask = move(self.ancestors), self.source_mask[order]


class CachedLayer:
    """A `DecoderLayer` and its keys and values. Calling its modules would take longer than their sums do."""

    def __init__(self, layer: Any, memory: Tensor) -> None:
        self.attentions = own, cross = layer.self_attention, layer.cross_attention
        self.w_qkv = torch.cat([own.w_q.weight, own.w_k.weight, own.w_v.weight])
        self.widths = [own.w_q.out_features, own.w_k.out_features, own.w_v.out_features]
        self.w_q, self.w_o = cross.w_q.weight, (own.w_o.weight, cross.w_o.weight)
        self.w_1, self.w_2 = ((w.weight, w.bias) for w in (layer.feed_forward.w_1, layer.feed_forward.w_2))
        norms = (
            layer.self_attention_norm.norm,
            layer.cross_attention_norm.norm,
            layer.feed_forward_norm.norm,
        )
        self.norms = [(norm.normalized_shape, norm.weight, norm.bias, norm.eps) for norm in norms]
        # Keys and values, each [batch, heads, length, d_k or d_v]. The target's have room to spare.
        self.source = [part.contiguous() for part in cross.keys_and_values(memory, memory, None)]
        self.own = [part[:, :, :0] for part in self.source]

    def step(self, x: Tensor, mask: Tensor, source_mask: Tensor) -> Tensor:
        """`DecoderLayer.forward` for each beam's newest token: [batch, beams, d_model]."""
        own, cross = self.attentions
        q, k, v = map(own.split_heads, F.linear(x, self.w_qkv).split_with_sizes(self.widths, -1))
        heads = attention(own, q, *self.remember(k, v, end=mask.shape[-1]), mask)
        x = F.layer_norm(F.linear(heads, self.w_o[0]).add_(x), *self.norms[0])
        heads = attention(cross, cross.split_heads(F.linear(x, self.w_q)), *self.source, source_mask)
        x = F.layer_norm(F.linear(heads, self.w_o[1]).add_(x), *self.norms[1])
        return F.layer_norm(F.linear(F.linear(x, *self.w_1).relu_(), *self.w_2).add_(x), *self.norms[2])

    def remember(self, *new: Tensor, end: int) -> list[Tensor]:
        """All the target's keys and values, with the new ones. The buffers double when they are full."""
        start = end - new[0].shape[2]
        if end > self.own[0].shape[2]:
            self.own = [F.pad(buffer[:, :, :start], (0, 0, 0, end + 32)) for buffer in self.own]
        for buffer, added in zip(self.own, new, strict=True):
            buffer[:, :, start:end] = added
        return [buffer.narrow(2, 0, end) for buffer in self.own]


def attention(module: Any, *inputs: Tensor) -> Tensor:
    """The joined heads, from q, k, v and a mask. The mask is boolean unless the equation is to run."""
    q, k, v, mask = inputs
    if mask.dtype == torch.bool:
        return attend(scaled_dot_product_attention, module, q, k, v, mask, False)[0].flatten(2)
    return scaled_dot_product_attention(module, q, k, v, mask, module.scaling)[0].flatten(2)


def row_mover(order: list[int], device: torch.device) -> Callable[[Tensor], Tensor]:
    """`lambda x: x[order]`, in place, copying only the rows that move."""
    moves = [(place, row) for place, row in enumerate(order) if place != row]
    places, rows = torch.tensor(moves, dtype=torch.long, device=device).view(-1, 2).unbind(1)

    def move(x: Tensor) -> Tensor:
        return (x.index_copy_(0, places, x.index_select(0, rows)) if moves else x)[: len(order)]

    return move
