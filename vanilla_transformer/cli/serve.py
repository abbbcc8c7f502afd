"""Serve a page for translating, and LibreTranslate's HTTP API."""

from argparse import ArgumentParser, Namespace
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from ..errors import UserError
from .options import Once, add_memory, add_model, add_search, load_translator, positive, search_options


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
    about = (
        "let web pages from this origin call the server, such as https://example.org; repeat it for several"
    )
    parser.add_argument("--allow-origin", action="append", default=[], metavar="ORIGIN", help=about)
    about = "answer to this host name too, as a proxy in front needs; repeat it for several"
    parser.add_argument("--allow-host", action="append", default=[], metavar="NAME", help=about)
    about = "stop work on a request after so long (default: 600)"
    parser.add_argument("--timeout", type=positive, default=600, metavar="SECONDS", help=about)
    about = "terms and the translations that they must get"
    parser.add_argument("--glossary", action=Once, type=Path, metavar="FILE", help=about)
    add_memory(parser)
    about = "let people correct translations, and keep their corrections in this .jsonl file"
    parser.add_argument("--corrections", action=Once, type=Path, metavar="FILE", help=about)
    add_search(parser)


def run(args: Namespace) -> None:
    if not all(map(find_spec, ("fastapi", "httptools", "python_multipart", "uvicorn"))):
        raise UserError('Serving needs: pip install ".[serve]" in the clone')
    from ..app.serving.server import serve
    from ..app.translator import Translator
    from ..inference.provenance import trained_on

    def load() -> tuple[Any, str]:
        return load_translator(Translator, args, args.model, args.device), trained_on(
            args.model, args.revision
        )

    names = ("host", "port", "api_key", "allow_origin", "allow_host", "timeout")
    options = {name: getattr(args, name) for name in (*names, "glossary", "memory", "corrections")}
    serve(load, search_options(args), **options)
