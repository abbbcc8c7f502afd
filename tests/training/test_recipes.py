import json
from pathlib import Path
from unittest.mock import MagicMock, Mock

import pytest
import torch

from vanilla_transformer import VanillaTransformerForConditionalGeneration
from vanilla_transformer.errors import UserError
from vanilla_transformer.training import start
from vanilla_transformer.training.folder import RunFolder
from vanilla_transformer.training.recipes import PRESETS, make_recipe, read_settings


@pytest.mark.parametrize(
    ("name", "parameters", "dropout", "steps", "average"),
    [("base", 63_045_632, 0.1, 100_000, 5), ("big", 214_171_648, 0.3, 300_000, 20)],
)
def test_base_and_big_are_the_papers(name, parameters, dropout, steps, average):
    recipe = PRESETS[name].fitted(PRESETS[name].planned_steps(4_500_000, 5000), 5000)
    with torch.device("meta"):
        model = VanillaTransformerForConditionalGeneration(recipe.config(vocab_size=recipe.vocab_size))
    assert model.num_parameters() == parameters
    assert (recipe.dropout, recipe.steps, recipe.average) == (dropout, steps, average)
    assert (recipe.batch_tokens, recipe.label_smoothing, recipe.beams, recipe.length_penalty) == (
        25_000,
        0.1,
        4,
        0.6,
    )
    assert (recipe.optimizer, recipe.adam_beta1, recipe.adam_beta2, recipe.adam_epsilon) == (
        "adam",
        0.9,
        0.98,
        1e-9,
    )
    assert recipe.weight_decay == recipe.clip_norm == recipe.consistency == recipe.shortlist == 0
    assert recipe.length_groups == recipe.embedding_factor == 1
    for step in (1, 100, 4000, 4001, 100_000):
        equation_3 = recipe.d_model**-0.5 * min(step**-0.5, step * 4000**-1.5)
        assert recipe.rate(step, step / steps) == pytest.approx(equation_3)


def test_the_linear_schedule_rises_and_then_falls_to_nothing():
    recipe = PRESETS["small"].fitted(1000, 100)
    rates = [recipe.rate(step + 1, step / 1000) for step in range(1000)]
    peak = rates.index(recipe.learning_rate)
    assert rates[:peak] == sorted(rates[:peak]) and rates[peak:] == sorted(rates[peak:], reverse=True)
    assert 0 < rates[-1] < recipe.learning_rate / 100


def test_the_default_length_follows_the_corpus():
    steps = [PRESETS["small"].planned_steps(pairs, pairs // 100) for pairs in (10_000, 30_000, 300_000)]
    assert steps == sorted(set(steps))
    assert steps[2] / 3000 < steps[0] / 100  # fewer passes over the larger one


def test_regularisation_follows_the_epochs_unless_it_is_given():
    brief, long = (PRESETS["small"].fitted(100 * epochs, 100) for epochs in (2, 100))
    assert brief.dropout < long.dropout and brief.consistency == 0 < long.consistency
    assert (brief.weight_decay, long.weight_decay) == (0.2, 0.1)
    given = make_recipe("small", {"dropout": 0.0, "consistency": 0.0, "weight_decay": 0.0}).fitted(
        10_000, 100
    )
    assert given.dropout == given.consistency == given.weight_decay == 0


@pytest.mark.parametrize(
    ("preset", "settings", "epochs", "chosen"),  # the epochs that fit with no shortlist or consistency
    [
        ("small", {"minutes": 10}, 8, (0.25, 0, 0.1)),  # the dropout of 10 epochs
        ("small", {"minutes": 10, "shortlist": 0}, 8, (0, 0, 0.07)),
        ("small", {"minutes": 10, "consistency": 2}, 8, (0, 2, 0.1)),
        ("small", {"minutes": 10}, 30, (0, 0, 0.26)),
        ("small", {"minutes": 10}, 60, (0, 2, 0.1)),
        ("small", {"steps": 800}, 8, (0, 0, 0.07)),
        ("base", {"minutes": 10}, 8, (0, 0, 0.1)),
    ],
)
def test_a_budget_decides_shortlist_consistency_and_dropout(monkeypatch, preset, settings, epochs, chosen):
    monkeypatch.setattr(
        start, "_updates_within", lambda *given: epochs * (125 if given[-1].shortlist else 100)
    )
    learner, updates = Mock(recipe=make_recipe(preset, settings)), MagicMock()
    updates.__len__.return_value, updates.pairs.usable = 100, range(1000)
    recipe = start.fit_to_budget(learner, updates)
    assert (recipe.shortlist, recipe.consistency, recipe.dropout) == chosen


def test_a_run_recorded_before_a_setting_existed_is_repeated_without_it(tmp_path):
    record = json.loads((Path(__file__).with_name("format_1") / "run/run.json").read_text())
    (tmp_path / "run.json").write_text(json.dumps(record | {"steps": 12}))
    recipe = make_recipe("small", read_settings(tmp_path / "run.json"))
    assert (recipe.shortlist, recipe.length_groups, recipe.embedding_factor) == (0, 1, 1)
    RunFolder(tmp_path).check_same_run(record, record | {"requested": record["requested"] | {"shortlist": 0}})


@pytest.mark.parametrize(
    "settings", [{"dropuot": 0.1}, {"steps": 1.5}, {"seed": True}, {"dropout": "0.1"}, {"schedule": "cosine"}]
)
def test_a_bad_setting_is_named(settings):
    with pytest.raises(UserError, match=next(iter(settings))):
        make_recipe("small", settings)
