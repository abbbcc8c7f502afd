import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest
from asking import until

from vanilla_transformer.app.serving.scheduling import TURN, SharedEngine


@pytest.fixture
def shared():
    """Its search gives each source back, and waits to be let go. `calls` has each batch."""
    calls, go = [], threading.Event()

    def search(sources, beams, alpha, n_best, required, examples):
        assert len(sources) == len(required) == len(examples)
        calls.append(sources)
        go.wait(30)
        return [source[0] // beams for source in sources]

    engine = SimpleNamespace(config=0, trained_length=0, vocabulary=0, encode=0, decode=0, search=search)
    return SharedEngine(engine), calls, go


def test_waiting_requests_share_a_batch_and_a_long_one_starves_none(shared):
    engine, calls, go = shared
    with ThreadPoolExecutor(6) as pool:
        long = pool.submit(engine.search, [[i] * (1 + i % 3) for i in range(3 * TURN)], 1, 0, 1)
        until(lambda: calls)
        short = [pool.submit(engine.search, [[-i]], 1, 0, 1) for i in range(1, 6)]
        until(lambda: engine._waiting.qsize() == 5)
        go.set()
    assert long.result() == list(range(3 * TURN)) and [x.result() for x in short] == [
        [-i] for i in range(1, 6)
    ]
    assert sum(source[0] < 0 for source in calls[1]) == 5 and len(calls) > 4


def test_a_failure_reaches_its_callers_and_the_next_request_is_served(shared):
    engine, _, go = shared
    go.set()
    with pytest.raises(ZeroDivisionError):
        engine.search([[1]], 0, 0, 1)
    assert engine.search([[4]], 2, 0, 1) == [2]


def test_one_requests_failure_spares_the_others_in_its_batch(shared):
    engine, calls, go = shared
    with ThreadPoolExecutor(3) as pool:
        pool.submit(engine.search, [[1]], 1, 0, 1)
        until(lambda: calls)
        good, bad = (pool.submit(engine.search, [[token]], 1, 0, 1) for token in (4, None))
        until(lambda: engine._waiting.qsize() == 2)
        go.set()
    assert len(calls[1]) == 2 and good.result() == [4] and isinstance(bad.exception(), TypeError)
