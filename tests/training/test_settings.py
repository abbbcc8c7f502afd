import json
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import Mock

import pytest
import torch

from vanilla_transformer import VanillaTransformerConfig, VanillaTransformerForConditionalGeneration, train
from vanilla_transformer.errors import UserError
from vanilla_transformer.runtime.processes import ProcessGroup
from vanilla_transformer.training import timing
from vanilla_transformer.training.optimizers import learning_rate
from vanilla_transformer.training.presets import (
    PRESETS,
    choose_settings,
    default_preset,
    planned_steps,
    resolve,
    trial_settings,
)


@pytest.mark.parametrize(
    ("name", "parameters", "dropout", "steps", "average"),
    [("base", 63_045_632, 0.1, 100_000, 5), ("big", 214_171_648, 0.3, 300_000, 20)],
)
def test_base_and_big_are_the_papers(name, parameters, dropout, steps, average):
    resolved = resolve(PRESETS[name], planned_steps(PRESETS[name], 4_500_000, 5000), 5000)
    with torch.device("meta"):
        model = VanillaTransformerForConditionalGeneration(
            VanillaTransformerConfig(**resolved.shape(), vocab_size=resolved.vocab_size)
        )
    assert model.num_parameters() == parameters
    assert (resolved.dropout, resolved.steps, resolved.average) == (dropout, steps, average)
    assert (resolved.batch_tokens, resolved.label_smoothing, resolved.beams, resolved.length_penalty) == (
        25_000,
        0.1,
        4,
        0.6,
    )
    assert (resolved.optimizer, resolved.adam_beta1, resolved.adam_beta2, resolved.adam_epsilon) == (
        "adam",
        0.9,
        0.98,
        1e-9,
    )
    assert resolved.weight_decay == resolved.clip_norm == resolved.consistency == resolved.shortlist == 0
    assert (resolved.initializer, resolved.bias_decay) == ("random", 0)
    assert resolved.length_groups == resolved.embedding_factor == 1
    assert (resolved.logit_factor, resolved.bias_rate, resolved.spelling_rate) == (1, 1, 0)
    for step in (1, 100, 4000, 4001, 100_000):
        equation_3 = resolved.d_model**-0.5 * min(step**-0.5, step * 4000**-1.5)
        assert learning_rate(resolved, step, step / steps) == pytest.approx(equation_3)


def test_the_linear_schedule_rises_and_then_falls_to_nothing():
    resolved = resolve(PRESETS["small"], 1000, 100)
    rates = [learning_rate(resolved, step + 1, step / 1000) for step in range(1000)]
    peak = rates.index(resolved.learning_rate)
    assert rates[:peak] == sorted(rates[:peak]) and rates[peak:] == sorted(rates[peak:], reverse=True)
    assert 0 < rates[-1] < resolved.learning_rate / 100


