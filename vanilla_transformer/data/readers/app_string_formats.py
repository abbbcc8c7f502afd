"""Parsers for an app's strings: i18next JSON, Apple .strings and Android XML.

Each parser gives a tree of `Item`s, with their positions in the text. Nothing is ever serialised: a writer
replaces a value or inserts an item at those positions, and so keeps the file's layout and comments.
"""

import json
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import NamedTuple
from xml.sax.saxutils import escape

from lxml import etree

from ...errors import UserError
from ...runtime.files import is_unicode

CATEGORIES = ("zero", "one", "two", "few", "many", "other")  # CLDR's names for the forms of a plural
QUOTED = r'"(?:[^"\\]++|\\.)*+"'


class Markup(NamedTuple):
    """A tag or an entity inside a string."""

    source: str
    text: str | None = None  # what the app displays for it; None for a mere tag


class PluralForm(NamedTuple):
    plural: str  # the name that the forms of one plural share
    category: str
    start: int  # where the whole item starts
    write: Callable[[str, str], str]  # given a category and an escaped value, an item to insert at `start`


@dataclass
class Value:
    """A string to translate, and how to write its translation from `start` to `end`."""

    name: str  # its item's
    start: int
    end: int
    parts: list[str | Markup]  # the text is unescaped
    escape: Callable[[str], str]
    finish: Callable[[str], str] = str  # applied to a whole value, once its text is escaped
    may_be_printf: bool = True
    form: PluralForm | None = None


@dataclass
class Item:
    """A key with its value, or a group of items. The whole file is a group."""

    start: int
    end: int
    key: str | int = ""  # in a list, the index
    name: str = ""  # the keys that lead to the item, as in `.menu.open`
    is_empty: bool = False
    value: Value | None = None  # None unless the item is a string to translate
    is_group: bool = False
    children: list["Item"] = field(default_factory=list)
    separator: str = ""  # what stands between two children
    last: int = 0  # where another child would go

    def add(self, key: str | int, start: int, end: int, is_empty: bool) -> "Item":
        name = f"{self.name[-1000:]}.{key}"  # cut, or a long key with many children takes quadratic time
        self.children.append(Item(start, end, key, name, is_empty))
        return self.children[-1]

    def values(self) -> list[Value]:
        return [self.value] if self.value else [value for child in self.children for value in child.values()]


def space_before(text: str, position: int) -> str:
    start = position
    while start and text[start - 1].isspace():
        start -= 1
    return text[start:position]


def _error(path: Path, text: str, position: int, problem: str) -> UserError:
    line = text.count("\n", 0, position) + 1
    return UserError(f"{path}, line {line}: {problem}.")


def _join_surrogates(text: str) -> str:
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


# i18next, and other JSON in which every string is a message, but for those under `$schema` or `@metadata`.

JSON_TOKEN = re.compile(rf"(?:(?P<key>{QUOTED})\s*+:\s*+)?(?P<value>{QUOTED}|[\[\]{{}}]|[\w.+-]++)")
PLURAL_KEY = re.compile(rf'(?s)(?P<stem>.*_)(?P<category>{"|".join(CATEGORIES)})"')
MAX_DEPTH = 50


def parse_json(text: str, path: Path) -> Item:
    """The json module checks the text, but gives no positions. In valid JSON, `JSON_TOKEN` finds those."""
    too_deep = f"{path} is nested more than {MAX_DEPTH} deep."
    try:
        content = json.loads(text.removeprefix("\ufeff"), parse_int=str, strict=False)
    except json.JSONDecodeError as error:
        raise UserError(f"{path}, line {error.lineno}: this is not valid JSON: {error.msg}.") from None
    except RecursionError:
        raise UserError(too_deep) from None
    if not isinstance(content, dict):
        raise UserError(f"{path} is JSON, but not an app's strings, which are one object of keys and texts.")
    tokens, only_ascii = JSON_TOKEN.finditer(text), text.isascii() and "\\u" in text
    root = Item(*next(tokens).span())
    opened = [root]
    for token in tokens:
        group, value = opened[-1], token["value"]
        if value in ("}", "]"):
            group.is_group, group.separator, group.is_empty = True, ",", not group.children
            group.end, group.last = token.end(), token.start() - len(space_before(text, token.start()))
            opened.pop()
            continue
        key = json.loads(token["key"], strict=False) if token["key"] else len(group.children)
        item = group.add(key, *token.span(), is_empty=value in ('""', "null"))
        if value in ("{", "["):
            opened.append(item)
        elif value.startswith('"') and not any(str(x.key).startswith(("$", "@")) for x in (*opened, item)):
            item.value = _json_value(token, item.name, only_ascii, path)
        if len(opened) > MAX_DEPTH:
            raise UserError(too_deep)
    return root


