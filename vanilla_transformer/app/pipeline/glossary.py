"""A glossary, and where its terms occur in a sentence."""

import logging
import unicodedata
from collections import Counter
from collections.abc import Container, Iterator, Mapping
from itertools import accumulate
from pathlib import Path
from typing import Self

import regex

from ...data.directions import Direction
from ...data.readers.columns import Columns
from ...errors import UserError
from ..text.segments import merged
from ..text.spans import Kind, Pieces, Span, as_items
from .words import WORD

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
        """`encoding` is that of the text to translate, so it is used only if the file is not UTF-8."""
        try:
            return cls._read(path, direction, "utf-8")
        except UserError:
            if encoding == "utf-8":
                raise
        return cls._read(path, direction, encoding)

    @classmethod
    def _read(cls, path: Path, direction: Direction, encoding: str) -> Self:
        from ...data.readers.formats import read_files  # it imports `datasets`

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
        """With a span for each term: its translation, named by the words that it stands for."""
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
        """The place and translation of each term. The longest wins. It starts and ends at one of `edges`."""
        words, position = [word.span(2) for word in WORD.finditer(text)], 0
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
        """Each word that is no term, but is one with a short ending, and that term's translation."""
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
