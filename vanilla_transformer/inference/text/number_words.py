"""Numbers in words. A model may well turn forty-seven into twenty-seven, so such a number becomes digits."""

from typing import NamedTuple

import regex
from text_to_num import alpha2digit, find_numbers

from ...data.languages import base_language
from ...documents.spans import Kind, Pieces, Span
from ..text_model import TextModel

TOKEN = regex.compile(r"(\p{L}+(?:-\p{L}+)*)")


class Number(NamedTuple):
    start: int  # in its text
    end: int
    digits: str


def with_lost_numbers_in_digits(source: Pieces, output: str, model: TextModel) -> Pieces:
    """The source, with a span of digits for each number in words that the model's output may have changed."""
    source_language, target_language = map(base_language, model.direction)

    def is_kept(words: str, digits: str) -> bool:
        if (written := _numbers(output, target_language)) is None:
            return model.vocabulary.knows(words.lower())  # so the corpus had it often
        return any(number.digits == digits for number in written)

    pieces: Pieces = []
    for piece in source:
        if isinstance(piece, Span):
            pieces.append(piece)
            continue
        position = 0
        for start, end, digits in _numbers(piece, source_language) or []:
            if not is_kept(piece[start:end], digits):
                pieces += filter(None, [piece[position:start], Span(digits, Kind.NUMBER)])
                position = end
        pieces += filter(None, [piece[position:]])
    return pieces


class _Token(str):
    """What text2num reads."""

    def text(self) -> str:
        return str(self)

    def nt_separated(self, previous: "_Token") -> bool:
        return False

    def not_a_number_part(self) -> bool:
        return False


def _numbers(text: str, language: str | None) -> list[Number] | None:
    """The whole numbers from 13 on that are made of several parts. None if text2num lacks the language.

    Round numbers are often loose, as in "hundreds of people". Two in a row are a time or a year.
    """
    try:
        if alpha2digit(text, language or "", 12) == text:
            return []
    except ValueError:
        return None
    tokens = TOKEN.split(text)
    found = find_numbers([*map(_Token, tokens)], language, 0)
    edges = {x.start - 1 for x in found} & {x.end for x in found}  # the tokens between two numbers
    joined = {place for place in edges if tokens[place].isspace()}
    return [
        Number(len("".join(tokens[: x.start])), len("".join(tokens[: x.end])), x.text)
        for x in found
        if x.text.isdecimal() and x.value > 12 and len(x.text.strip("0")) > 1
        if not {x.start - 1, x.end} & joined
    ]
