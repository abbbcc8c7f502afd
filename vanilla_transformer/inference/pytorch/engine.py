"""The engine that runs a model in PyTorch."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
from tokenizers import Encoding

from ...tokenization_vanilla_transformer import VanillaTransformerTokenizer
from ..batching import in_batches
from ..engine import EXTRA_LENGTH, Example, Hypothesis, Ids, Phrase, decode
from .constraints import search_width
from .likelihood import cross_attention, log_probabilities
from .search import beam_search

R = TypeVar("R")


@dataclass(frozen=True)
class TorchEngine:
    model: Any
    tokenizer: VanillaTransformerTokenizer
    batch_size: int
    extra_length: int = EXTRA_LENGTH

    @property
    def config(self) -> Any:
        return self.model.config

    @property
    def trained_length(self) -> int:
        return min(self.tokenizer.model_max_length, self.config.max_position_embeddings)

    def vocabulary(self) -> dict[str, int]:
        return self.tokenizer.get_vocab()

    def encode(self, texts: list[str]) -> list[Encoding]:
        return self.tokenizer(texts, verbose=False, return_attention_mask=False).encodings if texts else []

    def decode(self, ids: list[int]) -> str:
        return decode(self.tokenizer.backend_tokenizer, ids)

    def search(
        self,
        sources: Ids,
        beams: int,
        alpha: float,
        n_best: int,
        required: Sequence[Sequence[Phrase]] = (),
        examples: Sequence[Sequence[Example]] = (),
    ) -> list[list[Hypothesis]]:
        required, examples = (each or [()] * len(sources) for each in (required, examples))

        def search_batch(batch: list[int]) -> list[list[Hypothesis]]:
            these, phrases = [sources[i] for i in batch], [required[i] for i in batch]
            guide = None
            return beam_search(self.model, these, beams, alpha, n_best, self.extra_length, phrases, guide)

        widths = [search_width(phrases, beams) for phrases in required]
        groups = [(bool(phrases), bool(like)) for phrases, like in zip(required, examples, strict=True)]
        return in_batches(self.model, search_batch, [*map(len, sources)], self.batch_size, widths, groups)

    def log_probabilities(self, sources: Ids, targets: Ids) -> list[float]:
        return self._for_pairs(log_probabilities, sources, targets)

    def attention(self, sources: Ids, targets: Ids) -> list[np.ndarray]:
        return self._for_pairs(cross_attention, sources, targets)

    def _for_pairs(self, work: Callable[[Any, Ids, Ids], list[R]], sources: Ids, targets: Ids) -> list[R]:
        return in_batches(
            self.model,
            lambda batch: work(self.model, [sources[i] for i in batch], [targets[i] for i in batch]),
            [max(map(len, pair)) for pair in zip(sources, targets, strict=True)],
            self.batch_size // 4,
        )
