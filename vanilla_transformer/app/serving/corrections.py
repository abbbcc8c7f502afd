"""People's corrections: a JSON Lines file that is ordinary training data, and the memory that serves it.

Each line is one correction, the newest last. Later releases must open this format:
{"translation": {"en": "A dog.", "de": "Ein Hund."}, "source_language": "en", "target_language": "de",
"time": "2026-01-31T12:00:00Z"}
"""

import codecs
import json
import logging
import os
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple, Self

from filelock import FileLock, Timeout

from ...data.directions import Direction
from ...errors import UserError
from ...runtime.files import write_atomically
from ...runtime.output import check_not_a_models_file
from ..memory.memory import Memory

logger = logging.getLogger(__name__)
MOST_BYTES = 50_000_000  # the largest that the file may grow


class Correction(NamedTuple):
    direction: Direction
    text: str
    translation: str
    time: str = ""

    @classmethod
    def parse(cls, line: bytes) -> Self | None:
        """A line written by hand may hold just the two texts by their languages, the source first."""
        with suppress(ValueError, TypeError, KeyError, AttributeError, RecursionError):
            record = json.loads(line)
            texts = record.get("translation", record)
            named = [record[key] for key in ("source_language", "target_language") if key in record]
            direction = Direction(*named or texts)
            pair = [texts[language].strip() for language in direction]
            if all(text.encode() for text in pair):
                return cls(direction, pair[0], pair[1], str(record.get("time", "")))
        return None

    def line(self) -> bytes:
        source, target = self.direction
        record = {"translation": {source: self.text, target: self.translation}}
        facts = {"source_language": source, "target_language": target, "time": self.time}
        return f"{json.dumps(record | facts, ensure_ascii=False)}\n".encode()


@contextmanager
def open_corrections(path: Path, memories: Sequence[str] = ()) -> Iterator["Corrections"]:
    """Create or read the file, and keep other servers from using it during the block."""
    if any(Path(data).resolve() == path.resolve() for data in memories):
        # A correction that was taken back would still be served from the memory's copy of the file.
        raise UserError(f"{path} is used as a memory already. Give it only as `corrections`.")
    if path.suffix.lower() != ".jsonl":
        raise UserError(f"`corrections` is kept as JSON Lines, so {path} must end in .jsonl.")
    check_not_a_models_file(path)
    try:
        path.open("ab").close()
        _flush_folder(path)
    except OSError as error:
        raise UserError(f"Cannot write {path}: {error.strerror}.") from None
    try:
        claim = FileLock(path.resolve().with_name(f".{path.resolve().name}.lock")).acquire(timeout=0)
    except Timeout:
        raise UserError(f"Another server is using {path}. Give each its own `corrections`.") from None
    with claim:
        yield Corrections(path)


class Corrections:
    """The file is opened anew for each change, so that an edit made meanwhile is not overwritten."""

    def __init__(self, path: Path) -> None:
        self.path, self._changing = path, threading.Lock()
        self._memory_for: Callable[[Direction], tuple[Memory, bool] | None] = lambda _: None
        self._saved = self._read()
        self._end_last_line()

    def fill(self, memory_for: Callable[[Direction], tuple[Memory, bool] | None]) -> None:
        """Put the corrections to use. `memory_for` gives a direction's memory, and whether it is reversed."""
        self._memory_for = lru_cache(memory_for)
        if unused := sum(not self._apply(Memory.add, each) for each in self._saved):
            logger.warning("%s: corrections in other languages, kept but not used: %s", self.path, unused)

    def latest(self, containing: str = "") -> list[Correction]:
        """The corrections whose text or translation holds a string, the newest first."""
        wanted = containing.casefold()
        return [x for x in self._saved[::-1] if wanted in f"{x.text}\n{x.translation}".casefold()]

    def add(self, direction: Direction, text: str, translation: str) -> None:
        """The correction is on disk, and in use, when this returns."""
        new = Correction(direction, text, translation, time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime()))
        with self._changing:
            if self._saved and self._saved[-1][:3] == new[:3]:  # a request that was sent twice
                return
            self._end_last_line()
            with self.path.open("ab", buffering=0) as file:
                size, line = file.tell(), new.line()
                if size + len(line) > MOST_BYTES:
                    raise OSError(0, f"the file has reached {MOST_BYTES / 1e6:g} MB, the limit")
                try:
                    while line:
                        line = line[file.write(line) :]
                    os.fsync(file.fileno())
                except OSError:  # a full disk must not leave half a line
                    file.truncate(size)
                    raise
            self._saved.append(new)
            self._apply(Memory.add, new)

    def withdraw(self, asked: Direction, text: str, translation: str) -> bool:
        """Remove a correction from the file and from use. False if there is none such."""

        def is_meant(each: Correction | None) -> bool:
            if each is None or (each.text, each.translation) != (text, translation):
                return False
            place = self._memory_for(each.direction)  # the same for two spellings of a language's code
            return place == self._memory_for(asked) if place else each.direction == asked

        with self._changing:
            if not (found := [*filter(is_meant, self._saved)]):
                return False
            lines = self.path.read_bytes().split(b"\n")
            kept = b"\n".join(line for line in lines if not is_meant(Correction.parse(line)))
            write_atomically(self.path, lambda draft: draft.write_bytes(kept), shared_folder=True)
            _flush_folder(self.path)
            self._saved = [each for each in self._saved if not is_meant(each)]
            for each in found:
                self._apply(Memory.remove, each)
            return True

    def _apply(self, change: Callable[[Memory, str, str], None], correction: Correction) -> bool:
        if found := self._memory_for(correction.direction):
            memory, is_reversed = found
            pair = correction.text, correction.translation
            change(memory, *pair[:: -1 if is_reversed else 1])
        return bool(found)

    def _read(self) -> list[Correction]:
        lines, saved = self.path.read_bytes().removeprefix(codecs.BOM_UTF8).split(b"\n"), []
        for number, line in enumerate(lines, 1):
            if correction := Correction.parse(line):
                saved.append(correction)
            elif line.strip() and not (number == len(lines) and _is_torn(line)):
                raise UserError(
                    f"{self.path}, line {number}: not a correction, which is JSON in UTF-8 such as "
                    '{"translation": {"en": "A dog.", "de": "Ein Hund."}}. Mend the line, or give other '
                    "data as `memory`."
                )
        return saved

    def _end_last_line(self) -> None:
        """Make the file end in a line feed. A line that a crash cut short moves to a file beside it."""
        with self.path.open("a+b") as file:
            file.seek(max(0, file.tell() - 1))
            if file.read() in (b"", b"\n"):
                return
            file.seek(0)
            whole, end, last = file.read().rpartition(b"\n")
            if not _is_torn(last):
                file.write(b"\n")
                return
            with (aside := self.path.with_name(f"{self.path.name}.torn")).open("ab") as torn:
                torn.write(last + b"\n")
            file.truncate(len(whole + end))
            logger.warning("The last line of %s was unfinished. It is now in %s.", self.path, aside)


def _is_torn(line: bytes) -> bool:
    """Whether a last line is the start of a record, or the zeros that a power cut can leave."""
    try:
        json.loads(line)
    except (ValueError, RecursionError):
        return line.startswith((b"{", b"\0"))
    return False


def _flush_folder(path: Path) -> None:
    """A file's new name survives a power cut only once its folder is on disk. Windows cannot ask for that."""
    with suppress(OSError):
        folder = os.open(path.resolve().parent, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)
