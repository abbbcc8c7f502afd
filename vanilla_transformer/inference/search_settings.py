"""What our search makes of each setting in a generation config. It obeys it or refuses it, by name."""

from collections.abc import Callable, Collection
from contextlib import suppress
from functools import cache
from numbers import Integral, Real
from typing import Any

from transformers import GenerationConfig

from ..errors import UserError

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
