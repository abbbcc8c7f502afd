"""A sampled softmax (Jean et al. 2015). In a small model, the full softmax is a third of an update's work."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from torch import Tensor
from transformers import PreTrainedModel

from ...data.batches import to_device
from ...data.tokens import Pair, TokenPairs
from ..settings import ResolvedSettings

SAMPLED_UNTIL = 0.85  # A sampled softmax is biased, so from this share of the run on, the full one is used.


class Shortlist(NamedTuple):
    """The tokens that stand in for the vocabulary in one update's softmax."""

    tokens: Tensor  # [shortlist], ascending
    importance_weights: Tensor  # [shortlist]: 1 / each token's chance of being sampled, to keep sums unbiased


class Shortlists:
    """Draws the shortlists. Each holds its update's own target tokens, and a sample of the vocabulary.

    A token's chance grows as the root of its count in the corpus's targets. It is never zero, because the
    model must also learn not to write the source language's tokens.
    """

    def __init__(self, corpus: TokenPairs, model: PreTrainedModel, settings: ResolvedSettings) -> None:
        self.seed, self.device, self.chances = settings.seed, model.device, None
        if settings.shortlist:
            roots = np.sqrt(corpus.target_counts(model.config.vocab_size) + 1)
            self.chances = np.minimum(1, settings.shortlist * roots / roots.mean())

    def draw(self, pairs: Sequence[Pair], step: int, progress: float) -> Shortlist | None:
        """None means the whole vocabulary. Given a whole update's pairs, every process draws alike."""
        if self.chances is None or progress >= SAMPLED_UNTIL:
            return None
        chances = self.chances.copy()
        chances[np.concatenate([target for _, target in pairs])] = 1
        random = np.random.default_rng(np.random.SeedSequence(self.seed, spawn_key=[step]))
        tokens = np.flatnonzero(random.random(len(chances)) < chances)
        return Shortlist(*to_device([tokens, (1 / chances[tokens]).astype(np.float32)], self.device))
