"""The command line: parse, call, print."""

import io
import os
import re
import shlex
import sys
from collections.abc import Sequence

from ..errors import UserError
from ..runtime.console import StandardError, few_warnings, showing_messages
from ..runtime.signals import STOPPED, stopping_promptly
from .arguments import COMMANDS, build_parser, flags_by_keyword


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command, and return its exit status."""
    argv = sys.argv[1:] if argv is None else argv
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="surrogateescape")
    if sys.stderr is None:  # it was closed, and the next file to be opened would take its number
        sys.stderr = open(os.devnull, "w")  # noqa: SIM115
    parser = build_parser()
    args = parser.parse_args(argv)
    args.command_line = shlex.join(["vanilla-transformer", *argv])
    try:
        with stopping_promptly(), showing_messages(always=True), few_warnings():
            COMMANDS[args.command].run(args)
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
