"""Train a stock MarianMTModel of the `small` preset's shape with Seq2SeqTrainer, and score it.

For example:
    python scripts/benchmarks/marian_baseline.py --data bentrevett/multi30k --source en --target de --epochs 4
"""

import argparse
import contextlib
import json
import sys
import tempfile

import torch
from transformers import DataCollatorForSeq2Seq, MarianMTModel, Seq2SeqTrainer, Seq2SeqTrainingArguments

from vanilla_transformer import VanillaTransformerConfig, VanillaTransformerForConditionalGeneration
from vanilla_transformer.data.corpus import load_corpus
from vanilla_transformer.data.tokens import learn_vocabulary
from vanilla_transformer.inference.metrics import score
from vanilla_transformer.sharing.export import to_marian
from vanilla_transformer.training.presets import PRESETS


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    for name in ("--data", "--source", "--target"):
        parser.add_argument(name, required=True)
    parser.add_argument("--epochs", type=float, required=True)
    parser.add_argument("--learning-rate", type=float, default=2e-3)
    parser.add_argument("--batch-size", type=int, default=64, help="sentence pairs")
    parser.add_argument("--dropout", type=float, default=0.1)
    args = parser.parse_args(argv)

    train, validation = load_corpus(args.data, args.source, args.target).training_splits()
    tokenizer = learn_vocabulary(train)
    pairs = train.map(lambda batch: tokenizer(batch["source"], text_target=batch["target"]), batched=True)
    shape = VanillaTransformerConfig(**PRESETS["small"].shape(), vocab_size=len(tokenizer))
    ours = VanillaTransformerForConditionalGeneration(shape)
    torch.manual_seed(0)
    config = to_marian(ours).config
    config.dropout = args.dropout
    model = MarianMTModel(config)  # the same shape, with Marian's own initial weights

    with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(sys.stderr):
        training = Seq2SeqTrainingArguments(
            folder,
            num_train_epochs=args.epochs,
            per_device_train_batch_size=args.batch_size,
            train_sampling_strategy="group_by_length",
            learning_rate=args.learning_rate,
            warmup_steps=0.2,
            adam_beta2=0.98,
            label_smoothing_factor=0.1,
            save_strategy="no",
            dataloader_pin_memory=False,
        )
        trainer = Seq2SeqTrainer(
            model, training, DataCollatorForSeq2Seq(tokenizer, model), train_dataset=pairs
        )
        minutes = trainer.train().metrics["train_runtime"] / 60

    translations = []
    for batch in validation.iter(128):
        inputs = tokenizer(batch["source"], padding=True, return_tensors="pt").to(model.device)
        limit = inputs.input_ids.shape[1] + 50
        output = model.eval().generate(**inputs, num_beams=4, max_length=limit, use_cache=True)
        translations += tokenizer.batch_decode(output, skip_special_tokens=True)
    print(
        json.dumps(vars(args) | {"minutes": minutes} | score(translations, validation["target"], args.target))
    )


if __name__ == "__main__":
    main()
