"""A corpus as token ids. Its vocabulary is learnt once, and its ids are cached and memory-mapped."""

import copy
import re
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from itertools import accumulate, islice
from math import ceil
from pathlib import Path

import numpy as np
import pyarrow as pa
from datasets import Dataset
from tokenizers import Tokenizer

from ..errors import UserError
from ..tokenization_vanilla_transformer import SENTENCEPIECE, VanillaTransformerTokenizer
from .cache import chunks, in_cache, scan, write_folder_once

VERSION = 2  # raise it when the same text and settings would give other tokens
VOCABULARY_PAIRS = 500_000  # a larger corpus is sampled evenly, to bound time and memory
VOCABULARY_CHARACTERS = 250_000_000  # a corpus with more text than this is sampled too
LONG_TEXT = 10_000  # characters
LONG_WORD = 1_000  # letters or digits in a row. Learning takes time in the square of a word's length.
COUNTED_TOKENS = 4_096  # a length up to this, or up to `max_length`, is always exact

Pair = tuple[np.ndarray, np.ndarray]


class TokenPairs:
    """The ids of each pair, ending in the end token, and which pairs are fit to train on.

    A text of far more than `counted` tokens may have no ids. Its length is then given as `counted + 1`.
    """

    def __init__(self, batches: list[pa.RecordBatch], max_length: int) -> None:
        self.counted, self._arrow, self._max_length = max(max_length, COUNTED_TOKENS), batches, max_length
        self._first_rows = [0, *accumulate(map(len, batches))]
        # For each batch and each side: where its rows start, and its ids. Nothing is copied.
        self._batches = [
            [(side.offsets.to_numpy(), side.values.to_numpy()) for side in batch.columns] for batch in batches
        ]
        self.lengths = np.zeros((self._first_rows[-1], 2), dtype=np.int32)  # [pairs, 2]
        for first, batch in zip(self._first_rows, batches, strict=False):
            for index, side in enumerate(batch.columns):
                lengths = side.value_lengths().fill_null(self.counted + 1)
                self.lengths[first : first + len(batch), index] = lengths.to_numpy()
        empty = self.lengths.min(axis=1) <= 1
        too_long = (self.lengths.max(axis=1) > max_length) & ~empty
        self.usable = np.flatnonzero(~empty & ~too_long)
        self.skipped = {"empty": int(empty.sum()), "too_long": int(too_long.sum())}

    @staticmethod
    def join(parts: "list[TokenPairs]") -> "TokenPairs":
        """The parts' pairs, one part after another."""
        if len(parts) == 1:
            return parts[0]
        return TokenPairs([batch for part in parts for batch in part._arrow], parts[0]._max_length)

    def __getitem__(self, index: int) -> Pair:
        batch = bisect_right(self._first_rows, index) - 1
        row = index - self._first_rows[batch]
        source, target = (ids[starts[row] : starts[row + 1]] for starts, ids in self._batches[batch])
        return source, target

    def target_counts(self, vocab_size: int) -> np.ndarray:
        """How often each token occurs in the targets, those of skipped pairs included."""
        counts = np.zeros(vocab_size, dtype=np.int64)
        for _, (_, ids) in self._batches:
            counts += np.bincount(ids, minlength=vocab_size)
        return counts


def default_vocab_size(pairs: int, spelling: bool = False) -> int:
    """Small enough that most tokens are seen often: 2,000 for 3,000 pairs, 6,000 for 29,000.

    Twice as many with `spelling`, where rare tokens also learn from tokens that are spelt similarly.
    """
    factor = 2 if spelling else 1
    return int(np.clip(round(35 * factor * pairs**0.5, -3), 1_000, 16_000 * factor))


def learn_vocabulary(
    pairs: Dataset, kind: str = "bpe", size: int | None = None, placeholders: Sequence[str] = ()
) -> VanillaTransformerTokenizer:
    """One vocabulary from both languages."""
    pairs = in_cache(pairs)
    vocab_size = size or default_vocab_size(len(pairs))

    def write(folder: Path) -> None:
        sample = _vocabulary_sample(pairs)
        try:
            learnt = VanillaTransformerTokenizer(kind).train_new_from_iterator(
                sample, vocab_size, placeholders=placeholders
            )
        except ValueError as error:
            raise UserError(str(error).replace("vocab_size", "`vocab_size`")) from None
        (folder / "tokenizer.json").write_text(learnt.backend_tokenizer.to_str(), encoding="utf-8")

    key = VERSION, pairs._fingerprint, kind, vocab_size, *placeholders
    path = write_folder_once(key, write) / "tokenizer.json"
    return VanillaTransformerTokenizer(kind, tokenizer_object=Tokenizer.from_file(str(path)))


