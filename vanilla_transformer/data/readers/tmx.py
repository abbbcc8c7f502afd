"""The units of a TMX translation memory."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from .columns import Columns, Pairs
from .markup import XML_LANG, plain_text, read_elements
from .records import Record, pairs_of_records


def read_tmx(path: Path, columns: Columns, encoding: str, notes: Counter[str]) -> Pairs:
    return pairs_of_records(_units(path, encoding, notes), columns, path, notes, keep_partial=False)


def _units(path: Path, encoding: str, notes: Counter[str]) -> Iterator[Record]:
    """Each unit's place, and its text by language."""
    for unit in read_elements(path, encoding, "TMX", "tu"):
        notes["TMX units"] += 1
        texts: dict[str, str] = {}
        for variant in unit.iterfind("{*}tuv"):
            language = variant.get(XML_LANG) or variant.get("lang", "")
            texts.setdefault(language, plain_text(path, *variant.iterfind("{*}seg")))
        yield f"line {unit.sourceline}", texts
