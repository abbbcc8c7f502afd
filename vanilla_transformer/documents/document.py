"""What the formats share: a file as the texts to translate, and a way to write it with their translations."""

import codecs
import logging
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import AnyStr, Generic, NamedTuple

from lxml import etree

from ..data.languages import base_language
from ..errors import UserError
from ..runtime.lines import open_file, read_lines, reading
from .spans import Pieces, Span

logger = logging.getLogger(__name__)

NOT_XML = re.compile("[\0-\x08\v\f\x0e-\x1f\ufffe\uffff]")  # characters that XML cannot hold
FRONT_MATTER = re.compile(
    r"(?s)\A(?:---[ \t\r]*\n(?=[^\r\n]|\s*[\w-]+:\s)(?:.*?\n)??(?:---|\.\.\.)"
    r"|\+\+\+[ \t\r]*\n.*?\n\+\+\+)[ \t\r]*(?:\n|\Z)"
)


class Unit(NamedTuple):
    """A text that is translated on its own, such as a paragraph, a cell or a message."""

    line: int  # where it starts; in a format without lines, its number
    pieces: Pieces  # text, unescaped, with a span for each piece of the format's markup


@dataclass
class Document(Generic[AnyStr]):
    units: list[Unit]
    write: Callable[[list[Pieces]], AnyStr]  # the whole file, given a translation for each unit
    fragments: bool = True  # whether a unit with no full stop is meant so, as a heading or a label is
    counted_in: str = "line"  # what `Unit.line` counts

    def as_bytes(self, translations: list[Pieces]) -> bytes:
        """The translated file. Text is in UTF-8."""
        content = self.write(translations)
        return content.encode() if isinstance(content, str) else content

    def place(self, unit: Unit) -> str:
        return f"{self.counted_in} {unit.line:,}"


class Edit(NamedTuple):
    start: int
    end: int
    text: str


def read_text(path: Path, encoding: str) -> str:
    """With its line endings, and without a byte-order mark."""
    return "".join(read_lines(path, encoding, keep_ends=True))


def byte_order_mark(path: Path) -> str:
    """The file's, if it has one. Some programs need it to read UTF-8."""
    with reading(path), open_file(path, "rb") as file:
        marks = (codecs.BOM_UTF8, codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
        return "\ufeff" if file.read(3).startswith(marks) else ""


def line_ending(text: str) -> str:
    """That of its first line."""
    return "\r\n" if text.partition("\n")[0].endswith("\r") else "\n"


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


def has_text(pieces: Pieces) -> bool:
    return any(any(map(str.isalpha, piece)) for piece in pieces if not isinstance(piece, Span))


def check_language(path: Path, declared: str, language: str, side: str, is_output: bool = False) -> None:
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
