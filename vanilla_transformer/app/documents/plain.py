"""Plain text. Each line is translated alone, unless the lines are a paragraph that was wrapped to a width.

Joining two lines of a corpus would misalign it, so in doubt a line stays alone. Within each block of lines
between blank ones, a run of lines is a paragraph if:

1. each line but the last is nearly full, and they share a margin (`_may_continue`);
2. the block as a whole does not look like one sentence to a line (`_paragraphs`);
3. a sentence plainly continues over some line break (`_is_wrapped`);
4. where lines are short, they are quite full and end as a sentence does (`_all_paragraphs`).
"""

import re
import unicodedata
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import groupby, islice, pairwise
from pathlib import Path
from typing import NamedTuple

import regex

from ...data.directions import Direction
from ...errors import UserError
from ...runtime.files import read_lines, read_text, suffix
from ..text.spans import Pieces, as_text
from .document import ENDS_SENTENCE, Document, Slot, assemble, line_ending

WIDTHS = range(30, 133)  # the widths that text is wrapped to, in columns
FULL = 0.8  # a line is full if the next word would have taken it past this share of the width
NARROW, MANY_BREAKS = 50, 3  # under this many columns, it takes this many line breaks to show wrapping
MARGIN = re.compile(r"\ufeff?[ \t>]*(?:(?:[-*+•–]|\(?(?:\d{1,3}|[a-z])[.)]) +)?")
WIDE = r"\p{East_Asian_Width=W}\p{East_Asian_Width=F}"
# What stays on one line: a word, or a character of Chinese or Japanese with its punctuation.
WORD = regex.compile(
    rf" *+(?:\p{{Ps}}*+[[{WIDE}]--\p{{Hangul}}]\p{{P}}*|[[^ {WIDE}]\p{{Hangul}}]+)", regex.V1
)
UNSPACED_PAIR = regex.compile(rf"[[{WIDE}“”]--\p{{Hangul}}]{{2}}", regex.V1)


class Line(NamedTuple):
    number: int
    start: int
    margin: str  # indentation, the marks of a quotation, and a list's marker
    text: str

    @property
    def has_marker(self) -> bool:
        return bool(self.margin.strip("\ufeff \t>"))

    @property
    def end(self) -> int:
        return self.start + len(self.margin) + len(self.text)

    @property
    def width(self) -> int:
        return _columns(self.margin + self.text)


def read(path: Path, encoding: str, direction: Direction) -> Document[str]:
    return parse(read_text(path, encoding), _may_be_wrapped(path))


def has_wrapped_paragraphs(path: Path, encoding: str) -> bool:
    """Judged by the file's first lines. False if those cannot be read, or can be read only once."""
    try:
        lines = islice(read_lines(path, encoding), 5_000) if _may_be_wrapped(path) and path.is_file() else []
        return any(len(paragraph) > 1 for paragraph in _all_paragraphs("\n".join(lines), may_be_wrapped=True))
    except UserError:
        return False


def _may_be_wrapped(path: Path) -> bool:
    """Other files than .txt, such as train.en, always keep their number of lines."""
    return suffix(path) == ".txt"


def parse(text: str, may_be_wrapped: bool = True) -> Document[str]:
    paragraphs = _all_paragraphs(text, may_be_wrapped)
    width = max((_width(lines) for lines in paragraphs if len(lines) > 1), default=0)
    slots, newline = [], line_ending(text)
    for first, *rest in paragraphs:
        if rest:
            write = partial(_wrapped, first=first.margin, margin=newline + rest[0].margin, width=width)
            start = first.start + len(first.margin)
            slots.append(Slot(start, rest[-1].end, first.number, [_joined([first, *rest])], write))
        else:
            start = first.start + first.margin.startswith("\ufeff")
            slots.append(Slot(start, first.end, first.number, [text[start : first.end]], as_text))
    return replace(assemble(text, slots), fragments=False)


def _all_paragraphs(text: str, may_be_wrapped: bool) -> list[list[Line]]:
    blocks = [[*block] for is_text, block in groupby(_lines(text), lambda line: bool(line.text)) if is_text]
    if not may_be_wrapped:
        return [[line] for block in blocks for line in block]
    measured = zip(blocks, map(_width, blocks), strict=True)
    found = [(lines, width) for block, width in measured for lines in _paragraphs(block, width)]
    breaks = sum(len(lines) - 1 for lines, width in found if width < NARROW and _is_filled(lines, width))

    def is_sure(lines: list[Line], width: int) -> bool:
        """Short lines are often of like length by chance, as in a greeting or a list."""
        is_one_sentence = len(lines) == 2 and lines[0].text[0].isupper() and lines[0].text[-1].isalnum()
        return width >= NARROW or (_is_filled(lines, width) and (breaks >= MANY_BREAKS or is_one_sentence))

    return [x for lines, width in found for x in ([lines] if is_sure(lines, width) else ([y] for y in lines))]


