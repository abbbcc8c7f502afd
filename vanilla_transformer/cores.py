"""Keeping every core busy. A small network's operations are too short to be split among threads."""

import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

import torch

_changing_threads = threading.RLock()


@contextmanager
def side_by_side(most: int) -> Iterator[Callable[..., Iterator[Any]]]:
    """A `map` that works on up to `most` items at once, and gives their results in order.

    PyTorch's thread count is divided among the workers, and is as before on leaving.
    """
    threads = torch.get_num_threads()
    workers = min(threads, most)
    if workers < 2:
        yield map
        return
    with _changing_threads:
        torch.set_num_threads(threads // workers)
        pool = ThreadPoolExecutor(workers, initializer=torch.get_num_threads)  # asking adopts the count
        try:
            yield pool.map
        finally:
            pool.shutdown(cancel_futures=True)
            torch.set_num_threads(threads)
