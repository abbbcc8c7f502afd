"""A corpus as token ids: learnt and tokenised once, cached, and memory-mapped."""

from itertools import islice
from pathlib import Path

import numpy as np
import pyarrow as pa
from datasets import Dataset
from tokenizers import Tokenizer

from ..errors import UserError
from ..tokenization_vanilla_transformer import VanillaTransformerTokenizer
from .cache import BATCH, scan, write_once

VERSION = 1  # raise it when the same text and settings would give other tokens
VOCABULARY_PAIRS = 500_000  # a larger corpus is sampled evenly, to bound time and memory

Pair = tuple[np.ndarray, np.ndarray]


class TokenPairs:
    """The ids of each pair, ending in the end token, and which pairs are fit to train on."""

    def __init__(self, dataset: Dataset, max_length: int) -> None:
        # For each side and each chunk of BATCH pairs: where its rows start, and its ids. Nothing is copied.
        self._sides = [
            [(chunk.offsets.to_numpy(), chunk.values.to_numpy()) for chunk in column.chunks]
            for column in dataset.data.columns
        ]
        lengths = [np.concatenate([np.diff(starts) for starts, _ in side]) for side in self._sides]
        self.lengths = np.stack(lengths, axis=1)  # [pairs, 2]
        empty = self.lengths.min(axis=1) <= 1
        too_long = (self.lengths.max(axis=1) > max_length) & ~empty
        self.usable = np.flatnonzero(~empty & ~too_long)
        self.skipped = {"empty": int(empty.sum()), "too_long": int(too_long.sum())}

    def __getitem__(self, index: int) -> Pair:
        chunk, row = divmod(index, BATCH)
        source, target = (
            ids[starts[row] : starts[row + 1]] for starts, ids in (side[chunk] for side in self._sides)
        )
        return source, target

    def target_counts(self, vocab_size: int) -> np.ndarray:
        """How often each token occurs in the targets, those of skipped pairs included."""
        counts = np.zeros(vocab_size, dtype=np.int64)
        for _, ids in self._sides[1]:
            counts += np.bincount(ids, minlength=vocab_size)
        return counts


def default_vocab_size(pairs: int) -> int:
    """Small enough that most tokens are seen often: 2,000 for 3,000 pairs, 6,000 for 29,000."""
    return int(np.clip(round(35 * pairs**0.5, -3), 1_000, 16_000))


def learn_vocabulary(
    pairs: Dataset, kind: str = "bpe", size: int | None = None
) -> VanillaTransformerTokenizer:
    """One vocabulary from both languages."""
    vocab_size = size or default_vocab_size(len(pairs))

    def write(path: Path) -> None:
        sample = islice(scan(pairs), 0, None, -(-len(pairs) // VOCABULARY_PAIRS))
        try:
            learnt = VanillaTransformerTokenizer(kind).train_new_from_iterator(sample, vocab_size)
        except ValueError as error:
            raise UserError(str(error)) from None
        path.write_text(learnt.backend_tokenizer.to_str(), encoding="utf-8")

    path = write_once((VERSION, pairs._fingerprint, kind, vocab_size), "tokenizer.json", write)
    return VanillaTransformerTokenizer(kind, tokenizer_object=Tokenizer.from_file(str(path)))


def tokenise(pairs: Dataset, tokenizer: VanillaTransformerTokenizer, max_length: int = 256) -> TokenPairs:
    """Tokenise both sides, on every core."""
    backend = Tokenizer.from_str(tokenizer.backend_tokenizer.to_str())
    backend.no_padding()  # a tokenizer that Trainer saved remembers the last padding and truncation used
    backend.no_truncation()
    backend.encode_special_tokens = True
    ids = pa.list_(pa.uint16() if len(tokenizer) <= 2**16 else pa.int32())
    schema = pa.schema({"source": ids, "target": ids})

    def write(path: Path) -> None:
        texts = scan(pairs)
        with pa.OSFile(str(path), "wb") as file, pa.ipc.new_stream(file, schema) as writer:
            while batch := list(islice(texts, BATCH)):
                sides = [
                    [e.ids for e in backend.encode_batch_fast(side)] for side in zip(*batch, strict=True)
                ]
                writer.write_table(pa.table(sides, schema=schema))

    path = write_once((VERSION, pairs._fingerprint, backend.to_str()), "tokens.arrow", write)
    return TokenPairs(Dataset.from_file(str(path)), max_length)
