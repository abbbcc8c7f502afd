"""Limits on what a client can hold on to. Uvicorn has none for a request that arrives slowly."""

import json
from http import HTTPStatus
from typing import Any

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

TRANSFER_SECONDS = 30  # the time that a client has to send a whole request, or to read a whole answer
MOST_HEADER_BYTES = 100_000
MOST_CONNECTIONS = 500  # beyond that, the one that has kept the server waiting longest is closed


class Connection(HttpToolsProtocol):
    """A connection that always has a deadline. `work_seconds` is how long the app may take to answer."""

    def __init__(self, *args: Any, work_seconds: float, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._work_seconds = work_seconds
        self._header_bytes: int | None = 0  # None while a body arrives
        self._expiry = self.loop.call_later(TRANSFER_SECONDS, self._expire)

    def connection_made(self, transport: Any) -> None:
        super().connection_made(transport)
        if len(self.connections) > MOST_CONNECTIONS:
            others: list[Any] = [*self.connections]
            waiting = (each for each in others if not (each._is_at_work() or each.transport.is_closing()))
            min(waiting, key=lambda each: each._expiry.when()).transport.abort()

    def connection_lost(self, exc: Exception | None) -> None:
        self._expiry.cancel()
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        if self._header_bytes is not None:
            self._header_bytes += len(data)
        super().data_received(data)
        if (self._header_bytes or 0) > MOST_HEADER_BYTES:
            self._refuse(HTTPStatus.REQUEST_HEADER_FIELDS_TOO_LARGE, "The request's headers are too large.")

    def on_headers_complete(self) -> None:
        self._header_bytes = None
        super().on_headers_complete()

    def on_message_complete(self) -> None:
        self._header_bytes = 0
        super().on_message_complete()
        self._set_deadline()

    def on_response_complete(self) -> None:
        super().on_response_complete()
        self._set_deadline()

    def _is_at_work(self) -> bool:
        return bool(self.cycle) and not (self.cycle.more_body or self.cycle.response_complete)

    def _set_deadline(self) -> None:
        self._expiry.cancel()
        seconds = TRANSFER_SECONDS + (self._work_seconds if self._is_at_work() else 0)
        self._expiry = self.loop.call_later(seconds, self._expire)

    def _expire(self) -> None:
        if self._header_bytes or (self.cycle and not self.cycle.response_started):
            self._refuse(HTTPStatus.REQUEST_TIMEOUT, f"The request took over {TRANSFER_SECONDS} s to arrive.")
        self.transport.abort()  # `close` would wait for a client that does not read

    def _refuse(self, status: HTTPStatus, message: str) -> None:
        body = json.dumps({"error": message})
        headers = f"Content-Type: application/json\r\nContent-Length: {len(body)}\r\nConnection: close"
        if not self.transport.is_closing():
            self.transport.write(
                f"HTTP/1.1 {status.value} {status.phrase}\r\n{headers}\r\n\r\n{body}".encode()
            )
            self.transport.close()
