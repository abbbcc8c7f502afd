"""A damaged folder gets one message that names the file."""

import json
import shutil

import pytest
import torch
from transformers import AutoModelForSeq2SeqLM, pipeline

from vanilla_transformer import Translator, VanillaTransformerModel, VanillaTransformerTokenizer
from vanilla_transformer.cli import main
from vanilla_transformer.data.sample import sample_splits
from vanilla_transformer.errors import UserError

FILES = [
    "config.json",
    "generation_config.json",
    "model.safetensors",
    "tokenizer.json",
    "tokenizer_config.json",
]
SOURCE = "The tired men buy the shoes."


@pytest.fixture
def folder(trained, tmp_path):
    return shutil.copytree(trained, tmp_path / "model")


def edit(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text("utf-8")) | changes), "utf-8")


@pytest.mark.parametrize("name", FILES)
@pytest.mark.parametrize(
    "damage",
    [
        lambda b: b[: len(b) // 2],
        lambda b: b"",
        lambda b: b"[]",
        lambda b: b"\0" * len(b),
        lambda b: b"[" * 10**5,
    ],
    ids=["halved", "emptied", "a list", "zeros", "nested"],
)
def test_a_damaged_file_is_named(folder, name, damage):
    (folder / name).write_bytes(damage((folder / name).read_bytes()))
    with pytest.raises(UserError, match=f"{name}.* cannot be read"):
        Translator.from_pretrained(folder)


@pytest.mark.parametrize(
    ("name", "changes"),
    [
        ("config.json", {"encoder_layers": 1}),
        ("config.json", {"decoder_layers": 3}),
        ("config.json", {"encoder_layers": 1_000_000}),
        ("config.json", {"d_ff": 10**12}),
        ("config.json", {"d_model": 10**30}),
        ("config.json", {"d_model": "64"}),
        ("config.json", {"vocab_size": 300}),
        ("config.json", {"position_encoding": "learned"}),
        ("config.json", {"tie_word_embeddings": False}),
        ("config.json", {"eos_token_id": 7}),
        ("config.json", {"decoder_start_token_id": 10**6}),
        ("config.json", {"architectures": 5}),
        ("generation_config.json", {"suppress_tokens": [10**6]}),
        ("generation_config.json", {"num_beams": "four"}),
    ],
    ids=str,
)
def test_settings_that_do_not_fit_the_weights_are_refused_unbuilt(folder, monkeypatch, name, changes):
    edit(folder / name, **changes)
    monkeypatch.setattr("transformers.PreTrainedModel.from_pretrained", lambda *_, **__: pytest.fail("built"))
    with pytest.raises(UserError, match=name):
        Translator.from_pretrained(folder)


@pytest.mark.parametrize("recorded", [True, False])
@pytest.mark.parametrize("size", [300, 5000])
def test_a_tokenizer_of_another_size_is_refused(folder, size, recorded, capsys):
    texts = [f"{en} w{i}x{i}" for i, (en, _) in enumerate(sample_splits()["train"])]
    VanillaTransformerTokenizer().train_new_from_iterator(texts, size).save_pretrained(folder)
    if not recorded:  # as in a run of the first release
        edit(folder / "config.json", vocabulary_digest=None)
    assert main(["translate", "--model", str(folder), SOURCE]) == 1
    assert "tokenizer.json" in capsys.readouterr().err


def test_another_tokenizer_of_the_same_size_is_refused(folder):
    state = json.loads((folder / "tokenizer.json").read_text("utf-8"))
    vocabulary = state["model"]["vocab"]
    vocabulary[" men"], vocabulary[" shoes"] = vocabulary[" shoes"], vocabulary[" men"]
    edit(folder / "tokenizer.json", **state)
    with pytest.raises(UserError, match="tokenizer.json .* is not this model's"):
        Translator.from_pretrained(folder)


def test_a_model_may_be_saved_again_with_a_new_vocabulary_or_in_shards(trained, tmp_path):
    old = Translator.from_pretrained(trained)
    VanillaTransformerModel.from_pretrained(trained).save_pretrained(
        tmp_path / "shards", max_shard_size="200KB"
    )
    old.tokenizer.save_pretrained(tmp_path / "shards")
    assert Translator.from_pretrained(tmp_path / "shards").translate([SOURCE]) == old.translate([SOURCE])
    tokenizer = old.tokenizer.train_new_from_iterator(["Some other text."], 300)
    old.model.resize_token_embeddings(len(tokenizer), pad_to_multiple_of=64)
    for part in (old.model, tokenizer):
        part.save_pretrained(tmp_path / "other")
    assert len(Translator.from_pretrained(tmp_path / "other").tokenizer) == len(tokenizer)


@pytest.mark.parametrize("early_release", [False, True])
def test_generate_may_end_a_translation_that_it_is_given_whole(folder, early_release):
    if early_release:
        edit(folder / "generation_config.json", begin_suppress_tokens=[3], min_length=None)
    model, tokenizer = (
        AutoModelForSeq2SeqLM.from_pretrained(folder),
        Translator.from_pretrained(folder).tokenizer,
    )
    inputs = tokenizer(SOURCE, return_tensors="pt")
    whole = model.generate(**inputs)
    assert torch.equal(model.generate(**inputs, decoder_input_ids=whole[:, :-1]), whole)
    assert model.generate(**inputs, sequence_bias=[[[3], 1e4]]).shape == (1, 3)  # but is never empty


def test_feature_extraction_is_pointed_to_the_encoder(trained):
    with pytest.raises(ValueError, match="VanillaTransformerEncoderModel"):
        pipeline("feature-extraction", model=str(trained))(SOURCE)
