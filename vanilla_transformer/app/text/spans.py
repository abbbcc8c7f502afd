"""Spans: the parts of a text that are not language, and must come through a translation unchanged.

`protect` scans a text from left to right. At each place it takes ordinary words, or else markup, which has a
meaning even with no space around it, or else a run up to the next space, which `prose.py` judges. The result
is a list of pieces: strings for the model, and spans.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from enum import Enum, auto
from html.entities import html5
from unicodedata import normalize

import regex

from .prose import CLOSING_PUNCTUATION, NUMBER, PRINTF, PROSE, QUOTE, UNSPACED, split_run


class Kind(Enum):
    NAME = auto()  # has a word's place in the sentence: a URL, an address, code, a placeholder
    NUMBER = auto()  # has a word's place too, and the words around it may depend on its value
    TERM = auto()  # the translation that a glossary gives
    MARK = auto()  # stands between words: an emoji, an image, a list's marker
    BREAK = auto()  # a mark that ends a sentence
    OPEN = auto()  # a tag before some words
    CLOSE = auto()  # a tag after some words


WORD_KINDS = (Kind.NAME, Kind.NUMBER, Kind.TERM)


@dataclass(frozen=True, eq=False)
class Span:
    text: str
    kind: Kind
    name: str = ""  # what an opening tag shares with its closing one, or the words that the span replaces
    is_markup: bool = False  # `text` is in a document's own syntax, and is written without escaping
    parts: tuple["str | Span", ...] = ()  # if it holds several pieces together, as in H<sub>2</sub>O
    keeps_order: bool = False  # its document forbids it to change places with others

    @property
    def is_word(self) -> bool:
        return self.kind in WORD_KINDS

    @property
    def is_positional(self) -> bool:
        """Whether it holds what a program fills in by its order, as it does `%s` and `{}`."""
        if self.keeps_order:
            return True
        return self.kind not in (Kind.TERM, Kind.NUMBER) and bool(POSITIONAL.search(self.text))


Pieces = list[str | Span]

POSITIONAL = regex.compile(rf"% ?{PRINTF}(?!\w)|\{{(?:[:!][^{{}}]*)?\}}")
DIRECTIVE = regex.compile(rf"%(\d+\$|\(\w+\))?(?={PRINTF})[^a-zA-Z@]*([a-zA-Z@])")
IN_BRACES = regex.compile(r"\{+ ?[\w.$-]*(?=[ :!]?[^{}\s]*\})")
BLOCK_TAGS = "p div br hr li ul ol dl dt dd table tr td th h1 h2 h3 h4 h5 h6 blockquote title body html"
INLINE_TAGS = "a b i u s em strong span font sub sup small mark del ins img wbr g"

# Every repeat below is bounded, or stops where the next match could start, so that time is linear.
TAG = (
    r"</?(?P<tag_name>[a-zA-Z][\w:.-]{0,50}+|\d{1,3}(?=/?>))"
    r"""(?:\s(?:"[^"]{0,2000}+"|'[^']{0,2000}+'|[^<>"']){0,200}+)?/?>"""
    r"|(?:\[/|(?<!\w)\[)(?P<tag_name>[biu]|url|color)(?:=[^\[\]]{1,500}+)?\]"
)
ELEMENT = r"<(?P<element>code|kbd|samp|script|style)\b[^<>]*+>(?:(?!</?(?P=element)\b).)*+</(?P=element)>"
TICKS = r"(?<!`)(?P<ticks>`{1,3}+)[^`\n]{1,500}+(?P=ticks)"
URL = (
    r"(?:[a-zA-Z][a-zA-Z0-9+]{1,20}+://|www\.)"
    r"(?:[^\s<>\"*\]`“”„«»\u3000-\u303f\uff00-\uff65]|\*(?=[\w/=&])|\](?!\())+"
)
LINK_END = r"\]\((?:[^()\n]|\([^()]{0,200}+\)){0,2000}+\)"
EMOJI = r"[#*\d]\ufe0f?\u20e3|[\p{So}\p{Extended_Pictographic}\p{InArrows}\p{Co}•‣--°]"
EDGE = rf"[\s<>(\[{CLOSING_PUNCTUATION}{UNSPACED}\p{{So}}]"  # what may stand just outside emphasis
EMPHASISED = r"(?:[^*~\n]{0,500}+(?<=\s)[*~]++){0,2}+[^*~\n]{0,500}+(?<=\S)[*~]"  # it may hold more emphasis
UNDERLINED = r"\p{L}{1,30} [^_\n]{0,200}"  # one word between underscores is a name, as in __init__

