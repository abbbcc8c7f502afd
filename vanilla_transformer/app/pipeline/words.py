"""A sentence as the words that the model reads, and the tags and marks that stand between them."""

from dataclasses import dataclass, field, replace
from itertools import pairwise

import regex

from ..text.prose import LETTER
from ..text.spans import Kind, Pieces, Span

WORD = regex.compile(rf"(\s*)({LETTER}+|\d+|\S\p{{M}}*)", regex.V1)
JOINED = regex.compile(rf"{LETTER}{{2}}", regex.V1)
NO_SPACE_BEFORE = set(".,;:!?")


@dataclass(frozen=True)
class Word:
    """A word, a sign of punctuation, or one character of a script that has no spaces."""

    space: str  # the space before the word
    text: str  # what the model reads or wrote
    span: Span | None = None  # what the reader gets instead
    is_stand_in: bool = False  # the model must copy `text`, and the span goes where that comes out

    @property
    def piece(self) -> str | Span:
        return self.span or self.text

    @property
    def is_term(self) -> bool:
        return self.span is not None and self.span.kind is Kind.TERM

    @property
    def is_punctuation(self) -> bool:
        return self.span is None and not self.text[:1].isalnum()


@dataclass
class Tag:
    """A pair of tags around the words from `start` to `end`. One of them may be in another sentence."""

    opening: Span | None
    closing: Span | None
    start: int
    end: int
    inside: list["Tag | Mark"] = field(default_factory=list)


@dataclass
class Mark:
    span: Span
    start: int  # the word that it stands before
    space_before: str
    space_after: str = ""


Markup = list[Tag | Mark]


def split_words(text: str) -> list[Word]:
    return [Word(space and " ", word) for space, word in WORD.findall(text)]


def model_text(words: list[Word]) -> str:
    return "".join(word.space + word.text for word in words).lstrip()


def last_word_end(words: list[Word]) -> int:
    """Where the final punctuation starts."""
    return next((i + 1 for i in reversed(range(len(words))) if not words[i].is_punctuation), len(words))


def parse(sentence: Pieces) -> tuple[list[Word], Markup]:
    """The sentence's words, among which are the spans that have a word's place, and its tags and marks."""
    words: list[Word] = []
    opened = [Tag(None, None, 0, 0)]  # the first stands for the sentence
    space = ""  # the white space since the last piece
    separated = False  # whether a space or a mark has come since the last word
    mark: Mark | None = None  # the latest mark since the last word
    for piece in sentence:
        if isinstance(piece, str) or piece.is_word:
            new = (
                split_words(piece)
                if isinstance(piece, str)
                else [Word("", piece.name if piece.kind is Kind.TERM else piece.text, piece)]
            )
            leading = piece[: len(piece) - len(piece.lstrip())] if isinstance(piece, str) else ""
            if new:
                if mark:
                    mark.space_after = space + leading or (" " if new[0].is_punctuation else "")
                _extend(words, new, separated and not (mark and new[0].text in NO_SPACE_BEFORE), opened)
                mark = None
            space = piece[len(piece.rstrip()) :] if isinstance(piece, str) else ""
            separated = bool(space)
        elif piece.kind is Kind.OPEN:
            tag = Tag(piece, None, len(words), len(words))
            opened[-1].inside.append(tag)
            opened.append(tag)
        elif piece.kind is Kind.CLOSE and len(opened) > 1:
            tag = opened.pop()
            tag.closing, tag.end = piece, len(words)
        elif piece.kind is Kind.CLOSE:
            opened[0].inside = [Tag(None, piece, 0, len(words), opened[0].inside)]
        else:
            mark = Mark(piece, len(words), space)
            opened[-1].inside.append(mark)
            space, separated = "", True
    for tag in opened:
        tag.end = len(words)
    return words, opened[0].inside


def _extend(words: list[Word], new: list[Word], separated: bool, opened: list[Tag]) -> None:
    """A tag in the middle of a word does not make two of it, and goes around the whole word."""
    first = replace(new[0], space=" ") if separated else new[0]
    if (
        words
        and not (first.space or first.span or words[-1].span)
        and JOINED.match(words[-1].text[-1] + first.text)
    ):
        words[-1] = replace(words[-1], text=words[-1].text + first.text)
        for outer, tag in pairwise(opened):
            is_taken = any(isinstance(x, Tag) and x.end == len(words) for x in outer.inside[-2:-1])
            if tag.start == len(words) > outer.start and not is_taken:
                tag.start -= 1
    else:
        words.append(first)
    words += new[1:]
