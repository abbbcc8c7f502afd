"""The parts of a text that are not language, and must come through a translation unchanged."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from enum import Enum, auto

import regex


class Kind(Enum):
    NAME = auto()  # has a word's place in the sentence: a URL, an address, code, a placeholder
    NUMBER = auto()  # likewise, and a model may well copy it unaided
    COUNT = auto()  # a placeholder for a number
    TERM = auto()  # the translation that a glossary gives
    MARK = auto()  # stands between words: an emoji, an image, a list's marker
    BREAK = auto()  # a mark that ends a sentence
    OPEN = auto()  # a tag before some words
    CLOSE = auto()  # and the tag after them


WORD_KINDS = (Kind.NAME, Kind.NUMBER, Kind.COUNT, Kind.TERM)


@dataclass(frozen=True, eq=False)
class Span:
    text: str
    kind: Kind
    name: str = ""  # what an opening tag shares with its closing one; for a term, the words that it replaces
    is_markup: bool = False  # `text` is in a document's own syntax, and is written without escaping

    @property
    def is_word(self) -> bool:
        return self.kind in WORD_KINDS

    @property
    def is_positional(self) -> bool:
        """Whether it holds what a program fills in by its order, as it does `%s` and `{}`."""
        return self.kind is not Kind.TERM and bool(POSITIONAL.search(self.text))


Pieces = list[str | Span]

# Scripts that put no space between words.
UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}ー\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}"
W = rf"[\w--[{UNSPACED}\p{{Hangul}}]]"  # a character of a name in a program or an address
PRINTF = r"[-+#0']*(?:\d+|\*)?(?:\.(?:\d+|\*))?(?:hh|ll|[hlLqjzt])?[diouxXeEfFgGaAcsSprm@]"
UNIT = r"(?:bn|k|[kcm]?m|[km]?g|ml|ms|px)"  # joined to a number, as in $5m and 10kg
POSITIONAL = regex.compile(rf"% ?{PRINTF}(?!\w)|\{{(?:[:!][^{{}}]*)?\}}")
COUNTING = regex.compile(r"(?i)^%.*[diuf]$|count|num|total|amount|size|^\W*(?:n|\d+)\W*$")

BLOCK_TAGS = "p div br hr li ul ol dl dt dd table tr td th h1 h2 h3 h4 h5 h6 blockquote title body html"
INLINE_TAGS = "a b i u s em strong span font sub sup small mark del ins img wbr g"

# The first that matches is taken. Repeats are bounded, so that a long line takes time in proportion.
PATTERNS = {
    "code": r"(?<!`)(?P<ticks>`{1,3})[^`\n]{1,500}(?P=ticks)"
    r"|<(?P<element>code|kbd|samp|script|style)\b[^<>]{0,500}>.{0,2000}?</(?P=element)>",
    "comment": r"<!--.{0,2000}?-->|<[!?]\w[^<>]{0,500}>|\{%.{0,500}?%\}",
    "address": r"<(?:[a-z]{2,20}:/|[\w.+-]{1,64}@)[^\s<>]{1,2000}>"
    rf"|(?<!{W})(?:[a-zA-Z][a-zA-Z0-9+]{{1,20}}://|www\.|mailto:)"
    r"(?:[^\s<>\"()`“”„«»\u3000-\u303f\uff00-\uff65]|\([^\s()<>]{0,200}\))+(?<![.,;:!?'’*\]])"
    rf"|(?<![{W}.+%-])[{W}.+%-]{{1,64}}@[{W}-]{{1,63}}(?:\.[{W}-]{{1,63}})+",
    "tag": r"</?(?P<tag_name>[a-zA-Z][\w:.-]{0,50}|\d{1,3}(?=/?>))"
    r"""(?:\s(?:"[^"]{0,2000}"|'[^']{0,2000}'|[^<>"']){0,200})?/?>"""
    r"|\[/?(?P<tag_name>[biu]|url|color)(?:=[^\[\]]{1,500})?\]",
    "open": r"!?\[(?=[^\[\]]{1,500}\]\()|(?<![\w*~])(?:\*{1,3}|~~)(?=[^\s*~])",
    "close": r"\]\((?:[^()\n]|\([^()]{0,200}\)){0,2000}\)|(?<=[^\s*~])(?:\*{1,3}|~~)(?![\w*~])",
    "placeholder": r"[$%#]?\{(?:[^{}]|\{(?:[^{}]|\{[^{}]{0,200}\}){0,200}\}){0,500}\}"
    rf"|%[A-Z_]{{2,50}}%|%(?:\d+\$|\([\w.]+\)|<\w+>)?{PRINTF}|%L?\d{{1,2}}(?![\d.,]\d)|\$[A-Za-z_]{W}*"
    rf"|%-?[a-zA-Z](?!{W})|(?<![^\s(]):[a-z][a-z_]{{1,50}}(?![\w:])",  # strftime's %Y, Laravel's :name
    "identifier": rf"(?<![{W}/\\.@#-])(?:"
    rf"(?:~|\.\.?)?(?:/[{W}.-]*{W})+/?"  # a path
    rf"|(?<!\S)\.[a-z]{W}+(?:\.{W}+)*|[\da-fA-F]{{8}}(?:-[\da-fA-F]{{4}}){{3}}-{W}{{12}}"  # .env, a UUID
    rf"|(?:[A-Z]:|\\)(?:\\[{W}.-]*{W})+"  # on Windows
    rf"|(?:[{W}-]+/)*[{W}-]{{2,100}}(?:\.[{W}-]+)*\.[a-z][a-z0-9_]+(?!{W})"  # a file or a host
    rf"(?:/[{W}./?=&%#-]*[{W}/]|\(\))?"
    rf"|[{W}.]{{1,100}}\(\)|{W}{{1,100}}(?:::{W}+)+"  # a function
    rf"|{W}{{1,100}}_{W}+|[a-z]{{1,50}}[A-Z][a-z]{W}*"  # snake_case, camelCase
    rf"|--[a-z][{W}-]*(?:=[{W}/.-]*{W})?|(?<!\S)-[a-zA-Z](?!{W})"  # a flag
    rf"|[@#]\p{{L}}{W}+|[A-Z]\+\+|[CF]#)",
    "symbol": r"[#*\d]\ufe0f?\u20e3|(?=[\p{Extended_Pictographic}\p{Regional_Indicator}])\X"
    r"|&(?:[a-zA-Z]\w{1,30}|#\d{1,7}|#x[\da-fA-F]{1,6});|\[\^?\d{1,3}\]|%%|\x1b\[[\d;]*m"
    r"|(?<!\S)(?::[a-z_]{2,40}:|[:;]-?[()DP]|<3)(?![\w(])",
    "number": rf"(?<!{W})(?=[a-zA-Z\d]{{0,100}}(?:[a-zA-Z]\d|\d[A-Z]))[a-zA-Z\d]+(?:[.-]\d+)*(?!{W})"  # A320
    r"|(?:\+\d{1,3}|\(\d{3,5}\))(?:[ -](?:\(\d{1,5}\)|\d{2,10})){2,6}"  # a phone's
    r"|\d{1,2}['′] ?\d{1,2}[\"″]"  # feet and inches
    r"|(?:(?<![^\s(])[-+−±~#.])?\p{Sc}?\d+(?:[.,:/–-]\d+|(?<=\b\d{1,3})[ \xa0\u202f]\d{3}(?!\d))*"
    rf"(?:{UNIT}(?!{W})|[ \xa0\u202f]?(?:%%|%(?!{PRINTF}\b|[\d({{])|‰|°[CF]?|\p{{Sc}}(?![\w{{])))?|[¼-¾⅐-⅞]",
    "separator": r"\\[nrt]|(?<= )\|(?= )",
    "sign": r"[[\p{S}\p{No}\p{Co}\p{Cc}\p{Bidi_Control}*_#\\{}•‣§¶†‡]--[\s`´]]\p{M}*",
    "space": r"[\t\n\v\f\r\x1c-\x1f\x85\u2028\u2029]+",
}
SPAN = regex.compile("|".join(f"(?P<{name}>{pattern})" for name, pattern in PATTERNS.items()), regex.V1)
# Most sentences are only words, and are spared the search.
SMALL = r"[\p{Ll}\p{Lo}\p{Mn}--\p{Extended_Pictographic}]"
ONLY_WORDS = regex.compile(rf"(?:\p{{Lu}}?{SMALL}++(?:,? |[-']|[.!?]?\Z)|\p{{Lu}}[ -])*+", regex.V1)
# They only tell a typesetter where a line may break. ZWJ and ZWNJ are spelling, and stay.
INVISIBLE = regex.compile(rf"[\xad\u2060\ufeff]|(?<![{UNSPACED}])\u200b")


