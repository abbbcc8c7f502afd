"""Whether the quotes in a tab-separated file are text, or quote its cells as in CSV.

Corpora are mostly written with no quoting. Spreadsheets and pandas quote a cell that holds a quote, a
tab or a line break, and double its own quotes.
"""

import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from ...errors import UserError
from ...runtime.lines import MAX_LINE, read_lines

QUOTED = r'"(?:[^"]++|"")*+"'
CELL = rf'(?:{QUOTED}|[^"\t\n]*+)'
CSV_ROW = re.compile(rf"{CELL}(?:\t{CELL})*+")
ALL_QUOTED = re.compile(rf"{QUOTED}(?:\t{QUOTED})++")

UNQUOTED = "rows with quoted cells, read as CSV (--quotes literal keeps their quotes)"
KEPT = "rows that may have quoted cells, read with their quotes (--quotes csv removes them)"


def is_quoted(path: Path, encoding: str, notes: Counter[str]) -> bool:
    """Judge from the whole file, and refuse one that gives good reason for both readings."""
    rows: Counter[str] = Counter()
    first: dict[str, int] = {}  # the first line of each kind
    for number, line in enumerate(read_lines(path, encoding), 1):
        kind = _kind(line)
        rows[kind] += 1
        first.setdefault(kind, number)
    doubled, stray, wrapped = rows["doubled"], rows["stray"], rows["wrapped"] + rows["all wrapped"]

    if (doubled and not stray) or (stray and _quotes_keep_rows_whole(path, encoding, sure=doubled > 0)):
        notes[UNQUOTED] += _count_quoted_rows(path, encoding)
        return True
    if doubled and doubled >= stray:
        raise _ambiguous(
            path, f"line {first['doubled']} is quoted as in CSV, but line {first['stray']} is not"
        )
    if rows["all wrapped"] and rows["all wrapped"] == rows.total() - rows["blank"]:
        raise _ambiguous(path, "every cell is in quotes")
    if doubled or wrapped > stray:
        notes[KEPT] += doubled + wrapped
    return False


def _kind(line: str) -> str:
    if '"' not in line:
        return "plain" if line.strip() else "blank"
    cells = [cell for cell in line.split("\t") if '"' in cell]
    if not all(re.fullmatch(QUOTED, cell) for cell in cells):
        return "stray"  # text, or part of a quoted cell that holds a tab or a line break
    if any('"' in cell[1:-1] for cell in cells):
        return "doubled"
    return "all wrapped" if ALL_QUOTED.fullmatch(line) else "wrapped"


def _quotes_keep_rows_whole(path: Path, encoding: str, *, sure: bool) -> bool:
    """Whether the file is valid CSV, and has a more even number of cells in a row when read that way."""
    line_widths: Counter[int] = Counter()
    row_widths: Counter[int] = Counter()
    swallowed = None  # where a quoted cell takes in what looks like another row
    for number, row in _csv_rows(path, encoding):
        if not CSV_ROW.fullmatch(row):
            return False
        cells = re.findall(rf"({CELL})\t", row + "\t")
        row_widths[len(cells)] += 1
        line_widths.update(line.count("\t") + 1 for line in row.split("\n") if line.strip())
        if swallowed is None and any("\t" in cell and "\n" in cell for cell in cells):
            swallowed = number
    if sure:
        return _uneven(row_widths) <= _uneven(line_widths)
    if _uneven(row_widths) >= _uneven(line_widths):
        return False
    if swallowed:
        raise _ambiguous(path, f"line {swallowed} opens a quote that a later line closes")
    return True


def _csv_rows(path: Path, encoding: str) -> Iterator[tuple[int, str]]:
    """Each row that is not blank, with its first line's number. A row goes on while a quote is open."""
    lines: list[str] = []
    quotes = size = start = 0
    for number, line in enumerate(read_lines(path, encoding), 1):
        if not lines:
            start = number
        lines.append(line)
        quotes, size = quotes + line.count('"'), size + len(line)
        if quotes % 2 == 0 or size > MAX_LINE:
            if any(map(str.strip, lines)):
                yield start, "\n".join(lines)
            lines, quotes, size = [], 0, 0
    if lines:
        yield start, "\n".join(lines)


def _count_quoted_rows(path: Path, encoding: str) -> int:
    return sum('"' in row for _, row in _csv_rows(path, encoding))


def _uneven(widths: Counter[int]) -> int:
    """How many rows differ from the commonest width."""
    return widths.total() - max(widths.values())


def _ambiguous(path: Path, reason: str) -> UserError:
    return UserError(
        f"{path}: cannot tell whether its quotes are part of the text, because {reason}. Choose with "
        "--quotes csv (a spreadsheet or pandas wrote it) or --quotes literal (every quote is text)."
    )
