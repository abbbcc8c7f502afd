"""The pairs that a lexicon is learnt from, and what it costs on those that it was not."""

import json
import logging
from dataclasses import asdict
from itertools import islice
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

from datasets import Dataset
from sacrebleu.metrics import CHRF

from ..data.cache import scan
from ..data.directions import Direction, as_trained, directions_of, model_input
from ..data.mixture import load_mixture
from ..data.sources import Data
from ..errors import UserError
from ..inference.ctranslate2_engine import CTranslate2Engine
from ..inference.engine import segment_limit
from ..inference.exported_model import SECTION, ExportedModel
from ..inference.model_files import read_json
from ..inference.translator import BareTranslator

logger = logging.getLogger(__name__)
CHECKED = 500  # sentences of each direction
NOTABLE = 1.0  # points of chrF


class Corpora(NamedTuple):
    train: dict[Direction, Dataset]
    validation: dict[Direction, Dataset]


def load_corpora(data: Data, config: Any, /, **reading: Any) -> Corpora:
    """In each of the model's directions, as `train` would read them."""
    known = directions_of(config)
    if not all(known[0]):
        raise UserError(
            "A `lexicon` needs the model's languages. Set source_language and target_language in config.json."
        )
    source, target, both = as_trained(known)
    # A lexicon is not scored on unseen text, so it learns from all of a corpus's own training pairs.
    mixture = load_mixture(data, source, target, both_directions=both, overlap_limit=1, **reading)
    validation = mixture.scored("validation")
    return Corpora({each: mixture.train[each] for each in known}, {each: validation[each] for each in known})


def check_lexicon(folder: Path, validation: dict[Direction, Dataset]) -> None:
    """Record its bias in the export's config, and say what it costs.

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
            found = [best.text for (best,) in translator.n_best(sources, 1, **direction._asdict())]
            scores.append(CHRF().corpus_score(found, [references]).score)
        message = f"{direction}: chrF is {scores[0]:.1f} with the lexicon and {scores[1]:.1f} without"
        logger.info("%s, on %s validation sentences.", message, len(pairs))
        if scores[1] - scores[0] > NOTABLE:
            logger.warning("The lexicon harms the translations. Learn it from the model's own corpus.")


def _bias(engine: CTranslate2Engine, texts: list[str]) -> float:
    """With fewer tokens to choose from, the model seems surer, which would hide doubtful lines."""
    sources = [
        x.ids for x in engine.encode(texts) if len(x) > 2 and engine.model.shortlist(x.ids) is not None
    ]
    found = [best for (best,) in engine.search(sources, beams=1, alpha=0, n_best=1)]
    exact = [float(x.sum()) for x in engine.log_probabilities(sources, [best.tokens for best in found])]
    gains = [(best.score - total) / len(best.tokens) for best, total in zip(found, exact, strict=True)]
    return max(0.0, round(median(gains), 4)) if gains else 0.0
