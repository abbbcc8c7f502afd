"""What a memory does to a model's translations. `test_memory.py` has the look-ups."""

import math
import re
from pathlib import Path

import numpy as np
import pytest
import torch
from benchmarks import memory as benchmark_memory

from vanilla_transformer import Memory, Translator
from vanilla_transformer.cli import main
from vanilla_transformer.inference.engine import Example
from vanilla_transformer.inference.memory import contrast
from vanilla_transformer.inference.pytorch.guidance import Guidance

MODEL = Path(__file__).parents[2] / "model_cards" / "multi30k-en-de"
APPROVED = [
    ("A man is walking his dog in the park.", "Ein Herr führt seinen Vierbeiner im Park aus."),
    ("He pays 30 euros on Monday.", "Er bezahlt am Montag 30 Euro."),
    ("Two boys in red shirts play soccer.", "Zwei Buben in roten Leibchen spielen Fußball."),
]
NEAR = [
    "A man is walking his dog in the snow.",
    "She pays 40 euros on Friday.",
    "Three boys in blue shirts play soccer.",
]


@pytest.fixture(scope="module")
def translator():
    return Translator.from_pretrained(MODEL, device="cpu")


@pytest.fixture(scope="module")
def memory():
    return Memory(APPROVED, source="en", target="de")


def test_a_near_match_lends_its_wording_and_not_its_facts(translator, memory):
    walking, paying, playing = translator.translate(NEAR, memory=memory)
    assert "Herr führt seinen Vierbeiner" in walking and "Schnee" in walking
    assert paying.startswith("Sie ") and "40" in paying and "30" not in paying and "Montag" not in paying
    assert playing.startswith("Drei ") and "in blauen Leibchen" in playing
    assert not any("Vierbeiner" in text or "Leibchen" in text for text in translator.translate(NEAR))


def test_an_entry_is_followed_whole_if_only_markup_or_final_punctuation_differs(translator):
    memory = Memory(
        [("Click <b>Save</b>.", "Klicken Sie auf <b>Sichern</b>."), *APPROVED], source="en", target="de"
    )
    texts = ["Click Save.", "Click Save:", "Two boys in red shirts play <i>soccer</i>."]
    assert translator.translate(texts, memory=memory) == [
        "Klicken Sie auf Sichern.",
        "Klicken Sie auf Sichern:",
        "Zwei Buben in roten Leibchen spielen <i>Fußball</i>.",
    ]


def test_an_entry_brings_neither_swapped_facts_nor_a_converted_figure(translator):
    memory = Memory(source="en", target="de")
    memory.add("A man in a red shirt and a blue hat.", "Ein Mann mit rotem Hemd und blauem Hut.")
    memory.add("The boy runs 5 miles.", "Der Junge läuft 5 Meilen (8 km).")
    texts = ["A man in a blue shirt and a red hat.", "The boy runs 20 miles."]
    dressed, running = translator.translate(texts, memory=memory)
    assert re.search(r"blaue\w Hemd.*rote\w (Hut|Mütze)", dressed)
    assert "20" in running and "8" not in running


OTHER_MEANINGS = [  # the entry, a sentence that means something else, and what its translation must hold
    ("The water is safe to drink.", "Das Wasser ist trinkbar.", "The water is not safe to drink.", "nicht"),
    ("The water is safe to drink.", "Das Wasser ist trinkbar.", "The milk is not safe to drink.", "nicht"),
    ("It is not dangerous.", "Es ist nicht riskant.", "It is dangerous.", "^(?!.*nicht)"),
    ("The door is open.", "Die Pforte steht offen.", "The door is closed.", "geschlossen|zu"),
    (
        "Press the button to turn on the heater.",
        "Drücken Sie den Knopf, um die Heizung einzuschalten.",
        "Press the button to turn off the heater.",
        "abzustellen",
    ),
    ("Tom owes Mary money.", "Tom ist Mary Geld schuldig.", "Mary owes Tom money.", "Mar.*Tom"),
    (
        "Take two tablets every morning.",
        "Jeden Morgen zwei Tabletten einnehmen.",
        "Take three tablets every morning, as our new neighbours often tell the people.",
        "drei",
    ),
]


@pytest.fixture(scope="module", params=["pytorch", "ctranslate2"])
def everyday(request, tmp_path_factory):
    folder = MODEL.with_name("everyday-en-de")
    if request.param == "ctranslate2":
        model, folder = folder, tmp_path_factory.mktemp("everyday") / "export"
        assert not main(["export", f"--model={model}", "--to=ctranslate2", f"--output={folder}"])
    return Translator.from_pretrained(folder, device="cpu")


