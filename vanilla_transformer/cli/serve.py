"""Serve a page for translating, and LibreTranslate's HTTP API."""

import logging
import os
from argparse import ArgumentParser, Namespace
from contextlib import nullcontext
from importlib.util import find_spec
from pathlib import Path

from ..errors import UserError
from .options import Once, add_memory, add_model, add_search, load_translator, positive, search_options

logger = logging.getLogger(__name__)
KEY_VARIABLE = "VANILLA_TRANSFORMER_API_KEY"


def add_arguments(parser: ArgumentParser) -> None:
    add_model(parser)
    about = "address to listen on (default: 127.0.0.1, for this computer alone)"
    parser.add_argument("--host", default="127.0.0.1", help=about)
    about = "port to listen on (default: 5000); 0 takes a free one"
    parser.add_argument("--port", type=int, default=5000, help=about)
    about = f"refuse requests without this key (default: the variable {KEY_VARIABLE}, or none)"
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
    if not all(map(find_spec, ("httptools", "python_multipart", "starlette", "uvicorn"))):
        raise UserError('Serving needs: pip install ".[serve]" in the clone')
    from ..app.serving.corrections import open_corrections
    from ..app.serving.routes import Routes
    from ..app.serving.server import Access, Server, listen
    from ..app.serving.service import Service
    from ..app.translator import Translator
    from ..inference.provenance import trained_on

    key = os.environ.get(KEY_VARIABLE) if args.api_key is None else args.api_key
    if key is not None and not key.strip():
        raise UserError(f"The API key is empty. Give one, or leave out --api-key and {KEY_VARIABLE}.")
    saved = open_corrections(args.corrections, args.memory or ()) if args.corrections else nullcontext()
    with listen(args.host, args.port) as listener, saved as corrections:
        access = Access(args.allow_origin, args.allow_host, listener.getsockname()[0], args.host)
        translator = load_translator(Translator, args, args.model, args.device)
        memory = args.memory or ([] if corrections else None)
        service = Service(translator, search_options(args), args.glossary, memory)
        corpora = dict.fromkeys(trained_on(model, args.revision) for model in (args.model, *args.ensemble))
        routes = Routes(service, args.timeout, key, corrections, "; ".join(filter(None, corpora)))
        if not (key or access.loopback):
            logger.warning("Anyone who can reach this computer can use the server. --api-key limits that.")
        Server(routes, access).run_until_stopped(listener)
