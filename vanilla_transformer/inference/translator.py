"""Text in, text out."""

import math
import textwrap
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Self

import torch

from ..configuration_vanilla_transformer import VanillaTransformerConfig
from ..data.directions import Direction, choose_direction, directions_of, model_input
from ..documents.sentences import has_words, join_sentences, split_line
from ..errors import UserError
from ..modeling_vanilla_transformer import VanillaTransformerForConditionalGeneration
from ..runtime.console import few_warnings, warn_sparingly
from ..runtime.devices import choose_device
from ..tokenization_vanilla_transformer import VanillaTransformerTokenizer
from .batching import default_batch_size, in_batches
from .likelihood import log_probabilities
from .loading import load_model
from .search import beam_search, default_search

MAX_BEAMS = 1000
MAX_SEGMENT = 4096  # tokens in a segment that is taken whole; attention's memory grows with the square


class SegmentTooLong(UserError):
    def __init__(self, index: int, tokens: int, limit: int) -> None:
        self.index, self.problem = index, f"has {tokens:,} tokens; the most taken whole is {limit:,}."
        super().__init__(f"Segment {index + 1:,} {self.problem}")

    def __reduce__(self) -> tuple:
        return UserError, self.args


class Translation(NamedTuple):
    text: str
    score: float  # log-probability, divided by the length penalty


