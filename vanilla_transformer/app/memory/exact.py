"""Exact matches: the same text, or the same apart from its numbers and protected spans.

Two texts have the same `pattern` if they are equal once each span is replaced by its role. Their spans then
pair up in order, and `reuse` puts the query's spans where the approved target has the stored source's.
"""

import unicodedata
from collections import Counter

import regex

from ..text.prose import UNSPACED
from ..text.segments import merged, split_line
from ..text.spans import POSITIONAL, Kind, Pieces, Span, as_items, as_text, protect

FIGURE = regex.compile(r"\d+(?:[.,'’\s]\d+)*")  # a number without its sign, currency or unit
LINE_BREAK = regex.compile(r"[\n\v\f\r\x1c-\x1e\x85\u2028\u2029]+")
GAP = regex.compile(rf"(?V1)[ [{UNSPACED}--\p{{M}}]]")  # a line may break at a space, or before one of these
LENGTH_TOLERANCE = 1.6  # a sentence's share of its paragraph may differ so many times between the sides
QUOTES = str.maketrans("‘’‚“”„«»", 3 * "'" + 5 * '"')

Replacements = dict[int, Pieces]  # what replaces the piece at each place of the target


def normalised(text: str) -> str:
    """Equal for texts that differ only in spacing, in the shape of quotes, or in how a letter is encoded."""
    return " ".join(unicodedata.normalize("NFC", text).translate(QUOTES).replace("''", "'").split())


def pattern(pieces: Pieces) -> str:
    """The normalised text, with only its role in the place of each span."""
    return normalised("".join(piece if isinstance(piece, str) else _role(piece) for piece in pieces))


def reuse(query: Pieces, source: str, target: str) -> Pieces | None:
    """The approved target, with the query's spans in place of the stored source's, and its line breaks.

    None if that cannot be done for certain, as when a number that differs was translated as a word.
    """
    translation = _with_spans_replaced(query, source, target)
    return translation and _wrapped(translation, query)


def _with_spans_replaced(query: Pieces, source: str, target: str) -> Pieces | None:
    """What is not prose in the target stays a span, so that no format takes it for the model's own text."""
    stored = protect([source.strip()])
    is_same_text = normalised(as_text(stored)) == normalised(as_text(query))
    if is_same_text:  # a format may have cut the text into other spans
        stored = query
    if pattern(stored) != pattern(query) or len(_spans(stored)) != len(_spans(query)):
        return None
    if has_stale_figure(as_text(query), source, target):
        return None
    counterparts: dict[str, list[Span]] = {}  # the query's spans, by the text of the stored ones
    for old, new in zip(_spans(stored), _spans(query), strict=True):
        counterparts.setdefault(old.text, []).append(new)
    approved = _cut_like(_spans(stored), target.strip())
    # A text that has line breaks of its own, and not as markup, may have any number in its translation.
    has_lines = any(LINE_BREAK.search(x.text) and not x.is_markup for x in _spans(query))
    replacements: Replacements = {}
    for text, spans in counterparts.items():
        if any(span.text != text or span.is_markup for span in spans):
            if not (found := _replacements(text, spans, approved, list(counterparts))):
                return None
            replacements |= found
    result: Pieces = []
    for place, piece in enumerate(approved):
        text = as_text([piece]) if has_lines else LINE_BREAK.sub(" ", as_text([piece]))
        result += replacements.get(place) or [
            Span(text, Kind.NAME) if text.strip() and isinstance(piece, Span) else text
        ]
    is_same = all(span.text == text for text, spans in counterparts.items() for span in spans)
    return merged(result) if is_same or _positional(result) == _positional(query) else None


def _cut_like(stored: list[Span], target: str) -> Pieces:
    """The target's pieces. The source's spans are found even where they touch others, as in `%d/%d`."""
    pieces = protect([target], verbatim=True)
    missing = Counter(x.text for x in stored if x.kind is not Kind.NUMBER)
    if not (missing := missing - Counter(x.text for x in _spans(pieces))):
        return pieces
    whole = r"(?!(?<=\w)\w)(\L<texts>)(?!(?<=\w)\d)"  # not A4 in A40
    parts = regex.split(whole, target, texts=[*missing])
    return protect([Span(x, Kind.NAME) if i % 2 else x for i, x in enumerate(parts)], verbatim=True)