def protect(pieces: Iterable[str | Span]) -> Pieces:
    """The pieces, with the spans in their text picked out. Tags that do not pair up become marks."""
    found: Pieces = []
    for piece in pieces:
        found += _find(INVISIBLE.sub("", piece)) if isinstance(piece, str) else [piece]
    for index in _unpaired(found):
        tag = found[index]
        assert isinstance(tag, Span)
        is_placeholder = (
            not tag.is_markup and tag.text == f"<{tag.name}>" and tag.name not in INLINE_TAGS.split()
        )
        found[index] = Span(tag.text, Kind.NAME if is_placeholder else Kind.MARK, is_markup=tag.is_markup)
    return _with_patterns_joined(found)


def with_codes_enclosed(pieces: Pieces, write: Callable[[Pieces], str]) -> Pieces:
    """A tag or an address that holds one of a document's codes, as `<a href="%s">` does, becomes one span.

    `write` spells its pieces in the document's syntax.
    """
    items = [item for piece in pieces for item in (piece if isinstance(piece, str) else [piece])]
    text = "".join(x if isinstance(x, str) else "x" if x.is_word else "\n" for x in items)
    for match in reversed([*SPAN.finditer(text)]):
        inside = items[match.start() : match.end()]
        codes = [item for item in inside if isinstance(item, Span)]
        if match.lastgroup in ("tag", "address", "code", "close") and codes and all(x.is_word for x in codes):
            items[match.start() : match.end()] = [replace(_span(match), text=write(inside), is_markup=True)]
    return items


