"""How well two sentences explain each other's words: IBM Model 2, trained in both directions at once.

A link counts as far as the two directions agree on it (Liang, Taskar and Klein 2006).
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers, trainers

MAX_TOKENS = 128  # of a sentence. The rest is not aligned.
MAX_CHARACTERS = 600
VOCABULARY_SENTENCES = 20_000
BATCH = 128  # pairs
ITERATIONS = 4
SMOOTHING = 4.0  # occurrences of each token that are taken to explain nothing
UNALIGNED = 0.2  # the chance that a token translates none of the other side
DIAGONAL = 0.25  # the lower, the more a token prefers a link to the same place in the other sentence


class Side(NamedTuple):
    ids: np.ndarray  # [sentences, MAX_TOKENS], padded with 0
    lengths: np.ndarray  # [sentences]
    characters: np.ndarray  # [sentences]
    frequency: np.ndarray  # [vocabulary], each token's share of the text

    def take(self, rows: np.ndarray) -> "Side":
        lengths = self.lengths[rows]
        return Side(self.ids[rows, : lengths.max()], lengths, self.characters[rows], self.frequency)

    def cut(self, shares: np.ndarray) -> "Side":
        """The first part of each sentence."""
        lengths = np.ceil(self.lengths * shares).astype(np.int32)
        return self._replace(lengths=lengths, characters=self.characters * lengths / self.lengths)


def subwords(texts: list[str]) -> Side:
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
    ids, lengths = np.zeros((len(texts), MAX_TOKENS), np.int16), np.zeros(len(texts), np.int32)
    for start in range(0, len(texts), BATCH):
        for row, encoding in enumerate(tokenizer.encode_batch_fast(openings[start : start + BATCH]), start):
            tokens = encoding.ids[:MAX_TOKENS] or [0]
            ids[row, : len(tokens)], lengths[row] = tokens, len(tokens)
    counts = 1 + np.bincount(ids[_present(lengths, MAX_TOKENS)], minlength=size)
    characters = np.array([len(text) for text in texts])
    return Side(ids, lengths, characters, (counts / counts.sum()).astype(np.float32))


class Lexicon:
    """How often each source token is linked to each target token."""

    def __init__(self, links: np.ndarray) -> None:
        self.links = links  # [source vocabulary, target vocabulary]
        self.by_source, self.by_target = links.sum(axis=1), links.sum(axis=0)

    @classmethod
    def learn(cls, source: Side, target: Side) -> "Lexicon":
        lexicon = cls(np.zeros((len(source.frequency), len(target.frequency)), np.float32))
        for _ in range(ITERATIONS):
            lexicon = cls(lexicon.expected_links(source, target))
        return lexicon

    def expected_links(self, source: Side, target: Side) -> np.ndarray:
        """One step of expectation maximisation."""
        links = np.zeros(self.links.size, np.float32)
        for _, sources, targets in _batches(source, target):
            forward, backward = self._weights(sources, targets)
            forward /= UNALIGNED + forward.sum(axis=1, keepdims=True)
            backward /= UNALIGNED + backward.sum(axis=2, keepdims=True)
            np.add.at(links, self._cells(sources, targets).ravel(), (forward * backward).ravel())
        return links.reshape(self.links.shape)

    def scores(self, source: Side, target: Side) -> np.ndarray:
        """[pairs, 2]: the log of how much likelier each side is, given the other. Unknown words add 0."""
        scores = np.zeros((len(source.lengths), 2))
        for rows, sources, targets in _batches(source, target):
            forward, backward = self._weights(sources, targets)
            scores[rows, 0] = _log_ratio(backward.sum(axis=2), sources)
            scores[rows, 1] = _log_ratio(forward.sum(axis=1), targets)
        return scores

    def _cells(self, source: Side, target: Side) -> np.ndarray:
        return source.ids[:, :, None].astype(np.intp) * self.links.shape[1] + target.ids[:, None, :]

    def _weights(self, source: Side, target: Side) -> tuple[np.ndarray, np.ndarray]:
        """[pairs, source, target]: p(link) p(token | linked token) / p(token), in each direction."""
        links = self.links.take(self._cells(source, target))
        s, t = source.ids[:, :, None], target.ids[:, None, :]
        forward = (links / target.frequency[t] + SMOOTHING) / (self.by_source[s] + SMOOTHING)
        backward = (links / source.frequency[s] + SMOOTHING) / (self.by_target[t] + SMOOTHING)
        near = _nearness(source, target)
        forward *= near * ((1 - UNALIGNED) / (near.sum(axis=1, keepdims=True) + 1e-9))
        backward *= near * ((1 - UNALIGNED) / (near.sum(axis=2, keepdims=True) + 1e-9))
        return forward, backward


def _log_ratio(explained: np.ndarray, side: Side) -> np.ndarray:
    logs = np.log(UNALIGNED + explained.astype(np.float64))
    return logs.sum(axis=1, where=_present(side.lengths, logs.shape[1]))


def _nearness(source: Side, target: Side) -> np.ndarray:
    """[pairs, source, target]: high for tokens at the same place in their sentences, and 0 for padding."""

    def places(side: Side) -> np.ndarray:
        return ((np.arange(side.ids.shape[1]) + 0.5) / side.lengths[:, None]).astype(np.float32)

    s, t = places(source)[:, :, None], places(target)[:, None, :]
    return ((s < 1) & (t < 1)) / (DIAGONAL + np.abs(s - t))


def _present(lengths: np.ndarray, width: int) -> np.ndarray:
    return np.arange(width) < lengths[:, None]


def _batches(source: Side, target: Side) -> Iterator[tuple[np.ndarray, Side, Side]]:
    order = np.lexsort((target.lengths, source.lengths // 4))
    for start in range(0, len(order), BATCH):
        rows = order[start : start + BATCH]
        yield rows, source.take(rows), target.take(rows)
