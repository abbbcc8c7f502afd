"""The last step of the pipeline: compare a sentence's translation with its source."""

import math
from collections.abc import Iterator

import regex

from ...documents.spans import Pieces, Span, as_text
from ..confidence import Problem, ProblemKind
from .sentence import Sentence

UNFAMILIAR = 0.3  # with less confidence, the model is guessing at nearly every word
REPEATED_WORDS = regex.compile(r"\b(?:(\w+)(?:\W+\1\b){2}|(\w+(?:\W+\w+){1,7})\W+\2\b)")
REPEATED_LETTERS = regex.compile(r"(\p{L}{2,8})\1\1")
# Single quotes are left out, since they are also apostrophes.
ENCLOSING = regex.compile(r"""[[\p{Ps}\p{Pe}\p{Pi}\p{Pf}"]--[‘’‚]]""", regex.V1)


def check(sentence: Sentence) -> None:
    """Set its confidence, the geometric mean of its tokens' probabilities, and add its warnings."""
    failures = [*_failures(sentence)]
    # A model that loops, or reads only bytes, can be very sure of itself.
    sentence.confidence = min(math.exp(sentence.log_probability), UNFAMILIAR if failures else 1.0)
    sentence.warnings += [*failures, *_losses(sentence)]


def cut_off(source: str) -> Problem:
    return Problem(ProblemKind.LENGTH, f"The translation of {source[:60]!r} was stopped at its length limit.")


def _failures(sentence: Sentence) -> Iterator[Problem]:
    """The signs that the model could not translate the sentence."""
    source = as_text(sentence.source)
    name = repr(source[:60])
    if not sentence.ended:
        yield cut_off(source)
    elif sentence.log_probability and not sentence.output:
        yield Problem(ProblemKind.EMPTY, f"The translation of {name} is empty.")
    elif _repeats(sentence.output) and not _repeats(source):
        yield Problem(ProblemKind.REPETITION, f"The translation of {name} repeats itself.")
    if any(map(str.isalpha, sentence.unknown)):
        message = f"The model has no token for {sentence.unknown[:20]!r}, in {name}."
        yield Problem(ProblemKind.UNFAMILIAR, message)
    elif math.exp(sentence.log_probability) < UNFAMILIAR:
        yield Problem(ProblemKind.UNFAMILIAR, f"{name} is unlike the text that the model knows.")


def _losses(sentence: Sentence) -> Iterator[Problem]:
    """What the translation should have conserved, and has not."""
    source, translation = sentence.source, sentence.translation
    name = repr(as_text(source)[:60])
    for span in sentence.guessed:
        yield Problem(ProblemKind.SPAN, f"The place of {span.text[:60]!r} is a guess.")
    if _positional(translation) != _positional(source):  # a tag that holds one goes with its words
        yield Problem(ProblemKind.SPAN, f"The placeholders of {name} have changed order.")
    if _count_enclosing(translation) < _count_enclosing(source):
        yield Problem(ProblemKind.SPAN, f"The translation of {name} has lost a bracket or a quotation mark.")


def _repeats(text: str) -> bool:
    words = text.lower().replace(",", "").rstrip(".!?").split()
    pairs = list(zip(words, words[1:], strict=False))
    if len(set(pairs)) < len(pairs) and REPEATED_WORDS.search(text.lower()):
        return True
    return any(REPEATED_LETTERS.search(word) for word in words if len(word) > 11)


def _count_enclosing(pieces: Pieces) -> int:
    """Languages differ in which brackets and quotes they use, so any one stands for any other."""
    return sum(len(ENCLOSING.findall(piece)) for piece in pieces if isinstance(piece, str))


def _positional(pieces: Pieces) -> list[str]:
    return [piece.text for piece in pieces if isinstance(piece, Span) and piece.is_positional]
