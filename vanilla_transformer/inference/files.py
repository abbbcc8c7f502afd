"""Translating a file, with word of how it goes and of what to distrust."""

import logging
from pathlib import Path

from tqdm import tqdm

from ..documents.files import is_document, read_document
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

    def __init__(self, name: str, noun: str = "lines") -> None:
        self.name, self.noun, self.count = name, noun, 0
        self.doubtful: list[int] = []

    def add(self, line: int, confidence: float, warnings: list[str]) -> None:
        log_warnings(warnings, f"{self.name}, line {line:,}")
        self.count += 1
        if is_doubtful(confidence, warnings):
            self.doubtful.append(line)

    def end(self) -> None:
        count_warnings()
        message = f"{self.name}: {len(self.doubtful):,} of {self.count:,} {self.noun} are doubtful"
        if lines := list(dict.fromkeys(self.doubtful)):
            more = ", ..." if len(lines) > NAMED else ""
            logger.warning("%s (line %s%s).", message, ", ".join(map(str, lines[:NAMED])), more)
        else:
            logger.info("%s.", message)


def progress(name: str, total: int | None, hidden: bool = False) -> tqdm:
    """It shows only once the work has taken a while."""
    stream = StandardError()
    timing = {"delay": 3, "mininterval": 0.2 if stream.isatty() else 15}
    return tqdm(desc=name, total=total, unit=" texts", file=stream, leave=False, disable=hidden, **timing)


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
