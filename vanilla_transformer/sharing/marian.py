"""A model as a stock `MarianMTModel`."""

import copy
from pathlib import Path

from torch import Tensor
from transformers import MarianConfig, MarianMTModel

from ..inference.marian import LANGUAGE_FIELDS, SHARED_FIELDS, marian_name, reordered, sines_first
from ..modeling_vanilla_transformer import VanillaTransformerForConditionalGeneration as Model
from .equivalence import check_same_network, require, token_log_probabilities


def save_marian(model: Model, folder: Path) -> None:
    marian = to_marian(model).eval()

    def log_probabilities(source: Tensor, target: Tensor) -> Tensor:
        shifted = marian.prepare_decoder_input_ids_from_labels(target)
        logits = marian(source, decoder_input_ids=shifted).logits
        return token_log_probabilities(logits, target, [model.config.impossible_token_id])

    check_same_network(model, "Marian", log_probabilities, banned=[])
    marian.save_pretrained(folder)


def to_marian(model: Model) -> MarianMTModel:
    """The same network, with its hidden dimensions in Marian's order."""
    config = model.config
    require(model, "Marian", position_encoding="sinusoidal", layer_norm_eps=1e-5, tie_word_embeddings=True)
    marian = MarianMTModel(
        MarianConfig(
            encoder_ffn_dim=config.d_ff,
            decoder_ffn_dim=config.d_ff,
            encoder_attention_heads=config.num_heads,
            decoder_attention_heads=config.num_heads,
            activation_function=config.activation,
            scale_embedding=True,
            forced_eos_token_id=None,
            **{name: getattr(config, name) for name in (*SHARED_FIELDS, *LANGUAGE_FIELDS, "placeholders")},
        )
    ).requires_grad_(False)  # the biases that our model may lack start at zero
    marian.config.lineage = model.lineage
    marian.generation_config = copy.deepcopy(model.generation_config)
    if config.impossible_token_id is not None:  # Marian bans it only after the softmax
        marian.generation_config.renormalize_logits = True
    if marian.generation_config.max_length:
        marian.generation_config.max_length = min(
            marian.generation_config.max_length, config.max_position_embeddings
        )

    theirs, order = marian.state_dict(), sines_first(config.d_model)
    for name, parameter in model.named_parameters():
        if marian_name(name) not in theirs:
            raise AttributeError(f"Marian has no {name}")
        theirs[marian_name(name)].copy_(reordered(name, parameter.data, order))
    return marian
