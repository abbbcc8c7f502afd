"""HTML. Only runs of text are replaced, with the inline tags in them, so that all else holds to the byte."""

import html
import re
from collections.abc import Iterator
from html.parser import HTMLParser
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

from ..data.directions import Direction
from ..errors import UserError
from .document import (
    FRONT_MATTER,
    Document,
    Edit,
    Unit,
    byte_order_mark,
    edited,
    escaped,
    has_text,
    read_text,
)
from .segments import merged
from .spans import Kind, Pieces, Span

INLINE = {"a", "abbr", "b", "bdi", "bdo", "big", "cite", "data", "del", "dfn", "em", "font", "i", "ins"}
INLINE |= {
    "acronym",
    "nobr",
    "mark",
    "q",
    "s",
    "small",
    "span",
    "strike",
    "strong",
    "sub",
    "sup",
    "time",
    "u",
}
INLINE_CODE = {"code", "kbd", "samp", "tt", "var", "math"}
NOT_TEXT = INLINE_CODE | {"pre", "script", "style", "svg", "textarea"}
VOID = {"area", "base", "br", "col", "embed", "hr", "img", "input", "link", "meta", "source", "track", "wbr"}
MAY_STAY_OPEN = {"dd", "dt", "head", "li", "option", "p", "tbody", "td", "tfoot", "th", "thead", "tr"}
TEMPLATE = re.compile(
    r"(\{\{.{0,500}?\}\}\}?|\{%.{0,500}?%\}|\{#\s.{0,500}?#\}|<%.{0,2000}?%>|<\?(?:php|=).{0,2000}?\?>)",
    re.DOTALL,
)
GIVES_TEXT = ("{{", "<%=", "<?=", "<?php echo")
# Each template, and what holds none: in a script, `{{` means something else.
CODE_OR_TEMPLATE = re.compile(rf"(?is)<(script|style|code|pre)\b.*?(?:</\1|\Z)|{TEMPLATE.pattern}")
ICON_FONT = re.compile(r"material-(?:icons|symbols)")  # the element's text names a picture
CHARSET = re.compile(
    r"(?i)(?:<meta\s+|[;\"']\s*)charset\s*=\s*[\"']?([\w-]+)|^<\?xml.*encoding=[\"']([\w-]+)"
)
SPACE = " \t\n\f\r"


class Token(NamedTuple):
    start: int
    line: int
    kind: str  # text, start, end, void or other
    tag: str = ""
    is_kept: bool = False  # the element is not to be translated


class Run(NamedTuple):
    start: int
    end: int
    unit: Unit


def read(path: Path, encoding: str, direction: Direction) -> Document:
    return parse(read_text(path, encoding), path, byte_order_mark(path))


def parse(text: str, path: Path, mark: str = "") -> Document:
    front = FRONT_MATTER.match(text)
    body = re.sub(".", " ", front[0]) + text[front.end() :] if front else text
    tokens = tokenise(body)
    runs = find_runs(body, tokens, path)
    charsets = [
        Edit(*found.span(found.lastindex or 0), "utf-8")
        for token, following in zip(tokens, tokens[1:], strict=False)
        if token.tag == "meta" or (token.start == 0 and token.kind == "other")
        if (found := CHARSET.search(text, token.start, following.start))
        if found[found.lastindex or 0].lower() != "utf-8"
    ]

    def write(translations: list[Pieces]) -> str:
        edits = [Edit(run.start, run.end, as_html(x)) for run, x in zip(runs, translations, strict=True)]
        return mark + edited(text, edits + charsets)

    return Document([run.unit for run in runs], write)


def as_html(pieces: Pieces) -> str:
    return escaped(pieces, lambda text: html.escape(text, quote=False).replace("\xa0", "&nbsp;"))


def tokenise(text: str) -> list[Token]:
    """Each reaches to the next. The last stands for the end of the text."""
    parser = Tokeniser(text)
    # A template's code may look like tags, so the parser does not see it.
    text = CODE_OR_TEMPLATE.sub(lambda found: found[0] if found[1] else re.sub(".", "_", found[0]), text)
    tags, end, rest = text.rpartition(">")  # older Pythons take quadratic time over tags that never close
    text = tags + end + rest.replace("<", "_")
    parser.feed(re.sub(r"<!\[(?!CDATA\[)", "<!_", text))  # it raises at other marked sections
    parser.close()
    return [*parser.tokens, Token(len(text), 0, "end")]


