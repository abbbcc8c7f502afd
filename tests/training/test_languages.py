"""Several directions, transfer to a new language, and cleaning, in real runs."""

import json
import re

import ctranslate2
import pytest
import torch
from runs import command, quick_train, record, write_corpus
from transformers import AutoTokenizer, MarianMTModel

from vanilla_transformer import Translator
from vanilla_transformer.cli import main
from vanilla_transformer.data.corpus import load_corpus
from vanilla_transformer.data.sample import sample_splits
from vanilla_transformer.errors import UserError
from vanilla_transformer.inference.evaluation import languages_to_score, load_test_set
from vanilla_transformer.sharing.export import export

CYRILLIC = str.maketrans("abcdefghijklmnopqrstuvwxyz", "абцдефгхийклмнопщрстувшжыз")
NUMBERS = {
    "en": ["one", "two", "three", "four"],
    "de": ["eins", "zwei", "drei", "vier"],
    "fr": ["un", "deux", "trois", "quatre"],
}


def spell(number, language):
    return " ".join(NUMBERS[language][number // 4**place % 4] for place in range(3))


@pytest.fixture(scope="module")
def trilingual(tmp_path_factory):
    """A model that has learnt to count in three languages, from and to English."""
    folder = tmp_path_factory.mktemp("trilingual")
    for split, numbers in {"train": [n for n in range(64) if n % 13], "val": range(0, 64, 13)}.items():
        for language in NUMBERS:
            (folder / f"{split}.{language}").write_text("".join(spell(n, language) + "\n" for n in numbers))
    settings = {"d_model": 32, "steps": 150, "batch_tokens": 256, "dropout": 0.0, "learning_rate": 0.02}
    return folder, quick_train(folder, folder / "run", target="de,fr", both_directions=True, **settings)


def test_one_model_learns_every_direction_and_scores_each(trilingual):
    data, run = trilingual
    scores = run.scores["validation"]
    assert list(scores["directions"]) == ["en-de", "en-fr", "de-en", "fr-en"]
    assert scores["chrf"] == pytest.approx(sum(each["chrf"] for each in scores["directions"].values()) / 4)
    translator = Translator.from_pretrained(run.output)
    for source, target in translator.directions:
        assert translator.translate([spell(27, source)], source=source, target=target) == [spell(27, target)]
        scored = translator.evaluate(data, source=source, target=target)
        assert scored["chrf"] == pytest.approx(scores["directions"][f"{source}-{target}"]["chrf"])
    assert run.record["data"]["pairs"] == 4 * 59 == sum(p["pairs"] for p in run.record["data"]["corpora"])


def test_the_commands_choose_a_direction_or_list_them(trilingual, tmp_path, capsys):
    model = ["--model", str(trilingual[1].output)]
    for name, more in {"translate": [], "explain": ["--output", str(tmp_path / "page.html")]}.items():
        assert main([name, *model, spell(27, "en"), "--target", "fr", *more]) == 0
        assert capsys.readouterr().out == spell(27, "fr") + "\n"
        for choice in ([], ["--target", "en"], ["--source", "de", "--target", "fr"]):
            assert main([name, *model, "one", *choice, *more]) == 1
            assert "en to de, en to fr, de to en, fr to en" in capsys.readouterr().err


def test_the_cards_snippets_and_the_exports_follow_the_tag(trilingual, tmp_path, capsys, monkeypatch):
    run = trilingual[1]
    monkeypatch.chdir(run.output.parent)  # the card names no path
    card = (run.output / "README.md").read_text("utf-8").replace("The man sees the ball.", spell(27, "en"))
    for snippet in re.findall(r"```python\n(from .*?)```", card, re.DOTALL):
        exec(snippet.replace(", trust_remote_code=True", ""))
    assert capsys.readouterr().out.splitlines() == [spell(27, "de")] * 2

    for to in ("marian", "ctranslate2"):
        export(run.output, to, tmp_path / to)
    tokenizer, text = AutoTokenizer.from_pretrained(tmp_path / "marian"), f">>fr<< {spell(27, 'en')}"
    ids = MarianMTModel.from_pretrained(tmp_path / "marian").generate(**tokenizer(text, return_tensors="pt"))
    assert tokenizer.decode(ids[0], skip_special_tokens=True) == spell(27, "fr")
    engine = ctranslate2.Translator(str(tmp_path / "ctranslate2"), intra_threads=torch.get_num_threads())
    (result,) = engine.translate_batch([tokenizer.convert_ids_to_tokens(tokenizer.encode(text))])
    assert "".join(result.hypotheses[0]).strip() == spell(27, "fr")


def test_evaluating_backwards_finds_the_pairs_that_were_held_out(tmp_path, caplog):
    rows = "".join(f"{en}\t{de}\n" for en, de in sample_splits()["train"][:100])
    named, unnamed = tmp_path / "named.tsv", tmp_path / "unnamed.tsv"
    named.write_text("en\tde\n" + rows, "utf-8")
    unnamed.write_text(rows, "utf-8")
    run = quick_train(named, tmp_path / "run", both_directions=True, steps=1)
    languages = languages_to_score(run.translator.model.config, "de", None)
    held_out = load_corpus(named, "en", "de").training_splits()[1]
    assert load_test_set(named, None, **languages).sources == held_out["target"]
    assert "does not name" not in caplog.text and "too high" not in caplog.text
    load_test_set([named, unnamed], None, **languages)
    assert "unnamed.tsv does not name its languages" in caplog.text and "too high" in caplog.text
    with pytest.raises(UserError, match="part of a model"):
        run.translator.evaluate(named, source="de", output=run.output / "config.json")


def test_fine_tuning_keeps_the_directions_and_prefers_those_that_it_trains(trilingual, tmp_path):
    data, parent = trilingual
    keywords = {"from_model": parent.output, "d_model": 32, "steps": 1, "source": None}
    same = quick_train(data, tmp_path / "same", target=None, **keywords).translator
    assert same.directions == parent.translator.directions
    assert same.tokenizer.get_vocab() == parent.translator.tokenizer.get_vocab()
    again = quick_train(data, tmp_path / "same", target=None, **keywords).translator
    assert again.directions == same.directions
    one = quick_train(data, tmp_path / "one", target="fr", **keywords | {"source": "en"}).translator
    assert one.directions[0] == ("en", "fr") and sorted(one.directions) == sorted(same.directions)
    assert one.translate([spell(27, "en")]) == [spell(27, "fr")]  # it needs no `target`


@pytest.mark.parametrize("kind", ["bpe", "byte-bpe", "word"])
def test_a_new_language_gets_tokens_and_what_was_learnt_stays(corpus, tmp_path, kind):
    parent = quick_train(corpus, tmp_path / "parent", tokenizer=kind, steps=2).translator
    pairs = [(en, de.lower().translate(CYRILLIC)) for en, de in sample_splits()["train"][:60]]
    frozen = {"steps": 1, "learning_rate": 1e-20, "both_directions": True}
    quick_train(pairs, tmp_path / "child", target="ru", from_model=tmp_path / "parent", **frozen)
    child = Translator.from_pretrained(tmp_path / "child")

    old, new = parent.tokenizer, child.tokenizer
    assert old.get_vocab().items() < new.get_vocab().items() and len(new) == child.model.config.vocab_size
    english, russian = pairs[0]
    assert new.encode(english) == old.encode(english)
    assert new.decode(new.encode(russian), skip_special_tokens=True) == russian
    assert len(new.encode(russian)) <= 2 * len(russian.split()) + 2
    for name, weight in parent.model.state_dict().items():
        torch.testing.assert_close(child.model.state_dict()[name][: len(weight)], weight)
    table = child.model.get_input_embeddings().weight
    assert table is child.model.lm_head.weight and table.isfinite().all()


def test_cleaning_lists_what_it_dropped(tmp_path, capsys):
    corpus = write_corpus(tmp_path / "corpus")
    for language in ("en", "de"):
        with (corpus / f"train.{language}").open("a", encoding="utf-8") as file:
            file.write("This line was never translated at all.\n")
    assert main(command(corpus, tmp_path / "run", "--clean", "--steps 1")) == 0
    dropped = (tmp_path / "run" / "dropped.jsonl").read_text("utf-8")
    assert "This line was never translated at all." in [json.loads(x)["source"] for x in dropped.splitlines()]
    assert record(tmp_path / "run")["data"]["pairs"] == 61 - dropped.count("\n")

    data = ["data", "--data", str(corpus), "--source", "en", "--target", "de", "--clean"]
    capsys.readouterr()
    assert main([*data, "--dropped"]) == 0 and capsys.readouterr().out == dropped
    assert main([*data, "--jsonl"]) == 0 and capsys.readouterr().out.count("\n") == 61 - dropped.count("\n")
    assert main(command(corpus, tmp_path / "run", "", "--steps 1")) == 1
    assert "--clean was True" in capsys.readouterr().err
