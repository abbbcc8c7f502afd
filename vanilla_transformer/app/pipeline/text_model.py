"""The model as the pipeline sees it: it translates, scores and aligns words, and says which it knows."""

import math
from collections.abc import Iterable
from functools import cached_property
from itertools import accumulate
from typing import NamedTuple

import numpy as np
import regex
from tokenizers import Encoding

from ...data.directions import tagged_targets
from ...inference.engine import Hypothesis, segment_limit
from ...inference.translator import Search
from ..text.prose import LETTER
from .sentence import Sentence
from .words import Word, model_text

UNKNOWN_TOKEN = regex.compile(r"<unk>|<0x..>")
WORD_STARTS = " Ġ▁"  # how our tokenizers, byte-level ones and SentencePiece write the space before a word
JOINS = regex.compile(rf"[{LETTER}--\p{{Hangul}}]", regex.V1)  # Korean particles join any word
COMMON = 1000  # tokens are numbered from the commonest, and ids below this count as common
INNER_CAPITAL = regex.compile(r"(?<=\p{Ll})\p{Lu}")


class Continuations(NamedTuple):
    """The tokens that would join what stands before them."""

    digits: frozenset[int]
    letters_or_digits: frozenset[int]
    with_hyphens: frozenset[int]


class TextModel(Search):
    @cached_property
    def max_tokens(self) -> int:
        """The most tokens in a sentence that the model can be trusted with."""
        has_tag = self.direction.target in tagged_targets(self.config)
        return min(self.engine.trained_length, segment_limit(self.config)) - has_tag

    def translate(self, sentences: list[Sentence]) -> None:
        """Give each sentence the model's output for its input. Equal inputs are searched once."""
        distinct = {(x.input, *x.required): x for x in sentences}
        encoded = self.encode([x.input for x in distinct.values()])
        found = self.search(encoded, 1, [x.required for x in distinct.values()])
        results = dict(zip(distinct, zip(encoded, found, strict=True), strict=True))
        for sentence in sentences:
            source, (best,) = results[sentence.input, *sentence.required]
            self._set_output(sentence, source, best)
            sentence.unknown = _unknown(self.inputs([sentence.input])[0], source)

    def guide(self, sentences: list[Sentence]) -> None:
        """Search with each sentence's examples. Its `hypothesis` stays if they would change the meaning."""
        encoded = self.encode([x.input for x in sentences])
        unguided = [[x.hypothesis] for x in sentences]
        required, examples = [x.required for x in sentences], [x.examples for x in sentences]
        found = self.guided(encoded, unguided, examples, 1, required)
        for sentence, source, (best,) in zip(sentences, encoded, found, strict=True):
            self._set_output(sentence, source, best)

    def _set_output(self, sentence: Sentence, source: Encoding, best: Hypothesis) -> None:
        sentence.hypothesis, sentence.output = best, self.engine.decode(best.tokens)
        sentence.ended = not best.is_cut_off(self.config.eos_token_id)
        sentence.log_probability = self.log_probability(best) / len(best.tokens)
        sentence.length_ratio = len(best.tokens) / len(source)

    def score(self, pairs: list[tuple[list[Word], list[Word]]]) -> list[float]:
        """Each target's mean log-probability for a token, given its source."""
        sources, targets = self._encode(pairs)
        return [
            float(x.mean()) for x in self.engine.log_probabilities(self._ids(sources), self._ids(targets))
        ]

    def align(self, pairs: list[tuple[list[Word], list[Word]]]) -> list[np.ndarray]:
        """For each pair, the share of each target word that translates each source word: [target, source]."""
        sources, targets = self._encode(pairs)
        weights = self.engine.attention(self._ids(sources), self._ids(targets))
        inputs = self.inputs([model_text(source) for source, _ in pairs])
        alignments = []
        for i, (source, target) in enumerate(pairs):
            rows = _tokens_of_words(target, model_text(target), targets[i])[:, : weights[i].shape[0]]
            columns = _tokens_of_words(source, inputs[i], sources[i])[:, : weights[i].shape[1]]
            alignments.append(_shares(rows @ weights[i] ** 2 @ columns.T, source, target))
        return alignments

    def wrap(self, text: str) -> list[str]:
        """Cut a sentence that is longer than the model was trained on. Joined, the parts are the sentence."""
        # A token is at least a byte.
        surely_fits = len(text) == 1 or len(text.encode()) + 2 <= self.max_tokens
        tokens = 0 if surely_fits else len(self.engine.encode([text])[0])
        if tokens <= self.max_tokens:
            return [text]
        width = max(1, math.floor(0.9 * len(text) * self.max_tokens / tokens))
        parts = regex.findall(rf"(?s).{{1,{width}}}(?:(?<=\s)|\Z)|.{{1,{width}}}", text)
        return [smaller for part in parts for smaller in self.wrap(part)]

    def sizes(self, words: list[str]) -> list[tuple[int, int]]:
        """For each word, its number of tokens and the first token's id. Commoner tokens have lower ids."""
        return [(len(x) - 1 + 100 * x.tokens.count("<unk>"), x.ids[0]) for x in self.engine.encode(words)]

    def knows(self, word: str) -> bool:
        """Whether the word is one token."""
        return self.sizes([word])[0][0] == 1

    def is_common(self, word: str) -> bool:
        """Whether the word is one token, and among the commonest, as articles and prepositions are."""
        size, token = self.sizes([word])[0]
        return size == 1 and token < COMMON

    def knows_mixed_case_word(self, word: str) -> bool:
        """Whether each capital inside a word shares a token with the letter before it.

        Then the corpus often has such words, as Irish has `mBaile`. Otherwise the word is code: `myName`.
        """
        starts = {start for start, _ in self.engine.encode([word])[0].offsets}
        capitals = {found.start() for found in INNER_CAPITAL.finditer(word)}
        return bool(capitals) and starts.isdisjoint(capitals)

    def spelling(self, text: str, after_space: bool) -> tuple[int, ...]:
        """The tokens of a text in a translation."""
        bracket, spaced, joined = (
            x.ids[:-1] for x in self.engine.encode(["(", text, f"({text}"], target=True)
        )
        return tuple(spaced if after_space or joined[: len(bracket)] != bracket else joined[len(bracket) :])

    def unreadable(self, words: Iterable[str]) -> set[str]:
        """Those of the words that have a part with no token, or with only tokens for its bytes."""
        distinct = list(set(words))
        return {
            x for x, tokens in zip(distinct, self.engine.encode(distinct), strict=True) if _unknown(x, tokens)
        }

    @cached_property
    def continuations(self) -> Continuations:
        tokens = self.engine.vocabulary()
        inner = {number: token for token, number in tokens.items() if token[0] not in WORD_STARTS}
        digits = frozenset(number for number, token in inner.items() if token[0].isdigit())
        endings = digits | {number for number, token in inner.items() if JOINS.match(token)}
        return Continuations(digits, endings, endings | {x for x, token in inner.items() if token[0] == "-"})

    def _encode(self, pairs: list[tuple[list[Word], list[Word]]]) -> tuple[list[Encoding], list[Encoding]]:
        sources = self.inputs([model_text(source) for source, _ in pairs])
        targets = [model_text(target) for _, target in pairs]
        return self.engine.encode(sources), self.engine.encode(targets, target=True)

    def _ids(self, encodings: list[Encoding]) -> list[list[int]]:
        """A translation that fills a table of learned positions may be judged without its last tokens."""
        return [encoding.ids[: segment_limit(self.config)] for encoding in encodings]


