"""gettext's PO files. Entries with no translation get one, which is fuzzy unless it was approved.

translate-toolkit reads and writes the entries. Its own merge, `pot2po`, is not used: that turns an escape
such as `\\a` into a letter, and does not mark an entry as fuzzy when it gains a plural.
"""

import gettext
import io
import logging
import re
from collections import Counter
from collections.abc import Sequence
from itertools import islice
from pathlib import Path
from typing import Any

from rapidfuzz.fuzz import ratio
from rapidfuzz.process import extractOne
from translate.lang.data import languages as LANGUAGES
from translate.storage.pypo import quoteforpo

from ...data.directions import Direction
from ...data.languages import base_language, language_tag
from ...data.readers.po import has_rare_escape, read_catalogue
from ...errors import UserError
from ...runtime.files import open_file
from ..text.prose import PRINTF
from ..text.segments import merged
from ..text.spans import Kind, Pieces, Span, as_text, protect, with_codes_enclosed
from .document import Document, Origin, Unit, Untranslated, check_declared

logger = logging.getLogger(__name__)

SORBIAN = 4, "(n%100==1 ? 0 : n%100==2 ? 1 : n%100==3 || n%100==4 ? 2 : 3)"
PLURALS = {code: entry[1:] for code, entry in LANGUAGES.items()} | {"hsb": SORBIAN, "dsb": SORBIAN}
# By the flag of a format string: the characters that it doubles to mean themselves, and its directives.
PERCENT = "%", re.compile(rf"(%%|%(?:\d+\$|\([^()]*\))?[-+#0']* ?(?:{PRINTF}|[-\d.*$]*[a-zA-Z])|%<PRI\w+>)")
BRACES = "{}", re.compile(r"(\{\{|\}\}|\{(?:[^{}]|\{[^{}]*\})*\})")
PRINTF_LANGUAGES = "c objc python php perl javascript java-printf ruby lua awk tcl elisp"
FORMATS = {f"{name}-format": PERCENT for name in PRINTF_LANGUAGES.split()}
FORMATS |= {f"{name}-format": BRACES for name in ("python-brace", "csharp", "c++", "rust")}
# Java's MessageFormat doubles apostrophes, and puts braces between single ones.
JAVA = "'", re.compile(r"(''|'[{}][^']*'|\{(?:[^{}]|\{[^{}]*\})*\})")
FORMATS["java-format"] = JAVA
MATCH_NOTE = "An exact match in the translation memory."
MIN_SIMILARITY = 60  # per cent, for a new msgid to count as an edit of an old one, as in msgmerge
# A line break before a small letter is in the middle of a sentence. Any other ends one.
LINE_BREAK = re.compile(r"(?<=[^\s.:!?])(\n)(?=\w)")


def read(path: Path, encoding: str, direction: Direction, existing: Path | None = None) -> Document[str]:
    catalogue = _read_whole(path, encoding)
    if existing:
        earlier = _read_whole(existing, "utf-8")  # or what its header declares
        check_declared(existing, _language(earlier), direction.target, "language", is_output=True)
        _merge(catalogue, earlier, existing)
    wanted = [*filter(_is_wanted, catalogue.units)]
    entries = [entry for entry in wanted if not has_rare_escape(entry)]
    left = [Untranslated(entry.line_number, "of its escapes") for entry in wanted if has_rare_escape(entry)]
    has_plurals = any(entry.hasplural() for entry in entries)
    forms = _complete_header(catalogue, existing or path, direction.target, has_plurals)
    units = [Unit(entry.line_number, _pieces(text, entry)) for entry in entries for text in _sources(entry)]
    with open_file(existing or path, "rb") as file:
        newline = "\r\n" if b"\r" in file.readline() else "\n"

    def write(translations: list[Pieces], origins: Sequence[Origin] = ()) -> str:
        done = zip(translations, origins or [Origin()] * len(units), strict=True)
        for entry in entries:
            pieces, found = zip(*islice(done, len(_sources(entry))), strict=True)
            texts = [_text(each, entry) for each in pieces]
            entry.target = _plurals(entry, texts, forms) if entry.hasplural() else texts[0]
            _mark(entry, found, len(forms))
        catalogue.serialize(output := io.BytesIO())
        return output.getvalue().decode().replace("\n", newline)

    return Document(units, write, left=left, write_with_origins=write)


