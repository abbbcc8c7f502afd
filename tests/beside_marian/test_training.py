"""Trainer, the Hub and a plain Accelerate loop."""

import json
import sys
from pathlib import Path

import pytest
import torch
from docs_loop import run_the_docs_loop, without_attention_biases
from opus import PAIRS
from runs import FORK, free_port, posix_only
from torch.testing import assert_close
from transformers import (
    AutoModelForSeq2SeqLM,
    DataCollatorForSeq2Seq,
    Seq2SeqTrainer,
    Seq2SeqTrainingArguments,
)
from variants import Gelu

from vanilla_transformer import VanillaTransformerForConditionalGeneration as Model
from vanilla_transformer import train
from vanilla_transformer.errors import UserError
from vanilla_transformer.inference.loading import load_model
from vanilla_transformer.lineage import Card
from vanilla_transformer.sharing.export import export
from vanilla_transformer.sharing.hub import push

ROOT = Path(__file__).parents[2]
EVERYDAY = ROOT / "model_cards/everyday-en-de"


def trainer_for(model, tokenizer, folder, **settings):
    rows = [
        tokenizer(source, text_target=target)
        for (source, _), (_, target) in zip(PAIRS[:8], PAIRS[8:], strict=False)
    ]
    usual = {"max_steps": 1, "use_cpu": True, "disable_tqdm": True, "per_device_train_batch_size": 4}
    arguments = Seq2SeqTrainingArguments(str(folder), report_to=[], **usual | settings)
    return Seq2SeqTrainer(model, arguments, DataCollatorForSeq2Seq(tokenizer, model), rows, rows, tokenizer)


@pytest.mark.parametrize("smoothing", [0.0, 0.1])
def test_trainer_trains_evaluates_resumes_and_pushes_alike(both, tokenizer, batch, hub, tmp_path, smoothing):
    settings = {"max_steps": 3, "save_steps": 2, "optim": "sgd", "learning_rate": 0.05, "weight_decay": 0.1}
    settings |= {
        "label_smoothing_factor": smoothing,
        "predict_with_generate": True,
        "generation_max_length": 12,
    }
    found = []
    for name in ("ours", "marian"):

        def fresh(name=name):
            ours, marian = both()
            ours.config.label_smoothing = 0
            return ours if name == "ours" else without_attention_biases(marian)

        straight = trainer_for(fresh(), tokenizer, tmp_path / name, **settings)
        straight.train()
        resumed = trainer_for(fresh(), tokenizer, tmp_path / name, **settings)
        resumed.train(str(tmp_path / name / "checkpoint-2"))
        assert_close(resumed.model.state_dict(), straight.model.state_dict())
        resumed.push_to_hub()
        output = resumed.predict(resumed.eval_dataset)
        logits = AutoModelForSeq2SeqLM.from_pretrained(f"user/{name}")(**batch).logits
        found.append((torch.tensor(output.metrics["test_loss"]), output.predictions, logits))
    assert_close(*found, atol=1e-3, rtol=0)
    assert not torch.allclose(found[0][2], both()[0](**batch).logits, atol=0.1)


@posix_only
def test_the_docs_accelerate_loop_on_two_processes(folders, batch, both, tmp_path):
    port = free_port()
    ranks = [
        FORK.Process(target=run_the_docs_loop, args=(rank, port, folders[0], tmp_path)) for rank in (0, 1)
    ]
    for step in (FORK.Process.start, lambda rank: rank.join(120), FORK.Process.kill):
        for rank in ranks:
            step(rank)
    assert [rank.exitcode for rank in ranks] == [0, 0]
    ours, marian = (
        AutoModelForSeq2SeqLM.from_pretrained(tmp_path / x)(**batch).logits for x in ("ours", "marian")
    )
    assert_close(ours, marian, atol=0.01, rtol=0)
    assert not torch.allclose(ours, both()[0](**batch).logits, atol=0.1)
    assert not [*tmp_path.glob("*-1/*")] and len([*tmp_path.glob("*-0/model.safetensors")]) == 2


def test_a_save_that_was_interrupted_can_be_made_again(both, tmp_path):
    model = both()[0]
    (tmp_path / "layers.py").write_bytes((ROOT / "vanilla_transformer/layers.py").read_bytes()[:100])
    model.save_pretrained(tmp_path)
    assert (tmp_path / "model.safetensors").is_file()


def assert_credits_the_everyday_model(content):
    text = content.decode() if isinstance(content, bytes) else content
    assert "cc-by-4.0" in text and "Tatoeba" in text and "everyday-en-de" in text
    assert "trained from scratch on an" not in text and str(ROOT) not in text


@pytest.fixture(scope="module")
def tuned(tmp_path_factory):
    """The everyday model after stock Trainer, with Trainer's card. Its checkpoint has none."""
    folder = tmp_path_factory.mktemp("trainer") / "tuned"
    model, tokenizer = AutoModelForSeq2SeqLM.from_pretrained(EVERYDAY), load_model(EVERYDAY)[1]
    trainer = trainer_for(model, tokenizer, folder)
    trainer.train()
    trainer.save_model()
    trainer.create_model_card()
    return folder


