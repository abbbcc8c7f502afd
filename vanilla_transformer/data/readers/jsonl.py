"""Pairs from JSON Lines: one object on each line, flat or with a `translation` object."""

import json
from collections import Counter
from collections.abc import Iterator
from itertools import chain, islice
from pathlib import Path
from typing import Any

from ...errors import UserError
from ...runtime.lines import read_lines
from .columns import HEAD, Columns, Pairs
from .records import Record, pairs_of_records


def read_jsonl(path: Path, columns: Columns, encoding: str, notes: Counter[str]) -> Pairs:
    pairs = pairs_of_records(
        _json_records(path, encoding, columns, notes), columns, path, notes, keep_partial=True
    )
    return columns.refuse_ids(pairs, path)


def _json_records(path: Path, encoding: str, columns: Columns, notes: Counter[str]) -> Iterator[Record]:
    """Flat records, without labels such as `id` that a record lacking `indonesian` would fall back on."""
    records = ((place, _flatten(record, columns)) for place, record in _json_objects(path, encoding, notes))
    head = list(islice(records, HEAD))
    not_languages = columns.not_languages({label for _, record in head for label in record})
    for place, record in chain(head, records):
        for label in not_languages:
            record.pop(label, None)
        yield place, record


def _flatten(record: dict[str, Any], columns: Columns) -> dict[str, Any]:
    """Move the fields of objects such as `translation` to the top. An `id` beside those is not a language."""
    objects = {name: cell for name, cell in record.items() if isinstance(cell, dict)}
    if not objects:
        return record
    doubtful = set(filter(columns.is_doubtful, record))
    if doubtful and any(columns.holds_languages(name, list(fields)) for name, fields in objects.items()):
        record = {name: cell for name, cell in record.items() if name not in doubtful}
    nested = {name: cell for fields in objects.values() for name, cell in fields.items()}
    return nested | record | objects.get("translation", {})


def _json_objects(path: Path, encoding: str, notes: Counter[str]) -> Iterator[Record]:
    """A program that appends to the file, as `serve` does, may have been killed within the last line."""
    decode = json.JSONDecoder(parse_int=str, parse_float=str, strict=False).decode
    for number, line in enumerate(read_lines(path, encoding, keep_ends=True, may_be_cut=True), 1):
        if not line.strip():
            continue
        try:
            record = decode(line)
        except (json.JSONDecodeError, RecursionError):
            record = None
        if record is None and line.startswith("{") and not line.endswith("\n"):
            notes["an unfinished last line, left out"] += 1
            return
        if not isinstance(record, dict):
            raise UserError(
                f"{path}, line {number}: not JSON Lines, which has one whole object on each line."
            )
        yield f"line {number}", record
