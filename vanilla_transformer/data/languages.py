"""Which language a code, a name or a column's heading stands for, and which script it is written in.

Codes are BCP 47 tags, which `langcodes` parses. Names come from IANA's registry of subtags, which is in
English, and from Unicode's CLDR, which Babel holds in some 300 languages.
"""

import pickle
from collections.abc import Iterable, Sequence
from functools import cache, lru_cache
from itertools import product
from typing import NamedTuple

import regex
from langcodes import Language, tag_is_valid
from langcodes.registry_parser import parse_registry

CHINESE = {"zh", "yue", "wuu", "lzh"}
OPUS_CODES = {"pob": "pt-br", "zhs": "zh-hans", "zht": "zh-hant"}  # which no standard has
# The script codes that stand for several of Unicode's scripts, or for a style of one.
UNICODE_SCRIPTS = {
    "Hans": ["Hani"],
    "Hant": ["Hani"],
    "Jpan": ["Hani", "Hira", "Kana"],
    "Kore": ["Hang", "Hani"],
    "Aran": ["Arab"],
}
# Names in use that neither the registry nor Babel has, each after its code.
OTHER_LANGUAGES = """ar Classical Arabic, as асамська, be Belorussian, ceb Bisaya, de High German,
    el Neugriechisch, fa Western Persian, ga Irish Gaelic, hi Híndi, ht Kreyòl, hy Eastern Armenian,
    id Bahasa Indonesia, it Tiếng Italy, ja Nihongo, km Cambodian, ku Kurmanji, ky 柯尔克孜语,
    ms Bahasa Malaysia, nah Nahuatl, nds Plattdeutsch, ny Chinyanja, oj Ojibwe, pa 펀잡어, si Singhalese,
    st Sotho, zh Mandarin, zh Putonghua, zh Standard Chinese, zh 普通话"""
OTHER_REGIONS = "CZ Czech Republic, HK Hong Kong, HK Hongkong, HK 香港, MO Macao, TR Turkey, US USA"

MAX_CHARACTERS, MAX_WORDS = 60, 6  # in a heading
# A word of a heading. Each ideograph is one, and so is each part of a name such as germanText.
WORD = regex.compile(
    r"(?V1)\p{Han}|\p{Lu}{2,}(?!\p{Ll})|[\p{L}--\p{Han}][[\p{L}\p{M}]--[\p{Lu}\p{Han}]]*|\d+"
)
SENTENCE_END = regex.compile(r"[\p{Sentence_Terminal}…]\W*$")
SIDE_WORDS = {"source", "target", "src", "tgt", "trg"}


class Heading(NamedTuple):
    """`German (Austria) text` has the code `de-AT`, and the other word `text`."""

    code: str
    other_words: tuple[str, ...]


class Names(NamedTuple):
    """Codes by their names, each as its words in lower case."""

    languages: dict[str, str]
    subtags: dict[str, str]  # of regions and scripts


def base_language(code: str | None) -> str:
    """The shortest code of a language (`zh` for `cmn`, `zho` or `zh-CN`), or "" if there is none."""
    language = _parse(code or "")
    return (language.language or "") if language else ""


def usual_script(code: str) -> str:
    """`Cyrl` for `ru` and `Latn` for `sr-Latn`, or "" if the code names no language."""
    language = _parse(code)
    return (language.maximize().script or "") if language else ""


def language_name(code: str) -> str:
    """`German` for `de` and `Portuguese (pt-BR)` for `pt-BR`. Text that is no code stays as it is."""
    language = _parse(code)
    if language is None or not (names := _english_names().get(language.language or "")):
        return code
    return f"{names[0]} ({code})" if language.script or language.territory else names[0]


def matching(labels: Sequence[str], language: str) -> list[int]:
    """The positions of the labels that name a language: those spelt the same, or else equivalent ones."""
    exact = [i for i, label in enumerate(labels) if _spelling(label) == _spelling(language)]
    return exact or [i for i, label in enumerate(labels) if _agree(_parse(label), _parse(language))]


