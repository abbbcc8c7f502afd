"""One reader for each file format. Each streams (source, target) pairs and leaves the text untouched."""

import json
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import zip_longest
from pathlib import Path
from typing import Any

from lxml import etree

from ..errors import UserError
from .arrow import read_parquet
from .columns import Columns
from .lines import MAX_LINE, open_file, read_lines, reading
from .tables import read_table

Pairs = Iterator[tuple[str, str]]
Record = tuple[str, dict[str, Any]]  # its place in the file, and its cells

SUFFIXES = (".tsv", ".tab", ".txt", ".csv", ".jsonl", ".ndjson", ".json", ".parquet", ".tmx")
XML_LANG = "{http://www.w3.org/XML/1998/namespace}lang"
TMX_MARKUP = ("{*}bpt", "{*}ept", "{*}it", "{*}ph", "{*}ut")  # these hold formatting codes, not text


def suffix(path: Path) -> str:
    return Path(path.name.lower().removesuffix(".gz")).suffix


def read_files(files: Sequence[Path], columns: Columns, encoding: str, notes: Counter[str]) -> Pairs:
    """Read two line-aligned files, or one file of pairs. `notes` counts what a file holds besides pairs."""
    path, kind = files[0], suffix(files[0])
    if len(files) == 2:
        return read_aligned(path, files[1], encoding)
    if kind == ".parquet":
        return read_parquet(path, columns)
    if kind == ".tmx":
        return _read_records(_tmx_units(path, encoding, notes), columns, path, notes, keep_partial=False)
    if kind in (".jsonl", ".ndjson", ".json"):
        return _read_records(_json_objects(path, encoding), columns, path, notes, keep_partial=True)
    return read_table(path, columns, encoding, notes, is_csv=kind == ".csv")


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


def _read_records(
    records: Iterable[Record], columns: Columns, path: Path, notes: Counter[str], *, keep_partial: bool
) -> Pairs:
    """Read records that each name their own languages."""
    find = lru_cache(lambda labels: columns.find(labels, path))
    seen: dict[str, None] = {}
    complete = False
    for place, record in records:
        cells, positions = list(record.values()), find(tuple(record))
        if None in positions:
            seen.update(dict.fromkeys(record) if len(seen) < 30 else {})
            notes[f"lacking a language, {'kept as empty pairs' if keep_partial else 'left out'}"] += 1
        else:
            complete = True
        if keep_partial or None not in positions:
            source, target = ("" if i is None else _text(cells[i], path, place) for i in positions)
            yield source, target
    if seen and not complete:
        raise columns.error(seen, path)


def _text(cell: Any, path: Path, place: str) -> str:
    if isinstance(cell, list | dict):
        raise UserError(f"{path}, {place}: found a {type(cell).__name__} where a sentence should be.")
    return cell if isinstance(cell, str) else "" if cell is None else json.dumps(cell)


def _json_objects(path: Path, encoding: str) -> Iterator[Record]:
    decode = json.JSONDecoder(parse_int=str, parse_float=str, strict=False).decode
    for number, line in enumerate(read_lines(path, encoding), 1):
        if not line.strip():
            continue
        try:
            record = decode(line)
        except (json.JSONDecodeError, RecursionError):
            record = None
        if not isinstance(record, dict):
            raise UserError(
                f"{path}, line {number}: not JSON Lines, which has one whole object on each line."
            )
        nested = {k: v for cell in record.values() if isinstance(cell, dict) for k, v in cell.items()}
        translation = record.get("translation")
        yield f"line {number}", nested | record | (translation if isinstance(translation, dict) else {})


def _tmx_units(path: Path, encoding: str, notes: Counter[str]) -> Iterator[Record]:
    """Stream a translation memory's units. Entities are never expanded, and no other file is opened."""
    declared = None if encoding == "utf-8" else encoding  # an XML file says its own encoding
    try:
        with reading(path), open_file(path, "rb") as file:
            options = {"resolve_entities": False, "load_dtd": False, "no_network": True}
            for _, unit in etree.iterparse(file, tag="{*}tu", encoding=declared, **options):
                notes["TMX units"] += 1
                place = f"line {unit.sourceline}"
                for entity in unit.iter(etree.Entity):
                    raise UserError(f"{path}, {place}: entities such as {entity} are not expanded.")
                etree.strip_elements(unit, etree.Comment, etree.PI, *TMX_MARKUP, with_tail=False)
                record: dict[str, str] = {}
                for variant in unit.iterfind("{*}tuv"):
                    text = "".join(t for segment in variant.iterfind("{*}seg") for t in segment.itertext())
                    if len(text) > MAX_LINE:
                        raise UserError(f"{path}, {place}: longer than {MAX_LINE:,} characters, the limit.")
                    record.setdefault(variant.get(XML_LANG) or variant.get("lang", ""), text)
                yield place, record
                while unit.getprevious() is not None and unit.getparent() is not None:
                    del unit.getparent()[0]
    except (etree.XMLSyntaxError, LookupError) as error:
        hint = " Name its encoding with --encoding." if "encoding" in str(error).lower() else ""
        raise UserError(f"{path} is not well-formed TMX: {error}.{hint}") from None
