"""A lexicon, which gives each sentence a shortlist: the only target tokens that its search scores.

Sentences can share a batch only if they have the same shortlist, and a batch is faster. So there are two
kinds. If scoring a language's tokens is cheap beside the decoder's layers, all sentences share one list: the
tokens of the target language. Otherwise each has its own: the likely translations of its tokens.
"""

import json
import logging
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from itertools import islice
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
from datasets import Dataset
from sacrebleu.metrics import CHRF
from tokenizers import Tokenizer

from ..data.cache import scan
from ..data.cleaning.alignment import translation_probabilities
from ..data.directions import Direction, as_trained, directions_of, model_input, tag, tagged_targets
from ..data.mixture import load_mixture
from ..data.sources import Data
from ..errors import UserError
from ..inference.ctranslate2_engine import CTranslate2Engine
from ..inference.engine import segment_limit
from ..inference.exported_model import ExportedModel
from ..inference.model_files import SECTION, read_json
from ..inference.translator import BareTranslator
from ..sentencepiece_backend import for_targets

logger = logging.getLogger(__name__)
MOST_PAIRS = 200_000  # for each direction; a larger corpus is sampled evenly
MOST_TOKENS = 100  # in a sentence; longer pairs cost much and say little
PAIRS_AT_ONCE = 2000
COMMON = 1000  # the commonest target tokens are on every sentence's own list
SHARED_UP_TO = 2  # a shared list's rows of the output layer, as a multiple of the weights that a step uses
LEAST_PROBABILITY = 0.002  # of a target token, given a source token
MOST_TRANSLATIONS = 50  # for a source token
LEAST_SEEN = 2  # a source token that the corpus has less often is beyond the lexicon
CHECKED = 500  # validation sentences of each direction
NOTABLE = 1.0  # a loss of more points of chrF than this gets a warning

Pair = tuple[list[int], list[int]]


@dataclass
class Lexicon:
    allowed: dict[int | None, set[int]]  # by source token; those under None are for every sentence
    beyond: list[int]  # a sentence with one of these tokens is searched with the whole vocabulary
    validation: dict[Direction, Dataset]  # the corpus's own, for `check_lexicon`

    def as_vmap(self, tokens: list[str]) -> str:
        """CTranslate2's `vmap.txt`."""
        return "".join(
            f"{'' if source is None else tokens[source]}\t{' '.join(tokens[i] for i in sorted(targets))}\n"
            for source, targets in self.allowed.items()
        )


def learn_lexicon(data: Data, tokenizer: Tokenizer, config: Any, /, **reading: Any) -> Lexicon:
    """From a corpus in each of the model's directions, read as `train` would read it."""
    known = directions_of(config)
    if not all(known[0]):
        raise UserError(
            "A `lexicon` needs the model's languages. Set source_language and target_language in config.json."
        )
    source, target, both = as_trained(known)
    # A lexicon is not scored on unseen text, so it learns from all of a corpus's own training pairs.
    mixture = load_mixture(data, source, target, both_directions=both, overlap_limit=1, **reading)
    size, validation = tokenizer.get_vocab_size(), mixture.scored("validation")
    encoded = {way: _encode(mixture.train[way], tokenizer, config, way) for way in known}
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
        for token, likely in () if is_shared else _likely_translations(pairs, size):
            allowed[token].update(likely)
    seen = sum(_counts(pairs, 0, size) for pairs in encoded.values())
    placeholders = {tokenizer.encode(text).ids[0] for text in config.placeholders or []}  # no corpus has them
    allowed[None] |= placeholders
    beyond = sorted({*np.flatnonzero(seen < LEAST_SEEN).tolist()} - placeholders)
    return Lexicon(dict(allowed), beyond, {way: validation[way] for way in known})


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


def check_lexicon(folder: Path, validation: dict[Direction, Dataset]) -> None:
    """Record the lexicon's bias in the export's config, and say how much chrF the lexicon costs.

    A lexicon from too little text, or from the wrong text, would otherwise do its harm unseen.
    """
    model = ExportedModel(folder)
    translator, limit = BareTranslator(model, model.tokenizer), segment_limit(model.config) - 3
    short = {}
    for direction, corpus in validation.items():
        # A token is at least a byte.
        fitting = (pair for pair in scan(corpus) if len(pair[0].encode()) <= limit)
        if pairs := list(islice(fitting, CHECKED)):
            short[direction] = pairs
    inputs = [model_input(model.config, text, way) for way, pairs in short.items() for text, _ in pairs]
    model.config.lexicon_bias = _bias(CTranslate2Engine(model, translator.batch_size), inputs)
    config = read_json(folder / "config.json") | {SECTION: asdict(model.config)}
    (folder / "config.json").write_text(json.dumps(config) + "\n", encoding="utf-8")

    for direction, pairs in short.items():
        sources, references, scores = [pair[0] for pair in pairs], [pair[1] for pair in pairs], []
        for has_lexicon in (True, False):
            model.has_lexicon = has_lexicon
            found = translator.translate_whole(sources, **direction._asdict())
            scores.append(CHRF().corpus_score(found, [references]).score)
        message = f"{direction}: chrF is {scores[0]:.1f} with the lexicon and {scores[1]:.1f} without"
        logger.info("%s, on %s validation sentences.", message, len(pairs))
        if scores[1] - scores[0] > NOTABLE:
            logger.warning("The lexicon harms the translations. Learn it from the model's own corpus.")


def _bias(engine: CTranslate2Engine, texts: list[str]) -> float:
    """How much a shortlist raises a token's log-probability. Uncorrected, it would hide doubtful lines."""
    sources = [
        x.ids for x in engine.encode(texts) if len(x) > 2 and engine.model.shortlist(x.ids) is not None
    ]
    found = [best for (best,) in engine.search(sources, beams=1, alpha=0, n_best=1)]
    exact = [float(x.sum()) for x in engine.log_probabilities(sources, [best.tokens for best in found])]
    gains = [(best.score - total) / len(best.tokens) for best, total in zip(found, exact, strict=True)]
    return max(0.0, round(median(gains), 4)) if gains else 0.0
