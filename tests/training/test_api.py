"""`train`, as a user's own program calls it."""

import inspect
import json
import logging
import os
import signal
import subprocess
import sys
import threading
from dataclasses import fields
from itertools import count
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers
from datasets import Dataset, DatasetDict
from runs import LOOPBACK, command, free_port, metric, posix_only, quick_train, record, same_bytes, weights
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import vanilla_transformer
from vanilla_transformer import Translator, train
from vanilla_transformer.cli import build_parser, main
from vanilla_transformer.data.sample import sample_splits
from vanilla_transformer.errors import Interrupted, UserError
from vanilla_transformer.training import selection
from vanilla_transformer.training.monitor import Validator
from vanilla_transformer.training.settings import Settings

PAIRS = sample_splits()["train"]


def as_dataset(pairs):
    return Dataset.from_list([{"translation": {"en": en, "de": de}} for en, de in pairs])


def test_each_flag_is_a_keyword():
    flags = vars(build_parser().parse_args(["train", "--data", "x", "--output", "y"])).keys() - {"command"}
    assert flags <= inspect.signature(train).parameters.keys() | {spec.name for spec in fields(Settings)}


def test_files_memory_and_the_command_give_the_same_model(corpus, tmp_path):
    assert main(command(corpus, tmp_path / "command")) == 0
    in_memory = DatasetDict(train=as_dataset(PAIRS[:60]), validation=as_dataset(PAIRS[-7:]))
    for name, data in {"path": corpus, "memory": in_memory}.items():
        run = quick_train(data, tmp_path / name, seed=np.int64(0))
        assert same_bytes(run.output, tmp_path / "command")
    assert run.record == record(run.output) and run.scores == record(tmp_path / "command")["scores"]
    assert run.record["versions"] == {
        "vanilla_transformer": vanilla_transformer.__version__,
        "torch": torch.__version__,
        "transformers": transformers.__version__,
    }
    reloaded = Translator.from_pretrained(run.output, device="cpu")
    assert run.translator.n_best(run.examples, 2) == reloaded.n_best(run.examples, 2)
    assert run.translator.evaluate(in_memory).items() >= run.scores["validation"].items()


def test_every_corpus_is_trained_on_but_no_validation_sentence(corpus, tmp_path):
    (tmp_path / "more.tsv").write_text("".join(f"{en}\t{de}\n" for en, de in PAIRS[-27:]), "utf-8")
    assert main(command(corpus, tmp_path / "run", f"--data {tmp_path / 'more.tsv'}", "--steps 1")) == 0
    data = record(tmp_path / "run")["data"]
    assert data["pairs"] == 80 and [(c["pairs"], c["left_out"]) for c in data["corpora"]] == [
        (60, 0),
        (20, 7),
    ]
    assert "20 pairs, after 7" in (tmp_path / "run/README.md").read_text("utf-8")


def test_the_process_is_left_as_it_was_found(tmp_path, two_threads):
    def state():
        loggers = [logging.getLogger(name) for name in (None, "vanilla_transformer", "transformers")]
        return (
            [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)],
            torch.get_num_threads(),
            [(logger.level, [*logger.handlers]) for logger in loggers],
            transformers.utils.logging.is_progress_bar_enabled(),
            torch.get_rng_state().tolist(),
        )

    before, threads = state(), set(threading.enumerate())
    quick_train(PAIRS[:300], tmp_path / "first", batch_tokens=1200, steps=2, tracker="tensorboard")
    assert (
        quick_train(PAIRS[:60], tmp_path / "second", precision="bf16", steps=2).record["precision"] == "bf16"
    )
    with pytest.raises(ZeroDivisionError):
        quick_train(PAIRS[:60], tmp_path / "third", on_validation=lambda _: 1 / 0)
    assert state() == before
    assert set(threading.enumerate()) <= threads  # an earlier test's thread may have ended


def test_it_trains_outside_the_main_thread_and_under_no_grad(tmp_path):
    worker = threading.Thread(target=quick_train, args=(PAIRS[:60], tmp_path / "thread"), kwargs={"steps": 2})
    worker.start()
    worker.join()
    with torch.no_grad():
        quick_train(PAIRS[:60], tmp_path / "no_grad", steps=2)
    assert same_bytes(tmp_path / "thread", tmp_path / "no_grad")


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"learning_rat": 1}, "Did you mean learning_rate"),
        ({"preset": "huge"}, "`preset` must be one of"),
        ({"save_every": 0}, "`save_every` must be"),
        ({"precision": "fp8"}, "`precision` must be"),
        ({"device": "gpu"}, "`device` must be"),
        ({"attn_implementation": "fast"}, "`attn_implementation` must be"),
        ({"model_class": torch.nn.Linear}, "must be a subclass"),
        ({"on_validation": True}, "must be a function"),
    ],
)
def test_a_mistake_is_an_exception_that_leaves_nothing(tmp_path, keywords, message):
    with pytest.raises(UserError, match=message):
        quick_train(PAIRS[:60], tmp_path / "run", **keywords)
    assert not (tmp_path / "run").exists()


