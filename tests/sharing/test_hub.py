import json
import shutil
from pathlib import Path

import pytest
import torch
from huggingface_hub import constants
from runs import quick_train
from sharing.stand_in_hub import Repository
from transformers import DataCollatorForSeq2Seq, Seq2SeqTrainer, Seq2SeqTrainingArguments
from variants import Gelu

from vanilla_transformer import Translator, VanillaTransformerForSequenceClassification
from vanilla_transformer.data.sample import sample_splits
from vanilla_transformer.errors import UserError
from vanilla_transformer.inference.loading import load_model
from vanilla_transformer.sharing.card import write_card
from vanilla_transformer.sharing.hub import check_access, push

MODEL_FILES = {
    "README.md",
    "config.json",
    "generation_config.json",
    "model.safetensors",
    "tokenizer.json",
    "tokenizer_config.json",
    "configuration_vanilla_transformer.py",
    "modeling_vanilla_transformer.py",
    "tokenization_vanilla_transformer.py",
    "layers.py",
    "ancestors.py",
    "attention.py",
    "dropout.py",
    "saving.py",
}


def contents(folder):
    return {file: file.read_bytes() for file in folder.rglob("*") if file.is_file()}


def test_push_uploads_the_model_and_nothing_else_in_its_folder(hub, save_model, record):
    folder = save_model()
    (folder / "metrics.jsonl").write_text('{"step": 1, "loss": 5}\n')
    write_card(folder, record)
    (folder / "checkpoints").mkdir()
    for name in [
        "checkpoints/model.safetensors",
        "optimizer.safetensors",
        "train.en",
        "mine.py",
        "layers.py",
    ]:
        (folder / name).write_text("not for sharing")
    assert push(folder, "name", private=True) == f"{hub.url}/user/name"
    repo = hub.repos["user/name"]
    assert repo.private
    assert set(repo.files) == MODEL_FILES | {"training_curve.png"}
    assert b"not for sharing" not in repo.files.values()
    assert repo.files["README.md"].count(b'model_id = "user/name"\n') == 2
    local, remote = Translator.from_pretrained(folder), Translator.from_pretrained("user/name")
    assert remote.n_best(["The man"], 2) == local.n_best(["The man"], 2)


def test_push_adds_the_code_to_a_bare_half_precision_folder_without_changing_it(hub, save_model):
    folder = save_model(torch.float16)
    for file in folder.glob("*.py"):
        file.unlink()
    configs = {
        name: json.loads((folder / name).read_text()) for name in ("config.json", "tokenizer_config.json")
    }
    configs["config.json"]["dtype"] = "float32"
    for name, config in configs.items():
        (folder / name).write_text(json.dumps({k: v for k, v in config.items() if k != "auto_map"}))
    before = contents(folder)
    push(folder, "user/name", private=False)
    files = hub.repos["user/name"].files
    assert contents(folder) == before
    assert set(files) == MODEL_FILES
    assert files["model.safetensors"] == before[folder / "model.safetensors"]
    assert json.loads(files["config.json"]) == configs["config.json"]
    assert (
        json.loads(files["tokenizer_config.json"])["auto_map"] == configs["tokenizer_config.json"]["auto_map"]
    )


def test_push_takes_a_sharded_classifier(hub, save_model, tmp_path):
    folder, shards = save_model(), tmp_path / "classifier"
    model = VanillaTransformerForSequenceClassification.from_pretrained(folder, num_labels=3)
    model.save_pretrained(shards, max_shard_size="20KB")
    load_model(folder)[1].save_pretrained(shards)
    push(shards, "user/name", private=False)
    assert "model.safetensors.index.json" in hub.repos["user/name"].files
    assert torch.equal(type(model).from_pretrained("user/name").classifier.weight, model.classifier.weight)


def test_a_folder_without_a_model_creates_no_repository(hub, tmp_path):
    with pytest.raises(UserError, match="not a model's folder"):
        push(tmp_path, "user/name", private=False)
    assert not hub.repos


