"""Pairs whose sides do not translate each other, found by their likeness to pairs spoilt on purpose.

These decoys train a classifier, as in Bicleaner. They also show how many real pairs are bad and how many
good ones a threshold would lose, so the threshold is chosen for each corpus.
"""

from typing import NamedTuple

import numpy as np

from .alignment import Aligner, Sentences, subwords

MAX_FOLDS = 6
FOLD_BUDGET = 60_000  # a corpus of n pairs gets 2 + FOLD_BUDGET // n folds
WORTH = 4  # good pairs that may be lost to drop one more bad pair
MAX_LOSS = 0.012  # the largest share of all pairs that may be good and still be dropped
MAX_BAD = 0.5  # if a larger share looks bad, the aligner has not learnt enough to judge


class Verdict(NamedTuple):
    bad: np.ndarray  # true for each pair to drop
    missed: float  # the share of pairs that seem to be bad but cannot be singled out


def misaligned(sources: list[str], targets: list[str]) -> Verdict:
    """Mark the pairs of unrelated sentences, and those with a side that says only a part of the other."""
    real, shuffled, cut = _measure(subwords(sources), subwords(targets))
    scores, decoys = _classify(real, shuffled)
    bad, missed = _weigh_losses(scores, decoys)
    if missed <= MAX_BAD:
        bad |= _outliers(scores, decoys, deviations=3.5, recall=0.99)
        bad[~bad] = _outliers(*_classify(real[~bad], cut[~bad]), deviations=3, recall=0.9)
    return Verdict(bad, missed)


def _measure(source: Sentences, target: Sentences) -> np.ndarray:
    """[3, pairs, features]: of each pair, of its source with another target, and with a side cut short.

    An aligner explains any pair that it was learnt from, so each fold is scored by the other folds' aligner.
    """
    random = np.random.RandomState(0)  # unlike a `Generator`, it is the same in every release of numpy
    ratio = float(np.median(target.characters / source.characters))
    order = random.permutation(len(source.lengths))
    folds = []
    for rows in np.array_split(order, min(2 + FOLD_BUDGET // len(order), MAX_FOLDS)):
        others = np.setdiff1d(order, rows)
        aligner = Aligner(source.take(others), target.take(others))
        sources, targets = source.take(rows), target.take(rows)
        shuffled = sources, target.take(np.roll(rows, 1))
        shares, on_source = random.uniform(0.3, 0.6, len(rows)), random.rand(len(rows)) < 0.5
        cut = sources.cut(np.where(on_source, shares, 1)), targets.cut(np.where(on_source, 1, shares))
        folds.append([_features(aligner, *sides, ratio) for sides in [(sources, targets), shuffled, cut]])
    return np.concatenate(folds, axis=1)[:, np.argsort(order)]


def _features(aligner: Aligner, source: Sentences, target: Sentences, ratio: float) -> np.ndarray:
    size = np.sqrt(source.lengths + target.lengths)
    alignment = np.sort(aligner.scores(source, target), axis=1) / size[:, None]
    expected, actual = ratio * source.characters, target.characters
    difference = np.abs(actual - expected) / np.sqrt(actual + expected)  # as in Gale and Church 1993
    proportion = np.abs(np.log(actual / expected))
    return np.column_stack(
        [alignment, difference.clip(0, 10), proportion.clip(0, 2), size, np.ones_like(size)]
    )


def _classify(real: np.ndarray, decoys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The log odds of being real, by logistic regression: Newton's method, with a ridge penalty."""
    features = np.concatenate([real, decoys])
    labels = np.arange(len(features)) < len(real)
    weights = np.zeros(features.shape[1])
    for _ in range(10):
        chances = (1 + np.tanh(features @ weights / 2)) / 2
        curvature = (features.T * chances * (1 - chances)) @ features + np.eye(len(weights))
        weights += np.linalg.solve(curvature, features.T @ (labels - chances) - weights)
    # The last digits depend on the processor, and must not break a tie.
    return (real @ weights).round(6), (decoys @ weights).round(6)


def _weigh_losses(scores: np.ndarray, decoys: np.ndarray) -> Verdict:
    """Choose the threshold at which the bad pairs that are found best pay for the good ones that are lost."""

    def share_below(recall: float | np.ndarray) -> np.ndarray:
        return np.searchsorted(np.sort(scores), np.quantile(decoys, recall)) / len(scores)

    # Half of the bad pairs score below the decoys' median, and few good ones do. Where the classifier is too
    # weak for that, the worst decoys show it.
    bad = float(min(share_below(0.5) / 0.5, 2 * share_below(0.15) / 0.15))
    recalls = np.arange(1, 96) / 100  # further on, a small error in `bad` would hide a large loss
    dropped = share_below(recalls)
    found = np.minimum(bad * recalls, dropped)
    lost = dropped - found
    gains = np.where(lost <= MAX_LOSS, WORTH * found - lost, 0)
    if bad > MAX_BAD or gains.max() <= 0:
        return Verdict(np.zeros(len(scores), bool), bad)
    best = gains.argmax()
    return Verdict(scores < np.quantile(decoys, recalls[best]), bad - found[best])


def _outliers(scores: np.ndarray, decoys: np.ndarray, deviations: float, recall: float) -> np.ndarray:
    """Mark the scores that are far below the usual, and among the decoys'."""
    usual = np.median(scores)
    deviation = 1.48 * np.median(np.abs(scores - usual))  # a robust estimate of the standard deviation
    return scores < min(usual - deviations * deviation, np.quantile(decoys, recall))
