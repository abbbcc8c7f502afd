"""What a client meets before a route: the socket, the limits on a connection, and who is let in.

A browser lets any page send requests to 127.0.0.1, and names that page in the `Origin` header. A page can
also point its own domain at 127.0.0.1 (DNS rebinding), which only `Host` shows. So `Access` checks both.
"""

import asyncio
import ipaddress
import json
import logging
import re
import socket
from collections.abc import Iterable, Mapping
from contextlib import closing
from fnmatch import fnmatchcase
from functools import partial
from http import HTTPStatus
from typing import Any

import uvicorn
from starlette.datastructures import Headers
from starlette.middleware.cors import CORSMiddleware
from starlette.types import ASGIApp, Receive, Scope, Send
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from ...errors import UserError
from ...runtime.signals import stop_requests
from .routes import Routes, json_response

logger = logging.getLogger(__name__)
TRANSFER_SECONDS = 30  # the time that a client has to send a whole request, or to read a whole answer
MOST_HEADER_BYTES = 100_000
MOST_CONNECTIONS = 500  # beyond that, the one that has kept the server waiting longest is closed
MOST_LOGGED = 10  # different refusals are logged, because a browser hides their reasons from the page
AUTHORITY = r"(?P<name>\[[0-9a-f:.]+\]|[\w.*-]+)(?::(?:\d{1,5}|\*))?"
HOST, ORIGIN = re.compile(AUTHORITY, re.ASCII), re.compile(rf"[a-z][a-z0-9+.-]*://{AUTHORITY}", re.ASCII)
# The origins of editors' plug-ins and browsers' extensions, which the user installed. No web page has one.
INSTALLED = re.compile(r"(?:vscode-\w+|app|[a-z-]+-extension)://.+")


