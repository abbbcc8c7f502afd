"""A text as its sentences and what stands between them, and their translations as a text again.

`segment` joins spans that belong together, cuts the text into lines and sentences, and sets aside what stands
before a sentence's first word and after its final punctuation. `join` is the reverse.

sentencex finds where sentences end, and knows each language's abbreviations. But it never cuts inside quotes
or brackets, takes some words for abbreviations, and panics at some spaces. So `split_line` gives it a copy of
the line, of equal length, in which those are disguised.
"""

import bisect
import unicodedata
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import accumulate, groupby, pairwise

import regex
import sentencex

from ...data.languages import CHINESE, base_language
from .spans import Kind, Pieces, Span, as_items, as_text, unpacked

# Here a text is a list with an item for each character or span, so that it can be cut anywhere.
Items = list[str | Span]

LIST_MARKER = regex.compile(
    r"\s*(?:(?:[-–—]|\[[ xX]\]|\(?(?:\d{1,3}(?:\.\d{1,3})*|[a-z]|[ivx]{1,4}|[A-Z]|[IVX]{1,4})[.)])\s+)+"
)
CLOSING = {'"': '"', "„": '“”"', "“": "”", "«": "»", "»": "«", "‘": "’", "'": "'", "‚": "‘’", "(": ")"}
CLOSING |= {"[": "]", "「": "」", "『": "』", "（": "）"}
QUOTES = set(CLOSING).union(*CLOSING.values())
APOSTROPHES = "'’"
FIRST_LETTERS, LAST_LETTERS = (regex.compile(rf"{flag}[\p{{Latin}}\p{{Greek}}]*") for flag in ("", "(?r)"))
ONE_PLAIN_SENTENCE = regex.compile(r"\p{L}++(?:(?:,? |[-'])\p{L}++)++[.!?]?")  # a shortcut
TAGGED_NUMBER = regex.compile(r"\({0,4}n(?:[(),]{1,8}n)+\){0,4}")  # in a text with a letter for each piece
YEAR_WITH_NOTE = regex.compile(r"\d{4}[.,]")
SIGNS = regex.compile(r"[\p{P}\p{Sm}\p{Sc}\p{Sk}]+")
SHAPES = {Kind.OPEN: "(", Kind.CLOSE: ")", Kind.MARK: " ", Kind.BREAK: " "}

WINDOW = 2_000  # characters given to the splitter at once: on Chinese its time grows with their square

QUOTE_OR_BRACKET = r"""[\p{Ps}\p{Pe}\p{Pi}\p{Pf}"'`]"""
# Words that sentencex takes for abbreviations of Illinois, Maine, Michigan and the like.
WORDS = "arc ark art con fed fig id ill mag mar mass may me mich miss no ok ore pa ref wash Art Bart May No"
NO_ABBREVIATION = "|".join([*WORDS.split(), *WORDS.upper().split()])
CAPITALISED = r"(?![IVX]{2,}\b)(?:\p{Lu}\w|[AI] )"
# Abbreviations that often end a sentence, and words that start a sentence but no name.
MAY_BE_LAST = r"etc|U\.[SK](?:\.A)?|D\.C|[ap]\.m|St|Ave|Rd|Inc|Ltd|Co|Corp|Jr|Sr"
STARTERS = "A|An|The|This|These|That|There|He|She|It|We|They|You"
DISGUISES = [
    (regex.compile(rf"(?<![\w.])(?:{MAY_BE_LAST})(?=\. +(?:{STARTERS}) \p{{Ll}})"), "x"),
    (regex.compile(r"(?<=\w)['’](?=\w)|\p{Cs}"), "x"),
    (regex.compile(rf"[^\S ]|{QUOTE_OR_BRACKET}"), " "),
    (regex.compile(rf"(?<![\w.])(?:{NO_ABBREVIATION})(?=\. +{CAPITALISED})"), "x"),
    (regex.compile(r"(?<=\w) {1,3}(?=\. )"), "q"),  # no abbreviation has a space before its full stop
    (regex.compile(r"(?<=\p{Ll} )\p{Lu}(?=\. [AI] \p{Ll})"), "0"),  # "plan B. A man" holds no initial
    (regex.compile(r"(?=\d)(?<=\b(?:\p{Ll}{5}|\p{L}{8})\p{Ll}*\. +)."), "X"),  # a number may start one
]