def _mark(entry: Any, origins: Sequence[Origin], forms: int) -> None:
    """A memory knows neither contexts nor further plural forms, so a match for those stays fuzzy."""
    is_approved = all(origin.is_approved for origin in origins)
    is_sure = is_approved and not entry.msgctxt and not (entry.hasplural() and forms > 2)
    entry.markfuzzy(not is_sure)
    if is_sure:
        entry.prev_msgid = []
    elif is_approved and MATCH_NOTE not in entry.getnotes("translator"):
        entry.addnote(MATCH_NOTE, "translator")
    elif origins[0].near_source and not entry.prev_msgid:
        entry.prev_msgid = quoteforpo(origins[0].near_source)


def _read_whole(path: Path, encoding: str) -> Any:
    catalogue = read_catalogue(path, encoding)
    for entry in catalogue.units:
        if entry.msgid and not entry.msgstr:
            raise UserError(f"{path}, line {entry.line_number}: this entry has no msgstr.")
    return catalogue


def _language(catalogue: Any) -> str:
    return re.sub(r"[.@].*", "", catalogue.parseheader().get("Language", ""))  # de_DE.UTF-8, sr@latin


def _merge(catalogue: Any, earlier: Any, path: Path) -> None:
    """Bring the header, translations and translators' comments of `earlier` into `catalogue`.

    As with msgmerge, an entry that `catalogue` no longer has becomes obsolete, and can come back.
    """
    by_key: dict[tuple[str, str], Any] = {}
    old_entries = [entry for entry in earlier.units if not entry.isheader()]
    for old in sorted(old_entries, key=lambda old: (not any(_targets(old)), old.isobsolete())):
        by_key.setdefault(_key(old), old)
    entries = [entry for entry in catalogue.units if not entry.isheader()]
    entries = [entry for entry in entries if not (entry.isobsolete() and _key(entry) in by_key)]
    used = set()
    for entry in entries:
        if entry.msgid and (old := by_key.get(_key(entry))) is not None:
            used.add(id(old))
            entry.othercomments = old.othercomments or entry.othercomments
            for flag in _flags(old):
                if flag != "fuzzy" and not flag.endswith("-format"):  # such as Weblate's max-length
                    entry.settypecomment(flag)
            if any(_targets(old)):
                _carry_over(old, entry)
    unused = [old for old in old_entries if id(old) not in used and (any(_targets(old)) or old.othercomments)]
    kept = sum(id(old) in used and any(_targets(old)) for old in old_entries)
    gone = sum(any(_targets(old)) and not old.isobsolete() for old in unused)
    message = "%s: %s translations are kept, and %s that the input lacks become obsolete (#~)."
    logger.log(logging.WARNING if gone else logging.INFO, message, path, f"{kept:,}", f"{gone:,}")
    earlier_sources = [_sources(old)[0] for old in unused if old.msgid and any(_targets(old))]
    for entry in filter(_is_wanted, entries):
        near = extractOne(_sources(entry)[0], earlier_sources, scorer=ratio, score_cutoff=MIN_SIMILARITY)
        if near and not entry.prev_msgid:  # an editor then shows what has changed
            entry.prev_msgid = quoteforpo(near[0])
    for old in unused:
        if old.msgid:
            old.makeobsolete()
    created = catalogue.parseheader().get("POT-Creation-Date")
    headers = [entry for entry in (*earlier.units, *catalogue.units) if entry.isheader()]
    catalogue.units = [*headers[:1], *entries, *unused]
    if created:
        catalogue.updateheader(add=True, POT_Creation_Date=created)


def _key(entry: Any) -> tuple[str, str]:
    return entry.getcontext() if entry.msgctxt else "\0", _sources(entry)[0]


def _carry_over(old: Any, entry: Any) -> None:
    """Give `entry` the translation of `old`. It becomes fuzzy if the plural has changed."""
    if old.hasplural() and not entry.hasplural():
        entry.msgstr = old.msgstr[0]
        entry.addnote("\n".join(_targets(old)[1:]), "translator")  # the other forms have no place now
    elif entry.hasplural() and not old.hasplural():
        entry.msgstr = dict.fromkeys(entry.msgstr, old.msgstr)
    else:
        entry.msgstr = old.msgstr  # still escaped, since the library misreads rare escapes
    entry._invalidate_target_cache()
    entry.prev_msgctxt, entry.prev_msgid = old.prev_msgctxt, old.prev_msgid
    entry.prev_msgid_plural = old.prev_msgid_plural
    entry.settypecomment("fuzzy", old.isfuzzy() or _sources(old) != _sources(entry))


