"""The engine that runs an exported model in CTranslate2. Nothing here imports PyTorch.

CTranslate2's search takes a prefix, but no required phrases. So a translation that lacks a phrase is cut
where the model finds that phrase likeliest. The phrase is added there, and the search goes on from it.
"""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from tokenizers import Encoding

from ..errors import UserError
from ..sentencepiece_backend import for_targets
from .engine import (
    DAMAGED,
    EXTRA_LENGTH,
    Example,
    Hypothesis,
    Ids,
    Phrase,
    decode,
    length_batches,
    length_limit,
    length_penalty,
)
from .exported_model import ExportConfig, ExportedModel

PREFIX_BIAS = 0.6  # the share of each step's probability that goes to a prefix, while a beam follows it
LEAST_FOR_PREFIX = 0.6  # a less similar example gives no prefix
MOST_FORCED = 8  # phrases of one sentence; each takes another search
PLACES = 2  # in a translation, at which a missing phrase is tried
MISSING_CUDA_LIBRARY = re.compile(r"(?i)library (?:lib)?cublas\S*?(\d+)(?:\.dll)? is not found")


@dataclass(frozen=True)
class CTranslate2Engine:
    model: ExportedModel
    batch_size: int
    extra_length: int = EXTRA_LENGTH

    @property
    def config(self) -> ExportConfig:
        return self.model.config

    @property
    def trained_length(self) -> int:
        return self.model.trained_length

    def vocabulary(self) -> dict[str, int]:
        return self.model.tokenizer.get_vocab()

    def encode(self, texts: list[str], target: bool = False) -> list[Encoding]:
        tokenizer = for_targets(self.model.tokenizer) if target else self.model.tokenizer
        # Waking the tokenizer's threads takes longer than encoding one text.
        return [tokenizer.encode(texts[0])] if len(texts) == 1 else tokenizer.encode_batch(texts)

    def decode(self, ids: list[int]) -> str:
        return decode(self.model.tokenizer, ids, self.config.special_tokens)

    def search(
        self,
        sources: Ids,
        beams: int,
        alpha: float,
        n_best: int,
        required: Sequence[Sequence[Phrase]] = (),
        examples: Sequence[Sequence[Example]] = (),
    ) -> list[list[Hypothesis]]:
        """CTranslate2 finds some translations, which are then ranked as in the paper."""
        prefixes = [*map(_prefix, examples)] or [()] * len(sources)
        found = self._search(sources, prefixes, beams, alpha)
        constrained = [
            Constrained(source, phrases, hypotheses, self.config.eos_token_id, self._limit(source))
            for source, phrases, hypotheses in zip(sources, required, found, strict=False)
            if phrases
        ]
        lacking = [sentence for sentence in constrained if sentence.missing]
        for batch in length_batches([len(each.source) for each in lacking], self.batch_size):
            self._add_phrases([lacking[i] for i in batch], beams, alpha)  # a batch's logits fit in memory
        return [hypotheses[:n_best] for hypotheses in found]

    def log_probabilities(self, sources: Ids, targets: Ids) -> list[np.ndarray]:
        def start(batch: list[int]) -> list[Any]:
            pairs = self._spelt(sources, batch), self._without_end(targets, batch)
            return self.model.network.score_batch(*pairs, max_input_length=0, asynchronous=True)

        results = dict(self._in_batches(start, [*map(len, targets)], groups=self._batch_groups(sources)))
        return [np.array(results[i].log_probs) for i in range(len(targets))]

    def attention(self, sources: Ids, targets: Ids) -> list[np.ndarray]:
        """The last layer's, which is all that CTranslate2 returns."""
        weights = [
            np.zeros((len(target), len(source))) for source, target in zip(sources, targets, strict=True)
        ]
        for i, result in self._follow(sources, targets, return_attention=True):
            for row, looked in zip(weights[i], result.attention[0], strict=False):
                row[: len(looked)] = looked
        return weights

    def _follow(self, sources: Ids, targets: Ids, **returned: bool) -> Iterator[tuple[int, Any]]:
        """Make the model write each target, for what CTranslate2 can return of each step."""

        def start(batch: list[int]) -> list[Any]:
            return self.model.network.translate_batch(
                self._spelt(sources, batch),
                self._without_end(targets, batch),
                beam_size=1,
                min_decoding_length=0,
                max_decoding_length=len(targets[batch[0]]),
                return_end_token=True,
                max_input_length=0,
                asynchronous=True,
                **returned,
            )

        return self._in_batches(start, [*map(len, targets)], groups=self._batch_groups(sources))

    def _add_phrases(self, sentences: list[Constrained], beams: int, alpha: float) -> None:
        """Find for each sentence a translation that has its phrases. Each round forces one of them."""
        for _ in range(MOST_FORCED):
            sources, best = [x.source for x in sentences], [x.found[0].tokens for x in sentences]
            trials = [
                (sentences[i], prefix)
                for i, result in self._follow(sources, best, return_logits_vocab=True)
                for prefix in sentences[i].prefixes(_as_array(result.logits[0][: len(best[i])]))
            ]
            sources, prefixes = [x.source for x, _ in trials], [prefix for _, prefix in trials]
            continued = self._search(sources, prefixes, beams, alpha, forced=True)
            best = [min(found, key=x.rank).tokens for (x, _), found in zip(trials, continued, strict=True)]
            # The search's scores leave out forced tokens.
            totals = [float(each.sum()) for each in self.log_probabilities(sources, best)]
            improved = [
                sentence
                for (sentence, prefix), tokens, total in zip(trials, best, totals, strict=True)
                if sentence.offer(Hypothesis(tokens, total / length_penalty(len(tokens), alpha)), prefix)
            ]
            if not (sentences := [sentence for sentence in dict.fromkeys(improved) if sentence.missing]):
                return

    def _limit(self, source: Sequence[int]) -> int:
        return length_limit(self.config, len(source), self.extra_length, self.config.most_tokens)

    def _batch_groups(self, sources: Ids) -> list[Hashable]:
        """In int8 only equal lengths share a batch: padding can change how a sum is rounded."""
        is_rounded = self.model.network.compute_type.startswith("int")
        return [len(source) if is_rounded else None for source in sources]

    def _search(
        self, sources: Ids, prefixes: Ids, beams: int, alpha: float, forced: bool = False
    ) -> list[list[Hypothesis]]:
        """The search leans to a sentence's prefix, or must write it. No result depends on other sentences.

        CTranslate2 allows each sentence of a batch the tokens that the lexicon has for any of them, so only
        equal shortlists share a batch. A sentence that outgrows its own limit is searched again alone.
        """
        # CTranslate2 stops once this many beams have ended, though a longer one might still win.
        wanted = beams + (beams > 1)
        limits = [*map(self._limit, sources)]
        shortlists = [self.model.shortlist(source) for source in sources]

        def start(batch: list[int]) -> list[Any]:
            return self.model.network.translate_batch(
                self._spelt(sources, batch),
                self._spelt(prefixes, batch) if prefixes[batch[0]] else None,
                prefix_bias_beta=PREFIX_BIAS if prefixes[batch[0]] and not forced else 0,
                beam_size=beams,
                patience=wanted / beams,
                num_hypotheses=wanted,
                length_penalty=1,  # the scores are means
                max_decoding_length=limits[batch[0]],
                use_vmap=shortlists[batch[0]] is not None,
                return_scores=True,
                return_end_token=True,
                max_input_length=0,
                asynchronous=True,
            )

        def group(i: int) -> Hashable:
            # CTranslate2 adds a prefix's tokens to the shortlist.
            tokens = None if shortlists[i] is None else (shortlists[i], *prefixes[i])
            return tokens, bool(prefixes[i]), alike[i]

        alike = self._batch_groups(sources)
        groups = [*map(group, range(len(sources)))]
        found: list[list[Hypothesis]] = [[] for _ in sources]
        for i, result in self._in_batches(start, [*map(len, sources)], [beams] * len(sources), groups):
            if max(map(len, result.hypotheses)) > limits[i]:
                result = start([i])[0].result()
            found[i] = self._ranked(result, alpha, 0.0 if shortlists[i] is None else self.config.lexicon_bias)
        return found

    def _in_batches(
        self,
        start: Callable[[list[int]], list[Any]],
        lengths: list[int],
        beams: Sequence[int] = (),
        groups: Sequence[Hashable] = (),
    ) -> Iterator[tuple[int, Any]]:
        """Each index with its result. `start` queues a batch, and later batches run while one is read."""
        for_each_core = math.ceil(len(lengths) / self.model.network.num_translators)
        batches = length_batches(lengths, min(self.batch_size, for_each_core), beams, groups)
        try:
            for batch, futures in [(batch, start(batch)) for batch in batches]:
                yield from zip(batch, [future.result() for future in futures], strict=True)
        except RuntimeError as error:
            raise UserError(f"CTranslate2 cannot run {self.model.folder}: {error}{_remedy(error)}") from error

    def _ranked(self, result: Any, alpha: float, bias: float) -> list[Hypothesis]:
        end, ids, found = self.config.eos_token_id, self.model.ids, []
        for spelt, mean in zip(result.hypotheses, result.scores, strict=True):
            if math.isnan(mean):
                raise UserError(DAMAGED)
            tokens = [ids[token] for token in spelt] or [end]
            found.append(Hypothesis(tokens, (mean - bias) * len(tokens) / length_penalty(len(tokens), alpha)))
        return sorted(found, key=lambda each: each.rank(end))

    def _spelt(self, rows: Ids, batch: list[int]) -> list[list[str]]:
        tokens = self.model.tokens
        return [[tokens[token] for token in rows[i]] for i in batch]

    def _without_end(self, targets: Ids, batch: list[int]) -> list[list[str]]:
        """CTranslate2 adds the end token itself."""
        return [tokens[:-1] for tokens in self._spelt(targets, batch)]


