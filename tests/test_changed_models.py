"""A model is edited, subclassed and wrapped. Training, search, explain, saving and export all follow."""

import ast
import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path
from signal import SIGTERM, raise_signal

import pytest
import torch
from peft import LoraConfig, get_peft_model
from pre_norm import PreNormModel
from runs import metric, quick_train, same_bytes, weights
from torch.nn import functional as F
from transformers import AutoModelForSeq2SeqLM
from variants import (
    BiasedHead,
    Gelu,
    NegatingDecoder,
    NoLoss,
    OddParts,
    Renamed,
    SummingDecoder,
    local_attention,
    unscaled_attention,
)

import vanilla_transformer
from vanilla_transformer import (
    Translator,
    VanillaTransformerEncoderModel,
    VanillaTransformerForConditionalGeneration,
    layers,
)
from vanilla_transformer.cli import main
from vanilla_transformer.data.sample import sample_splits
from vanilla_transformer.errors import Interrupted, UserError
from vanilla_transformer.explain import explain
from vanilla_transformer.inference.pytorch.search import beam_search
from vanilla_transformer.sharing.export import export

PAIRS = sample_splits()["train"][:80]
SOURCE = "The tired men buy the shoes."


@torch.no_grad()
def greedy_by_hand(model, source, length):
    written = [2]
    while len(written) <= length and written[-1] != 3:
        logits = model(input_ids=torch.tensor([source]), decoder_input_ids=torch.tensor([written])).logits[
            0, -1
        ]
        logits[[0, 1, 2] if len(written) > 1 else [0, 1, 2, 3]] = -torch.inf
        written.append(int(logits.argmax()))
    return written[1:]


def with_lora(model):
    torch.manual_seed(0)
    lora = LoraConfig(task_type="SEQ_2_SEQ_LM", target_modules=["w_q", "w_v"], init_lora_weights=False)
    return get_peft_model(model, lora)


def with_decoder(kind):
    def change(model, _):
        model.model.decoder.__class__ = kind

    return change


CHANGES = {
    "decoder": with_decoder(NegatingDecoder),
    "decoder that cannot use a cache": with_decoder(SummingDecoder),
    "equation": lambda _, patch: patch.setattr(layers, "scaled_dot_product_attention", unscaled_attention),
    "hook": lambda model, _: model.model.register_forward_hook(
        lambda _, __, out: type(out)(**dict(out) | {"last_hidden_state": out.last_hidden_state.flip(-1)})
    ),
    "lora": lambda model, _: with_lora(model),
}


@pytest.mark.parametrize("name", CHANGES)
def test_search_scoring_and_explain_run_the_changed_model(trained, monkeypatch, name):
    stock = Translator.from_pretrained(trained, device="cpu")
    before = stock.n_best([SOURCE], 1, beams=1)
    changed = CHANGES[name](stock.model, monkeypatch)
    translator = Translator(changed if name == "lora" else stock.model, stock.tokenizer)
    source = stock.tokenizer(SOURCE).input_ids
    expected = greedy_by_hand(translator.model, source, len(source) + 50)

    assert beam_search(translator.model, [source, [5, 3]], beams=1)[0][0].tokens == expected
    assert translator.n_best([SOURCE], 1, beams=1) != before
    trace = explain(translator, SOURCE, beams=1)
    assert trace["output.ids"].tolist() == expected
    assert trace["output.logits"][1:, 3:].argmax(-1).add(3).tolist() == expected[1:]
    assert "Changed in this model" in trace.to_html()


def test_a_change_that_only_long_sentences_show_is_searched_and_not_exported(trained, monkeypatch, tmp_path):
    monkeypatch.setattr(layers, "scaled_dot_product_attention", local_attention)
    model = Translator.from_pretrained(trained, device="cpu").model
    model.generation_config.suppress_tokens.append(3)
    ((best,),) = beam_search(model, [[300, 301, 3]], beams=4, alpha=0)
    labels = torch.tensor([best.tokens])
    logits = model(torch.tensor([[300, 301, 3]]), labels=labels).logits
    assert best.score == pytest.approx(-F.cross_entropy(logits[0], labels[0], reduction="sum").item(), 1e-4)
    with pytest.raises(UserError, match="off by .*scaled_dot_product_attention"):
        export(trained, "marian", tmp_path / "out")


def test_explain_gives_the_same_numbers_however_the_softmax_is_spelt(trained, monkeypatch):
    translator = Translator.from_pretrained(trained, device="cpu")
    stock = explain(translator, SOURCE)

    def attention(softmax):
        def equation(module, q, k, v, mask, scaling):
            scores = q @ k.mT * scaling
            weights = softmax(scores if mask is None else torch.add(scores, mask))
            return (weights @ v).transpose(1, 2), weights

        return equation

    for softmax in (lambda s: torch.softmax(s, -1), lambda s: F.softmax(s, dim=-1)):
        monkeypatch.setattr(layers, "scaled_dot_product_attention", attention(softmax))
        torch.testing.assert_close(explain(translator, SOURCE).tensors, stock.tensors)
    monkeypatch.setattr(layers, "scaled_dot_product_attention", attention(torch.sigmoid))
    with pytest.raises(UserError, match="cannot find encoder.0.self_attention.scores"):
        explain(translator, SOURCE)


