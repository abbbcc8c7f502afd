import threading
from contextlib import contextmanager

import pytest
from runs import quick_train

from vanilla_transformer import Translator
from vanilla_transformer.data.sample import sample_splits

pytest.importorskip("uvicorn")


@pytest.fixture(scope="session")
def serving():
    """Runs a server in a thread, on a free port of the loopback address. It yields the address."""
    from vanilla_transformer.app.serving.routes import Routes
    from vanilla_transformer.app.serving.server import Access, Server, listen
    from vanilla_transformer.app.serving.service import Service

    @contextmanager
    def run(translator, glossary=None, timeout=60, kind=Service, memory=None, access=None, **options):
        routes = Routes(kind(translator, {}, glossary, memory), timeout, **options)
        with listen("127.0.0.1", 0) as listener:
            server = Server(routes, access or Access())
            thread = threading.Thread(target=server.run_until_stopped, args=[listener])
            thread.start()
            try:
                yield f"http://127.0.0.1:{listener.getsockname()[1]}"
            finally:
                server.should_exit = True
                thread.join()

    return run


@pytest.fixture(scope="session")
def two_way(tmp_path_factory):
    settings = {"d_model": 32, "steps": 100, "batch_tokens": 512, "learning_rate": 0.02}
    folder = tmp_path_factory.mktemp("two-way") / "run"
    return quick_train(sample_splits()["train"][:300], folder, both_directions=True, **settings).translator


@pytest.fixture(scope="session")
def url(serving, trained):
    with serving(Translator.from_pretrained(trained, device="cpu"), trained_on="<i>samples</i>") as address:
        yield address


@pytest.fixture(autouse=True)
def no_proxy(monkeypatch):
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
