"""`--settings run.json`: what was derived is derived again, and what was chosen stays."""

import json
from contextlib import suppress
from dataclasses import asdict, replace

import pytest
from opus import PAIRS
from runs import quick_train, same_bytes

from vanilla_transformer import train
from vanilla_transformer.errors import UserError
from vanilla_transformer.training.presets import PRESETS, resolve
from vanilla_transformer.training.settings_files import DERIVED_FROM, derived_again

LANGUAGES = {"source": "en", "target": "de"}


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    folder, data = tmp_path_factory.mktemp("runs"), PAIRS[:60]
    recipes = {
        "paper": {"preset": "base", "vocab_size": 300, "steps": 3},
        "chosen": {"preset": "base", "vocab_size": 300, "steps": 3, "learning_rate": 0.001},
        "small": {"preset": "small", "steps": None, "epochs": 1, "augment": None},
    }
    return folder, data, recipes, {name: quick_train(data, folder / name, **x) for name, x in recipes.items()}


@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("paper", {"d_model": 32}),
        ("paper", {"warmup": 2}),
        ("chosen", {"d_model": 32}),
        ("small", {"epochs": 8}),
        ("small", {"batch_tokens": 64}),
        ("small", {"tokenizer": "word"}),
        ("small", {"seed": 1}),
    ],
    ids=str,
)
def test_a_changed_repeat_is_the_changed_command(runs, tmp_path, name, change):
    folder, data, recipes, _ = runs
    direct = quick_train(data, tmp_path / "direct", **recipes[name] | change)
    repeated = train(data, tmp_path / "repeated", settings=folder / name / "run.json", **LANGUAGES, **change)
    assert repeated.record["settings"] == direct.record["settings"] and same_bytes(
        repeated.output, direct.output
    )


def test_whatever_moves_a_derived_setting_has_it_derived_again():
    base = replace(PRESETS["small"], learning_rate=None, steps=3000)
    unchosen = {name: None for name, value in asdict(base).items() if value is None}

    def resolved(settings):
        return asdict(resolve(settings, settings.steps, 200_000 // settings.batch_tokens))

    before = resolved(base)
    derived = {name for name in unchosen if before[name] is not None}
    assert derived <= DERIVED_FROM.keys()
    tried = set()
    for name, value in before.items():
        for other in (value * 4, type(value)(value / 4)) if type(value) in (int, float) else ():
            with suppress(UserError):  # it is out of the setting's range
                after = resolved(replace(base, **{name: other}))
                moved = {each for each in derived - {name} if after[each] != before[each]}
                assert moved <= set(derived_again(before | {name: other}, before, unchosen)), name
                tried |= moved
    assert {"warmup", "learning_rate", "weight_decay", "consistency", "dropout"} <= tried


def test_a_repeat_of_a_repeat_still_knows_what_was_derived(runs, tmp_path):
    folder, data, _, _ = runs
    train(data, tmp_path / "second", settings=folder / "paper/run.json", seed=1, **LANGUAGES)
    third = train(data, tmp_path / "third", settings=tmp_path / "second/run.json", d_model=32, **LANGUAGES)
    assert third.record["settings"]["learning_rate"] == (32 * 4000) ** -0.5


def test_a_changed_repeat_that_release_0_3_made_is_still_the_same_run(runs, tmp_path):
    folder, data, _, first = runs
    asked = {"settings": folder / "paper/run.json", "d_model": 32, **LANGUAGES}
    record = train(data, tmp_path, **asked).record
    record["requested"] = first["paper"].record["settings"] | {"d_model": 32}
    del record["left_open"]
    (tmp_path / "run.json").write_text(json.dumps(record))
    assert train(data, tmp_path, **asked).scores == record["scores"]
