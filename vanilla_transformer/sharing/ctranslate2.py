"""A model in CTranslate2's format."""

from copy import deepcopy
from dataclasses import asdict
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor, nn

from ..errors import UserError
from ..inference.engine import EXTRA_LENGTH, default_search
from ..inference.exported_model import INSTALL, ExportConfig, spelt_for_lexicon
from ..inference.model_files import SECTION
from ..inference.pytorch.engine import TorchEngine
from ..inference.pytorch.generation import banned_tokens
from ..modeling_vanilla_transformer import VanillaTransformerForConditionalGeneration as Model
from ..tokenization_vanilla_transformer import VanillaTransformerTokenizer
from .equivalence import check_same_network, require

if TYPE_CHECKING:
    from .lexicon import Lexicon


def save_ctranslate2(
    model: Model,
    tokenizer: VanillaTransformerTokenizer,
    folder: Path,
    quantization: str | None,
    lexicon: "Lexicon | None",
    trained_on: str,
) -> None:
    known = tokenizer.convert_ids_to_tokens(list(range(model.config.vocab_size)))
    tokens = [token or f"<unused{index}>" for index, token in enumerate(known)]
    if lexicon:
        tokens = spelt_for_lexicon(tokens)
        (folder / "vmap.txt").write_bytes(lexicon.as_vmap(tokens).encode())
    config, (beams, alpha) = model.config, default_search(model)
    section = ExportConfig(
        source_language=config.source_language,
        target_language=config.target_language,
        directions=config.directions,
        tagged_targets=config.tagged_targets,
        placeholders=config.placeholders,
        num_beams=beams,
        length_penalty=alpha,
        most_tokens=TorchEngine(model, tokenizer, 1).most_tokens,
        special_tokens=sorted(tokenizer.added_special_ids()),
        max_position_embeddings=_positions(config),
        trained_on=trained_on,
        lexicon_lines=len(lexicon.allowed) if lexicon else 0,
        beyond_lexicon=lexicon.beyond if lexicon else [],
    )
    spec = _to_ctranslate2(model, tokens, quantization)
    spec.config.add_attribute(SECTION, asdict(section))
    spec.save(str(folder))
    if quantization is None:
        _check(model, tokens, folder)
    else:  # check an exact copy, as rounding could hide a real difference
        with TemporaryDirectory(dir=folder) as exact:
            _to_ctranslate2(model, tokens, None).save(exact)
            _check(model, tokens, Path(exact))


def _positions(config: Any) -> int:
    return config.max_position_embeddings + (EXTRA_LENGTH if config.position_encoding == "sinusoidal" else 0)


def _check(model: Model, tokens: list[str], folder: Path) -> None:
    import ctranslate2

    threads = torch.get_num_threads()
    engine = ctranslate2.Translator(str(folder), compute_type="float32", intra_threads=threads)
    torch.set_num_threads(threads)  # CTranslate2 changes the process's setting

    def log_probabilities(*pair: Tensor) -> Tensor:
        source, target = ([tokens[i] for i in ids[0].tolist()] for ids in pair)
        (result,) = engine.score_batch([source], [target], max_input_length=0)
        return torch.tensor(result.log_probs[: len(target)])  # it adds the end token

    check_same_network(model, "CTranslate2", log_probabilities, banned_tokens(model))


def _to_ctranslate2(model: Model, tokens: list[str], quantization: str | None) -> Any:
    """CTranslate2's own converters refuse unknown classes, so fill in its description of a Transformer."""
    try:
        from ctranslate2.specs import Activation, TransformerSpec, model_spec
    except ImportError as error:
        raise UserError(f"This export needs: {INSTALL}") from error
    if quantization is not None and quantization not in model_spec.ACCEPTED_MODEL_TYPES:
        known = ", ".join(model_spec.ACCEPTED_MODEL_TYPES)
        raise UserError(f"The quantization must be one of {known}, not {quantization!r}.")
    require(model, "CTranslate2")
    model, config = deepcopy(model), model.config  # quantising rescales the arrays in place

    depths = (config.encoder_layers, config.decoder_layers)
    activation = Activation.SWISH if config.activation == "swish" else Activation.RELU
    spec = TransformerSpec.from_config(
        depths, config.num_heads, pre_norm=False, activation=activation, alignment_heads=config.num_heads
    )
    positions = torch.arange(_positions(config))
    for target, stack in [(spec.encoder, model.model.encoder), (spec.decoder, model.model.decoder)]:
        target.position_encodings.encodings = stack.positional_encoding.table(positions).float().numpy()
        for layer_spec, layer in zip(target.layer, stack.layers, strict=True):
            _fill_layer(layer_spec, layer)
    spec.encoder.embeddings[0].weight = model.model.encoder.embed_tokens.weight.numpy()
    spec.decoder.embeddings.weight = model.model.decoder.embed_tokens.weight.numpy()
    spec.decoder.projection.weight = model.lm_head.weight.numpy()
    bias = model.lm_head.bias
    spec.decoder.projection.bias = np.zeros(config.vocab_size, np.float32) if bias is None else bias.numpy()
    # The format has no list of banned tokens, so the bias bans them. It must be finite in float16.
    spec.decoder.projection.bias[banned_tokens(model)] = -1e4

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
        linears = [getattr(attention, f"w_{part}") for part in group]
        target.weight = np.concatenate([linear.weight.numpy() for linear in linears])
        if attention.config.attention_bias:
            target.bias = np.concatenate([linear.bias.numpy() for linear in linears])


def _fill_norm(spec: Any, norm: nn.LayerNorm) -> None:
    spec.layer_norm.gamma, spec.layer_norm.beta = norm.weight.numpy(), norm.bias.numpy()
