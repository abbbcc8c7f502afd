"""XLIFF 1.2 and 2. Units with no target get one, which is marked for review unless it was approved.

Version 1.2 has a `trans-unit` with a source and a target, and puts the state on the target. Version 2 has a
`unit` of `segment`s, each with a source, a target and a state. Here a segment is either of the two elements
that hold a source.
"""

import re
from collections import defaultdict, deque
from collections.abc import Hashable, Iterator, Sequence
from pathlib import Path
from xml.sax.saxutils import escape

from lxml import etree
from lxml.etree import _Element as Element

from ...data.directions import Direction
from ...data.languages import language_tag
from ...data.readers.markup import BREAK_CODE, BREAK_TYPE
from ...errors import UserError
from ...runtime.files import open_file, reading
from ..text.segments import merged
from ..text.spans import Kind, Pieces, Span, as_text, with_codes_enclosed
from .document import NOT_XML, Document, Origin, Unit, check_declared, escaped, local_name, parse_xml

UNITS, SEGMENTS = ("{*}trans-unit", "{*}unit"), ("{*}trans-unit", "{*}segment")
UNTRANSLATED, FINISHED = ("new", "needs-translation", "initial"), ("final", "signed-off", "reviewed")
EXACT = "exact-match"
PAIRED = dict.fromkeys(["bpt", "bx", "sc", "sm"], Kind.OPEN)
PAIRED |= dict.fromkeys(["ept", "ex", "ec", "em"], Kind.CLOSE)
ANGULAR_TAG = re.compile(r"(START|CLOSE)_(\w+?)(?:_\d+)?")  # Angular writes each tag as a placeholder


def read(path: Path, encoding: str, direction: Direction, existing: Path | None = None) -> Document[str]:
    root, newline = _parse(path, encoding, direction)
    if existing:
        earlier, newline = _parse(existing, "utf-8", direction, is_output=True)
        if _is_version_2(earlier) != _is_version_2(root):
            raise UserError(f"{existing} is another version of XLIFF than {path}. Choose another `output`.")
        _update(earlier, root)
        root = earlier
    for element, _, target_language in _languages(root):
        if direction.target and not element.get(target_language):
            element.set(target_language, language_tag(direction.target) or "und")  # BCP 47's "undetermined"
    sources = [_source(segment) for segment in root.iter(*SEGMENTS) if _needs_translation(segment)]
    units = [Unit(x.sourceline, merged(with_codes_enclosed([*_pieces(x)], _as_xml))) for x in sources]

    def write(translations: list[Pieces], origins: Sequence[Origin] = ()) -> str:
        origins = origins or [Origin()] * len(units)
        for source, translation, origin in zip(sources, translations, origins, strict=True):
            _set_target(source, translation)
            _mark(source.getparent(), EXACT if origin.is_approved else "mt-suggestion")
        etree.cleanup_namespaces(root, keep_ns_prefixes=[prefix for prefix in root.nsmap if prefix])
        text = etree.tostring(root.getroottree(), encoding="unicode")
        return f'<?xml version="1.0" encoding="UTF-8"?>\n{text}\n'.replace("\n", newline)

    return Document(units, write, write_with_origins=write)


def _parse(path: Path, encoding: str, direction: Direction, is_output: bool = False) -> tuple[Element, str]:
    """The root, and the file's line ending."""
    with reading(path), open_file(path, "rb") as file:
        content = file.read()
    root = parse_xml(content, path, "XLIFF", encoding)
    if local_name(root) != "xliff":
        raise UserError(f"{path}, line {root.sourceline}: this is not XLIFF, whose root is <xliff>.")
    stray = next(root.iter(UNITS[0] if _is_version_2(root) else UNITS[1]), None)
    if stray is not None and etree.QName(stray).namespace == etree.QName(root).namespace:
        problem = f"XLIFF {root.get('version', '1.2')} has no <{local_name(stray)}>"
        raise UserError(f"{path}, line {stray.sourceline}: {problem}.")
    for segment in root.iter(*SEGMENTS):
        if segment.find("{*}source") is None:
            raise UserError(f"{path}, line {segment.sourceline}: this {local_name(segment)} has no <source>.")
    for element, source, target in _languages(root):
        check_declared(path, element.get(source, ""), direction.source, "source language")
        check_declared(path, element.get(target, ""), direction.target, "target language", is_output)
    return root, "\r\n" if b"\r\n" in content else "\n"


def _is_version_2(root: Element) -> bool:
    return not root.get("version", "1.2").startswith("1.")


def _languages(root: Element) -> list[tuple[Element, str, str]]:
    """Each element that names the languages, with its attributes for the source and the target."""
    if _is_version_2(root):
        return [(root, "srcLang", "trgLang")]
    return [(part, "source-language", "target-language") for part in root.iterfind("{*}file")]


def _source(segment: Element) -> Element:
    divided = segment.find("{*}seg-source")
    return segment.find("{*}source") if divided is None else divided


def _needs_translation(segment: Element) -> bool:
    if segment.get("approved") == "yes" or _state(segment) in FINISHED or not _may_be_translated(segment):
        return False
    return bool(_content(segment, "source")) and not _is_translated(segment)


