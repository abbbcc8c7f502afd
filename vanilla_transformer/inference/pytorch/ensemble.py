"""Several models as one: the next token's probability is the mean of theirs."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ...data.directions import directions_of, tagged_targets
from ...errors import UserError
from ..engine import Ids, segment_limit
from .decoders import CachedDecoder, Decoder, PlainDecoder, Rows
from .engine import TorchEngine


def check_members(names: Sequence[object], models: Sequence[Any], tokenizers: Sequence[Any]) -> None:
    """Refuse models for which a token's id, or a source, would not mean the same."""

    def facts(config: Any, tokenizer: Any) -> dict[str, Any]:
        ends = config.decoder_start_token_id, config.eos_token_id
        return {
            "directions": (sorted(directions_of(config)), sorted(tagged_targets(config))),
            "vocabularies": (tokenizer.kind, tokenizer.get_vocab(), config.vocab_size, ends),
            "limits on a text's length": segment_limit(config),
        }

    first, *others = (facts(model.config, x) for model, x in zip(models, tokenizers, strict=True))
    for name, other in zip(names[1:], others, strict=True):
        if unlike := [what for what in first if first[what] != other[what]]:
            raise UserError(f"{names[0]} and {name} cannot be combined: they have different {unlike[0]}.")


@dataclass(frozen=True)
class EnsembleEngine(TorchEngine):
    """`model` is the first member. It gives the search's settings, and the states that a memory compares."""

    others: Sequence[Any] = ()

    @cached_property
    def members(self) -> list[TorchEngine]:
        first = TorchEngine(self.model, self.tokenizer, self.batch_size, self.extra_length, self.int8)
        return [first, *(replace(first, model=model) for model in self.others)]

    @cached_property
    def is_stock(self) -> bool:
        return all(member.is_stock for member in self.members)

    @cached_property
    def network(self) -> Any:
        return EnsembleNetwork(self.members)

    def log_probabilities(self, sources: Ids, targets: Ids) -> list[np.ndarray]:
        each = [member.log_probabilities(sources, targets) for member in self.members]
        return [np.logaddexp.reduce(theirs) - math.log(len(each)) for theirs in zip(*each, strict=True)]

    def attention(self, sources: Ids, targets: Ids) -> list[np.ndarray]:
        each = [member.attention(sources, targets) for member in self.members]
        return [np.mean(theirs, axis=0) for theirs in zip(*each, strict=True)]


class EnsembleNetwork:
    """What the search takes in a `Network`'s place. Each member is run in the fastest way that it allows."""

    def __init__(self, members: list[TorchEngine]) -> None:
        self.members, networks = members, [member.network for member in members]  # before threads use them
        self.is_int8 = all(network and network.is_int8 for network in networks)

    def start(self, _: Any, sources: Ids) -> Decoder:
        def start_one(member: TorchEngine) -> Decoder:
            if member.network:
                return member.network.start(member.model, sources)
            return (CachedDecoder if member.is_stock else PlainDecoder)(member.model, sources, True)

        impossible = [member.config.impossible_token_id for member in self.members]
        return EnsembleDecoder([*map(start_one, self.members)], impossible)


class EnsembleDecoder:
    def __init__(self, decoders: list[Decoder], impossible_tokens: list[int | None]) -> None:
        self.decoders, self.impossible_tokens = decoders, impossible_tokens

    def step(self, tokens: np.ndarray, parents: np.ndarray) -> None:
        for decoder in self.decoders:
            decoder.step(tokens, parents)
        self.states = self.decoders[0].states

    def logits(self, rows: Rows) -> Tensor:
        """The logarithm of the summed probabilities. The search's softmax makes that their mean."""
        total: Any = None
        for decoder, impossible in zip(self.decoders, self.impossible_tokens, strict=True):
            logits = decoder.logits(rows).float()
            if impossible is not None:
                logits[:, impossible] = -math.inf
            total = logits.softmax(-1) if total is None else total.add_(logits.softmax(-1))
        return total.clamp_(min=torch.finfo(total.dtype).tiny).log_()
