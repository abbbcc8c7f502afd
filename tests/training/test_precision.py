"""Mixed precision, as far as a CPU can show it: fp16's loss scaling, the chunked loss, and bf16 products."""

import math
import signal
from dataclasses import dataclass

import numpy as np
import pytest
import torch
from accelerate import Accelerator
from runs import metric, quick_train, same_bytes, small_model

from vanilla_transformer.data.batches import collate
from vanilla_transformer.data.sample import sample_splits
from vanilla_transformer.runtime import processes
from vanilla_transformer.training.loop import Updater
from vanilla_transformer.training.loss import Loss, Shortlist

STEPS, OVERFLOW = 5, 3


@dataclass
class After:
    """What an update left."""

    weights: list[torch.Tensor]
    optimizer: list[dict[str, torch.Tensor]]
    scaler: dict[str, float]


def watch_updates(patch, stop_after=None):
    """Make update OVERFLOW overflow in one weight's gradient. Returns what each update left, by its step."""
    real, seen = Updater.update, {}

    def update(self, pairs, step, *rest):
        weight = self.model.model.encoder.layers[0].feed_forward.w_1.weight
        with weight.register_hook(lambda gradient: gradient + math.inf if step == OVERFLOW else gradient):
            loss = real(self, pairs, step, *rest)
        seen[step] = After(
            [weight.detach().clone() for weight in self.model.parameters()],
            [
                {k: v.clone() for k, v in self.optimizer.state.get(w, {}).items()}
                for w in self.model.parameters()
            ],
            self.scaler.state_dict(),
        )
        if step == stop_after:
            signal.raise_signal(signal.SIGINT)
        return loss

    patch.setattr(Updater, "update", update)
    return seen


@pytest.fixture(autouse=True)
def fp16_on_the_cpu(monkeypatch):
    """`train` refuses it for being slow, but GradScaler works there. Only the last update is validated."""
    real = Accelerator.__init__

    def with_a_scaler(self, **options):
        real(self, **options)
        if self.mixed_precision == "fp16":
            self.native_amp, self.scaler = True, torch.amp.GradScaler("cpu")

    monkeypatch.setattr(Accelerator, "__init__", with_a_scaler)
    monkeypatch.setattr(processes, "check_precision", lambda *_: None)
    monkeypatch.setattr("vanilla_transformer.training.monitor.VALIDATIONS", 1)


def assert_equal(first, second):
    torch.testing.assert_close(first, second, rtol=0, atol=0)


@pytest.mark.parametrize("clip_norm", [0.0, 1.0])
@pytest.mark.parametrize("optimizer", ["muon", "adam"])
def test_an_overflow_skips_its_update_and_a_resume_after_it_is_exact(corpus, tmp_path, optimizer, clip_norm):
    def run(name):
        settings = {"optimizer": optimizer, "clip_norm": clip_norm, "steps": STEPS, "spelling_rate": 0.5}
        quick_train(corpus, tmp_path / name, precision="fp16", **settings)

    with pytest.MonkeyPatch.context() as patch:
        whole = watch_updates(patch)
        run("whole")
    before, skipped, following = (whole[OVERFLOW + offset] for offset in (-1, 0, 1))
    assert any(before.optimizer)
    assert_equal(skipped.weights, before.weights)
    assert_equal(skipped.optimizer, before.optimizer)
    assert following.scaler["scale"] == skipped.scaler["scale"] == before.scaler["scale"] / 2
    assert not any(map(torch.equal, following.weights, skipped.weights))

    with pytest.MonkeyPatch.context() as patch:
        resumed = watch_updates(patch, stop_after=OVERFLOW + 1)
        with pytest.raises(KeyboardInterrupt):
            run("resumed")
        resumed.clear()
        run("resumed")
    assert list(resumed) == [STEPS]
    assert resumed[STEPS].scaler == whole[STEPS].scaler
    assert same_bytes(tmp_path / "resumed", tmp_path / "whole")


@pytest.mark.parametrize("clip_norm", [0.0, 0.1])
@pytest.mark.parametrize("optimizer", ["muon", "adam"])
def test_the_loss_scale_leaves_the_updates_as_in_float32(corpus, tmp_path, optimizer, clip_norm):
    # With so large an ε, Adam's step follows the size of the gradient, so a scale left in it would show.
    settings = {"optimizer": optimizer, "clip_norm": clip_norm, "adam_epsilon": 1e-2, "dropout": 0.0}
    for precision in ("no", "fp16"):
        quick_train(corpus, tmp_path / precision, precision=precision, steps=3, spelling_rate=2, **settings)
    half, exact = (metric(tmp_path / precision, "validation_loss") for precision in ("fp16", "no"))
    assert half == pytest.approx(exact, rel=1e-3)


