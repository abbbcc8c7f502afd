"""How likely the model finds given translations, by one pass of its `forward`."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F
from torch.nn.utils.rnn import pad_sequence

from ..modeling_vanilla_transformer import IGNORED
from ..runtime.devices import attention_kernels


@torch.inference_mode()
def log_probabilities(
    model: Any, sources: Sequence[Sequence[int]], targets: Sequence[Sequence[int]]
) -> list[float]:
    """Each target's log-probability, given its source."""
    ids, mask = padded(sources, model.config.pad_token_id or 0, model.device)
    labels, _ = padded(targets, IGNORED, model.device)
    shifted = model.prepare_decoder_input_ids_from_labels(labels)
    with attention_kernels(model.device):
        output = model(input_ids=ids, attention_mask=mask.long(), decoder_input_ids=shifted, use_cache=False)
    losses = F.cross_entropy(output.logits.flatten(0, 1).float(), labels.flatten(), reduction="none")
    return (-losses.view_as(labels).sum(dim=1)).tolist()


def padded(rows: Sequence[Sequence[int]], padding: int, device: torch.device) -> tuple[Tensor, Tensor]:
    """The ids [batch, length], padded on the right, and a mask that is true for the real ones."""
    ids = pad_sequence([torch.tensor(row) for row in rows], batch_first=True, padding_value=-1).to(device)
    mask = ids >= 0
    return ids.masked_fill(~mask, padding), mask
