"""Upload a model's folder to the Hub."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from .options import add_model


def add_arguments(parser: ArgumentParser) -> None:
    add_model(parser)
    parser.add_argument("--repo", required=True, metavar="USER/NAME", help="the repository, new or yours")
    parser.add_argument("--private", action="store_true", help="make the repository private")


def run(args: Namespace) -> None:
    from ..sharing.hub import push

    print(push(Path(args.model), args.repo, args.private))
