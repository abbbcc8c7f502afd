"""Apple's .strings: `"key" = "value";`, with comments as in C."""

import re
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from ....errors import UserError
from .entry import Item, Value

SKIPPED = r"(?:[\s\ufeff]++|//[^\n]*+|/\*.*?\*/)*+"
STRING = r'"(?:[^"\\]++|\\.)*+"|[\w$:./-]++'
SPACE = re.compile(SKIPPED, re.DOTALL)
ENTRY = re.compile(rf"(?P<key>{STRING}){SKIPPED}(?:={SKIPPED}(?P<value>{STRING}){SKIPPED})?;", re.DOTALL)
ESCAPE = re.compile(r"(?s)\\(?:[Uu]([\da-fA-F]{1,4})|([0-7]{1,3})|(.))")
CONTROLS = dict(zip("abfnrtv", "\a\b\f\n\r\t\v", strict=True))
ESCAPES = str.maketrans({x: f"\\{letter}" for letter, x in (CONTROLS | {'"': '"', "\\": "\\"}).items()})


def outline(text: str, path: Path) -> Item:
    items = [Item(key, *x.span(), is_empty=x["value"] == '""') for key, x in _entries(text, path)]
    return Item("", 0, len(text), is_group=True, children=items, last=len(text.rstrip()))


def _entries(text: str, path: Path) -> Iterator[tuple[str, re.Match[str]]]:
    position = 0
    while (position := SPACE.match(text, position).end()) < len(text):  # type: ignore[union-attr]
        if not (entry := ENTRY.match(text, position)):
            line = text.count("\n", 0, position) + 1
            raise UserError(f'{path}, line {line}: expected "key" = "value"; with its quotes and semicolon.')
        position = entry.end()
        yield _unescape(entry["key"].removeprefix('"').removesuffix('"')), entry


def parse(text: str, path: Path) -> Iterator[Value]:
    for key, entry in _entries(text, path):
        if not entry["value"]:  # `"key";` is short for `"key" = "key";`
            finish = partial(_in_quotes, unchanged=_escape(key), short="", before=" = ")
            yield Value(key, entry.end("key"), entry.end("key"), [key], _escape, finish=finish)
        elif not (word := entry["value"]).startswith('"'):
            finish = partial(_in_quotes, unchanged=word, short=word, before="")
            yield Value(key, *entry.span("value"), [word], _escape, finish=finish)
        else:
            start, end = entry.span("value")
            value = _unescape(entry["value"][1:-1])
            yield Value(key, start + 1, end - 1, [value], _escape)


def _in_quotes(value: str, unchanged: str, short: str, before: str) -> str:
    """For a value that the file gives without quotes, or not at all. It stays `short` unless it changes."""
    return short if value == unchanged else f'{before}"{value}"'


def _unescape(spelt: str) -> str:
    def character(found: re.Match[str]) -> str:
        return CONTROLS.get(found[3], found[3]) or chr(int(found[1], 16) if found[1] else int(found[2], 8))

    return ESCAPE.sub(character, spelt).encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def _escape(text: str) -> str:
    return text.translate(ESCAPES)
