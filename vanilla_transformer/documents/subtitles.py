"""SRT and WebVTT. Only the text of each cue is replaced, so that times, settings, styles and notes hold."""

import html
import re
from collections.abc import Iterator
from itertools import accumulate
from pathlib import Path

from ..data.directions import Direction
from ..errors import UserError
from .document import Document, Edit, Unit, byte_order_mark, edited, escaped, line_ending, read_text
from .spans import Kind, Pieces, Span

TIME = r"(?:\d+:)?\d\d?:\d\d?(?:[,.:]\d+)?"
TIMING = re.compile(rf"\s*{TIME}\s*-->\s*{TIME}(?:\s.*)?", re.DOTALL)
NOT_A_CUE = re.compile(r"(WEBVTT|NOTE|STYLE|REGION)\b")
TAG = r"</?[a-zA-Z][^<>\n]*>"
SRT_MARKUP = re.compile(rf"({TAG}|\{{[\\a-zA-Z][^{{}}\n]*\}}|[<>{{}}\n])")
VTT_MARKUP = re.compile(rf"({TAG}|<{TIME}>|\n)")
NEW_SPEAKER = re.compile(rf"(?:{TAG}|\{{\\[^{{}}]*\}}|\s)*(?:[-–—♪\[]|<v\b|&gt;&gt;|>>|[A-Z ]{{2,}}:)")
SRT_LOOKALIKES = str.maketrans("<>{}", "‹›()")  # SRT has no escapes


def read(path: Path, encoding: str, direction: Direction) -> Document:
    text, mark = read_text(path, encoding), byte_order_mark(path)
    is_vtt = ".vtt" in path.name.lower() or text.startswith("WEBVTT")
    if is_vtt and not text.lstrip().startswith("WEBVTT"):
        raise UserError(f"{path}, line 1: a WebVTT file starts with WEBVTT.")
    lines = re.findall(r"[^\n]*\n|[^\n]+", text)
    starts = [0, *accumulate(map(len, lines))]
    units, places = [], []
    for first, last in _cues(lines, path, is_vtt):
        cue = "".join(lines[first:last]).rstrip("\r\n")
        units.append(Unit(first + 1, _pieces(cue.replace("\r\n", "\n"), is_vtt)))
        places.append((starts[first], starts[first] + len(cue)))

    def write(translations: list[Pieces]) -> str:
        cues = [_cue_text(pieces, is_vtt).replace("\n", line_ending(text)) for pieces in translations]
        return mark + edited(text, [Edit(*place, cue) for place, cue in zip(places, cues, strict=True)])

    return Document(units, write)


def _cues(lines: list[str], path: Path, is_vtt: bool) -> Iterator[tuple[int, int]]:
    """The first line of each cue's text, and the line after its last."""

    def is_timing(index: int) -> bool:
        return index < len(lines) and "-->" in lines[index] and bool(TIMING.fullmatch(lines[index]))

    def goes_on(index: int) -> bool:
        if index == len(lines) or not lines[index].strip() or is_timing(index):
            return False
        if re.match(rf"\s*{TIME}\s*-+\s*>", lines[index]):
            raise UserError(f"{path}, line {index + 1}: these are not a cue's times.")
        return not (lines[index].strip().isdecimal() and is_timing(index + 1))  # no blank line before a cue

    index = 0
    while index < len(lines):
        start = index = index + 1
        line = lines[start - 1]
        is_other = is_vtt and NOT_A_CUE.match(line)
        if is_timing(start - 1) or is_other:
            if not is_other and is_vtt and index < len(lines) and lines[index].strip("\r\n").isspace():
                start = index = index + 1  # automatic captions start with a line of one space
            while goes_on(index):
                index += 1
            if index > start and not is_other:
                yield start, index
        elif line.strip() and not is_timing(index):
            wrong = index + 1 if line.strip().isdecimal() else index
            raise UserError(
                f"{path}, line {wrong}: expected a cue's times, as in 00:00:01,000 --> 00:00:02,000."
            )


def _pieces(cue: str, is_vtt: bool) -> Pieces:
    pieces: Pieces = []
    parts = (VTT_MARKUP if is_vtt else SRT_MARKUP).split(cue)
    for index, part in enumerate(parts):
        if index % 2 == 0:
            pieces.append(html.unescape(part) if is_vtt else part)
        elif part == "\n":
            new_speaker = NEW_SPEAKER.match("".join(parts[index + 1 :]))
            pieces.append(Span(part, Kind.BREAK if new_speaker else Kind.MARK, is_markup=True))
        elif tag := re.match(r"<(/?)([a-zA-Z]+)", part):
            pieces.append(Span(part, Kind.CLOSE if tag[1] else Kind.OPEN, tag[2].lower(), is_markup=True))
        else:
            pieces.append(Span(part, Kind.MARK, is_markup=True))
    return pieces


def _cue_text(pieces: Pieces, is_vtt: bool) -> str:
    """A blank line would end the cue, and no line should start with a comma."""
    text = escaped(pieces, lambda x: html.escape(x, quote=False) if is_vtt else x.translate(SRT_LOOKALIKES))
    text = re.sub(r"\n([,.;:!?]) ", r"\1\n", text)
    return "\n".join(line.strip(" ") for line in text.split("\n") if line.strip())
