"""The search's fast path, which only the stock model may take."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from ...attention import additive, attend
from ...layers import scaled_dot_product_attention

# For many sentences with few beams each, a CPU is faster with the equation than with the fused kernel.
MANY_SENTENCES, FEW_BEAMS = 8, 8
POSITIONS_AT_ONCE = 32

Attention = Callable[[Any, Tensor, Tensor, Tensor, Tensor], Tensor]


class TreeDecoder:
    """The decoder sees all the beams of a sentence as one sequence, which grows by a token for each beam at
    every step, and a mask shows each token only its own ancestors. So beams share the source's keys and
    values and their common past, and choosing among them copies none of the cache.
    """

    def __init__(self, model: Any, ids: Tensor, mask: Tensor) -> None:
        decoder, self.projection = model.model.decoder, model.lm_head
        self.embed, self.config = decoder.embed_tokens, model.config
        self.table, self.scale = decoder.positional_encoding.table, decoder.positional_encoding.scale
        self.may_choose_kernel = ids.is_cpu and self.config._attn_implementation == "sdpa"
        memory = model.model.encoder(ids, mask[:, None, None, :], return_dict=True).last_hidden_state
        self.dtype = self.embed.weight.dtype
        self.layers = [CachedLayer(layer, memory) for layer in decoder.layers]
        self.source_mask = mask[:, None, None, :]
        self.ancestors = mask.new_ones(len(ids), 1, 1)  # [batch, beams, cached tokens]

    def logits(self, tokens: Tensor) -> Tensor:
        (batch, beams, length), config = tokens.shape, self.config
        if (row := (length - 1) % POSITIONS_AT_ONCE) == 0:
            end = length - 1 + POSITIONS_AT_ONCE
            end = min(end, config.max_position_embeddings) if config.position_encoding == "learned" else end
            self.positions = self.table(torch.arange(length - 1, end, device=tokens.device)).to(self.dtype)
        x = self.embed(tokens[:, :, -1]) * self.scale + self.positions[row]
        masks, attention = (self.ancestors[:, None], self.source_mask), as_configured
        if self.may_choose_kernel and batch >= MANY_SENTENCES and beams <= FEW_BEAMS:
            masks, attention = (additive(masks[0]), additive(masks[1])), equation  # once for all the layers
        elif self.may_choose_kernel:
            attention = fused
        for layer in self.layers:
            x = layer.step(x, *masks, attention)
        self.states = x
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
    """A `DecoderLayer` and its keys and values. It calls no modules, whose overhead exceeds their work."""

    def __init__(self, layer: Any, memory: Tensor) -> None:
        self.attentions = own, cross = layer.self_attention, layer.cross_attention
        self.widths = [own.w_q.out_features, own.w_k.out_features, own.w_v.out_features]
        self.w_qkv = joined([own.w_q, own.w_k, own.w_v])
        linears = (own.w_o, cross.w_q, cross.w_o, layer.feed_forward.w_1, layer.feed_forward.w_2)
        self.own_w_o, self.w_q, self.w_o, self.w_1, self.w_2 = ((each.weight, each.bias) for each in linears)
        self.activation = layer.feed_forward.activation
        norms = (
            layer.self_attention_norm.norm,
            layer.cross_attention_norm.norm,
            layer.feed_forward_norm.norm,
        )
        self.norms = [(norm.normalized_shape, norm.weight, norm.bias, norm.eps) for norm in norms]
        # Keys and values, each [batch, heads, length, d_k or d_v]. The target's have room to spare.
        self.source = [part.contiguous() for part in cross.keys_and_values(memory, memory, None)]
        self.own = [part[:, :, :0] for part in self.source]

    def step(self, x: Tensor, mask: Tensor, source_mask: Tensor, attention: Attention) -> Tensor:
        """`DecoderLayer.forward` for each beam's newest token: [batch, beams, d_model]."""
        own, cross = self.attentions
        q, k, v = map(own.split_heads, F.linear(x, *self.w_qkv).split_with_sizes(self.widths, -1))
        k, v = self.remember(k, v, end=mask.shape[-1])
        heads = attention(own, q, k, v, mask).flatten(2)
        x = F.layer_norm(x + F.linear(heads, *self.own_w_o), *self.norms[0])
        q, (k, v) = cross.split_heads(F.linear(x, *self.w_q)), self.source
        heads = attention(cross, q, k, v, source_mask).flatten(2)
        x = F.layer_norm(x + F.linear(heads, *self.w_o), *self.norms[1])
        hidden = self.activation(F.linear(x, *self.w_1))
        return F.layer_norm(x + F.linear(hidden, *self.w_2), *self.norms[2])

    def remember(self, *new: Tensor, end: int) -> list[Tensor]:
        """All the target's keys and values, with the new ones. The buffers grow when they are full."""
        start = end - new[0].shape[2]
        if end > self.own[0].shape[2]:
            self.own = [F.pad(buffer[:, :, :start], (0, 0, 0, end + 32)) for buffer in self.own]
        for buffer, added in zip(self.own, new, strict=True):
            buffer[:, :, start:end] = added
        return [buffer.narrow(2, 0, end) for buffer in self.own]


def joined(linears: list[Any]) -> tuple[Tensor, Tensor | None]:
    """The weight and bias of one product that does the work of several. The paper's have no biases."""
    weight = torch.cat([each.weight for each in linears])
    if all(each.bias is None for each in linears):
        return weight, None
    biases = [weight.new_zeros(each.out_features) if each.bias is None else each.bias for each in linears]
    return weight, torch.cat(biases)


def as_configured(module: Any, q: Tensor, k: Tensor, v: Tensor, mask: Tensor) -> Tensor:
    return attend(scaled_dot_product_attention, module, q, k, v, mask, need_weights=False)[0]


def equation(module: Any, q: Tensor, k: Tensor, v: Tensor, mask: Tensor) -> Tensor:
    return scaled_dot_product_attention(module, q, k, v, mask, module.scaling)[0]


def fused(module: Any, q: Tensor, k: Tensor, v: Tensor, mask: Tensor) -> Tensor:
    return F.scaled_dot_product_attention(q, k, v, mask, scale=module.scaling).transpose(1, 2)


def row_mover(order: list[int], device: torch.device) -> Callable[[Tensor], Tensor]:
    """`lambda x: x[order]`, in place, copying only the rows that move."""
    moves = [(place, row) for place, row in enumerate(order) if place != row]
    places, rows = torch.tensor(moves, dtype=torch.long, device=device).view(-1, 2).unbind(1)

    def move(x: Tensor) -> Tensor:
        return (x.index_copy_(0, places, x.index_select(0, rows)) if moves else x)[: len(order)]

    return move
