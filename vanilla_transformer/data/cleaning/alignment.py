"""Word alignment, and the pairs whose sides do not translate each other. An export's lexicon also uses it.

The aligner is IBM Model 2. It is trained in both directions at once, and a link between two tokens counts as
far as the directions agree on it (Liang, Taskar and Klein 2006).

Its scores and the sentences' lengths are the features of a classifier, which learns to tell real pairs from
decoys: pairs that are spoilt on purpose, as in Bicleaner. The decoys also show how many real pairs are bad,
and how many good ones a threshold would lose, so the threshold is chosen for each corpus.
"""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers, trainers

MAX_TOKENS = 128  # only a sentence's first tokens are aligned
MAX_CHARACTERS = 600
VOCABULARY_SENTENCES = 20_000
BATCH = 128  # pairs
ITERATIONS = 4
MAX_CELLS = 33_554_393  # a prime. In a larger table, unrelated pairs of tokens share a cell.
LEAST_POSTERIOR = 0.02  # a less likely link does not count as a translation
SMOOTHING = 4.0  # occurrences of each token that are taken to explain nothing
UNALIGNED = 0.2  # the chance that a token translates none of the other side
DIAGONAL = 0.25  # the lower, the more a token prefers a link to the same place in the other sentence

MAX_FOLDS = 6
FOLD_BUDGET = 60_000  # a corpus of n pairs gets 2 + FOLD_BUDGET // n folds
WORTH = 4  # good pairs that may be lost to drop one more bad pair
MAX_LOSS = 0.012  # the largest share of all pairs that may be good and still be dropped
MAX_BAD = 0.5  # if a larger share looks bad, the aligner has not learnt enough to judge


class Sentences(NamedTuple):
    """The source or the target sentences of a corpus, as tokens."""

    ids: np.ndarray  # [sentences, MAX_TOKENS], padded with 0
    lengths: np.ndarray  # [sentences]
    characters: np.ndarray  # [sentences]
    frequency: np.ndarray  # [vocabulary], each token's share of the text

    @classmethod
    def from_ids(cls, rows: Iterable[Sequence[int]], characters: np.ndarray, vocabulary: int) -> "Sentences":
        ids = np.zeros((len(characters), MAX_TOKENS), np.min_scalar_type(vocabulary))
        lengths = np.zeros(len(characters), np.int32)
        for row, tokens in enumerate(rows):
            lengths[row] = min(len(tokens), MAX_TOKENS) or 1
            ids[row, : len(tokens)] = tokens[:MAX_TOKENS]
        counts = 1 + np.bincount(ids[_present(lengths, MAX_TOKENS)], minlength=vocabulary)
        return cls(ids, lengths, characters, (counts / counts.sum()).astype(np.float32))

    def take(self, rows: np.ndarray) -> "Sentences":
        lengths = self.lengths[rows]
        return Sentences(self.ids[rows, : lengths.max()], lengths, self.characters[rows], self.frequency)

    def cut(self, shares: np.ndarray) -> "Sentences":
        """The first part of each sentence."""
        lengths = np.ceil(self.lengths * shares).astype(np.int32)
        return self._replace(lengths=lengths, characters=self.characters * lengths / self.lengths)


