"""Opening a Marian model, such as one of OPUS-MT's or our own export, as our model.

Marian's network is the paper's, but its position vectors hold all the sines and then all the cosines. So the
weights are renamed, and each of their axes along d_model is reordered. The result is run beside stock Marian,
and refused if the two differ.
"""

import re
from functools import cache
from typing import Any

import torch
from langcodes.registry_parser import parse_registry
from tokenizers import AddedToken, Tokenizer
from torch import Tensor
from transformers import GenerationConfig, MarianConfig, MarianMTModel
from transformers.modeling_utils import load_state_dict

from ..ancestors import with_parent
from ..configuration_vanilla_transformer import VanillaTransformerConfig
from ..data.directions import TAG
from ..data.languages import base_language
from ..errors import UserError
from ..layers import Sinusoids
from ..lineage import summarised, whole_files
from ..modeling_vanilla_transformer import VanillaTransformerForConditionalGeneration as Model
from ..sentencepiece_backend import FILES, SentencePieceBackend
from ..tokenization_vanilla_transformer import SENTENCEPIECE, VanillaTransformerTokenizer
from .engine import BEAMS
from .model_files import ModelFiles
from .provenance import read_card
from .pytorch.generation import generation_config

NAMES = {  # our name for a module, and Marian's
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
SHARED_FIELDS = (
    *("vocab_size", "d_model", "encoder_layers", "decoder_layers", "dropout", "max_position_embeddings"),
    *("pad_token_id", "bos_token_id", "eos_token_id", "decoder_start_token_id"),
)
LANGUAGE_FIELDS = ("source_language", "target_language", "directions", "tagged_targets")  # in our export
ACTIVATIONS = {"relu": "relu", "swish": "swish", "silu": "swish"}
WEIGHTS = (
    "model.safetensors",
    "model.safetensors.index.json",
    "pytorch_model.bin",
    "pytorch_model.bin.index.json",
)
EMBEDDINGS = (  # the names of the one matrix, the most trusted first
    *("model.shared.weight", "model.encoder.embed_tokens.weight", "model.decoder.embed_tokens.weight"),
    "lm_head.weight",
)
HALF_ROUNDING = 2**-8  # the most by which bfloat16 rounds a sine
NOT_INHERITED = (  # fields of a generation config; the tokens' ids come from the model's config
    *("pad_token_id", "bos_token_id", "eos_token_id", "decoder_start_token_id"),
    *("transformers_version", "_from_model_config"),
)
SOURCES_ON_CARD = re.compile(r"(?im)^[-*] \W*source language(?:s|\(s\))?\W*:\W*(.+)")
MOST_DIRECTIONS = 10_000  # a model with more is taken to read any language
TOLERANCE = 1e-4  # in a log-probability


def load_marian(
    files: ModelFiles, model_class: Any, attention: str | None
) -> tuple[Model, VanillaTransformerTokenizer]:
    """The model, in float32, and its tokenizer."""
    settings = files.json("config.json") or {}
    if not any(map(files.find, WEIGHTS)) and files.find("onnx/encoder_model.onnx"):
        raise UserError(f"{files.name} is an ONNX export. Give the model that it was exported from.")
    theirs = _read_config(files, settings)
    tokenizer = _read_tokenizer(files, theirs)
    marian = _read_weights(files, theirs)
    biases = [weight for name, weight in marian.named_parameters() if name.endswith("_proj.bias")]
    with files.reading("config.json"):
        config = model_class.config_class(
            **{name: getattr(theirs, name) for name in SHARED_FIELDS},
            d_ff=theirs.encoder_ffn_dim,
            num_heads=theirs.encoder_attention_heads,
            activation=ACTIVATIONS[theirs.activation_function],
            attention_bias=any(bias.any() for bias in biases),
            output_bias=bool(marian.final_logits_bias.any()),
            placeholders=settings.get("placeholders") or [],
            **languages(files),
            name_or_path=files.name,
        )
    model = _convert(marian, config)
    _check(model, marian, files.name)
    if model_class is not Model:  # whatever it adds keeps its initial weights
        weights, model = model.state_dict(), model_class(config).eval()
        if unused := model.load_state_dict(weights, strict=False).unexpected_keys:
            raise UserError(f"{model_class.__name__} has no place for {unused[0]} of {files.name}.")
    if attention:
        model.set_attn_implementation(attention)
    model.generation_config = _read_search(files, config, tokenizer)
    model.lineage = summarised(with_parent(files.name, files.find, settings.get("lineage"), whole_files))
    return model, tokenizer


def marian_name(name: str) -> str:
    """Marian's name for one of our parameters."""
    for ours, theirs in NAMES.items():
        name = name.replace(ours, theirs)
    return "final_logits_bias" if name == "lm_head.bias" else name


def reordered(name: str, weight: Tensor, order: Tensor) -> Tensor:
    """One of our parameters, with its axis along d_model in another order."""
    if name.endswith(("w_o.weight", "w_2.weight")):
        return weight[order]  # these write d_model
    if name.endswith(("w_q.bias", "w_k.bias", "w_v.bias", "w_1.bias", "lm_head.bias")):
        return weight  # these have no such axis
    return weight[..., order]  # the rest read it or lie along it


def sines_first(d_model: int) -> Tensor:
    """0, 2, 4, …, 1, 3, 5, …: our hidden dimensions in Marian's order."""
    return torch.arange(d_model).view(-1, 2).T.flatten()


def languages(files: ModelFiles) -> dict[str, Any]:
    """The config's language fields: as our export records them, or from OPUS-MT's tokenizer and card."""
    settings = files.json("config.json") or {}
    if "tagged_targets" in settings or any(map(settings.get, LANGUAGE_FIELDS)):
        return {name: settings.get(name) for name in LANGUAGE_FIELDS}
    named = files.json("tokenizer_config.json") or {}
    source, target = (str(named.get(key) or "") for key in ("source_lang", "target_lang"))
    card = read_card(files)
    if not (source or target) and (pair := re.search(r"opus-mt-(?:tc-\w+-)?(\w+)-(\w+)\b(?!-)", card.text)):
        source, target = pair.groups()
    added = [each["content"] for each in (files.json("tokenizer.json") or {}).get("added_tokens", [])]
    tokens = dict.fromkeys([*(files.json("vocab.json") or {}), *added])
    tags = [found[1] for token in tokens if (found := TAG.fullmatch(token))]
    targets = sorted(tags) if len(tags) > 1 else [target if _is_one_language(target) else ""]
    sources = [source]
    if not _is_one_language(source):  # a family, such as roa or ROMANCE
        listed = SOURCES_ON_CARD.search(card.text)
        sources = list(dict.fromkeys(re.findall(r"[\w-]+", listed[1]))) if listed else []
        if not 0 < len(sources) * len(targets) <= MOST_DIRECTIONS or not any(map(_is_one_language, sources)):
            sources = [""]
    directions = [[a, b] for a in sources for b in targets if a != b]
    return {
        "source_language": (sources[0] or None) if len(sources) == 1 else None,
        "target_language": (targets[0] or None) if len(targets) == 1 else None,
        "directions": directions if len(directions) > 1 else None,
        "tagged_targets": targets if len(tags) > 1 else None,
    }


def _is_one_language(code: str) -> bool:
    return base_language(code) not in {"", *_families()}


@cache
def _families() -> set[str]:
    """The codes of groups of languages, such as `roa` and `mul`."""
    return {entry["Subtag"] for entry in parse_registry() if entry.get("Scope") in ("collection", "special")}


def _read_config(files: ModelFiles, settings: dict[str, Any]) -> MarianConfig:
    """Refuse by name whatever our model cannot represent."""
    with files.reading("config.json"):
        # Only the shape's own fields: others can name a file to unpickle, or a kernel to download.
        config = MarianConfig(
            **{name: settings[name] for name in MarianConfig.__annotations__ if name in settings}
        )
    allowed: dict[str, Any] = {
        "activation_function": list(ACTIVATIONS),
        "scale_embedding": [True],
        "share_encoder_decoder_embeddings": [True],
        "tie_word_embeddings": [True],
        "static_position_embeddings": [True],
        "normalize_before": [False],
        "normalize_embedding": [False],
        "add_final_layer_norm": [False],
        "decoder_ffn_dim": [config.encoder_ffn_dim],
        "decoder_attention_heads": [config.encoder_attention_heads],
    }
    for name, values in allowed.items():
        if (value := getattr(config, name, settings.get(name, values[0]))) not in values:
            raise _cannot_represent(files, f"its {name} is {value}, not {' or '.join(map(str, values))}")
    if not isinstance(config.eos_token_id, int):
        raise _cannot_represent(files, f"its eos_token_id is {config.eos_token_id}, not one token's")
    return config


def _read_tokenizer(files: ModelFiles, config: MarianConfig) -> VanillaTransformerTokenizer:
    settings = files.json("tokenizer_config.json") or {}
    if settings.get("separate_vocabs") or settings.get("sp_model_kwargs"):
        option = "separate_vocabs" if settings.get("separate_vocabs") else "sp_model_kwargs"
        raise _cannot_represent(files, f"its tokenizer has {option}")
    with files.reading("tokenizer_config.json"):
        length = min(int(settings.get("model_max_length") or 512), config.max_position_embeddings)
    if files.find("vocab.json") or not files.find("tokenizer.json"):
        tokenizer = _sentencepiece_tokenizer(files, settings, length)
    else:
        tokenizer = _exported_tokenizer(files, settings, length)
    if len(tokenizer) > config.vocab_size:
        sizes = f"it has {len(tokenizer):,} tokens, and the weights {config.vocab_size:,}"
        raise UserError(f"The tokenizer in {files.name} is not this model's: {sizes}.")
    for name in ("eos_token_id", "pad_token_id"):
        if getattr(tokenizer, name) != getattr(config, name):
            raise UserError(f"config.json in {files.name} has another {name} than its tokenizer.")
    if config.decoder_start_token_id not in range(len(tokenizer)):
        raise UserError(f"config.json in {files.name} has a decoder_start_token_id that is no token's.")
    return tokenizer


def _sentencepiece_tokenizer(
    files: ModelFiles, settings: dict[str, Any], length: int
) -> VanillaTransformerTokenizer:
    files.require("vocab.json")
    ids, sides = files.json("vocab.json") or {}, [files.require(name).read_bytes() for name in FILES]
    with files.reading("vocab.json, source.spm or target.spm"):
        # A token that Marian's own vocabulary listed twice leaves a gap among the ids.
        by_id = {index: token for token, index in ids.items()}
        if len(by_id) < len(ids) or not 0 <= min(by_id) <= max(by_id) < 2 * len(ids):
            raise ValueError("the ids are not those of a vocabulary")
        tokens = [by_id.get(index, f"<unused{index}>") for index in range(max(by_id) + 1)]
        backend = SentencePieceBackend.from_vocabulary(tokens, sides)
    tokenizer: Any = VanillaTransformerTokenizer(
        SENTENCEPIECE, tokenizer_object=backend, model_max_length=length
    )
    with files.reading("tokenizer_config.json"):
        added = {int(index): token for index, token in settings.get("added_tokens_decoder", {}).items()}
        for index, token in sorted(added.items()):
            if token["content"] not in tokenizer.all_special_tokens:
                # Added to the vocabulary alone, so that SentencePiece's own pieces stay as they are.
                imitation = tokenizer.backend_tokenizer.imitation
                imitation.add_tokens([AddedToken(token["content"], special=bool(token.get("special")))])
            if tokenizer.convert_tokens_to_ids(token["content"]) != index:
                raise ValueError(f"its added token {token['content']} cannot have the id {index}")
    return tokenizer


def _exported_tokenizer(
    files: ModelFiles, settings: dict[str, Any], length: int
) -> VanillaTransformerTokenizer:
    """The tokenizer of a model that we trained, as `export --to marian` saved it."""
    with files.reading("tokenizer.json"):
        backend = Tokenizer.from_file(str(files.require("tokenizer.json")))
    name = type(backend.model).__name__
    if name not in ("BPE", "WordLevel") or backend.id_to_token(3) != "</s>":
        raise _cannot_represent(files, "its tokenizer is neither OPUS-MT's, with a vocab.json, nor ours")
    kind = "word" if name == "WordLevel" else "bpe" if backend.model.byte_fallback else "byte-bpe"
    extra = settings.get("additional_special_tokens") or []
    return VanillaTransformerTokenizer(
        kind, tokenizer_object=backend, model_max_length=length, extra_special_tokens=extra
    )


def _read_search(files: ModelFiles, config: Any, tokenizer: VanillaTransformerTokenizer) -> GenerationConfig:
    """Marian's generation config, which older folders have in config.json. Our own bans are added to it."""
    file = "generation_config.json" if files.find("generation_config.json") else "config.json"
    settings = files.json(file) or {}
    with files.reading(file):
        theirs = {name: settings[name] for name in vars(GenerationConfig()) if settings.get(name) is not None}
        beams, alpha = int(theirs.pop("num_beams", BEAMS)), float(theirs.pop("length_penalty", 1.0))
        theirs = {name: x for name, x in theirs.items() if name not in NOT_INHERITED}
        if "forced_eos_token_id" in theirs:  # some conversions left it at 0, whatever the end token
            theirs["forced_eos_token_id"] = config.eos_token_id
        tokens, words = {*range(len(tokenizer))}, theirs.pop("bad_words_ids", [])
        banned = {*theirs.pop("suppress_tokens", []), *(word[0] for word in words if len(word) == 1)}
        banned = (banned & tokens) - {config.eos_token_id}
        if phrases := [word for word in words if len(word) > 1]:
            theirs["bad_words_ids"] = phrases
        if banned <= {config.impossible_token_id} and not phrases:  # the model itself leaves that token out
            theirs.pop("renormalize_logits", None)
        theirs["suppress_tokens"] = [*banned, *range(len(tokenizer), config.vocab_size)]
        return generation_config(config, tokenizer, beams, alpha, tokenizer.model_max_length, theirs)


def _read_weights(files: ModelFiles, config: MarianConfig) -> MarianMTModel:
    if (file := next(filter(files.find, WEIGHTS), None)) is None:
        raise UserError(f"The model {files.name} has no model.safetensors or pytorch_model.bin.")
    with files.reading(file), torch.random.fork_rng([]):
        shards = set((files.json(file) or {})["weight_map"].values()) if file.endswith(".json") else [file]
        weights: dict[str, Tensor] = {}
        for shard in shards:
            weights |= load_state_dict(str(files.require(shard)), weights_only=True)
        loaded: Any = MarianMTModel.from_pretrained(
            None,
            config=config,
            state_dict=_without_conversion_faults(weights, config),
            generation_config=GenerationConfig(),
            dtype=torch.float32,
            ignore_mismatched_sizes=True,  # they are reported below
            output_loading_info=True,
        )
    marian, report = loaded
    problems = {
        "missing_keys": "lacks {}",
        "mismatched_keys": "has another shape of {} than config.json gives",
        "unexpected_keys": "holds {}, for which our model has no place",
    }
    for key, problem in problems.items():
        if names := sorted(name if isinstance(name, str) else name[0] for name in report[key]):
            raise UserError(f"{file} in {files.name} {problem.format(names[0])}.")
    return marian


def _without_conversion_faults(weights: dict[str, Tensor], config: MarianConfig) -> dict[str, Tensor]:
    """Transformers' converter left some models a random `lm_head.weight`, and rounded their sinusoids."""
    weights = {
        x if x.startswith(("model.", "lm_head.", "final_")) else f"model.{x}": w for x, w in weights.items()
    }
    if copies := [weights.pop(name) for name in EMBEDDINGS if name in weights]:
        weights[EMBEDDINGS[0]] = copies[0]
    for name in [name for name in weights if name.endswith(".embed_positions.weight")]:
        exact = Sinusoids(config.d_model)(torch.arange(len(weights[name])))[:, sines_first(config.d_model)]
        if weights[name].shape == exact.shape and (weights[name] - exact).abs().max() <= HALF_ROUNDING:
            del weights[name]
    return weights


def _convert(marian: MarianMTModel, config: VanillaTransformerConfig) -> Model:
    with torch.device("meta"):  # drawing initial weights would take longer than all the rest
        model = Model(config)
    theirs, order = marian.state_dict(), sines_first(config.d_model).argsort()
    for name, empty in list(model.named_parameters()):
        weight = reordered(name, theirs[marian_name(name)].view_as(empty), order)
        torch.utils.swap_tensors(empty, torch.nn.Parameter(weight.clone()))  # tied names still share it
    return model.eval()


@torch.no_grad()
def _check(model: Model, marian: MarianMTModel, name: str) -> None:
    config, random = model.config, torch.Generator().manual_seed(0)
    shape = (2, 1, min(8, config.max_position_embeddings))
    source, target = torch.randint(config.vocab_size, shape, generator=random)
    source[0, -1], target[0, 0] = config.eos_token_id, config.decoder_start_token_id
    possible = torch.ones(config.vocab_size, dtype=torch.bool)
    if config.impossible_token_id is not None:
        possible[config.impossible_token_id] = False
    ours, theirs = (
        each(source, decoder_input_ids=target).logits[..., possible].log_softmax(-1)
        for each in (model, marian)
    )
    if not torch.allclose(ours, theirs, atol=TOLERANCE, rtol=TOLERANCE):  # rounding grows with the magnitude
        gap = (ours - theirs).abs().max().item()
        raise UserError(
            f"{name} cannot be opened: its log-probabilities differ from stock Marian's by {gap:.3g}."
        )


def _cannot_represent(files: ModelFiles, reason: str) -> UserError:
    return UserError(f"{files.name} is a Marian model that this package cannot represent: {reason}.")
