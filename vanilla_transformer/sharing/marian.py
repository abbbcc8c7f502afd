"""A model as a stock `MarianMTModel`."""

import copy
from pathlib import Path

import torch
from torch import Tensor
from transformers import MarianConfig, MarianMTModel

from ..modeling_vanilla_transformer import VanillaTransformerForConditionalGeneration as Model
from .equivalence import check_same_network, require, token_log_probabilities

MARIAN_NAMES = {
    "self_attention_norm.norm": "self_attn_layer_norm",
    "cross_attention_norm.norm": "encoder_attn_layer_norm",
    "feed_forward_norm.norm": "final_layer_norm",
    "self_attention": "self_attn",
    "cross_attention": "encoder_attn",
    "feed_forward.w_1": "fc1",
    "feed_forward.w_2": "fc2",
    "w_q": "q_proj",
    "w_k": "k_proj",
    "w_v": "v_proj",
    "w_o": "out_proj",
}


def save_marian(model: Model, folder: Path) -> None:
    marian = to_marian(model).eval()

    def log_probabilities(source: Tensor, target: Tensor) -> Tensor:
        shifted = marian.prepare_decoder_input_ids_from_labels(target)
        return token_log_probabilities(marian(source, decoder_input_ids=shifted).logits, target)

    check_same_network(model, "Marian", log_probabilities, banned=[])
    marian.save_pretrained(folder)


def to_marian(model: Model) -> MarianMTModel:
    """Marian is the same network, except that its position vectors hold all sines and then all cosines.

    So every axis that runs along d_model is reordered the same way, which leaves the logits unchanged.
    """
    config = model.config
    require(model, "Marian", position_encoding="sinusoidal", layer_norm_eps=1e-5, tie_word_embeddings=True)
    shared = """vocab_size d_model encoder_layers decoder_layers dropout max_position_embeddings
        pad_token_id bos_token_id eos_token_id decoder_start_token_id
        source_language target_language directions tagged_targets placeholders"""
    marian = MarianMTModel(
        MarianConfig(
            encoder_ffn_dim=config.d_ff,
            decoder_ffn_dim=config.d_ff,
            encoder_attention_heads=config.num_heads,
            decoder_attention_heads=config.num_heads,
            activation_function="relu",
            scale_embedding=True,
            forced_eos_token_id=None,
            **{name: getattr(config, name) for name in shared.split()},
        )
    ).requires_grad_(False)  # its attention and logit biases start at zero, and stay there
    marian.generation_config = copy.deepcopy(model.generation_config)
    if marian.generation_config.max_length:
        marian.generation_config.max_length = min(
            marian.generation_config.max_length, config.max_position_embeddings
        )

    order = torch.arange(config.d_model).view(-1, 2).T.flatten()  # 0, 2, 4, …, 1, 3, 5, …
    for name, parameter in model.named_parameters():
        weight = parameter.data
        if name.endswith(("w_o.weight", "w_2.weight")):
            weight = weight[order]  # these write d_model
        elif not name.endswith("w_1.bias"):
            weight = weight[..., order]  # the rest read it or lie along it
        for ours, theirs in MARIAN_NAMES.items():
            name = name.replace(ours, theirs)
        marian.get_parameter(name).copy_(weight)
    return marian