def _json_value(token: re.Match[str], name: str, only_ascii: bool, path: Path) -> Value:
    text, start, string = token.string, token.start("value"), json.loads(token["value"], strict=False)
    if not is_unicode(string):
        raise _error(path, text, start, "found half a character (a lone surrogate)")
    value = Value(name, start + 1, token.end() - 1, [string], partial(_escape_json, only_ascii=only_ascii))
    value.may_be_printf = False
    if key := PLURAL_KEY.fullmatch(token["key"] or ""):
        colon, space = text[token.end("key") : start], space_before(text, token.start())

        def write(category: str, escaped: str) -> str:
            return f'{key["stem"]}{category}"{colon}"{escaped}",{space}'

        value.form = PluralForm(name.removesuffix(key["category"]), key["category"], token.start(), write)
    return value


def _escape_json(text: str, only_ascii: bool) -> str:
    return json.dumps(text, ensure_ascii=only_ascii)[1:-1]


# Apple: `"key" = "value";`, with comments as in C.

SKIPPED = r"(?:[\s\ufeff]++|//[^\n]*+|/\*.*?\*/)*+"
APPLE_STRING = rf"{QUOTED}|[\w$:./-]++"
APPLE_SPACE = re.compile(f"(?s){SKIPPED}")
APPLE_ENTRY = re.compile(rf"(?s)({APPLE_STRING}){SKIPPED}(?:={SKIPPED}({APPLE_STRING}){SKIPPED})?;")
APPLE_ESCAPE = re.compile(r"(?s)\\(?:[Uu]([\da-fA-F]{1,4})|([0-7]{1,3})|(.))")
C_ESCAPES = dict(zip('abfnrtv"\\', '\a\b\f\n\r\t\v"\\', strict=True))
APPLE_ESCAPES = {ord(character): f"\\{letter}" for letter, character in C_ESCAPES.items()}


def parse_apple(text: str, path: Path) -> Item:
    root, position = Item(0, len(text), is_group=True, last=len(text.rstrip())), 0
    while (position := APPLE_SPACE.match(text, position).end()) < len(text):  # type: ignore[union-attr]
        if not (entry := APPLE_ENTRY.match(text, position)):
            raise _error(path, text, position, 'expected "key" = "value"; with its quotes and semicolon')
        item = root.add(_unquote_apple(entry[1]), *entry.span(), is_empty=entry[2] == '""')
        item.value, position = _apple_value(entry, item.name), entry.end()
    return root


def _apple_value(entry: re.Match[str], name: str) -> Value:
    """A word needs no quotes, and `"key";` means `"key" = "key";`. Each stays short unless it changes."""
    source, string = entry[2] or "", _unquote_apple(entry[2] or entry[1])
    start, end = entry.span(2) if source else (entry.end(1), entry.end(1))
    if source.startswith('"'):
        return Value(name, start + 1, end - 1, [string], _escape_apple)

    def finish(new: str) -> str:
        return source if new == _escape_apple(string) else f'"{new}"' if source else f' = "{new}"'

    return Value(name, start, end, [string], _escape_apple, finish)


def _unquote_apple(source: str) -> str:
    def character(found: re.Match[str]) -> str:
        return C_ESCAPES.get(found[3], found[3]) or chr(int(found[1], 16) if found[1] else int(found[2], 8))

    return _join_surrogates(APPLE_ESCAPE.sub(character, source.removeprefix('"').removesuffix('"')))


