"""How requests share one model and one computer, so that none holds up another.

Threads. A request's work runs in a thread of its own (`in_thread`), which waits when it needs the model.

Rounds. One thread runs the model (`SharedEngine`). Each round batches a turn of every waiting request.

Workers. Python runs one thread at a time, so a slow parser in a thread would hold up the model, and could
not be stopped. So long texts and files go to other processes (`Workers`). A worker has a copy of the service
in which the engine and the memories are proxies, whose calls go back to the server. The model is thus loaded
once, a document's sentences join the rounds, and a correction reaches every worker at once. The two processes
take turns to send pickles over the worker's standard input and output:

    server: the service, once; then (method, arguments, time limit) for each request
    worker: any number of `Call`s, each of which the server answers; then the request's result or exception
"""

import asyncio
import faulthandler
import io
import os
import pickle
import queue
import signal
import subprocess
import sys
import threading
import time
import traceback
from collections import defaultdict
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from contextvars import ContextVar, copy_context
from typing import IO, Any, NamedTuple

import numpy as np

from ...errors import UserError
from ...inference.engine import Engine, Example, Hypothesis, Ids, Phrase
from ..text.spans import Span

MOST_REQUESTS = 128  # at work or waiting
MOST_WORKERS = 8  # for each of the service's methods, so that texts never wait for files
IDLE_SECONDS = 60  # a spare worker that has been idle for longer is ended
TURN = 1024  # a request adds sentences to a round until they have so many tokens
# A round waits for as many jobs as were at hand when the last round ended, because their clients are likely
# to ask again, and then for PAUSE seconds with no new job. It starts after LONGEST_WAIT seconds in any case.
PAUSE, LONGEST_WAIT = 0.003, 0.06

_threads = ThreadPoolExecutor(MOST_REQUESTS)
_cancelled: ContextVar[threading.Event | None] = ContextVar("cancelled", default=None)


async def in_thread(function: Callable[..., Any], *args: Any) -> Any:
    """Call a function. If the caller is cancelled, the function is stopped before its next turn."""
    _cancelled.set(cancelled := threading.Event())
    try:
        return await asyncio.wrap_future(_threads.submit(copy_context().run, function, *args))
    finally:
        cancelled.set()


class Job(NamedTuple):
    """One request's turn. Jobs with an equal `call` can share a batch."""

    call: tuple[Any, ...]  # the name of the engine's method, and its settings
    rows: list[tuple[Any, ...]]  # for each sentence, its source and the other arguments that go with it
    results: Future[list[Any]]


class SharedEngine:
    """An `Engine` whose callers wait, each in its own thread, while one thread runs the model in rounds."""

    def __init__(self, engine: Engine) -> None:
        self.config, self.trained_length = engine.config, engine.trained_length
        self.vocabulary, self.encode, self.decode = engine.vocabulary, engine.encode, engine.decode
        self._engine, self._waiting = engine, queue.SimpleQueue[Job]()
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
        return self._in_turns(("search", beams, alpha, n_best), sources, *columns)

    def log_probabilities(self, sources: Ids, targets: Ids) -> list[np.ndarray]:
        return self._in_turns(("log_probabilities",), sources, targets)

    def attention(self, sources: Ids, targets: Ids) -> list[np.ndarray]:
        return self._in_turns(("attention",), sources, targets)

    def _in_turns(self, call: tuple[Any, ...], sources: Ids, *others: Sequence[Any]) -> list[Any]:
        """A result for each source. The longest go first, so that those of one turn are of like length."""
        rows, results = list(zip(sources, *others, strict=True)), dict[int, Any]()
        left = sorted(range(len(rows)), key=lambda i: len(sources[i]))
        while left:
            if (cancelled := _cancelled.get()) and cancelled.is_set():
                raise asyncio.CancelledError
            turn, tokens = [], 0
            while left and tokens < TURN:
                turn.append(left.pop())
                tokens += len(sources[turn[-1]])
            self._waiting.put(job := Job(call, [rows[i] for i in turn], Future()))
            results.update(zip(turn, job.results.result(), strict=True))
        return [results[i] for i in range(len(rows))]

    def _run_rounds(self) -> None:
        expected = 0
        while True:
            jobs, deadline = [self._waiting.get()], time.monotonic() + LONGEST_WAIT
            while time.monotonic() < deadline or not self._waiting.empty():
                try:
                    jobs.append(self._waiting.get(timeout=PAUSE))
                except queue.Empty:
                    if len(jobs) >= expected:
                        break
            for call in dict.fromkeys(job.call for job in jobs):
                self._run([job for job in jobs if job.call == call])
            expected = len(jobs) + self._waiting.qsize()

    def _run(self, jobs: list[Job]) -> None:
        method, *settings = jobs[0].call
        sources, *others = zip(*(row for job in jobs for row in job.rows), strict=True)
        try:
            results = iter(getattr(self._engine, method)(sources, *settings, *others))
        except Exception as error:
            if len(jobs) == 1:
                return jobs[0].results.set_exception(error)
            for job in jobs:  # one request's sentence must not fail the others in its batch
                self._run([job])
            return
        for job in jobs:
            job.results.set_result([next(results) for _ in job.rows])


