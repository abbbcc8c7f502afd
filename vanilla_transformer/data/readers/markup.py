"""Pairs from a TMX translation memory, and what XLIFF shares with TMX: streamed XML and inline codes."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from operator import itemgetter
from pathlib import Path
from sys import intern
from types import SimpleNamespace

from lxml import etree

from ...errors import UserError
from ...runtime.lines import MAX_LINE, open_file, reading
from .columns import Columns, Pairs, Record, pairs_of_records

XML_LANG = "{http://www.w3.org/XML/1998/namespace}lang"
# The elements that hold formatting codes or stand for them. Others, such as `hi`, `g` and `pc`, hold text.
CODES = {"bpt", "ept", "it", "ph", "ut", "x", "bx", "ex", "sc", "ec"}
# Codes that stand for white space, by their type or by the HTML, Word or RTF that they hold.
BREAK_TYPE = re.compile(r"(?i)(x-|xlf:)?(lb|pb|cb|br|tab|nbsp|(line|page|column)?[-_ ]?break|new[-_ ]?line)")
BREAK_CODE = re.compile(
    r"(?i)</?(\w+:)?(br|cr|hr|p|div|li|td|tab|line-break)[\s/>]|\\(line|par|tab|[nrt])\b|&nbsp;|\A\s+\Z"
)
BREAK = "\0"  # marks such a code in the text. No XML text can hold it.


def read_tmx(path: Path, columns: Columns, encoding: str, notes: Counter[str]) -> Pairs:
    units: Iterable[tuple[str, Record]] = _tmx_units(path, encoding, notes)
    if columns.oldest_first:
        units = sorted(units, key=itemgetter(0))
    return pairs_of_records(map(itemgetter(1), units), columns, path, notes, keep_partial=False)


def _tmx_units(path: Path, encoding: str, notes: Counter[str]) -> Iterator[tuple[str, Record]]:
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


def read_elements(path: Path, encoding: str, kind: str, *names: str) -> Iterator[etree._Element]:
    """Each element with one of the names. No entity is expanded, and no other file is opened."""
    declared = None if encoding == "utf-8" else encoding  # an XML file declares its own encoding
    options = {"resolve_entities": False, "load_dtd": False, "no_network": True}
    tags = [f"{{*}}{name}" for name in names]
    try:
        with reading(path), open_file(path, "rb") as file:
            nameless = SimpleNamespace(read=file.read)  # lxml fails on a file name that is not UTF-8
            for _, unit in etree.iterparse(nameless, tag=tags, encoding=declared, **options):
                if (entity := next(unit.iter(etree.Entity), None)) is not None:
                    where = f"{path}, line {unit.sourceline}"
                    raise UserError(f"{where}: entities such as {entity} are not expanded.")
                yield unit
                while unit.getprevious() is not None and unit.getparent() is not None:
                    del unit.getparent()[0]
    except (etree.XMLSyntaxError, LookupError) as error:
        hint = " Name its encoding with --encoding." if "encoding" in str(error).lower() else ""
        raise UserError(f"{path} is not well-formed {kind}: {getattr(error, 'msg', error)}.{hint}") from None


def plain_text(path: Path, *elements: etree._Element) -> str:
    """The text without its codes. A code for white space keeps two words apart."""
    text = "".join(piece for element in elements for piece in _pieces(element, path))
    if BREAK in text:
        text = re.sub(rf"(?<=[^\s{BREAK}]){BREAK}+(?=[^\s{BREAK}])", " ", text).replace(BREAK, "")
    if len(text) > MAX_LINE:
        where = f"{path}, line {elements[0].sourceline}"
        raise UserError(f"{where}: longer than {MAX_LINE:,} characters, the limit.")
    return text


def has_codes(element: etree._Element) -> bool:
    return any(etree.QName(child).localname in CODES for child in element.iter(etree.Element))


def _pieces(element: etree._Element, path: Path) -> Iterator[str]:
    yield element.text or ""
    for child in element:
        if child.tag in (etree.Comment, etree.PI) or child.get("mtype") == "x-sdl-deleted":
            pass  # a comment, an instruction or a tracked deletion
        elif (name := etree.QName(child).localname) == "cp":
            yield _character(child, path)
        elif name not in CODES:
            yield from _pieces(child, path)
        elif _is_break(child):
            yield BREAK
        yield child.tail or ""


def _is_break(code: etree._Element) -> bool:
    types = [code.get(name, "") for name in ("type", "ctype", "subType")]
    contents = [code.text or "", *(code.get(name, "") for name in ("equiv-text", "equiv", "disp"))]
    if reference := code.get("dataRef"):  # XLIFF 2 keeps a unit's codes apart from its text
        contents += code.xpath("ancestor::*/*[local-name()='originalData']/*[@id=$id]/text()", id=reference)
    return any(map(BREAK_TYPE.fullmatch, types)) or any(map(BREAK_CODE.search, contents))


def _character(code_point: etree._Element, path: Path) -> str:
    """XLIFF 2 writes a character that XML cannot hold as `<cp hex="001B"/>`."""
    try:
        return chr(int(code_point.get("hex", ""), 16))
    except (ValueError, OverflowError):
        raise UserError(f"{path}, line {code_point.sourceline}: <cp> names no character.") from None
