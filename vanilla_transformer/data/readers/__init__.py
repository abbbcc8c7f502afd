"""The reader for each file format. A reader streams (source, target) pairs and leaves the text untouched.

A reader is imported only when a file needs it, as several need libraries that plain text does not.
"""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import zip_longest
from pathlib import Path
from pkgutil import resolve_name

from ...errors import UserError
from ...runtime.files import open_file, read_lines, reading, suffix
from .columns import Columns, Pairs

# The module and the function, by suffix. A reader takes the path, the columns, the encoding, and a counter
# of what it leaves out.
READERS = {
    **dict.fromkeys([".tsv", ".tab", ".txt", ".csv"], "tables:read_table"),
    ".xlsx": "xlsx:read_xlsx",
    **dict.fromkeys([".jsonl", ".ndjson", ".json"], "records:read_jsonl"),
    ".parquet": "records:read_parquet",
    ".tmx": "markup:read_tmx",
    **dict.fromkeys([".xlf", ".xliff"], "markup:read_xliff"),
    ".po": "po:read_po",
}
SUFFIXES = tuple(READERS)
OTHER_SPREADSHEETS = (".xls", ".xlsb", ".xlsm", ".ods", ".numbers")
APP_STRINGS = (".json", ".xml", ".strings")  # each language has a file of its own
# How a test set of WMT's or IWSLT's starts
OPENING = re.compile(r"(?im)(?:^|\?>)[ \t]*+<(srcset|refset|tstset|mteval|dataset|seg)[\s>]")
OPENING_BYTES = 2000


def read_files(files: Sequence[Path], columns: Columns, encoding: str, notes: Counter[str]) -> Pairs:
    """Read one file of pairs, or a file for each side. `notes` counts what they hold besides pairs."""
    if len(files) == 1:
        reader = (READERS | {".xml": "wmt:read_wmt_xml"}).get(suffix(files[0]), READERS[".tsv"])
        return resolve_name(f"{__package__}.{reader}")(files[0], columns, encoding, notes)
    source, target = files
    if all(map(opening_element, files)):
        from .wmt import read_sides

        return read_sides((source, target), encoding, notes)
    if all(suffix(file) in APP_STRINGS for file in files):
        from .app_strings import read_app_strings

        return read_app_strings(source, target, encoding, notes)
    return _read_aligned(source, target, encoding)


def opening_element(path: str | Path) -> str | None:
    """The first element of a test set, or None for any other file. Such files are often renamed.

    It is "dataset" in WMT's XML, which holds both languages.
    """
    with reading(path), open_file(Path(path), "rb") as stream:
        start = stream.read(OPENING_BYTES).replace(b"\0", b"").decode("ascii", "ignore")  # also in UTF-16
    found = OPENING.search(start)
    return found[1].lower() if found else None


def _read_aligned(first: Path, second: Path, encoding: str) -> Pairs:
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