@pytest.mark.parametrize("consistency", [0.0, 2.0])
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_the_chunked_loss_equals_the_plain_one_under_autocast(dtype, consistency):
    vocabulary, random = 8200, np.random.default_rng(0)  # so a chunk is 256 rows
    shape = {"d_model": 16, "d_ff": 32, "num_heads": 2, "encoder_layers": 1, "decoder_layers": 1}
    model, _ = small_model(vocab_size=vocabulary, dropout=0.3, **shape)
    pairs = [tuple(random.integers(4, vocabulary, (2, length))) for length in range(20, 31)]
    batch, loss = collate(pairs, 2, torch.device("cpu")), Loss(model, consistency, dtype).train()
    assert len(batch.labels) > 256

    def value_and_gradients(method, *arguments):
        torch.manual_seed(0)  # the same dropout
        with torch.autocast("cpu", dtype):
            value = method(batch, *arguments)
        return value, torch.autograd.grad(value, list(model.parameters()))

    value, gradients = value_and_gradients(loss.projected, consistency, None)
    plain_value, plain_gradients = value_and_gradients(loss.plain, consistency)
    rounding = torch.finfo(dtype).eps
    assert value.dtype == torch.float32
    assert value.item() == pytest.approx(plain_value.item(), rel=rounding / 10)
    for ours, plain in zip(gradients, plain_gradients, strict=True):
        assert (ours - plain).norm() < 4 * rounding * plain.norm()


@pytest.mark.parametrize("shortlist", [None, Shortlist(torch.arange(3, 50), torch.linspace(1, 3, 47))])
@pytest.mark.parametrize("pairs", [3, 40])  # 40 are shared between two threads
def test_bf16_on_a_cpu_gives_the_gradients_of_float32_to_its_rounding(pairs, shortlist):
    model, settings = small_model(vocab_size=50, dropout=0.0)
    batch = [tuple(pair) for pair in np.random.default_rng(0).integers(4, 50, (pairs, 2, 25))]

    def gradients(precision):
        model.zero_grad()
        group = processes.ProcessGroup(torch.device("cpu"), precision=precision)
        Updater(model, settings, group).backward(batch, shortlist)
        return torch.cat([weight.grad.flatten() for weight in model.parameters()])

    exact, narrow = gradients("no"), gradients("bf16")
    assert 1e-4 < (narrow - exact).norm() / exact.norm() < 0.05


@pytest.mark.parametrize(
    ("has_bf16", "launcher", "keywords", "chosen"),
    [
        (True, None, {}, "bf16"),
        (False, None, {}, "no"),
        (True, "no", {}, "no"),
        (True, None, {"precision": "no"}, "no"),
        (True, None, {"d_model": 16}, "no"),
        (True, None, {"minutes": None, "steps": 1}, "bf16"),
    ],
)
def test_a_run_takes_a_cpus_bf16_where_that_is_faster(
    corpus, tmp_path, monkeypatch, has_bf16, launcher, keywords, chosen
):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"avx512_bf16": has_bf16})
    if launcher:
        monkeypatch.setenv("ACCELERATE_MIXED_PRECISION", launcher)
    timed = {"steps": None, "minutes": 1e-4, "d_model": 128}
    assert quick_train(corpus, tmp_path, **timed | keywords).record["precision"] == chosen


@pytest.mark.parametrize("began", ["no", "bf16"])
def test_a_run_resumes_exactly_and_in_its_own_precision_on_another_processor(
    corpus, tmp_path, monkeypatch, two_threads, began
):
    def run(name, has_bf16):
        monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"avx512_bf16": has_bf16})
        large = {"d_model": 128, "batch_tokens": 1200, "augment": 0.5, "dropout": 0.1}  # for two threads
        return quick_train(sample_splits()["train"][:400], tmp_path / name, steps=4, **large)

    real = Updater.update

    def stopping(self, pairs, step, *rest):
        assert pairs.for_threads
        if step == 2:
            signal.raise_signal(signal.SIGINT)
        return real(self, pairs, step, *rest)

    run("whole", began == "bf16")
    with pytest.MonkeyPatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Updater, "update", stopping)
        run("resumed", began == "bf16")
    assert run("resumed", began != "bf16").record["precision"] == began
    assert same_bytes(tmp_path / "resumed", tmp_path / "whole")
