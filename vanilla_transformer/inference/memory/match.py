"""What a look-up in a translation memory finds."""

from typing import NamedTuple

MOST_SIMILAR = 0.99  # the score of the same words in other markup or capitals


class Match(NamedTuple):
    """An entry of the memory, as it is stored. Only an exact match has a score of 1."""

    score: float
    source: str
    target: str
