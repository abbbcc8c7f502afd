"""Translating around spans that have a word's place in the sentence, such as numbers, URLs and placeholders.

The model reads a short stand-in for each, and the search must write each stand-in exactly once. The span goes
where its stand-in comes out. If the engine leaves a stand-in out, its span is placed by alignment.
"""

from dataclasses import replace
from itertools import chain, count

import numpy as np
import regex

from ...inference.engine import Phrase
from ..text.prose import LETTER, UNSPACED
from ..text.segments import is_unspaced
from ..text.spans import Kind
from .sentence import Sentence
from .text_model import TextModel
from .words import Word, gap_scores, model_text, split_words

# Stand-ins for a model that has learnt no placeholder. A model copies short numbers more readily than letters
# or names, and these numbers take an ordinary plural in most languages, which 1 to 4 do not.
NUMBERS = ["8", "9", "6", "5", "12", "14", "15", "13", "7", "11", "18", "16"]
INSIDE = regex.compile(rf"(?<=\d)[.,:]?\d|(?<=\d[.,:])\d|(?<={LETTER})[{LETTER}--\p{{Hangul}}]", regex.V1)
NO_SPACE_AFTER = regex.compile(rf"[\p{{Ps}}¿¡{UNSPACED}\u3000-\u303f\uff00-\uff65]")


def choose_stand_ins(words: list[Word], model: TextModel) -> list[Word]:
    """Give each span a stand-in that the model can copy, and that the sentence does not hold already."""
    stays = [_is_read_as_it_is(words, place, model) for place in range(len(words))]
    taken = {word.text for word, flag in zip(words, stays, strict=True) if flag}
    placeholders = getattr(model.config, "placeholders", None) or []
    result = []
    for word, flag in zip(words, stays, strict=True):
        if word.span and not flag:
            choices = chain(placeholders, NUMBERS, map(str, count(26)))
            word = replace(word, text=next(choice for choice in choices if choice not in taken))
            taken.add(word.text)
        is_copied = word.span and (not word.is_term or word.text == word.span.text)
        result.append(replace(word, is_stand_in=True) if is_copied else word)
    return result


def require_stand_ins(sentence: Sentence, model: TextModel) -> None:
    """Set the sentence's input, and the phrases that its translation must hold."""
    words = sentence.words
    sentence.input, sentence.required, sentence.guessed = model_text(words), [], []
    earlier = None  # the last of the placeholders that a program fills in by their order
    for place, word in enumerate(words):
        if not (word.span and word.is_stand_in):
            continue
        joining = model.continuations
        spellings = {model.spelling(word.text, after_space=True)}
        if (place and not word.space) or is_unspaced(model.direction.target):
            spellings.add(model.spelling(word.text, after_space=False))
        if _has_ending(words, place) or (word.text == word.span.text and not word.span.name):
            not_before = joining.digits
        else:  # a placeholder may start a compound, but a number would become 8-year-old
            not_before = joining.with_hyphens if word.text.isdigit() else joining.letters_or_digits
        after = earlier if word.span.is_positional else None
        earlier = len(sentence.required) if word.span.is_positional else earlier
        sentence.required.append(Phrase(tuple(sorted(spellings)), after, not_before))


def place_spans(sentences: list[Sentence], model: TextModel) -> None:
    """For each sentence that has `words`, make a `target` from its output, with each span in it once."""
    incomplete = {}
    for sentence in sentences:
        if sentence.words:
            sentence.target, missing = _find_stand_ins(sentence.words, sentence.output)
            if missing:
                incomplete[sentence] = missing
    alignments = model.align([(sentence.words, sentence.target) for sentence in incomplete])
    for (sentence, missing), alignment in zip(incomplete.items(), alignments, strict=True):
        sentence.target = _with_inserted(sentence, missing, alignment)
        sentence.guessed += [span for place in missing if (span := sentence.words[place].span)]


