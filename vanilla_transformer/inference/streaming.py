"""Translating lines as they come, and never waiting for one that has not been typed yet."""

import json
import queue
import threading
from collections.abc import Iterable, Iterator
from typing import Any, TypeVar

from ..errors import UserError
from .engine import SegmentTooLong
from .translator import Translator

T = TypeVar("T")
LINES_AT_ONCE = 2048


def translate_lines(
    translator: Translator, lines: Iterable[str], name: str, n_best: int | None, **search: Any
) -> Iterator[list[str]]:
    """A line out for each line in, in groups. With `n_best`, each is a JSON list.

    The lines before one that is refused are answered first.
    """

    def answer(group: list[str]) -> list[str]:
        if not n_best:
            return translator.translate(group, **search)
        lists = translator.n_best(group, n_best, **search)
        return [json.dumps([best._asdict() for best in found], ensure_ascii=False) for found in lists]

    done = 0
    for group in as_available(lines, LINES_AT_ONCE):
        try:
            yield answer(group)
        except SegmentTooLong as error:  # only of `n_best`, which takes each line whole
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
