import re

import pytest
from huggingface_hub import ModelCard
from markdown_it import MarkdownIt

from vanilla_transformer import Translator
from vanilla_transformer.sharing.card import write_card


def card_for(folder, record):
    write_card(folder, record)
    return ModelCard.load(folder / "README.md")


def test_the_card_states_the_run_and_its_scores_with_signatures(tmp_path, record):
    card = card_for(tmp_path, record)
    assert (card.data.language, card.data.datasets) == (["en", "de"], ["owner/corpus"])
    results = {
        (r.dataset_split, r.metric_name): (r.metric_value, r.metric_args) for r in card.data.eval_results
    }
    assert results["validation", "BLEU"] == (31.23, {"signature": "nrefs:1|tok:13a"})
    assert results["test", "chrF"] == (55.5, {"signature": "nc:6|nw:0"})
    for fact in [record["command"], "29,000", "dropout: 0.25", "2 CPU cores", "9.5 minutes", "| 29.00 |"]:
        assert fact in card.text
    assert "synthetic" not in card.content


@pytest.mark.parametrize("license", [None, "mit"])
def test_the_licence_is_only_what_the_user_stated(tmp_path, record, license):
    card = card_for(tmp_path, record | {"license": license})
    assert card.data.license == license
    assert ("not stated a licence" in card.text) == (license is None)


def test_scores_on_the_sample_are_called_synthetic(tmp_path, record):
    record["data"] |= {"name": "sample", "hub_id": None, "config": None}
    card = card_for(tmp_path, record)
    assert card.data.datasets is None
    assert {result.dataset_name for result in card.data.eval_results} == {"sample (synthetic)"}
    assert re.findall(r"(?m)^\| (\w+) \(synthetic\)", card.text) == ["validation", "test"]


def test_only_a_hub_id_becomes_the_base_model(tmp_path, record, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "runs/first").mkdir(parents=True)
    assert card_for(tmp_path, record | {"from": "owner/model"}).data.base_model == "owner/model"
    assert card_for(tmp_path, record | {"from": "runs/first"}).data.base_model is None


def test_the_curve_is_shown_if_anything_was_logged(tmp_path, record):
    assert "training_curve" not in card_for(tmp_path, record).text
    (tmp_path / "metrics.jsonl").write_text('{"step": 1, "loss": 5}\n{"step": 1, "validation_loss": 6}\n')
    assert "(training_curve.png)" in card_for(tmp_path, record).text
    assert (tmp_path / "training_curve.png").read_bytes().startswith(b"\x89PNG")


def test_the_users_text_stays_text(tmp_path, record):
    odd = "a` <b>|[x](y) {{ 7 * 7 }}\n---\nlicense: mit\n```\n# heading"
    record["data"] |= {"name": odd, "hub_id": None, "source": odd, "target": "no"}
    card = card_for(tmp_path, record | {"command": odd, "settings": {"note": odd}})
    assert (card.data.license, card.data.language) == (None, ["no"])
    assert card.data.eval_results[0].dataset_name == odd
    page = MarkdownIt().render(card.text)
    assert "<b>" not in page and 'href="y"' not in page and page.count("<h1>") == 1
    assert odd in [token.content.strip() for token in MarkdownIt().parse(card.text) if token.type == "fence"]


def test_the_usage_snippet_runs_as_written(save_model, record, tmp_path, capsys):
    folder = save_model().rename(tmp_path / "it's a 'model' ü")
    snippets = re.findall(r"```python\n(.*?)```", card_for(folder, record).text, re.DOTALL)
    exec(snippets[0], {})
    (expected,) = Translator.from_pretrained(folder).translate(["The man sees the ball."])
    assert capsys.readouterr().out == expected + "\n"
