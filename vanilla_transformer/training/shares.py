"""Each process reads, varies and batches only its own pairs of an update, in a thread that works ahead."""

from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import count
from typing import Any

import numpy as np

from ..data.tokens import Pair
from .run import TrainingData

AHEAD = 2  # updates


class Share(list[Pair]):
    """One process's pairs of an update."""

    batches: list[Any]  # the same pairs, as tensors on the device
    weight: float  # of a token's loss: 1 / the whole update's target tokens, before any pair was varied
    whole: Sequence[Pair]  # every process's pairs, which are read only for a shortlist
    for_threads: bool  # whether two threads will take the batches in turn


@contextmanager
def shares_ahead(data: TrainingData, updater: Any, step: int) -> Iterator[Iterator[Share]]:
    """The shares from this step on. Each follows from its step alone, so a checkpoint need hold none."""
    corpus, group = data.sampler.pairs, updater.group

    def read(rows: np.ndarray, step: int, places: range) -> list[Pair]:
        if data.augmentation:
            return data.augmentation.vary(lambda i: corpus[int(rows[i])], len(rows), step, places)
        return [corpus[row] for row in rows[places].tolist()]

    def prepare(step: int) -> Share:
        places = range(len(rows := data.sampler.rows(step)))
        pairs = read(rows, step, places[group.rank :: group.size])
        share = updater.share(pairs, corpus.lengths[rows])
        share.whole = read(rows, step, places) if updater.settings.shortlist and group.size > 1 else pairs
        return share

    def in_order() -> Iterator[Share]:
        waiting = deque(worker.submit(prepare, step + ahead) for ahead in range(AHEAD))
        for later in count(step + AHEAD):
            waiting.append(worker.submit(prepare, later))
            yield waiting.popleft().result()

    with ThreadPoolExecutor(1) as worker:
        # Apple's GPUs are not safe to use from two threads.
        yield map(prepare, count(step)) if group.device.type == "mps" else in_order()
