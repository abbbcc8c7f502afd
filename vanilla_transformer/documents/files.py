"""Which format a file has, and where its translation may be written."""

import gzip
import importlib
import logging
import os
import shutil
from pathlib import Path

from ..data.directions import Direction
from ..errors import UserError
from ..runtime.files import check_not_a_models_file, flush_to_disk
from ..runtime.lines import read_lines
from .document import Document, Unit, byte_order_mark
from .spans import as_text

logger = logging.getLogger(__name__)

# The module that reads each. It is imported when it is needed, and so is its library.
MODULES = {
    "po": ".po .pot",
    "xliff": ".xlf .xliff",
    "subtitles": ".srt .vtt",
    "markdown": ".md .markdown",
    "html": ".html .htm .xhtml",
}
LIBRARIES = {"po": "translate.storage", "markdown": "markdown_it"}
NOT_HANDLED = {
    "CSV": ".csv",
    "TSV": ".tsv .tab",
    "JSON": ".json .jsonl .ndjson .arb .ipynb",
    "YAML": ".yaml .yml",
    "XML": ".xml .svg .resx .dita .ttml .plist",
    "TMX": ".tmx",
    "SDLXLIFF": ".sdlxliff",
    "DOCX": ".docx",
    "XLSX": ".xlsx",
    "PPTX": ".pptx",
    "an office document": ".doc .xls .ppt .odt .ods .odp .rtf",
    "PDF": ".pdf",
    "EPUB": ".epub",
    "e-mail": ".eml",
    "LaTeX": ".tex",
    "reStructuredText": ".rst",
    "AsciiDoc": ".adoc",
    "MDX": ".mdx",
    "a subtitle file": ".ass .ssa .sbv .sub",
    "a file of keys and values": ".toml .ini .properties .strings .ftl",
    "source code": ".py .js .jsx .tsx .php .java .cpp .css .vue",
    "binary": ".parquet .zip",
}


def suffix(path: Path) -> str:
    return Path(path.name.lower().removesuffix(".gz")).suffix


def is_document(path: Path) -> bool:
    return _module(path) is not None


def suffixes_handled() -> list[str]:
    """Those of plain text, and of the formats whose libraries are installed."""
    return [".txt", *(x for x in " ".join(MODULES.values()).split() if not obstacle(Path(f"file{x}")))]


def obstacle(path: Path) -> str | None:
    """Why the file cannot be translated whole, if it cannot."""
    for name, suffixes in NOT_HANDLED.items():
        if suffix(path) in suffixes.split():
            return (
                f"{path} is {name}, and that format ({suffix(path)}) cannot be translated whole. "
                "PO, XLIFF 1.2, SRT, WebVTT, Markdown, HTML and plain text can."
            )
    try:
        if library := LIBRARIES.get(_module(path) or ""):
            importlib.import_module(library)
    except ImportError:
        return f"Translating {path} whole needs: pip install 'vanilla-transformer[documents]'"
    return None


def read_document(path: Path, encoding: str, direction: Direction) -> Document:
    if problem := obstacle(path):
        raise UserError(problem)
    if module := _module(path):
        return importlib.import_module(f".{module}", __package__).read(path, encoding, direction)
    units = [Unit(n, [line]) for n, line in enumerate(read_lines(path, encoding, keep_ends=True), 1)]
    mark = byte_order_mark(path)
    return Document(units, lambda translations: mark + "".join(map(as_text, translations)))


def check_output(output: Path, *inputs: Path) -> None:
    """So that no work is done for a file that cannot be written."""
    check_not_a_models_file(output)
    for path in inputs:
        if output.exists() and path.exists() and output.samefile(path):
            raise UserError(f"{output} is read, and would be overwritten. Choose another `output`.")
    if output.exists() and not output.is_file():
        raise UserError(f"{output} is not a file. Choose another `output`.")
    if not os.access(folder := output.resolve().parent, os.W_OK) or not folder.is_dir():
        raise UserError(f"Cannot write {output}: its folder is missing or read-only.")


def check_format(input: Path, output: Path) -> None:
    """An output's name may promise a format that it will not have."""
    module = _module(output)
    is_known = module or suffix(output) in " ".join(NOT_HANDLED.values()).split()
    is_same = module and module == _module(input) and {suffix(input), suffix(output)} != {".srt", ".vtt"}
    if is_known and not is_same:
        logger.warning("%s gets the format of %s: a file is translated, not converted.", output, input)


def write_document(output: Path, text: str) -> None:
    """In UTF-8. It appears whole or not at all, and others may be written beside it at the same time."""
    content = gzip.compress(text.encode()) if output.suffix == ".gz" else text.encode()
    output = output.resolve()
    draft = output.with_name(f".partial-{os.urandom(8).hex()}")
    try:
        draft.write_bytes(content)
        flush_to_disk(draft)
        if output.exists():
            shutil.copymode(output, draft)
        draft.replace(output)
    finally:
        draft.unlink(missing_ok=True)


def _module(path: Path) -> str | None:
    return next((name for name, suffixes in MODULES.items() if suffix(path) in suffixes.split()), None)
