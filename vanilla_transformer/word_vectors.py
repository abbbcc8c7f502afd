"""Starting the embeddings from pretrained word vectors in word2vec's text or binary format."""

import gzip
import io
import zlib
from collections.abc import Container, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from transformers import PreTrainedModel

from .errors import UserError
from .tokenization_vanilla_transformer import VanillaTransformerTokenizer


class WordVectorReport(NamedTuple):
    """The tokens that got a vector and those that kept their embedding. Special tokens are in neither."""

    found: list[str]
    missing: list[str]

    def __str__(self) -> str:
        return f"Found vectors for {len(self.found):,} of {len(self.found) + len(self.missing):,} tokens."


def load_word_vectors(
    model: PreTrainedModel, tokenizer: VanillaTransformerTokenizer, path: str | Path, *, rescale: bool = True
) -> WordVectorReport:
    """Copy vectors from a word2vec file (text or binary, gzipped if named `.gz`) into the embeddings.

    A token takes its word's vector, or failing that the lower-case word's. With `rescale`, one factor
    brings the vectors to the size of fresh embeddings, so that they neither drown the positional
    encoding nor vanish beside it.
    """
    weight = model.get_input_embeddings().get_parameter("weight")
    tokens = {
        i: token for token, i in tokenizer.get_vocab().items() if token not in tokenizer.all_special_tokens
    }
    words = {i: word for i, token in tokens.items() if (word := _word(token, tokenizer))}
    wanted = {form.encode() for word in words.values() for form in (word, word.lower())}
    try:
        vectors = dict(_read(Path(path), weight.shape[1], wanted))
    except (OSError, EOFError, zlib.error) as error:
        raise UserError(f"The word vectors in {path} cannot be read: {error}") from error
    rows = {
        i: vector
        for i, word in words.items()
        if (vector := vectors.get(word, vectors.get(word.lower()))) is not None
    }
    if rows:
        table = torch.from_numpy(np.stack([*rows.values()]))
        if rescale and table.any():
            table /= table.square().sum(dim=1).mean().sqrt()
        with torch.no_grad():
            weight[[*rows]] = table.to(weight)
    return WordVectorReport(
        found=[tokens[i] for i in sorted(rows)], missing=[tokens[i] for i in sorted(tokens.keys() - rows)]
    )


def _word(token: str, tokenizer: VanillaTransformerTokenizer) -> str | None:
    """The word that a token spells. A subword that continues a word, such as "ing", spells none."""
    text = tokenizer.convert_tokens_to_string(["x", token])[1:]  # alone, it would lose its leading space
    if tokenizer.kind != "word" and (text[:1].isalnum() or "\ufffd" in text):
        return None
    return text.strip()


def _read(path: Path, d_model: int, wanted: Container[bytes]) -> Iterator[tuple[str, np.ndarray]]:
    """The wanted words' vectors. The file is streamed, because it can hold millions."""
    with io.BufferedReader(gzip.open(path)) if path.suffix == ".gz" else path.open("rb") as file:
        header = file.readline(100).split()
        if len(header) != 2 or not all(field.isdigit() for field in header):
            raise UserError(f"{path} is not in word2vec's format: its first line must be `COUNT WIDTH`.")
        count, width = map(int, header)
        if width != d_model:
            raise UserError(f"The vectors in {path} have {width} numbers each, but d_model is {d_model}.")
        start = file.tell()
        is_text = _parse(file.readline(1000 + 50 * width).partition(b" ")[2], width, True) is not None
        file.seek(start)
        for number in range(1, count + 1):
            if is_text:
                word, _, data = file.readline().partition(b" ")
            else:
                word = b"".join(iter(lambda: file.read(1).strip(b" "), b"")).lstrip(b"\n")
                data = file.read(4 * width)
            if len(data) < (1 if is_text else 4 * width):
                raise UserError(f"{path} breaks off at vector {number:,} of {count:,}.")
            if word in wanted:
                vector = _parse(data, width, is_text)
                if vector is None or not np.isfinite(vector).all():
                    raise UserError(f"Vector {number:,} in {path} is not {width} finite numbers.")
                yield word.decode(), vector


def _parse(data: bytes, width: int, is_text: bool) -> np.ndarray | None:
    try:
        vector = np.array(data.split(), dtype=np.float32) if is_text else np.frombuffer(data, "<f4")
    except ValueError:
        return None
    return vector if len(vector) == width else None
