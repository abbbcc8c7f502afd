"""A sentence taken apart into words and markup, and a translation put together again with that markup.

`parse` gives the words that the model reads, and a tree of the tags and marks that stand between them.
`Placer` does the reverse for the translation, by an alignment: a matrix [target, source] whose rows sum to 1,
with the share of each target word that translates each source word. A pair of tags goes around the run of
target words whose shares in the tagged source words are highest. A mark, such as an emoji, goes into the gap
that best parts the translations of the words before it from those of the words after it.
"""

from dataclasses import dataclass, field, replace
from itertools import pairwise

import numpy as np
import regex

from ..text.prose import LETTER
from ..text.segments import merged
from ..text.spans import Kind, Pieces, Span

SPACE_AND_WORD = regex.compile(rf"(\s*)({LETTER}+|\d+|\S\p{{M}}*)", regex.V1)
JOINED = regex.compile(rf"{LETTER}{{2}}", regex.V1)
NO_SPACE_BEFORE = set(".,;:!?")
# A target word counts as the translation of some source words if it has this share of its alignment there.
SHARE = 0.4


@dataclass(frozen=True)
class Word:
    """A word, a sign of punctuation, or one character of a script that has no spaces."""

    space: str  # the space before the word
    text: str  # what the model reads or wrote
    span: Span | None = None  # what the reader gets instead
    is_stand_in: bool = False  # the model must copy `text`, and the span goes where the copy is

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
    """A pair of tags around the words from `start` to `end`. Either tag may be in another sentence."""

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
    return [Word(space and " ", word) for space, word in SPACE_AND_WORD.findall(text)]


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
            if isinstance(piece, str):
                text, new = piece, split_words(piece)
            else:
                text, new = "", [Word("", piece.name if piece.kind is Kind.TERM else piece.text, piece)]
            if new:
                if mark:
                    leading = text.removesuffix(text.lstrip())
                    mark.space_after = space + leading or (" " if new[0].is_punctuation else "")
                _extend(words, new, separated and not (mark and new[0].text in NO_SPACE_BEFORE), opened)
                mark = None
            space = text.removeprefix(text.rstrip())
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
    """Add the new words. A tag inside a word does not split the word, and goes around all of it."""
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


def best_range(shares: np.ndarray, start: int, end: int) -> tuple[float, int, int]:
    """The run of words in this range whose shares exceed `SHARE` by most: the excess, start and end."""
    if start == end:
        return -np.inf, start, end
    sums = np.concatenate([[0], np.cumsum(shares[start:end] - SHARE)])
    gains = sums[1:] - np.minimum.accumulate(sums[:-1])
    last = int(gains.argmax())
    return float(gains[last]), start + int(sums[: last + 1].argmin()), start + last + 1


def gap_scores(alignment: np.ndarray, source: list[Word], target: list[Word], place: int) -> np.ndarray:
    """How well each gap in the target, and each end, corresponds to the source's gap before `place`."""
    gaps = np.arange(len(target) + 1)
    if place == 0:
        return -gaps
    if place == last_word_end(source):
        return -np.abs(gaps - last_word_end(target))
    if place == len(source):
        return gaps
    scores = np.zeros(len(gaps))
    earlier = alignment[:, :place].sum(axis=1)
    scores[1:] += np.cumsum(earlier - 0.5) / 2 + alignment[:, place - 1]
    scores[:-1] += alignment[:, place]
    if source[place].space and any(word.space for word in target[1:]):  # not inside "T-Shirt"
        scores[
            [i for i, word in enumerate(target) if i and not word.space and word.text not in NO_SPACE_BEFORE]
        ] -= 100
    return scores


