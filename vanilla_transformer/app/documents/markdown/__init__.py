"""Markdown. Only the text of each paragraph, heading and cell is replaced."""

import re
from bisect import bisect_right
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from itertools import accumulate, pairwise
from pathlib import Path
from typing import Any

from markdown_it.common.utils import unescapeAll
from markdown_it.token import Token

from ....data.directions import Direction
from ....runtime.files import read_text
from ...text.segments import merged
from ...text.spans import Kind, Pieces, Span, as_text
from .. import html
from ..document import Document, Left, Slot, Unit, assemble, escaped, line_ending
from ..templates import without_front_matter
from . import anchors
from .syntax import make_parser

SPECIAL = re.compile(r"[\\`*_\[\]<>&~#$!{}]|^ *[-+=:?]|(?<=\d)[.)](?!\S)")
EMPHASIS = ("em", "strong", "s")
LINK_TITLE = re.compile(r'(?<=\s)"((?:[^"\\]|\\.)++)"\s*\)\Z')
# A link's address cannot hold a space, but a template in it can. Those spaces are hidden from the parser.
TEMPLATE_AS_ADDRESS = re.compile(r"(?:(?<=\]\()|(?<=\]: ))(?:[^\s(){}]{0,200}\{[{%][^{}\n]*[}%]\})+")
HIDDEN_SPACE = "\U000f0020"


def read(path: Path, encoding: str, direction: Direction) -> Document[str]:
    original = read_text(path, encoding)
    mark = "\ufeff" * original.startswith("\ufeff")
    text = re.sub("\r\n?", "\n", original.removeprefix(mark))
    text = TEMPLATE_AS_ADDRESS.sub(lambda found: found[0].replace(" ", HIDDEN_SPACE), text)
    page = MarkdownPage(text, path, direction)
    document = assemble(text, [*page.slots()], page.slots_in_markup, page.left)

    def write(translations: list[Pieces]) -> str:
        return mark + document.write(translations).replace(HIDDEN_SPACE, " ").replace(
            "\n", line_ending(original)
        )

    return replace(document, write=write)


