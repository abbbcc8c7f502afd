"""An app's strings. Only each value is replaced, and a plural gains the target language's forms.

To update an existing translation, the items that it lacks are first copied into it from the source, as they
are. Then the values of those items are translated, as in a new file.
"""

import logging
import re
from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from babel.dates import PATTERN_CHARS

from ...data.directions import Direction
from ...data.languages import base_language
from ...data.readers.app_string_formats import CATEGORIES, PARSERS, Item, Markup, Value, space_before
from ...data.readers.app_strings import named_language
from ...errors import UserError
from ...runtime.files import read_text, suffix
from ..text.icu import one_serves_21, plural_rule
from ..text.prose import PRINTF
from ..text.segments import merged
from ..text.spans import Kind, Pieces, Span, as_text, has_text, with_codes_enclosed
from .document import Document, Edit, Unit, Untranslated, edited, escaped, line_ending, line_starts
from .html import tag_span

logger = logging.getLogger(__name__)

# Stricter than PO's pattern: no flag says that a value is a format string, and `50% off` is not one.
DIRECTIVE = re.compile(rf"%(?:%|\d+\$|#@|{PRINTF})")
DECLARED_ENCODING = re.compile(r"""\ufeff?<\?xml[^>]*?encoding\s*=\s*["'](?!utf-8)([\w-]+)""", re.IGNORECASE)
NAMESPACE = re.compile(r"""(\sxmlns:(\w+)\s*=\s*(?:"[^"]*"|'[^']*'))""")
AMOUNT = re.compile(r"(?<![^\s>(])([\d%{]\S{0,40}+)(\s)")  # a number or a placeholder, and the space after it

KEYWORDS = ("true", "false", "null", "ltr", "rtl")  # JSON's literals, and the directions of writing
# CSS's generic fonts, which Android uses too, with any weight: sans-serif-medium
GENERIC_FONT = re.compile(r"(?:sans-serif|serif|monospace|cursive|system-ui)(?:-[a-z]+)*")
LANGUAGE_TAG = re.compile(r"([a-z]{2,3}|[A-Z]{2})((?:[-_][A-Za-z\d]{2,4}){0,2})")
DATE_LITERAL = re.compile(r"'[^']*'|\[[^\[\]]*\]")  # as CLDR and Moment.js quote words in a pattern
NOT_IN_A_DATE = re.compile(r"[\d%{}<>!?]|[^\W_A-Za-z]{2}")  # numbers, placeholders, prose in other scripts
# Letters that spell no word: one alone, doubled ones (`HHmm`, `mma`), or mixed case (`yMd`).
DATE_FIELDS = re.compile(r"(?:(.)\1++T?)*+.?|.*[a-z][A-Z].*")
# What sets a pattern apart from `A` or `a.m.`: a doubled unit of the calendar or the clock, or two in a row.
DATE_UNITS = re.compile(r"([yYMLdDEHhms])\1|[yYMdDHh][^A-Za-z]*+[yYMdDmaA]")


def read(path: Path, encoding: str, direction: Direction, existing: Path | None = None) -> Document[str]:
    text = read_text(path, encoding)
    root, starts = PARSERS[suffix(path)](text, path), line_starts(text)
    values = new = root.values()
    source_starts = {value.name: value.start for value in values}
    if existing:
        text, values, new = _merge(text, root, path, existing, direction.target)
    units: dict[int, Unit] = {}  # by where their values start
    left = []
    for value in new:
        if not has_text(pieces := _pieces(value)):
            continue
        line = bisect_right(starts, source_starts[value.name] if existing else value.start)
        if kind := _kind_of_setting(string := as_text(pieces).strip(), direction.source):
            left.append(Untranslated(line, f"{string[:40]!r} looks like {kind}"))
        else:
            units[value.start] = Unit(line, pieces)

    def write(translations: list[Pieces]) -> str:
        done = dict(zip(units, translations, strict=True))
        texts = {x.start: text[x.start : x.end] for x in values}
        texts |= {x.start: _written(done[x.start], x) for x in values if x.start in done}
        edits = _complete_plurals(values, texts, {x.start for x in new}, direction.target)
        edits += [Edit(x.start, x.end, texts[x.start]) for x in values]
        if declared := DECLARED_ENCODING.match(text):
            edits.append(Edit(*declared.span(1), "utf-8"))
        return edited(text, edits)

    return Document([*units.values()], write, left=left)


