"""XLIFF 1.2. Units with no target get one, marked for review."""

import re
from collections.abc import Iterator
from pathlib import Path
from xml.sax.saxutils import escape

from lxml import etree

from ..data.directions import Direction
from ..data.readers.markup import BREAK_CODE, BREAK_TYPE
from ..errors import UserError
from ..runtime.lines import open_file, reading
from .document import Document, Unit, check_language, escaped
from .segments import merged
from .spans import Kind, Pieces, Span, as_text, with_codes_enclosed

REVIEW = {"state": "needs-review-translation", "state-qualifier": "mt-suggestion"}
PAIRED = {"bpt": Kind.OPEN, "bx": Kind.OPEN, "ept": Kind.CLOSE, "ex": Kind.CLOSE}
NOT_XML = re.compile("[\0-\x08\v\f\x0e-\x1f\ufffe\uffff]")


def read(path: Path, encoding: str, direction: Direction) -> Document:
    with reading(path), open_file(path, "rb") as file:
        content = file.read()
    root = _parse(content, path, encoding)
    for part in root.iterfind("{*}file"):
        check_language(path, part.get("source-language", ""), direction.source, "source language")
        check_language(path, part.get("target-language", ""), direction.target, "target language")
        if not part.get("target-language") and direction.target:
            part.set("target-language", direction.target)
    sources = [source for unit in root.iter("{*}trans-unit") if (source := _wanted(unit, path)) is not None]
    units = [Unit(x.sourceline, merged(with_codes_enclosed([*_pieces(x)], _as_xml))) for x in sources]

    def write(translations: list[Pieces]) -> str:
        for source, translation in zip(sources, translations, strict=True):
            _fill(source, translation)
        etree.cleanup_namespaces(root, keep_ns_prefixes=[prefix for prefix in root.nsmap if prefix])
        text = etree.tostring(root.getroottree(), encoding="unicode")
        text = f'<?xml version="1.0" encoding="UTF-8"?>\n{text}\n'
        return text.replace("\n", "\r\n") if b"\r\n" in content else text

    return Document(units, write)


def _parse(content: bytes, path: Path, encoding: str) -> etree._Element:
    """No entity is expanded, and no other file is opened."""
    declared = None if encoding == "utf-8" else encoding  # an XML file says its own encoding
    try:
        parser = etree.XMLParser(
            encoding=declared, resolve_entities=False, no_network=True, strip_cdata=False
        )
        root = etree.fromstring(content, parser)
    except (etree.XMLSyntaxError, LookupError) as error:
        cause = " ".join(str(getattr(error, "msg", error)).split())
        raise UserError(f"{path} is not well-formed XLIFF: {cause}.") from None
    if etree.QName(root).localname != "xliff":
        raise UserError(f"{path}, line {root.sourceline}: this is not XLIFF, whose root is <xliff>.")
    if not root.get("version", "1.2").startswith("1."):
        raise UserError(f"{path} is XLIFF {root.get('version')}. Only XLIFF 1.2 can be translated.")
    if (entity := next(root.iter(etree.Entity), None)) is not None:
        raise UserError(f"{path}, line {entity.sourceline}: entities such as {entity} are not expanded.")
    return root


def _wanted(unit: etree._Element, path: Path) -> etree._Element | None:
    """What to translate, if the unit is waiting for a translation."""
    source, segmented, target = (unit.find(f"{{*}}{name}") for name in ("source", "seg-source", "target"))
    if source is None:
        raise UserError(f"{path}, line {unit.sourceline}: this trans-unit has no <source>.")
    allowed = next((x.get("translate") for x in (unit, *unit.iterancestors()) if x.get("translate")), "yes")
    if allowed == "no" or unit.get("approved") == "yes" or not _content(source):
        return None
    if target is not None:
        is_copy = target.get("state") in ("new", "needs-translation") and _content(target) == _content(source)
        if target.get("state") in ("final", "signed-off") or (_content(target) and not is_copy):
            return None
    return source if segmented is None else segmented


def _content(element: etree._Element) -> str:
    """Its text and codes, without the markers of segments."""
    pieces = [piece for piece in _pieces(element) if isinstance(piece, str) or piece.name != "seg"]
    return as_text(pieces).strip()


def _pieces(element: etree._Element) -> Iterator[str | Span]:
    yield from _text(element.text, element)
    for child in element:
        xml = etree.tostring(child, encoding="unicode", with_tail=False)
        name = etree.QName(child).localname if isinstance(child.tag, str) else "comment"
        if name in ("g", "mrk") and child.get("mtype") != "protected":
            empty = etree.tostring(
                child.makeelement(child.tag, child.attrib, child.nsmap), encoding="unicode"
            )
            kinds = (Kind.BREAK, Kind.BREAK) if child.get("mtype") == "seg" else (Kind.OPEN, Kind.CLOSE)
            label = "seg" if child.get("mtype") == "seg" else name
            yield Span(empty.removesuffix("/>") + ">", kinds[0], label, is_markup=True)
            yield from _pieces(child)
            yield Span(f"</{re.split('[ />]', empty)[0][1:]}>", kinds[1], label, is_markup=True)
        elif name in PAIRED:
            yield Span(xml, PAIRED[name], f"code {child.get('rid') or child.get('id')}", is_markup=True)
        elif name == "comment" or name == "it":
            yield Span(xml, Kind.MARK, is_markup=True)
        elif BREAK_TYPE.fullmatch(child.get("ctype", "")) or BREAK_CODE.search(child.text or ""):
            yield Span(xml, Kind.BREAK, "br", is_markup=True)
        else:
            yield Span(xml, _placeholder_kind(child), is_markup=True)
        yield from _text(child.tail, element)


def _placeholder_kind(code: etree._Element) -> Kind:
    """Angular, for one, writes a pair of tags as two placeholders."""
    return (
        Kind.MARK
        if re.match("START_|CLOSE_", code.get("id", "")) or code.get("ctype") == "image"
        else Kind.NAME
    )


def _text(text: str | None, element: etree._Element) -> list[str]:
    """A line break that is followed by indentation only lays out the file, unless the file says otherwise."""
    is_preserved = element.xpath("ancestor-or-self::*[@xml:space][1]/@xml:space") == ["preserve"]
    return [text if is_preserved else re.sub(r" *\n[ \t]+", " ", text)] if text else []


def _as_xml(pieces: Pieces) -> str:
    return escaped(pieces, lambda text: escape(NOT_XML.sub("", text), {"\r": "&#13;"}))


def _fill(source: etree._Element, translation: Pieces) -> None:
    unit = source.getparent()
    target = unit.find("{*}target")
    if target is None:
        target = unit.makeelement(re.sub("(seg-)?source$", "target", source.tag))
        source.addnext(target)
        target.tail, source.tail = (
            source.tail or target.tail,
            unit.text if not (unit.text or "").strip() else None,
        )
    parsed = etree.fromstring(f"<target>{_as_xml(translation)}</target>")
    target.text, target[:] = parsed.text, list(parsed)
    target.attrib.update(REVIEW)
