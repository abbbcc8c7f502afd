"""Back-translation (Sennrich et al. 2016) within one run, by the model that is being trained.

Until half-way the model also learns the reverse direction. It then translates the monolingual text, and each
translation becomes the source of a new pair whose target is the real text.
"""

import json
import logging
import time
from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from torch import Tensor

from ..data.batches import BatchSampler
from ..data.cache import cached_by_text
from ..data.holdout import leave_out
from ..data.tokens import TokenPairs, tokenise
from .loop.validation import Validator
from .prepared import PreparedData
from .settings import ResolvedSettings

logger = logging.getLogger(__name__)
STARTS_AT = 0.5  # of the run
MOST_TIME = 0.15  # of a run of `minutes`
FEWEST_LINES, MOST_LINES = 1_000, 1_000_000  # between them, as many as the rest of the run could train on
FEW_EPOCHS = 5  # a guess: only runs far shorter have been measured, and they lost
CHUNK = 1_000  # lines for each process, between looks at the clock


def back_translate(
    data: PreparedData,
    validator: Validator,
    settings: ResolvedSettings,
    step: int,
    stopped: Callable[[], bool],
) -> Tensor | None:
    """The new (source, target) pairs, as JSON in bytes, which a checkpoint can hold. None if `stopped`."""
    group, texts = validator.group, data.mixture.monolingual
    # The file and the row of each line, in a fixed random order
    rows = np.concatenate(
        [np.c_[np.full(len(x.usable), i), x.usable] for i, x in enumerate(data.monolingual)]
    )
    trained_on = step * len(data.sampler.pairs.usable) // len(data.sampler)
    chosen = np.random.default_rng(settings.seed).permutation(rows)
    chosen = chosen[: np.clip(trained_on, FEWEST_LINES, MOST_LINES)].tolist()

    if (epochs := step / len(data.sampler)) < FEW_EPOCHS:
        logger.warning(
            f"The model has made only {epochs:.1f} passes over its real pairs. In so short a run, "
            "`monolingual` can lower the score: compare with a run without it."
        )
    deadline = time.monotonic() + MOST_TIME * 60 * (settings.minutes or np.inf)
    pairs: list[list[tuple[str, str]]] = [[] for _ in texts]
    for start in range(0, len(chosen), CHUNK * group.size):
        if group.any(stopped()):
            return None
        chunk = chosen[start : start + CHUNK * group.size]
        sources = validator.translate([data.monolingual[file][row][0] for file, row in chunk])
        for (file, row), source in zip(chunk, sources, strict=True):
            pairs[file].append((source, texts[file][1][row]["target"]))
        if group.any(time.monotonic() > deadline):
            break
    done = sum(map(len, pairs))
    reason = "" if done == len(rows) else ": a longer run would use more"
    logger.info(f"Back-translated {done:,} of {len(rows):,} lines{reason}.")
    return torch.frombuffer(bytearray(json.dumps(pairs, ensure_ascii=False).encode()), dtype=torch.uint8)


def with_back_translations(data: PreparedData, saved: Tensor, settings: ResolvedSettings) -> BatchSampler:
    """The batches of the run's second half: the model's own directions, and the new pairs."""
    mixture, tokenised = (
        data.mixture,
        partial(tokenise, tokenizer=data.tokenizer, max_length=settings.max_length),
    )
    parts = [data.training]
    for (back, _), pairs in zip(mixture.monolingual, json.loads(saved.numpy().tobytes()), strict=True):
        # A translation may happen to be a sentence that is scored.
        kept, _ = leave_out([cached_by_text(pairs, "The back-translation")], mixture.unseen())
        parts.append(tokenised(data.as_input(back.reverse, kept)))
    return BatchSampler(TokenPairs.join(parts), settings.batch_tokens, settings.seed, settings.length_groups)


def count(saved: Tensor | None) -> int:
    return 0 if saved is None else sum(map(len, json.loads(saved.numpy().tobytes())))
