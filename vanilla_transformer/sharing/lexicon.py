"""A lexicon, which gives each sentence a shortlist: the only target tokens that its search scores.

Sentences can share a batch only if they have the same shortlist, and a batch is faster. So there are two
kinds. If scoring a language's tokens is cheap beside the decoder's layers, all sentences share one list: the
tokens of the target language. Otherwise each has its own: the likely translations of its tokens.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np
from datasets import Dataset
from tokenizers import Tokenizer

from ..data.cache import scan
from ..data.cleaning.alignment import translation_probabilities
from ..data.directions import Direction, model_input, tag, tagged_targets
from ..sentencepiece_backend import for_targets

MOST_PAIRS = 200_000  # of a direction; a larger corpus is sampled evenly
MOST_TOKENS = 100  # of a sentence; longer pairs cost much and say little
PAIRS_AT_ONCE = 2000
COMMON = 1000  # the commonest target tokens are on every sentence's own list
SHARED_UP_TO = 2  # a shared list's rows of the output layer, as a multiple of the weights that a step uses
LEAST_PROBABILITY = 0.002  # of a target token, given a source token
MOST_TRANSLATIONS = 50  # for a source token
LEAST_SEEN = 2  # a source token that the corpus has less often is beyond the lexicon

Pair = tuple[list[int], list[int]]


@dataclass
class Lexicon:
    allowed: dict[int | None, set[int]]  # by source token; those under None are for every sentence
    beyond: list[int]  # a sentence with one of these tokens is searched with the whole vocabulary

    def as_vmap(self, tokens: list[str]) -> str:
        """CTranslate2's `vmap.txt`."""
        return "".join(
            f"{'' if source is None else tokens[source]}\t{' '.join(tokens[i] for i in sorted(targets))}\n"
            for source, targets in self.allowed.items()
        )


def learn_lexicon(corpora: dict[Direction, Dataset], tokenizer: Tokenizer, config: Any) -> Lexicon:
    size = tokenizer.get_vocab_size()
    encoded = {way: _encode(corpus, tokenizer, config, way) for way, corpus in corpora.items()}
    counts = {way: _counts(pairs, 1, size) for way, pairs in encoded.items()}
    step = config.decoder_layers * (6 * config.d_model + 2 * config.d_ff)  # weights, in rows of d_model
    is_shared = max(map(np.count_nonzero, counts.values())) <= SHARED_UP_TO * step

    # A token may also lead to itself, so that names, numbers and glossary terms can be copied.
    allowed = defaultdict(set, {None: set()} | ({} if is_shared else _copies(tokenizer.get_vocab())))
    for direction, pairs in encoded.items():
        commonest = np.argsort(-counts[direction], kind="stable")[: np.count_nonzero(counts[direction])]
        is_tagged = direction.target in tagged_targets(config)
        its_tag = tokenizer.token_to_id(tag(direction.target)) if is_tagged else None
        allowed[its_tag].update(commonest[: None if is_shared else COMMON].tolist())
        for source, likely in () if is_shared else _likely_translations(pairs, size):
            allowed[source].update(likely)
    seen = sum(_counts(pairs, 0, size) for pairs in encoded.values())
    placeholders = {tokenizer.encode(text).ids[0] for text in config.placeholders or []}  # no corpus has them
    allowed[None] |= placeholders
    return Lexicon(dict(allowed), sorted({*np.flatnonzero(seen < LEAST_SEEN).tolist()} - placeholders))


def _counts(pairs: list[Pair], side: int, size: int) -> np.ndarray:
    return np.bincount([token for pair in pairs for token in pair[side]], minlength=size)


def _copies(vocabulary: dict[str, int]) -> dict[int | None, set[int]]:
    """A word may gain or lose the space before it, or its capital."""
    alike: dict[str, set[int]] = {}
    for token, index in vocabulary.items():
        alike.setdefault(token.lstrip(" Ġ▁").lower(), set()).add(index)  # Ġ and ▁ spell a space
    return {index: set(same) for same in alike.values() for index in sorted(same)}


def _encode(corpus: Dataset, tokenizer: Tokenizer, config: Any, direction: Direction) -> list[Pair]:
    texts = list(islice(scan(corpus), 0, None, -(-len(corpus) // MOST_PAIRS) or 1))
    pairs = []
    for start in range(0, len(texts), PAIRS_AT_ONCE):
        chunk = [pair for pair in texts[start : start + PAIRS_AT_ONCE] if all(map(str.strip, pair))]
        sources = tokenizer.encode_batch_fast([model_input(config, source, direction) for source, _ in chunk])
        targets = for_targets(tokenizer).encode_batch_fast([target for _, target in chunk])
        pairs += [(s.ids, t.ids) for s, t in zip(sources, targets, strict=True)]
    return [pair for pair in pairs if max(map(len, pair)) <= MOST_TOKENS]


def _likely_translations(pairs: list[Pair], size: int) -> Iterator[tuple[int, list[int]]]:
    """Each source token, with the target tokens that it most probably translates to."""
    if not pairs:
        return
    sources, targets, probability = translation_probabilities(pairs, size)
    likely = np.flatnonzero(probability >= LEAST_PROBABILITY)
    for group in np.split(likely, np.flatnonzero(np.diff(sources[likely])) + 1):
        best = group[np.argsort(-probability[group], kind="stable")[:MOST_TRANSLATIONS]]
        if len(best):
            yield int(sources[best[0]]), targets[best].tolist()
