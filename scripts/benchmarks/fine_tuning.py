"""What `train --from` gains on a new subject, and loses on the parent's own, with no settings given.

Both corpora need a validation and a test split. Choose settings by the first. For example:
    python scripts/benchmarks/fine_tuning.py --model model_cards/multi30k-en-de --source en --target de \\
        --subject data/everyday --general data/multi30k
"""

import argparse
import json
import random
import time
from collections.abc import Sequence
from tempfile import TemporaryDirectory

from datasets import DatasetDict

from vanilla_transformer import Translator, train
from vanilla_transformer.data.cache import scan
from vanilla_transformer.data.corpus import load_corpus


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--model", required=True, help="the parent")
    parser.add_argument("--subject", required=True, help="the corpus to draw pairs from")
    parser.add_argument("--general", required=True, help="the parent's own corpus")
    parser.add_argument("--source", required=True)
    parser.add_argument("--target", required=True)
    parser.add_argument(
        "--subject-source", help="the subject's source language, if it is a dialect of --source"
    )
    parser.add_argument("--pairs", type=int, nargs="+", default=[200, 2_000, 20_000])
    parser.add_argument("--settings", type=json.loads, nargs="+", default=[{}], help='such as {"anchor": 0}')
    args = parser.parse_args(argv)

    languages = {"source": args.source, "target": args.target}
    subject = load_corpus(args.subject, args.subject_source or args.source, args.target)
    general = load_corpus(args.general, **languages)
    splits = [corpus.splits[name] for name in ("validation", "test") for corpus in (subject, general)]
    scored = {text for split in splits for pair in scan(split) for text in pair}
    pairs = [pair for pair in scan(subject.training_splits()[0]) if scored.isdisjoint(pair)]
    random.Random(0).shuffle(pairs)

    def bleu(translator: Translator) -> list[float]:
        return [translator.evaluate(DatasetDict(test=split), **languages)["bleu"] for split in splits]

    before = bleu(Translator.from_pretrained(args.model))
    print("| Pairs | Settings | Validation: subject | general | Test: subject | general | Minutes |")
    print("|---:|---|---:|---:|---:|---:|---:|")
    print(f"| 0 | | {' | '.join(f'{score:.2f}' for score in before)} | |", flush=True)
    for size in args.pairs:
        for settings in args.settings:
            with TemporaryDirectory() as folder:
                started = time.monotonic()
                run = train(pairs[:size], folder, from_model=args.model, settings=settings, **languages)
                minutes = (time.monotonic() - started) / 60
            cells = (
                f"{new:.2f} ({new - old:+.2f})" for old, new in zip(before, bleu(run.translator), strict=True)
            )
            given = json.dumps(settings) if settings else ""
            print(f"| {size:,} | {given} | {' | '.join(cells)} | {minutes:.1f} |", flush=True)


if __name__ == "__main__":
    main()