def training_backends(tokenizer: VanillaTransformerTokenizer) -> tuple[Tokenizer, Tokenizer]:
    """For sources and for targets: copies that never pad or cut, and read special tokens as text."""
    backend = copy.deepcopy(tokenizer.backend_tokenizer)
    backend.no_padding()  # a backend remembers the padding and truncation of the last call
    backend.no_truncation()
    backend.encode_special_tokens = True
    if tokenizer.kind != SENTENCEPIECE:
        return backend, backend
    from ..sentencepiece_backend import for_targets

    return backend, for_targets(backend)


def tokenise(pairs: Dataset, tokenizer: VanillaTransformerTokenizer, max_length: int = 256) -> TokenPairs:
    """Tokenise both sides, on every core."""
    pairs, backends = in_cache(pairs), training_backends(tokenizer)
    ids = pa.list_(pa.uint16() if len(tokenizer) <= 2**16 else pa.int32())
    schema = pa.schema({"source": ids, "target": ids})
    limit = max(max_length, COUNTED_TOKENS)

    def write(folder: Path) -> None:
        with pa.OSFile(str(folder / "ids.arrow"), "wb") as file, pa.ipc.new_stream(file, schema) as writer:
            for sides in chunks(scan(pairs)):
                columns = [_encode(side, each, limit) for side, each in zip(sides, backends, strict=True)]
                writer.write_table(pa.table(columns, schema=schema))

    path = write_folder_once((VERSION, pairs._fingerprint, backends[0].to_str(), limit), write) / "ids.arrow"
    return TokenPairs(list(pa.ipc.open_stream(pa.memory_map(str(path)))), max_length)


def _vocabulary_sample(pairs: Dataset) -> Iterator[tuple[str, str]]:
    """An even sample of the pairs, without those that have a very long text or word."""
    step = max(ceil(len(pairs) / VOCABULARY_PAIRS), 1)

    def ordinary() -> Iterator[tuple[str, str]]:
        sample = islice(scan(pairs), 0, None, step)
        return (pair for pair in sample if not any(map(_is_outsize, pair)))

    characters = sum(len(source) + len(target) for source, target in ordinary())
    if characters:
        yield from islice(ordinary(), 0, None, ceil(characters / VOCABULARY_CHARACTERS))
    else:  # a corpus of whole documents: the start of each will do
        for source, target in islice(scan(pairs), 1_000):
            yield source[:LONG_WORD], target[:LONG_WORD]


def _is_outsize(text: str) -> bool:
    if len(text) <= LONG_WORD:
        return False
    # Not \w, which leaves out the vowel signs of Thai and the Indian scripts.
    words = re.finditer(r"[^\s!-/:-@\u3001\u3002\uff0c]+", text)
    return len(text) > LONG_TEXT or any(len(word[0]) > LONG_WORD for word in words)


def _encode(texts: list[str], backend: Tokenizer, limit: int) -> list[list[int] | None]:
    """The ids of each text, or None for one that is far too long."""
    skipped = [len(text) > LONG_TEXT and _surely_over(limit, text, backend) for text in texts]
    encodings = backend.encode_batch_fast(["" if skip else x for x, skip in zip(texts, skipped, strict=True)])
    return [None if skip else encoding.ids for encoding, skip in zip(encodings, skipped, strict=True)]


def _surely_over(limit: int, text: str, backend: Tokenizer) -> bool:
    """Whether a text has more than `limit` tokens, judged without tokenising all of it."""
    enough = limit + limit // 4  # a margin, because cutting a text up adds a few tokens
    if len(text.split(maxsplit=enough)) > enough:
        return True
    pieces = (text[start : start + 2_000] for start in range(0, len(text), 2_000))
    counts = (len(backend.encode_batch_fast([piece])[0]) for piece in pieces)
    return any(total > enough for total in accumulate(counts))
