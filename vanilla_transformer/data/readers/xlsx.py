"""Pairs from the sheets of an Excel workbook."""

import re
import warnings
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import IO, Any, NamedTuple
from zipfile import BadZipFile, ZipFile

import regex

from ...errors import UserError
from ...runtime.files import MAX_LINE, open_file, reading
from .columns import HEAD, Columns, NoPairs, Pairs
from .paths import usual_name
from .tables import Layout, find_header, find_phrased_header, without_header

ESCAPE = re.compile(r"_x(00[01][0-9A-F])_")  # how Excel stores a control character, such as CR
# openpyxl raises any of these on a damaged file.
DAMAGE = (BadZipFile, LookupError, RuntimeError, SyntaxError, TypeError, ValueError)
# The last tag of a cell (`c`) or of a shared string (`si`) in a block of XML.
LAST_CELL_TAG = regex.compile(rb"(?r)<(/?)(?:\w{1,20}:)?(?:c|si)(?:\s[^<>]{0,200}?)?(/?)>")
MAX_CELL_BYTES = 10 * MAX_LINE  # XML may spend ten bytes on a character


class Cell(NamedTuple):
    text: str
    fault: str = ""  # why the text that Excel shows is not known


class Sheet(NamedTuple):
    """A sheet, opened twice: openpyxl gives either the formulas or their saved results."""

    results: Any
    formulas: Any

    def rows(self) -> Iterator[list[Cell]]:
        """The rows that are not blank."""
        for sheet in self:
            sheet.reset_dimensions()  # some programs record too small a size, which would hide rows
        for results, formulas in zip(self.results.iter_rows(), self.formulas.iter_rows(), strict=True):
            row = list(map(_cell, results, formulas))
            if any(cell.text.strip() for cell in row):
                yield row


def read_xlsx(path: Path, columns: Columns, encoding: str, notes: Counter[str]) -> Pairs:
    """The pairs of each sheet whose header names the languages, or of the only sheet."""
    with _open(path) as sheets:
        layouts = _layouts(sheets, columns, path)
        for name, sheet in sheets.items():
            if name in layouts:
                pairs = _pairs(sheet, layouts[name], notes, path)
                yield from columns.refuse_ids(pairs, f"{path}, sheet {name!r}")
            elif count := sum(1 for _ in sheet.rows()):
                notes[f"rows of the sheet {name!r}, left out"] += count


@contextmanager
def _open(path: Path) -> Iterator[dict[str, Sheet]]:
    try:
        from openpyxl import load_workbook
    except ImportError:
        raise UserError(f'Reading {path} needs: pip install ".[xlsx]", in the clone.') from None
    try:
        with reading(path), open_file(path, "rb") as file, warnings.catch_warnings():
            warnings.filterwarnings("ignore", module="openpyxl")  # its warnings are about saving the file
            _refuse_huge_cells(file, path)
            books = [load_workbook(file, read_only=True, data_only=only) for only in (True, False)]
            yield {sheet.title: Sheet(sheet, books[1][sheet.title]) for sheet in books[0].worksheets}
    except UserError:
        raise
    except DAMAGE as error:
        raise UserError(
            f"{path} is not a readable Excel workbook ({error}). Save it as .xlsx, with no password."
        ) from None


def _refuse_huge_cells(file: IO[bytes], path: Path) -> None:
    """Measure the cells in a stream, since openpyxl reads a cell whole before its length can be known."""
    with ZipFile(file) as archive:
        for name in archive.namelist():
            if not name.lower().endswith(".xml"):
                continue
            with archive.open(name) as part:
                size, is_open, overlap = 0, False, b""
                while block := part.read(1 << 20):
                    if tag := LAST_CELL_TAG.search(overlap + block):
                        size, is_open = 0, not (tag[1] or tag[2])
                    size, overlap = size + len(block), block[-256:]
                    if is_open and size > MAX_CELL_BYTES:
                        raise _too_long(path)


def _too_long(path: Path) -> UserError:
    return UserError(f"{path} has a cell longer than {MAX_LINE:,} characters, the limit.")


def _layouts(sheets: dict[str, Sheet], columns: Columns, path: Path) -> dict[str, Layout]:
    """The sheets to read, by name."""
    heads, layouts = {}, {}
    for name, sheet in sheets.items():
        rows = islice(sheet.rows(), HEAD if sheet.results.sheet_state == "visible" else 0)
        if head := [[cell.text for cell in row] for row in rows]:
            heads[name], where = head, f"{path}, sheet {name!r}"
            if layout := find_header(head, columns, where) or find_phrased_header(head, columns):
                layouts[name] = layout
    if layouts or not heads:
        # A sheet named `test` must not be trained on with the others.
        training = {name: x for name, x in layouts.items() if usual_name(name) not in ("validation", "test")}
        return training or layouts
    (name, head), *others = heads.items()
    if others or max(map(len, head)) < 2:
        raise NoPairs(
            f"{path}: no sheet has a header that names {columns.source_column or columns.source} and "
            f"{columns.target_column or columns.target}. Add one to each sheet of pairs, or choose with "
            f"--source-column and --target-column. {name!r} begins: {', '.join(head[0]):.200}"
        )
    return {name: without_header(head, columns, path)}


def _pairs(sheet: Sheet, layout: Layout, notes: Counter[str], path: Path) -> Pairs:
    for row in layout.below_header(sheet.rows(), notes):
        source, target = (row[i] if i < len(row) else Cell("") for i in layout.positions)
        if max(len(source.text), len(target.text)) > MAX_LINE:
            raise _too_long(path)
        if fault := source.fault or target.fault:
            notes[f"rows with {fault} in place of text, left out"] += 1
        else:
            yield source.text, target.text


def _cell(result: Any, formula: Any) -> Cell:
    value = result.value
    if value is None:
        unsaved = formula.data_type == "f" and result.data_type != "str"  # "str" is a result of ""
        return Cell("=", "a formula that has no saved result") if unsaved else Cell("")
    if result.data_type == "e":
        return Cell(value, "an error such as #N/A")
    if isinstance(value, str):
        return Cell(ESCAPE.sub(lambda match: chr(int(match[1], 16)), value))
    shown_as_stored = ("General", "@", "0") if isinstance(value, int) else ("General", "@")
    if result.data_type == "n" and result.number_format in shown_as_stored:
        return Cell(f"{value:.15g}")  # Excel's precision
    # How these are shown depends on the reader's language: 3/4 may have been typed as "March 4".
    return Cell(str(value), "a date, a formatted number or a truth value")
