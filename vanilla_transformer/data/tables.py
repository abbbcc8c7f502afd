"""Pairs from TSV and CSV files, as corpora ship them and spreadsheets save them."""

import csv
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path

from vanilla_transformer.data.columns import Columns
from vanilla_transformer.data.languages import base_language
from vanilla_transformer.data.lines import MAX_LINE, read_lines
from vanilla_transformer.errors import UserError

HEAD = 50  # rows in which to look for the header and the separator
SEPARATORS = "\t,;|"


def read_table(
    path: Path, columns: Columns, encoding: str, notes: Counter[str], *, is_csv: bool
) -> Iterator[tuple[str, str]]:
    """Yield a table's pairs. A row that lacks a cell gives an empty side."""
    heads: dict[str, list[list[str]]] = {separator: [] for separator in SEPARATORS}
    for separator, head in heads.items():
        with suppress(_BadQuotes):  # likely under a wrong separator; the right one meets it again below
            for _, row in islice(_rows(path, encoding, separator, is_csv), HEAD):
                head.append(row)
    separator, start, (source, target) = _header(heads, columns, path) or _no_header(
        heads, columns, path, is_csv
    )
    if start > 1:
        notes["rows above the header, left out"] += start - 1
    first = next(row for row in heads[separator][max(start - 1, 0) :] if len(row) > 1)
    spaced = start > 0 and first[1].startswith(" ")  # typed by hand, as in `en, de`
    for line, row in islice(_rows(path, encoding, separator, is_csv, spaced), start, None):
        if separator != "\t" and "".join(row[len(first) :]).strip():
            raise UserError(
                f"{path}, line {line}: {len(row)} cells where the first row has {len(first)}. "
                f"Put text that contains {separator!r} in double quotes."
            )
        row += [""] * (max(source, target) + 1 - len(row))
        yield row[source], row[target]


class _BadQuotes(UserError):
    pass


def _rows(
    path: Path, encoding: str, separator: str, is_csv: bool, spaced: bool = False
) -> Iterator[tuple[int, list[str]]]:
    """The rows that are not blank, each with the line on which it starts."""
    rows: Iterator[list[str]]
    if separator == "\t" and not is_csv:  # quotes are literal
        rows = (line.split("\t") for line in read_lines(path, encoding))
        yield from ((line, row) for line, row in enumerate(rows, 1) if "".join(row).strip())
        return
    csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE))
    lines = read_lines(path, encoding, keep_ends=True)
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=spaced, strict=True)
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


Layout = tuple[str, int, tuple[int, int]]  # the separator, the rows to skip, the two columns


def _header(heads: dict[str, list[list[str]]], columns: Columns, path: Path) -> Layout | None:
    """The layout that the first row naming both languages gives."""
    numbers = columns.numbers()
    for separator, head in heads.items():
        for index, row in enumerate(head):
            if numbers is None:
                source, target = columns.find(row, path)
            else:
                source, target = Columns(columns.source, columns.target).find(
                    [row[n] for n in numbers if n < len(row)], path
                )
            if source is not None and target is not None:
                return separator, index + 1, numbers or (source, target)
    return None


def _no_header(heads: dict[str, list[list[str]]], columns: Columns, path: Path, is_csv: bool) -> Layout:
    """The first two columns, unless the file gives a reason to doubt them."""
    split = {s: sum(len(row) > 1 for row in heads[s]) for s in (SEPARATORS if is_csv else "\t")}
    best = [s for s in split if split[s] == max(split.values()) and 2 * split[s] >= max(len(heads[s]), 1)]
    if len(best) > 1:
        best = [s for s in best if len({len(row) for row in heads[s]}) == 1]
    if len(best) != 1:
        raise UserError(
            f"{path}: found no header that names {columns.source} and {columns.target}, and no "
            f"{'one separator' if is_csv else 'tab'} that divides its rows into columns. "
            "Add a header row, or give two line-aligned files by their common prefix."
        )
    rows = [row for row in heads[best[0]] if len(row) > 1]
    first, numbers = rows[0], columns.numbers()
    if numbers is not None and max(numbers) < max(map(len, rows)):
        return best[0], 0, numbers
    half_a_header = columns.find(first, path) != (None, None)
    other_languages = first[0] != first[1] and all(len(x) == 2 and base_language(x) for x in first[:2])
    numbered = len(first) > 2 and {row[0].strip().isdecimal() for row in rows[1:]} == {True}
    empty = any(not any(row[i].strip() for row in rows) for i in (0, 1))
    if (
        columns.source_column
        or columns.target_column
        or half_a_header
        or other_languages
        or numbered
        or empty
    ):
        raise columns.error(first, path)
    return best[0], 0, (0, 1)
