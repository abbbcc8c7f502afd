"""An app's strings as a corpus. Each language has a file of its own, and the two are paired by key."""

import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from ...errors import UserError
from ...runtime.files import open_file, read_text, reading, suffix
from ..languages import base_language, matching
from .app_string_formats import PARSERS

ICU_CHOICE = re.compile(r"\{\s*+[\w.]++\s*+,\s*+(?:plural|select)")
DEFAULT = ""  # the label of Android's `values` and Apple's `Base.lproj`, which name no language


def is_app_strings(path: Path) -> bool:
    return suffix(path) in PARSERS


def find_app_strings(path: Path, source: str, target: str) -> list[tuple[Path, Path]]:
    """The source and the target file of each set of strings in a folder, or of the set that a file is in."""
    if path.is_dir():
        files = [*path.glob("*"), *path.glob("*/*")]
    elif path.is_file() and is_app_strings(path):
        path = path.absolute()
        files = [*path.parent.glob("*"), *(folder / path.name for folder in path.parent.parent.glob("*"))]
    else:
        return []
    sets: dict[Path, dict[str, Path]] = {}
    for file in sorted(filter(is_app_strings, files)):
        for pattern, label in _language_labels(file).items():
            sets.setdefault(pattern, {})[label] = file
    pairs = [pair for each in sets.values() if (pair := _pair(each, source, target))]
    return [pair for pair in pairs if path.is_dir() or path in pair]


def read_app_strings(
    source: Path, target: Path, encoding: str, notes: Counter[str]
) -> Iterator[tuple[str, str]]:
    """A pair for each key that both files have."""
    texts, translations = _texts(source, encoding), _texts(target, encoding)
    for name, text in texts.items():
        notes["app strings"] += 1
        translation = translations.pop(name, "")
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


def named_language(file: Path, partner: Path) -> str:
    """The language code in which the file's path differs from its partner's: `fr.json` beside `en.json`."""
    letters = "{2,3}" if file.parent.name.startswith("values-") else "{2}"  # `new` and `app` are codes too
    own, partners = (_language_labels(path.absolute()).items() for path in (file, partner))
    for (pattern, label), (other_pattern, other_label) in zip(own, partners, strict=True):
        is_code = re.fullmatch(rf"[a-z]{letters}(?:[-_]\w+)*", label) and base_language(label)
        if is_code and pattern.name == other_pattern.name and label != other_label:
            return label
    return ""


def _texts(path: Path, encoding: str) -> dict[str, str]:
    """The strings by name, without their tags. Of a key that is given twice, the last counts."""
    values = PARSERS[suffix(path)](read_text(path, encoding), path).values()
    return {x.name: "".join(y if isinstance(y, str) else y.text or "" for y in x.parts) for x in values}


def _language_labels(file: Path) -> dict[Path, str]:
    """The folder's name and the end of the file's name, either of which may be its language.

    The key of each is the path with `*` in that place, which the files of other languages share.
    """
    folder, (stem, _, ending) = file.parent.name, file.name.removesuffix(".gz").rpartition(".")
    if found := re.fullmatch(r"values(?:-(?:b\+)?(.+))?", folder):  # values-pt-rBR, values-b+sr+Latn
        folder = re.sub(r"-r(?=[A-Z]{2})|\+", "-", found[1] or DEFAULT)
    folder = DEFAULT if folder == "Base.lproj" else folder.removesuffix(".lproj")
    name, _, code = stem.rpartition(".")  # de.json, shop.de.json
    return {file.parent.parent / "*" / file.name: folder, file.parent / f"{name}.*.{ending}": code or stem}


def _pair(files: dict[str, Path], source: str, target: str) -> tuple[Path, Path] | None:
    labels = [label for label, file in files.items() if file.is_file()]
    sources, targets = ([files[labels[i]] for i in matching(labels, code)] for code in (source, target))
    # The default files are in the app's own language, which is whichever of the two has no files.
    default = [files[DEFAULT]] if DEFAULT in labels and bool(sources) != bool(targets) else []
    sources, targets = sources or default, targets or default
    if not (sources and targets) or sources == targets or _is_corpus(targets[0]):
        return None
    if len(sources) > 1 or len(targets) > 1:
        raise UserError(f"Cannot tell which two of these to read: {', '.join(map(str, sources + targets))}.")
    return sources[0], targets[0]


def _is_corpus(path: Path) -> bool:
    """JSON Lines and a test set's XML are not an app's strings, even if they are named for a language."""
    sign = rb"\}[ \r]{0,9}\n\{" if suffix(path) == ".json" else rb"<(?:mteval|srcset|refset|dataset)[\s>]"
    with reading(path), open_file(path, "rb") as file:
        return bool(re.search(sign, file.read(100_000)))