def _kind_of_setting(string: str, language: str) -> str | None:
    """What a string is, if it is for the program to read and not for a person."""
    if string in KEYWORDS or GENERIC_FONT.fullmatch(string):
        return "a setting"
    if _is_language_code(string, language):
        return "a language code"
    return "a date or time pattern" if _is_date_pattern(string) else None


def _is_language_code(string: str, language: str) -> bool:
    """The file's own code, or any with a region or script. Others may be words: `it`, `no`, `to-do`."""
    if not (tag := LANGUAGE_TAG.fullmatch(string)) or not base_language(string):
        return False
    has_subtag = tag[1].islower() and tag[2] != tag[2].lower()
    return has_subtag or tag[1].lower() == base_language(language)


def _is_date_pattern(string: str) -> bool:
    """Whether each word is a field of CLDR's date patterns, or Moment.js's `Do`."""
    pattern = DATE_LITERAL.sub(" ", string)
    words = re.findall("[A-Za-z]+", pattern)
    letters = {*PATTERN_CHARS, "T"}  # ISO 8601 has a T before the time
    are_fields = all(x == "Do" or (set(x) <= letters and DATE_FIELDS.fullmatch(x)) for x in words)
    return are_fields and bool(DATE_UNITS.search(pattern)) and not NOT_IN_A_DATE.search(pattern)


def _pieces(value: Value) -> Pieces:
    pieces = [part if isinstance(part, str) else _span(part) for part in value.parts]
    return merged(with_codes_enclosed(pieces, lambda inside: escaped(inside, value.escape)))


def _span(markup: Markup) -> Span:
    return tag_span(markup.source) if markup.text is None else Span(markup.source, Kind.NAME, is_markup=True)


def _written(translation: Pieces, value: Value) -> str:
    """The source's placeholders are spans by now. What the model wrote must not look like a placeholder."""
    source = as_text(_pieces(value))
    is_printf = value.may_be_printf and DIRECTIVE.search(source)
    table = str.maketrans({"{": "(", "}": ")", "%": "%%" if is_printf else "%"})
    pieces = [piece.translate(table) if isinstance(piece, str) else piece for piece in translation]
    if is_printf and "%" not in DIRECTIVE.sub("", source):  # a memory's translation may have a bare `%`
        pieces = [x if isinstance(x, str) or x.is_markup else _double_bare_percent(x) for x in pieces]
    # A model knows only plain spaces, so an amount gets back the no-break space that held it to its unit.
    bound = {f"{x} ": x + value.escape(space) for x, space in AMOUNT.findall(source) if space in "\xa0\u202f"}
    return value.finish(AMOUNT.sub(lambda x: bound.get(x[0], x[0]), escaped(pieces, value.escape)))


def _double_bare_percent(span: Span) -> Span:
    return replace(span, text=re.sub(f"({DIRECTIVE.pattern})|%", lambda found: found[1] or "%%", span.text))


def _complete_plurals(values: list[Value], texts: dict[int, str], new: set[int], language: str) -> list[Edit]:
    """Add the forms that the source lacks, as copies of `other`. In `texts`, `one` may become a copy too.

    `new` has the starts of the values that are translated now. A plural with none of those is left alone.
    """
    plurals: dict[str, dict[str, Value]] = defaultdict(dict)
    for value in values:
        if value.form:
            plurals[value.form.plural][value.form.category] = value
    edits = []
    for name, forms in plurals.items():
        other, one = forms.get("other"), forms.get("one")
        if not (other and other.form and (len(forms) > 1 or _has_count(other))):
            continue  # such as a key named gender_other
        rule = plural_rule(language, name.endswith("_ordinal_"))
        if not rule or new.isdisjoint(x.start for x in forms.values()):
            continue
        added = [other.form.write(x, texts[other.start]) for x in CATEGORIES if x in rule.tags - {*forms}]
        edits.append(Edit(other.form.start, other.form.start, "".join(added)))
        if one and one.start in new and one_serves_21(rule) and _has_count(other) and not _has_count(one):
            texts[one.start] = texts[other.start]
    return edits


def _has_count(value: Value) -> bool:
    return bool(re.search(r"%|\{", as_text(_pieces(value))))


