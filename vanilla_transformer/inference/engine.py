"""What translating needs from whatever runs the network. Nothing here imports PyTorch."""

import math
import sys
from collections.abc import Collection, Hashable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np
from tokenizers import Encoding, Tokenizer

from ..errors import UserError

BEAMS, ALPHA = 4, 0.6  # the paper's
EXTRA_LENGTH = 50  # by default, a translation has at most this many tokens more than its source
WIDEST = 32  # beams; phrases make a search no wider than this
USUAL_LENGTH = 24  # tokens; a batch of longer sentences holds fewer
DAMAGED = "The model's scores are not finite numbers: its weights are damaged."
MAX_SEGMENT = 4096  # tokens in a segment that is taken whole; attention's memory grows with the square

Ids = Sequence[Sequence[int]]


@dataclass(frozen=True)
class Hypothesis:
    tokens: list[int]  # ends in the end token, unless it reached the length limit
    score: float  # log-probability, divided by the length penalty

    def is_cut_off(self, end: int) -> bool:
        """Whether it was stopped at the length limit, before the end token."""
        return self.tokens[-1] != end

    def rank(self, end: int) -> tuple[bool, float]:
        """A key that sorts the best first. One that was cut off at the length limit ranks last."""
        return self.is_cut_off(end), -self.score


@dataclass(frozen=True)
class Phrase:
    """Tokens that a translation must hold exactly once. A phrase that is listed twice must appear twice."""

    spellings: tuple[tuple[int, ...], ...]  # any one of these will do, such as " 8" or "8"
    after: int | None = None  # the index of another of the sentence's phrases, which must come earlier
    not_before: frozenset[int] = frozenset()  # tokens that may not follow it, because they would join it


class Example(NamedTuple):
    """An approved translation of a sentence that is like the one being translated."""

    source: Sequence[int]  # both end in the end token
    target: Sequence[int]
    similarity: float  # of the two sources, from 0 to 1
    words: Sequence[int | None] = ()  # for each of the target's tokens, the number of its word
    facts: tuple[int, ...] = ()  # the places of the target's tokens that must not guide the sentence


class Engine(Protocol):
    """Each method takes any number of sentences, and makes its own batches."""

    @property
    def config(self) -> Any:
        """The fields of the model's `config.json`, as attributes."""

    @property
    def trained_length(self) -> int:
        """The most tokens that a sentence had in training."""

    def vocabulary(self) -> dict[str, int]: ...

    def encode(self, texts: list[str], target: bool = False) -> list[Encoding]:
        """The texts' tokens, with the end token, neither cut nor padded. `target` is for translations."""

    def decode(self, ids: list[int]) -> str:
        """A translation's text, on one line."""

    def search(
        self,
        sources: Ids,
        beams: int,
        alpha: float,
        n_best: int,
        required: Sequence[Sequence[Phrase]] = (),
        examples: Sequence[Sequence[Example]] = (),
    ) -> list[list[Hypothesis]]:
        """The best translations of each source, best first.

        `required` and `examples` are empty, or have a list for each source. Examples come best first, and
        guide the search. If no translation with the required phrases is found, one without them is returned.
        """

    def log_probabilities(self, sources: Ids, targets: Ids) -> list[np.ndarray]:
        """The log-probability of each token of each target, given its source."""

    def attention(self, sources: Ids, targets: Ids) -> list[np.ndarray]:
        """For each pair, how much each target token looks at each source token: [target, source]."""


class SegmentTooLong(UserError):
    def __init__(self, index: int, tokens: int, limit: int) -> None:
        self.index, self.problem = index, f"has {tokens:,} tokens; the most taken whole is {limit:,}."
        super().__init__(f"Segment {index + 1:,} {self.problem}")

    def __reduce__(self) -> tuple:
        return UserError, self.args


def default_search(model: Any) -> tuple[int, float]:
    """The beams and α of the model's generation config, or else the paper's."""
    config = model.generation_config
    return config.num_beams or BEAMS, ALPHA if config.length_penalty is None else config.length_penalty


def search_width(phrases: Sequence[Phrase], beams: int) -> int:
    """The beams that a sentence needs: three for one phrase, and one more for each further phrase."""
    return max(beams, min(WIDEST, max(beams, 3) + len(phrases) - 1)) if phrases else beams


def length_batches(
    lengths: Sequence[int], size: int, beams: Sequence[int] = (), groups: Sequence[Any] = (), cores: int = 1
) -> list[list[int]]:
    """The indices, in batches of like length, the longest first.

    A batch has `size` sentences, or fewer if they are long or have more `beams` than usual. Sentences share
    a batch only if their `beams` and their `groups` are equal.
    """
    usual = sum(max(length / USUAL_LENGTH, 1) for length in lengths)  # a long sentence counts for more
    if cores > 1 and usual > size:  # as many batches for each core
        size = math.ceil(usual / cores / math.ceil(usual / cores / size))
    alike: dict[tuple[int, Hashable], list[int]] = {}
    for i in sorted(range(len(lengths)), key=lambda i: -lengths[i]):
        alike.setdefault((beams[i] if beams else BEAMS, groups[i] if groups else None), []).append(i)
    batches = []
    for (width, _), order in alike.items():
        most, start = size * BEAMS // max(width, BEAMS), 0
        while start < len(order):
            count = max(1, min(most, most * USUAL_LENGTH // lengths[order[start]]))
            batches.append(order[start : start + count])
            start += count
    return batches


def decode(tokenizer: Tokenizer, ids: list[int], skipped: Collection[int] = ()) -> str:
    """A translation's text, on one line. `skipped` are special tokens that the backend takes for words."""
    return " ".join(tokenizer.decode([x for x in ids if x not in skipped] if skipped else ids).split())


def length_penalty(length: int, alpha: float) -> float:
    """From Wu et al. 2016. The length counts the end token."""
    return ((5 + length) / 6) ** alpha


def length_limit(config: Any, source_length: int, extra_length: int, most_tokens: int | None = None) -> int:
    """The most tokens in a translation. `most_tokens` is the limit that its generation config sets."""
    limit = min(source_length + extra_length, most_tokens or sys.maxsize)
    return min(limit, config.max_position_embeddings) if config.position_encoding == "learned" else limit


def segment_limit(config: Any) -> int:
    """The most tokens in a text that is taken whole."""
    learned = config.position_encoding == "learned"
    return min(MAX_SEGMENT, config.max_position_embeddings) if learned else MAX_SEGMENT


def encode_whole(engine: Engine, texts: list[str], target: bool = False) -> list[Encoding]:
    """A text that is too long is refused, never cut."""
    encoded, limit = engine.encode(texts, target), segment_limit(engine.config)
    for index, encoding in enumerate(encoded):
        if len(encoding) > limit:
            raise SegmentTooLong(index, len(encoding), limit)
    return encoded
