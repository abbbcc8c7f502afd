"""Translate one sentence, then record the model reading it and writing that translation."""

import logging
import math
from copy import copy
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..changes import changes
from ..data.directions import asked_target, choose_direction, model_input, without_own_tag
from ..errors import UserError
from ..inference.engine import decode, default_search, length_penalty, segment_limit
from ..inference.exported_model import ExportedModel
from ..inference.model_files import needs_pytorch
from ..inference.pytorch.decoders import CachedDecoder, PlainDecoder
from ..inference.pytorch.engine import TorchEngine
from ..inference.pytorch.search import search_with
from ..inference.translator import listed
from .recording import compare_residuals, copy_sharing_weights, record
from .trace import Candidate, Trace

logger = logging.getLogger(__name__)
MAX_TOKENS = 64  # the longest source, with its end token, that fits a readable page
MAX_BEAMS = 16
DROPPED = 3  # how many of each step's losing candidates are recorded
Translator = Any  # the class is in `app/`, which the core does not import


def explain(
    translator: Translator,
    text: str,
    *,
    source: str | None = None,
    target: str | None = None,
    beams: int | None = None,
) -> Trace:
    """Trace `text` through the bare model, as one sentence. `beams` defaults to what `translate` uses."""
    if isinstance(translator.model, ExportedModel):
        raise needs_pytorch(translator.model.folder, "explain")
    translator, tokenizer = copy(translator), translator.tokenizer
    translator.model = model = copy_sharing_weights(translator.model)
    config, (usual_beams, alpha) = model.config, default_search(model)
    beams = usual_beams if beams is None else beams
    if not 1 <= beams <= MAX_BEAMS:
        raise UserError(f"explain shows from 1 to {MAX_BEAMS} beams, but `beams` is {beams}.")
    target = target or asked_target(config, [text])
    direction = choose_direction(config, source, target)
    text = without_own_tag(config, tokenizer.get_vocab(), text, direction)
    ids = _encode(translator, model_input(config, text, direction))
    steps: list[list[Candidate]] = []

    def observe(tokens: np.ndarray, totals: np.ndarray, log_probs: Tensor) -> None:
        def likeliest(k: int) -> dict[tuple[int, ...], float]:
            sums = (torch.from_numpy(totals)[:, None] + log_probs.cpu()).flatten()
            values, places = (x.tolist() for x in sums.topk(min(k, len(sums))))
            found = zip(values, (divmod(x, log_probs.shape[1]) for x in places), strict=True)
            return {(*tokens[row].tolist(), new): p for p, (row, new) in found if math.isfinite(p)}

        kept, penalty = likeliest(beams), length_penalty(len(steps) + 1, alpha)
        weighed = kept | likeliest(beams + DROPPED)
        steps.append(
            [
                Candidate([*path], decode(tokenizer.backend_tokenizer, [*path]), p, p / penalty, path in kept)
                for path, p in weighed.items()
            ]
        )

    changed = changes(model)
    ((best,),) = search_with(
        PlainDecoder if changed else CachedDecoder,
        model,
        [ids],
        beams,
        alpha,
        extra_length=translator.extra_length,
        observe=observe,
        most_tokens=TorchEngine(model, tokenizer, 1).most_tokens,
    )
    tensors = record(model, ids, best.tokens)
    if missing := _unrecorded(tensors, config):
        raise UserError(
            f"explain follows the paper's steps, and cannot find {missing} in this model, which changes "
            f"{', '.join(changed)}. model(..., output_attentions=True) still gives its attention weights."
        )
    tensors |= compare_residuals(model, ids, tensors)
    if best.tokens[-1] != config.eos_token_id:
        logger.warning("The translation was stopped at its length limit.")
    if changed:
        names = ", ".join(changed)
        logger.warning("The numbers are this model's, but the page's equations lack its %s.", names)
    (usual,) = translator.translate_with_confidence([text], source=source, target=target, beams=beams)
    bare = decode(tokenizer.backend_tokenizer, best.tokens)
    return Trace(text, bare, usual.translation, tensors, steps, beams, alpha, config, tokenizer, changed)


def _unrecorded(tensors: dict[str, Tensor], config: Any) -> str | None:
    """The first step of the page that the model did not take, or that the recorder could not see."""
    for side, depth in {"encoder": config.encoder_layers, "decoder": config.decoder_layers}.items():
        attentions = ["self_attention"] + (["cross_attention"] if side == "decoder" else [])
        if f"{side}.positions" not in tensors:
            return f"the sum of the {side}'s embeddings and positions"
        for layer in range(depth):
            for part in [*attentions, "feed_forward"]:
                names = ["hidden"] if part == "feed_forward" else ["q", "k", "v", "scores", "weights"]
                names += ["mask"] if (side, part) == ("decoder", "self_attention") else []
                for name in [*names, "output", "sum", "norm"]:
                    if f"{side}.{layer}.{part}.{name}" not in tensors:
                        return f"{side}.{layer}.{part}.{name}"
    return None


def _encode(translator: Translator, text: str) -> list[int]:
    if not text.strip():
        raise UserError("There is nothing to explain: the text is blank.")
    (ids,) = translator.tokenizer(listed([text]), verbose=False).input_ids
    limit = min(MAX_TOKENS, segment_limit(translator.model.config))
    if len(ids) > limit:
        raise UserError(
            f"The text has {len(ids):,} tokens, and explain shows at most {limit}: give one shorter sentence."
        )
    return ids
