"""Ctrl-C, SIGTERM and a dropped connection, as a request to stop."""

import os
import signal
import socket
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NoReturn

STOPS = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, name)]
STOPPED = 130  # the exit status
PATIENCE = 2  # seconds that native code gets to return after a signal


@contextmanager
def stop_requests() -> Iterator[threading.Event]:
    """A signal sets the event, so that the work in hand can be finished. A second Ctrl-C stops at once."""
    requested = threading.Event()

    def request(number: int, _frame: Any) -> None:
        if requested.is_set() and number == signal.SIGINT:
            raise KeyboardInterrupt
        requested.set()

    with _handling(request, wakeup=-1):
        yield requested


@contextmanager
def stopping_promptly() -> Iterator[None]:
    """For a command: each signal raises `KeyboardInterrupt`.

    Python handles no signal while it runs native code, and learning a vocabulary can take a minute there.
    So a thread hears of the signal too, and ends the process if Python has not handled it in time.
    """
    handled = threading.Event()
    listener, wakeup = socket.socketpair()
    wakeup.setblocking(False)

    def interrupt(_number: int, _frame: Any) -> None:
        handled.set()
        raise KeyboardInterrupt

    def watch() -> None:
        with listener:
            while number := listener.recv(1):
                if number[0] in STOPS and not handled.wait(PATIENCE):
                    _exit_stopped()

    threading.Thread(target=watch, daemon=True).start()
    with wakeup, _handling(interrupt, wakeup.fileno()):
        yield


def guard_command_start() -> None:
    """If this process is our command, let a signal end it cleanly during the seconds that imports take."""
    program = sys.argv[0] if sys.argv else ""
    as_module = program == "-m" and sys.orig_argv[-len(sys.argv)] == "vanilla_transformer"
    if as_module or Path(program).stem == "vanilla-transformer":
        for number in _catchable():
            signal.signal(number, _exit_stopped)


def _exit_stopped(*_: Any) -> NoReturn:
    with suppress(OSError):
        os.write(2, b"Stopped.\n")
    os._exit(STOPPED)


@contextmanager
def _handling(handler: Callable[[int, Any], None], wakeup: int) -> Iterator[None]:
    before = {number: signal.signal(number, handler) for number in _catchable()}
    wakeup_before = signal.set_wakeup_fd(wakeup) if before else None
    try:
        yield
    finally:
        if wakeup_before is not None:
            signal.set_wakeup_fd(wakeup_before)
        for number, earlier in before.items():
            signal.signal(number, earlier)


def _catchable() -> list[int]:
    """Only the main thread may handle signals. If `nohup` has switched SIGHUP off, it stays off."""
    if threading.current_thread() is not threading.main_thread():
        return []
    hangup = getattr(signal, "SIGHUP", None)
    off = [hangup] if hangup and signal.getsignal(hangup) is signal.SIG_IGN else []
    return [number for number in STOPS if number not in off and signal.getsignal(number) is not None]
