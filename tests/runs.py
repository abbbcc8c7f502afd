"""Small real training runs, in this process or in others."""

import json
import multiprocessing
import os
import signal
import socket
import sys
from pathlib import Path

from safetensors.torch import load_file

from vanilla_transformer.cli import main
from vanilla_transformer.data.sample import sample_splits

SHAPE = "--preset tiny --d-model 16 --d-ff 32 --encoder-layers 1 --decoder-layers 1 --num-heads 2 --beams 1"

# Processes forked from a server that has already imported everything start in a moment.
FORK = multiprocessing.get_context("forkserver")
FORK.set_forkserver_preload(["vanilla_transformer.training.run", "vanilla_transformer.cli"])


def write_corpus(folder, train=60, val=7):
    folder.mkdir(exist_ok=True)
    pairs = sample_splits()["train"]
    for split, rows in {"train": pairs[:train], "val": pairs[-val:]}.items():
        for side, language in enumerate(["en", "de"]):
            (folder / f"{split}.{language}").write_text("".join(p[side] + "\n" for p in rows), "utf-8")
    return folder


def command(corpus, output, flags="", length="--steps 12"):
    """About five updates an epoch on the usual corpus."""
    data = ["--data", str(corpus), "--source", "en", "--target", "de", "--output", str(output)]
    return ["train", *data, *f"{SHAPE} --device cpu --batch-tokens 128 {length} {flags}".split()]


def weights(folder):
    return load_file(folder / "model.safetensors")


def same_bytes(first, second):
    return (first / "model.safetensors").read_bytes() == (second / "model.safetensors").read_bytes()


def record(folder):
    return json.loads((folder / "run.json").read_text())


def metric(folder, name):
    rows = map(json.loads, (folder / "metrics.jsonl").read_text().splitlines())
    return {row["step"]: row[name] for row in rows if name in row}


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def free_port():
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return listener.getsockname()[1]


def launch(argv, log, size=1, fault=None):
    """Run a command in `size` real processes. Returns their exit codes, and all that they printed.

    `fault` is (rank, function, call, signal): that process gets the signal on reaching that call.
    """
    port = free_port()
    ranks = [FORK.Process(target=_rank, args=(argv, log, r, size, port, fault)) for r in range(size)]
    log.write_text("")
    for rank in ranks:
        rank.start()
    for rank in ranks:
        rank.join(120)
    codes = [rank.exitcode for rank in ranks]
    for rank in ranks:
        rank.kill()
    return codes, log.read_text()


def _rank(argv, log, rank, size, port, fault):
    sys.stdout = sys.stderr = open(log, "a", buffering=1)  # noqa: SIM115
    if size > 1:
        place = {"RANK": rank, "LOCAL_RANK": rank, "WORLD_SIZE": size, "LOCAL_WORLD_SIZE": size}
        place |= {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": port, "GLOO_SOCKET_IFNAME": "lo"}
        os.environ.update({name: str(value) for name, value in place.items()})
    if fault and fault[0] == rank:
        _arm(*fault[1:])
    sys.exit(main(argv))


def _arm(function, call, number):
    from vanilla_transformer.training import checkpoints, learner, run

    owner = {"update": learner.Learner, "save_file": checkpoints, "write_card": run}[function]
    real, calls = getattr(owner, function), []

    def faulty(*args, **kwargs):
        calls.append(real(*args, **kwargs))
        if len(calls) == call:
            if function == "save_file" and number == signal.SIGKILL:
                os.truncate(args[1], Path(args[1]).stat().st_size // 2)
            os.kill(os.getpid(), number)
        return calls[-1]

    setattr(owner, function, faulty)
