"""HTML. Only runs of text and a few attributes are replaced, so that every other byte stays.

No tree is built. A run is the text and the inline tags between two other tags, and is one unit.
"""

import html
import html.entities
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from html.parser import HTMLParser
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

from ...data.directions import Direction
from ...data.languages import base_language, language_tag, usual_script
from ...errors import UserError
from ...runtime.files import read_text
from ..text.segments import merged
from ..text.spans import Kind, Pieces, Span, has_text
from .document import NOT_XML, Document, Slot, Untranslated, assemble, escaped, line_starts, stripped
from .templates import TEMPLATE, find_shortcodes, without_front_matter


def _names(names: str) -> set[str]:
    return set(names.split())


STYLES = _names(
    "abbr acronym b bdi bdo big cite data del dfn em font i ins mark nobr q rb rp rt ruby s small span "
    "strike strong sub sup time u"
)
CONTROLS = _names("a button label output")  # may be part of a sentence, but two side by side are two texts
INLINE_CODE = _names("code kbd samp tt var math")
NOT_TEXT = INLINE_CODE | _names("pre script style svg textarea")
VOID = _names("area base br col embed hr img input link meta source track wbr")
INLINE_VOID = _names("br img input wbr")
MAY_STAY_OPEN = _names("dd dt head li option p tbody td tfoot th thead tr")
TEXT_ATTRIBUTES = _names("abbr alt aria-description aria-label aria-placeholder label placeholder title")
TEXT_IN_META = _names("description og:description og:title twitter:description twitter:title")
RIGHT_TO_LEFT = _names("Adlm Arab Hebr Nkoo Rohg Syrc Thaa")

ATTRIBUTE = re.compile(r"""([^\s/>="']++)(?:\s*+=\s*+("[^"]*"|'[^']*'|[^\s>]*))?""")
REFERENCE = re.compile(r"&#?\w+;")
PRINTS_TEXT = ("{{", "<%=", "<?=", "<?php echo")  # how a template that prints a value starts
# Each template, and the elements that hold none: in a script, `{{` means something else.
CODE_OR_TEMPLATE = re.compile(rf"(?is)<(script|style|code|pre)\b.*?(?:</\1|\Z)|{TEMPLATE.pattern}")
ICON_FONT = re.compile(r"material-(?:icons|symbols)")  # the element's text names a picture
CHARSET = re.compile(r"(?i)(?:(?:<meta\s|[;\"'])\s*+charset|^<\?xml[^>]*?encoding)\s*+=\s*+[\"']?([\w-]+)")
SPACE = " \t\n\f\r"


class Token(NamedTuple):
    start: int
    line: int
    kind: str  # text, start, end, void or other
    tag: str = ""
    attributes: dict[str, str] = {}  # their values are in lower case


def read(path: Path, encoding: str, direction: Direction) -> Document[str]:
    return parse(read_text(path, encoding), path, direction)


def parse(text: str, path: Path, direction: Direction) -> Document[str]:
    page = Page(without_front_matter(text.replace("\ufeff", " ", text.startswith("\ufeff"))), direction, path)
    slots = [*page.slots(), *page.charsets()]
    return replace(assemble(text, slots, partial(slots_in_tag, direction=direction)), left=page.left)


def slots_in_tag(span: Span, direction: Direction) -> list[Slot]:
    """The attributes to translate, if the span is a tag."""
    has_attributes = span.name and span.text.startswith("<") and "=" in span.text
    return [*Page(span.text, direction).attributes(0)] if has_attributes else []


def tag_span(source: str) -> Span:
    """The span for a tag or a comment within a run of text."""
    tag = re.match(r"<(/?)([a-zA-Z][^\s/>]*)", source)
    name = tag[2].lower() if tag else ""
    if name == "br":
        return Span(source, Kind.BREAK, name, is_markup=True)
    if not tag or name in VOID or source.endswith("/>"):
        return Span(source, Kind.MARK, name, is_markup=True)
    return Span(source, Kind.CLOSE if tag[1] else Kind.OPEN, name, is_markup=True)


