"""Show what would be read from a corpus, and what is skipped."""

import logging
from argparse import ArgumentParser, Namespace

from ..errors import UserError
from ..runtime.console import print_lines
from .options import add_clean, add_data, add_reading, reading_options, refuse_unused

logger = logging.getLogger(__name__)


def add_arguments(parser: ArgumentParser) -> None:
    add_data(parser.add_argument)
    add_reading(parser)
    parser.add_argument("--split", help="show only this split")
    add_clean(parser.add_argument)
    printed = parser.add_mutually_exclusive_group()
    printed.add_argument("--jsonl", action="store_true", help="print every non-empty pair as JSON Lines")
    printed.add_argument("--dropped", action="store_true", help="print the pairs that --clean drops, and why")


def run(args: Namespace) -> None:
    from ..data.mixture import load_language_pairs
    from ..data.report import describe, dropped_jsonl, jsonl

    if args.dropped and not args.clean:
        raise UserError("--dropped goes with --clean.")
    if args.dropped:
        refuse_unused(args, add_arguments, ["split"], "with --dropped, as only the train split is cleaned")
    loaded = load_language_pairs(args.data, clean=args.clean, **reading_options(args))
    if not (args.jsonl or args.dropped):
        return print_lines(
            ["\n\n".join(describe(corpus, args.split, leads=leads) for corpus, leads in loaded)]
        )
    if len(loaded) > 1:
        raise UserError("Pairs are printed for one --source and one --target at a time.")
    ((corpus, _),) = loaded
    for remark in corpus.remarks:
        logger.warning("%s", remark)
    print_lines(dropped_jsonl(corpus) if args.dropped else jsonl(corpus, args.split))
