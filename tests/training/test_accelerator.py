"""An `Accelerator` makes the updates. Its settings, and a launcher's, are obeyed or refused by name."""

import os
import sys
from collections import Counter
from types import SimpleNamespace

import psutil
import pytest
import torch
from accelerate import Accelerator
from accelerate.state import AcceleratorState, GradientState, PartialState
from accelerate.tracking import GeneralTracker
from runs import quick_train, same_bytes, weights
from torch._dynamo.testing import CompileCounter
from variants import Gelu

from vanilla_transformer.errors import UserError
from vanilla_transformer.runtime.processes import adopt_mpi_variables, asked_precision, join_process_group

EXACT = {"steps": 3, "dropout": 0.0, "optimizer": "adam", "adam_epsilon": 1e-4}


@pytest.fixture(autouse=True)
def own_state(monkeypatch):
    for state in (AcceleratorState, GradientState, PartialState):
        monkeypatch.setattr(state, "_shared_state", {})
    monkeypatch.setattr(os, "environ", dict(os.environ))


class Counting(Accelerator):
    def __init__(self, **options):
        super().__init__(cpu=True, **options)
        self.calls = Counter()

    def backward(self, loss):
        self.calls["backward"] += 1
        super().backward(loss)

    def clip_grad_norm_(self, *arguments):
        self.calls["clip"] += 1
        return super().clip_grad_norm_(*arguments)


class Listing(GeneralTracker):
    name, requires_logging_directory, tracker = "listing", False, None

    def __init__(self):
        self.steps = []

    def log(self, values, step):
        self.steps.append(step)


@pytest.mark.parametrize(("batch_tokens", "parts"), [(128, 1), (2000, 2)])  # a large one is shared by threads
def test_the_users_accelerator_makes_the_same_updates_as_ours(corpus, tmp_path, batch_tokens, parts):
    settings = {"steps": 3, "batch_tokens": batch_tokens, "consistency": 1.0}
    quick_train(corpus, tmp_path / "ours", **settings)
    assert not AcceleratorState._shared_state  # so the user's may have any precision
    accelerator = Counting(log_with=(tracker := Listing()))
    accelerator.init_trackers("project")
    quick_train(corpus, tmp_path / "theirs", accelerator=accelerator, **settings)
    assert accelerator.calls == {"backward": 3 * parts + 1, "clip": 3}  # and one rehearsal
    assert same_bytes(tmp_path / "ours", tmp_path / "theirs") and set(tracker.steps) == {1, 2, 3}


def test_its_precision_is_used_and_does_not_hold_for_a_run_without_it(corpus, tmp_path):
    accelerator = Accelerator(cpu=True, mixed_precision="bf16")
    assert quick_train(corpus, tmp_path / "a", steps=1, accelerator=accelerator).record["precision"] == "bf16"
    assert quick_train(corpus, tmp_path / "b", steps=1).record["precision"] == "no"
    assert not same_bytes(tmp_path / "a", tmp_path / "b") and accelerator.mixed_precision == "bf16"
    with pytest.raises(UserError, match="`precision` is no, but the accelerator's is bf16"):
        quick_train(corpus, tmp_path / "c", accelerator=accelerator, precision="no")


def test_its_accumulation_divides_an_update_and_leaves_it_the_same(corpus, tmp_path):
    quick_train(corpus, tmp_path / "whole", **EXACT)
    accelerator = Counting(gradient_accumulation_steps=3)
    accelerator.sync_gradients = False  # as the user's own loop may have left it
    quick_train(corpus, tmp_path / "parts", accelerator=accelerator, **EXACT)
    assert accelerator.calls["backward"] > 3 * 3
    assert not (accelerator.sync_gradients or accelerator._models or accelerator._optimizers)
    torch.testing.assert_close(weights(tmp_path / "parts"), weights(tmp_path / "whole"), atol=2e-5, rtol=0)


def test_the_launchers_dynamo_backend_compiles_a_changed_model_as_itself(corpus, tmp_path, monkeypatch):
    counter, real, backends = CompileCounter(), torch.compile, set()

    def compile(function, backend, **options):
        backends.add(backend)
        return real(function, backend=counter, **options)

    quick_train(corpus, tmp_path / "plain", model_class=Gelu, **EXACT)
    monkeypatch.setattr(torch, "compile", compile)
    os.environ["ACCELERATE_DYNAMO_BACKEND"] = "AOT_EAGER"
    quick_train(corpus, tmp_path / "compiled", model_class=Gelu, **EXACT)
    assert backends == {"aot_eager"} and counter.frame_count == 1
    torch.testing.assert_close(weights(tmp_path / "compiled"), weights(tmp_path / "plain"), atol=2e-5, rtol=0)


@pytest.fixture
def launched_by(monkeypatch, tmp_path):
    """Pretend that `accelerate launch` started this process, with these flags and this config file."""
    monkeypatch.setattr("accelerate.commands.config.default_config_file", str(tmp_path / "none.yaml"))

    def pretend(flags="", config=None):
        if config:
            (tmp_path / "config.yaml").write_text(f"distributed_type: 'NO'\n{config}")
            flags += f" --config_file {tmp_path / 'config.yaml'}"
        words = [
            sys.executable,
            "bin/accelerate",
            "launch",
            *flags.split(),
            "script.py",
            "--mixed_precision",
            "no",
        ]
        monkeypatch.setattr(psutil.Process, "parents", lambda _: [SimpleNamespace(cmdline=lambda: words)])
        os.environ.update(ACCELERATE_MIXED_PRECISION="no", ACCELERATE_DYNAMO_BACKEND="NO")

    return pretend


@pytest.mark.parametrize(
    ("flags", "config", "precision"),
    [
        ("", None, None),
        ("", "num_processes: 1", None),
        ("--mixed_precision no", None, "no"),
        ("", "mixed_precision: 'no'", "no"),
    ],
)
def test_the_launchers_no_counts_only_if_the_user_chose_it(launched_by, flags, config, precision):
    launched_by(flags, config)
    assert asked_precision(None) == precision


def test_what_cannot_be_obeyed_is_refused_by_name(launched_by):
    for variables, name in [
        ({"ACCELERATE_MIXED_PRECISION": "fp8"}, "fp8"),
        ({"ACCELERATE_USE_PARALLELISM_CONFIG": "true"}, "parallelism_config"),
    ]:
        os.environ.update(variables)
        with pytest.raises(UserError, match=name), join_process_group():
            pass
        del os.environ[next(iter(variables))]
    launched_by("--cpu --num_processes 2")
    with pytest.raises(UserError, match="num_processes is 2, but it started one"), join_process_group():
        pass


def test_mpiruns_variables_become_pytorchs():
    place = {"RANK": "3", "SIZE": "4", "LOCAL_RANK": "1", "LOCAL_SIZE": "2"}
    os.environ.update({f"OMPI_COMM_WORLD_{name}": value for name, value in place.items()})
    with pytest.raises(UserError, match="set MASTER_ADDR"):
        adopt_mpi_variables()
    os.environ["MASTER_ADDR"] = "127.0.0.1"
    adopt_mpi_variables()
    assert [os.environ[name] for name in ("RANK", "WORLD_SIZE", "LOCAL_RANK")] == ["3", "4", "1"]
