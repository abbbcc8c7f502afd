"""The one way in for parallel text: from a DATA argument to splits of (source, target) pairs."""

import hashlib
import re
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cache, partial
from itertools import compress
from pathlib import Path
from typing import Any

import numpy as np
import xxhash
from datasets import Dataset, load_dataset

from ..errors import UserError
from .cache import BATCH, Reader, cached, digest, scan
from .columns import Columns
from .files import SPLITS, Files, find_files, split_in, usual_name
from .formats import SUFFIXES, read_arrow, read_files, suffix
from .languages import base_language
from .lines import reading
from .sample import sample_splits

HOLD_OUT_SHARE = 0.05
HOLD_OUT_LIMIT = 1_000

Readers = dict[str, tuple[object, Reader]]  # for each split, a cache key and the way to read it


@dataclass
class Corpus:
    """Parallel text as it was read: empty pairs are kept, and the text is untouched."""

    name: str
    source: str
    target: str
    splits: dict[str, Dataset]
    hub_id: str | None = None
    notes: dict[str, dict[str, int]] = field(default_factory=dict)  # what else each split's files held
    declared_split: str | None = None  # what the name of a lone file, such as test.tsv, says it is

    @property
    def fingerprint(self) -> str:
        """A hash of the training and validation text, wherever and however it is stored."""
        return digest([pairs._fingerprint for name, pairs in self.splits.items() if name != "test"])

    def split(self, name: str) -> tuple[str, Dataset]:
        """A split as it was read, under its usual name (`validation` for `dev`)."""
        usual = usual_name(name)
        if usual in self.splits:
            return usual, self.splits[usual]
        if usual == self.declared_split:
            return usual, self.splits["train"]
        raise UserError(f"{self.name} has no {name} split. It has: {', '.join(self.splits)}.")

    def training_splits(self) -> tuple[Dataset, Dataset]:
        """The training and validation pairs. Without a validation split, one is held out."""
        _, train = self.split("train")
        if "validation" in self.splits:
            return train, self.splits["validation"]
        held_out = cache(lambda: _choose_hold_out(train, self.name))

        def part(held: bool) -> Dataset:
            key = (train._fingerprint, HOLD_OUT_SHARE, HOLD_OUT_LIMIT, held)
            return cached(key, lambda _: compress(scan(train), held_out() == held), self.name)[0]

        return part(False), part(True)

    def evaluation_split(self, name: str | None = None) -> tuple[str, Dataset]:
        """The pairs to score, and their split's name. The default is `test`, or else `validation`."""
        if name is None:
            name = "test" if "test" in self.splits else self.declared_split or "validation"
        if usual_name(name) == "validation" != self.declared_split and "train" in self.splits:
            return "validation", self.training_splits()[1]
        return self.split(name)


def load_corpus(
    data: str,
    source: str | None = None,
    target: str | None = None,
    *,
    config: str | None = None,
    source_column: str | None = None,
    target_column: str | None = None,
    encoding: str = "utf-8",
) -> Corpus:
    """Read `sample`, a folder of splits, one file, the prefix of two aligned files, or a Hub dataset."""
    hub_id = declared = None
    if data == "sample":
        source = source or ("de" if base_language(target) == "en" else "en")
        target = target or ("en" if base_language(source) == "de" else "de")
        readers = _sample_readers(source, target)
    elif not source or not target:
        raise UserError(f"Name the languages of {data} with --source and --target, such as en and de.")
    else:
        columns, path = Columns(source, target, source_column, target_column), Path(data).expanduser()
        with reading(data):
            found = find_files(path, source, target)
        if found is None:
            hub_id, readers = data, _hub_readers(data, config, columns)
        elif config is not None:
            raise UserError(f"--data-config is for Hub datasets, but {data} is on this machine.")
        else:
            readers = {split: _file_reader(parts, columns, encoding) for split, parts in found.items()}
            if not path.is_dir() and split_in(path.name) != "train":
                declared = split_in(path.name)
    corpus = Corpus(data, source, target, {}, hub_id, declared_split=declared)
    for split, (key, read) in readers.items():
        pairs, notes = cached(key, read, data)
        if len(pairs):  # an empty split is a missing one
            corpus.splits[split], corpus.notes[split] = pairs, notes
    if not corpus.splits:
        raise UserError(f"{data} holds no sentence pairs.")
    return corpus


