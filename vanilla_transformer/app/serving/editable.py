"""A sentence as text that a person can correct.

A correction is stored as text, so it replaces a document's sentence only if that text is read as the document
was. Markup that is too long to type, or means something else in plain text, is shown as a numbered tag. The
memory puts the document's own markup in its place.
"""

from typing import Any

from ..memory.exact import pattern
from ..pipeline.sentence import Sentence
from ..text.spans import Kind, Pieces, Span, as_text, protect

LONGEST_MARKUP = 60  # a tag with more characters is not shown to a person who corrects the sentence
NUMBERED = {Kind.OPEN: "<{}>", Kind.CLOSE: "</{}>", Kind.MARK: "<g {}/>", Kind.BREAK: "<br {}/>"}


def is_typable(source: Pieces) -> bool:
    """Whether the sentence can be corrected with its markup as it stands."""
    lengths = [len(span.text) for span in _markup(source)]
    return not lengths or (max(lengths) <= LONGEST_MARKUP and _reads_as(as_text(source), source))


def editable(sentence: Sentence) -> dict[str, Any] | None:
    """Its two texts, and the `tags` that a correction must keep. None if no text is read as it was."""
    numbered = {} if is_typable(sentence.source) else _numbered(sentence.source)

    def typed(pieces: Pieces) -> str:
        return "".join(x if isinstance(x, str) else numbered.get(x, x.text) for x in pieces).strip()

    if numbered and not _reads_as(typed(sentence.source), sentence.source):
        return None
    spans = [piece for piece in sentence.source if isinstance(piece, Span)]
    tags = [typed([span]) for span in spans if span.is_markup or span.kind in (Kind.OPEN, Kind.CLOSE)]
    return {
        "source": typed(sentence.source),
        "translation": typed(sentence.translation),
        "tags": [tag for tag in tags if tag],
    }


def _markup(pieces: Pieces) -> list[Span]:
    return [piece for piece in pieces if isinstance(piece, Span) and piece.is_markup]


def _reads_as(text: str, source: Pieces) -> bool:
    return pattern(protect([text.strip()])) == pattern(source)


def _numbered(source: Pieces) -> dict[Span, str]:
    """A closing tag has the number of its opening one. A place where a line was wrapped is a space."""
    texts, opened = {}, []
    for number, span in enumerate(_markup(source), 1):
        if span.kind is Kind.OPEN:
            opened.append(number)
        shown = opened.pop() if span.kind is Kind.CLOSE and opened else number
        texts[span] = " " if span.text.isspace() else NUMBERED.get(span.kind, "<x {}/>").format(shown)
    return texts
