import copy

import numpy as np
import pytest
import torch
from runs import small_model
from torch import nn

from vanilla_transformer.training.initialisation import scale_logits

PAIR = np.array([5, 6, 7, 1]), np.array([8, 9, 1])


class OwnNorm(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.gain = nn.Parameter(torch.ones(width))

    def forward(self, x):
        return self.gain * x / x.norm(dim=-1, keepdim=True)


def norm_before_the_layers(decoder):
    decoder.first_norm = nn.LayerNorm(decoder.config.d_model)
    decoder.layers[0].register_forward_pre_hook(lambda _, args: (decoder.first_norm(args[0]), *args[1:]))


def own_last_norm(decoder):
    decoder.layers[-1].feed_forward_norm.norm = OwnNorm(decoder.config.d_model)


@pytest.mark.parametrize("change", [lambda _: None, norm_before_the_layers, own_last_norm])
def test_the_norm_that_runs_last_is_scaled(change, caplog):
    model, _ = small_model()
    change(model.model.decoder)
    before = copy.deepcopy(model.state_dict())
    scale_logits(model, 2.0, PAIR)
    (name,) = (name for name, weight in model.state_dict().items() if not weight.equal(before[name]))
    assert name.startswith("model.decoder.layers.1.feed_forward_norm.norm.")
    assert (model.state_dict()[name] == 2).all() and model.training and not caplog.text


def test_a_model_with_no_last_gain_is_left_as_it_is_with_a_warning(caplog):
    model, _ = small_model()
    model.model.decoder.layers[-1].feed_forward_norm.norm = nn.LayerNorm(64, elementwise_affine=False)
    before = copy.deepcopy(model.state_dict())
    scale_logits(model, 2.0, PAIR)
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)
    assert "`logit_factor` does nothing" in caplog.text