class Failure(Exception):
    """An unexpected error. Its message has the error's type and place, and none of the user's text."""

    @classmethod
    def of(cls, error: Exception) -> "Failure":
        frames = "".join(traceback.format_tb(error.__traceback__))
        return error if isinstance(error, cls) else cls(f"{type(error).__name__}:\n{frames}")


class Workers:
    """Runs the methods of `service` in other processes. The objects in `shared` stay in this process.

    Only the event loop's thread uses it, so it needs no lock.
    """

    def __init__(self, service: Any, shared: Sequence[Any], timeout: float) -> None:
        self._service, self._shared, self._timeout = _pickled(service, shared), shared, timeout
        self._idle: list[Worker] = []  # the most recently used is at the end
        self._slots = defaultdict[str, asyncio.Semaphore](lambda: asyncio.Semaphore(MOST_WORKERS))

    async def run(self, method: str, *args: Any) -> Any:
        """If the caller is cancelled, the worker is killed."""
        async with self._slots[method]:
            worker = self._take()
            try:
                outcome = await in_thread(worker.run, method, args, self._timeout)
            except BaseException:
                worker.kill()
                raise
        while self._idle and time.monotonic() - self._idle[0].last_used > IDLE_SECONDS:
            self._idle.pop(0).kill()
        self._idle.append(worker)
        if isinstance(outcome, Exception):
            raise outcome
        return outcome

    def close(self) -> None:
        while self._idle:
            self._idle.pop().kill()

    def _take(self) -> "Worker":
        while self._idle:
            if (worker := self._idle.pop()).process.poll() is None:
                return worker
            worker.kill()
        return Worker(self._service, self._shared)


class Worker:
    """The server's end of one process."""

    def __init__(self, service: bytes, shared: Sequence[Any]) -> None:
        self.process: Any = subprocess.Popen(
            [sys.executable, "-P", "-c", f"from {__name__} import work; work({len(shared)})"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,  # a library's warning might quote the user's text
            env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path), "OMP_NUM_THREADS": "1"},
            process_group=0 if os.name == "posix" else None,  # Ctrl-C is for the server alone
        )
        self._shared, self._unsent = shared, service

    def run(self, *request: Any) -> Any:
        """The request's result, or its exception."""
        message, self._unsent = self._exchange(self._unsent + pickle.dumps(request)), b""
        while isinstance(message, Call):
            answer = message.answer(self._shared)
            message = self._exchange(_pickled(answer, [*self._shared, *message.spans()]))
        self.last_used = time.monotonic()
        return message

    def kill(self) -> None:
        with suppress(OSError), self.process:  # the block's end closes the pipes, and waits for the process
            self.process.kill()

    def _exchange(self, message: bytes) -> Any:
        try:
            self.process.stdin.write(message)
            self.process.stdin.flush()
            return pickle.load(self.process.stdout)
        except (EOFError, OSError, pickle.UnpicklingError):
            raise Failure(f"the end of its worker, with status {self.process.wait()}.") from None


