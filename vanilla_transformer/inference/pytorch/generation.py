"""The generation config that a trained model is saved with, and how our search applies one."""

import math
from typing import Any

import torch
import transformers
from torch import Tensor
from transformers import GenerationConfig, PreTrainedConfig

from ...data.directions import TAG
from ...tokenization_vanilla_transformer import VanillaTransformerTokenizer
from ..model_files import reading
from ..search_settings import IN_PYTORCH, banned_tokens, further_settings, most_tokens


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
        self.end, self.impossible, device = end, model.config.impossible_token_id, model.device
        self.banned = torch.tensor(banned_tokens(model), dtype=torch.long, device=device)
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

    def log_probabilities(self, logits: Tensor, tokens: Tensor) -> Tensor:
        """From the logits [batch, beams, vocabulary], which may be overwritten, and the tokens so far."""
        if self.impossible is not None:
            logits[..., self.impossible] = -math.inf
        if not self.processors:
            return torch.log_softmax(logits, -1, out=logits)
        scores = (logits if self.reads_logits else logits.log_softmax(-1)).flatten(0, 1)
        for processor in self.processors:
            scores = processor(tokens.flatten(0, 1), scores)
        return scores.view_as(logits).log_softmax(-1) if self.reads_logits else scores.view_as(logits)

    def without_banned(self, log_probs: Tensor, is_first: bool) -> Tensor:
        log_probs.index_fill_(-1, self.banned, -math.inf)
        if is_first:
            log_probs[..., self.end] = -math.inf  # saying nothing is no translation
        return torch.log_softmax(log_probs, -1, out=log_probs) if self.renormalises else log_probs
