"""What the three formats have in common."""

from bisect import bisect_right
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

CATEGORIES = ("zero", "one", "two", "few", "many", "other")  # CLDR's names for the forms of a plural


class Inset(NamedTuple):
    """Markup inside a string, as the file spells it."""

    source: str
    text: str | None = None  # what it shows, if it is no mere tag


class Form(NamedTuple):
    """Says that a string is one form of a plural, and how to write another form like it."""

    group: str
    category: str
    start: int  # where the whole item starts
    write: Callable[[str, str], str]  # given a category and a spelt value, an item to insert at `start`
    is_ordinal: bool = False


@dataclass
class Value:
    """One of the file's strings, and how to spell a translation in its place."""

    key: str
    start: int  # where it starts in the file's text
    end: int
    parts: list[str | Inset]  # text is unescaped
    escape: Callable[[str], str]
    form: Form | None = None
    may_be_printf: bool = True
    finish: Callable[[str], str] = str  # applied to a whole value, once its text is escaped


@dataclass
class Item:
    """A key with its value, or a group of such, as the file spells it. The whole file is a group."""

    key: str | int  # in a list, its position
    start: int
    end: int = 0
    is_empty: bool = False
    is_group: bool = False
    children: list["Item"] = field(default_factory=list)
    last: int = 0  # in a group, where another child would go
    separator: str = ""  # what stands between its children


def line_numbers(text: str) -> Callable[[int], int]:
    """A function from a place in the text to its line."""
    starts = [0, *(index + 1 for index, character in enumerate(text) if character == "\n")]
    return lambda place: bisect_right(starts, place)


def space_before(text: str, place: int) -> str:
    start = place
    while start and text[start - 1].isspace():
        start -= 1
    return text[start:place]
