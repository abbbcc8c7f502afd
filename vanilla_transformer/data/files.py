"""Which files on disk a DATA argument stands for."""

import re
from pathlib import Path

from ..errors import UserError
from .formats import SUFFIXES, suffix
from .languages import matching
from .splits import SPLITS, split_in

Files = tuple[Path, ...]  # one file of pairs, or two line-aligned files

SHARD = re.compile(r"-\d+-of-\d+")


def find_files(path: Path, source: str, target: str) -> dict[str, list[Files]] | None:
    """The files of each split of a folder, a file or a prefix. None if nothing on disk has that name."""
    if path.is_file() and suffix(path) in SUFFIXES:
        return {"train": [(path,)]}
    prefix = path.name.removesuffix(".")
    siblings = [file for file in _listing(path.parent) if _name_parts(file)[0] == prefix]
    if aligned := _aligned(siblings, source, target):
        return {"train": aligned}
    if path.is_dir():
        return _folder(path, source, target)
    if path.is_file():
        raise UserError(
            f"{path} is not in a known format ({', '.join(SUFFIXES)}). For two line-aligned files such as "
            f"corpus.{source} and corpus.{target}, give their common prefix: corpus."
        )
    if siblings:
        raise UserError(f"Expected {path}.{source} and {path}.{target}, but found {_names(siblings)}.")
    return None


def _folder(folder: Path, source: str, target: str) -> dict[str, list[Files]]:
    files = _listing(folder) + _listing(folder / "data")  # where a dataset's repository keeps them
    aligned = _aligned(files, source, target)
    rest = [file for file in files if not any(file in pair for pair in aligned)]
    tables: list[Files] = [(file,) for file in rest if suffix(file) in SUFFIXES]
    splits = {}
    for split in SPLITS:
        found = [x for x in aligned if split_in(x[0].name) == split]
        found = found or [x for x in tables if split_in(x[0].name) == split]
        if len({SHARD.sub("", x[0].name) for x in found}) > 1:
            names = _names([x[0] for x in found])
            raise UserError(f"{folder} has several {split} sets: {names}. Keep one there, or name one alone.")
        if found:
            splits[split] = found
    for file in rest:
        language = [_name_parts(file)[1]]
        unread = split_in(file.name) not in (None, *splits)
        if unread and (matching(language, source) or matching(language, target)):
            raise UserError(f"{file} has no partner: expected one file for {source} and one for {target}.")
    if splits:
        return splits
    # A table with no header would fit any languages, so among other files its name must give the target.
    fitting = aligned or [
        (file,)
        for (file,) in tables
        if len(files) == 1 or matching(re.split(r"[\W_]", file.name.partition(".")[0]), target)
    ]
    if len(fitting) != 1:
        raise UserError(
            f"{folder} holds neither train, val and test files nor exactly one {source}-{target} corpus. "
            f"Found: {_names(files)}. Name one file, or the common prefix of two."
        )
    return {"train": fitting}


def _aligned(files: list[Path], source: str, target: str) -> list[Files]:
    groups: dict[str, list[Path]] = {}
    for file in files:
        groups.setdefault(_name_parts(file)[0], []).append(file)
    pairs: list[Files] = []
    for group in groups.values():
        languages = [_name_parts(file)[1] for file in group]
        sources, targets = matching(languages, source), matching(languages, target)
        if sources and targets and sources != targets:
            if len(sources) > 1 or len(targets) > 1:
                raise UserError(f"Cannot tell which two of these to read: {_names(group)}.")
            pairs.append((group[sources[0]], group[targets[0]]))
    return pairs


def _name_parts(file: Path) -> tuple[str, str]:
    """`train` and `en`, for train.en, train.en.gz, train.en.txt or train_en.txt."""
    name = re.sub(r"(?i)(\.txt)?(\.gz)?$", "", file.name)
    prefix, _, language = name.rpartition("." if "." in name else "_")
    return prefix, language


def _listing(folder: Path) -> list[Path]:
    files = sorted(file for file in folder.iterdir() if file.is_file()) if folder.is_dir() else []
    return [file for file in files if not file.name.lower().startswith((".", "~", "readme", "licen"))]


def _names(files: list[Path]) -> str:
    return ", ".join(file.name for file in files[:20]) + (", ..." if len(files) > 20 else "") or "no files"
