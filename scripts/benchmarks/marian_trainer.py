"""The `train` command beside Marian's C++ trainer, with `small`'s shape and vocabulary, on all the cores.

It needs `pip install pymarian`. Each trains in turn on 200,000 target tokens, and its log gives its speed.

For example:
    python scripts/benchmarks/marian_trainer.py --data bentrevett/multi30k
"""

import json
import re
import statistics
import subprocess
import sys
import tempfile
from functools import partial
from itertools import product
from pathlib import Path

import torch
from timing import argument_parser

from vanilla_transformer.data.corpus import load_corpus
from vanilla_transformer.data.tokens import default_vocab_size, learn_vocabulary, tokenise
from vanilla_transformer.training.presets import SMALL

MARIAN = (
    f"pymarian train --type transformer --dim-emb {SMALL.d_model} --transformer-dim-ffn {SMALL.d_ff} "
    f"--transformer-heads {SMALL.num_heads} --enc-depth {SMALL.encoder_layers} "
    f"--dec-depth {SMALL.decoder_layers} --transformer-ffn-activation relu --tied-embeddings-all "
    "--transformer-dropout 0.1 --label-smoothing 0.1 --train-sets source target --vocabs vocab.yml vocab.yml "
    "--max-length 256 --mini-batch 500 --maxi-batch 100 --after 200000t --disp-freq 10 --workspace 1024 "
    "--overwrite --no-reload"
)
WITHOUT_VALIDATION = (
    "from vanilla_transformer import cli; from vanilla_transformer.training import monitor; "
    "monitor.VALIDATIONS = 1; raise SystemExit(cli.main())"
)


def marian(folder: str, size: int, flags: str) -> float:
    """Target tokens a second. Each core takes batches of `size` tokens."""
    command = f"{MARIAN} --cpu-threads {torch.get_num_threads()} --mini-batch-words {size} {flags}"
    log = subprocess.run(command.split(), cwd=folder, capture_output=True, text=True, check=True).stderr
    rows = re.findall(r"after ([\d,]+) : Time ([\d.]+)s", log)
    tokens = [int(total.replace(",", "")) for total, _ in rows]
    return (tokens[-1] - tokens[0]) / sum(float(seconds) for _, seconds in rows[1:])


def ours(data: list[str], flags: str) -> float:
    """The median of the logged speeds. Validation is left out, as Marian does none."""
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-c", WITHOUT_VALIDATION, "train", *data, "--output", folder]
        subprocess.run([*command, *flags.split()], capture_output=True, check=True)
        rows = map(json.loads, Path(folder, "metrics.jsonl").read_text().splitlines())
        return statistics.median(row["tokens_per_second"] for row in rows if "tokens_per_second" in row)


def main() -> None:
    args = argument_parser(__doc__).parse_args()
    texts = load_corpus(args.data, args.source, args.target).training_splits()[0]
    tokenizer = learn_vocabulary(texts, size=default_vocab_size(len(texts), spelling=True))  # `small`'s
    pairs = tokenise(texts, tokenizer)
    with tempfile.TemporaryDirectory() as folder:
        words = ["</s>", "<unk>", *map(str, range(2, len(tokenizer)))]  # Marian reads our ids as its words
        Path(folder, "vocab.yml").write_text(json.dumps({word: i for i, word in enumerate(words)}))
        for side, name in enumerate(["source", "target"]):
            lines = (" ".join(map(str, pairs[row][side][:-1])) for row in pairs.usable.tolist())
            Path(folder, name).write_text("\n".join(lines) + "\n")
        data = ["--data", args.data, "--source", args.source, "--target", args.target]
        turns = {"`train`": partial(ours, data, f"--steps 100 --dropout 0.1 --vocab-size {len(tokenizer)}")}
        for size, flags in product([1024, 2048], ["", "--sync-sgd"]):
            turns[f"Marian, {size} tokens {flags}"] = partial(marian, folder, size, flags)
        speeds = [{name: turn() for name, turn in turns.items()} for _ in range(args.rounds)]
    for name in turns:
        print(f"| {name} | {statistics.median(each[name] for each in speeds):,.0f} |")


if __name__ == "__main__":
    main()
