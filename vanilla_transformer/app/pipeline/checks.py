"""The last step of the pipeline: compare a sentence's translation with its source."""

import math
from collections.abc import Iterator
from itertools import pairwise

import regex

from ...data.directions import Direction
from ...inference.confidence import Problem, ProblemKind, cut_off
from ..text.spans import Kind, Pieces, Span, as_text, unpacked
from .capitals import MAY_BE_A_WORD
from .glossary import Glossary
from .sentence import Sentence
from .words import split_words

UNFAMILIAR = 0.3  # with less confidence, the model is guessing at nearly every word
REPEATED_WORDS = regex.compile(r"\b(?:(\w+)(?:\W+\1\b){2}|(\w+(?:\W+\w+){1,7})\W+\2\b)")
REPEATED_LETTERS = regex.compile(r"(\p{L}{2,8})\1\1")
# Languages differ in which brackets and quotes they use, so any one stands for any other. Single quotes are
# left out, since they are also apostrophes.
ENCLOSING = regex.compile(r"""[[\p{Ps}\p{Pe}\p{Pi}\p{Pf}"]--[‘’‚]]""", regex.V1)
MARKUP = regex.compile(r"[<>{}⟦\\|*_#@^~]")
LETTERS = regex.compile(r"\p{L}+")
ENDING = regex.compile(r"\p{Latin}{1,3}\b")  # of a number: 21st, 1990s
DIGITS = regex.compile(r"\d+")


def check(sentence: Sentence, glossary: Glossary | None, direction: Direction) -> None:
    """Set its confidence, and add its warnings."""
    failures = [*_failures(sentence)]
    sentence.confidence = _confidence(sentence, bool(failures))
    sentence.warnings += [
        *failures,
        *_losses(sentence),
        *(_copies(sentence) if not direction.source or direction.source != direction.target else []),
        *(_missed_terms(sentence, glossary) if glossary else []),
    ]


def confidence(sentence: Sentence) -> float:
    """The geometric mean of its tokens' probabilities, and no more than it had before a memory guided it."""
    return _confidence(sentence, any(_failures(sentence)))


def _confidence(sentence: Sentence, has_failed: bool) -> float:
    # A model that loops, or reads only bytes, can be very sure of itself.
    return min(math.exp(sentence.log_probability), UNFAMILIAR if has_failed else 1.0, sentence.confidence)


def copied_ending(text: str) -> Problem:
    return Problem(ProblemKind.ENDING, f"The ending of {text[:60]!r} is not translated.")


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
    for word in sentence.words:
        if word.span and word.span.name == MAY_BE_A_WORD:
            yield Problem(ProblemKind.SPAN, f"{word.span.text!r} is copied, not translated, in {name}.")
        elif word.span and word.span.kind is Kind.NUMBER and {".", ","} & set(word.span.parts):
            yield Problem(ProblemKind.NUMBER, f"The separators of {word.span.text!r} are not converted.")
    for words in sentence.doubtful_numbers:
        yield Problem(ProblemKind.NUMBER, f"{words!r} may have changed in the translation of {name}.")
    if _positional(translation) != _positional(source):  # a tag that holds one goes with its words
        yield Problem(ProblemKind.SPAN, f"The placeholders of {name} have changed order.")
    read, written = sentence.input, sentence.output
    if len(ENCLOSING.findall(written)) < len(ENCLOSING.findall(read)):
        yield Problem(ProblemKind.SPAN, f"The translation of {name} has lost a bracket or a quotation mark.")
    if added := set(MARKUP.findall(written)) - set(read):
        yield Problem(ProblemKind.SPAN, f"The translation of {name} has gained a {min(added)!r}.")
    prose = " ".join(piece for piece in translation if isinstance(piece, str))
    if sentence.output != sentence.input and (number := DIGITS.search(prose)):  # the source's are spans
        yield Problem(ProblemKind.NUMBER, f"The translation of {name} has a number of its own: {number[0]}.")
    if sentence.ended and sentence.output and _is_short(sentence):
        yield Problem(ProblemKind.OMISSION, f"The translation of {name} is so short that it may lack a part.")


def _copies(sentence: Sentence) -> Iterator[Problem]:
    """What the model has left in the source's language."""
    source, translation = as_text(sentence.source), as_text(sentence.translation)
    if sentence.output and LETTERS.findall(source.casefold()) == LETTERS.findall(translation.casefold()):
        yield Problem(ProblemKind.UNTRANSLATED, f"The translation of {source[:60]!r} is the same text.")
        return
    for piece, following in pairwise(sentence.source):
        is_number = isinstance(piece, Span) and piece.kind is Kind.NUMBER and isinstance(following, str)
        ending = ENDING.match(as_text([following])) if is_number else None
        if ending and regex.search(rf"{regex.escape(text := as_text([piece]) + ending[0])}\b", translation):
            yield copied_ending(text)


def _is_short(sentence: Sentence) -> bool:
    """Whether it is shorter in tokens than chance allows, and in characters too: languages differ in each."""
    # The limits were chosen so that few validation sentences are so short. Long ones vary less.
    if sentence.length_ratio > 0.8 or len(sentence.output) >= 0.9 * len(sentence.input):
        return False
    return sentence.length_ratio < 1 - 1.3 / math.sqrt(len(split_words(sentence.input)))


def _missed_terms(sentence: Sentence, glossary: Glossary) -> Iterator[Problem]:
    """A term matches only as it is listed, so `Antrags` is not `Antrag`."""
    written = as_text(sentence.translation).casefold()
    for word, term in glossary.inflected_terms(" ".join(x for x in sentence.source if isinstance(x, str))):
        if term[: max(3, len(term) - 2)].casefold() not in written:
            message = f"{word!r} may be a form of a term, but is not translated as {term!r}."
            yield Problem(ProblemKind.TERM, message)


def _repeats(text: str) -> bool:
    words = text.lower().replace(",", "").rstrip(".!?").split()
    pairs = list(zip(words, words[1:], strict=False))
    if len(set(pairs)) < len(pairs) and REPEATED_WORDS.search(text.lower()):
        return True
    return any(REPEATED_LETTERS.search(word) for word in words if len(word) > 11)


def _positional(pieces: Pieces) -> list[str]:
    return [piece.text for piece in unpacked(pieces) if isinstance(piece, Span) and piece.is_positional]
