import pytest
import torch
from torch.testing import assert_close

from vanilla_transformer.dropout import Dropout


@pytest.mark.parametrize("rate", [0.01, 0.1, 0.3, 0.9])
def test_dropout_keeps_its_rate_and_the_mean(rate):
    torch.manual_seed(0)
    output = Dropout(rate)(torch.ones(999, 1001))
    dropped = output == 0
    assert dropped.float().mean() == pytest.approx(rate, abs=0.002)
    assert output.mean() == pytest.approx(1, abs=0.01)
    assert output.unique().tolist() == pytest.approx([0, 1 / (1 - rate)], rel=1e-3)
    assert (dropped[:, 1:] & dropped[:, :-1]).float().mean() == pytest.approx(rate**2, abs=0.003)


def test_masks_follow_the_seed_and_change_with_each_call():
    def two_masks(seed):
        torch.manual_seed(seed)
        return torch.stack([Dropout(0.5)(torch.ones(100)) for _ in range(2)])

    assert torch.equal(two_masks(1), two_masks(1))
    assert not torch.equal(two_masks(1), two_masks(2))
    assert not torch.equal(*two_masks(1))


def test_nothing_is_dropped_in_evaluation_or_at_rate_zero():
    x = torch.randn(100)
    assert torch.equal(Dropout(0.5).eval()(x), x)
    assert torch.equal(Dropout(0)(x), x)


@pytest.mark.parametrize("reentrant", [False, True])
def test_activation_checkpointing_repeats_the_masks(build, batch, reentrant):
    def gradients(checkpointing):
        model, calls = build(dropout=0.3).train(), []
        model.get_decoder().layers[0].feed_forward.register_forward_pre_hook(lambda *_: calls.append(1))
        if checkpointing:
            enable = getattr(model, "activation_checkpointing_enable", None)  # Transformers 5.17 lacks it
            (enable or model.gradient_checkpointing_enable)({"use_reentrant": reentrant})
        model(**batch).loss.backward()
        assert len(calls) == 1 + checkpointing
        return [parameter.grad for parameter in model.parameters()]

    assert_close(gradients(True), gradients(False))
