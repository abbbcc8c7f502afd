"""The ways in which a search gets each beam's next logits from the model. See also `tree_decoder.py`."""

from typing import Any, Protocol

import torch
from torch import Tensor
from transformers.cache_utils import DynamicCache, EncoderDecoderCache
from transformers.modeling_outputs import BaseModelOutput

from ...modeling_vanilla_transformer import CACHE


class Decoder(Protocol):
    states: Tensor  # the last layer's output, from which the latest logits came: [batch, beams, d_model]

    def logits(self, tokens: Tensor) -> Tensor:
        """From tokens [batch, beams, length], the next one's logits [batch, beams, vocabulary]."""

    def follow(self, parents: Tensor) -> None:
        """The beams of the next step continue these [batch, beams] of the last."""

    def keep(self, order: list[int]) -> None:
        """Only these sentences of the batch go on, in this order."""


class PlainDecoder:
    """The model's whole `forward` on all the tokens so far, as in training. It is right for any model."""

    def __init__(self, model: Any, ids: Tensor, mask: Tensor, gives_states: bool = False) -> None:
        self.model, self.ids, self.mask, self.gives_states = model, ids, mask.long(), gives_states

    def logits(self, tokens: Tensor) -> Tensor:
        batch, beams, _ = tokens.shape
        ids, mask = (rows.repeat_interleave(beams, dim=0) for rows in (self.ids, self.mask))
        inputs = self.decoder_inputs(tokens) | ({"output_hidden_states": True} if self.gives_states else {})
        output = self.model(input_ids=ids, attention_mask=mask, **inputs)
        if self.gives_states:
            self.states = output.decoder_hidden_states[-1][:, -1].unflatten(0, (batch, beams))
        return output.logits[:, -1].unflatten(0, (batch, beams)).contiguous()

    def decoder_inputs(self, tokens: Tensor) -> dict[str, Any]:
        return {"decoder_input_ids": tokens.flatten(0, 1), "use_cache": False}

    def follow(self, parents: Tensor) -> None:
        """There is no cache to reorder."""

    def keep(self, order: list[int]) -> None:
        self.ids, self.mask = self.ids[order], self.mask[order]


class CachedDecoder(PlainDecoder):
    """`forward` as `generate()` calls it: the encoder runs once, and each beam has a row of the cache."""

    def __init__(self, model: Any, ids: Tensor, mask: Tensor, gives_states: bool = False) -> None:
        super().__init__(model, ids, mask, gives_states)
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
