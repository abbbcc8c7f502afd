"""On a CPU, the parts of a large update run side by side."""

import numpy as np
import pytest
import torch

from vanilla_transformer import VanillaTransformerForConditionalGeneration
from vanilla_transformer.layers import Dropout
from vanilla_transformer.runtime.processes import join_team
from vanilla_transformer.training.learner import WORTH_SHARING, Learner
from vanilla_transformer.training.recipes import make_recipe
from vanilla_transformer.training.shortlists import Shortlist

RANDOM = np.random.default_rng(0)
PAIRS = [tuple(RANDOM.integers(4, 50, RANDOM.integers(5, 12)) for _ in "st") for _ in range(150)]


@pytest.fixture
def make_learner():
    assert sum(len(target) for _, target in PAIRS) > WORTH_SHARING
    with join_team(device="cpu") as team:

        def make(micro_batch_tokens=600, **settings):
            torch.manual_seed(0)
            recipe = make_recipe("tiny", {"d_model": 16, "d_ff": 32} | settings).fitted(10, 10)
            model = VanillaTransformerForConditionalGeneration(recipe.config(vocab_size=50))
            return Learner(model, recipe, team, micro_batch_tokens)

        yield make


def loss_and_gradient(learner, seed=0, shortlist=None):
    torch.manual_seed(seed)
    learner.optimizer.zero_grad()
    loss = learner.accumulate(PAIRS, shortlist)
    return loss, torch.cat([weight.grad.flatten() for weight in learner.weights.values()])


@pytest.mark.parametrize(
    "shortlist", [None, Shortlist(torch.arange(2, 50), torch.tensor([3.0] + [1.0] * 47))]
)
@pytest.mark.parametrize("consistency", [0.0, 2.0])
def test_parts_side_by_side_give_the_gradient_of_one_whole_batch(
    make_learner, two_threads, consistency, shortlist
):
    shared, whole = (make_learner(size, dropout=0.0, consistency=consistency) for size in (600, 10**6))
    assert shared.alone_on_cpu
    whole.alone_on_cpu = False
    torch.testing.assert_close(*(loss_and_gradient(one, shortlist=shortlist) for one in (shared, whole)))
    assert all(weight.grad.is_contiguous() for weight in shared.weights.values())


def test_dropout_follows_the_seed_and_not_the_threads(make_learner, two_threads):
    learner = make_learner(dropout=0.3)
    first, *repeats = (loss_and_gradient(learner)[1] for _ in range(4))
    assert not torch.allclose(first, loss_and_gradient(learner, seed=1)[1])
    torch.set_num_threads(1)
    assert all(torch.equal(first, again) for again in [*repeats, loss_and_gradient(learner)[1]])
    assert Dropout.generator.get() is None


def test_no_two_parts_have_the_same_dropout(make_learner, two_threads):
    learner, masks = make_learner(dropout=0.5), []
    dropout = learner.model.model.encoder.positional_encoding.dropout
    dropout.register_forward_hook(
        lambda _, __, output: masks.append(tuple((output[0] == 0).flatten().tolist()))
    )
    learner.accumulate(PAIRS[:1] * 300)
    assert len(set(masks)) == len(masks) > 2
