"""Numbers get the separators of the target language: English 1,500.5 is German 1.500,5."""

from dataclasses import replace
from functools import cache

import regex

from ...data.directions import Direction
from ...documents.spans import Kind, Pieces, Span

NUMERAL = regex.compile(r"[.,]?\d+(?:[.,'’ \xa0\u202f]\d+)*")
# A bare 3.11 may be a label and no quantity: Python 3.11, section 3.11, 3.11 Results, 3.11 pm.
MAY_BE_LABEL = regex.compile(r"\d+\.\d\d?(?:[-–]\d+\.\d\d?)?(?:[ap]m|\+)?")
BEFORE_LABEL = regex.compile(
    r"(?r)(?:\b\p{Lu}\w*|\b(?i:v|ver|version|release|section|chapter|clause|figure|fig|table|step)s?\.?|§)\s*\Z"
)
AFTER_QUANTITY = regex.compile(r"[ -](?![ap]\.?m\b)\p{Ll}")


def localised_numbers(pieces: Pieces, direction: Direction) -> dict[Span, Span]:
    """For each of a protected text's numbers that the target language writes otherwise, its new span."""
    changes = {}
    for before, piece, after in zip(["", *pieces], pieces, [*pieces[1:], ""], strict=False):
        if isinstance(piece, str) or piece.kind is not Kind.NUMBER or piece.is_markup:
            continue
        before, after = (x if isinstance(x, str) else "" for x in (before, after))
        is_quantity = not MAY_BE_LABEL.fullmatch(piece.text) or (
            AFTER_QUANTITY.match(after) and not BEFORE_LABEL.search(before[-40:])
        )
        if is_quantity and (text := localised(piece.text, direction)) != piece.text:
            changes[piece] = replace(piece, text=text)
    return changes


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
    """The language's separator of thousands and its decimal point, from Unicode's CLDR."""
    from babel import Locale, UnknownLocaleError, numbers

    try:
        locale = Locale.parse(language.replace("-", "_"))
    except (ValueError, UnknownLocaleError):
        return None
    return numbers.get_group_symbol(locale), numbers.get_decimal_symbol(locale)
