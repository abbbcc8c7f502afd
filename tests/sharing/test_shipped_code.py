import ast
import json
import subprocess
import sys
from pathlib import Path

import pytest
import torch
import update_model_cards
from huggingface_hub import ModelCard
from opus import save_opus
from transformers import AutoModel, AutoModelForSeq2SeqLM, AutoTokenizer

import vanilla_transformer as vt
from vanilla_transformer.errors import UserError
from vanilla_transformer.inference.loading import load_model
from vanilla_transformer.sharing.card import write_card
from vanilla_transformer.sharing.hub import push


def auto_map(folder):
    return json.loads((folder / "config.json").read_text())["auto_map"]


def test_someone_without_the_package_translates_fine_tunes_and_shares_again(
    hub, save_model, record, tmp_path
):
    folder = save_model()
    write_card(folder, record | {"license": "mit"})
    with (folder / "README.md").open("a") as card:
        card.write("\n## Notes\n\nBob is away.\n\n## Terms\n\nAsk Ann first.\n")
    push(folder, "user/first", private=False)
    opus = load_model(save_opus(tmp_path / "marian"))
    for part in opus:
        part.save_pretrained(tmp_path / "opus")
    (tmp_path / "opus.json").write_text(json.dumps(dict(opus[1]("The man", text_target="Der Mann"))))
    script = Path(__file__).with_name("without_package.py")
    run = subprocess.run([sys.executable, "-X", "utf8", script], cwd=tmp_path, capture_output=True)
    assert run.returncode == 0, run.stderr.decode()

    model, tokenizer = AutoModelForSeq2SeqLM.from_pretrained(folder), AutoTokenizer.from_pretrained(folder)
    output = model.generate(**tokenizer("The man sees the ball.", return_tensors="pt"))
    assert run.stdout.decode() == tokenizer.decode(output[0], skip_special_tokens=True) + "\n"
    tuned = vt.Translator.from_pretrained("user/second", device="cpu").model
    assert not torch.equal(tuned.lm_head.weight, model.lm_head.weight)
    second, first = tuned.lineage
    assert (second["hub_id"], first["hub_id"]) == ("user/second", "user/first")
    assert (first["license"], first["terms"], first["datasets"]) == (
        "mit",
        "Ask Ann first.",
        ["owner/corpus"],
    )
    assert b"Ask Ann first." in hub.repos["user/second"].files["NOTICE.md"]
    card = ModelCard(hub.repos["user/second"].files["README.md"].decode())
    assert card.data.license == "mit" and card.text.count("Ask Ann first.") == 1
    assert card.data.base_model == "user/first"
    assert not any(b"Bob is away." in content for content in hub.repos["user/second"].files.values())
    for name, cause in {
        "edited-again": "edited model files",
        "swapped": "Mine",
        "patched": "FeedForward",
    }.items():
        with pytest.raises(ValueError, match=f"changed code .*{cause}"):
            AutoModelForSeq2SeqLM.from_pretrained(tmp_path / name)
    assert load_model(tmp_path / "opus-again")[1].kind == "sentencepiece"


def test_there_are_at_most_1200_lines_to_read_before_trusting_a_model(save_model):
    files = [file.read_text("utf-8") for file in save_model().glob("*.py")]
    assert sum(text.count("\n") for text in files) <= 1200
    assert not any("SentencePieceProcessor" in text for text in files)


def test_shipped_files_import_only_what_transformers_brings(save_model):
    folder = save_model()
    allowed = {
        "torch",
        "transformers",
        "tokenizers",
        "huggingface_hub",
        "numpy",
        *sys.stdlib_module_names,
    }
    assert (folder / "layers.py").is_file()
    for node in (node for file in folder.glob("*.py") for node in ast.walk(ast.parse(file.read_bytes()))):
        if isinstance(node, ast.Import):
            assert {alias.name.split(".")[0] for alias in node.names} <= allowed
        elif isinstance(node, ast.ImportFrom) and node.level:
            assert node.level == 1 and (folder / f"{node.module}.py").is_file()
        elif isinstance(node, ast.ImportFrom):
            assert node.module.split(".")[0] in allowed


def test_an_encoder_alone_is_not_offered_as_a_translator(save_model, tmp_path):
    vt.VanillaTransformerEncoderModel.from_pretrained(save_model()).save_pretrained(tmp_path / "encoder")
    assert "AutoModelForSeq2SeqLM" not in auto_map(tmp_path / "encoder")
    assert auto_map(tmp_path / "encoder")["AutoModel"].endswith(".VanillaTransformerEncoderModel")
    assert type(AutoModel.from_pretrained(tmp_path / "encoder")) is vt.VanillaTransformerEncoderModel


def test_saving_drops_references_to_code_that_is_not_there(save_model, tmp_path):
    folder = save_model()
    foreign = {"AutoModel": "owner/other--modeling.Model", "AutoModelForCausalLM": "gone.Model"}
    vt.VanillaTransformerConfig.from_pretrained(folder, auto_map=foreign).save_pretrained(tmp_path / "again")
    assert auto_map(tmp_path / "again") == auto_map(folder)


def test_with_the_package_a_repositorys_code_is_never_run_nor_its_pickles_read(hub, save_model):
    push(save_model(), "user/name", private=False)
    files = hub.repos["user/name"].files
    for name in [*(name for name in files if name.endswith(".py")), "custom_generate/generate.py"]:
        files[name] = b"raise SystemExit('the code of the repository ran')"
    assert type(AutoTokenizer.from_pretrained("user/name")) is vt.VanillaTransformerTokenizer
    model = AutoModelForSeq2SeqLM.from_pretrained("user/name")
    assert type(model) is vt.VanillaTransformerForConditionalGeneration
    assert len(vt.Translator.from_pretrained("user/name").translate(["The man"])) == 1

    files["pytorch_model.bin"] = files.pop("model.safetensors")
    with pytest.raises(UserError, match="model.safetensors"):
        vt.Translator.from_pretrained("user/name")


def test_a_config_cannot_point_the_loader_at_a_pickle(save_model, monkeypatch):
    folder = save_model()
    torch.save({}, folder / "adapter_model.bin")
    config = json.loads((folder / "config.json").read_text()) | {"transformers_weights": "adapter_model.bin"}
    (folder / "config.json").write_text(json.dumps(config))
    monkeypatch.setattr(torch, "load", lambda *args, **kwargs: pytest.fail("a pickle was read"))
    assert len(vt.Translator.from_pretrained(folder).translate(["The man"])) == 1


def test_saving_replaces_a_saved_models_code_but_nobodys_own(save_model, tmp_path):
    model = vt.VanillaTransformerForConditionalGeneration.from_pretrained(folder := save_model())
    for place in (folder, tmp_path):
        (place / "layers.py").write_text("mine")
    with pytest.raises(FileExistsError, match="layers.py"):
        model.save_pretrained(tmp_path)
    model.save_pretrained(folder)
    assert (tmp_path / "layers.py").read_text() == "mine" != (folder / "layers.py").read_text("utf-8")


@pytest.mark.parametrize("folder", update_model_cards.FOLDERS, ids=lambda folder: folder.name)
def test_a_released_folder_has_todays_code(folder):
    for name, content in update_model_cards.files_for(folder).items():
        assert (folder / name).read_bytes() == content, "Run: python scripts/update_model_cards.py"