# What has a meaning of its own even with no space around it. The first that matches is taken.
MARKUP = {
    "name": rf"{ELEMENT}|<(?:[a-z]{{2,20}}:/|[\w.+-]{{1,64}}@)[^\s<>]++>"
    r"|(?P<sign>[\p{So}--[♪♫°\p{Emoji_Presentation}]])\w{1,50}+(?P=sign)",
    "comment": r"<!--(?:(?!<!--|-->).)*+-->|<!\w[^<>]*+>|\{%(?:(?!\{%|%\}).)*+%\}|\{\\[^{}]*+\}",
    "tag": TAG,
    "open": rf"(?<!\w)!?\[(?=[^\[\]]{{1,500}}+\]\()|(?<=\A|{EDGE})(?:_{{1,2}}+(?={UNDERLINED}\S_)"
    rf"|(?:\*{{1,3}}+|~~)(?=[\w(\[<{{%$&{QUOTE}]{EMPHASISED}))",
    "close": rf"{LINK_END}|(?:(?<=[^\s*~])(?:\*{{1,3}}+|~~)|(?=_)(?<=(?<!\w)__?{UNDERLINED})__?+)"
    rf"(?=\Z|{EDGE})",
    "entity": r"&(?:[a-zA-Z]\w{1,30}|#\d{1,7}|#x[\da-fA-F]{1,6});",
    # \n, but not LaTeX's \newline
    "escape": r"(?!(?<![^\W_][^\w\s]{0,3})\\(?:[a-z]{3}|N[A-Z]{2}|Name))\\[nrtNh]",
    "mark": rf"(?:(?:{EMOJI})[\p{{M}}\p{{Emoji_Modifier}}\u200d\U000e0020-\U000e007f]*+)++"
    r"|\[\^?\d{1,3}\](?![a-z])|\A>>[\w-]++<<"  # a footnote, and what looks like a language's tag
    r"|\x1b\[[\d;]*+m|[\p{Cc}\p{Bidi_Control}--\s]++|(?<!\S)(?:[:;]-?[()DP]|<3)(?=[.,!?]*+(?:\s|\Z))",
    "break": r"(?<= )\|(?= )|[\t-\r\x1c-\x1f\x85\u2028\u2029](?:\s*[\t-\r\x1c-\x1f\x85\u2028\u2029])?",
}
ANY_MARKUP = "|".join(f"(?P<{name}>{pattern})" for name, pattern in MARKUP.items())
SIGN = r"[%$#@^|=+~§¤!]"
# What goes into a run whole, though it holds spaces or would look like markup.
UNBROKEN = "|".join(
    [
        URL,
        TICKS,
        r"\{(?:[^{}]|\{(?:[^{}]|\{[^{}]{0,200}+\}){0,200}+\}){0,500}+\}",
        r"\[\[[^\[\]\n]++\]\]|\(\([^()\n]++\)\)|<<[^<>\n]++>>|[⟦⟨⟪⦃][^⟦⟨⟪⦃⟧⟩⟫⦄\n]++[⟧⟩⟫⦄]",
        rf"[(\[<](?P<inner>{SIGN}|[*?:-])[^()\[\]<>\n]{{1,200}}(?P=inner)[)\]>]",  # <% name %>
        r"[$%#@\\][a-zA-Z_]{0,30}+(?:\([^()\n]++\)|\[[^\[\]\n]++\]|<\w++>)",  # $t(a, b)
        r"(?<![\w.,\])])[:;!?/&]{1,3}+(?:<[\w.]++>|\[\d++\])|[\[(]<[\w.]++>[\])]",
        r"""(?<=\w)\((?=[^()\n]*?[,="])[^()\n]++\)""",  # f(a, b)
        rf"(?<![a-zA-Z\d])(?P<outer>{SIGN}{{1,3}}+)(?:\p{{L}}{{2,30}}+(?: \p{{L}}{{1,30}}+){{0,3}}"
        r"|(?<=\S\S) [\w.]{1,50}+ )(?P=outer)(?![a-zA-Z\d])",  # %first name%
        r"(?:(?<!\w)[A-Za-z]:|\\|(?<!\S)\.\.?|(?<=\w)%)(?:\\[\w.$-]++)++",  # C:\new
        r"(?<!\w)(?:\+\d{1,3}|\(\d{3,5}\))(?:[ -](?:\(\d{1,5}\)|\d{2,10})){2,6}",  # a phone number
        r"""(?<!\w)\d{1,2}['′] \d{1,2}["″]|(?<=\b\d{1,3})[ \xa0\u202f]\d{3}(?!\d)""",
        rf"(?<=\d)[ \xa0\u202f](?:%%?|‰|°[CF]?|\p{{Sc}})(?=\Z|\s|{CLOSING_PUNCTUATION}(?!\w))",
    ]
)
# Korean joins its particles to whatever comes before, so its letters end a run, as those of Chinese do.
APART = rf"[\s\u200b—…{UNSPACED}\p{{Hangul}}\u3000-\u303f\uff00-\uff0f\uff1a-\uff20\uff5b-\uff65・]"
SMALL = rf"[\p{{Ll}}\p{{Lo}}\p{{Mn}}--\p{{Extended_Pictographic}}--{APART}]"
SCANNER = regex.compile(
    rf"(?P<words>(?:\p{{Lu}}?{SMALL}++[,.]?(?: |\Z))++)|{ANY_MARKUP}"
    rf"|(?P<run>(?:{UNBROKEN}|[\p{{L}}--{APART}]++|(?!{ANY_MARKUP})[^{APART}])++)",
    regex.V1,
)
ENCLOSING = regex.compile(
    rf"(?P<name>{ELEMENT}|{TICKS}|(?<!\w){URL}(?<![.,;:!?)']))|(?P<tag>{TAG})|(?P<close>{LINK_END})", regex.V1
)
# The sign before the letter that is a menu item's key: E&xit, _Open.
ACCELERATOR = regex.compile(r"&(?=\p{L})(?<=^[(\"“]?\p{L}*&)|^_(?=\p{Lu}\p{Ll})")
# [NAME] is a placeholder if it is a part of a sentence. At a line's start it may be a sound in a subtitle.
CAPITALS_IN_BRACKETS = regex.compile(rf"\[[A-Z]{{2,}}\](?={CLOSING_PUNCTUATION}*\Z)", regex.V1)
GOES_ON = regex.compile(r" \p{Ll}")
# These characters only tell a typesetter where a line may break. ZWJ and ZWNJ are spelling, and stay.
INVISIBLE = regex.compile(rf"[\xad\u2060\ufeff]|(?<![{UNSPACED}])\u200b")


