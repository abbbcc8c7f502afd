"""On a CPU, the parts of a large update run side by side."""

import numpy as np
import pytest
import torch
from runs import small_model

from vanilla_transformer.dropout import Dropout
from vanilla_transformer.runtime.processes import ProcessGroup
from vanilla_transformer.training.loop import WORTH_SHARING, Updater
from vanilla_transformer.training.loss import Shortlist

RANDOM = np.random.default_rng(0)
PAIRS = [tuple(RANDOM.integers(4, 50, RANDOM.integers(5, 12)) for _ in "st") for _ in range(150)]


@pytest.fixture
def make_updater():
    assert sum(len(target) for _, target in PAIRS) > WORTH_SHARING

    def make(micro_batch_tokens=600, **requested):
        model, settings = small_model(d_model=16, d_ff=32, **requested)
        return Updater(model, settings, ProcessGroup(torch.device("cpu")), micro_batch_tokens)

    return make


def loss_and_gradient(updater, seed=0, shortlist=None):
    torch.manual_seed(seed)
    updater.model.zero_grad()
    loss = updater.backward(PAIRS, shortlist)
    return loss, torch.cat([weight.grad.flatten() for weight in updater.model.parameters()])


@pytest.mark.parametrize(
    "shortlist", [None, Shortlist(torch.arange(2, 50), torch.tensor([3.0] + [1.0] * 47))]
)
@pytest.mark.parametrize("consistency", [0.0, 2.0])
def test_parts_side_by_side_give_the_gradient_of_one_whole_batch(
    make_updater, two_threads, consistency, shortlist
):
    shared, whole = (make_updater(size, dropout=0.0, consistency=consistency) for size in (600, 10**6))
    assert shared.uses_threads
    whole.uses_threads = False
    torch.testing.assert_close(*(loss_and_gradient(one, shortlist=shortlist) for one in (shared, whole)))
    assert all(weight.grad.is_contiguous() for weight in shared.model.parameters())


def test_dropout_follows_the_seed_and_not_the_threads(make_updater, two_threads):
    updater = make_updater(dropout=0.3)
    first, *repeats = (loss_and_gradient(updater)[1] for _ in range(4))
    assert not torch.allclose(first, loss_and_gradient(updater, seed=1)[1])
    torch.set_num_threads(1)
    assert all(torch.equal(first, again) for again in [*repeats, loss_and_gradient(updater)[1]])
    assert Dropout.generator.get() is None


def test_no_two_parts_have_the_same_dropout(make_updater, two_threads, monkeypatch):
    seeds, bits = [], np.random.SFC64
    updater = make_updater(dropout=0.5)
    monkeypatch.setattr(np.random, "SFC64", lambda seed: seeds.append(seed) or bits(seed))
    updater.backward(PAIRS[:1] * 300)
    in_one_pass = sum(isinstance(module, Dropout) for module in updater.model.modules())
    assert len(set(seeds)) == len(seeds) > 2 * in_one_pass


def test_a_hook_on_a_gradient_runs_in_the_threads(make_updater, two_threads):
    updater = make_updater()
    embeddings = updater.model.get_input_embeddings().weight
    embeddings.register_hook(lambda gradient: gradient.index_fill(0, torch.arange(10), 0))
    updater.backward(PAIRS)
    assert not embeddings.grad[:10].any() and embeddings.grad[10:50].any(1).all()
