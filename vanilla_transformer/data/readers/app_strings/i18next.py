"""i18next's JSON, and others like it: objects and arrays whose strings are the messages."""

import json
import re
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from ....errors import UserError
from ....runtime.lines import is_unicode
from .entry import CATEGORIES, Form, Item, Value, space_before

TOKEN = re.compile(r'(?P<string>"(?:[^"\\]++|\\.)*+")(?P<colon>\s*+:)?|[\[\]{},]')
PLURAL_KEY = re.compile(rf"(?s)(.*_)({'|'.join(CATEGORIES)})")
ANY_TOKEN = re.compile(rf"{TOKEN.pattern}|[\w.+-]++")  # numbers and literals too
MAX_DEPTH = 50


def parse(text: str, path: Path) -> Iterator[Value]:
    _check(text, path)
    escape = partial(_escape, only_ascii=text.isascii() and "\\u" in text)
    keys: list[str | int] = []  # the way to the current value
    key = None  # the token of the last of those
    for token in TOKEN.finditer(text):
        if token[0] in ("{", "["):
            keys.append("" if token[0] == "{" else 0)
        elif token[0] in ("}", "]"):
            keys.pop()
        elif token[0] == ",":
            keys[-1] = keys[-1] + 1 if isinstance(keys[-1], int) else ""
        elif token["colon"]:
            key, keys[-1] = token, json.loads(token["string"], strict=False)
        elif not any(str(each).startswith(("$", "@")) for each in keys):  # such as $schema and @metadata
            name, value = ".".join(str(each)[-200:] for each in keys), json.loads(token[0], strict=False)
            if not is_unicode(value):
                line = text.count("\n", 0, token.start()) + 1
                raise UserError(f"{path}, line {line}: found half a character (a lone surrogate).")
            form = _form(text, name, key, token) if key and isinstance(keys[-1], str) else None
            yield Value(name, token.start() + 1, token.end() - 1, [value], escape, form, may_be_printf=False)
        if len(keys) > MAX_DEPTH:
            raise UserError(f"{path} is nested more than {MAX_DEPTH} deep.")


def outline(text: str, path: Path) -> Item:
    """`text` has passed `parse`."""
    opened = [Item("", 0)]  # the last is the group that is being read
    key = None
    for token in ANY_TOKEN.finditer(text):
        if token["colon"]:
            key = token
        elif token[0] in ("}", "]"):
            group = opened.pop()
            group.end, group.is_empty = token.end(), not group.children
            group.last = token.start() - len(space_before(text, token.start()))
        elif token[0] != ",":
            siblings = opened[-1].children
            name = json.loads(key["string"], strict=False) if key else len(siblings)
            item = Item(name, (key or token).start(), token.end(), token[0] in ('""', "null"))
            siblings.append(item)
            key = None
            if token[0] in ("{", "["):
                item.is_group, item.separator = True, ","
                opened.append(item)
    return opened[0].children[0]


def _check(text: str, path: Path) -> None:
    try:
        content = json.loads(text.removeprefix("\ufeff"), parse_int=str, strict=False)
    except json.JSONDecodeError as error:
        raise UserError(f"{path}, line {error.lineno}: this is not valid JSON: {error.msg}.") from None
    except RecursionError:
        raise UserError(f"{path} is nested more than {MAX_DEPTH} deep.") from None
    if not isinstance(content, dict):
        raise UserError(f"{path} is JSON, but not an app's strings, which are one object of keys and texts.")


def _form(text: str, name: str, key: re.Match[str], value: re.Match[str]) -> Form | None:
    if not (found := PLURAL_KEY.fullmatch(key["string"][:-1])):
        return None
    colon, space = text[key.end("string") : value.start()], space_before(text, key.start())

    def write(category: str, spelt: str) -> str:
        return f'{found[1]}{category}"{colon}"{spelt}",{space}'

    return Form(name.removesuffix(found[2]), found[2], key.start(), write, found[1].endswith("_ordinal_"))


def _escape(text: str, only_ascii: bool) -> str:
    return json.dumps(text, ensure_ascii=only_ascii)[1:-1]
