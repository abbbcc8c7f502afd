"""What the routes ask of the model. It knows no HTTP, and many threads call it at once."""

import re
from collections import Counter
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple, Self

from ..data.directions import Direction, choose_direction, choose_directions
from ..documents import html
from ..documents.document import Document
from ..documents.files import is_document, read_document
from ..documents.spans import as_text
from ..errors import UserError
from ..inference.confidence import is_doubtful
from ..inference.glossary import Glossary
from ..inference.pipeline import Result, alternatives, translate_texts
from ..inference.text_model import TextModel
from ..inference.translator import Translator
from .privacy import private_messages
from .shared_engine import SharedEngine

AUTO = "auto"
SAMPLE = 300  # characters by which a language is told


class Detection(NamedTuple):
    confidence: float  # from 0 to 100
    language: str


class TranslatedFile(NamedTuple):
    text: str
    doubtful_lines: list[int]
    messages: list[str]


class Service:
    def __init__(self, translator: Translator, search: dict[str, Any], glossary: Path | None = None) -> None:
        self.translator, self._engine = translator, SharedEngine(translator._engine)
        self._models: dict[Direction, TextModel] = {}
        for known in translator.directions:  # a model need not name its languages
            direction = Direction(known.source or "source", known.target or "target")
            self._models[direction] = translator._text_model(*known, **search)
            self._models[direction].engine = self._engine
        self._glossaries = {
            direction: Glossary.from_file(glossary, model.direction)
            for direction, model in self._models.items()
            if glossary
        }

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._engine.close()

    @property
    def directions(self) -> list[Direction]:
        return list(self._models)

    def choose(self, source: str, target: str, text: str) -> tuple[Direction, Detection | None]:
        """With "auto", the likeliest of the languages that the model translates into `target`."""
        if len(self._models) == 1:
            choose_direction(self._engine.config, None if source == AUTO else source, target)
            fitting = self.directions
        elif source == AUTO:
            fitting = choose_directions(self._engine.config, None, target)
        else:
            fitting = [choose_direction(self._engine.config, source, target)]
        if source != AUTO:
            return fitting[0], None
        best = self.detect(text, fitting)[0]
        return Direction(best.language, fitting[0].target), best

    def detect(self, text: str, among: list[Direction] | None = None) -> list[Detection]:
        """By how surely the model translates the text from each language, and not by copying its words."""
        sample, scores = text.strip()[:SAMPLE], {}
        for direction in among or self.directions:
            if direction.source not in scores:
                (result,) = translate_texts([[sample]], self._models[direction])
                sureness = [sentence.confidence for sentence in result.sentences] or [0.0]
                scores[direction.source] = sum(sureness) / len(sureness) * _share_changed(sample, result)
        ties = Counter(scores.values())  # the model is not told its source language
        found = [Detection(round(100 * x / ties[x], 1), language) for language, x in scores.items()]
        return sorted(found, key=lambda each: -each.confidence)

    def translate(self, texts: list[str], direction: Direction) -> list[Result]:
        glossary = self._glossaries.get(direction)
        return translate_texts([[text] for text in texts], self._models[direction], glossary)

    def alternatives(self, texts: list[str], direction: Direction, count: int) -> list[list[str]]:
        return alternatives(texts, self._models[direction], self._glossaries.get(direction), count)

    def translate_html(self, texts: list[str], direction: Direction) -> list[str]:
        documents = [html.parse(text, Path("q")) for text in texts]
        results = iter(self._translate_units(documents, direction, fragments=True))
        return [document.write([next(results).pieces for _ in document.units]) for document in documents]

    def translate_file(self, name: str, content: bytes, source: str, target: str) -> TranslatedFile:
        """The upload is on disk only while it is read."""
        direction, _ = self.choose(source, target, "")
        with private_messages() as messages, TemporaryDirectory(prefix="vanilla-transformer-") as folder:
            path = Path(folder, "upload").with_suffix(_safe_suffix(name))

            def reworded(message: str) -> str:
                return re.sub(r"Mend that line, or name.*", "Save it as UTF-8.", message).replace(
                    str(path), name
                )

            try:
                path.write_bytes(content)
                document = read_document(path, "utf-8", self._models[direction].direction)
                path.unlink()
                results = self._translate_units([document], direction, is_document(path))
                text = document.write([result.pieces for result in results])
            except UserError as error:
                raise UserError(reworded(str(error))) from None
        pairs = zip(document.units, results, strict=True)
        doubtful = [unit.line for unit, result in pairs if is_doubtful(result.confidence, result.warnings)]
        return TranslatedFile(text, list(dict.fromkeys(doubtful)), [*map(reworded, messages)])

    def _translate_units(
        self, documents: list[Document], direction: Direction, fragments: bool
    ) -> list[Result]:
        texts = [unit.pieces for document in documents for unit in document.units]
        return translate_texts(texts, self._models[direction], self._glossaries.get(direction), fragments)


def _share_changed(text: str, result: Result) -> float:
    words, written = (re.findall(r"[^\W\d]+", each.lower()) for each in (text, as_text(result.pieces)))
    return sum(word not in written for word in words) / max(1, len(words))


def _safe_suffix(name: str) -> str:
    suffix = Path(name).suffix.lower()
    if suffix == ".gz":  # its size would say nothing of the work
        raise UserError(f"{name} is compressed. Send the file that it holds.")
    return suffix if re.fullmatch(r"\.[a-z0-9]{1,12}", suffix) else ".txt"