MAY_END_EARLY = regex.compile(r"[\w\s,'-]*+[^\w\s,'-]\W*+\w")
BEFORE_NEXT = regex.compile(rf"(?r)(?<=\s){QUOTE_OR_BRACKET}+|[\p{{Ps}}\p{{Pi}}]*")
# What looks like the end of a sentence, and is not: `"Stop!" he said`, and ordinals, as in `am 3. Mai`.
GOES_ON = regex.compile(rf"(?<=(?:{QUOTE_OR_BRACKET}|\d\.)\s*)\p{{Ll}}|[.,;:]")
GERMAN_ORDINAL = regex.compile(
    r"(?i)(?<=\b(?:[ai]m|zu[mr]|vom|beim|ins|d(?:e[mnrs]|ie|as)|(?:[dms]?ein|ihr|unser|jed)\w{0,2})\s\d{1,3}\.\s)"
)
SHORT_QUOTATION = regex.compile(
    r"""(?<=[\w,:]\s)["“„«»(][^"“”„«»()]{1,50}["“”«»)](?=,?\s\p{Ll})"""  # a sign says "Stop! Go" in red
)


@dataclass
class Segment:
    before: Pieces
    sentence: Pieces  # empty if there are no words
    after: Pieces
    parts: int = 1  # the number of parts, if this is the first part of a sentence that was too long


def segment(
    pieces: Pieces,
    language: str | None,
    wrap: Callable[[str], list[str]] = lambda text: [text],
    keep_whole: Callable[[str], Iterable[range]] = lambda text: [],
) -> list[Segment]:
    """The sentences of a text that has been through `protect`.

    `wrap` cuts a sentence that is too long for the model into parts that add up to it. `keep_whole` gives the
    ranges of a line that must not be cut.
    """

    def split(line: str) -> list[str]:
        if len(sentences := split_line(line, language)) == 1:
            return sentences
        inside = {place for kept in keep_whole(line) for place in kept[1:]}
        cuts = [cut for cut in accumulate(map(len, sentences)) if cut not in inside]
        return [line[start:end] for start, end in pairwise([0, *cuts])]

    match pieces:
        case [str(text)] if ONE_PLAIN_SENTENCE.fullmatch(text) and len(wrap(text)) == 1:
            return [Segment([], pieces, [])]
    segments = []
    for line in _lines(_with_neighbours_joined(_with_formulas_joined(_with_numbers_joined(pieces)))):
        for sentence in _cut(_with_list_marker(as_items(line)), split):
            parts = [_trim(part) for part in _cut(sentence, wrap)]
            parts[0].parts = len(parts)
            segments += parts
    return segments


def join(segments: list[Segment], translations: Iterable[Pieces], source: str, target: str) -> Pieces:
    """The text, with a translation for each sentence. Spaces between sentences follow the target's custom."""
    joined: Pieces = []
    for index, (part, translation) in enumerate(zip(segments, translations, strict=True)):
        after = part.after
        if part.sentence and index + 1 < len(segments) and (following := segments[index + 1]).sentence:
            gap = as_text(after + following.before)
            if is_unspaced(target) and not is_unspaced(source) and after[-1:] and gap.count(" ") == 1:
                after = [piece.replace(" ", "") if isinstance(piece, str) else piece for piece in after]
            elif not is_unspaced(target) and _is_wide(part.sentence[-1]) and not regex.search(r"\s", gap):
                after = [*after, " "]
        joined += [*part.before, *translation, *after]
    return merged(unpacked(joined))


def split_line(line: str, language: str | None = None) -> list[str]:
    """The sentences of a line, each with the space after it. Joined, they are the line."""
    if not MAY_END_EARLY.match(line):
        return [line]
    language = base_language(language) or "en"
    quoted = {i for found in SHORT_QUOTATION.finditer(line) for i in range(found.start() + 1, found.end())}
    disguised, cuts = line, [0]
    for pattern, character in DISGUISES:
        disguised = pattern.sub(lambda found, character=character: character * len(found[0]), disguised)
    for cut in _sentence_starts(disguised, language):
        is_ordinal = language == "de" and GERMAN_ORDINAL.match(line, cut)
        if cut in quoted or is_ordinal or GOES_ON.match(line, cut):
            continue
        cut -= len(BEFORE_NEXT.match(line, cuts[-1], cut)[0])  # an opening quote goes with what it opens
        if cuts[-1] < cut < len(line):
            cuts.append(cut)
    return [line[start:end] for start, end in zip(cuts, [*cuts[1:], len(line)], strict=True)]


def merged(pieces: Iterable[str | Span]) -> Pieces:
    """With neighbouring strings joined, and empty strings left out."""
    result: Pieces = []
    for kind, group in groupby(filter(None, pieces), type):
        run = list(group)
        result += [as_text(run)] if kind is str else run
    return result


def _sentence_starts(line: str, language: str) -> list[int]:
    """Where each sentence but the first starts."""
    cuts, start = [], 0
    while start < len(line):
        window, position = line[start : start + WINDOW], 0
        # The last sentence of a window may go on, so the next window starts with it.
        for sentence in sentencex.segment(language, window)[:-1]:
            found = window.find(sentence, position)
            if sentence and found >= 0:
                position = found + len(sentence)
                cuts.append(start + position)
        start += position if position and start + WINDOW < len(line) else WINDOW
    return cuts


