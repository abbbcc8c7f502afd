"""SRT and WebVTT. Only the text of each cue is replaced, so that times, settings, styles and notes stay.

The cues of one sentence are one unit, with a mark between each two. Its translation is cut at those marks.
"""

import html
import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import accumulate, pairwise
from pathlib import Path

from ...data.directions import Direction
from ...errors import UserError
from ...runtime.files import read_text
from ..text.segments import merged, tag_pairs
from ..text.spans import Kind, Pieces, Span, as_items, as_text, has_text
from .document import (
    ENDS_SENTENCE,
    Document,
    Edit,
    Unit,
    Untranslated,
    edited,
    escaped,
    line_ending,
    stripped,
)

TIME = r"(?:\d+:)?\d\d?:\d\d?(?:[,.:]\d+)?"
TIMING = re.compile(rf"\s*({TIME})\s*-->\s*({TIME})(?:\s.*)?", re.DOTALL)
VTT_TIMING = re.compile(rf"\s*({TIME})\s*-->\s*({TIME})(?:\s.*|(?<=\.\d{{3}})\D.*)?", re.DOTALL)
NOT_A_CUE = re.compile(r"\ufeff?(WEBVTT|NOTE|STYLE|REGION)\b")
TAG = r"</?[a-zA-Z][^<>\n]*>"
SRT_MARKUP = re.compile(rf"({TAG}|\{{[\\a-zA-Z][^{{}}\n]*\}}|[<>{{}}\n])")
VTT_MARKUP = re.compile(rf"({TAG}|<{TIME}>|\n)")
NEW_SPEAKER = re.compile(
    rf"(?:(?!<v\b){TAG}|\{{\\[^{{}}\n]*\}}|[ \t])*+(?:[-–—♪\[]|<v\b|&gt;&gt;|>>|[A-Z ]{{2,}}:)"
)
SRT_LOOKALIKES = str.maketrans("<>{}", "‹›()")  # SRT has no escapes
ELLIPSES = ("...", "…")

# A sentence may run over this many cues, with pauses of at most this many seconds.
MOST_CUES, LONGEST_PAUSE = 6, 3.0
NEXT_CUE = "next cue"  # the name of the mark between two cues


@dataclass
class Cue:
    line: int
    start: int  # where its text starts in the file
    source: str
    times: tuple[float, float]
    before: Pieces  # markup around the whole text, which stays with the cue
    pieces: Pieces
    after: Pieces

    @property
    def words(self) -> str:
        return as_text(piece if isinstance(piece, str) else " " for piece in self.pieces).strip()


def read(path: Path, encoding: str, direction: Direction) -> Document[str]:
    text = read_text(path, encoding)
    has_header = text.lstrip("\ufeff \t\r\n").startswith("WEBVTT")
    is_vtt = has_header or ".vtt" in path.name.lower()
    if is_vtt and not has_header:
        raise UserError(f"{path}, line 1: a WebVTT file starts with WEBVTT.")
    left: list[Untranslated] = []
    groups = [*_sentences([cue for cue in _cues(text, path, is_vtt, left) if has_text(cue.pieces)])]
    units = []
    for first, *rest in groups:
        following = (piece for cue in rest for piece in (Span("\n", Kind.MARK, NEXT_CUE, True), *cue.pieces))
        units.append(Unit(first.line, [*first.pieces, *following]))

    def write(translations: list[Pieces]) -> str:
        edits = []
        for cues, translation in zip(groups, translations, strict=True):
            for cue, pieces in zip(cues, _divided(translation, cues), strict=True):
                old, new = (_cue_text([*cue.before, *x, *cue.after], is_vtt) for x in (cue.pieces, pieces))
                if new != old:  # an unchanged cue keeps its own line endings and escapes
                    edits.append(Edit(cue.start, cue.start + len(cue.source), new.replace("\n", newline)))
        return edited(text, edits)

    newline = line_ending(text)
    return Document(units, write, left=left)


