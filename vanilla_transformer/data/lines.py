"""Lines of text from a file or standard input."""

import gzip
import io
import re
import sys
import zlib
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path
from typing import IO, Any

from ..errors import UserError

MAX_LINE = 1_000_000  # characters: the size of a long novel
SURROGATE = re.compile("[\ud800-\udfff]")


def read_lines(path: str | Path | None, encoding: str = "utf-8", *, keep_ends: bool = False) -> Iterator[str]:
    """Yield each line of a file, or of standard input if `path` is None, as soon as it arrives.

    Only a line feed ends a line: a lone CR or U+2028 inside one would otherwise misalign a corpus.
    """
    name = "standard input" if path is None else path
    wrong_encoding = f"{name} is not {encoding} text. Name its encoding with --encoding (utf-16, cp1252...)."
    try:
        "".encode(encoding)
    except LookupError:
        raise UserError(f"--encoding {encoding} is not a known text encoding.") from None
    try:
        with reading(name), _open_text(path, encoding) as stream:
            for number, raw in enumerate(iter(lambda: stream.readline(MAX_LINE + 3), ""), 1):
                if number == 1:
                    raw = raw.removeprefix("\ufeff")
                    if "\0" in raw:
                        raise UserError(wrong_encoding)
                    if path is not None and raw.count("\r") > 1 and not raw.endswith("\n"):
                        raise UserError(f"{name} ends its lines with CR alone. Save it with LF or CRLF.")
                line = raw.removesuffix("\n").removesuffix("\r")
                if len(line) > MAX_LINE:
                    raise UserError(f"{name}, line {number}: longer than {MAX_LINE:,} characters, the limit.")
                if raw:
                    yield raw if keep_ends else line
    except UnicodeError:
        raise UserError(wrong_encoding) from None


def is_unicode(text: str) -> bool:
    """False if it has a lone surrogate: half a character, or a byte of a path that is not UTF-8."""
    return text.isascii() or not SURROGATE.search(text)


def open_file(path: str | Path, mode: str, **options: Any) -> IO[Any]:
    """Open a file, through gzip if its name ends in .gz."""
    opener: Any = gzip.open if str(path).lower().endswith(".gz") else open
    return opener(path, mode, **options)


@contextmanager
def reading(name: str | Path) -> Iterator[None]:
    """Report a missing, forbidden or damaged file as the user's to fix."""
    try:
        yield
    except (OSError, EOFError, zlib.error) as error:
        raise UserError(f"Cannot read {name}: {getattr(error, 'strerror', None) or error}.") from None


def _open_text(path: str | Path | None, encoding: str) -> AbstractContextManager[IO[str]]:
    if path is not None:
        return open_file(path, "rt", encoding=encoding, newline="\n")
    if isinstance(sys.stdin, io.TextIOWrapper):
        sys.stdin.reconfigure(encoding=encoding, errors="strict", newline="\n")
    return nullcontext(sys.stdin)
