"""Writing a model for runtimes that do not know our code: stock Marian and CTranslate2."""

import copy
from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch
from torch import nn
from transformers import MarianConfig, MarianMTModel, TokenizersBackend

from ..errors import UserError
from ..inference.loading import load_model
from ..inference.search import EXTRA_LENGTH
from ..modeling_vanilla_transformer import VanillaTransformerForConditionalGeneration as Model
from ..tokenization_vanilla_transformer import VanillaTransformerTokenizer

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


def export(
    model: str, to: Literal["marian", "ctranslate2"], output: Path, quantization: str | None = None
) -> None:
    """Write a folder or Hub id, with its tokenizer, to `output`, which must be new or empty."""
    if to not in ("marian", "ctranslate2"):
        raise UserError(f"A model can be exported to marian or ctranslate2, not {to!r}.")
    if quantization is not None and to != "ctranslate2":
        raise UserError("Only the ctranslate2 export can be quantised.")
    if output.exists() and (not output.is_dir() or any(output.iterdir())):
        raise UserError(f"{output} already exists. Export to a new or empty folder.")
    network, tokenizer = load_model(model)
    network.requires_grad_(False)
    if to == "marian":
        save = to_marian(network).save_pretrained
    else:
        save = _to_ctranslate2(network, tokenizer, quantization).save
    try:
        output.mkdir(parents=True, exist_ok=True)
        save(str(output))
        _stock_tokenizer(tokenizer).save_pretrained(output)
    except OSError as error:
        raise UserError(f"Cannot write to {output}: {error}") from error


def _stock_tokenizer(tokenizer: VanillaTransformerTokenizer) -> TokenizersBackend:
    settings = ("model_max_length", "model_input_names", "split_special_tokens", "extra_special_tokens")
    return TokenizersBackend(
        tokenizer_object=tokenizer.backend_tokenizer,
        clean_up_tokenization_spaces=False,
        **tokenizer.special_tokens_map,
        **{name: getattr(tokenizer, name) for name in settings},
    )


def _require(model: Model, runtime: str, **needs: object) -> None:
    """Refuse a model that the runtime would compute wrongly. Both runtimes split d_model among the heads."""
    problem, width = f"{runtime} cannot express this model", model.config.d_model / model.config.num_heads
    for name in ("d_k", "d_v"):
        if (found := getattr(model.config, name)) != width:
            raise UserError(f"{problem}: its {name} is {found}, not d_model / num_heads ({width:g}).")
    for name, needed in needs.items():
        if (found := getattr(model.config, name)) != needed:
            raise UserError(f"{problem}: its {name} is {found}, not {needed}.")


def to_marian(model: Model) -> MarianMTModel:
    """Marian is the same network, except that its position vectors hold all sines and then all cosines.

    So every axis that runs along d_model is reordered the same way, which leaves the logits unchanged.
    """
    config = model.config
    _require(model, "Marian", position_encoding="sinusoidal", layer_norm_eps=1e-5, tie_word_embeddings=True)
    shared = """vocab_size d_model encoder_layers decoder_layers dropout max_position_embeddings
        pad_token_id bos_token_id eos_token_id decoder_start_token_id"""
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


def _to_ctranslate2(model: Model, tokenizer: VanillaTransformerTokenizer, quantization: str | None) -> Any:
    """CTranslate2's own converters refuse unknown classes, so fill in its description of a Transformer."""
    try:
        from ctranslate2.specs import TransformerSpec, model_spec
    except ImportError as error:
        raise UserError("This export needs: pip install 'vanilla-transformer[ctranslate2]'") from error
    if quantization is not None and quantization not in model_spec.ACCEPTED_MODEL_TYPES:
        known = ", ".join(model_spec.ACCEPTED_MODEL_TYPES)
        raise UserError(f"The quantization must be one of {known}, not {quantization!r}.")
    config = model.config
    _require(model, "CTranslate2")

    depths = (config.encoder_layers, config.decoder_layers)
    spec = TransformerSpec.from_config(depths, config.num_heads, pre_norm=False)
    spare = EXTRA_LENGTH if config.position_encoding == "sinusoidal" else 0
    positions = torch.arange(config.max_position_embeddings + spare)
    for target, stack in [(spec.encoder, model.model.encoder), (spec.decoder, model.model.decoder)]:
        target.position_encodings.encodings = stack.positional_encoding.table(positions).float().numpy()
        for layer_spec, layer in zip(target.layer, stack.layers, strict=True):
            _fill_layer(layer_spec, layer)
    spec.encoder.embeddings[0].weight = model.model.encoder.embed_tokens.weight.numpy()
    spec.decoder.embeddings.weight = model.model.decoder.embed_tokens.weight.numpy()
    spec.decoder.projection.weight = model.lm_head.weight.numpy()
    # The format has no list of banned tokens, so a bias bans them. It must be finite in float16.
    spec.decoder.projection.bias = np.zeros(config.vocab_size, np.float32)
    spec.decoder.projection.bias[model.generation_config.suppress_tokens or []] = -1e4

    known_tokens = tokenizer.convert_ids_to_tokens(list(range(config.vocab_size)))
    tokens = [token or f"<unused{index}>" for index, token in enumerate(known_tokens)]
    spec.register_source_vocabulary(tokens)
    spec.register_target_vocabulary(tokens)
    spec.config.decoder_start_token = tokens[config.decoder_start_token_id or 0]
    spec.config.layer_norm_epsilon = config.layer_norm_eps
    spec.validate()
    spec.optimize(quantization)
    return spec


def _fill_layer(spec: Any, layer: Any) -> None:
    _fill_attention(spec.self_attention, layer.self_attention, ["qkv", "o"])
    _fill_norm(spec.self_attention, layer.self_attention_norm.norm)
    if hasattr(layer, "cross_attention"):
        _fill_attention(spec.attention, layer.cross_attention, ["q", "kv", "o"])
        _fill_norm(spec.attention, layer.cross_attention_norm.norm)
    feed_forward = layer.feed_forward
    for target, linear in [(spec.ffn.linear_0, feed_forward.w_1), (spec.ffn.linear_1, feed_forward.w_2)]:
        target.weight, target.bias = linear.weight.numpy(), linear.bias.numpy()
    _fill_norm(spec.ffn, layer.feed_forward_norm.norm)


def _fill_attention(spec: Any, attention: Any, groups: list[str]) -> None:
    """CTranslate2 stacks the projections that read the same input."""
    for target, group in zip(spec.linear, groups, strict=True):
        target.weight = np.concatenate([getattr(attention, f"w_{part}").weight.numpy() for part in group])


def _fill_norm(spec: Any, norm: nn.LayerNorm) -> None:
    spec.layer_norm.gamma, spec.layer_norm.beta = norm.weight.numpy(), norm.bias.numpy()
