"""From real text to its translation. Nothing here needs PyTorch.

A sentence flows forward once, in `Pipeline._translate_texts`:

1. Split: a text becomes sentences, with spans for all that is not language. A memory's exact match ends here.
2. Protect: terms, sure names and spelt numbers become spans too, and the model's input gets their stand-ins.
3. Translate: one search. A memory's near match takes another, and so does a term that the model did not
   choose.
4. Restore: spans, tags and capitals go back, around the words that translate their neighbours.
5. Check: the translation is compared with its source, which gives its confidence and its warnings.
"""

import logging
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING
from unicodedata import normalize

import numpy as np
import regex

from ...data.directions import Direction
from ..memory.examples import as_examples
from ..text import icu
from ..text.segments import Segment, join, merged, segment
from ..text.spans import Kind, Pieces, Span, as_text, has_text, protect, unpacked
from .capitals import (
    NAME,
    has_unusual_case,
    in_usual_case,
    with_capitals,
    with_first_capital,
    with_names_protected,
    without_title_case,
)
from .checks import check, limit_confidence, source_warnings
from .glossary import Glossary, as_translated, place_terms, search_with_terms
from .numbers import changed_numbers, localised_numbers, with_digits, with_units_joined
from .recall import Part, recall_same, with_exact_matches
from .sentence import Sentence, TranslatedText
from .stand_ins import choose_stand_ins, place_spans, require_stand_ins
from .text_model import TextModel
from .words import Placer, parse

if TYPE_CHECKING:
    from ..memory.memory import Memory

