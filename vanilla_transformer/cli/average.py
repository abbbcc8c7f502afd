"""Write the mean of several checkpoints or models as a model."""

import logging
from argparse import ArgumentParser, Namespace
from pathlib import Path

from .options import Once

logger = logging.getLogger(__name__)


def add_arguments(parser: ArgumentParser) -> None:
    about = "a model's folder or Hub id, a Trainer's checkpoint, or a file in a run's checkpoints; repeatable"
    parser.add_argument("--model", action="extend", nargs="+", required=True, help=about)
    parser.add_argument("--output", action=Once, type=Path, required=True, metavar="DIR", help="a new folder")


def run(args: Namespace) -> None:
    from ..training.averaging import average

    average(args.model, args.output)
    logger.info("The model is in %s.", args.output)
