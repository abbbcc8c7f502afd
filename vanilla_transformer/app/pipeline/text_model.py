"""An engine that reads and writes text, in one direction and with one setting of the search."""

import math
from functools import cached_property
from itertools import accumulate

import numpy as np
import regex
from tokenizers import Encoding

from ...data.directions import tagged_targets
from ...inference.engine import (
    Hypothesis,
    Phrase,
    segment_limit,
)
from ...inference.translator import Search
from .sentence import Sentence
from .vocabulary import Vocabulary
from .words import Word, model_text

UNKNOWN_TOKEN = regex.compile(r"<unk>|<0x..>")


class TextModel(Search):
    @cached_property
    def max_tokens(self) -> int:
        """The most in a sentence that the model can be trusted with."""
        has_tag = self.direction.target in tagged_targets(self.config)
        return min(self.engine.trained_length, segment_limit(self.config)) - has_tag

    @cached_property
    def vocabulary(self) -> Vocabulary:
        return Vocabulary(self.engine)

    def translate(self, sentences: list[Sentence]) -> None:
        """Give each sentence the model's output for its input, in one search."""
        keys = [(x.input, *x.required) for x in sentences]
        distinct = dict(zip(keys, sentences, strict=True))
        texts = [sentence.input for sentence in distinct.values()]
        encoded = self.encode(texts)
        found = self.search(encoded, 1, [x.required for x in distinct.values()])
        results = dict(zip(distinct, zip(self._inputs(texts), encoded, found, strict=True), strict=True))
        for sentence, key in zip(sentences, keys, strict=True):
            text, source, (best,) = results[key]
            self._set_output(sentence, source, best)
            sentence.unknown = _unknown(text, source)

    def guide(self, sentences: list[Sentence]) -> None:
        """Give each translated sentence the output that its examples lead to, if that keeps its meaning."""
        if not (sentences := [x for x in sentences if x.examples]):
            return
        encoded = self.encode([x.input for x in sentences])
        unguided = [[x.hypothesis] for x in sentences if x.hypothesis]
        required, examples = [x.required for x in sentences], [x.examples for x in sentences]
        found = self.guided(encoded, unguided, examples, 1, required)
        for sentence, source, (best,) in zip(sentences, encoded, found, strict=True):
            self._set_output(sentence, source, best)

    def _set_output(self, sentence: Sentence, source: Encoding, best: Hypothesis) -> None:
        sentence.hypothesis, sentence.output = best, self.engine.decode(best.tokens)
        sentence.ended = not best.is_cut_off(self.config.eos_token_id)
        sentence.log_probability = self._log_probability(best) / len(best.tokens)
        sentence.length_ratio = len(best.tokens) / len(source)

    def cost_of_writing(self, trials: list[tuple[Sentence, str]]) -> list[float]:
        """How much lower each translated sentence's log-probability is, if its output must hold a word."""
        required = [
            [*sentence.required, Phrase((self.vocabulary.spelling(word, after_space=True),))]
            for sentence, word in trials
        ]
        found = self.search(self.encode([sentence.input for sentence, _ in trials]), 1, required)
        return [
            self._log_probability(sentence.hypothesis) - self._log_probability(best)
            if sentence.hypothesis and word in self.engine.decode(best.tokens)
            else math.inf
            for (sentence, word), (best,) in zip(trials, found, strict=True)
        ]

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
        inputs = self._inputs([model_text(source) for source, _ in pairs])
        alignments = []
        for i, (source, target) in enumerate(pairs):
            rows = _tokens_of_words(target, model_text(target), targets[i])[:, : weights[i].shape[0]]
            columns = _tokens_of_words(source, inputs[i], sources[i])[:, : weights[i].shape[1]]
            alignments.append(_shares(rows @ weights[i] ** 2 @ columns.T, source, target))
        return alignments

    def wrap(self, text: str) -> list[str]:
        """A sentence, in parts if it is longer than the model was trained on. They add up to it."""
        surely_fits = (
            len(text) == 1 or len(text.encode()) + 2 <= self.max_tokens
        )  # a token is at least a byte
        tokens = 0 if surely_fits else len(self.engine.encode([text])[0])
        if tokens <= self.max_tokens:
            return [text]
        width = max(1, math.floor(0.9 * len(text) * self.max_tokens / tokens))
        parts = regex.findall(rf"(?s).{{1,{width}}}(?:(?<=\s)|\Z)|.{{1,{width}}}", text)
        return [smaller for part in parts for smaller in self.wrap(part)]

    def _encode(self, pairs: list[tuple[list[Word], list[Word]]]) -> tuple[list[Encoding], list[Encoding]]:
        sources = self._inputs([model_text(source) for source, _ in pairs])
        return self.engine.encode(sources), self.engine.encode(
            [model_text(target) for _, target in pairs], target=True
        )

    def _ids(self, encodings: list[Encoding]) -> list[list[int]]:
        """A translation that fills a table of learned positions may be judged without its last tokens."""
        return [encoding.ids[: segment_limit(self.config)] for encoding in encodings]


def _unknown(text: str, encoding: Encoding) -> str:
    if not UNKNOWN_TOKEN.search("".join(encoding.tokens)):
        return ""
    places = [
        place
        for token, place in zip(encoding.tokens, encoding.offsets, strict=True)
        if UNKNOWN_TOKEN.match(token)
    ]
    return "".join(dict.fromkeys(text[start:end] for start, end in places)).strip()


def _tokens_of_words(words: list[Word], text: str, encoding: Encoding) -> np.ndarray:
    """[words, tokens], true where a token is part of a word. `text` ends in the words."""
    ends = np.array(list(accumulate(len(word.space + word.text) for word in words)))
    ends += len(text) - ends[-1]
    starts = ends - [len(word.text) for word in words]
    token_ends = np.array([end for _, end in encoding.offsets])
    return (starts[:, None] < token_ends) & (token_ends <= ends[:, None])


def _shares(weights: np.ndarray, source: list[Word], target: list[Word]) -> np.ndarray:
    """Rows that sum to 1, scaled so that no source word draws all the attention (Sinkhorn's method)."""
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
