"""Translating lines as they come, and never waiting for one that has not been typed yet."""

import json
import queue
import threading
from collections.abc import Iterable, Iterator
from typing import Any, TypeVar

from ..errors import UserError
from ..inference.engine import SegmentTooLong
from ..inference.translator import listed
from .files import Report
from .pipeline.pipeline import Pipeline
from .translator import Translator

T = TypeVar("T")
LINES_AT_ONCE = 2048


def translate_lines(
    pipeline: Pipeline, lines: Iterable[str], report: Report, jsonl: bool
) -> Iterator[list[str]]:
    """A line out for each line in, in groups. With `jsonl`, each is an object with its own warnings."""
    for group in as_available(lines, LINES_AT_ONCE):
        results = pipeline.translate([line] for line in listed(group))
        if jsonl:
            yield [as_json(result.checked().as_row(pipeline.memory is not None)) for result in results]
            continue
        yield [result.text for result in results]
        for result in results:
            report.add(report.count + 1, result.confidence, result.warnings)


def as_json(row: object) -> str:
    return json.dumps(row, ensure_ascii=False)


def n_best_lines(
    translator: Translator, lines: Iterable[str], name: str, n: int, **options: Any
) -> Iterator[list[str]]:
    """A JSON list for each line, in groups. The lines before one that is refused are answered first."""

    def answer(group: list[str]) -> list[str]:
        lists = translator.n_best(group, n, **options)
        return [as_json([best._asdict() for best in found]) for found in lists]

    done = 0
    for group in as_available(lines, LINES_AT_ONCE):
        try:
            yield answer(group)
        except SegmentTooLong as error:
            yield answer(group[: error.index])
            raise UserError(f"{name}, line {done + error.index + 1:,}, {error.problem}") from None
        done += len(group)


def as_available(items: Iterable[T], size: int) -> Iterator[list[T]]:
    """Group items into lists of at most `size`, closing a list whenever the supply pauses."""
    waiting: queue.Queue[Any] = queue.Queue(size)

    def supply() -> None:
        try:
            for item in items:
                waiting.put(item)
            waiting.put(StopIteration())
        except Exception as error:
            waiting.put(error)

    threading.Thread(target=supply, daemon=True).start()
    group: list[T] = []
    while True:
        try:
            item = waiting.get(timeout=0.02 if group else None)
        except queue.Empty:
            yield group
            group = []
            continue
        if isinstance(item, Exception):
            yield group
            if isinstance(item, StopIteration):
                return
            raise item
        group.append(item)
        if len(group) == size:
            yield group
            group = []