def listen(host: str, port: int) -> socket.socket:
    """Bind the port. That is done before the model loads, so that a mistake shows at once."""
    if not host.strip():  # to a socket, that is every address
        raise UserError("`host` is empty. For every address of this computer, give 0.0.0.0.")
    try:
        listener = socket.create_server(
            (host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET
        )
    except (OSError, OverflowError, TypeError) as error:
        raise UserError(f"Cannot listen on {host}, port {port}: {error}. Change `host` or `port`.") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # otherwise answers wait for an ACK
    return listener


class Server(uvicorn.Server):
    def __init__(self, routes: Routes, access: "Access") -> None:
        app = Gate(routes.app(access.origins), access)
        protocol: Any = partial(Connection, work_seconds=routes.timeout)
        quiet: dict[str, Any] = {"log_level": "warning", "access_log": False}
        super().__init__(uvicorn.Config(app, http=protocol, ws="none", lifespan="off", **quiet))
        self._workers = routes.workers
        logging.getLogger("uvicorn.error").addFilter(_is_no_cancellation)

    def run_until_stopped(self, listener: socket.socket) -> None:
        """Print the address, and serve. After a signal, the open requests are still answered."""
        address, port = listener.getsockname()[:2]
        with closing(self._workers), stop_requests() as self._stop:
            print(f"http://{f'[{address}]' if ':' in address else address}:{port}/", flush=True)
            logger.info("Open that address in a browser. Ctrl-C stops the server.")
            self.run([listener])

    async def on_tick(self, counter: int) -> bool:
        """Whether to stop. Uvicorn itself does not listen for SIGHUP."""
        return await super().on_tick(counter) or self._stop.is_set()


def _is_no_cancellation(record: logging.LogRecord) -> bool:
    """A second Ctrl-C cancels the open requests, and Uvicorn would print a traceback for each."""
    return not (record.exc_info and isinstance(record.exc_info[1], asyncio.CancelledError))


class Connection(HttpToolsProtocol):
    """It always has a deadline, which Uvicorn's own lacks. `work_seconds` is how long a route may take."""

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

    def data_received(self, data: Any) -> None:  # bytes or, from Uvicorn 0.59, a memoryview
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
            answer = f"HTTP/1.1 {status.value} {status.phrase}\r\n{headers}\r\n\r\n{body}"
            self.transport.write(answer.encode())
            self.transport.close()


class Gate(CORSMiddleware):
    """Refuses what `Access` refuses before anything is read, and tells browsers which origins are allowed."""

    def __init__(self, app: ASGIApp, access: "Access") -> None:
        super().__init__(app, allow_methods=["*"], allow_headers=["*"])
        self.access = access

    def is_allowed_origin(self, origin: str) -> bool:
        return self.access.allows_origin(origin)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if problem := self.access.refusal(Headers(scope=scope)):
            await json_response({"error": problem}, 403)(scope, receive, send)
        else:
            await super().__call__(scope, receive, send)


class Access:
    """Which web pages may call the server, and by which names it may be reached.

    In `origins` and `hosts`, `*` matches anything. If the server's `address` is on a network, no `hosts`
    means all of them. `own_name` is the name that the address was given by.
    """

    def __init__(
        self, origins: Iterable[str] = (), hosts: Iterable[str] = (), address: str = "::1", own_name: str = ""
    ) -> None:
        self.origins, self.hosts = [*map(_origin_option, origins)], [*map(_host_option, hosts)]
        self.loopback = ipaddress.ip_address(address).is_loopback
        self._names = ["localhost", "*.localhost", own_name.lower() or "localhost", *map(_name, self.hosts)]
        self._logged: set[str] = set()

    def refusal(self, headers: Mapping[str, str]) -> str | None:
        """Why a request with these headers is refused, if it is."""
        host, origin = (headers.get(name, "").lower() for name in ("host", "origin"))
        if host and not self._answers_to(name := _name(host)):
            shown = (name or host)[:100]
            problem = f"This server does not answer to the name {shown!a}. --allow-host allows it."
        elif origin and not (self.allows_origin(origin) or self._is_own_page(origin, host, headers)):
            problem = f"This server does not answer pages from {origin[:100]!a}. --allow-origin allows them."
        else:
            return None
        if problem not in self._logged and len(self._logged) < MOST_LOGGED:
            self._logged.add(problem)
            logger.warning("A request was refused. %s", problem)
        return problem

    def allows_origin(self, origin: str) -> bool:
        return bool(INSTALLED.fullmatch(origin)) or _matches(origin.lower(), self.origins)

    def _answers_to(self, name: str) -> bool:
        if _matches(name, self._names) or not (self.loopback or self.hosts):
            return True
        try:
            return ipaddress.ip_address(name.strip("[]")).is_loopback or not self.loopback
        except ValueError:
            return False

    def _is_own_page(self, origin: str, host: str, headers: Mapping[str, str]) -> bool:
        """A proxy may rewrite `Host`. Over HTTPS, a browser sends `Sec-Fetch-Site`, which no page can set."""
        if site := headers.get("sec-fetch-site"):
            return site == "same-origin"
        return any(origin in (f"http://{each}", f"https://{each}") for each in (host, *self.hosts))


def _name(host: str) -> str:
    """The host's name, without its port. It is "" if the host is malformed."""
    found = HOST.fullmatch(host)
    return found["name"].removesuffix(".") if found else ""


def _matches(value: str, patterns: list[str]) -> bool:
    return any(fnmatchcase(value, pattern.replace("[", "[[]")) for pattern in patterns)


def _origin_option(given: str) -> str:
    """As a browser would send it: in lower case, with no final slash and no default port."""
    origin = re.sub(r"^(http://.*):80$|^(https://.*):443$", r"\1\2", given.strip().lower().removesuffix("/"))
    if origin not in ("*", "null") and not ORIGIN.fullmatch(origin):
        raise UserError(
            f"`allow_origin` takes a scheme and a host in ASCII, with no path, as in https://example.org "
            f"or http://localhost:3000. {given!r} is not one."
        )
    return origin


def _host_option(given: str) -> str:
    if not HOST.fullmatch(host := given.strip().lower()):
        raise UserError(f"`allow_host` takes a name in ASCII, as in translate.example.org, not {given!r}.")
    return host
