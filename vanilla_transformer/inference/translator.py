"""Text in, text out. PyTorch is imported only for a model that needs it."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO, NamedTuple, Self

from ..data.directions import Direction, asked_target, choose_direction, directions_of
from ..documents.output import Output
from ..errors import UserError
from ..runtime.console import few_warnings
from .confidence import CheckedTranslation
from .ctranslate2_engine import BATCH_SIZE, CTranslate2Engine
from .engine import EXTRA_LENGTH, MAX_SEGMENT, Engine, default_search, encode_whole
from .exported_model import ExportedModel, find_export, is_export, needs_pytorch
from .files import translate_file
from .memory.examples import as_examples
from .model_files import check_options
from .text.checks import cut_off
from .text.glossary import Glossary
from .text.pipeline import Pipeline
from .text.recall import recall_text
from .text_model import TextModel

if TYPE_CHECKING:
    import torch
    from tokenizers import Tokenizer

    from ..modeling_vanilla_transformer import VanillaTransformerForConditionalGeneration
    from ..tokenization_vanilla_transformer import VanillaTransformerTokenizer
    from .memory.memory import Memory

MAX_BEAMS = 1000

Terms = Mapping[str, str] | str | Path | Glossary | None
Approved = Any  # a `Memory`, the data for one, or None


class Translation(NamedTuple):
    """One of `Translator.n_best`'s. Its score is its log-probability, divided by the length penalty."""

    text: str
    score: float


