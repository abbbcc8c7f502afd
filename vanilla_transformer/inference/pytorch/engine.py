"""The engine that runs a model in PyTorch."""

from collections.abc import Callable, Hashable, Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, TypeVar

import numpy as np
import torch
from tokenizers import Encoding

from ...changes import changes
from ...runtime.devices import memory_bytes, side_by_side
from ...runtime.products import FastLinear
from ...tokenization_vanilla_transformer import VanillaTransformerTokenizer
from ..engine import EXTRA_LENGTH, Example, Hypothesis, Ids, Phrase, decode, length_batches, search_width
from .decoders import cross_attention, log_probabilities
from .fast_decoder import Network
from .generation import most_tokens
from .search import beam_search

R = TypeVar("R")
WORKERS = 4  # batches in flight on a CPU; more would queue for the interpreter's lock
# Up to this d_model and below this many sentences, operations are too short to gain from threads or oneDNN.
SMALL_WIDTH, FEW = 128, 4
WHOLE_PASS = 4  # a batch is so many times smaller for whole translations, and for a changed model
CACHED_TOKENS = 72  # of a usual sentence: its source, and twice as many in its beams
CPU_BATCH_BYTES = 110 * 2**20  # a larger batch is no faster
GPU_BATCH_SHARE = 1 / 8  # of its memory


@dataclass(frozen=True)
class TorchEngine:
    model: Any
    tokenizer: VanillaTransformerTokenizer
    batch_size: int
    extra_length: int = EXTRA_LENGTH
    int8: bool = False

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

    @cached_property
    def is_stock(self) -> bool:
        return not changes(self.model)

    @cached_property
    def network(self) -> Network | None:
        """For the fast path, which has no dropout, skips layers.py's equation, and needs like attentions."""
        is_usual = self.config._attn_implementation == "sdpa" and not torch.is_autocast_enabled("cpu")
        if not (self.is_stock and is_usual) or any(x.training for x in self.model.modules()):
            return None
        attentions = [(name, x) for name, x in self.model.named_modules() if hasattr(x, "w_q")]
        shapes = {(x.heads, len(x.w_k.weight), len(x.w_v.weight)) for _, x in attentions}
        is_masked = all(x.is_causal == ("decoder" in name and "self" in name) for name, x in attentions)
        return Network(self.model, self.int8) if len(shapes) == 1 and is_masked else None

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
        network = self.network
        if any(examples):
            from .guidance import Guidance

        def search_batch(batch: list[int]) -> list[list[Hypothesis]]:
            these, phrases = [sources[i] for i in batch], [required[i] for i in batch]
            with self._products(len(batch)):
                guide = Guidance(self.model, [examples[i] for i in batch]) if examples[batch[0]] else None
            settings = (beams, alpha, n_best, self.extra_length, phrases, guide, self.most_tokens)
            with nullcontext() if network else self._products(len(batch)):
                return beam_search(self.model, these, *settings, network)

        widths = [search_width(phrases, beams) for phrases in required]
        groups = [(bool(phrases), bool(like)) for phrases, like in zip(required, examples, strict=True)]
        return self._in_batches(search_batch, [*map(len, sources)], self.batch_size, widths, groups)

    def log_probabilities(self, sources: Ids, targets: Ids) -> list[np.ndarray]:
        return self._for_pairs(log_probabilities, sources, targets)

    def attention(self, sources: Ids, targets: Ids) -> list[np.ndarray]:
        return self._for_pairs(cross_attention, sources, targets)

    def _for_pairs(self, work: Callable[..., list[R]], sources: Ids, targets: Ids) -> list[R]:
        def on_batch(batch: list[int]) -> list[R]:
            pairs = [sources[i] for i in batch], [targets[i] for i in batch]
            with self._products(len(batch)):
                return work(self.model, *pairs, self.is_stock)

        lengths = [max(map(len, pair)) for pair in zip(sources, targets, strict=True)]
        return self._in_batches(on_batch, lengths, self.batch_size // WHOLE_PASS)

    def _is_little(self, sentences: int) -> bool:
        return self.config.d_model <= SMALL_WIDTH and sentences < FEW

    def _products(self, count: int) -> Any:
        """For the model's own `forward`."""
        is_faster = self.model.device.type == "cpu" and not self._is_little(count)
        return FastLinear() if is_faster else nullcontext()

    def _in_batches(
        self,
        work: Callable[[list[int]], Sequence[R]],
        lengths: Sequence[int],
        size: int,
        beams: Sequence[int] = (),
        groups: Sequence[Hashable] = (),
    ) -> list[R]:
        """One result for each length. `work` gets the batches of indices that `length_batches` makes."""
        if not lengths:
            return []
        size = max(size if self.is_stock else size // WHOLE_PASS, 1)
        # A changed model may keep state in its modules, which threads would share.
        in_parallel = self.is_stock and self.model.device.type == "cpu"
        cores = min(torch.get_num_threads(), WORKERS) if in_parallel else 1
        batches = length_batches(lengths, size, beams, groups, cores)
        workers = min(len(batches), WORKERS) if in_parallel else 1
        with side_by_side(workers, one_thread_each=in_parallel and self._is_little(len(lengths))) as each:
            done = zip(batches, each(partial(_halving, work), batches), strict=True)
            results = {i: result for batch, found in done for i, result in zip(batch, found, strict=True)}
        return [results[i] for i in range(len(lengths))]


def _halving(work: Callable[[list[int]], Sequence[R]], batch: list[int]) -> Sequence[R]:
    """A batch that is too large for a GPU's memory is done in halves, once the failed attempt is freed."""
    with suppress(torch.OutOfMemoryError) if len(batch) > 1 else nullcontext():
        return work(batch)
    return [*_halving(work, batch[: len(batch) // 2]), *_halving(work, batch[len(batch) // 2 :])]


def default_batch_size(model: Any) -> int:
    """The sentences of usual length whose keys, values and logits fit in a batch's share of memory."""
    config, device = model.config, model.device
    for_sentence = CACHED_TOKENS * config.decoder_layers * config.num_heads * (config.d_k + config.d_v) * 4
    if device.type == "cpu":
        return min(max(CPU_BATCH_BYTES // for_sentence, 32), 256)
    for_sentence += 2 * 4 * config.vocab_size * 4  # the logits of four beams, and their softmax
    return min(max(int(memory_bytes(device) * GPU_BATCH_SHARE / for_sentence), 1), 2048)
