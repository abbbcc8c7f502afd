"""The share of each feed-forward network's units that fire on under one validation token in a thousand.

For example:
    python scripts/dead_units.py --model MODEL --data DATA --source en --target de
"""

import argparse
import json
from collections import defaultdict
from functools import partial
from itertools import islice

import torch

from vanilla_transformer import Translator
from vanilla_transformer.data.cache import scan
from vanilla_transformer.data.corpus import load_corpus
from vanilla_transformer.data.directions import Direction, model_input

SENTENCES, RARELY = 200, 0.001


@torch.no_grad()
def dead_units(translator: Translator, direction: Direction, pairs: list[tuple[str, str]]) -> dict:
    model, fired = translator.model, defaultdict(list)

    def note(layer: str, _module: object, _inputs: object, output: torch.Tensor) -> None:
        fired[layer].append(output[0] > 0)  # [tokens, d_ff]

    for name, module in model.model.named_modules():
        if name.endswith(".feed_forward.w_1"):
            module.register_forward_hook(partial(note, name.removesuffix(".feed_forward.w_1")))
    for source, target in pairs:  # one at a time, so that there is no padding
        text = model_input(model.config, source, direction)
        model(**translator.tokenizer(text, text_target=target, return_tensors="pt").to(model.device))
    rates = {layer: torch.cat(rows).float().mean(0) for layer, rows in fired.items()}
    return {layer: round((rate < RARELY).float().mean().item(), 2) for layer, rate in rates.items()}


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    for name in ("model", "data", "source", "target"):
        parser.add_argument(f"--{name}", required=True)
    args = parser.parse_args(argv)
    _, validation = load_corpus(args.data, args.source, args.target).training_splits()
    direction, pairs = Direction(args.source, args.target), list(islice(scan(validation), SENTENCES))
    print(json.dumps(dead_units(Translator.from_pretrained(args.model), direction, pairs)))


if __name__ == "__main__":
    main()
