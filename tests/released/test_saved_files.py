"""What released versions saved still opens. Never regenerate these folders.

`7e30015` is what that release wrote for `FLAGS`, less the card and the copies of its code; the unfinished run
was stopped at update 7. `ad02aac` is the same with `--both-directions`, and `ad02aac/monolingual` with
`--monolingual`. `ea17a8c` is the same with a licence, and its `tuned` runs are `TUNING`. `dc335c4` is the
same again, with an export of `tuned`, a run of the subclass in `leaky.py`, and a converted Marian model.
`earliest` is older than all of them, and lacks some of today's settings.
"""

import importlib
import json
import shutil
from pathlib import Path
from random import Random

import pytest
import torch
from runs import command, contents, metric, record, weights
from transformers import AutoModelForSeq2SeqLM

from vanilla_transformer import Translator
from vanilla_transformer.cli import main
from vanilla_transformer.errors import UserError

FLAGS = (
    "train --data corpus --source en --target de --preset small --d-model 8 --d-ff 8 --encoder-layers 1 "
    "--decoder-layers 1 --num-heads 2 --vocab-size 300 --beams 2 --device cpu --batch-tokens 256 --steps 12 "
    "--shortlist 0.5 --save-every 100"
)
TUNING = (
    "train --data corpus --source en --target de --from {}/finished --device cpu --steps 12 --anchor 1 "
    "--save-every 100"
)
FINISHED, UNFINISHED = Path("7e30015/finished"), Path("7e30015/unfinished")
PAIR = ["The man sees the ball."], ["Der Mann sieht den Ball."]


@pytest.fixture(autouse=True)
def in_a_copy(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(Path(__file__).parent, tmp_path / "released"))


@pytest.fixture(autouse=True)
def varied_as_then(monkeypatch):
    """These releases drew all of an update's changes from one generator. Now each pair has its own."""
    generators = {}

    def generator(seed):
        update = " ".join(str(seed).split()[:2])
        if update == str(seed):
            generators[update] = Random(seed)
        return generators[update]

    monkeypatch.setattr("vanilla_transformer.data.augmentation.Random", generator)


def test_the_model_and_tokenizer_give_what_they_gave_then(caplog):
    translator = Translator.from_pretrained(FINISHED, device="cpu")
    assert translator.tokenizer("The man sees the ball.").input_ids[:6] == [260, 267, 291, 260, 279, 268]
    score = translator.score(["The man sees the ball."], ["Der Mann sieht den Ball."])
    assert score == pytest.approx([-5.504508], abs=1e-5) and not caplog.text
    assert not any(AutoModelForSeq2SeqLM.from_pretrained(FINISHED, output_loading_info=True)[1].values())


def test_a_finished_run_is_recognised_repeated_and_fine_tuned(capsys):
    before = contents(FINISHED)
    assert main([*FLAGS.split(), "--output", str(FINISHED)]) == 0
    assert contents(FINISHED) == before and "chrF 1.29" in capsys.readouterr().out
    data = [*FLAGS.split()[:7], "--device", "cpu"]
    assert main([*data, "--settings", str(FINISHED / "run.json"), "--output", "again"]) == 0
    torch.testing.assert_close(weights(Path("again")), weights(FINISHED), atol=1e-4, rtol=0)
    assert main([*data, "--from", str(FINISHED), "--steps", "1", "--output", "tuned"]) == 0
    assert metric(Path("tuned"), "validation_loss")[1] == pytest.approx(5.489, abs=0.05)


def test_an_unfinished_run_opens_and_resumes_to_that_releases_weights(capsys):
    assert main(["evaluate", "--model", str(UNFINISHED), "--data", "corpus", "--json"]) == 0
    printed = capsys.readouterr()
    assert json.loads(printed.out)["sentences"] == 7 and "checkpoint at update 7" in printed.err
    assert main([*FLAGS.split(), "--output", str(UNFINISHED)]) == 0
    torch.testing.assert_close(weights(UNFINISHED), weights(FINISHED), atol=1e-4, rtol=0)
    assert record(UNFINISHED)["steps"] == 12


def test_a_model_a_checkpoint_and_an_export_with_two_directions_open_as_they_were(caplog):
    pair, direction = (["The man sees the ball."], ["Der Mann sieht den Ball."]), {"target": "de"}
    for name, score in {"finished": -5.106145, "ctranslate2": -5.089074, "monolingual": -5.038688}.items():
        translator = Translator.from_pretrained(f"ad02aac/{name}", device="cpu")
        assert translator.score(*pair, **direction) == pytest.approx([score], abs=1e-4)
    assert not caplog.text
    assert main([*FLAGS.split(), "--both-directions", "--output", "ad02aac/unfinished"]) == 0
    resumed, finished = (weights(Path("ad02aac", name)) for name in ("unfinished", "finished"))
    torch.testing.assert_close(resumed, finished, atol=1e-4, rtol=0)


