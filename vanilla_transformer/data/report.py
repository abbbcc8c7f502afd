"""What the `data` command prints."""

import json
from collections import Counter
from collections.abc import Iterator
from functools import cache
from itertools import combinations, islice

import numpy as np
from datasets import Dataset

from ..errors import UserError
from .cache import scan
from .corpus import Corpus
from .holdout import is_empty, leak_hash
from .mixture import Mixture, add_direction
from .tokens import default_vocab_size, learn_vocabulary, tokenise

EXAMPLES = 3


def describe(corpus: Corpus, split: str | None = None, max_length: int = 256, leads: bool = True) -> str:
    """Counts, lengths, skipped pairs, examples and overlap, for one split or for all.

    A corpus `leads` if it was given first, and then keeps a small overlap with its own splits.
    """
    if split is None and corpus.splits:
        shown = corpus.splits
    else:
        name, pairs = corpus.split(split or corpus.split_names[0])
        shown = {name: pairs}
    lines = [f"{corpus.name}: {corpus.source} to {corpus.target}", *corpus.remarks]
    lines += [f"{part.name} gives {part.pairs:,} training pairs." for part in corpus.joined]
    try:
        train, validation = corpus.training_splits()
        if "validation" not in corpus.splits:
            lines.append(f"No validation split: training holds out {len(validation):,} pairs.")
        mixture = Mixture([corpus])
        add_direction(mixture, corpus, leads)
        lines += mixture.warnings + mixture.remarks  # what training will do about overlap
    except UserError as error:
        train = next(iter((corpus.splits or shown).values()))
        lines.append(f"Not for training: {error}")
    tokenizer = learn_vocabulary(train, size=default_vocab_size(len(train), spelling=True))
    lines.append(f"Tokens are counted with a BPE vocabulary of {len(tokenizer):,}, learnt from this corpus.")
    for name, pairs in shown.items():
        tokens = tokenise(pairs, tokenizer, max_length)
        lines += ["", f"{name}: {len(pairs):,} pairs"]
        lines += [f"  {what}: {count:,}" for what, count in corpus.notes.get(name, {}).items()]
        lines.append(f"  empty: {_empty(pairs)}")
        lines.append(f"  over {max_length:,} tokens: {tokens.skipped['too_long']:,}")
        lengths = tokens.lengths[tokens.lengths.min(axis=1) > 1]  # an empty side has only the end token
        if len(lengths):
            lines.append(f"  {corpus.source} tokens: {_spread(lengths[:, 0], tokens.counted)}")
            lines.append(f"  {corpus.target} tokens: {_spread(lengths[:, 1], tokens.counted)}")
        for source, target in islice(_non_empty(pairs), EXAMPLES):
            lines += ["", f"  {corpus.source}> {_short(source)}", f"  {corpus.target}> {_short(target)}"]
    lines += ["", *_overlaps(corpus.splits | shown, set(shown))]
    lines.append("Training skips the empty and the over-long pairs. Evaluation skips nothing.")
    return "\n".join(lines)


def jsonl(corpus: Corpus, split: str | None = None) -> Iterator[str]:
    """Every non-empty pair of a split, as JSON. The default is `train`, or else the first split there is."""
    _, pairs = corpus.split(split or corpus.split_names[0])
    for source, target in _non_empty(pairs):
        yield _json_line({"source": source, "target": target})


def dropped_jsonl(corpus: Corpus) -> Iterator[str]:
    """Every training pair that cleaning dropped, with its reason, as JSON."""
    return map(_json_line, corpus.dropped())


def _json_line(row: dict[str, str]) -> str:
    line = json.dumps(row, ensure_ascii=False)
    # JSON allows these three unescaped, but some readers would end the line there.
    return line.replace("\x85", r"\u0085").replace("\u2028", r"\u2028").replace("\u2029", r"\u2029")


def _empty(pairs: Dataset) -> str:
    sides = Counter(
        "source" if target.strip() else "target" if source.strip() else "both sides"
        for source, target in scan(pairs)
        if is_empty(source, target)
    )
    reasons = ", ".join(f"{side} {count:,}" for side, count in sides.items())
    return f"{sides.total():,} ({reasons})" if sides else "0"


def _overlaps(splits: dict[str, Dataset], shown: set[str]) -> Iterator[str]:
    hashes = cache(lambda split: _source_hashes(splits[split]))
    for first, second in combinations(splits, 2):
        if shown & {first, second}:
            shared = np.isin(hashes(second), hashes(first)).sum()
            yield f"Overlap, {second} pairs whose source is also in {first}: {shared:,}"


def _short(text: str) -> str:
    return f"{text[:100]!r}{'...' if len(text) > 100 else ''}"


def _spread(lengths: np.ndarray, counted: int) -> str:
    percentiles = np.percentile(lengths, [50, 99, 100], method="higher")
    median, high, longest = (f"over {counted:,}" if n > counted else f"{n:,}" for n in percentiles)
    return f"median {median}, 99% within {high}, longest {longest}"


def _non_empty(pairs: Dataset) -> Iterator[tuple[str, str]]:
    return (pair for pair in scan(pairs) if not is_empty(*pair))


def _source_hashes(pairs: Dataset) -> np.ndarray:
    return np.fromiter((leak_hash(source) for source, _ in _non_empty(pairs)), np.uint64)
