"""From real text to its translation: split, protect, translate, restore and check. It needs no PyTorch."""

import logging
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

import numpy as np
import regex

from ...data.directions import Direction
from ...inference.confidence import Problem, ProblemKind
from ..memory.examples import as_examples
from ..text import icu
from ..text.segments import Segment, join, merged, segment
from ..text.spans import Kind, Pieces, Span, as_text, protect, unpacked
from .capitals import (
    has_unusual_case,
    in_usual_case,
    is_all_capitals,
    with_capitals,
    with_first_capital,
    without_title_case,
)
from .checks import check, confidence, copied_ending
from .endings import with_same_ending
from .glossary import Glossary
from .names import lost_names, with_names_protected
from .number_words import lost_numbers, with_digits
from .numbers import localised_numbers, with_units_joined
from .placement import SHARE, Placer
from .recall import Part, recall_same, with_exact_matches
from .sentence import Sentence, TranslatedText
from .stand_ins import choose_stand_ins, place_spans, require_stand_ins, translate_with_stand_ins
from .terms import as_translated, enforce_terms
from .text_model import TextModel
from .words import parse

if TYPE_CHECKING:
    from ..memory.memory import Memory

logger = logging.getLogger(__name__)
SHOWN_MATCH = 0.5  # the least score of a near match that is worth showing
# Title Case is read as written if that raises a token's mean log-probability by this much. On validation
# sentences, a smaller margin took more real titles for names.
NAMES_MARGIN = 0.1
LETTER = regex.compile(r"\p{L}")
ORDINAL_PLACEHOLDER = regex.compile(r"(?:\}|%(?:\d\$)?[diu])(?:st|nd|rd|th)$")  # {{count}}th
# A span that looks like a sentence in brackets, or like an ICU message that is not well formed.
HOLDS_LANGUAGE = regex.compile(
    r"\{\w+, *(?:plural|select|choice)|^(?:\{ ?|[<\[(]+\p{L}+ )\p{L}+(?: \p{L}+)+[.!?]? ?[}>\])]+$"
)


