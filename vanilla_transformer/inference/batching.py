"""Working through many sentences, in batches of like length."""

import math
from collections.abc import Callable, Hashable, Sequence
from typing import Any, TypeVar

from ..changes import changes
from ..runtime.threads import side_by_side
from .engine import length_batches

R = TypeVar("R")
WORKERS = 4  # batches in flight on a CPU; more would queue for the interpreter's lock
# So narrow a model's operations are not worth sharing among threads, least of all for so few sentences.
SMALL_WIDTH, FEW = 128, 8


def default_batch_size(model: Any) -> int:
    return 128 if model.device.type == "cpu" else 1024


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
        size //= 4  # its `forward` holds the logits of every position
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
