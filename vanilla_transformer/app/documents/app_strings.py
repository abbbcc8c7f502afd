"""An app's strings. Only each value is replaced, and a plural gains the target language's forms."""

import logging
import re
from collections import Counter, defaultdict
from dataclasses import replace
from pathlib import Path

from babel.dates import PATTERN_CHARS

from ...data.directions import Direction
from ...data.languages import base_language
from ...data.readers.app_strings import FORMATS, android, named_language, read_entries
from ...data.readers.app_strings.entry import CATEGORIES, Inset, Item, Value, line_numbers
from ...errors import UserError
from ...runtime.files import read_text, suffix
from ..text.icu import one_serves_21, plural_rule
from ..text.prose import PRINTF
from ..text.segments import merged
from ..text.spans import Kind, Pieces, Span, as_text, has_text, with_codes_enclosed
from .document import Document, Edit, Left, Unit, edited, escaped
from .graft import missing_items
from .html import tag_span

logger = logging.getLogger(__name__)

DIRECTIVE = re.compile(rf"%(?:%|\d+\$|#@|{PRINTF})")
DECLARED_ENCODING = re.compile(r"""\ufeff?<\?xml[^>]*?encoding\s*=\s*["'](?!utf-8)([\w-]+)""", re.IGNORECASE)
AMOUNT = re.compile(r"(?<![^\s>(])([\d%{]\S{0,40}+)(\s)")  # a number or a placeholder, and the space after it

KEYWORDS = ("true", "false", "null", "ltr", "rtl")  # JSON's literals, and the directions of writing
# CSS's generic fonts, which Android uses too, with any weight: sans-serif-medium
GENERIC_FONT = re.compile(r"(?:sans-serif|serif|monospace|cursive|system-ui)(?:-[a-z]+)*")
LANGUAGE_TAG = re.compile(r"([a-z]{2,3}|[A-Z]{2})((?:[-_][A-Za-z\d]{2,4}){0,2})")
DATE_LITERAL = re.compile(r"'[^']*'|\[[^\[\]]*\]")  # as CLDR and Moment.js quote words in a pattern
NOT_IN_A_DATE = re.compile(r"[\d%{}<>!?]|[^\W_A-Za-z]{2}")  # numbers, placeholders, prose in other scripts
# Letters as no word has them: one alone, doubled ones (`HHmm`, `mma`), or mixed case (`yMd`).
DATE_FIELDS = re.compile(r"(?:(.)\1++T?)*+.?|.*[a-z][A-Z].*")
# What sets a pattern apart from `A` or `a.m.`: a doubled unit of the calendar or the clock, or two in a row.
DATE_UNITS = re.compile(r"([yYMLdDEHhms])\1|[yYMdDHh][^A-Za-z]*+[yYMdDmaA]")


def read(path: Path, encoding: str, direction: Direction, existing: Path | None = None) -> Document[str]:
    text, entries = read_entries(path, encoding)
    line_of = line_numbers(text)
    lines = {entry.key: line_of(entry.start) for entry in entries}
    new = entries
    if existing:
        text, entries, new = _merged(text, entries, path, existing, direction.target)
    units: dict[int, Unit] = {}  # by where their values start
    left = []
    for entry in new:
        if not has_text(pieces := _pieces(entry)):
            continue
        value, line = as_text(pieces).strip(), lines[entry.key] if existing else line_of(entry.start)
        if kind := _kind_of_setting(value, direction.source):
            left.append(Left(line, f"{value[:40]!r} looks like {kind}"))
        else:
            units[entry.start] = Unit(line, pieces)

    def write(translations: list[Pieces]) -> str:
        done = dict(zip(units, translations, strict=True))
        values = {
            x.start: _spelt(done[x.start], x) if x.start in done else text[x.start : x.end] for x in entries
        }
        edits = _complete_plurals(entries, values, {x.start for x in new}, direction.target)
        edits += [Edit(entry.start, entry.end, values[entry.start]) for entry in entries]
        if declared := DECLARED_ENCODING.match(text):
            edits.append(Edit(*declared.span(1), "utf-8"))
        return edited(text, edits)

    return Document([*units.values()], write, left=left)


