"""The commands: each hands its arguments to the library and prints what comes back.

A command imports what it needs when it runs, so translating never loads what only training uses.
"""

import json
import logging
from argparse import Namespace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..errors import UserError
from ..runtime.console import print_lines
from ..runtime.files import check_not_a_models_file

if TYPE_CHECKING:
    from ..inference.translator import Translator

logger = logging.getLogger(__name__)


def train(args: Namespace) -> None:
    from ..training.api import train

    keywords = {name: value for name, value in vars(args).items() if name not in ("command", "command_line")}
    run = train(**keywords, command=args.command_line)
    if not run.is_main:
        return
    for split, scores in run.scores.items():
        for each in scores.get("directions", {"": scores}).values():
            direction = f", {each['source']} to {each['target']}" if "source" in each else ""
            _print_scores(each, " + ".join(args.data), split + direction)
    first = run.translator.directions[0]
    for text, translation in zip(
        run.examples, run.translator.translate(run.examples, **first._asdict()), strict=True
    ):
        print(f"{first.source}: {text}\n{first.target}: {translation}")
    logger.info("The model is in %s.", run.output)
    if run.url:
        print(run.url)


def translate(args: Namespace) -> None:
    from .translate import check_arguments, run

    check_arguments(args)
    run(args, _translator(args, args.model, args.device), _search(args))


def evaluate(args: Namespace) -> None:
    from ..inference import evaluation
    from ..inference.loading import target_language
    from ..inference.metrics import score_files
    from ..runtime.processes import join_team

    if args.hypotheses and args.references and not args.data and not args.output:
        language = args.target or (target_language(args.model, args.source) if args.model else None)
        scores = score_files(args.hypotheses, args.references, language, args.encoding, args.baseline)
        name, scores = str(args.hypotheses), scores | {"split": None, "synthetic": False}
    elif args.model and args.data and not args.hypotheses:
        evaluation.check_output(args.output, args.data, args.references or [])
        with join_team("no", args.device) as team:
            translator = team.on_each(lambda: _translator(args, args.model, team.device))
            baseline = team.on_each(lambda: args.baseline and _translator(args, args.baseline, team.device))
            languages = evaluation.languages_to_score(translator.model.config, args.source, args.target)
            reading = _reading(args) | languages
            test = team.on_each(
                lambda: evaluation.load_test_set(args.data, args.split, args.references or [], **reading)
            )
            scores = evaluation.evaluate(test, translator, baseline, team, args.output, **_search(args))
        if not team.is_main:
            return
        name = " + ".join(args.data)
    else:
        raise UserError(
            "Give either --model and --data (and any --output), or --hypotheses and --references."
        )
    if args.json:
        print(json.dumps(scores))
    else:
        _print_scores(scores, name, scores["split"])


def data(args: Namespace) -> None:
    from ..data.mixture import load_language_pairs
    from ..data.report import describe, dropped_jsonl, jsonl

    if args.dropped and not args.clean:
        raise UserError("--dropped goes with --clean.")
    loaded = load_language_pairs(args.data, clean=args.clean, **_reading(args))
    if not (args.jsonl or args.dropped):
        return print_lines(["\n\n".join(describe(corpus, args.split) for corpus, _ in loaded)])
    if len(loaded) > 1:
        raise UserError("Pairs are printed for one --source and one --target at a time.")
    ((corpus, _),) = loaded
    for remark in corpus.remarks:
        logger.warning("%s", remark)
    print_lines(dropped_jsonl(corpus) if args.dropped else jsonl(corpus, args.split))


def explain(args: Namespace) -> None:
    from ..explain import explain
    from ..inference.translator import Translator

    check_not_a_models_file(args.output)
    translator = Translator.from_pretrained(args.model, device=args.device)
    trace = explain(translator, args.text, source=args.source, target=args.target, beams=args.beams)
    trace.save(args.output)
    print(trace.translation)
    logger.info("The page is %s.", args.output)


def export(args: Namespace) -> None:
    from ..sharing.export import export

    export(args.model, args.to, args.output, args.quantization, lexicon=args.lexicon, **_reading(args))
    logger.info("The model is in %s.", args.output)


def serve(args: Namespace) -> None:
    from ..serving.server import serve

    options = {name: getattr(args, name) for name in ("host", "port", "api_key", "glossary")}
    serve(args.model, lambda: _translator(args, args.model, args.device), _search(args), **options)


def push(args: Namespace) -> None:
    from ..sharing.hub import push

    print(push(Path(args.model), args.repo, args.private))


COMMANDS = {
    command.__name__: command for command in (train, translate, evaluate, data, explain, export, serve, push)
}


def _translator(args: Namespace, model: str, device: Any) -> "Translator":
    from ..inference.exported_model import is_export
    from ..inference.translator import Translator

    device = args.device if is_export(model) else device  # it takes a GPU only when told to
    options = {"batch_size": args.batch_size, "attn_implementation": args.attn_implementation}
    return Translator.from_pretrained(model, device=device, **options)


def _search(args: Namespace) -> dict[str, Any]:
    return {"beams": args.beams, "length_penalty": args.length_penalty}


def _reading(args: Namespace) -> dict[str, Any]:
    """The keywords of `load_corpus`, as far as the command has them."""
    names = ("source", "target", "source_column", "target_column", "encoding", "quotes")
    return {name: getattr(args, name) for name in names if name in args} | {"config": args.data_config}


def _print_scores(scores: dict[str, Any], name: str, split: str | None) -> None:
    name = "sample (synthetic)" if name == "sample" else name
    print(f"{name}, {split}, {scores['sentences']:,} sentences" if split else name)
    print(f"BLEU {scores['bleu']:.2f}  {scores['signature']}")
    print(f"chrF {scores['chrf']:.2f}  {scores['chrf_signature']}")
    if baseline := scores.get("baseline"):
        print(f"Baseline: BLEU {baseline['bleu']:.2f}, chrF {baseline['chrf']:.2f}")
        difference = scores["bleu"] - baseline["bleu"]
        print(f"Difference: {difference:+.2f} BLEU, p = {scores['p_value']:.3f} by paired bootstrap")