def _cues(text: str, path: Path, is_vtt: bool, left: list[Untranslated]) -> Iterator[Cue]:
    """In WebVTT, a block that is no cue is skipped, as players do, and added to `left`."""
    lines = re.findall(r"[^\r\n]*(?:\r{0,2}\n|\r)|[^\r\n]+", text)
    starts = [0, *accumulate(map(len, lines))]
    pattern = VTT_TIMING if is_vtt else TIMING  # in WebVTT, settings need no space before them
    timings = ["-->" in line and pattern.fullmatch(line.lstrip("\ufeff")) for line in [*lines, "", ""]]

    def continues(index: int) -> bool:
        if index == len(lines) or not lines[index].strip() or timings[index]:
            return False
        if is_vtt:
            return "-->" not in lines[index] and not (lines[index].strip().isdecimal() and timings[index + 1])
        if re.match(rf"\s*{TIME}\s*-+\s*>", lines[index]):
            raise UserError(f"{path}, line {index + 1}: these are not a cue's times.")
        return not (lines[index].strip().isdecimal() and timings[index + 1])  # no blank line before a cue

    index = 0
    while index < len(lines):
        line, timing = lines[index].strip().lstrip("\ufeff"), timings[index]
        first = index = index + 1
        if not timing and (not line or timings[index]):  # blank, or a cue's number or name
            continue
        if not (timing or is_vtt):
            wrong = index + 1 if line.isdecimal() else index
            raise UserError(
                f"{path}, line {wrong}: expected a cue's times, as in 00:00:01,000 --> 00:00:02,000."
            )
        if timing and is_vtt and index < len(lines) and lines[index].strip("\r\n").isspace():
            first = index = index + 1  # automatic captions start with a line of one space
        while continues(index):
            index += 1
        if timing and index > first:
            raw = "".join(lines[first:index])
            source, indentation = raw.strip(), len(raw) - len(raw.lstrip())
            parts = _set_apart(_pieces(re.sub(r"\r+\n?", "\n", source), is_vtt))
            times = _seconds(timing[1]), _seconds(timing[2])
            yield Cue(first + 1, starts[first] + indentation, source, times, *parts)
        elif not timing and not NOT_A_CUE.match(line):
            left.append(Untranslated(first, "it is not in a cue with valid times"))


def _seconds(time: str) -> float:
    parts = re.split("[:,.]", time)
    fraction = float(f"0.{parts.pop()}") if len(parts) == 4 or re.search("[,.]", time) else 0.0
    return fraction + sum(float(part) * 60**place for place, part in enumerate(reversed(parts)))


def _pieces(cue: str, is_vtt: bool) -> Pieces:
    pieces: Pieces = []
    end = 0
    for index, part in enumerate((VTT_MARKUP if is_vtt else SRT_MARKUP).split(cue)):
        end += len(part)
        if index % 2 == 0:
            pieces.append(html.unescape(part) if is_vtt else part)
        elif part == "\n":
            kind = Kind.BREAK if NEW_SPEAKER.match(cue, end) else Kind.MARK
            pieces.append(Span(part, kind, is_markup=True))
        elif tag := re.match(r"<(/?)([a-zA-Z]+)", part):
            pieces.append(Span(part, Kind.CLOSE if tag[1] else Kind.OPEN, tag[2].lower(), is_markup=True))
        else:
            pieces.append(Span(part, Kind.MARK, is_markup=True))
    return merged(pieces)


def _set_apart(pieces: Pieces) -> tuple[Pieces, Pieces, Pieces]:
    """Split off the markup before and after that applies to a whole cue: its position, voice or italics."""
    pairs, start, end = tag_pairs(pieces), 0, len(pieces)
    while start < end and isinstance(first := pieces[start], Span) and len(first.text) > 1:
        if start in pairs and pairs[start] != end - 1:
            break
        start, end = start + 1, end - (start in pairs)
    return pieces[:start], pieces[start:end], pieces[end:]


def _sentences(cues: list[Cue]) -> Iterator[list[Cue]]:
    """Group the cues over which a sentence runs."""
    is_punctuated = 4 * sum(bool(ENDS_SENTENCE.search(cue.words)) for cue in cues) >= len(cues)
    group: list[Cue] = []
    for cue in cues:
        if group and (len(group) == MOST_CUES or not _continues(group[-1], cue, is_punctuated)):
            yield group
            group = []
        if group:
            _set_ellipses_apart(group[-1], cue)
        group.append(cue)
    if group:
        yield group


