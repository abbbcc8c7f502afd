"""Translate a document, or one line out for each line in."""

import logging
import os
import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Iterable
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..errors import UserError
from ..runtime.console import few_warnings, print_lines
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

if TYPE_CHECKING:
    from ..runtime.output import Output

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
    about = "write --input here: PO, XLIFF, DOCX, app strings, subtitles, Markdown, HTML or plain text"
    parser.add_argument("--output", action=Once, type=Path, metavar="FILE", help=about)
    add = parser.add_mutually_exclusive_group().add_argument
    about = "print the translation, confidence, warnings and match of each line, or of each text of --output"
    add("--jsonl", action="store_true", help=about)
    about = "print each line's N best, with scores, as one JSON list"
    add("--n-best", type=positive, metavar="N", help=about)
    about = (
        "replace --output if it exists; by default PO, XLIFF and app strings are filled in, others refused"
    )
    parser.add_argument("--overwrite", action="store_true", help=about)
    add_direction(parser)
    add_search(parser)


def run(args: Namespace) -> None:
    from ..app.files import Report, as_json, n_best_lines, translate_file, translate_lines
    from ..app.translator import Translator
    from ..runtime.files import read_lines

    output = _check_arguments(args)
    translator = load_translator(Translator, args, args.model, args.device)
    options: dict[str, Any] = search_options(args) | {"source": args.source, "target": args.target}
    pipeline = translator.pipeline(
        glossary=args.glossary,
        memory=output.usable(args.memory) if output else args.memory,
        encoding=args.encoding,
        texts=args.text or _first_line(args),
        **options,
    )
    options |= {"memory": pipeline.memory, **pipeline.direction._asdict()}
    for path in args.input or [None]:
        if path and (output or _can_print_whole(path, args)):
            with few_warnings():
                done = translate_file(path, output or sys.stdout.buffer, pipeline, args.encoding)
            if args.jsonl:
                print_lines([*map(as_json, done.rows(pipeline.memory is not None))])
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


def _first_line(args: Namespace) -> list[str]:
    """A plain file's first line, whose tag may choose the direction."""
    from ..app.documents import is_document, why_not_translatable
    from ..runtime.files import read_lines

    path = args.input and args.input[0]
    if not path or not path.is_file() or is_document(path) or why_not_translatable(path):
        return []
    return [*islice(read_lines(path, args.encoding), 1)]


def _check_arguments(args: Namespace) -> "Output | None":
    """Before the model is loaded."""
    from ..app.documents import document_output, why_not_translatable

    if args.text and args.input:
        raise UserError("Give either text to translate or --input, not both.")
    for text in args.text:
        if "." in text.strip(".") and os.path.isfile(text):
            raise UserError(f"{text} is a file. To translate what it holds, give --input {text}")
    if args.n_best and args.glossary:
        raise UserError("--n-best shows the bare model's translations, and takes no --glossary.")
    if args.overwrite and not args.output:
        raise UserError("--overwrite goes with --output.")
    if not args.output:
        return None
    if len(args.input or []) != 1 or args.n_best:
        raise UserError("--output goes with one --input, and not with --n-best.")
    if problem := why_not_translatable(args.input[0]):
        raise UserError(problem)
    read, memories = filter(None, [args.glossary]), map(Path, args.memory or [])
    return document_output(args.output, args.input[0], read, memories, args.overwrite)


def _can_print_whole(path: Path, args: Namespace) -> bool:
    from ..app.documents import is_document, why_not_translatable
    from ..app.documents.plain import has_wrapped_paragraphs

    problem = why_not_translatable(path)
    if not problem and is_document(path) and (args.jsonl or args.n_best):
        problem = f"{path} is a document, but --n-best takes lines, and so does --jsonl with no --output."
    if problem:
        logger.warning("%s\nIt is translated line by line, which may break its syntax.", problem)
    is_wrapped = not (args.jsonl or args.n_best) and has_wrapped_paragraphs(path, args.encoding)
    return (is_document(path) or is_wrapped) and not problem


def _print(groups: Iterable[list[str]], path: Path | None) -> None:
    """Progress is shown for a file, unless the lines themselves show it."""
    from ..app.files import progress

    with progress(path.name if path else "", None, hidden=path is None or sys.stdout.isatty()) as bar:
        for lines in groups:
            print_lines(lines)
            bar.update(len(lines))
