"""A model's translations as training data: for a student, for back-translation and for replay."""

import math
from collections.abc import Sequence

from ..data.directions import Direction, choose_directions
from ..inference.engine import ALPHA, segment_limit
from ..inference.translator import BareTranslator, Search
from ..runtime.processes import ProcessGroup
from .monitor import EXTRA_LENGTH


def usable_translations(search: Search, texts: Sequence[str], least_confidence: float = 0.0) -> list[str]:
    """A translation is left empty if its source is blank or too long, it never ends, or it is unsure."""
    engine, translations = search.engine, [""] * len(texts)
    sources = engine.encode(search.inputs(texts))
    longest = min(engine.trained_length, segment_limit(engine.config))
    fitting = [i for i, text in enumerate(texts) if text.strip() and len(sources[i]) <= longest]
    for i, (best,) in zip(fitting, search.search([sources[i] for i in fitting]), strict=True):
        confidence = math.exp(search.log_probability(best) / len(best.tokens))
        if not best.is_cut_off(engine.config.eos_token_id) and confidence >= least_confidence:
            translations[i] = engine.decode(best.tokens)
    return translations


def machine_translate(
    translator: BareTranslator, texts: list[str], direction: Direction, group: ProcessGroup
) -> list[str]:
    """By the cheapest search, which the processes share."""
    engine = BareTranslator(translator.model, translator.tokenizer, extra_length=EXTRA_LENGTH)._engine
    search = Search(engine, choose_directions(engine.config, *direction)[0], 1, ALPHA)
    return group.share_out(lambda these: usable_translations(search, these), texts)
