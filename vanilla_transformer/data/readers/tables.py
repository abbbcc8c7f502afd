"""Pairs from CSV and TSV files, as corpora ship them and spreadsheets save them.

Three things are not declared in such a file, and are found from its text:

- The header is the first row that names both languages, and only such a row chooses the columns. A row that
  merely looks like a header is refused with a message. A table with neither is read in its own order.
  Excel's sheets follow the same rule.
- The separator is the one that gives such a header, or else the one that divides the most rows.
- Quotes in a TSV file are mostly text, but spreadsheets and pandas quote a cell that holds a quote, a tab or
  a line break, and double its own quotes. The whole file decides which it is.
"""

import csv
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path
from statistics import mode
from typing import NamedTuple, TypeVar

import regex

from ...errors import UserError
from ...runtime.files import MAX_LINE, read_lines, suffix
from ..languages import base_language, is_label, looks_backwards, read_heading, resembled_languages
from .columns import HEAD, Columns, NoPairs, Pairs, are_ids

Rows = list[list[str]]
Row = TypeVar("Row")

SEPARATORS = "\t,;|"
QUOTED = r'"(?:[^"]++|"")*+"'
CELL = rf'(?:{QUOTED}|[^"\t\n]*+)'
CSV_ROW = re.compile(rf"{CELL}(?:\t{CELL})*+")
ALL_QUOTED = re.compile(rf"{QUOTED}(?:\t{QUOTED})++")

# Words that head a column of text in the commonest languages. A row of them may be a header.
HEADING_WORDS = regex.compile(
    r"(?i)(?:(?:source|target|src|tgt|trg|original|translat(?:ion|ed)|term|text|sentence|segment|column|input|"
    r"output|msgid|lang(?:uage)?|quelle?|ziel|ausgang|sprache|übersetzung|begriff|tradu[cçz]\w++|vertaling|перевод|原文|[译譯訳]文|"
    r"번역)s?[\W_]*+)++"
)
COUNTER = regex.compile(r"\d+$|(?<!\p{L})\p{L}$")  # as in Column1 and Text A
FLAG = regex.compile(r"\p{Regional_Indicator}{2}")
MOST_ABOVE = 5  # rows of several cells above a header, such as `Client, Acme`. More are a table of their own.


class Layout(NamedTuple):
    header: int | None  # its index among the rows
    positions: tuple[int, int]  # the source's column and the target's

    def below_header(self, rows: Iterator[Row], notes: Counter[str]) -> Iterator[Row]:
        if self.header:
            notes["rows above the header, left out"] += self.header
        return islice(rows, 0 if self.header is None else self.header + 1, None)


class Dialect(NamedTuple):
    separator: str
    quotes: bool = True  # if not, a quote is a character like any other
    spaced: bool = False  # a space follows each separator


TSV = Dialect("\t", quotes=False)
QUOTED_TSV = Dialect("\t")


class _BadQuotes(UserError):
    pass


def read_table(path: Path, columns: Columns, encoding: str, notes: Counter[str]) -> Pairs:
    return columns.refuse_ids(_pairs(path, columns, encoding, notes), path)


def _pairs(path: Path, columns: Columns, encoding: str, notes: Counter[str]) -> Pairs:
    """A row that lacks a cell gives an empty side."""
    if not any(line.strip() for line in read_lines(path, encoding)):
        return
    dialect, head, layout = _inspect(path, columns, encoding, notes)
    header, (source, target) = layout
    full_rows = [row for row in head[header or 0 :] if len(row) > 1]
    width = len(full_rows[0])
    if dialect == TSV:
        width = max(width, mode(map(len, full_rows[1:] or full_rows)))
    keeps_wide_rows = dialect == TSV and header is None
    if header is not None and full_rows[0][1].startswith(" "):
        dialect = dialect._replace(spaced=True)
    for line, row in layout.below_header(_rows(path, encoding, dialect), notes):
        if "".join(row[width:]).strip():  # a separator inside a sentence would shift the columns
            if not keeps_wide_rows:
                raise UserError(
                    f"{path}, line {line}: {len(row)} cells in a table of {width} columns. Only a quoted "
                    f"cell of a CSV file can contain {dialect.separator!r}."
                )
            notes["rows with more tabs than the rest, kept"] += 1
        row += [""] * (max(source, target) + 1 - len(row))
        yield row[source], row[target]


