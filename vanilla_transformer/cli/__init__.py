"""The command line: parse, call, print.

Each command is a module with `add_arguments` and `run`, whose docstring is the command's help. `run` imports
what it needs when it is called, so `--help` is quick, and `train` never loads the application.
"""

import io
import os
import re
import shlex
import sys
from argparse import ArgumentParser
from collections.abc import Sequence
from importlib import import_module
from types import ModuleType

from ..errors import UserError
from ..runtime import __version__
from ..runtime.console import StandardError, few_warnings, showing_messages
from ..runtime.signals import STOPPED, stopping_promptly

COMMANDS = ("train", "translate", "evaluate", "average", "data", "explain", "export", "serve", "push")


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command, and return its exit status."""
    argv = sys.argv[1:] if argv is None else argv
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="surrogateescape")
    if sys.stderr is None:  # it was closed, and the next file to be opened would take its number
        sys.stderr = open(os.devnull, "w")  # noqa: SIM115
    args = build_parser([name for name in argv[:1] if name in COMMANDS] or COMMANDS).parse_args(argv)
    args.command_line = shlex.join(["vanilla-transformer", *argv])
    try:
        with stopping_promptly(), showing_messages(always=True), few_warnings():
            _module(args.command).run(args)
            sys.stdout.flush()
        return 0
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Python flushes once more at exit
        return 141
    except KeyboardInterrupt as stop:
        StandardError().write(f"{str(stop) or 'Stopped.'}\n")
        return STOPPED
    except (UserError, OSError) as error:
        flags = flags_by_keyword(args.command)
        message = re.sub(r"`(\w+)`", lambda name: flags.get(name[1], name[0]), str(error))
        StandardError().write(f"vanilla-transformer: error: {message}\n")
        return 1


def build_parser(names: Sequence[str] = COMMANDS) -> ArgumentParser:
    parser = ArgumentParser("vanilla-transformer", description="The original Transformer.")
    parser.add_argument("--version", action="version", version=f"%(prog)s {__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name in names:
        about = _module(name).__doc__
        # Without abbreviations, a new flag can never break a command that works today.
        _module(name).add_arguments(
            commands.add_parser(name, help=about, description=about, allow_abbrev=False)
        )
    return parser


def flags_by_keyword(command: str) -> dict[str, str]:
    """A command's flags, by the Python keywords that the library's messages put in backticks."""
    parser = ArgumentParser(add_help=False)
    _module(command).add_arguments(parser)
    return {action.dest: action.option_strings[0] for action in parser._actions if action.option_strings}


def _module(command: str) -> ModuleType:
    return import_module(f".{command}", __name__)
