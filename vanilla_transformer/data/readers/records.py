"""Pairs from records with named fields: JSON Lines, Parquet, and datasets from the Hub or in memory.

The languages are a record's own fields, or those of a nested record such as `translation`.
"""

import json
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from itertools import chain, islice
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pyarrow as pa
import pyarrow.parquet as pq

from ...errors import UserError
from ...runtime.files import open_file, read_lines, reading
from .columns import HEAD, Columns, Pairs, Record, pairs_of_records

if TYPE_CHECKING:  # `datasets` takes a second to import, and a glossary does not need it
    from datasets import Dataset

ROWS = 128  # Arrow's rows that are turned into strings at a time: few, because a cell may be very long


def read_jsonl(path: Path, columns: Columns, encoding: str, notes: Counter[str]) -> Pairs:
    records = _json_records(path, columns, encoding, notes)
    head = list(islice(records, HEAD))
    # Without this, a record that lacks `indonesian` would give its `id`.
    unused = columns.not_languages({label for _, cells in head for label in cells})
    records = ((place, _without(cells, unused)) for place, cells in chain(head, records))
    return columns.refuse_ids(pairs_of_records(records, columns, path, notes, keep_partial=True), path)


def _json_records(path: Path, columns: Columns, encoding: str, notes: Counter[str]) -> Iterator[Record]:
    """Each line's object, with the fields of nested objects moved to the top."""
    decode = json.JSONDecoder(parse_int=str, parse_float=str, strict=False).decode
    for number, line in enumerate(read_lines(path, encoding, keep_ends=True, may_be_cut=True), 1):
        if not line.strip():
            continue
        try:
            record = decode(line)
        except (json.JSONDecodeError, RecursionError):
            record = None
        # A program that appends to the file, as `serve` does, may have been killed within the last line.
        if record is None and line.startswith("{") and not line.endswith("\n"):
            notes["an unfinished last line, left out"] += 1
            return
        if not isinstance(record, dict):
            raise UserError(
                f"{path}, line {number}: not JSON Lines, which has one whole object on each line."
            )
        if nested := {name: cell for name, cell in record.items() if isinstance(cell, dict)}:
            inner = {name: cell for fields in nested.values() for name, cell in fields.items()}
            outer = _without(record, columns.not_languages_beside(record, nested))
            record = inner | outer | nested.get("translation", {})
        yield f"line {number}", record


def _without(cells: dict[str, Any], labels: Collection[str]) -> dict[str, Any]:
    return {label: cell for label, cell in cells.items() if label not in labels} if labels else cells


def read_parquet(path: Path, columns: Columns, encoding: str, notes: Counter[str]) -> Pairs:
    try:
        with reading(path), open_file(path, "rb") as file:
            batches = pq.ParquetFile(file, buffer_size=1 << 20, pre_buffer=False).iter_batches(ROWS)
            yield from columns.refuse_ids(_read_tables(map(pa.table, batches), columns, path), path)
    except pa.ArrowException as error:
        raise UserError(f"{path} is not a readable Parquet file: {error}") from None


def read_dataset(dataset: "Dataset", columns: Columns, name: str) -> Pairs:
    """The rows that indexing the dataset gives: after any selection, shuffle, format or transform."""
    shown = dataset.format
    if shown["type"] == "custom":
        tables = map(_as_table, dataset.iter(ROWS))
    else:
        visible = None if shown["output_all_columns"] else shown["columns"]
        tables = dataset.with_format("arrow", columns=visible).iter(10_000)
    return columns.refuse_ids(_read_tables(tables, columns, name), name)


def _as_table(batch: dict[str, object]) -> pa.Table:
    arrays = {}
    for name, cells in batch.items():
        with suppress(pa.ArrowException, TypeError):  # a transform may also give tensors or images
            arrays[name] = pa.array(cells)
    return pa.table(arrays)


def _read_tables(tables: Iterable[pa.Table], columns: Columns, where: object) -> Pairs:
    for table in tables:
        nested = {field.name: field.type.names for field in table.schema if pa.types.is_struct(field.type)}
        table = table.drop_columns(columns.not_languages_beside(table.column_names, nested)).flatten()
        positions = _find(table.column_names, columns, where)
        for start in range(0, len(table), ROWS):
            try:
                sides = [table[i].slice(start, ROWS).cast(pa.string()).fill_null("") for i in positions]
                sources, targets = (side.to_pylist() for side in sides)
            except (pa.ArrowException, UnicodeDecodeError) as error:
                raise UserError(f"{where}: the chosen columns do not hold text ({error}).") from None
            yield from zip(sources, targets, strict=True)


def _find(names: list[str], columns: Columns, where: object) -> tuple[int, int]:
    """The languages are columns, or fields of a column, which are named like `translation.en`."""
    fields = [name.rpartition(".")[2] for name in names]
    for labels in (fields, names):
        source, target = columns.find(labels, where)
        if source is not None and target is not None:
            return source, target
    raise columns.not_found(names, where)
