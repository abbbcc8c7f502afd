"""Where a corpus comes from: the sample, files, the Hub or memory. Splits are read on demand."""

import os
import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, TypeAlias

from datasets import Dataset, DatasetDict, load_dataset

from ..errors import UserError
from ..runtime.files import is_unicode, reading, suffix
from .cache import cached, cached_by_text, file_hash
from .languages import base_language
from .readers import SUFFIXES, read_files
from .readers.columns import Columns, NoPairs
from .readers.paths import SPLITS, Files, choose_split, find_files

OneCorpus: TypeAlias = str | os.PathLike[str] | Dataset | DatasetDict | Sequence[Sequence[str]]
Data: TypeAlias = OneCorpus | Sequence[OneCorpus]
Split = tuple[Dataset, dict[str, int]]  # its pairs, and counts of what else its files held

KINDS = "a path, a Hub id, a Dataset or DatasetDict, a list of (source, target) pairs, or a list of these"


class NotFound(UserError):
    """Nothing has the name that was given."""


@dataclass
class Source:
    """A corpus that has been found, and is not yet read."""

    name: str
    readers: dict[str, Callable[[], Split]]  # every split, by its own name
    roles: dict[str, str]  # for train, validation and test, the name of the split that serves as it
    hub_id: str | None = None
    declared_split: str | None = None
    remarks: list[str] = field(default_factory=list)


def corpora_in(data: Data) -> list[OneCorpus]:
    """Each corpus of `data`. A list of strings names corpora, and a list of pairs of strings is one."""
    if not isinstance(data, list | tuple):
        return [data]
    if not data:
        raise UserError(f"The data is an empty list. Give {KINDS}.")
    if all(map(_is_corpus, data)):
        return list(data)
    if any(isinstance(item, list | tuple) and not _is_corpus(item) for item in data):
        return [data]
    raise _unknown_kind(next(item for item in data if not _is_corpus(item)), "The data's list holds")


def is_sample(data: object) -> bool:
    return isinstance(data, str) and data == "sample"


def open_source(data: OneCorpus, columns: Columns, config: str | None, encoding: str) -> Source:
    if is_sample(data):
        return _from_splits("sample", _sample(columns), columns)
    if isinstance(data, str | os.PathLike):
        return _files_or_hub(data, columns, config, encoding)
    if isinstance(data, DatasetDict):
        for split in data.values():
            if not isinstance(split, Dataset):
                raise _unknown_kind(split, "The DatasetDict holds")
        return _from_splits(f"DatasetDict of {sum(map(len, data.values())):,} rows", data, columns)
    if isinstance(data, Dataset):
        return _from_splits(f"Dataset of {len(data):,} rows", {"train": data}, columns)
    if isinstance(data, list | tuple):
        return _from_splits(f"list of {len(data):,} pairs", {"train": data}, columns)
    raise _unknown_kind(data, "The data is")


def _is_corpus(item: object) -> bool:
    if isinstance(item, list | tuple):
        return any(isinstance(pair, list | tuple) for pair in item[:1])
    return isinstance(item, str | os.PathLike | Dataset | DatasetDict)


def _unknown_kind(item: object, subject: str) -> UserError:
    return UserError(f"{subject} an object of type {type(item).__name__}. Give {KINDS}.")


def _checked_pairs(pairs: Sequence[object]) -> Iterator[tuple[str, str]]:
    for number, pair in enumerate(pairs, 1):
        match pair:
            case (str(source), str(target)):
                yield source, target
            case _:
                raise UserError(
                    f"Item {number:,} of the list is not a (source, target) pair of strings: {pair!r:.80}"
                )


def _from_splits(name: str, splits: Mapping[Any, Any], columns: Columns, hub_id: str | None = None) -> Source:
    """`splits` has a `Dataset` or a list of pairs for each split's name."""

    def read(pairs: Dataset | Sequence[object]) -> Split:
        if not isinstance(pairs, Dataset):
            return cached_by_text(_checked_pairs(pairs), name), {}
        from .readers.records import read_dataset

        if not hub_id:  # only the Hub's fingerprints can be trusted to change with the text
            return cached_by_text(read_dataset(pairs, columns, name), name), {}
        return cached((name, pairs._fingerprint, columns), lambda _: read_dataset(pairs, columns, name), name)

    readers: dict[str, Callable[[], Split]] = {str(split): partial(read, x) for split, x in splits.items()}
    roles = {role: split for role in SPLITS if (split := choose_split(role, readers))}
    source = Source(name, readers, roles, hub_id)
    if others := [split for split in readers if split not in roles.values()]:
        source.remarks.append(f"{name} also holds {', '.join(others)}: not read, unless --split names one.")
    return source


def _sample(columns: Columns) -> dict[str, list[tuple[str, str]]]:
    from .sample import sample_splits

    languages = base_language(columns.source), base_language(columns.target)
    if set(languages) != {"en", "de"}:
        raise NoPairs(
            f"The sample corpus is English and German (en, de), not {columns.source} and {columns.target}."
        )
    if languages == ("en", "de"):
        return sample_splits()
    return {split: [(de, en) for en, de in pairs] for split, pairs in sample_splits().items()}


def _files_or_hub(
    data: str | os.PathLike[str], columns: Columns, config: str | None, encoding: str
) -> Source:
    """A name on disk wins over a Hub id, and a `Path` is never one."""
    name = os.fspath(data)
    if not is_unicode(name):
        raise UserError(f"The path {name!a} is not UTF-8. Rename it.")
    if name == "sample":
        name = "./sample"
    path = Path(os.path.expanduser(name))
    with reading(name):
        found = find_files(path, columns.source, columns.target)
    if found is not None:
        sets = [*found.roles.values(), *found.others]
        return Source(
            name,
            {each.name: partial(_read_files, each.shards, columns, encoding, name) for each in sets},
            {split: each.name for split, each in found.roles.items()},
            declared_split=found.declared_split,
            remarks=found.remarks,
        )
    missing = f"{name:.200} is not a file, a folder or the prefix of two files"
    if not isinstance(data, str):
        raise NotFound(f"{missing}.")
    if not re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", name) or suffix(path) in SUFFIXES:
        raise NotFound(f"{missing}, and not `sample` or a Hub id (owner/name).")
    return _from_splits(name, _download(name, config, missing), columns, hub_id=name)


def _read_files(parts: list[Files], columns: Columns, encoding: str, name: str) -> Split:
    def read(notes: Counter[str]) -> Iterator[tuple[str, str]]:
        for files in parts:
            yield from read_files(files, columns, encoding, notes)

    def content(path: Path) -> tuple[list[str], str]:
        with reading(path):
            # The name of a PO file may give its language.
            return [path.name] if suffix(path) == ".po" else path.suffixes[-2:], file_hash(path)

    contents = [[content(path) for path in files] for files in parts]
    return cached((contents, columns, encoding), read, name)


def _download(name: str, config: str | None, missing: str) -> DatasetDict:
    try:
        return load_dataset(name, config)
    except Exception as error:  # the Hub client and each file loader have error types of their own
        cause = " ".join(str(error).partition("Example of usage")[0].split())
        if "config" in cause.lower():
            raise UserError(f"{name} needs the right --data-config. {cause}") from error
        raise UserError(f"{missing}, and loading it from the Hub failed: {cause}") from error
