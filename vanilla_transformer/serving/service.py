"""What the routes ask of the model. It knows no HTTP, and many threads call it at once."""

import re
from itertools import combinations
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple, Self

from ..data.directions import Direction, choose_direction, choose_directions
from ..documents import html
from ..documents.document import Document
from ..documents.files import is_document, read_document
from ..errors import UserError
from ..inference.confidence import is_doubtful
from ..inference.text.glossary import Glossary
from ..inference.text.pipeline import Result, alternatives, translate_texts
from ..inference.text_model import TextModel
from ..inference.translator import Translator
from .detection import Detection, detect
from .privacy import private_messages
from .shared_engine import SharedEngine

AUTO = "auto"
SURE = 90  # the confidence with which a text must be in the target language to be left as it is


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
        self._glossaries = _read_glossaries(glossary, self._models) if glossary else {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._engine.close()

    @property
    def directions(self) -> list[Direction]:
        return list(self._models)

    def fitting(self, source: str, target: str) -> list[Direction]:
        """The one direction that was asked for, or with "auto" all that lead to `target`."""
        if source == AUTO:
            found = choose_directions(self._engine.config, None, target)
        else:
            found = [choose_direction(self._engine.config, source, target)]
        return self.directions if len(self._models) == 1 else found

    def choose(self, source: str, target: str, text: str) -> tuple[Direction | None, Detection | None]:
        """There is no direction for a text that is in the target language already."""
        fitting = {direction.source: direction for direction in self.fitting(source, target)}
        first = next(iter(fitting.values()))
        if source != AUTO:
            return first, None
        found = self.detect(text)
        if found[0].language == first.target and found[0].confidence >= SURE:
            return None, found[0]
        return next((fitting[each.language], each) for each in found if each.language in fitting)

    def detect(self, text: str) -> list[Detection]:
        return detect(text, self._models)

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
        direction = self.fitting(source, target)[0]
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


def _read_glossaries(path: Path, models: dict[Direction, TextModel]) -> dict[Direction, Glossary]:
    glossaries = {direction: Glossary.from_file(path, model.direction) for direction, model in models.items()}
    for a, b in combinations(glossaries, 2):
        entries = glossaries[a].entries
        translates = any(term != new for spellings in entries.values() for term, new in spellings.items())
        if translates and entries == glossaries[b].entries:
            raise UserError(f"{path} reads the same for {a} as for {b}. Name its languages in a header.")
    return glossaries


def _safe_suffix(name: str) -> str:
    suffix = Path(name).suffix.lower()
    if suffix == ".gz":  # its size would say nothing of the work
        raise UserError(f"{name} is compressed. Send the file that it holds.")
    return suffix if re.fullmatch(r"\.[a-z0-9]{1,12}", suffix) else ".txt"
