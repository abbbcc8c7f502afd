"""How far to trust a translation."""

import math
from typing import NamedTuple

import regex

from ..runtime.console import warn_sparingly
from .text_model import Output

DOUBTFUL = 0.45  # a line with less confidence is counted as doubtful
UNFAMILIAR = 0.3  # with less, the model is guessing at nearly every word

# A warning starts with its kind. The rest completes "In all, 300 ...".
KINDS = {
    "span": "spans may be out of place or untranslated",
    "repetition": "translations repeat themselves",
    "length": "translations were stopped at their length limit",
    "empty": "translations are empty",
    "split": "long sentences were translated in parts",
    "unfamiliar": "sentences are unlike any that the model knows",
}
REPEATED_WORDS = regex.compile(r"\b(?:(\w+)(?:\W+\1\b){2}|(\w+(?:\W+\w+){1,7})\W+\2\b)")
REPEATED_LETTERS = regex.compile(r"(\p{L}{2,8})\1\1")


class CheckedTranslation(NamedTuple):
    """What `Translator.translate_with_confidence` gives for a text."""

    translation: str
    confidence: float  # from 0 to 1, for the least sure of its sentences
    warnings: list[str]

    @property
    def is_doubtful(self) -> bool:
        """Whether it has a warning, or a confidence under 0.45."""
        return is_doubtful(self.confidence, self.warnings)


def is_doubtful(confidence: float, warnings: list[str]) -> bool:
    return confidence < DOUBTFUL or bool(warnings)


def check(source: str, output: Output) -> tuple[float, list[str]]:
    """The geometric mean of the tokens' probabilities, and the signs that the model has failed."""
    confidence, warnings, name = math.exp(output.log_probability), [], repr(source[:60])
    if not output.ended:
        warnings.append(f"length: The translation of {name} was stopped at its length limit.")
    elif output.log_probability and not output.text:
        warnings.append(f"empty: The translation of {name} is empty.")
    elif _repeats(output.text) and not _repeats(source):
        warnings.append(f"repetition: The translation of {name} repeats itself.")
    if any(map(str.isalpha, output.unknown)):
        warnings.append(f"unfamiliar: The model has no token for {output.unknown[:20]!r}, in {name}.")
    elif confidence < UNFAMILIAR:
        warnings.append(f"unfamiliar: {name} is unlike the text that the model knows.")
    # A model that loops, or reads only bytes, can be very sure of itself.
    return min(confidence, UNFAMILIAR) if warnings else confidence, warnings


def log_warnings(warnings: list[str], place: str = "") -> None:
    for warning in warnings:
        kind, _, message = warning.partition(": ")
        warn_sparingly(f"{place}: {message}" if place else message, KINDS[kind])


def _repeats(text: str) -> bool:
    words = text.lower().replace(",", "").rstrip(".!?").split()
    pairs = list(zip(words, words[1:], strict=False))
    if len(set(pairs)) < len(pairs) and REPEATED_WORDS.search(text.lower()):
        return True
    return any(REPEATED_LETTERS.search(word) for word in words if len(word) > 11)