def _inspect(
    path: Path, columns: Columns, encoding: str, notes: Counter[str]
) -> tuple[Dialect, Rows, Layout]:
    """A file's dialect, its first rows and their layout."""
    is_tsv = suffix(path) != ".csv"
    dialects = [Dialect(separator, quotes=columns.quotes != "literal") for separator in SEPARATORS]
    if is_tsv and columns.quotes is None:
        dialects.insert(0, TSV)
    heads = {dialect: _head(path, encoding, dialect) for dialect in dialects}
    # A TSV file has tabs, unless its header shows another dialect.
    if is_tsv and next((x for x in heads if find_header(heads[x], columns, path)), TSV) == TSV:
        may_be_quoted = columns.quotes is None and any(len(row) > 1 for row in heads[TSV])
        tabs = QUOTED_TSV if may_be_quoted and _is_quoted(path, encoding, notes) else dialects[0]
        heads = {tabs: heads[tabs]}
    for dialect, head in heads.items():
        if layout := find_header(head, columns, path):
            return dialect, head, layout

    divided = {dialect: sum(len(row) > 1 for row in head) for dialect, head in heads.items()}
    most = max(divided.values())
    best = [x for x in heads if most > 0 and divided[x] == most and 2 * most >= len(heads[x])]
    if len(best) > 1:  # only the true separator gives every row the same number of cells
        best = [x for x in best if len({len(row) for row in heads[x]}) == 1]
    if len(best) != 1:
        raise NoPairs(
            f"{path}: found no header that names {columns.source} and {columns.target}, and no "
            f"{'tab' if len(heads) == 1 else 'one separator'} that divides its rows into columns. "
            "Add a header row, or give two line-aligned files by their common prefix."
        )
    head = heads[best[0]]
    return best[0], head, find_phrased_header(head, columns) or without_header(head, columns, path)


def _head(path: Path, encoding: str, dialect: Dialect) -> Rows:
    """The first rows, with each cell cut short."""
    head = []
    with suppress(_BadQuotes):  # Likely the wrong dialect. If not, reading the file reports the fault.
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


def _is_quoted(path: Path, encoding: str, notes: Counter[str]) -> bool:
    """Whether a TSV file quotes its cells. A file that gives good reason for both readings is refused."""
    kinds, widths = Counter[str](), Counter[int]()
    first: dict[str, int] = {}  # the first line of each kind
    for number, line in enumerate(read_lines(path, encoding), 1):
        if line.strip():
            kind = _kind_of_quotes(line)
            kinds[kind] += 1
            widths[line.count("\t") + 1] += 1
            first.setdefault(kind, number)
    doubled, stray, wrapped = kinds["doubled"], kinds["stray"], kinds["wrapped"] + kinds["all wrapped"]

    if (doubled or stray) and (count := _quoted_rows(path, encoding, widths, has_doubled=doubled > 0)):
        notes["rows with quoted cells, read as CSV (--quotes literal keeps their quotes)"] += count
        return True
    if doubled and doubled >= stray:
        reason = f"line {first['doubled']} is quoted as in CSV, but line {first['stray']} is not"
        raise _ambiguous_quotes(path, reason)
    if list(kinds) == ["all wrapped"]:
        raise _ambiguous_quotes(path, "every cell is in quotes")
    if doubled or wrapped > stray:
        note = "rows that may have quoted cells, read with their quotes (--quotes csv removes them)"
        notes[note] += doubled + wrapped
    return False


def _kind_of_quotes(line: str) -> str:
    """A quoted cell is "doubled" if it holds doubled quotes, and else "wrapped"."""
    if '"' not in line:
        return "none"
    cells = [cell for cell in line.split("\t") if '"' in cell]
    if not all(re.fullmatch(QUOTED, cell) for cell in cells):
        return "stray"  # text, or part of a quoted cell that holds a tab or a line break
    if any('"' in cell[1:-1] for cell in cells):
        return "doubled"
    return "all wrapped" if ALL_QUOTED.fullmatch(line) else "wrapped"


