"""Keeping every core busy, and never waiting for input that has not been typed yet."""

import queue
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

import torch

T = TypeVar("T")
R = TypeVar("R")
_changing_threads = threading.Lock()


def map_over_cores(work: Callable[[T], R], batches: Sequence[T]) -> list[R]:
    """Run batches side by side: decoding's small operations gain little from sharing cores.

    PyTorch's thread count is divided among the workers, and is as before on return.
    """
    threads = torch.get_num_threads()
    workers = min(threads, len(batches), 4)  # more would queue for the interpreter's lock
    if workers < 2:
        return [work(batch) for batch in batches]

    def take_share() -> None:
        torch.get_num_threads()  # a thread's first call resets its count to the process's
        torch.set_num_threads(threads // workers)

    with _changing_threads:
        try:
            with ThreadPoolExecutor(workers, initializer=take_share) as pool:
                return list(pool.map(work, batches))
        finally:
            torch.set_num_threads(threads)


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
