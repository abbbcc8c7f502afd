"""Making a trained model ready for new languages: more tokens, each with an embedding to start from."""

import copy
import logging
from collections.abc import Iterator
from itertools import islice

import torch

from ...data.cache import scan
from ...data.directions import (
    directions_of,
)
from ...data.growth import grow_vocabulary
from ...data.languages import matching
from ...data.mixture import Mixture
from ...data.tokens import default_vocab_size
from ...modeling_vanilla_transformer import VanillaTransformerForConditionalGeneration as Model
from ...tokenization_vanilla_transformer import VanillaTransformerTokenizer

logger = logging.getLogger(__name__)
SAMPLED_PAIRS = 100_000  # of each direction, to learn new tokens from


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
def with_new_embeddings(
    model: Model, old: VanillaTransformerTokenizer, new: VanillaTransformerTokenizer, seed: int
) -> Model:
    """A new token starts as the mean of the tokens that it used to be cut into. An added one is drawn."""
    if len(new) == len(old):
        return model
    model = copy.deepcopy(model).cpu()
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
    return model


def _texts(mixture: Mixture, languages: list[str]) -> Iterator[str]:
    for direction in mixture.forward:
        pairs = mixture.train[direction]
        for pair in islice(scan(pairs), 0, None, len(pairs) // SAMPLED_PAIRS + 1):
            yield from (text for text, language in zip(pair, direction, strict=True) if language in languages)
