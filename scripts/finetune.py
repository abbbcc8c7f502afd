"""Fine-tune a translation model with Seq2SeqTrainer, and print BLEU on unseen sentences before and after.

For example:
    python scripts/finetune.py --model runs/multi30k --data data/tatoeba/pairs --output runs/tatoeba
"""

import argparse
import contextlib
import sys
from collections.abc import Sequence
from pathlib import Path

import torch
from transformers import DataCollatorForSeq2Seq, Seq2SeqTrainer, Seq2SeqTrainingArguments

from vanilla_transformer import Translator
from vanilla_transformer.data.corpus import load_corpus
from vanilla_transformer.data.directions import (
    Direction,
    choose_direction,
    config_fields,
    model_input,
    tag,
    tagged_targets,
)
from vanilla_transformer.data.holdout import is_empty
from vanilla_transformer.errors import UserError
from vanilla_transformer.inference.loading import load_model
from vanilla_transformer.inference.metrics import score


def parse_arguments(argv: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--model", required=True, help="a folder or a Hub id")
    parser.add_argument("--data", required=True, help="anything that `vanilla-transformer train` reads")
    parser.add_argument("--output", required=True, help="folder for the fine-tuned model")
    parser.add_argument("--source", help="language code; the model's by default")
    parser.add_argument("--target", help="language code; the model's by default")
    parser.add_argument("--epochs", type=float, default=1)
    parser.add_argument("--learning-rate", type=float, default=1e-3)
    parser.add_argument("--batch-size", type=int, default=32, help="sentence pairs")
    args = parser.parse_args(argv)
    if Path(args.output, "config.json").exists():
        parser.error(f"{args.output} already holds a model. Choose another --output.")
    return args


def main(argv: Sequence[str] | None = None) -> None:
    args = parse_arguments(argv)
    model, tokenizer = load_model(args.model)
    config = model.config
    corpus = load_corpus(
        args.data, args.source or config.source_language, args.target or config.target_language
    )
    # The model keeps its directions, and reads each source with the tag that it was trained with, if any.
    config.update(config_fields([Direction(corpus.source, corpus.target)], config))
    direction = choose_direction(config, corpus.source, corpus.target)
    if direction.target in tagged_targets(config) and tag(direction.target) not in tokenizer.get_vocab():
        raise UserError(f"The model does not write {corpus.target}. `train --from` can add a language.")
    split, unseen = corpus.evaluation_split()
    limit = min(tokenizer.model_max_length, config.max_position_embeddings)
    pairs = (
        corpus.training_splits()[0]
        .filter(lambda pair: not is_empty(pair["source"], pair["target"]))
        .map(
            lambda pair: tokenizer(model_input(config, pair["source"], direction), text_target=pair["target"])
        )
        .filter(lambda pair: max(len(pair["input_ids"]), len(pair["labels"])) <= limit)
    )
    print(f"Training on {len(pairs):,} non-empty pairs of at most {limit:,} tokens.", file=sys.stderr)

    # The model smooths its own loss, by `config.label_smoothing`.
    training = Seq2SeqTrainingArguments(
        args.output,
        num_train_epochs=args.epochs,
        per_device_train_batch_size=args.batch_size,
        train_sampling_strategy="group_by_length",
        learning_rate=args.learning_rate,
        warmup_steps=0.1,
        adam_beta2=0.98,
        logging_steps=100,
        save_strategy="no",
        dataloader_pin_memory=torch.cuda.is_available(),
    )
    collator = DataCollatorForSeq2Seq(tokenizer, model)
    trainer = Seq2SeqTrainer(model, training, collator, train_dataset=pairs, processing_class=tokenizer)

    def report(when: str) -> None:
        translations = Translator(model, tokenizer).translate(unseen["source"], split_sentences=False)
        scores = score(translations, unseen["target"], corpus.target)
        print(
            f"{when}: BLEU {scores['bleu']:.2f}, chrF {scores['chrf']:.2f} "
            f"on {len(unseen):,} {split} sentences ({scores['signature']})",
            flush=True,
        )

    report("before")
    with contextlib.redirect_stdout(sys.stderr):  # Trainer's log is progress, not a result
        trainer.train()
    trainer.save_model()
    report("after")


if __name__ == "__main__":
    try:
        main()
    except UserError as error:
        sys.exit(f"error: {error}")
