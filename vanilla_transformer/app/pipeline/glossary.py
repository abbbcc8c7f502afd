"""A glossary: where its terms occur in a sentence, and how they get into the translation.

The sentence is first translated as it is, and each term replaces the words that are aligned with its source.
If the model had not chosen a term itself, a second search makes another candidate: the model reads the term
in place of the source's words, and must copy it. The model's scores choose between the two candidates.
"""

import logging
import unicodedata
from collections import Counter
from collections.abc import Container, Iterator, Mapping
from dataclasses import replace
from itertools import accumulate
from pathlib import Path
from typing import Self

import numpy as np
import regex

from ...data.directions import Direction
from ...data.readers.columns import Columns
from ...errors import UserError
from ...inference.confidence import Problem, ProblemKind
from ..text.segments import merged
from ..text.spans import Kind, Pieces, Span, as_items
from .sentence import Sentence
from .stand_ins import place_spans, require_stand_ins
from .text_model import TextModel
from .words import SHARE, SPACE_AND_WORD, Word, best_range, model_text, split_words

logger = logging.getLogger(__name__)


class Glossary:
    """Terms are looked up by the words of a sentence, so their number costs nothing."""

    def __init__(self, terms: Mapping[str, str]) -> None:
        # The translations, keyed by the term in small letters and then by its own spelling.
        self.entries: dict[str, dict[str, str]] = {}
        for term, translation in terms.items():
            if not all(isinstance(text, str) and text.strip() for text in (term, translation)):
                raise UserError(
                    f"A glossary entry needs two texts, not {term!r:.60} and {translation!r:.60}."
                )
            term = _normalised(term)
            self.entries.setdefault(term.casefold(), {})[term] = " ".join(translation.split())
        self.first_term = next(iter(terms), "")
        self.longest = max(map(len, self.entries), default=0)

    @classmethod
    def from_file(cls, path: Path, direction: Direction, encoding: str = "utf-8") -> Self:
        """`encoding` is that of the text to translate, and is used only if the glossary is not UTF-8."""
        try:
            return cls._read(path, direction, "utf-8")
        except UserError:
            if encoding == "utf-8":
                raise
        return cls._read(path, direction, encoding)

    @classmethod
    def _read(cls, path: Path, direction: Direction, encoding: str) -> Self:
        from ...data.readers import read_files  # it imports `datasets`

        columns = Columns(direction.source or "source", direction.target or "target")
        terms: dict[str, str] = {}
        notes: Counter[str] = Counter()
        for term, translation in read_files([path], columns, encoding, notes):
            term, translation = term.strip(), translation.strip()
            if not (term and translation):
                notes["entries that lack a side, left out"] += bool(term or translation)
            elif terms.setdefault(term, translation) != translation:
                notes["further translations of a term, left out"] += 1
        for what, count in notes.items():
            if count and "left out" in what:
                logger.warning("%s: %s: %s", path, what, f"{count:,}")
        if not terms:
            raise UserError(f"{path} holds no terms.")
        return cls(terms)

    def mark(self, sentence: Pieces) -> Pieces:
        """With a span for each term, whose `text` is the translation and whose `name` the source's words."""
        items = as_items(sentence)
        texts = [*map(_as_searched, items)]
        starts = {start: index for index, start in enumerate([0, *accumulate(map(len, texts))])}
        text = "".join(texts)
        found = list(self.find(text, starts))
        for place, translation in reversed(found):
            term = Span(translation, Kind.TERM, text[place.start : place.stop])
            items[starts[place.start] : starts[place.stop]] = [term]
        return merged(items) if found else sentence

    def find(self, text: str, edges: Container[int] | None = None) -> Iterator[tuple[range, str]]:
        """The place and translation of each term that starts and ends at `edges`. The longest term wins."""
        words, position = [word.span(2) for word in SPACE_AND_WORD.finditer(text)], 0
        for first, (start, _) in enumerate(words):
            if start < position or (edges is not None and start not in edges):
                continue
            match = None
            for last in range(first, len(words)):
                end = words[last][1]
                if end - start > self.longest + 10:
                    break
                if (edges is None or end in edges) and (translation := self._look_up(text[start:end])):
                    match = range(start, end), translation
            if match:
                position = match[0].stop
                yield match

    def inflected_terms(self, text: str) -> Iterator[tuple[str, str]]:
        """Each word that is an entry's term plus a short ending, and that term's translation."""
        for word in regex.findall(r"\p{L}{4,}", text):
            longest_ending = 1 if len(word) < 6 else 2 if len(word) < 9 else 3
            stems = [word[:-length] for length in range(1, longest_ending + 1)]
            if not self._look_up(word) and (translation := next(filter(None, map(self._look_up, stems)), "")):
                yield word, translation

    def _look_up(self, words: str) -> str | None:
        """A term in small letters matches in any case. One with capitals needs those capitals."""
        words = _normalised(words)
        spellings = self.entries.get(words.casefold(), {})
        if words in spellings:
            return spellings[words]
        for term, translation in spellings.items():
            if all(a == b or a.islower() for a, b in zip(term, words, strict=False)):
                return translation
        return None


def _normalised(words: str) -> str:
    """Spellings that look the same are the same term."""
    return unicodedata.normalize("NFC", " ".join(words.split())).replace("’", "'").replace("\u2011", "-")


def _as_searched(item: str | Span) -> str:
    """A term may hold a whole number, name or sign, or a soft line break, but no tag."""
    if isinstance(item, str):
        return item
    is_barrier = item.kind in (Kind.OPEN, Kind.CLOSE) or item.parts or (item.is_markup and item.text != "\n")
    return "\0" if is_barrier or not item.text else item.text


