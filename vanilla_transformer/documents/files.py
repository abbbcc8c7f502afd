"""Which format a file has, and where its translation may be written."""

import gzip
import importlib
import logging
import os
import re
import stat
from contextlib import suppress
from pathlib import Path

from ..data.directions import Direction
from ..data.languages import base_language, matching
from ..errors import UserError
from ..runtime.console import warn_sparingly
from ..runtime.files import check_not_a_models_file, suffix, write_atomically
from ..runtime.lines import READ_ERRORS, open_file
from .document import Document

logger = logging.getLogger(__name__)

# The module that reads each. It is imported when it is needed, and so is its library.
MODULES = {
    "po": ".po .pot",
    "xliff": ".xlf .xliff",
    "docx": ".docx",
    "app_strings": ".json .xml .strings",
    "subtitles": ".srt .vtt",
    "markdown": ".md .markdown",
    "html": ".html .htm .xhtml",
}
LIBRARIES = {"po": "translate.storage", "markdown": "markdown_it"}
SEVERAL_FORMATS = (None, "subtitles", "app_strings")  # here each suffix is a format of its own
MERGED = ("po", "xliff")  # an existing output of these is filled in, not replaced
PLAIN_SUFFIXES = "txt text out output hyp pred mt sys tgt trg target translation translated"
STARTS_A_FORMAT = re.compile(r"""<[?!a-zA-Z]|#!|\{\s*["\\]|\[\s*[{"]|@\w+\{|%PDF|msgid """)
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
                "PO, XLIFF, DOCX, app strings, subtitles, Markdown, HTML and plain text can."
            )
    try:
        if library := LIBRARIES.get(_module(path) or ""):
            importlib.import_module(library)
    except ImportError:
        return f'Translating {path} whole needs: pip install ".[documents]" in the clone'
    return None


def read_document(path: Path, encoding: str, direction: Direction, existing: Path | None = None) -> Document:
    """`existing` is an earlier translation of a PO or XLIFF file, whose work is carried over."""
    if problem := obstacle(path):
        raise UserError(problem)
    read = importlib.import_module(f".{_module(path) or 'plain'}", __package__).read
    document = read(path, encoding, direction, existing) if existing else read(path, encoding, direction)
    for line, reason in document.left:
        place = f"{path}, {document.counted_in} {line:,}" if line else path
        warn_sparingly(
            f"{place}: a text is left untranslated, because {reason}.", "texts were left untranslated"
        )
    return document


def is_merged(input: Path, output: Path) -> bool:
    """Whether `output` exists, and is of a format whose translations can be carried over."""
    return _has_content(output) and _module(input) in MERGED and _module(output) == _module(input)


def check_output(
    output: Path, input: Path, *also_read: Path, overwrite: bool = False, language: str | None = None
) -> None:
    """Refuse an output that cannot be written, or that may hold someone's work.

    `language` is the target's, whose code may be a plain text's suffix. While it is unknown, any code may be.
    """
    check_not_a_models_file(output)
    for path in (input, *also_read):
        if _belongs_to(output, path):
            raise UserError(f"{output} is read, and would be overwritten. Choose another `output`.")
    if output.exists() and not output.is_file():
        raise UserError(f"{output} is not a file. Choose another `output`.")
    if not os.access(folder := output.resolve().parent, os.W_OK) or not folder.is_dir():
        raise UserError(f"Cannot write {output}: its folder is missing or read-only.")
    if output.is_file() and not output.stat().st_mode & stat.S_IWUSR:
        raise UserError(f"Cannot write {output}: it is read-only.")
    if _has_content(output) and not (
        overwrite or is_merged(input, output) or _holds_plain_lines(output, input, language)
    ):
        raise UserError(f"{output} already exists. Choose another `output`, or replace it with `overwrite`.")


def _belongs_to(output: Path, read: Path) -> bool:
    """Whether it is the file that is read, or is in the folder, or has the prefix of a corpus."""
    if not output.exists():
        return False
    file, read = output.resolve(), read.expanduser().resolve()
    if read.exists():
        return file.samefile(read) or file.is_relative_to(read)
    return file.parent == read.parent and file.name.startswith((f"{read.name}.", f"{read.name}_"))


def _holds_plain_lines(output: Path, input: Path, language: str | None) -> bool:
    """Whether the output may be an earlier translation of plain text, by its name and by what it holds."""
    if _names_a_format(input) or any(_names_a_format(Path(f"a{each}")) for each in output.suffixes):
        return False
    start, input_start = _start(output), _start(input) or ""
    if start is None or (STARTS_A_FORMAT.match(start) and start[:1] != input_start[:1]):
        return False
    name = suffix(output).removeprefix(".")
    if name in ("", *PLAIN_SUFFIXES.split()) or name.isdigit():
        return True
    codes = [name, *name.split("-")]  # as in out.de, out.pt-br and out.en-de
    return any(map(base_language, codes)) if language is None else bool(matching(codes, language))


def _start(path: Path) -> str | None:
    """A file's first part, or None if it is not text in UTF-8."""
    if path.is_file():  # a pipe can be read only once
        with suppress(UnicodeError, *READ_ERRORS), open_file(path, "rt", encoding="utf-8-sig") as file:
            start = "".join(file.readline(10_000) for _ in range(1_000))
            return None if "\0" in start else start.lstrip()
    return None


def check_format(input: Path, output: Path) -> None:
    """Warn if the output's suffix names another format than the input's."""
    is_same = suffix(input) == suffix(output) or _module(input) == _module(output) not in SEVERAL_FORMATS
    if _names_a_format(output) and not is_same:
        logger.warning("%s gets the format of %s: a file is translated, not converted.", output, input)


def write_document(output: Path, content: str | bytes) -> None:
    content = content.encode() if isinstance(content, str) else content
    stored = gzip.compress(content) if output.suffix.lower() == ".gz" else content
    write_atomically(output, lambda draft: draft.write_bytes(stored), shared_folder=True)


def _has_content(path: Path) -> bool:
    return path.is_file() and path.stat().st_size > 0


def _names_a_format(path: Path) -> bool:
    return is_document(path) or any(suffix(path) in suffixes.split() for suffixes in NOT_HANDLED.values())


def _module(path: Path) -> str | None:
    return next((name for name, suffixes in MODULES.items() if suffix(path) in suffixes.split()), None)
