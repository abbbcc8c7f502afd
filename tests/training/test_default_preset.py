"""The size that a run takes when it is given no preset."""

import pytest
from runs import quick_train, record, same_bytes

from vanilla_transformer import train
from vanilla_transformer.cli import main
from vanilla_transformer.errors import UserError
from vanilla_transformer.training import presets

QUICK = {"source": "en", "target": "de", "device": "cpu", "beams": 1, "steps": 4, "batch_tokens": 128}
QUICK |= {"encoder_layers": 1, "decoder_layers": 1}


@pytest.fixture
def large(corpus, monkeypatch):
    """The usual corpus counts as large, and any time as long."""
    monkeypatch.setattr(presets, "MEDIUM_PAIRS", 60)
    monkeypatch.setattr(presets, "MEDIUM_CPU_MINUTES", 0)
    return corpus


def size(run):
    return run.record["preset"], run.bare.model.config.d_model, run.bare.model.config.d_ff


def test_a_large_corpus_gets_medium_with_a_word_and_a_variant_gets_the_same(large, tmp_path, caplog):
    caplog.set_level("INFO", "vanilla_transformer")
    assert size(train(large, tmp_path / "chosen", **QUICK)) == ("medium", 256, 1024)
    assert caplog.text.count("With 60 pairs, the preset is medium") == 1
    assert size(train(large, tmp_path / "variant", **QUICK, num_heads=2)) == ("medium", 256, 1024)
    caplog.clear()
    assert size(train(large, tmp_path / "asked", **QUICK, preset="small")) == ("small", 128, 256)
    repeated = train(
        large, tmp_path / "again", source="en", target="de", settings=tmp_path / "asked/run.json"
    )
    assert size(repeated) == ("small", 128, 256) and "is medium" not in caplog.text
    assert size(train(large, tmp_path / "narrow", **QUICK, d_model=64)) == ("small", 64, 256)


@pytest.mark.parametrize(("least_minutes", "preset"), [(0, "medium"), (600, "small")])
def test_the_cards_command_names_the_choice(large, tmp_path, monkeypatch, least_minutes, preset):
    monkeypatch.setattr(presets, "MEDIUM_CPU_MINUTES", least_minutes)
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in QUICK.items()]
    assert main(["train", f"--data={large}", f"--output={tmp_path}", *flags]) == 0
    assert f" --preset {preset}\n" in (tmp_path / "README.md").read_text("utf-8")


@pytest.mark.parametrize(("began_with", "now", "preset"), [(60, 61, "medium"), (61, 60, "small")])
def test_a_run_keeps_its_size_on_other_hardware(large, tmp_path, monkeypatch, began_with, now, preset):
    whole = train(large, tmp_path / "whole", **QUICK, preset=preset)
    monkeypatch.setattr(presets, "MEDIUM_PAIRS", began_with)
    with pytest.raises(ZeroDivisionError):
        train(large, tmp_path / "run", **QUICK, save_every=1, on_validation=lambda x: 1 / (x["step"] - 3) > 9)
    monkeypatch.setattr(presets, "MEDIUM_PAIRS", now)
    assert size(train(large, tmp_path / "run", **QUICK)) == size(whole)
    assert same_bytes(tmp_path / "run", whole.output)
    longer = train(large, tmp_path / "longer", continue_from=tmp_path / "run", steps=5, device="cpu")
    assert size(longer) == size(whole)


def test_a_student_and_a_fine_tuned_model_stay_small(large, trained, tmp_path):
    assert size(train(large, tmp_path / "student", **QUICK, teacher=trained)) == ("small", 128, 256)
    parent = quick_train(large, tmp_path / "parent", steps=2).output
    assert size(train(large, tmp_path / "child", **QUICK, from_model=parent)) == ("small", 16, 32)
    with pytest.raises(UserError, match="`preset` was tiny and is now small"):
        quick_train(large, parent, steps=2, preset=None)
    assert record(parent)["preset"] == "tiny"
