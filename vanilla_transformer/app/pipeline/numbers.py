"""Numbers get the separators of the target language: English 1,500.5 is German 1.500,5."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache
from itertools import pairwise
from typing import Any

import regex

from ...data.directions import Direction
from ...data.languages import base_language
from ..text.spans import Kind, Pieces, Span

NUMERAL = regex.compile(r"[.,]?\d+(?:[.,'’ \xa0\u202f]\d+)*")
# A bare 3.11 may be a version, a section or a time. Only a unit after it shows that it is a quantity.
MAY_BE_LABEL = regex.compile(r"\d+\.\d\d?(?:[-–]\d+\.\d\d?)?(?:[ap]m|\+)?")
SYMBOL = regex.compile(r"(?!pm)[^aeiou]+")  # km, but not "in" for inches or "pm" for picometres
NEXT_WORD = regex.compile(r"[ \xa0-](\p{L}+)")
# A symbol has no vowel. Other single letters, such as k and w, are words in Slavic languages.
NEXT_SYMBOL = regex.compile(r"[ \xa0]((?i:[b-df-hj-np-tv-xz]{2,4})|[ghlLmst])(?![\w'’-])")
S_IS_A_WORD = {"bs", "cs", "dsb", "hr", "hsb", "hu", "sk", "sl", "sr"}


def localised_numbers(pieces: Pieces, direction: Direction) -> dict[Span, Span]:
    """For each of a protected text's numbers that the target language writes otherwise, its new span."""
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


def in_digits(value: int, language: str) -> str:
    """A number of four digits may be a year, and so has no separator."""
    separators = _separators(language) if value > 9999 else None
    return f"{value:,}".replace(",", separators[0] if separators else "")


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


@cache
def _separators(language: str) -> tuple[str, str] | None:
    """The language's separator of thousands and its decimal point."""
    symbols = locale.number_symbols["latn"] if (locale := _locale(language)) else None
    return (symbols["group"], symbols["decimal"]) if symbols else None


@cache
def _units(language: str) -> set[str]:
    """The language's words for measures, currencies and millions, and the symbols that spell no word."""
    if not (locale := _locale(language)):
        return set()
    units = locale.unit_display_names.values()
    names = [unit.get("long", "") for unit in units] + [x.split()[-1] for x in locale.currencies.values()]
    large = locale.compact_decimal_formats.get("long", {}).get("other", {})
    names += [x.pattern.strip("0 ") for x in large.values()]
    names += filter(SYMBOL.fullmatch, [unit.get("short", "") for unit in units])
    return {*map(_stem, names)}


def _stem(word: str) -> str:
    return word.lower().removesuffix("s")


@cache
def _locale(language: str) -> Any:
    """What Unicode's CLDR says of a language, or None."""
    from babel import Locale, UnknownLocaleError

    try:
        return Locale.parse(language.replace("-", "_"))
    except (ValueError, UnknownLocaleError):
        return None
