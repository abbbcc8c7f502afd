"""Writing files that survive a crash or a power cut."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from ..errors import UserError

MODEL_FILES = (
    *("*config.json", "tokenizer.json", "*.safetensors*", "*.py", "README.md"),
    *("run.json", "metrics.jsonl", "dropped.jsonl", "training_curve.png"),  # of a run
    *("model.bin", "shared_vocabulary.json", "vmap.txt"),  # of an export to CTranslate2
)


def check_utf8(text: str, what: str) -> None:
    """Weights, tokenizers and cards cannot be written with a name that is not."""
    try:
        text.encode()
    except UnicodeEncodeError:
        raise UserError(f"{what} holds a name that is not UTF-8: {ascii(text)}.") from None


def check_not_a_models_file(output: Path) -> None:
    in_a_model = any((output.parent / name).is_file() for name in ("config.json", "run.json"))
    if output.is_file() and in_a_model and any(map(output.match, MODEL_FILES)):
        raise UserError(f"{output} is part of a model, and would be overwritten. Choose another `output`.")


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


@contextmanager
def new_folder(path: Path) -> Iterator[Path]:
    """A draft beside `path`, which must be absent or empty, that takes its name if the block succeeds."""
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
