"""Android's string resources: strings, arrays of them, and plurals."""

import re
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from xml.sax.saxutils import escape

from lxml import etree

from ....errors import UserError
from .entry import CATEGORIES, Form, Inset, Item, Value, space_before

# lxml checks the file, but does not say where an element is. In well-formed XML these patterns find that.
MARKUP = re.compile(
    r"(?s)<!--.*?-->|<!\[CDATA\[(?P<cdata>.*?)\]\]>|<\?.*?\?>|<!(?:[^<>\"']++|\"[^\"]*+\"|'[^']*+')*+"
    r"|<(?P<slash>/?)(?P<name>[^\s/>]++)(?:[^>\"']++|\"[^\"]*+\"|'[^']*+')*+>|&(?P<reference>[^;\s]++);"
)
ENTITIES = {"lt": "<", "gt": ">", "amp": "&", "quot": '"', "apos": "'"}
SYNTAX = re.compile(r'(?s)\\u([\da-fA-F]{4})|\\(.)|(")|([ \t\r\n]+)|[^\\" \t\r\n]+')
REFERENCE = re.compile(r"\s*[@?][\w:+*./]+\s*")  # to another resource
SPACES = " \t\r\n"  # those that Android trims, which a no-break space is not
TAG = re.compile(r"<[a-zA-Z][^<>']*>")  # in CDATA; with no apostrophe, which may need quotes around it
ESCAPES = {ord(x): f"\\{x}" for x in "\\'\""} | {10: "\\n", 9: "\\t"}
CONTROLS = {code: f"\\u{code:04x}" for code in (*range(32), 0xFFFE, 0xFFFF)}


def parse(text: str, path: Path) -> Iterator[Value]:
    root = _root(text, path)
    places = dict(zip(root.iter(etree.Element), _places(text), strict=True))
    for resource in root.iterchildren(etree.Element):
        kind, name = _kind(resource), _name(resource)
        if kind not in ("string", "string-array", "plurals") or resource.get("translatable") == "false":
            continue
        for index, element in enumerate([resource] if kind == "string" else resource.iterchildren("item")):
            first, start, end, last = places[element]
            if REFERENCE.fullmatch(text, start, end) or element.get("translatable") == "false":
                continue
            quantity = element.get("quantity")
            source = text[start:end].strip(SPACES)
            spell = partial(_escape_xml, references=_spaces_as_references(source))
            entry = Value(f"{name} {quantity or index}", start, end, _parts(source), spell, finish=_finish)
            entry.may_be_printf = resource.get("formatted") != "false"
            if quantity in CATEGORIES:
                entry.form = _form(name, quantity, first, text[end:last] + space_before(text, first))
            if (cdata := MARKUP.fullmatch(source)) and cdata["cdata"] is not None:
                entry.escape, entry.finish = _escape, partial(_finish_cdata, source=cdata["cdata"])
            yield entry


def outline(text: str, path: Path) -> Item:
    root = _root(text, path)
    places = dict(zip(root.iter(etree.Element), _places(text), strict=True))

    def item(key: str | int, element: etree._Element, is_group: bool) -> Item:
        first, start, end, last = places[element]
        inside = text[start:end].rstrip(SPACES)
        found = Item(key, first, last, not inside, is_group, last=start + len(inside))
        for index, child in enumerate(element.iterchildren(etree.Element) if is_group else ()):
            key = _name(child) if element is root else child.get("quantity", index)
            found.children.append(item(key, child, _kind(child) in ("string-array", "plurals")))
        return found

    return item("", root, True)


def with_namespaces(text: str, source: str) -> str:
    """The file, with each namespace that it uses and only `source` declares, as `xliff:g` may need."""
    root = re.compile(r"<resources\b[^>]*")
    declared = root.search(source)
    for declaration, prefix in re.findall(
        r"""(\sxmlns:(\w+)\s*=\s*(?:"[^"]*"|'[^']*'))""", declared[0] if declared else ""
    ):
        if (
            (own := root.search(text))
            and f"xmlns:{prefix}" not in own[0]
            and re.search(rf"[<\s]{prefix}:\w", text)
        ):
            text = text[: own.end()] + declaration + text[own.end() :]
    return text


def _kind(resource: etree._Element) -> str | None:
    return resource.get("type") if resource.tag == "item" else resource.tag


def _name(resource: etree._Element) -> str:
    return " ".join(filter(None, [_kind(resource), resource.get("name"), resource.get("product")]))


