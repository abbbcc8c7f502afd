"""Numbers in words. A model may well turn forty-seven into twenty-seven, so they are compared by value."""

from itertools import accumulate
from typing import NamedTuple

import regex
from text_to_num import alpha2digit, find_numbers, text2num

from ...data.languages import base_language
from ..text.segments import merged
from ..text.spans import Kind, Pieces, Span, as_items
from .numbers import in_digits
from .text_model import TextModel

SMALL = 12  # Numbers up to this are common words, and several have other meanings.
WORD = regex.compile(r"(\p{L}+(?:-\p{L}+)*)")
# The fewest and the most letters of a number that starts a compound, such as "forty-seven-year-old"
SHORTEST_START, LONGEST_START = 5, 30
LONG_WORD = regex.compile(r"[\p{L}-]{12}")
GOES_ON = regex.compile(r"-?\p{L}")
SPAN = "\ufffc"  # stands for a span, in the text that is searched
BESIDE_SPAN = regex.compile(f"(?<={SPAN} ?)| ?{SPAN}")


class Number(NamedTuple):
    start: int
    end: int
    words: str
    value: float
    is_plain: bool  # it is whole, and no part of a longer number or word, so digits can take its place
    is_loose: bool  # such as "hundreds", but not the word in "2 million"


def lost_numbers(source: Pieces, output: str, model: TextModel) -> list[Number]:
    """The source's numbers in words that the output may lack. Their places are among `as_items(source)`."""
    source_language, target_language = map(base_language, model.direction)
    prose = "".join(x if isinstance(x, str) else SPAN * x.is_word for x in source)
    if not (numbers := [x for x in _numbers(prose, source_language) or [] if not x.is_loose]):
        return []
    if (written := _numbers(output, target_language)) is None:  # trust what the corpus had often
        numbers = [x for x in numbers if not any(map(model.vocabulary.knows, (x.words, x.words.lower())))]
    else:
        values = {each.value for each in written}
        numbers = [x for x in numbers if x.value not in values]
    places = [i for i, item in enumerate(as_items(source)) if isinstance(item, str) or item.is_word]
    lost = []
    for number in numbers:
        start, end = places[number.start], places[number.end - 1] + 1
        has_tag = end - start != len(number.words)
        lost.append(number._replace(start=start, end=end, is_plain=number.is_plain and not has_tag))
    return lost


def with_digits(source: Pieces, numbers: list[Number], language: str) -> Pieces:
    """With a span of digits for each of these numbers that is plain."""
    if not any(number.is_plain for number in numbers):
        return source
    items = as_items(source)
    for number in reversed(numbers):
        if number.is_plain:
            digits = Span(in_digits(int(number.value), language), Kind.NUMBER, number.words)
            items[number.start : number.end] = [digits]
    return merged(items)


class _Token(str):
    """What text2num reads."""

    def text(self) -> str:
        return str(self)

    def nt_separated(self, previous: "_Token") -> bool:
        return False

    def not_a_number_part(self) -> bool:
        return False


def _numbers(text: str, language: str | None) -> list[Number] | None:
    """None if text2num lacks the language."""
    try:
        if alpha2digit(text, language or "", SMALL) == text and not LONG_WORD.search(text):
            return []
    except ValueError:
        return None
    tokens = [part for token in WORD.split(text) for part in _with_number_apart(token, language)]
    starts = [0, *accumulate(map(len, tokens))]
    found = find_numbers([*map(_Token, tokens)], language, 0)
    # Two numbers with only a space between them may be a time or a year, as "seven fifteen" is.
    gaps = {x.end for x in found if tokens[x.end : x.end + 1] == [" "]} & {x.start - 1 for x in found}
    numbers = []
    for each in (x for x in found if x.value > SMALL):
        start, end = starts[each.start], starts[each.end]
        is_beside_span = BESIDE_SPAN.match(text, start) or BESIDE_SPAN.match(text, end)
        is_part = is_beside_span or {each.start - 1, each.end} & gaps or GOES_ON.match(text, end)
        is_plain = each.text.isdecimal() and not is_part
        is_loose = each.end - each.start == 1 and _is_power_of_ten(each.value) and not is_beside_span
        numbers.append(Number(start, end, text[start:end], each.value, is_plain, is_loose))
    return numbers


def _with_number_apart(token: str, language: str | None) -> list[str]:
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
