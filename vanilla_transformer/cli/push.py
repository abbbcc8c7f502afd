"""Upload a model or an export to the Hub."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from .options import Once


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--model", action=Once, required=True, metavar="DIR", help="its folder")
    parser.add_argument("--repo", required=True, metavar="USER/NAME", help="the repository, new or yours")
    parser.add_argument("--private", action="store_true", help="make the repository private")


def run(args: Namespace) -> None:
    from ..sharing.hub import push

    print(push(Path(args.model), args.repo, args.private))
