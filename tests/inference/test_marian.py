import json
import pickle
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from check_marian import awkward_texts
from opus import PAIRS, save_opus, stock_marian
from safetensors.torch import load_file, save_file
from transformers import AutoTokenizer, MarianTokenizer

from vanilla_transformer import Translator
from vanilla_transformer.changes import changes
from vanilla_transformer.errors import UserError
from vanilla_transformer.inference.loading import load_model, target_language
from vanilla_transformer.inference.pytorch.search import beam_search
from vanilla_transformer.sentencepiece_backend import backend_from_str, for_targets
from vanilla_transformer.sharing.export import export

SOURCES, TARGETS = ([pair[side] for pair in PAIRS[:4]] for side in (0, 1))


@pytest.fixture(scope="module")
def opus(tmp_path_factory):
    return save_opus(tmp_path_factory.mktemp("opus") / "model", tags=["fra"])


def edited(folder, place, file, **changed):
    copy = shutil.copytree(folder, place / "copy")
    (copy / file).write_text(json.dumps(json.loads((copy / file).read_text()) | changed))
    return copy


def test_ids_are_marian_tokenizers_on_any_text(opus, tmp_path):
    stock, ours, texts = MarianTokenizer.from_pretrained(opus), load_model(opus)[1], awkward_texts(500)
    ours.save_pretrained(tmp_path)
    wanted = stock(texts, text_target=texts)
    assert wanted.input_ids != wanted.labels
    backend = backend_from_str(ours.backend_tokenizer.to_str())
    assert [x.ids for x in for_targets(backend).encode_batch(texts)] == wanted.labels
    for tokenizer in ours, pickle.loads(pickle.dumps(AutoTokenizer.from_pretrained(tmp_path))):
        assert dict(tokenizer(texts, text_target=texts)) == dict(wanted)
        for options in ({"padding": True}, {"truncation": True, "max_length": 4, "padding": "max_length"}):
            assert dict(tokenizer(texts[:9], **options)) == dict(stock(texts[:9], **options))
    assert ours.decode(ours(text_target=TARGETS).input_ids, skip_special_tokens=True) == TARGETS


def test_threads_may_encode_sources_and_targets_at_once(opus):
    tokenizer = load_model(opus)[1]
    calls = [{"text": SOURCES * 20}, {"text_target": SOURCES * 20}] * 10
    with ThreadPoolExecutor(4) as threads:
        assert list(threads.map(lambda call: tokenizer(**call).input_ids, calls)) == [
            tokenizer(**call).input_ids for call in calls
        ]


def test_offsets_and_added_tokens(opus, tmp_path):
    (model, tokenizer), text = load_model(opus), ">>fra<<The  ﬁne řš the"
    found = tokenizer(text, return_offsets_mapping=True)
    spans = [text[start:end] for start, end in found.offset_mapping]
    assert "".join(spans) == text and spans[0] == ">>fra<<" and spans[found.tokens().index("<unk>")] == "řš"
    tokenizer.add_tokens(["ř", "š", "[X]"])
    assert tokenizer.decode(tokenizer("The řšman").input_ids, skip_special_tokens=True) == "The řšman"

    model.resize_token_embeddings(len(tokenizer), mean_resizing=False)
    for part in model, tokenizer:
        part.save_pretrained(tmp_path / "grown")
    export(tmp_path / "grown", "marian", folder := tmp_path / "export")
    texts = {"text": "The řšman [X] sees[X]š", "text_target": "Derřš [X]"}
    for other in MarianTokenizer.from_pretrained(folder), load_model(folder)[1]:
        assert dict(other(**texts)) == dict(tokenizer(**texts))


@pytest.mark.parametrize("options", [{"pickled": True}, {"end": 57, "activation_function": "relu"}])
def test_it_computes_and_searches_as_stock_marian_does(tmp_path, options):
    folder = save_opus(tmp_path / "model", **options)
    translator = Translator.from_pretrained(folder, device="cpu")
    stock, tokenizer = stock_marian(folder), MarianTokenizer.from_pretrained(folder)
    assert changes(translator.model) == [] and translator.directions == [("en", "de")]
    batch = tokenizer(SOURCES, text_target=TARGETS, padding=True, return_tensors="pt")
    ours, theirs = (each(**batch).logits.log_softmax(-1) for each in (translator.model, stock))
    words = torch.arange(ours.shape[-1]) != tokenizer.pad_token_id
    torch.testing.assert_close(ours[..., words], theirs[..., words], atol=1e-4, rtol=0)
    real = batch.labels != tokenizer.pad_token_id
    means = (theirs.gather(2, batch.labels[..., None])[..., 0] * real).sum(1) / real.sum(1)
    assert translator.score(SOURCES, TARGETS) == pytest.approx(means.tolist(), abs=1e-4)

    ((best,),) = beam_search(translator.model, tokenizer(SOURCES[:1]).input_ids, beams=3, alpha=0)
    loss = stock(**tokenizer(SOURCES[0], return_tensors="pt"), labels=torch.tensor([best.tokens])).loss
    assert best.score == pytest.approx(-loss.item() * len(best.tokens), abs=1e-3)

    source = tokenizer(SOURCES[0], return_tensors="pt")
    search = {"suppress_tokens": [tokenizer.unk_token_id], "forced_eos_token_id": None, "min_length": 2}
    output = stock.generate(**source, **search, num_beams=1, max_new_tokens=source.input_ids.numel() + 50)
    expected = " ".join(tokenizer.decode(output[0], skip_special_tokens=True).split())
    assert translator.translate(SOURCES[:1], beams=1, split_sentences=False) == [expected]


