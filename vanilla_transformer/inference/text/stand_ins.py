"""Translating around spans that have a word's place in the sentence, such as numbers, URLs and placeholders.

The model reads a stand-in for each, one that it tends to copy, and the span goes where the stand-in comes
out. Several stand-ins are tried. The sentence is also translated without its spans, which are then put in by
alignment; that cannot fail. The model's scores choose among these candidates.
"""

from dataclasses import replace
from itertools import islice

import numpy as np
import regex

from ...documents.spans import Kind, Span
from ..text_model import TextModel
from .placement import gap_scores
from .sentence import Sentence
from .words import LETTER, Word, model_text, spans_of, spelt_as_in, split_words, without

ATTEMPTS = 3
NUMBERS = ["8", "6", "5", "9", "14", "12", "15", "13", "25", "11", "18", "16"]
ABBREVIATION = regex.compile(r"[A-Z]{3,4}")  # most languages copy those, and do not inflect them
DIGITS = regex.compile(r"\d+")
JOINS = regex.compile(rf"{LETTER}|[\d-]", regex.V1)
QUANTITY = regex.compile(r"\D*(?:\d+|\d{1,3}(?:[.,\s]\d{3})+)(?:[.,]\d+)?\D*")


def translate_words(sentences: list[list[Word]], model: TextModel) -> list[Sentence]:
    """A translation of each sentence that holds each of its spans once."""
    copyable = [i for i, words in enumerate(sentences) if all(map(_is_copyable, spans_of(words)))]
    results = dict(zip(copyable, _attempt([sentences[i] for i in copyable], model), strict=True))
    if rest := [i for i in range(len(sentences)) if not results.get(i)]:
        results.update(zip(rest, _with_stand_ins([sentences[i] for i in rest], model), strict=True))
    return [best for i in range(len(sentences)) if (best := results[i])]


def _attempt(sentences: list[list[Word]], model: TextModel, n_best: int = 1) -> list[Sentence | None]:
    """The best of the model's translations in which every span's word has come through."""
    attempts = [Sentence([], input=model_text(words), words=words) for words in sentences]
    results = []
    for words, found in zip(sentences, model.translate(attempts, n_best), strict=True):
        targets = ((_find_spans(words, each.output), each) for each in found)
        whole = (replace(each, target=t or [Word("", "")]) for t, each in targets if t is not None)
        results.append(next(whole, None))
    return results


def _with_stand_ins(sentences: list[list[Word]], model: TextModel) -> list[Sentence]:
    """The best candidate reads well both with its stand-ins and without them."""
    has_names = any(span.kind is Kind.NAME for words in sentences for span in spans_of(words))
    names = [*filter(ABBREVIATION.fullmatch, model.whole_words)] if has_names else []
    versions = [[_stand_in(words, names, turn) for turn in range(ATTEMPTS)] for words in sentences]
    attempts = iter(_attempt([version for each in versions for version in each], model, model.beams))
    guesses = _by_alignment([each[0] for each in versions], model)
    groups = [[*filter(None, islice(attempts, ATTEMPTS)), guess] for guess in guesses]
    pairs = []
    for group in groups:
        source = group[-1].words
        spans = spans_of(source)
        for candidate in group:
            target = spelt_as_in(source, candidate.target)
            pairs += [(source, target), (without(source, spans), without(target, spans))]
    scores = iter(np.reshape(model.score(pairs), (-1, 2)).sum(axis=1))
    chosen = [max(group, key=lambda _: next(scores)) for group in groups]
    return [
        best if len(group) == 1 else replace(best, guessed=[])
        for best, group in zip(chosen, groups, strict=True)
    ]


def _by_alignment(sentences: list[list[Word]], model: TextModel) -> list[Sentence]:
    """Each is translated without its spans, which then go beside the translations of their neighbours."""
    drafts = [*filter(None, _attempt([without(words, spans_of(words)) for words in sentences], model))]
    alignments = model.align([(draft.words, draft.target) for draft in drafts])
    return [
        replace(draft, words=words, target=_insert_spans(words, draft, alignment), guessed=spans_of(words))
        for words, draft, alignment in zip(sentences, drafts, alignments, strict=True)
    ]


def _is_copyable(span: Span) -> bool:
    return span.kind is Kind.TERM or (span.kind is Kind.NUMBER and len(span.text) < 30)


