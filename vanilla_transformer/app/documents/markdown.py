"""Markdown. Only the text of each paragraph, heading and cell is replaced.

The parser gives each block's lines and inline tokens, and the block's text is then found in those lines. A
translation is written with as few escapes as possible: each attempt is parsed again, until one reads back
as the same text and markup.
"""

import re
import unicodedata
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from html import escape
from itertools import islice, pairwise
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from markdown_it.common.utils import unescapeAll
from markdown_it.token import Token

from ...data.directions import Direction
from ...runtime.files import read_text
from ..text.segments import merged
from ..text.spans import Kind, Pieces, Span, as_text
from . import html
from .document import Document, Slot, Untranslated, assemble, escaped, line_ending, line_starts
from .markdown_parser import make_parser
from .templates import without_front_matter

SPECIAL = re.compile(r"[\\`*_\[\]<>&~#$!{}]|^ *[-+=:?]|(?<=\d)[.)](?!\S)")
SPECIAL_IN_LABEL = re.compile(r"[\\`*\[\]<{$]|(?<![^\W_])_|_(?![^\W_])|&(?=#?\w+;)")
SPECIAL_IN_TITLE = re.compile(r'[\\"]|&(?=#?\w+;)')
EMPHASIS = ("em", "strong", "s")
LINK_TITLE = re.compile(r'(?<=\s)"((?:[^"\\]|\\.)++)"\s*\)\Z')
# A link's address cannot hold a space, but a template in it can. Those spaces are hidden from the parser.
TEMPLATE_AS_ADDRESS = re.compile(r"(?:(?<=\]\()|(?<=\]: ))(?:[^\s(){}]{0,200}\{[{%][^{}\n]*[}%]\})+")
HIDDEN_SPACE = "\U000f0020"

LINK_TO_ANCHOR = re.compile(
    r"""(?:\]\(<?|\]: *<?|(?:href=|ref )["']?)"""
    r"""(?P<page>[^\s#()\[\]<>"']{0,500})#(?P<anchor>[^\s#()\[\]<>"']+)"""
)
EXPLICIT_ANCHOR = re.compile(r"""\b(?:id|name)=["']?([^\s"'<>]+)|\{:? ?#([^\s{}]+)""")
INDEX_PAGES = ("index", "_index", "README", "SUMMARY")
MOST_NEIGHBOURS, LONGEST_NEIGHBOUR = 2_000, 1_000_000  # files, and bytes

Writer = Callable[[Pieces], str]


def read(path: Path, encoding: str, direction: Direction) -> Document[str]:
    original = read_text(path, encoding)
    mark, newline = "\ufeff" * original.startswith("\ufeff"), line_ending(original)
    page = MarkdownPage(re.sub("\r\n?", "\n", original.removeprefix(mark)), path, direction)
    document = assemble(page.text, [*page.slots()], page.slots_in_markup)

    def write(translations: list[Pieces]) -> str:
        return mark + document.write(translations).replace(HIDDEN_SPACE, " ").replace("\n", newline)

    return Document(document.units, write, left=page.left)


