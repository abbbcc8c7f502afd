"""What the routes ask of the model. Many threads call the one `Service`, and each worker has a copy."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import combinations
from pathlib import Path
from typing import Any, TypeGuard

from ...data.directions import Direction, choose_direction, choose_directions
from ...errors import UserError
from ...inference.confidence import is_doubtful
from ..documents import html, plain, read_document
from ..documents.document import Document, Unit
from ..files import UNITS_AT_ONCE
from ..memory.exact import pattern
from ..memory.memory import Memory, open_memories
from ..pipeline import Pipeline
from ..pipeline.sentence import Sentence, TranslatedText
from ..text.spans import Kind, Pieces, Span, as_text, protect
from ..translator import Translator
from .languages import SAMPLE, Codes, Detection, detect
from .parameters import Question, Upload
from .scheduling import SharedEngine

AUTO = "auto"
SURE = 90  # the confidence from which a detected language overrides or questions the one that was asked for
MOST_IN_FILE = 2_000_000  # the most characters of text: a compressed file can hold far more than its size
LONGEST_MARKUP = 60  # a tag with more characters is not shown to a person who corrects the sentence
NUMBERED = {Kind.OPEN: "<{}>", Kind.CLOSE: "</{}>", Kind.MARK: "<g {}/>", Kind.BREAK: "<br {}/>"}


class Service:
    def __init__(
        self,
        translator: Translator,
        search: dict[str, Any],
        glossary: Path | None = None,
        memory: Sequence[str] | None = None,
    ) -> None:
        """`memory` is data, or an empty list for a memory that only corrections will fill."""
        memories = {} if memory is None else open_memories(list(memory), translator.directions)
        made = {  # a model need not name its languages
            Direction(known.source or "source", known.target or "target"): translator.pipeline(
                *known, glossary=glossary, memory=memories.get(known), **search
            )
            for known in translator.directions
        }
        self.engine = SharedEngine(next(iter(made.values())).model.engine)
        self.pipelines = {
            direction: replace(pipeline, model=replace(pipeline.model, engine=self.engine))
            for direction, pipeline in made.items()
        }
        self.directions = list(made)
        self.codes = Codes(code for direction in made for code in direction)
        _check_glossaries(glossary, self.pipelines)

    @property
    def shared(self) -> list[Any]:
        """What stays in the server's process when a worker gets its copy."""
        return [self.engine, self.engine.config, *(x.memory for x in self.pipelines.values() if x.memory)]

    def languages(self) -> list[dict[str, Any]]:
        public = self.codes.public
        return [
            self.codes.described(code)
            | {"targets": [public[target] for source, target in self.directions if source == code]}
            for code in public
        ]

    def fitting(self, source: str, target: str) -> list[Direction]:
        """The one direction that was asked for, or with "auto" all that lead to `target`."""
        config, target = self.engine.config, self.codes.of_model(target)
        if source == AUTO:
            found = choose_directions(config, None, target)
        else:
            found = [choose_direction(config, self.codes.of_model(source), target)]
        return self.directions if len(self.directions) == 1 else found

    def memory_for(self, asked: Direction) -> tuple[Memory, bool] | None:
        """The memory that a pair of texts belongs in, if any, and whether its languages are reversed."""
        for languages in (asked, asked.reverse):
            with suppress(UserError):
                pipeline = self.pipelines[self.fitting(*languages)[0]]
                if memory := pipeline.memory:
                    return memory, (memory.direction == pipeline.direction) != (languages is asked)
        return None

    def detect(self, text: str) -> list[dict[str, Any]]:
        return [*map(self._described, detect(text, self.pipelines))]

    def translate(self, question: Question) -> dict[str, list[Any]]:
        """The fields of the answer, each with an item for each text."""
        texts, count = question.texts, question.alternatives
        try:
            pipeline = self.pipelines[self.fitting(question.source, question.target)[0]]
        except UserError:
            # Weblate adds a server only if it can send "test" from English to German, whatever its languages.
            if question == Question(["test"], "en", "de"):
                return {"translatedText": texts}
            raise
        documents = [
            html.parse(text, Path("q"), pipeline.direction) if question.is_html else _plain(text, pipeline)
            for text in texts
        ]
        direction, detected = self.choose(question.source, question.target, _sample(documents))
        answers: dict[str, list[Any]] = {"translatedText": texts}
        others: list[list[str]] = [[] for _ in texts]
        if not (_is_sure(detected) and detected.language == direction.target):
            results = self._translate(documents, direction)
            answers["translatedText"] = [
                document.write([unit.pieces for unit in units])
                for document, units in zip(documents, results, strict=True)
            ]
            if count and not question.is_html:
                others = self.pipelines[direction].alternatives(texts, count)
            if question.details:
                answers["sentences"] = [
                    [_details(sentence) for unit in units for sentence in unit.sentences] for units in results
                ]
        if count:
            pairs = zip(answers["translatedText"], others, strict=True)
            answers["alternatives"] = [[x for x in found if x != best][:count] for best, found in pairs]
        if detected:
            answers["detectedLanguage"] = [self._described(detected)] * len(texts)
        return answers

    def translate_file(self, upload: Upload, source: str, target: str) -> tuple[bytes, dict[str, Any]]:
        """The translated file, and the details of the answer."""
        direction = self.fitting(source, target)[0]
        with upload.messages() as messages:
            document = read_document(upload.path, upload.encoding, self.pipelines[direction].direction)
            upload.path.unlink()
            size = sum(len(x) for unit in document.units for x in unit.pieces if isinstance(x, str))
            if size > MOST_IN_FILE:
                raise UserError(f"{upload.name} holds over {MOST_IN_FILE:,} characters of text, the limit.")
            sample = _sample([document])
            direction, detected = self.choose(source, target, sample)
            with self.pipelines[direction].expecting_terms(upload.name):
                (results,) = self._translate([document], direction)
            content = document.as_bytes([x.pieces for x in results], [x.origin for x in results])
        pairs = [*zip(document.units, results, strict=True)]
        sentences = [(unit, sentence) for unit, result in pairs for sentence in result.sentences]
        details: dict[str, Any] = {
            "doubtfulLines": list(dict.fromkeys(unit.line for unit, result in pairs if result.is_doubtful)),
            "doubtfulSentences": [
                {"place": document.place(unit)} | _details(sentence)
                for unit, sentence in sentences
                if is_doubtful(sentence.confidence, sentence.warnings)
            ],
            "approvedSentences": sum(bool(x.match and x.match.score == 1) for _, x in sentences),
            "warnings": messages,
        }
        if not sentences:
            messages.append(f"{upload.name} has no text that needs translating, so it is unchanged.")
        if sample and len({each.source for each in self.directions}) > 1:
            details["detectedLanguage"] = self._described(detected or detect(sample, self.pipelines)[0])
        return content, details

    def choose(self, source: str, target: str, sample: str) -> tuple[Direction, Detection | None]:
        """The direction and, for "auto", the detected language, which may be the target itself."""
        fitting = {direction.source: direction for direction in self.fitting(source, target)}
        first = next(iter(fitting.values()))
        if source != AUTO:
            return first, None
        found = detect(sample, self.pipelines)
        if _is_sure(found[0]) and found[0].language == first.target:
            return first, found[0]
        return next((fitting[each.language], each) for each in found if each.language in fitting)

    def _translate(self, documents: list[Document], direction: Direction) -> list[list[TranslatedText]]:
        """The translations of each document's units. The documents are all of one format."""
        texts, results = [unit.pieces for document in documents for unit in document.units], []
        for start in range(0, len(texts), UNITS_AT_ONCE):
            some = texts[start : start + UNITS_AT_ONCE]
            results += self.pipelines[direction].translate(some, documents[0].fragments)
        remaining = iter(results)
        return [[next(remaining) for _ in document.units] for document in documents]

    def _described(self, detected: Detection) -> dict[str, Any]:
        return {"confidence": detected.confidence, "language": self.codes.public[detected.language]}


