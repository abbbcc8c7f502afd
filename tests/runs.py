"""Small real training runs, in this process or in others. scripts/check_gpu.py uses it without pytest."""

import json
import multiprocessing
import os
import signal
import socket
import sys
import unittest
from pathlib import Path

import torch
from safetensors.torch import load_file

from vanilla_transformer import VanillaTransformerConfig, VanillaTransformerForConditionalGeneration, train
from vanilla_transformer.cli import main
from vanilla_transformer.data.sample import sample_splits
from vanilla_transformer.training.presets import choose_settings, resolve

SHAPE = (
    "--preset tiny --d-model 16 --d-ff 32 --encoder-layers 1 --decoder-layers 1 --num-heads 2 --beams 1 "
    "--augment 0"
)


def small_model(preset="tiny", vocab_size=50, **requested):
    """A seeded model, and the settings of a ten-update run of it."""
    settings = resolve(choose_settings(preset, requested), 10, 10)
    torch.manual_seed(0)
    config = VanillaTransformerConfig(**settings.shape(), vocab_size=vocab_size, dropout=settings.dropout)
    return VanillaTransformerForConditionalGeneration(config), settings


def quick_train(data, output, **keywords):
    """`command`, in Python."""
    shape = {"d_model": 16, "d_ff": 32, "encoder_layers": 1, "decoder_layers": 1, "num_heads": 2}
    usual = {"source": "en", "target": "de", "preset": "tiny", "device": "cpu", "beams": 1, "augment": 0.0}
    return train(data, output, **shape | usual | {"batch_tokens": 128, "steps": 12} | keywords)


# Processes forked from a server that has already imported everything start in a moment.
CAN_FORK = "forkserver" in multiprocessing.get_all_start_methods()
FORK = multiprocessing.get_context("forkserver" if CAN_FORK else "spawn")
if CAN_FORK:
    FORK.set_forkserver_preload(["vanilla_transformer.training.api", "vanilla_transformer.cli"])
# Windows has neither, and `launch` skips a test that would send one.
SIGKILL, SIGHUP = getattr(signal, "SIGKILL", 9), getattr(signal, "SIGHUP", 1)
LOOPBACK = {"linux": {"GLOO_SOCKET_IFNAME": "lo"}, "darwin": {"GLOO_SOCKET_IFNAME": "lo0"}}.get(
    sys.platform, {}
)
posix_only = unittest.skipIf(os.name != "posix", "needs POSIX signals, permissions or limits")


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


def launch(argv, log, size=1, fault=None, prepare=None):
    """Run a command in `size` real processes. Returns their exit codes, and all that they printed.

    `fault` is (rank, function, call, signal): that process gets the signal on reaching that call.
    `prepare(rank)` runs first in each.
    """
    if os.name != "posix" and (fault or size > 1):
        raise unittest.SkipTest("needs POSIX signals and gloo on loopback")
    port = free_port()
    ranks = [FORK.Process(target=_rank, args=(argv, log, r, size, port, fault, prepare)) for r in range(size)]
    log.write_text("")
    for rank in ranks:
        rank.start()
    try:
        for rank in ranks:
            rank.join(120)
        return [rank.exitcode for rank in ranks], log.read_text()
    finally:
        for rank in ranks:
            rank.kill()


def _rank(argv, log, rank, size, port, fault, prepare):
    sys.stdout = sys.stderr = open(log, "a", buffering=1)  # noqa: SIM115
    if size > 1:
        place = {"RANK": rank, "LOCAL_RANK": rank, "WORLD_SIZE": size, "LOCAL_WORLD_SIZE": size}
        place |= {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": port} | LOOPBACK
        os.environ.update({name: str(value) for name, value in place.items()})
    if prepare:
        prepare(rank)
    if fault and fault[0] == rank:
        _arm(*fault[1:])
    sys.exit(main(argv))


def _arm(function, call, number):
    from vanilla_transformer.runtime import checkpoints
    from vanilla_transformer.training import finish
    from vanilla_transformer.training.loop import Updater

    owner = {"update": Updater, "save_file": checkpoints, "write_card": finish}[function]
    real, calls = getattr(owner, function), []

    def faulty(*args, **kwargs):
        calls.append(real(*args, **kwargs))
        if len(calls) == call:
            if function == "save_file" and number == SIGKILL:
                os.truncate(args[1], Path(args[1]).stat().st_size // 2)
            os.kill(os.getpid(), number)
        return calls[-1]

    setattr(owner, function, faulty)