def test_the_default_length_follows_the_corpus():
    steps = [planned_steps(PRESETS["small"], pairs, pairs // 100) for pairs in (10_000, 30_000, 300_000)]
    assert steps == sorted(set(steps))
    assert steps[2] / 3000 < steps[0] / 100  # fewer passes over the larger one


def test_regularisation_follows_the_epochs_unless_it_is_given():
    brief, long = (resolve(PRESETS["small"], 100 * epochs, 100) for epochs in (2, 100))
    assert brief.dropout < long.dropout and brief.consistency == 0 < long.consistency
    assert (brief.weight_decay, long.weight_decay) == (0.2, 0.1)
    given = resolve(
        choose_settings("small", {"dropout": 0.0, "consistency": 0.0, "weight_decay": 0.0}), 10_000, 100
    )
    assert given.dropout == given.consistency == given.weight_decay == 0


def test_a_larger_corpus_gets_less_dropout():
    dropouts = [resolve(PRESETS["small"], 20 * updates, updates).dropout for updates in (200, 500, 5000)]
    assert dropouts == [0.2, 0.15, 0.1]


@pytest.mark.parametrize(
    ("preset", "settings", "epochs", "chosen"),  # the epochs that fit with no shortlist or consistency
    [
        ("small", {"minutes": 10}, 8, (0.15, 0, 0.1)),  # the dropout of 10 epochs
        ("small", {"minutes": 10, "shortlist": 0}, 8, (0, 0, 0.07)),
        ("small", {"minutes": 10, "consistency": 2}, 8, (0, 2, 0.1)),
        ("small", {"minutes": 10}, 30, (0, 0, 0.26)),
        ("small", {"minutes": 10}, 60, (0, 2, 0.1)),
        ("small", {"steps": 800}, 8, (0, 0, 0.07)),
        ("small", {"steps": 500}, 5, (0, 0, 0)),
        ("small", {"steps": 501}, 5, (0, 0, 0.05)),
        ("small", {"steps": 500, "consistency": 2}, 5, (0, 2, 0.1)),
        ("base", {"minutes": 10}, 8, (0, 0, 0.1)),
    ],
)
def test_a_budget_decides_shortlist_consistency_and_dropout(preset, settings, epochs, chosen):
    asked = choose_settings(preset, settings)
    if asked.minutes:
        resolved, _ = timing.resolve_for_minutes(
            asked, 100, lambda trial: epochs * (125 if trial.shortlist else 100)
        )
    else:
        resolved = resolve(asked, asked.steps, 100)
    assert (resolved.shortlist, resolved.consistency, resolved.dropout) == chosen


@pytest.mark.parametrize(("device", "compile"), [("cuda", False), ("cpu", True)])
def test_minutes_times_each_batch_only_once_it_is_warm(monkeypatch, device, compile):
    clock, seen = [0.0], set()

    def rehearse(batch, _shortlist):
        clock[0] += 0.01 if batch in seen else 30
        seen.add(batch)

    monkeypatch.setattr(timing, "time", Mock(monotonic=lambda: clock[0]))
    updater = Mock(rehearse=rehearse, group=ProcessGroup(torch.device(device), compile=compile))
    sampler = Mock(at=lambda step: step)
    settings = trial_settings(choose_settings("small", {"minutes": 1}))
    assert timing.updates_in_time(updater, sampler, settings) == pytest.approx(6000 / timing.OVERHEAD, abs=1)
    assert len(seen) == 9


def test_a_run_recorded_before_a_setting_existed_is_repeated_without_it(corpus, tmp_path):
    record = json.loads((Path(__file__).parents[1] / "released/earliest/run/run.json").read_text())
    (tmp_path / "run.json").write_text(json.dumps(record | {"steps": 1}))
    run = train(corpus, tmp_path / "again", source="en", target="de", settings=tmp_path / "run.json")
    resolved = SimpleNamespace(**run.record["settings"])
    assert (resolved.shortlist, resolved.length_groups, resolved.embedding_factor) == (0, 1, 1)
    assert (resolved.logit_factor, resolved.bias_rate, resolved.spelling_rate) == (1, 1, 0)


@pytest.mark.parametrize(
    "settings", [{"dropuot": 0.1}, {"steps": 1.5}, {"seed": True}, {"dropout": "0.1"}, {"schedule": "cosine"}]
)
def test_a_bad_setting_is_named(settings):
    with pytest.raises(UserError, match=next(iter(settings))):
        choose_settings("small", settings)


@pytest.mark.parametrize(
    ("pairs", "minutes", "on_gpu", "preset"),
    [
        (2_000_000, None, True, "medium"),
        (2_000_000, 5, True, "medium"),
        (29_000, None, True, "small"),
        (2_000_000, None, False, "small"),
        (2_000_000, 60, False, "small"),
        (2_000_000, 720, False, "medium"),
        (29_000, 720, False, "small"),
    ],
)
def test_medium_needs_a_large_corpus_and_a_gpu_or_hours(pairs, minutes, on_gpu, preset):
    assert default_preset(pairs, minutes, on_gpu) == preset