@dataclass
class Placer:
    """Writes out a translation's words with the source's markup among them, nested as it was."""

    source: list[Word]
    target: list[Word]
    alignment: np.ndarray
    doubtful: list[Span] = field(default_factory=list)  # tags for whose words no translation was found

    def write(self, markup: Markup) -> Pieces:
        self._pieces: Pieces = []
        self._spaces = [word.space if i else "" for i, word in enumerate(self.target)] + [""]
        self._write(markup, 0, len(self.target))
        return merged(self._pieces)

    def _write(self, markup: Markup, start: int, end: int) -> None:
        for first, last, node in self._place(markup, start, end):
            self._write_words(start, first)
            if isinstance(node, Mark):
                self._write_mark(node, first)
            else:
                if first < last:
                    self._write_space(first)
                self._pieces.append(node.opening or "")
                self._write(node.inside, first, last)
                self._pieces.append(node.closing or "")
            start = last
        self._write_words(start, end)

    def _write_words(self, start: int, end: int) -> None:
        for place in range(start, end):
            self._write_space(place)
            self._pieces.append(self.target[place].piece)

    def _write_space(self, place: int) -> None:
        self._pieces.append(self._spaces[place])
        self._spaces[place] = ""

    def _write_mark(self, mark: Mark, place: int) -> None:
        """Write a mark with the spaces that it had, where the translation has room for them."""
        before = next((piece for piece in reversed(self._pieces) if piece), " ")
        is_tag = isinstance(before, Span) and before.kind is Kind.OPEN
        if not is_tag and not (isinstance(before, str) and before.isspace()):
            self._pieces.append(mark.space_before)
        self._pieces.append(mark.span)
        if place < len(self.target) and (self.target[place].space or place == 0):
            self._spaces[place] = mark.space_after

    def _place(self, markup: Markup, start: int, end: int) -> list[tuple[int, int, Tag | Mark]]:
        """For each tag or mark, the target words that it covers. Ranges do not overlap."""
        free = [(start, end)]
        placed: dict[int, tuple[int, int]] = {}
        earliest = start  # marks keep their order
        for index in sorted(range(len(markup)), key=lambda i: _placing_order(markup[i])):
            node = markup[index]
            if isinstance(node, Tag) and (node.start < node.end or not (node.opening and node.closing)):
                first, last = self._range(node, free)
            else:
                scores = gap_scores(self.alignment, self.source, self.target, node.start)
                gaps = [gap for a, b in free for gap in range(a, b + 1)]
                first = last = earliest = max(gaps, key=lambda gap: (gap >= earliest, scores[gap]))
            placed[index] = first, last
            a, b = next((a, b) for a, b in free if a <= first and last <= b)
            free.remove((a, b))
            if isinstance(node, Mark) or node.opening:
                free.append((a, first))
            if isinstance(node, Mark) or node.closing:
                free.append((last, b))
        return [(*placed[i], markup[i]) for i in sorted(placed, key=lambda i: (placed[i], i))]

    def _range(self, tag: Tag, free: list[tuple[int, int]]) -> tuple[int, int]:
        inside = self.alignment[:, tag.start : tag.end]
        shares = (inside * (1 + 0.5 * (inside == inside.max(axis=0)))).sum(axis=1)  # favour each word's best
        has_punctuation = tag.end > last_word_end(self.source)
        if not has_punctuation:
            shares[last_word_end(self.target) :] = 0
        if tag.start == 0 and tag.end >= last_word_end(self.source):
            shares[: len(shares) if has_punctuation else last_word_end(self.target)] = 1
        if not (tag.opening and tag.closing):  # it reaches to one end of the sentence
            ((start, end),) = free
            sums = np.concatenate([[0], np.cumsum(shares[start:end] - SHARE)])
            return (start + int(sums.argmin()), end) if tag.opening else (start, start + int(sums.argmax()))
        _, first, last = max(best_range(shares, start, end) for start, end in free)
        if first == last or shares[first:last].sum() < SHARE / 4:
            self.doubtful.append(tag.opening)
        return first, last


def _placing_order(node: Tag | Mark) -> int:
    """Tags that reach to an end of the sentence choose their words first. Marks take the gaps left."""
    if isinstance(node, Mark):
        return 2
    if not (node.opening and node.closing):
        return 0
    return 1 if node.start < node.end else 2
