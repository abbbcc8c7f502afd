"""Using a translation memory's exact matches: for a whole text, a line of it, or a sentence."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import TYPE_CHECKING

from ...data.directions import Direction
from ...inference.confidence import Problem, ProblemKind
from ..memory.exact import normalised
from ..text.icu import CHOICE
from ..text.segments import Segment, merged
from ..text.spans import Kind, Pieces, Span, as_text, placeholders, protect, unpacked
from .numbers import localised, localised_numbers
from .sentence import Sentence

if TYPE_CHECKING:
    from ..memory.memory import Memory

Part = tuple[Segment, Sentence]
Divide = Callable[[list[Segment]], Iterator[list[Segment]]]


def recall(source: Pieces, memory: Memory, direction: Direction) -> Sentence | None:
    """A finished sentence, if the memory has this very text, or the same with other numbers and spans."""
    if not (found := memory.exact(source, direction)):
        return None
    # The source's own numbers get their separators later, with the rest of the text's numbers.
    own, translation = set(source), []
    for piece in found[0]:
        if isinstance(piece, Span) and piece.kind is Kind.NUMBER and piece not in own:
            piece = replace(piece, text=localised(piece.text, direction))
        translation.append(piece)
    match, warnings = found[1], []
    if placeholders(match.source) != placeholders(match.target) and not CHOICE.search(match.source):
        message = f"The approved translation of {match.source[:60]!r} has other placeholders."
        warnings.append(Problem(ProblemKind.SPAN, message))
    return Sentence(source, translation=translation, match=match, warnings=warnings)


def recall_same(source: Pieces, memory: Memory, direction: Direction) -> Sentence | None:
    """As `recall`, but the spans must be the same too, since those of an ICU plural hold its words."""
    found = recall(source, memory, direction)
    is_same = found and found.match and normalised(found.match.source) == normalised(as_text(source))
    return found if is_same else None


def recall_text(text: str, memory: Memory, direction: Direction) -> str:
    """The approved translation of a text that is taken whole. Empty if there is none."""
    source = protect([text])
    found, numbers = recall(source, memory, direction), localised_numbers(source, direction)
    return as_text(x if isinstance(x, str) else numbers.get(x, x) for x in found.translation) if found else ""


def with_exact_matches(segments: list[Segment], memory: Memory, direction: Direction) -> list[Part]:
    """Each segment with its sentence. The longest run of segments that the memory has becomes one."""

    def look_up(group: list[Segment], divisions: list[Divide]) -> list[Part]:
        smaller = [*divisions[0](group)] if divisions else []
        whole = merged(unpacked(piece for x in group for piece in (*x.before, *x.sentence, *x.after)))
        is_asked = len(smaller) != 1 and any(x.sentence for x in group)  # the same text is not asked twice
        if is_asked and (found := recall(whole, memory, direction)):
            return [(Segment([], whole, []), found)]
        if divisions:
            return [part for each in smaller for part in look_up(each, divisions[1:])]
        (only,) = group
        is_framed = only.sentence and (only.before or only.after)
        found = recall(merged(unpacked(only.sentence)), memory, direction) if is_framed else None
        return [(only, found or Sentence(only.sentence))]

    return look_up(segments, [_lines, _sentences, lambda group: ([part] for part in group)])


def _lines(segments: list[Segment]) -> Iterator[list[Segment]]:
    start = 0
    for end, part in enumerate(segments, 1):
        last = ["", *part.before, *part.sentence, *part.after][-1]
        if end == len(segments) or (isinstance(last, Span) and last.kind is Kind.BREAK):
            yield segments[start:end]
            start = end


def _sentences(segments: list[Segment]) -> Iterator[list[Segment]]:
    """A sentence that was too long for the model is several segments."""
    start = 0
    while start < len(segments):
        yield segments[start : start + segments[start].parts]
        start += segments[start].parts
