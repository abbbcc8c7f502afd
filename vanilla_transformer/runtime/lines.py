"""Lines of text from a file or standard input."""

import codecs
import gzip
import io
import re
import sys
import zlib
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from itertools import count
from pathlib import Path
from typing import IO, Any, cast

from ..errors import UserError

MAX_LINE = 1_000_000  # characters: the size of a long novel
SURROGATE = re.compile("[\ud800-\udfff]")
READ_ERRORS = (OSError, EOFError, zlib.error)

# Text is decoded a block at a time, so raising at a bad byte would lose the good lines before it. It is
# marked instead, with a code point that no text has. ("surrogateescape" cannot do that for UTF-16.)
BAD_BYTES = "\udfff"
MARK_BAD_BYTES = "vanilla_transformer.mark"
codecs.register_error(MARK_BAD_BYTES, lambda error: (BAD_BYTES, cast(UnicodeDecodeError, error).end))


def read_lines(
    path: str | Path | None, encoding: str = "utf-8", *, keep_ends: bool = False, may_be_cut: bool = False
) -> Iterator[str]:
    """Yield each line of a file, or of standard input if `path` is None, as soon as it arrives.

    Only a line feed ends a line: a lone CR or U+2028 inside one would otherwise misalign a corpus. The
    exception is a file whose lines end in CR, as old Mac programs save it, which is read as if they had LF.
    An error names its line, and comes after all the lines before it. If the file `may_be_cut` short, half a
    character at its very end is no error.
    """
    name = "standard input" if path is None else path
    try:
        "".encode(encoding)
    except LookupError:
        raise UserError(f"--encoding {encoding} is not a known text encoding.") from None
    with reading(name), _open_text(path, encoding) as stream:
        for number in count(1):
            try:
                raw = stream.readline(MAX_LINE + len("\ufeff\r\n"))
            except UnicodeError:  # UTF-16 with no byte-order mark
                raise _wrong_encoding(name, number, encoding) from None
            except READ_ERRORS as error:
                raise _unreadable(f"{name}, line {number}", error) from None
            raw = raw.rstrip(BAD_BYTES) if may_be_cut else raw
            if BAD_BYTES in raw or (number == 1 and "\0" in raw):
                raise _wrong_encoding(name, number, encoding)
            if number == 1:
                raw = raw.removeprefix("\ufeff")
            if not raw:
                return
            line = raw.removesuffix("\n").removesuffix("\r")
            if len(line) > MAX_LINE:
                raise UserError(f"{name}, line {number}: longer than {MAX_LINE:,} characters, the limit.")
            yield raw if keep_ends else line


def is_unicode(text: str) -> bool:
    """False if it has a lone surrogate: half a character, or a byte of a path that is not UTF-8."""
    return text.isascii() or not SURROGATE.search(text)


def printable(text: str) -> str:
    """For a message that names a file whose name may not be UTF-8."""
    return SURROGATE.sub("\ufffd", text)


def open_file(path: str | Path, mode: str, **options: Any) -> IO[Any]:
    """Open a file, through gzip if its name ends in .gz."""
    opener: Any = gzip.open if str(path).lower().endswith(".gz") else open
    return opener(path, mode, **options)


@contextmanager
def reading(name: str | Path) -> Iterator[None]:
    """Report a missing, forbidden or damaged file as the user's to fix."""
    try:
        yield
    except READ_ERRORS as error:
        raise _unreadable(name, error) from None


def _unreadable(where: str | Path, error: Exception) -> UserError:
    return UserError(f"Cannot read {where}: {getattr(error, 'strerror', None) or error}.")


def _wrong_encoding(name: str | Path, line: int, encoding: str) -> UserError:
    return UserError(
        f"{name} is not {encoding} text at line {line}. Mend that line, or name the encoding with "
        "--encoding (utf-16, cp1252...)."
    )


def _ends_lines_with_cr(path: str | Path, encoding: str) -> bool:
    """Whether lone CRs far outnumber line feeds, which such a file may still have inside its cells."""
    start = ""
    if Path(path).is_file():  # a pipe can be read only once
        options = {"encoding": encoding, "errors": "replace", "newline": ""}
        with suppress(UnicodeError, *READ_ERRORS), open_file(path, "rt", **options) as file:
            start = file.read(MAX_LINE)
    return start.count("\r") - start.count("\r\n") > 2 * start.count("\n")


def _open_text(path: str | Path | None, encoding: str) -> AbstractContextManager[IO[str]]:
    if path is not None:
        newline = None if _ends_lines_with_cr(path, encoding) else "\n"
        return open_file(path, "rt", encoding=encoding, errors=MARK_BAD_BYTES, newline=newline)
    if sys.stdin is None:
        raise UserError("Standard input is closed.")
    if isinstance(sys.stdin, io.TextIOWrapper):
        sys.stdin.reconfigure(encoding=encoding, errors=MARK_BAD_BYTES, newline="\n")
    return nullcontext(sys.stdin)