def _merge(
    source: str, root: Item, path: Path, existing: Path, language: str
) -> tuple[str, list[Value], list[Value]]:
    """The text of `existing` with the items that it lacks copied in, all its values, and the copied ones."""
    parse = PARSERS[suffix(path)]
    try:
        text = read_text(existing, "utf-8")
    except UserError:
        raise UserError(f"{existing} cannot be read as UTF-8, so it cannot be updated. Save it so.") from None
    old_root = parse(text, existing)
    named = named_language(existing, path)
    if named and base_language(language) not in ("", base_language(named)):
        raise UserError(f"{existing} is named for {named}, not {language}. Choose another `output`.")
    old, names = old_root.values(), {x.name for x in root.values()}
    kept = {x.name for x in old if x.start < x.end or x.parts != [""]}
    old_keys = {child.key for child in old_root.children}
    if old_keys and old_keys.isdisjoint(child.key for child in root.children) and kept.isdisjoint(names):
        raise UserError(f"{existing} has none of the keys of {path}. Choose another `output`.")
    translated_plurals = {x.form.plural for x in old if x.form and x.name in kept}

    def is_wanted(value: Value) -> bool:
        """A plural that a person has translated gains only its language's forms: in Japanese, no `one`."""
        if (form := value.form) and form.plural in translated_plurals:
            rule = plural_rule(language, form.plural.endswith("_ordinal_"))
            return value.name not in kept and (not rule or form.category in {*rule.tags, "other"})
        return value.name not in kept

    wanted = {value.start for value in root.values() if is_wanted(value)}
    text = edited(text, _copy_missing(source, root, wanted, text, old_root, existing))
    text = _with_namespaces(text, source) if suffix(path) == ".xml" else text
    values = parse(text, existing).values()
    if doubled := kept & {*(Counter(x.name for x in values) - Counter(x.name for x in old))}:
        name = min(doubled).removeprefix(".")
        raise UserError(f"{existing} nests {name!r} otherwise than {path}. Give both the same layout.")
    new = [value for value in values if value.name in names and value.name not in kept]
    logger.info("%s: %s strings are kept, and %s are added.", existing, f"{len(kept):,}", f"{len(new):,}")
    return text, values, new


def _copy_missing(
    source: str, root: Item, wanted: set[int], target: str, target_root: Item, path: Path
) -> Iterator[Edit]:
    """The edits to `target` that copy from `source` each item that it lacks or has left empty.

    Only an item that holds a value which starts in `wanted` is copied, or the whole rest of such a list.
    A new item goes at the end of its group.
    """
    newline = line_ending(target)

    def copy(item: Item) -> str:
        return re.sub(r"\r?\n", newline, source[item.start : item.end])

    def is_wanted(item: Item) -> bool:
        return any(value.start in wanted for value in item.values())

    def edits(new: Item, old: Item) -> Iterator[Edit]:
        if old.is_empty and is_wanted(new):
            yield Edit(old.start, old.end, copy(new))
        if old.is_empty or new.is_empty:
            return
        is_list, was_list = (any(isinstance(x.key, int) for x in each.children[:1]) for each in (new, old))
        # A list is matched by position, which is wrong if it has changed anywhere but at its end.
        if new.is_group != old.is_group or (is_list and len(new.children) != len(old.children)):
            logger.warning("%s: %r has other items than in the input. Check it.", path, new.key)
        if not old.is_group or (old.children and is_list != was_list):
            return
        by_key, added, copies_all = {x.key: x for x in old.children}, "", is_list and is_wanted(new)
        for child in {x.key: x for x in new.children}.values():
            if child.key in by_key:
                yield from edits(child, by_key[child.key])
            elif copies_all or is_wanted(child):
                space = space_before(*((target, old.children[-1].start) if by_key else (source, child.start)))
                gap = " " if old.separator and "\n" not in space else newline + space.rpartition("\n")[2]
                added += old.separator + gap + copy(child)
        yield Edit(old.last, old.last, added)

    return edits(root, target_root)


def _with_namespaces(text: str, source: str) -> str:
    """Android's XML, with each namespace that it uses and only `source` declares, as `xliff:g` may need."""
    declared, root = (re.search(r"<resources\b[^>]*", each) for each in (source, text))
    assert declared and root
    needed = [
        declaration
        for declaration, prefix in NAMESPACE.findall(declared[0])
        if f"xmlns:{prefix}" not in root[0] and re.search(rf"[<\s]{prefix}:\w", text)
    ]
    return text[: root.end()] + "".join(needed) + text[root.end() :]
