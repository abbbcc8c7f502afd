"""One rule for every output file: its content is merged or kept, and replaced only on request."""

import gzip
import logging
import os
import stat
from codecs import BOM_UTF8
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from ..errors import UserError
from .files import READ_ERRORS, check_utf8, open_file, write_atomically, write_failure

logger = logging.getLogger(__name__)
# A folder that has one of these holds a model, a run or an export.
SIGNS_OF_A_MODEL = ("run.json", "*.safetensors", "model.bin", "pytorch_model.bin", "onnx/*.onnx")
# In such a folder, these names change what is loaded, so they are refused even if the file is absent.
RESERVED_NAMES = ("*config.json", "tokenizer.json", "run.json", "*vocab*.json", "vmap.txt", "model.*")
MODEL_FILES = (
    *("*.json", "*.safetensors", "*.bin", "*.onnx*", "*.spm", "*.py", "*vocab*", "merges.txt"),
    *("README.md", "LICENSE*", "NOTICE*", "metrics.jsonl", "dropped.jsonl", "training_curve.png"),
)
MODEL_SUBFOLDERS = ("checkpoints", "onnx")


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


def check_not_a_models_file(output: Path) -> None:
    """Refuse to write a file of a model, a run or an export. Other files may be kept beside those."""
    for path in (output.absolute(), output.resolve()):  # a link may lead into a model, or out of one
        in_subfolder = path.parent.name in MODEL_SUBFOLDERS and _holds_a_model(path.parent.parent)
        names = RESERVED_NAMES + MODEL_FILES if path.exists() else RESERVED_NAMES
        if in_subfolder or (any(map(path.match, names)) and _holds_a_model(path.parent)):
            raise UserError(
                f"{output} is part of a model, and would be overwritten. Choose another `output`."
            )


def _holds_a_model(folder: Path) -> bool:
    return any(any(folder.glob(pattern)) for pattern in SIGNS_OF_A_MODEL)


def check_new_folder(output: Path) -> None:
    if output.exists() and (not output.is_dir() or any(output.iterdir())):
        raise UserError(f"{output} already exists. Choose a new or empty folder.")
    check_utf8(str(output), "`output`")


@contextmanager
def new_folder(path: Path) -> Iterator[Path]:
    """Yield a draft folder, which becomes `path` if the block succeeds. `path` must be absent or empty."""
    path = path.resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(prefix=".partial-", dir=path.parent) as scratch:
        draft = Path(scratch, "draft")  # the temporary folder itself is private to its owner
        draft.mkdir()
        yield draft
        if path.is_dir():  # it may be someone's working directory, so it is not replaced
            for file in draft.iterdir():
                file.rename(path / file.name)
        else:
            draft.rename(path)
