"""The units of a TMX translation memory."""

import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from types import SimpleNamespace

from lxml import etree

from ..errors import UserError
from .lines import MAX_LINE, open_file, reading

XML_LANG = "{http://www.w3.org/XML/1998/namespace}lang"
MARKUP = {"bpt", "ept", "it", "ph", "ut"}  # these hold formatting codes, not text
# Codes that stand for white space, by their `type` or by the HTML, Word or RTF that they hold.
BREAK_TYPE = re.compile(r"(?i)(x-)?(lb|pb|cb|br|tab|nbsp|(line|page|column)?[-_ ]?break|new[-_ ]?line)")
BREAK_CODE = re.compile(
    r"(?i)</?(\w+:)?(br|cr|hr|p|div|li|td|tab|line-break)[\s/>]|\\(line|par|tab|[nrt])\b|&nbsp;|\A\s+\Z"
)
BREAK = "\0"  # XML cannot hold it


def read_units(path: Path, encoding: str, notes: Counter[str]) -> Iterator[tuple[str, dict[str, str]]]:
    """Each unit's place, and its text by language. No entity is expanded, and no other file is opened."""
    declared = None if encoding == "utf-8" else encoding  # an XML file says its own encoding
    options = {"resolve_entities": False, "load_dtd": False, "no_network": True}
    try:
        with reading(path), open_file(path, "rb") as file:
            nameless = SimpleNamespace(read=file.read)  # lxml fails on a file name that is not UTF-8
            for _, unit in etree.iterparse(nameless, tag="{*}tu", encoding=declared, **options):
                notes["TMX units"] += 1
                place = f"line {unit.sourceline}"
                yield place, _texts(unit, f"{path}, {place}")
                while unit.getprevious() is not None and unit.getparent() is not None:
                    del unit.getparent()[0]
    except (etree.XMLSyntaxError, LookupError) as error:
        hint = " Name its encoding with --encoding." if "encoding" in str(error).lower() else ""
        raise UserError(f"{path} is not well-formed TMX: {getattr(error, 'msg', error)}.{hint}") from None


def _texts(unit: etree._Element, where: str) -> dict[str, str]:
    entity = next(unit.iter(etree.Entity), None)
    if entity is not None:
        raise UserError(f"{where}: entities such as {entity} are not expanded.")
    texts: dict[str, str] = {}
    for variant in unit.iterfind("{*}tuv"):
        text = "".join(piece for segment in variant.iterfind("{*}seg") for piece in _pieces(segment))
        if BREAK in text:  # a space, where two words would otherwise touch
            text = re.sub(rf"(?<=[^\s{BREAK}]){BREAK}+(?=[^\s{BREAK}])", " ", text).replace(BREAK, "")
        if len(text) > MAX_LINE:
            raise UserError(f"{where}: longer than {MAX_LINE:,} characters, the limit.")
        texts.setdefault(variant.get(XML_LANG) or variant.get("lang", ""), text)
    return texts


def _pieces(element: etree._Element) -> Iterator[str]:
    yield element.text or ""
    for child in element:
        if child.tag in (etree.Comment, etree.PI):
            pass
        elif etree.QName(child).localname not in MARKUP:
            yield from _pieces(child)
        elif BREAK_TYPE.fullmatch(child.get("type", "")) or BREAK_CODE.search(child.text or ""):
            yield BREAK
        yield child.tail or ""
