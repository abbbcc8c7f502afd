"""How much of a corpus's validation and test sets its own training pairs hold."""

from collections import Counter
from dataclasses import dataclass

from datasets import Dataset

from .cache import cached, cached_by_text, scan
from .holdout import is_empty, leak_hash, leak_test

# Public corpora have a few of their scored sentences in training, and published scores include those. With a
# larger share than this, a score measures what the model remembers, and so misleads every choice.
OVERLAP_LIMIT = 0.1
COMMON = 5  # A target that training holds more often than this, such as "Yes.", gives no scored pair away.


@dataclass(frozen=True)
class Overlap:
    split: str  # the scored set that overlaps most
    share: float  # of its pairs
    scored: Dataset  # the overlapping pairs of every scored set, with each common target blank
    trained: Dataset  # the training pairs that hold any scored sentence


def measure_overlap(train: Dataset, splits: dict[str, Dataset]) -> Overlap:
    """A scored pair overlaps if training holds its source, or its target and that is not a common one."""
    key = ("overlap", train._fingerprint, [pairs._fingerprint for pairs in splits.values()])
    trained, _ = cached(key, lambda _: filter(leak_test([*splits.values()]), scan(train)), "The corpus")
    counts = Counter(leak_hash(text) for pair in scan(trained) for text in pair)
    shares, scored = {}, []
    for name, split in splits.items():
        pairs = [pair for pair in scan(split) if not is_empty(*pair)]
        telling = [(source, "" if counts[leak_hash(target)] > COMMON else target) for source, target in pairs]
        seen = [pair for pair in telling if any(text and counts[leak_hash(text)] for text in pair)]
        shares[name] = len(seen) / max(1, len(pairs))
        scored += seen
    worst = max(shares, key=shares.__getitem__)
    return Overlap(worst, shares[worst], cached_by_text(scored, "The corpus"), trained)
