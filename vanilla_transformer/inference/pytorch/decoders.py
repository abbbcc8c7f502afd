"""Calling the model's own `forward`: for each beam's next logits, and on whole translations.

`tree_decoder.py` has a faster `Decoder`, for the stock model only.
"""

import math
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F
from torch.nn.utils.rnn import pad_sequence
from transformers.cache_utils import DynamicCache, EncoderDecoderCache
from transformers.modeling_outputs import BaseModelOutput

from ...modeling_vanilla_transformer import CACHE, IGNORED
from ...runtime.devices import attention_kernels
from ..engine import Ids

FIRST_LAYER_WEIGHT = 0.4  # chosen by how often tags land on the right words, on validation data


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


@torch.inference_mode()
def log_probabilities(model: Any, sources: Ids, targets: Ids) -> list[np.ndarray]:
    """The log-probability of each token of each target, given its source."""
    output, labels = forward_pairs(model, sources, targets)
    losses = F.cross_entropy(output.logits.flatten(0, 1).float(), labels.flatten(), reduction="none")
    rows = (-losses).view_as(labels).cpu().numpy()
    return [row[: len(target)] for row, target in zip(rows, targets, strict=True)]


@torch.inference_mode()
def cross_attention(model: Any, sources: Ids, targets: Ids) -> list[np.ndarray]:
    """For each pair, how much each target token looks at each source token: [target, source].

    It is the mean over the heads of the upper two thirds of the layers. The first layer looks at the source
    of the token that it has just read, so its next row is added.
    """
    output, _ = forward_pairs(model, sources, targets, output_attentions=True)
    layers = getattr(output, "cross_attentions", None)
    if not layers:  # a changed model need not give them
        return [np.zeros((len(target), len(source))) for source, target in zip(sources, targets, strict=True)]
    means = torch.stack([x.float().mean(dim=1).cpu() for x in layers])  # [layer, batch, target, source]
    weights = means[min(math.ceil(len(means) / 3), len(means) - 1) :].mean(dim=0)
    if len(means) > 1:
        weights[:, :-1] += FIRST_LAYER_WEIGHT * means[0, :, 1:]
    return [each[: len(t), : len(s)] for each, s, t in zip(weights.numpy(), sources, targets, strict=True)]


def forward_pairs(model: Any, sources: Ids, targets: Ids, **options: Any) -> tuple[Any, Tensor]:
    """The model's output, and the targets as labels [batch, length]. `options` go to `forward`."""
    ids, mask = padded(sources, model.config.pad_token_id or 0, model.device)
    labels, _ = padded(targets, IGNORED, model.device)
    inputs = {"input_ids": ids, "attention_mask": mask.long()}
    inputs["decoder_input_ids"] = model.prepare_decoder_input_ids_from_labels(labels)
    with attention_kernels(model.device):
        return model(**inputs, use_cache=False, **options), labels


def padded(rows: Ids, padding: int, device: torch.device) -> tuple[Tensor, Tensor]:
    """The ids [batch, length], padded on the right, and a mask that is true for the real ones."""
    ids = pad_sequence([torch.tensor(row) for row in rows], batch_first=True, padding_value=-1).to(device)
    mask = ids >= 0
    return ids.masked_fill(~mask, padding), mask
