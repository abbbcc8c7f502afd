"""Each request's work runs in a thread of its own, until it is done, its client leaves or its time is up."""

import asyncio
import logging
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from fastapi import Request
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from ...errors import UserError
from .shared_engine import ABANDONED
from .workers import Failure

logger = logging.getLogger(__name__)
MOST_REQUESTS = 128  # the most that may be at work or waiting for the model


class Dispatcher:
    def __init__(self, timeout: float) -> None:
        self._timeout, self._threads = timeout, ThreadPoolExecutor(MOST_REQUESTS)
        self._at_work: set[asyncio.Future[Any]] = set()

    async def run(self, request: Request, work: Callable[[], Any]) -> Any:
        """What `work` returns. Whatever goes wrong is raised as an HTTP error."""
        if len(self._at_work) >= MOST_REQUESTS:
            raise HTTPException(503, "The server is busy. Try again in a moment.", {"Retry-After": "1"})
        abandoned = threading.Event()
        result = asyncio.wrap_future(self._threads.submit(_attempt, work, abandoned))
        self._at_work.add(result)
        result.add_done_callback(self._at_work.discard)
        try:
            async with asyncio.timeout(self._timeout):
                while not (await asyncio.wait([result], timeout=0.25))[0]:
                    if await request.is_disconnected():
                        raise ClientDisconnect
        except TimeoutError:
            limit = f"{self._timeout:g} seconds, this server's limit"
            raise HTTPException(504, f"The work was stopped after {limit}. Send less at once.") from None
        finally:
            abandoned.set()
        if isinstance(value := result.result(), HTTPException):
            raise value
        return value


def _attempt(work: Callable[[], Any], abandoned: threading.Event) -> Any:
    """An error is returned, because asyncio would log one that was raised after the client had left."""
    ABANDONED.set(abandoned)
    try:
        return work()
    except HTTPException as error:
        return error
    except UserError as error:
        return HTTPException(400, str(error))
    except ConnectionAbortedError:
        return HTTPException(503, "The server is stopping.")
    except Exception as error:
        logger.error("A request failed with %s", Failure.of(error))
        return HTTPException(500, "The request failed. The server's log says where.")
