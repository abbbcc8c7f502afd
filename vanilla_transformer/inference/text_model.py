"""An engine that reads and writes text, in one direction and with one setting of the search."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate
from typing import Any

import numpy as np
import regex
from tokenizers import Encoding

from ..data.directions import Direction, model_input, tagged_targets, without_own_tag
from .confidence import DOUBTFUL
from .engine import Engine, Example, Hypothesis, Phrase, encode_whole, length_penalty, segment_limit
from .memory.contrast import faithful, with_attended_facts, with_facts
from .text.sentence import Sentence
from .text.vocabulary import Vocabulary
from .text.words import Word, model_text

UNKNOWN_TOKEN = regex.compile(r"<unk>|<0x..>")


@dataclass
class TextModel:
    engine: Engine
    direction: Direction
    beams: int
    alpha: float

    @cached_property
    def config(self) -> Any:
        return self.engine.config

    @cached_property
    def max_tokens(self) -> int:
        """The most in a sentence that the model can be trusted with."""
        has_tag = self.direction.target in tagged_targets(self.config)
        return min(self.engine.trained_length, segment_limit(self.config)) - has_tag

    @cached_property
    def vocabulary(self) -> Vocabulary:
        return Vocabulary(self.engine)

    @cached_property
    def _tokens(self) -> Collection[str]:
        return self.engine.vocabulary()

    def without_own_tag(self, source: str) -> str:
        return (
            without_own_tag(self.config, self._tokens, source, self.direction) if ">>" in source else source
        )

    def whole_sources(self, sources: list[str]) -> list[str]:
        """For the bare model. One whose config lists no tags gets any that it was given by Trainer."""
        return [*map(self.without_own_tag, sources)] if tagged_targets(self.config) else sources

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

    def encode(self, sources: list[str]) -> list[Encoding]:
        """With the tag of the target language, if the model needs one."""
        return encode_whole(self.engine, self._inputs(sources))

    def search(
        self, sources: list[Encoding], n_best: int = 1, required: Sequence[Sequence[Phrase]] = ()
    ) -> list[list[Hypothesis]]:
        ids, required = [source.ids for source in sources], required if any(required) else ()
        return self.engine.search(ids, self.beams, self.alpha, n_best, required, ()) if ids else []

    def guided(
        self,
        sources: list[Encoding],
        unguided: list[list[Hypothesis]],
        examples: Sequence[Sequence[Example]],
        n_best: int = 1,
        required: Sequence[Sequence[Phrase]] = (),
    ) -> list[list[Hypothesis]]:
        """The guided translations that keep a source's meaning. If none does, the unguided ones."""
        results = list(unguided)
        if not (wanted := [i for i, own in enumerate(examples) if own]):
            return results
        ids, phrases = (
            [sources[i].ids for i in wanted],
            [required[i] for i in wanted] if any(required) else (),
        )
        plain = [unguided[i][0] for i in wanted]
        is_unsure = [math.exp(self._log_probability(x) / len(x.tokens)) < DOUBTFUL for x in plain]
        guides = with_facts(self.engine, ids, [examples[i] for i in wanted])
        guides = with_attended_facts(self.engine, ids, guides, is_unsure)
        found = self.engine.search(ids, self.beams, self.alpha, n_best, phrases, guides)
        kept = faithful(self.engine, ids, guides, plain, found, is_unsure)
        for i, hypotheses in zip(wanted, kept, strict=True):
            results[i] = hypotheses or results[i]
        return results

    def distinct_best(
        self, sources: list[Encoding], n: int, examples: Sequence[Sequence[Example]]
    ) -> list[dict[str, Hypothesis]]:
        """The `n` best texts for each source. Where several sequences spell one text, the search widens."""
        results: list[dict[str, Hypothesis]] = [{} for _ in sources]
        short = list(range(len(sources)))
        for wanted in (n, 2 * n, 4 * n, 8 * n):
            model = replace(self, beams=max(self.beams, wanted))
            these, guides = [sources[i] for i in short], [examples[i] for i in short] if examples else ()
            unguided = model.search(these, wanted)
            for i, found in zip(short, model.guided(these, unguided, guides, wanted), strict=True):
                for each in found:
                    if len(results[i]) < n:
                        results[i].setdefault(self.engine.decode(each.tokens), each)
            short = [
                i
                for i, plain in zip(short, unguided, strict=True)
                if len(results[i]) < n and len(plain) == wanted
            ]
        end = self.config.eos_token_id
        return [dict(sorted(texts.items(), key=lambda item: item[1].rank(end))) for texts in results]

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

    def _log_probability(self, hypothesis: Hypothesis) -> float:
        """Its score, without the length penalty."""
        return hypothesis.score * length_penalty(len(hypothesis.tokens), self.alpha)

    def _inputs(self, texts: list[str]) -> list[str]:
        return [model_input(self.config, text, self.direction) for text in texts]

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
