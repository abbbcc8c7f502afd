"""Pairs kept as memory-mapped Arrow files, so that a corpus is parsed once and never held in memory.

Nothing is kept only here: a file that is missing or differs from its checksum is made again.
"""

import json
import os
import shutil
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from itertools import chain, islice
from pathlib import Path
from tempfile import SpooledTemporaryFile, TemporaryDirectory
from typing import Any

import datasets
import pyarrow as pa
import xxhash
from datasets.table import MemoryMappedTable
from filelock import FileLock

from ..errors import UserError
from ..runtime.files import write_atomically, write_failure
from ..runtime.lines import is_unicode
from .readers.arrow import read_dataset
from .readers.columns import Columns

VERSION = 6  # raise it when a reader changes what it makes of the same bytes
BATCH = 10_000  # pairs. Fingerprints depend on it, and runs resume by their fingerprint.
CHUNK = 1_000_000  # characters in memory at a time
BLOCK = 1 << 20  # bytes hashed at a time
SCHEMA = pa.schema({"source": pa.string(), "target": pa.string()})

Reader = Callable[[Counter[str]], Iterable[tuple[str, str]]]
Facts = dict[str, Any]  # what is kept about a file, beside it

# The file and the fingerprint of each dataset opened here. A selection or a transform of one keeps its
# file, but gets another fingerprint.
_opened: set[tuple[str, str]] = set()


def digest(value: object) -> str:
    return xxhash.xxh3_64_hexdigest(ascii(value).encode())


def file_hash(path: Path) -> str:
    hasher = xxhash.xxh3_128()
    with path.open("rb") as file:
        while block := file.read(BLOCK):
            hasher.update(block)
    return hasher.hexdigest()


def write_once(key: object, name: str, write: Callable[[Path], Facts | None]) -> tuple[Path, Facts]:
    """The intact file for a key, and the facts that `write` returned. Only one process writes it."""
    with _cache_folder() as cache:
        path = cache / digest(key) / name
        facts = _facts_if_intact(path)
        if facts is None:
            path.parent.mkdir(exist_ok=True)
            with FileLock(path.with_name("lock")):
                facts = _facts_if_intact(path)  # another process may have written it while this one waited
                if facts is None:
                    facts = _write_with_checksum(path, write)
    return path, facts


def write_folder_once(key: object, write: Callable[[Path], None]) -> Path:
    """The intact folder for a key. `write` fills an empty one, and only one process calls it."""
    with _cache_folder() as cache:
        folder = cache / digest(key) / "files"
        if _facts_if_intact(folder) is None:
            folder.parent.mkdir(exist_ok=True)
            with FileLock(folder.with_name("lock")):
                if _facts_if_intact(folder) is None:
                    shutil.rmtree(folder, ignore_errors=True)
                    folder.mkdir()
                    write(folder)
                    _write_checksum(folder, {})
    return folder


def cached(key: object, read: Reader, name: str) -> tuple[datasets.Dataset, dict[str, int]]:
    """The pairs that `read` yields and the notes that it takes, calling it only once for each key.

    The dataset's fingerprint is a hash of its text.
    """

    def write(path: Path) -> Facts:
        notes: Counter[str] = Counter()
        fingerprint = _write_pairs(read(notes), path, name)
        return {"fingerprint": fingerprint, "notes": dict(notes)}

    path, facts = write_once((VERSION, key), "pairs.arrow", write)
    return _open(path, facts["fingerprint"]), facts["notes"]


def cached_by_text(pairs: Iterable[tuple[str, str]], name: str) -> datasets.Dataset:
    """For pairs in memory, which have no key but their text. They are read once."""
    with _cache_folder() as cache, TemporaryDirectory(dir=cache) as folder:
        draft = Path(folder) / "pairs.arrow"
        fingerprint = _write_pairs(pairs, draft, name)
        path, _ = write_once((VERSION, fingerprint), "pairs.arrow", lambda path: os.replace(draft, path))
    return _open(path, fingerprint)


def in_cache(dataset: datasets.Dataset) -> datasets.Dataset:
    """The same pairs, in a dataset whose fingerprint is a hash of their text."""
    return dataset if _whole_file(dataset) else cached_by_text(scan(dataset), "The dataset")


def scan(dataset: datasets.Dataset) -> Iterator[tuple[str, str]]:
    """The pairs of any dataset that has the columns `source` and `target`."""
    filename = _whole_file(dataset)
    if filename is None:
        columns = Columns("source", "target", source_column="source", target_column="target")
        yield from read_dataset(dataset, columns, "The dataset")
        return
    with pa.OSFile(filename) as file:  # not the memory map, whose pages would stay resident
        for batch in pa.ipc.open_stream(file):
            yield from zip(batch["source"].to_pylist(), batch["target"].to_pylist(), strict=True)


