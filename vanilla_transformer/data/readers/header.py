"""Where a table's header is and which two columns hold the pairs, judged from its first rows.

Only a row that names both languages chooses the columns. A row that merely looks like a header stops the
reading with a message. A table with neither is read in its own order.
"""

from pathlib import Path
from typing import NamedTuple

import regex

from ...errors import UserError
from ..languages import base_language, looks_backwards
from .columns import Columns, NoPairs, are_ids
from .headings import is_label, read_heading, resembled

Rows = list[list[str]]

# Words that head a column of text in the commonest languages. A row of them is refused, and never matched.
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


def find_header(head: Rows, columns: Columns, where: object) -> Layout | None:
    """The first row that has a cell for each language, holding its name or code and nothing else."""
    numbers = columns.numbers()
    wanted = Columns(columns.source, columns.target) if numbers else columns
    for index, row in enumerate(_top(head, MOST_ABOVE)):
        source, target = wanted.find(_chosen(row, numbers), where)
        if source is None or target is None:
            continue
        positions, is_named = numbers or (source, target), wanted.source_column or wanted.target_column
        if is_named or not any(_is_like_a_pair(above, positions) for above in head[:index]):
            return Layout(index, positions)
        if not numbers:  # as a header it would drop the rows above it, and it may be a pair such as `en, es`
            raise _doubt(row, columns, where)
    return None


def find_phrased_header(head: Rows, columns: Columns) -> Layout | None:
    """The first row that names each language among other words, as `German text, English text` does."""
    numbers = columns.numbers()
    if not numbers and (columns.source_column or columns.target_column):
        return None
    for index, row in enumerate(_top(head, 0)):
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
        raise columns.error(first, path)
    if doubtful := _doubtful_row(rows, columns):
        raise _doubt(doubtful, columns, path)
    if looks_backwards([(row[0], row[1]) for row in rows], columns.source, columns.target):
        raise UserError(
            f"{path} has no header, and by their scripts its first column is {columns.target} and its second "
            f"{columns.source}. For {columns.source} to {columns.target}, add --source-column 2 "
            "--target-column 1. To read it as it stands, add --source-column 1 --target-column 2."
        )
    return Layout(None, (0, 1))


def _doubt(row: list[str], columns: Columns, where: object) -> NoPairs:
    languages = f"{columns.source} and {columns.target}"
    return NoPairs(
        f"{where}: cannot tell the columns of {languages}, because a row may be a header or a pair. Found: "
        f"{', '.join(repr(cell[:40]) for cell in row[:20])}. Start the file with a row that heads the "
        f"columns {languages}. Or, for --data, name the columns with --source-column and --target-column, "
        "or add --source-column 1 --target-column 2 if it is a pair."
    )


def _is_like_a_pair(row: list[str], positions: tuple[int, int]) -> bool:
    """Whether a row fills both columns, and is no note such as `Client:, Acme` or `# Client, Acme`."""
    is_note = row[0].strip().endswith(":") or row[0].startswith("#")
    return not is_note and len(_filled(_chosen(row, positions))) == 2


def _positions_by_phrase(row: list[str], columns: Columns) -> tuple[int, int] | None:
    """Among further columns, the headings may differ only in words like `text`, and not in `notes`."""
    sources, targets = (columns.headings(row, language) for language in (columns.source, columns.target))
    if len(sources) != 1 or len(targets) != 1 or sources.keys() == targets.keys():
        return None
    ((source, source_words),), ((target, target_words),) = sources.items(), targets.items()
    differing = set(source_words) ^ set(target_words)
    return (
        (source, target) if all(map(HEADING_WORDS.fullmatch, differing)) or len(_filled(row)) == 2 else None
    )


def _starts_with_ids(rows: Rows) -> bool:
    """Whether the first column holds ids, scores, links, row numbers or nothing, in place of text."""
    cells = _column(rows[1:], 0)
    counts = ([str(n + start) for n in range(len(cells))] for start in (0, 1, 2))
    if len(cells) > 2 and cells in counts and not are_ids(_column(rows[1:], 1)):
        return True
    return len(rows[0]) > 2 and (are_ids(cells) or not any(_column(rows, 0)))


def _doubtful_row(rows: Rows, columns: Columns) -> list[str] | None:
    """The first full row if it may be a header, half a header above it, or a later one in another order."""
    *above, first = _top(rows, 0)
    for row in above:
        if () in (columns.headings(row, columns.source) | columns.headings(row, columns.target)).values():
            return row
    body = [row for row in rows[len(above) + 1 :] if len(_filled(row)) > 1]
    if _may_be_header(first, body, columns):
        return first
    return next((row for row in body if _positions_by_phrase(row, columns) not in (None, (0, 1))), None)


def _may_be_header(first: list[str], body: Rows, columns: Columns) -> bool:
    left, right = (resembled(cell, columns.source, columns.target) for cell in first[:2])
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
    # A code among small letters is more likely a word, as in "de facto".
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


def _top(rows: Rows, most_above: int) -> Rows:
    """The first rows, as far as they have at most so many rows of several cells above them."""
    full = [index for index, row in enumerate(rows) if len(_filled(row)) > 1]
    return rows[: full[most_above] + 1] if len(full) > most_above else rows


def _chosen(row: list[str], numbers: tuple[int, int] | None) -> list[str]:
    return [row[n] for n in numbers if n < len(row)] if numbers else row


def _column(rows: Rows, position: int) -> list[str]:
    return [row[position].strip() for row in rows if position < len(row)]


def _filled(row: list[str]) -> list[str]:
    return [cell.strip() for cell in row if cell.strip()]
