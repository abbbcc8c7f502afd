"""The last step of the pipeline: compare a sentence's translation with its source."""

import math
from collections.abc import Iterator
from itertools import pairwise

import regex

from ...inference.confidence import Problem, ProblemKind, cut_off
from ..text.segments import Segment
from ..text.spans import Kind, Pieces, Span, as_text, unpacked
from .capitals import MAY_BE_A_WORD, lost_names
from .glossary import Glossary
from .numbers import changed_numbers
from .sentence import Sentence
from .text_model import TextModel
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
ORDINAL_PLACEHOLDER = regex.compile(r"(?:\}|%(?:\d\$)?[diu])(?:st|nd|rd|th)$")  # {{count}}th
# A span that looks like a sentence in brackets, or like an ICU message that is not well formed.
HOLDS_LANGUAGE = regex.compile(
    r"\{\w+, *(?:plural|select|choice)|^(?:\{ ?|[<\[(]+\p{L}+ )\p{L}+(?: \p{L}+)+[.!?]? ?[}>\])]+$"
)


def check(sentence: Sentence, model: TextModel, glossary: Glossary | None) -> None:
    """Set a translated sentence's confidence, and add its warnings."""
    source, target = model.direction
    failures = limit_confidence(sentence)
    sentence.warnings += [
        *failures,
        *_losses(sentence, model),
        *(_copies(sentence) if not source or source != target else []),
        *(_missed_terms(sentence, glossary) if glossary else []),
    ]


def limit_confidence(sentence: Sentence) -> list[Problem]:
    """Lower the confidence to the geometric mean of the output's probabilities. Returns the model's failures.

    A failure lowers it further, since a model that loops, or reads only bytes, can be very sure of itself.
    """
    failures = [*_failures(sentence)]
    limit = UNFAMILIAR if failures else 1.0
    sentence.confidence = min(sentence.confidence, math.exp(sentence.log_probability), limit)
    return failures


def source_warnings(part: Segment, model: TextModel) -> Iterator[Problem]:
    """What is wrong with a segment's translation, whatever the model wrote."""
    pieces = [*part.before, *part.sentence, *part.after]
    for piece in pieces:
        if isinstance(piece, Span) and HOLDS_LANGUAGE.search(piece.text):
            yield Problem(ProblemKind.SPAN, f"The words in {piece.text[:60]!r} are not translated.")
    for piece in unpacked(pieces):
        if isinstance(piece, Span) and ORDINAL_PLACEHOLDER.search(piece.text):
            yield _copied_ending(piece.text)
    if part.parts > 1:
        message = (
            f"{as_text(part.sentence or part.before)[:60]!r} is longer than the model's "
            f"{model.max_tokens} tokens, so it is translated in {part.parts} parts."
        )
        yield Problem(ProblemKind.SPLIT, message)


def _copied_ending(text: str) -> Problem:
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


def _losses(sentence: Sentence, model: TextModel) -> Iterator[Problem]:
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
    for lost in dict.fromkeys(lost_names(sentence, model)):
        yield Problem(ProblemKind.SPAN, f"{lost!r} may be a name, and is not in the translation of {name}.")
    lost_numbers, added_numbers = changed_numbers(sentence, model)
    for words in lost_numbers:
        yield Problem(ProblemKind.NUMBER, f"{words!r} may have changed in the translation of {name}.")
    if _positional(translation) != _positional(source):  # a tag may hold one, and moves with its words
        yield Problem(ProblemKind.SPAN, f"The placeholders of {name} have changed order.")
    read, written = sentence.input, sentence.output
    if len(ENCLOSING.findall(written)) < len(ENCLOSING.findall(read)):
        yield Problem(ProblemKind.SPAN, f"The translation of {name} has lost a bracket or a quotation mark.")
    if added := set(MARKUP.findall(written)) - set(read):
        yield Problem(ProblemKind.SPAN, f"The translation of {name} has gained a {min(added)!r}.")
    if added_numbers and written != read:
        message = f"The translation of {name} has a number of its own: {added_numbers[0]}."
        yield Problem(ProblemKind.NUMBER, message)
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
            yield _copied_ending(text)


def _is_short(sentence: Sentence) -> bool:
    """Whether the output is too short both in tokens and in characters. Languages differ in each."""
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
