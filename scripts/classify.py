"""Train a text classifier on the Transformer's encoder with Trainer, and print its accuracy.

    python scripts/classify.py --data data/trec --output runs/trec --hold-out 0 --test

DATA is a folder or a Hub dataset with `text` and `label` columns and a `train` split. Without a
validation split, a share of `train` is held out.
"""

import argparse
import contextlib
import sys
from collections.abc import Sequence
from typing import Any

import torch
from datasets import ClassLabel, DatasetDict, load_dataset
from transformers import DataCollatorWithPadding, EvalPrediction, Trainer, TrainingArguments, set_seed

from vanilla_transformer import (
    VanillaTransformerConfig,
    VanillaTransformerForSequenceClassification,
    VanillaTransformerTokenizer,
)
from vanilla_transformer.errors import UserError
from vanilla_transformer.word_vectors import load_word_vectors


def parse_arguments(argv: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--data", required=True)
    parser.add_argument("--output", required=True, help="folder for the classifier and its tokenizer")
    parser.add_argument("--test", action="store_true", help="also score the test split")
    parser.add_argument("--hold-out", type=float, default=0.1, help="0 trains on all of `train`")
    parser.add_argument("--model", help="start from this model's encoder and tokenizer")
    parser.add_argument("--vectors", help="start the embeddings from this word2vec file")
    parser.add_argument("--d-model", type=int, default=168, help="of a new model; the width of --vectors")
    parser.add_argument("--layers", type=int, default=2, help="of a new model")
    parser.add_argument("--dropout", type=float, default=0.3)
    parser.add_argument("--word-dropout", type=float, default=0.3, help="share of tokens hidden in training")
    parser.add_argument("--epochs", type=float, default=16)
    parser.add_argument("--learning-rate", type=float, default=6e-4)
    parser.add_argument("--seed", type=int, default=1)
    return parser.parse_args(argv)


def read_splits(data: str, hold_out: float, test: bool) -> DatasetDict:
    splits = load_dataset(data)
    for name in ["train", "test"] if test else ["train"]:
        if name not in splits or not {"text", "label"} <= set(splits[name].column_names):
            raise UserError(f"{data} needs a {name} split with `text` and `label` columns.")
    if not isinstance(splits["train"].features["label"], ClassLabel):
        labels = ClassLabel(names=sorted({str(label) for part in splits.values() for label in part["label"]}))
        splits = splits.map(lambda row: {"number": labels.str2int(str(row["label"]))}, remove_columns="label")
        splits = splits.rename_column("number", "label").cast_column("label", labels)
    if hold_out and "validation" not in splits:
        splits["train"], splits["validation"] = splits["train"].train_test_split(hold_out, seed=0).values()
    return splits


def build(args: argparse.Namespace, texts: Sequence[str], labels: list[str]) -> tuple[Any, Any]:
    """The classifier and its tokenizer."""
    settings = {
        "id2label": dict(enumerate(labels)),
        "label2id": {label: number for number, label in enumerate(labels)},
        "dropout": args.dropout,
    }
    if args.model:
        tokenizer = VanillaTransformerTokenizer.from_pretrained(args.model)
        model = VanillaTransformerForSequenceClassification.from_pretrained(args.model, **settings)
    else:
        # Words seen once become <unk>, so that the model learns what to make of an unknown word.
        tokenizer = VanillaTransformerTokenizer("word", model_max_length=512)
        tokenizer = tokenizer.train_new_from_iterator(texts, 30_000, min_frequency=2)
        shape = {"d_model": args.d_model, "d_ff": 2 * args.d_model, "encoder_layers": args.layers}
        config = VanillaTransformerConfig(
            vocab_size=len(tokenizer), num_heads=4, initializer_factor=0.5, **shape, **settings
        )
        model = VanillaTransformerForSequenceClassification(config)
        # A rare word's embedding hardly moves in training, so it starts small, to add little noise.
        model.get_input_embeddings().weight.data *= 0.1
    if args.vectors:
        print(load_word_vectors(model, tokenizer, args.vectors), file=sys.stderr)
    return model, tokenizer


def accuracy(output: EvalPrediction) -> dict[str, float]:
    return {"accuracy": (output.predictions.argmax(-1) == output.label_ids).mean()}


def main(argv: Sequence[str] | None = None) -> None:
    args = parse_arguments(argv)
    set_seed(args.seed)
    splits = read_splits(args.data, args.hold_out, args.test)
    model, tokenizer = build(args, splits["train"]["text"], splits["train"].features["label"].names)
    splits = splits.map(lambda rows: tokenizer(rows["text"], truncation=True), batched=True)
    pad = DataCollatorWithPadding(tokenizer)

    def collate(rows: list[dict[str, Any]]) -> dict[str, torch.Tensor]:
        batch = pad(rows)
        if model.training:
            hidden = torch.rand(batch["input_ids"].shape) < args.word_dropout
            batch["input_ids"].masked_fill_(hidden, tokenizer.unk_token_id)
        return batch

    training = TrainingArguments(
        args.output,
        num_train_epochs=args.epochs,
        per_device_train_batch_size=50,
        per_device_eval_batch_size=100,
        train_sampling_strategy="group_by_length",
        learning_rate=args.learning_rate,
        warmup_steps=0.1,
        weight_decay=0.1,
        label_smoothing_factor=0.1,
        eval_strategy="epoch" if "validation" in splits else "no",
        logging_strategy="epoch",
        save_strategy="no",
        dataloader_pin_memory=torch.cuda.is_available(),
        seed=args.seed,
    )
    trainer = Trainer(
        model,
        training,
        data_collator=collate,
        train_dataset=splits["train"],
        eval_dataset=splits.get("validation"),
        processing_class=tokenizer,
        compute_metrics=accuracy,
    )
    with contextlib.redirect_stdout(sys.stderr):  # Trainer's log is progress, not a result
        trainer.train()
    trainer.save_model()
    for name in ["validation", "test"] if args.test else ["validation"]:
        if name in splits:
            score = trainer.predict(splits[name]).metrics["test_accuracy"]
            print(f"{name} accuracy: {score:.1%} of {len(splits[name]):,}")


if __name__ == "__main__":
    try:
        main()
    except (UserError, OSError) as error:
        sys.exit(f"error: {error}")
