"""The `average` command."""

import shutil

import pytest
import torch
from runs import command, weights
from safetensors.torch import save_file

from vanilla_transformer import Translator
from vanilla_transformer.cli import main
from vanilla_transformer.lineage import Card


@pytest.fixture(scope="module")
def run(corpus, tmp_path_factory):
    folder = tmp_path_factory.mktemp("averaging") / "run"
    flags = "--save-every 1 --keep-checkpoints 3 --license mit"
    assert main(command(corpus, folder, flags, "--steps 4")) == 0
    return folder


def average(output, *models):
    return main(["average", *(f"--model={x}" for x in models), f"--output={output}"])


def test_the_mean_of_checkpoints_is_a_model_with_a_card_and_its_runs_terms(run, tmp_path):
    files = sorted((run / "checkpoints").iterdir())
    assert average(tmp_path, *files) == 0
    mean, *each = (Translator.from_pretrained(x).model.state_dict() for x in (tmp_path, *files))
    for name, weight in mean.items():
        torch.testing.assert_close(weight, sum(x[name] for x in each) / 3)
    assert not torch.equal(mean["lm_head.weight"], each[1]["lm_head.weight"])
    card = Card.read(tmp_path / "README.md")
    assert card.metadata["license"] == "mit" and card.metadata["language"] == ["en", "de"]
    assert files[0].name in card.text and str(run.parent) not in str(card)


def test_the_mean_has_what_the_run_found_after_its_last_checkpoint(run, tmp_path):
    copy = shutil.copytree(run, tmp_path / "run")
    model = Translator.from_pretrained(copy).model
    model.config.placeholders, model.generation_config.min_length = ["{1}"], 3
    model.save_pretrained(copy)
    assert average(tmp_path / "mean", *(copy / "checkpoints").iterdir()) == 0
    mean = Translator.from_pretrained(tmp_path / "mean").model
    assert mean.config.placeholders == ["{1}"] and mean.generation_config.min_length == 3


def test_models_that_transformers_saved_can_be_averaged(trained, tmp_path):
    translator = Translator.from_pretrained(trained)
    for number, change in enumerate([0.02, -0.04]):
        translator.model.lm_head.weight.data += change
        translator.model.save_pretrained(tmp_path / f"checkpoint-{number}")
        translator.tokenizer.save_pretrained(tmp_path / f"checkpoint-{number}")
    assert average(tmp_path / "mean", *tmp_path.glob("checkpoint-*")) == 0
    torch.testing.assert_close(weights(tmp_path / "mean"), weights(trained))


def test_what_would_be_noise_or_a_loss_is_refused(corpus, run, trained, tmp_path, capsys):
    for name, flags in {"seed": "--seed 1", "heads": "--num-heads 1"}.items():
        assert main(command(corpus, tmp_path / name, flags, "--steps 1")) == 0
    broken = shutil.copytree(run, tmp_path / "broken")
    save_file({name: x * torch.nan for name, x in weights(run).items()}, broken / "model.safetensors")
    cases = {
        "too far apart": [run, tmp_path / "seed"],
        "cosine nan": [run, broken],
        "different layers": [run, tmp_path / "heads"],
        "different vocabularies": [run, trained],
        "nor a whole checkpoint": [run, run / "model.safetensors"],
        "at least two": [run],
        "each once": [run, trained, run],
        "no file": [run, run / "typo.safetensors"],
    }
    for cause, models in cases.items():
        assert average(tmp_path / "mean", *models) == 1
        assert cause in capsys.readouterr().err and not (tmp_path / "mean").exists()
    assert average(broken, run, trained) == 1 and "already exists" in capsys.readouterr().err
