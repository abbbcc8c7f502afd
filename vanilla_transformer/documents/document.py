"""What the formats share: a file as the texts to translate, and a way to write it with their translations."""

import codecs
import logging
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from ..data.languages import base_language
from ..runtime.lines import open_file, read_lines, reading
from .spans import Pieces, Span

logger = logging.getLogger(__name__)

FRONT_MATTER = re.compile(
    r"(?s)\A(?:---[ \t\r]*\n(?=[^\r\n]|\s*[\w-]+:\s)(?:.*?\n)??(?:---|\.\.\.)"
    r"|\+\+\+[ \t\r]*\n.*?\n\+\+\+)[ \t\r]*(?:\n|\Z)"
)


class Unit(NamedTuple):
    line: int
    pieces: Pieces  # text, unescaped, with a span for each piece of the format's markup


@dataclass
class Document:
    units: list[Unit]
    write: Callable[[list[Pieces]], str]  # given a translation for each unit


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


def check_language(path: Path, declared: str, language: str, side: str) -> None:
    if base_language(declared) and base_language(language) not in ("", base_language(declared)):
        logger.warning("%s says that its %s is %s, but the model's is %s.", path, side, declared, language)
