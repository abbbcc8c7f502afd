"""Which language a code, a column heading or a file name stands for, and which script it is written in."""

from collections.abc import Iterable, Sequence
from functools import cache, lru_cache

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


def base_language(code: str | None) -> str:
    """The shortest code of a language (`zh` for `cmn`, `zho` or `zh-CN`), or "" if there is none."""
    language = _parse(code or "")
    return (language.language or "") if language else ""


def usual_script(code: str) -> str:
    """`Cyrl` for `ru` and `Latn` for `sr-Latn`, or "" if the code names no language."""
    language = _parse(code)
    return (language.maximize().script or "") if language else ""


def language_name(code: str) -> str:
    """`German` for `de` and `Portuguese (pt-BR)` for `pt-BR`. What is no language's code stays as it is."""
    language = _parse(code)
    if language is None or (name := _names().get(language.language or "", [""])[0]) == "":
        return code
    return f"{name} ({code})" if language.script or language.territory else name


def matching(labels: Sequence[str], language: str) -> list[int]:
    """The positions of the labels that name a language: those spelt like it, or else its other names."""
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
        is_open = [i for i, each in parsed.items() if not (each.script or each.territory)]
        parsed = {i: each for i, each in parsed.items() if i in is_open or each.maximize().script == script}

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
        tag = _codes_by_name().get(tag, tag)
    return Language.get(tag).prefer_macrolanguage() if len(tag) < 30 and tag_is_valid(tag) else None


@cache
def _codes_by_name() -> dict[str, str]:
    """The English names of the languages that have two-letter codes."""
    return {name.lower(): code for code, names in _names().items() if len(code) == 2 for name in names}


@cache
def _names() -> dict[str, list[str]]:
    """Each language's English names."""
    entries = [entry for entry in parse_registry() if entry.get("Type") == "language"]
    return {entry["Subtag"]: [name.split(" (")[0] for name in entry["Description"]] for entry in entries}
