"""Pairs from TSV and CSV files, as corpora ship them and spreadsheets save them."""

import csv
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path
from statistics import mode
from typing import NamedTuple

from ..errors import UserError
from .columns import Columns
from .languages import base_language
from .lines import MAX_LINE, read_lines

HEAD = 50  # rows in which to look for the header and the separator


class Dialect(NamedTuple):
    separator: str
    quotes: bool = True  # if not, a quote is a character like any other
    spaced: bool = False  # a space follows each separator


TSV = Dialect("\t", quotes=False)
CSV = [Dialect(separator) for separator in "\t,;|"]

Heads = dict[Dialect, list[list[str]]]  # the first rows, as each dialect would read them
Layout = tuple[Dialect, int, tuple[int, int]]  # also the number of rows to skip, and the two columns


class _BadQuotes(UserError):
    pass


def read_table(
    path: Path, columns: Columns, encoding: str, notes: Counter[str], *, is_csv: bool
) -> Iterator[tuple[str, str]]:
    """Yield a table's pairs. A row that lacks a cell gives an empty side."""
    if not any(line.strip() for line in read_lines(path, encoding)):
        return
    heads: Heads = {dialect: [] for dialect in (CSV if is_csv else [TSV, *CSV])}
    for dialect, head in heads.items():
        with suppress(_BadQuotes):  # likely the wrong dialect; the right one meets the fault again below
            head.extend(row for _, row in islice(_rows(path, encoding, dialect), HEAD))
    dialect, start, (source, target) = _header(heads, columns, path) or _no_header(heads, columns, path)
    if start > 1:
        notes["rows above the header, left out"] += start - 1
    head = [row for row in heads[dialect][max(start - 1, 0) :] if len(row) > 1]
    width = len(head[0]) if dialect.quotes else max(len(head[0]), mode(map(len, head[1:] or head)))
    dialect = dialect._replace(spaced=start > 0 and head[0][1].startswith(" "))
    for line, row in islice(_rows(path, encoding, dialect), start, None):
        if "".join(row[width:]).strip():  # a separator inside a sentence would shift the columns
            if start or dialect.quotes:
                raise UserError(
                    f"{path}, line {line}: {len(row)} cells in a table of {width} columns. Only a quoted "
                    f"cell of a CSV file can contain {dialect.separator!r}."
                )
            notes["rows with more tabs than the rest, kept"] += 1
        row += [""] * (max(source, target) + 1 - len(row))
        yield row[source], row[target]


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
            'goes in double quotes, with its own quotes doubled ("").'
        ) from None


def _header(heads: Heads, columns: Columns, path: Path) -> Layout | None:
    """The layout that the first row naming both languages gives."""
    numbers = columns.numbers()
    wanted = Columns(columns.source, columns.target) if numbers else columns
    for dialect, head in heads.items():
        for index, row in enumerate(head):
            source, target = wanted.find([row[n] for n in numbers if n < len(row)] if numbers else row, path)
            if source is not None and target is not None:
                return dialect, index + 1, numbers or (source, target)
    return None


def _no_header(heads: Heads, columns: Columns, path: Path) -> Layout:
    """The first two columns, unless the file gives a reason to doubt them."""
    divided = {d: sum(len(row) > 1 for row in heads[d]) for d in ([TSV] if TSV in heads else CSV)}
    best = [d for d, n in divided.items() if n == max(divided.values()) and 2 * n >= max(len(heads[d]), 1)]
    if len(best) > 1:
        best = [d for d in best if len({len(row) for row in heads[d]}) == 1]
    if len(best) != 1:
        raise UserError(
            f"{path}: found no header that names {columns.source} and {columns.target}, and no "
            f"{'tab' if TSV in heads else 'one separator'} that divides its rows into columns. "
            "Add a header row, or give two line-aligned files by their common prefix."
        )
    rows = [row for row in heads[best[0]] if len(row) > 1]
    numbers = columns.numbers()
    if numbers and max(numbers) < max(map(len, rows)):
        return best[0], 0, numbers
    first = rows[0]
    source, target = columns.find(first, path)
    languages = {cell.strip() for cell in first if base_language(cell)}
    doubts = [
        columns.source_column or columns.target_column,  # the named columns are not there
        source not in (None, 0) or target not in (None, 1),  # half a header, in another order
        (source, target) != (None, None) and len(languages) > 1,  # a header with one other language
        sum(len(code) == 2 and not code.istitle() for code in languages) > 1,  # or with two
        len(first) > 2 and {row[0].strip().isdecimal() for row in rows[1:]} == {True},  # ids come first
        len(first) > 2 and not any(row[0].strip() for row in rows),  # an empty margin does
    ]
    if any(doubts):
        raise columns.error(first, path)
    return best[0], 0, (0, 1)
