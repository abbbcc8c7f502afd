"""Processes that work on long texts and files.

Python runs one thread at a time, so a slow parser in a thread would hold up the model and every other
request, and could not be stopped. A worker gets a copy of the service in which the model and the translation
memory are proxies: their calls go back to the server, over the worker's standard input and output.

The two exchange pickled messages, in turn:

    server: the service, once; then (method, arguments, time limit) for each request
    worker: ("call", (shared object's index, name, arguments, keywords)), any number of times
    server: ("result", value) or ("error", exception), for each call
    worker: ("result", value) or ("error", exception), which ends the request
"""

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
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import IO, Any

from ...errors import UserError
from ..text.spans import Span
from .shared_engine import check_wanted

MOST_WORKERS = 8  # the limit for each method, so that texts never wait for files
IDLE_SECONDS = 60  # a spare worker ends after so long
PATIENCE = 0.5  # seconds between checks that a result is still wanted


class Failure(Exception):
    """An unexpected error. Its message has the error's type and place, and none of the user's text."""

    @classmethod
    def of(cls, error: Exception) -> "Failure":
        frames = "".join(traceback.format_tb(error.__traceback__))
        return error if isinstance(error, cls) else cls(f"{type(error).__name__}:\n{frames}")


class Workers:
    """Runs the methods of `service` in other processes. The objects in `shared` stay in this one."""

    def __init__(self, service: Any, shared: Sequence[Any], timeout: float) -> None:
        self._shared, self._timeout = shared, timeout
        self._service = _pickled(service, shared)
        self._idle: list[Worker] = []  # the most recently used is at the end
        self._slots: dict[str, threading.Semaphore] = {}
        self._lock, self._closed = threading.Lock(), False

    def run(self, method: str, *args: Any) -> Any:
        slots = self._slots.setdefault(method, threading.Semaphore(MOST_WORKERS))
        while not slots.acquire(timeout=PATIENCE):
            check_wanted()
        try:
            worker = self._take()
            try:
                return worker.run(method, args, self._timeout)
            finally:
                self._put_back(worker)
        finally:
            slots.release()

    def close(self) -> None:
        with self._lock:
            self._closed = True
            while self._idle:
                self._idle.pop().kill()

    def _take(self) -> "Worker":
        with self._lock:
            while self._idle:
                if (worker := self._idle.pop()).is_alive():
                    return worker
                worker.kill()
        return Worker(self._service, self._shared)

    def _put_back(self, worker: "Worker") -> None:
        with self._lock:
            while self._idle and time.monotonic() - self._idle[0].last_used > IDLE_SECONDS:
                self._idle.pop(0).kill()
            if self._closed or worker.is_busy:
                worker.kill()
            else:
                self._idle.append(worker)


