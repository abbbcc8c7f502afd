"""The engine that runs a model in PyTorch."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
from tokenizers import Encoding

from ...tokenization_vanilla_transformer import VanillaTransformerTokenizer
from ..batching import in_batches
from ..engine import Hypothesis, Ids, decode, search_batch_size
from .likelihood import cross_attention, log_probabilities
from .search import beam_search

R = TypeVar("R")


@dataclass(frozen=True)
class TorchEngine:
    model: Any
    tokenizer: VanillaTransformerTokenizer
    batch_size: int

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

    def search(self, sources: Ids, beams: int, alpha: float, n_best: int) -> list[list[Hypothesis]]:
        return in_batches(
            self.model,
            lambda batch: beam_search(self.model, [sources[i] for i in batch], beams, alpha, n_best),
            [len(source) for source in sources],
            search_batch_size(self.batch_size, beams),
        )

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
