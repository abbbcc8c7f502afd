"""The engine that runs an exported model in CTranslate2. Nothing here imports PyTorch."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from tokenizers import Encoding

from ..errors import UserError
from .engine import (
    DAMAGED,
    EXTRA_LENGTH,
    Example,
    Hypothesis,
    Ids,
    Phrase,
    decode,
    length_batches,
    length_penalty,
)
from .exported_model import ExportConfig, ExportedModel

# A lexicon allows a batch what any of its sentences needs, so smaller batches score fewer tokens.
BATCH_SIZE, BATCH_SIZE_WITH_LEXICON = 32, 12


@dataclass(frozen=True)
class CTranslate2Engine:
    model: ExportedModel
    batch_size: int

    @property
    def config(self) -> ExportConfig:
        return self.model.config

    @property
    def trained_length(self) -> int:
        return self.model.trained_length

    def vocabulary(self) -> dict[str, int]:
        return self.model.tokenizer.get_vocab()

    def encode(self, texts: list[str]) -> list[Encoding]:
        tokenizer = self.model.tokenizer  # its threads take longer to wake than one text takes
        return [tokenizer.encode(texts[0])] if len(texts) == 1 else tokenizer.encode_batch(texts)

    def decode(self, ids: list[int]) -> str:
        return decode(self.model.tokenizer, ids)

    def search(
        self,
        sources: Ids,
        beams: int,
        alpha: float,
        n_best: int,
        required: Sequence[Sequence[Phrase]] = (),
        examples: Sequence[Sequence[Example]] = (),
    ) -> list[list[Hypothesis]]:
        """CTranslate2 finds some translations, which are then ranked as in the paper."""
        wanted = beams + (beams > 1)  # it stops once so many have ended, though a longer one might still win
        limits = [min(len(source) + EXTRA_LENGTH, self.config.max_position_embeddings) for source in sources]
        covered = [self.model.lexicon_covers(source) for source in sources]

        def start(batch: list[int]) -> list[Any]:
            return self.model.network.translate_batch(
                self._spelt(sources, batch),
                beam_size=beams,
                patience=wanted / beams,
                num_hypotheses=wanted,
                length_penalty=1,  # the scores are means
                max_decoding_length=limits[batch[0]],
                use_vmap=covered[batch[0]],
                return_scores=True,
                return_end_token=True,
                max_input_length=0,
                asynchronous=True,
            )

        found: list[list[Hypothesis]] = [[] for _ in sources]
        size = self.batch_size * 4 // max(4, beams)
        for i, result in self._in_batches(start, [*map(len, sources)], size, covered):
            bias = self.config.lexicon_bias if covered[i] else 0.0
            found[i] = self._ranked(result, limits[i], alpha, bias)[:n_best]
        return found

    def log_probabilities(self, sources: Ids, targets: Ids) -> list[float]:
        def start(batch: list[int]) -> list[Any]:
            pairs = self._spelt(sources, batch), self._without_end(targets, batch)
            return self.model.network.score_batch(*pairs, max_input_length=0, asynchronous=True)

        results = dict(self._in_batches(start, [*map(len, targets)], self.batch_size))
        return [sum(results[i].log_probs) for i in range(len(targets))]

    def attention(self, sources: Ids, targets: Ids) -> list[np.ndarray]:
        """The last layer's. CTranslate2 cannot force a target with a lexicon."""

        def start(batch: list[int]) -> list[Any]:
            return self.model.network.translate_batch(
                self._spelt(sources, batch),
                self._without_end(targets, batch),
                beam_size=1,
                min_decoding_length=0,
                max_decoding_length=len(targets[batch[0]]),
                return_attention=True,
                return_end_token=True,
                max_input_length=0,
                asynchronous=True,
            )

        weights = [
            np.zeros((len(target), len(source))) for source, target in zip(sources, targets, strict=True)
        ]
        for i, result in self._in_batches(start, [*map(len, targets)], self.batch_size):
            for row, looked in zip(weights[i], result.attention[0], strict=False):
                row[: len(looked)] = looked
        return weights

    def _in_batches(
        self,
        start: Callable[[list[int]], list[Any]],
        lengths: list[int],
        size: int,
        kinds: Sequence[bool] = (),
    ) -> Iterator[tuple[int, Any]]:
        """Each index with its result. Later batches run meanwhile. No batch mixes `kinds`."""
        cores = self.model.network.num_translators
        size = min(size, math.ceil(len(lengths) / cores))  # a batch for each
        groups: dict[bool, list[int]] = {}
        for i in range(len(lengths)):
            groups.setdefault(kinds[i] if kinds else False, []).append(i)
        batches = [
            [group[i] for i in batch]
            for group in groups.values()
            for batch in length_batches([lengths[i] for i in group], size)
        ]
        for batch, futures in [(batch, start(batch)) for batch in batches]:
            try:
                yield from zip(batch, [future.result() for future in futures], strict=True)
            except RuntimeError as error:
                raise UserError(f"CTranslate2 cannot run {self.model.folder}: {error}") from error

    def _ranked(self, result: Any, limit: int, alpha: float, bias: float) -> list[Hypothesis]:
        """A translation that is cut off at the sentence's own limit ranks last."""
        end, ids, found = self.config.eos_token_id, self.model.ids, []
        for spelt, mean in zip(result.hypotheses, result.scores, strict=True):
            if math.isnan(mean):
                raise UserError(DAMAGED)
            tokens = [ids[token] for token in spelt[:limit]] or [end]
            found.append(Hypothesis(tokens, (mean - bias) * len(tokens) / length_penalty(len(tokens), alpha)))
        return sorted(found, key=lambda each: each.rank(end))

    def _spelt(self, rows: Ids, batch: list[int]) -> list[list[str]]:
        tokens = self.model.tokens
        return [[tokens[token] for token in rows[i]] for i in batch]

    def _without_end(self, targets: Ids, batch: list[int]) -> list[list[str]]:
        """CTranslate2 adds the end token itself."""
        return [tokens[:-1] for tokens in self._spelt(targets, batch)]
