"""An app's strings: i18next JSON, Android XML and Apple .strings. Each language has a file of its own."""

import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from ....errors import UserError
from ....runtime.files import read_text, suffix
from ....runtime.lines import open_file, reading
from ...languages import base_language, matching
from . import android, apple, i18next
from .entry import Value

FORMATS = {".json": i18next, ".xml": android, ".strings": apple}
ICU_CHOICE = re.compile(r"\{\s*+[\w.]++\s*+,\s*+(?:plural|select)")
DEFAULT = ""  # the label of Android's `values` and Apple's `Base.lproj`, which name no language


def is_app_strings(path: Path) -> bool:
    return suffix(path) in FORMATS


def read_entries(path: Path, encoding: str) -> tuple[str, list[Value]]:
    """The file's text, and the strings in it that are to be translated."""
    text = read_text(path, encoding)
    return text, list(FORMATS[suffix(path)].parse(text, path))


def named_language(file: Path, partner: Path) -> str:
    """The language whose code sets its path apart from its partner's, as in `fr.json` beside `en.json`."""
    for ((_, rest), label), ((_, other_rest), other) in zip(
        *map(_readings, (file.absolute(), partner.absolute())), strict=True
    ):
        letters = (
            "{2,3}" if file.parent.name.startswith("values-") else "{2}"
        )  # `new` and `app` are codes too
        if (
            rest == other_rest
            and label != other
            and re.fullmatch(rf"[a-z]{letters}(?:[-_]\w+)*", label)
            and base_language(label)
        ):
            return label
    return ""


def find_app_strings(path: Path, source: str, target: str) -> list[tuple[Path, Path]]:
    """The source and the target file of each set of strings in a folder, or of the set that a file is in."""
    if path.is_dir():
        files = [*path.glob("*"), *path.glob("*/*")]
    elif path.is_file() and is_app_strings(path):
        path = path.absolute()
        files = [*path.parent.glob("*"), *(folder / path.name for folder in path.parent.parent.glob("*"))]
    else:
        return []
    sets: dict[tuple[Path, str], dict[str, Path]] = {}
    for file in sorted(filter(is_app_strings, files)):
        for key, language in _readings(file):
            sets.setdefault(key, {})[language] = file
    pairs = [pair for each in sets.values() if (pair := _pair(each, source, target))]
    return [pair for pair in pairs if path.is_dir() or path in pair]


def read_app_strings(
    source: Path, target: Path, encoding: str, notes: Counter[str]
) -> Iterator[tuple[str, str]]:
    """A pair for each key that both files have. Of a key that is given twice, the last counts."""
    texts, translations = (
        {entry.key: _text(entry) for entry in read_entries(path, encoding)[1]} for path in (source, target)
    )
    for key, text in texts.items():
        notes["app strings"] += 1
        translation = translations.pop(key, "")
        if not (text.strip() and translation.strip()):
            notes["untranslated, left out"] += 1
        elif text == translation:
            notes["the same in both languages, left out"] += 1
        elif ICU_CHOICE.search(text + translation):
            notes["with an ICU plural or select, left out"] += 1
        else:
            yield text, translation
    if translations:
        notes[f"only in {target.parent.name}/{target.name}, left out"] += len(translations)


def _readings(file: Path) -> Iterator[tuple[tuple[Path, str], str]]:
    """What in a file's path may be its language, each time with the rest, which its partner shares."""
    folder, (stem, _, ending) = file.parent.name, file.name.removesuffix(".gz").rpartition(".")
    if found := re.fullmatch(r"values(?:-(?:b\+)?(.+))?", folder):  # values-pt-rBR, values-b+sr+Latn
        folder = re.sub(r"-r(?=[A-Z]{2})|\+", "-", found[1] or DEFAULT)
    yield (
        (file.parent.parent, f"*/{file.name}"),
        DEFAULT if folder == "Base.lproj" else folder.removesuffix(".lproj"),
    )
    name, _, language = stem.rpartition(".")  # de.json, shop.de.json
    yield (file.parent, f"{name}.*.{ending}"), language or stem


def _pair(files: dict[str, Path], source: str, target: str) -> tuple[Path, Path] | None:
    labels = [label for label, file in files.items() if file.is_file()]
    sources, targets = (
        [files[labels[i]] for i in matching(labels, language)] for language in (source, target)
    )
    # The default files are in the app's own language, which is whichever of the two has no files.
    default = [files[DEFAULT]] if DEFAULT in labels and bool(sources) != bool(targets) else []
    sources, targets = sources or default, targets or default
    if not (sources and targets) or sources == targets or _is_corpus(targets[0]):
        return None
    if len(sources) > 1 or len(targets) > 1:
        raise UserError(f"Cannot tell which two of these to read: {', '.join(map(str, sources + targets))}.")
    return sources[0], targets[0]


def _is_corpus(path: Path) -> bool:
    """JSON Lines or a test set's XML is no app's file, even if it is named for a language."""
    sign = rb"\}[ \r]{0,9}\n\{" if suffix(path) == ".json" else rb"<(?:mteval|srcset|refset|dataset)[\s>]"
    with reading(path), open_file(path, "rb") as file:
        return bool(re.search(sign, file.read(100_000)))


def _text(entry: Value) -> str:
    return "".join(part if isinstance(part, str) else part.text or "" for part in entry.parts)
