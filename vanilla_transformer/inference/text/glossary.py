"""A glossary, and where its terms occur in a sentence."""

import logging
import unicodedata
from collections import Counter
from collections.abc import Iterator, Mapping
from itertools import accumulate
from pathlib import Path
from typing import Self

from ...data.directions import Direction
from ...data.readers.columns import Columns
from ...documents.segments import merged
from ...documents.spans import Kind, Pieces, Span, as_text
from ...errors import UserError
from .words import WORD

logger = logging.getLogger(__name__)


class Glossary:
    """Terms are looked up by the words of a sentence, so their number costs nothing."""

    def __init__(self, terms: Mapping[str, str]) -> None:
        self.entries: dict[str, dict[str, str]] = {}  # by the term in small letters, and then as it is spelt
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
        text = as_text(sentence)
        ends = list(accumulate(len(as_text([piece])) for piece in sentence))
        spans = {end - len(x.text): x for x, end in zip(sentence, ends, strict=True) if isinstance(x, Span)}
        found = list(self._find(text, spans))
        if not found:
            return sentence
        items = [(i, x) for piece, end in zip(sentence, ends, strict=True) for i, x in _items(piece, end)]
        for start, end, translation in found:
            term = Span(translation, Kind.TERM, text[start:end])
            items = [(i, term if i == start else x) for i, x in items if not start < i < end]
        return merged(item for _, item in items)

    def _find(self, text: str, spans: dict[int, Span]) -> Iterator[tuple[int, int, str]]:
        """The longest term wins. One may hold a whole number or name, but no part of one, and no tag."""
        inside = {i for start, span in spans.items() for i in range(start + 1, start + len(span.text))}
        barriers = {start for start, span in spans.items() if span.kind in (Kind.OPEN, Kind.CLOSE)}
        barriers |= {start for start, span in spans.items() if span.is_markup and span.text != "\n"}
        words, position = [word.span(2) for word in WORD.finditer(text)], 0
        for first, (start, _) in enumerate(words):
            if start < position or start in inside:
                continue
            match = None
            for word_start, end in words[first : first + self.longest]:
                if word_start in barriers or end - start > self.longest + 10:
                    break
                if end not in inside and (translation := self._look_up(text[start:end])):
                    match = start, end, translation
            if match:
                position = match[1]
                yield match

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


def _items(piece: str | Span, end: int) -> list[tuple[int, str | Span]]:
    """Each character or span, with its place in the text."""
    if isinstance(piece, str):
        return list(enumerate(piece, end - len(piece)))
    return [(end - len(piece.text), piece)]
