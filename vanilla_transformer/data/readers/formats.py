"""One reader for each file format. Each streams (source, target) pairs and leaves the text untouched."""

import json
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import chain, islice, zip_longest
from pathlib import Path
from typing import Any

from ...errors import UserError
from ...runtime.lines import is_unicode, read_lines
from .arrow import read_parquet
from .columns import HEAD, Columns
from .po import read_po
from .tables import read_table
from .tmx import read_units
from .xliff import read_xliff
from .xlsx import read_xlsx

Pairs = Iterator[tuple[str, str]]
Record = tuple[str, dict[str, Any]]  # its place in the file, and its cells

JSON = (".jsonl", ".ndjson", ".json")
XLIFF = (".xlf", ".xliff")
SUFFIXES = (".tsv", ".tab", ".txt", ".csv", ".xlsx", *JSON, ".parquet", ".tmx", *XLIFF, ".po")
OTHER_SPREADSHEETS = (".xls", ".xlsb", ".xlsm", ".ods", ".numbers")


def suffix(path: Path) -> str:
    return Path(path.name.lower().removesuffix(".gz")).suffix


def read_files(files: Sequence[Path], columns: Columns, encoding: str, notes: Counter[str]) -> Pairs:
    """Read two line-aligned files, or one file of pairs. `notes` counts what a file holds besides pairs."""
    path, kind = files[0], suffix(files[0])
    if len(files) == 2:
        return read_aligned(path, files[1], encoding)
    if kind == ".parquet":
        return read_parquet(path, columns)
    if kind == ".tmx":
        return _read_records(read_units(path, encoding, notes), columns, path, notes, keep_partial=False)
    if kind in XLIFF:
        return read_xliff(path, columns, encoding, notes)
    if kind == ".po":
        return read_po(path, columns, encoding, notes)
    if kind == ".xlsx":
        return read_xlsx(path, columns, notes)
    if kind in JSON:
        pairs = _read_records(_json_records(path, encoding, columns), columns, path, notes, keep_partial=True)
    else:
        pairs = read_table(path, columns, encoding, notes, is_csv=kind == ".csv")
    return columns.refuse_ids(pairs, path)


def read_aligned(first: str | Path, second: str | Path, encoding: str) -> Pairs:
    """Pair two files line by line. Only blank lines at the end of one may be left over."""
    firsts = seconds = 0
    unpaired = False
    for a, b in zip_longest(read_lines(first, encoding), read_lines(second, encoding)):
        firsts += a is not None
        seconds += b is not None
        if a is not None and b is not None:
            yield a, b
        elif (a or b or "").strip():
            unpaired = True
    if unpaired:
        raise UserError(f"{first} has {firsts:,} lines but {second} has {seconds:,}: they are not aligned.")


def _read_records(
    records: Iterable[Record], columns: Columns, path: Path, notes: Counter[str], *, keep_partial: bool
) -> Pairs:
    """Read records that each name their own languages."""
    find = lru_cache(lambda labels: columns.find(labels, path))
    seen: dict[str, None] = {}
    complete = False
    for place, record in records:
        cells, positions = list(record.values()), find(tuple(record))
        if None in positions:
            if len(seen) < 30:  # enough for the message
                seen.update(dict.fromkeys(record))
            notes[f"lacking a language, {'kept as empty pairs' if keep_partial else 'left out'}"] += 1
        else:
            complete = True
        if keep_partial or None not in positions:
            source, target = ("" if i is None else _text(cells[i], path, place) for i in positions)
            yield source, target
    if seen and not complete:
        raise columns.error(seen, path)


def _text(cell: Any, path: Path, place: str) -> str:
    if isinstance(cell, list | dict):
        raise UserError(f"{path}, {place}: found a {type(cell).__name__} where a sentence should be.")
    if not isinstance(cell, str):
        return "" if cell is None else json.dumps(cell)
    if not is_unicode(cell):
        raise UserError(f"{path}, {place}: found half a character (a lone surrogate).")
    return cell


def _json_records(path: Path, encoding: str, columns: Columns) -> Iterator[Record]:
    """Flat records. One that lacks its `indonesian` must not have its `id` read instead."""
    records = ((place, _flatten(record, columns)) for place, record in _json_objects(path, encoding))
    head = list(islice(records, HEAD))
    false_friends = columns.false_friends({label for _, record in head for label in record})
    for place, record in chain(head, records):
        for label in false_friends:
            record.pop(label, None)
        yield place, record


def _flatten(record: dict[str, Any], columns: Columns) -> dict[str, Any]:
    """Bring up the fields of objects such as `translation`. An `id` beside those is not a language."""
    objects = {name: cell for name, cell in record.items() if isinstance(cell, dict)}
    if not objects:
        return record
    doubtful = set(filter(columns.is_doubtful, record))
    if doubtful and any(columns.holds_languages(name, list(fields)) for name, fields in objects.items()):
        record = {name: cell for name, cell in record.items() if name not in doubtful}
    nested = {name: cell for fields in objects.values() for name, cell in fields.items()}
    return nested | record | objects.get("translation", {})


def _json_objects(path: Path, encoding: str) -> Iterator[Record]:
    decode = json.JSONDecoder(parse_int=str, parse_float=str, strict=False).decode
    for number, line in enumerate(read_lines(path, encoding), 1):
        if not line.strip():
            continue
        try:
            record = decode(line)
        except (json.JSONDecodeError, RecursionError):
            record = None
        if not isinstance(record, dict):
            raise UserError(
                f"{path}, line {number}: not JSON Lines, which has one whole object on each line."
            )
        yield f"line {number}", record