def _with_numbers_joined(pieces: Pieces) -> Pieces:
    """A number with tags inside it, such as 1,<b>500</b>, is one span, or the model could drop its comma."""
    letters = {Kind.NUMBER: "n", Kind.OPEN: "(", Kind.CLOSE: ")"}
    shape = "".join(
        letters.get(x.kind, " ") if isinstance(x, Span) else "," if x in (".", ",") else " " for x in pieces
    )
    result, position = [], 0
    for found in TAGGED_NUMBER.finditer(shape):
        start, end = found.span()
        unclosed = found[0].count("(") - found[0].count(")")
        start, end = start + max(unclosed, 0), end + min(unclosed, 0)  # those tags hold more than the number
        inside = pieces[start:end]
        is_whole = shape.count("n", start, end) == found[0].count("n") and 2 * len(tag_pairs(inside)) == sum(
            shape.count(tag, start, end) for tag in "()"
        )
        if is_whole and not YEAR_WITH_NOTE.match(as_text(inside)):
            result += [*pieces[position:start], _whole(inside, Kind.NUMBER)]
            position = end
    return result + pieces[position:]


def _with_formulas_joined(pieces: Pieces) -> Pieces:
    """H<sub>2</sub>O and m<sup>2</sup> become names. A footnote's number and a ruby text become marks."""
    result: Pieces = []
    pairs, index = tag_pairs(pieces), 0
    while index < len(pieces):
        piece, end = pieces[index], pairs.get(index, index) + 1
        tag = piece.name if isinstance(piece, Span) and 1 < end - index < 8 else ""
        inside = pieces[index:end] if tag else []
        before, after = result[-1] if result else "", pieces[end] if end < len(pieces) else ""
        has_space = any(isinstance(x, str) and " " in x for x in inside)
        if tag in ("sub", "sup") and not has_space:
            stem = LAST_LETTERS.match(before)[0] if isinstance(before, str) else ""
            rest = FIRST_LETTERS.match(after)[0] if isinstance(after, str) else ""
            is_power = 0 < len(stem) < 3 or (isinstance(before, Span) and before.is_word)
            if tag == "sub" or is_power or rest:
                result += [as_text([result.pop()]).removesuffix(stem)] if stem else []
                result.append(_whole([stem, *inside, rest], Kind.NAME))
                result += [as_text([after]).removeprefix(rest)] if rest else []
                index = end + bool(rest)
                continue
        is_note = tag in ("rt", "rp") or (tag == "sup" and not has_space)
        result.append(_whole(inside, Kind.MARK) if is_note else piece)
        index = end if is_note else index + 1
    return [piece for piece in result if piece]


def _with_neighbours_joined(pieces: Pieces) -> Pieces:
    """`%d/%d` is one span, or the model would drop what is between. So is a row of emoji."""
    groups: list[Pieces] = []
    for piece in pieces:
        match [*groups[-2:], piece]:
            case [*_, [*_, Span() as last], Span() as span] if _belong_together(last, "", span):
                groups[-1].append(span)
            case [[*_, Span() as last], [str(gap)], Span() as span] if _belong_together(last, gap, span):
                groups.pop()
                groups[-1] += [gap, span]
            case _:
                groups.append([piece])
    has_word = [any(isinstance(x, Span) and x.is_word for x in group) for group in groups]
    kinds = [Kind.NAME if flag else Kind.MARK for flag in has_word]
    return [_whole(group, kind) if group[1:] else group[0] for group, kind in zip(groups, kinds, strict=True)]


def _belong_together(first: Span, gap: str, second: Span) -> bool:
    if first.is_word and second.is_word:
        return gap in ("", "/", ":", "-", "–", ".", "x")
    if first.is_word or second.is_word:  # signs that touch a placeholder are a part of it, as in =<name>
        mark = second if first.is_word else first
        return not gap and mark.kind is Kind.MARK and not mark.is_markup and bool(SIGNS.fullmatch(mark.text))
    return first.kind is second.kind is Kind.MARK and not gap.strip()


def _whole(pieces: Pieces, kind: Kind) -> Span:
    return Span(as_text(pieces), kind, parts=tuple(filter(None, pieces)))


def _lines(pieces: Pieces) -> Iterator[Pieces]:
    """Each line ends with its break. A `<br>` in the middle of a sentence is only a mark."""
    start = 0
    for index, (piece, following) in enumerate(pairwise(pieces)):
        if isinstance(piece, Span) and piece.kind is Kind.BREAK:
            goes_on = piece.name == "br" and isinstance(following, str) and following.lstrip()[:1].islower()
            if not goes_on:
                yield pieces[start : index + 1]
                start = index + 1
    yield pieces[start:]