def references_in(source: str) -> dict[int, str]:
    """The characters that the source writes as references, and how: a table for `str.translate`.

    A reference may be there to hide `{` from a template engine, and `&nbsp;` is an error in some XHTML.
    """
    characters = {html.unescape(reference): reference for reference in REFERENCE.findall(source)}
    return {ord(x): reference for x, reference in characters.items() if len(x) == 1 and x not in SPACE}


class Page:
    """A text's tokens, each of which reaches to the next, and the slots that they make."""

    def __init__(self, text: str, direction: Direction, path: Path | None = None) -> None:
        """With no `path`, the text is a fragment, in which an element may stay open."""
        self.text, self.direction, self.path = text, direction, path
        self.masked = _masked(text)
        self.tokens = Tokeniser(self.masked).tokens
        self.left: list[Untranslated] = []

    def slots(self, keep_first_tag: bool = False) -> Iterator[Slot]:
        def is_inline(part: tuple[int, int, Pieces | None]) -> bool:
            return part[2] is not None and not (keep_first_tag and part[0] == 0)

        for inline, group in groupby(self._parts(), is_inline):
            parts = list(group)
            pieces = merged(piece for _, _, each in parts for piece in each or [])
            if inline and has_text(pieces):
                yield self._run(parts[0][0], parts[-1][1], pieces)
            else:
                yield from (slot for index, _, _ in parts for slot in self.attributes(index))

    def charsets(self) -> Iterator[Slot]:
        """The declarations of an encoding, which becomes UTF-8."""
        for index, token in enumerate(self.tokens[:-1]):
            is_meta = token.tag == "meta" and {"charset", "http-equiv"} & token.attributes.keys()
            if is_meta or (token.kind == "other" and index < 2):
                found = CHARSET.search(self.text[token.start : self.tokens[index + 1].start])
                if found and found[1].lower() != "utf-8":
                    yield Slot.fixed(token.start + found.start(1), token.start + found.end(1), "utf-8")

    def attributes(self, index: int) -> Iterator[Slot]:
        """The attributes of a token that hold text, or name the text's language."""
        token = self.tokens[index]
        if not token.attributes or (token.tag != "textarea" and self._is_kept(token)):
            return
        wanted = set() if token.tag == "link" else set(TEXT_ATTRIBUTES)  # a style sheet's title is its name
        if token.tag == "input" and token.attributes.get("type") in ("button", "reset", "submit"):
            wanted |= set() if "name" in token.attributes else {"value"}  # a named one is submitted
        if token.tag == "meta" and TEXT_IN_META & {token.attributes.get(x) for x in ("name", "property")}:
            wanted.add("content")
        language = language_tag(self.direction.target)
        for found in ATTRIBUTE.finditer(self.masked, token.start, self.tokens[index + 1].start):
            name, value = found[1].lower(), self.text[slice(*found.span(2))]
            quote = value[0] if value.startswith(("'", '"')) else ""
            value = value[len(quote) : len(value) - len(quote)]
            if name in wanted and has_text(pieces := _pieces(value)):
                write = partial(_as_attribute, source=value, quote=quote or '"')
                yield Slot(*found.span(2), token.line, pieces, write)
            elif name in ("lang", "xml:lang") and language and base_language(value):
                is_first = name == "lang" or "lang" not in token.attributes
                added = self._text_direction(token) if is_first and "dir" not in token.attributes else ""
                yield Slot.fixed(*found.span(2), f"{quote}{language}{quote}" + (added and f' dir="{added}"'))
            elif name == "dir" and value.lower() in ("ltr", "rtl") and (new := self._text_direction(token)):
                yield Slot.fixed(*found.span(2), f"{quote}{new}{quote}")

    def _text_direction(self, token: Token) -> str:
        """The page's new `dir`, if the target is written the other way than the source."""
        source, target = (usual_script(language) in RIGHT_TO_LEFT for language in self.direction)
        return "" if source == target or token.tag not in ("html", "body") else "rtl" if target else "ltr"

    def _run(self, first: int, after: int, pieces: Pieces) -> Slot:
        source = self.text[self.tokens[first].start : self.tokens[after].start]
        leading = source[: len(source) - len(source.lstrip(SPACE))]
        start = self.tokens[first].start + len(leading)
        line = self.tokens[first].line + leading.count("\n")
        pieces = _with_controls_apart(stripped(pieces, " "))
        return Slot(start, start + len(source.strip(SPACE)), line, pieces, partial(_as_html, source=source))

    def _parts(self) -> Iterator[tuple[int, int, Pieces | None]]:
        """Ranges of tokens, with their pieces if they are text or inline markup. Other tokens end a run."""
        index = 0
        while index < len(self.tokens) - 1:
            token = self.tokens[index]
            is_whole = token.kind == "start" and self._is_kept(token)
            after = self._after_element(index) if is_whole else index + 1
            source = self.text[token.start : self.tokens[after].start]
            is_inline = token.tag in STYLES or _is_control(token.tag)
            if is_whole and self._is_foreign(token):
                self.left.append(Untranslated(token.line, f"its lang is {token.attributes['lang']:.20}"))
            if token.kind == "text":
                yield index, after, _pieces(source)
            elif is_whole and (is_inline or token.tag in INLINE_CODE | {"svg"}):
                kind = Kind.MARK if token.tag == "svg" else Kind.NAME
                yield index, after, [Span(source, kind, is_markup=True)]
            elif is_inline or token.tag in INLINE_VOID or source.startswith(("<!--", "<?p")):
                yield index, after, [tag_span(source)]
            else:
                yield index, after, None
            index = after

    def _is_kept(self, token: Token) -> bool:
        """Whether the element that starts here is left untranslated, with all that it holds."""
        if token.tag in ("html", "body"):  # here the attributes only stop a browser's offer to translate
            return False
        classes = token.attributes.get("class", "").split()
        is_marked = token.attributes.get("translate") == "no" or "notranslate" in classes
        is_icon = any(map(ICON_FONT.match, classes))
        return token.tag in NOT_TEXT or is_marked or is_icon or self._is_foreign(token)

    def _is_foreign(self, token: Token) -> bool:
        if "lang" not in token.attributes:
            return False
        own, source = base_language(token.attributes["lang"]), base_language(self.direction.source)
        return bool(own and source) and own != source

    def _after_element(self, start: int) -> int:
        """The index of the token after the element that opens at `start`."""
        tag = self.tokens[start].tag
        opened, counts = [tag], Counter([tag])
        for index in range(start + 1, len(self.tokens) - 1):
            token = self.tokens[index]
            if token.kind == "start" and token.tag in MAY_STAY_OPEN and opened == [token.tag]:
                return index
            if token.kind == "start":
                opened.append(token.tag)
                counts[token.tag] += 1
            elif token.kind == "end" and counts[token.tag]:
                while opened[-1] != token.tag:
                    counts[opened.pop()] -= 1
                counts[opened.pop()] -= 1
                if not opened:
                    return index + 1
            elif token.kind == "end" and tag in MAY_STAY_OPEN:
                return index
        if self.path and tag not in MAY_STAY_OPEN:
            raise UserError(f"{self.path}, line {self.tokens[start].line}: <{tag}> is never closed.")
        return len(self.tokens) - 1


