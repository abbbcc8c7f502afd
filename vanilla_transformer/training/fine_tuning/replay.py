"""Training pairs that a model makes, to keep up its other directions or to back-translate."""

import logging
import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from itertools import islice
from typing import Any

from datasets import Dataset

from ...data.cache import scan
from ...data.directions import (
    Direction,
    choose_directions,
    model_input,
)
from ...data.mixture import Mixture
from ...inference.engine import decode
from ...inference.translator import BareTranslator
from ...runtime.processes import ProcessGroup
from ..loop.validation import greedy_search
from ..settings import Settings
from ..start import Replay, Trained

logger = logging.getLogger(__name__)
MOST_REPLAYED = 20_000  # pairs


def replay_pairs(
    parent: Trained, mixture: Mixture, config: dict[str, Any], settings: Settings, group: ProcessGroup
) -> Replay:
    """Pairs for the parent's directions that the corpus lacks, which the model would otherwise forget.

    They are the corpus's pairs reversed, or else the parent's translations of one side of the corpus.
    """
    directions = [Direction(*pair) for pair in config["directions"] or []]  # the trained ones come first
    trained = dict(zip(directions, mixture.train.values(), strict=False))
    others = directions[len(mixture.train) :]
    if not others:
        return []
    sides = {language: (pairs, side) for d, pairs in trained.items() for side, language in enumerate(d)}
    sides[""] = sides[directions[0].source]  # for a direction that takes any source
    possible = [d for d in others if d.source in sides or (d.target in sides and d.reverse in others)]
    total = min(MOST_REPLAYED, math.ceil(settings.replay * sum(map(len, trained.values()))))
    possible = possible[:total]
    forgotten = [direction for direction in others if direction not in possible]
    if forgotten and settings.replay and group.is_main:
        listed = ", ".join(map(str, forgotten[:3])) + (" and others" if forgotten[3:] else "")
        logger.warning("The run has no pairs for %s, which the model will get worse at.", listed)

    def sample(pairs: Dataset) -> list[tuple[str, str]]:
        return list(islice(scan(pairs), 0, None, math.ceil(len(pairs) * len(possible) / total)))

    @cache
    def pairs_of(direction: Direction) -> list[tuple[str, str]]:
        if direction.reverse in trained:
            return [(target, source) for source, target in sample(trained[direction.reverse])]
        if direction.source not in sides:
            return [(target, source) for source, target in pairs_of(direction.reverse)]
        pairs, side = sides[direction.source]
        texts = [pair[side] for pair in sample(pairs)]
        return list(zip(texts, machine_translate(translator, texts, direction, group), strict=True))

    with on_device(parent, group) as translator:
        return [(*direction, pairs_of(direction)) for direction in possible]


def machine_translate(
    translator: BareTranslator, texts: list[str], direction: Direction, group: ProcessGroup
) -> list[str]:
    """Translations to train on, by greedy search. One that is too long or that never ends is left empty."""
    model, tokenizer = translator.model, translator.tokenizer
    direction = choose_directions(model.config, *direction)[0]
    longest = min(tokenizer.model_max_length, model.config.max_position_embeddings)

    def translate(these: Sequence[str]) -> list[str]:
        sources = [tokenizer.encode(model_input(model.config, x, direction), verbose=False) for x in these]
        fitting = [i for i, source in enumerate(sources) if len(source) <= longest]
        translations = [""] * len(these)
        found = greedy_search(model, tokenizer, [sources[i] for i in fitting])
        for i, tokens in zip(fitting, found, strict=True):
            if tokens[-1] == model.config.eos_token_id:
                translations[i] = decode(tokenizer.backend_tokenizer, tokens)
        return translations

    return group.share_out(translate, texts)


@contextmanager
def on_device(parent: Trained, group: ProcessGroup) -> Iterator[BareTranslator]:
    model, tokenizer = parent
    before = model.device
    yield BareTranslator(model.to(group.device), tokenizer)
    model.to(before)
