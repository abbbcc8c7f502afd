"""Whole sentences in, their translations out. PyTorch is imported only for a model that needs it.

`BareTranslator` is what training and scoring use. `Translator`, in `app/`, adds what real text needs.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Self, cast

from tokenizers import Encoding, Tokenizer

from ..data.directions import (
    Direction,
    asked_target,
    choose_direction,
    directions_of,
    model_input,
    tagged_targets,
    without_own_tag,
)
from ..errors import UserError
from ..runtime.console import few_warnings
from .confidence import DOUBTFUL, cut_off
from .engine import (
    EXTRA_LENGTH,
    MAX_SEGMENT,
    Engine,
    Example,
    Hypothesis,
    Phrase,
    default_search,
    encode_whole,
    length_penalty,
)
from .model_files import check_options, is_export, needs_pytorch

if TYPE_CHECKING:
    import numpy as np
    import torch

    from ..modeling_vanilla_transformer import VanillaTransformerForConditionalGeneration
    from ..tokenization_vanilla_transformer import VanillaTransformerTokenizer
    from .exported_model import ExportedModel

MAX_BEAMS = 1000
EXPORT_BATCH_SIZE = 32


class Translation(NamedTuple):
    """One of `Translator.n_best`'s. Its score is its log-probability, divided by the length penalty."""

    text: str
    score: float


