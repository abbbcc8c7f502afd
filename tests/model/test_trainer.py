"""Fine-tuning with stock Seq2SeqTrainer and PEFT."""

import copy

import pytest
import torch
from peft import LoraConfig, PeftModel, get_peft_model
from torch.testing import assert_close
from transformers import (
    AutoModelForSeq2SeqLM,
    DataCollatorForSeq2Seq,
    Seq2SeqTrainer,
    Trainer,
    TrainingArguments,
)
from transformers import Seq2SeqTrainingArguments as Arguments

from vanilla_transformer import Translator
from vanilla_transformer.inference.metrics import bleu_metrics

QUIET = {"use_cpu": True, "disable_tqdm": True, "save_strategy": "no", "per_device_train_batch_size": 4}
ONE_PLAIN_STEP = {"max_steps": 1, "optim": "sgd", "learning_rate": 1.0, "max_grad_norm": 0}


@pytest.fixture
def new_model(build, tokenizer):
    return lambda **settings: build(**({"vocab_size": len(tokenizer), "dropout": 0} | settings))


@pytest.fixture
def rows(tokenizer, pairs):
    return [tokenizer(source, text_target=target) for source, target in pairs[:8]]


@pytest.fixture
def train(tokenizer, rows, tmp_path):
    def train(model, rows=rows, trainer_class=Seq2SeqTrainer, resume=None, **settings):
        trainer = trainer_class(
            model,
            Arguments(tmp_path, **(QUIET | settings)),
            DataCollatorForSeq2Seq(tokenizer, model),
            train_dataset=rows,
            processing_class=tokenizer,
            compute_metrics=bleu_metrics(tokenizer),
        )
        trainer.train(resume)
        return trainer

    return train


def assert_same_weights(first, second):
    assert_close(first.model.state_dict(), second.model.state_dict())


def test_a_model_learns_and_still_translates_with_a_cache_once_saved(new_model, train, rows, pairs, tmp_path):
    generation = {"predict_with_generate": True, "per_device_eval_batch_size": 3}
    trainer = train(new_model(d_model=32), max_steps=100, learning_rate=0.01, **generation)
    sources, targets = map(list, zip(*pairs[:8], strict=True))

    output = trainer.predict(rows)
    assert output.metrics["test_bleu"] == pytest.approx(100)
    assert (output.label_ids == -100).any()
    assert trainer.processing_class.batch_decode(output.predictions, skip_special_tokens=True) == targets
    assert trainer.processing_class.batch_decode(output.label_ids, skip_special_tokens=True) == targets

    trainer.save_model()
    translator, lengths = Translator.from_pretrained(tmp_path, device="cpu"), []
    assert translator.translate(sources) == targets
    layer = translator.model.get_decoder().layers[0]
    layer.register_forward_pre_hook(lambda _, args: lengths.append(args[0].shape[1]))
    assert translator.model.generate(torch.tensor([rows[0].input_ids]))[0, 1:].tolist() == rows[0].labels
    assert set(lengths) == {1}


@pytest.mark.parametrize("trainer_class", [Trainer, Seq2SeqTrainer])
@pytest.mark.parametrize("smoothing", [0, 0.1])
def test_accumulating_targets_of_2_and_50_tokens_equals_one_batch(new_model, train, trainer_class, smoothing):
    rows = [{"input_ids": [5, 6, 3], "labels": [7, 3]}, {"input_ids": [8, 3], "labels": [*range(10, 59), 3]}]
    settings = ONE_PLAIN_STEP | {"trainer_class": trainer_class, "label_smoothing_factor": smoothing}
    whole = train(new_model(), rows, **settings)
    parts = train(new_model(), rows, per_device_train_batch_size=1, gradient_accumulation_steps=2, **settings)
    assert_same_weights(whole, parts)
    assert not torch.allclose(whole.model.lm_head.weight, new_model().lm_head.weight, atol=0.01)