def _escape_apple(text: str) -> str:
    return text.translate(APPLE_ESCAPES)


# Android: strings, arrays of strings, and plurals.

XML_TOKEN = re.compile(
    r"(?s)<!--.*?-->|<!\[CDATA\[(?P<cdata>.*?)\]\]>|<\?.*?\?>|<!(?:[^<>\"']++|\"[^\"]*+\"|'[^']*+')*+"
    r"|<(?P<slash>/?)(?P<name>[^\s/>]++)(?:[^>\"']++|\"[^\"]*+\"|'[^']*+')*+>|&(?P<reference>[^;\s]++);"
)
ENTITIES = {"lt": "<", "gt": ">", "amp": "&", "quot": '"', "apos": "'"}
SPACES = " \t\r\n"  # those that Android trims, which a no-break space is not
ANDROID_SYNTAX = re.compile(rf'(?s)\\u(?P<code>[\da-fA-F]{{4}})|\\(?P<escaped>.?)|"|[{SPACES}]+')
ANDROID_ESCAPES = {code: f"\\u{code:04x}" for code in (*range(32), 0xFFFE, 0xFFFF)}
ANDROID_ESCAPES |= {ord(x): f"\\{x}" for x in "\\'\""} | {ord("\n"): "\\n", ord("\t"): "\\t"}
RESOURCE_REFERENCE = re.compile(r"\s*[@?][\w:+*./]+\s*")
TAG_IN_CDATA = re.compile(r"<[a-zA-Z][^<>']*>")  # with no apostrophe, which may need quotes around it


def parse_android(text: str, path: Path) -> Item:
    """lxml checks the text, but gives no positions. In well-formed XML, `XML_TOKEN` finds those."""
    parser = etree.XMLParser(encoding="utf-8", resolve_entities=False, no_network=True)
    try:
        resources = etree.fromstring(text.removeprefix("\ufeff").encode(), parser)
    except etree.XMLSyntaxError as error:
        raise UserError(f"{path} is not well-formed XML: {error.msg}.") from None
    if resources.tag != "resources":
        raise UserError(f"{path} is XML, but not Android's strings, whose root is <resources>.")
    positions = dict(zip(resources.iter(etree.Element), _element_positions(text), strict=True))

    def add(group: Item, key: str | int, element: etree._Element, is_string: bool) -> Item:
        first, start, end, last = positions[element]
        inside = text[start:end].rstrip(SPACES)
        item = group.add(key, first, last, is_empty=not inside)
        item.last = start + len(inside)
        if is_string and not RESOURCE_REFERENCE.fullmatch(inside):
            item.value = _android_value(text, item, start, end)
        return item

    root = add(Item(0, 0), "", resources, is_string=False)
    root.name, root.is_group = "", True
    for resource in resources.iterchildren(etree.Element):
        kind = resource.get("type") if resource.tag == "item" else resource.tag
        key = " ".join(filter(None, [kind, resource.get("name"), resource.get("product")]))
        is_allowed = resource.get("translatable") != "false"
        item = add(root, key, resource, is_allowed and kind == "string")
        item.is_group = kind in ("string-array", "plurals")
        for index, child in enumerate(resource.iterchildren(etree.Element) if item.is_group else ()):
            is_string = is_allowed and child.tag == "item" and child.get("translatable") != "false"
            add(item, child.get("quantity", index), child, is_string)
        for value in item.values():
            value.may_be_printf = resource.get("formatted") != "false"
    return root


def _element_positions(text: str) -> list[list[int]]:
    """For each element: where its opening tag starts and ends, and where its closing tag does."""
    positions: list[list[int]] = []
    opened: list[list[int]] = []
    for tag in XML_TOKEN.finditer(text):
        if tag["name"] and tag["slash"]:
            opened.pop()[2:] = tag.span()
        elif tag["name"]:
            positions.append([*tag.span(), tag.end(), tag.end()])
            opened += [] if tag[0].endswith("/>") else positions[-1:]
    return positions