def protect(pieces: Iterable[str | Span], *, verbatim: bool = False) -> Pieces:
    """The pieces, with a span for all in their text that is not prose. Tags that do not pair become marks.

    Unless `verbatim`, invisible characters are dropped, and the prose is composed (Unicode's NFC).
    """
    found: Pieces = []
    for piece in pieces:
        if isinstance(piece, Span):
            found.append(piece)
        elif verbatim:
            found += _find(piece)
        else:
            found += [
                normalize("NFC", x) if isinstance(x, str) else x for x in _find(INVISIBLE.sub("", piece))
            ]
    for index in _unpaired(found):
        tag = found[index]
        assert isinstance(tag, Span)
        is_placeholder = not tag.is_markup and regex.fullmatch(r"<[\w .-]+>", tag.text)
        kind = Kind.NAME if is_placeholder and tag.name not in INLINE_TAGS.split() else Kind.MARK
        found[index] = replace(tag, kind=kind, name="")
    return found


def with_codes_enclosed(pieces: Pieces, write: Callable[[Pieces], str]) -> Pieces:
    """A tag or an address that holds one of a document's codes, as `<a href="%s">` does, becomes one span.

    `write` spells the span's pieces in the document's syntax.
    """
    items = as_items(pieces)
    text = "".join(x if isinstance(x, str) else "x" if x.is_word else "\n" for x in items)
    result: Pieces = []
    position = 0
    for match in ENCLOSING.finditer(text):
        inside = items[match.start() : match.end()]
        codes = [item for item in inside if isinstance(item, Span)]
        if codes and all(code.is_word for code in codes):
            result += items[position : match.start()]
            result.append(replace(_markup(match), text=write(inside), is_markup=True))
            position = match.end()
    return result + items[position:]


