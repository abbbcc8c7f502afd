"""The units of a TMX translation memory."""

from collections import Counter
from collections.abc import Iterable, Iterator
from operator import itemgetter
from pathlib import Path
from sys import intern

from .columns import Columns, Pairs
from .markup import XML_LANG, plain_text, read_elements
from .records import Record, pairs_of_records


def read_tmx(path: Path, columns: Columns, encoding: str, notes: Counter[str]) -> Pairs:
    units: Iterable[tuple[str, Record]] = _units(path, encoding, notes)
    if columns.oldest_first:
        units = sorted(units, key=itemgetter(0))
    return pairs_of_records(map(itemgetter(1), units), columns, path, notes, keep_partial=False)


def _units(path: Path, encoding: str, notes: Counter[str]) -> Iterator[tuple[str, Record]]:
    """When each unit was last changed, as in 20240131T120000Z, and its text by language."""
    for unit in read_elements(path, encoding, "TMX", "tu"):
        notes["TMX units"] += 1
        variants = unit.findall("{*}tuv")
        texts: dict[str, str] = {}
        for variant in variants:
            language = intern(variant.get(XML_LANG) or variant.get("lang", ""))
            texts.setdefault(language, plain_text(path, *variant.iterfind("{*}seg")))
        date = max(each.get("changedate") or each.get("creationdate", "") for each in (unit, *variants))
        yield date, (f"line {unit.sourceline}", texts)
