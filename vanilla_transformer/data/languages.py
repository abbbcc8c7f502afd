"""Which language a code, a column heading or a file suffix stands for."""

from collections.abc import Sequence
from functools import cache, lru_cache

from langcodes import Language, tag_is_valid
from langcodes.registry_parser import parse_registry

CHINESE = {"zh", "yue", "wuu", "lzh"}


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
