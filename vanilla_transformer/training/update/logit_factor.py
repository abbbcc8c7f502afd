"""Small first embeddings give small logits. A larger gain in the decoder's last norm makes up for that."""

import logging

import torch
from torch import Tensor

from ...data.tokens import Pair
from ...modeling_vanilla_transformer import VanillaTransformerForConditionalGeneration as Model

logger = logging.getLogger(__name__)


@torch.no_grad()
def scale_logits(model: Model, factor: float, pair: Pair) -> None:
    """A changed model may end in any norm, so the gain is found by trying each vector on `pair`."""
    if factor == 1:
        return
    source, labels = (torch.tensor([ids.tolist()], device=model.device) for ids in pair)

    def logits() -> Tensor:
        model.eval()
        output = model(input_ids=source, attention_mask=torch.ones_like(source), labels=labels)
        model.train()
        return output.logits

    wanted = factor * logits()
    for weight in reversed([weight for weight in model.parameters() if weight.ndim < 2]):
        before = weight.clone()
        weight.mul_(factor)
        if (logits() - wanted).norm() <= 1e-3 * wanted.norm():
            return
        weight.copy_(before)
    logger.warning(
        f"No gain in {type(model).__name__} scales its logits, so `logit_factor` does nothing. "
        "Set it to 1 in any run that you compare with this one."
    )
