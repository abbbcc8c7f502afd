"""Where tags and marks go in a translation, by the alignment of its words with the source's."""

from dataclasses import dataclass, field

import numpy as np

from ..text.segments import merged
from ..text.spans import Kind, Pieces, Span
from .words import NO_SPACE_BEFORE, Mark, Markup, Tag, Word, last_word_end

# A target word counts as the translation of some source words if it has this share of its alignment there.
SHARE = 0.4


def best_range(shares: np.ndarray, start: int, end: int) -> tuple[float, int, int]:
    """The run of words, within these, whose shares exceed `SHARE` by most: that sum, its start and end."""
    if start == end:
        return -np.inf, start, end
    sums = np.concatenate([[0], np.cumsum(shares[start:end] - SHARE)])
    gains = sums[1:] - np.minimum.accumulate(sums[:-1])
    last = int(gains.argmax())
    return float(gains[last]), start + int(sums[: last + 1].argmin()), start + last + 1


def gap_scores(alignment: np.ndarray, source: list[Word], target: list[Word], place: int) -> np.ndarray:
    """How well each gap of the target, with those at its ends, answers to the source's gap before `place`."""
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
        for index in sorted(range(len(markup)), key=lambda i: _turn(markup[i])):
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


def _turn(node: Tag | Mark) -> int:
    """Tags that reach to an end of the sentence choose their words first. Marks take the gaps left."""
    if isinstance(node, Mark):
        return 2
    if not (node.opening and node.closing):
        return 0
    return 1 if node.start < node.end else 2
