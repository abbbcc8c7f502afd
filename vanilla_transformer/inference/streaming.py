"""Never waiting for input that has not been typed yet."""

import queue
import threading
from collections.abc import Iterable, Iterator
from typing import Any, TypeVar

T = TypeVar("T")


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