def test_the_callback_sees_each_validation_and_can_end_the_run(tmp_path):
    seen = []

    def watch(row):
        seen.append(row)
        return np.True_ if row["step"] == 5 else 17  # only a truth value counts

    run = quick_train(PAIRS[:60], tmp_path, on_validation=watch, average=3)
    rows = map(json.loads, (tmp_path / "metrics.jsonl").read_text().splitlines())
    assert seen == [row for row in rows if "validation_bleu" in row] and len(seen) == 5
    assert (run.record["steps"], run.record["stopped_early"], run.record["status"]) == (5, True, "finished")
    assert quick_train(PAIRS[:60], tmp_path, on_validation=watch, average=3).record == run.record


def test_quality_reaches_the_progress_line_the_metrics_and_the_tracker(trained, tmp_path, capsys):
    run = train("sample", tmp_path, from_model=trained, steps=2, batch_tokens=128, tracker=["tensorboard"])
    bleu, chrf = metric(tmp_path, "validation_bleu"), metric(tmp_path, "validation_chrf")
    assert f"BLEU {bleu[2]:.1f}, chrF {chrf[2]:.1f}" in capsys.readouterr().err and chrf[2] > 50
    events = EventAccumulator(str(tmp_path / "logs")).Reload().Scalars("validation_bleu")
    assert {event.step: event.value for event in events} == pytest.approx(bleu)
    assert metric(tmp_path, "validation_sample")[2] == 10 < run.scores["validation"]["sentences"]


def test_an_overfitted_run_saves_its_better_weights_even_after_a_resume(tmp_path, monkeypatch, caplog):
    """The validation loss is lowest at update 5, and later weights translate worse."""
    real, scores = selection.score_as_written, count(10)  # the earlier weights are scored second, so higher
    monkeypatch.setattr(selection, "score_as_written", lambda *given: real(*given) | {"bleu": next(scores)})
    monkeypatch.setattr(Validator, "loss", lambda validator: abs(validator.run.state.step - 5.0))
    data, settings = PAIRS[:60], {"steps": 8}
    whole = quick_train(data, tmp_path / "whole", **settings)
    assert whole.record["saved_step"] == 5 and "The run overfitted" in caplog.text
    assert "overfitted" in (whole.output / "README.md").read_text("utf-8")
    stopped = quick_train(data, tmp_path / "stopped", on_validation=lambda row: row["step"] == 5, **settings)
    assert same_bytes(whole.output, stopped.output)

    def interrupt(row):
        if row["step"] == 7:
            signal.raise_signal(signal.SIGINT)

    with pytest.raises(Interrupted):
        quick_train(data, tmp_path / "resumed", on_validation=interrupt, **settings)
    assert same_bytes(whole.output, quick_train(data, tmp_path / "resumed", **settings).output)
    averaged = quick_train(data, tmp_path / "averaged", average=2, **settings)
    assert averaged.record["saved_step"] == 8


def test_the_last_weights_are_saved_if_they_translate_better(tmp_path, monkeypatch):
    expected = quick_train(PAIRS[:60], tmp_path / "plain")
    losses, scores, real = iter(range(12)), iter([9.0, 1.0]), selection.score_as_written
    monkeypatch.setattr(Validator, "loss", lambda _: float(next(losses)))
    monkeypatch.setattr(selection, "score_as_written", lambda *given: real(*given) | {"bleu": next(scores)})
    run = quick_train(PAIRS[:60], tmp_path / "run")
    assert run.record["saved_step"] == 12 and same_bytes(run.output, expected.output)


PROGRAM = """
import json, sys
from accelerate import Accelerator
from runs import quick_train
from variants import OddParts
from vanilla_transformer.data.sample import sample_splits

mine = Accelerator(cpu=True, mixed_precision="bf16", gradient_accumulation_steps=4)
pairs, exact = sample_splits()["train"][:60], {"dropout": 0, "adam_epsilon": 1e-6}
first = quick_train(pairs, "first", on_validation=lambda row: print("seen") or row["step"] == 4, **exact)
second = quick_train(pairs, "second", from_model="first", model_class=OddParts, steps=3)
assert (mine.mixed_precision, mine.gradient_accumulation_steps) == ("bf16", 4)
print(json.dumps(mine.gather_for_metrics([second.translator.translate(second.examples)])))
"""


@posix_only
def test_a_users_script_trains_twice_under_a_launcher_beside_its_own_accelerator(tmp_path):
    (tmp_path / "mine.py").write_text(PROGRAM)
    launcher = "accelerate.commands.launch --multi_gpu --num_processes 2 --main_process_ip 127.0.0.1"
    done = subprocess.run(
        [sys.executable, "-m", *launcher.split(), "--main_process_port", str(free_port()), "mine.py"],
        cwd=tmp_path,
        env=os.environ
        | LOOPBACK
        | {"ACCELERATE_USE_CPU": "true", "PYTHONPATH": str(Path(__file__).parents[1])},
        capture_output=True,
        text=True,
        timeout=240,
    )
    assert done.returncode == 0, done.stderr
    first, second = json.JSONDecoder().raw_decode(done.stdout[done.stdout.index("[") :])[0]
    assert done.stdout.count("seen") == 4 and first == second
    assert [record(tmp_path / name)["processes"] for name in ("first", "second")] == [2, 2]
    exact = {"dropout": 0, "adam_epsilon": 1e-6, "on_validation": lambda row: row["step"] == 4}
    alone = quick_train(PAIRS[:60], tmp_path / "alone", **exact)
    torch.testing.assert_close(weights(tmp_path / "first"), weights(alone.output), atol=2e-5, rtol=0)
