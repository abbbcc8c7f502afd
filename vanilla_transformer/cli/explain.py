"""Show one sentence going through a model, on a page."""

import logging
from argparse import ArgumentParser, Namespace
from pathlib import Path

from .options import Once, add_device, add_direction, add_model, positive

logger = logging.getLogger(__name__)


def add_arguments(parser: ArgumentParser) -> None:
    add_model(parser)
    parser.add_argument("text", help="the sentence")
    parser.add_argument(
        "--output", action=Once, type=Path, required=True, metavar="PAGE.html", help="the page to write"
    )
    parser.add_argument(
        "--beams",
        type=positive,
        metavar="N",
        help="translations that the search keeps (default: the model's)",
    )
    add_direction(parser)
    add_device(parser.add_argument)


def run(args: Namespace) -> None:
    from ..app.translator import Translator
    from ..explain import explain
    from ..explain.trace import check_replaceable

    check_replaceable(args.output)
    translator = Translator.from_pretrained(args.model, device=args.device, revision=args.revision)
    trace = explain(translator, args.text, source=args.source, target=args.target, beams=args.beams)
    trace.save(args.output)
    print(trace.translation)
    if trace.usual_translation.strip() != trace.translation:
        logger.info("That is the bare model's translation. `translate` gives: %s", trace.usual_translation)
    logger.info("The page is %s.", args.output)
