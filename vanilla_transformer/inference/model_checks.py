"""Checking a saved model's files against each other, before anything large is built."""

import logging
from pathlib import Path
from typing import Any

import torch
from safetensors import safe_open
from transformers import GenerationConfig, PreTrainedConfig

from ..errors import UserError
from ..sentencepiece_backend import FILES as SENTENCEPIECE_FILES
from ..tokenization_vanilla_transformer import SENTENCEPIECE, VanillaTransformerTokenizer
from .model_files import ModelFiles, vocabulary_digest
from .search_settings import check_values

logger = logging.getLogger(__name__)
PADDING_ROWS = 128  # a model may have this many more rows than tokens, to reach a round number


def _weight_shapes(files: ModelFiles) -> dict[str, tuple[int, ...]]:
    """Read from the files' headers, without loading the weights."""
    shards = ["model.safetensors"]
    if not files.find(shards[0]) and (index := files.json("model.safetensors.index.json")):
        with files.reading("model.safetensors.index.json"):
            shards = sorted(set(index["weight_map"].values()))
    shapes: dict[str, tuple[int, ...]] = {}
    for file in shards:
        with files.reading(file), safe_open(files.require(file), "pt") as weights:
            names = weights.keys()
            shapes |= {name: tuple(weights.get_slice(name).get_shape()) for name in names}
    return shapes


def check_weights(files: ModelFiles, model_class: type, config: Any) -> None:
    saved = {name.removeprefix("model."): shape for name, shape in _weight_shapes(files).items()}
    problem = f"config.json in {files.name} does not fit model.safetensors"
    if config.encoder_layers + config.decoder_layers > len(saved):  # building them would be slow
        raise UserError(f"{problem}: it has more layers than there are weights.")
    with files.reading("config.json"), torch.device("meta"):
        state = model_class(config).state_dict(keep_vars=True)
    wanted = {name.removeprefix("model."): tensor for name, tensor in state.items()}
    # Tied weights are saved under one of their names.
    supplied = {id(tensor) for name, tensor in wanted.items() if name in saved}
    for name, tensor in wanted.items():
        if id(tensor) not in supplied:
            raise UserError(f"{problem}, which lacks weights, such as {name}.")
        if name in saved and saved[name] != tensor.shape:
            raise UserError(f"{problem}: {name} is {[*saved[name]]} there, and {[*tensor.shape]} by it.")
    if unused := sorted(saved.keys() - wanted.keys()):
        raise UserError(f"{problem}: {model_class.__name__} has no place for {unused[0]}.")


def check_generation_config(files: ModelFiles, config: PreTrainedConfig) -> None:
    """Transformers would take a damaged one for a missing one, and say nothing."""
    file = "generation_config.json"
    if (settings := files.json(file)) is None:
        logger.warning("%s has no %s, so the search has the paper's settings.", files.name, file)
        return
    with files.reading(file):
        check_values(GenerationConfig.from_dict(settings), config.vocab_size)


def load_tokenizer(
    files: ModelFiles, config: PreTrainedConfig, digest: str | None
) -> VanillaTransformerTokenizer:
    """The tokenizer, unless it is another model's. Without a `digest`, only its size can show that."""
    kind = (files.json("tokenizer_config.json") or {}).get("kind")
    for file in ("tokenizer.json", *(SENTENCEPIECE_FILES if kind == SENTENCEPIECE else ())):
        files.require(file)
    with files.reading("tokenizer.json or tokenizer_config.json"):
        tokenizer = VanillaTransformerTokenizer.from_pretrained(files.name, **files.options)
        if not tokenizer.model_max_length >= 2:
            raise ValueError("model_max_length must be at least 2")
    problem = f"tokenizer.json in {files.name} is not this model's"
    sizes = f"it has {len(tokenizer):,} tokens, and the weights {config.vocab_size:,}"
    spare = config.vocab_size - len(tokenizer)
    if spare < 0 or (spare and not digest and Path(files.name, "run.json").is_file()):
        raise UserError(f"{problem}: {sizes}.")
    if digest and digest != vocabulary_digest(tokenizer):
        raise UserError(f"{problem}: its vocabulary is not the one that config.json records.")
    if spare >= PADDING_ROWS:
        logger.warning("Perhaps %s: %s.", problem, sizes)
    if config.eos_token_id != tokenizer.eos_token_id and not isinstance(config.eos_token_id, list):
        raise UserError(f"config.json in {files.name} has another eos_token_id than its tokenizer.")
    if (config.decoder_start_token_id or 0) not in range(config.vocab_size):
        raise UserError(f"config.json in {files.name} has a decoder_start_token_id that is no token's.")
    return tokenizer
