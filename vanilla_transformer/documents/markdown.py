"""CommonMark, with GitHub's tables. Only the text of each paragraph, heading and cell is replaced."""

import logging
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import accumulate, pairwise
from pathlib import Path
from typing import Any

from markdown_it import MarkdownIt, rules_block, rules_inline
from markdown_it.rules_block import StateBlock
from markdown_it.rules_inline import StateInline
from markdown_it.token import Token

from ..data.directions import Direction
from . import html
from .document import (
    FRONT_MATTER,
    Document,
    Edit,
    Unit,
    byte_order_mark,
    edited,
    escaped,
    has_text,
    line_ending,
    read_text,
)
from .segments import merged
from .spans import Kind, Pieces, Span

logger = logging.getLogger(__name__)

# Code in HTML, and extensions: mathematics, templates, wiki links, footnotes, alerts, tasks, containers.
VERBATIM = {
    Kind.NAME: re.compile(
        r"(?s)<(code|kbd|samp|tt|var|pre|script|style)\b[^>]*>.*?</\1>|<(\w+)[^>]*\btranslate=.?no\b[^>]*>.*?</\2>"
        r"|\$\$.+?\$\$|\$(?![\s\d])[^$\n]+(?<!\s)\$|\{\{.*?\}\}|\[\[[^\]\n]+\]\]"
    ),
    Kind.MARK: re.compile(r"\[\^[^\]\s]+\]:?|\A\[[ xX]\](?= )|\A\[TOC\]\Z|\{%.*?%\}|\{:? ?[#.][^{}\n]*\}"),
    Kind.BREAK: re.compile(r"(?m)\A\[!\w+\]\n?|^(?::::|!!!|\?\?\?\+? ).*\n?[ \t]*|\n: +"),
}
ADDRESS_REST = re.compile(r"://[\w./-]*[^\W_]")
SPECIAL = re.compile(r"[\\`*_\[\]<>&~#$!{}|]|^ *[-+=:]|(?<=\d)[.)](?!\S)")
EMPHASIS = ("em", "strong", "s")


@dataclass
class Place:
    """Where a unit is in the text, and what is needed to write its translation there."""

    start: int
    end: int
    kind: str  # paragraph, heading, cell or html
    prefix: str  # of each line after the first, such as "> "
    source: str


def read(path: Path, encoding: str, direction: Direction) -> Document:
    original, mark = read_text(path, encoding), byte_order_mark(path)
    text = original.replace("\r\n", "\n")
    front = FRONT_MATTER.match(text)
    body = "\n" * front[0].count("\n") + text[front.end() :] if front else text
    parser = _parser()
    environment: dict[str, Any] = {}
    tokens = parser.parse(body.replace("\r", " "), environment)
    found = list(_units(tokens, text, path))

    def write(translations: list[Pieces]) -> str:
        edits = []
        for (place, _), pieces in zip(found, translations, strict=True):
            new = (
                html.as_html(pieces) if place.kind == "html" else _inline(pieces, place, parser, environment)
            )
            edits.append(Edit(place.start, place.end, new.replace("\n", "\n" + place.prefix)))
        return mark + edited(text, edits).replace("\n", line_ending(original))

    return Document([unit for _, unit in found], write)


def _parser() -> MarkdownIt:
    """One whose tokens keep, as `meta["source"]`, the markup that they were read from."""
    parser = MarkdownIt("commonmark").enable(["table", "strikethrough"])
    parser.validateLink = lambda url: True  # type: ignore[method-assign]
    rules = {"link": rules_inline.link, "image": rules_inline.image, "backticks": rules_inline.backtick}
    for name, rule in (rules | {"autolink": rules_inline.autolink}).items():
        parser.inline.ruler.at(name, _keeping_source(name, rule))
    parser.inline.ruler.before("text", "verbatim", _verbatim)
    parser.block.ruler.at("reference", _reference)
    parser.block.ruler.before("fence", "mathematics", _mathematics)
    return parser