class MarkdownPage:
    def __init__(self, text: str, path: Path, direction: Direction) -> None:
        self.text = TEMPLATE_AS_ADDRESS.sub(lambda found: found[0].replace(" ", HIDDEN_SPACE), text)
        self.lines, self.starts = self.text.split("\n"), line_starts(f"{text}\n")
        self.parser, self.anchors, self.direction = make_parser(), Anchors(text, path), direction
        self.environment: dict[str, Any] = {}  # the parser keeps the definitions of links here
        self.left: list[Untranslated] = []

    def slots(self) -> Iterator[Slot]:
        tokens = self.parser.parse(without_front_matter(self.text), self.environment)
        end = 0  # of the last slot, after which a row's next cell is looked for
        for before, token in pairwise([Token("start", "", 0), *tokens]):
            first = token.map[0] if token.map else 0
            if token.type == "too_deep":
                self.left.append(Untranslated(first + 1, "it is nested too deeply"))
            elif token.type == "html_block":
                yield from self._html_slots(token.content.rstrip("\n").lstrip(), first)
            elif token.type == "inline" and token.content.strip():
                kind, pieces = _kind(before), _pieces(token)
                parts = (token.content.replace("|", r"\|") if kind == "cell" else token.content).split("\n")
                if kind == "cell":
                    start = self.text.find(parts[0], max(end, self.starts[first]), self.starts[first + 1])
                else:
                    start = self.text.rfind(parts[0], self.starts[first], self.starts[first + 1])
                if start < 0:
                    self.left.append(Untranslated(first + 1, "its place in the line was not found"))
                    continue
                end, last = start + len(parts[0]), first + len(parts) - 1
                if last > first:
                    end = self.starts[last] + len(self.lines[last].rstrip(" \t"))
                write: Writer = partial(self._as_markdown, kind=kind, source=token.content)
                write = _indenting(write, self._prefix(parts, first))
                if before.type == "heading_open":
                    write = self.anchors.keeping(write, pieces)
                yield Slot(start, end, first + 1, pieces, write)

    def slots_in_markup(self, span: Span) -> list[Slot]:
        """An image's description, a link's title, or the attributes of a tag."""
        slots = html.slots_in_tag(span, self.direction)
        if span.name == "image":
            (inline,) = self.parser.parseInline(span.text, dict(self.environment))
            (image,) = inline.children or [Token("", "", 0)]
            slots.append(Slot(2, 2 + len(image.content), 1, _pieces(image), _escaping(SPECIAL_IN_LABEL)))
        if span.name in ("image", "link") and (title := LINK_TITLE.search(span.text)):
            slots.append(Slot(*title.span(1), 1, [unescapeAll(title[1])], _escaping(SPECIAL_IN_TITLE)))
        return [slot for slot in slots if slot.start < slot.end]

    def _prefix(self, parts: list[str], first: int) -> str:
        """What the quotes and lists around a block put before each line after its first."""
        for number, part in enumerate(parts[1:], first + 1):
            if part.strip():
                line, content = self.lines[number].rstrip(" \t"), part.rstrip(" \t")
                return line.removesuffix(content if line.endswith(content) else content.lstrip(" \t"))
        return ""

    def _html_slots(self, block: str, first: int) -> Iterator[Slot]:
        """The block's first tag stays where it is, since that tag is what makes the block HTML."""
        ends = [start - 1 for start in line_starts(f"{block}\n")[1:]]

        def in_page(offset: int) -> int:
            """A line of the block lacks its prefix, so positions are counted from the line's end."""
            index = bisect_left(ends, offset)
            return self.starts[first + index + 1] - 1 - (ends[index] - offset)

        page, prefix = html.Page(block, self.direction), self._prefix(block.split("\n"), first)
        for slot in page.slots(keep_first_tag=True):
            write = _indenting(slot.write, prefix)
            yield Slot(in_page(slot.start), in_page(slot.end), first + slot.line, slot.pieces, write)
        self.left += [Untranslated(first + line, reason) for line, reason in page.left]

    def _as_markdown(self, pieces: Pieces, kind: str, source: str) -> str:
        """The least escaped text that reads back as these pieces."""
        pieces = _without_spaces_at_breaks(pieces)
        # What the source escapes stays escaped: another dialect may need that.
        table = {ord(x): f"\\{x}" for x in re.findall(r"\\([!-/:-@\[-`{-~])", source) if x not in ".|"}
        table |= html.references_in(source)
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
            text = _tidy(escaped([*map(_with_emphasis_as_html, pieces)], fully))
        return text.replace("|", r"\|") if kind == "cell" else text


def _kind(before: Token) -> str:
    """An inline token's kind, by the token before it. An underlined heading counts as a paragraph."""
    kinds = {"td_open": "cell", "th_open": "cell", "title": "title"}
    return kinds.get(before.type, "heading" if before.markup.startswith("#") else "paragraph")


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


def _indenting(write: Writer, prefix: str) -> Writer:
    return lambda pieces: write(pieces).replace("\n", "\n" + prefix)


def _escaping(special: re.Pattern[str]) -> Writer:
    return lambda pieces: escaped(pieces, lambda text: special.sub(r"\\\g<0>", text))


