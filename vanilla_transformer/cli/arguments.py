"""The command line's grammar.

Each command is a module with `add_arguments` and `run`, whose docstring is the command's help. `run` imports
what it needs when it is called, so `--help` is quick and translating never loads what only training uses.
"""

from argparse import ArgumentParser

from ..runtime import __version__
from . import data, evaluate, explain, export, push, serve, train, translate

COMMANDS = {
    module.__name__.rpartition(".")[2]: module
    for module in (train, translate, evaluate, data, explain, export, serve, push)
}


def build_parser() -> ArgumentParser:
    parser = ArgumentParser("vanilla-transformer", description="The original Transformer.")
    parser.add_argument("--version", action="version", version=f"%(prog)s {__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, module in COMMANDS.items():
        # Without abbreviations, a new flag can never break a command that works today.
        command = commands.add_parser(
            name, help=module.__doc__, description=module.__doc__, allow_abbrev=False
        )
        module.add_arguments(command)
    return parser


def flags_by_keyword(command: str) -> dict[str, str]:
    """A command's flags, by the Python keywords that the library's messages put in backticks."""
    parser = ArgumentParser(add_help=False)
    COMMANDS[command].add_arguments(parser)
    return {action.dest: action.option_strings[0] for action in parser._actions if action.option_strings}
