"""Starting the server, and stopping it once its open requests are answered."""

import ipaddress
import logging
import os
import socket
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext
from functools import partial
from pathlib import Path
from typing import Any

import uvicorn

from ...errors import UserError
from ...runtime.signals import stop_requests
from ..translator import Translator
from .access import Access
from .app import Options, make_app
from .connections import Connection
from .corrections import Corrections
from .service import Service
from .workers import Workers

logger = logging.getLogger(__name__)
KEY_VARIABLE = "VANILLA_TRANSFORMER_API_KEY"


def serve(
    load: Callable[[], tuple[Translator, str]],
    search: dict[str, Any],
    *,
    host: str,
    port: int,
    api_key: str | None,
    allow_origin: Sequence[str],
    allow_host: Sequence[str],
    timeout: float,
    glossary: Path | None,
    memory: Sequence[str] | None,
    corrections: Path | None,
) -> None:
    """`load` gives the translator, and a line on what it was trained on."""
    api_key = os.environ.get(KEY_VARIABLE) if api_key is None else api_key
    if api_key is not None and not api_key.strip():
        raise UserError(f"The API key is empty. Give one, or leave out --api-key and {KEY_VARIABLE}.")
    with _listen(host, port) as listener, _opened(corrections, memory or ()) as saved:
        address, port = listener.getsockname()[:2]
        access = Access(allow_origin, allow_host, ipaddress.ip_address(address).is_loopback, own_name=host)
        translator, trained_on = load()
        service = Service(translator, search, glossary, memory or ([] if saved else None))
        options = Options(timeout, api_key, access, trained_on, saved)
        if not (api_key or access.loopback):
            logger.warning("Anyone who can reach this computer can use the server. --api-key limits that.")
        with make_server(service, options) as server, stop_requests() as stop:
            server.stop = stop
            print(f"http://{f'[{address}]' if ':' in address else address}:{port}/", flush=True)
            logger.info("Open that address in a browser. Ctrl-C stops the server.")
            server.run([listener])


class Server(uvicorn.Server):
    """It also stops when `stop` is set, because uvicorn itself does not listen for SIGHUP."""

    stop: threading.Event | None = None

    async def on_tick(self, counter: int) -> bool:
        return await super().on_tick(counter) or bool(self.stop and self.stop.is_set())


def _opened(corrections: Path | None, memory: Sequence[str]) -> AbstractContextManager[Corrections | None]:
    if corrections is None:
        return nullcontext()
    # A correction that was taken back would still be served from the memory's copy of the file.
    if any(Path(data).resolve() == corrections.resolve() for data in memory):
        raise UserError(f"{corrections} is used as a memory already. Give it only as `corrections`.")
    return closing(Corrections(corrections))


@contextmanager
def make_server(service: Service, options: Options) -> Iterator[Server]:
    """A server that is ready to `run`. The engine and the workers are closed after the block."""
    with closing(service.engine), closing(Workers(service, service.shared, options.timeout)) as workers:
        if options.corrections:
            options.corrections.fill(service.memory_for)
        protocol: Any = partial(Connection, work_seconds=options.timeout)
        quiet: dict[str, Any] = {"log_level": "warning", "access_log": False}
        app = make_app(service, workers, options)
        yield Server(uvicorn.Config(app, http=protocol, ws="none", lifespan="off", **quiet))


def _listen(host: str, port: int) -> socket.socket:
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