@pytest.mark.parametrize("consistency", [0.0, 2.0])
def test_the_plain_paths_train_what_the_fast_ones_do(tmp_path, consistency):
    settings = {"dropout": 0.2, "consistency": consistency, "optimizer": "adam", "adam_epsilon": 1e-6}
    fast = quick_train(PAIRS, tmp_path / "fast", **settings)
    plain = quick_train(PAIRS, tmp_path / "plain", model_class=Renamed, **settings)
    torch.testing.assert_close(weights(plain.output), weights(fast.output), atol=2e-5, rtol=0)
    for name in ("loss", "validation_loss", "validation_chrf"):
        assert metric(plain.output, name) == pytest.approx(metric(fast.output, name), rel=1e-4)
    export(plain.output, "marian", tmp_path / "marian")  # it is the same network, so it may


def test_an_overridden_loss_is_what_trains(tmp_path):
    run = quick_train(PAIRS, tmp_path, model_class=NoLoss, weight_decay=0, steps=None, minutes=0.002)
    assert set(metric(tmp_path, "loss").values()) == {7}
    assert len(set(metric(tmp_path, "validation_loss").values())) == 1
    assert run.record["changed_code"].keys() == {"NoLoss"}


def test_a_bias_on_the_head_is_learnt_saved_and_refuses_what_would_skip_it(trained, tmp_path):
    run = vanilla_transformer.train(
        PAIRS, tmp_path / "run", from_model=trained, model_class=BiasedHead, steps=3
    )
    assert run.scores["validation"]["bleu"] > 60
    reloaded = Translator.from_pretrained(run.output, device="cpu").model
    assert type(reloaded) is BiasedHead and reloaded.lm_head.bias.abs().max() > 1e-3
    with pytest.raises(UserError, match="shortlist.*BiasedHead"):
        quick_train(PAIRS, tmp_path / "sampled", model_class=BiasedHead, shortlist=0.5)
    export(run.output, "marian", tmp_path / "marian")  # Marian has such a bias
    assert torch.equal(
        Translator.from_pretrained(tmp_path / "marian").model.lm_head.bias, reloaded.lm_head.bias
    )
    timed = quick_train(
        PAIRS, tmp_path / "timed", model_class=BiasedHead, preset="small", steps=None, minutes=1e-4
    )
    assert timed.record["settings"]["shortlist"] == 0


def test_odd_parts_get_settled_settings_and_resume_to_the_same_bits(tmp_path):
    settings = {"model_class": OddParts, "preset": "small", "steps": 8, "consistency": 1.0}
    whole = quick_train(PAIRS, tmp_path / "whole", **settings)
    layer = whole.translator.model.model.encoder.layers[0]
    assert layer.feed_forward_norm.dropout.p == whole.record["settings"]["dropout"] == 0.1
    with pytest.raises(Interrupted):
        stop = lambda row: row["step"] == 7 and raise_signal(SIGTERM)  # noqa: E731
        quick_train(PAIRS, tmp_path / "resumed", on_validation=stop, **settings)
    assert type(Translator.from_pretrained(tmp_path / "resumed").model) is OddParts
    with pytest.raises(UserError, match="model_class was OddParts and is now None"):
        quick_train(PAIRS, tmp_path / "resumed", preset="small", steps=8)
    assert same_bytes(quick_train(PAIRS, tmp_path / "resumed", **settings).output, whole.output)


@pytest.fixture(scope="module")
def gelu(tmp_path_factory):
    return quick_train(PAIRS, tmp_path_factory.mktemp("gelu"), model_class=Gelu)


def test_a_subclass_reloads_as_itself(gelu):
    expected = gelu.translator.n_best([SOURCE], 2)
    for options in ({}, {"model_class": Gelu}):
        translator = Translator.from_pretrained(gelu.output, device="cpu", **options)
        assert type(translator.model) is Gelu and translator.n_best([SOURCE], 2) == expected
    assert type(AutoModelForSeq2SeqLM.from_pretrained(gelu.output)) is Gelu
    assert "This is a variant" in (gelu.output / "README.md").read_text("utf-8")


def test_a_subclass_that_is_not_imported_is_refused_by_name(gelu, tmp_path, capsys, caplog):
    folder = shutil.copytree(gelu.output, tmp_path / "model")
    (folder / "config.json").write_text((folder / "config.json").read_text().replace('"Gelu"', '"Unknown"'))
    assert main(["evaluate", "--model", str(folder), "--data", "sample"]) == 1
    assert "saved by the class Unknown" in capsys.readouterr().err
    with pytest.raises(ValueError, match="class Unknown"):
        AutoModelForSeq2SeqLM.from_pretrained(folder)
    VanillaTransformerEncoderModel.from_pretrained(folder)
    assert "class Unknown" in caplog.text