def _mathematics(state: StateBlock, start: int, end: int, silent: bool) -> bool:
    """Between two lines of `$$` there may be blank lines, and what looks like a list or a heading."""
    lines = (state.src[state.bMarks[i] : state.eMarks[i]].strip() for i in range(start, end))
    if next(lines) != "$$":
        return False
    last = next((i for i, line in enumerate(lines, start + 1) if line.endswith("$$")), None)
    if last and not silent:
        state.line = last + 1
    return last is not None


def _reference(state: StateBlock, start: int, end: int, silent: bool) -> bool:
    """A footnote of one word looks like the definition of a link."""
    is_footnote = state.src.startswith("[^", state.bMarks[start] + state.tShift[start])
    return not is_footnote and rules_block.reference(state, start, end, silent)


def _keeping_source(
    name: str, rule: Callable[[StateInline, bool], bool]
) -> Callable[[StateInline, bool], bool]:
    def keep(state: StateInline, silent: bool) -> bool:
        start, count = state.pos, len(state.tokens)
        if not rule(state, silent):
            return False
        if len(state.tokens) > count:
            source = state.src[start : state.pos]
            if name == "link":
                end = state.md.helpers.parseLinkLabel(state, start, True)
                label, source = state.src[start + 1 : end], state.src[end : state.pos]
                source = (
                    f"][{label}]" if source in ("]", "][]") else source
                )  # the text was also the reference
            elif name == "autolink":
                state.tokens[-2].content = ""
            state.tokens[-1].meta["source"] = source
        return True

    return keep


def _verbatim(state: StateInline, silent: bool) -> bool:
    if not (silent or state.linkLevel) and (found := ADDRESS_REST.match(state.src, state.pos, state.posMax)):
        state.pending += found[0]  # `__init__` in a bare URL is no emphasis
        state.pos = found.end()
        return True
    for kind, pattern in VERBATIM.items():
        if found := pattern.match(state.src, state.pos, state.posMax):
            if not silent:
                state.push("verbatim", "", 0).meta |= {"source": found[0], "kind": kind}
            state.pos = found.end()
            return True
    return False


def _units(tokens: list[Token], text: str, path: Path) -> Iterator[tuple[Place, Unit]]:
    lines = text.split("\n")
    starts = [0, *accumulate(len(line) + 1 for line in lines)]
    position = 0  # a row's cells are looked for one after another
    for before, token in zip([None, *tokens], tokens, strict=False):
        if token.type not in ("inline", "html_block") or not token.map or not token.content.strip():
            continue
        first, kind = token.map[0], _kind(before, token)
        source = token.content.replace("|", r"\|") if kind == "cell" else token.content.strip()
        parts = source.split("\n")
        last = first + len(parts) - 1
        if kind == "cell":
            start = text.find(source, max(position, starts[first]), starts[first + 1])
        else:
            start = text.rfind(parts[0], starts[first], starts[first + 1])
        end = start + len(source) if first == last else starts[last] + len(lines[last].rstrip())
        position = end
        prefix = "" if first == last else re.sub(r"[^>\s]", " ", text[starts[first] : start])
        if start < 0:
            logger.warning("%s, line %s: this text is left untranslated.", path, first + 1)
        elif kind == "html":
            yield from _html_units(text[start:end], start, first)
        elif has_text(pieces := _pieces(token)):
            yield Place(start, end, kind, prefix, source), Unit(first + 1, pieces)


def _kind(before: Token | None, token: Token) -> str:
    if before is None or token.type == "html_block":
        return "html"
    if before.type in ("td_open", "th_open"):
        return "cell"
    return "heading" if before.markup.startswith("#") else "paragraph"


def _html_units(source: str, offset: int, first_line: int) -> Iterator[tuple[Place, Unit]]:
    blanked = re.sub(
        r"(?<=\n)(?: {0,3}>(?= ))+", lambda quote: " " * len(quote[0]), source
    )  # of a block quote
    for start, end, unit in html.find_runs(blanked, html.tokenise(blanked), None):
        yield Place(offset + start, offset + end, "html", "", ""), Unit(first_line + unit.line, unit.pieces)


