"""Numbers, in digits and in words.

A number in digits is a span, and gets the separators of the target language: English 1,500.5 is German
1.500,5. A number in words is language, but a model may well turn forty-seven into twenty-seven. So it becomes
digits before the search, unless the model has one token for it. Those that stay words are compared by value
with the translation's.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import cache
from itertools import accumulate, pairwise
from typing import NamedTuple

import regex
from text_to_num import alpha2digit, find_numbers, text2num

from ...data.directions import Direction
from ...data.languages import base_language
from ..text.icu import find_locale
from ..text.segments import merged
from ..text.spans import Kind, Pieces, Span, as_items
from .sentence import Sentence
from .text_model import TextModel

NUMERAL = regex.compile(r"[.,]?\d+(?:[.,'’ \xa0\u202f]\d+)*")
# A bare 3.11 may be a version, a section or a time. Only a unit after it shows that it is a quantity.
MAY_BE_LABEL = regex.compile(r"\d+\.\d\d?(?:[-–]\d+\.\d\d?)?(?:[ap]m|\+)?")
SYMBOL = regex.compile(r"(?!pm)[^aeiou]+")  # km, but not "in" for inches or "pm" for picometres
NEXT_WORD = regex.compile(r"[ \xa0-](\p{L}+)")
# A symbol has no vowel. Other single letters, such as k and w, are words in Slavic languages.
NEXT_SYMBOL = regex.compile(r"[ \xa0]((?i:[b-df-hj-np-tv-xz]{2,4})|[ghlLmst])(?![\w'’-])")
S_IS_A_WORD = {"bs", "cs", "dsb", "hr", "hsb", "hu", "sk", "sl", "sr"}

SMALL = 12  # Numbers up to this are common words, and several have other meanings.
LARGE = 1_000_000  # From here on, words are easier to read than digits.
NEARBY = 6  # words and the spaces between them
HYPHENATED_WORD = regex.compile(r"(\p{L}+(?:-\p{L}+)*)")
# The fewest and the most letters of a number that starts a compound, such as "forty-seven-year-old"
SHORTEST_START, LONGEST_START = 5, 30
LONG_WORD = regex.compile(r"[\p{L}-]{12}")
GOES_ON = regex.compile(r"-?\p{L}")
SPAN = "\ufffc"  # stands for a span, in the text that is searched
BESIDE_SPAN = regex.compile(f"(?<={SPAN} ?)| ?{SPAN}")


class SpeltNumber(NamedTuple):
    start: int
    end: int
    words: str
    value: float
    is_plain: bool  # it is whole, and no part of a range or a longer word, so digits can take its place
    is_vague: bool  # such as "hundreds", but not the word in "2 million"


def localised_numbers(pieces: Pieces, direction: Direction) -> dict[Span, Span]:
    """A new span for each of the text's numbers that the target language writes with other separators."""
    changes = {}
    for piece, after in zip(pieces, [*pieces[1:], ""], strict=False):
        if isinstance(piece, str) or piece.kind is not Kind.NUMBER or piece.is_markup:
            continue
        if (text := localised(piece.text, direction)) == piece.text:
            continue
        word = NEXT_WORD.match(after) if isinstance(after, str) else None
        if not MAY_BE_LABEL.fullmatch(piece.text) or (word and _stem(word[1]) in _units(direction.source)):
            changes[piece] = replace(piece, text=text)
    return changes


def with_units_joined(pieces: Pieces, language: str, knows: Callable[[str], bool]) -> Pieces:
    """A unit's symbol joins its number's span, as in `3 ml`, unless it is a word that the model `knows`."""
    result = list(pieces)
    for place, (piece, after) in enumerate(pairwise(pieces)):
        if isinstance(piece, str) or piece.kind is not Kind.NUMBER or piece.is_markup:
            continue
        unit = NEXT_SYMBOL.match(after) if isinstance(after, str) else None
        if not unit or (unit[1] == "s" and base_language(language) in S_IS_A_WORD):
            continue
        if not knows(unit[1]) and (len(unit[1]) == 1 or _stem(unit[1]) in _units(language)):
            joined = Span(piece.text + unit[0], Kind.NUMBER, parts=(piece, unit[0]))
            result[place : place + 2] = [joined, unit.string[unit.end() :]]
    return [piece for piece in result if piece]


def localised(number: str, direction: Direction) -> str:
    """The number with the target's separators. A date or a version is no number, and is left as it is."""
    if not regex.search(r"[.,'’]\d", number):
        return number
    source, target = map(_separators, direction)
    if not (source and target) or source == target:
        return number
    group, point = map(regex.escape, source)
    whole = rf"\d*|[1-9]\d{{0,2}}(?:(?:{group}|\s)\d{{2,3}})*(?:{group}|\s)\d{{3}}"
    if not all(regex.fullmatch(rf"(?:{whole})(?:{point}\d+)?", x) for x in NUMERAL.findall(number)):
        return number
    table = str.maketrans(dict(zip(source, target, strict=True)))
    return NUMERAL.sub(lambda numeral: numeral[0].translate(table), number)


