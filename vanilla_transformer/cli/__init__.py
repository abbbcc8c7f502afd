"""The commands: each hands its arguments to the library and prints what comes back.

A command imports what it needs when it runs, so translating never loads what only training uses.
"""

import io
import json
import logging
import os
import shlex
import sys
from argparse import Namespace
from collections.abc import Iterable, Sequence
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any

import transformers

from ..data.languages import base_language
from ..data.lines import read_lines
from ..errors import Interrupted, UserError
from ..inference.loading import read_config
from ..inference.streaming import as_available
from ..inference.translator import Translator
from ..training.recipes import LENGTHS, TYPES, make_recipe, read_settings
from .arguments import build_parser

if TYPE_CHECKING:
    from ..data.corpus import Corpus

logger = logging.getLogger("vanilla_transformer")
LINES_AT_ONCE = 2048


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command, and return its exit status."""
    argv = sys.argv[1:] if argv is None else argv
    args = build_parser().parse_args(argv)
    args.command_line = shlex.join(["vanilla-transformer", *argv])
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="surrogateescape")
    transformers.logging.disable_progress_bar()
    handler = logging.StreamHandler()
    logger.addHandler(handler)
    logger.setLevel(logging.INFO if os.environ.get("RANK", "0") == "0" else logging.WARNING)
    try:
        COMMANDS[args.command](args)
        sys.stdout.flush()
        return 0
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Python flushes once more at exit
        return 141
    except (KeyboardInterrupt, Interrupted) as stop:
        logger.info(str(stop) or "Stopped.")
        return 130
    except (UserError, OSError) as error:
        print(f"vanilla-transformer: error: {error}", file=sys.stderr)
        return 1
    finally:
        logger.removeHandler(handler)


def train(args: Namespace) -> None:
    from ..data.cache import scan
    from ..runtime.processes import join_team
    from ..sharing import hub
    from ..training import run

    flags = {name: value for name in TYPES if (value := getattr(args, name)) is not None}
    settings = read_settings(args.settings, bool(args.from_model)) if args.settings else {}
    if flags.keys() & set(LENGTHS):
        settings = {name: value for name, value in settings.items() if name not in LENGTHS}
    make_recipe(args.preset, settings | flags)  # a bad setting is refused before a large corpus is read
    if args.private and not args.push_to_hub:
        raise UserError("--private goes with --push-to-hub USER/NAME.")
    request = run.Request(
        output=args.output,
        preset=args.preset,
        settings=settings | flags,
        from_model=args.from_model,
        save_every=args.save_every,
        micro_batch_tokens=args.micro_batch_tokens,
        test=args.test,
        license=args.license,
        data_config=args.data_config,
        command=args.command_line,
    )
    with join_team(args.precision, args.device, args.tracker or [], args.output) as team:
        if args.push_to_hub:
            team.on_main(lambda: hub.check_access(args.push_to_hub, args.private, args.license))
        corpus = _corpus(args, args.from_model)
        record = run.train(corpus, request, team)
    if team.is_main:
        for split, scores in record["scores"].items():
            _print_scores(scores, corpus.name, split)
        sources = [source for source, _ in islice(scan(corpus.training_splits()[1]), 3)]
        translator = Translator.from_pretrained(args.output, device=team.device)
        for source, translation in zip(sources, translator.translate(sources), strict=True):
            print(f"{corpus.source}: {source}\n{corpus.target}: {translation}")
        logger.info("The model is in %s.", args.output)
        if args.push_to_hub:
            print(hub.push(args.output, args.push_to_hub, args.private))


def translate(args: Namespace) -> None:
    if args.text and args.input:
        raise UserError("Give either text to translate or --input, not both.")
    translator = Translator.from_pretrained(args.model, device=args.device, batch_size=args.batch_size)
    search = {"beams": args.beams, "length_penalty": args.length_penalty}
    typed = [line for text in args.text for line in text.split("\n")]
    for lines in as_available(typed or read_lines(args.input, args.encoding), LINES_AT_ONCE):
        if args.n_best:
            lists = translator.n_best(lines, args.n_best, **search)
            _print_lines(json.dumps([t._asdict() for t in found], ensure_ascii=False) for found in lists)
        else:
            _print_lines(translator.translate(lines, **search))


def evaluate(args: Namespace) -> None:
    from ..inference.evaluation import evaluate_pairs
    from ..inference.metrics import check_language, score_files
    from ..runtime.processes import join_team

    if args.hypotheses and args.references and not args.data:
        language = args.target or (read_config(args.model).target_language if args.model else None)
        scores = score_files(args.hypotheses, args.references, language, args.encoding)
        name, split = str(args.hypotheses), None
    elif args.model and args.data and not args.hypotheses and not args.references:
        with join_team("no", args.device) as team:
            translator = Translator.from_pretrained(
                args.model, device=team.device, batch_size=args.batch_size
            )
            corpus = _corpus(args, args.model)
            check_language(corpus.target)
            config = translator.model.config
            known, asked = (config.source_language, config.target_language), (corpus.source, corpus.target)
            if all(known) and [*map(base_language, known)] != [*map(base_language, asked)]:
                logger.warning("The model translates %s to %s, but is scored on %s to %s.", *known, *asked)
            name, (split, pairs) = corpus.name, corpus.evaluation_split(args.split)
            if split != "test" and not args.split:
                logger.info("%s has no test split, so its %s split is scored.", name, split)
            search = {"beams": args.beams, "length_penalty": args.length_penalty}
            scores = evaluate_pairs(translator, pairs, corpus.target, team, **search)
        if not team.is_main:
            return
    else:
        raise UserError("Give either --model and --data, or --hypotheses and --references.")
    if args.json:
        print(json.dumps(scores | {"split": split, "synthetic": args.data == "sample"}))
    else:
        _print_scores(scores, name, split)


def data(args: Namespace) -> None:
    from ..data.report import describe, jsonl

    corpus = _corpus(args)
    _print_lines(jsonl(corpus, args.split) if args.jsonl else [describe(corpus, args.split)])


def explain(args: Namespace) -> None:
    from ..explain import explain

    trace = explain(Translator.from_pretrained(args.model), args.text, beams=args.beams)
    trace.save(args.output)
    print(trace.translation)
    logger.info("The page is %s.", args.output)


def export(args: Namespace) -> None:
    from ..sharing.export import export

    export(args.model, args.to, args.output, args.quantization)
    logger.info("The model is in %s.", args.output)


def push(args: Namespace) -> None:
    from ..sharing.hub import push

    print(push(Path(args.model), args.repo, args.private))


COMMANDS = {
    command.__name__: command for command in (train, translate, evaluate, data, explain, export, push)
}


def _corpus(args: Namespace, model: str | None = None) -> "Corpus":
    from ..data.corpus import load_corpus

    source, target = args.source, args.target
    if model and not (source and target):
        config = read_config(model)
        source, target = source or config.source_language, target or config.target_language
    columns = {"source_column": args.source_column, "target_column": args.target_column}
    corpus = load_corpus(
        args.data, source, target, config=args.data_config, encoding=args.encoding, **columns
    )
    for split, notes in corpus.notes.items() if args.command != "data" else ():
        for what, count in notes.items():
            logger.info(f"{split}: {what}: {count:,}")
    return corpus


def _print_lines(lines: Iterable[str]) -> None:
    sys.stdout.writelines(line + "\n" for line in lines)
    sys.stdout.flush()


def _print_scores(scores: dict[str, Any], name: str, split: str | None) -> None:
    name = "sample (synthetic)" if name == "sample" else name
    print(f"{name}, {split}, {scores['sentences']:,} sentences" if split else name)
    print(f"BLEU {scores['bleu']:.2f}  {scores['signature']}")
    print(f"chrF {scores['chrf']:.2f}  {scores['chrf_signature']}")
