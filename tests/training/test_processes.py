import json
import os
import re
import shutil
import subprocess
import sys
from functools import partial
from signal import SIGTERM

import pytest
import torch
from mishaps import run_out_of_memory, use_a_missing_interface, work_on_own_machine
from probes import print_reads_and_waits, replay_graphs_on_the_cpu
from runs import (
    LOOPBACK,
    command,
    free_port,
    launch,
    metric,
    posix_only,
    record,
    same_bytes,
    weights,
)

from vanilla_transformer.cli import main

EXACT = "--dropout 0 --save-every 1 --adam-epsilon 1e-6"


def assert_same_run(folder, reference):
    torch.testing.assert_close(weights(folder), weights(reference), atol=2e-5, rtol=0)
    assert metric(folder, "learning_rate") == metric(reference, "learning_rate")
    for name in ("loss", "validation_loss"):
        assert metric(folder, name) == pytest.approx(metric(reference, name), rel=1e-5)


@pytest.fixture(scope="module")
def alone(corpus, tmp_path_factory):
    folder = tmp_path_factory.mktemp("alone")
    assert main(command(corpus, folder, EXACT)) == 0
    assert record(folder)["processes"] == 1
    return folder


@pytest.mark.parametrize(
    ("size", "launcher"),
    [
        (
            2,
            "accelerate.commands.launch --multi_gpu --num_processes 2 "
            "--main_process_ip 127.0.0.1 --main_process_port",
        ),
        pytest.param(
            3,
            "torch.distributed.run --nproc_per_node 3 --master_addr 127.0.0.1 --master_port",
            marks=pytest.mark.extended,
        ),
    ],
    ids=["accelerate", "torchrun"],
)
@posix_only
def test_a_launcher_makes_the_updates_of_one_process(corpus, alone, tmp_path, size, launcher):
    start = [sys.executable, "-m", *launcher.split(), str(free_port()), "-m", "vanilla_transformer"]
    environment = os.environ | {"ACCELERATE_USE_CPU": "true"} | LOOPBACK
    done = subprocess.run(
        start + command(corpus, tmp_path, EXACT), env=environment, capture_output=True, text=True, timeout=240
    )
    assert done.returncode == 0, done.stderr
    assert record(tmp_path)["processes"] == size and done.stdout.count("BLEU") == 1
    assert record(tmp_path)["scores"] == record(alone)["scores"]
    assert_same_run(tmp_path, alone)


@pytest.mark.parametrize("size", [1, 2])
def test_accumulation_does_not_change_the_updates(corpus, alone, tmp_path, size):
    argv = command(corpus, tmp_path / "run", f"{EXACT} --micro-batch-tokens 25")
    assert launch(argv, tmp_path / "log", size)[0] == [0] * size
    assert_same_run(tmp_path / "run", alone)


def test_a_process_with_no_pair_in_an_update_neither_hangs_nor_counts(corpus, tmp_path):
    flags = f"{EXACT} --batch-tokens 16 --optimizer adam"  # one or two pairs
    assert main(command(corpus, tmp_path / "one", flags)) == 0
    assert launch(command(corpus, tmp_path / "three", flags), tmp_path / "log", 3)[0] == [0, 0, 0]
    assert_same_run(tmp_path / "three", tmp_path / "one")


def test_a_signal_to_one_process_stops_all_and_another_number_resumes(corpus, alone, tmp_path):
    argv = command(corpus, tmp_path / "run", EXACT)
    assert launch(argv, tmp_path / "log", 2, fault=(1, "update", 7, SIGTERM))[0] == [130, 130]
    codes, printed = launch(argv, tmp_path / "log", 3)
    assert codes == [0, 0, 0] and "Resuming after update 8" in printed  # the other hears an update later
    assert record(tmp_path / "run")["processes"] == 3
    assert_same_run(tmp_path / "run", alone)


@pytest.mark.parametrize("size", [1, 2])
def test_graphs_make_the_updates_of_one_plain_process(corpus, alone, tmp_path, size):
    argv = command(corpus, tmp_path / "run", f"{EXACT} --compile")
    codes, printed = launch(argv, tmp_path / "log", size, prepare=replay_graphs_on_the_cpu)
    assert codes == [0] * size and size <= printed.count("Recorded a graph") <= 3 * size
    assert_same_run(tmp_path / "run", alone)