def _quoted_rows(path: Path, encoding: str, line_widths: Counter[int], has_doubled: bool) -> int:
    """How many rows have quotes, if the file is valid CSV and its rows are more even as CSV. Otherwise 0.

    `line_widths` counts the lines by their number of cells. Doubled quotes settle a tie.
    """
    widths, quoted = Counter[int](), 0
    swallowed = None  # where a quoted cell takes in what looks like another row
    for number, row in _raw_rows(path, encoding):
        if not CSV_ROW.fullmatch(row):
            return 0
        cells = re.findall(rf"({CELL})\t", row + "\t")
        widths[len(cells)] += 1
        quoted += '"' in row
        if swallowed is None and any("\t" in cell and "\n" in cell for cell in cells):
            swallowed = number
    odd_rows, odd_lines = (x.total() - max(x.values()) for x in (widths, line_widths))  # of an unusual width
    if odd_rows > odd_lines or (odd_rows == odd_lines and not has_doubled):
        return 0
    if swallowed and not has_doubled:
        raise _ambiguous_quotes(path, f"line {swallowed} opens a quote that a later line closes")
    return quoted


def _raw_rows(path: Path, encoding: str) -> Iterator[tuple[int, str]]:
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


def _ambiguous_quotes(path: Path, reason: str) -> UserError:
    return UserError(
        f"{path}: cannot tell whether its quotes are part of the text, because {reason}. Choose with "
        "--quotes csv (a spreadsheet or pandas wrote it) or --quotes literal (every quote is text)."
    )


def find_header(head: Rows, columns: Columns, where: object) -> Layout | None:
    """The first row that has a cell for each language, holding its name or code and nothing else."""
    numbers = columns.numbers()
    wanted = Columns(columns.source, columns.target) if numbers else columns
    for index, row in enumerate(_first_rows(head, MOST_ABOVE)):
        source, target = wanted.find(_chosen(row, numbers), where)
        if source is None or target is None:
            continue
        positions, is_named = numbers or (source, target), wanted.source_column or wanted.target_column
        if is_named or not any(_is_like_a_pair(above, positions) for above in head[:index]):
            return Layout(index, positions)
        if not numbers:  # the row may be a pair such as `en, es`, and as a header would drop those above
            raise _ambiguous_header(row, columns, where)
    return None


def find_phrased_header(head: Rows, columns: Columns) -> Layout | None:
    """The first row that names each language among other words, as `German text, English text` does."""
    numbers = columns.numbers()
    if not numbers and (columns.source_column or columns.target_column):
        return None
    for index, row in enumerate(_first_rows(head, 0)):
        positions = _positions_by_phrase(_chosen(row, numbers), columns)
        if positions and (numbers or not any(are_ids(_column(head[index + 1 :], i)) for i in positions)):
            return Layout(index, numbers or positions)
    return None


def without_header(head: Rows, columns: Columns, path: Path) -> Layout:
    """The first two columns, unless the rows give a reason to doubt them."""
    rows = [row for row in head if len(row) > 1]
    numbers = columns.numbers()
    if numbers and max(numbers) < max(map(len, rows)):
        return Layout(None, numbers)
    first = next((row for row in rows if len(_filled(row)) > 1), rows[0])
    if columns.source_column or columns.target_column or _starts_with_ids(rows):
        raise columns.not_found(first, path)
    if row := _possible_header(rows, columns):
        raise _ambiguous_header(row, columns, path)
    if looks_backwards([(row[0], row[1]) for row in rows], columns.source, columns.target):
        raise UserError(
            f"{path} has no header, and by their scripts its first column is {columns.target} and its second "
            f"{columns.source}. For {columns.source} to {columns.target}, add --source-column 2 "
            "--target-column 1. To read it as it stands, add --source-column 1 --target-column 2."
        )
    return Layout(None, (0, 1))


def _ambiguous_header(row: list[str], columns: Columns, where: object) -> NoPairs:
    languages = f"{columns.source} and {columns.target}"
    return NoPairs(
        f"{where}: cannot tell the columns of {languages}, because a row may be a header or a pair. Found: "
        f"{', '.join(repr(cell[:40]) for cell in row[:20])}. Start the file with a row that heads the "
        f"columns {languages}. Or, for --data, name the columns with --source-column and --target-column, "
        "or add --source-column 1 --target-column 2 if it is a pair."
    )


def _is_like_a_pair(row: list[str], positions: tuple[int, int]) -> bool:
    """Whether a row fills both columns, and is not a note such as `Client:, Acme` or `# Client, Acme`."""
    is_note = row[0].strip().endswith(":") or row[0].startswith("#")
    return not is_note and len(_filled(_chosen(row, positions))) == 2