def _may_be_translated(element: Element) -> bool:
    settings = (each.get("translate") for each in (element, *element.iterancestors()))
    return next(filter(None, settings), "yes") != "no"


def _is_translated(segment: Element) -> bool:
    target = _content(segment, "target")
    return bool(target) and not (_state(segment) in UNTRANSLATED and target == _content(segment, "source"))


def _state(segment: Element) -> str:
    target = segment.find("{*}target")
    return segment.get("state") or ("" if target is None else target.get("state", ""))


def _mark(segment: Element, reason: str) -> None:
    """Set the state: `translated` for an exact match, and in need of review for any other reason."""
    if local_name(segment) == "segment":
        state = "translated" if reason == EXACT else "initial"
        segment.attrib.update({"state": state, "subState": f"vanilla:{reason}"})
    else:
        state = "translated" if reason == EXACT else "needs-review-translation"
        segment.attrib.pop("approved", None)
        segment.find("{*}target").attrib.update({"state": state, "state-qualifier": reason})


def _content(segment: Element, side: str) -> str:
    """The text and codes of a source or a target, without the markers of sentences."""
    element = segment.find(f"{{*}}{side}")
    pieces = [] if element is None else _pieces(element)
    return as_text(piece for piece in pieces if isinstance(piece, str) or piece.name != "seg").strip()


def _pieces(element: Element) -> Iterator[str | Span]:
    is_preserved = element.xpath("ancestor-or-self::*[@xml:space][1]/@xml:space") == ["preserve"]

    def text_of(text: str | None) -> str:
        """A line break that is followed by indentation only lays out the file."""
        return (text or "") if is_preserved else re.sub(r"(?<! ) *\n[ \t]+", " ", text or "")

    yield text_of(element.text)
    children = iter(element)
    for child in children:
        if local_name(child) == "sm" and child.get("translate") == "no":  # up to its `em`, all is one code
            xml, marker = _as_written(child), child.get("id")
            while child.get("startRef") != marker and (following := next(children, None)) is not None:
                xml, child = xml + escape(child.tail or "") + _as_written(following), following
            yield Span(xml, Kind.NAME, is_markup=True)
        elif local_name(child) in ("g", "pc", "mrk") and not _is_protected(child):
            yield from _enclosed(child)
        else:
            yield Span(_as_written(child), *_kind(child), is_markup=True, keeps_order=_keeps_order(child))
        yield text_of(child.tail)


def _is_protected(marker: Element) -> bool:
    return marker.get("mtype") == "protected" or marker.get("translate") == "no"


def _keeps_order(code: Element) -> bool:
    return code.get("canReorder") in ("no", "firstNo")


def _enclosed(element: Element) -> Iterator[str | Span]:
    empty = _as_written(element.makeelement(element.tag, element.attrib, element.nsmap))
    is_sentence = element.get("mtype") == "seg"
    kinds = (Kind.BREAK, Kind.BREAK) if is_sentence else (Kind.OPEN, Kind.CLOSE)
    name = "seg" if is_sentence else local_name(element)
    opening = empty.removesuffix("/>") + ">"
    yield Span(opening, kinds[0], name, is_markup=True, keeps_order=_keeps_order(element))
    yield from _pieces(element)
    yield Span(f"</{re.split('[ />]', empty)[0][1:]}>", kinds[1], name, is_markup=True)


def _kind(code: Element) -> tuple[Kind, str]:
    """The kind of an inline code, and the name that it shares with its partner."""
    name = local_name(code)
    if name in PAIRED:
        return PAIRED[name], f"code {code.get('rid') or code.get('startRef') or code.get('id')}"
    if name in ("", "it", "cp") or "image" in (code.get("ctype"), code.get("type")):
        return Kind.MARK, ""
    if tag := ANGULAR_TAG.fullmatch(code.get("id", "")):
        return Kind.OPEN if tag[1] == "START" else Kind.CLOSE, tag[2]
    is_break = any(BREAK_TYPE.fullmatch(code.get(x, "")) for x in ("ctype", "subType", "equiv"))
    if is_break or BREAK_CODE.search(code.text or code.get("disp", "")):
        return Kind.BREAK, "br"
    return Kind.NAME, ""


def _as_written(element: Element) -> str:
    return etree.tostring(element, encoding="unicode", with_tail=False)


def _as_xml(pieces: Pieces) -> str:
    return escaped(pieces, lambda text: escape(NOT_XML.sub("", text), {"\r": "&#13;"}))


def _set_target(source: Element, translation: Pieces) -> None:
    segment = source.getparent()
    target = segment.find("{*}target")
    if target is None:
        target = segment.makeelement(re.sub("(seg-)?source$", "target", source.tag))
        target.attrib.update({name: value for name, value in source.items() if name.endswith("}space")})
        source.addnext(target)
        indentation = None if (segment.text or "").strip() else segment.text
        target.tail, source.tail = source.tail or target.tail, indentation
    parsed = etree.fromstring(f"<target>{_as_xml(translation)}</target>")
    target.text, target[:] = parsed.text, list(parsed)


