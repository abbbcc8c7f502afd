"""Whole files: reading one as text, and writing one whole or not at all, never over a model's."""

import codecs
import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from ..errors import UserError
from .lines import open_file, read_lines, reading

# A folder that has one of these holds a model, a run or an export.
SIGNS_OF_A_MODEL = ("run.json", "*.safetensors", "model.bin", "pytorch_model.bin", "onnx/*.onnx")
# In such a folder, these names change what is loaded, so they are refused even if the file is absent.
RESERVED_NAMES = ("*config.json", "tokenizer.json", "run.json", "*vocab*.json", "vmap.txt", "model.*")
MODEL_FILES = (
    *("*.json", "*.safetensors", "*.bin", "*.onnx*", "*.spm", "*.py", "*vocab*", "merges.txt"),
    *("README.md", "LICENSE*", "NOTICE*", "metrics.jsonl", "dropped.jsonl", "training_curve.png"),
)
MODEL_SUBFOLDERS = ("checkpoints", "onnx")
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


def suffix(path: Path) -> str:
    """The suffix that names the format: in lower case, and before any .gz."""
    return Path(path.name.lower().removesuffix(".gz")).suffix


def read_text(path: Path, encoding: str) -> str:
    """A whole file, with its line endings and its byte-order mark. The mark can choose UTF-16."""
    with reading(path), open_file(path, "rb") as file:
        start = file.read(3)
    is_utf16 = start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    lines = read_lines(path, "utf-16" if is_utf16 and encoding == "utf-8" else encoding, keep_ends=True)
    return "\ufeff" * (is_utf16 or start == codecs.BOM_UTF8) + "".join(lines)


def check_utf8(text: str, what: str) -> None:
    """Refuse a name that is not UTF-8: the libraries that write weights and tokenizers fail on it."""
    try:
        text.encode()
    except UnicodeEncodeError:
        raise UserError(f"{what} holds a name that is not UTF-8: {ascii(text)}.") from None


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
        return (
            f"{cause}. The disk that holds {folder} has {shutil.disk_usage(folder).free / 1e6:,.0f} MB free"
        )
    return cause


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


def render_page(package: str, /, **values: Any) -> str:
    """Fill the Jinja template `static/page.html` of a package. It includes the other files of that folder."""
    from jinja2 import Environment, PackageLoader, StrictUndefined

    templates = Environment(
        loader=PackageLoader(package, "static"), autoescape=True, undefined=StrictUndefined
    )
    templates.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    return templates.get_template("page.html").render(values)
