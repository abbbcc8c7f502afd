"""Translate a document, or one line out for each line in."""

import logging
import os
import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from ..errors import UserError
from ..runtime.console import print_lines
from .options import (
    Once,
    add_direction,
    add_memory,
    add_model,
    add_search,
    load_translator,
    positive,
    search_options,
)

logger = logging.getLogger(__name__)


def add_arguments(parser: ArgumentParser) -> None:
    add_model(parser)
    parser.add_argument("text", nargs="*", help="what to translate; by default, standard input")
    parser.add_argument("--input", type=Path, action="append", metavar="FILE", help="translate this file")
    parser.add_argument(
        "--encoding", default="utf-8", help="encoding of the input and the glossary (default: utf-8)"
    )
    parser.add_argument(
        "--glossary",
        action=Once,
        type=Path,
        metavar="FILE",
        help="terms and the translations that they must get",
    )
    add_memory(parser)
    add = parser.add_mutually_exclusive_group().add_argument
    about = "write --input here: PO, XLIFF, DOCX, app strings, subtitles, Markdown, HTML or plain text"
    add("--output", action=Once, type=Path, metavar="FILE", help=about)
    add("--jsonl", action="store_true", help="print each line's translation, confidence, warnings and match")
    add(
        "--n-best", type=positive, metavar="N", help="print each line's N best, with scores, as one JSON list"
    )
    about = "replace --output if it exists; by default PO and XLIFF are filled in, other documents refused"
    parser.add_argument("--overwrite", action="store_true", help=about)
    add_direction(parser)
    add_search(parser)


def run(args: Namespace) -> None:
    from ..data.directions import asked_target
    from ..inference.confidence import Report
    from ..inference.streaming import n_best_lines, translate_lines
    from ..runtime.lines import read_lines

    _check_arguments(args)
    translator = load_translator(args, args.model, args.device)
    target = args.target or asked_target(translator.model.config, args.text)
    options: dict[str, Any] = search_options(args) | {"source": args.source, "target": target}
    pipeline = translator.pipeline(
        glossary=args.glossary, memory=args.memory, encoding=args.encoding, **options
    )
    options["memory"] = pipeline.memory
    for path in args.input or [None]:
        if path and (args.output or _can_print_whole(path, args)):
            whole = {"glossary": pipeline.glossary, "encoding": args.encoding, "overwrite": args.overwrite}
            translator.translate_file(path, args.output or sys.stdout.buffer, **whole, **options)
            continue
        lines = "\n".join(args.text).split("\n") if args.text else read_lines(path, args.encoding)
        report = Report(str(path or ("The text" if args.text else "Standard input")))
        if args.n_best:
            _print(n_best_lines(translator, lines, report.name, args.n_best, **options), path)
        else:
            with pipeline.expecting_terms(report.name):
                _print(translate_lines(pipeline, lines, report, args.jsonl), path)
        if report.doubtful or (path and report.count):
            report.end()


def _check_arguments(args: Namespace) -> None:
    """Before the model is loaded."""
    from ..documents.files import check_output, obstacle

    if args.text and args.input:
        raise UserError("Give either text to translate or --input, not both.")
    for text in args.text:
        if "." in text.strip(".") and os.path.isfile(text):
            raise UserError(f"{text} is a file. To translate what it holds, give --input {text}")
    if args.n_best and args.glossary:
        raise UserError("--n-best shows the bare model's translations, and takes no --glossary.")
    if args.overwrite and not args.output:
        raise UserError("--overwrite goes with --output.")
    if args.output:
        if len(args.input or []) != 1:
            raise UserError("--output goes with one --input.")
        if problem := obstacle(args.input[0]):
            raise UserError(problem)
        also_read = map(Path, filter(None, [args.glossary, *(args.memory or [])]))
        check_output(args.output, args.input[0], *also_read, overwrite=args.overwrite)


def _can_print_whole(path: Path, args: Namespace) -> bool:
    from ..documents.files import is_document, obstacle
    from ..documents.plain import has_wrapped_paragraphs

    problem = obstacle(path)
    if not problem and is_document(path) and (args.jsonl or args.n_best):
        problem = f"{path} is a document, but --jsonl and --n-best take lines."
    if problem:
        logger.warning("%s\nIt is translated line by line, which may break its syntax.", problem)
    is_wrapped = not (args.jsonl or args.n_best) and has_wrapped_paragraphs(path, args.encoding)
    return (is_document(path) or is_wrapped) and not problem


def _print(groups: Iterable[list[str]], path: Path | None) -> None:
    """Progress is shown for a file, unless the lines themselves show it."""
    from ..inference.confidence import progress

    with progress(path.name if path else "", None, hidden=path is None or sys.stdout.isatty()) as bar:
        for lines in groups:
            print_lines(lines)
            bar.update(len(lines))
