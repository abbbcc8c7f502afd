"""Sentences that are spelt unlike the rest of their side, found by models of which letter follows which.

No language is known beforehand: most of a side is taken to be in the right one. A cluster starts from the
least likely sentences, and grows by those that its own bigrams predict better than the rest's do. It is
dropped if it looks like another language, and not only another subject. Scores are in nats.
"""

import sys
import unicodedata

import numpy as np
import regex

MAX_CHARACTERS = 300  # only the start of a sentence is read
LETTERS = 256  # the commonest letters are told apart, and the rest count as one
SMOOTHING = 20.0  # added to each letter's count, and shared among the letters that may follow it
SEEDS = 0.02  # the share of a side from which a cluster grows
ITERATIONS = 8
CLUSTERS = 3  # the most third languages that are looked for on each side
MARGIN = 0.2  # a cluster must explain each letter of a sentence this much better than the rest does
EVIDENCE = 5.0  # nats that a sentence needs beyond that margin, so that short sentences are kept
MISFIT = 0.12  # the margin for each letter in `_is_a_language`
SURPRISE = 1.3  # how many times the rest's entropy a foreign cluster must have

# Where there are no spaces, a name in Latin letters is still a word.
WORD = regex.compile(r"(?V1)[\p{Latin}\p{M}]+|[\p{L}\p{M}--\p{Latin}]+")
IDEOGRAPH = regex.compile(r"\p{Han}")


class Bigrams:
    """One side's sentences, as their letters' bigrams. Sets of sentences are boolean masks."""

    def __init__(self, letters: np.ndarray, sizes: np.ndarray) -> None:
        self.bigrams = np.roll(letters, 1).astype(np.uint16) * LETTERS + letters
        self.sizes = sizes
        self.has_words = sizes > 1

    def counts(self, sentences: np.ndarray) -> np.ndarray:
        """[first letter, second letter]"""
        counts = np.bincount(self.bigrams[np.repeat(sentences, self.sizes)], minlength=LETTERS**2)
        return counts.reshape(LETTERS, LETTERS)

    def model(self, sentences: np.ndarray) -> np.ndarray:
        """The log probability of each bigram's second letter, given its first."""
        counts = self.counts(sentences)
        letters = counts.sum(axis=0) + 0.1
        smoothed = counts + SMOOTHING * letters / letters.sum()
        return np.log(smoothed / smoothed.sum(axis=1, keepdims=True)).ravel()

    def score(self, model: np.ndarray) -> np.ndarray:
        return np.add.reduceat(model[self.bigrams], np.cumsum(self.sizes) - self.sizes)

    def preference(self, these: np.ndarray, those: np.ndarray) -> np.ndarray:
        """How much more each sentence is like `these` than `those`, judged by the half that it is not in."""
        half = np.random.RandomState(0).rand(len(self.sizes)) < 0.5
        first, second = (self.score(self.model(these & x) - self.model(those & x)) for x in (half, ~half))
        return np.where(half, second, first) - MARGIN * self.sizes

    def entropy(self, scores: np.ndarray, sentences: np.ndarray) -> float:
        return -scores[sentences].sum() / self.sizes[sentences].sum()


def words_of(text: str) -> list[str]:
    return WORD.findall(unicodedata.normalize("NFKD", text[:MAX_CHARACTERS]).lower())  # ä is a and ¨


def in_another_language(sources: list[str], targets: list[str]) -> np.ndarray:
    """Mark the pairs with a side in the other side's language, or in a third."""
    source, target = _as_bigrams(sources, targets)
    return _foreign(source, target) | _foreign(target, source)


def _foreign(side: Bigrams, other: Bigrams) -> np.ndarray:
    like_other = side.score(other.model(other.has_words) - side.model(side.has_words))
    foreign = side.has_words & (like_other > MARGIN * side.sizes + EVIDENCE)
    foreign |= _grow(like_other > 0, side, side.has_words)
    for _ in range(CLUSTERS):
        rest = side.has_words & ~foreign
        cluster = _grow(_least_likely(side, rest), side, rest)
        if not cluster.any():
            break
        foreign |= cluster
    return foreign


def _least_likely(side: Bigrams, among: np.ndarray) -> np.ndarray:
    if not among.any():
        return among
    scores = side.score(side.model(among))
    surprise = (-scores - side.entropy(scores, among) * side.sizes) / np.sqrt(side.sizes)
    return surprise > np.quantile(surprise[among], 1 - SEEDS)


def _grow(seeds: np.ndarray, side: Bigrams, among: np.ndarray) -> np.ndarray:
    """The sentences that are clearly spelt like the seeds, if they make a language, or else none."""
    cluster = seeds & among
    for _ in range(ITERATIONS):
        preference = side.preference(cluster, among & ~cluster)
        cluster, before = among & (preference > 0), cluster
        if not cluster.any() or (cluster == before).all():
            break
    return cluster & (preference > EVIDENCE) & _is_a_language(side, cluster, among & ~cluster)


def _is_a_language(side: Bigrams, cluster: np.ndarray, rest: np.ndarray) -> bool:
    """Whether a cluster is in another language than the rest, and not only on another subject.

    The rest's bigrams predict another subject better than the cluster's own letter frequencies do, and
    another language worse.
    """
    if not (cluster.any() and rest.any()):
        return False
    scores = side.score(side.model(rest))
    letters = side.counts(cluster).sum(axis=0)
    shares = letters[letters > 0] / letters.sum()
    by_frequencies, by_rest = -(shares * np.log(shares)).sum(), side.entropy(scores, cluster)
    return by_rest > by_frequencies + MISFIT and by_rest > SURPRISE * side.entropy(scores, rest)


def _own_words(source: str, target: str) -> tuple[str, str]:
    """Each side without the words of the other, since names and commands belong to no language."""
    sources, targets = words_of(source), words_of(target)
    shared = set(sources).intersection(targets)
    return (
        " ".join([word for word in sources if word not in shared]),
        " ".join([word for word in targets if word not in shared]),
    )


def _as_bigrams(sources: list[str], targets: list[str]) -> list[Bigrams]:
    """Both sides, over one alphabet. All ideographs count as one letter, as they mostly show the subject."""
    sides = list(zip(*map(_own_words, sources, targets), strict=True))
    texts = (IDEOGRAPH.sub("字", " ".join(side) + " ") for side in sides)
    points = [np.frombuffer(text.encode("utf-32-le"), np.uint32) for text in texts]
    counts = np.sum([np.bincount(side, minlength=sys.maxunicode + 1) for side in points], axis=0)
    numbers = np.zeros(len(counts), np.uint8)
    numbers[np.argsort(-counts, kind="stable")[: LETTERS - 1]] = np.arange(1, LETTERS)
    sizes = [np.array([len(sentence) + 1 for sentence in side]) for side in sides]
    return [Bigrams(numbers[side], size) for side, size in zip(points, sizes, strict=True)]
