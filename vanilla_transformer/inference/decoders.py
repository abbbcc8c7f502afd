"""The ways in which a search gets each beam's next logits from the model."""

from collections.abc import Callable
from typing import Any, Protocol

import torch
from torch import Tensor
from transformers.cache_utils import DynamicCache, EncoderDecoderCache
from transformers.modeling_outputs import BaseModelOutput

from ..attention import additive
from ..modeling_vanilla_transformer import CACHE
from .cache import SearchCache

FEW_BEAMS = 8  # for so few queries, a CPU is faster with the equation than with the fused kernel


class Decoder(Protocol):
    def logits(self, tokens: Tensor) -> Tensor:
        """From tokens [batch, beams, length], the next one's logits [batch, beams, vocabulary]."""

    def follow(self, parents: Tensor) -> None:
        """The beams of the next step continue these [batch, beams] of the last."""

    def keep(self, order: list[int]) -> None:
        """Only these sentences of the batch go on, in this order."""


class PlainDecoder:
    """The model's whole `forward` on all the tokens so far, as in training. It is right for any model."""

    def __init__(self, model: Any, ids: Tensor, mask: Tensor) -> None:
        self.model, self.ids, self.mask = model, ids, mask.long()

    def logits(self, tokens: Tensor) -> Tensor:
        batch, beams, _ = tokens.shape
        ids, mask = (rows.repeat_interleave(beams, dim=0) for rows in (self.ids, self.mask))
        output = self.model(input_ids=ids, attention_mask=mask, **self.decoder_inputs(tokens))
        return output.logits[:, -1].unflatten(0, (batch, beams)).contiguous()

    def decoder_inputs(self, tokens: Tensor) -> dict[str, Any]:
        return {"decoder_input_ids": tokens.flatten(0, 1), "use_cache": False}

    def follow(self, parents: Tensor) -> None:
        """The tokens say it all."""

    def keep(self, order: list[int]) -> None:
        self.ids, self.mask = self.ids[order], self.mask[order]


class CachedDecoder(PlainDecoder):
    """`forward` as `generate()` calls it: the encoder runs once, and each beam has a row of the cache."""

    def __init__(self, model: Any, ids: Tensor, mask: Tensor) -> None:
        super().__init__(model, ids, mask)
        self.memory = model.get_encoder()(input_ids=ids, attention_mask=self.mask)[0]
        self.cache, self.beams = EncoderDecoderCache(DynamicCache(), DynamicCache()), 1

    def decoder_inputs(self, tokens: Tensor) -> dict[str, Any]:
        encoded = BaseModelOutput(self.memory.repeat_interleave(self.beams, dim=0))
        newest = tokens[:, :, -1].reshape(-1, 1)
        return {"decoder_input_ids": newest, "encoder_outputs": encoded, "use_cache": True, CACHE: self.cache}

    def follow(self, parents: Tensor) -> None:
        first_rows = self.beams * torch.arange(len(parents), device=parents.device)
        rows: Any = (first_rows[:, None] + parents).flatten()
        self.cache.self_attention_cache.reorder_cache(rows)
        if parents.shape[1] != self.beams:  # a sentence's beams all hold the same source
            self.cache.cross_attention_cache.reorder_cache(rows)
        self.beams = parents.shape[1]

    def keep(self, order: list[int]) -> None:
        rows: Any = torch.arange(len(self.ids) * self.beams, device=self.ids.device).view(-1, self.beams)
        self.cache.reorder_cache(rows[order].flatten())
        self.memory = self.memory[order]
        super().keep(order)


class TreeDecoder:
    """The fast path, which only the stock model may take.

    The decoder's layers see all the beams of a sentence as one sequence, which grows by a token for each beam
    at every step, and a mask shows each token only its own ancestors. So beams share the source's keys and
    values and their common past, and choosing among them copies none of the cache.
    """

    def __init__(self, model: Any, ids: Tensor, mask: Tensor) -> None:
        self.decoder, self.lm_head = model.model.decoder, model.lm_head
        self.source_mask = mask[:, None, None, :]
        self.memory = model.model.encoder(ids, self.source_mask, return_dict=True).last_hidden_state
        self.cache = SearchCache(len(self.decoder.layers))
        self.ancestors = mask.new_ones(len(ids), 1, 1)  # [batch, beams, cached tokens]

    def logits(self, tokens: Tensor) -> Tensor:
        position = torch.full((1,), tokens.shape[2] - 1, device=tokens.device)
        x = self.decoder.embed(tokens[:, :, -1], None, position)
        masks = self.ancestors[:, None], self.source_mask
        unfused = x.is_cpu and tokens.shape[1] <= FEW_BEAMS
        if unfused:
            masks = additive(masks[0]), additive(masks[1])  # once for all the layers
        for layer in self.decoder.layers:  # `memory` is read at the first step alone
            x = layer(x, self.memory, *masks, cache=self.cache, need_weights=unfused)
        return self.lm_head(x)

    def follow(self, parents: Tensor) -> None:
        (batch, beams), device = parents.shape, parents.device
        inherited = self.ancestors[torch.arange(batch, device=device)[:, None], parents]
        itself = torch.eye(beams, dtype=torch.bool, device=device).expand(batch, -1, -1)
        self.ancestors = torch.cat([inherited, itself], dim=-1)

    def keep(self, order: list[int]) -> None:
        move = row_mover(order, self.ancestors.device)
        self.cache.shrink(move)
        self.ancestors, self.source_mask = move(self.ancestors), self.source_mask[order]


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
