import json
import sys

import pytest
import torch
from safetensors import SafetensorError
from transformers import AutoModelForSeq2SeqLM, AutoTokenizer, MarianMTModel, TokenizersBackend

from vanilla_transformer.errors import UserError
from vanilla_transformer.inference.loading import load_model
from vanilla_transformer.inference.pytorch.search import EXTRA_LENGTH, beam_search
from vanilla_transformer.sharing.export import export

TEXTS = ["The man sees the ball.", "Ball", "A literal </s> , and 鹰🙂"]


def test_marian_has_the_same_ids_logits_and_translations_without_our_code(save_model, tmp_path):
    folder, output = save_model(), tmp_path / "marian"
    export(str(folder), "marian", output)
    ours, our_tokenizer = load_model(folder)
    marian, tokenizer = AutoModelForSeq2SeqLM.from_pretrained(output), AutoTokenizer.from_pretrained(output)
    assert (type(marian), type(tokenizer)) == (MarianMTModel, TokenizersBackend)
    assert not list(output.glob("*.py"))
    assert "auto_map" not in json.loads((output / "tokenizer_config.json").read_text())
    assert dict(tokenizer(TEXTS, padding=True)) == dict(our_tokenizer(TEXTS, padding=True))
    batch = tokenizer(TEXTS, text_target=TEXTS[::-1], padding=True, return_tensors="pt")
    assert tokenizer.decode(batch.input_ids, skip_special_tokens=True) == TEXTS
    torch.testing.assert_close(marian(**batch).logits, ours(**batch).logits, atol=1e-4, rtol=0)
    del batch["labels"]
    assert marian.generate(**batch).tolist() == ours.generate(**batch).tolist()


@pytest.mark.parametrize(
    "shape",
    [{}, {"position_encoding": "learned", "layer_norm_eps": 0.1}, {"vocab_size": 320}],
)
def test_ctranslate2_searches_greedily_to_the_same_tokens(save_model, tmp_path, shape):
    ctranslate2 = pytest.importorskip("ctranslate2")
    folder, output = save_model(**shape), tmp_path / "ct2"
    export(str(folder), "ctranslate2", output)
    model, tokenizer = load_model(folder)[0], AutoTokenizer.from_pretrained(output)
    vocabulary = json.loads((output / "shared_vocabulary.json").read_text())
    translator = ctranslate2.Translator(str(output))
    for ids in tokenizer(TEXTS).input_ids:
        source = tokenizer.convert_ids_to_tokens(ids)
        options = {"max_decoding_length": len(ids) + EXTRA_LENGTH, "return_end_token": True}
        (result,) = translator.translate_batch([source], beam_size=1, **options)
        ((ours,),) = beam_search(model, [ids], beams=1)
        assert result.hypotheses[0] == [vocabulary[token] for token in ours.tokens]

        (scored,) = translator.score_batch([source], [source[:-1]])
        logits = model(torch.tensor([ids]), labels=torch.tensor([ids])).logits[0]
        logits[:, model.generation_config.suppress_tokens] = -torch.inf
        assert scored.log_probs == pytest.approx(
            logits.log_softmax(-1)[range(len(ids)), ids].tolist(), abs=1e-4
        )


@pytest.mark.parametrize(
    ("to", "shape", "quantization", "cause"),
    [
        ("marian", {"position_encoding": "learned"}, None, "position_encoding"),
        ("marian", {"d_v": 4}, None, "d_v"),
        ("marian", {"layer_norm_eps": 1e-6}, None, "layer_norm_eps"),
        ("marian", {}, "int8", "marian export cannot be quantised"),
        ("ctranslate2", {"d_k": 4}, None, "d_k"),
        ("ctranslate2", {}, "int3", "one of int8"),
    ],
)
def test_what_the_target_cannot_express_is_refused(save_model, tmp_path, to, shape, quantization, cause):
    if to == "ctranslate2":
        pytest.importorskip(to)
    with pytest.raises(UserError, match=cause):
        export(str(save_model(**shape)), to, tmp_path / "out", quantization)
    assert not (tmp_path / "out").exists()


def test_existing_files_are_never_overwritten(save_model):
    folder = save_model()
    before = (folder / "config.json").read_bytes()
    for output in (folder, folder / "config.json"):
        with pytest.raises(UserError, match="already exists"):
            export(str(folder), "marian", output)
    assert (folder / "config.json").read_bytes() == before


def test_a_missing_extra_says_what_to_install(save_model, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "ctranslate2.specs", None)
    with pytest.raises(UserError, match=r"pip install ..\[ctranslate2\]"):
        export(str(save_model()), "ctranslate2", tmp_path / "out")


@pytest.mark.parametrize("failure", [SafetensorError("No space left on device"), KeyboardInterrupt()])
def test_a_failed_export_leaves_nothing_behind(save_model, tmp_path, monkeypatch, failure):
    folder, real = save_model(), MarianMTModel.save_pretrained

    def fail(self, path):
        real(self, path)
        raise failure

    with monkeypatch.context() as patch, pytest.raises((UserError, KeyboardInterrupt)) as raised:
        patch.setattr(MarianMTModel, "save_pretrained", fail)
        export(folder, "marian", tmp_path / "out")
    assert str(failure) in str(raised.value) and list(tmp_path.iterdir()) == [folder]
    (tmp_path / "out").mkdir()
    export(folder, "marian", tmp_path / "out")
    assert (tmp_path / "out/model.safetensors").is_file()


def test_the_exported_tokenizer_is_in_the_form_that_transformers_4_reads(save_model, tmp_path):
    export(save_model(), "marian", tmp_path / "out")
    config = json.loads((tmp_path / "out/tokenizer_config.json").read_text())
    assert config["tokenizer_class"] == "PreTrainedTokenizerFast" and "extra_special_tokens" not in config
