"""Documents: a file as the texts to translate, and the file again with their translations. No model is here.

This module says which format a file has, and which module reads it.
"""

import importlib
import logging
from collections.abc import Iterable
from pathlib import Path

from ...data.directions import Direction
from ...errors import UserError
from ...runtime.console import warn_sparingly
from ...runtime.files import DOCUMENTS, suffix
from ...runtime.output import Output
from .document import Document

logger = logging.getLogger(__name__)

# Each kind of document has a module of its name here, which is imported only when it is needed.
MODULES = {each: name for name, suffixes in DOCUMENTS.items() for each in suffixes.split()}
LIBRARIES = {"po": "translate.storage", "markdown": "markdown_it"}
SEVERAL_FORMATS = ("plain", "subtitles", "app_strings")  # in these modules each suffix is a format of its own
MERGED = ("po", "xliff", "app_strings")  # an existing output of these is filled in, not replaced
NOT_HANDLED = {
    "CSV": ".csv",
    "TSV": ".tsv .tab",
    "JSON": ".jsonl .ndjson .arb .xcstrings .ipynb",
    "YAML": ".yaml .yml",
    "XML": ".svg .resx .dita .ttml .plist .stringsdict",
    "TMX": ".tmx",
    "SDLXLIFF": ".sdlxliff",
    "XLSX": ".xlsx",
    "PPTX": ".pptx",
    "an office document": ".doc .docm .dotx .xls .ppt .odt .ods .odp .rtf",
    "PDF": ".pdf",
    "EPUB": ".epub",
    "e-mail": ".eml",
    "LaTeX": ".tex",
    "reStructuredText": ".rst",
    "AsciiDoc": ".adoc",
    "MDX": ".mdx",
    "a subtitle file": ".ass .ssa .sbv .sub",
    "a file of keys and values": ".toml .ini .properties .ftl",
    "source code": ".py .js .jsx .tsx .php .java .cpp .css .vue",
    "binary": ".parquet .zip",
}
REFUSED = {each: name for name, suffixes in NOT_HANDLED.items() for each in suffixes.split()}


def is_document(path: Path) -> bool:
    return suffix(path) in MODULES


def suffixes_handled() -> list[str]:
    """The suffixes of plain text, and of the formats whose libraries are installed."""
    return [".txt", *(each for each in MODULES if not why_not_translatable(Path(f"file{each}")))]


def why_not_translatable(path: Path) -> str | None:
    """Why the file cannot be translated whole, if it cannot."""
    if name := REFUSED.get(suffix(path)):
        return (
            f"{path} is {name}, and that format ({suffix(path)}) cannot be translated whole. "
            "PO, XLIFF, DOCX, app strings, subtitles, Markdown, HTML and plain text can."
        )
    try:
        if library := LIBRARIES.get(_module(path)):
            importlib.import_module(library)
    except ImportError:
        return f'Translating {path} whole needs: pip install ".[documents]" in the clone'
    return None


def read_document(path: Path, encoding: str, direction: Direction, existing: Path | None = None) -> Document:
    """`existing` is an earlier translation, whose work is carried over."""
    if problem := why_not_translatable(path):
        raise UserError(problem)
    read = importlib.import_module(f".{_module(path)}", __package__).read
    document = read(path, encoding, direction, existing) if existing else read(path, encoding, direction)
    for line, reason in document.left:
        place = f"{path}, {document.counted_in} {line:,}" if line else path
        message = f"{place}: a text is left untranslated, because {reason}."
        warn_sparingly(message, "texts were left untranslated")
    return document


def document_output(
    path: Path, input: Path, read: Iterable[Path] = (), memories: Iterable[Path] = (), overwrite: bool = False
) -> Output:
    """Where `input` is written. An existing file is merged if it has the input's format, with keys or ids."""
    can_merge = _module(input) in MERGED and _has_same_format(input, path)
    return Output(path, [input, *read], memories, overwrite, can_merge)


def check_format(input: Path, output: Path) -> None:
    """Warn if the output's suffix names another format than the input's."""
    if (is_document(output) or suffix(output) in REFUSED) and not _has_same_format(input, output):
        logger.warning("%s gets the format of %s: a file is translated, not converted.", output, input)


def _has_same_format(first: Path, second: Path) -> bool:
    return suffix(first) == suffix(second) or _module(first) == _module(second) not in SEVERAL_FORMATS


def _module(path: Path) -> str:
    return MODULES.get(suffix(path), "plain")
