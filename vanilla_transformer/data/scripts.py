"""Whether pairs are in the scripts of their languages, or the other way round."""

from collections.abc import Iterable

import regex

from .languages import usual_script

# The script codes that stand for several of Unicode's scripts, or for a style of one.
UNICODE_SCRIPTS = {
    "Hans": ["Hani"],
    "Hant": ["Hani"],
    "Jpan": ["Hani", "Hira", "Kana"],
    "Kore": ["Hang", "Hani"],
    "Aran": ["Arab"],
}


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