def _targets(entry: Any) -> list[str]:
    return [*map(str, getattr(entry.target, "strings", [entry.target]))]


def _is_wanted(entry: Any) -> bool:
    if entry.isheader() or entry.isobsolete() or not entry.source:
        return False
    return entry.source != "translator-credits" and not any(_targets(entry))  # the credits are people's names


def _sources(entry: Any) -> list[str]:
    return [*map(str, entry.source.strings)] if entry.hasplural() else [str(entry.source)]


def _flags(entry: Any) -> list[str]:
    return [flag.strip() for line in entry.typecomments for flag in line[2:].split(",") if flag.strip()]


def _format(entry: Any) -> tuple[str, re.Pattern[str] | None]:
    return next((FORMATS[flag] for flag in _flags(entry) if flag in FORMATS), ("", None))


def _pieces(text: str, entry: Any) -> Pieces:
    """`%%` and `{{` stay doubled, as in an app's strings, since a memory stores them doubled."""
    _, directive = _format(entry)
    pieces: Pieces = [""]
    for index, part in enumerate(directive.split(text) if directive else [text]):
        if index % 2 and part not in ("%%", "{{", "}}", "''"):
            pieces += [Span(part, Kind.NAME), ""]
            continue
        first, *rest = LINE_BREAK.split("'" if index % 2 and part == "''" else part)
        pieces[-1] = f"{pieces[-1]}{first}"
        pieces += [Span(each, Kind.BREAK, "br") if each == "\n" else each for each in rest]
    return merged(with_codes_enclosed(pieces, lambda inside: _text(merged(inside), entry)))


def _text(pieces: Pieces, entry: Any) -> str:
    """Only a span may hold a directive. In text, a sign that would start a directive is doubled."""
    doubled, directive = _format(entry)
    if not directive:
        return as_text(pieces)

    def escape(text: str) -> str:
        text = re.sub(rf"([{doubled}])\1?", r"\1\1", text)
        return re.sub("[{}]+", r"'\g<0>'", text) if doubled == JAVA[0] else text

    def written(piece: str | Span) -> str:
        is_text = isinstance(piece, str) or piece.kind is Kind.TERM
        parts = [as_text([piece])] if is_text else directive.split(as_text([piece]))
        return "".join(part if index % 2 else escape(part) for index, part in enumerate(parts))

    return "".join(map(written, pieces))


def _plurals(entry: Any, texts: list[str], forms: list[list[int]]) -> list[str]:
    """The form for 1 gets the singular, unless the form also serves 21 and the singular lacks the count."""
    singular, plural = (
        Counter(piece.text for piece in protect(_pieces(text, entry)) if isinstance(piece, Span))
        for text in _sources(entry)
    )
    return [
        texts[0] if 1 in counts and 5 not in counts and (max(counts) == 1 or singular == plural) else texts[1]
        for counts in forms
    ]


def _complete_header(catalogue: Any, path: Path, language: str, has_plurals: bool) -> list[list[int]]:
    """Fill in what a template leaves open. Returns, for each plural form, some counts that take it."""
    header, added = catalogue.parseheader(), {}
    declared = _language(catalogue)
    check_declared(path, declared, language, "language")
    if not declared and base_language(language):
        added["Language"] = language_tag(language).replace("-", "_")
    if "charset" not in header.get("Content-Type", ""):
        added["Content_Type"] = "text/plain; charset=UTF-8"
    rule = header.get("Plural-Forms", "INTEGER")
    if "INTEGER" in rule and (has_plurals or "Plural-Forms" in header):
        code = (declared or language_tag(language)).replace("-", "_")
        known = PLURALS.get(code) or PLURALS.get(base_language(code))
        rule = added["Plural_Forms"] = "nplurals={}; plural={};".format(*known or (2, "(n != 1)"))
        if not known:
            logger.warning("%s has no Plural-Forms, so those of English are used.", path)
    if added:
        catalogue.updateheader(add=True, **added)
    return _plural_forms(rule, path) if has_plurals else []


def _plural_forms(rule: str, path: Path) -> list[list[int]]:
    try:
        found = re.fullmatch(r"\s*nplurals\s*=\s*(\d\d?)\s*;\s*plural\s*=([^;]+);?\s*", rule)
        form = gettext.c2py(found[2].strip() if found else "")
        return [[n for n in range(200) if form(n) == index] for index in range(int(found[1] if found else 0))]
    except (ValueError, ArithmeticError):
        raise UserError(f"{path}: the header's Plural-Forms is not a valid formula: {rule!r:.200}") from None
