"""Word's DOCX. Each paragraph is a unit, and its runs are built again around the translation.

A paragraph is first flattened into atoms: characters with their formatting, and other elements. In its unit,
all but text in the usual formatting is a numbered code, such as `<link 3>` and `</link 3>`, or `<field 4/>`.
"""

import html
import io
import re
import zipfile
import zlib
from collections import Counter
from collections.abc import Iterator
from copy import deepcopy
from dataclasses import dataclass, field
from itertools import groupby, zip_longest
from pathlib import Path
from typing import NamedTuple

import regex
from lxml import etree
from lxml.etree import _Element as Element

from ...data.directions import Direction
from ...data.languages import base_language, language_tag
from ...errors import UserError
from ...runtime.files import open_file, reading
from ..text.segments import merged
from ..text.spans import Kind, Pieces, Span, as_text, has_text
from .document import NOT_XML, Document, Unit, Untranslated, escaped, local_name, parse_xml

MAX_UNPACKED, MAX_XML = 200_000_000, 30_000_000  # bytes: of the archive, and of the parts that are parsed
PART = re.compile(r"word/[^/]+\.xml")
STORIES = ("document", "hdr", "ftr", "footnotes", "endnotes")  # the roots of the parts that are translated
OTHER_TEXT = {
    "comments": "word/comments.xml",
    "a chart": "word/charts/chart",
    "SmartArt": "word/diagrams/data",
}
TRACKED = ("ins", "del", "moveFrom", "moveTo", "cellIns", "cellDel", "rPrChange", "pPrChange")

CONTAINERS = ("hyperlink", "smartTag", "customXml", "sdt", "fldSimple", "dir", "bdo")
DROPPED = ("proofErr", "lastRenderedPageBreak", "softHyphen")  # these describe the source's words
KINDS = dict.fromkeys(["tab", "ptab", "br", "cr", "fldChar", "instrText", "oMathPara"], Kind.BREAK)
KINDS |= dict.fromkeys(["oMath", "fldSimple", "sdt", "ruby", "pgNum", "t"], Kind.NAME)
RANGE = re.compile(r"(bookmark|commentRange|perm)(Start|End)")
CODE_STYLE = re.compile(r"Code(?![a-z])|^code|Verbatim|Preformatted|SourceText|Typewriter|Keyboard")
WORD = regex.compile(
    r"[[\p{L}\p{M}]--[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}]]+", regex.V1
)
SHOWS_ON_A_SPACE = re.compile(rb"\}(u|highlight|shd|strike)'")  # in a `formatting`
CODE = re.compile(r"<(/?)\w+ (\d+)(/?)>")
XML_SPACE = "{http://www.w3.org/XML/1998/namespace}space"


class Character(NamedTuple):
    text: str
    formatting: bytes  # its run's properties, as a key of `Paragraph.properties`


class NonText(NamedTuple):
    """An element in a run, such as a picture, or between runs, such as a bookmark."""

    element: Element
    run: Element | None = None


Atom = Character | NonText


@dataclass
class Code:
    before: list[Atom] = field(default_factory=list)  # for a code with no closing tag, its whole content
    after: list[Atom] = field(default_factory=list)
    container: Element | None = None
    formatting: bytes = b""  # the formatting of the text inside


def read(path: Path, encoding: str, direction: Direction) -> Document[bytes]:
    members = _unpack(path)
    roots = _stories(members, path)
    paragraphs: list[Paragraph] = []
    units: list[Unit] = []
    elements = [element for root in roots.values() for element in root.iter(_tag(root, "p"))]
    numbers = {element: number for number, element in enumerate(elements, 1)}
    for element, number in numbers.items():
        if not _is_code(element.find("{*}pPr/{*}pStyle")) and has_text((each := Paragraph(element)).pieces):
            paragraphs.append(each)
            units.append(Unit(number, each.pieces))
    pictures = [x for root in roots.values() for x in root.iter("{*}docPr") if has_text([x.get("descr", "")])]
    units += [Unit(numbers.get(next(x.iterancestors("{*}p"), None), 1), [x.get("descr")]) for x in pictures]

    def write(translations: list[Pieces]) -> bytes:
        for paragraph, translation in zip(paragraphs, translations, strict=False):
            if as_text(translation) != as_text(paragraph.pieces):
                paragraph.write(translation, direction)
        for picture, translation in zip(pictures, translations[len(paragraphs) :], strict=True):
            picture.set("descr", NOT_XML.sub("", as_text(translation)))
        with zipfile.ZipFile(packed := io.BytesIO(), "w") as archive:
            for member, content in members:
                root = roots.get(member.filename)
                archive.writestr(member, content if root is None else _serialised(root))
        return packed.getvalue()

    left = [
        Untranslated(0, f"it is in {what} ({member.filename})")
        for member, content in members
        for what, name in OTHER_TEXT.items()
        if member.filename.startswith(name) and re.search(rb"<\w+:[tv][ >]", content)
    ]
    return Document(units, write, counted_in="paragraph", left=left)