def _is_read_as_it_is(words: list[Word], place: int, model: TextModel) -> bool:
    """True for words, and for numbers that the model knows: grammar differs for 1, 2 and a year."""
    word = words[place]
    if word.span is None or word.is_term:
        return True
    if word.span.kind is not Kind.NUMBER or not word.text.isdecimal() or len(word.text) > 4:
        return False
    return len(word.text) == 1 or _has_ending(words, place) or model.knows(word.text)


def _has_ending(words: list[Word], place: int) -> bool:
    """Whether letters are joined to the word, as in `3rd`, `8-year-old` and `{name}'s`."""
    text = model_text(words[place : place + 3])[len(words[place].text) :]
    return bool(regex.match(rf"[-'’]?{LETTER}", text, regex.V1))


def _find_stand_ins(source: list[Word], output: str) -> tuple[list[Word], list[int]]:
    """The output's words, with each span where its stand-in came out, and the places of the other spans."""
    waiting: dict[str, list[int]] = {}
    for place, word in enumerate(source):
        if word.is_stand_in:
            waiting.setdefault(word.text, []).append(place)
    target: list[Word] = []
    out_of_order: list[int] = []
    position = 0
    for start, end in _occurrences([*waiting], output):
        target += split_words(output[position:start])
        position = end
        if not (places := waiting[output[start:end]]):
            continue  # the stand-in was written once too often
        word = source[place := places.pop(0)]
        unplaced = chain(out_of_order, *waiting.values())
        if _is_positional(word) and any(i < place and _is_positional(source[i]) for i in unplaced):
            out_of_order.append(place)
            continue
        has_space = output[start - 1 : start] == " " and not _joins_previous_word(source, place, target)
        target.append(replace(word, space=" " * has_space))
    target += split_words(output[position:])
    return target or [Word("", "")], sorted(chain(out_of_order, *waiting.values()))


def _occurrences(stand_ins: list[str], output: str) -> list[tuple[int, int]]:
    """Where each stand-in is in the output, other than as a part of a longer number or word."""
    found = []
    for text in sorted(stand_ins, key=len, reverse=True):
        start = output.find(text)
        while start >= 0:
            end = start + len(text)
            if not (INSIDE.match(output, start) or INSIDE.match(output, end)):
                found.append((start, end))
                output = output[:start] + "\0" * len(text) + output[end:]
            start = output.find(text, start + 1)
    return sorted(found)


def _is_positional(word: Word) -> bool:
    return word.span is not None and word.span.is_positional


def _joins_previous_word(source: list[Word], place: int, target: list[Word]) -> bool:
    """Whether to drop the space before a placeholder's token, as after a bracket or in Chinese."""
    if not target or source[place].text[0].isalnum():
        return False
    follows_same = place > 0 and not source[place].space and source[place - 1].text == target[-1].text
    is_opening = target[-1].text in "“«\"'" and place > 0 and not source[place].space
    # Another placeholder's token starts with a bracket too, but does not count as one.
    return follows_same or is_opening or (not target[-1].span and bool(NO_SPACE_AFTER.match(target[-1].text)))


def _with_inserted(sentence: Sentence, missing: list[int], alignment: np.ndarray) -> list[Word]:
    """Each missing span goes beside the translations of its neighbours. Positional ones keep their order."""
    source, target = sentence.words, sentence.target
    inserted: dict[int, list[Word]] = {}
    earliest = max((i + 1 for i, word in enumerate(target) if _is_positional(word)), default=0)
    for place in missing:
        others = [i for i in range(len(source)) if i != place] or [place]
        scores = gap_scores(alignment[:, others], [source[i] for i in others], target, place)
        start = earliest if _is_positional(source[place]) else 0
        gap = start + int(scores[start:].argmax())
        earliest = gap if _is_positional(source[place]) else earliest
        inserted.setdefault(gap, []).append(replace(source[place], space=" "))
    result = []
    for gap, word in enumerate(target):
        result += inserted.get(gap, [])
        result.append(replace(word, space=" ") if gap in inserted and not word.is_punctuation else word)
    return result + inserted.get(len(target), [])
