"""Reading text from a file or standard input, and writing files: whole or not at all."""

import codecs
import gzip
import io
import os
import re
import shutil
import sys
import zlib
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from itertools import count
from pathlib import Path
from typing import IO, Any, cast

from ..errors import UserError

# The suffixes of each kind of document. Its markup must be neither scored nor translated as text.
DOCUMENTS = {
    "po": ".po .pot",
    "xliff": ".xlf .xliff",
    "docx": ".docx",
    "app_strings": ".json .xml .strings",
    "subtitles": ".srt .vtt",
    "markdown": ".md .markdown",
    "html": ".html .htm .xhtml",
}

MAX_LINE = 1_000_000  # characters: the size of a long novel
SURROGATE = re.compile("[\ud800-\udfff]")
READ_ERRORS = (OSError, EOFError, zlib.error)

# Text is decoded a block at a time, so raising at a bad byte would lose the good lines before it. It is
# marked instead, with a code point that no text has. ("surrogateescape" cannot do that for UTF-16.)
BAD_BYTES = "\udfff"
MARK_BAD_BYTES = "vanilla_transformer.mark"
codecs.register_error(MARK_BAD_BYTES, lambda error: (BAD_BYTES, cast(UnicodeDecodeError, error).end))


def suffix(path: Path) -> str:
    """The suffix that names the format: in lower case, and before any .gz."""
    return Path(path.name.lower().removesuffix(".gz")).suffix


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


def read_text(path: Path, encoding: str) -> str:
    """A whole file, with its line endings and its byte-order mark. The mark can choose UTF-16."""
    with reading(path), open_file(path, "rb") as file:
        start = file.read(3)
    is_utf16 = start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    lines = read_lines(path, "utf-16" if is_utf16 and encoding == "utf-8" else encoding, keep_ends=True)
    return "\ufeff" * (is_utf16 or start == codecs.BOM_UTF8) + "".join(lines)


def check_utf8(text: str, what: str) -> None:
    """Refuse a name that is not UTF-8: the libraries that write weights and tokenizers fail on it."""
    if not is_unicode(text):
        raise UserError(f"{what} holds a name that is not UTF-8: {ascii(text)}.")


def flush_to_disk(path: Path) -> None:
    with path.open("rb+") as file:
        os.fsync(file.fileno())


def write_atomically(path: Path, write: Callable[[Path], object], shared_folder: bool = False) -> None:
    """`write` fills a draft, which then takes the file's place and keeps its permissions.

    The draft's name is fixed, so that one left by a crash is reused. In a `shared_folder`, where
    others may write at the same time, it is random.
    """
    path = path.resolve() if shared_folder else path
    draft = path.with_name(f".partial-{os.urandom(8).hex()}" if shared_folder else ".partial")
    try:
        write(draft)
        flush_to_disk(draft)
        if path.exists():
            shutil.copymode(path, draft)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def write_failure(error: OSError, folder: Path) -> str:
    """Why a write failed, with the room that is left: not every library says that a disk is full."""
    cause = str(error.strerror or error)
    with suppress(OSError):
        cause += f". The disk that holds {folder} has {shutil.disk_usage(folder).free / 1e6:,.0f} MB free"
    return cause


def render_page(package: str, /, **values: Any) -> str:
    """Fill the Jinja template `static/page.html` of a package. It includes the other files of that folder."""
    from jinja2 import Environment, PackageLoader, StrictUndefined

    templates = Environment(
        loader=PackageLoader(package, "static"), autoescape=True, undefined=StrictUndefined
    )
    templates.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    return templates.get_template("page.html").render(values)