def test_what_release_0_3_saved_opens_as_it_was(caplog):
    pair = ["The man sees the ball."], ["Der Mann sieht den Ball."]
    for name, score in {"finished": -4.806654, "ctranslate2": -4.798916, "tuned": -4.538282}.items():
        translator = Translator.from_pretrained(f"ea17a8c/{name}", device="cpu")
        assert translator.score(*pair) == pytest.approx([score], abs=1e-4)
    assert not caplog.text
    remembered = translator.translate(pair[0], memory="ea17a8c/corrections.jsonl")
    assert remembered == ["Der Herr erblickt den Ball."]


@pytest.mark.parametrize("release", ["ea17a8c", "dc335c4"])
def test_a_new_run_and_a_fine_tuning_run_resume_as_they_would_have(release):
    assert main([*FLAGS.split(), "--license", "cc-by-4.0", "--output", f"{release}/unfinished"]) == 0
    resumed, finished = (weights(Path(release, name)) for name in ("unfinished", "finished"))
    torch.testing.assert_close(resumed, finished, atol=1e-4, rtol=0)
    assert main([*TUNING.format(release).split(), "--output", f"{release}/tuned-unfinished"]) == 0
    resumed, finished = (Path(release, name) for name in ("tuned-unfinished", "tuned"))
    assert metric(resumed, "validation_loss") == pytest.approx(metric(finished, "validation_loss"), abs=1e-4)
    assert record(resumed)["lineage"] == record(finished)["lineage"]


def test_what_release_0_4_saved_opens_as_it_was_with_its_lineage(caplog):
    scores = {"finished": -4.806654, "tuned": -4.738902, "ctranslate2": -4.731311, "opus": -5.447033}
    for name, score in scores.items():
        translator = Translator.from_pretrained(f"dc335c4/{name}", device="cpu")
        assert translator.score(*PAIR) == pytest.approx([score], abs=1e-4)
    assert not caplog.text
    for name, terms in {"tuned": "Ask Ann first.", "opus": "A research group"}.items():
        AutoModelForSeq2SeqLM.from_pretrained(f"dc335c4/{name}").save_pretrained(name)
        notice = Path(name, "NOTICE.md").read_text("utf-8")
        assert terms in notice and "cc-by-4.0" in notice


def test_a_subclass_that_release_0_4_saved_opens_only_as_that_class(monkeypatch, caplog):
    with pytest.raises(UserError, match="saved by the class Leaky"):
        Translator.from_pretrained("dc335c4/subclass")
    monkeypatch.syspath_prepend("dc335c4/subclass")
    leaky = importlib.import_module("leaky")
    translator = Translator.from_pretrained("dc335c4/subclass", device="cpu")
    assert type(translator.model) is leaky.Leaky and not caplog.text
    assert translator.score(*PAIR) == pytest.approx([-4.763893], abs=1e-4)
    monkeypatch.setattr(leaky.LeakyFeedForward, "forward", lambda self, x: x)
    Translator.from_pretrained("dc335c4/subclass", device="cpu")
    assert "saved with other code than now runs it: LeakyFeedForward" in caplog.text


def test_a_checkpoint_from_before_some_settings_existed_resumes():
    flags = "--dropout 0.3 --consistency 1 --save-every 3 --average 3 --average-spacing 0.2 --shortlist 0"
    assert main(command("corpus", "earliest/run", flags)) == 0
    assert metric(Path("earliest/run"), "validation_loss")[12] == pytest.approx(6.483, abs=0.01)


@pytest.mark.parametrize(
    ("module", "names"),
    [
        ("cli", "main"),
        ("data.corpus", "load_corpus"),
        ("errors", "UserError"),
        ("explain", "explain Trace"),
        ("inference.loading", "load_model"),
        ("inference.metrics", "TranslationMetric bleu_metrics score"),
        ("layers", "EncoderLayer DecoderLayer AddAndNorm scaled_dot_product_attention MultiHeadAttention"),
        ("layers", "FeedForward PositionalEncoding Sinusoids Dropout"),
        ("word_vectors", "load_word_vectors"),
    ],
)
def test_what_the_released_docs_and_examples_import_is_still_there(module, names):
    found = importlib.import_module(f"vanilla_transformer.{module}")
    assert all(callable(getattr(found, name)) for name in names.split())


def test_a_released_ctranslate2_export_translates_as_its_model_does(caplog):
    pytest.importorskip("ctranslate2")
    folder, texts = Path(__file__).with_name("7e30015"), ["The man sees the ball.", "A ball."]
    model, export = (Translator.from_pretrained(folder / name) for name in ("finished", "ctranslate2"))
    assert export.translate(texts, beams=1) == model.translate(texts, beams=1)
    assert "does not record its languages" in caplog.text
