import re
import shutil
from pathlib import Path

import pytest
from runs import write_corpus
from transformers import AutoModelForSeq2SeqLM, AutoTokenizer

from vanilla_transformer import Translator
from vanilla_transformer.cli import main

SENTENCES = [
    "The man sees the ball.",
    "The old woman has bought the red lamp.",
    "The children can find the key.",
]


def train_and_push(output, repo, *options):
    run = ["train", "--data", "sample", "--preset", "tiny", "--steps", "2", "--output", str(output)]
    return main([*run, "--push-to-hub", repo, *options])


def test_a_pushed_model_translates_with_a_bare_generate(hub, trained, capsys):
    assert main(["push", "--model", str(trained), "--repo", "user/name"]) == 0
    assert capsys.readouterr().out == f"{hub.url}/user/name\n"
    assert not hub.repos["user/name"].private
    tokenizer = AutoTokenizer.from_pretrained("user/name")
    model = AutoModelForSeq2SeqLM.from_pretrained("user/name")
    output = model.generate(**tokenizer(SENTENCES, padding=True, return_tensors="pt"))
    expected = Translator.from_pretrained(trained).translate(SENTENCES)
    assert tokenizer.decode(output, skip_special_tokens=True) == expected


def test_a_refused_repository_stops_training_before_it_starts(hub, tmp_path, capsys):
    assert train_and_push(tmp_path / "run", "other/name") != 0
    assert "No rights" in capsys.readouterr().err
    assert not (tmp_path / "run").exists()


def test_a_failed_upload_loses_nothing_and_the_same_command_retries_it(hub, tmp_path, capsys):
    arguments = (tmp_path / "run", "user/name", "--private", "--license", "mit")
    weights = tmp_path / "run/model.safetensors"
    hub.refuse_commits = True
    assert train_and_push(*arguments) != 0
    assert "Storage is full" in capsys.readouterr().err
    written = weights.stat().st_mtime_ns
    hub.refuse_commits = False
    assert train_and_push(*arguments) == 0
    repo = hub.repos["user/name"]
    assert weights.stat().st_mtime_ns == written
    assert repo.private and repo.files["model.safetensors"] == weights.read_bytes()
    assert b"license: mit" in repo.files["README.md"]


@pytest.mark.parametrize(
    ("to", "output", "options"),
    [
        ("marian", "en-de-marian", []),
        ("ctranslate2", "en-de-ct2", ["--quantization", "int8", "--lexicon", "sample"]),
    ],
)
def test_the_manuals_snippet_translates_with_an_export(
    trained, tmp_path, monkeypatch, capsys, to, output, options
):
    if to == "ctranslate2":
        pytest.importorskip(to)
    monkeypatch.chdir(tmp_path)
    assert main(["export", "--model", str(trained), "--to", to, "--output", output, *options]) == 0
    manual = (Path(__file__).parents[2] / "docs/sharing.md").read_text(encoding="utf-8")
    (snippet,) = [code for code in re.findall(r"```python\n(.*?)```", manual, re.DOTALL) if output in code]
    capsys.readouterr()
    exec(snippet, {})
    beams = 1 if to == "ctranslate2" else None
    expected = Translator.from_pretrained(trained).translate(SENTENCES[:1], beams=beams)
    assert capsys.readouterr().out.splitlines() == expected


def test_int8_shrinks_the_weights(trained, tmp_path):
    pytest.importorskip("ctranslate2")
    for name, quantization in [("float32", []), ("int8", ["--quantization", "int8"])]:
        options = ["--to", "ctranslate2", "--output", str(tmp_path / name), *quantization]
        assert main(["export", "--model", str(trained), *options]) == 0
    full, small = ((tmp_path / name / "model.bin").stat().st_size for name in ("float32", "int8"))
    assert small < 0.7 * full


def test_fine_tuning_from_private_folders_publishes_terms_and_no_path(hub, tmp_path, trained):
    private = tmp_path / "secret place"
    parent = shutil.copytree(trained, private / "parent")
    with (parent / "README.md").open("a") as card:
        card.write("\n## Terms\n\nAsk Ann first.\n")
    write_corpus(private / "corpus")
    (private / "recipe.toml").write_text("steps = 1\nbeams = 1")
    paths = {"--from": "parent", "--data": "corpus", "--settings": "recipe.toml", "--output": "run"}
    flags = [f"{flag}={private / name}" for flag, name in paths.items()]
    assert main(["train", *flags, "--push-to-hub", "user/name"]) == 0
    assert main(["export", "--model", str(private / "run"), "--to=marian", f"--output={private}/out"]) == 0
    assert main(["push", "--model", str(private / "out"), "--repo", "user/export"]) == 0
    for repo in hub.repos.values():
        assert [name for name, data in repo.files.items() if b"secret" in data or b"pytest" in data] == []
        assert b"Ask Ann first." in repo.files["README.md"]