def _unknown(text: str, encoding: Encoding) -> str:
    """The parts of a text that have no token: characters, or whole words in a vocabulary of words."""
    if not UNKNOWN_TOKEN.search("".join(encoding.tokens)):  # the usual case needs no look at each token
        return ""
    tokens = zip(encoding.tokens, encoding.offsets, strict=True)
    parts = (text[start:end] for token, (start, end) in tokens if UNKNOWN_TOKEN.match(token))
    return "".join(dict.fromkeys(parts)).strip()


def _tokens_of_words(words: list[Word], text: str, encoding: Encoding) -> np.ndarray:
    """[words, tokens], true where a token is part of a word. `text` ends in the words."""
    ends = np.array(list(accumulate(len(word.space + word.text) for word in words)))
    ends += len(text) - ends[-1]
    starts = ends - [len(word.text) for word in words]
    token_ends = np.array([end for _, end in encoding.offsets])
    return (starts[:, None] < token_ends) & (token_ends <= ends[:, None])


def _shares(weights: np.ndarray, source: list[Word], target: list[Word]) -> np.ndarray:
    """Attention, scaled by Sinkhorn's method so that rows sum to 1 and no source word draws it all."""
    distance = np.abs(np.linspace(0, 1, len(target))[:, None] - np.linspace(0, 1, len(source)))
    shares = weights + 1e-9 * np.exp(-10 * distance)  # with nothing else to go by, the order is kept
    is_mark = [np.array([word.is_punctuation for word in words]) for words in (target, source)]
    shares[is_mark[0][:, None] != is_mark[1]] *= 0.1  # a comma seldom translates a word
    places = {word.span: i for i, word in enumerate(source) if word.span}
    for row, word in enumerate(target):
        if word.span in places:
            shares[row] *= 1e-6
            shares[:, places[word.span]] *= 1e-6
            shares[row, places[word.span]] = 1
    shares /= shares.sum(axis=1, keepdims=True)
    for _ in range(3):
        shares /= shares.sum(axis=0, keepdims=True) + 0.3  # a source word need not be translated at all
        shares /= shares.sum(axis=1, keepdims=True)
    return shares
