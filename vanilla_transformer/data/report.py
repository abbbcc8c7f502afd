"""What the `data` command prints."""

import json
from array import array
from collections import Counter
from collections.abc import Iterator
from itertools import combinations, islice

import numpy as np
from datasets import Dataset

from vanilla_transformer.data.cache import scan
from vanilla_transformer.data.corpus import Corpus, is_empty, sentence_hash
from vanilla_transformer.errors import UserError

EXAMPLES = 3


def describe(corpus: Corpus, split: str | None = None, max_length: int = 256) -> str:
    """Counts, lengths, skipped pairs, examples and overlap, for one split or for all."""
    shown = dict([corpus.split(split)]) if split else corpus.splits
    lines = [f"{corpus.name}: {corpus.source} to {corpus.target}"]
    for name, pairs in shown.items():
        lines += ["", f"{name}: {len(pairs):,} pairs"]
        lines += [f"  {what}: {count:,}" for what, count in corpus.notes.get(name, {}).items()]
        lines += [f"  {line}" for line in _details(corpus, pairs, max_length)]
    lines.append("")
    hashes = {name: _source_hashes(pairs) for name, pairs in corpus.splits.items()}
    for first, second in combinations(hashes, 2):
        if first in shown or second in shown:
            shared = np.isin(hashes[second], hashes[first]).sum()
            lines.append(
                f"Overlap: {shared:,} {second} pairs have a source sentence that is also in {first}."
            )
    if "train" in shown and "validation" not in corpus.splits:
        try:
            lines.append(
                f"No validation split: training holds out {len(corpus.training_splits()[1]):,} pairs."
            )
        except UserError as error:
            lines.append(str(error))
    lines.append(f"Training skips empty pairs, and those with more than {max_length} tokens on a side.")
    lines.append("It counts the over-long ones exactly once it has a vocabulary. Evaluation skips nothing.")
    return "\n".join(lines)


def jsonl(corpus: Corpus, split: str | None = None) -> Iterator[str]:
    """Every non-empty pair of a split, as JSON. The default is `train`, or else the first split there is."""
    _, pairs = corpus.split(split or next(iter(corpus.splits)))
    for source, target in _non_empty(pairs):
        line = json.dumps({"source": source, "target": target}, ensure_ascii=False)
        # JSON allows these three unescaped, but some readers would end the line there.
        yield line.replace("\x85", r"\u0085").replace("\u2028", r"\u2028").replace("\u2029", r"\u2029")


def _details(corpus: Corpus, pairs: Dataset, max_length: int) -> Iterator[str]:
    empty: Counter[str] = Counter()
    sizes = array("I")
    for source, target in scan(pairs):
        if is_empty(source, target):
            empty["source" if target.strip() else "target" if source.strip() else "both sides"] += 1
        else:
            for text in (source, target):
                sizes.extend((len(text.split()), len(text), len(text.encode())))
    reasons = ", ".join(f"{side} {count:,}" for side, count in empty.items())
    yield f"empty: {empty.total():,}" + (f" ({reasons})" if empty else "")
    if not sizes:
        return
    words, characters, utf8 = np.asarray(sizes).reshape(-1, 2, 3).T  # each (side, pair)
    # A word is at least one token and a byte at most one; a leading space and the end token add two more.
    fewest, most = (words.max(0) > max_length).sum(), (utf8.max(0) + 2 > max_length).sum()
    yield f"over-long: {fewest:,}" + (f" to {most:,}, depending on the vocabulary" if most > fewest else "")
    for side, language in enumerate((corpus.source, corpus.target)):
        yield f"{language}: words {_spread(words[side])}; characters {_spread(characters[side])}"
    for pair in islice(_non_empty(pairs), EXAMPLES):
        yield ""
        for language, text in zip((corpus.source, corpus.target), pair, strict=True):
            yield f"{language}> {text[:100]!r}" + ("..." if len(text) > 100 else "")


def _spread(lengths: np.ndarray) -> str:
    median, high, longest = np.percentile(lengths, [50, 99, 100], method="higher")
    return f"median {median:,}, 99% within {high:,}, longest {longest:,}"


def _non_empty(pairs: Dataset) -> Iterator[tuple[str, str]]:
    return (pair for pair in scan(pairs) if not is_empty(*pair))


def _source_hashes(pairs: Dataset) -> np.ndarray:
    return np.fromiter((sentence_hash(source) for source, _ in _non_empty(pairs)), np.uint64)
