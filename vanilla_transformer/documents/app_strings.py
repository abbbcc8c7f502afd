"""An app's strings. Only each value is replaced, and a plural gains the target language's forms."""

import re
from collections import defaultdict
from pathlib import Path

from babel import Locale, UnknownLocaleError

from ..data.directions import Direction
from ..data.languages import base_language
from ..data.readers.app_strings import read_entries
from ..data.readers.app_strings.entry import CATEGORIES, Inset, Value, line_numbers
from .document import Document, Edit, Unit, edited, escaped, has_text
from .html import tag_span
from .prose import PRINTF
from .segments import merged
from .spans import Kind, Pieces, Span, as_text, with_codes_enclosed

DIRECTIVE = re.compile(rf"%(?:%|\d+\$|#@|{PRINTF})")
DECLARED_ENCODING = re.compile(r"""\ufeff?<\?xml[^>]*?encoding\s*=\s*["'](?!utf-8)([\w-]+)""", re.IGNORECASE)


def read(path: Path, encoding: str, direction: Direction) -> Document[str]:
    text, entries = read_entries(path, encoding)
    line_of = line_numbers(text)
    sources = [*map(_pieces, entries)]
    units = [
        Unit(line_of(x.start), pieces) for x, pieces in zip(entries, sources, strict=True) if has_text(pieces)
    ]

    def write(translations: list[Pieces]) -> str:
        done = iter(translations)
        values = {
            entry.start: _spelt(next(done), entry) if has_text(pieces) else text[entry.start : entry.end]
            for entry, pieces in zip(entries, sources, strict=True)
        }
        edits = _complete_plurals(entries, values, direction.target)
        edits += [Edit(entry.start, entry.end, values[entry.start]) for entry in entries]
        if declared := DECLARED_ENCODING.match(text):
            edits.append(Edit(*declared.span(1), "utf-8"))
        return edited(text, edits)

    return Document(units, write)


def _pieces(entry: Value) -> Pieces:
    pieces = [part if isinstance(part, str) else _span(part) for part in entry.parts]
    return merged(with_codes_enclosed(pieces, lambda inside: escaped(inside, entry.escape)))


def _span(code: Inset) -> Span:
    return tag_span(code.source) if code.text is None else Span(code.source, Kind.NAME, is_markup=True)


def _spelt(translation: Pieces, entry: Value) -> str:
    """The source's placeholders are spans by now. What the model wrote must not look like one."""
    is_printf = entry.may_be_printf and DIRECTIVE.search(as_text(_pieces(entry)))
    table = str.maketrans({"{": "(", "}": ")", "%": "%%" if is_printf else "%"})
    pieces = [piece.translate(table) if isinstance(piece, str) else piece for piece in translation]
    return entry.finish(escaped(pieces, entry.escape))


def _complete_plurals(entries: list[Value], values: dict[int, str], language: str) -> list[Edit]:
    """Add the forms that the source lacks, as copies of `other`. In `values`, `one` may become a copy too."""
    try:
        locale = Locale.parse(base_language(language))
    except (ValueError, UnknownLocaleError):
        return []
    groups: dict[str, dict[str, Value]] = defaultdict(dict)
    for entry in entries:
        if entry.form:
            groups[entry.form.group][entry.form.category] = entry
    edits = []
    for forms in groups.values():
        if "other" not in forms or not (len(forms) > 1 or _has_count(forms["other"])):
            continue  # such as a key named gender_other
        other, form = forms["other"], forms["other"].form
        assert form
        rule = locale.ordinal_form if form.is_ordinal else locale.plural_form
        new = "".join(
            form.write(x, values[other.start]) for x in CATEGORIES if x in rule.tags and x not in forms
        )
        edits.append(Edit(form.start, form.start, new))
        if (
            "one" in forms
            and rule(21) == rule(101) == "one"
            and _has_count(other)
            and not _has_count(forms["one"])
        ):
            values[forms["one"].start] = values[other.start]  # "One dog" would be shown for 21
    return edits


def _has_count(entry: Value) -> bool:
    return bool(re.search(r"%|\{", as_text(_pieces(entry))))
