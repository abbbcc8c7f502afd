"""Translating a file: read it, translate its units, write it, and report what is doubtful."""

from pathlib import Path
from typing import BinaryIO

from ..documents.files import check_format, is_document, is_merged, read_document, write_document
from ..errors import UserError
from ..runtime.files import suffix
from .confidence import Report, progress
from .text.pipeline import Pipeline
from .text.sentence import TranslatedText

UNITS_AT_ONCE = 512


def translate_file(
    input: Path,
    output: Path | BinaryIO,
    pipeline: Pipeline,
    *,
    encoding: str = "utf-8",
    overwrite: bool = False,
) -> None:
    """`output` is a stream, or a path that has passed `check_output`."""
    existing = None
    if isinstance(output, Path):
        check_format(input, output)
        existing = output if is_merged(input, output) and not overwrite else None
    elif suffix(input) == ".docx" and output.isatty():
        raise UserError(f"{input} cannot be shown in a terminal. Give an `output`.")
    saved_at = existing and existing.stat().st_mtime_ns
    document = read_document(input, encoding, pipeline.direction, existing)

    results: list[TranslatedText] = []
    with progress(input.name, len(document.units)) as bar:
        for start in range(0, len(document.units), UNITS_AT_ONCE):
            units = document.units[start : start + UNITS_AT_ONCE]
            results += pipeline.translate([unit.pieces for unit in units], document.fragments)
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
    if not is_document(input):  # lines without words count too
        report.count = len(content.splitlines())
    for line, _ in document.left:
        if line:
            report.add(line, 0.0, [])
    report.end()