class Call(NamedTuple):
    """A worker's call of a shared object's method. With no `args`, it looks an attribute up."""

    owner: int  # the index of the shared object
    name: str
    args: tuple[Any, ...] | None
    kwargs: dict[str, Any]

    def answer(self, shared: Sequence[Any]) -> Any:
        if not hasattr(shared[self.owner], self.name):
            return "missing", None
        value = getattr(shared[self.owner], self.name)
        if self.args is not None:
            return value(*self.args, **self.kwargs)
        return ("method", None) if callable(value) else ("value", value)

    def spans(self) -> list[Span]:
        """The spans in the arguments, which the answer must refer to and not copy.

        A memory's answer holds the spans of its query, and a document finds its markup by their identity.
        """
        return [x for arg in self.args or () if isinstance(arg, list) for x in arg if isinstance(x, Span)]


class Proxy:
    """In a worker, the stand-in for one of the server's shared objects. Each attribute is fetched once."""

    def __init__(self, ask: Callable[[Call], Any], owner: int) -> None:
        self._ask, self._owner = ask, owner

    def __getattr__(self, name: str) -> Any:
        def ask(args: tuple[Any, ...] | None, kwargs: dict[str, Any]) -> Any:
            return self._ask(Call(self._owner, name, args, kwargs))

        kind, value = ask(None, {})
        if kind == "missing":
            raise AttributeError(name)
        vars(self)[name] = value if kind == "value" else lambda *args, **kwargs: ask(args, kwargs)
        return vars(self)[name]


def work(shared_count: int) -> None:
    """A worker's main function. It answers requests until its standard input is closed."""
    signal.signal(signal.SIGTERM, signal.SIG_IGN)  # systemd signals workers too, but requests should finish
    if sys.platform != "win32":
        os.nice(5)  # the model comes first
    incoming, outgoing, sys.stdout = sys.stdin.buffer, os.fdopen(os.dup(1), "wb"), sys.stderr
    os.dup2(2, 1)

    def exchange(message: Any) -> Any:
        outgoing.write(pickle.dumps(message))
        outgoing.flush()
        return _unpickled(incoming, [*proxies, *(message.spans() if isinstance(message, Call) else ())])

    proxies = [Proxy(exchange, owner) for owner in range(shared_count)]
    service, request = _unpickled(incoming, proxies), pickle.load(incoming)
    while True:
        method, args, timeout = request
        faulthandler.dump_traceback_later(timeout + 10, exit=True)  # in case the server has been killed
        try:
            outcome = getattr(service, method)(*args)
        except Exception as error:
            outcome = UserError(str(error)) if isinstance(error, UserError) else Failure.of(error)
        faulthandler.cancel_dump_traceback_later()
        request = exchange(outcome)


def _pickled(message: Any, known: Sequence[Any]) -> bytes:
    """Each of the `known` objects is sent as its index. The receiver has its own list, in the same order."""
    indices = {id(each): index for index, each in enumerate(known)}

    class Pickler(pickle.Pickler):
        def persistent_id(self, value: Any) -> int | None:
            return indices.get(id(value))

    Pickler(buffer := io.BytesIO()).dump(message)
    return buffer.getvalue()


def _unpickled(pipe: IO[bytes], known: Sequence[Any]) -> Any:
    class Unpickler(pickle.Unpickler):
        def persistent_load(self, index: int) -> Any:
            return known[index]

    return Unpickler(pipe).load()
