"""Text with no translation. In a target language it is back-translated; a teacher also takes a source's."""

import re
from collections.abc import Sequence
from itertools import chain, islice
from pathlib import Path
from typing import Any

from datasets import Dataset

from ..errors import UserError
from ..runtime.files import read_lines, suffix
from .cache import cached_by_text, scan
from .corpus import Corpus
from .directions import Direction
from .holdout import leave_out
from .languages import base_language, matching
from .readers import SUFFIXES
from .readers.columns import HEAD

NOT_PLAIN_TEXT = {*SUFFIXES, ".docx"} - {".txt"}
COMPARED_LINES = 2_000  # whose words show whether monolingual text is in the wrong language


def take_corpus(paths: list[Path], source: str | None, target: str | None, encoding: str) -> Corpus:
    """Remove the first file of the source language from `paths`. It stands in for a run's missing pairs."""
    if not source or not target or "," in source + target:
        raise UserError("With no `data`, name one language as `source` and one as `target`.")
    for path in paths:
        if _language_of_file(path, [(source, target)], [(source, target)], has_teacher=True) == source:
            paths.remove(path)
            splits = {"train": _read_monolingual(path, encoding)}
            return Corpus(str(path), source, target, splits, remarks=[f"{path} is read as {source}."])
    raise UserError(f"With no `data`, some `monolingual` text must be in {source}, to hold lines out of.")


def add_monolingual(mixture: Any, path: Path, encoding: str, has_teacher: bool, has_pairs: bool) -> None:
    """Add a file's lines to a `Mixture`, once for each direction that they are to be translated in."""
    language, ways = _language_of_file(path, mixture.directions, mixture.forward, has_teacher), []
    lines, (left_out,) = leave_out([_read_monolingual(path, encoding)], mixture.unseen())
    mixture.remarks.append(
        f"{path} is read as {language}. Left out {left_out:,} lines that are validation or test sentences."
    )
    if not len(lines):
        raise UserError(f"{path} has no text besides validation and test sentences.")
    mixture.files.append({"name": str(path), "language": language, "lines": len(lines), "left_out": left_out})
    for way, pairs in mixture.train.items():
        if language in (way if has_teacher else way[1:]):
            if has_pairs:
                _check_words(lines, pairs, way, int(way.target == language), path)
            ways.append(way.reverse if way.target == language else way)
    mixture.monolingual += [(way, lines) for way in dict.fromkeys(ways)]


def _read_monolingual(path: Path, encoding: str) -> Dataset:
    """Each line that is not blank, paired with itself, so that it is kept and tokenised as a corpus is."""
    if suffix(path) in NOT_PLAIN_TEXT:
        raise UserError(f"`monolingual` takes plain text with a sentence on each line, which {path} is not.")
    lines = filter(str.strip, read_lines(path.expanduser(), encoding))
    head = list(islice(lines, HEAD))
    if not head:
        raise UserError(f"{path} holds no text.")
    if all("\t" in line.strip() for line in head):
        raise UserError(f"{path} has columns, separated by tabs. `monolingual` takes the sentences alone.")
    return cached_by_text(((line, line) for line in chain(head, lines)), str(path))


def _language_of_file(
    path: Path, directions: Sequence[Any], forward: Sequence[Any], has_teacher: bool
) -> str:
    """The last of the model's languages in the file's name, else the only target (with a teacher, source)."""
    usual = list(dict.fromkeys(way[0 if has_teacher else 1] for way in forward))
    languages = list(dict.fromkeys(language for direction in directions for language in direction))
    allowed = languages if has_teacher else [target for _, target in directions]
    words = re.split(r"[._ ]", path.name)
    named = [languages[i] for word in words for i in matching(languages, word)[:1]]
    if not named and len(last := words[0].rpartition("-")[2]) > 1:  # as in news-de.txt
        named = [languages[i] for i in matching(languages, last)[:1]]
    ending = path.name.removesuffix(".gz").removesuffix(".txt").rpartition(".")[2]
    if not named and len(ending) == 2 and base_language(ending):
        named = [ending]
    listed = ", ".join(dict.fromkeys(allowed))
    if named and named[-1] not in allowed:
        raise UserError(
            f"By its name, {path} is in {named[-1]}, but `monolingual` text must be in a language that the "
            f"model writes, or with a `teacher` reads: {listed}. Rename it if it is one of these."
        )
    if not named and usual[1:]:
        raise UserError(f"Put the language of {path} in its name, as in text.{usual[0]}: one of {listed}.")
    return (named or usual)[-1]


def _check_words(lines: Dataset, pairs: Dataset, direction: Direction, side: int, path: Path) -> None:
    """Refuse text that is taken for one `side`'s language, but has far more of the other side's words."""

    def words(texts: Dataset, side: int) -> list[str]:
        sample = islice(scan(texts), COMPARED_LINES)
        return [word for pair in sample for word in re.findall(r"\w+", pair[side][:1000].lower())]

    own, other, text = set(words(pairs, side)), set(words(pairs, 1 - side)), words(lines, 1)
    like_own, like_other = (sum(word in known for word in text) for known in (own, other))
    if like_other > max(2 * like_own, len(text) / 4):
        raise UserError(
            f"By its words, {path} is in {direction[1 - side]}, not {direction[side]}. Put its language in "
            "the file's name. Without a `teacher`, it must be one that the model writes."
        )
