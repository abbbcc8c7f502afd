"""Writing files that survive a crash or a power cut."""

import os
from collections.abc import Callable
from pathlib import Path


def flush_to_disk(path: Path) -> None:
    with path.open("rb+") as file:
        os.fsync(file.fileno())


def write_atomically(path: Path, write: Callable[[Path], object]) -> None:
    """The file appears whole or not at all. A folder may have only one writer at a time."""
    draft = path.with_name(".partial")
    try:
        write(draft)
        flush_to_disk(draft)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