@pytest.mark.parametrize(
    ("languages", "tags", "card", "directions"),
    [
        (("en", "roa"), ["fra", "spa"], "", "en>fra en>spa"),
        (("ROMANCE", "en"), [], "* source languages: fr,fr_BE,es\n", "fr>en fr_BE>en es>en"),
        (("gmw", "gmw"), ["deu", "nld"], "* source language(s): deu nld\n", "deu>nld nld>deu"),
        (("roa", "en"), [], "- **Source Language(s):** cat spa\n", "cat>en spa>en"),
        (("mul", "mul"), ["deu", "nld"], "", ">deu >nld"),
        (("mul", "en"), [], "", ">en"),
        ((), [], "# opus-mt-tc-big-fr-en\n", "fr>en"),
        ((), [], "", ">"),
    ],
)
def test_languages_come_from_the_tokenizer_and_the_card(tmp_path, languages, tags, card, directions):
    folder = save_opus(tmp_path / "model", languages, tags)
    (folder / "README.md").write_text(card)
    assert " ".join(map(">".join, Translator.from_pretrained(folder).directions)) == directions


def test_a_target_is_asked_for_by_its_tag(tmp_path):
    folder = save_opus(tmp_path / "model", ("en", "roa"), ["fra", "spa"])
    stock, tokenizer = stock_marian(folder), MarianTokenizer.from_pretrained(folder)
    loss = stock(**tokenizer(">>spa<< The man", text_target="Der Mann", return_tensors="pt")).loss
    (score,) = Translator.from_pretrained(folder).score(["The man"], ["Der Mann"], target="es")
    assert score == pytest.approx(-loss.item(), abs=1e-5)


@pytest.mark.parametrize(
    ("file", "field", "value"),
    [
        ("config.json", "activation_function", "gelu"),
        ("config.json", "scale_embedding", False),
        ("config.json", "share_encoder_decoder_embeddings", False),
        ("config.json", "normalize_before", True),
        ("config.json", "decoder_attention_heads", 4),
        ("config.json", "eos_token_id", 5),
        ("tokenizer_config.json", "separate_vocabs", True),
    ],
)
def test_what_cannot_be_represented_is_refused_by_name(opus, tmp_path, file, field, value):
    with pytest.raises(UserError, match=field):
        load_model(edited(opus, tmp_path, file, **{field: value}))


@pytest.mark.parametrize("file", ["source.spm", "target.spm", "vocab.json", "model.safetensors"])
def test_a_missing_or_damaged_file_is_named(opus, tmp_path, file):
    folder = shutil.copytree(opus, tmp_path / "copy")
    for spoil in (lambda path: path.write_bytes(path.read_bytes()[:99]), lambda path: path.unlink()):
        spoil(folder / file)
        with pytest.raises(UserError, match=file):
            load_model(folder)


@pytest.mark.parametrize(
    ("changed", "cause"),
    [
        ({"model.decoder.layers.0.fc1.bias": None}, "lacks model.decoder.layers.0.fc1.bias"),
        ({"model.decoder.layers.0.fc1.bias": torch.ones(3)}, "another shape"),
        ({"model.decoder.layer_norm.bias": torch.ones(16)}, "layer_norm.bias, for which"),
        ({"model.encoder.embed_positions.weight": torch.ones(512, 16)}, "differ from stock Marian's"),
    ],
)
def test_weights_of_another_network_are_refused(opus, tmp_path, changed, cause):
    file = shutil.copytree(opus, tmp_path / "copy") / "model.safetensors"
    save_file({name: x for name, x in (load_file(opus / file.name) | changed).items() if x is not None}, file)
    with pytest.raises(UserError, match=cause):
        load_model(file.parent)


class Touch:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return open, (str(self.path), "w")


def test_a_pickle_is_read_only_for_its_weights(tmp_path):
    folder = save_opus(tmp_path / "model", pickled=True)
    torch.save({"weight": Touch(tmp_path / "ran")}, folder / "pytorch_model.bin")
    with pytest.raises(UserError, match="pytorch_model.bin"):
        load_model(folder)
    assert not (tmp_path / "ran").exists()


def test_our_own_export_opens_as_the_model_that_it_was(trained, tmp_path):
    export(trained, "marian", tmp_path)
    (model, tokenizer), (again, its_tokenizer) = load_model(trained), load_model(tmp_path)
    torch.testing.assert_close(again.state_dict(), model.state_dict(), atol=0, rtol=0)
    assert its_tokenizer.backend_tokenizer.to_str() == tokenizer.backend_tokenizer.to_str()
    assert its_tokenizer.kind == tokenizer.kind and target_language(tmp_path) == "de"
    assert Translator(again, its_tokenizer).n_best(SOURCES, 2) == Translator(model, tokenizer).n_best(
        SOURCES, 2
    )