def _plain(text: str, pipeline: Pipeline) -> Document:
    """A text is one unit, unless it has wrapped paragraphs and no approved translation as a whole."""
    document, lines = plain.parse(text), {line.strip() for line in text.split("\n")}
    is_wrapped = any(as_text(unit.pieces).strip() not in lines for unit in document.units)
    if is_wrapped and not (pipeline.memory and pipeline.memory.exact(protect([text]), pipeline.direction)):
        return document
    return Document([Unit(1, [text])], lambda translations: as_text(translations[0]), fragments=False)


def _is_sure(detected: Detection | None) -> TypeGuard[Detection]:
    return detected is not None and detected.confidence >= SURE


def _sample(documents: list[Document]) -> str:
    """The start of the documents' text, without markup."""
    sample = ""
    for unit in (unit for document in documents for unit in document.units):
        if len(sample) >= SAMPLE:
            break
        if text := "".join(piece for piece in unit.pieces if isinstance(piece, str)).strip():
            sample += f"{text}\n"
    return sample


def _details(sentence: Sentence) -> dict[str, Any]:
    source, translation = sentence.source, sentence.translation
    lengths = [len(span.text) for span in _markup(source)]
    is_typable = not lengths or (max(lengths) <= LONGEST_MARKUP and _reads_as(as_text(source), source))
    return {
        "source": as_text(source).strip() if is_typable else _without_markup(source),
        "translation": as_text(translation).strip() if is_typable else _without_markup(translation),
        "markupLeftOut": not is_typable,
        "editable": _editable(sentence, {} if is_typable else _numbered(source)),
        "confidence": sentence.confidence,
        "warnings": [*map(str, sentence.warnings)],
        "doubtful": is_doubtful(sentence.confidence, sentence.warnings),
        "match": sentence.match._asdict() if sentence.match else None,
    }


