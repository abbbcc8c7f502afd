"""The encoder alone, and the classifier on it."""

import pytest
import torch
from torch.nn import functional as F
from torch.testing import assert_close
from transformers import Trainer, TrainingArguments, pipeline

from vanilla_transformer import VanillaTransformerEncoderModel
from vanilla_transformer import VanillaTransformerForSequenceClassification as Classifier


@pytest.fixture
def train(tokenizer, pairs, tmp_path):
    """Trains a model to tell English (0) from German (1)."""
    rows = [{**tokenizer(text), "label": label} for pair in pairs[:150] for label, text in enumerate(pair)]

    def train(model, **settings):
        arguments = TrainingArguments(
            tmp_path, use_cpu=True, disable_tqdm=True, save_strategy="no", **settings
        )
        trainer = Trainer(model, arguments, train_dataset=rows, processing_class=tokenizer)
        trainer.train()
        return trainer

    return train


@pytest.mark.parametrize(
    ("model_class", "new"),
    [(VanillaTransformerEncoderModel, set()), (Classifier, {"classifier.weight", "classifier.bias"})],
)
def test_a_translation_checkpoint_supplies_the_encoder(build, batch, tmp_path, model_class, new):
    translation = build()
    translation.save_pretrained(tmp_path)
    model, report = model_class.from_pretrained(tmp_path, output_loading_info=True)
    assert (set(report["missing_keys"]), set(report["unexpected_keys"])) == (new, set())
    assert not model.config.is_encoder_decoder
    output = model(batch["input_ids"], batch["attention_mask"], output_hidden_states=True)
    assert_close(output.hidden_states[-1], translation(**batch).encoder_last_hidden_state)


def test_a_saved_classifier_supplies_the_encoder(build, tmp_path):
    classifier = build(Classifier)
    classifier.save_pretrained(tmp_path)
    encoder = VanillaTransformerEncoderModel.from_pretrained(tmp_path)
    assert_close(encoder.state_dict(), classifier.model.state_dict())


def test_a_classifier_leaves_the_config_it_was_given_alone(build):
    config = build().config
    Classifier(config)
    assert config.is_encoder_decoder


def test_padding_does_not_change_a_classification(build, batch):
    model = build(Classifier)
    padded = model(batch["input_ids"], batch["attention_mask"]).logits
    assert_close(padded[1:2], model(batch["input_ids"][1:2, :3]).logits)


@pytest.mark.parametrize(
    ("count", "labels", "loss"),
    [
        (3, [0, 2, 1], F.cross_entropy),
        (1, [[0.5], [-1.0], [2.0]], F.mse_loss),
        (2, [[1.0, 1.0], [0.0, 1.0], [0.0, 0.0]], F.binary_cross_entropy_with_logits),
    ],
    ids=["one label", "regression", "many labels"],
)
def test_the_loss_suits_the_labels(build, batch, count, labels, loss):
    output = build(Classifier, num_labels=count)(batch["input_ids"], labels=torch.tensor(labels))
    assert_close(output.loss, loss(output.logits, torch.tensor(labels)))


def test_accumulation_equals_the_large_batch(build, train, tokenizer):
    step = {"max_steps": 1, "optim": "sgd", "learning_rate": 1.0, "max_grad_norm": 0}
    whole, parts = (build(Classifier, vocab_size=len(tokenizer), dropout=0) for _ in range(2))
    train(whole, per_device_train_batch_size=8, **step)
    train(parts, per_device_train_batch_size=2, gradient_accumulation_steps=4, **step)
    assert whole.classifier.bias.any()
    assert_close(whole.state_dict(), parts.state_dict())


def test_a_trained_classifier_works_in_the_pipeline(build, train, tokenizer, pairs, tmp_path):
    model = build(Classifier, vocab_size=len(tokenizer), id2label={0: "en", 1: "de"})
    train(model, max_steps=40, learning_rate=0.02, per_device_train_batch_size=16).save_model()
    classify = pipeline("text-classification", str(tmp_path), device="cpu")
    unseen = [text for pair in pairs[-5:] for text in pair]
    assert [answer["label"] for answer in classify(unseen, batch_size=4)] == ["en", "de"] * 5


def test_the_encoder_learns_from_image_patches(build):
    def noisy_lines(count):
        """Images of 8 × 8 pixels with a line across (0) or down (1), cut into four patches."""
        images, labels = 0.2 * torch.randn(count, 8, 8), torch.randint(2, (count,))
        images[torch.arange(count), torch.randint(8, (count,))] += 1
        images = torch.where(labels[:, None, None] == 1, images.mT, images)
        return F.unfold(images[:, None], kernel_size=4, stride=4).mT, labels

    model, project = build(Classifier, dropout=0, encoder_layers=1, d_model=32), torch.nn.Linear(16, 32)
    optimizer = torch.optim.Adam([*model.parameters(), *project.parameters()], lr=0.005)
    for _ in range(120):
        patches, labels = noisy_lines(64)
        optimizer.zero_grad()
        model(inputs_embeds=project(patches), labels=labels).loss.backward()
        optimizer.step()
    patches, labels = noisy_lines(200)
    assert (model(inputs_embeds=project(patches)).logits.argmax(-1) == labels).float().mean() > 0.9
