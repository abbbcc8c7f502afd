"""Working through many sentences, in batches of like length."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from ..changes import changes
from ..runtime.threads import side_by_side
from .engine import length_batches

R = TypeVar("R")
WORKERS = 4  # batches in flight on a CPU; more would queue for the interpreter's lock


def default_batch_size(model: Any) -> int:
    return 128 if model.device.type == "cpu" else 1024


def in_batches(
    model: Any, work: Callable[[list[int]], Sequence[R]], lengths: Sequence[int], size: int
) -> list[R]:
    """One result for each length. `work` gets batches of their indices, the longest first."""
    if not lengths:
        return []
    stock = len(lengths) == 1 or not changes(model)  # for a lone sentence it makes no difference
    if not stock:
        size //= 4  # its `forward` holds the logits of every position
    batches = length_batches(lengths, size)
    order = [i for batch in batches for i in batch]
    # A changed model may keep state in its modules, which threads would share.
    workers = min(len(batches), WORKERS) if stock and model.device.type == "cpu" else 1
    with side_by_side(workers) as each:
        results = dict(zip(order, (result for done in each(work, batches) for result in done), strict=True))
    return [results[i] for i in range(len(lengths))]
