"""Keeping every core busy. A small network's operations are too short to be split among threads."""

import os
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from typing import Any

import torch

_changing_threads = threading.Lock()
_has_computed = False


def _after_fork() -> None:
    """Reset the lock and OpenMP's pool in a forked child, which would wait for threads that it lacks."""
    global _changing_threads
    _changing_threads = threading.Lock()
    if _has_computed:
        torch.set_num_threads(1)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)


@contextmanager
def side_by_side(most: int, one_thread_each: bool = False) -> Iterator[Callable[..., Iterator[Any]]]:
    """A `map` that works on up to `most` items at once, and gives their results in order.

    PyTorch's thread count is divided among the workers, and is as before on leaving. Callers in other
    threads wait their turn, so it cannot be nested.
    """
    global _has_computed
    _has_computed = True
    with ExitStack() as leaving:
        if most > 1:
            leaving.enter_context(_changing_threads)
        # A lone item does not wait for the lock. If another task holds it, the thread count stays as it is.
        elif one_thread_each := one_thread_each and _changing_threads.acquire(blocking=False):
            leaving.callback(_changing_threads.release)
        threads = torch.get_num_threads()
        workers = min(threads, most)
        share = 1 if one_thread_each else threads // max(workers, 1)
        if share == threads:
            leaving.close()
        else:
            leaving.callback(torch.set_num_threads, threads)
            torch.set_num_threads(share)
        if workers < 2:
            yield map
            return
        # Calling `get_num_threads` makes a new thread take on PyTorch's current thread count.
        pool = ThreadPoolExecutor(workers, initializer=torch.get_num_threads)
        leaving.callback(pool.shutdown, cancel_futures=True)
        yield pool.map
