import os
import subprocess
import sys
import threading

import pytest
import torch

from vanilla_transformer.runtime.devices import side_by_side


def test_workers_share_the_threads_and_give_them_back(two_threads):
    with side_by_side(4) as each:
        assert list(each(lambda _: torch.get_num_threads(), [0, 1, 2])) == [1, 1, 1]
    with pytest.raises(ZeroDivisionError), side_by_side(4) as each:
        list(each(lambda n: 1 / n, [1, 0]))
    seen = [torch.get_num_threads()]
    later = threading.Thread(target=lambda: seen.append(torch.get_num_threads()))
    later.start()
    later.join()
    assert seen == [2, 2]


def test_results_come_in_order_though_the_first_finishes_last(two_threads):
    second_is_done = threading.Event()
    with side_by_side(2) as each:
        results = each(lambda n: second_is_done.set() if n else second_is_done.wait(30), [0, 1])
        assert list(results) == [True, None]


def test_threads_come_back_when_the_wait_for_the_workers_is_interrupted(two_threads, monkeypatch):
    def interrupted(*_, **__):
        raise KeyboardInterrupt

    monkeypatch.setattr("concurrent.futures.ThreadPoolExecutor.shutdown", interrupted)
    with pytest.raises(KeyboardInterrupt), side_by_side(2):
        assert torch.get_num_threads() == 1
    assert torch.get_num_threads() == 2


FORKING_PROGRAM = """
import os, signal, sys
from vanilla_transformer import Translator
from vanilla_transformer.runtime import devices

translator, texts = Translator.from_pretrained(sys.argv[1], device="cpu"), ["The men buy the shoes."] * 300
before = translator.translate(texts[:100]), translator.translate(texts)
devices._changing_threads.acquire()  # as if another thread were translating
if os.fork() == 0:
    signal.alarm(60)
    os._exit(before != (translator.translate(texts[:100]), translator.translate(texts)))
sys.exit(os.wait()[1] != 0)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="forking is safe only on Linux")
def test_a_forked_child_translates(trained):
    environment = os.environ | {"OMP_NUM_THREADS": "2"}
    assert subprocess.run([sys.executable, "-c", FORKING_PROGRAM, trained], env=environment).returncode == 0


def test_work_can_be_kept_to_one_thread(two_threads):
    with side_by_side(1, one_thread_each=True) as each:
        assert list(each(lambda _: torch.get_num_threads(), [0])) == [1]
    assert torch.get_num_threads() == 2
