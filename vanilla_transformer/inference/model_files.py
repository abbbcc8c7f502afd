"""A saved model's files, each read and checked against the others before anything large is built."""

import json
import logging
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

import torch
import xxhash
from safetensors import safe_open
from transformers import GenerationConfig, PreTrainedConfig
from transformers.utils import cached_file

from ..errors import UserError
from ..runtime.files import check_utf8
from ..tokenization_vanilla_transformer import VanillaTransformerTokenizer
from .reading import brief, read_json, reading

logger = logging.getLogger(__name__)
HUB_OPTIONS = ("cache_dir", "force_download", "local_files_only", "proxies", "revision", "subfolder", "token")
PADDING_ROWS = 128  # a model may have this many more rows than tokens, to reach a round number


class ModelFiles:
    """A folder, or a repository on the Hub."""

    def __init__(self, name: str | Path, options: dict[str, Any]) -> None:
        self.name = str(name)
        check_utf8(self.name, "The model's path")
        self.options = {key: value for key, value in options.items() if key in HUB_OPTIONS}

    def find(self, file: str) -> Path | None:
        if Path(self.name).exists():
            path = Path(self.name, self.options.get("subfolder", ""), file)
            return path if path.is_file() else None
        try:
            found = cached_file(self.name, file, _raise_exceptions_for_missing_entries=False, **self.options)
        except (OSError, ValueError) as error:
            raise UserError(
                f"The model {self.name} is not a folder here, and the Hub did not supply it: {brief(error)}"
            ) from error
        return Path(found) if found else None

    def json(self, file: str) -> dict[str, Any] | None:
        if (path := self.find(file)) is None:
            return None
        with self.reading(file):
            return read_json(path)

    def reading(self, file: str) -> AbstractContextManager[None]:
        return reading(self.name, file)

    def weight_shapes(self) -> dict[str, tuple[int, ...]]:
        """From the headers alone."""
        files = ["model.safetensors"]
        if not self.find(files[0]) and (index := self.json("model.safetensors.index.json")):
            with self.reading("model.safetensors.index.json"):
                files = sorted(set(index["weight_map"].values()))
        shapes: dict[str, tuple[int, ...]] = {}
        for file in files:
            if (path := self.find(file)) is None:
                raise UserError(f"The model {self.name} has no {file}.")
            with self.reading(file), safe_open(path, "pt") as weights:
                names = weights.keys()
                shapes |= {name: tuple(weights.get_slice(name).get_shape()) for name in names}
        return shapes

    def check_weights(self, model_class: type, config: Any) -> None:
        saved = {name.removeprefix("model."): shape for name, shape in self.weight_shapes().items()}
        problem = f"config.json in {self.name} does not fit model.safetensors"
        if config.encoder_layers + config.decoder_layers > len(saved):  # even empty, they take long to build
            raise UserError(f"{problem}: it has more layers than there are weights.")
        with self.reading("config.json"), torch.device("meta"):
            state = model_class(config).state_dict(keep_vars=True)
        wanted = {name.removeprefix("model."): tensor for name, tensor in state.items()}
        supplied = {
            id(tensor) for name, tensor in wanted.items() if name in saved
        }  # tied ones are saved once
        for name, tensor in wanted.items():
            if id(tensor) not in supplied:
                raise UserError(f"{problem}, which lacks weights, such as {name}.")
            if name in saved and saved[name] != tensor.shape:
                raise UserError(f"{problem}: {name} is {[*saved[name]]} there, and {[*tensor.shape]} by it.")
        if unused := sorted(saved.keys() - wanted.keys()):
            raise UserError(f"{problem}: {model_class.__name__} has no place for {unused[0]}.")

    def check_generation_config(self, config: PreTrainedConfig) -> None:
        """Transformers would take a damaged one for a missing one, and say nothing."""
        file = "generation_config.json"
        if (settings := self.json(file)) is None:
            logger.warning("%s has no %s, so the search has the paper's settings.", self.name, file)
            return
        with self.reading(file):
            search = GenerationConfig.from_dict(settings)
            if not isinstance(search.num_beams, int | None):
                raise ValueError("num_beams must be a whole number")
            if not isinstance(search.length_penalty, int | float | None):
                raise ValueError("length_penalty must be a number")
            if not all(token in range(config.vocab_size) for token in search.suppress_tokens or []):
                raise ValueError("suppress_tokens must be ids in the vocabulary")

    def tokenizer(self, config: PreTrainedConfig, digest: str | None) -> VanillaTransformerTokenizer:
        """The tokenizer, unless it is another model's. Without a `digest`, only its size can show that."""
        self.json("tokenizer_config.json")
        if not self.find("tokenizer.json"):
            raise UserError(f"The model {self.name} has no tokenizer.json.")
        with self.reading("tokenizer.json or tokenizer_config.json"):
            tokenizer = VanillaTransformerTokenizer.from_pretrained(self.name, **self.options)
            if not tokenizer.model_max_length >= 2:
                raise ValueError("model_max_length must be at least 2")
        problem = f"tokenizer.json in {self.name} is not this model's"
        sizes = f"it has {len(tokenizer):,} tokens, and the weights {config.vocab_size:,}"
        spare = config.vocab_size - len(tokenizer)
        if spare < 0 or (spare and not digest and Path(self.name, "run.json").is_file()):
            raise UserError(f"{problem}: {sizes}.")
        if digest and digest != vocabulary_digest(tokenizer):
            raise UserError(f"{problem}: its vocabulary is not the one that config.json records.")
        if spare >= PADDING_ROWS:
            logger.warning("Perhaps %s: %s.", problem, sizes)
        if config.eos_token_id != tokenizer.eos_token_id and not isinstance(config.eos_token_id, list):
            raise UserError(f"config.json in {self.name} has another eos_token_id than its tokenizer.")
        if (config.decoder_start_token_id or 0) not in range(config.vocab_size):
            raise UserError(f"config.json in {self.name} has a decoder_start_token_id that is no token's.")
        return tokenizer


def vocabulary_digest(tokenizer: VanillaTransformerTokenizer) -> str:
    """A hash of the learnt tokens and their ids. Added tokens do not change it."""
    vocabulary = tokenizer.backend_tokenizer.get_vocab(with_added_tokens=False)
    return xxhash.xxh3_64_hexdigest(json.dumps(vocabulary, sort_keys=True).encode())