class Tokeniser(HTMLParser):
    """Finds where each token starts. One more token marks the end of the text."""

    def __init__(self, text: str) -> None:
        super().__init__()
        self.line_starts = line_starts(text)
        self.tokens: list[Token] = []
        self.feed(text)
        self.close()
        self.tokens.append(Token(len(text), 0, "end"))

    def add(self, kind: str, tag: str = "", attrs: list[tuple[str, str | None]] | None = None) -> None:
        line, column = self.getpos()
        if not (kind == "text" and self.tokens and self.tokens[-1].kind == "text"):
            attributes = {name: (value or "").strip().lower() for name, value in attrs or []}
            self.tokens.append(Token(self.line_starts[line - 1] + column, line, kind, tag, attributes))

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        self.add("void" if tag in VOID else "start", tag, attrs)

    def handle_startendtag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        self.add("void", tag, attrs)

    def handle_endtag(self, tag: str) -> None:
        self.add("end", tag)

    def handle_data(self, data: str) -> None:
        self.add("text")

    def handle_comment(self, data: str) -> None:
        self.add("other")

    handle_decl = handle_pi = unknown_decl = handle_comment  # type: ignore[assignment]


def _masked(text: str) -> str:
    """A copy of equal length for the parser, without what it would misread."""
    parts, position = [], 0
    for (start, _), (_, end), holds_code in find_shortcodes(text):
        if holds_code and start >= position:  # it becomes one declaration
            parts += [text[position:start], "<!", re.sub(".", "_", text[start + 2 : end - 1]), ">"]
            position = end
    text = "".join([*parts, text[position:]])
    # A template's code may look like tags.
    text = CODE_OR_TEMPLATE.sub(lambda found: found[0] if found[1] else re.sub(".", "_", found[0]), text)
    # Older Pythons take quadratic time over what never closes, and raise at other marked sections than CDATA.
    for opening, closing in [("<!--", "-->"), ("<![", "]]>"), ("<", ">")]:
        closed, last, rest = text.rpartition(closing)
        text = closed + last + rest.replace(opening, "_" if opening == "<" else "<!".ljust(len(opening), "_"))
    return re.sub(r"<!\[(?!CDATA\[)", "<!_", text)