@pytest.mark.parametrize("part", ["", "checkpoint-1"])
def test_a_push_after_trainer_has_the_licence_the_credit_and_the_tags(tuned, hub, part):
    for _ in range(2):
        push(tuned / part, "user/name", private=False)
    card = hub.repos["user/name"].files["README.md"]
    assert_credits_the_everyday_model(card)
    assert b"\nlicense: cc-by-4.0\n" in card and b"`>>de<<`" in card and card.count(b"## Lineage") == 1


def test_the_lineage_goes_on_to_exports_children_and_every_way_of_pushing(tuned, hub, tmp_path):
    export(tuned / "checkpoint-1", "marian", tmp_path / "export")
    settings = {
        "source": "en",
        "target": "de",
        "steps": 1,
        "anchor": 0,
        "replay": 0,
        "beams": 1,
        "augment": 0,
    }
    run = train(PAIRS[:20], tmp_path / "child", from_model=tuned, **settings)
    for folder in (tmp_path / "export", run.output):
        assert_credits_the_everyday_model((folder / "README.md").read_text("utf-8"))
        assert Card.read(folder / "README.md").metadata["license"] == "cc-by-4.0"

    model, tokenizer = load_model(tmp_path / "export")
    assert [each["name"] for each in model.lineage] == ["export", "checkpoint-1", "everyday-en-de"]
    for _ in range(2):
        model.push_to_hub("user/method")
    assert_credits_the_everyday_model(card := hub.repos["user/method"].files["README.md"])
    assert card.count(b"## Lineage") == 1
    trainer_for(model, tokenizer, tmp_path / "again").push_to_hub()  # it writes a card of its own
    assert_credits_the_everyday_model(hub.repos["user/again"].files["NOTICE.md"])


def test_new_weights_from_a_fine_tuned_models_config_have_no_lineage(tuned, tmp_path):
    Model(Model.config_class.from_pretrained(tuned, d_model=8)).save_pretrained(tmp_path)
    assert not json.loads((tmp_path / "config.json").read_text("utf-8"))["lineage"]
    assert not (tmp_path / "NOTICE.md").exists()


SUBCLASS = """
from vanilla_transformer import VanillaTransformerForConditionalGeneration
{imports}

class Doubled(VanillaTransformerForConditionalGeneration):
    def forward(self, *args, **kwargs):
        output = super().forward(*args, **kwargs)
        output.logits = {factor} * output.logits
        return output
"""


@pytest.fixture
def saved_subclass(trained, tmp_path, monkeypatch):
    """Saves, by Trainer, a subclass in a module of its own. The class is forgotten afterwards."""
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr("transformers.dynamic_module_utils.HF_MODULES_CACHE", str(tmp_path / "modules"))

    def save(module, factor=2, imports=""):
        (tmp_path / f"{module}.py").write_text(SUBCLASS.format(factor=factor, imports=imports))
        kind = __import__(module).Doubled
        trainer_for(
            kind.from_pretrained(trained), load_model(trained)[1], tmp_path / f"{module}-saved"
        ).save_model()
        kind.__name__ = "Forgotten"
        del sys.modules[module]
        return tmp_path / f"{module}-saved"

    return save


def test_a_subclass_saved_by_trainer_is_pushed_and_opens_as_remote_code(saved_subclass, both, batch, hub):
    for factor in (2, 3):
        push(saved_subclass(f"times{factor}", factor), f"user/times{factor}", private=False)
    with pytest.raises(ValueError, match="class Doubled.*trust_remote_code"):
        AutoModelForSeq2SeqLM.from_pretrained("user/times2")
    for factor in (2, 3):  # two repositories' classes of one name stay apart
        model = AutoModelForSeq2SeqLM.from_pretrained(f"user/times{factor}", trust_remote_code=True)
        assert_close(model(**batch).logits, factor * both()[0](**batch).logits)


def test_a_model_that_nobody_else_could_open_is_not_pushed(saved_subclass, trained, hub, tmp_path, caplog):
    class InAScript(Model):
        def forward(self, *args, **kwargs):
            return super().forward(*args, **kwargs)

    (tmp_path / "my_helpers.py").write_text("")
    swapped = Gelu.from_pretrained(trained)
    swapped.__class__ = Model
    folders = {
        "my_helpers": saved_subclass("importing", imports="import my_helpers"),
        "Doubled": saved_subclass("layers"),
    }
    for name, model in {"InAScript": InAScript.from_pretrained(trained), "GeluFeedForward": swapped}.items():
        for part in (model, load_model(trained)[1]):
            part.save_pretrained(folders.setdefault(name, tmp_path / name))
        with pytest.raises(ValueError, match=f"source of {name} is not saved"):
            model.push_to_hub("user/name")
    for name, folder in folders.items():
        assert f"{name} is not saved with the model" in caplog.text
        with pytest.raises(UserError, match=f"{name} is not saved with the model"):
            push(folder, "user/name", private=False)
    assert not hub.repos["user/name"].files
    assert "class FeedForward" in (folders["Doubled"] / "layers.py").read_text("utf-8")
