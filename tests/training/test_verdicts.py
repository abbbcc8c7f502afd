"""What a run chooses and says when BLEU is too low to choose by, or its validation set is small."""

import json
import re

import pytest
from datasets import Dataset, DatasetDict
from opus import PAIRS
from runs import quick_train
from transformers import GenerationConfig

from vanilla_transformer import Translator, train
from vanilla_transformer.inference.translator import BareTranslator
from vanilla_transformer.training import selection
from vanilla_transformer.training.monitor import Validator


def splits(train, validation):
    rows = {"train": train, "validation": validation}
    return DatasetDict(
        {name: Dataset.from_list([{"en": a, "de": b} for a, b in x]) for name, x in rows.items()}
    )


def test_chrf_chooses_the_weights_where_bleu_is_noise(tmp_path, monkeypatch):
    losses, real = iter(range(12)), selection.score_as_written
    scores = iter(
        [{"bleu": 0.2, "chrf": 20.0}, {"bleu": 0.7, "chrf": 15.0}]
    )  # the last weights, then the first
    monkeypatch.setattr(Validator, "loss", lambda _: float(next(losses)))
    monkeypatch.setattr(selection, "score_as_written", lambda *given: real(*given) | next(scores))
    assert quick_train(PAIRS[:60], tmp_path).record["saved_step"] == 12


@pytest.mark.parametrize(
    ("settings", "said"),
    [
        ({"learning_rate": 1.0, "steps": 30}, "has learnt nothing.*its learning rate of 1: try about 0.005"),
        ({"steps": 2}, "has learnt nothing.*only 2 updates"),
    ],
)
def test_a_run_that_learnt_nothing_says_so_with_the_likely_cause(tmp_path, caplog, settings, said):
    run = quick_train(splits(PAIRS[:200], PAIRS[200:240]), tmp_path, **settings)
    assert run.record["verdict"] in caplog.text and run.record["verdict"] in (
        tmp_path / "README.md"
    ).read_text("utf-8")
    assert re.search(said, run.record["verdict"])


def test_a_model_that_is_good_only_on_another_subject_says_that_it_is_not_usable(trained, tmp_path):
    assert json.loads((trained / "run.json").read_text())["verdict"] is None
    unlike = [(en, f"{de.split()[1]} " + "Fahrscheinkontrolle Jazzclub " * 2) for en, de in PAIRS[100:130]]
    run = train(
        splits(PAIRS[:40], unlike), tmp_path, from_model=trained, steps=1, anchor=0, learning_rate=1e-4
    )
    assert "not usable on text like its validation sentences" in run.record["verdict"]


def test_the_length_penalty_is_fitted_unless_it_was_chosen(tmp_path, monkeypatch):
    def translate(translator, sources, length_penalty=1.0, **_):
        """The translations are whole at a penalty of 2, and lose words on either side of it."""
        return [" ".join(german[text].split()[: round(9 - 6 * abs(length_penalty - 2))]) for text in sources]

    german, data = dict(PAIRS), splits(PAIRS[:40], PAIRS[40:260])
    monkeypatch.setattr(BareTranslator, "translate_whole", translate)
    for name, chosen, expected in [("fitted", {}, 2.0), ("chosen", {"length_penalty": 1.0}, 1.0)]:
        run = quick_train(data, tmp_path / name, beams=2, steps=1, **chosen)
        assert GenerationConfig.from_pretrained(run.output).length_penalty == expected
        assert (run.scores["validation"]["bleu"] > 80) == (name == "fitted")
    again = train(data, tmp_path / "again", source="en", target="de", settings=tmp_path / "fitted/run.json")
    assert again.record["fitted_length_penalty"] == 2.0


def test_a_lower_length_penalty_is_found_though_the_translations_are_a_little_short(tmp_path, monkeypatch):
    def translate(translator, sources, length_penalty=1.0, **_):
        """All lack their full stop. From a penalty of 1, every tenth has its words in the wrong order."""
        texts = [german[text][:-1].split() for text in sources]
        return [" ".join(x if i % 10 or length_penalty < 1 else x[::-1]) for i, x in enumerate(texts)]

    german = dict(PAIRS)
    monkeypatch.setattr(BareTranslator, "translate_whole", translate)
    run = quick_train(splits(PAIRS[:40], PAIRS[40:260]), tmp_path / "run", beams=2, steps=1)
    assert GenerationConfig.from_pretrained(run.output).length_penalty == 0.5


def test_a_length_penalty_that_makes_translations_run_on_is_not_taken(tmp_path, monkeypatch):
    def translate(translator, sources, length_penalty=1.0, **_):
        """A higher penalty makes the translations whole, and every tenth one loop."""
        if length_penalty == 1:
            return [" ".join(german[text].split()[:3]) for text in sources]
        return [german[text] * (1 if i % 10 else 2) for i, text in enumerate(sources)]

    german = dict(PAIRS)
    monkeypatch.setattr(BareTranslator, "translate_whole", translate)
    run = quick_train(splits(PAIRS[:40], PAIRS[40:260]), tmp_path / "run", beams=2, steps=1)
    assert GenerationConfig.from_pretrained(run.output).length_penalty == 1.0


def test_fine_tuning_says_how_few_sentences_it_was_scored_on_and_whether_the_gain_is_significant(
    trained, tmp_path, caplog
):
    pairs = [(en, de.replace(".", "!")) for en, de in PAIRS[:220]]
    settings = {"from_model": trained, "steps": 15, "learning_rate": 0.005, "anchor": 0, "beams": 1}
    caplog.set_level("INFO")
    run = train(splits(pairs[:200], pairs[200:]), tmp_path, **settings)
    compared = run.translator.evaluate(pairs[200:], baseline=Translator.from_pretrained(trained), beams=1)
    assert run.scores["validation"]["p_value"] == compared["p_value"] < 0.05
    for text in caplog.text, (tmp_path / "README.md").read_text("utf-8"):
        assert (
            "On only 20 validation sentences, the bare model's BLEU is +" in text
            and "That is significant" in text
        )


def test_a_tokenised_corpus_trains_and_its_card_says_what_the_scores_are(tmp_path, caplog):
    quick_train([(en, de.replace(".", " .")) for en, de in PAIRS[:60]], tmp_path, steps=1)
    for text in caplog.text, (tmp_path / "README.md").read_text("utf-8"):
        assert re.search("references (are|is) tokenised", text) and "untokenised" not in text
