"""WMT's and IWSLT's test sets: NIST's SGML, with a file for each side, and WMT's XML, with all in one.

The SGML is not well-formed XML, as a sentence may hold a bare `&` or `<`. So a pattern finds the tags.
"""

import html
import re
from collections import Counter
from dataclasses import dataclass, field
from html.entities import html5
from pathlib import Path

from ...errors import UserError
from ...runtime.files import read_lines
from ..languages import base_language, matching
from .columns import Columns, NoPairs, Pairs

ROLES = {"srcset": "src", "refset": "ref", "tstset": "hyp", "src": "src", "ref": "ref", "hyp": "hyp"}
TAG = re.compile(rf"(?i)<(/?)({'|'.join(ROLES)}|doc|seg)((?:\s[^<>]*+)?/?)>")
ATTRIBUTE = re.compile(r"""(?<![\w:-])([\w:-]++)\s*+=\s*+(?:"([^"]*+)"|'([^']*+)'|([^\s/]++))""")
ENTITY = re.compile(r"&(?:#\d{1,7}|#x[\da-fA-F]{1,6}|(\w{2,31}));")


@dataclass
class Version:
    """One text of a test set: its source, one translator's reference, or one system's output."""

    role: str  # "src", "ref", "hyp", or "" if the file does not say
    language: str  # or "" if the file does not say
    segments: dict[tuple[str, str], str] = field(default_factory=dict)  # by the document's id and their own


def read_versions(path: str | Path, encoding: str) -> list[Version]:
    text = "\n".join(read_lines(path, encoding))
    versions: dict[tuple[str, ...], Version] = {}
    role, side, document, opened = "", dict[str, str](), dict[str, str](), None

    def refuse(place: int, problem: str) -> UserError:
        return UserError(f"{path}, line {text.count(chr(10), 0, place) + 1:,}: {problem}.")

    for tag in TAG.finditer(text):
        is_end, name = bool(tag[1]), tag[2].lower()
        if opened and (name, is_end) != ("seg", True):
            break
        if name == "seg":
            if not (is_end or tag[3].endswith("/")):
                opened = tag
                continue
            if is_end and not opened:
                raise refuse(tag.start(), "</seg> closes no <seg>")
            language = side.get("lang") or side.get("srclang" if role == "src" else "trglang", "")
            authors = [(side | document).get(x, "") for x in ("translator", "system", "refid", "sysid")]
            segments = versions.setdefault((role, language, *authors), Version(role, language)).segments
            number = _attributes(opened or tag).get("id", str(len(segments)))
            key = (document.get("docid") or document.get("id", ""), number)
            if key in segments:
                raise refuse(tag.start(), f"segment {number} of its document is given twice")
            segments[key], opened = _sentence(text[opened.end() : tag.start()]) if opened else "", None
        elif not is_end and name == "doc":
            document = _attributes(tag)
        elif not is_end:
            role, side = ROLES[name], _attributes(tag)
    if opened:
        raise refuse(opened.start(), "this <seg> is never closed")
    if not versions:
        raise NoPairs(f"{path} holds no <seg> elements, so no sentences of a test set.")
    return list(versions.values())


def in_language(versions: list[Version], language: str | None) -> list[Version]:
    """Those in the language, or that name none, as in `srclang="any"`."""
    return [
        each
        for each in versions
        if not (language and base_language(each.language) and base_language(language))
        or each.language == "any"
        or matching([each.language], language)
    ]


def in_order_of(first: Version, other: Version, names: str) -> list[str]:
    """The sentences of `other`, paired by their ids with those of `first`."""
    if odd := [
        key for key in first.segments | other.segments if (key in first.segments) != (key in other.segments)
    ]:
        document, number = odd[0]
        raise UserError(
            f"{names} are not of one test set: only one has segment {number} of {document!r:.60}."
        )
    return [other.segments[key] for key in first.segments]


def read_wmt_xml(path: Path, columns: Columns, encoding: str, notes: Counter[str]) -> Pairs:
    """The source with its first reference, in either direction."""
    versions = [each for each in read_versions(path, encoding) if each.role != "hyp"]
    sources, targets = (in_language(versions, language) for language in (columns.source, columns.target))
    targets = [each for each in targets if each not in sources[:1]]
    if not (sources and targets):
        held = ", ".join(dict.fromkeys(each.language or "one text" for each in versions))
        raise NoPairs(f"{path} does not hold both {columns.source} and {columns.target}. It holds: {held}.")
    for key, source in sources[0].segments.items():
        translations = [each.segments[key] for each in targets if key in each.segments]
        if translations:
            yield source, translations[0]
        else:
            notes["segments with no reference, left out"] += 1
        if translations[1:]:
            notes["segments with further references, which --references adds"] += 1


def read_sides(files: tuple[Path, Path], encoding: str, notes: Counter[str]) -> Pairs:
    """Two files of SGML or XML, one for each language."""
    sides = [[x for x in read_versions(path, encoding) if x.role != "hyp"] for path in files]
    if not all(sides):
        raise UserError(f"{files[sides.index([])]} holds a system's output, and no source or reference.")
    (source, *_), (target, *others) = sides
    if others:
        notes["segments with further references, which --references adds"] += len(target.segments)
    targets = in_order_of(source, target, " and ".join(map(str, files)))
    return zip(source.segments.values(), targets, strict=True)


def _attributes(tag: re.Match[str]) -> dict[str, str]:
    return {name.lower(): "".join(values) for name, *values in ATTRIBUTE.findall(tag[3])}


def _sentence(content: str) -> str:
    text = re.sub(r"[ \t\n]+", " ", content).strip(" ")
    if text.startswith("<![CDATA[") and text.endswith("]]>"):
        return text[len("<![CDATA[") : -len("]]>")].strip(" ")
    text = ENTITY.sub(lambda x: html5.get(f"{x[1]};", x[0]) if x[1] else html.unescape(x[0]), text)
    return text.replace("\n", " ")
