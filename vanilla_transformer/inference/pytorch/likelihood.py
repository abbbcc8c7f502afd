"""What one pass of the model's `forward` says about given translations."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F
from torch.nn.utils.rnn import pad_sequence

from ...modeling_vanilla_transformer import IGNORED
from ...runtime.devices import attention_kernels
from ..engine import Ids

FIRST_LAYER_WEIGHT = 0.4  # chosen by how often tags land on the right words, on validation data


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
