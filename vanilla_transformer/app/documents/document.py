"""What the formats share: a file as the texts to translate, and a way to write it with their translations."""

import logging
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path
from typing import AnyStr, Generic, NamedTuple, Self

import regex
from lxml import etree

from ...data.languages import base_language
from ...errors import UserError
from ..text.spans import Pieces, Span, as_text, has_text

logger = logging.getLogger(__name__)

NOT_XML = re.compile("[\0-\x08\v\f\x0e-\x1f\ufffe\uffff]")  # characters that XML cannot hold
ENDS_SENTENCE = regex.compile(r"""(?r)[\p{Sentence_Terminal}…:][\s\p{Pe}\p{Pi}\p{Pf}"']*\Z""")


class Unit(NamedTuple):
    """A text that is translated on its own, such as a paragraph, a cell or a message."""

    line: int  # where it starts; in a format without lines, its number
    pieces: Pieces  # text, unescaped, with a span for each piece of the format's markup


class Untranslated(NamedTuple):
    line: int  # 0 if the text has no line
    reason: str  # completes "A text is left untranslated, because ..."


class Origin(NamedTuple):
    """What a translation memory contributed to a unit's translation."""

    is_approved: bool = False  # the whole unit is an exact match, with no warning
    near_source: str = ""  # the source of the near match that guided the translation, if any


@dataclass
class Document(Generic[AnyStr]):
    units: list[Unit]
    write: Callable[[list[Pieces]], AnyStr]  # the whole file, given a translation for each unit
    fragments: bool = True  # whether a unit with no full stop is meant to have none, as a heading is
    counted_in: str = "line"  # what `Unit.line` counts
    left: Sequence[Untranslated] = ()
    # Replaces `write` in a format that can mark which translations are approved.
    write_with_origins: Callable[[list[Pieces], list[Origin]], AnyStr] | None = None

    def as_bytes(self, translations: list[Pieces], origins: list[Origin]) -> bytes:
        """The translated file. Text is in UTF-8."""
        write = self.write_with_origins
        content = write(translations, origins) if write else self.write(translations)
        return content.encode() if isinstance(content, str) else content

    def place(self, unit: Unit) -> str:
        return f"{self.counted_in} {unit.line:,}"


class Edit(NamedTuple):
    start: int
    end: int
    text: str


@dataclass(frozen=True, eq=False)
class Slot:
    """A unit's range in a text, and how to write its translation there."""

    start: int
    end: int
    line: int
    pieces: Pieces
    write: Callable[[Pieces], str]

    @classmethod
    def fixed(cls, start: int, end: int, text: str) -> Self:
        """A replacement that needs no translation."""
        return cls(start, end, 0, [], lambda _: text)


def assemble(
    text: str, slots: list[Slot], slots_in: Callable[[Span], list[Slot]] = lambda span: []
) -> Document[str]:
    """The document that is `text` with a translation in each slot.

    Markup may hold text too, as an image holds its description. `slots_in` finds the slots inside a span.
    """

    def may_change(slot: Slot) -> bool:
        return has_text(slot.pieces) or not slot.pieces

    inner: dict[str, list[Slot]] = {}  # by the text of their span
    outer = []
    for slot in slots:
        markup = [piece for piece in slot.pieces if isinstance(piece, Span) and piece.is_markup]
        for span in markup:
            if span.text not in inner:
                inner[span.text] = [replace(x, line=slot.line) for x in slots_in(span) if may_change(x)]
        if may_change(slot) or any(inner[span.text] for span in markup):
            outer.append(slot)
    translatable = [slot for slot in chain(outer, *inner.values()) if has_text(slot.pieces)]

    def write(translations: list[Pieces]) -> str:
        done = dict(zip(translatable, translations, strict=True))

        def filled(source: str, slots: list[Slot]) -> str:
            texts = {slot: slot.write([*map(filled_span, done.get(slot, slot.pieces))]) for slot in slots}
            return edited(source, [Edit(slot.start, slot.end, new) for slot, new in texts.items()])

        def filled_span(piece: str | Span) -> str | Span:
            if isinstance(piece, Span) and piece.is_markup and inner.get(piece.text):
                return replace(piece, text=filled(piece.text, inner[piece.text]))
            return piece

        return filled(text, outer)

    return Document([Unit(slot.line, slot.pieces) for slot in translatable], write)


def edited(text: str, edits: Iterable[Edit]) -> str:
    parts, position = [], 0
    for start, end, new in sorted(edits):
        parts += [text[position:start], new]
        position = end
    return "".join([*parts, text[position:]])


def escaped(pieces: Pieces, escape: Callable[[str], str]) -> str:
    """The document's own markup as it was, and all else through `escape`."""
    return "".join(x.text if isinstance(x, Span) and x.is_markup else escape(as_text([x])) for x in pieces)


def stripped(pieces: Pieces, spaces: str | None = None) -> Pieces:
    """Without white space at the two ends."""
    pieces = [x.lstrip(spaces) if isinstance(x, str) else x for x in pieces[:1]] + pieces[1:]
    return pieces[:-1] + [x.rstrip(spaces) if isinstance(x, str) else x for x in pieces[-1:]]


def line_starts(text: str) -> list[int]:
    return [0, *(found.end() for found in re.finditer("\n", text))]


def line_ending(text: str) -> str:
    """The ending of the text's first line."""
    found = re.search("\r{0,2}\n|\r", text)
    return found[0][-2:] if found else "\n"


def check_declared(path: Path, declared: str, language: str, side: str, is_output: bool = False) -> None:
    """Warn if a file declares another language than the model's. Refuse to add to such an output."""
    if base_language(declared) and base_language(language) not in ("", base_language(declared)):
        problem = f"{path} says that its {side} is {declared}, but the model's is {language}."
        if is_output:
            raise UserError(f"{problem} Choose another `output`.")
        logger.warning("%s", problem)


def parse_xml(content: bytes, name: str | Path, kind: str, encoding: str = "utf-8") -> etree._Element:
    """The root of an XML file. No entity is expanded, and no other file is opened."""
    forced = None if encoding == "utf-8" else encoding  # by default, an XML file says its own encoding
    try:
        parser = etree.XMLParser(encoding=forced, resolve_entities=False, no_network=True, strip_cdata=False)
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