class BareTranslator:
    """A model and its tokenizer. Each text goes to the model as it is, as one segment."""

    _int8 = False
    _others: Sequence[Any] = ()  # an ensemble's models, besides the first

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
        self.is_export = getattr(model, "is_export", False)
        self.model: Any = model if self.is_export else cast(Any, model).eval()
        self.tokenizer: Any = tokenizer
        if batch_size is None and not self.is_export:
            from .pytorch.engine import default_batch_size

            batch_size = default_batch_size(model)
        self.batch_size, self.extra_length = batch_size or EXPORT_BATCH_SIZE, extra_length

    @classmethod
    def from_pretrained(
        cls,
        name: str | Path | Sequence[str | Path],
        *,
        device: str | torch.device | None = None,
        dtype: str | torch.dtype | None = None,
        batch_size: int | None = None,
        extra_length: int = EXTRA_LENGTH,
        model_class: type[VanillaTransformerForConditionalGeneration] | None = None,
        **hub_options: Any,
    ) -> Self:
        """Load a folder or a Hub id, onto the GPU if there is one and `device` says nothing else.

        A subclass's folder opens as that class, if it is imported or is given as `model_class`. An unfinished
        run opens at its latest checkpoint. `hub_options` may hold `revision`.

        `dtype` is "float32" by default. "bfloat16", "float16" and, on a CPU, "int8" trade wording for speed.

        A Marian model opens too. So does a CTranslate2 export, on the CPU unless `device` says otherwise.

        A list of models that share a vocabulary is an ensemble. `.model` and `revision` are the first's.
        """
        names: list[Any] = list(name) if isinstance(name, list | tuple) else [name]
        if not names:
            raise UserError("An ensemble needs at least one model, but the list is empty.")
        if not names[1:] and is_export(names[0], **hub_options):
            from .exported_model import ExportedModel, export_folder

            given = hub_options | {"dtype": dtype, "model_class": model_class}
            for option in ("dtype", "model_class", "attn_implementation"):
                if given.get(option) is not None:
                    raise needs_pytorch(names[0], f"`{option}`")
            check_options(names[0], hub_options)
            exported = ExportedModel(export_folder(names[0], **hub_options), str(device or "cpu"))
            return cls(exported, exported.tokenizer, batch_size=batch_size, extra_length=extra_length)

        from .loading import load_in_dtype

        loaded = []
        for each in names:
            loaded.append(load_in_dtype(each, device, dtype, model_class=model_class, **hub_options))
            hub_options.pop("revision", None)
        models, tokenizers, int8 = zip(*loaded, strict=True)
        translator = cls(models[0], tokenizers[0], batch_size=batch_size, extra_length=extra_length)
        translator._int8, translator._others = int8[0], [model.eval() for model in models[1:]]
        if translator._others:
            from .pytorch.ensemble import check_members

            check_members(names, models, tokenizers)
        return translator

    @property
    def directions(self) -> list[Direction]:
        """Each (source, target) that the model was trained for."""
        return directions_of(self.model.config)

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
        """The `n` best distinct translations of each text, best first."""
        texts = listed(texts)
        search = self._search(source, target, beams, length_penalty, texts, n)
        return search.n_best(search.whole_sources(texts), n)

    def translate_whole(self, texts: Iterable[str], **options: Any) -> list[str]:
        """The best translation of each text. The `options` are those of `n_best`."""
        return [best.text for (best,) in self.n_best(texts, 1, **options)]

    def score(
        self,
        sources: Iterable[str],
        targets: Iterable[str],
        *,
        source: str | None = None,
        target: str | None = None,
    ) -> list[float]:
        """Each target's mean log-probability per token, given its source. Poor pairs score low."""
        return [float(each.mean()) for each in self._log_probabilities(sources, targets, source, target)]

    def _log_probabilities(
        self, sources: Iterable[str], targets: Iterable[str], source: str | None, target: str | None
    ) -> list[np.ndarray]:
        sources = listed(sources)
        search = self._search(source, target, texts=sources)
        inputs = [encoding.ids for encoding in search.encode(search.whole_sources(sources))]
        outputs = [encoding.ids for encoding in encode_whole(search.engine, listed(targets), target=True)]
        if len(inputs) != len(outputs):
            raise UserError(f"There are {len(inputs)} sources and {len(outputs)} targets.")
        return search.engine.log_probabilities(inputs, outputs)

    @property
    def _engine(self) -> Engine:
        if self.is_export:
            from .ctranslate2_engine import CTranslate2Engine

            return CTranslate2Engine(self.model, self.batch_size, self.extra_length)
        from .pytorch.engine import TorchEngine

        parts = self.model, self.tokenizer, self.batch_size, self.extra_length, self._int8
        if not self._others:
            return TorchEngine(*parts)
        from .pytorch.ensemble import EnsembleEngine

        return EnsembleEngine(*parts, self._others)

    def _search(
        self,
        source: str | None,
        target: str | None,
        beams: int | None = None,
        alpha: float | None = None,
        texts: Sequence[str] = (),
        n: int = 1,
    ) -> Search:
        """Resolve the options. A tag at the start of the `texts`, such as >>de<<, can choose the target."""
        config = self.model.config
        direction = choose_direction(config, source, target or asked_target(config, texts))
        usual_beams, usual_alpha = default_search(self.model)
        beams = max(usual_beams, n) if beams is None else beams
        alpha = usual_alpha if alpha is None else alpha
        if not 1 <= beams <= MAX_BEAMS:
            raise UserError(f"`beams` must be from 1 to {MAX_BEAMS}, not {beams}.")
        if not 1 <= n <= beams:
            raise UserError(f"An n-best list needs n from 1 to `beams` ({beams}), not {n}.")
        if not 0 <= alpha <= 10:
            raise UserError(f"`length_penalty` must be from 0 to 10, not {alpha}.")
        return Search(self._engine, direction, beams, alpha)


