"""Translating a whole file, or lines as they come, and reporting which of them are doubtful."""

import json
import logging
import queue
import threading
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple, TypeVar

from tqdm import tqdm

from ..errors import UserError
from ..inference.confidence import Problem, is_doubtful
from ..inference.engine import SegmentTooLong
from ..inference.translator import BareTranslator, listed
from ..runtime.console import StandardError, count_warnings
from ..runtime.files import suffix
from ..runtime.output import Output
from .documents import check_format, is_document, read_document
from .documents.document import Document
from .pipeline import Pipeline
from .pipeline.sentence import TranslatedText
from .text.spans import as_text

logger = logging.getLogger(__name__)
UNITS_AT_ONCE = 512
NAMED = 5  # doubtful lines whose numbers a report gives

T = TypeVar("T")
LINES_AT_ONCE = 2048


class Report:
    """Logs each line's warnings, and at the end how many lines are doubtful."""

    def __init__(self, name: str, noun: str = "lines", counted_in: str = "line") -> None:
        self.name, self.noun, self.counted_in, self.count = name, noun, counted_in, 0
        self.doubtful: list[int] = []

    def add(self, line: int, confidence: float, warnings: list[Problem]) -> None:
        for warning in warnings:
            warning.log(f"{self.name}, {self.counted_in} {line:,}")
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
    """A progress bar that appears only once the work has taken a few seconds."""
    stream = StandardError()
    timing = {"delay": 3, "mininterval": 0.2 if stream.isatty() else 15}
    return tqdm(desc=name, total=total, unit=" texts", file=stream, leave=False, disable=hidden, **timing)


class TranslatedFile(NamedTuple):
    document: Document
    results: list[TranslatedText]  # for its units

    def rows(self, with_match: bool) -> list[dict[str, Any]]:
        """What `--jsonl` says of each text, in the file's order."""
        place, rows = self.document.counted_in, []
        for unit, result in zip(self.document.units, self.results, strict=True):
            row = {place: unit.line, "origin": _origin(result), "source": as_text(unit.pieces)}
            rows.append(row | result.checked().as_row(with_match))
        for line, reason in self.document.left:
            warning = f"untranslated: It is left as it is, because {reason}."
            rows.append({place: line, "origin": "input", "confidence": 0.0, "warnings": [warning]})
        return sorted(rows, key=lambda row: row[place])


def _origin(result: TranslatedText) -> str:
    if result.match and result.match.score == 1:
        return "memory"
    return "model" if result.sentences else "input"


def translate_file(
    input: Path, output: Output | BinaryIO, pipeline: Pipeline, encoding: str = "utf-8"
) -> TranslatedFile:
    existing = None
    if isinstance(output, Output):
        check_format(input, output.path)
        existing = output.path if output.is_merged else None
    elif suffix(input) == ".docx" and output.isatty():
        raise UserError(f"{input} cannot be shown in a terminal. Give an `output`.")
    document = read_document(input, encoding, pipeline.direction, existing)
    if isinstance(output, Output) and len(document.units) > UNITS_AT_ONCE:
        output.warn_if_taken()

    results: list[TranslatedText] = []
    with pipeline.expecting_terms(str(input)), progress(input.name, len(document.units)) as bar:
        for start in range(0, len(document.units), UNITS_AT_ONCE):
            units = document.units[start : start + UNITS_AT_ONCE]
            results += pipeline.translate([unit.pieces for unit in units], document.fragments)
            bar.update(len(units))

    content = document.as_bytes([x.pieces for x in results], [x.origin for x in results])
    output.write(content)
    if not isinstance(output, Output):
        output.flush()

    report = Report(str(input), "texts" if is_document(input) else "lines", document.counted_in)
    for unit, result in zip(document.units, results, strict=True):
        report.add(unit.line, result.confidence, result.warnings)
    if not is_document(input):  # lines without words count too
        report.count = len(content.splitlines())
    for line, _ in document.left:
        if line:
            report.add(line, 0.0, [])
    report.end()
    return TranslatedFile(document, results)


def translate_lines(
    pipeline: Pipeline, lines: Iterable[str], report: Report, jsonl: bool
) -> Iterator[list[str]]:
    """A line out for each line in, in groups. With `jsonl`, each is an object with its own warnings."""
    for group in as_available(lines, LINES_AT_ONCE):
        results = pipeline.translate([line] for line in listed(group))
        if jsonl:
            yield [as_json(result.checked().as_row(pipeline.memory is not None)) for result in results]
            continue
        yield [result.text for result in results]
        for result in results:
            report.add(report.count + 1, result.confidence, result.warnings)


def as_json(row: object) -> str:
    return json.dumps(row, ensure_ascii=False)


def n_best_lines(
    translator: BareTranslator, lines: Iterable[str], name: str, n: int, **options: Any
) -> Iterator[list[str]]:
    """A JSON list for each line, in groups. The lines before one that is refused are answered first."""

    def answer(group: list[str]) -> list[str]:
        lists = translator.n_best(group, n, **options)
        return [as_json([best._asdict() for best in found]) for found in lists]

    done = 0
    for group in as_available(lines, LINES_AT_ONCE):
        try:
            yield answer(group)
        except SegmentTooLong as error:
            yield answer(group[: error.index])
            raise UserError(f"{name}, line {done + error.index + 1:,}, {error.problem}") from None
        done += len(group)


def as_available(items: Iterable[T], size: int) -> Iterator[list[T]]:
    """Group items into lists of at most `size`, closing a list whenever the supply pauses."""
    waiting: queue.Queue[Any] = queue.Queue(size)

    def supply() -> None:
        try:
            for item in items:
                waiting.put(item)
            waiting.put(StopIteration())
        except Exception as error:
            waiting.put(error)

    threading.Thread(target=supply, daemon=True).start()
    group: list[T] = []
    while True:
        try:
            item = waiting.get(timeout=0.02 if group else None)
        except queue.Empty:
            yield group
            group = []
            continue
        if isinstance(item, Exception):
            yield group
            if isinstance(item, StopIteration):
                return
            raise item
        group.append(item)
        if len(group) == size:
            yield group
            group = []
