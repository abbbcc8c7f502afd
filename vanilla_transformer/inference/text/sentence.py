"""The record that carries a sentence through the pipeline, and a text as its translated sentences."""

from dataclasses import dataclass, field

from ...documents.spans import Pieces, Span, as_text
from ..confidence import CheckedTranslation, Problem, is_doubtful
from .words import Markup, Word


@dataclass(eq=False)
class Sentence:
    """Each step of the pipeline fills in its own fields."""

    # Split
    source: Pieces
    parts: int = 1  # for the first part of a sentence that was too long, how many it has
    # Protect. A sentence of ordinary words has only an `input`.
    input: str = ""  # what the model reads
    words: list[Word] = field(default_factory=list)
    markup: Markup = field(default_factory=list)
    recased: list[int] = field(default_factory=list)  # the words that were in capitals
    # Translate
    output: str = ""  # what the model wrote
    log_probability: float = 0.0  # the mean for a token
    ended: bool = True  # false if it was stopped at the length limit
    unknown: str = ""  # the characters of the input that have no token
    # Restore
    target: list[Word] = field(default_factory=list)
    guessed: list[Span] = field(default_factory=list)  # the spans that the model gave no place
    translation: Pieces = field(default_factory=list)
    # Check
    confidence: float = 1.0
    warnings: list[Problem] = field(default_factory=list)

    def checked(self) -> CheckedTranslation:
        return CheckedTranslation(as_text(self.translation), self.confidence, [*map(str, self.warnings)])


@dataclass
class TranslatedText:
    pieces: Pieces  # the sentences' translations, and what stands between them
    sentences: list[Sentence]

    @property
    def text(self) -> str:
        return as_text(self.pieces)

    @property
    def confidence(self) -> float:
        """That of the least sure sentence."""
        return min((sentence.confidence for sentence in self.sentences), default=1.0)

    @property
    def warnings(self) -> list[Problem]:
        return [warning for sentence in self.sentences for warning in sentence.warnings]

    @property
    def is_doubtful(self) -> bool:
        return is_doubtful(self.confidence, self.warnings)

    def checked(self) -> CheckedTranslation:
        return CheckedTranslation(self.text, self.confidence, [*map(str, self.warnings)])