def with_digits(pieces: Pieces, model: TextModel) -> Pieces:
    """With a span of digits for each plain number in words that the model has no token for."""
    numbers = _spelt_numbers(_prose(pieces), model.direction.source) or []
    if not (numbers := [x for x in numbers if x.is_plain and not (x.is_vague or _is_known(x, model))]):
        return pieces
    items = as_items(pieces)
    places = [i for i, item in enumerate(items) if isinstance(item, str) or item.is_word]
    separator, _ = _separators(model.direction.target) or ("", "")
    for number in reversed(numbers):
        start, end = places[number.start], places[number.end - 1] + 1
        if end - start == len(number.words):  # it holds no tag
            # A number of four digits may be a year, and so has no separator.
            digits = f"{int(number.value):,}".replace(",", separator if number.value > 9999 else "")
            items[start:end] = [Span(digits, Kind.NUMBER, number.words)]
    return merged(items)


def changed_numbers(sentence: Sentence, model: TextModel) -> tuple[list[str], list[str]]:
    """The source's numbers in words that the output may lack, and the digits that the output has added."""
    pieces = [x for word in sentence.target for x in (word.space, word.piece)] or [sentence.output]
    output = _prose(pieces)
    read = _spelt_numbers(_prose(sentence.protected), model.direction.source) or []
    digits = {x: float(x) for x in regex.findall(r"\d+", output)}
    if lost := [x for x in read if not x.is_vague and x.value not in digits.values()]:
        written = _spelt_numbers(output, model.direction.target)
        if written is None:  # it cannot be compared, so trust what the corpus had often
            lost = [x for x in lost if not _is_known(x, model)]
        else:
            lost = [x for x in lost if all(x.value != other.value for other in written)]
    return [x.words for x in lost], [x for x in digits if all(digits[x] != other.value for other in read)]


def _is_known(number: SpeltNumber, model: TextModel) -> bool:
    return model.knows(number.words) or model.knows(number.words.lower())


def _prose(pieces: Pieces) -> str:
    return "".join(x if isinstance(x, str) else SPAN * x.is_word for x in pieces)


class _Token(str):
    """What text2num reads."""

    def text(self) -> str:
        return str(self)

    def nt_separated(self, previous: "_Token") -> bool:
        return False

    def not_a_number_part(self) -> bool:
        return False


def _spelt_numbers(text: str, language: str) -> list[SpeltNumber] | None:
    """The numbers in words that are over `SMALL`. None if text2num lacks the language."""
    language = base_language(language)
    try:
        if alpha2digit(text, language, SMALL) == text and not LONG_WORD.search(text):
            return []
    except ValueError:
        return None
    tokens = [part for token in HYPHENATED_WORD.split(text) for part in _with_number_apart(token, language)]
    starts = [0, *accumulate(map(len, tokens))]
    found = find_numbers([*map(_Token, tokens)], language, 0)
    numbers = []
    for each in (x for x in found if x.value > SMALL):
        start, end = starts[each.start], starts[each.end]
        is_beside_span = BESIDE_SPAN.match(text, start) or BESIDE_SPAN.match(text, end)
        # Near another number, it may share a word with that one, as in "two or three thousand", or be a time.
        near = range(each.start - NEARBY, each.end + NEARBY)
        others = [x for x in found if x is not each and (x.end - 1 in near or x.start in near)]
        has_neighbour = bool(others) or SPAN in "".join(tokens[max(near.start, 0) : near.stop])
        follows_article = _starts_with_hundred(tokens[each.start : each.end], language)
        is_part = has_neighbour or follows_article or GOES_ON.match(text, end)
        is_plain = each.text.isdecimal() and each.value < LARGE and not is_part
        is_vague = each.end - each.start == 1 and _is_power_of_ten(each.value) and not is_beside_span
        numbers.append(SpeltNumber(start, end, text[start:end], each.value, is_plain, is_vague))
    return numbers


def _starts_with_hundred(tokens: list[str], language: str) -> bool:
    """Whether the first of several words is 100 or more by itself, as in "a hundred and ten"."""
    return len(tokens) > 1 and any(x.value >= 100 for x in find_numbers([_Token(tokens[0])], language, 0))


def _with_number_apart(token: str, language: str) -> list[str]:
    """A compound that starts with a number is cut after it."""
    if not LONG_WORD.match(token) or alpha2digit(token, language, 0) != token:
        return [token]
    for end in range(min(len(token) - 1, LONGEST_START), SHORTEST_START - 1, -1):
        try:
            value = text2num(token[:end], language)
        except ValueError:
            continue
        if token[end - 1] != "-":
            return [token] if _is_power_of_ten(value) else [token[:end], token[end:]]  # not millionaire
    return [token]


def _is_power_of_ten(value: float) -> bool:
    return f"{value:f}".strip("0.") == "1"


@cache
def _separators(language: str) -> tuple[str, str] | None:
    """The language's separator of thousands and its decimal point."""
    symbols = locale.number_symbols["latn"] if (locale := find_locale(language)) else None
    return (symbols["group"], symbols["decimal"]) if symbols else None


@cache
def _units(language: str) -> set[str]:
    """The language's words for measures, currencies and millions, and the symbols that spell no word."""
    if not (locale := find_locale(language)):
        return set()
    units = locale.unit_display_names.values()
    names = [unit.get("long", "") for unit in units] + [x.split()[-1] for x in locale.currencies.values()]
    large = locale.compact_decimal_formats.get("long", {}).get("other", {})
    names += [x.pattern.strip("0 ") for x in large.values()]
    names += filter(SYMBOL.fullmatch, [unit.get("short", "") for unit in units])
    return {*map(_stem, names)}


def _stem(word: str) -> str:
    return word.lower().removesuffix("s")
