"""The record that carries a sentence through the pipeline, and a text as its translated sentences."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from ...inference.confidence import CheckedTranslation, Problem, is_doubtful
from ...inference.engine import Example, Hypothesis, Phrase
from ..documents.document import Origin
from ..text.spans import Pieces, Span, as_text
from .words import Markup, Word

if TYPE_CHECKING:
    from ...inference.memory.match import Match


@dataclass(eq=False)
class Sentence:
    """Each step of the pipeline fills in its own fields."""

    # Split
    source: Pieces
    is_fragment: bool = False  # it is meant to have no final punctuation, as a heading is
    # Look up. An exact match sets `translation`, and the other steps are skipped.
    match: Match | None = None
    examples: list[Example] = field(default_factory=list)  # the near matches, which guide the search
    # Protect. A sentence of ordinary words has no `words`.
    protected: Pieces = field(default_factory=list)  # with spans for terms, names and spelt numbers
    input: str = ""  # what the model reads
    words: list[Word] = field(default_factory=list)
    markup: Markup = field(default_factory=list)
    in_capitals: list[int] = field(default_factory=list)  # the places of the words that were in capitals
    unknown: str = ""  # the characters of the input that have no token
    required: list[Phrase] = field(default_factory=list)  # the stand-ins, which the output must hold
    # Translate
    output: str = ""  # what the model wrote
    log_probability: float = 0.0  # the mean for a token
    hypothesis: Hypothesis = Hypothesis([], 0.0)  # the output's tokens and score
    ended: bool = True  # false if the search was stopped at the length limit
    length_ratio: float = 1.0  # the output's tokens, divided by the input's
    # Restore
    target: list[Word] = field(default_factory=list)  # the output's words, with spans for stand-ins
    guessed: list[Span] = field(default_factory=list)  # the spans that the model gave no place
    translation: Pieces = field(default_factory=list)
    # Check
    confidence: float = 1.0  # it can only fall, so that a memory's guidance does not raise it
    warnings: list[Problem] = field(default_factory=list)

    def checked(self) -> CheckedTranslation:
        return _checked(as_text(self.translation), self)


@dataclass
class TranslatedText:
    pieces: Pieces  # the sentences' translations, and what stands between them
    sentences: list[Sentence]

    @property
    def text(self) -> str:
        return as_text(self.pieces)

    @property
    def confidence(self) -> float:
        """The confidence of the least sure sentence."""
        return min((sentence.confidence for sentence in self.sentences), default=1.0)

    @property
    def warnings(self) -> list[Problem]:
        return [warning for sentence in self.sentences for warning in sentence.warnings]

    @property
    def match(self) -> Match | None:
        """The worst of the sentences' matches, or None if a sentence has none."""
        matches = [sentence.match for sentence in self.sentences]
        return min(filter(None, matches), default=None) if all(matches) else None

    @property
    def origin(self) -> Origin:
        if not (match := self.match):
            return Origin()
        return Origin(
            match.score == 1 and not self.warnings,
            match.source if match.score < 1 and len(self.sentences) == 1 else "",
        )

    @property
    def is_doubtful(self) -> bool:
        return is_doubtful(self.confidence, self.warnings)

    def checked(self) -> CheckedTranslation:
        return _checked(self.text, self)


def _checked(text: str, result: Sentence | TranslatedText) -> CheckedTranslation:
    checked = CheckedTranslation(text, result.confidence, [*map(str, result.warnings)])
    checked.match = result.match
    return checked