def _pieces(inline: Token) -> Pieces:
    return merged(map(_piece, inline.children or []))


def _piece(token: Token) -> str | Span:
    source = token.meta.get("source", token.markup)
    match token.type:
        case "text":
            return token.content.replace("\n", " ")
        case "softbreak":
            return Span("\n", Kind.MARK, is_markup=True)
        case "hardbreak":
            return Span("  \n", Kind.BREAK, "br", is_markup=True)
        case "link_open":
            return "" if token.markup == "autolink" else Span("[", Kind.OPEN, "link", is_markup=True)
        case "link_close" if token.markup != "autolink":
            return Span(source, Kind.CLOSE, "link", is_markup=True)
        case "html_inline":
            return html.tag_span(token.content, html.tokenise(token.content)[0])
        case "image":
            return Span(source, Kind.MARK, is_markup=True)
        case "code_inline" | "link_close" | "verbatim":
            return Span(source, token.meta.get("kind", Kind.NAME), is_markup=True)
    return Span(source, Kind.OPEN if token.nesting > 0 else Kind.CLOSE, token.tag, is_markup=True)


def _inline(pieces: Pieces, place: Place, parser: MarkdownIt, environment: dict[str, Any]) -> str:
    """The least escaped spelling that reads back as these pieces."""
    pieces = [  # two spaces before a line break would make it a hard one
        x.rstrip(" ") if isinstance(x, str) and isinstance(after, Span) and after.text == "\n" else x
        for x, after in pairwise([*merged(pieces), ""])
    ]
    pieces = [  # only markup may indent a line
        x.lstrip(" ") if isinstance(x, str) and isinstance(before, Span) and before.text.endswith("\n") else x
        for before, x in pairwise(["", *pieces])
    ]
    always = "".join(re.findall(r"\\([^\w\s.|])", place.source))  # another dialect may need these escaped

    def lightly(text: str) -> str:
        return re.sub(f"[{re.escape(always)}]", r"\\\g<0>", text) if always else text

    def fully(text: str) -> str:
        return SPECIAL.sub(lambda found: f"{found[0][:-1]}\\{found[0][-1]}", text).replace("\\|", "|")

    but_for_spans = "".join(fully(x) if isinstance(x, str) else escaped([x], lightly) for x in pieces)
    for text in map(_tidy, [escaped(pieces, lightly), but_for_spans, escaped(pieces, fully)]):
        read = parser.parse(text if place.kind == "paragraph" else f"# {text}", dict(environment))
        is_one_block = len(read) == 3 and _kind(read[0], read[1]) == place.kind.replace("cell", "heading")
        if is_one_block and not read[0].markup.strip("#") and _outline(_pieces(read[1])) == _outline(pieces):
            break
    else:  # Markdown cannot start or end emphasis everywhere, nor start a line with anything
        text = _tidy(escaped([*map(_without_emphasis, pieces)], fully))
    return text.replace("|", r"\|") if place.kind == "cell" else text


def _tidy(text: str) -> str:
    """A line break at an end, or two together, would end the paragraph."""
    return re.sub(r"\n([,.;!?]) ", r"\1\n", re.sub(r"\n\s*\n", "\n", text)).strip()


def _outline(pieces: Pieces) -> list[str]:
    """The text and the markup in turn, without white space."""
    kept = [x if isinstance(x, Span) and x.is_markup else escaped([x], str) for x in pieces]
    parts = merged(x for x in kept if escaped([x], str).strip())
    return [
        ("text " if isinstance(x, str) else "markup ") + "".join(escaped([x], str).split()) for x in parts
    ]


def _without_emphasis(piece: str | Span) -> str | Span:
    if isinstance(piece, str) or not piece.is_markup:
        return piece
    if piece.text == "\n":
        return " "
    if piece.name in EMPHASIS and not piece.text.startswith("<"):
        tag = f"<{piece.name}>" if piece.kind is Kind.OPEN else f"</{piece.name}>"
        return Span(tag, piece.kind, is_markup=True)
    return piece