@pytest.mark.parametrize(("token", "cause"), [("", "hf auth login"), ("hf_expired", "Invalid token")])
def test_a_missing_or_wrong_token_is_explained(hub, monkeypatch, token, cause):
    monkeypatch.setenv("HF_TOKEN", token)
    with pytest.raises(UserError, match=cause):
        check_access("user/name", private=False)


@pytest.mark.parametrize(
    ("repo", "cause"),
    [("other/new", "No rights"), ("other/readable", "No write access"), ("a/b/c/d", "a/b/c/d")],
)
def test_a_refused_repository_is_explained(hub, repo, cause):
    hub.repos["other/readable"] = Repository()
    with pytest.raises(UserError, match=cause):
        check_access(repo, private=False)


def test_an_unreachable_hub_is_explained(hub, monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    with pytest.raises(UserError, match="Cannot upload to user/name.*offline"):
        check_access("user/name", private=False)


def test_a_licence_that_the_hub_would_refuse_is_found_early(hub):
    check_access("user/name", private=False, license="mit")
    with pytest.raises(UserError, match="licence 'mine'.*must be one of"):
        check_access("user/name", private=False, license="mine")


def test_private_never_uploads_to_a_public_repository(hub, save_model):
    folder, hub.repos["user/name"] = save_model(), Repository(private=False)
    with pytest.raises(UserError, match="is public"):
        push(folder, "user/name", private=True)
    for name in ("user/name", "name"):
        with pytest.raises(UserError, match="is public"):
            load_model(folder)[0].push_to_hub(name, private=True)
    assert hub.repos["user/name"] == Repository(private=False)


def test_push_to_hub_ships_the_code(hub, save_model):
    for part in load_model(save_model()):
        part.push_to_hub("user/name", private=True)
    assert hub.repos["user/name"].private
    assert set(hub.repos["user/name"].files) == MODEL_FILES


def test_trainers_push_ships_the_code_and_no_optimiser_state(hub, save_model, tmp_path):
    model, tokenizer = load_model(save_model())
    arguments = Seq2SeqTrainingArguments(
        str(tmp_path / "tuned"), max_steps=1, save_steps=1, push_to_hub=True, use_cpu=True, report_to=[]
    )
    pairs, collator = [tokenizer("man", text_target="Mann")], DataCollatorForSeq2Seq(tokenizer)
    trainer = Seq2SeqTrainer(model, arguments, collator, pairs, processing_class=tokenizer)
    trainer.train()
    trainer.push_to_hub()
    assert (tmp_path / "tuned/checkpoint-1/optimizer.pt").is_file()
    assert set(hub.repos["user/tuned"].files) == MODEL_FILES | {"training_args.bin"}


def test_push_keeps_a_subclass_and_its_file(hub, tmp_path):
    run = quick_train(sample_splits()["train"][:60], tmp_path / "run", model_class=Gelu, steps=1)
    push(run.output, "user/name", private=False)
    files = hub.repos["user/name"].files
    assert json.loads(files["config.json"])["auto_map"]["AutoModelForSeq2SeqLM"] == "variants.Gelu"
    assert b"class GeluFeedForward" in files["variants.py"]
    assert type(Translator.from_pretrained("user/name").model) is Gelu
    with (run.output / "variants.py").open("a") as file:
        file.write('DATA = "/home/ann/corpus"\n')
    with pytest.raises(UserError, match="variants.py .* /home/ann/corpus"):
        push(run.output, "user/name", private=False)


def test_saving_with_push_to_hub_ships_the_code(hub, save_model, tmp_path):
    load_model(save_model())[0].save_pretrained(tmp_path / "again", push_to_hub=True, repo_id="user/name")
    assert {"layers.py", "saving.py", "model.safetensors"} <= hub.repos["user/name"].files.keys()


def test_a_damaged_model_is_not_pushed(hub, save_model):
    (folder := save_model()).joinpath("generation_config.json").write_text("{")
    with pytest.raises(UserError, match="generation_config.json"):
        push(folder, "user/name", private=False)
    assert not hub.repos


def test_no_local_path_is_uploaded_from_a_released_run_or_an_edited_one(hub, tmp_path):
    folder = shutil.copytree(
        Path(__file__).parents[1] / "released/ad02aac/finished", tmp_path / "secret/model"
    )
    for name in ("run.json", "README.md"):
        text = (folder / name).read_text("utf-8").replace("ad02aac/", "a-secret/")
        (folder / name).write_text(text.replace("--data corpus", "--data '/mnt/top secret/corpus'"), "utf-8")
    kept = "See https://example.org/home/x, [this](/docs/hub/x), POST /translate, </s> and de/en."
    with (folder / "README.md").open("a") as file:
        file.write(f"\nMade in /home/secret/work and D:\\secret\\work. {kept}\n")
    for name in ("config.json", "tokenizer_config.json", "generation_config.json"):
        settings = json.loads((folder / name).read_text()) | {"made_from": str(tmp_path / "secret/parent")}
        (folder / name).write_text(json.dumps(settings))
    push(folder, "user/name", private=False)
    files = hub.repos["user/name"].files
    assert [name for name, content in files.items() if b"secret" in content] == []
    assert kept.encode() in files["README.md"] and b"--output finished" in files["README.md"]
    assert Translator.from_pretrained("user/name").directions == [("en", "de"), ("de", "en")]


def test_a_local_parent_is_the_base_model_unless_the_hub_refuses_its_name(hub, save_model, record):
    write_card(folder := save_model(), record | {"from": "/home/ann/parent"})
    for hub.needs_base_model_id in (False, True):
        push(folder, "user/name", private=False)
        card = hub.repos["user/name"].files["README.md"]
        assert (b"base_model: parent" in card) != hub.needs_base_model_id and b"### `parent`" in card


def test_pushing_again_keeps_peoples_work_and_no_stale_weights(hub, save_model, record, tmp_path):
    write_card(folder := save_model(), record)
    push(folder, "user/name", private=False)
    write_card(folder, record | {"steps": 1})
    push(folder, "user/name", private=False)
    files = hub.repos["user/name"].files
    assert set(files) == MODEL_FILES
    files |= {"README.md": (edited := files["README.md"] + b"My notes"), "notes.txt": b"More"}
    load_model(folder)[0].save_pretrained(folder, max_shard_size="20KB")
    (folder / "model.safetensors").unlink(missing_ok=True)
    push(folder, "user/name", private=False)
    assert edited in files.values() and "notes.txt" in files and "model.safetensors" not in files


def test_another_kind_of_model_is_not_replaced(hub, save_model):
    hub.repos["user/name"] = Repository(files={"config.json": b'{"model_type": "bert"}'})
    for attempt in (lambda: push(save_model(), "user/name", False), lambda: check_access("user/name", False)):
        with pytest.raises(UserError, match="holds a model of type bert"):
            attempt()
    assert list(hub.repos["user/name"].files) == ["config.json"]


def test_a_revision_pins_a_model(hub, save_model):
    push(save_model(), "user/name", private=False)
    first = hub.repos["user/name"].sha
    push(folder := save_model(d_ff=8), "user/name", private=False)
    assert [load_model("user/name", revision=x)[0].config.d_ff for x in (first, "main")] == [24, 8]
    with pytest.raises(UserError, match="(?i)revision not found"):
        load_model("user/name", revision="v9")
    with pytest.raises(UserError, match="`revision` is for a model on the Hub"):
        load_model(folder, revision=first)


def test_a_downloaded_model_opens_offline(hub, save_model, monkeypatch):
    push(save_model(), "user/name", private=False)
    load_model("user/name")
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    assert load_model("user/name")[0].config.d_ff == 24
    with pytest.raises(UserError, match="the Hub did not supply it"):
        load_model("user/other")