class MarkdownPage:
    def __init__(self, text: str, path: Path, direction: Direction) -> None:
        self.text, self.direction = text, direction
        self.lines = text.split("\n")
        self.starts = [0, *accumulate(len(line) + 1 for line in self.lines)]
        self.parser, self.anchors = make_parser(), anchors.Anchors(text.replace(HIDDEN_SPACE, " "), path)
        self.environment: dict[str, Any] = {}  # the parser keeps the definitions of links here
        self.left: list[Left] = []

    def slots(self) -> Iterator[Slot]:
        tokens = self.parser.parse(without_front_matter(self.text), self.environment)
        position = 0  # a row's cells are looked for one after another
        for before, token in pairwise([Token("start", "", 0), *tokens]):
            first = token.map[0] if token.map else 0
            if token.type == "too_deep":
                self.left.append(Left(first + 1, "it is nested too deeply"))
            elif token.type == "html_block":
                yield from self._html_slots(token.content.rstrip("\n").split("\n"), first)
            elif token.type == "inline" and token.content.strip():
                kind = _kind(before)
                parts = (token.content.replace("|", r"\|") if kind == "cell" else token.content).split("\n")
                if kind == "cell":
                    start = self.text.find(
                        parts[0], max(position, self.starts[first]), self.starts[first + 1]
                    )
                else:
                    start = self.text.rfind(parts[0], self.starts[first], self.starts[first + 1])
                if start < 0:
                    self.left.append(Left(first + 1, "its place in the line was not found"))
                    continue
                last = first + len(parts) - 1
                position = (
                    start + len(parts[0])
                    if first == last
                    else self.starts[last] + len(self.lines[last].rstrip(" \t"))
                )
                pieces = _pieces(token)
                write = _indenting(
                    partial(self._as_markdown, kind=kind, source=token.content), self._prefix(parts, first)
                )
                if before.type == "heading_open":
                    write = self._with_anchors(write, pieces)
                yield Slot(start, position, Unit(first + 1, pieces), write)

    def slots_in_markup(self, span: Span) -> list[Slot]:
        """An image's description, a link's title, or the attributes of a tag."""
        slots = html.slots_in_tag(span, self.direction)
        if span.name == "image":
            (image,) = self.parser.parseInline(span.text, dict(self.environment))[0].children or [
                Token("", "", 0)
            ]
            slots.append(Slot(2, 2 + len(image.content), Unit(1, _pieces(image)), _as_label))
        if span.name in ("image", "link") and (title := LINK_TITLE.search(span.text)):
            slots.append(Slot(*title.span(1), Unit(1, [unescapeAll(title[1])]), _as_title))
        return [slot for slot in slots if slot.start < slot.end]

    def _prefix(self, parts: list[str], first: int) -> str:
        """What the quotes and lists around a block put before each line after its first."""
        for number, part in enumerate(parts[1:], first + 1):
            if part.strip():
                line = self.lines[number].rstrip(" \t")
                return line.removesuffix(
                    part.rstrip(" \t") if line.endswith(part.rstrip(" \t")) else part.strip(" \t")
                )
        return ""

    def _html_slots(self, parts: list[str], first: int) -> Iterator[Slot]:
        """The block's first tag stays where it is, since that is what makes it HTML."""
        parts[0] = parts[0].lstrip()
        ends = [end - 1 for end in accumulate(len(part) + 1 for part in parts)]

        def in_text(offset: int) -> int:
            """A line of the block lacks its prefix, so places are counted from its end."""
            index = bisect_right(ends, offset - 1)
            return self.starts[first + index + 1] - 1 - (ends[index] - offset)

        page, prefix = html.Page("\n".join(parts), self.direction), self._prefix(parts, first)
        for start, end, unit, write in page.slots(keep_first_tag=True):
            yield Slot(
                in_text(start), in_text(end), Unit(first + unit.line, unit.pieces), _indenting(write, prefix)
            )
        self.left += [Left(first + line, reason) for line, reason in page.left]

    def _with_anchors(self, write: Callable[[Pieces], str], source: Pieces) -> Callable[[Pieces], str]:
        def words(pieces: Pieces) -> str:
            return as_text(x for x in pieces if isinstance(x, str) or x.is_word)

        linked = self.anchors.of_next_heading(words(source))

        def write_heading(pieces: Pieces) -> str:
            is_same = words(pieces).lower() == words(source).lower()
            return self.anchors.added(write(pieces), linked) if linked and not is_same else write(pieces)

        return write_heading

    def _as_markdown(self, pieces: Pieces, kind: str, source: str) -> str:
        """The least escaped spelling that reads back as these pieces."""
        pieces = _without_spaces_at_breaks(pieces)
        # What the source escapes stays escaped: another dialect may need that.
        table = {ord(x): f"\\{x}" for x in re.findall(r"\\([!-/:-@\[-`{-~])", source) if x not in ".|"}
        table |= html.spellings(source)
        if kind == "title":
            table |= {ord(x): f"&#{ord(x)};" for x in '"]{'}

        def lightly(text: str) -> str:
            return text.translate(table)

        def fully(text: str) -> str:
            special = {found.end() - 1 for found in SPECIAL.finditer(text)}
            return "".join(table.get(ord(x), f"\\{x}" if i in special else x) for i, x in enumerate(text))

        but_for_spans = "".join(fully(x) if isinstance(x, str) else escaped([x], lightly) for x in pieces)
        for text in map(_tidy, [escaped(pieces, lightly), but_for_spans, escaped(pieces, fully)]):
            read = self.parser.parse(text if kind == "paragraph" else f"# {text}", dict(self.environment))
            block = ("paragraph_open", "") if kind == "paragraph" else ("heading_open", "#")
            is_one_block = len(read) == 3 and (read[0].type, read[0].markup) == block
            if is_one_block and _outline(_pieces(read[1])) == _outline(pieces):
                break
        else:  # Markdown cannot start or end emphasis everywhere, nor start a line with anything
            text = _tidy(escaped([*map(_without_emphasis, pieces)], fully))
        return text.replace("|", r"\|") if kind == "cell" else text


