"""Pairs kept as memory-mapped Arrow files, so that a corpus is parsed once and never held in memory."""

import json
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from pathlib import Path

import datasets
import pyarrow as pa
import xxhash
from datasets.table import MemoryMappedTable
from filelock import FileLock

from ..errors import UserError
from ..runtime.files import write_atomically

VERSION = 1  # raise it when a reader changes what it makes of the same bytes
BATCH = 10_000
SCHEMA = pa.schema({"source": pa.string(), "target": pa.string()})

Reader = Callable[[Counter[str]], Iterable[tuple[str, str]]]


def digest(value: object) -> str:
    return xxhash.xxh3_64_hexdigest(ascii(value).encode())


def write_once(key: object, name: str, write: Callable[[Path], None]) -> Path:
    """The cached file for a key. It appears whole or not at all, and only one process writes it."""
    folder = Path(datasets.config.HF_DATASETS_CACHE) / "vanilla_transformer" / digest(key)
    path = folder / name
    try:
        if not path.exists():
            folder.mkdir(parents=True, exist_ok=True)
            with FileLock(folder / "lock"):
                if not path.exists():  # another process may have written it while this one waited
                    write_atomically(path, write)
    except OSError as error:
        raise UserError(
            f"Cannot cache the data: {error}. HF_DATASETS_CACHE chooses another folder."
        ) from None
    return path


def cached(key: object, read: Reader, name: str) -> tuple[datasets.Dataset, dict[str, int]]:
    """The pairs that `read` yields and the notes that it takes, calling it only once for each key.

    The dataset's fingerprint is a hash of its text.
    """

    def write(path: Path) -> None:
        notes: Counter[str] = Counter()
        fingerprint = _write(iter(read(notes)), path)
        path.with_name("pairs.json").write_text(json.dumps([fingerprint, notes]))

    try:
        pairs = write_once((VERSION, key), "pairs.arrow", write)
    except UnicodeEncodeError as error:
        near = error.object[max(error.start - 30, 0) : error.end]
        raise UserError(f"{name} holds half a character (a lone surrogate): {near!r}.") from None
    fingerprint, notes = json.loads(pairs.with_name("pairs.json").read_text())
    return datasets.Dataset(MemoryMappedTable.from_file(str(pairs)), fingerprint=fingerprint), notes


def scan(dataset: datasets.Dataset) -> Iterator[tuple[str, str]]:
    """The pairs of a whole dataset from `cached`, not of a selection from one.

    It reads the file, not the memory map, whose pages would stay resident.
    """
    with pa.OSFile(dataset.cache_files[0]["filename"]) as file:
        for batch in pa.ipc.open_stream(file):
            yield from zip(batch["source"].to_pylist(), batch["target"].to_pylist(), strict=True)


def _write(pairs: Iterator[tuple[str, str]], path: Path) -> str:
    text = xxhash.xxh3_64()
    with pa.OSFile(str(path), "wb") as file, pa.ipc.new_stream(file, SCHEMA) as writer:
        while batch := list(islice(pairs, BATCH)):
            sides = list(zip(*batch, strict=True))
            for side in sides:
                text.update(b"\xff".join(map(str.encode, side)) + b"\xfe")  # bytes that UTF-8 never uses
            writer.write_table(pa.table(sides, schema=SCHEMA))
    return text.hexdigest()