def is_empty(source: str, target: str) -> bool:
    return not (source.strip() and target.strip())


def sentence_hash(sentence: str) -> int:
    """Equal for sentences that differ only in spacing or letter case."""
    return xxhash.xxh3_64_intdigest("".join(sentence.lower().split()).encode())


def _choose_hold_out(train: Dataset, name: str) -> np.ndarray:
    """Mark the pairs whose sources hash lowest: a fixed draw that keeps a sentence's repeats together."""
    rows = np.fromiter(((sentence_hash(s), is_empty(s, t)) for s, t in scan(train)), "u8,?", len(train))
    hashes, empty = rows["f0"], rows["f1"]
    sentences, counts = np.unique(hashes[~empty], return_counts=True)
    size = min(max(int(HOLD_OUT_SHARE * counts.sum()), 1), HOLD_OUT_LIMIT)
    if len(sentences) > 1:
        # One much-repeated sentence must not become the whole validation set.
        fit = (counts <= max(size // 10, np.median(counts))) & ~np.isin(sentences, hashes[empty])
        if fit.any():
            last = np.searchsorted(np.cumsum(counts[fit]), size)
            return np.isin(hashes, sentences[fit][: last + 1])
    raise UserError(
        f"{name} has too few different sentences with a translation to hold out a validation set."
    )


def _sample_readers(source: str, target: str) -> Readers:
    direction = {("en", "de"): 1, ("de", "en"): -1}.get((base_language(source), base_language(target)))
    if direction is None:
        raise UserError(f"The sample corpus is English and German (en, de), not {source} and {target}.")

    def reader(pairs: list[Any]) -> tuple[object, Reader]:
        return pairs, lambda _: pairs

    return {split: reader([pair[::direction] for pair in pairs]) for split, pairs in sample_splits().items()}


def _file_reader(parts: list[Files], columns: Columns, encoding: str) -> tuple[object, Reader]:
    def read(notes: Counter[str]) -> Iterator[tuple[str, str]]:
        for files in parts:
            yield from read_files(files, columns, encoding, notes)

    def content(path: Path) -> tuple[list[str], str]:
        hasher: Callable[[], Any] = xxhash.xxh3_128
        with reading(path), path.open("rb") as file:
            return path.suffixes[-2:], hashlib.file_digest(file, hasher).hexdigest()

    return ([[content(path) for path in files] for files in parts], columns, encoding), read


def _hub_readers(data: str, config: str | None, columns: Columns) -> Readers:
    missing = f"{data} is not a file, a folder or the prefix of two files"
    if not re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", data) or suffix(Path(data)) in SUFFIXES:
        raise UserError(f"{missing}, and not `sample` or a Hub id (owner/name).")
    try:
        dataset = load_dataset(data, config)
    except Exception as error:  # the Hub client and each file loader have error types of their own
        cause = " ".join(str(error).partition("Example of usage")[0].split())
        if "config" in cause.lower():
            raise UserError(f"{data} needs the right --data-config. {cause}") from error
        raise UserError(f"{missing}, and loading it from the Hub failed: {cause}") from error

    def read(pairs: Dataset, _: Counter[str]) -> Iterator[tuple[str, str]]:
        return read_arrow(pairs.with_format("arrow").iter(BATCH), columns, data)

    readers: Readers = {}
    for split in SPLITS:
        names = [split] if split in dataset else [name for name in dataset if split_in(name) == split]
        if len(names) == 1:
            pairs = dataset[names[0]]
            readers[split] = (data, pairs._fingerprint, columns), partial(read, pairs)
    if not readers:
        raise UserError(f"{data} has no train, validation or test split. It has: {', '.join(dataset)}.")
    return readers
