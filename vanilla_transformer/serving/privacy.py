"""Warnings about a document may quote it. So they go to its sender, and never to the server's log."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_messages: ContextVar[list[str] | None] = ContextVar("messages", default=None)


@contextmanager
def private_messages() -> Iterator[list[str]]:
    """What is logged in this thread is put in the list instead."""
    handlers = [
        *logging.getLogger("vanilla_transformer").handlers,
        *logging.root.handlers,
        logging.lastResort,
    ]
    for handler in filter(None, handlers):
        handler.addFilter(_divert)
    messages: list[str] = []
    token = _messages.set(messages)
    try:
        yield messages
    finally:
        _messages.reset(token)


def _divert(record: logging.LogRecord) -> bool:
    messages = _messages.get()
    if messages is not None and record.getMessage() not in messages[-1:]:  # each handler sees it
        messages.append(record.getMessage())
    return messages is None
