"""Train a new model with Seq2SeqTrainer, given `train`'s optimiser and schedule, and score it.

`--adamw RATE` uses Trainer's own optimiser and schedule instead, to compare. For example:
    python scripts/trainer_recipe.py --data bentrevett/multi30k --source en --target de --output run
"""

import argparse
import contextlib
import math
import sys
from pathlib import Path

import torch
from transformers import DataCollatorForSeq2Seq, Seq2SeqTrainer, Seq2SeqTrainingArguments

from vanilla_transformer import (
    Translator,
    VanillaTransformerConfig,
    VanillaTransformerForConditionalGeneration,
    VanillaTransformerTokenizer,
)
from vanilla_transformer.data.corpus import load_corpus
from vanilla_transformer.training.optimizers import optimizer_and_schedule


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    for name in ("--data", "--source", "--target", "--output"):
        parser.add_argument(name, required=True)
    parser.add_argument("--epochs", type=float, default=3)
    parser.add_argument("--batch-size", type=int, default=128, help="sentence pairs")
    parser.add_argument("--adamw", type=float, metavar="RATE")
    args = parser.parse_args(argv)
    if Path(args.output, "config.json").exists():
        parser.error(f"{args.output} already holds a model. Choose another --output.")

    texts, validation = load_corpus(args.data, args.source, args.target).training_splits()
    tokenizer = VanillaTransformerTokenizer().train_new_from_iterator(
        [*texts["source"], *texts["target"]], 6000
    )
    pairs = texts.map(lambda rows: tokenizer(rows["source"], text_target=rows["target"]), batched=True)
    shape = {"d_model": 128, "d_ff": 256, "num_heads": 4, "encoder_layers": 4, "decoder_layers": 2}
    languages = {"source_language": args.source, "target_language": args.target}
    config = VanillaTransformerConfig(vocab_size=len(tokenizer), initializer_factor=0.5, **shape, **languages)
    training = Seq2SeqTrainingArguments(
        args.output,
        per_device_train_batch_size=args.batch_size,
        train_sampling_strategy="group_by_length",
        save_strategy="no",
        dataloader_pin_memory=torch.cuda.is_available(),
        # Only `--adamw` uses these three.
        learning_rate=args.adamw or 0,
        warmup_steps=0.1,
        adam_beta2=0.98,
    )
    training.max_steps = math.ceil(
        args.epochs * len(pairs) / (training.train_batch_size * training.world_size)
    )
    torch.manual_seed(0)
    model = VanillaTransformerForConditionalGeneration(config).to(training.device)

    trainer = Seq2SeqTrainer(
        model,
        training,
        DataCollatorForSeq2Seq(tokenizer, model),
        train_dataset=pairs,
        processing_class=tokenizer,
        optimizers=(None, None) if args.adamw else optimizer_and_schedule(model, training.max_steps),
    )
    with contextlib.redirect_stdout(sys.stderr):  # Trainer's log is progress, not a result
        trainer.train()
    trainer.save_model()
    scores = Translator(model, tokenizer).evaluate(validation)
    print(f"Validation BLEU {scores['bleu']:.2f}, chrF {scores['chrf']:.2f}")


if __name__ == "__main__":
    main()
