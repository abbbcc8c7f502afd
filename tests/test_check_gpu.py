"""scripts/check_gpu.py, in its CPU mode. Each of its checks is also given a fault to find."""

import importlib
import shutil
import subprocess
import sys
import time
from argparse import Namespace
from dataclasses import replace
from pathlib import Path

import pytest
import torch
from runs import posix_only


@pytest.fixture
def script(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[1] / "scripts")
    return importlib.import_module("check_gpu")


def table(printed):
    """Each check's status and result."""
    rows = [line.strip("| ").split(" | ") for line in printed.splitlines() if line.startswith("| ")]
    return {name: (status, result) for name, status, result, _ in rows[1:]}


@pytest.mark.extended
@posix_only
def test_the_cpu_mode_passes_and_says_what_it_skipped(script, capsys):
    status = script.main(["--cpu"])
    printed = capsys.readouterr()
    assert status == 0, printed
    assert [(name, status) for name, (status, _) in table(printed.out).items()] == [
        ("speed", "measured"),
        ("compiled", "skipped"),
        ("decoding", "passed"),
        ("base-decoding", "measured"),
        ("profile", "measured"),
        ("tests", "skipped"),
        ("bf16-resume", "passed"),
        ("fp16-resume", "skipped"),
        ("nccl", "skipped"),
        ("nccl-bf16", "skipped"),
        ("nccl-graphs", "skipped"),
        ("gloo", "passed"),
        ("gloo-graphs", "skipped"),
        ("devices", "passed"),
    ]
    assert "aten::" in printed.err


@pytest.mark.extended
@posix_only
def test_rows_are_chosen_by_name_and_need_only_the_cores_libraries(script):
    absent = ["pytest", "evaluate", "ctranslate2", "sentencex", "tantivy", "vanilla_transformer.app"]
    code = f"import sys; sys.modules |= dict.fromkeys({absent}); import check_gpu as c"
    code += "; c.trained_decoding(c.CPU)"
    command = [sys.executable, "-c", f"{code}; c.main(['--cpu', 'nccl', 'tests']); c.main(['--cpu', 'sped'])"]
    done = subprocess.run(command, cwd=Path(script.__file__).parent, capture_output=True, text=True)
    assert table(done.stdout) == {"nccl": ("skipped", "needs a GPU"), "tests": ("skipped", "needs pytest")}
    assert "There is no row sped" in done.stderr


@posix_only
def test_a_row_that_takes_too_long_is_stopped(script, monkeypatch):
    monkeypatch.setattr(script, "ROW_SECONDS", 1)
    script.in_own_process(abs, 1)  # the first process takes seconds to start
    status, summary, _ = script.attempt(lambda: script.in_own_process(time.sleep, 600))
    assert status == "FAILED" and "stopped after 1 seconds" in summary


def test_without_a_gpu_it_refuses_to_start(script, monkeypatch, capsys):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.raises(SystemExit, match="2"):
        script.main([])
    assert "--cpu" in capsys.readouterr().err


@posix_only
def test_a_failure_shows_its_cause_and_the_other_checks_still_run(script, capsys):
    checks = {"first": lambda: 1 / 0, "second": lambda: script.Outcome("passed", "fine")}
    assert script.run_checks(checks) == 1
    assert table(capsys.readouterr().out) == {
        "first": ("FAILED", "ZeroDivisionError: division by zero"),
        "second": ("passed", "fine"),
    }


def test_a_failed_test_is_named(script, tmp_path, monkeypatch):
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    (tmp_path / "test_two.py").write_text("def test_good(): pass\ndef test_bad(): raise OSError('why')\n")
    assert script.run_tests(tmp_path / "test_two.py", "cpu", tmp_path)[:2] == (
        "FAILED",
        "test_bad: OSError: why",
    )


@posix_only
@pytest.mark.parametrize(
    ("fault", "cause"), [("other precision", "differ"), ("no checkpoint", "did not resume")]
)
def test_a_wrong_resume_fails(script, tmp_path, monkeypatch, fault, cause):
    real = script.train

    def train(output, flags, **keywords):
        if output.exists() and fault == "other precision":
            flags += " --precision no"
        elif output.exists():
            shutil.rmtree(output / "checkpoints")
        return real(output, flags, **keywords)

    monkeypatch.setattr(script, "train", train)
    outcome = script.kill_and_resume(replace(script.CPU, run_steps=3), "bf16", tmp_path)
    assert outcome.status == "FAILED" and cause in outcome.summary


@posix_only
def test_a_run_that_learns_nothing_fails(script, tmp_path):
    scale = replace(script.CPU, run_steps=3, run_flags="--learning-rate 1e-9")
    outcome = script.kill_and_resume(scale, "bf16", tmp_path)
    assert outcome.status == "FAILED" and "did not learn" in outcome.summary


@posix_only
def test_processes_whose_gradient_is_twice_too_large_fail(script, tmp_path, monkeypatch):
    real = script.train

    def train(output, flags, processes=1, **_):  # to Adam, half the ε is twice the gradient
        return real(output, flags + (" --adam-epsilon 5e-4" if processes > 1 else ""), processes)

    monkeypatch.setattr(script, "train", train)
    outcome = script.many_make_the_updates_of_one("cpu", 2, tmp_path)
    assert outcome.status == "FAILED" and "weights differ" in outcome.summary


def test_a_loss_that_is_not_finite_gets_no_speed(script, monkeypatch):
    monkeypatch.setattr(script.training, "RATE", 1e30)
    with pytest.raises(FloatingPointError):
        script.training_speed(script.CPU, Namespace(data="sample", source="en", target="de"), compile=False)


def test_translations_unlike_marians_fail(script, monkeypatch):
    monkeypatch.setattr(script.decoding.BareTranslator, "translate_whole", lambda _, texts, **__: texts)
    assert script.trained_decoding(replace(script.CPU, sentences=2)).status == "FAILED"
