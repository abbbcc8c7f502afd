"""`small`'s structured first weights, and what keeps a long run's units alive."""

import pytest
import torch
from runs import quick_train, small_model
from torch import nn

from vanilla_transformer import VanillaTransformerForConditionalGeneration as Model
from vanilla_transformer.errors import UserError
from vanilla_transformer.layers import MultiHeadAttention
from vanilla_transformer.training import presets
from vanilla_transformer.training.initialisation import initialise
from vanilla_transformer.training.optimizers import make_optimizer, optimizer_and_schedule


@pytest.mark.parametrize("shape", [{}, {"d_model": 256, "d_k": 16}, {"d_model": 96, "d_v": 8}])
def test_heads_start_on_their_neighbours_and_the_diagonal(shape):
    model, settings = small_model("small", vocab_size=500, **shape)
    initialise(model, settings)
    source, target = torch.randint(4, 500, (2, 8, 12))
    output = model.eval()(source, decoder_input_ids=target, output_attentions=True)

    def offsets(layers, head):
        return (layers[0][:, head].mean(0).argmax(-1) - torch.arange(12))[1:-1].unique().tolist()

    assert [offsets(output.encoder_attentions, head) for head in (0, 1)] == [[-1], [1]]
    assert offsets(output.decoder_attentions, 0) == [-1]
    diagonal = output.cross_attentions[0][:, 0].mean(0)
    assert diagonal.diagonal().mean() > 2 * diagonal.diagonal(6).mean()


def test_a_new_model_already_favours_the_tokens_of_its_source():
    def ranks(**requested):
        model, settings = small_model("small", vocab_size=500, **requested)
        initialise(model, settings)
        tokens = torch.arange(100, 120)[:, None]
        logits = model.eval()(tokens.repeat(1, 3), decoder_input_ids=torch.full((20, 1), 2)).logits[:, 0]
        return (logits > logits.gather(1, tokens)).sum(1).float().mean()

    assert ranks() < 50 < 150 < ranks(initializer="random")


def test_the_positions_dimensions_stay_empty_in_training_and_in_fine_tuning(corpus, tmp_path):
    def empty(run):
        return (~run.translator.model.lm_head.weight.any(0)).nonzero().flatten().tolist()

    parent = quick_train(corpus, tmp_path / "parent", preset="small", steps=3)
    child = quick_train(
        corpus, tmp_path / "child", preset="small", from_model=parent.output, both_directions=True, steps=3
    )
    assert len(child.translator.tokenizer) > len(parent.translator.tokenizer)
    assert empty(parent) == empty(child) == [0, 1]
    assert child.record["settings"]["initializer"] == "structured"


class OwnFirstWeights(Model):
    def __init__(self, config):
        super().__init__(config)
        nn.init.zeros_(self.model.decoder.layers[0].cross_attention.w_o.weight)


class NoPositions(Model):
    def __init__(self, config):
        super().__init__(config)
        self.model.encoder.positional_encoding.table.register_forward_hook(lambda _, __, out: 0 * out)


class NarrowKeys(Model):
    def __init__(self, config):
        super().__init__(config)
        self.model.encoder.layers[0].self_attention.w_k = nn.Linear(config.d_model, config.d_k)


class MoreWeights(Model):
    def __init__(self, config):
        super().__init__(config)
        self.model.decoder.layers[0].a_second_cross_attention = MultiHeadAttention(config)


def test_a_variant_starts_as_its_baseline_does_or_says_that_it_cannot(corpus, tmp_path, caplog, monkeypatch):
    def start(name, **change):
        caplog.clear()
        run = quick_train(corpus, tmp_path / name, preset="small", steps=1, learning_rate=1e-20, **change)
        return run.translator.model.model.decoder.layers[0].cross_attention.w_o.weight

    assert start("variant", model_class=MoreWeights).equal(start("baseline"))
    assert start("own", model_class=OwnFirstWeights).abs().max() < 1e-9
    assert "give a baseline the same" in caplog.text
    refused = [
        ({"model_class": NoPositions}, "does not add sinusoids"),
        ({"position_encoding": "learned"}, "does not add sinusoids"),
        ({"model_class": NarrowKeys}, "other shapes"),
    ]
    for change, reason in refused:
        with pytest.raises(UserError, match=reason):
            start("refused", initializer="structured", **change)
    monkeypatch.setattr(Model, "_init_weights", lambda self, module: None)  # as an edit of the source does
    with pytest.raises(UserError, match="first weights of their own"):
        start("edited", initializer="structured")


def test_weight_decay_leaves_the_same_units_firing():
    model, settings = small_model("small", learning_rate=0.5)
    layer, x = model.model.encoder.layers[0].feed_forward.w_1, torch.randn(50, 128)
    nn.init.constant_(layer.bias, -0.5)
    gain, before = model.model.encoder.layers[0].feed_forward_norm.norm.weight, layer(x)
    optimizer = make_optimizer(model, settings)
    for weight in model.parameters():
        weight.grad = torch.zeros_like(weight)
    optimizer.step()
    torch.testing.assert_close(layer(x), 0.9 * before)
    assert (gain == 1).all()


def test_a_long_run_lowers_the_presets_rate_but_not_a_given_one(corpus, tmp_path, monkeypatch):
    assert [presets.fitted_rate(0.005, x, 128, 256) for x in (10, 2500, 20_000)] == [0.005, 0.005, 0.0025]
    assert optimizer_and_schedule(small_model()[0], 20_000)[1].base_lrs[0] == 0.0025
    with pytest.raises(UserError, match="`steps` must be"):
        optimizer_and_schedule(small_model()[0], -1)  # Trainer's max_steps, when it is unset
    monkeypatch.setattr(presets, "LONG_RUN", 1)
    runs = {"chosen": {}, "given": {"learning_rate": 0.005}}
    runs = [quick_train(corpus, tmp_path / name, steps=8, **rate) for name, rate in runs.items()]
    assert [run.record["settings"]["learning_rate"] for run in runs] == [0.0025, 0.005]


def test_a_wider_model_gets_a_lower_rate_also_when_a_run_is_repeated_wider(corpus, tmp_path):
    assert presets.fitted_rate(0.005, 1000, 256, 1024) == 0.0018
    assert optimizer_and_schedule(small_model(d_ff=2048)[0], 10)[1].base_lrs[0] == 0.0025
    narrow = quick_train(corpus, tmp_path / "narrow", steps=2)
    wide = quick_train(corpus, tmp_path / "wide", steps=2, settings=narrow.output / "run.json", d_ff=8192)
    assert [run.record["settings"]["learning_rate"] for run in (narrow, wide)] == [0.005, 0.0025]
