"""The reader for each file format. A reader streams (source, target) pairs and leaves the text untouched."""

from collections import Counter
from collections.abc import Callable, Sequence
from itertools import zip_longest
from pathlib import Path

from ...errors import UserError
from ...runtime.files import suffix
from ...runtime.lines import read_lines
from .app_strings import is_app_strings, read_app_strings
from .arrow import read_parquet
from .columns import Columns, Pairs
from .jsonl import read_jsonl
from .po import read_po
from .tables import read_csv, read_tsv
from .tmx import read_tmx
from .wmt import opening_element, read_sides, read_wmt_xml
from .xliff import read_xliff
from .xlsx import read_xlsx

# By suffix. A reader takes the path, the columns, the encoding, and a counter of what it leaves out.
READERS: dict[str, Callable[[Path, Columns, str, Counter[str]], Pairs]] = {
    ".tsv": read_tsv,
    ".tab": read_tsv,
    ".txt": read_tsv,
    ".csv": read_csv,
    ".xlsx": read_xlsx,
    ".jsonl": read_jsonl,
    ".ndjson": read_jsonl,
    ".json": read_jsonl,
    ".parquet": read_parquet,
    ".tmx": read_tmx,
    ".xlf": read_xliff,
    ".xliff": read_xliff,
    ".po": read_po,
}
SUFFIXES = tuple(READERS)
OTHER_SPREADSHEETS = (".xls", ".xlsb", ".xlsm", ".ods", ".numbers")


def read_files(files: Sequence[Path], columns: Columns, encoding: str, notes: Counter[str]) -> Pairs:
    """Read two line-aligned files, or one file of pairs. `notes` counts what a file holds besides pairs."""
    if len(files) == 1 and suffix(files[0]) == ".xml":
        return read_wmt_xml(files[0], columns, encoding, notes)
    if len(files) == 2 and all(map(opening_element, files)):
        return read_sides((files[0], files[1]), encoding, notes)
    if len(files) == 2 and all(map(is_app_strings, files)):
        return read_app_strings(files[0], files[1], encoding, notes)
    if len(files) == 2:
        return read_aligned(files[0], files[1], encoding)
    return READERS.get(suffix(files[0]), read_tsv)(files[0], columns, encoding, notes)


def read_aligned(first: str | Path, second: str | Path, encoding: str) -> Pairs:
    """Pair two files line by line. Only blank lines at the end of one may be left over."""
    firsts = seconds = 0
    unpaired = False
    for a, b in zip_longest(read_lines(first, encoding), read_lines(second, encoding)):
        firsts += a is not None
        seconds += b is not None
        if a is not None and b is not None:
            yield a, b
        elif (a or b or "").strip():
            unpaired = True
    if unpaired:
        raise UserError(f"{first} has {firsts:,} lines but {second} has {seconds:,}: they are not aligned.")