def as_text(pieces: Iterable[str | Span]) -> str:
    return "".join(piece if isinstance(piece, str) else piece.text for piece in pieces)


def placeholder_kind(text: str) -> Kind:
    return Kind.COUNT if COUNTING.search(text) else Kind.NAME


def _with_patterns_joined(pieces: Pieces) -> Pieces:
    """`%d/%d` and `{hour}:{minute}` are one span each, or the model would drop what is between."""
    joined: Pieces = []
    for piece in pieces:
        joined.append(piece)
        match joined[-3:]:
            case [Span() as first, "/" | ":" | "-" | "–" | "." | "x" as between, Span() as last] if {
                first.kind,
                last.kind,
            } <= {Kind.NAME, Kind.COUNT} and first.is_markup == last.is_markup:
                joined[-3:] = [Span(first.text + between + last.text, last.kind, is_markup=last.is_markup)]
    return joined


def _find(text: str) -> Iterator[str | Span]:
    position = 0
    for match in [] if ONLY_WORDS.fullmatch(text) else SPAN.finditer(text):
        if match.start() > position:
            yield text[position : match.start()]
        yield _span(match)
        position = match.end()
    if position < len(text):
        yield text[position:]


def _span(match: regex.Match[str]) -> Span:
    text = match[0]
    match match.lastgroup:
        case "tag":
            return _tag(text, match["tag_name"])
        case "open":
            return Span(text, Kind.OPEN, "link" if text.endswith("[") else text)
        case "close":
            return Span(text, Kind.CLOSE, "link" if text.startswith("]") else text)
        case "placeholder":
            return Span(text, placeholder_kind(text))
        case "number":
            return Span(text, Kind.NUMBER)
        case "code" | "address" | "identifier":
            return Span(text, Kind.NAME)
        case "space" | "separator":
            return Span(text, Kind.BREAK)
    return Span(text, Kind.MARK)


def _tag(text: str, name: str) -> Span:
    if name.lower() in BLOCK_TAGS.split():
        return Span(text, Kind.BREAK, name.lower())
    if text.endswith("/>"):
        return Span(text, Kind.MARK if name in INLINE_TAGS.split() else Kind.NAME)
    return Span(text, Kind.CLOSE if text[1] == "/" else Kind.OPEN, name.lower())


def _unpaired(pieces: Pieces) -> list[int]:
    """The places of the tags without which the rest are well nested."""
    unpaired: list[int] = []
    opened: list[tuple[int, str]] = []
    names: Counter[str] = Counter()
    for index, piece in enumerate(pieces):
        if isinstance(piece, str):
            continue
        if piece.kind is Kind.OPEN:
            opened.append((index, piece.name))
            names[piece.name] += 1
        elif piece.kind is Kind.CLOSE and not names[piece.name]:
            unpaired.append(index)
        elif piece.kind is Kind.CLOSE:
            while opened[-1][1] != piece.name:
                inner, name = opened.pop()
                unpaired.append(inner)
                names[name] -= 1
            names[opened.pop()[1]] -= 1
    return unpaired + [index for index, _ in opened]
