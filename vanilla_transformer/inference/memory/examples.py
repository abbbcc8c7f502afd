"""Near matches as the token ids that guide an engine's search."""

from collections.abc import Sequence

from ...data.directions import Direction, model_input
from ..engine import Engine, Example, segment_limit
from .match import Match


def as_examples(
    matches: Sequence[Sequence[Match]], engine: Engine, direction: Direction
) -> list[list[Example]]:
    """For each sentence's matches, those that are no longer than the model's training sentences."""
    limit = min(engine.trained_length, segment_limit(engine.config))
    flat = [match for found in matches for match in found]
    sources = iter(engine.encode([model_input(engine.config, match.source, direction) for match in flat]))
    targets = iter(engine.encode([match.target for match in flat]))
    encoded = [[Example(next(sources).ids, next(targets).ids, x.score) for x in found] for found in matches]
    return [[x for x in found if max(len(x.source), len(x.target)) <= limit] for found in encoded]