def _unpack(path: Path) -> list[tuple[zipfile.ZipInfo, bytes]]:
    with reading(path), open_file(path, "rb") as file:
        packed = file.read(MAX_UNPACKED + 1)
    too_large = f"{path} unpacks to more than the limit"
    if len(packed) > MAX_UNPACKED:
        raise UserError(f"{too_large} of {MAX_UNPACKED // 10**6} MB.")
    try:
        with zipfile.ZipFile(io.BytesIO(packed)) as archive:
            members = archive.infolist()
            if sum(member.file_size for member in members) > MAX_UNPACKED:
                raise UserError(f"{too_large} of {MAX_UNPACKED // 10**6} MB.")
            if sum(member.file_size for member in members if PART.fullmatch(member.filename)) > MAX_XML:
                raise UserError(f"{too_large} of {MAX_XML // 10**6} MB of XML.")
            if {member.compress_type for member in members} - {zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED}:
                raise zipfile.BadZipFile("it uses a compression that Word does not")
            # Reading with a size stops a member that is larger than it says.
            return [(member, archive.open(member).read(member.file_size)) for member in members]
    except UserError:
        raise
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, ValueError) as error:
        is_compound_file = packed.startswith(b"\xd0\xcf\x11\xe0")
        cause = "it has a password, or is an old .doc file" if is_compound_file else error
        raise UserError(f"{path} cannot be read as DOCX: {cause}.") from None


def _stories(members: list[tuple[zipfile.ZipInfo, bytes]], path: Path) -> dict[str, Element]:
    """The root of each part that holds paragraphs, the body first."""
    roots = {
        member.filename: parse_xml(content, f"{path}, {member.filename}", "XML")
        for member, content in members
        if PART.fullmatch(member.filename) and content
    }
    stories = {name: root for kind in STORIES for name, root in roots.items() if local_name(root) == kind}
    if "document" not in map(local_name, stories.values()):
        raise UserError(f"{path} cannot be read as DOCX: it has no word/document.xml.")
    for name, root in stories.items():
        if next(root.iter(*(_tag(root, tag) for tag in TRACKED)), None) is not None:
            raise UserError(f"{path} has tracked changes, in {name}. Accept or reject them first.")
    return stories


def _serialised(root: Element) -> bytes:
    return etree.tostring(root.getroottree(), encoding="UTF-8", xml_declaration=True, standalone=True)