def best_matching(labels: Sequence[str], language: str) -> list[int]:
    """Of the `matching` labels, those that the code means: `cmn_Hans` for `zh`, `cmn_Hant` for `zh-TW`."""
    found, wanted = matching(labels, language), _parse(language)
    parsed = {i: each for i in found if (each := _parse(labels[i]))}
    if wanted is None or not parsed:
        return found
    script = wanted.maximize().script
    if wanted.script or wanted.territory:  # `zh-TW` is never `zh-Hans`, though `sr` may be `sr-Latn`
        unspecific = [i for i, each in parsed.items() if not (each.script or each.territory)]
        parsed = {
            i: each for i, each in parsed.items() if i in unspecific or each.maximize().script == script
        }

    def rank(label: Language) -> tuple[bool, ...]:
        in_script, in_territory = label.maximize().script == script, label.territory == wanted.territory
        return in_script, in_territory, label.script == script

    best = max(map(rank, parsed.values()), default=None)
    return [i for i, label in parsed.items() if rank(label) == best]


def language_tag(code: str) -> str:
    """The BCP 47 tag for a file: `fr` for `fra`, and `zh-Hant` for `cmn_Hant`. "" if it names no language."""
    language = _parse(code)
    return language.to_tag() if language and language.language else ""


def looks_backwards(pairs: Iterable[tuple[str, str]], source: str, target: str) -> bool:
    """True if the scripts fit the languages far better when the two sides are swapped."""
    source_letter, target_letter = _letter(source), _letter(target)
    if source_letter is None or target_letter is None:
        return False
    openings = [(first[:200], second[:200]) for first, second in pairs]
    firsts = regex.findall(r"\p{L}", "".join(first for first, _ in openings))
    seconds = regex.findall(r"\p{L}", "".join(second for _, second in openings))
    if not firsts or not seconds:
        return False
    as_given = _share(firsts, source_letter) + _share(seconds, target_letter)
    swapped = _share(firsts, target_letter) + _share(seconds, source_letter)
    return swapped > as_given + 0.5


def is_label(text: str) -> bool:
    """Whether a text is short and unpunctuated enough to be a heading."""
    return len(text) <= MAX_CHARACTERS and len(text.split()) <= MAX_WORDS and not SENTENCE_END.search(text)


@lru_cache(maxsize=4096)
def read_heading(label: str, source: str, target: str) -> Heading | None:
    """The language in a label such as `Deutsch`, `English (US)` or `text_de`, if it names exactly one.

    The source and the target may be named in any language, or by a code. Another language is recognised if
    it has a two-letter code, and is named in English, in the source language or in the target language.
    """
    wanted = frozenset(filter(None, map(base_language, (source, target))))
    words = WORD.findall(label) if is_label(label) else []
    for find in (_leading_name, _leading_code):
        for start in range(len(words)):
            code, length = find(words[start:], wanted)
            if code:
                return _heading(code, words[:start] + words[start + length :], wanted)
    return None


def resembled_languages(text: str, source: str, target: str) -> set[str]:
    """Which of the two languages a text may name, even abbreviated or inflected: `Dt.`, `Němsce`."""
    from babel import Locale, localedata

    locales = [Locale(code) for code in map(base_language, ("en", source, target)) if localedata.exists(code)]
    words, found = WORD.findall(text[:300]), set()
    for language in (source, target):
        names = " ".join(locale.languages.get(base_language(language), "") for locale in locales)
        for name, word in product(names.lower().split(), map(str.lower, words)):
            is_abbreviation = len(words) <= 2 and regex.match(".*?".join(word[:12]), name)
            if is_abbreviation or word.startswith(name[: 3 if len(words) <= 2 else 6]):
                found.add(language)
    return found


def _heading(code: str, words: list[str], wanted: frozenset[str]) -> Heading | None:
    """Add to a language the region or script that the other words give, as `BR` and `Cyrillic` do."""
    other_words = []
    while words:
        subtag, length = _leading_subtag(words, wanted)
        named = base_language(_leading_name(words, wanted)[0] or _leading_code(words, wanted)[0])
        if named == base_language(code) and words[0].lower() == named:  # English (EN), German (DE)
            length = 1
        elif subtag and base_language(f"{code}-{subtag}"):
            code = f"{code}-{subtag}"
        elif named and named != base_language(code):
            return None
        elif not named and words[0].lower() not in SIDE_WORDS:
            other_words.append(words[0].lower())
        words = words[length:]
    return Heading(code, tuple(other_words))


def _leading_name(words: list[str], wanted: frozenset[str]) -> tuple[str, int]:
    code, length = _look_up(words, _names(wanted).languages)
    return (code, length) if base_language(code) in wanted or len(base_language(code)) == 2 else ("", 1)


