"""How far to trust a translation: its confidence and its warnings."""

from collections.abc import Sequence
from enum import Enum
from typing import TYPE_CHECKING, Any, NamedTuple

from ..runtime.console import warn_sparingly

if TYPE_CHECKING:
    from .memory.match import Match

DOUBTFUL = 0.45  # a line with less confidence is counted as doubtful


class ProblemKind(Enum):
    """Each value completes the summary "In all, 300 ..."."""

    SPAN = "spans may be out of place or untranslated"
    NUMBER = "numbers may have changed"
    TERM = "of a glossary's terms may be missed or misused"
    UNTRANSLATED = "translations are the same as their sources"
    ENDING = "endings of numbers are not translated"
    OMISSION = "translations may have left something out"
    REPETITION = "translations repeat themselves"
    LENGTH = "translations were stopped at their length limit"
    EMPTY = "translations are empty"
    SPLIT = "long sentences were translated in parts"
    UNFAMILIAR = "sentences are unlike any that the model knows"


class Problem(NamedTuple):
    """A warning about a translation. Users get it as a string that starts with its kind."""

    kind: ProblemKind
    message: str

    def __str__(self) -> str:
        return f"{self.kind.name.lower()}: {self.message}"

    def log(self, place: str = "") -> None:
        warn_sparingly(f"{place}: {self.message}" if place else self.message, self.kind.value)


class _Checked(NamedTuple):
    translation: str
    confidence: float  # from 0 to 1, for the least sure of its sentences
    warnings: list[str]


class CheckedTranslation(_Checked):
    """What `Translator.translate_with_confidence` gives for a text.

    With a memory, `.match` is the entry that was used: for several sentences, the one that is least alike.
    It is None if some sentence has no entry with a score of 0.5 or more.
    """

    match: "Match | None" = None

    @property
    def is_doubtful(self) -> bool:
        """Whether it has a warning, or a confidence under 0.45."""
        return is_doubtful(self.confidence, self.warnings)

    def as_row(self, with_match: bool) -> dict[str, Any]:
        """What `--jsonl` prints."""
        row = self._asdict() | {"confidence": round(self.confidence, 3)}
        return row | {"match": self.match and self.match._asdict()} if with_match else row


def is_doubtful(confidence: float, warnings: Sequence[object]) -> bool:
    return confidence < DOUBTFUL or bool(warnings)


def cut_off(source: str) -> Problem:
    message = f"The translation of {source[:60]!r} was stopped at its length limit (see --extra-length)."
    return Problem(ProblemKind.LENGTH, message)