class Paragraph:
    def __init__(self, element: Element) -> None:
        self.element = element
        self.codes: list[Code] = []
        self.depth = 0  # how many fields are open while reading
        self.properties: dict[bytes, Element | None] = {b"": None}
        self.pieces, self.formatting = self._read(self._atoms(element))

    def _atoms(self, parent: Element) -> list[Atom]:
        atoms: list[Atom] = []
        for child in _content(parent):
            if child.tag != _tag(self.element, "r"):
                atoms.append(NonText(child))
                continue
            formatting = self._formatting(child.find("{*}rPr"))
            is_code = _is_code(child.find("{*}rPr/{*}rStyle"))
            for part in _content(child):
                text = {"t": part.text or "", "noBreakHyphen": "\u2011"}.get(local_name(part))
                if text is None or is_code:
                    atoms.append(NonText(part, child))
                else:
                    atoms += [Character(x, formatting) for x in re.sub(r"[\r\n]", " ", text)]
        return [x for x in atoms if isinstance(x, Character) or local_name(x.element) not in DROPPED]

    def _formatting(self, properties: Element | None) -> bytes:
        """Equal for runs that look alike. Word also starts a new run for proofing marks and edits."""
        settings = [
            (each.tag, sorted(x for x in each.items() if not x[0].endswith("}hint")))
            for each in ([] if properties is None else properties.iterdescendants(etree.Element))
            if local_name(each) not in ("lang", "noProof")
        ]
        settings = [(tag, values) for tag, values in settings if values or not tag.endswith("}rFonts")]
        formatting = repr(sorted(settings)).encode() if settings else b""
        if self.properties.get(formatting) is None:
            self.properties[formatting] = properties
        return formatting

    def _read(self, atoms: list[Atom]) -> tuple[Pieces, bytes]:
        """The pieces, and the formatting of most of their text, which needs no code."""
        items = [*self._with_codes(_with_words_whole(atoms))]
        counts = Counter(x.formatting for x in items if isinstance(x, Character) and not x.text.isspace())
        usual = current = max(counts, key=lambda each: (counts[each], not each), default=b"")
        pieces: Pieces = []
        waiting: Pieces = []  # spaces and codes, held back so as not to split text of one formatting
        closing: Pieces = []
        for item in items:
            if not isinstance(item, Character):
                waiting.append(item)
            elif item.text.isspace() and not SHOWS_ON_A_SPACE.search(item.formatting + current):
                waiting.append(item.text)
            elif item.formatting == current and not any(map(_is_tag, waiting)):
                pieces += [*waiting, item.text]
                waiting = []
            else:
                current = item.formatting
                tags = [] if current == usual else self._pair(_name_of(current), Code(formatting=current))
                pieces += [*closing, *waiting, *tags[:1], item.text]
                waiting, closing = [], tags[1:]
        return merged([*pieces, *closing, *waiting]), usual

    def _with_codes(self, atoms: list[Atom]) -> Iterator[Character | str | Span]:
        fields, index = _fields(atoms), 0
        while index < len(atoms):
            atom = atoms[index]
            if isinstance(atom, Character):
                yield atom
            elif index in fields:
                yield from self._field(atoms[index : fields[index] + 1])
                index = fields[index]
            elif _holds_text(atom.element):
                pieces, formatting = self._read(self._atoms(_inside(atom.element)))
                name = "link" if local_name(atom.element) in ("hyperlink", "fldSimple") else "control"
                opening, closing = self._pair(name, Code(container=atom.element, formatting=formatting))
                yield from [opening, *pieces, closing]
            else:
                name = local_name(atom.element)
                yield self._single(name or "note", KINDS.get(name, Kind.MARK), [atom])
            index += 1

    def _field(self, atoms: list[Atom]) -> Pieces:
        """A link's words are translated. Any other field is kept whole, since Word fills it in."""
        middle = next((i for i, atom in enumerate(atoms) if _field_mark(atom) == "separate"), len(atoms))
        head = [atom for atom in atoms[: middle + 1] if isinstance(atom, NonText)]
        instruction = "".join(x.element.text or "" for x in head if local_name(x.element) == "instrText")
        is_link = instruction.split()[:1] == ["HYPERLINK"]
        is_nested = any(_field_mark(atom) == "begin" for atom in atoms[1:middle])
        if is_link and middle == len(head) - 1 and not is_nested and self.depth < 10:
            self.depth += 1
            pieces, formatting = self._read(atoms[middle + 1 : -1])
            self.depth -= 1
            opening, closing = self._pair("link", Code([*head], atoms[-1:], formatting=formatting))
            return [opening, *pieces, closing]
        return [self._single("field", Kind.NAME if middle < len(atoms) else Kind.MARK, atoms)]

    def _single(self, name: str, kind: Kind, atoms: list[Atom]) -> Span:
        self.codes.append(Code(atoms))
        return Span(f"<{name} {len(self.codes) - 1}/>", kind, "br" if name == "br" else "", is_markup=True)

    def _pair(self, name: str, code: Code) -> Pieces:
        self.codes.append(code)
        opening = Span(f"<{name} {len(self.codes) - 1}>", Kind.OPEN, name, is_markup=True)
        return [opening, Span(f"</{opening.text[1:]}", Kind.CLOSE, name, is_markup=True)]

    def write(self, translation: Pieces, direction: Direction) -> None:
        for properties in filter(lambda x: x is not None, self.properties.values()):
            _set_language(properties, direction)
        _empty(self.element)
        opened = [(-1, self.element, self.formatting)]  # each open code: number, element, formatting
        parts = CODE.split(escaped(translation, lambda text: html.escape(NOT_XML.sub("", text), quote=False)))
        for text, closes, number, is_single in zip_longest(*(parts[i::4] for i in range(4))):
            _, parent, formatting = opened[-1]
            self._add(parent, [Character(html.unescape(text), formatting)] if text else [])
            if number is None:
                break
            code = self.codes[int(number)]
            if closes:
                self._add(parent, code.after)
                opened = [each for each in opened if each[0] != int(number)]
                continue
            self._add(parent, code.before)
            if code.container is not None:
                parent.append(code.container)
                _empty(parent := _inside(code.container))
            if not is_single:
                opened.append((int(number), parent, code.formatting))
        _put_ranges_in_order(self.element)

    def _add(self, parent: Element, atoms: list[Atom]) -> None:
        for formatting, group in groupby(atoms, lambda x: x.formatting if isinstance(x, Character) else None):
            if formatting is not None:
                run = self._add_run(parent, self.properties[formatting])
                text = "".join(atom.text for atom in group if isinstance(atom, Character))
                for part in filter(None, re.split("(\u2011)", text)):
                    if part == "\u2011":
                        etree.SubElement(run, _tag(self.element, "noBreakHyphen"))
                    else:
                        etree.SubElement(run, _tag(self.element, "t"), {XML_SPACE: "preserve"}).text = part
                continue
            for element, old_run in (atom for atom in group if isinstance(atom, NonText)):
                (parent if old_run is None else self._add_run(parent, old_run.find("{*}rPr"))).append(element)

    def _add_run(self, parent: Element, properties: Element | None) -> Element:
        run = etree.SubElement(parent, _tag(self.element, "r"))
        if properties is not None:
            run.append(deepcopy(properties))
        return run


