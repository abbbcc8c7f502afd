"""What a parent decides about a run: its start, its default settings, and the scores to beat."""

import logging
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from ...data.directions import (
    Direction,
    choose_direction,
    config_fields,
    directions_of,
)
from ...data.mixture import Mixture
from ...errors import UserError
from ...inference.engine import default_search
from ...inference.loading import unique_state
from ...inference.pytorch.generation import inheritance
from ...modeling_vanilla_transformer import VanillaTransformerForConditionalGeneration as Model
from ...runtime.console import few_warnings
from ...runtime.processes import ProcessGroup
from ..folder import RunFolder
from ..initialisation import is_structured
from ..prepared import PreparedData
from ..request import Request
from ..selection import Scorer, Scores, combined
from ..settings import LENGTHS, LONGEST, SHAPE, Settings
from ..start import Start, Trained, config_of, needed_tags
from .replay import on_device, replay_pairs
from .vocabulary import extend_tokenizer, new_languages, with_new_embeddings

logger = logging.getLogger(__name__)
RATE_SHARE, NARROW = 0.4, 128  # of the preset's learning rate. Above that `d_model`, it falls in proportion.
# A new subject's settings at each of these sizes of corpus. Between two sizes they change by degrees.
PAIRS = (20, 2_000, 20_000)
ANCHOR = (10, 10, 2)
RATE = (
    0.106,
    0.334,
    1,
)  # as a share. In a run of few updates, the anchor has little time to undo a large step.
EPOCHS, MOST_EPOCHS, SMALL_BATCH = 5, 20, 1024
REPLAY = 0.1
INITIAL_SCALES = ("embedding_factor", "logit_factor")


def from_parent(
    settings: Settings, parent: Trained, mixture: Mixture, request: Request, group: ProcessGroup
) -> Start:
    """Fine-tuning keeps the model's shape. Its vocabulary grows only for a new language or a new tag."""
    model, old = parent
    directions, languages = config_fields(mixture.directions, model.config), new_languages(model, mixture)
    requested, size = dict(request.requested), request.requested.get("vocab_size")
    tokenizer = group.on_main(
        lambda: extend_tokenizer(old, mixture, needed_tags(directions), languages, size)
    )
    model = with_new_embeddings(model, old, tokenizer, settings.seed)
    if size and size >= len(old) and (languages or len(tokenizer) > len(old)):
        # `vocab_size` only limited the vocabulary's growth, so it is not compared with the parent's.
        del requested["vocab_size"]

    model_class = request.model_class or type(model)
    is_parent = model_class is type(model) and _shared_directions(model, mixture) == mixture.directions
    defaults = _defaults((model, old), settings)
    if is_parent and _adapts(model, mixture, request, group):
        defaults |= _defaults_for_adapting(settings, defaults["learning_rate"], mixture, requested)
    fixed = _fixed_settings((model, old), requested, request.from_model)
    settings = replace(settings, **{k: v for k, v in defaults.items() if k not in requested} | fixed)
    settings = replace(settings, max_length=min(settings.max_length, model.config.max_position_embeddings))

    if settings.anchor and not is_parent:
        raise UserError("`anchor` needs a parent of the same class that has every direction that is trained.")

    new_ids = range(len(old), len(tokenizer))  # they may have been spare rows, which the parent suppressed
    search = inheritance(model, min(old.model_max_length, model.config.max_position_embeddings))
    search["suppress_tokens"] = [token for token in search["suppress_tokens"] if token not in new_ids]
    config = config_of(model) | directions
    replay = replay_pairs(parent, mixture, directions, settings, group)
    return Start(settings, tokenizer, model_class, config, unique_state(model), search, replay, is_parent)


def _fixed_settings(parent: Trained, requested: dict[str, Any], name: str | None) -> dict[str, Any]:
    """Those that a trained model decides."""
    model, tokenizer = parent
    fixed: dict[str, Any] = {key: getattr(model.config, key) for key in (*SHAPE, "vocab_size")}
    fixed["tokenizer"] = tokenizer.kind
    for key, value in fixed.items():
        if requested.get(key) not in (None, value):
            raise UserError(f"`{key}` cannot be changed with `from_model`: {name} has {value}.")
    for key in INITIAL_SCALES:
        if requested.get(key, 1) != 1:  # no error, so that a run's settings can be reused
            logger.warning("The %s does nothing to a trained model.", key.replace("_", " "))
        fixed[key] = 1.0
    # Structured keeps the dimensions that the parent left to positions zero. Random lets them fill.
    fixed["initializer"] = requested.get("initializer", "structured") if is_structured(model) else "random"
    return fixed