def _pieces(source: str) -> Pieces:
    """Text between tags, or an attribute's value."""
    pieces: Pieces = []
    for index, part in enumerate(TEMPLATE.split(source)):
        if index % 2:
            kind = Kind.NAME if part.startswith(PRINTS_TEXT) else Kind.BREAK
            pieces.append(Span(part, kind, is_markup=True))
            continue
        for text in re.split(f"({REFERENCE.pattern})", re.sub(f"[{SPACE}]+", " ", part)):
            is_custom = REFERENCE.fullmatch(text) and text[1] != "#" and text[1:] not in html.entities.html5
            pieces.append(Span(text, Kind.NAME, is_markup=True) if is_custom else html.unescape(text))
    return merged(pieces)


def _as_html(pieces: Pieces, source: str, quote: str = "") -> str:
    table = {ord(x): html.escape(x) for x in f"&<>{quote}"} | references_in(source)
    has_braces = re.search(r"\{[{%#]", TEMPLATE.sub("", source))  # a template that was too long to be found

    def escape(text: str) -> str:
        text = NOT_XML.sub("", text).translate(table)
        return text if has_braces else re.sub(r"\{(?=[{%#]|\Z)", "&#123;", text)

    return escaped(pieces, escape)


def _as_attribute(pieces: Pieces, source: str, quote: str) -> str:
    return quote + _as_html(pieces, source, quote) + quote


def _is_control(tag: str) -> bool:
    return tag in CONTROLS or "-" in tag  # a custom element


def _with_controls_apart(pieces: Pieces) -> Pieces:
    """Put a break between links or buttons that stand side by side, as in a menu."""
    result: Pieces = []
    after_control = False
    for piece in pieces:
        if isinstance(piece, Span) and _is_control(piece.name):
            if after_control and piece.kind is Kind.OPEN:
                result.append(Span("", Kind.BREAK, is_markup=True))
            after_control = piece.kind is Kind.CLOSE
        elif not (isinstance(piece, str) and not piece.strip(" |·•/\xa0")):
            after_control = False
        result.append(piece)
    return result