def _tag(beside: Element, name: str) -> str:
    """A tag in an element's namespace, which differs in the strict kind of DOCX."""
    return f"{beside.tag.rpartition('}')[0]}}}{name}"


def _value(element: Element | None, name: str = "val") -> str:
    return "" if element is None else element.get(_tag(element, name), "")


def _content(parent: Element) -> list[Element]:
    """An element's children, without its properties."""
    return [child for child in parent if not local_name(child).endswith("Pr")]


def _empty(parent: Element) -> None:
    for child in _content(parent):
        parent.remove(child)


def _inside(container: Element) -> Element:
    return next(container.iterchildren("{*}sdtContent"), container)


def _is_code(style: Element | None) -> bool:
    return bool(CODE_STYLE.search(_value(style)))


def _holds_text(element: Element) -> bool:
    """False for a field or a control whose text Word fills in."""
    if local_name(element) == "fldSimple":
        return _value(element, "instr").split()[:1] == ["HYPERLINK"]
    settings = set(map(local_name, element.iterfind("{*}sdtPr/*")))
    is_filled_in = settings & {"dataBinding", "date", "dropDownList", "checkbox", "citation", "picture"}
    return local_name(element) in CONTAINERS and not is_filled_in


def _is_tag(piece: str | Span) -> bool:
    return isinstance(piece, Span) and piece.kind in (Kind.OPEN, Kind.CLOSE)


def _name_of(formatting: bytes) -> str:
    names = {b"'subscript'": "sub", b"'superscript'": "sup", b"}b'": "bold", b"}i'": "italic"}
    return next((name for sign, name in names.items() if sign in formatting), "format")


def _field_mark(atom: Atom) -> str:
    """`begin`, `separate` or `end` for the parts of a field. A field's result follows `separate`."""
    if isinstance(atom, NonText) and local_name(atom.element) == "fldChar":
        return _value(atom.element, "fldCharType")
    return ""


def _fields(atoms: list[Atom]) -> dict[int, int]:
    """For the index where a field begins, the index of its end. A table of contents ends elsewhere."""
    fields, opened = {}, []
    for index, mark in enumerate(map(_field_mark, atoms)):
        if mark == "begin":
            opened.append(index)
        elif mark == "end" and opened:
            fields[opened.pop()] = index
    return fields


def _with_words_whole(atoms: list[Atom]) -> list[Atom]:
    """Each word gets the formatting of most of its letters, and a bookmark inside it goes after it."""

    def shape(atom: Atom) -> str:
        if isinstance(atom, Character):
            return " " if b"script'" in atom.formatting else atom.text  # as in H2O, or a note's letter
        return "\u0300" if RANGE.fullmatch(local_name(atom.element)) else " "

    atoms = list(atoms)
    for word in WORD.finditer("".join(map(shape, atoms))):
        inside = atoms[word.start() : word.end()]
        if letters := [atom for atom in inside if isinstance(atom, Character)]:
            first = inside.index(letters[0])
            ((usual, _),) = Counter(letter.formatting for letter in letters).most_common(1)
            marks = [atom for atom in inside[first:] if isinstance(atom, NonText)]
            atoms[word.start() + first : word.end()] = [*(Character(x.text, usual) for x in letters), *marks]
    return atoms


def _set_language(properties: Element, direction: Direction) -> None:
    """Have Word check the spelling in the target language."""
    language = properties.find("{*}lang")
    is_source = language is not None and base_language(_value(language)) == base_language(direction.source)
    if is_source and base_language(direction.target):
        language.set(_tag(language, "val"), language_tag(direction.target))


def _put_ranges_in_order(paragraph: Element) -> None:
    """The two ends of a bookmark or a comment are placed apart, and may have changed order."""
    ends: dict[tuple[str, str], Element] = {}
    for element in list(paragraph.iter(etree.Element)):
        if found := RANGE.fullmatch(local_name(element)):
            key = found[1], _value(element, "id")
            if found[2] == "End":
                ends[key] = element
            elif key in ends:
                element.addnext(ends[key])