def test_a_memory_changes_no_meaning_and_raises_no_confidence(everyday):
    for *entry, text, wanted in OTHER_MEANINGS:
        memory = Memory(source="en", target="de")
        memory.add(*entry)
        alone, guided = (
            everyday.translate_with_confidence([text], target="de", memory=x)[0] for x in (None, memory)
        )
        (listed,) = everyday.n_best([text], 3, target="de", memory=memory)
        assert all(re.search(wanted, x) for x in (alone.translation, guided.translation, listed[0].text)), (
            text
        )
        assert guided.confidence <= alone.confidence and len(listed) == 3


def test_each_engine_takes_an_entrys_wording(everyday):
    memory = Memory(
        [("The teacher is in the garden.", "Die Lehrerin ist im Garten.")], source="en", target="de"
    )
    alone, guided = (
        everyday.translate(["The teacher is in the kitchen."], target="de", memory=x) for x in (None, memory)
    )
    assert (alone, guided) == (["Der Lehrer ist in der Küche."], ["Die Lehrerin ist in der Küche."])


def test_a_memory_has_no_say_in_what_is_a_name(translator):
    memory = Memory(
        [("Tom Smith walks his dog.", "Tom Smith führt seinen Vierbeiner aus.")], source="en", target="de"
    )
    names = ["Green", "Baker", "Young", "Brown", "Cook", "Black"]
    for used in (None, memory):
        results = translator.translate_with_confidence(
            [f"Tom {x} walks his dog." for x in names], memory=used
        )
        for name, result in zip(names, results, strict=True):
            assert name in result.translation or f"{name!r} may be a name" in str(result.warnings)


def test_the_benchmark_of_meaning_fails_if_a_memory_does_harm(monkeypatch, tmp_path, capsys):
    row = "opposites\tI drink <coffee|tea> [with|without] sugar.\t<Kaffee|Tee> nehme ich [mit|ohne] Zucker."
    monkeypatch.setattr(benchmark_memory, "CONTRASTS", tmp_path / "rows.tsv")
    benchmark_memory.CONTRASTS.write_text(f"split\tkind\ten\tde\nvalidation\t{row}\n")
    flags = f"meaning --model={MODEL.with_name('everyday-en-de')} --source=en --target=de --split=validation"
    benchmark_memory.main(flags.split())
    assert "all: 8 sentences, 8 right without, 8 right with" in capsys.readouterr().out
    for name in ("OWN_FACT", "OWN_GAIN", "NOTICED", "NOTICED_PEAK"):
        monkeypatch.setattr(contrast, name, math.inf)
    with pytest.raises(SystemExit, match="turn no sentence"):
        benchmark_memory.main(flags.split())


def test_the_benchmark_scores_without_the_exact_matches(capsys):
    flags = "--source=en --target=de --data=sample --split=train --memory=sample --pairs=2500 --lines=24"
    benchmark_memory.main(["quality", f"--model={MODEL}", *flags.split()])
    report = capsys.readouterr().out
    without, guided = map(float, re.findall(r"BLEU ([\d.]+)", report))
    assert re.search(r"; 1?\d of 24 lines have no exact match", report) and without < guided < 100


def test_generated_near_matches_bring_none_of_their_facts(capsys):
    benchmark_memory.main(["facts", f"--model={MODEL}", "--source=en", "--target=de", "--lines=8"])
    assert capsys.readouterr().out.count(" 0 as in the entry") == 2


def test_a_sentence_with_no_match_is_translated_as_without_a_memory(translator, memory):
    texts = ["A woman sings on a stage.", "Children swim in the lake."]
    assert translator.translate_with_confidence(texts, memory=memory) == translator.translate_with_confidence(
        texts
    )


def test_a_sentence_is_guided_the_same_alone_in_a_batch_and_by_a_changed_model(translator, memory):
    together = translator.translate(NEAR, memory=memory)
    assert [translator.translate([text], memory=memory)[0] for text in NEAR] == together
    with translator.model.model.decoder.layers[0].register_forward_hook(lambda *_: None):
        assert translator.translate(NEAR, memory=memory) == together


@torch.inference_mode()
def test_guided_probabilities_sum_to_one(translator):
    examples = [
        [Example([5, 6, 3], [7, 7, 8, 3], 0.9), Example([5, 3], [7, 3], 0.5)],
        [Example([3], [9, 3], 0.2)],
    ]
    guidance = Guidance(translator.model, examples)
    generator = torch.Generator().manual_seed(0)
    states = torch.randn(7, translator.model.config.d_model, generator=generator)
    plain = translator.model.lm_head(states).log_softmax(-1)
    guided = guidance.adjust(plain.clone(), states, np.full((7, 2), 7), np.array([0, 0, 0, 1, 1, 1, 1]))
    torch.testing.assert_close(guided.exp().sum(-1), torch.ones(7))
    assert set((guided > plain)[3:].nonzero()[:, 1].tolist()) == {9, 3}  # its own example's, and no padding
