"""The released model, which is also the proof that saved models keep opening."""

import re
from pathlib import Path

import pytest
import torch
from benchmarks.memory import contrasts
from dead_units import dead_units
from safetensors.torch import load_file
from transformers import AutoModelForSeq2SeqLM, AutoTokenizer

from vanilla_transformer import Translator
from vanilla_transformer.cli import main
from vanilla_transformer.data.directions import Direction
from vanilla_transformer.inference.provenance import lineage, trained_on

ROOT = Path(__file__).parent.parent
MODEL = ROOT / "model_cards/multi30k-en-de"
EVERYDAY = ROOT / "model_cards/everyday-en-de"
SORBIAN = ROOT / "model_cards/sorbian"
TRANSLATIONS = {
    "A little girl is holding a red ball.": "Ein kleines Mädchen hält einen roten Ball.",
    "Two dogs are playing in the snow.": "Zwei Hunde spielen im Schnee.",
    "A woman is reading a book on a bench.": "Eine Frau liest auf einer Bank ein Buch.",
}


def test_it_translates():
    assert Translator.from_pretrained(MODEL).translate(TRANSLATIONS) == list(TRANSLATIONS.values())


def test_half_precision_weights_open_whole_as_float32_and_generate():
    model, report = AutoModelForSeq2SeqLM.from_pretrained(MODEL, output_loading_info=True)
    assert model.dtype == torch.float32 and not any(report.values())
    for name, weight in load_file(MODEL / "model.safetensors").items():
        assert weight.dtype == torch.float16 and torch.equal(model.get_parameter(name), weight.float())
    tokenizer = AutoTokenizer.from_pretrained(MODEL)
    output = model.generate(**tokenizer(list(TRANSLATIONS), padding=True, return_tensors="pt"))
    assert tokenizer.batch_decode(output, skip_special_tokens=True) == list(TRANSLATIONS.values())


def test_the_sorbian_model_translates_both_ways():
    translator = Translator.from_pretrained(SORBIAN)
    german = "Die Kinder lernen in der Schule Sorbisch."
    assert translator.translate([german], target="hsb") == ["Dźěći wuknu w šuli serbsce."]
    assert translator.translate(["Dźěći wuknu w šuli serbšćinu."], target="de") == [german]


def test_the_everyday_model_translates_both_ways_with_its_own_placeholders():
    translator = Translator.from_pretrained(EVERYDAY)
    assert translator.translate(["Ich habe meinen Schlüssel verloren."], target="en") == ["I lost my key."]
    (result,) = translator.pipeline(target="de").translate([["You have %d new messages from %s."]])
    assert result.text == "Du hast %d neue Nachrichten von %s." and not result.warnings
    assert result.sentences[0].input == "You have ⟦0⟧ new messages from ⟦1⟧."
    name, price = translator.translate(["Hello, {first} {last}!", "That's 150 12.75 dollars."], target="de")
    assert " {last}" in name and "150 12,75" in price


def test_the_everyday_model_keeps_the_possessive_of_a_placeholder():
    translator = Translator.from_pretrained(EVERYDAY)
    assert translator.translate(["{name}'s dog is big."], target="de") == ["{name}s Hund ist groß."]


@pytest.mark.parametrize("folder, target", [(EVERYDAY, "en"), (SORBIAN, "hsb")])
def test_the_models_units_fire(folder, target):
    translator = Translator.from_pretrained(folder)
    sources = [case.stored[0] for case in contrasts("de", "en", "test")][::4]
    pairs = [*zip(sources, translator.translate(sources, target=target, beams=1), strict=True)]
    dead = dead_units(translator, Direction("de", target), pairs)
    assert len(dead) == 6 and max(dead.values()) < 0.1


def test_a_child_of_the_everyday_model_inherits_its_licence_and_credit():
    (entry,) = lineage(EVERYDAY)
    assert entry["license"] == "cc-by-4.0" and "Tatoeba" in str(entry["terms"])


@pytest.mark.parametrize("folder", [MODEL, SORBIAN, EVERYDAY])
def test_the_folder_is_small_and_says_what_it_learnt_from(folder):
    assert sum(path.stat().st_size for path in folder.iterdir()) < 16e6
    assert re.search("multi30k|WMT|Tatoeba", trained_on(folder))


def test_it_can_be_explained(tmp_path, capsys):
    source, target = next(iter(TRANSLATIONS.items()))
    assert main(["explain", "--model", str(MODEL), source, "--output", str(tmp_path / "page.html")]) == 0
    assert capsys.readouterr().out == target + "\n"
    assert " Ball" in (tmp_path / "page.html").read_text("utf-8")


def test_the_snippets_in_the_readme_and_the_card_run(monkeypatch, capsys):
    monkeypatch.chdir(ROOT)
    for folder, printed in ((ROOT, "Wo ist der Bahnhof?"), (MODEL, "Zwei Hunde spielen im Schnee.")):
        exec(snippets(folder / "README.md")[0])
        assert printed in capsys.readouterr().out


def snippets(page):
    return re.findall(r"```python\n(.*?)```", page.read_text("utf-8"), re.DOTALL)