def _update(earlier: Element, root: Element) -> None:
    """Bring the units of `root` into `earlier`, its translation. Nothing that people added is lost."""
    old_files, files = (each.findall("{*}file") for each in (earlier, root))
    by_name = {part.get("original") or part.get("id"): part for part in old_files}
    for part in files:
        is_only = len(files) == len(old_files) == 1
        old = old_files[0] if is_only else by_name.pop(part.get("original") or part.get("id"), None)
        if old is None:
            earlier.append(part)
        else:
            _update_file(old, part)


def _update_file(old_file: Element, new_file: Element) -> None:
    units, old_units = list(new_file.iter(*UNITS)), list(old_file.iter(*UNITS))
    matches = _match(units, old_units)
    ids, matched = {unit.get("id") for unit in units}, set(matches.values())
    previous = None
    for unit in units:
        is_allowed = _may_be_translated(unit)  # a group around it may say so
        if unit in matches:
            unit = _updated(matches[unit], unit)
            is_allowed &= _may_be_translated(unit)
        elif previous is not None:
            previous.addnext(unit)
        elif old_units:
            old_units[0].addprevious(unit)
        else:
            next(old_file.iterchildren("{*}body"), old_file).append(unit)
        if is_allowed != _may_be_translated(unit):
            unit.set("translate", "yes" if is_allowed else "no")
        previous = unit
    for number, old in enumerate(x for x in old_units if x not in matched):
        if not _has_translation(old) and next(old.iter("{*}note", "{*}alt-trans"), None) is None:
            old.getparent().remove(old)
        elif old.get("id") in ids:
            old.set("id", f"{old.get('id')}-old-{number}")


def _match(units: list[Element], old_units: list[Element]) -> dict[Element, Element]:
    """Some tools make a unit's id from its source and others number the units, so either may change."""
    sources = {unit: _text(unit, "source") for unit in (*units, *old_units)}
    ids = {unit: unit.get("id") for unit in sources}
    both = {unit: (ids[unit], sources[unit]) for unit in sources}
    matches: dict[Element, Element] = {}
    for keys in (both, sources, ids):
        taken = set(matches.values())
        free: dict[Hashable, deque[Element]] = defaultdict(deque)
        for old in old_units:
            if old not in taken:
                free[keys[old]].append(old)
        for unit in units:
            if unit not in matches and (candidates := free.get(keys[unit])):
                matches[unit] = candidates.popleft()
    return matches


def _updated(old: Element, unit: Element) -> Element:
    """Keep `old` if its translation is still usable, or else replace it by `unit`. All notes are kept."""
    segments, old_segments = (list(each.iter(*SEGMENTS)) for each in (unit, old))
    is_same, is_translated = _text(old, "source") == _text(unit, "source"), _has_translation(old)
    fits = len(segments) == len(old_segments) == 1 and _code_ids(old) == _code_ids(unit)
    if (is_same and (is_translated or not _has_translation(unit))) or (is_translated and fits):
        kept, other = old, unit
        old.set("id", unit.get("id", ""))
        if not is_same:
            etree.strip_elements(segment := old_segments[0], "{*}seg-source")
            segment.replace(segment.find("{*}source"), segments[0].find("{*}source"))
            _mark(segment, "id-match")
    else:
        kept, other = unit, old
        old.getparent().replace(old, unit)
        unit.extend(old.findall("{*}alt-trans"))
        if is_translated:
            note = unit.makeelement(re.sub("(trans-)?unit$", "note", unit.tag))
            note.text = f"Translation of an earlier source: {_text(old, 'target')}"
            _add_note(unit, note)
    notes = {note.text for note in kept.iter("{*}note")}
    for note in [*other.iterfind("{*}note"), *other.iterfind("{*}notes/{*}note")]:
        if note.text not in notes:
            _add_note(kept, note)
    return kept


def _text(unit: Element, side: str) -> str:
    """A unit's source or target, however it is divided into segments, with the ids of its codes."""
    elements = [x.find(f"{{*}}{side}") for x in unit.iter(*SEGMENTS, "{*}ignorable")]
    return " ".join("".join(_outline(x) for x in elements if x is not None).split())


def _outline(element: Element) -> str:
    return (element.text or "") + "".join(
        ("" if local_name(x) in ("", "mrk") else f"<{x.get('id', '')}>") + _outline(x) + (x.tail or "")
        for x in element
    )


def _has_translation(unit: Element) -> bool:
    return any(map(_is_translated, unit.iter(*SEGMENTS)))


def _code_ids(unit: Element) -> list[str]:
    return sorted(x.get("id", "") for part in unit.iter(*SEGMENTS) for x in part.iterfind("{*}source//*"))


def _add_note(unit: Element, note: Element) -> None:
    if local_name(unit) == "trans-unit":
        return unit.append(note)
    if (notes := unit.find("{*}notes")) is None:
        notes = unit.makeelement(unit.tag.removesuffix("unit") + "notes")
        first = next(unit.iterchildren("{*}originalData", "{*}segment", "{*}ignorable"), None)
        unit.insert(0 if first is None else unit.index(first), notes)
    notes.append(note)
