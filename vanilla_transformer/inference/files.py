"""Translating a file: read it, translate its units, write it, and report what is doubtful."""

import logging
from collections.abc import Callable
from pathlib import Path
from typing import BinaryIO

from tqdm import tqdm

from ..data.directions import Direction
from ..documents.files import check_format, is_document, is_merged, read_document, write_document
from ..documents.spans import Pieces
from ..errors import UserError
from ..runtime.console import StandardError, count_warnings
from .confidence import is_doubtful, log_warnings
from .text.glossary import Glossary
from .text.pipeline import Result, translate_texts
from .text_model import TextModel

logger = logging.getLogger(__name__)
UNITS_AT_ONCE = 512
NAMED = 5  # doubtful lines whose numbers are given


class Report:
    """Logs each line's warnings, and at the end how many lines are doubtful."""

    def __init__(self, name: str, noun: str = "lines", counted_in: str = "line") -> None:
        self.name, self.noun, self.counted_in, self.count = name, noun, counted_in, 0
        self.doubtful: list[int] = []

    def add(self, line: int, confidence: float, warnings: list[str]) -> None:
        log_warnings(warnings, f"{self.name}, {self.counted_in} {line:,}")
        self.count += 1
        if is_doubtful(confidence, warnings):
            self.doubtful.append(line)

    def end(self) -> None:
        count_warnings()
        message = f"{self.name}: {len(self.doubtful):,} of {self.count:,} {self.noun} are doubtful"
        if lines := list(dict.fromkeys(self.doubtful)):
            more = ", ..." if len(lines) > NAMED else ""
            logger.warning(
                "%s (%s %s%s).", message, self.counted_in, ", ".join(map(str, lines[:NAMED])), more
            )
        else:
            logger.info("%s.", message)


def progress(name: str, total: int | None, hidden: bool = False) -> tqdm:
    """It shows only once the work has taken a while."""
    stream = StandardError()
    timing = {"delay": 3, "mininterval": 0.2 if stream.isatty() else 15}
    return tqdm(desc=name, total=total, unit=" texts", file=stream, leave=False, disable=hidden, **timing)


def translate_file(
    input: Path,
    output: Path | BinaryIO,
    translate: Callable[[list[Pieces], bool], list[Result]],
    direction: Direction,
    *,
    encoding: str = "utf-8",
    overwrite: bool = False,
) -> None:
    """`output` is a stream, or a path that has passed `check_output`.

    `translate` is given some units' texts, and `Document.fragments`.
    """
    existing = None
    if isinstance(output, Path):
        check_format(input, output)
        existing = output if is_merged(input, output) and not overwrite else None
    saved_at = existing and existing.stat().st_mtime_ns
    document = read_document(input, encoding, direction, existing)

    results: list[Result] = []
    with progress(input.name, len(document.units)) as bar:
        for start in range(0, len(document.units), UNITS_AT_ONCE):
            units = document.units[start : start + UNITS_AT_ONCE]
            results += translate([unit.pieces for unit in units], document.fragments)
            bar.update(len(units))

    content = document.as_bytes([result.pieces for result in results])
    if existing and existing.exists() and existing.stat().st_mtime_ns != saved_at:
        raise UserError(f"{existing} was changed during the translation, so it is left as it is. Try again.")
    if isinstance(output, Path):
        write_document(output, content)
    else:
        output.write(content)
        output.flush()

    report = Report(str(input), "texts" if is_document(input) else "lines", document.counted_in)
    for unit, result in zip(document.units, results, strict=True):
        report.add(unit.line, result.confidence, result.warnings)
    report.end()


def translate_document(
    path: Path, encoding: str, model: TextModel, glossary: Glossary | None
) -> tuple[str, Report]:
    document = read_document(path, encoding, model.direction)
    report = Report(str(path), "texts" if is_document(path) else "lines")
    results: list[Result] = []
    with progress(path.name, len(document.units)) as bar:
        for start in range(0, len(document.units), UNITS_AT_ONCE):
            units = document.units[start : start + UNITS_AT_ONCE]
            results += translate_texts([unit.pieces for unit in units], model, glossary, is_document(path))
            bar.update(len(units))
    for unit, result in zip(document.units, results, strict=True):
        report.add(unit.line, result.confidence, result.warnings)
    return document.write([result.pieces for result in results]), report
