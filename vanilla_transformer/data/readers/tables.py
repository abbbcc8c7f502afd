"""Pairs from TSV and CSV files, as corpora ship them and spreadsheets save them."""

import csv
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path
from statistics import mode
from typing import NamedTuple

from ...errors import UserError
from ...runtime.lines import MAX_LINE, read_lines
from .columns import HEAD, Columns, NoPairs, Pairs
from .header import Layout, find_header, find_phrased_header, without_header
from .quotes import is_quoted

SEPARATORS = "\t,;|"


class Dialect(NamedTuple):
    separator: str
    quotes: bool = True  # if not, a quote is a character like any other
    spaced: bool = False  # a space follows each separator


TSV = Dialect("\t", quotes=False)
QUOTED_TSV = Dialect("\t")

Heads = dict[Dialect, list[list[str]]]  # the first rows, as each dialect would read them


class Table(NamedTuple):
    dialect: Dialect
    head: list[list[str]]
    layout: Layout


class _BadQuotes(UserError):
    pass


def read_csv(path: Path, columns: Columns, encoding: str, notes: Counter[str]) -> Pairs:
    return columns.refuse_ids(_read_table(path, columns, encoding, notes, is_csv=True), path)


def read_tsv(path: Path, columns: Columns, encoding: str, notes: Counter[str]) -> Pairs:
    return columns.refuse_ids(_read_table(path, columns, encoding, notes, is_csv=False), path)


def _read_table(path: Path, columns: Columns, encoding: str, notes: Counter[str], *, is_csv: bool) -> Pairs:
    """Yield a table's pairs. A row that lacks a cell gives an empty side."""
    if not any(line.strip() for line in read_lines(path, encoding)):
        return
    dialect, head, (header, (source, target)) = _inspect(path, columns, encoding, notes, is_csv)
    if header:
        notes["rows above the header, left out"] += header
    full_rows = [row for row in head[header or 0 :] if len(row) > 1]
    width = len(full_rows[0])
    if dialect == TSV:
        width = max(width, mode(map(len, full_rows[1:] or full_rows)))
    keeps_wide_rows = dialect == TSV and header is None
    if header is not None and full_rows[0][1].startswith(" "):
        dialect = dialect._replace(spaced=True)
    first_pair = 0 if header is None else header + 1
    for line, row in islice(_rows(path, encoding, dialect), first_pair, None):
        if "".join(row[width:]).strip():  # a separator inside a sentence would shift the columns
            if not keeps_wide_rows:
                raise UserError(
                    f"{path}, line {line}: {len(row)} cells in a table of {width} columns. Only a quoted "
                    f"cell of a CSV file can contain {dialect.separator!r}."
                )
            notes["rows with more tabs than the rest, kept"] += 1
        row += [""] * (max(source, target) + 1 - len(row))
        yield row[source], row[target]


def _inspect(path: Path, columns: Columns, encoding: str, notes: Counter[str], is_csv: bool) -> Table:
    dialects = [Dialect(separator, quotes=columns.quotes != "literal") for separator in SEPARATORS]
    if not is_csv and columns.quotes is None:
        dialects.insert(0, TSV)
    heads = {dialect: _head(path, encoding, dialect) for dialect in dialects}
    table = _by_header(heads, columns, path)
    if is_csv:
        return table or _by_separator(heads, columns, path)
    if table and table.dialect != TSV:
        return table
    tabs = dialects[0]
    if (
        columns.quotes is None
        and any(len(row) > 1 for row in heads[TSV])
        and is_quoted(path, encoding, notes)
    ):
        tabs = QUOTED_TSV
    heads = {tabs: heads[tabs]}
    return _by_header(heads, columns, path) or _by_separator(heads, columns, path)


def _head(path: Path, encoding: str, dialect: Dialect) -> list[list[str]]:
    """The first rows, with each cell cut short."""
    head = []
    with suppress(_BadQuotes):  # likely the wrong dialect. If not, reading the file reports the fault.
        for _, row in islice(_rows(path, encoding, dialect), HEAD):
            head.append([cell[:1_000] for cell in row[:10_000]])
    return head


def _rows(path: Path, encoding: str, dialect: Dialect) -> Iterator[tuple[int, list[str]]]:
    """The rows that are not blank, each with the line on which it starts."""
    separator = dialect.separator
    if not dialect.quotes:
        lines = enumerate(read_lines(path, encoding), 1)
        yield from ((line, text.split(separator)) for line, text in lines if text.strip())
        return
    csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE))
    raw = read_lines(path, encoding, keep_ends=True)
    reader = csv.reader(raw, delimiter=separator, skipinitialspace=dialect.spaced, strict=True)
    line = 1
    try:
        for row in reader:
            if "".join(row).strip() and not (line == 1 and separator.join(row) == f"sep={separator}"):
                yield line, row
            line = reader.line_num + 1
    except csv.Error as error:
        raise _BadQuotes(
            f"{path}, line {line}: not valid CSV ({error}). A cell that contains a quote or a line break "
            'goes in double quotes, with its own quotes doubled (""). If the quotes are all text, use '
            "--quotes literal."
        ) from None


def _by_header(heads: Heads, columns: Columns, path: Path) -> Table | None:
    """The table in the first dialect that gives a header naming both languages."""
    for dialect, head in heads.items():
        if found := find_header(head, columns, path):
            return Table(dialect, head, found)
    return None


def _by_separator(heads: Heads, columns: Columns, path: Path) -> Table:
    """The table in the one dialect that divides its rows into columns."""
    dialect = _dividing(heads)
    if dialect is None:
        raise NoPairs(
            f"{path}: found no header that names {columns.source} and {columns.target}, and no "
            f"{'tab' if len(heads) == 1 else 'one separator'} that divides its rows into columns. "
            "Add a header row, or give two line-aligned files by their common prefix."
        )
    head = heads[dialect]
    return Table(dialect, head, find_phrased_header(head, columns) or without_header(head, columns, path))


def _dividing(heads: Heads) -> Dialect | None:
    """The one dialect that divides the most rows into columns, if that is at least half of them."""
    divided = {dialect: sum(len(row) > 1 for row in head) for dialect, head in heads.items()}
    most = max(divided.values())
    best = [d for d in heads if most > 0 and divided[d] == most and 2 * most >= len(heads[d])]
    if len(best) > 1:  # only the true separator gives every row the same number of cells
        best = [d for d in best if len({len(row) for row in heads[d]}) == 1]
    return best[0] if len(best) == 1 else None
