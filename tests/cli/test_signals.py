"""Every command can be stopped at any moment, and outlives its terminal."""

import os
import signal
import subprocess
import sys
from functools import partial

import pytest
from mishaps import lose_standard_error, stall_in_native_code
from runs import SIGHUP, command, launch, record, write_corpus

from vanilla_transformer.cli import main
from vanilla_transformer.runtime.signals import stop_requests
from vanilla_transformer.training import fit, selection
from vanilla_transformer.training.loop import Updater

pytestmark = pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals")


@pytest.fixture
def argv(tmp_path):
    return command(write_corpus(tmp_path / "corpus"), tmp_path / "run")


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
@pytest.mark.parametrize("program", ["module", "script"])
def test_a_signal_during_the_imports_ends_in_a_message(tmp_path, program, number):
    (tmp_path / "argparse.py").write_text(f"import signal; signal.raise_signal({int(number)})")
    (tmp_path / "vanilla-transformer").write_text("from vanilla_transformer.cli import main")
    start = ["-m", "vanilla_transformer"] if program == "module" else ["vanilla-transformer"]
    done = subprocess.run([sys.executable, *start, "train", "--help"], cwd=tmp_path, capture_output=True)
    assert (done.returncode, done.stderr) == (130, b"Stopped.\n")


@pytest.mark.parametrize("number", [signal.SIGTERM, SIGHUP])
@pytest.mark.parametrize(("owner", "function"), [(fit, "learn_vocabulary"), (selection, "score_as_written")])
def test_a_signal_outside_the_loop_ends_in_a_message_and_blocks_no_retry(
    argv, monkeypatch, capsys, owner, function, number
):
    with monkeypatch.context() as patch:
        patch.setattr(owner, function, lambda *_: signal.raise_signal(number))
        assert main(argv) == 130
    assert capsys.readouterr().err.endswith("Stopped.\n")
    assert main(argv) == 0


def test_native_code_that_does_not_return_is_not_waited_for(argv, tmp_path):
    assert launch(argv, tmp_path / "log", prepare=stall_in_native_code)[0] == [130]


def test_a_second_ctrl_c_stops_at_once(argv, tmp_path, monkeypatch):
    def press_twice(*_):
        signal.raise_signal(signal.SIGINT)
        signal.raise_signal(signal.SIGINT)
        pytest.fail("the update went on")

    monkeypatch.setattr(Updater, "update", press_twice)
    assert main(argv) == 130 and not (tmp_path / "run/checkpoints").exists()


def test_under_nohup_a_dropped_connection_stops_nothing():
    before = signal.signal(SIGHUP, signal.SIG_IGN)
    try:
        with stop_requests() as requested:
            signal.raise_signal(SIGHUP)
    finally:
        signal.signal(SIGHUP, before)
    assert not requested.is_set()


@pytest.mark.parametrize("how", ["pipe", "closed"])
def test_a_run_goes_on_without_standard_error(argv, tmp_path, how):
    assert launch(argv, tmp_path / "log", prepare=partial(lose_standard_error, how))[0] == [0]
    assert record(tmp_path / "run")["status"] == "finished"
