"""Which pairs make each update, and the padded tensors that hold them.

The pairs are sorted by length and cut into groups of about as many tokens each, so that little is padding.
Each epoch shuffles the pairs of equal lengths, and the order of the groups. An update's pairs follow from the
seed and the step alone. Several processes and gradient accumulation only divide those pairs.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..runtime.devices import to_device
from .tokens import Pair, TokenPairs

GROUP_COST = 250  # the tokens of padding that one more pass through the model must save


class Batch(NamedTuple):
    source: Tensor  # [batch, source length]
    source_mask: Tensor  # [batch, source length]
    shifted: Tensor  # [batch, target length]: the start token, then each target but its last token
    real: Tensor  # [tokens]: the places in the flattened targets that are not padding
    labels: Tensor  # [tokens]


class BatchSampler:
    """Each update's pairs: at most `batch_tokens` a side, in `groups` groups of similar length.

    Each pair is in one update of each epoch.
    """

    def __init__(self, pairs: TokenPairs, batch_tokens: int, seed: int = 0, groups: int = 1) -> None:
        self.pairs, self.seed = pairs, seed
        source, target = pairs.lengths[pairs.usable].T.astype(np.int64)
        # By target length, with source lengths rising and falling in turn, so neighbours are alike in both.
        self._rank = target * 2 * (source.max() + 1) + np.where(target % 2, source, -source)
        order = np.argsort(self._rank)
        totals = [np.concatenate([[0], np.cumsum(side[order])]) for side in (source, target)]
        longest = int(max(source.max(), target.max()))
        self.groups = max(1, min(groups, batch_tokens // longest))  # a group must fit any pair
        group_tokens = batch_tokens // self.groups
        self._cuts = [0]  # shuffling only swaps pairs of equal lengths, so the cuts hold for every epoch
        while (start := self._cuts[-1]) < len(order):
            ends = [np.searchsorted(total, total[start] + group_tokens, "right") - 1 for total in totals]
            self._cuts.append(max(start + 1, int(min(ends))))
        self._shuffled = -1, [order]  # an epoch and its groups, in one value, as threads may share it

    def __len__(self) -> int:
        """Updates in an epoch."""
        return -(-(len(self._cuts) - 1) // self.groups)

    def at(self, step: int) -> list[Pair]:
        """The pairs of an update. Steps are counted from 0."""
        return [self.pairs[row] for row in self.rows(step).tolist()]

    def rows(self, step: int) -> np.ndarray:
        """The row numbers of an update's pairs."""
        epoch, index = divmod(step, len(self))
        known, groups = self._shuffled
        if epoch != known:
            random = np.random.default_rng([self.seed, epoch])
            shuffled = random.permutation(len(self._rank))
            order = shuffled[np.argsort(self._rank[shuffled], kind="stable")]
            groups = np.split(self.pairs.usable[order], self._cuts[1:-1])
            self._shuffled = epoch, (groups := [groups[i] for i in random.permutation(len(groups))])
        return np.concatenate(groups[index * self.groups : (index + 1) * self.groups])


def micro_batches(pairs: Sequence[Pair], max_tokens: int) -> Iterator[Sequence[Pair]]:
    """Cut pairs into parts of about equal size, each with at most `max_tokens` a side, padding included."""
    if pairs:
        longest = max(len(side) for pair in pairs for side in pair)
        parts = -(-len(pairs) // max(1, max_tokens // longest))
        for part in range(parts):
            yield pairs[part * len(pairs) // parts : (part + 1) * len(pairs) // parts]


def halves(pairs: Sequence[Pair]) -> tuple[Sequence[Pair], Sequence[Pair]]:
    """The shorter pairs and the longer ones, with about as many tokens in each."""
    pairs = sorted(pairs, key=_length)
    tokens = np.cumsum([len(source) + len(target) for source, target in pairs])
    cut = int(np.searchsorted(tokens, tokens[-1] / 2, "right"))
    return pairs[:cut], pairs[cut:]


def like_lengths(pairs: Sequence[Pair]) -> list[Sequence[Pair]]:
    """Group pairs by length, wherever one more group saves more padding than it costs a CPU.

    A few long pairs, such as two sentences joined, would otherwise double the padding of all the rest.
    """
    ordered = sorted(pairs, key=_length)
    lengths = np.array([[len(side) for side in pair] for pair in ordered]).reshape(-1, 2)

    def padded(rows: np.ndarray) -> np.ndarray:
        """The tokens of the first n rows with their padding, for each n from 0."""
        return np.r_[0, np.maximum.accumulate(rows).sum(axis=1) * np.arange(1, len(rows) + 1)]

    totals = padded(lengths) + padded(lengths[::-1])[::-1]  # for each place of a cut
    cut = int(totals.argmin())
    if totals[0] - totals[cut] < GROUP_COST:
        return [pairs]
    return like_lengths(ordered[:cut]) + like_lengths(ordered[cut:])


def padded_tokens(pairs: Sequence[Pair]) -> int:
    return len(pairs) * sum(max(map(len, side)) for side in zip(*pairs, strict=True))


def _length(pair: Pair) -> tuple[int, int]:
    return max(map(len, pair)), len(pair[0])


def target_tokens(pairs: Sequence[Pair]) -> int:
    return sum(len(target) for _, target in pairs)


def collate(pairs: Sequence[Pair], start_token: int, device: torch.device) -> Batch:
    """Pad on the right. Whatever depends on the lengths is computed here, so nothing waits for a GPU."""
    (source, source_mask), (target, target_mask) = (_pad(side) for side in zip(*pairs, strict=True))
    shifted = np.concatenate([np.full((len(pairs), 1), start_token), target[:, :-1]], axis=1)
    arrays = source, source_mask, shifted, np.flatnonzero(target_mask), target[target_mask]
    return Batch(*to_device(arrays, device))


def _pad(rows: Sequence[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    lengths = np.array([len(row) for row in rows])
    mask = np.arange(lengths.max()) < lengths[:, None]
    ids = np.zeros(mask.shape, dtype=np.int64)
    ids[mask] = np.concatenate(rows)
    return ids, mask
