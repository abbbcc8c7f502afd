import pytest
from runs import write_corpus

from vanilla_transformer.training.loop import Updater


@pytest.fixture(scope="session")
def corpus(tmp_path_factory):
    return write_corpus(tmp_path_factory.mktemp("corpus"))


@pytest.fixture
def batches(monkeypatch):
    """The pairs of each update that this test makes, as token ids."""
    seen, real = [], Updater.update
    monkeypatch.setattr(Updater, "update", lambda *args: seen.append(args[1]) or real(*args))
    return seen