def _continues(cue: Cue, following: Cue, is_punctuated: bool) -> bool:
    pause = following.times[0] - cue.times[1]
    if not -0.1 <= pause <= LONGEST_PAUSE or _voices(following) not in ([], _voices(cue)):
        return False
    has_times = re.search(f"<{TIME}>", cue.source + following.source)  # those must stay within their cue
    if has_times or NEW_SPEAKER.match(as_text(following.pieces)) or cue.words[-1] in "♪])":
        return False
    start = following.words.lstrip(".… ")[:1]
    if cue.words.endswith(ELLIPSES):
        return start.islower()
    if ENDS_SENTENCE.search(cue.words):
        return False
    # Before a capital, a missing full stop means an unfinished sentence only if other cues are punctuated.
    is_open = not cue.words.split()[-1][0].isupper() and is_punctuated
    return start.islower() or cue.words.endswith(",") or is_open


def _voices(cue: Cue) -> list[str]:
    return [x.text for x in cue.before if isinstance(x, Span) and x.name == "v"]


def _set_ellipses_apart(cue: Cue, following: Cue) -> None:
    """The dots that say that a sentence goes on belong to the cues, and not to the sentence."""
    for dots in ELLIPSES:
        if isinstance(last := cue.pieces[-1], str) and last.endswith(dots):
            cue.pieces[-1], cue.after = last.removesuffix(dots), [dots, *cue.after]
        if isinstance(first := following.pieces[0], str) and first.startswith(dots):
            following.pieces[0], following.before = first.removeprefix(dots), [*following.before, dots]


def _divided(translation: Pieces, cues: list[Cue]) -> list[Pieces]:
    """A part for each cue, cut at the marks between them unless that leaves a cue without words."""
    if len(cues) == 1:
        return [translation]
    items = as_items(translation)
    cuts = [i for i, item in enumerate(items) if isinstance(item, Span) and item.name == NEXT_CUE]
    for cut in cuts:
        items[cut] = " "
    cuts = [_after_punctuation(items, cut) for cut in cuts]
    has_wordless_part = not all(_has_words(items[a:b]) for a, b in pairwise([0, *cuts, len(items)]))
    if len(cuts) != len(cues) - 1 or has_wordless_part:
        cuts = _proportional_cuts(items, [len(cue.words) for cue in cues])
    parts: list[Pieces] = []
    tags = sorted(tag_pairs(items).items())  # a pair of tags around a cut is repeated on each side
    for start, end in pairwise([0, *cuts, len(items)]):
        reopened = [items[a] for a, b in tags if a < start <= b]
        closed = [items[b] for a, b in reversed(tags) if a < end <= b]
        parts.append([*reopened, *(stripped(merged(items[start:end])) or ["…"]), *closed])
    return parts


def _has_words(pieces: Pieces) -> bool:
    """A word that was protected from the model, such as `R2D2`, counts too."""
    return has_text([x if isinstance(x, str) or x.is_markup else x.text for x in pieces])


def _after_punctuation(items: Pieces, cut: int) -> int:
    while cut < len(items) and items[cut] in (*" ,.;:!?，。、",):
        cut += 1
    return cut


def _proportional_cuts(items: Pieces, lengths: list[int]) -> list[int]:
    """Cuts in proportion to `lengths`: at spaces, or between characters if spaces are too few."""
    spaces = [i for i, (a, b) in enumerate(pairwise(items), 1) if as_text([a]).isspace() and has_text([b])]
    is_unspaced = len(spaces) < len(lengths) - 1 and not as_text(items).isascii()
    places = [i for i in range(1, len(items)) if has_text([items[i]])] if is_unspaced else spaces
    cuts: list[int] = []
    for index, total in enumerate(accumulate(lengths[:-1])):
        still_needed = len(lengths) - 2 - index
        free = [place for place in places if not cuts or place > cuts[-1]]
        wanted = len(items) * total / sum(lengths)
        choices = free[: max(1, len(free) - still_needed)]
        cuts.append(min(choices, key=lambda x: abs(x - wanted), default=len(items)))
    return cuts


def _cue_text(pieces: Pieces, is_vtt: bool) -> str:
    """The text has no blank line, which would end the cue, and no line that starts with a comma."""
    text = escaped(pieces, lambda x: html.escape(x, quote=False) if is_vtt else x.translate(SRT_LOOKALIKES))
    text = re.sub(r"\n([,.;:!?]) ", r"\1\n", text)
    return "\n".join(line.strip(" ") for line in text.split("\n") if line.strip())