def as_text(pieces: Iterable[str | Span]) -> str:
    return "".join(piece if isinstance(piece, str) else piece.text for piece in pieces)


def as_items(pieces: Iterable[str | Span]) -> Pieces:
    """With a piece for each character, so that the text can be cut anywhere."""
    return [item for piece in pieces for item in (piece if isinstance(piece, str) else [piece])]


def unpacked(pieces: Iterable[str | Span]) -> Iterator[str | Span]:
    """With each span that holds several pieces together replaced by those."""
    for piece in pieces:
        yield from unpacked(piece.parts) if isinstance(piece, Span) and piece.parts else [piece]


def has_text(pieces: Pieces) -> bool:
    return any(any(map(str.isalpha, piece)) for piece in pieces if not isinstance(piece, Span))


def placeholders(text: str) -> set[str]:
    """The placeholders that a program would fill in. `%s of %d` has the same as `%2$d: %1$s`."""
    directives = enumerate(DIRECTIVE.findall(text.replace("%%", "")), 1)
    return {f"{name or f'{place}$'}{kind}" for place, (name, kind) in directives} | {*IN_BRACES.findall(text)}


def _find(text: str) -> Iterator[str | Span]:
    position = 0
    for match in SCANNER.finditer(text):
        if match.lastgroup == "words":
            continue
        pieces = _run(match) if match.lastgroup == "run" else [_markup(match)]
        if len(pieces) > 1 or isinstance(pieces[0], Span):
            before, *rest = pieces if isinstance(pieces[0], str) else ["", *pieces]
            after = rest.pop() if isinstance(rest[-1], str) else ""
            yield from filter(None, [text[position : match.start()] + as_text([before]), *rest])
            position = match.end() - len(as_text([after]))
    if position < len(text):
        yield text[position:]


def _run(match: regex.Match[str]) -> Pieces:
    run, goes_on = match[0], bool(GOES_ON.match(match.string, match.end()))
    follows_word = match.string[max(0, match.start() - 2) : match.start()].strip().islower()
    if (goes_on or follows_word) and (found := CAPITALS_IN_BRACKETS.match(run)):
        return [Span(found[0], Kind.NAME), run[found.end() :]]
    before, core, after = split_run(run, goes_on)
    if not core:
        return [run]
    if (key := ACCELERATOR.search(run)) and PROSE.fullmatch(run[: key.start()] + run[key.end() :]):
        letters, rest = regex.match(r"(\p{L}+)(.*)", run[key.end() :]).groups()
        tags = Span(key[0], Kind.OPEN, "accelerator"), Span("", Kind.CLOSE, "accelerator")
        return [run[: key.start()], tags[0], letters, tags[1], rest]
    if NUMBER.fullmatch(core):
        kind = Kind.NUMBER
    elif regex.search(r"[\p{L}\p{Nd}]|\{\}|%@", core):
        kind = Kind.NAME
    else:
        kind = Kind.MARK
    return [before, Span(core, kind), after]


def _markup(match: regex.Match[str]) -> Span:
    text = match[0]
    match match.lastgroup:
        case "name":
            return Span(text, Kind.NAME)
        case "tag":
            return _tag(text, match["tag_name"])
        case "open":
            return Span(text, Kind.OPEN, "link" if text.endswith("[") else text)
        case "close":
            return Span(text, Kind.CLOSE, "link" if text.startswith("]") else text)
        case "entity" if text[1] != "#" and text[1:] not in html5:
            return Span(text, Kind.NAME)
        case "escape" if text != r"\h":
            return Span(text, Kind.BREAK, "br" if text[1] in "nN" else "")
        case "break":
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