def _prefix(examples: Sequence[Example]) -> Sequence[int]:
    """CTranslate2 can only lean to a prefix: a close example's target, up to its first fact or its end."""
    if not examples or (best := examples[0]).similarity < LEAST_FOR_PREFIX:
        return ()
    return best.target[: min(best.facts, default=-1)]


def _as_array(rows: list[Any]) -> np.ndarray:
    """From CTranslate2's `StorageView`s, which may be on a GPU and in half precision."""
    from ctranslate2 import DataType, Device

    return np.stack([np.array(row.to(DataType.float32).to_device(Device.cpu)) for row in rows])


def _remedy(error: RuntimeError) -> str:
    """CTranslate2's wheels are built for one release of CUDA, and PyTorch may have brought another."""
    if not (missing := MISSING_CUDA_LIBRARY.search(str(error))):
        return ""
    return (
        f". It needs the cuBLAS of CUDA {missing[1]}, whichever CUDA PyTorch has. Run `pip install "
        f"nvidia-cublas-cu{missing[1]}`, and add the folder that holds that library, in "
        "site-packages/nvidia/cublas, to LD_LIBRARY_PATH (on Windows, PATH). Or run the export on the CPU."
    )


@dataclass(eq=False)
class Constrained:
    """A sentence whose translation must hold `phrases`."""

    source: Sequence[int]
    phrases: Sequence[Phrase]
    found: list[Hypothesis]  # its translations so far, sorted by `rank`
    end: int  # the end token
    limit: int  # the most tokens in a translation
    forced: int = 0  # the length of the prefix that the best translation was made to start with

    def __post_init__(self) -> None:
        self.found.sort(key=self.rank)

    def rank(self, hypothesis: Hypothesis) -> tuple[bool, int, int, float]:
        """A key that sorts the best first. A missing phrase is worse than one that is written too often."""
        tokens, (is_cut_off, cost) = hypothesis.tokens, hypothesis.rank(self.end)
        written = {end for phrase in self.phrases for end in _ends(tokens, phrase)}
        return is_cut_off, len(_missing(tokens, self.phrases)), max(len(written), len(self.phrases)), cost

    @property
    def missing(self) -> list[Phrase]:
        return _missing(self.found[0].tokens, self.phrases)

    def prefixes(self, logits: np.ndarray) -> list[list[int]]:
        """The best translation up to each of the likeliest places for a missing phrase, and then the phrase.

        `logits` are the model's before each token of that translation: [tokens, vocabulary].
        """
        highest, tokens = logits.max(axis=1), self.found[0].tokens
        normaliser = highest + np.log(np.exp(logits - highest[:, None]).sum(axis=1))
        choices = [
            (logits[place, spelling[0]] - normaliser[place], [*tokens[:place], *spelling])
            for spelling in self.missing[0].spellings
            for place in range(self.forced, min(len(logits), self.limit - len(spelling)))
        ]
        return [prefix for _, prefix in sorted(choices, reverse=True)[:PLACES]]

    def offer(self, hypothesis: Hypothesis, prefix: list[int]) -> bool:
        """Keep the hypothesis if it is the best so far."""
        if is_better := self.rank(hypothesis) < self.rank(self.found[0]):
            self.found.insert(0, hypothesis)
            self.forced = len(prefix)
        return is_better


def _missing(tokens: list[int], phrases: Sequence[Phrase]) -> list[Phrase]:
    """The phrases that are absent, out of their order, or joined to the next token."""
    places: list[int | None] = []
    for phrase in phrases:
        earliest = 0 if phrase.after is None else places[phrase.after] or 0
        ends = [end for end in _ends(tokens, phrase) if end > earliest and end not in places]
        places.append(next((end for end in ends if tokens[end] not in phrase.not_before), None))
    return [phrase for phrase, place in zip(phrases, places, strict=True) if place is None]


def _ends(tokens: list[int], phrase: Phrase) -> list[int]:
    """The place after each of the phrase's occurrences. The last token is no part of one."""
    return sorted(
        {
            start + len(spelling)
            for spelling in phrase.spellings
            for start, token in enumerate(tokens[: -len(spelling)])
            if token == spelling[0] and tuple(tokens[start : start + len(spelling)]) == spelling
        }
    )
