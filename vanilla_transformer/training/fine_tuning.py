"""Starting from a trained model: its settings, and more tokens for any language that is new to it."""

import copy
import logging
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from typing import Any

import torch

from ..data.cache import scan
from ..data.directions import config_fields, directions_of
from ..data.growth import grow_vocabulary
from ..data.languages import matching
from ..data.mixture import Mixture
from ..data.tokens import default_vocab_size
from ..errors import UserError
from ..inference.engine import default_search
from ..inference.loading import unique_state
from ..modeling_vanilla_transformer import VanillaTransformerForConditionalGeneration as Model
from ..runtime.processes import ProcessGroup
from ..tokenization_vanilla_transformer import VanillaTransformerTokenizer
from .request import Request
from .settings import LONGEST, SHAPE, Settings
from .start import Start, Trained, config_of, needed_tags

logger = logging.getLogger(__name__)
RATE_SHARE = 0.4  # of the preset's learning rate
INITIAL_SCALES = ("embedding_factor", "logit_factor")
SAMPLED_PAIRS = 100_000  # of each direction, to learn new tokens from


def from_parent(
    settings: Settings, parent: Trained, mixture: Mixture, request: Request, group: ProcessGroup
) -> Start:
    """Fine-tuning keeps the model's shape. Its vocabulary grows only for a new language or a new tag."""
    model, old = parent
    directions = config_fields(mixture.directions, model.config)
    tags, languages = needed_tags(directions, mixture), new_languages(model, mixture)
    requested, size = dict(request.requested), request.requested.get("vocab_size")
    tokenizer = group.on_main(lambda: extend_tokenizer(old, mixture, tags, languages, size))
    extend_embeddings(model, old, tokenizer, settings.seed)
    if size and size >= len(old) and (languages or len(tokenizer) > len(old)):
        del requested["vocab_size"]  # it was the most to grow to
    settings = _settings_for(parent, settings, requested, request.from_model)
    model_class = request.model_class or type(model)
    new_ids = range(len(old), len(tokenizer))  # they may have been spare rows, which the parent suppressed
    suppressed = [token for token in model.generation_config.suppress_tokens or [] if token not in new_ids]
    config = config_of(model) | directions
    return Start(settings, tokenizer, model_class, config, unique_state(model), suppressed)


def _settings_for(
    parent: Trained, settings: Settings, requested: dict[str, Any], name: str | None
) -> Settings:
    """The parent fixes the shape. It and fine-tuning give other defaults, which `requested` overrides."""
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

    beams, length_penalty = default_search(model)
    # A preset's rates for biases and spelling were only measured from scratch, so they are not used here.
    defaults: dict[str, Any] = {"bias_rate": 1.0, "spelling_rate": 0.0}
    defaults["augment"] = settings.augment if model.config.placeholders else 0.0  # as the parent was trained
    defaults |= {"beams": beams, "length_penalty": length_penalty}
    defaults["learning_rate"] = settings.learning_rate and settings.learning_rate * RATE_SHARE
    if tokenizer.model_max_length <= LONGEST:  # a tokenizer that has no limit gives a huge number
        defaults["max_length"] = tokenizer.model_max_length
    chosen = {key: value for key, value in defaults.items() if key not in requested} | fixed
    max_length = min(chosen.get("max_length", settings.max_length), model.config.max_position_embeddings)
    return replace(settings, **chosen | {"max_length": max_length})


def new_languages(model: Model, mixture: Mixture) -> list[str]:
    """The mixture's languages that the model lacks. A model that names no languages is taken to lack none."""
    known = [language for direction in directions_of(model.config) for language in direction]
    wanted = dict.fromkeys(language for direction in mixture.directions for language in direction)
    return [language for language in wanted if all(known) and not matching(known, language)]


def extend_tokenizer(
    tokenizer: VanillaTransformerTokenizer,
    mixture: Mixture,
    tags: list[str],
    languages: list[str],
    size: int | None,
) -> VanillaTransformerTokenizer:
    """A copy that has `tags`, and new tokens for `languages`, up to `size` tokens in all."""
    grown = copy.deepcopy(tokenizer)
    if missing := [tag for tag in tags if tokenizer.backend_tokenizer.token_to_id(tag) is None]:
        grown.add_tokens(missing)
    pairs = max(map(len, mixture.train.values()))
    most = size - len(grown) if size else default_vocab_size(pairs) // 2
    if languages and most > 0:
        known = [x for direction in mixture.directions for x in direction if x not in languages]
        grown = grow_vocabulary(grown, _texts(mixture, languages), most, _texts(mixture, known))
        logger.info(f"For {', '.join(languages)}, the {len(tokenizer):,} tokens grow to {len(grown):,}.")
    return grown


@torch.no_grad()
def extend_embeddings(
    model: Model, old: VanillaTransformerTokenizer, new: VanillaTransformerTokenizer, seed: int
) -> None:
    """A new token starts as the mean of the tokens that it used to be cut into. An added one is drawn."""
    if len(new) == len(old):
        return
    model.resize_token_embeddings(max(len(new), model.config.vocab_size), mean_resizing=False)
    stacks = model.get_encoder().embed_tokens, model.get_decoder().embed_tokens
    tables = dict.fromkeys(module.weight for module in (*stacks, model.get_output_embeddings()))
    bias = model.get_output_embeddings().bias
    added, random = new.get_added_vocab(), torch.Generator().manual_seed(seed)
    for table in [*tables, *([] if bias is None else [bias])]:
        mean, deviation = table[: len(old)].mean(0), table[: len(old)].std(0)
        for index in range(len(old), len(new)):
            token = new.backend_tokenizer.id_to_token(index)
            if token not in added:
                parts = [part.id for part in old.backend_tokenizer.model.tokenize(token)]
                table[index] = table[parts].mean(0)
            elif table is bias:
                table[index] = bias[: len(old)].min()
            else:
                table[index] = mean + deviation * torch.randn(len(mean), generator=random)


def _texts(mixture: Mixture, languages: list[str]) -> Iterator[str]:
    for direction in mixture.forward:
        pairs = mixture.train[direction]
        for pair in islice(scan(pairs), 0, None, len(pairs) // SAMPLED_PAIRS + 1):
            yield from (text for text, language in zip(pair, direction, strict=True) if language in languages)