class Worker:
    """The server's end of one process."""

    def __init__(self, service: bytes, shared: Sequence[Any]) -> None:
        environment = {"PYTHONPATH": os.pathsep.join(sys.path), "OMP_NUM_THREADS": "1"}
        self._process: Any = subprocess.Popen(
            [sys.executable, "-P", "-c", f"from {__name__} import work; work()"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,  # a library's warning might quote the user's text
            env=os.environ | environment,
            process_group=0 if os.name == "posix" else None,  # Ctrl-C is for the server alone
        )
        self._shared, self._unsent = shared, service
        self._messages: queue.SimpleQueue[tuple[str, Any]] = queue.SimpleQueue()
        self.is_busy, self.last_used = False, time.monotonic()
        threading.Thread(target=self._listen, daemon=True).start()

    def run(self, method: str, args: tuple[Any, ...], timeout: float) -> Any:
        self.is_busy = True
        self._send((method, args, timeout))
        while (message := self._receive())[0] == "call":
            call = message[1]
            self._send(_outcome(partial(self._use_shared, *call)), _spans_in(call))
        self.is_busy, self.last_used = False, time.monotonic()
        return _value(message)

    def is_alive(self) -> bool:
        return self._process.poll() is None

    def kill(self) -> None:
        self._process.kill()
        self._process.wait()
        with suppress(OSError):
            self._process.stdin.close()

    def _use_shared(self, index: int, name: str, args: tuple[Any, ...] | None, kwargs: dict[str, Any]) -> Any:
        """Call a method. With no `args`, look an attribute up: give whether it exists, and what it is."""
        check_wanted()
        if args is not None:
            return getattr(self._shared[index], name)(*args, **kwargs)
        if not hasattr(self._shared[index], name):
            return "missing", None
        value = getattr(self._shared[index], name)
        return ("method", None) if callable(value) else ("value", value)

    def _send(self, message: Any, spans: Sequence[Span] = ()) -> None:
        data, self._unsent = self._unsent + _pickled(message, self._shared, spans), b""
        with suppress(OSError):  # if the process has ended, `_receive` says so
            self._process.stdin.write(data)
            self._process.stdin.flush()

    def _receive(self) -> tuple[str, Any]:
        while True:
            with suppress(queue.Empty):
                return self._messages.get(timeout=PATIENCE)
            check_wanted()

    def _listen(self) -> None:
        with self._process.stdout as pipe, suppress(EOFError, OSError, pickle.UnpicklingError):
            while True:
                self._messages.put(pickle.load(pipe))
        self._messages.put(("error", Failure(f"the end of its worker, with status {self._process.wait()}.")))


class Proxy:
    """In a worker, stands for one of the server's shared objects. Each attribute is fetched once."""

    def __init__(self, ask: Callable[..., Any], index: int) -> None:
        self._ask = partial(ask, index)

    def __getattr__(self, name: str) -> Any:
        kind, value = self._ask(name, None, {})
        if kind == "missing":
            raise AttributeError(name)
        vars(self)[name] = value if kind == "value" else lambda *args, **kwargs: self._ask(name, args, kwargs)
        return vars(self)[name]


def work() -> None:
    """The worker's main function. It answers requests until its standard input is closed."""
    signal.signal(signal.SIGTERM, signal.SIG_IGN)  # systemd signals workers too, but requests should finish
    if sys.platform != "win32":
        os.nice(5)  # the model comes first
    incoming, outgoing, sys.stdout = sys.stdin.buffer, os.fdopen(os.dup(1), "wb"), sys.stderr
    os.dup2(2, 1)

    def send(message: Any) -> None:
        outgoing.write(pickle.dumps(message))
        outgoing.flush()

    def ask(*call: Any) -> Any:
        send(("call", call))
        return _value(_unpickled(incoming, ask, _spans_in(call)))

    service = _unpickled(incoming, ask)
    while incoming.peek():  # type: ignore[union-attr]
        method, args, timeout = _unpickled(incoming, ask)
        faulthandler.dump_traceback_later(timeout + 10, exit=True)  # in case the server has been killed
        send(_outcome(partial(getattr(service, method), *args)))
        faulthandler.cancel_dump_traceback_later()


def _outcome(call: Callable[[], Any]) -> tuple[str, Any]:
    """A call's result or error, in a form that can be sent to the other process."""
    try:
        return "result", call()
    except UserError as error:
        return "error", UserError(str(error))
    except ConnectionAbortedError:
        return "error", ConnectionAbortedError()
    except Exception as error:
        return "error", Failure.of(error)


def _value(outcome: tuple[str, Any]) -> Any:
    kind, value = outcome
    if kind == "error":
        raise value
    return value


def _spans_in(call: tuple[Any, ...]) -> list[Span]:
    """The spans in a call's arguments.

    A memory's answer holds the spans of its query, and a document finds its markup by their identity. So in
    an answer they are sent as references to the worker's own objects, not as copies.
    """
    _, _, args, _ = call
    return [item for arg in args or () if isinstance(arg, list) for item in arg if isinstance(item, Span)]


def _pickled(message: Any, shared: Sequence[Any], spans: Sequence[Span] = ()) -> bytes:
    """A shared object is replaced by its index, and one of the worker's own `spans` by a negative index."""
    indices = {id(each): index for index, each in enumerate(shared)}
    indices |= {id(span): index - len(spans) for index, span in enumerate(spans)}

    class Pickler(pickle.Pickler):
        def persistent_id(self, value: Any) -> int | None:
            return indices.get(id(value))

    Pickler(buffer := io.BytesIO()).dump(message)
    return buffer.getvalue()


def _unpickled(pipe: IO[bytes], ask: Callable[..., Any], spans: Sequence[Span] = ()) -> Any:
    class Unpickler(pickle.Unpickler):
        def persistent_load(self, index: int) -> Proxy | Span:
            return spans[index] if index < 0 else Proxy(ask, index)

    return Unpickler(pipe).load()