def _kind(before: Token) -> str:
    """An inline token's kind, by the token before it. An underlined heading counts as a paragraph."""
    kinds = {"td_open": "cell", "th_open": "cell", "title": "title"}
    return kinds.get(before.type, "heading" if before.markup.startswith("#") else "paragraph")


def _indenting(write: Callable[[Pieces], str], prefix: str) -> Callable[[Pieces], str]:
    return lambda pieces: write(pieces).replace("\n", "\n" + prefix)


def _pieces(inline: Token) -> Pieces:
    return merged(map(_piece, inline.children or []))


def _piece(token: Token) -> str | Span:
    source = token.meta.get("source", token.markup)
    match token.type:
        case "text_special" if token.content in html.SPACE:  # such as `&#10;`
            return Span(source, Kind.MARK, is_markup=True)
        case "text" | "text_special":
            return token.content
        case "softbreak":
            return Span("\n", Kind.MARK, is_markup=True)
        case "hardbreak":
            return Span("  \n", Kind.BREAK, "br", is_markup=True)
        case "link_open":
            return "" if token.markup == "autolink" else Span("[", Kind.OPEN, "link", is_markup=True)
        case "link_close" if token.markup != "autolink":
            return Span(source, Kind.CLOSE, "link", is_markup=True)
        case "html_inline":
            return html.tag_span(token.content)
        case "image":
            return Span(source, Kind.MARK, "image", is_markup=True)
        case "code_inline" | "link_close" | "verbatim":
            return Span(source, token.meta.get("kind", Kind.NAME), is_markup=True)
    return Span(source, Kind.OPEN if token.nesting > 0 else Kind.CLOSE, token.tag, is_markup=True)


def _as_label(pieces: Pieces) -> str:
    return escaped(
        pieces, lambda text: re.sub(r"[\\`*\[\]<{$]|(?<![^\W_])_|_(?![^\W_])|&(?=#?\w+;)", r"\\\g<0>", text)
    )


def _as_title(pieces: Pieces) -> str:
    return escaped(pieces, lambda text: re.sub(r'[\\"]|&(?=#?\w+;)', r"\\\g<0>", text))


def _without_spaces_at_breaks(pieces: Pieces) -> Pieces:
    """Two spaces before a line break would make it a hard one, and only markup may indent a line."""
    padded = ["", *merged(pieces), ""]
    result: Pieces = []
    for before, piece, after in zip(padded, padded[1:], padded[2:], strict=False):
        if isinstance(piece, str) and isinstance(after, Span) and after.text == "\n":
            piece = piece.rstrip(" ")
        if isinstance(piece, str) and isinstance(before, Span) and before.text.endswith("\n"):
            piece = piece.lstrip(" ")
        result.append(piece)
    return result


def _tidy(text: str) -> str:
    """Drop line breaks that would end the paragraph, and start no line with a comma."""
    return re.sub(r"\n([,.;!?]) ", r"\1\n", re.sub(r"\n\s*\n", "\n", text)).strip(html.SPACE)


def _outline(pieces: Pieces) -> list[str]:
    """The text and the markup in turn, without white space."""
    kept = [x if isinstance(x, Span) and x.is_markup else as_text([x]) for x in pieces]
    parts = merged(x for x in kept if as_text([x]).strip())
    return [("text " if isinstance(x, str) else "markup ") + "".join(as_text([x]).split()) for x in parts]


def _without_emphasis(piece: str | Span) -> str | Span:
    if isinstance(piece, str) or not piece.is_markup:
        return piece
    if piece.text == "\n":
        return " "
    if piece.name in EMPHASIS and not piece.text.startswith("<"):
        tag = f"<{piece.name}>" if piece.kind is Kind.OPEN else f"</{piece.name}>"
        return Span(tag, piece.kind, is_markup=True)
    return piece