def _positions_by_phrase(row: list[str], columns: Columns) -> tuple[int, int] | None:
    """The two columns whose headings name the languages among other words.

    If there are further columns, the headings may differ only in words like `text`, and not in `notes`.
    """
    sources, targets = (columns.headings(row, language) for language in (columns.source, columns.target))
    if len(sources) != 1 or len(targets) != 1 or sources.keys() == targets.keys():
        return None
    ((source, source_words),), ((target, target_words),) = sources.items(), targets.items()
    differing = set(source_words) ^ set(target_words)
    are_alike = all(map(HEADING_WORDS.fullmatch, differing))
    return (source, target) if are_alike or len(_filled(row)) == 2 else None


def _starts_with_ids(rows: Rows) -> bool:
    """Whether the first column holds ids, scores, links, row numbers or nothing, in place of text."""
    cells = _column(rows[1:], 0)
    counts = ([str(n + start) for n in range(len(cells))] for start in (0, 1, 2))
    if len(cells) > 2 and cells in counts and not are_ids(_column(rows[1:], 1)):
        return True
    return len(rows[0]) > 2 and (are_ids(cells) or not any(_column(rows, 0)))


def _possible_header(rows: Rows, columns: Columns) -> list[str] | None:
    """A row that may be a header: the first full row, an incomplete one above it, or a later one.

    A later row counts only if it names the languages in other columns than the first two, or swapped.
    """
    *above, first = _first_rows(rows, 0)
    for row in above:
        if () in (columns.headings(row, columns.source) | columns.headings(row, columns.target)).values():
            return row
    body = [row for row in rows[len(above) + 1 :] if len(_filled(row)) > 1]
    if _may_be_header(first, body, columns):
        return first
    return next((row for row in body if _positions_by_phrase(row, columns) not in (None, (0, 1))), None)


def _may_be_header(first: list[str], body: Rows, columns: Columns) -> bool:
    left, right = (resembled_languages(cell, columns.source, columns.target) for cell in first[:2])
    if (left and right and left.isdisjoint(right)) or all(FLAG.fullmatch(cell.strip()) for cell in first[:2]):
        return True
    if not all(map(is_label, _filled(first[:2]))):
        return False
    return (
        _names_languages(first, columns) or _has_heading_words(first, body) or _heads_sentences(first, body)
    )


def _names_languages(row: list[str], columns: Columns) -> bool:
    """Whether a row names one of the two languages, or two others. `English, Englisch` is a pair."""
    wanted = columns.source, columns.target
    named = [heading.code if (heading := read_heading(cell, *wanted)) else "" for cell in row[:100]]
    if named[0] and named[0] == named[1] and row[0].strip() != row[1].strip():
        return False
    codes = {cell for cell in _filled(row) if len(cell) == 2 and not cell.istitle() and base_language(cell)}
    if len(codes) > 1 or len(set(filter(None, named))) > 1:
        return True
    # A code beside other words is more likely a word, as in "de facto".
    cells = [regex.sub(r"\b\p{Ll}{2,3} | \p{Ll}{2,3}\b|\b\p{Lu}\p{Ll}{1,2} ", " ", cell) for cell in row]
    return any(columns.headings(cells, language) for language in wanted)


def _has_heading_words(first: list[str], body: Rows) -> bool:
    """Whether the cells are like `Original` or `Column1, Column2`, and those below them are not."""
    stems = [COUNTER.sub("", cell.strip()) for cell in first[:2]]
    if any(COUNTER.sub("", cell) == stems[0] for cell in _column(body, 0)):
        return False
    are_counted = len(stems[0]) > 1 and stems[0] == stems[1] and first[0].strip() != first[1].strip()
    return are_counted or any(map(HEADING_WORDS.fullmatch, stems))


def _heads_sentences(first: list[str], body: Rows) -> bool:
    """Whether the first row is a few words, above rows that are nearly all sentences."""

    def is_short(row: list[str]) -> bool:
        return all(is_label(cell) and len(cell.split()) <= 3 for cell in _filled(row[:2]))

    return is_short(first) and len(body) > 1 and sum(map(is_short, body)) <= len(body) / 5


def _first_rows(rows: Rows, most_above: int) -> Rows:
    """The rows that have at most `most_above` rows of several cells above them."""
    full = [index for index, row in enumerate(rows) if len(_filled(row)) > 1]
    return rows[: full[most_above] + 1] if len(full) > most_above else rows


def _chosen(row: list[str], numbers: tuple[int, int] | None) -> list[str]:
    return [row[n] for n in numbers if n < len(row)] if numbers else row


def _column(rows: Rows, position: int) -> list[str]:
    return [row[position].strip() for row in rows if position < len(row)]


def _filled(row: list[str]) -> list[str]:
    return [cell.strip() for cell in row if cell.strip()]
