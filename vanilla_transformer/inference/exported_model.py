"""Opening a folder that `export --to ctranslate2` wrote. Nothing here imports PyTorch or Transformers."""

import logging
import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any

from tokenizers import Tokenizer

from ..data.directions import TAG
from ..errors import UserError
from ..sentencepiece_backend import FILES as SENTENCEPIECE_FILES
from ..sentencepiece_backend import SentencePieceBackend
from .engine import ALPHA, BEAMS
from .model_files import SECTION, ModelFiles, read_json, reading

logger = logging.getLogger(__name__)
FILES = (
    *("config.json", "model.bin", "shared_vocabulary.json", "vmap.txt"),
    *("tokenizer.json", "tokenizer_config.json", "vocab.json", *SENTENCEPIECE_FILES),
)
INSTALL = 'pip install ".[ctranslate2]", in the clone of this package'


@dataclass
class ExportConfig:
    """What CTranslate2's format does not say of a model. The defaults are for release 0.1's exports."""

    source_language: str | None = None
    target_language: str | None = None
    directions: list[list[str]] | None = None
    tagged_targets: list[str] | None = None
    placeholders: list[str] = field(default_factory=list)
    num_beams: int = BEAMS
    length_penalty: float = ALPHA
    most_tokens: int | None = None  # in a translation
    special_tokens: list[int] = field(default_factory=list)  # those that a user added, which are not decoded
    max_position_embeddings: int = 1024  # rows in the table of positions
    trained_on: str = ""
    beyond_lexicon: list[int] = field(default_factory=list)  # source tokens too rare for the lexicon
    lexicon_lines: int = 0  # in vmap.txt
    lexicon_bias: float = 0.0  # how much the lexicon raises a token's log-probability, on average

    eos_token_id = 3
    # An export stores its positions as a table, so it has a maximum length, like learned positions.
    position_encoding = "learned"


def export_folder(name: str | Path, **hub_options: Any) -> Path:
    """An export's folder, downloaded if it is on the Hub."""
    files = ModelFiles(name, hub_options)
    for file in FILES:
        files.find(file)
    return files.require("model.bin").parent


def read_export_config(folder: str | Path) -> ExportConfig | None:
    """None for an export of release 0.1, which has none."""
    with reading(folder, "config.json"):
        saved = read_json(Path(folder, "config.json")).get(SECTION, {})
        config = ExportConfig(**{x.name: saved[x.name] for x in fields(ExportConfig) if x.name in saved})
        numbers: tuple = (config.num_beams, config.max_position_embeddings, config.most_tokens or 0)
        numbers += (*config.beyond_lexicon, *config.special_tokens)
        rates = (config.length_penalty, config.lexicon_bias)
        if not all(type(x) is int for x in numbers) or not all(type(x) in (int, float) for x in rates):
            raise ValueError(f"a number in its {SECTION} section is not one")
    return config if saved else None


def spelt_for_lexicon(tokens: list[str]) -> list[str]:
    """`vmap.txt` is split at white space, so an export with a lexicon writes a token's space as ▁."""
    has_spaces = any(" " in token for token in tokens)  # OPUS-MT's tokens are spelt with ▁ already
    spelt = [token.replace(" ", "▁") for token in tokens]
    return [
        f"<token{index}>"
        if (has_spaces and "▁" in token) or len(new.split()) != 1 or new != new.strip()
        else new
        for index, (token, new) in enumerate(zip(tokens, spelt, strict=True))
    ]