def _with_list_marker(items: Items) -> Items:
    """With `1)`, `(a)` or `- [x]` made a mark."""
    start = 0
    while start < len(items) and isinstance(item := items[start], Span) and not item.is_word:
        start += 1
    head = items[start : start + 30]
    if not (found := LIST_MARKER.match(as_text(head))):
        return items
    length = bisect.bisect_right(list(accumulate(len(as_text([item])) for item in head)), found.end())
    if any(isinstance(item, Span) and item.kind is not Kind.NUMBER for item in head[:length]):
        return items
    return [*items[:start], _whole(head[:length], Kind.MARK), *items[start + length :]]


def _cut(items: Items, split: Callable[[str], list[str]]) -> list[Items]:
    """Cut where `split` cuts a text in which each span looks like what it stands for."""
    shapes = [item if isinstance(item, str) else _shape(item) for item in items]
    parts = split("".join(shapes))
    if len(parts) == 1:
        return [items]
    starts = [0, *accumulate(map(len, shapes))]
    cuts = {bisect.bisect_left(starts, end) for end in accumulate(map(len, parts))}
    return [items[start:end] for start, end in pairwise(sorted({0, *cuts}))]


def _shape(span: Span) -> str:
    return span.text[:30] if span.kind is Kind.NUMBER else SHAPES.get(span.kind, "Xxx")


def _trim(items: Items) -> Segment:
    """Set aside what stands before the first word and after the final punctuation."""
    if not any(isinstance(item, str) and item.isalpha() for item in items):
        return Segment(merged(items), [], [])
    start = next(i for i, item in enumerate(items) if _is_word(item) or item in ("¿", "¡"))
    last = next(i for i in reversed(range(len(items))) if _is_word(items[i]))
    inner_pairs = []
    if not QUOTES.isdisjoint(items):
        items, quotations = _with_stray_quotes_marked(items, start, last)
        inner_pairs += quotations
    end = len(items)
    while not _is_word(item := items[end - 1]) and (isinstance(item, Span) or item.isspace()):
        end -= 1
    if not all(isinstance(item, str) for item in items):
        if items[end - 3 : end - 1] == [":", " "] and isinstance(items[end - 1], Span) and end - 3 > start:
            end -= 3  # in `Error: %s`, the value is no part of the sentence
        inner_pairs += [(a, b) for a, b in tag_pairs(items).items() if start < a < end or start < b < end]
    start = min([start, *(opening for opening, _ in inner_pairs)])
    end = max([end, *(closing + 1 for _, closing in inner_pairs)])
    return Segment(merged(items[:start]), merged(items[start:end]), merged(items[end:]))


def tag_pairs(items: Items) -> dict[int, int]:
    """Maps each opening tag's place to its closing tag's, where both are among the items."""
    pairs, opened = {}, []
    for index, item in enumerate(items):
        if isinstance(item, Span) and item.kind is Kind.OPEN:
            opened.append(index)
        elif isinstance(item, Span) and item.kind is Kind.CLOSE and opened:
            pairs[opened.pop()] = index
    return pairs


def _with_stray_quotes_marked(items: Items, first: int, last: int) -> tuple[Items, list[tuple[int, int]]]:
    """Quotes and brackets around some of a sentence's words are left to the model, and their places returned.

    Those around all of it, and those whose partner is in another sentence, become marks.
    """
    pairs, strays = [], []
    opened: list[tuple[int, str]] = []
    for index, item in enumerate(items):
        if not isinstance(item, str) or item not in QUOTES:
            continue
        follows_word = index > 0 and _is_word(items[index - 1])
        if item in APOSTROPHES and follows_word and index < last and _is_word(items[index + 1]):
            continue
        if opened and item in CLOSING[opened[-1][1]]:
            pairs.append((opened.pop()[0], index))
        elif item in CLOSING and not (follows_word and item in "\"'"):
            opened.append((index, item))
        elif not (item in APOSTROPHES and follows_word and isinstance(items[index - 1], str)):
            strays.append(index)  # the mark in 4', but not the one in boys'
    strays += [index for index, item in opened if item not in APOSTROPHES or index < first]
    inner = [(a, b) for a, b in pairs if first < a < last or first < b < last]
    marks = {*strays, *(index for pair in set(pairs) - set(inner) for index in pair)}
    return [_whole([item], Kind.MARK) if i in marks else item for i, item in enumerate(items)], inner


def _is_word(item: str | Span) -> bool:
    return item.is_word if isinstance(item, Span) else unicodedata.category(item)[0] in "LMN"


def is_unspaced(language: str) -> bool:
    return base_language(language) in CHINESE | {"ja"}


def _is_wide(piece: str | Span) -> bool:
    return isinstance(piece, str) and unicodedata.east_asian_width(piece[-1]) in "WF"