@dataclass
class Pipeline:
    model: TextModel
    glossary: Glossary | None = None
    memory: "Memory | None" = None
    sentences_seen: int = field(default=0, init=False)
    terms_seen: int = field(default=0, init=False)

    @property
    def direction(self) -> Direction:
        return self.model.direction

    def translate(self, texts: Iterable[Pieces], fragments: bool = False) -> list[TranslatedText]:
        """`fragments` says that a text with no final punctuation is meant so, as a heading or a label is."""
        messages = [self._message(self._untagged(text)) for text in texts]
        to_translate = [message for message in messages if isinstance(message, icu.Message)]
        flags = [fragments or message.has_choices for message in to_translate for _ in message.texts]
        done = iter(self._translate_texts([text for each in to_translate for text in each.texts], flags))
        results = []
        for message in messages:
            if isinstance(message, Sentence):
                results.append(TranslatedText(message.translation, [message]))
                continue
            branches = [next(done) for _ in message.texts]
            sentences = [sentence for branch in branches for sentence in branch.sentences]
            results.append(TranslatedText(message.join([branch.pieces for branch in branches]), sentences))
        return results

    def alternatives(self, texts: list[str], count: int) -> list[list[str]]:
        """The `count + 1` best translations of each text that is one plain sentence. Others have none."""
        split = [self._split(protect(self._untagged([text]))) for text in texts]
        wanted = {}
        for index, parts in enumerate(split):
            sentences = [sentence for _, sentence in parts if sentence.source]
            if len(sentences) == 1:
                self._protect(sentences[0], sentences[0].source)
                if not sentences[0].words:
                    wanted[index] = sentences[0].input
        model = replace(self.model, beams=max(self.model.beams, count + 1))
        results: list[list[str]] = [[] for _ in texts]
        searched = model.search(model.encode([*wanted.values()]), count + 1)
        for index, found in zip(wanted, searched, strict=True):
            segments = [part for part, _ in split[index]]
            ended = [x.tokens for x in found if not x.is_cut_off(model.config.eos_token_id)]
            for text in dict.fromkeys(map(model.engine.decode, ended)):
                written: list[Pieces] = [[text] if part.sentence else [] for part in segments]
                results[index].append(as_text(join(segments, written, *self.direction)))
        return results

    @contextmanager
    def expecting_terms(self, name: str) -> Iterator[None]:
        """Warn if none of the glossary's terms occurs in the sentences that are translated meanwhile."""
        sentences, terms = self.sentences_seen, self.terms_seen
        yield
        if self.glossary and self.sentences_seen > sentences and self.terms_seen == terms:
            logger.warning(
                "%s: no term of the glossary occurs in it. The first term is %r; if that is a translation, "
                "swap the glossary's columns, or name their languages in a header.",
                *(name, self.glossary.first_term),
            )

    def _untagged(self, text: Pieces) -> Pieces:
        return [self.model.without_own_tag(text[0]), *text[1:]] if text and isinstance(text[0], str) else text

    def _message(self, text: Pieces) -> icu.Message | Sentence:
        """An ICU plural or select has a text for each branch, unless the memory has the whole of it."""
        message = icu.split(text, self.direction.target)
        if self.memory and message.has_choices:
            return recall_same(protect(text), self.memory, self.direction) or message
        return message

    def _translate_texts(self, texts: list[Pieces], are_fragments: list[bool]) -> list[TranslatedText]:
        protected = [protect(text) for text in texts]
        split = [self._split(text) for text in protected]
        sentences = []
        for parts, is_fragment in zip(split, are_fragments, strict=True):
            for part, sentence in parts:
                if sentence.source and not sentence.match:
                    sentence.is_fragment = is_fragment or as_text(part.after).startswith(":")
                    sentences.append(sentence)
        for sentence in sentences:
            self._protect(sentence, self._fitted_to_model(sentence.source))
        self._translate(sentences)
        self._restore(sentences)
        for sentence in sentences:
            check(sentence, self.glossary, self.direction)
        return [*map(self._join, protected, split)]

    def _fitted_to_model(self, source: Pieces) -> Pieces:
        """Its vocabulary settles two doubts: units, and words that look like code by a capital."""
        vocabulary = self.model.vocabulary

        def is_prose(piece: str | Span) -> bool:
            if isinstance(piece, str) or piece.kind is not Kind.NAME or piece.is_markup:
                return False
            return piece.text.isalpha() and vocabulary.writes_so(piece.text)

        def is_known(word: str) -> bool:
            return (len(word) > 1 and vocabulary.knows(word)) or bool(self._places_of_terms(word))

        pieces = merged([as_text([piece]) if is_prose(piece) else piece for piece in source])
        return with_units_joined(pieces, self.direction.source, is_known)

    def _split(self, text: Pieces) -> list[Part]:
        if not any(isinstance(piece, str) and LETTER.search(piece) for piece in text):
            if (
                self.memory
                and as_text(text).strip()
                and (found := recall_same(text, self.memory, self.direction))
            ):
                return [(Segment([], text, []), found)]
            return [(Segment(text, [], []), Sentence([]))]
        segments = segment(text, self.direction.source, self.model.wrap, self._places_of_terms)
        if self.memory:
            return with_exact_matches(segments, self.memory, self.direction)
        return [(part, Sentence(part.sentence, part.parts)) for part in segments]

    def _guide(self, sentences: list[Sentence], memory: "Memory") -> None:
        """Let near matches reword the translations, unless that loses a number or a span."""
        found = memory.similar([as_text(x.source) for x in sentences], self.direction)
        examples = as_examples(found, self.model.engine, self.direction, [x.input for x in sentences])
        for sentence, matches, encoded in zip(sentences, found, examples, strict=True):
            sentence.examples, sentence.confidence = encoded, confidence(sentence)
            sentence.match = matches[0] if matches and matches[0].score >= SHOWN_MATCH else None
        guided = {x: replace(x, guessed=[]) for x in sentences if x.examples}
        self.model.guide([*guided.values()])
        place_spans([*guided.values()], self.model)
        for sentence, new in guided.items():
            numbers = [x.words for x in lost_numbers(new.protected, new.output, self.model)]
            keeps_numbers = set(numbers) <= set(sentence.doubtful_numbers)
            if keeps_numbers and set(new.guessed) <= set(sentence.guessed) and new.ended:
                vars(sentence).update(vars(new), doubtful_numbers=numbers)

    def _places_of_terms(self, line: str) -> list[range]:
        return [place for place, _ in self.glossary.find(line)] if self.glossary else []

    def _protect(self, sentence: Sentence, source: Pieces) -> None:
        """Make the model's input: words in their usual case, with stand-ins for spans, and no markup."""
        pieces = self.glossary.mark(source) if self.glossary else source
        sentence.protected = pieces
        self.sentences_seen += 1
        self.terms_seen += sum(isinstance(piece, Span) and piece.kind is Kind.TERM for piece in pieces)
        match pieces:
            case [str(text)] if not has_unusual_case(text, self.direction.source):
                sentence.input, sentence.may_be_title = text, False
            case _:
                written, sentence.markup = parse(pieces)
                words = without_title_case(written, self.model) if sentence.may_be_title else written
                sentence.may_be_title = words != written
                words, sentence.in_capitals = in_usual_case(words, self.model)
                sentence.words = choose_stand_ins(words, self.model)
                require_stand_ins(sentence, self.model)

    def _translate(self, sentences: list[Sentence]) -> None:
        """One search, and another only for a title, or where a name, a number or a term is missing."""
        searched, again = self._search(sentences), []
        self._tell_names_from_titles([x for x in searched if x.may_be_title])
        numbers = {x: lost_numbers(x.protected, x.output, self.model) for x in searched}
        for sentence, names in lost_names(searched, self.model).items():
            source = with_digits(sentence.protected, numbers[sentence], self.direction.target)
            if (source := with_names_protected(source, names)) != sentence.protected:
                self._protect(sentence, source)
                again.append(sentence)
        self._search(again)
        numbers |= {x: lost_numbers(x.protected, x.output, self.model) for x in again}
        for sentence, lost in numbers.items():
            sentence.doubtful_numbers = [number.words for number in lost]
        searched = [sentence for sentence in searched if sentence.input]
        if self.memory:  # only now, so that it has no say in what is a name
            self._guide(searched, self.memory)
        enforce_terms(searched, self.model)

    def _tell_names_from_titles(self, titles: list[Sentence]) -> None:
        """`Is Tom in New York?` looks like Title Case, but the model is surer of it as it is written."""
        as_written = [replace(title, may_be_title=False) for title in titles]
        for sentence in as_written:
            self._protect(sentence, sentence.protected)
        self._search(as_written)
        for title, sentence in zip(titles, as_written, strict=True):
            if sentence.log_probability > title.log_probability + NAMES_MARGIN:
                vars(title).update(vars(sentence))

    def _search(self, sentences: list[Sentence]) -> list[Sentence]:
        """Translate them. Returns those that the model was needed for."""
        to_search = []
        for sentence in sentences:
            if not sentence.words or any(not x.span and x.text[0].isalpha() for x in sentence.words):
                to_search.append(sentence)
            else:  # it is all terms and spans
                sentence.target = [*map(as_translated, sentence.words)]
                sentence.input, sentence.output, sentence.log_probability, sentence.ended = "", "", 0.0, True
        translate_with_stand_ins(to_search, self.model)
        return to_search

    def _restore(self, sentences: list[Sentence]) -> None:
        """Put the markup and the capitals back, around the words that translate those that had them."""
        language = self.direction.target
        to_align = [x for x in sentences if x.markup or x.in_capitals]
        found = self.model.align([(x.words, x.target) for x in to_align])
        alignments = dict(zip(to_align, found, strict=True))
        for sentence in sentences:
            words, target = sentence.words, sentence.target
            if not words:
                pieces: Pieces = [sentence.output]
            elif sentence.output == sentence.input and not any(word.is_term for word in words):
                pieces = sentence.protected
            else:
                alignment = alignments.get(sentence, np.zeros((len(target), len(words))))
                in_capitals = alignment[:, sentence.in_capitals].sum(axis=1) > SHARE
                in_capitals |= is_all_capitals(words, sentence.in_capitals)
                placer = Placer(words, with_capitals(target, in_capitals.tolist(), language), alignment)
                pieces = placer.write(sentence.markup)
                sentence.guessed += placer.doubtful
            pieces = with_first_capital(sentence.source, pieces, language)
            sentence.translation = with_same_ending(sentence.source, pieces, sentence.is_fragment)

    def _join(self, text: Pieces, parts: list[Part]) -> TranslatedText:
        segments, sentences = [part for part, _ in parts], [sentence for _, sentence in parts]
        numbers = localised_numbers(text, self.direction)

        def localised(pieces: Pieces) -> Pieces:
            return [x if isinstance(x, str) else numbers.get(x, x) for x in unpacked(pieces)]

        for part, sentence in parts:
            if not (sentence.match and sentence.match.score == 1):
                sentence.warnings += _source_warnings(part, self.model)
            sentence.translation = localised(sentence.translation)
        pieces = join(segments, [sentence.translation for sentence in sentences], *self.direction)
        return TranslatedText(localised(pieces), [each for each in sentences if each.source or each.warnings])


def _source_warnings(part: Segment, model: TextModel) -> list[Problem]:
    warnings = [
        Problem(ProblemKind.SPAN, f"The words in {piece.text[:60]!r} are not translated.")
        for piece in (*part.before, *part.sentence, *part.after)
        if isinstance(piece, Span) and HOLDS_LANGUAGE.search(piece.text)
    ]
    for piece in unpacked((*part.before, *part.sentence, *part.after)):
        if isinstance(piece, Span) and ORDINAL_PLACEHOLDER.search(piece.text):
            warnings.append(copied_ending(piece.text))
    if part.parts > 1:
        message = (
            f"{as_text(part.sentence or part.before)[:60]!r} is longer than the model's "
            f"{model.max_tokens} tokens, so it is translated in {part.parts} parts."
        )
        warnings.append(Problem(ProblemKind.SPLIT, message))
    return warnings