def _defaults(parent: Trained, settings: Settings) -> dict[str, Any]:
    """Where fine-tuning differs from the preset."""
    model, tokenizer = parent
    beams, length_penalty = default_search(model)
    # A preset's decay of biases and its spelling were only measured from scratch, so are not used here.
    defaults: dict[str, Any] = {"bias_decay": 0.0, "spelling_rate": 0.0, "replay": REPLAY}
    defaults["augment"] = settings.augment if model.config.placeholders else 0.0  # as the parent was trained
    share = RATE_SHARE * min(1, NARROW / model.config.d_model)
    defaults |= {"beams": beams, "length_penalty": length_penalty}
    defaults["learning_rate"] = settings.learning_rate and settings.learning_rate * share
    if tokenizer.model_max_length <= LONGEST:  # a tokenizer that has no limit gives a huge number
        defaults["max_length"] = tokenizer.model_max_length
    return defaults


def _adapts(model: Model, mixture: Mixture, request: Request, group: ProcessGroup) -> bool:
    """Whether the corpus is a new subject for the model. It is not if the model's own run trained on it."""

    def same_corpus(folder: str) -> bool:
        with suppress(UserError):
            record = RunFolder(Path(folder)).earlier_record()
            return record is not None and record.data.fingerprint == mixture.fingerprint
        return False

    if not (name := request.from_model) or not directions_of(model.config)[0].target:
        return False
    return not group.on_main(lambda: same_corpus(name))


def _defaults_for_adapting(
    settings: Settings, rate: float | None, mixture: Mixture, requested: dict[str, Any]
) -> dict[str, Any]:
    """A short run, which is anchored to the parent."""
    pairs = max(map(len, mixture.train.values()))

    def by_size(values: Sequence[float]) -> float:
        return float(np.exp(np.interp(np.log(pairs), np.log(PAIRS), np.log(values))))

    defaults: dict[str, Any] = {"anchor": round(by_size(ANCHOR), 2), "weight_decay": 0.0}
    defaults["learning_rate"] = rate and float(f"{rate * by_size(RATE):.2g}")
    small = min(settings.batch_tokens, SMALL_BATCH)
    defaults["batch_tokens"] = round(by_size((small, small, settings.batch_tokens)))
    if not requested.keys() & set(LENGTHS):
        epochs = np.clip(EPOCHS * (PAIRS[1] / pairs) ** 0.5, EPOCHS, MOST_EPOCHS)
        defaults |= {"steps": None, "epochs": round(float(epochs), 1)}
    return defaults


def _shared_directions(model: Model, mixture: Mixture) -> list[Direction]:
    """The mixture's directions that the model has. One that names no languages is taken to have the first."""
    if not directions_of(model.config)[0].target:
        return mixture.directions[:1]
    shared = []
    for direction in mixture.directions:
        with suppress(UserError):
            choose_direction(model.config, *direction)
            shared.append(direction)
    return shared


def score_parent(
    parent: Trained, data: PreparedData, settings: Settings, group: ProcessGroup
) -> dict[str, Scores]:
    """Its scores on each split, in the run's directions that it has, with the run's search settings."""
    if not (directions := _shared_directions(parent[0], data.mixture)):
        return {}
    found, search = {}, {"beams": settings.beams, "length_penalty": settings.length_penalty}
    with on_device(parent, group) as translator, few_warnings():
        for name, split in data.scored.items():
            scorer = Scorer(translator, {d: split[d] for d in directions}, group)
            each = scorer.by_direction(scorer.translate({}, **search))
            found[name] = combined(each) if len(split) > 1 else each[directions[0]]
    logger.info(f"The parent's validation BLEU is {found['validation']['bleu']:.2f}.")
    return found
