"""Pairs from Arrow tables: Parquet files, and datasets from the Hub or in memory."""

from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

import pyarrow as pa
import pyarrow.parquet as pq

from ...errors import UserError
from ...runtime.lines import open_file, reading
from .columns import Columns, Pairs

if TYPE_CHECKING:  # it takes a second to import, which a glossary does not need
    from datasets import Dataset

ROWS = 128  # turned into strings at a time: few, because a cell may be very long


def read_parquet(path: Path, columns: Columns, encoding: str, notes: Counter[str]) -> Pairs:
    try:
        with reading(path), open_file(path, "rb") as file:
            batches = pq.ParquetFile(file, buffer_size=1 << 20, pre_buffer=False).iter_batches(ROWS)
            yield from columns.refuse_ids(_read_tables(map(pa.table, batches), columns, path), path)
    except pa.ArrowException as error:
        raise UserError(f"{path} is not a readable Parquet file: {error}") from None


def read_dataset(dataset: "Dataset", columns: Columns, name: str) -> Iterator[tuple[str, str]]:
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


def _read_tables(tables: Iterable[pa.Table], columns: Columns, where: object) -> Iterator[tuple[str, str]]:
    for table in tables:
        table = _without_ids(table, columns).flatten()
        positions = _find(table.column_names, columns, where)
        for start in range(0, len(table), ROWS):
            try:
                sides = [table[i].slice(start, ROWS).cast(pa.string()).fill_null("") for i in positions]
                sources, targets = (side.to_pylist() for side in sides)
            except (pa.ArrowException, UnicodeDecodeError) as error:
                raise UserError(f"{where}: the chosen columns do not hold text ({error}).") from None
            yield from zip(sources, targets, strict=True)


def _without_ids(table: pa.Table, columns: Columns) -> pa.Table:
    """Drop a column `id` that stands beside `translation`, as in OPUS: only the field `id` is Indonesian."""
    structs = [field for field in table.schema if pa.types.is_struct(field.type)]
    if any(columns.holds_languages(field.name, field.type.names) for field in structs):
        return table.drop_columns(list(filter(columns.is_doubtful, table.column_names)))
    return table


def _find(names: list[str], columns: Columns, where: object) -> tuple[int, int]:
    """The languages are columns, or fields of a column, which are named like `translation.en`."""
    fields = [name.rpartition(".")[2] for name in names]
    for labels in (fields, names):
        source, target = columns.find(labels, where)
        if source is not None and target is not None:
            return source, target
    raise columns.error(names, where)
