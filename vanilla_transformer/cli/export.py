"""Write a model for another runtime."""

import logging
from argparse import ArgumentParser, Namespace
from pathlib import Path

from .options import Once, add_model, add_reading, reading_options

logger = logging.getLogger(__name__)


def add_arguments(parser: ArgumentParser) -> None:
    add_model(parser)
    parser.add_argument("--to", required=True, choices=["marian", "ctranslate2", "onnx"], help="the runtime")
    parser.add_argument("--output", action=Once, type=Path, required=True, metavar="DIR", help="a new folder")
    parser.add_argument(
        "--quantization", choices=["int8"], help="for ctranslate2: smaller and faster weights (onnx has both)"
    )
    about = "for ctranslate2: learn from this corpus which words each word can lead to, and score only those"
    parser.add_argument("--lexicon", action="append", metavar="DATA", help=about)
    add_reading(parser)


def run(args: Namespace) -> None:
    from ..sharing.export import export

    export(
        args.model,
        args.to,
        args.output,
        args.quantization,
        revision=args.revision,
        lexicon=args.lexicon,
        **reading_options(args),
    )
    logger.info("The model is in %s.", args.output)