class Translator:
    """Translates and scores text with a trained model, on the model's device.

    `batch_size` is how many sentences are worked on together (fewer, if they are long). `extra_length` is how
    many tokens more than its source a translation may have. `beams` and `length_penalty` default to the
    model's generation config, and failing that to the paper's 4 and 0.6. `source` and `target` choose among
    the directions of a model that has several. The model may be a subclass, or wrapped by PEFT.
    """

    def __init__(
        self,
        model: VanillaTransformerForConditionalGeneration | ExportedModel,
        tokenizer: VanillaTransformerTokenizer | Tokenizer,
        *,
        batch_size: int | None = None,
        extra_length: int = EXTRA_LENGTH,
    ) -> None:
        if batch_size is not None and batch_size < 1:
            raise UserError(f"`batch_size` must be at least 1, not {batch_size}.")
        if not 0 <= extra_length <= MAX_SEGMENT:
            raise UserError(f"`extra_length` must be from 0 to {MAX_SEGMENT}, not {extra_length}.")
        self.model: Any = model if isinstance(model, ExportedModel) else model.eval()
        self.tokenizer: Any = tokenizer
        self.batch_size = batch_size or _default_batch_size(model)
        self.extra_length = extra_length
        self._last_glossary: tuple[dict[str, str], Glossary] | None = None

    @classmethod
    def from_pretrained(
        cls,
        name: str | Path,
        *,
        device: str | torch.device | None = None,
        dtype: torch.dtype | None = None,
        batch_size: int | None = None,
        extra_length: int = EXTRA_LENGTH,
        model_class: type[VanillaTransformerForConditionalGeneration] | None = None,
        **hub_options: Any,
    ) -> Self:
        """Load a folder or a Hub id, onto the GPU if there is one and `device` says nothing else.

        A subclass's folder opens as that class, if it is imported or is given as `model_class`. An unfinished
        run opens at its latest checkpoint. `dtype` is float32 by default. `hub_options` may hold `revision`.

        A Marian model opens too. So does a CTranslate2 export, on the CPU unless `device` says otherwise.
        """
        if folder := find_export(name, **hub_options):
            given = hub_options | {"dtype": dtype, "model_class": model_class}
            for option in ("dtype", "model_class", "attn_implementation"):
                if given.get(option) is not None:
                    raise needs_pytorch(name, f"`{option}`")
            check_options(name, hub_options)
            exported = ExportedModel(folder, str(device or "cpu"))
            return cls(exported, exported.tokenizer, batch_size=batch_size, extra_length=extra_length)

        import torch

        from ..runtime.devices import choose_device
        from .loading import load_model

        device = choose_device(device)
        model, tokenizer = load_model(name, dtype or torch.float32, model_class=model_class, **hub_options)
        return cls(model.to(device), tokenizer, batch_size=batch_size, extra_length=extra_length)

    @property
    def directions(self) -> list[Direction]:
        """Each (source, target) that the model was trained for."""
        return directions_of(self.model.config)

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
        options: dict[str, Any] = {
            "source": source,
            "target": target or asked_target(self.model.config, texts),
        }
        options |= {"beams": beams, "length_penalty": length_penalty, "memory": memory}
        if not split_sentences:
            if glossary:
                raise UserError("A `glossary` needs split_sentences=True.")
            return [best.text for (best,) in self.n_best(texts, 1, **options)]
        results = self.pipeline(glossary=glossary, **options).translate([text] for text in texts)
        for result in results:
            for warning in result.warnings:
                warning.log()
        return [result.text for result in results]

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
        target = target or asked_target(self.model.config, texts)
        pipeline = self.pipeline(source, target, beams, length_penalty, glossary, memory)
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
            destination = Output(Path(output), Path(input), _paths(glossary), _paths(memory), overwrite)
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
        model = self._text_model(
            source, target or asked_target(self.model.config, texts), beams, length_penalty, n
        )
        texts = model.whole_sources(texts)
        encoded = model.encode(texts)
        results = [[Translation("", 0.0)] for _ in texts]
        wanted, examples = [i for i, text in enumerate(texts) if text.strip()], []
        if memory := _memory(memory, model.direction):
            exact = {i: recall_text(texts[i], memory, model.direction) for i in wanted}
            for i, approved in exact.items():
                results[i] = [Translation(approved, 0.0)]
            wanted = [i for i in wanted if not exact[i]]
            similar = memory.similar([texts[i] for i in wanted], model.direction)
            examples = as_examples(similar, model.engine, model.direction, [texts[i] for i in wanted])
        for i, found in zip(
            wanted, model.distinct_best([encoded[i] for i in wanted], n, examples), strict=True
        ):
            if next(iter(found.values())).is_cut_off(model.config.eos_token_id):
                cut_off(texts[i]).log()
            results[i] = [Translation(text, each.score) for text, each in found.items()]
        return results

    def score(
        self,
        sources: Iterable[str],
        targets: Iterable[str],
        *,
        source: str | None = None,
        target: str | None = None,
    ) -> list[float]:
        """Each target's mean log-probability per token, given its source. Poor pairs score low."""
        sources = listed(sources)
        model = self._text_model(source, target or asked_target(self.model.config, sources))
        inputs = [encoding.ids for encoding in model.encode(model.whole_sources(sources))]
        outputs = [encoding.ids for encoding in encode_whole(model.engine, listed(targets), target=True)]
        if len(inputs) != len(outputs):
            raise UserError(f"There are {len(inputs)} sources and {len(outputs)} targets.")
        return [float(each.mean()) for each in model.engine.log_probabilities(inputs, outputs)]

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
        from .evaluation import evaluate_models  # it imports `datasets`, which translating does not need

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
    ) -> Pipeline:
        """What `translate` runs, for the commands and the server. `encoding` is the glossary's."""
        model = self._text_model(source, target, beams, length_penalty)
        if not isinstance(self.model, ExportedModel):  # so that a server refuses when it starts
            from .search_settings import IN_PYTORCH, further_settings

            further_settings(self.model, IN_PYTORCH, "Translator")
        return Pipeline(
            model, self._glossary(glossary, model.direction, encoding), _memory(memory, model.direction)
        )

    @property
    def _engine(self) -> Engine:
        if isinstance(self.model, ExportedModel):
            return CTranslate2Engine(self.model, self.batch_size, self.extra_length)
        from .pytorch.engine import TorchEngine

        return TorchEngine(self.model, self.tokenizer, self.batch_size, self.extra_length)

    def _text_model(
        self,
        source: str | None,
        target: str | None,
        beams: int | None = None,
        length_penalty: float | None = None,
        n: int = 1,
    ) -> TextModel:
        direction = choose_direction(self.model.config, source, target)
        return TextModel(self._engine, direction, *self._search_settings(beams, length_penalty, n))

    def _glossary(self, terms: Terms, direction: Direction, encoding: str) -> Glossary | None:
        if isinstance(terms, str | Path):
            return Glossary.from_file(Path(terms), direction, encoding)
        if terms is None or isinstance(terms, Glossary):
            return terms
        last = self._last_glossary  # indexing a large one would take longer than translating a sentence
        if last is None or last[0] != terms:
            last = self._last_glossary = dict(terms), Glossary(dict(terms))
        return last[1]

    def _search_settings(self, beams: int | None, length_penalty: float | None, n: int) -> tuple[int, float]:
        usual_beams, usual_alpha = default_search(self.model)
        beams = max(usual_beams, n) if beams is None else beams
        alpha = usual_alpha if length_penalty is None else length_penalty
        if not 1 <= beams <= MAX_BEAMS:
            raise UserError(f"`beams` must be from 1 to {MAX_BEAMS}, not {beams}.")
        if not 1 <= n <= beams:
            raise UserError(f"An n-best list needs n from 1 to `beams` ({beams}), not {n}.")
        if not 0 <= alpha <= 10:
            raise UserError(f"`length_penalty` must be from 0 to 10, not {alpha}.")
        return beams, alpha


def _memory(memory: Approved, direction: Direction) -> Memory | None:
    if memory is None:
        return None
    from .memory.memory import Memory

    if not isinstance(memory, Memory):
        memory = Memory(memory, source=direction.source, target=direction.target)
    memory.prepare(direction)
    return memory


def _paths(given: object) -> list[Path]:
    return [
        Path(x) for x in (given if isinstance(given, list | tuple) else [given]) if isinstance(x, str | Path)
    ]


def _default_batch_size(model: Any) -> int:
    if isinstance(model, ExportedModel):
        return BATCH_SIZE
    from .pytorch.engine import default_batch_size

    return default_batch_size(model)


def listed(texts: Iterable[str]) -> list[str]:
    """The texts, once it is certain that a tokenizer can take them."""
    if isinstance(texts, str):
        raise TypeError("Pass a list of strings, not one string: translate([text]).")
    texts = list(texts)
    try:
        "".join(texts).encode()
    except UnicodeEncodeError:
        raise UserError("The text is not valid Unicode. Is the terminal's encoding UTF-8?") from None
    return texts
