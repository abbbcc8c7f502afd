"""Text in one language, with no translation."""

import re
from collections.abc import Collection, Iterator, Sequence
from itertools import islice
from pathlib import Path

from datasets import Dataset

from ..errors import UserError
from ..runtime.lines import read_lines
from .cache import cached_by_text, scan
from .directions import Direction
from .languages import base_language, matching
from .readers.columns import HEAD
from .readers.formats import SUFFIXES, suffix

NOT_PLAIN_TEXT = {*SUFFIXES, ".docx"} - {".txt"}
COMPARED_LINES = 2_000


def read_monolingual(path: Path, encoding: str) -> Dataset:
    """Each line that is not blank, paired with itself, so that it is kept and tokenised as a corpus is."""
    if suffix(path) in NOT_PLAIN_TEXT:
        raise UserError(f"`monolingual` takes plain text with a sentence on each line, which {path} is not.")

    def pairs() -> Iterator[tuple[str, str]]:
        return ((line, line) for line in read_lines(path.expanduser(), encoding) if line.strip())

    if next(pairs(), None) is None:
        raise UserError(f"{path} holds no text.")
    if all("\t" in line.strip() for line, _ in islice(pairs(), HEAD)):
        raise UserError(f"{path} has columns, separated by tabs. `monolingual` takes the sentences alone.")
    return cached_by_text(pairs(), str(path))


def language_of_file(path: Path, directions: Sequence[Direction], targets: Collection[str]) -> str:
    """The last of the model's languages in the file's name, or else the only one of `targets`."""
    languages = list(dict.fromkeys(language for direction in directions for language in direction))
    written = list(dict.fromkeys(direction.target for direction in directions))
    words = re.split(r"[._ ]", path.name)
    named = [languages[i] for word in words for i in matching(languages, word)[:1]]
    if not named and len(last := words[0].rpartition("-")[2]) > 1:  # as in news-de.txt
        named = [languages[i] for i in matching(languages, last)[:1]]
    ending = path.name.removesuffix(".gz").removesuffix(".txt").rpartition(".")[2]
    if not named and len(ending) == 2 and base_language(ending):
        named = [ending]
    if named and named[-1] not in written:
        raise UserError(
            f"By its name, {path} is in {named[-1]}, but `monolingual` text must be in a language that the "
            f"model writes: {', '.join(written)}. Rename it if it is one of these."
        )
    if not named and len(targets) > 1:
        raise UserError(
            f"Put the language of {path} in its name, as in text.{written[0]}: one of {', '.join(written)}."
        )
    return named[-1] if named else next(iter(targets))


def check_language_of_text(lines: Dataset, pairs: Dataset, direction: Direction, path: Path) -> None:
    """Refuse text that is taken for the target language, but has far more of the sources' words."""

    def words(texts: Dataset, side: int) -> list[str]:
        sample = islice(scan(texts), COMPARED_LINES)
        return [word for pair in sample for word in re.findall(r"\w+", pair[side][:1000].lower())]

    sources, targets, text = set(words(pairs, 0)), set(words(pairs, 1)), words(lines, 1)
    like_sources, like_targets = (sum(word in known for word in text) for known in (sources, targets))
    if like_sources > max(2 * like_targets, len(text) / 4):
        raise UserError(
            f"By its words, {path} is in {direction.source}, not {direction.target}. Back-translation takes "
            f"text in a language that the model writes. If it writes {direction.source}, put that in the "
            "file's name."
        )
