import socket
import threading
from contextlib import contextmanager

import pytest

from vanilla_transformer import Translator
from vanilla_transformer.serving.service import Service

uvicorn = pytest.importorskip("uvicorn")


@pytest.fixture(scope="session")
def serving():
    """Runs a server in a thread, on a free port of the loopback address. It yields the address."""
    from vanilla_transformer.serving.app import make_app

    @contextmanager
    def run(translator, glossary=None, **options):
        search = {"beams": None, "length_penalty": None}
        with (
            Service(translator, search, glossary) as service,
            socket.create_server(("127.0.0.1", 0)) as listener,
        ):
            server = uvicorn.Server(
                uvicorn.Config(make_app(service, **options), log_config=None, access_log=False)
            )
            thread = threading.Thread(target=server.run, args=[[listener]])
            thread.start()
            try:
                yield f"http://127.0.0.1:{listener.getsockname()[1]}"
            finally:
                server.should_exit = True
                thread.join()

    return run


@pytest.fixture(scope="module")
def url(serving, trained):
    with serving(Translator.from_pretrained(trained, device="cpu"), trained_on="<i>samples</i>") as address:
        yield address


@pytest.fixture(autouse=True)
def no_proxy(monkeypatch):
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
