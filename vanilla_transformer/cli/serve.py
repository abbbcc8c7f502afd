"""Serve a page for translating, and LibreTranslate's HTTP API."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from .options import Once, add_model, add_search, load_translator, search_options


def add_arguments(parser: ArgumentParser) -> None:
    add_model(parser)
    parser.add_argument(
        "--host",
        default="127.0.0.1",
        help="address to listen on (default: 127.0.0.1, for this computer alone)",
    )
    parser.add_argument(
        "--port", type=int, default=5000, help="port to listen on (default: 5000); 0 takes a free one"
    )
    about = "refuse requests without this key (default: the variable VANILLA_TRANSFORMER_API_KEY, or none)"
    parser.add_argument("--api-key", metavar="KEY", help=about)
    about = "terms and the translations that they must get"
    parser.add_argument("--glossary", action=Once, type=Path, metavar="FILE", help=about)
    add_search(parser)


def run(args: Namespace) -> None:
    from ..serving.server import serve

    options = {name: getattr(args, name) for name in ("host", "port", "api_key", "glossary")}
    serve(args.model, lambda: load_translator(args, args.model, args.device), search_options(args), **options)