def sentence_pairs(source: str, target: str, languages: tuple[str, str]) -> list[tuple[str, str]]:
    """The sentences of an entry that has several, if its sides agree in their count, lengths and figures."""
    sources = _sentences(source, languages[0])
    targets = _sentences(target, languages[1]) if len(sources) > 1 else []
    if len(sources) != len(targets):
        return []
    for first, second in zip(sources, targets, strict=True):
        ratio = (len(first) / len(source)) / (len(second) / len(target))
        if max(ratio, 1 / ratio) > LENGTH_TOLERANCE or sorted(_digits(first)) != sorted(_digits(second)):
            return []
    return list(zip(sources, targets, strict=True))


def has_stale_figure(text: str, source: str, target: str) -> bool:
    """Whether the text changes a figure of the source, while the target has one that may be derived from it.

    `Run 5 miles` may have been translated with `(8 km)`, which is wrong for `Run 20 miles`.
    """
    figures = _digits(source)
    return not set(_digits(target)) <= set(figures) and _digits(text) != figures


def _replacements(text: str, spans: list[Span], approved: Pieces, stored: list[str]) -> Replacements | None:
    """Where the target has a stored span, and what goes there. `stored` has the texts of all such spans."""
    if len({span.text for span in spans}) > 1:  # nothing says which of them goes where
        return None
    found = {place: piece for place, piece in enumerate(approved) if isinstance(piece, Span)}
    places = [place for place, piece in found.items() if piece.text == text]
    if len(places) == len(spans):
        return {place: [span] for place, span in zip(places, spans, strict=True)}
    # A number may be written in the target's way: $1,500 as 1.500 $. Then only its figure is replaced.
    new, figure = spans[0], FIGURE.search(spans[0].text)
    if new.kind is not Kind.NUMBER or not figure or FIGURE.sub("", new.text, 1) != FIGURE.sub("", text, 1):
        return None
    places = [
        x for x, piece in found.items() if piece.kind is Kind.NUMBER and _digits(piece.text) == _digits(text)
    ]
    if len(places) != len(spans) or sum(_digits(other) == _digits(text) for other in stored) > 1:
        return None
    around = {place: FIGURE.split(found[place].text, 1) for place in places}
    return {place: [before, Span(figure[0], Kind.NUMBER), after] for place, (before, after) in around.items()}


def _wrapped(translation: Pieces, query: Pieces) -> Pieces | None:
    """With the query's soft line breaks, as between two subtitle cues, at about the same places."""
    items, length = as_items(translation), len(as_items(query))
    for position, item in enumerate(as_items(query)):
        if isinstance(item, Span) and _is_soft_break(item):
            gaps = [i for i, x in enumerate(items) if isinstance(x, str) and i and GAP.match(x)]
            if not gaps:
                return None
            _, gap = min((abs(i - len(items) * position / length), i) for i in gaps)
            items[gap : gap + (items[gap] == " ")] = [item]
    return merged(items)


def _is_soft_break(span: Span) -> bool:
    return span.kind is Kind.MARK and span.text.isspace()


def _role(span: Span) -> str:
    if not _is_significant(span):
        return " "
    return "\0word\0" if span.is_word else f"\0{span.kind.name}\0"


def _is_significant(span: Span) -> bool:
    """A tab or a soft line break is only spacing, but a hard one has its own place in the translation."""
    return bool(span.text.strip() or (LINE_BREAK.search(span.text) and not _is_soft_break(span)))


def _spans(pieces: Pieces) -> list[Span]:
    return [piece for piece in pieces if isinstance(piece, Span) and _is_significant(piece)]


def _positional(pieces: Pieces) -> list[str]:
    """The placeholders that a program fills in by their order, such as `%s`."""
    return [
        x
        for span in _spans(pieces)
        for x in ([span.text] if span.keeps_order else POSITIONAL.findall(span.text))
    ]


def _digits(text: str) -> list[str]:
    return ["".join(filter(str.isdigit, figure)) for figure in FIGURE.findall(text)]


def _sentences(text: str, language: str) -> list[str]:
    return [x.strip() for line in LINE_BREAK.split(text) for x in split_line(line, language) if x.strip()]
