"""Keeping validation and test sentences out of the training pairs.

Sentences are compared by hashes that ignore case and spacing. A corpus with no validation split holds out the
pairs whose sources hash lowest, so the choice depends on neither a seed nor the order of the rows.
"""

import unicodedata
from bisect import bisect_right
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from itertools import accumulate, chain, compress

import numpy as np
import xxhash
from datasets import Dataset

from ..errors import UserError
from .cache import cached, scan

HOLD_OUT_SHARE = 0.05
HOLD_OUT_LIMIT = 1_000
# Public corpora have a few of their scored sentences in training, and published scores include those. With a
# larger share than this, a score measures what the model remembers, and so misleads every choice.
OVERLAP_LIMIT = 0.1
COMMON = 5  # A target that training holds more often than this, such as "Yes.", is not an overlap.


def is_empty(source: str, target: str) -> bool:
    return not (source.strip() and target.strip())


def sentence_hash(sentence: str) -> int:
    """Equal for sentences that differ only in spacing or letter case."""
    return xxhash.xxh3_64_intdigest("".join(sentence.lower().split()).encode())


def leak_hash(sentence: str) -> int:
    """Also ignores Unicode form. `sentence_hash` cannot: that would change released runs' validation sets."""
    return sentence_hash(unicodedata.normalize("NFKC", sentence).casefold())


def reverse(pairs: Dataset) -> Dataset:
    key = ("reversed", pairs._fingerprint)
    return cached(key, lambda _: ((target, source) for source, target in scan(pairs)), "The corpus")[0]


def hold_out(pairs: Dataset, name: str) -> tuple[Dataset, Dataset]:
    """Divide pairs into training and validation."""
    held_out = cache(lambda: _choose_hold_out(pairs, name))

    def part(held: bool) -> Dataset:
        key = (pairs._fingerprint, HOLD_OUT_SHARE, HOLD_OUT_LIMIT, held)
        return cached(key, lambda _: compress(scan(pairs), held_out() == held), name)[0]

    return part(False), part(True)


def leave_out(
    datasets: Sequence[Dataset], unseen: list[Dataset], sizes: Sequence[int] = (), exempt: int = 0
) -> tuple[Dataset, list[int]]:
    """Join `datasets`, without the pairs that have a sentence of `unseen` on either side.

    Nothing else removes scored sentences from training data. The first `exempt` pairs all stay. Also returns
    how many were left out of each stretch of `sizes` pairs, which by default are the datasets.
    """
    ends = list(accumulate(sizes or map(len, datasets)))
    if len(datasets) == 1 and not unseen:
        return datasets[0], [0] * len(ends)

    def read(left_out: Counter[str]) -> Iterator[tuple[str, str]]:
        leaks = leak_test(unseen)
        for row, pair in enumerate(chain(*map(scan, datasets))):
            if row >= exempt and leaks(pair):
                left_out[str(bisect_right(ends, row))] += 1
            else:
                yield pair

    fingerprints = [[pairs._fingerprint for pairs in group] for group in (datasets, unseen)]
    kept, left_out = cached(("leave out", fingerprints, ends, exempt), read, "The corpus")
    return kept, [left_out.get(str(index), 0) for index in range(len(ends))]


def measure_overlap(
    train: Dataset, splits: dict[str, Dataset]
) -> tuple[dict[str, float], list[tuple[str, str]], Dataset]:
    """A scored pair overlaps if training holds its source, or its target unless that is a common one.

    Returns the share of each split that overlaps; the overlapping pairs, with common targets blanked; and the
    training pairs that hold any scored sentence.
    """
    key = ("overlap", train._fingerprint, [pairs._fingerprint for pairs in splits.values()])
    trained, _ = cached(key, lambda _: filter(leak_test([*splits.values()]), scan(train)), "The corpus")
    counts = Counter(leak_hash(text) for pair in scan(trained) for text in pair)
    shares, scored = {}, []
    for name, split in splits.items():
        pairs = [pair for pair in scan(split) if not is_empty(*pair)]
        rare = [(source, "" if counts[leak_hash(target)] > COMMON else target) for source, target in pairs]
        seen = [pair for pair in rare if any(text and counts[leak_hash(text)] for text in pair)]
        shares[name] = len(seen) / max(1, len(pairs))
        scored += seen
    return shares, scored, trained


def leak_test(unseen: list[Dataset]) -> Callable[[tuple[str, str]], bool]:
    """A test of whether a pair holds a sentence of `unseen`."""
    sentences = (text for pairs in unseen for pair in scan(pairs) for text in pair)
    banned = {leak_hash(text) for text in sentences if text.strip()}
    return lambda pair: leak_hash(pair[0]) in banned or leak_hash(pair[1]) in banned


def _choose_hold_out(train: Dataset, name: str) -> np.ndarray:
    """Mark the pairs whose sources hash lowest, which keeps a sentence's repeats together."""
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
