"""Score a model on a corpus, or score files, with BLEU and chrF."""

import json
from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import Any

from ..errors import UserError
from ..runtime.console import figure, print_scores
from .options import (
    Once,
    add_data,
    add_memory,
    add_reading,
    add_search,
    load_translator,
    reading_options,
    refuse_unused,
    search_options,
)

FOR_MODELS = (
    *("split", "data_config", "source_column", "target_column", "quotes", "overwrite", "ensemble"),
    *("beams", "length_penalty", "extra_length", "batch_size", "dtype", "device", "attn_implementation"),
)


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    several: dict[str, Any] = {"action": "extend", "nargs": "+", "default": []}
    add(
        "--model", **several, help="a folder or a Hub id; several are runs of one model, with different seeds"
    )
    add("--revision", metavar="REV", help="the branch, tag or commit of --model on the Hub")
    add_data(parser.add_argument, required=False)
    add_reading(parser)
    add("--split", help="the split to score (default: test, or else validation)")
    add("--hypotheses", **several, type=Path, metavar="FILE", help="translations to score; one for each run")
    add(
        "--references",
        type=Path,
        action="append",
        default=[],
        metavar="FILE",
        help="references; repeat it for several",
    )
    add(
        "--baseline",
        **several,
        metavar="MODEL",
        help="test the difference in BLEU from this model or its runs, or with --hypotheses from these files",
    )
    add(
        "--tokenize",
        metavar="NAME",
        help="BLEU's tokeniser: one of sacreBLEU's, or the paper's compound-split (default: by language)",
    )
    add("--report", action="store_true", help="say where the translations fail")
    add_memory(parser)
    add(
        "--output",
        action=Once,
        type=Path,
        metavar="FILE",
        help="write the translations here, one on each line",
    )
    add("--overwrite", action="store_true", help="let --output replace a document, such as a PO or CSV file")
    add("--json", action="store_true", help="print the result as JSON")
    add_search(parser)


def run(args: Namespace) -> None:
    scores: dict[str, Any] | None
    if args.hypotheses and args.references and not (args.data or args.output or args.memory):
        name, scores = ", ".join(map(str, args.hypotheses)), _score_files(args)
    elif args.model and args.data and not args.hypotheses:
        name, scores = " + ".join(args.data), _score_models(args)
    else:
        raise UserError(
            "Give either --model and --data (and any --output or --memory), or --hypotheses and --references."
        )
    if scores and args.json:
        print(json.dumps(scores))
    elif scores:
        _print_scores(scores, name)


def _score_files(args: Namespace) -> dict[str, Any]:
    from ..inference.evaluation import evaluate_files
    from ..inference.loading import target_language

    refuse_unused(args, add_arguments, FOR_MODELS, "with --hypotheses, which are translated already")
    language, why = args.target, "with --hypotheses, where one --model only gives or confirms the --target"
    unused = {"revision": language or not args.model, "model": args.model[1:], "source": not args.model}
    refuse_unused(args, add_arguments, [name for name, is_unused in unused.items() if is_unused], why)
    if args.model:
        written = target_language(args.model[0], args.source, args.revision, language)
        language = language or written
    options = {"encoding": args.encoding, "tokenize": args.tokenize, "report": args.report}
    return evaluate_files(
        args.hypotheses, args.references, baselines=args.baseline, target=language, **options
    )


def _score_models(args: Namespace) -> dict[str, Any] | None:
    """Under a launcher the processes share the sentences, and only the main one returns the scores."""
    from ..inference.evaluation import evaluate_models
    from ..inference.translator import BareTranslator
    from ..runtime.processes import join_process_group

    kind = BareTranslator
    if args.memory:  # only this needs the application and its libraries
        from ..app.translator import Translator

        kind = Translator
    if not args.output:
        refuse_unused(args, add_arguments, ["overwrite"], "without --output")
    names = ("references", "tokenize", "report", "memory", "output", "overwrite")
    options = {name: getattr(args, name) for name in names} | reading_options(args) | search_options(args)
    options["data_config"] = options.pop("config")
    if args.ensemble and args.model[1:]:
        raise UserError("`ensemble` goes with one `model`. Give each further member as an `ensemble`.")
    unpinned = Namespace(
        **vars(args) | {"revision": None, "dtype": None, "ensemble": []}
    )  # the model's alone
    with join_process_group("no", args.device) as group:
        models = group.on_each(lambda: [load_translator(kind, args, x, group.device) for x in args.model])
        baselines = group.on_each(
            lambda: [load_translator(kind, unpinned, x, group.device) for x in args.baseline]
        )
        scores = evaluate_models(models, args.data, args.split, baselines=baselines, group=group, **options)
    return scores if group.is_main else None


def _print_scores(scores: dict[str, Any], name: str) -> None:
    print_scores(scores, name, scores["split"])
    if "perplexity" in scores:
        print(f"Perplexity {figure(scores, 'perplexity')}")
    _print_comparison(scores)
    if memory := scores.get("memory"):
        print(f"In the memory: {memory['matched']:,} of the {scores['sentences']:,} sentences")
        if others := memory["unmatched"]:
            print(f"The other {others['sentences']:,}: {_figures(others)}")
            _print_comparison(others if memory["matched"] else {})
    if report := scores.get("report"):
        _print_report(report)


def _print_comparison(scores: dict[str, Any]) -> None:
    baseline = scores.get("baseline", {})
    for label, side in (("Runs", scores), ("Baseline's runs", baseline)):
        if "runs" in side:
            print(f"{label}: BLEU", ", ".join(f"{run['bleu']:.2f}" for run in side["runs"]))
    if baseline:
        test = "t-test over seeds and sentences" if "runs" in scores | baseline else "paired bootstrap"
        difference = scores["bleu"] - baseline["bleu"]
        print(f"Baseline: {_figures(baseline)}")
        print(f"Difference: {difference:+.2f} BLEU, p = {scores['p_value']:.3f} by {test}")


def _figures(scores: dict[str, Any]) -> str:
    names = {"bleu": "BLEU", "chrf": "chrF", "perplexity": "perplexity"}
    return ", ".join(f"{name} {figure(scores, key)}" for key, name in names.items() if key in scores)


def _print_report(report: dict[str, Any]) -> None:
    print(f"\nLength ratio: {report['length_ratio']:.3f} (the translations' length over the references')")
    print("\nReference length  Sentences    BLEU    chrF  Length ratio")
    for row in report["by_length"]:
        print("{length:>16}  {sentences:9,}  {bleu:6.2f}  {chrf:6.2f}  {length_ratio:12.3f}".format(**row))
    for kind in ("missed", "added"):
        words = ", ".join("{word} ({times} of {out_of})".format(**each) for each in report[kind])
        print(f"\nMost often {kind}: {words or 'none'}")
    for sentence in report["worst"]:
        print(f"\nLine {sentence['line']:,}, chrF {sentence['chrf']:.1f}")
        for part in ("source", "reference", "translation"):
            if part in sentence:
                print(f"  {part:<11}  {sentence[part]}")
