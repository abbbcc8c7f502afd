"""What the formats share: a file as the texts to translate, and a way to write it with their translations."""

import logging
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import AnyStr, Generic, NamedTuple, Self

import regex
from lxml import etree

from ...data.languages import base_language
from ...errors import UserError
from ..text.spans import Pieces, Span, has_text

logger = logging.getLogger(__name__)

NOT_XML = re.compile("[\0-\x08\v\f\x0e-\x1f\ufffe\uffff]")  # characters that XML cannot hold
ENDS_SENTENCE = regex.compile(r"""(?r)[\p{Sentence_Terminal}…:][\s\p{Pe}\p{Pi}\p{Pf}"']*\Z""")


class Unit(NamedTuple):
    """A text that is translated on its own, such as a paragraph, a cell or a message."""

    line: int  # where it starts; in a format without lines, its number
    pieces: Pieces  # text, unescaped, with a span for each piece of the format's markup


class Left(NamedTuple):
    """A text that stays untranslated."""

    line: int  # 0 if it has none
    reason: str


class Origin(NamedTuple):
    """What a memory had to do with a unit's translation."""

    is_approved: bool = False  # all of it is an exact match, with no warning
    near_source: str = ""  # the source of the entry that guided it, if that is much like the unit


@dataclass
class Document(Generic[AnyStr]):
    units: list[Unit]
    write: Callable[[list[Pieces]], AnyStr]  # the whole file, given a translation for each unit
    fragments: bool = True  # whether a unit with no full stop is meant so, as a heading or a label is
    counted_in: str = "line"  # what `Unit.line` counts
    left: list[Left] = field(default_factory=list)
    origins: list[Origin] = field(default_factory=list)  # for each unit, in a format that can mark them

    def as_bytes(self, translations: list[Pieces], origins: Iterable[Origin] = ()) -> bytes:
        """The translated file. Text is in UTF-8."""
        self.origins[:] = [*origins] or [Origin()] * len(self.units)
        content = self.write(translations)
        return content.encode() if isinstance(content, str) else content

    def place(self, unit: Unit) -> str:
        return f"{self.counted_in} {unit.line:,}"


class Edit(NamedTuple):
    start: int
    end: int
    text: str


class Slot(NamedTuple):
    """A unit's place in a text, and how to spell its translation there."""

    start: int
    end: int
    unit: Unit
    write: Callable[[Pieces], str]

    @classmethod
    def fixed(cls, start: int, end: int, text: str) -> Self:
        """A replacement that needs no translation."""
        return cls(start, end, Unit(0, []), lambda _: text)


def assemble(
    text: str,
    slots: list[Slot],
    slots_in: Callable[[Span], list[Slot]] = lambda span: [],
    left: Iterable[Left] = (),
    fragments: bool = True,
) -> Document[str]:
    """The document that is `text` with a translation in each slot.

    Markup may hold text too, as an image holds its description. `slots_in` finds that in a span.
    """
    inner: dict[str, list[Slot]] = {}
    outer = []
    for slot in slots:
        markup = [piece for piece in slot.unit.pieces if isinstance(piece, Span) and piece.is_markup]
        for span in markup:
            if span.text not in inner:
                found = [
                    each for each in slots_in(span) if has_text(each.unit.pieces) or not each.unit.pieces
                ]
                inner[span.text] = [
                    each._replace(unit=Unit(slot.unit.line, each.unit.pieces)) for each in found
                ]
        if has_text(slot.unit.pieces) or not slot.unit.pieces or any(inner[span.text] for span in markup):
            outer.append(slot)

    def write(translations: list[Pieces]) -> str:
        done = iter(translations)

        def translated(slots: list[Slot]) -> list[Pieces]:
            return [next(done) if has_text(slot.unit.pieces) else slot.unit.pieces for slot in slots]

        def filled(source: str, slots: list[Slot], texts: list[Pieces]) -> str:
            return edited(
                source, [Edit(x.start, x.end, x.write(new)) for x, new in zip(slots, texts, strict=True)]
            )

        texts = translated(outer)
        changed = {
            source: filled(source, slots, translated(slots)) for source, slots in inner.items() if slots
        }

        def with_new_markup(piece: str | Span) -> str | Span:
            is_changed = isinstance(piece, Span) and piece.is_markup and piece.text in changed
            return (
                replace(piece, text=changed[piece.text]) if isinstance(piece, Span) and is_changed else piece
            )

        return filled(text, outer, [[*map(with_new_markup, pieces)] for pieces in texts])

    units = [slot.unit for slots in (outer, *inner.values()) for slot in slots if has_text(slot.unit.pieces)]
    return Document(units, write, fragments, left=list(left))


def line_ending(text: str) -> str:
    """That of its first line."""
    found = re.search("\r{0,2}\n|\r", text)
    return "\n" if not found else found[0][-2:]


def edited(text: str, edits: Iterable[Edit]) -> str:
    parts, position = [], 0
    for start, end, new in sorted(edits):
        parts += [text[position:start], new]
        position = end
    return "".join([*parts, text[position:]])


def escaped(pieces: Pieces, escape: Callable[[str], str]) -> str:
    """The document's own markup as it was, and all else as text."""
    return "".join(
        escape(piece) if isinstance(piece, str) else piece.text if piece.is_markup else escape(piece.text)
        for piece in pieces
    )


def check_declared(path: Path, declared: str, language: str, side: str, is_output: bool = False) -> None:
    """Warn if a file declares another language than the model's. Refuse to add to such an output."""
    if base_language(declared) and base_language(language) not in ("", base_language(declared)):
        problem = f"{path} says that its {side} is {declared}, but the model's is {language}."
        if is_output:
            raise UserError(f"{problem} Choose another `output`.")
        logger.warning("%s", problem)


def parse_xml(content: bytes, name: str | Path, kind: str, encoding: str = "utf-8") -> etree._Element:
    """The root of an XML file. No entity is expanded, and no other file is opened."""
    declared = None if encoding == "utf-8" else encoding  # an XML file says its own encoding
    try:
        parser = etree.XMLParser(
            encoding=declared, resolve_entities=False, no_network=True, strip_cdata=False
        )
        root = etree.fromstring(content, parser)
    except (etree.XMLSyntaxError, LookupError) as error:
        cause = " ".join(str(getattr(error, "msg", error)).split())
        raise UserError(f"{name} is not well-formed {kind}: {cause}.") from None
    if (entity := next(root.iter(etree.Entity), None)) is not None:
        raise UserError(f"{name}, line {entity.sourceline}: entities such as {entity} are not expanded.")
    return root


def local_name(element: etree._Element) -> str:
    """The tag without its namespace, or "" for a comment or a processing instruction."""
    return element.tag.rpartition("}")[2] if isinstance(element.tag, str) else ""
