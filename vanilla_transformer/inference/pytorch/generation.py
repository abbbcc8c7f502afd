"""The generation config that a model is saved with, and what our search makes of it.

Each setting is obeyed, or refused by name.
"""

import math
from collections.abc import Callable, Collection
from contextlib import suppress
from functools import cache
from numbers import Integral, Real
from typing import Any

import numpy as np
import torch
import transformers
from torch import Tensor
from transformers import GenerationConfig, PreTrainedConfig

from ...data.directions import TAG
from ...errors import UserError
from ...runtime.devices import to_device
from ...tokenization_vanilla_transformer import VanillaTransformerTokenizer
from ..model_files import reading

# Each engine and each export obeys these.
EVERYWHERE = (
    *("num_beams", "length_penalty", "suppress_tokens", "max_length", "max_new_tokens"),
    *("forced_eos_token_id", "renormalize_logits"),
)
# PyTorch's search obeys these, through Transformers' own logits processors.
IN_PYTORCH = (
    *("sequence_bias", "repetition_penalty", "no_repeat_ngram_size", "bad_words_ids", "min_length"),
    *("min_new_tokens", "forced_bos_token_id", "begin_suppress_tokens"),
)
# These say how `generate()` computes, when its search gives up, or what it returns beside the best tokens.
ONLY_FOR_GENERATE = (
    *("early_stopping", "num_return_sequences", "return_dict_in_generate", "remove_invalid_values"),
    *("output_attentions", "output_hidden_states", "output_scores", "output_logits"),
    *("use_cache", "cache_implementation", "cache_config", "max_cache_len"),
    *("prefill_chunk_size", "low_memory"),
    *("compile_config", "disable_compile", "pad_token_id", "bos_token_id", "transformers_version"),
)
# `generate()` too ignores these, without `do_sample` or an assistant.
DORMANT = (
    *("temperature", "top_k", "top_p", "min_p", "top_h", "typical_p", "epsilon_cutoff", "eta_cutoff"),
    *("num_assistant_tokens", "num_assistant_tokens_schedule", "assistant_confidence_threshold"),
    *("assistant_lookbehind", "target_lookbehind"),
)
WHOLE_NUMBERS = (
    *("num_beams", "max_length", "max_new_tokens"),
    *("min_length", "min_new_tokens", "no_repeat_ngram_size"),
)
OFF_AT_ONE = ("repetition_penalty", "encoder_repetition_penalty", "guidance_scale", "num_beam_groups")
SHORTEST = {"min_length": 2, "min_new_tokens": 1}  # our search never gives an empty translation


def check_values(search: GenerationConfig, vocab_size: int) -> None:
    """Refuse a setting that we obey, if its value is of the wrong type or is no token."""

    def are_ids(value: Any) -> bool:
        return isinstance(value, list | tuple) and all(x in range(vocab_size) for x in value)

    rules: list[tuple[tuple[str, ...], str, Callable[[Any], bool]]] = [
        (WHOLE_NUMBERS, "a whole number", lambda x: isinstance(x, Integral)),
        (("length_penalty", "repetition_penalty"), "a number", lambda x: isinstance(x, Real)),
        (("forced_bos_token_id",), "an id in the vocabulary", lambda x: are_ids([x])),
        (("suppress_tokens", "begin_suppress_tokens"), "ids in the vocabulary", are_ids),
        (("bad_words_ids",), "ids in the vocabulary", lambda x: all(map(are_ids, x))),
        (
            ("sequence_bias",),
            "ids in the vocabulary, with biases",
            lambda x: all(are_ids(y if isinstance(x, dict) else y[0]) for y in x),
        ),
    ]
    for names, wanted, is_valid in rules:
        for name in names:
            with suppress(TypeError, LookupError):
                if (value := getattr(search, name)) is None or is_valid(value):
                    continue
            raise UserError(f"In generation_config.json, {name} must be {wanted}, not {value!r:.40}.")


def banned_tokens(model: Any) -> list[int]:
    """The tokens that are never written. As in `generate()`, the end token is no bad word."""
    search, config = model.generation_config, model.config
    words = {word[0] for word in search.bad_words_ids or [] if len(word) == 1} - {config.eos_token_id}
    return sorted({*(search.suppress_tokens or []), *words, config.impossible_token_id} - {None})


def most_tokens(model: Any, trained_length: int) -> int | None:
    """The generation config's limit on a translation, if it has one.

    `generate()` needs some `max_length`, so models are saved with the longest that they were trained on. That
    says nothing of what their authors want, and our search has a limit of its own for each sentence.
    """
    search, limit = model.generation_config, None
    if search.max_new_tokens:
        limit = search.max_new_tokens
    elif search.max_length and search.max_length < trained_length:
        limit = search.max_length - 1  # it counts the start token
    return limit and max(1, limit - (search.forced_eos_token_id is not None))


def further_settings(model: Any, obeyed: Collection[str], who: str) -> dict[str, Any]:
    """The settings that change a translation, beyond those that are obeyed `EVERYWHERE`.

    One that is not among `obeyed` is refused, and so is any that a later Transformers adds.
    """
    search, config, found = model.generation_config, model.config, {}
    check_values(search, config.vocab_size)
    for name in _fields():
        value = getattr(search, name, None)
        if value is not None and not _changes_nothing(name, value, config):
            found[name] = value
    if refused := [f"{name}={value!r:.40}" for name, value in found.items() if name not in obeyed]:
        raise UserError(
            f"{who} cannot obey {', '.join(refused)} in the model's generation config. Remove that from "
            "generation_config.json, or use the model's generate()."
        )
    return found


@cache
def _fields() -> list[str]:
    """Of `GenerationConfig`. Any other attribute is the user's own, and `generate()` ignores it too."""
    return list(vars(GenerationConfig()))


