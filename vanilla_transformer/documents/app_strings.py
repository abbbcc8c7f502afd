"""An app's strings. Only each value is replaced, and a plural gains the target language's forms."""

import re
from collections import defaultdict
from pathlib import Path

from babel import Locale, UnknownLocaleError
from babel.dates import PATTERN_CHARS

from ..data.directions import Direction
from ..data.languages import base_language
from ..data.readers.app_strings import read_entries
from ..data.readers.app_strings.entry import CATEGORIES, Inset, Value, line_numbers
from .document import Document, Edit, Left, Unit, edited, escaped, has_text
from .html import tag_span
from .prose import PRINTF
from .segments import merged
from .spans import Kind, Pieces, Span, as_text, with_codes_enclosed

DIRECTIVE = re.compile(rf"%(?:%|\d+\$|#@|{PRINTF})")
DECLARED_ENCODING = re.compile(r"""\ufeff?<\?xml[^>]*?encoding\s*=\s*["'](?!utf-8)([\w-]+)""", re.IGNORECASE)
AMOUNT = re.compile(r"(?<![^\s>(])([\d%{]\S{0,40}+)(\s)")  # a number or a placeholder, and the space after it

KEYWORDS = ("true", "false", "null", "ltr", "rtl")  # JSON's literals, and the directions of writing
LANGUAGE_TAG = re.compile(r"([a-z]{2,3}|[A-Z]{2})((?:[-_][A-Za-z\d]{2,4}){0,2})")
DATE_LITERAL = re.compile(r"'[^']*'|\[[^\[\]]*\]")  # as CLDR and Moment.js quote words in a pattern
NOT_IN_A_DATE = re.compile(r"[\d%{}<>!?]|[^\W_A-Za-z]{2}")  # numbers, placeholders, prose in other scripts
# Letters as no word has them: one alone, doubled ones (`HHmm`, `mma`), or mixed case (`yMd`).
DATE_FIELDS = re.compile(r"(?:(.)\1++T?)*+.?|.*[a-z][A-Z].*")
# What sets a pattern apart from `A` or `a.m.`: a doubled unit of the calendar or the clock, or two in a row.
DATE_UNITS = re.compile(r"([yYMLdDEHhms])\1|[yYMdDHh][^A-Za-z]*+[yYMdDmaA]")


def read(path: Path, encoding: str, direction: Direction) -> Document[str]:
    text, entries = read_entries(path, encoding)
    line_of = line_numbers(text)
    units: dict[int, Unit] = {}  # by where their values start
    left = []
    for entry in entries:
        if not has_text(pieces := _pieces(entry)):
            continue
        value = as_text(pieces).strip()
        if kind := _kind_of_setting(value, direction.source):
            left.append(Left(line_of(entry.start), f"{value[:40]!r} looks like {kind}"))
        else:
            units[entry.start] = Unit(line_of(entry.start), pieces)

    def write(translations: list[Pieces]) -> str:
        done = dict(zip(units, translations, strict=True))
        values = {
            x.start: _spelt(done[x.start], x) if x.start in done else text[x.start : x.end] for x in entries
        }
        edits = _complete_plurals(entries, values, direction.target)
        edits += [Edit(entry.start, entry.end, values[entry.start]) for entry in entries]
        if declared := DECLARED_ENCODING.match(text):
            edits.append(Edit(*declared.span(1), "utf-8"))
        return edited(text, edits)

    return Document([*units.values()], write, left=left)


def _kind_of_setting(value: str, language: str) -> str | None:
    """What a value is, if it is for the program to read and not for a person."""
    if value in KEYWORDS:
        return "a setting"
    if _is_language_code(value, language):
        return "a language code"
    return "a date or time pattern" if _is_date_pattern(value) else None


def _is_language_code(value: str, language: str) -> bool:
    """The file's own code, or any with a region or script. Others may be words: `it`, `no`, `to-do`."""
    if not (tag := LANGUAGE_TAG.fullmatch(value)) or not base_language(value):
        return False
    has_subtag = tag[1].islower() and tag[2] != tag[2].lower()
    return has_subtag or tag[1].lower() == base_language(language)


def _is_date_pattern(value: str) -> bool:
    """Whether all its words are fields, in the letters that CLDR gives to those, or Moment.js's `Do`."""
    pattern = DATE_LITERAL.sub(" ", value)
    words = re.findall("[A-Za-z]+", pattern)
    letters = {*PATTERN_CHARS, "T"}  # ISO 8601 has a T before the time
    are_fields = all(x == "Do" or (set(x) <= letters and DATE_FIELDS.fullmatch(x)) for x in words)
    return are_fields and bool(DATE_UNITS.search(pattern)) and not NOT_IN_A_DATE.search(pattern)


def _pieces(entry: Value) -> Pieces:
    pieces = [part if isinstance(part, str) else _span(part) for part in entry.parts]
    return merged(with_codes_enclosed(pieces, lambda inside: escaped(inside, entry.escape)))


def _span(code: Inset) -> Span:
    return tag_span(code.source) if code.text is None else Span(code.source, Kind.NAME, is_markup=True)


def _spelt(translation: Pieces, entry: Value) -> str:
    """The source's placeholders are spans by now. What the model wrote must not look like one."""
    source = as_text(_pieces(entry))
    is_printf = entry.may_be_printf and DIRECTIVE.search(source)
    table = str.maketrans({"{": "(", "}": ")", "%": "%%" if is_printf else "%"})
    pieces = [piece.translate(table) if isinstance(piece, str) else piece for piece in translation]
    # A model knows only plain spaces, so an amount gets back the no-break space that held it to its unit.
    bound = {f"{x} ": x + entry.escape(space) for x, space in AMOUNT.findall(source) if space in "\xa0\u202f"}
    return entry.finish(AMOUNT.sub(lambda x: bound.get(x[0], x[0]), escaped(pieces, entry.escape)))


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
