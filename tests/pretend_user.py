"""What `test_pretend_device.py` does in a process of its own, which must be able to import it."""

import signal
from itertools import pairwise
from unittest import mock

import pretend_device
import pytest
import torch
from runs import metric, quick_train, same_bytes

from vanilla_transformer import Memory, Translator
from vanilla_transformer.explain import explain
from vanilla_transformer.inference.pytorch.fast_decoder import FastDecoder
from vanilla_transformer.layers import Sinusoids

SOURCES = ["The man sees the <b>ball</b>.", "The tired men buy the 25 shoes."]


def use_everything(trained, corpus, folder):
    device = pretend_device.install()
    train_and_resume(corpus, folder, device)
    translator, on_cpu = (Translator.from_pretrained(trained, device=where) for where in (device, "cpu"))
    assert translator.model.device.type == device.type
    assert translator.translate(SOURCES) == on_cpu.translate(SOURCES)
    assert translator.score(SOURCES, SOURCES) == pytest.approx(on_cpu.score(SOURCES, SOURCES), abs=1e-3)
    assert explain(translator, SOURCES[0]).to_html().count("<html") == 1
    approved = [("The man sees the red ball.", "Der Mann sieht den roten Ball.")]
    memory, near = Memory(approved, source="en", target="de"), ["The man sees the new ball."]
    assert translator.translate(near, memory=memory) == on_cpu.translate(near, memory=memory)
    for options in ({}, {"beams": 1}, {"glossary": {"man": "Kerl"}}):
        count_waits(translator, options)
    count_waits(Translator.from_pretrained(trained, device=device, dtype="bfloat16"), {})

    Sinusoids.forward = lambda self, positions: torch.zeros(len(positions), self.d_model)
    with pytest.raises(RuntimeError, match="two devices"):
        translator.translate(SOURCES)


def count_waits(translator, options):
    """The search waits for the device once in each step."""
    step, counts = FastDecoder.step, {}

    def counted(self, *args):
        counts.setdefault(self, []).append(len(pretend_device.waits))
        step(self, *args)

    with mock.patch.object(FastDecoder, "step", counted):
        translator.translate(SOURCES, **options)
    assert {after - before for each in counts.values() for before, after in pairwise(each)} == {1}


def train_and_resume(corpus, folder, device):
    methods = {"spelling_rate": 0.5, "shortlist": 0.5, "consistency": 1.0, "logit_factor": 2.0, "average": 2}

    def run(name, **options):
        quick_train(corpus, folder / name, **{"device": device, "steps": 4} | methods | options)

    run("whole")
    with pytest.raises(KeyboardInterrupt):
        run("resumed", on_validation=lambda row: row["step"] == 2 and signal.raise_signal(signal.SIGINT))
    run("resumed")
    assert same_bytes(folder / "resumed", folder / "whole")
    assert max(metric(folder / "resumed", "loss")) == 4
    with torch.compiler.set_stance("force_eager"):  # packed batches, as a GPU has them
        run("packed", compile=True, shortlist=0.0, augment=0.5)
