"""An uploaded file: whether it can be translated, and reading it under its sender's name for it."""

import codecs
import logging
import re
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from logging.handlers import BufferingHandler
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from ...errors import UserError
from ..documents.formats import obstacle, suffixes_handled

BYTE_ORDER_MARKS = {  # that of UTF-32 comes first, since it starts with that of UTF-16
    **dict.fromkeys([codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE], "utf-32"),
    **dict.fromkeys([codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE], "utf-16"),
    codecs.BOM_UTF8: "utf-8",
}
WRONG_ENCODING = "If it is text, choose its encoding, such as windows-1252 or utf-16."


class Upload(NamedTuple):
    name: str  # the name that the sender gave the file
    path: Path
    encoding: str

    @contextmanager
    def messages(self) -> Iterator[list[str]]:
        """What is logged in the block is put in the list, when the block ends. It may quote the file.

        This is for a worker process, which handles one request at a time.
        """
        handler, messages = BufferingHandler(capacity=10**9), list[str]()
        handler.setLevel(logging.WARNING)
        logging.root.addHandler(handler)
        try:
            yield messages
        except UserError as error:
            raise UserError(self._reworded(str(error))) from None
        finally:
            logging.root.removeHandler(handler)
        messages += dict.fromkeys(self._reworded(record.getMessage()) for record in handler.buffer)

    def _reworded(self, message: str) -> str:
        """With the sender's name for the file, and no advice about the command line."""
        message = re.sub(r"Mend that line, or name the encoding.*", WRONG_ENCODING, message)
        return message.replace(str(self.path), self.name)


@contextmanager
def stored(name: str, content: bytes, encoding: str, languages: Collection[str]) -> Iterator[Upload]:
    """Put a file in a private folder for the block. A byte-order mark overrides `encoding`."""
    suffix = _suffix(name, languages)
    if not content or content in BYTE_ORDER_MARKS:
        raise UserError(f"{name} is empty. {_formats()}")
    encoding = next((each for mark, each in BYTE_ORDER_MARKS.items() if content.startswith(mark)), encoding)
    try:
        "".encode(encoding)
    except (LookupError, UnicodeError):
        raise UserError(f"{encoding} is not a known text encoding.") from None
    with TemporaryDirectory(prefix="vanilla-transformer-") as folder:
        path = Path(folder, f"upload{suffix}")
        path.write_bytes(content)
        yield Upload(name, path, encoding)


def _suffix(name: str, languages: Collection[str]) -> str:
    """A name with no suffix, or with a language's as in `notes.en`, is plain text."""
    suffix = f".{name.rpartition('.')[2].lower()}" if "." in name else ".txt"
    if suffix in suffixes_handled():
        return suffix
    if suffix[1:] in ("text", "log", *map(str.lower, languages)):
        return ".txt"
    if suffix == ".gz":  # a small archive can unpack to any size
        raise UserError(f"{name} is compressed. Send the file that it holds.")
    raise UserError(
        obstacle(Path(name)) or f"{name} is not a kind of file that can be translated. {_formats()}"
    )


def _formats() -> str:
    return f"Documents with these endings work: {' '.join(suffixes_handled())}"