class ExportedModel:
    """An opened export, which takes a PyTorch model's place as `Translator.model`."""

    is_export = True

    def __init__(self, folder: str | Path, device: str = "cpu") -> None:
        self.folder, self.device = Path(folder).absolute(), device
        self.config = self.generation_config = read_export_config(self.folder) or self._default_config()
        self._beyond_lexicon = frozenset(self.config.beyond_lexicon)
        self.has_lexicon = (self.folder / "vmap.txt").is_file()
        with reading(folder, "shared_vocabulary.json"):
            self.tokens: list[str] = read_json(self.folder / "shared_vocabulary.json", list)
            self.ids = {token: index for index, token in enumerate(self.tokens)}
        with reading(folder, "vmap.txt"):
            *lines, _ = (self.folder / "vmap.txt").read_bytes().split(b"\n") if self.has_lexicon else [b""]
            if self.has_lexicon and len(lines) < self.config.lexicon_lines:
                raise ValueError("it is cut short")
            self._in_lexicon = {self.ids.get(line.partition(b"\t")[0].decode()) for line in lines}
        self.tokenizer, self.trained_length = self._read_tokenizer()
        self._networks = {os.getpid(): self._open_network()}

    @property
    def network(self) -> Any:
        """A `ctranslate2.Translator`. A forked process opens its own, as threads do not survive a fork."""
        if os.getpid() not in self._networks:
            self._networks[os.getpid()] = self._open_network()
        return self._networks[os.getpid()]

    def shortlist(self, source: Sequence[int]) -> frozenset[int] | None:
        """The source's tokens that decide which tokens its translation may use. None if it may use any."""
        if not self.has_lexicon or not self._beyond_lexicon.isdisjoint(source):
            return None
        return frozenset(token for token in source if token in self._in_lexicon)

    def __reduce__(self) -> tuple:
        return ExportedModel, (self.folder, self.device)

    def _default_config(self) -> ExportConfig:
        logger.warning(
            "%s does not record its languages, so the search has the paper's settings, and inline tags "
            "are placed less well. Export the model again to mend that.",
            self.folder,
        )
        return ExportConfig()

    def _read_tokenizer(self) -> tuple[Tokenizer, int]:
        with reading(self.folder, "tokenizer_config.json"):
            settings = read_json(self.folder / "tokenizer_config.json")
            trained_length = int(settings["model_max_length"])
        with reading(self.folder, "tokenizer.json"):
            tokenizer: Any = Tokenizer.from_file(str(self.folder / "tokenizer.json"))
        if settings.get("tokenizer_class") == "MarianTokenizer":
            with reading(self.folder, " or ".join(SENTENCEPIECE_FILES)):
                sides = [(self.folder / name).read_bytes() for name in SENTENCEPIECE_FILES]
                tokenizer = SentencePieceBackend(tokenizer, sides)
        tokenizer.no_padding()
        tokenizer.no_truncation()
        tokenizer.encode_special_tokens = bool(settings.get("split_special_tokens"))
        tokens = [tokenizer.id_to_token(index) or "" for index in range(tokenizer.get_vocab_size())]
        if self.tokens[: len(tokens)] != tokens and self.tokens[: len(tokens)] != spelt_for_lexicon(tokens):
            raise UserError(f"tokenizer.json in {self.folder} is not this model's: their tokens differ.")
        tags = [x for x in tokenizer.get_added_tokens_decoder().values() if TAG.fullmatch(x.content)]
        if tags and not (self.config.directions or self.config.target_language):
            raise UserError(
                f"{self.folder} has language tags, but no record of its directions. Export again."
            )
        self.config.eos_token_id = self.ids.get("</s>", self.config.eos_token_id)
        return tokenizer, trained_length

    def _open_network(self) -> Any:
        try:
            import ctranslate2
        except ImportError:
            raise UserError(f"{self.folder} is a CTranslate2 export, which needs: {INSTALL}") from None
        kind, _, index = self.device.partition(":")
        if kind != "cpu" and (kind != "cuda" or not ctranslate2.get_cuda_device_count()):
            raise UserError(f"`device` is {self.device}, but CTranslate2 finds no such device here.")
        threads = {"inter_threads": _cores() if kind == "cpu" else 1, "intra_threads": 1}
        options = {"device_index": int(index or 0), "max_queued_batches": -1, **threads}
        # Opening sets OpenMP's thread count for the thread that does it, which PyTorch would then obey.
        with reading(self.folder, "model.bin"), ThreadPoolExecutor(1) as aside:
            return aside.submit(ctranslate2.Translator, str(self.folder), kind, **options).result()


def _cores() -> int:
    """The number of cores that PyTorch would use."""
    if (chosen := os.environ.get("OMP_NUM_THREADS", "")).isdecimal():
        return max(1, int(chosen))
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