class Translator:
    """Translates and scores text with a trained model, on the model's device.

    `batch_size` is how many sentences are worked on together (fewer, if they are long). It changes speed
    and memory, not results. `beams` and `length_penalty` default to the model's generation config, and
    failing that to the paper's 4 and 0.6. `source` and `target` choose among the directions of a model that
    has several. The model may be a subclass, or wrapped by PEFT.
    """

    def __init__(
        self,
        model: VanillaTransformerForConditionalGeneration,
        tokenizer: VanillaTransformerTokenizer,
        *,
        batch_size: int | None = None,
    ) -> None:
        if batch_size is not None and batch_size < 1:
            raise UserError(f"`batch_size` must be at least 1, not {batch_size}.")
        self.model, self.tokenizer = model.eval(), tokenizer
        self.batch_size = batch_size or default_batch_size(model)

    @classmethod
    def from_pretrained(
        cls,
        name: str | Path,
        *,
        device: str | torch.device | None = None,
        dtype: torch.dtype = torch.float32,
        batch_size: int | None = None,
        model_class: type[VanillaTransformerForConditionalGeneration] | None = None,
        **hub_options: Any,
    ) -> Self:
        """Load a folder or a Hub id, onto the GPU if there is one and `device` says nothing else.

        A subclass's folder opens as that class, if it is imported or is given as `model_class`. An unfinished
        run opens at its latest checkpoint.
        """
        device = choose_device(device)
        model, tokenizer = load_model(name, dtype, model_class=model_class, **hub_options)
        return cls(model.to(device), tokenizer, batch_size=batch_size)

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
    ) -> list[str]:
        """One translation for each text, with as many lines as the text has.

        Each line is split into sentences, which are translated and rejoined. A line with no words comes
        back as it is. With `split_sentences=False` each text is one segment, as in a test set.
        """
        direction = choose_direction(self.model.config, source, target)
        options: dict[str, Any] = direction._asdict() | {"beams": beams, "length_penalty": length_penalty}
        if not split_sentences:
            return [best.text for (best,) in self.n_best(texts, 1, **options)]
        documents = [
            [(line, self._segments(line, direction)) for line in text.split("\n")] for text in listed(texts)
        ]
        segments = [part for lines in documents for _, parts in lines for part in parts if has_words(part)]
        translations = iter(self.translate(segments, split_sentences=False, **options))

        def rejoin(line: str, parts: list[str]) -> str:
            done = [next(translations) if has_words(part) else part for part in parts]
            return join_sentences(done, direction.target) if parts else line

        return ["\n".join(rejoin(line, parts) for line, parts in lines) for lines in documents]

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
    ) -> list[list[Translation]]:
        """The `n` best translations of each text, taken whole, best first. A blank text has one: ""."""
        usual_beams, usual_alpha = default_search(self.model)
        beams = max(usual_beams, n) if beams is None else beams
        alpha = usual_alpha if length_penalty is None else length_penalty
        if not 1 <= beams <= MAX_BEAMS:
            raise UserError(f"`beams` must be from 1 to {MAX_BEAMS}, not {beams}.")
        if not 1 <= n <= beams:
            raise UserError(f"An n-best list needs n from 1 to `beams` ({beams}), not {n}.")
        if not 0 <= alpha <= 10:
            raise UserError(f"`length_penalty` must be from 0 to 10, not {alpha}.")
        texts = listed(texts)
        encoded = self._encode_sources(texts, source, target)
        wanted = [i for i, text in enumerate(texts) if text.strip()]
        sources = [encoded[i] for i in wanted]
        found = in_batches(
            self.model,
            lambda batch: beam_search(self.model, [sources[i] for i in batch], beams, alpha, n),
            [len(source) for source in sources],
            self.batch_size * 4 // max(beams, 4),
        )
        results = [[Translation("", 0.0)] for _ in texts]
        for i, hypotheses in zip(wanted, found, strict=True):
            if hypotheses[0].tokens[-1] != self.model.config.eos_token_id:
                message = f"The translation of {texts[i][:60]!r} was stopped at its length limit."
                warn_sparingly(message, "translations were stopped at their length limit")
            results[i] = [Translation(decode(self.tokenizer, h.tokens), h.score) for h in hypotheses]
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
        inputs, outputs = self._encode_sources(listed(sources), source, target), self._encode(listed(targets))
        if len(inputs) != len(outputs):
            raise UserError(f"There are {len(inputs)} sources and {len(outputs)} targets.")
        totals = in_batches(
            self.model,
            lambda batch: log_probabilities(
                self.model, [inputs[i] for i in batch], [outputs[i] for i in batch]
            ),
            [max(map(len, pair)) for pair in zip(inputs, outputs, strict=True)],
            self.batch_size // 4,
        )
        return [total / len(output) for total, output in zip(totals, outputs, strict=True)]

    def evaluate(
        self,
        data: Any,
        split: str | None = None,
        *,
        baseline: "Translator | str | Path | None" = None,
        references: str | Path | Sequence[str | Path] = (),
        output: str | Path | None = None,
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
            output: A file for the translations.
            reading: `source_column`, `target_column`, `encoding` and `quotes`.
        """
        from ..runtime.processes import Team
        from . import evaluation  # it imports `datasets`, which translating does not need

        languages = evaluation.languages_to_score(self.model.config, source, target)
        references = [references] if isinstance(references, str | Path) else references
        evaluation.check_output(output, data, references)
        test = evaluation.load_test_set(
            data,
            split,
            references,
            config=data_config,
            **languages,
            **reading,
        )
        if isinstance(baseline, str | Path):
            baseline = Translator.from_pretrained(baseline, device=self.model.device)
        search = {"beams": beams, "length_penalty": length_penalty}
        return evaluation.evaluate(test, self, baseline, Team(self.model.device), output, **search)

    def _encode_sources(self, texts: list[str], source: str | None, target: str | None) -> list[list[int]]:
        direction = choose_direction(self.model.config, source, target)
        return self._encode([model_input(self.model.config, text, direction) for text in texts])

    def _encode(self, texts: list[str]) -> list[list[int]]:
        encoded = self.tokenizer(texts, verbose=False, return_attention_mask=False).input_ids if texts else []
        for index, ids in enumerate(encoded):
            if len(ids) > (limit := segment_limit(self.model.config)):
                raise SegmentTooLong(index, len(ids), limit)
        return encoded

    def _segments(self, line: str, direction: Direction) -> list[str]:
        """A line's sentences, with any that is longer than the model was trained on cut into parts."""
        limit = min(self.tokenizer.model_max_length, self.model.config.max_position_embeddings, MAX_SEGMENT)
        limit -= len(self.directions) > 1  # for a tag
        segments = []
        for sentence in split_line(line, direction.source):
            parts = list(self._cut(sentence, limit))
            if len(parts) > 1:
                warn_sparingly(
                    f"{sentence[:60]!r} is longer than the model's {limit} tokens, "
                    f"so it is translated in {len(parts)} parts.",
                    "long sentences were translated in parts",
                )
            segments += parts
        return segments

    def _cut(self, text: str, limit: int) -> Iterator[str]:
        surely_fits = len(text) == 1 or len(text.encode()) + 2 <= limit  # a token is at least a byte
        tokens = 0 if surely_fits else len(self.tokenizer(text, verbose=False).input_ids)
        if tokens <= limit:
            yield text
        else:
            for part in textwrap.wrap(text, max(1, math.floor(0.9 * len(text) * limit / tokens))):
                yield from self._cut(part, limit)


def decode(tokenizer: VanillaTransformerTokenizer, ids: list[int]) -> str:
    """A translation's text, on one line."""
    return " ".join(tokenizer.backend_tokenizer.decode(ids).split())


def segment_limit(config: VanillaTransformerConfig) -> int:
    """The most tokens in a text that is taken whole."""
    learned = config.position_encoding == "learned"
    return min(MAX_SEGMENT, config.max_position_embeddings) if learned else MAX_SEGMENT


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