def _android_value(text: str, item: Item, start: int, end: int) -> Value:
    source = text[start:end].strip(SPACES)
    # A special space that is written as a reference, such as `&#160;`, stays one: it looks like any other.
    references = {_character(x): x[0] for x in XML_TOKEN.finditer(source) if x[0].startswith("&#")}
    spaces = {ord(x): reference for x, reference in references.items() if x.isspace() and not x.isascii()}

    def escape_xml(new: str) -> str:
        return escape(_escape_android(new)).translate(spaces)

    def write_form(category: str, new: str) -> str:
        return f'<item quantity="{category}">{new}{text[end : item.end]}{space_before(text, item.start)}'

    value = Value(item.name, start, end, _android_parts(source), escape_xml, _finish_android)
    if (cdata := XML_TOKEN.fullmatch(source)) and cdata["cdata"] is not None:
        value.escape, value.finish = _escape_android, partial(_finish_cdata, source=cdata["cdata"])
    if item.key in CATEGORIES:
        value.form = PluralForm(item.name.rpartition(".")[0], str(item.key), item.start, write_form)
    return value


def _android_parts(source: str) -> list[str | Markup]:
    """Android reads the XML first, and then its own escapes. Outside quotes, white space collapses."""
    is_quoted = False

    def unescape(found: re.Match[str]) -> str:
        nonlocal is_quoted
        if found[0] == '"':
            is_quoted = not is_quoted
            return ""
        if found[0].isspace():
            return found[0] if is_quoted else " "
        letter = found["escaped"]
        return chr(int(found["code"], 16)) if found["code"] else {"n": "\n", "t": "\t"}.get(letter, letter)

    parts = [*_xml_parts(source)]  # the first and the last are text
    parts[0] = str(parts[0]).lstrip(SPACES)
    parts[-1] = str(parts[-1]).rstrip(SPACES)
    return [_join_surrogates(ANDROID_SYNTAX.sub(unescape, x)) if isinstance(x, str) else x for x in parts]


def _xml_parts(source: str) -> Iterator[str | Markup]:
    text, position = [], 0
    while found := XML_TOKEN.search(source, position):
        text.append(source[position : found.start()])
        position, reference = found.end(), found["reference"] or ""
        if found["cdata"] is not None or reference in ENTITIES:
            text.append(ENTITIES.get(reference) or found["cdata"])
        elif reference.startswith("#"):
            text.append(_character(found))
        else:
            yield "".join(text)
            text, displayed = [], found[0] if reference else None
            if (found["name"] or "").endswith(":g") and not (found["slash"] or found[0].endswith("/>")):
                end = source.index(f"</{found['name']}", position)  # <xliff:g> holds what is not translated
                displayed, position = source[position:end], source.index(">", end) + 1
            yield Markup(source[found.start() : position], displayed)
    yield "".join([*text, source[position:]])


def _character(reference: re.Match[str]) -> str:
    number = reference["reference"].removeprefix("#")
    return chr(int(number[1:], 16) if number.startswith("x") else int(number))


def _escape_android(text: str) -> str:
    return text.translate(ANDROID_ESCAPES)


def _finish_android(value: str) -> str:
    """Escape the spaces that Android would drop, and a first character that would make a reference."""
    value = re.sub(r"<[^<>]*>|(\A |(?<= ) | \Z)", lambda found: "\\u0020" if found[1] else found[0], value)
    return "\\" * value.startswith(("@", "?")) + value


def _finish_cdata(value: str, source: str) -> str:
    """Android drops bare quotes, even in CDATA. A tag gets its quotes back, as in `<a href="x">`."""
    tags = {_escape_android(x.replace('"', "")): x for x in TAG_IN_CDATA.findall(source) if "\\" not in x}
    value = TAG_IN_CDATA.sub(lambda tag: tags.get(tag[0], tag[0]), _finish_android(value))
    return f"<![CDATA[{value.replace(']]>', ']]]]><![CDATA[>')}]]>"


PARSERS = {".json": parse_json, ".strings": parse_apple, ".xml": parse_android}