def test_graphs_in_bf16_resume_exactly(corpus, tmp_path):
    def run(name, fault=None):
        argv = command(corpus, tmp_path / name, "--compile --precision bf16 --augment 0.5")
        return launch(argv, tmp_path / "log", 2, fault, replay_graphs_on_the_cpu)[0]

    assert run("resumed", (0, "update", 5, SIGTERM)) == [130, 130] and run("resumed") == run("whole") == [
        0,
        0,
    ]
    assert same_bytes(tmp_path / "resumed", tmp_path / "whole")


def test_a_process_reads_only_its_own_pairs_in_a_thread_and_seldom_waits(corpus, tmp_path):
    argv = command(corpus, tmp_path / "run", "--save-every 1000", "--steps 100")
    codes, printed = launch(argv, tmp_path / "log", 2, prepare=print_reads_and_waits)
    updates = [[*map(int, found)] for found in re.findall(r"update 1 (\d+) (\d+) (\d+)\n", printed)]
    assert codes == [0, 0] and len(updates) == 100
    assert printed.count("read 1 False") == pytest.approx(sum(pairs for _, pairs, _ in updates), rel=0.05)
    after = [step - 1 for step, _, waits in updates if waits]
    assert after and all(step % 5 == 0 for step in after)  # only to log or validate


def test_with_minutes_all_processes_stop_together(corpus, tmp_path):
    argv = command(corpus, tmp_path / "run", length="--minutes 0.02")
    assert launch(argv, tmp_path / "log", 2)[0] == [0, 0]
    assert record(tmp_path / "run")["processes"] == 2 and record(tmp_path / "run")["minutes"] >= 0.02


def test_an_error_in_the_process_that_writes_ends_them_all(corpus, tmp_path):
    codes, printed = launch(command(corpus, tmp_path), tmp_path / "log", 2)
    assert codes == [1, 1] and "not empty" in printed


def test_evaluate_counts_each_sentence_once(trained, corpus, tmp_path, capsys):
    argv = ["evaluate", "--model", str(trained), "--data", str(corpus), "--split", "val", "--json"]
    assert main([*argv, "--device", "cpu"]) == 0
    codes, printed = launch([*argv, "--device", "cpu"], tmp_path / "log", 3)
    (shared,) = [json.loads(line) for line in printed.splitlines() if line.startswith("{")]
    assert codes == [0, 0, 0] and shared["sentences"] == 7
    alone = json.loads(capsys.readouterr().out)
    assert shared == alone | {"perplexity": pytest.approx(alone["perplexity"])}


def test_one_process_out_of_memory_ends_the_job_with_that_cause(corpus, tmp_path):
    codes, printed = launch(command(corpus, tmp_path / "run"), tmp_path / "log", 2, prepare=run_out_of_memory)
    assert codes == [1, 1] and "Out of memory. Lower --micro-batch-tokens" in printed


def test_a_failure_to_connect_gives_the_librarys_error_and_the_variable(corpus, tmp_path):
    argv = command(corpus, tmp_path / "run")
    codes, printed = launch(argv, tmp_path / "log", 2, prepare=use_a_missing_interface)
    assert codes == [1, 1] and "nosuch0" in printed and "set GLOO_SOCKET_IFNAME" in printed


@pytest.mark.parametrize(("variable", "name"), [("FSDP", "FSDP"), ("DEEPSPEED", "DeepSpeed")])
def test_a_launcher_that_would_shard_the_model_is_refused(
    corpus, tmp_path, monkeypatch, capsys, variable, name
):
    monkeypatch.setenv(f"ACCELERATE_USE_{variable}", "true")
    assert main(command(corpus, tmp_path / "run")) == 1
    assert name in capsys.readouterr().err and not (tmp_path / "run").exists()


def test_the_other_machines_need_only_the_data(corpus, alone, tmp_path, monkeypatch):
    shutil.copytree(alone, tmp_path / "0/parent")
    (tmp_path / "0/settings.toml").write_text("learning_rate = 0.001")
    (tmp_path / "1").mkdir()
    flags, apart = f"{EXACT} --from parent --settings settings.toml", partial(work_on_own_machine, tmp_path)
    for _ in ("train", "find it finished"):
        assert launch(command(corpus, "two", flags), tmp_path / "log", 2, prepare=apart)[0] == [0, 0]
    assert not list((tmp_path / "1").iterdir())
    monkeypatch.chdir(tmp_path / "0")
    assert main(command(corpus, "one", flags)) == 0
    assert_same_run(tmp_path / "0/two", tmp_path / "0/one")

    shutil.copytree(corpus, tmp_path / "0/corpus")
    codes, printed = launch(command("corpus", "three"), tmp_path / "log", 2, prepare=apart)
    assert codes == [1, 1] and "Process 1 failed: corpus is not a file" in printed
