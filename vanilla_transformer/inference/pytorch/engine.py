"""The engine that runs a model in PyTorch."""

import math
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeVar

import numpy as np
from tokenizers import Encoding

from ...changes import changes
from ...runtime.devices import side_by_side
from ...tokenization_vanilla_transformer import VanillaTransformerTokenizer
from ..engine import EXTRA_LENGTH, Example, Hypothesis, Ids, Phrase, decode, length_batches, search_width
from .decoders import cross_attention, log_probabilities
from .generation import most_tokens
from .search import beam_search

R = TypeVar("R")
WORKERS = 4  # batches in flight on a CPU; more would queue for the interpreter's lock
# Up to this d_model, an operation is too short to gain from several threads. So each thread gets a batch of
# its own, and fewer than `FEW` sentences get one thread.
SMALL_WIDTH, FEW = 128, 8
WHOLE_PASS = 4  # a batch is so many times smaller if `forward` holds the logits of every position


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

    def encode(self, texts: list[str], target: bool = False) -> list[Encoding]:
        side = {"text_target" if target else "text": texts}
        return self.tokenizer(**side, verbose=False, return_attention_mask=False).encodings if texts else []

    def decode(self, ids: list[int]) -> str:
        return decode(self.tokenizer.backend_tokenizer, ids, self._skipped)

    @cached_property
    def _skipped(self) -> set[int]:
        return set(self.tokenizer.all_special_ids)

    @cached_property
    def most_tokens(self) -> int | None:
        return most_tokens(self.model, self.trained_length)

    def search(
        self,
        sources: Ids,
        beams: int,
        alpha: float,
        n_best: int,
        required: Sequence[Sequence[Phrase]] = (),
        examples: Sequence[Sequence[Example]] = (),
    ) -> list[list[Hypothesis]]:
        required, examples = required or [()] * len(sources), examples or [()] * len(sources)
        if any(examples):
            from .guidance import Guidance

        def search_batch(batch: list[int]) -> list[list[Hypothesis]]:
            these, phrases = [sources[i] for i in batch], [required[i] for i in batch]
            guide = Guidance(self.model, [examples[i] for i in batch]) if examples[batch[0]] else None
            settings = (beams, alpha, n_best, self.extra_length)
            return beam_search(self.model, these, *settings, phrases, guide, self.most_tokens)

        widths = [search_width(phrases, beams) for phrases in required]
        groups = [(bool(phrases), bool(like)) for phrases, like in zip(required, examples, strict=True)]
        return in_batches(self.model, search_batch, [*map(len, sources)], self.batch_size, widths, groups)

    def log_probabilities(self, sources: Ids, targets: Ids) -> list[np.ndarray]:
        return self._for_pairs(log_probabilities, sources, targets)

    def attention(self, sources: Ids, targets: Ids) -> list[np.ndarray]:
        return self._for_pairs(cross_attention, sources, targets)

    def _for_pairs(self, work: Callable[[Any, Ids, Ids], list[R]], sources: Ids, targets: Ids) -> list[R]:
        return in_batches(
            self.model,
            lambda batch: work(self.model, [sources[i] for i in batch], [targets[i] for i in batch]),
            [max(map(len, pair)) for pair in zip(sources, targets, strict=True)],
            self.batch_size // WHOLE_PASS,
        )


def in_batches(
    model: Any,
    work: Callable[[list[int]], Sequence[R]],
    lengths: Sequence[int],
    size: int,
    beams: Sequence[int] = (),
    groups: Sequence[Hashable] = (),
) -> list[R]:
    """One result for each length. `work` gets the batches of indices that `length_batches` makes."""
    if not lengths:
        return []
    stock = len(lengths) == 1 or not changes(model)  # a lone sentence is one batch either way
    if not stock:
        size //= WHOLE_PASS
    # A changed model may keep state in its modules, which threads would share.
    in_parallel = stock and model.device.type == "cpu"
    is_small = in_parallel and model.config.d_model <= SMALL_WIDTH
    if is_small and len(lengths) >= 2 * FEW:
        size = min(size, math.ceil(len(lengths) / 2))
    batches = length_batches(lengths, size, beams, groups)
    order = [i for batch in batches for i in batch]
    workers = min(len(batches), WORKERS) if in_parallel else 1
    with side_by_side(workers, one_thread_each=is_small and len(lengths) < FEW) as each:
        results = dict(zip(order, (result for done in each(work, batches) for result in done), strict=True))
    return [results[i] for i in range(len(lengths))]
