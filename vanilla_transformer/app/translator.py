"""`Translator`: real text and files in, their translations out."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO

from ..data.directions import Direction
from ..errors import UserError
from ..inference.confidence import CheckedTranslation
from ..inference.model_files import is_export
from ..inference.translator import BareTranslator, Translation, listed
from ..runtime.console import few_warnings
from ..runtime.output import Output
from .documents import document_output
from .files import translate_file
from .memory.examples import as_examples
from .pipeline import Pipeline
from .pipeline.glossary import Glossary
from .pipeline.recall import recall_text
from .pipeline.text_model import TextModel

if TYPE_CHECKING:
    from .memory.memory import Memory

Terms = Mapping[str, str] | str | Path | Glossary | None
Approved = Any  # a `Memory`, the data for one, or None


class Translator(BareTranslator):
    """Translates and scores text with a trained model, on the model's device.

    `batch_size` is how many sentences are worked on together (fewer, if they are long). `extra_length` is how
    many tokens more than its source a translation may have. `beams` and `length_penalty` default to the
    model's generation config, and failing that to the paper's 4 and 0.6. `source` and `target` choose among
    the directions of a model that has several. The model may be a subclass, or wrapped by PEFT.
    """

    _last_glossary: tuple[dict[str, str], Glossary] | None = None

    @few_warnings()
    def translate(
        self,
        texts: Iterable[str],
        *,
        source: str | None = None,
        target: str | None = None,
        beams: int | None = None,
        length_penalty: float | None = None,
        split_sentences: bool = True,
        glossary: Terms = None,
        memory: Approved = None,
    ) -> list[str]:
        """One translation for each text, with as many lines as the text has.

        Each line is split into sentences, which are translated and rejoined. What is not language, such as
        numbers, URLs, placeholders, tags and white space, comes through unchanged. Warnings are logged.
        `glossary` maps source terms to the translations that they must get, or is a file of such pairs.
        `memory` is a `Memory` of approved translations, or data for one.

        With `split_sentences=False` each text goes to the bare model as one segment, as in a test set.
        """
        texts = listed(texts)
        options: dict[str, Any] = {"source": source, "target": target, "memory": memory}
        options |= {"beams": beams, "length_penalty": length_penalty}
        if not split_sentences:
            if glossary:
                raise UserError("A `glossary` needs split_sentences=True.")
            return super().translate_whole(texts, **options)
        results = self.pipeline(glossary=glossary, texts=texts, **options).translate([text] for text in texts)
        for result in results:
            for warning in result.warnings:
                warning.log()
        return [result.text for result in results]

    def translate_whole(self, texts: Iterable[str], **options: Any) -> list[str]:
        """Scoring calls this, and so runs a subclass's own `translate`."""
        return self.translate(texts, split_sentences=False, **options)

    def translate_with_confidence(
        self,
        texts: Iterable[str],
        *,
        source: str | None = None,
        target: str | None = None,
        beams: int | None = None,
        length_penalty: float | None = None,
        glossary: Terms = None,
        memory: Approved = None,
    ) -> list[CheckedTranslation]:
        """As `translate`, each with its `confidence` from 0 to 1 and its `warnings`, which are not logged."""
        texts = listed(texts)
        pipeline = self.pipeline(source, target, beams, length_penalty, glossary, memory, texts=texts)
        return [result.checked() for result in pipeline.translate([text] for text in texts)]

    @few_warnings()
    def translate_file(
        self,
        input: str | Path,
        output: str | Path | BinaryIO,
        *,
        source: str | None = None,
        target: str | None = None,
        beams: int | None = None,
        length_penalty: float | None = None,
        glossary: Terms = None,
        memory: Approved = None,
        encoding: str = "utf-8",
        overwrite: bool = False,
    ) -> None:
        """Translate the text of a document or a plain file, and keep the rest.

        The input's suffix gives the format, and `encoding` is the input's. `output` is a path or a binary
        stream. It is UTF-8, and appears whole or not at all. Warnings are logged, with a count of doubtful
        lines.

        An existing `output` of PO, XLIFF or app strings keeps its translations, and only the missing ones are
        filled. Any other is refused, unless it holds the very same. With `overwrite`, both are replaced.
        """
        destination: Output | BinaryIO
        if isinstance(output, str | Path):
            destination = document_output(
                Path(output), Path(input), _paths(glossary), _paths(memory), overwrite
            )
            memory = destination.usable(memory)
        else:
            destination = output
        pipeline = self.pipeline(source, target, beams, length_penalty, glossary, memory, encoding)
        translate_file(Path(input), destination, pipeline, encoding)

    @few_warnings()
    def n_best(
        self,
        texts: Iterable[str],
        n: int,
        *,
        source: str | None = None,
        target: str | None = None,
        beams: int | None = None,
        length_penalty: float | None = None,
        memory: Approved = None,
    ) -> list[list[Translation]]:
        """The `n` best distinct translations of each text, taken whole, best first.

        A blank text has one, "". So has a text with an exact match in the `memory`. Both score 0.
        """
        texts = listed(texts)
        model = self._search(source, target, beams, length_penalty, texts, n)
        texts = model.whole_sources(texts)
        if not (memory := self.open_memory(memory, model.direction)):
            return model.n_best(texts, n)
        approved = [text.strip() and recall_text(text, memory, model.direction) for text in texts]
        rest = ["" if exact else text for text, exact in zip(texts, approved, strict=True)]
        examples = as_examples(memory.similar(rest, model.direction), model.engine, model.direction, rest)
        found = zip(approved, model.n_best(rest, n, examples), strict=True)
        return [[Translation(exact, 0.0)] if exact else best for exact, best in found]

    def evaluate(
        self,
        data: Any,
        split: str | None = None,
        *,
        baseline: Translator | str | Path | None = None,
        references: str | Path | Sequence[str | Path] = (),
        tokenize: str | None = None,
        report: bool = False,
        memory: Approved = None,
        output: str | Path | None = None,
        overwrite: bool = False,
        source: str | None = None,
        target: str | None = None,
        beams: int | None = None,
        length_penalty: float | None = None,
        data_config: str | None = None,
        **reading: Any,
    ) -> dict[str, Any]:
        """BLEU and chrF on any data that `train` takes: what `evaluate --json` prints.

        Args:
            split: By default `test`, or else `validation`. Pairs in memory with no splits are all scored.
            baseline: Another model. The result gains its scores, and the `p_value` of the difference in BLEU.
            references: Files of further references, with a line for each sentence.
            tokenize: BLEU's tokeniser: one of sacreBLEU's, or `compound-split`. By default the language's.
            report: Add a `report` of where the translations fail.
            memory: Approved translations, which the baseline does not get. The result gains `memory`: how
                many of the sentences are in it, and the scores of the others.
            output: A file for the translations.
            overwrite: Let `output` replace a file that holds something else.
            reading: `source_column`, `target_column`, `encoding` and `quotes`.
        """
        from ..inference.evaluation import evaluate_models  # translating does not need its libraries

        if isinstance(baseline, str | Path):
            device = None if is_export(baseline) else self.model.device
            baseline = Translator.from_pretrained(baseline, device=device, extra_length=self.extra_length)
        return evaluate_models(
            [self],
            data,
            split,
            baselines=[baseline] if baseline else [],
            references=[references] if isinstance(references, str | Path) else references,
            tokenize=tokenize,
            report=report,
            memory=memory,
            output=output,
            overwrite=overwrite,
            source=source,
            target=target,
            beams=beams,
            length_penalty=length_penalty,
            data_config=data_config,
            **reading,
        )

    def pipeline(
        self,
        source: str | None = None,
        target: str | None = None,
        beams: int | None = None,
        length_penalty: float | None = None,
        glossary: Terms = None,
        memory: Approved = None,
        encoding: str = "utf-8",
        texts: Sequence[str] = (),
    ) -> Pipeline:
        """What `translate` runs. `encoding` is the glossary's. A tag on the `texts` can choose the target."""
        search = self._search(source, target, beams, length_penalty, texts)
        model = TextModel(search.engine, search.direction, search.beams, search.alpha)
        if not self.is_export:  # so that a server refuses when it starts
            from ..inference.pytorch.generation import IN_PYTORCH, further_settings

            further_settings(self.model, IN_PYTORCH, "Translator")
        terms = self._glossary(glossary, model.direction, encoding)
        return Pipeline(model, terms, self.open_memory(memory, model.direction))

    def open_memory(self, memory: Approved, direction: Direction) -> Memory | None:
        """A `Memory` of the data, with its index for that direction."""
        if memory is None:
            return None
        from .memory.memory import Memory

        if not isinstance(memory, Memory):
            memory = Memory(memory, source=direction.source, target=direction.target)
        memory.prepare(direction)
        return memory

    def _glossary(self, terms: Terms, direction: Direction, encoding: str) -> Glossary | None:
        if isinstance(terms, str | Path):
            return Glossary.from_file(Path(terms), direction, encoding)
        if terms is None or isinstance(terms, Glossary):
            return terms
        last = self._last_glossary  # indexing a large one would take longer than translating a sentence
        if last is None or last[0] != terms:
            last = self._last_glossary = dict(terms), Glossary(dict(terms))
        return last[1]


def _paths(given: object) -> list[Path]:
    return [
        Path(x) for x in (given if isinstance(given, list | tuple) else [given]) if isinstance(x, str | Path)
    ]
