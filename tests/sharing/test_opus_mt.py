"""A model goes from OPUS-MT's repository through every command."""

import json
import re
import shlex
from pathlib import Path
from signal import SIGTERM, raise_signal

import pytest
import torch
from datasets import Dataset, DatasetDict
from opus import PAIRS, save_opus, stock_marian
from sharing.stand_in_hub import Repository
from transformers import MarianTokenizer

from vanilla_transformer import Translator, train
from vanilla_transformer.cli import main
from vanilla_transformer.errors import Interrupted
from vanilla_transformer.inference.loading import load_model
from vanilla_transformer.sharing.export import export

OPUS = "Helsinki-NLP/opus-mt-en-de"
CARD = "---\nlicense: cc-by-4.0\n---\n# opus-mt-en-de\n\n- **Developed by:** A research group\n"
SOURCES, TARGETS = ([pair[side] for pair in PAIRS[:4]] for side in (0, 1))


def test_the_manuals_commands(hub, tmp_path, monkeypatch, capsys):
    pytest.importorskip("ctranslate2")
    pytest.importorskip("onnxruntime")
    files = {file.name: file.read_bytes() for file in save_opus(tmp_path / "opus", pickled=True).iterdir()}
    hub.repos[OPUS] = Repository(files=files | {"README.md": CARD.encode()})
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("uvicorn.Server.run", lambda server, sockets: None)
    for side, language in enumerate(["en", "de"]):
        for split, pairs in {"train": PAIRS[:60], "val": PAIRS[60:64]}.items():
            Path("corpus").mkdir(exist_ok=True)
            Path(f"corpus/{split}.{language}").write_text("\n".join(x[side] for x in pairs), "utf-8")
    page = (Path(__file__).parents[2] / "docs/fine-tuning.md").read_text("utf-8")
    manual = page.partition("## OPUS-MT")[2]
    extra = {"train": ["--steps", "4"], "serve": ["--port", "0"]}
    commands = re.findall(r"(?m)^vanilla-transformer (.*)", manual) + [
        "push --model runs/ours --repo user/ours",
        "export --model runs/ours --to ctranslate2 --quantization int8 --output ours-ct2",
        "serve --model ours-ct2",
        "export --model runs/ours --to onnx --output ours-web",
        f"explain --model {OPUS} --revision {hub.repos[OPUS].sha} --output page.html 'The man'",
        f"evaluate --model {OPUS} --data corpus",
        "export --model user/ours --to marian --output marian",
        "export --model user/ours --to ctranslate2 --lexicon corpus --output lexicon",
        *(f"push --model {name} --repo user/{name}" for name in ("marian", "lexicon", "ours-web")),
        "translate --model user/lexicon 'The man'",
    ]
    for argv in map(shlex.split, commands):
        assert main(argv + extra.get(argv[0], [])) == 0, capsys.readouterr().err

    assert {"onnx/encoder_model.onnx", "tokenizer.json", "README.md"} < hub.repos[
        "user/ours-web"
    ].files.keys()
    assert main(["translate", "--model", "user/ours-web", "The man"]) == 1
    assert "is an ONNX export" in capsys.readouterr().err
    ours = Translator.from_pretrained("runs/ours", device="cpu")
    scores = ours.score(SOURCES, TARGETS)
    for name in ("user/ours", "user/marian", "user/lexicon"):
        card = hub.repos[name].files["README.md"].decode()
        assert "license: cc-by-4.0" in card and "A research group" in card
        assert f"base_model: {OPUS if name == 'user/ours' else 'user/ours'}" in card
        tolerance = 0.1 if name == "user/lexicon" else 1e-5  # its banned tokens get no probability
        assert Translator.from_pretrained(name).score(SOURCES, TARGETS) == pytest.approx(
            scores, abs=tolerance
        )
    batch = MarianTokenizer.from_pretrained("marian")(SOURCES[0], text_target=TARGETS[0], return_tensors="pt")
    assert -stock_marian("marian")(**batch).loss.item() == pytest.approx(scores[0], abs=1e-5)


def test_fine_tuning_starts_from_marians_own_loss_and_resumes(tmp_path):
    folder = save_opus(tmp_path / "opus", ("en", "gmw"), ["deu", "nld"], end=57)
    data = {"train": PAIRS[:60], "validation": PAIRS[100:104]}
    data = DatasetDict({k: Dataset.from_list([{"en": a, "de": b} for a, b in x]) for k, x in data.items()})
    settings = {"from_model": folder, "source": "en", "target": "de", "steps": 4, "learning_rate": 1e-9}
    with pytest.raises(Interrupted):
        train(data, tmp_path / "run", on_validation=lambda row: raise_signal(SIGTERM), **settings)
    unfinished = Translator.from_pretrained(tmp_path / "run")
    run, parent = train(data, tmp_path / "run", **settings), Translator.from_pretrained(folder)
    for target in ("de", "nl"):
        wanted = pytest.approx(parent.score(SOURCES, TARGETS, target=target), abs=1e-4)
        assert [x.score(SOURCES, TARGETS, target=target) for x in (run.translator, unfinished)] == [
            wanted
        ] * 2

    tokenizer, pairs = MarianTokenizer.from_pretrained(folder), data["validation"][:]
    sources = [f">>deu<< {text}" for text in pairs["en"]]
    batch = tokenizer(sources, text_target=pairs["de"], padding=True, return_tensors="pt")
    batch.labels[batch.labels == tokenizer.pad_token_id] = -100
    rows = map(json.loads, (run.output / "metrics.jsonl").read_text().splitlines())
    loss = next(row["validation_loss"] for row in rows if "validation_loss" in row)
    with torch.no_grad():
        assert loss == pytest.approx(stock_marian(folder)(**batch).loss.item(), abs=1e-4)


def test_an_added_special_token_stays_special_in_a_marian_export(tmp_path):
    model, tokenizer = load_model(save_opus(tmp_path / "opus"))
    tokenizer.add_special_tokens({"additional_special_tokens": ["<sep>"]})
    model.resize_token_embeddings(len(tokenizer))
    for part in model, tokenizer:
        part.save_pretrained(tmp_path / "model")
    export(tmp_path / "model", "marian", tmp_path / "export")
    stock = MarianTokenizer.from_pretrained(tmp_path / "export")
    assert stock.decode(stock("man <sep> man").input_ids, skip_special_tokens=True) == "man man"
