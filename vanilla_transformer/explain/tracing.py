"""Translate one sentence, then record the model reading it and writing that translation."""

import math

import torch
from torch import Tensor

from ..errors import UserError
from ..inference.search import beam_search, best_continuations, default_search, length_penalty
from ..inference.translator import Translator, segment_limit
from .recording import record, similarity, twin, without_residuals
from .trace import Candidate, Trace

MAX_TOKENS = 64  # of the source, with its end token; more do not fit a readable page
MAX_BEAMS = 16
DROPPED = 3  # how many of each step's losing candidates are recorded


def explain(translator: Translator, text: str, *, beams: int | None = None) -> Trace:
    """Trace `text`, taken as one sentence. `beams` defaults to what `translator.translate` would use."""
    model, tokenizer = twin(translator.model), translator.tokenizer
    usual_beams, alpha = default_search(model)
    beams = usual_beams if beams is None else beams
    if not 1 <= beams <= MAX_BEAMS:
        raise UserError(f"explain shows from 1 to {MAX_BEAMS} beams, not {beams}.")
    source = _encode(translator, text)
    steps: list[list[Candidate]] = []

    def decode(ids: list[int]) -> str:
        return " ".join(tokenizer.backend_tokenizer.decode(ids).split())

    def observe(tokens: Tensor, totals: Tensor, log_probs: Tensor) -> None:
        def likeliest(k: int) -> dict[tuple[int, ...], float]:
            found = zip(*(part[0].tolist() for part in best_continuations(totals, log_probs, k)), strict=True)
            return {(*tokens[0, beam].tolist(), new): p for p, beam, new in found if math.isfinite(p)}

        kept, penalty = likeliest(beams), length_penalty(len(steps) + 1, alpha)
        weighed = kept | likeliest(beams + DROPPED)
        steps.append(
            [Candidate([*ids], decode([*ids]), p, p / penalty, ids in kept) for ids, p in weighed.items()]
        )

    (found,) = beam_search(model, [source], beams, alpha, observe=observe)
    if not found:
        raise UserError("The model's scores are not finite numbers: its weights are damaged.")
    tensors = record(model, source, found[0].tokens)
    outputs = [tensors[f"encoder.{index}.feed_forward.norm"] for index in range(model.config.encoder_layers)]
    tensors["residual.with"] = torch.stack([tensors["encoder.input"], *outputs])
    tensors["residual.without"] = without_residuals(model, source)
    for case in ("with", "without"):
        tensors[f"similarity.{case}"] = similarity(tensors[f"residual.{case}"])
    return Trace(text, decode(found[0].tokens), tensors, steps, alpha, model.config, tokenizer)


def _encode(translator: Translator, text: str) -> list[int]:
    if not text.strip():
        raise UserError("There is nothing to explain: the text is blank.")
    try:
        text.encode()
    except UnicodeEncodeError:
        raise UserError("The text is not valid Unicode: check the terminal's encoding.") from None
    ids = translator.tokenizer(text, verbose=False).input_ids
    limit = min(MAX_TOKENS, segment_limit(translator.model.config))
    if len(ids) > limit:
        raise UserError(
            f"The text has {len(ids):,} tokens, and explain shows at most {limit}: give one shorter sentence."
        )
    return ids