def _leading_code(words: list[str], wanted: frozenset[str]) -> tuple[str, int]:
    return words[0] if len(words[0]) <= 3 and base_language(words[0]) in wanted else "", 1


def _leading_subtag(words: list[str], wanted: frozenset[str]) -> tuple[str, int]:
    if regex.fullmatch(r"(?!ID)[A-Z]{2}|Han[st]|Latn|Cyrl|Arab", words[0]):
        return {"UK": "GB"}.get(words[0], words[0]), 1
    return _look_up(words, _names(wanted).subtags)


def _look_up(words: list[str], codes: dict[str, str]) -> tuple[str, int]:
    """The code of the longest name that the words start with, or "", and how many words that name has.

    A name of four letters or more may have an ending, so `Deutscher` passes for `Deutsch`.
    """
    text = " ".join(words).casefold()
    for end in range(len(text), 0, -1):
        if text[:end] in codes and (end >= 4 or text[end : end + 1] in ("", " ")):
            return codes[text[:end]], text.count(" ", 0, end) + 1
    return "", 1


def _letter(language: str) -> regex.Pattern[str] | None:
    script = usual_script(language)
    try:
        return regex.compile("|".join(rf"\p{{Script={x}}}" for x in UNICODE_SCRIPTS.get(script, [script])))
    except regex.error:  # not a language, or not a script that Unicode has
        return None


def _share(letters: list[str], letter: regex.Pattern[str]) -> float:
    return len(letter.findall("".join(letters))) / len(letters)


def _agree(a: Language | None, b: Language | None) -> bool:
    """`pt` agrees with `pt-BR`, but `pt-PT` does not."""
    if a is None or b is None or a.language != b.language:
        return False
    return all(x == y for x, y in [(a.script, b.script), (a.territory, b.territory)] if x and y)


def _spelling(label: str) -> str:
    return label.strip().lower().replace("_", "-")


@lru_cache(maxsize=1024)
def _parse(label: str) -> Language | None:
    tag = _spelling(label)
    tag = OPUS_CODES.get(tag, tag)
    if len(tag) > 3:
        tag = _two_letter_codes().get(tag, tag)
    return Language.get(tag).prefer_macrolanguage() if len(tag) < 30 and tag_is_valid(tag) else None


@cache
def _two_letter_codes() -> dict[str, str]:
    """Each two-letter code, by its language's English names."""
    return {
        name.lower(): code for code, names in _english_names().items() if len(code) == 2 for name in names
    }


@cache
def _english_names() -> dict[str, list[str]]:
    entries = [entry for entry in parse_registry() if entry.get("Type") == "language"]
    return {entry["Subtag"]: [name.split(" (")[0] for name in entry["Description"]] for entry in entries}


@cache
def _names(wanted: frozenset[str]) -> Names:
    """All names in English and in the `wanted` languages, and the names of those languages in any other."""
    from babel import localedata

    registered = {name: code for code, names in _english_names().items() for name in names}
    foreign: dict[str, str] = {}
    local, subtags = _listed(OTHER_LANGUAGES), _listed(OTHER_REGIONS)
    for locale in sorted(localedata.locale_identifiers()):
        with open(localedata.resolve_locale_filename(locale), "rb") as file:
            data = pickle.load(file)  # Babel's `Locale` would keep every locale's data in memory
        languages = {name: code.replace("_", "-") for code, name in data["languages"].items()}
        if locale.partition("_")[0] in ("en", *wanted):
            local |= languages
            subtags |= {name: code for code, name in (data["scripts"] | data["territories"]).items()}
        else:
            foreign |= {name: code for name, code in languages.items() if base_language(code) in wanted}
    return Names(_by_words(registered, foreign, local), _by_words(subtags))


def _listed(entries: str) -> dict[str, str]:
    return {name: code for code, name in (entry.split(maxsplit=1) for entry in entries.split(","))}


def _by_words(*tables: dict[str, str]) -> dict[str, str]:
    """The last table wins. `isiZulu` is two words and `isizulu` is one, so each name has two spellings."""
    spellings = ((x, code) for table in tables for name, code in table.items() for x in (name, name.lower()))
    return {" ".join(WORD.findall(name)).casefold(): code for name, code in spellings}