def chunks(pairs: Iterable[tuple[str, str]]) -> Iterator[tuple[list[str], list[str]]]:
    """The sources and the targets, about CHUNK characters at a time."""
    sources, targets, size = [], [], 0
    for source, target in pairs:
        sources.append(source)
        targets.append(target)
        size += len(source) + len(target) + 1
        if size >= CHUNK:
            yield sources, targets
            sources, targets, size = [], [], 0
    if sources:
        yield sources, targets


@contextmanager
def _cache_folder() -> Iterator[Path]:
    folder = Path(datasets.config.HF_DATASETS_CACHE) / "vanilla_transformer"
    advice = "HF_DATASETS_CACHE chooses another folder."
    if not is_unicode(str(folder)):
        raise UserError(f"Cannot cache the data: the path {str(folder)!a} is not UTF-8. {advice}")
    try:
        folder.mkdir(parents=True, exist_ok=True)
        yield folder
    except OSError as error:
        raise UserError(
            f"Cannot cache the data in {folder}: {write_failure(error, folder)}. {advice}"
        ) from None


def _sidecar(path: Path) -> Path:
    return path.with_name("checksum.json")


def _checksum(path: Path, facts: Facts) -> str:
    """The checksum includes the key, as the folder's name, so files copied from another key fail it."""
    if path.is_dir():  # its hidden files are locks
        return digest([path.parent.name, [file_hash(file) for file in sorted(path.glob("[!.]*"))]])
    return digest([path.parent.name, file_hash(path), facts])


def _facts_if_intact(path: Path) -> Facts | None:
    try:
        checksum, facts = json.loads(_sidecar(path).read_bytes())
        return facts if checksum == _checksum(path, facts) else None
    except (OSError, ValueError, TypeError):
        return None


def _write_with_checksum(path: Path, write: Callable[[Path], Facts | None]) -> Facts:
    facts: Facts = {}
    write_atomically(path, lambda draft: facts.update(write(draft) or {}))
    _write_checksum(path, facts)
    return facts


def _write_checksum(path: Path, facts: Facts) -> None:
    record = json.dumps([_checksum(path, facts), facts])
    write_atomically(_sidecar(path), lambda draft: draft.write_text(record))


def _open(path: Path, fingerprint: str) -> datasets.Dataset:
    dataset = datasets.Dataset(MemoryMappedTable.from_file(str(path)), fingerprint=fingerprint)
    _opened.add((dataset.cache_files[0]["filename"], fingerprint))
    return dataset


def _whole_file(dataset: datasets.Dataset) -> str | None:
    """The cached file that holds exactly this dataset's rows, if there is one."""
    for file in dataset.cache_files:
        if (file["filename"], dataset._fingerprint) in _opened and os.path.exists(file["filename"]):
            return file["filename"]
    return None


def _write_pairs(pairs: Iterable[tuple[str, str]], path: Path, name: str) -> str:
    """Return the fingerprint: a hash of each BATCH's sources and then its targets."""
    fingerprint, remaining = xxhash.xxh3_64(), iter(pairs)
    try:
        with pa.OSFile(str(path), "wb") as file, pa.ipc.new_stream(file, SCHEMA) as writer:
            for first in remaining:
                batch = chain([first], islice(remaining, BATCH - 1))
                _write_batch(batch, writer, fingerprint, path.parent)
    except UnicodeEncodeError as error:
        near = error.object[max(error.start - 30, 0) : error.end]
        raise UserError(f"{name} holds half a character (a lone surrogate): {near!r}.") from None
    return fingerprint.hexdigest()


def _write_batch(
    pairs: Iterable[tuple[str, str]], writer: pa.RecordBatchStreamWriter, hasher: xxhash.xxh3_64, folder: Path
) -> None:
    between, end = b"\xff", b"\xfe"  # bytes that UTF-8 never uses
    # The targets wait for their turn to be hashed, on disk if they are long.
    with SpooledTemporaryFile(16 * BLOCK, dir=str(folder)) as waiting:
        for index, (sources, targets) in enumerate(chunks(pairs)):
            start = between if index else b""
            hasher.update(start + between.join(map(str.encode, sources)))
            waiting.write(start + between.join(map(str.encode, targets)))
            writer.write_table(pa.table([sources, targets], schema=SCHEMA))
        hasher.update(end)
        waiting.seek(0)
        while block := waiting.read(BLOCK):
            hasher.update(block)
        hasher.update(end)