def _stand_in(words: list[Word], names: list[str], turn: int) -> list[Word]:
    """Each span's word becomes one that the sentence does not hold already. Each turn takes others."""

    def stays(word: Word) -> bool:
        if word.span is None or word.span.kind is Kind.TERM:
            return True
        is_small = word.span.kind is Kind.NUMBER and len(word.text) <= 2  # grammar depends on 1, 2 and 3
        return is_small and turn == 0 and len(spans_of(words)) > 1

    taken = {word.text.upper() for word in words if stays(word)}
    numbers = [*NUMBERS[turn:], *NUMBERS[:turn], *map(str, range(26, 26 + len(words)))]
    result = []
    for word in words:
        if word.span and not stays(word):
            choices = names + numbers if word.span.kind is Kind.NAME and turn == 1 else numbers
            word = replace(word, text=next(choice for choice in choices if choice not in taken))
            taken.add(word.text)
        result.append(word)
    return result


def _find_spans(source: list[Word], translation: str) -> list[Word] | None:
    """The translation, with each span where its word came out. None if any is lost, changed or doubled."""
    by_text: dict[str, list[int]] = {}
    for place, word in enumerate(source):
        if word.span:
            by_text.setdefault(word.span.text if word.span.kind is Kind.TERM else word.text, []).append(place)
    found = []
    rest = translation
    for text in sorted(by_text, key=len, reverse=True):
        matches = list(regex.finditer(_pattern(source[by_text[text][0]]), rest, regex.V1))
        if len(matches) != len(by_text[text]):
            return None
        for place, match in zip(by_text[text], matches, strict=True):
            if _is_joined(translation, match) and not _was_joined(source, place):
                return None
            found.append((match.start(), match.end(), place))
            rest = rest[: match.start()] + " " * len(match[0]) + rest[match.end() :]
    found.sort()
    in_order = [place for _, _, place in found if (span := source[place].span) and span.is_positional]
    if in_order != sorted(in_order) or (by_text and DIGITS.search(rest)):
        return None
    target, position = [], 0
    for start, end, place in found:
        word, text = source[place], translation[start:end]
        assert word.span
        is_respelt = word.span.kind is Kind.NUMBER and word.text == word.span.text != text
        target += split_words(translation[position:start])
        space = " " if translation[:start].endswith(" ") else ""
        target.append(Word(space, text, word.span, text if is_respelt else None))
        position = end
    return target + split_words(translation[position:])


def _pattern(word: Word) -> str:
    """A number may come out with other separators."""
    if word.span and word.span.kind is Kind.TERM:
        return rf"(?i)(?<!{LETTER}){regex.escape(word.span.text)}(?!{LETTER})"
    pattern = regex.escape(word.text, literal_spaces=True)
    if QUANTITY.fullmatch(word.text):
        pattern = regex.sub(r"(?<=\d)(?:\\?[.,\s])(?=\d{3}(?!\d))", "[., ]", pattern)
        pattern = regex.sub(r"(?<=\d)(?:\\\.|,)(?=\d)", "[.,]", pattern)
        pattern = regex.sub(r"(?<=\d)\\?\s?(?=[%‰°\p{Sc}])", " ?", pattern)
    return rf"(?<!\d[.,:]?){pattern}(?![.,:]?\d)"


def _is_joined(text: str, match: regex.Match[str]) -> bool:
    return bool(JOINS.match(text[match.start() - 1 : match.start()]) or JOINS.match(text, match.end()))


def _was_joined(words: list[Word], place: int) -> bool:
    before = place > 0 and not words[place].space and JOINS.match(words[place - 1].text[-1])
    after = place + 1 < len(words) and not words[place + 1].space and JOINS.match(words[place + 1].text)
    return bool(before or after)


def _insert_spans(words: list[Word], draft: Sentence, alignment: np.ndarray) -> list[Word]:
    """Spans that a program fills in by their order keep it."""
    inserted: dict[int, list[Word]] = {}
    place = earliest = 0
    for word in words:
        if not word.span:
            place += 1
            continue
        scores = gap_scores(alignment, draft.words, draft.target, place)
        start = earliest if word.span.is_positional else 0
        gap = start + int(scores[start:].argmax())
        earliest = gap if word.span.is_positional else earliest
        text = word.span.text if word.span.kind is Kind.TERM else word.text
        inserted.setdefault(gap, []).append(Word(" ", text, word.span))
    target = []
    for gap, word in enumerate(draft.target):
        target += inserted.get(gap, [])
        needs_space = gap in inserted and not word.is_punctuation
        target.append(replace(word, space=" ") if needs_space else word)
    return target + inserted.get(len(draft.target), [])
