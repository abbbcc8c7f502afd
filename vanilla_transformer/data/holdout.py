"""Keeping validation and test sentences apart from the training pairs."""

from collections import Counter
from collections.abc import Iterator
from functools import cache
from itertools import compress

import numpy as np
import xxhash
from datasets import Dataset

from ..errors import UserError
from .cache import cached, scan

HOLD_OUT_SHARE = 0.05
HOLD_OUT_LIMIT = 1_000


def is_empty(source: str, target: str) -> bool:
    return not (source.strip() and target.strip())


def sentence_hash(sentence: str) -> int:
    """Equal for sentences that differ only in spacing or letter case."""
    return xxhash.xxh3_64_intdigest("".join(sentence.lower().split()).encode())


def hold_out(pairs: Dataset, name: str) -> tuple[Dataset, Dataset]:
    """Divide pairs into training and validation."""
    held_out = cache(lambda: _choose_hold_out(pairs, name))

    def part(held: bool) -> Dataset:
        key = (pairs._fingerprint, HOLD_OUT_SHARE, HOLD_OUT_LIMIT, held)
        return cached(key, lambda _: compress(scan(pairs), held_out() == held), name)[0]

    return part(False), part(True)


def extend(
    train: list[Dataset], added: list[Dataset], unseen: list[Dataset], name: str
) -> tuple[Dataset, list[int]]:
    """All of `train`, then the added pairs that have no sentence of `unseen` on either side.

    Also returns how many pairs of each added dataset were left out.
    """

    def read(left_out: Counter[str]) -> Iterator[tuple[str, str]]:
        sentences = (text for pairs in unseen for pair in scan(pairs) for text in pair)
        banned = {sentence_hash(text) for text in sentences if text.strip()}
        for pairs in train:
            yield from scan(pairs)
        for index, pairs in enumerate(added):
            for source, target in scan(pairs):
                if sentence_hash(source) in banned or sentence_hash(target) in banned:
                    left_out[str(index)] += 1
                else:
                    yield source, target

    key = [[pairs._fingerprint for pairs in group] for group in (train, added, unseen)]
    extended, left_out = cached(("extend", key), read, name)
    return extended, [left_out.get(str(index), 0) for index in range(len(added))]


def _choose_hold_out(train: Dataset, name: str) -> np.ndarray:
    """Mark the pairs whose sources hash lowest: a fixed draw that keeps a sentence's repeats together."""
    fields = [("hash", np.uint64), ("empty", np.bool_)]
    rows = np.fromiter(((sentence_hash(s), is_empty(s, t)) for s, t in scan(train)), fields, len(train))
    hashes, empty = rows["hash"], rows["empty"]
    sentences, counts = np.unique(hashes[~empty], return_counts=True)
    size = min(max(int(HOLD_OUT_SHARE * counts.sum()), 1), HOLD_OUT_LIMIT)
    if len(sentences) > 1:
        # One much-repeated sentence must not become the whole validation set.
        rare = counts <= max(size // 10, np.median(counts))
        eligible = rare & ~np.isin(sentences, hashes[empty])
        if eligible.any():
            last = np.searchsorted(np.cumsum(counts[eligible]), size)
            return np.isin(hashes, sentences[eligible][: last + 1])
    raise UserError(
        f"{name} has too few different sentences with a translation to hold out a validation set."
    )
