"""A packed batch, compiled or not, has the loss and the gradients of the model's own `forward`."""

import numpy as np
import pytest
import torch
from runs import small_model
from torch._dynamo.testing import CompileCounter, CompileCounterWithBackend

from vanilla_transformer.data.batches import collate
from vanilla_transformer.runtime.processes import ProcessGroup
from vanilla_transformer.training import packing
from vanilla_transformer.training.compiling import compiled
from vanilla_transformer.training.loop import Updater
from vanilla_transformer.training.loss import Loss
from vanilla_transformer.training.packing import pack

CPU = torch.device("cpu")
SHAPE = {"d_model": 16, "d_ff": 32, "num_heads": 2}


def random_pairs(count, longest, seed=0):
    random = np.random.default_rng(seed)
    return [
        tuple(random.integers(4, 50, random.integers(2, longest + 1)) for _ in "st") for _ in range(count)
    ]


@pytest.mark.parametrize("few_shapes", [False, True])
@pytest.mark.parametrize("shape", [{}, {"position_encoding": "learned", "d_k": 4, "d_v": 6}])
def test_a_packed_batch_has_the_loss_and_gradients_of_a_padded_one(shape, few_shapes):
    model, _ = small_model(dropout=0.0, **SHAPE, **shape)
    loss, pairs = Loss(model.double(), 0.0).train(), random_pairs(9, 12)
    packed, plain = loss(pack(pairs, 2, 1, CPU, few_shapes)), loss.plain(collate(pairs, 2, CPU), 0.0)
    torch.testing.assert_close(packed, plain, check_dtype=False)
    ours, theirs = (torch.autograd.grad(value, model.parameters()) for value in (packed, plain))
    torch.testing.assert_close(ours, theirs, rtol=1e-4, atol=1e-5)
    assert model.config._attn_implementation == "sdpa"


def test_two_packed_passes_are_drawn_together_as_two_padded_ones_are():
    model, _ = small_model(dropout=0.0, **SHAPE)
    loss, pairs = Loss(model, 2.0).train(), random_pairs(5, 8)

    def spoil_second_pass(_module, _inputs, x):
        first, second = x.flatten(0, 1).chunk(2)
        return torch.cat([first, second.roll(1, -1)]).view_as(x)

    model.model.decoder.layers[0].register_forward_hook(spoil_second_pass)
    values = loss(pack(pairs, 2, 2, CPU, True)), loss(collate(pairs, 2, CPU))
    torch.testing.assert_close(*values)
    gradients = (torch.autograd.grad(value, model.parameters()) for value in values)
    torch.testing.assert_close(*gradients, rtol=1e-3, atol=1e-4)


def test_fillers_leave_few_shapes_and_no_sentence_empty_or_too_long():
    random, shapes = np.random.default_rng(0), set()
    for seed in range(60):
        alike = seed % 2
        count, longest = (150, 20) if alike else (random.integers(1, 900), random.integers(2, 200))
        batch = pack(random_pairs(count, longest, seed), 2, 1, CPU, few_shapes=True)
        for side in batch.unpack()[:2]:
            lengths = side.starts.diff()
            assert 1 <= lengths.min() <= lengths.max() <= batch.shape.longest
            assert side.starts[-1] == len(side.ids)
        shapes |= {batch.shape} if alike else set()
    assert len(shapes) <= 4


def test_the_gpus_attention_compiles_once_for_any_shapes():
    counter = CompileCounterWithBackend("aot_eager")
    flash = compiled(packing._flash, {"backend": counter, "dynamic": True, "fullgraph": True})
    for tokens, sentences, longest in [(512, 64, 64), (768, 128, 128)]:
        q, k, v = (
            torch.empty(tokens, 8, 16, device="meta", dtype=torch.half, requires_grad=True) for _ in "qkv"
        )
        starts = torch.empty(sentences + 1, device="meta", dtype=torch.int32)
        flash(q, k, v, packing.Boundaries(starts, starts, longest), True, 0.25).sum().backward()
        assert k.grad.shape == k.shape and counter.frame_count == 1


def test_compiling_makes_few_graphs_whatever_the_shapes_and_the_same_updates(monkeypatch):
    counter, graphs = CompileCounter(), []
    monkeypatch.setattr(
        ProcessGroup, "compile_options", lambda _: {"backend": counter, "dynamic": True, "mode": None}
    )
    (model, settings), (twin, _) = (small_model(dropout=0.0, optimizer="adam", **SHAPE) for _ in range(2))
    compiled, plain = (
        Updater(model, settings, ProcessGroup(CPU, compile=True)),
        Updater(twin, settings, ProcessGroup(CPU)),
    )
    for step, (count, longest) in enumerate([(7, 9), (20, 5), (3, 30), (1, 11), (12, 12)]):
        pairs = random_pairs(count, longest, step)
        torch.testing.assert_close(
            *(each.update(pairs, step, 1e-3) for each in (compiled, plain)), rtol=1e-4, atol=0
        )
        graphs.append(counter.frame_count)
    assert graphs == [4] * 5  # positions, an encoder layer, a decoder layer, and the loss


def test_with_a_shortlist_the_model_is_compiled_whole(monkeypatch):
    called = []
    monkeypatch.setattr(
        "vanilla_transformer.training.compiling.compiled",
        lambda call, _: lambda module, **inputs: called.append(module) or call(module, **inputs),
    )
    model, settings = small_model(shortlist=0.5, **SHAPE)
    Updater(model, settings, ProcessGroup(CPU, compile=True)).backward(random_pairs(5, 8))
    assert called == [model.model]


def test_fillers_take_no_position_that_the_real_pairs_lack():
    pairs = [(np.zeros(20, int), np.zeros(20, int))] * 121
    batch = pack(pairs, 0, 1, torch.device("cpu"), few_shapes=True)
    tokens = batch.shape[1]
    assert batch.numbers[tokens : 2 * tokens].max() == 19