def _merged(
    source: str, entries: list[Value], path: Path, existing: Path, language: str
) -> tuple[str, list[Value], list[Value]]:
    """The text of `existing`, with the strings that it lacks copied in. Then all its strings, and those."""
    syntax = FORMATS[suffix(path)]
    try:
        text = read_text(existing, "utf-8")
    except UserError as error:
        raise UserError(
            f"{existing} cannot be read as UTF-8, so it cannot be updated. Save it so."
        ) from error
    old = [*syntax.parse(text, existing)]
    named = named_language(existing, path)
    if named and base_language(language) not in ("", base_language(named)):
        raise UserError(f"{existing} is named for {named}, not {language}. Choose another `output`.")
    kept = {x.key for x in old if x.start < x.end or x.parts != [""]}
    outlines = syntax.outline(source, path), syntax.outline(text, existing)
    top_keys = [{child.key for child in outline.children} for outline in outlines]
    if top_keys[1] and top_keys[0].isdisjoint(top_keys[1]) and kept.isdisjoint(x.key for x in entries):
        raise UserError(f"{existing} has none of the keys of {path}. Choose another `output`.")
    plurals = {x.form.group for x in old if x.form and x.key in kept}

    def is_wanted(entry: Value) -> bool:
        """A plural that a person has translated gains only its language's forms: in Japanese, no `one`."""
        if (
            entry.form
            and entry.form.group in plurals
            and (rule := plural_rule(language, entry.form.is_ordinal))
        ):
            return entry.key not in kept and entry.form.category in {*rule.tags, "other"}
        return entry.key not in kept

    wanted = [entry for entry in entries if is_wanted(entry)]
    text = edited(text, missing_items(source, outlines[0], [x.start for x in wanted], text, outlines[1]))
    if syntax is android:
        text = android.with_namespaces(text, source)
    strings, keys = [*syntax.parse(text, existing)], {x.key for x in entries} - kept
    if doubled := kept & {*(Counter(x.key for x in strings) - Counter(x.key for x in old))}:
        raise UserError(
            f"{existing} nests {min(doubled)!r} otherwise than {path}. Give both the same layout."
        )
    new = [entry for entry in strings if entry.key in keys]
    logger.info("%s: %s strings are kept, and %s are added.", existing, f"{len(kept):,}", f"{len(new):,}")
    _warn_of_lists(*outlines, existing)
    return text, strings, new


def _warn_of_lists(new: Item, old: Item, path: Path) -> None:
    """A list is matched by position, which is wrong if it has changed anywhere but at its end."""
    by_key = {child.key: child for child in old.children}
    for child in new.children:
        if (other := by_key.get(child.key)) and not (other.is_empty or child.is_empty):
            is_list = bool(child.children) and child.children[0].key == 0
            if child.is_group != other.is_group or (is_list and len(child.children) != len(other.children)):
                logger.warning("%s: %r has other items than in the input. Check it.", path, child.key)
            _warn_of_lists(child, other, path)


def _kind_of_setting(value: str, language: str) -> str | None:
    """What a value is, if it is for the program to read and not for a person."""
    if value in KEYWORDS or GENERIC_FONT.fullmatch(value):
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
    if is_printf and "%" not in DIRECTIVE.sub("", source):  # an approved text may have a bare one
        pieces = [
            x if isinstance(x, str) or x.is_markup else replace(x, text=_doubled(x.text)) for x in pieces
        ]
    # A model knows only plain spaces, so an amount gets back the no-break space that held it to its unit.
    bound = {f"{x} ": x + entry.escape(space) for x, space in AMOUNT.findall(source) if space in "\xa0\u202f"}
    return entry.finish(AMOUNT.sub(lambda x: bound.get(x[0], x[0]), escaped(pieces, entry.escape)))


def _doubled(text: str) -> str:
    return re.sub(f"({DIRECTIVE.pattern})|%", lambda found: found[1] or "%%", text)


def _complete_plurals(
    entries: list[Value], values: dict[int, str], new: set[int], language: str
) -> list[Edit]:
    """Add the forms that the source lacks, as copies of `other`. In `values`, `one` may become a copy too.

    `new` has the places of the strings that were translated now. A plural with none of those is left alone.
    """
    groups: dict[str, dict[str, Value]] = defaultdict(dict)
    for entry in entries:
        if entry.form:
            groups[entry.form.group][entry.form.category] = entry
    edits = []
    for forms in groups.values():
        if "other" not in forms or not (len(forms) > 1 or _has_count(forms["other"])):
            continue  # such as a key named gender_other
        other, one, form = forms["other"], forms.get("one"), forms["other"].form
        assert form
        if not (rule := plural_rule(language, form.is_ordinal)) or new.isdisjoint(
            x.start for x in forms.values()
        ):
            continue
        added = [form.write(x, values[other.start]) for x in CATEGORIES if x in rule.tags and x not in forms]
        edits.append(Edit(form.start, form.start, "".join(added)))
        if one and one.start in new and one_serves_21(rule) and _has_count(other) and not _has_count(one):
            values[one.start] = values[other.start]
    return edits


def _has_count(entry: Value) -> bool:
    return bool(re.search(r"%|\{", as_text(_pieces(entry))))
