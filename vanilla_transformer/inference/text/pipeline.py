"""From real text to its translation: split, protect, translate, restore and check. It needs no PyTorch."""

import logging
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace

import numpy as np
import regex

from ...data.directions import Direction
from ...documents.segments import Segment, join, segment
from ...documents.spans import Kind, Pieces, Span, as_text
from ..confidence import Problem, ProblemKind
from ..text_model import TextModel
from .capitals import TWO_CAPITALS, in_usual_case, is_all_capitals, restore_case
from .checks import check
from .glossary import Glossary
from .placement import SHARE, Placer
from .sentence import Sentence, TranslatedText
from .terms import translate_with_terms
from .words import parse

logger = logging.getLogger(__name__)
# Words inside braces, as in ICU's `{n, plural, one {# file} other {# files}}`.
HOLDS_LANGUAGE = regex.compile(r"\{\w+, *(?:plural|select|choice)|^\{ ?\p{L}+(?: \p{L}+)+[.!?]? ?\}$")


@dataclass
class Pipeline:
    model: TextModel
    glossary: Glossary | None = None
    sentences_seen: int = field(default=0, init=False)
    terms_seen: int = field(default=0, init=False)

    @property
    def direction(self) -> Direction:
        return self.model.direction

    def translate(self, texts: Iterable[Pieces], fragments: bool = False) -> list[TranslatedText]:
        """`fragments` says that a text with no final punctuation is meant so, as a heading or a label is."""
        segmented = [self._split(text) for text in texts]
        grouped = [[Sentence(part.sentence, part.parts) for part in segments] for segments in segmented]
        sentences = [sentence for group in grouped for sentence in group if sentence.source]
        for sentence in sentences:
            self._protect(sentence)
        self._translate(sentences)
        self._restore(sentences)
        for sentence in sentences:
            if fragments:
                sentence.translation = _without_added_stop(sentence.source, sentence.translation)
            check(sentence)
        return [*map(self._join, segmented, grouped)]

    def alternatives(self, texts: list[str], count: int) -> list[list[str]]:
        """The `count + 1` best translations of each text that is one plain sentence. Others have none."""
        segmented = [self._split([text]) for text in texts]
        wanted = {}
        for index, segments in enumerate(segmented):
            sentences = [Sentence(part.sentence) for part in segments if part.sentence]
            if len(sentences) == 1:
                self._protect(sentences[0])
                if not sentences[0].words:
                    wanted[index] = sentences[0]
        model = replace(self.model, beams=max(self.model.beams, count + 1))
        results: list[list[str]] = [[] for _ in texts]
        for index, found in zip(wanted, model.translate([*wanted.values()], count + 1), strict=True):
            for text in dict.fromkeys(sentence.output for sentence in found if sentence.ended):
                written: list[Pieces] = [[text] if part.sentence else [] for part in segmented[index]]
                results[index].append(as_text(join(segmented[index], written, *self.direction)))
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

    def _split(self, text: Pieces) -> list[Segment]:
        return segment(text, self.direction.source, self.model.wrap)

    def _protect(self, sentence: Sentence) -> None:
        pieces = self.glossary.mark(sentence.source) if self.glossary else sentence.source
        self.sentences_seen += 1
        self.terms_seen += sum(isinstance(piece, Span) and piece.kind is Kind.TERM for piece in pieces)
        if len(pieces) == 1 and isinstance(text := pieces[0], str) and not TWO_CAPITALS.search(text):
            sentence.input = text
            return
        words, sentence.markup = parse(pieces)
        sentence.words, sentence.recased = in_usual_case(words, self.model)

    def _translate(self, sentences: list[Sentence]) -> None:
        plain = [sentence for sentence in sentences if not sentence.words]
        rich = [sentence for sentence in sentences if sentence.words]
        found = [best for (best,) in self.model.translate(plain)]
        found += translate_with_terms([sentence.words for sentence in rich], self.model)
        for sentence, best in zip(plain + rich, found, strict=True):
            kept = {name: getattr(sentence, name) for name in ("source", "parts", "markup", "recased")}
            vars(sentence).update(vars(best) | kept)

    def _restore(self, sentences: list[Sentence]) -> None:
        to_align = [sentence for sentence in sentences if sentence.markup or sentence.recased]
        found = self.model.align([(sentence.words, sentence.target) for sentence in to_align])
        alignments = dict(zip(to_align, found, strict=True))
        for sentence in sentences:
            if not sentence.words:
                sentence.translation = [sentence.output]
                continue
            pieces = self.glossary.mark(sentence.source) if self.glossary else sentence.source
            words, _ = parse(pieces)
            alignment = alignments.get(sentence, np.zeros((len(sentence.target), len(words))))
            in_capitals = is_all_capitals(words) | (alignment[:, sentence.recased].sum(axis=1) > SHARE)
            target = restore_case(words, sentence.target, in_capitals.tolist(), self.direction.target)
            placer = Placer(sentence.words, target, alignment)
            sentence.translation = placer.write(sentence.markup)
            sentence.guessed = sentence.guessed + placer.doubtful

    def _join(self, segments: list[Segment], sentences: list[Sentence]) -> TranslatedText:
        for part, sentence in zip(segments, sentences, strict=True):
            sentence.warnings += _source_warnings(part, self.model)
        pieces = join(segments, [sentence.translation for sentence in sentences], *self.direction)
        return TranslatedText(pieces, [each for each in sentences if each.source or each.warnings])


def _without_added_stop(sentence: Pieces, translation: Pieces) -> Pieces:
    texts = [[x if isinstance(x, str) else "x" * x.is_word for x in each] for each in (sentence, translation)]
    source, target = ("".join(parts).rstrip() for parts in texts)
    if not (source[-1].isalnum() and regex.search(r"[^.\d][.。]$", target)):
        return translation
    last = max(i for i, text in enumerate(texts[1]) if text.strip())
    return [*translation[:last], texts[1][last].rstrip()[:-1], *translation[last + 1 :]]


def _source_warnings(part: Segment, model: TextModel) -> list[Problem]:
    warnings = [
        Problem(ProblemKind.SPAN, f"The words in {piece.text[:60]!r} are not translated.")
        for piece in (*part.before, *part.sentence, *part.after)
        if isinstance(piece, Span) and HOLDS_LANGUAGE.search(piece.text)
    ]
    if part.parts > 1:
        message = (
            f"{as_text(part.sentence or part.before)[:60]!r} is longer than the model's "
            f"{model.max_tokens} tokens, so it is translated in {part.parts} parts."
        )
        warnings.append(Problem(ProblemKind.SPLIT, message))
    return warnings
