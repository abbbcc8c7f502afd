"""Which language a column's heading names, such as `Deutsch`, `English (US)` or `text_de`.

The names are CLDR's, from the `language_data` library.
"""

from contextlib import suppress
from functools import cache, lru_cache
from typing import NamedTuple

import regex
from language_data.names import name_to_code

from ..languages import base_language

MAX_CHARACTERS, MAX_WORDS = 60, 6
# Each ideograph is a word, and so is each part of a name such as germanText.
WORD = regex.compile(
    r"(?V1)\p{Han}|\p{Lu}{2,}(?!\p{Ll})|[\p{L}--\p{Han}][[\p{L}\p{M}]--[\p{Lu}\p{Han}]]*|\d+"
)
SENTENCE_END = regex.compile(r"[\p{Sentence_Terminal}…]\W*$")
SIDE_WORDS = {"source", "target", "src", "tgt", "trg"}


class Heading(NamedTuple):
    """`German (Austria) text` has the code `de-AT`, and the other word `text`."""

    code: str
    other_words: tuple[str, ...]


def is_label(text: str) -> bool:
    """Whether a text is short and unpunctuated enough to be a heading."""
    return len(text) <= MAX_CHARACTERS and len(text.split()) <= MAX_WORDS and not SENTENCE_END.search(text)


@lru_cache(maxsize=4096)
def read_heading(label: str, source: str, target: str) -> Heading | None:
    """None unless the label names exactly one language.

    The source and the target may be named in any language, or by a code. Another language is recognised if
    it has a two-letter code, and is named in English, in the source language or in the target language.
    """
    if not is_label(label):
        return None
    wanted = tuple(filter(None, map(base_language, (source, target))))
    words = WORD.findall(label)
    for find in (_name_at, _code_at):
        for start in range(len(words)):
            code, length = find(words[start:], wanted)
            if code:
                return _heading(code, words[:start] + words[start + length :], wanted)
    return None


def resembled(text: str, source: str, target: str) -> set[str]:
    """Which of the two languages a text may name, even shortened or in another form: `Dt.`, `Němsce`."""
    words, found = WORD.findall(text[:300].replace("_", " ")), set()
    for language in (source, target):
        for name in _names(language, source, target):
            for word in map(str.lower, words):
                is_short_for = len(words) <= 2 and regex.match(".*?".join(word[:12]), name)
                if is_short_for or word.startswith(name[: 3 if len(words) <= 2 else 6]):
                    found.add(language)
    return found


@cache
def _names(language: str, source: str, target: str) -> set[str]:
    """The words of a language's names in English, in the source language and in the target language."""
    from babel import Locale, localedata

    locales = [Locale(code) for code in map(base_language, ("en", source, target)) if localedata.exists(code)]
    return {
        word
        for locale in locales
        for word in locale.languages.get(base_language(language), "").lower().split()
    }


def _heading(code: str, words: list[str], wanted: tuple[str, ...]) -> Heading | None:
    """Add the region or script that the other words give, as `BR`, `Brazil` and `Cyrillic` do."""
    other_words = []
    while words:
        subtag, length = _subtag_at(words, wanted)
        again = base_language(_name_at(words, wanted)[0] or _code_at(words, wanted)[0])
        if again == base_language(code) and words[0].lower() == again:  # English (EN), German (DE)
            length = 1
        elif subtag and base_language(f"{code}-{subtag}"):
            code = f"{code}-{subtag}"
        elif again and again != base_language(code):
            return None
        elif not again and words[0].lower() not in SIDE_WORDS:
            other_words.append(words[0].lower())
        words = words[length:]
    return Heading(code, tuple(other_words))


def _name_at(words: list[str], wanted: tuple[str, ...]) -> tuple[str, int]:
    """The language whose name the words start with, and how many words that name has."""
    known, anywhere = _look_up("language", words, ("en", *wanted)), _look_up("language", words, ("und",))
    for code, length in (known, anywhere):
        if base_language(code) in wanted:
            return code, length
    return known if len(base_language(known[0])) == 2 else ("", 1)


def _code_at(words: list[str], wanted: tuple[str, ...]) -> tuple[str, int]:
    return words[0] if len(words[0]) <= 3 and base_language(words[0]) in wanted else "", 1


def _subtag_at(words: list[str], wanted: tuple[str, ...]) -> tuple[str, int]:
    if regex.fullmatch(r"(?!ID)[A-Z]{2}|Han[st]|Latn|Cyrl|Arab", words[0]):
        return {"UK": "GB"}.get(words[0], words[0]), 1
    territory = _look_up("territory", words, ("en", *wanted))
    return territory if territory[0] else _look_up("script", words, ("en", *wanted))


def _look_up(category: str, words: list[str], locales: tuple[str, ...]) -> tuple[str, int]:
    """The code of the longest name that the words start with, and its length. The locale `und` is any.

    The library ignores what follows a name, which also lets `Deutscher` pass for `Deutsch`.
    """
    found = "", 1
    for locale in locales:
        with suppress(OSError, RuntimeError):  # it has no names in this locale
            for length in range(1, min(len(words), MAX_WORDS) + 1):
                phrase = regex.sub(r"(?<=\p{Han}) | (?=\p{Han})", "", " ".join(words[:length]))
                if (code := name_to_code(category, phrase, locale)) and code != found[0]:
                    found = code, length
        if found[0]:
            break
    return found