def _subwords(texts: list[str]) -> Sentences:
    """Byte-pair encoding finds the stems of long words, and the words of a script that has no spaces."""
    openings = [text.lstrip()[:MAX_CHARACTERS] for text in texts]
    tokenizer = Tokenizer(models.BPE())
    tokenizer.normalizer = normalizers.Lowercase()
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence(
        [pre_tokenizers.Whitespace(), pre_tokenizers.ByteLevel(use_regex=False)]
    )
    size = min(int(300 + 16 * len(texts) ** 0.5), 4_000)
    trainer = trainers.BpeTrainer(vocab_size=size, show_progress=False)
    tokenizer.train_from_iterator(openings[:: len(texts) // VOCABULARY_SENTENCES + 1], trainer)
    batches = (openings[start : start + BATCH] for start in range(0, len(texts), BATCH))
    rows = (encoding.ids for batch in batches for encoding in tokenizer.encode_batch_fast(batch))
    return Sentences.from_ids(rows, np.array([len(text) for text in texts]), size)


def translation_probabilities(
    pairs: Sequence[tuple[Sequence[int], Sequence[int]]], vocabulary: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Source ids in ascending order, target ids, and p(target | source), for the tokens that are linked."""
    source, target = (
        Sentences.from_ids(side, np.ones(len(pairs)), vocabulary) for side in zip(*pairs, strict=True)
    )
    aligner, codes, weights = Aligner(source, target), [], []
    for _, sources, targets in _batches(source, target):
        forward, _ = aligner.posteriors(sources, targets)
        likely = forward >= LEAST_POSTERIOR
        codes.append(_codes(sources, targets)[likely])
        weights.append(forward[likely])
    distinct, places = np.unique(np.concatenate(codes), return_inverse=True)
    counts = np.bincount(places, np.concatenate(weights))
    source_ids, target_ids = np.divmod(distinct, vocabulary)
    return source_ids, target_ids, counts / np.bincount(source_ids, counts)[source_ids]


class Aligner:
    """Learns how often each source token is linked to each target token, by expectation maximisation."""

    def __init__(self, source: Sentences, target: Sentences) -> None:
        sizes = len(source.frequency), len(target.frequency)
        shapes = min(sizes[0] * sizes[1], MAX_CELLS), *sizes
        self.links, self.by_source, self.by_target = (np.zeros(shape, np.float32) for shape in shapes)
        for _ in range(ITERATIONS):
            links, by_source, by_target = (np.zeros(shape, np.float32) for shape in shapes)
            for _, sources, targets in _batches(source, target):
                agreed = np.multiply(*self.posteriors(sources, targets))
                np.add.at(links, self._cells(sources, targets).ravel(), agreed.ravel())
                by_source += np.bincount(sources.ids.ravel(), agreed.sum(axis=2).ravel(), sizes[0])
                by_target += np.bincount(targets.ids.ravel(), agreed.sum(axis=1).ravel(), sizes[1])
            self.links, self.by_source, self.by_target = links, by_source, by_target

    def posteriors(self, source: Sentences, target: Sentences) -> tuple[np.ndarray, np.ndarray]:
        """[pairs, source, target]: the chance of each link, for a target token and for a source token."""
        forward, backward = self._weights(source, target)
        forward /= UNALIGNED + forward.sum(axis=1, keepdims=True)
        backward /= UNALIGNED + backward.sum(axis=2, keepdims=True)
        return forward, backward

    def scores(self, source: Sentences, target: Sentences) -> np.ndarray:
        """[pairs, 2]: the log of how much likelier each side is, given the other. Unknown words add 0."""
        scores = np.zeros((len(source.lengths), 2))
        for rows, sources, targets in _batches(source, target):
            forward, backward = self._weights(sources, targets)
            scores[rows, 0] = _log_ratio(backward.sum(axis=2), sources)
            scores[rows, 1] = _log_ratio(forward.sum(axis=1), targets)
        return scores

    def _cells(self, source: Sentences, target: Sentences) -> np.ndarray:
        codes = _codes(source, target)
        return codes % MAX_CELLS if len(self.links) == MAX_CELLS else codes

    def _weights(self, source: Sentences, target: Sentences) -> tuple[np.ndarray, np.ndarray]:
        """[pairs, source, target]: p(link) p(token | linked token) / p(token), in each direction."""
        links = self.links.take(self._cells(source, target))
        s, t = source.ids[:, :, None], target.ids[:, None, :]
        forward = (links / target.frequency[t] + SMOOTHING) / (self.by_source[s] + SMOOTHING)
        backward = (links / source.frequency[s] + SMOOTHING) / (self.by_target[t] + SMOOTHING)
        near = _nearness(source, target)
        forward *= near * ((1 - UNALIGNED) / (near.sum(axis=1, keepdims=True) + 1e-9))
        backward *= near * ((1 - UNALIGNED) / (near.sum(axis=2, keepdims=True) + 1e-9))
        return forward, backward


def _codes(source: Sentences, target: Sentences) -> np.ndarray:
    """[pairs, source, target]: one number for each pair of tokens."""
    return source.ids[:, :, None].astype(np.intp) * len(target.frequency) + target.ids[:, None, :]


def _log_ratio(explained: np.ndarray, side: Sentences) -> np.ndarray:
    logs = np.log(UNALIGNED + explained.astype(np.float64))
    return logs.sum(axis=1, where=_present(side.lengths, logs.shape[1]))


def _nearness(source: Sentences, target: Sentences) -> np.ndarray:
    """[pairs, source, target]: high for tokens at the same place in their sentences, and 0 for padding."""

    def places(side: Sentences) -> np.ndarray:
        return ((np.arange(side.ids.shape[1]) + 0.5) / side.lengths[:, None]).astype(np.float32)

    s, t = places(source)[:, :, None], places(target)[:, None, :]
    return ((s < 1) & (t < 1)) / (DIAGONAL + np.abs(s - t))


def _present(lengths: np.ndarray, width: int) -> np.ndarray:
    return np.arange(width) < lengths[:, None]


def _batches(source: Sentences, target: Sentences) -> Iterator[tuple[np.ndarray, Sentences, Sentences]]:
    order = np.lexsort((target.lengths, source.lengths // 4))
    for start in range(0, len(order), BATCH):
        rows = order[start : start + BATCH]
        yield rows, source.take(rows), target.take(rows)


def misaligned(sources: list[str], targets: list[str]) -> tuple[np.ndarray, float]:
    """Mark the pairs of unrelated sentences, and those with a side that says only a part of the other.

    Also returns the share of pairs that seem to be bad, but cannot be singled out.
    """
    real, shuffled, cut = _measure(_subwords(sources), _subwords(targets))
    scores, decoys = _classify(real, shuffled)
    bad, missed = _weigh_losses(scores, decoys)
    if missed <= MAX_BAD:
        bad |= _outliers(scores, decoys, deviations=3.5, recall=0.99)
        bad[~bad] = _outliers(*_classify(real[~bad], cut[~bad]), deviations=3, recall=0.9)
    return bad, missed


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


def _weigh_losses(scores: np.ndarray, decoys: np.ndarray) -> tuple[np.ndarray, float]:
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
        return np.zeros(len(scores), bool), bad
    best = gains.argmax()
    return scores < np.quantile(decoys, recalls[best]), bad - found[best]


def _outliers(scores: np.ndarray, decoys: np.ndarray, deviations: float, recall: float) -> np.ndarray:
    """Mark the scores that are far below the usual, and among the decoys'."""
    usual = np.median(scores)
    deviation = 1.48 * np.median(np.abs(scores - usual))  # a robust estimate of the standard deviation
    return scores < min(usual - deviations * deviation, np.quantile(decoys, recall))
