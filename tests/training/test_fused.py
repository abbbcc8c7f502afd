"""The fused layers have the loss and the gradients of the model's own `forward`."""

import numpy as np
import pytest
import torch

from vanilla_transformer import VanillaTransformerConfig, VanillaTransformerForConditionalGeneration
from vanilla_transformer.data.batches import collate
from vanilla_transformer.training.fused import SHORT
from vanilla_transformer.training.loss import Loss

SHAPE = {
    "d_model": 16,
    "d_ff": 24,
    "num_heads": 2,
    "encoder_layers": 2,
    "decoder_layers": 2,
    "vocab_size": 50,
}


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"d_k": 3, "d_v": 5, "position_encoding": "learned"},
        {"attention_bias": True, "output_bias": True, "activation": "swish"},
        {"tie_word_embeddings": False},
    ],
)
def test_batches_of_any_lengths_in_one_pass_are_the_sum_of_each_alone(options):
    torch.manual_seed(0)
    model = VanillaTransformerForConditionalGeneration(
        VanillaTransformerConfig(**SHAPE, **options, dropout=0)
    )
    for weight in model.double().parameters():  # biases start at zero
        weight.data += 0.1 * torch.randn_like(weight)
    random, loss = np.random.default_rng(0), Loss(model, 0.0).train()

    def batch(count, longest):
        lengths = [*random.integers(1, longest + 1, (count - 1, 2)), (longest, longest)]
        return collate([tuple(random.integers(4, 50, n) for n in each) for each in lengths], 2, model.device)

    batches = [batch(1, 1), batch(7, 16), batch(5, 21), batch(3, SHORT + 1)]
    fused, plain = loss(batches), sum(loss.plain(each, 0.0) for each in batches)
    assert loss.is_fused
    torch.testing.assert_close(fused, plain)
    torch.testing.assert_close(*(torch.autograd.grad(x, model.parameters()) for x in (fused, plain)))