def _is_filled(lines: list[Line], width: int) -> bool:
    """Whether the last line ends as a sentence does, and no line has room for the next word."""
    are_full = all(_width_with_next_word(*pair) > width for pair in pairwise(lines))
    return are_full and bool(ENDS_SENTENCE.search(lines[-1].text))


def _width_with_next_word(line: Line, following: Line) -> int:
    next_word = WORD.match(following.text)
    return line.width + 1 + _columns(next_word[0] if next_word else "")


def _lines(text: str) -> Iterator[Line]:
    start = 0
    for number, line in enumerate(text.split("\n"), 1):
        margin = MARGIN.match(line)[0]  # type: ignore[index]
        yield Line(number, start, margin, line[len(margin) :].rstrip())
        start += len(line) + 1


def _paragraphs(block: list[Line], width: int) -> list[list[Line]]:
    """Divide a block of lines into paragraphs."""
    runs = [[block[0]]]
    for line, following in pairwise(block):
        if width in WIDTHS and _may_continue(line, following, width, is_first=len(runs[-1]) == 1):
            runs[-1].append(following)
        else:
            runs.append([following])
    # In wrapped text many lines end within a sentence, and nearly all of those are full. Not so in a corpus.
    unfinished = sum(not ENDS_SENTENCE.search(line.text) for line in block)
    unfinished_runs = sum(not (ENDS_SENTENCE.search(run[-1].text) or run[0].has_marker) for run in runs)
    is_corpus = len(block) > 8 and (unfinished < len(block) / 4 or unfinished_runs > 1 + unfinished / 8)
    paragraphs = []
    for run in runs:
        is_paragraph = not is_corpus and _is_wrapped(run, is_punctuated=unfinished_runs == 0)
        paragraphs += [run] if is_paragraph else [[line] for line in run]
    return paragraphs


def _may_continue(line: Line, following: Line, width: int, is_first: bool) -> bool:
    is_full = _width_with_next_word(line, following) > FULL * width
    if following.text[0].islower() and not ENDS_SENTENCE.search(line.text):  # an edit may have cut the line
        is_full |= line.width > max(width / 2, 55)
    is_in_same_quotation = line.margin.count(">") == following.margin.count(">")
    is_aligned = following.margin == line.margin or (is_first and is_in_same_quotation)
    return is_full and is_aligned and not following.has_marker and _is_prose(line) and _is_prose(following)


def _is_prose(line: Line) -> bool:
    """False for a row of a table, or for the underline of a heading."""
    return any(map(str.isalnum, line.text)) and not re.search(r"\t| \| |\w {3}", line.text)


def _is_wrapped(lines: list[Line], is_punctuated: bool) -> bool:
    """Whether a sentence continues over a line break. `is_punctuated`: no run of the block is unfinished."""
    has_full_stop = is_punctuated and not re.search(r"[?!？！]\W{0,3}$", lines[-1].text[-4:])
    breaks = [(a.text, b.text) for a, b in pairwise(lines) if not ENDS_SENTENCE.search(a.text)]
    if not breaks or 3 * len(breaks) < len(lines) - 1 or (lines[0].text[0].islower() and not has_full_stop):
        return False
    if any(b[0].islower() or a.endswith(",") for a, b in breaks):
        return True
    # A capital is no sign of a new sentence where many words have one, as in German.
    words = [word for line in lines for word in line.text.split()[1:]]
    has_many_capitals = sum(word[0].isupper() for word in words) > len(words) / 5
    return has_full_stop and any(
        not b[0].isupper() or (has_many_capitals and a.split()[-1].islower()) for a, b in breaks
    )


def _joined(lines: list[Line]) -> str:
    parts = [lines[0].text]
    for line, following in pairwise(lines):
        is_unspaced = UNSPACED_PAIR.match(line.text[-1] + following.text[0])
        parts += ["" if is_unspaced or re.fullmatch(r"\w-", line.text[-2:]) else " ", following.text]
    return "".join(parts)


def _wrapped(pieces: Pieces, first: str, margin: str, width: int) -> str:
    """`first` stands before the first line already. `margin` starts each other line, with the line ending."""
    parts: list[str] = []
    column = _columns(first)
    for word in WORD.findall(as_text(pieces)):
        if parts and column + _columns(word) > width:
            parts.append(margin)
            word, column = word.lstrip(" "), _columns(margin.lstrip("\r\n"))
        parts.append(word)
        column += _columns(word)
    return "".join(parts)


def _width(lines: list[Line]) -> int:
    """The width of the longest line, not counting a line of a single word, such as a long URL."""
    return max((line.width for line in lines if not WORD.fullmatch(line.text)), default=0)


def _columns(text: str) -> int:
    if text.isascii():
        return len(text.expandtabs())
    return sum(
        2 if unicodedata.east_asian_width(x) in "WF" else unicodedata.category(x) not in ("Mn", "Cf")
        for x in text
    )