def _without_markup(pieces: Pieces) -> str:
    """A sentence as a reader sees it. Markup that stands for a word, such as a field, is shown as "…"."""

    def shown(piece: str | Span) -> str:
        if isinstance(piece, str) or not piece.is_markup:
            return as_text([piece])
        return "…" if piece.is_word else " " if piece.text[:1].isspace() else ""

    return " ".join("".join(map(shown, pieces)).split())


def _editable(sentence: Sentence, numbered: dict[Span, str]) -> dict[str, Any] | None:
    """The two texts that a person can correct, and the `tags` to keep. None if no text could match exactly.

    A correction is stored as text, so it replaces a document's sentence only if that text is read as the
    document was. Markup that is too long to type, or means something else in plain text, is `numbered`. The
    memory later puts the document's own markup in the place of the numbered tags.
    """

    def typed(pieces: Pieces) -> str:
        return "".join(x if isinstance(x, str) else numbered.get(x, x.text) for x in pieces).strip()

    if numbered and not _reads_as(typed(sentence.source), sentence.source):
        return None
    spans = [piece for piece in sentence.source if isinstance(piece, Span)]
    tags = [typed([span]) for span in spans if span.is_markup or span.kind in (Kind.OPEN, Kind.CLOSE)]
    return {
        "source": typed(sentence.source),
        "translation": typed(sentence.translation),
        "tags": [tag for tag in tags if tag],
    }


def _markup(pieces: Pieces) -> list[Span]:
    return [piece for piece in pieces if isinstance(piece, Span) and piece.is_markup]


def _reads_as(text: str, source: Pieces) -> bool:
    return pattern(protect([text.strip()])) == pattern(source)


def _numbered(source: Pieces) -> dict[Span, str]:
    """A closing tag has the number of its opening one. A place where a line was wrapped is a space."""
    texts, opened = {}, []
    for number, span in enumerate(_markup(source), 1):
        if span.kind is Kind.OPEN:
            opened.append(number)
        shown = opened.pop() if span.kind is Kind.CLOSE and opened else number
        texts[span] = " " if span.text.isspace() else NUMBERED.get(span.kind, "<x {}/>").format(shown)
    return texts


def _check_glossaries(path: Path | None, pipelines: dict[Direction, Pipeline]) -> None:
    """A file that does not name its languages would give every direction the same translations."""
    entries = {direction: each.glossary.entries for direction, each in pipelines.items() if each.glossary}
    for a, b in combinations(entries, 2):
        translates = any(term != new for spellings in entries[a].values() for term, new in spellings.items())
        if translates and entries[a] == entries[b]:
            raise UserError(f"{path} reads the same for {a} as for {b}. Name its languages in a header.")
