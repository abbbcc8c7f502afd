"""Text in one language, with no translation."""

import re
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

from datasets import Dataset

from ..errors import UserError
from .cache import cached_by_text
from .directions import Direction
from .languages import matching
from .lines import read_lines

NOT_PLAIN_TEXT = {
    "csv",
    "tsv",
    "json",
    "jsonl",
    "parquet",
    "tmx",
    "xlsx",
    "po",
    "xlf",
    "xliff",
    "docx",
    "pdf",
}


def read_monolingual(path: Path, encoding: str) -> Dataset:
    """Each line that is not blank, paired with itself, so that it is kept and tokenised as a corpus is."""
    if path.name.lower().removesuffix(".gz").rpartition(".")[2] in NOT_PLAIN_TEXT:
        raise UserError(f"`monolingual` takes plain text with a sentence on each line, which {path} is not.")

    def pairs() -> Iterator[tuple[str, str]]:
        return ((line, line) for line in read_lines(path.expanduser(), encoding) if line.strip())

    if next(pairs(), None) is None:
        raise UserError(f"{path} holds no text.")
    return cached_by_text(pairs(), str(path))


def language_of_file(path: Path, directions: Sequence[Direction], targets: Collection[str]) -> str:
    """The last of the model's languages in the file's name, or else the only one of `targets`."""
    languages = list(dict.fromkeys(language for direction in directions for language in direction))
    written = list(dict.fromkeys(direction.target for direction in directions))
    named = [languages[i] for word in re.split(r"[._ ]", path.name) for i in matching(languages, word)[:1]]
    if named and named[-1] not in written:
        raise UserError(
            f"By its name, {path} is in {named[-1]}, but `monolingual` text must be in a language that the "
            f"model writes: {', '.join(written)}. Rename it, or add `both_directions`."
        )
    if not named and len(targets) > 1:
        raise UserError(
            f"Put the language of {path} in its name, as in text.{written[0]}: one of {', '.join(written)}."
        )
    return named[-1] if named else next(iter(targets))
