"""Pairs from TMX, and the finished translations of XLIFF 1.2 or 2. Both are XML with inline codes."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from operator import itemgetter
from pathlib import Path
from sys import intern
from types import SimpleNamespace

from lxml import etree

from ...errors import UserError
from ...runtime.files import MAX_LINE, open_file, reading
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

Segment = tuple[etree._Element | None, etree._Element | None]  # the source and the target

REVIEWED = ("final", "signed-off", "reviewed", "x-approved", "x-reviewed")
# Any other state or qualifier marks a draft, such as `needs-translation` or `leveraged-mt`.
FINISHED_STATES, FINISHED_QUALIFIERS = ("", "translated"), ("", "exact-match", "leveraged-tm")
# Each tool has its own values for XLIFF 2's subState, most of which say nothing of this.
DRAFT_SUBSTATE = re.compile(r"(?i)draft|fuzzy|suggest|reject|machine|auto|pre-?translat|mt(?![a-z])")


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


def read_xliff(path: Path, columns: Columns, encoding: str, notes: Counter[str]) -> Pairs:
    """One pair for each segment. A file may hold several pairs of languages, in either direction."""
    others: dict[tuple[str, str], None] = {}
    found = False
    for unit in read_elements(path, encoding, "XLIFF", "trans-unit", "unit"):
        for source, target in _segments(unit):
            notes["XLIFF segments"] += 1
            languages = _language(unit, source, "source"), _language(unit, target, "target")
            order = columns.order(*languages)
            if order is None:
                others[languages] = None
                notes["in other languages, left out"] += 1
                continue
            found = True
            texts = ["" if side is None else plain_text(path, side) for side in (source, target)]
            if source is None or target is None or not all(map(str.strip, texts)):
                notes["untranslated, left out"] += 1
            elif _inherited(target, "translate") == "no":
                notes["marked as not to be translated, left out"] += 1
            elif _is_draft(target):
                notes["unfinished or awaiting review, left out"] += 1
            else:
                if has_codes(source) or has_codes(target):
                    notes["kept without their inline codes or placeholders"] += 1
                if not all(languages):
                    notes[f"naming no language, read as {columns.direction(order)}"] += 1
                yield texts[order[0]], texts[order[1]]
    if others and not found:
        raise columns.other_languages(others, path)


def _segments(unit: etree._Element) -> list[Segment]:
    if etree.QName(unit).localname == "unit":
        return [(part.find("{*}source"), part.find("{*}target")) for part in unit.iterfind("{*}segment")]
    # Version 1.2 may divide a unit into sentences with markers, which are paired by their ids.
    sources, targets = (
        {marker.get("mid"): marker for marker in unit.iterfind(f"{{*}}{side}//{{*}}mrk[@mtype='seg']")}
        for side in ("seg-source", "target")
    )
    if sources and targets:
        return [(sources.get(key), targets.get(key)) for key in sources | targets]
    return [(unit.find("{*}source"), unit.find("{*}target"))]


def _language(unit: etree._Element, text: etree._Element | None, side: str) -> str:
    own = "" if text is None else text.get(XML_LANG, "")
    in_version_2 = "srcLang" if side == "source" else "trgLang"
    return own or _inherited(unit, f"{side}-language") or _inherited(unit, in_version_2)


def _is_draft(target: etree._Element) -> bool:
    state, approved = _inherited(target, "state"), _inherited(target, "approved")
    if approved == "yes" or state in REVIEWED:
        return False
    if state not in FINISHED_STATES or _inherited(target, "state-qualifier") not in FINISHED_QUALIFIERS:
        return True
    if DRAFT_SUBSTATE.search(_inherited(target, "subState")):
        return True
    return approved == "no" and not state  # what a fuzzy PO entry is converted to


def _inherited(element: etree._Element, attribute: str) -> str:
    """The attribute of the element, or else of the nearest one around it."""
    return next((x.get(attribute) for x in (element, *element.iterancestors()) if x.get(attribute)), "")
