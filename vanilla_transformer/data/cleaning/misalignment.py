"""Pairs whose sides do not translate each other, found by their likeness to pairs spoilt on purpose.

These decoys train a classifier, as in Bicleaner. They also show how many real pairs are bad and how many
good ones a threshold would lose, so no threshold is fixed beforehand.
"""

from typing import NamedTuple

import numpy as np

from .alignment import Lexicon, Side, subwords

MAX_FOLDS = 8
ENOUGH = 80_000  # pairs to learn from, over all folds: a larger corpus needs fewer folds
WORTH = 4  # good pairs that may be lost to drop one more bad pair
MAX_LOSS = 0.012  # the share of pairs that are good and may be lost, for each kind of decoy
MAX_BAD = 0.5  # beyond this share, the pairs taught too little to be judged


class Verdict(NamedTuple):
    bad: np.ndarray  # for each pair
    missed: float  # the share of pairs that look as bad but cannot be singled out


def misaligned(sources: list[str], targets: list[str]) -> Verdict:
    """Mark the pairs of unrelated sentences, and those with a side that says only a part of the other."""
    real, shuffled, cut = _measure(subwords(sources), subwords(targets))
    unrelated = _like_decoys(real, shuffled)
    bad = unrelated.bad.copy()
    if unrelated.missed <= MAX_BAD:
        bad[~bad] = _like_decoys(real[~bad], cut[~bad]).bad
    return Verdict(bad, unrelated.missed)


def _measure(source: Side, target: Side) -> np.ndarray:
    """[3, pairs, features]: of each pair, of its source with another target, and of it with a side cut short.

    A lexicon explains any pair that it was learnt from, so each fold is scored by one learnt from the others.
    """
    random = np.random.RandomState(0)  # unlike a `Generator`, it is the same in every release of numpy
    ratio = float(np.median(target.characters / source.characters))
    features = np.zeros((3, len(source.lengths), 5))
    order = random.permutation(len(source.lengths))
    for rows in np.array_split(order, min(2 + ENOUGH // len(order), MAX_FOLDS)):
        others = np.setdiff1d(order, rows)
        lexicon = Lexicon.learn(source.take(others), target.take(others))
        sources, targets = source.take(rows), target.take(rows)
        shares, on_source = random.uniform(0.3, 0.6, len(rows)), random.rand(len(rows)) < 0.5
        shuffled = sources, target.take(np.roll(rows, 1))
        cut = sources.cut(np.where(on_source, shares, 1)), targets.cut(np.where(on_source, 1, shares))
        features[:, rows] = [
            _features(lexicon, *sides, ratio) for sides in [(sources, targets), shuffled, cut]
        ]
    return features


def _features(lexicon: Lexicon, source: Side, target: Side, ratio: float) -> np.ndarray:
    size = np.sqrt(source.lengths + target.lengths)
    scores = np.sort(lexicon.scores(source, target), axis=1) / size[:, None]
    expected = ratio * source.characters
    mismatch = np.abs(target.characters - expected) / np.sqrt(target.characters + expected)  # Gale and Church
    return np.column_stack([scores, np.minimum(mismatch, 10), size, np.ones(len(size))])


def _like_decoys(real: np.ndarray, decoys: np.ndarray) -> Verdict:
    weights = _logistic_regression(real, decoys)
    recalls = np.arange(1, 100) / 100
    scores = real @ weights
    thresholds = np.quantile(decoys @ weights, recalls) - 1e-9  # so that rounding never settles a tie
    dropped = np.searchsorted(np.sort(scores), thresholds) / len(scores)
    # Bad pairs score as the decoys do, and hardly a good pair scores among the worst decoys.
    bad = float((dropped / recalls)[(recalls >= 0.2) & (recalls <= 0.5)].min())
    found = np.minimum(bad * recalls, dropped)
    lost = dropped - found
    gains = np.where(lost <= MAX_LOSS, WORTH * found - lost, 0)
    if bad > MAX_BAD or gains.max() <= 0:
        return Verdict(np.zeros(len(scores), bool), bad)
    best = gains.argmax()
    return Verdict(scores < thresholds[best], bad - found[best])


def _logistic_regression(positive: np.ndarray, negative: np.ndarray) -> np.ndarray:
    """The weights, by Newton's method with a ridge penalty."""
    features = np.concatenate([positive, negative])
    labels = np.arange(len(features)) < len(positive)
    weights = np.zeros(features.shape[1])
    for _ in range(10):
        chances = (1 + np.tanh(features @ weights / 2)) / 2
        curvature = (features.T * chances * (1 - chances)) @ features + np.eye(len(weights))
        weights += np.linalg.solve(curvature, features.T @ (labels - chances) - weights)
    return weights