def test_a_layer_swapped_into_a_stock_model_does_not_reload_as_stock(gelu, tmp_path):
    translator = Translator.from_pretrained(gelu.output)
    translator.model.__class__ = Gelu.__base__
    for part in (translator.model, translator.tokenizer):
        part.save_pretrained(tmp_path)
    with pytest.raises(UserError, match="changed code .*GeluFeedForward"):
        Translator.from_pretrained(tmp_path)


def test_a_finished_run_is_not_passed_off_as_that_of_edited_code(gelu, monkeypatch):
    assert quick_train(PAIRS, gelu.output, model_class=Gelu).scores == gelu.scores
    monkeypatch.setattr("variants.GeluFeedForward.forward", lambda self, x: x)
    with pytest.raises(UserError, match="code of GeluFeedForward has changed"):
        quick_train(PAIRS, gelu.output, model_class=Gelu)


@pytest.mark.parametrize("options", [("marian", None), ("ctranslate2", None), ("ctranslate2", "int8")])
def test_an_export_that_computes_something_else_is_refused(gelu, tmp_path, options):
    with pytest.raises(UserError, match="off by .*GeluFeedForward"):
        export(gelu.output, options[0], tmp_path / "out", options[1])
    assert not list(tmp_path.iterdir())


def test_explain_refuses_a_model_whose_steps_are_not_the_pages(tmp_path):
    run = quick_train(PAIRS, tmp_path, model_class=PreNormModel, steps=1)
    with pytest.raises(UserError, match="cannot find encoder.0.self_attention.sum .*PreNormEncoderLayer"):
        explain(run.translator, SOURCE)


def scaled(scale):
    class Scaled(VanillaTransformerForConditionalGeneration):
        def __init__(self, config):
            super().__init__(config)
            self.register_buffer("offset", torch.linspace(0, scale, config.d_model), persistent=False)
            self.gain = torch.linspace(1, 2, config.d_model)
            self.lm_head.register_forward_pre_hook(lambda _, args: args[0] * self.gain + self.offset)

    return Scaled


def test_each_model_of_a_sweep_reloads_as_itself_with_its_unsaved_tables(tmp_path):
    runs = [quick_train(PAIRS, tmp_path / str(x), model_class=scaled(x), steps=1) for x in (1, 30)]
    for run in runs:
        reloaded = Translator.from_pretrained(run.output)
        assert reloaded.score([SOURCE], [SOURCE]) == run.translator.score([SOURCE], [SOURCE])
    with pytest.raises(UserError, match="the code of Scaled has changed"):
        quick_train(PAIRS, runs[0].output, model_class=scaled(2), steps=1)


def test_shared_weights_are_refused_before_training_until_they_are_declared(tmp_path):
    class Shared(VanillaTransformerForConditionalGeneration):
        def __init__(self, config):
            super().__init__(config)
            self.model.decoder.layers[0].feed_forward = self.model.encoder.layers[0].feed_forward
            self.post_init()

    with pytest.raises(UserError, match="shares weights") as refusal:
        quick_train(PAIRS, tmp_path, model_class=Shared, steps=1)
    Shared._tied_weights_keys = ast.literal_eval(re.search("{.*}", str(refusal.value))[0])
    run = quick_train(PAIRS, tmp_path, model_class=Shared, steps=1)
    assert Translator.from_pretrained(tmp_path).score(["a"], ["b"]) == run.translator.score(["a"], ["b"])


def test_an_adapters_folder_is_told_to_merge(trained, tmp_path, capsys):
    with_lora(Translator.from_pretrained(trained).model).save_pretrained(tmp_path)
    assert main(["translate", "--model", str(tmp_path), SOURCE]) == 1
    assert "merge_and_unload" in capsys.readouterr().err


EDITED_PROGRAM = """
import json, sys
from runs import quick_train
from vanilla_transformer import Translator
from vanilla_transformer.data.sample import sample_splits

run = quick_train(sample_splits()["train"][:80], "run", steps=2)
print(json.dumps(Translator.from_pretrained(sys.argv[1], device="cpu").translate([sys.argv[2]])))
"""


def test_edits_to_the_source_files_are_obeyed_and_remembered(trained, tmp_path):
    package = shutil.copytree(Path(vanilla_transformer.__file__).parent, tmp_path / "vanilla_transformer")
    for name, old, new in [
        ("layers.py", "q @ k.mT * scaling", "q @ k.mT * -scaling"),
        (
            "modeling_vanilla_transformer.py",
            "Seq2SeqLMOutput(loss=loss,",
            "Seq2SeqLMOutput(loss=loss and loss + 100,",
        ),
    ]:
        source = (package / name).read_text("utf-8")
        assert old in source
        (package / name).write_text(source.replace(old, new), "utf-8")
    done = subprocess.run(
        [sys.executable, "-c", EDITED_PROGRAM, trained, SOURCE],
        cwd=tmp_path,
        env=os.environ | {"PYTHONPATH": str(Path(__file__).parent)},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    assert min(metric(tmp_path / "run", "loss").values()) > 100
    assert json.loads(done.stdout) != Translator.from_pretrained(trained).translate([SOURCE])
    assert "saved with other code than now runs it" in done.stderr
    with pytest.raises(UserError, match="changed code .*scaled_dot_product_attention"):
        Translator.from_pretrained(tmp_path / "run")