@pytest.mark.parametrize(("in_config", "in_trainer"), [(0.2, 0), (0, 0.2), (0.2, 0.2), (0.1, 0.2)])
def test_label_smoothing_is_applied_exactly_once(new_model, train, rows, in_config, in_trainer):
    model = new_model(label_smoothing=in_config)
    source, labels = torch.tensor([rows[0].input_ids]), torch.tensor([rows[0].labels])
    expected = torch.nn.CrossEntropyLoss(label_smoothing=0.2)(
        model(source, labels=labels).logits[0], labels[0]
    )
    trainer = train(model, rows[:1], label_smoothing_factor=in_trainer, max_steps=1)
    assert trainer.state.log_history[-1]["train_loss"] == pytest.approx(expected.item(), rel=1e-5)


def test_activation_checkpointing_changes_no_weight(new_model, train):
    renamed = hasattr(TrainingArguments, "activation_checkpointing")  # within the range we support
    name = "activation_checkpointing" if renamed else "gradient_checkpointing"
    checkpointed = train(new_model(dropout=0.1), **{name: True}, **ONE_PLAIN_STEP)
    assert getattr(checkpointed.model, f"is_{name}")
    assert_same_weights(checkpointed, train(new_model(dropout=0.1), **ONE_PLAIN_STEP))


def test_resuming_midway_through_an_epoch_gives_the_same_weights(new_model, train, tmp_path):
    settings = {"max_steps": 5, "learning_rate": 0.01}
    straight = train(new_model(dropout=0.1), save_strategy="steps", save_steps=3, **settings)
    other = new_model(dropout=0.1, initializer_factor=0.5)
    assert_same_weights(straight, train(other, resume=str(tmp_path / "checkpoint-3"), **settings))


def test_added_tokens_keep_the_embeddings_tied_and_can_be_learnt(
    new_model, train, tokenizer, batch, tmp_path
):
    model, tokenizer, size = new_model(d_model=32), copy.deepcopy(tokenizer), len(tokenizer)
    before = model(**batch).logits.detach()
    tokenizer.add_tokens(["zebra"])
    model.resize_token_embeddings(len(tokenizer))
    assert_close(model(**batch).logits[..., :size], before)

    row = tokenizer("zebra", text_target="zebra")
    assert size in row.labels
    train(model, [row], max_steps=50, learning_rate=0.01).save_model()
    for each in (model, AutoModelForSeq2SeqLM.from_pretrained(tmp_path)):
        assert each.lm_head.weight is each.get_encoder().embed_tokens.weight
        assert each.lm_head.weight is each.get_decoder().embed_tokens.weight
        assert each.generate(torch.tensor([row.input_ids]))[0, 1:].tolist() == row.labels


def test_lora_trains_adapters_alone_and_translates_once_merged(
    new_model, train, rows, pairs, tokenizer, tmp_path
):
    new_model(d_model=32).save_pretrained(tmp_path / "base")
    base = AutoModelForSeq2SeqLM.from_pretrained(tmp_path / "base")
    lora = LoraConfig(task_type="SEQ_2_SEQ_LM", target_modules=["w_q", "w_k", "w_v", "w_o", "w_1", "w_2"])
    model = get_peft_model(base, lora)
    assert all(("lora_" in name) == weight.requires_grad for name, weight in model.named_parameters())
    settings = {"max_steps": 50, "learning_rate": 0.02, "predict_with_generate": True}
    trainer = train(model, rows[:2], **settings)
    assert trainer.evaluate(rows[:2])["eval_bleu"] == pytest.approx(100)

    trainer.save_model()
    base = AutoModelForSeq2SeqLM.from_pretrained(tmp_path / "base")
    merged = PeftModel.from_pretrained(base, tmp_path).merge_and_unload()
    sources, targets = map(list, zip(*pairs[:2], strict=True))
    assert Translator(merged, tokenizer).translate(sources) == targets