def _without_spaces_at_breaks(pieces: Pieces) -> Pieces:
    """Two spaces before a line break would make it a hard one, and only markup may indent a line."""
    pieces = merged(pieces)
    for index, (first, second) in enumerate(pairwise(pieces)):
        if isinstance(first, str) and as_text([second]) == "\n":
            pieces[index] = as_text([pieces[index]]).rstrip(" ")
        if isinstance(second, str) and as_text([first]).endswith("\n"):
            pieces[index + 1] = second.lstrip(" ")
    return pieces


def _tidy(text: str) -> str:
    """Drop line breaks that would end the paragraph, and start no line with a comma."""
    return re.sub(r"\n([,.;!?]) ", r"\1\n", re.sub(r"\n\s*\n", "\n", text)).strip(html.SPACE)


def _outline(pieces: Pieces) -> list[str]:
    """The text and the markup in turn, without white space."""
    kept = [x if isinstance(x, Span) and x.is_markup else as_text([x]) for x in pieces]
    parts = merged(x for x in kept if as_text([x]).strip())
    return [("text " if isinstance(x, str) else "markup ") + "".join(as_text([x]).split()) for x in parts]


def _with_emphasis_as_html(piece: str | Span) -> str | Span:
    """A soft line break becomes a space, too."""
    if isinstance(piece, str) or not piece.is_markup:
        return piece
    if piece.name in EMPHASIS and not piece.text.startswith("<"):
        return replace(piece, text=f"<{piece.name}>" if piece.kind is Kind.OPEN else f"</{piece.name}>")
    return " " if piece.text == "\n" else piece


class Anchors:
    """A heading's anchor is made from its words, so a heading that is linked to is given its old anchor."""

    def __init__(self, text: str, path: Path) -> None:
        names = {path.stem, path.absolute().parent.name if path.stem in INDEX_PAGES else path.stem}
        linked = {
            unquote(link["anchor"])
            for page in (text, *_neighbours(path))
            for link in LINK_TO_ANCHOR.finditer(page)
            if Path(unquote(link["page"])).stem in names or (page is text and not link["page"])
        }
        self.by_key = defaultdict(list)
        for anchor in sorted(linked - {a or b for a, b in EXPLICIT_ANCHOR.findall(text)}):
            self.by_key[_anchor_key(anchor)].append(anchor)
        self.seen: Counter[str] = Counter()
        # Hugo drops HTML by default. It takes `{#anchor}`, as does the renderer of any page that has one.
        self.takes_attributes = bool(re.search(r"(?m)^\{\{[<%]|\{#[\w-]+\}$", text))

    def keeping(self, write: Writer, source: Pieces) -> Writer:
        """Call it for each heading in turn: the anchor of a second heading of the same words ends in `-1`."""
        key = _anchor_key(_words(source))
        linked = self.by_key.pop(key + str(self.seen[key] or ""), [])
        self.seen[key] += 1

        def write_heading(pieces: Pieces) -> str:
            heading, anchors = write(pieces), linked
            if not anchors or _words(pieces).lower() == _words(source).lower():
                return heading
            if self.takes_attributes and not heading.endswith("}") and re.fullmatch(r"[\w-]+", anchors[0]):
                heading, anchors = f"{heading} {{#{anchors[0]}}}", anchors[1:]
            return "".join(f'<a id="{escape(anchor)}"></a>' for anchor in anchors) + heading

        return write_heading


def _words(pieces: Pieces) -> str:
    return as_text(x for x in pieces if isinstance(x, str) or x.is_word)


def _anchor_key(text: str) -> str:
    """What a heading and its anchor have in common. Renderers differ on punctuation and accents."""
    return "".join(filter(str.isalnum, unicodedata.normalize("NFKD", text).casefold()))


def _neighbours(path: Path) -> Iterator[str]:
    """The Markdown files in the page's folder and subfolders, and likewise above if an index is there."""
    folders = [path.absolute().parent]
    if any((folders[0].parent / f"{name}.md").is_file() for name in INDEX_PAGES):
        folders.append(folders[0].parent)
    files = (file for folder in folders for pattern in ("*.md", "*/*.md") for file in folder.glob(pattern))
    for file in islice(files, MOST_NEIGHBOURS):
        with suppress(OSError):
            if file.is_file() and file.stat().st_size < LONGEST_NEIGHBOUR:
                yield file.read_text("utf-8", errors="replace")
