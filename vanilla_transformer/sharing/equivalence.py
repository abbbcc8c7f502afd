"""Checking that an export computes what the model does."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from ..changes import changes
from ..errors import UserError
from ..modeling_vanilla_transformer import VanillaTransformerForConditionalGeneration as Model

PROBE_LENGTHS = (9, 300)  # a change may show only in long sentences
TOLERANCE = 2e-3  # in a log-probability; float32 rounding stays far below it


def require(model: Model, runtime: str, **needs: object) -> None:
    """Refuse a shape that the runtime lacks. Both runtimes split d_model among the heads."""
    problem, width = f"{runtime} cannot express this model", model.config.d_model / model.config.num_heads
    for name in ("d_k", "d_v"):
        if (found := getattr(model.config, name)) != width:
            raise UserError(f"{problem}: its {name} is {found}, not d_model / num_heads ({width:g}).")
    for name, needed in needs.items():
        if (found := getattr(model.config, name)) != needed:
            raise UserError(f"{problem}: its {name} is {found}, not {needed}.")


@torch.no_grad()
def check_same_network(
    model: Model, runtime: str, exported: Callable[[Tensor, Tensor], Tensor], banned: list[int]
) -> None:
    """`exported` takes a source and a target, each [1, length], and gives each token's log-probability."""
    generator, config = torch.Generator().manual_seed(0), model.config
    not_words = {config.pad_token_id, config.bos_token_id, config.eos_token_id, *banned}
    words = torch.tensor([token for token in range(config.vocab_size) if token not in not_words])
    for length in PROBE_LENGTHS:
        shape = (2, 1, min(length, config.max_position_embeddings - 1))
        source, target = words[torch.randint(len(words), shape, generator=generator)]
        shifted = model.prepare_decoder_input_ids_from_labels(target)
        logits = model(
            input_ids=source, attention_mask=torch.ones_like(source), decoder_input_ids=shifted
        ).logits
        gap = (token_log_probabilities(logits, target, banned) - exported(source, target)).abs().max().item()
        if not gap <= TOLERANCE:
            raise UserError(
                f"{runtime} cannot express this model: the export's log-probabilities are off by {gap:.3g}. "
                f"What differs from the stock model: {', '.join(changes(model)) or 'nothing in its code'}."
            )


def token_log_probabilities(logits: Tensor, target: Tensor, banned: Sequence[int | None]) -> Tensor:
    logits[..., [token for token in banned if token is not None]] = -torch.inf
    return logits.log_softmax(-1).gather(-1, target[..., None]).flatten()
