import re
import shlex
from pathlib import Path

import pytest
from huggingface_hub import ModelCard
from markdown_it import MarkdownIt
from sharing.stand_in_hub import Repository

from vanilla_transformer import Translator
from vanilla_transformer.inference.provenance import lineage
from vanilla_transformer.sharing.card import LocalPaths, write_card

SORBIAN = Path(__file__).parents[2] / "model_cards/sorbian"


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


@pytest.mark.parametrize(
    "path",
    ["/home/ann/secret/corpus", "secret/corpus", "../secret/corpus/", "~ann/it's a secret/corpus"]
    + [r"C:\Users\ann\secret\corpus", r"\\secret-host\ann\corpus", "/Volumes/secret disk/ü/corpus"],
)
def test_no_local_path_is_on_the_card(tmp_path, record, path):
    record["data"] |= {"name": path, "hub_id": None}
    record["data"]["monolingual"] = [{"name": f"{path}/text.de", "language": "de", "lines": 1}]
    shell = shlex.join(["vanilla-transformer", "train", "--data", path, f"--settings={path}/recipe.toml"])
    for command in (shell, f"train({path!r}, {path + '/out'!r}, source='en')"):
        card = card_for(tmp_path, record | {"command": command, "from": path + "/a/b", "back_translated": 1})
        assert not re.search(rf"secret|\bann\b|{re.escape(str(tmp_path.parent))}", card.content)
        assert "Corpus: `corpus`" in card.text and "`text.de`" in card.text


def test_a_path_that_no_record_lists_is_shortened_on_any_machine():
    shorten = LocalPaths({}).shorten
    for path in [
        "/nfs/ann/x/a.tsv",
        "ann@host:/home/ann/a.tsv",
        "/home/ann lee/big client/a.tsv",
        "~/x/a.tsv",
    ]:
        assert shorten({path: [f"See {path}, too"]}) == {"a.tsv": ["See a.tsv, too"]}
    kept = "https://a.org:80/home/b/c [a](/docs/b/c) /api/b/c /dev/null </s> and/or 1/2/3 nrefs:1|tok:13a"
    assert shorten(kept) == kept


def test_a_home_folder_does_not_name_its_user(tmp_path, record):
    record["data"] |= {"name": "/home/annabel/", "hub_id": None}
    assert "annabel" not in card_for(tmp_path, record).content


def test_the_sides_of_a_corpus_are_not_languages(tmp_path, record):
    record["data"] |= {"source": "src", "target": "tgt"}
    assert "language" not in card_for(tmp_path, record).data.to_dict()


def test_terms_and_credit_pass_through_generations(tmp_path, record):
    parent = SORBIAN
    for name, license in [("child", "mit"), ("grandchild", None), ("great", None)]:
        (folder := tmp_path / name).mkdir()
        card = card_for(
            folder, record | {"from": str(parent), "lineage": lineage(parent), "license": license}
        )
        assert card.data.base_model == parent.name and card.data.license == "mit"
        assert "not stated a licence" not in card.text
        assert card.text.count("**for research only**") == card.text.count("Fraser 2020") == 1
        parent = folder
    with (parent / "README.md").open("a") as file:
        file.write("\n## Notes\n\nIt is fast.\n\nNot for commercial use.\n\n## Citation\n\n```\n# Ann\n```\n")
    found = lineage(parent)
    assert [each["name"] for each in found] == ["great", "grandchild", "child", "sorbian"]
    assert [each["terms"] for each in found[:3]] == ["Not for commercial use.\n```\n# Ann\n```", None, None]
    assert found[1]["datasets"] == ["owner/corpus"]


def test_a_card_that_names_only_its_parent_is_followed(hub, tmp_path, record):
    hub.repos["lab/first"] = Repository(
        files={"README.md": b"---\nlicense: cc-by-4.0\nbase_model: a/gone\n---\n"}
    )
    hub.repos["lab/second"] = Repository(files={"README.md": b"---\r\nbase_model: [lab/first]\r\n---\r\nHi"})
    card = card_for(tmp_path, record | {"from": "lab/second"})
    assert (card.data.base_model, card.data.license) == ("lab/second", "cc-by-4.0")
    assert [each["hub_id"] for each in card.data.lineage] == ["lab/second", "lab/first", "a/gone"]


def test_the_parents_scores_stand_beside_the_childs(tmp_path, record):
    before = {"validation": {"bleu": 12.3, "chrf": 45.6}}
    text = card_for(tmp_path, record | {"parent_scores": before, "kept_parent": True}).text
    assert "| validation | 1,014 | 31.23 | 55.50 | 12.30 | 45.60 |\n| test |" in text
    assert "the parent's weights" in text
    assert "25% of the way" in card_for(tmp_path, record | {"kept_change": 0.25}).text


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


def test_the_usage_snippet_runs_as_written(save_model, record, tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    folder = save_model().rename(tmp_path / "it's a 'model' ü")
    snippets = re.findall(r"```python\n(.*?)```", card_for(folder, record).text, re.DOTALL)
    exec(snippets[0], {})
    (expected,) = Translator.from_pretrained(folder).translate(["The man sees the ball."])
    assert capsys.readouterr().out == expected + "\n"
