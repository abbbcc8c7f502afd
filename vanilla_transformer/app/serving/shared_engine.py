"""One engine for many requests: their sentences are batched together, and each request gets its turn."""

import threading
import time
from collections.abc import Sequence
from concurrent.futures import Future
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ...inference.engine import Engine, Example, Hypothesis, Ids, Phrase

TURN = 1024  # the most tokens that one request puts into a round
# A round starts at a pause of so many seconds in the arrivals, once it has as many jobs as were at hand when
# the last one ended: their clients are likely to ask again. It starts after GATHERING seconds in any case.
PAUSE, GATHERING = 0.003, 0.06
# Each request's thread sets this to an event, which is set when its results are no longer wanted.
ABANDONED: ContextVar[threading.Event | None] = ContextVar("abandoned", default=None)


def check_wanted() -> None:
    """Stop this thread's request if it has been abandoned."""
    if (abandoned := ABANDONED.get()) and abandoned.is_set():
        raise ConnectionAbortedError


@dataclass
class Job:
    """One call of the engine. Jobs with an equal `call` can share a batch."""

    call: tuple[Any, ...]  # the method's name, and its settings
    rows: list[tuple[Any, ...]]  # for each sentence, its source and the other arguments that go with it
    waiting: list[int]  # the rows that have not had their turn, in rising length
    abandoned: threading.Event | None = field(default_factory=ABANDONED.get)
    results: dict[int, Any] = field(default_factory=dict)
    done: Future[None] = field(default_factory=Future)

    def take_turn(self) -> list[int]:
        taken, tokens = [], 0
        while self.waiting and tokens < TURN:
            taken.append(self.waiting.pop())
            tokens += len(self.rows[taken[-1]][0])
        return taken


class SharedEngine:
    """An `Engine` whose callers wait, each in its own thread, while one thread runs the network in rounds."""

    def __init__(self, engine: Engine) -> None:
        self.config, self.trained_length = engine.config, engine.trained_length
        self.vocabulary, self.encode, self.decode = engine.vocabulary, engine.encode, engine.decode
        self._engine, self._changed = engine, threading.Condition()
        self._jobs: list[Job] = []
        self._closed = False
        threading.Thread(target=self._run_rounds, daemon=True).start()

    def search(
        self,
        sources: Ids,
        beams: int,
        alpha: float,
        n_best: int,
        required: Sequence[Sequence[Phrase]] = (),
        examples: Sequence[Sequence[Example]] = (),
    ) -> list[list[Hypothesis]]:
        columns = [given or [()] * len(sources) for given in (required, examples)]
        return self._wait_for(("search", beams, alpha, n_best), sources, *columns)

    def log_probabilities(self, sources: Ids, targets: Ids) -> list[np.ndarray]:
        return self._wait_for(("log_probabilities",), sources, targets)

    def attention(self, sources: Ids, targets: Ids) -> list[np.ndarray]:
        return self._wait_for(("attention",), sources, targets)

    def close(self) -> None:
        """Work that is not done yet fails."""
        with self._changed:
            self._closed = True
            self._changed.notify()

    def _wait_for(self, call: tuple[Any, ...], *columns: Sequence[Any]) -> list[Any]:
        if not (rows := list(zip(*columns, strict=True))):
            return []
        job = Job(call, rows, sorted(range(len(rows)), key=lambda i: len(rows[i][0])))
        with self._changed:
            if self._closed:
                raise ConnectionAbortedError
            self._jobs.append(job)
            self._changed.notify()
        job.done.result()
        return [job.results[i] for i in range(len(rows))]

    def _run_rounds(self) -> None:
        expected = 0
        while not self._closed:
            with self._changed:
                self._changed.wait_for(lambda: self._jobs or self._closed)
                deadline = time.monotonic() + GATHERING
                while (
                    self._changed.wait(PAUSE) or len(self._jobs) < expected
                ) and time.monotonic() < deadline:
                    pass
                jobs = list(self._jobs)
            for call in dict.fromkeys(job.call for job in jobs):
                self._run(call, [(job, job.take_turn()) for job in jobs if job.call == call])
            with self._changed:
                expected = len(self._jobs)
                self._jobs = [job for job in self._jobs if not job.done.done()]
        with self._changed:
            for job in self._jobs:
                job.done.set_exception(ConnectionAbortedError())

    def _run(self, call: tuple[Any, ...], turns: list[tuple[Job, list[int]]]) -> None:
        method, *settings = call
        first, *others = zip(*(job.rows[index] for job, indices in turns for index in indices), strict=True)
        try:
            results = iter(getattr(self._engine, method)(first, *settings, *others))
        except Exception as error:
            if len(turns) == 1:
                return turns[0][0].done.set_exception(error)
            for turn in turns:  # one request's sentence must not fail the others in its batch
                self._run(call, [turn])
            return
        for job, indices in turns:
            job.results |= {index: next(results) for index in indices}
            if job.abandoned and job.abandoned.is_set():
                job.done.set_exception(ConnectionAbortedError())
            elif not job.waiting:
                job.done.set_result(None)