class Tokeniser(HTMLParser):
    def __init__(self, text: str) -> None:
        super().__init__()
        self.line_starts = [0, *(found.end() for found in re.finditer("\n", text))]
        self.tokens: list[Token] = []

    def add(self, kind: str, tag: str = "", is_kept: bool = False) -> None:
        line, column = self.getpos()
        if not (kind == "text" and self.tokens and self.tokens[-1].kind == "text"):
            self.tokens.append(Token(self.line_starts[line - 1] + column, line, kind, tag, is_kept))

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        values = {name: (value or "").lower().split() for name, value in attrs}
        is_kept = tag in NOT_TEXT or values.get("translate") == ["no"]
        is_kept |= any(name == "notranslate" or ICON_FONT.match(name) for name in values.get("class", []))
        # On these two, it only tells a browser not to offer its own translation.
        self.add("void" if tag in VOID else "start", tag, is_kept and tag not in ("html", "body"))

    def handle_startendtag(self, tag: str, attrs: object) -> None:
        self.add("void", tag)

    def handle_endtag(self, tag: str) -> None:
        self.add("end", tag)

    def handle_data(self, data: str) -> None:
        self.add("text")

    def handle_comment(self, data: str) -> None:
        self.add("other")

    handle_decl = handle_pi = unknown_decl = handle_comment  # type: ignore[assignment]


def find_runs(text: str, tokens: list[Token], path: Path | None) -> list[Run]:
    """With no `path`, the text is a fragment, in which an element may stay open."""
    runs = []
    for is_inline, group in groupby(_parts(text, tokens, path), lambda part: part is not None):
        parts = [part for part in group if part is not None]
        pieces = merged(piece for _, _, unit in parts for piece in unit.pieces)
        if not (is_inline and has_text(pieces)):
            continue
        source = text[parts[0].start : parts[-1].end]
        leading = source[: len(source) - len(source.lstrip(SPACE))]
        start = parts[0].start + len(leading)
        for edge, strip in [(0, str.lstrip), (-1, str.rstrip)]:
            if isinstance(piece := pieces[edge], str):
                pieces[edge] = strip(piece, " ")
        unit = Unit(parts[0].unit.line + leading.count("\n"), _with_links_apart(pieces))
        runs.append(Run(start, start + len(source.strip(SPACE)), unit))
    return runs


def tag_span(source: str, token: Token) -> Span:
    """For a tag or comment within a run of text."""
    if token.tag == "br":
        return Span(source, Kind.BREAK, "br", is_markup=True)
    kind = {"start": Kind.OPEN, "end": Kind.CLOSE}.get(token.kind, Kind.MARK)
    return Span(source, kind, token.tag, is_markup=True)


def _parts(text: str, tokens: list[Token], path: Path | None) -> Iterator[Run | None]:
    """Text and inline markup, with None for what ends a run."""
    index = 0
    while index < len(tokens) - 1:
        token = tokens[index]
        is_whole = token.kind == "start" and token.is_kept
        index = _after_element(tokens, index, path) if is_whole else index + 1
        source = text[token.start : tokens[index].start]
        pieces: Pieces
        if token.kind == "text":
            pieces = [
                Span(part, Kind.NAME if part.startswith(GIVES_TEXT) else Kind.BREAK, is_markup=True)
                if i % 2
                else html.unescape(re.sub(f"[{SPACE}]+", " ", part))
                for i, part in enumerate(TEMPLATE.split(source))
            ]
        elif is_whole and token.tag in INLINE | INLINE_CODE:
            pieces = [Span(source, Kind.NAME, is_markup=True)]
        elif is_whole and token.tag == "svg":
            pieces = [Span(source, Kind.MARK, is_markup=True)]
        elif token.tag in INLINE | {"br", "img", "input", "wbr"} or source.startswith(("<!--", "<?p")):
            pieces = [tag_span(source, token)]
        else:
            yield None
            continue
        yield Run(token.start, tokens[index].start, Unit(token.line, pieces))


def _after_element(tokens: list[Token], start: int, path: Path | None) -> int:
    tag, opened = tokens[start].tag, [tokens[start].tag]
    for index in range(start + 1, len(tokens) - 1):
        token = tokens[index]
        if token.kind == "start" and token.tag in MAY_STAY_OPEN and opened == [token.tag]:
            return index
        if token.kind == "start":
            opened.append(token.tag)
        elif token.kind == "end" and token.tag in opened:
            while opened.pop() != token.tag:
                pass
            if not opened:
                return index + 1
        elif token.kind == "end" and tag in MAY_STAY_OPEN:
            return index
    if path and tag not in MAY_STAY_OPEN:
        raise UserError(f"{path}, line {tokens[start].line}: <{tag}> is never closed.")
    return len(tokens) - 1


def _with_links_apart(pieces: Pieces) -> Pieces:
    """Links that stand side by side, as in a menu, are not one sentence."""
    result: Pieces = []
    after_link = False
    for piece in pieces:
        is_link = isinstance(piece, Span) and piece.name == "a"
        if is_link and after_link and piece.kind is Kind.OPEN:  # type: ignore[union-attr]
            result.append(Span("", Kind.BREAK, is_markup=True))
        if is_link or not (isinstance(piece, str) and not piece.strip(" |·•/\xa0")):
            after_link = is_link
        result.append(piece)
    return result
