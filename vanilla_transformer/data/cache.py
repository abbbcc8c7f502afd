"""Pairs kept as memory-mapped Arrow files, so that a corpus is parsed once and never held in memory.

The cache has a folder for each key, which also serves for tokens and indexes. A folder that is missing or
differs from its checksum is made again, so the cache can be deleted.
"""

import hashlib
import json
import os
import shutil
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from itertools import chain, islice
from pathlib import Path
from tempfile import SpooledTemporaryFile, TemporaryDirectory

import datasets
import pyarrow as pa
import xxhash
from datasets.table import MemoryMappedTable
from filelock import FileLock

from ..errors import UserError
from ..runtime.files import is_unicode, write_failure

VERSION = 7  # raise it when a reader changes what it makes of the same bytes
BATCH = 10_000  # pairs. Fingerprints depend on it, and runs resume by their fingerprint.
CHUNK = 1_000_000  # characters in memory at a time
BLOCK = 1 << 20  # bytes hashed at a time
SCHEMA = pa.schema({"source": pa.string(), "target": pa.string()})

Reader = Callable[[Counter[str]], Iterable[tuple[str, str]]]

# The file and the fingerprint of each dataset opened here. A selection or a transform keeps the
# file, but gets another fingerprint.
_opened: set[tuple[str, str]] = set()


def digest(value: object) -> str:
    return xxhash.xxh3_64_hexdigest(ascii(value).encode())


def file_hash(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, xxhash.xxh3_128).hexdigest()


def write_folder_once(key: object, write: Callable[[Path], object]) -> Path:
    """The intact folder for a key. `write` fills an empty one, and only one process calls it."""
    with _cache_folder() as cache:
        folder = cache / digest(key) / "files"
        if _is_intact(folder):
            return folder
        folder.parent.mkdir(exist_ok=True)
        with FileLock(folder.with_name("lock")):
            if not _is_intact(folder):  # another process may have written it while this one waited
                shutil.rmtree(folder, ignore_errors=True)
                folder.mkdir()
                try:
                    write(folder)
                except BaseException:
                    shutil.rmtree(folder, ignore_errors=True)  # the disk may be full
                    raise
                folder.with_name("checksum.txt").write_bytes(_checksum(folder))
    return folder


def cached(key: object, read: Reader, name: str) -> tuple[datasets.Dataset, dict[str, int]]:
    """The pairs that `read` yields and the notes that it takes, calling it only once for each key.

    The dataset's fingerprint is a hash of its text.
    """

    def write(folder: Path) -> None:
        notes: Counter[str] = Counter()
        fingerprint = _write_pairs(read(notes), folder / "pairs.arrow", name)
        (folder / "facts.json").write_text(json.dumps([fingerprint, notes]))

    folder = write_folder_once((VERSION, key), write)
    fingerprint, notes = json.loads((folder / "facts.json").read_text())
    return _open(folder, fingerprint), notes


def cached_by_text(pairs: Iterable[tuple[str, str]], name: str) -> datasets.Dataset:
    """Cache pairs that have no key but their text, such as those in memory. They are read once."""
    with _cache_folder() as cache, TemporaryDirectory(dir=cache) as scratch:
        draft = Path(scratch, "pairs.arrow")
        fingerprint = _write_pairs(pairs, draft, name)
        folder = write_folder_once((VERSION, fingerprint), lambda folder: draft.rename(folder / draft.name))
    return _open(folder, fingerprint)


def in_cache(dataset: datasets.Dataset) -> datasets.Dataset:
    """The same pairs, in a dataset whose fingerprint is a hash of their text."""
    return dataset if _whole_file(dataset) else cached_by_text(scan(dataset), "The dataset")


def scan(dataset: datasets.Dataset) -> Iterator[tuple[str, str]]:
    """The pairs of any dataset that has the columns `source` and `target`."""
    filename = _whole_file(dataset)
    if filename is None:
        for rows in dataset.iter(128):  # few at a time, because a text may be very long
            yield from zip(rows["source"], rows["target"], strict=True)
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


def _checksum(folder: Path) -> bytes:
    """It includes the key, so files copied from another key's folder fail it. Hidden files are locks."""
    return digest([folder.parent.name, [file_hash(file) for file in sorted(folder.glob("[!.]*"))]]).encode()


def _is_intact(folder: Path) -> bool:
    try:
        return folder.with_name("checksum.txt").read_bytes() == _checksum(folder)
    except OSError:
        return False


def _open(folder: Path, fingerprint: str) -> datasets.Dataset:
    table = MemoryMappedTable.from_file(str(folder / "pairs.arrow"))
    dataset = datasets.Dataset(table, fingerprint=fingerprint)
    _opened.add((dataset.cache_files[0]["filename"], fingerprint))
    return dataset


def _whole_file(dataset: datasets.Dataset) -> str | None:
    """The cached file that holds exactly this dataset's rows, if there is one."""
    for file in dataset.cache_files:
        if (file["filename"], dataset._fingerprint) in _opened and os.path.exists(file["filename"]):
            return file["filename"]
    return None


def _write_pairs(pairs: Iterable[tuple[str, str]], path: Path, name: str) -> str:
    """Write the file, and return the fingerprint: a hash of each BATCH's sources and then its targets."""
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
    # The targets are hashed after the sources, so they wait here, on disk if they are long.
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
