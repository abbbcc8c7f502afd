"""Where a table's header is and which two columns hold the pairs, judged from its first rows."""

from pathlib import Path

from ...errors import UserError
from ..languages import base_language, matching
from ..scripts import looks_backwards
from .columns import Columns, are_ids


def find_header(head: list[list[str]], columns: Columns, where: object) -> tuple[int, tuple[int, int]] | None:
    """The index of the first row that names both languages, and their positions in it."""
    numbers = columns.numbers()
    wanted = Columns(columns.source, columns.target) if numbers else columns
    for index, row in enumerate(head):
        labels = [row[n] for n in numbers if n < len(row)] if numbers else row
        source, target = wanted.find(labels, where)
        if source is not None and target is not None:
            return index, numbers or (source, target)
    return None


def without_header(rows: list[list[str]], columns: Columns, path: Path) -> tuple[int, int]:
    """The first two columns, unless the rows give a reason to doubt them. Each row has two cells or more."""
    numbers = columns.numbers()
    if numbers and max(numbers) < max(map(len, rows)):
        return numbers
    first = rows[0]
    source, target = columns.find(first, path)
    languages = {cell.strip() for cell in first if base_language(cell)}
    codes = [code for code in languages if len(code) == 2 and not code.istitle()]
    margin = [row[0].strip() for row in rows[1:]]
    counts_rows = len(margin) > 2 and margin in (
        [str(n + start) for n in range(len(margin))] for start in (0, 1, 2)
    )
    # As in german_text,english_text
    crossed = [
        "_" in cell and " " not in cell and matching(cell.split("_"), language)
        for cell, language in zip(first, (columns.target, columns.source), strict=False)
    ]
    doubts = [
        columns.source_column or columns.target_column,  # the named columns are not there
        source not in (None, 0) or target not in (None, 1),  # half a header, in another order
        (source, target) != (None, None) and len(languages) > 1,  # a header with one other language
        len(codes) > 1,  # or with two
        len(first) > 2 and are_ids(margin),  # ids, scores or links come first
        counts_rows and not are_ids([row[1] for row in rows[1:]]),
        any(crossed),
        len(first) > 2 and not any(row[0].strip() for row in rows),  # an empty margin does
    ]
    if any(doubts):
        raise columns.error(first, path)
    if looks_backwards([(row[0], row[1]) for row in rows], columns.source, columns.target):
        raise UserError(
            f"{path} has no header, and by their scripts its first column is {columns.target} and its second "
            f"{columns.source}. For {columns.source} to {columns.target}, add --source-column 2 "
            "--target-column 1. To read it as it stands, add --source-column 1 --target-column 2."
        )
    return 0, 1