def place_terms(sentences: list[Sentence], model: TextModel) -> dict[Sentence, bool]:
    """Put each sentence's terms into its `target`, in place of the words that translate their sources.

    Returns the sentences in which the model did not choose every term, each with whether its `target` is
    still whole: every term has a place, and none took the place of a compound that says more.
    """
    sentences = [sentence for sentence in sentences if any(map(_is_pending, sentence.words))]
    sources = [[Word(x.space, x.text) if _is_pending(x) else x for x in each.words] for each in sentences]
    alignments = model.align([(source, x.target) for source, x in zip(sources, sentences, strict=True)])
    replaced = {x: _replace_aligned(x, alignment) for x, alignment in zip(sentences, alignments, strict=True)}
    return {sentence: all(are_whole) for sentence, are_whole in replaced.items() if are_whole}


def search_with_terms(is_whole: dict[Sentence, bool], model: TextModel) -> None:
    """Search again for the sentences that `place_terms` returns, with the terms' translations as input."""
    copies = {x: replace(x, words=[*map(as_translated, x.words)]) for x in is_whole}
    guided = [copy for copy in copies.values() if copy.examples and copy.ended]
    for copy in copies.values():
        require_stand_ins(copy, model)
    for copy in guided:  # the first candidate shows the meaning that the guided search must keep
        (encoded,) = model.engine.encode([model_text(copy.target)], target=True)
        copy.hypothesis = replace(copy.hypothesis, tokens=encoded.ids)
    model.translate([copy for copy in copies.values() if copy not in guided])
    model.guide(guided)
    place_spans([*copies.values()], model)
    pairs = [
        (source, target)
        for sentence, copy in copies.items()
        for target in (sentence.target, copy.target)
        for source in (sentence.words, copy.words)
    ]
    scores = np.reshape(model.score(pairs), (-1, 2, 2)).sum(axis=2)
    for (sentence, copy), (first_score, copy_score) in zip(copies.items(), scores, strict=True):
        if not is_whole[sentence] or (copy_score > first_score and not copy.guessed):
            sentence.target, sentence.guessed, sentence.ended = copy.target, copy.guessed, copy.ended


def as_translated(word: Word) -> Word:
    """A term becomes its translation, for the model to copy."""
    return replace(word, text=word.span.text, is_stand_in=True) if word.span and word.is_term else word


def _is_pending(word: Word) -> bool:
    """Whether it is a term that the model reads in the source's language."""
    return word.is_term and not word.is_stand_in


def _replace_aligned(sentence: Sentence, alignment: np.ndarray) -> list[bool]:
    """Edit the sentence's `target`. For each term that the model did not choose, whether nothing was lost."""
    words, target = sentence.words, sentence.target
    ranges, are_whole = [], []
    is_taken = np.array([word.span is not None for word in target])
    is_punctuation = np.array([word.is_punctuation for word in target])
    for place, word in enumerate(words):
        if not (word.span and _is_pending(word)):
            continue
        shares = np.where(is_taken, -1e3, alignment[:, place] * ~is_punctuation)
        chosen = _occurrence([part.text.casefold() for part in split_words(word.span.text)], target, shares)
        # The words that could make a compound with this one, as `racket` does with `tennis`
        neighbours = [i for i in (place - 1, place + 1) if 0 <= i < len(words) and len(words[i].text) > 3]
        compounds = [i for i, x in enumerate(target) if neighbours and _is_part(word.span.text, x.text)]
        if not chosen and any(alignment[i, [place, *neighbours]].sum() > SHARE for i in compounds):
            continue  # the model wrote the term, in one word with the translation of a neighbour
        start, end = chosen or best_range(shares, 0, len(target))[1:]
        # An article may take half of a noun's share. A longer word that takes more has a better claim.
        rivals = [i for i, other in enumerate(words) if i != place and len(other.text) > 3]
        claim = alignment[start:end, rivals].max(initial=SHARE / 2)
        if not (chosen or shares[start:end].max() > min(SHARE, claim)):
            are_whole.append(False)
            continue
        is_taken[start:end] = True
        ranges.append((start, end, word.span))
        if not chosen:
            # The replaced words may translate a neighbour too, as Gitarrenkoffer does for "guitar case".
            is_long = sum(len(x.text) for x in target[start:end]) >= len(word.text) + 3
            is_compound = is_long and alignment[start:end, neighbours].max(initial=0) > SHARE / 2
            are_whole.append(not is_compound)
            if is_compound:
                message = f"{word.text!r} is part of a compound, which may be wrong."
                sentence.warnings.append(Problem(ProblemKind.TERM, message))
    for start, end, span in sorted(ranges, key=lambda each: -each[0]):
        target[start:end] = [Word(target[start].space, span.text, span)]
    return are_whole


def _is_part(term: str, word: str) -> bool:
    """Whether a compound starts or ends with the term, as Tennisschläger does with Tennis and Schläger."""
    if not (3 < len(term) <= len(word) - 3 and term[1:].islower()):  # an ending makes no compound
        return False
    return word.lower().startswith(term.lower()) or word.endswith(term.lower())


def _occurrence(term: list[str], target: list[Word], shares: np.ndarray) -> tuple[int, int] | None:
    """Where the model wrote the term for these source words, and not for others."""
    texts = [word.text.casefold() for word in target]
    starts = [i for i in range(len(texts)) if texts[i : i + len(term)] == term]
    share, start = max(((shares[i : i + len(term)].sum(), i) for i in starts), default=(0, 0))
    return (start, start + len(term)) if share > SHARE / 2 else None
