"""Calling the model's own `forward`: for each beam's next logits, and on whole translations.

`fast_decoder.py` has a faster `Decoder`, for the stock model only.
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

from ...modeling_vanilla_transformer import CACHE, IGNORED, IMPOSSIBLE
from ...runtime.devices import attention_kernels, to_device
from ..engine import Ids

FIRST_LAYER_WEIGHT = 0.4  # chosen by how often tags land on the right words, on validation data
ROWS_AT_ONCE = 96  # of logits, on a CPU; more would not stay in its cache

Rows = slice | np.ndarray


class Decoder(Protocol):
    """Runs the network for one batch of sources. Each open beam is a row."""

    states: Tensor  # the last layer's output at the latest step: [rows, d_model]

    def step(self, tokens: np.ndarray, parents: np.ndarray) -> None:
        """Read each beam's `tokens` [rows, length]. `parents` are its row at the last step, or its source."""

    def logits(self, rows: Rows) -> Tensor:
        """Those rows' next logits [rows, vocabulary], which the caller may overwrite."""


class PlainDecoder:
    """The model's whole `forward` on all the tokens so far, as in training. It is right for any model."""

    def __init__(self, model: Any, sources: Ids, gives_states: bool = False) -> None:
        self.ids, mask = padded(sources, model.config.pad_token_id or 0, model.device)
        self.model, self.mask, self.gives_states = model, mask.long(), gives_states

    def step(self, tokens: np.ndarray, parents: np.ndarray) -> None:
        written, rows = to_device([tokens, parents], self.ids.device)
        self.ids, self.mask = self.ids[rows], self.mask[rows]
        inputs = self.decoder_inputs(written, rows) | (
            {"output_hidden_states": True} if self.gives_states else {}
        )
        output = self.model(input_ids=self.ids, attention_mask=self.mask, **inputs)
        if self.gives_states:
            self.states = output.decoder_hidden_states[-1][:, -1]
        self.last = output.logits[:, -1].contiguous()

    def decoder_inputs(self, tokens: Tensor, parents: Tensor) -> dict[str, Any]:
        return {"decoder_input_ids": tokens, "use_cache": False}

    def logits(self, rows: Rows) -> Tensor:
        return self.last[rows]


class CachedDecoder(PlainDecoder):
    """`forward` as `generate()` calls it: the encoder runs once, and each beam has a row of the cache."""

    def __init__(self, model: Any, sources: Ids, gives_states: bool = False) -> None:
        super().__init__(model, sources, gives_states)
        self.memory = model.get_encoder()(input_ids=self.ids, attention_mask=self.mask)[0]
        self.cache = EncoderDecoderCache(DynamicCache(), DynamicCache())

    def decoder_inputs(self, tokens: Tensor, parents: Any) -> dict[str, Any]:
        self.cache.reorder_cache(parents)
        self.memory = self.memory[parents]
        inputs = {"decoder_input_ids": tokens[:, -1:], "encoder_outputs": BaseModelOutput(self.memory)}
        return inputs | {"use_cache": True, CACHE: self.cache}


@torch.inference_mode()
def log_probabilities(model: Any, sources: Ids, targets: Ids, is_stock: bool = False) -> list[np.ndarray]:
    """The log-probability of each token of each target, given its source."""
    output, labels = forward_pairs(model, sources, targets, headless=is_stock)
    rows, is_real, found = output.last_hidden_state if is_stock else output.logits, labels != IGNORED, []
    size = ROWS_AT_ONCE if labels.is_cpu else labels.numel()
    for part, tokens in zip(rows[is_real].split(size), labels[is_real].split(size), strict=True):
        logits = model.lm_head(part) if is_stock else part
        if is_stock and model.config.impossible_token_id is not None:
            logits[:, model.config.impossible_token_id] = IMPOSSIBLE
        found.append(-F.cross_entropy(logits.float(), tokens, reduction="none"))
    return np.split(torch.cat(found).cpu().numpy(), np.cumsum([*map(len, targets)])[:-1])


@torch.inference_mode()
def cross_attention(model: Any, sources: Ids, targets: Ids, is_stock: bool = False) -> list[np.ndarray]:
    """For each pair, how much each target token looks at each source token: [target, source].

    It is the mean over the heads of the upper two thirds of the layers. The first layer looks at the source
    of the token that it has just read, so its next row is added.
    """
    output, _ = forward_pairs(model, sources, targets, headless=is_stock, output_attentions=True)
    layers = getattr(output, "cross_attentions", None)
    if not layers:  # a changed model need not give them
        return [np.zeros((len(target), len(source))) for source, target in zip(sources, targets, strict=True)]
    means = torch.stack([x.float().mean(dim=1).cpu() for x in layers])  # [layer, batch, target, source]
    weights = means[min(math.ceil(len(means) / 3), len(means) - 1) :].mean(dim=0)
    if len(means) > 1:
        weights[:, :-1] += FIRST_LAYER_WEIGHT * means[0, :, 1:]
    return [each[: len(t), : len(s)] for each, s, t in zip(weights.numpy(), sources, targets, strict=True)]


def forward_pairs(model: Any, sources: Ids, targets: Ids, **options: Any) -> tuple[Any, Tensor]:
    """The output, and the targets as labels [batch, length]. `headless=True` leaves out the output layer."""
    network = model.model if options.pop("headless", False) else model
    ids, mask = padded(sources, model.config.pad_token_id or 0, model.device)
    labels, _ = padded(targets, IGNORED, model.device)
    inputs = {"input_ids": ids, "attention_mask": mask.long()}
    inputs["decoder_input_ids"] = model.prepare_decoder_input_ids_from_labels(labels)
    with attention_kernels(model.device):
        return network(**inputs, use_cache=False, **options), labels


def padded(rows: Ids, padding: int, device: torch.device) -> tuple[Tensor, Tensor]:
    """The ids [batch, length], padded on the right, and a mask that is true for the real ones."""
    ids = pad_sequence([torch.tensor(row) for row in rows], batch_first=True, padding_value=-1).to(device)
    mask = ids >= 0
    return ids.masked_fill(~mask, padding), mask
