"""Score a model on a corpus, or score files, with BLEU and chrF."""

import json
from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import Any

from ..errors import UserError
from .options import (
    Once,
    add_data,
    add_model,
    add_search,
    load_translator,
    reading_options,
    search_options,
)


def add_arguments(parser: ArgumentParser) -> None:
    add_model(parser, required=False)
    add_data(parser, required=False)
    parser.add_argument("--split", help="the split to score (default: test, or else validation)")
    parser.add_argument("--hypotheses", action=Once, type=Path, metavar="FILE", help="translations to score")
    parser.add_argument(
        "--references", type=Path, action="append", metavar="FILE", help="references; repeat it for several"
    )
    parser.add_argument(
        "--baseline",
        action=Once,
        metavar="MODEL",
        help="test the difference in BLEU from this model, or with --hypotheses from this file",
    )
    parser.add_argument(
        "--output", action=Once, type=Path, metavar="FILE", help="write the translations here"
    )
    parser.add_argument("--json", action="store_true", help="print the result as JSON")
    add_search(parser)


def run(args: Namespace) -> None:
    from ..inference import evaluation
    from ..inference.loading import target_language
    from ..inference.metrics import score_files
    from ..runtime.processes import join_process_group

    if args.hypotheses and args.references and not args.data and not args.output:
        language = args.target or (target_language(args.model, args.source) if args.model else None)
        scores = score_files(args.hypotheses, args.references, language, args.encoding, args.baseline)
        name, scores = str(args.hypotheses), scores | {"split": None, "synthetic": False}
    elif args.model and args.data and not args.hypotheses:
        evaluation.check_output(args.output, args.data, args.references or [])
        with join_process_group("no", args.device) as group:
            translator = group.on_each(lambda: load_translator(args, args.model, group.device))
            baseline = group.on_each(
                lambda: args.baseline and load_translator(args, args.baseline, group.device)
            )
            languages = evaluation.languages_to_score(translator.model.config, args.source, args.target)
            reading = reading_options(args) | languages
            test = group.on_each(
                lambda: evaluation.load_test_set(args.data, args.split, args.references or [], **reading)
            )
            scores = evaluation.evaluate(
                test, translator, baseline, group, args.output, **search_options(args)
            )
        if not group.is_main:
            return
        name = " + ".join(args.data)
    else:
        raise UserError(
            "Give either --model and --data (and any --output), or --hypotheses and --references."
        )
    if args.json:
        print(json.dumps(scores))
    else:
        print_scores(scores, name, scores["split"])


def print_scores(scores: dict[str, Any], name: str, split: str | None) -> None:
    name = "sample (synthetic)" if name == "sample" else name
    print(f"{name}, {split}, {scores['sentences']:,} sentences" if split else name)
    print(f"BLEU {scores['bleu']:.2f}  {scores['signature']}")
    print(f"chrF {scores['chrf']:.2f}  {scores['chrf_signature']}")
    if baseline := scores.get("baseline"):
        print(f"Baseline: BLEU {baseline['bleu']:.2f}, chrF {baseline['chrf']:.2f}")
        difference = scores["bleu"] - baseline["bleu"]
        print(f"Difference: {difference:+.2f} BLEU, p = {scores['p_value']:.3f} by paired bootstrap")