def _root(text: str, path: Path) -> etree._Element:
    parser = etree.XMLParser(encoding="utf-8", resolve_entities=False, no_network=True)
    try:
        root = etree.fromstring(text.removeprefix("\ufeff").encode(), parser)
    except etree.XMLSyntaxError as error:
        raise UserError(f"{path} is not well-formed XML: {error.msg}.") from None
    if root.tag != "resources":
        raise UserError(f"{path} is XML, but not Android's strings, whose root is <resources>.")
    return root


def _places(text: str) -> list[list[int]]:
    """For each element: where its first tag starts and ends, and where its last tag does."""
    places: list[list[int]] = []
    opened: list[list[int]] = []
    for tag in MARKUP.finditer(text):
        if tag["name"] and tag["slash"]:
            opened.pop()[2:] = tag.span()
        elif tag["name"]:
            places.append([*tag.span(), tag.end(), tag.end()])
            opened += [] if tag[0].endswith("/>") else places[-1:]
    return places


def _form(group: str, category: str, start: int, ending: str) -> Form:
    return Form(group, category, start, lambda new, spelt: f'<item quantity="{new}">{spelt}{ending}')


def _parts(source: str) -> list[str | Inset]:
    """Android reads the XML first, and then its own escapes. Outside quotes, white space collapses."""
    parts: list[str | Inset] = []
    is_quoted = False
    pieces = [*_xml_parts(source)]
    for index, piece in enumerate(pieces):
        if isinstance(piece, Inset):
            parts.append(piece)
            continue
        text = []
        for found in SYNTAX.finditer(piece):
            is_at_edge = (index, found.start()) == (0, 0) or (index + 1, found.end()) == (
                len(pieces),
                len(piece),
            )
            if found[3]:
                is_quoted = not is_quoted
            elif found[4] and not is_quoted:
                text.append("" if is_at_edge else " ")
            else:
                text.append(
                    chr(int(found[1], 16))
                    if found[1]
                    else {"n": "\n", "t": "\t"}.get(found[2], found[2] or found[0])
                )
        parts.append("".join(text).encode("utf-16", "surrogatepass").decode("utf-16", "replace"))
    return parts


def _xml_parts(source: str) -> Iterator[str | Inset]:
    text, position = [], 0
    while found := MARKUP.search(source, position):
        text.append(source[position : found.start()])
        position, reference = found.end(), found["reference"] or ""
        if found["cdata"] is not None or reference in ENTITIES:
            text.append(ENTITIES.get(reference) or found["cdata"])
        elif reference.startswith("#"):
            text.append(_character(reference))
        else:
            yield "".join(text)
            text, shown = [], found[0] if reference else None
            if (found["name"] or "").endswith(":g") and not (found["slash"] or found[0].endswith("/>")):
                end = source.index(f"</{found['name']}", position)  # <xliff:g> holds what is not translated
                shown, position = source[position:end], source.index(">", end) + 1
            yield Inset(source[found.start() : position], shown)
    yield "".join([*text, source[position:]])


def _character(reference: str) -> str:
    return chr(int(reference[2:], 16) if reference[1] == "x" else int(reference[1:]))


def _spaces_as_references(source: str) -> dict[int, str]:
    """How a value spells its special spaces, such as `&#160;`. Written out, they look like any other."""
    found = [x for x in MARKUP.finditer(source) if (x["reference"] or "").startswith("#")]
    spellings = {_character(x["reference"]): x[0] for x in found}
    return {ord(x): spelt for x, spelt in spellings.items() if x.isspace() and not x.isascii()}


def _escape(text: str) -> str:
    return text.translate(CONTROLS | ESCAPES)


def _escape_xml(text: str, references: dict[int, str]) -> str:
    return escape(_escape(text)).translate(references)


def _finish(value: str) -> str:
    """Escape the spaces that Android would drop, and a first character that would make a reference."""
    value = re.sub(r"<[^<>]*>|(\A |(?<= ) | \Z)", lambda found: "\\u0020" if found[1] else found[0], value)
    return "\\" * value.startswith(("@", "?")) + value


def _finish_cdata(value: str, source: str) -> str:
    """Android drops bare quotes, even in CDATA. A tag gets them back, as in `<a href="x">`."""
    tags = {_escape(tag.replace('"', "")): tag for tag in TAG.findall(source) if "\\" not in tag}
    value = TAG.sub(lambda tag: tags.get(tag[0], tag[0]), _finish(value))
    return f"<![CDATA[{value.replace(']]>', ']]]]><![CDATA[>')}]]>"