@dataclass
class Search:
    """An engine with every option of a call resolved: the direction, the beams and the length penalty's α."""

    engine: Engine
    direction: Direction
    beams: int
    alpha: float

    @cached_property
    def config(self) -> Any:
        return self.engine.config

    @cached_property
    def _tokens(self) -> Collection[str]:
        return self.engine.vocabulary()

    def without_own_tag(self, source: str) -> str:
        if ">>" not in source:  # listing the vocabulary is slow
            return source
        return without_own_tag(self.config, self._tokens, source, self.direction)

    def whole_sources(self, sources: list[str]) -> list[str]:
        """Without their own tags. If the config lists no tags, they stay: Trainer may have taught them."""
        return [*map(self.without_own_tag, sources)] if tagged_targets(self.config) else sources

    def n_best(
        self, texts: list[str], n: int, examples: Sequence[Sequence[Example]] = ()
    ) -> list[list[Translation]]:
        """A blank text is not searched. Its one translation is "", which scores 0."""
        encoded, wanted = self.encode(texts), [i for i, text in enumerate(texts) if text.strip()]
        found = self.distinct_best(
            [encoded[i] for i in wanted], n, examples and [examples[i] for i in wanted]
        )
        results = [[Translation("", 0.0)] for _ in texts]
        for i, best in zip(wanted, found, strict=True):
            if next(iter(best.values())).is_cut_off(self.config.eos_token_id):
                cut_off(texts[i]).log()
            results[i] = [Translation(text, each.score) for text, each in best.items()]
        return results

    def encode(self, sources: list[str]) -> list[Encoding]:
        """The sources' tokens, after the tag of the target language if the model needs one."""
        return encode_whole(self.engine, self.inputs(sources))

    def search(
        self, sources: list[Encoding], n_best: int = 1, required: Sequence[Sequence[Phrase]] = ()
    ) -> list[list[Hypothesis]]:
        ids, required = [source.ids for source in sources], required if any(required) else ()
        return self.engine.search(ids, self.beams, self.alpha, n_best, required, ()) if ids else []

    def guided(
        self,
        sources: list[Encoding],
        unguided: list[list[Hypothesis]],
        examples: Sequence[Sequence[Example]],
        n_best: int = 1,
        required: Sequence[Sequence[Phrase]] = (),
    ) -> list[list[Hypothesis]]:
        """The guided translations that keep a source's meaning. If none does, the unguided ones."""
        results = list(unguided)
        if not (wanted := [i for i, own in enumerate(examples) if own]):
            return results
        from .memory.contrast import faithful, with_attended_facts, with_facts

        ids = [sources[i].ids for i in wanted]
        phrases = [required[i] for i in wanted] if any(required) else ()
        plain = [unguided[i][0] for i in wanted]
        is_unsure = [math.exp(self.log_probability(x) / len(x.tokens)) < DOUBTFUL for x in plain]
        guides = with_facts(self.engine, ids, [examples[i] for i in wanted])
        guides = with_attended_facts(self.engine, ids, guides, is_unsure)
        found = self.engine.search(ids, self.beams, self.alpha, n_best, phrases, guides)
        kept = faithful(self.engine, ids, guides, plain, found, is_unsure)
        for i, hypotheses in zip(wanted, kept, strict=True):
            results[i] = hypotheses or results[i]
        return results

    def distinct_best(
        self, sources: list[Encoding], n: int, examples: Sequence[Sequence[Example]]
    ) -> list[dict[str, Hypothesis]]:
        """The `n` best texts for each source. Where several sequences spell one text, the search widens."""
        results: list[dict[str, Hypothesis]] = [{} for _ in sources]
        lacking = list(range(len(sources)))
        for wanted in (n, 2 * n, 4 * n, 8 * n):
            wider, these = replace(self, beams=max(self.beams, wanted)), [sources[i] for i in lacking]
            unguided = wider.search(these, wanted)
            guided = wider.guided(these, unguided, examples and [examples[i] for i in lacking], wanted)
            for i, found in zip(lacking, guided, strict=True):
                for each in found:
                    if len(results[i]) < n:
                        results[i].setdefault(self.engine.decode(each.tokens), each)
            may_have_more = [i for i, found in zip(lacking, unguided, strict=True) if len(found) == wanted]
            lacking = [i for i in may_have_more if len(results[i]) < n]
        end = self.config.eos_token_id
        return [dict(sorted(texts.items(), key=lambda item: item[1].rank(end))) for texts in results]

    def log_probability(self, hypothesis: Hypothesis) -> float:
        """The hypothesis's score, without the length penalty."""
        return hypothesis.score * length_penalty(len(hypothesis.tokens), self.alpha)

    def inputs(self, texts: Sequence[str]) -> list[str]:
        return [model_input(self.config, text, self.direction) for text in texts]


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
