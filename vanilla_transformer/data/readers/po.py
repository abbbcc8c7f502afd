"""The finished translations of a gettext PO file."""

import codecs
import gettext
import re
from collections import Counter
from itertools import chain
from pathlib import Path
from typing import Any

from ...errors import UserError
from ...runtime.files import open_file, read_lines, reading
from ..languages import matching
from .columns import Columns, Pairs

CHARSET = re.compile(
    rb'(?m)^([ \t]*+(?:msgstr[ \t]*+)?"(?>[^\n]*?Content-Type:)[^\n]*?charset=\s*)([\w.:-]+)'
)
MANY = 5  # a count that takes the ordinary plural, where 2 may take a dual and 3 a paucal


def read_po(path: Path, columns: Columns, encoding: str, notes: Counter[str]) -> Pairs:
    """One pair for each entry, and a second for its plural. A context (`msgctxt`) is not part of the text."""
    catalogue = read_catalogue(path, encoding)
    header = catalogue.parseheader()
    declared = header.get("X-Source-Language", ""), header.get("Language") or _named_in(path, columns)
    languages = [re.sub(r"[.@].*", "", code) for code in declared]  # de_DE.UTF-8, sr@latin
    order = columns.order(*languages)
    if order is None:
        raise columns.other_languages([languages], path)
    forms = _plural_forms(header.get("Plural-Forms", ""), path)
    for entry in catalogue.units:
        if entry.isheader() or not entry.msgid:  # an entry with no msgid is only a comment
            continue
        notes["PO entries"] += 1
        if entry.isobsolete():
            notes["obsolete, left out"] += 1
        elif entry.isfuzzy():
            notes["fuzzy, left out"] += 1
        elif has_rare_escape(entry):
            notes[r"with an escape other than \n, \r, \t, \" and \\, left out"] += 1
        else:
            for texts in _pairs(entry, forms, notes):
                if not all(map(str.strip, texts)):
                    notes["untranslated, left out"] += 1
                    continue
                # By gettext's custom a msgid is English, so only another reading is worth a note.
                if not languages[1] or not (languages[0] or columns.direction(order).startswith("en ")):
                    notes[f"naming no language, read as {columns.direction(order)}"] += 1
                yield texts[order[0]], texts[order[1]]


def read_catalogue(path: Path, encoding: str) -> Any:
    try:
        from translate.storage.pypo import pofile
    except ImportError:
        raise UserError(f'Reading {path} needs: pip install ".[documents]", in the clone.') from None
    # Decoded here, so that a byte-order mark, gzip and a bad byte are treated as in any other file.
    lines = read_lines(path, _declared_encoding(path) if encoding == "utf-8" else encoding)
    content = "".join(f"{line.strip()}\n" for line in lines).encode()
    try:
        return pofile.parsestring(CHARSET.sub(rb"\1UTF-8", content, count=1))
    except (ValueError, IndexError) as error:
        raise UserError(f"{path} is not a valid PO file: {error!s:.200}") from None


def _declared_encoding(path: Path) -> str:
    with reading(path), open_file(path, "rb") as file:
        match = CHARSET.search(file.read(100_000))
    try:
        return codecs.lookup(match[2].decode()).name if match else "utf-8"
    except LookupError:  # a template says CHARSET
        return "utf-8"


def _named_in(path: Path, columns: Columns) -> str:
    """The one of the two languages that a name such as de.po or shop.de.po gives, if any."""
    words = path.name.split(".")
    named = [language for language in (columns.source, columns.target) if matching(words, language)]
    return named[0] if len(named) == 1 else ""


def _plural_forms(rule: str, path: Path) -> tuple[int, int]:
    """Which of an entry's translations are the singular and the plural. In Arabic, the first is for zero."""
    formula = re.search(r"\bplural\s*=\s*([^;]+)", rule)
    if formula is None or formula[1] == "EXPRESSION":  # as a template has it
        return 0, 1
    try:
        form = gettext.c2py(formula[1].strip())
        return form(1), form(MANY)
    except (ValueError, ArithmeticError):
        raise UserError(f"{path}: the header's Plural-Forms is not a valid formula: {rule!r:.200}") from None


def has_rare_escape(entry: Any) -> bool:
    r"""Whether it has an escape such as \a or \303, which the library would read as "a" and "303"."""
    translations = entry.msgstr.values() if isinstance(entry.msgstr, dict) else [entry.msgstr]
    quoted = "".join(chain(entry.msgid, entry.msgid_plural, *translations))
    return any(letter not in 'nrt"\\' for letter in re.findall(r"\\(.)", quoted))


def _pairs(entry: Any, forms: tuple[int, int], notes: Counter[str]) -> list[tuple[str, str]]:
    if not entry.hasplural():
        return [(str(entry.source), str(entry.target))]
    translations = dict(enumerate(map(str, entry.target.strings)))
    if unused := translations.keys() - forms:
        notes["further plural forms, left out"] += len(unused)
    return [(str(text), translations.get(n, "")) for text, n in zip(entry.source.strings, forms, strict=True)]