def _changes_nothing(name: str, value: Any, config: Any) -> bool:
    if name in ("eos_token_id", "forced_eos_token_id"):
        return value in (config.eos_token_id, [config.eos_token_id])
    if name == "decoder_start_token_id":
        return value == config.decoder_start_token_id
    if name == "bad_words_ids":
        return all(len(word) == 1 for word in value)  # those are among `banned_tokens`
    if name == "begin_suppress_tokens":
        return set(value) <= {config.eos_token_id}
    if name in SHORTEST:
        return value <= SHORTEST[name]
    if name.startswith("_") or name in (*EVERYWHERE, *ONLY_FOR_GENERATE, *DORMANT):
        return True
    return value == 1 if name in OFF_AT_ONE else not value and name != "forced_bos_token_id"


def generation_config(
    config: PreTrainedConfig,
    tokenizer: VanillaTransformerTokenizer,
    beams: int,
    alpha: float,
    max_length: int,
    inherited: dict[str, Any] | None = None,
) -> GenerationConfig:
    """`inherited` holds the settings that a fine-tuned model keeps from its parent: see `inheritance`."""
    inherited = dict(inherited or {})
    tags = sorted(index for token, index in tokenizer.get_vocab().items() if TAG.fullmatch(token))
    special = [tokenizer.pad_token_id, tokenizer.unk_token_id, tokenizer.bos_token_id]
    banned = {*special, *tags, *inherited.pop("suppress_tokens", ())} - {None}
    search = GenerationConfig(
        num_beams=beams,
        length_penalty=alpha if beams > 1 else None,
        # Above 1, `generate()`'s own penalty would keep it looking for ever longer translations.
        early_stopping=True if beams > 1 and alpha > 1 else None,
        min_length=2,  # the start token and one more, so that no translation is empty
        max_length=max_length,
        suppress_tokens=sorted(banned),
        pad_token_id=config.pad_token_id,
        bos_token_id=config.bos_token_id,
        eos_token_id=config.eos_token_id,
        decoder_start_token_id=config.decoder_start_token_id,
    )
    search.update(**inherited)
    return search


def inheritance(model: Any, trained_length: int) -> dict[str, Any]:
    """The settings that a fine-tuned model keeps, besides its beams and its length penalty."""
    settings = further_settings(model, IN_PYTORCH, "Fine-tuning") | {"suppress_tokens": banned_tokens(model)}
    if limit := most_tokens(model, trained_length):
        settings["max_new_tokens"] = limit
    if model.generation_config.renormalize_logits:
        settings["renormalize_logits"] = True
    return settings


class TokenRules:
    """What a generation config does to the next token's log-probabilities, in `generate()`'s order."""

    def __init__(self, model: Any, is_greedy: bool) -> None:
        settings, end = further_settings(model, IN_PYTORCH, "Translator"), model.config.eos_token_id
        device, impossible = model.device, {model.config.impossible_token_id} - {None}
        # The end token is banned only at the first step: saying nothing is no translation.
        listed = [np.array(ids, int) for ids in ([*banned_tokens(model), end], [*impossible])]
        self.banned, self.impossible = to_device(listed, device)
        self.renormalises = bool(model.generation_config.renormalize_logits)
        self.reads_logits = is_greedy  # a repetition penalty is a factor, so it matters what it multiplies
        first = 2 if "forced_bos_token_id" in settings else 1  # the first place that is free
        makers = {
            "sequence_bias": transformers.SequenceBiasLogitsProcessor,
            "repetition_penalty": lambda x: transformers.RepetitionPenaltyLogitsProcessor(float(x)),
            "no_repeat_ngram_size": transformers.NoRepeatNGramLogitsProcessor,
            "bad_words_ids": lambda x: transformers.NoBadWordsLogitsProcessor(x, end),
            "min_length": lambda x: transformers.MinLengthLogitsProcessor(x, end, device),
            "min_new_tokens": lambda x: transformers.MinLengthLogitsProcessor(x + 1, end, device),
            "forced_bos_token_id": transformers.ForcedBOSTokenLogitsProcessor,
            "begin_suppress_tokens": lambda x: transformers.SuppressTokensAtBeginLogitsProcessor(
                x, first, device
            ),
        }
        if model.generation_config.min_new_tokens is not None:
            settings.pop("min_length", None)
        self.processors = []
        for name in filter(settings.__contains__, IN_PYTORCH):
            with reading("the model's generation config", name):
                self.processors.append(makers[name](settings[name]))

    def log_probabilities(self, logits: Tensor, tokens: np.ndarray) -> Tensor:
        """From the logits [rows, vocabulary], which may be overwritten, and the tokens so far."""
        logits = logits.to(torch.promote_types(logits.dtype, torch.float32))
        logits.index_fill_(-1, self.impossible, -math.inf)
        if not self.processors:
            return torch.log_softmax(logits, -1, out=logits)
        scores = logits if self.reads_logits else logits.log_softmax(-1)
        (written,) = to_device([tokens], logits.device)
        for processor in self.processors:
            scores = processor(written, scores)
        return scores.log_softmax(-1) if self.reads_logits else scores

    def ruled_out(self, is_first: bool) -> tuple[Tensor, Tensor]:
        """The tokens that are banned, and those of them that the softmax leaves out of its sum."""
        banned = self.banned if is_first else self.banned[:-1]
        return banned, banned if self.renormalises else self.impossible

    def without_banned(self, log_probs: Tensor, is_first: bool) -> Tensor:
        log_probs.index_fill_(-1, self.ruled_out(is_first)[0], -math.inf)
        return torch.log_softmax(log_probs, -1, out=log_probs) if self.renormalises else log_probs
