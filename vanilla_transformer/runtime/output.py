"""One rule for every output file: its content is merged or kept, and replaced only on request."""

import gzip
import logging
import os
import stat
from codecs import BOM_UTF8
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from ..errors import UserError
from .files import READ_ERRORS, check_not_a_models_file, open_file, write_atomically, write_failure

logger = logging.getLogger(__name__)


class Output:
    """A file to be written. It is checked now, and again at the moment of writing.

    `read` and `memories` are the files and folders in use. With `can_merge`, what the output holds is carried
    over, so it may also be one of the `memories`.
    """

    def __init__(
        self,
        path: Path,
        read: Iterable[Path] = (),
        memories: Iterable[Path] = (),
        overwrite: bool = False,
        can_merge: bool = False,
    ) -> None:
        self.path, self.overwrite = path, overwrite
        check_not_a_models_file(path)
        may_merge = can_merge and not overwrite
        for each in (*read, *(() if may_merge else memories)):
            if _belongs_to(path, each):
                raise UserError(f"{path} is read, and would be overwritten. Choose another `output`.")
        if path.exists() and not path.is_file():
            raise UserError(f"{path} is not a file. Choose another `output`.")
        if not os.access(folder := path.resolve().parent, os.W_OK) or not folder.is_dir():
            raise UserError(f"Cannot write {path}: its folder is missing or read-only.")
        if path.is_file() and not path.stat().st_mode & stat.S_IWUSR:
            raise UserError(f"Cannot write {path}: it is read-only.")
        self._before = self._content()
        self.is_merged = may_merge and _has_text(self._before)

    def usable(self, memories: Any) -> Any:
        """The memories, without the output while it does not exist. So one command can be run repeatedly."""
        items = memories if isinstance(memories, list | tuple) else [memories]
        kept = [
            x for x in items if not (isinstance(x, str | Path) and Path(x).resolve() == self.path.resolve())
        ]
        return memories if self.is_merged or len(kept) == len(items) else kept

    def warn_if_taken(self) -> None:
        """Warn before long work. It is no error yet, as the file may already hold the same translation."""
        if _has_text(self._before) and not self.is_merged:
            logger.warning(
                "%s exists. Without `overwrite`, a translation that differs is refused.", self.path
            )

    def write(self, content: bytes) -> None:
        if content and self._content() == content:
            return

        def write_draft(draft: Path) -> None:
            draft.write_bytes(gzip.compress(content) if self.path.suffix.lower() == ".gz" else content)
            if self.overwrite or not _has_text(now := self._content()):
                return
            if now != self._before:
                raise UserError(f"{self.path} was saved during the translation, so it is left as it is.")
            if not self.is_merged:
                raise UserError(
                    f"{self.path} already exists, and differs from the translation. Choose another `output`, "
                    "or replace it with `overwrite`."
                )

        try:
            write_atomically(self.path, write_draft, shared_folder=True)
        except OSError as error:
            cause = write_failure(error, self.path.resolve().parent)
            raise UserError(f"Cannot write {self.path}: {cause}.") from None

    def _content(self) -> bytes:
        if self.overwrite or not self.path.is_file():
            return b""
        try:
            with open_file(self.path, "rb") as file:
                return file.read()
        except READ_ERRORS:  # it is named .gz, and is not
            return self.path.read_bytes()


def _has_text(content: bytes) -> bool:
    return bool(content.removeprefix(BOM_UTF8).strip())


def _belongs_to(output: Path, read: Path) -> bool:
    """Whether `read` is the output itself, a folder that holds it, or the prefix of its corpus."""
    if not output.exists():
        return False
    file, read = output.resolve(), read.expanduser().resolve()
    if read.exists():
        return file.samefile(read) or file.is_relative_to(read)
    return file.parent == read.parent and file.name.startswith((f"{read.name}.", f"{read.name}_"))