logger = logging.getLogger(__name__)
SHOWN_MATCH = 0.5  # the least score of a near match that is worth showing
LABELS_ENDING = regex.compile(r"[.?!]{0,3}(?::|\.\.\.|…)[?!]{0,3}$")  # `Name:` and `Loading...`
ANY_ENDING = regex.compile(r"(?r)\s*+[\p{Terminal_Punctuation}…]*+$")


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
        """With `fragments`, a text that has no final punctuation gains none, as for headings and labels."""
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
        sentences = [[sentence for _, sentence in parts if sentence.source] for parts in split]
        lone = {index: own[0] for index, own in enumerate(sentences) if len(own) == 1}
        self._protect([*lone.values()])
        wanted = {index: sentence.input for index, sentence in lone.items() if not sentence.words}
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
        """An ICU plural or select has a text for each branch, unless the memory has the whole message."""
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
        self._protect(sentences)
        self._translate(sentences)
        self._restore(sentences)
        for sentence in sentences:
            check(sentence, self.model, self.glossary)
        return [*map(self._join, protected, split)]

    def _split(self, text: Pieces) -> list[Part]:
        if not has_text(text):
            found = self.memory and as_text(text).strip() and recall_same(text, self.memory, self.direction)
            return [(Segment([], text, []), found) if found else (Segment(text, [], []), Sentence([]))]
        segments = segment(text, self.direction.source, self.model.wrap, self._places_of_terms)
        if self.memory:
            return with_exact_matches(segments, self.memory, self.direction)
        return [(part, Sentence(part.sentence)) for part in segments]

    def _places_of_terms(self, line: str) -> list[range]:
        return [place for place, _ in self.glossary.find(line)] if self.glossary else []

    def _protect(self, sentences: list[Sentence]) -> None:
        """Make the model's input: words in their usual case, with stand-ins for spans, and no markup."""
        model = self.model
        prose = " ".join(x for sentence in sentences for x in sentence.source if isinstance(x, str))
        unreadable = model.unreadable(NAME.findall(prose))
        for sentence in sentences:
            pieces = self._with_words_and_units_resolved(sentence.source)
            pieces = self.glossary.mark(pieces) if self.glossary else pieces
            sentence.protected = pieces = with_names_protected(with_digits(pieces, model), model, unreadable)
            self.sentences_seen += 1
            self.terms_seen += sum(isinstance(piece, Span) and piece.kind is Kind.TERM for piece in pieces)
            match pieces:
                case [str(text)] if not has_unusual_case(text, self.direction.source):
                    sentence.input = text
                case _:
                    words, sentence.markup = parse(pieces)
                    words, sentence.in_capitals = in_usual_case(without_title_case(words, model), model)
                    sentence.words = choose_stand_ins(words, model)
                    require_stand_ins(sentence, model)

    def _with_words_and_units_resolved(self, source: Pieces) -> Pieces:
        """Use the vocabulary to recognise units, and mixed-case words that are not code."""

        def is_prose(piece: str | Span) -> bool:
            if isinstance(piece, str) or piece.kind is not Kind.NAME or piece.is_markup:
                return False
            return piece.text.isalpha() and self.model.knows_mixed_case_word(piece.text)

        def is_known(word: str) -> bool:
            return (len(word) > 1 and self.model.knows(word)) or bool(self._places_of_terms(word))

        pieces = merged([as_text([piece]) if is_prose(piece) else piece for piece in source])
        return with_units_joined(pieces, self.direction.source, is_known)

    def _translate(self, sentences: list[Sentence]) -> None:
        """Search each sentence once. Near matches take one more search, and so do terms that it lacks."""
        searched = []
        for sentence in sentences:
            if not sentence.words or any(not x.span and x.text[0].isalpha() for x in sentence.words):
                searched.append(sentence)
            else:  # it is all terms and spans
                sentence.input, sentence.target = "", [*map(as_translated, sentence.words)]
        self.model.translate(searched)
        place_spans(searched, self.model)
        if self.memory:
            self._find_examples(searched, self.memory)
            self._guide([sentence for sentence in searched if sentence.examples])
        search_with_terms(place_terms(searched, self.model), self.model)

    def _find_examples(self, sentences: list[Sentence], memory: "Memory") -> None:
        found = memory.similar([as_text(x.source) for x in sentences], self.direction)
        examples = as_examples(found, self.model.engine, self.direction, [x.input for x in sentences])
        for sentence, matches, encoded in zip(sentences, found, examples, strict=True):
            sentence.examples = encoded
            sentence.match = matches[0] if matches and matches[0].score >= SHOWN_MATCH else None
            limit_confidence(sentence)  # now, so that the examples cannot raise it

    def _guide(self, sentences: list[Sentence]) -> None:
        """Let near matches reword the translations, unless that loses a number or a span."""
        guided = [replace(x, guessed=[], warnings=[]) for x in sentences]
        self.model.guide(guided)
        place_spans(guided, self.model)
        for old, new in zip(sentences, guided, strict=True):
            lost_before, lost_now = ({*x.guessed, *changed_numbers(x, self.model)[0]} for x in (old, new))
            if lost_now <= lost_before and new.ended:
                vars(old).update(vars(new))

    def _restore(self, sentences: list[Sentence]) -> None:
        """Put the markup and the capitals back, on the translations of the words that had them."""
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
                placer = Placer(words, with_capitals(sentence, alignment, language), alignment)
                pieces = placer.write(sentence.markup)
                sentence.guessed += placer.doubtful
            pieces = with_first_capital(sentence.source, pieces, language)
            sentence.translation = _with_same_ending(sentence.source, pieces, sentence.is_fragment)

    def _join(self, text: Pieces, parts: list[Part]) -> TranslatedText:
        segments, sentences = [part for part, _ in parts], [sentence for _, sentence in parts]
        numbers = localised_numbers(text, self.direction)

        def localised(pieces: Pieces) -> Pieces:
            return [x if isinstance(x, str) else numbers.get(x, x) for x in unpacked(pieces)]

        for part, sentence in parts:
            if not (sentence.match and sentence.match.score == 1):
                sentence.warnings += source_warnings(part, self.model)
            sentence.translation = localised(sentence.translation)
        pieces = join(segments, [sentence.translation for sentence in sentences], *self.direction)
        return TranslatedText(localised(pieces), [each for each in sentences if each.source or each.warnings])


def _with_same_ending(sentence: Pieces, translation: Pieces, is_fragment: bool) -> Pieces:
    """Keep a final colon or ellipsis, and add no full stop to a fragment. Models know only sentences."""
    texts = [[x if isinstance(x, str) else "x" * x.is_word for x in each] for each in (sentence, translation)]
    source, target = ("".join(parts).rstrip() for parts in texts)
    if not target:
        return translation
    last = max(i for i, text in enumerate(texts[1]) if text.strip())
    text = piece.rstrip() if isinstance(piece := translation[last], str) else ""
    if found := LABELS_ENDING.search(source):
        if normalize("NFKC", target).endswith(normalize("NFKC", found[0])):
            return translation
        new = [ANY_ENDING.sub("", text, 1) if text else piece, found[0]]
    elif is_fragment and source[-1].isalnum() and regex.search(r"[^.\d][.。]$", target):
        new = [text[:-1]]
    else:
        return translation
    return [*translation[:last], *new, *translation[last + 1 :]]
