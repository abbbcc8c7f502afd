"""Starting the server, and stopping it once its open requests are answered."""

import ipaddress
import logging
import os
import socket
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ..errors import UserError
from ..inference.provenance import trained_on
from ..inference.translator import Translator
from ..runtime.signals import stop_requests
from .service import Service

logger = logging.getLogger(__name__)
KEY_VARIABLE = "VANILLA_TRANSFORMER_API_KEY"


def serve(
    name: str,
    load: Callable[[], Translator],
    search: dict[str, Any],
    *,
    host: str,
    port: int,
    api_key: str | None,
    glossary: Path | None,
) -> None:
    try:
        import python_multipart  # noqa: F401
        import uvicorn

        from .app import make_app
    except ImportError:
        raise UserError("Serving needs: pip install 'vanilla-transformer[serve]'") from None
    api_key = os.environ.get(KEY_VARIABLE) if api_key is None else api_key
    if api_key == "":
        raise UserError(f"The API key is empty. Give one, or leave out --api-key and {KEY_VARIABLE}.")

    class Server(uvicorn.Server):
        async def on_tick(self, counter: int) -> bool:
            return await super().on_tick(counter) or stop.is_set()  # uvicorn does not listen for SIGHUP

    with _listen(host, port) as listener, Service(load(), search, glossary) as service:
        app = make_app(service, api_key, trained_on(name) or _exported_from(service.translator))
        config = uvicorn.Config(app, log_level="warning", access_log=False, ws="none", lifespan="off")
        address, port = listener.getsockname()[:2]
        if not (api_key or ipaddress.ip_address(address).is_loopback):
            logger.warning("Anyone who can reach this computer can use the server. --api-key limits that.")
        with stop_requests() as stop:
            print(f"http://{f'[{address}]' if ':' in address else address}:{port}/", flush=True)
            logger.info("Open that address in a browser. Ctrl-C stops the server.")
            Server(config).run([listener])


def _exported_from(translator: Translator) -> str:
    return getattr(translator.model.config, "trained_on", "")


def _listen(host: str, port: int) -> socket.socket:
    """Before the model is loaded, so that a mistake shows at once."""
    if not host.strip():  # to a socket, that is every address
        raise UserError("`host` is empty. For every address of this computer, give 0.0.0.0.")
    try:
        listener = socket.create_server(
            (host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET
        )
    except (OSError, OverflowError, TypeError) as error:
        raise UserError(f"Cannot listen on {host}, port {port}: {error}. Change `host` or `port`.") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # or each answer waits for an ACK
    return listener
