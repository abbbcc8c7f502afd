"""Structured first weights, which start attention on neighbouring tokens and on copying.

Random heads look everywhere alike, and the embeddings drown the positions that are added to them. So the
embeddings leave their first dimensions to the fastest sinusoids, some heads start by looking at a neighbour,
and cross-attention starts by passing on what it sees, as in mimetic initialisation (Trockman and Kolter
2023). The architecture is unchanged. Training keeps those dimensions zero, and may overwrite all the rest.
"""

import logging
import math
from typing import Any

import torch
from torch import Tensor, nn

from ..changes import has_digest
from ..data.tokens import Pair
from ..layers import MultiHeadAttention
from ..modeling_vanilla_transformer import VanillaTransformerForConditionalGeneration as Model
from .settings import Settings

logger = logging.getLogger(__name__)
# The attention score at the position that a head aims at. Word order differs, so the diagonal's is low.
NEIGHBOUR_SCORE, DIAGONAL_SCORE = 8.8, 2.0
COPY_GAIN = 0.7  # of each of cross-attention's value and output matrices
STOCK_INIT = "47a8fb91"  # the digest of `_init_weights`, by which an edit of it is noticed


def position_dims(d_model: int) -> int:
    """How many of the first dimensions are left to positions: those with wavelengths of 6 to 20 tokens."""
    return d_model // 16 * 2


def is_structured(model: Model) -> bool:
    """Whether a trained model's embeddings leave those dimensions to positions."""
    dims = position_dims(model.config.d_model)
    return dims > 0 and not model.get_input_embeddings().get_parameter("weight")[:, :dims].any()


@torch.no_grad()
def initialise(model: Model, settings: Settings) -> None:
    """Change a new model's random weights, as the settings ask."""
    embeddings = model.get_input_embeddings().get_parameter("weight")
    embeddings.mul_(settings.embedding_factor)
    if settings.initializer != "structured":
        return
    embeddings[:, : position_dims(model.config.d_model)] = 0
    random = torch.Generator().manual_seed(settings.seed)  # so that a variant with more weights gets the same
    for layer in model.get_encoder().layers:
        _aim(layer.self_attention, [-1, 1], NEIGHBOUR_SCORE)
    for layer in model.get_decoder().layers:
        _aim(layer.self_attention, [-1], NEIGHBOUR_SCORE)
        _aim(layer.cross_attention, [0], DIAGONAL_SCORE)
        # The output matrix undoes the value matrix. The embeddings are shared, so that copies tokens.
        values = nn.init.orthogonal_(layer.cross_attention.w_v.weight, COPY_GAIN, random)
        layer.cross_attention.w_o.weight.copy_(values.T)


def _aim(attention: MultiHeadAttention, offsets: list[int], score: float) -> None:
    """Make a head for each offset look that many positions away. At least half of the heads stay random.

    As section 3.5 notes, the encoding of position p + k is a rotation of that of p. A head's keys are the
    sinusoids in the first dimensions, and its queries the same ones rotated by its offset.
    """
    queries, keys = (
        x.weight.unflatten(0, (attention.config.num_heads, -1)) for x in (attention.w_q, attention.w_k)
    )
    heads, d_k, d_model = queries.shape
    frequencies = position_dims(d_model) // 2
    used = min(frequencies, d_k // 2)  # a narrow head takes fewer, evenly spread
    for query, key, offset in zip(queries, keys, offsets[: heads // 2], strict=False):
        query[: 2 * used] = key[: 2 * used] = 0
        for number in range(used):
            two_i, gain = 2 * (number * frequencies // used), (score / used * math.sqrt(d_k)) ** 0.5
            block = slice(2 * number, 2 * number + 2), slice(two_i, two_i + 2)
            query[block] = gain * _rotation(offset / 10000 ** (two_i / d_model))
            key[block] = gain * _rotation(0)


def _rotation(angle: float) -> Tensor:
    """The matrix that takes (sin x, cos x) to (sin(x + angle), cos(x + angle))."""
    sin, cos = math.sin(angle), math.cos(angle)
    return torch.tensor([[cos, sin], [-sin, cos]])


def why_not_structured(model: Model, stock: Model) -> str | None:
    """Why a model cannot be structured, if it cannot. It and `stock` must be new, and from the same seed."""
    config, weights, usual = model.config, model.state_dict(), stock.state_dict()
    assert config.d_k and config.d_v
    keys, values = config.num_heads * config.d_k, config.num_heads * config.d_v
    shapes = {"w_q": keys, "w_k": keys, "w_v": values}
    layers = {"encoder": config.encoder_layers, "decoder": config.decoder_layers}
    if any(len(getattr(getattr(model.model, x), "layers", ())) != count for x, count in layers.items()):
        return "its layers are not stock"
    places = [f"model.{x}.layers.{i}.self_attention" for x, count in layers.items() for i in range(count)]
    places += [f"model.decoder.layers.{i}.cross_attention" for i in range(config.decoder_layers)]
    wanted = {f"{at}.{name}.weight": (rows, config.d_model) for at in places for name, rows in shapes.items()}
    wanted |= {f"{at}.w_o.weight": (config.d_model, values) for at in places}
    wanted |= {f"model.{x}.embed_tokens.weight": (config.vocab_size, config.d_model) for x in layers}
    if any(name not in weights or weights[name].shape != shape for name, shape in wanted.items()):
        return "its attention or its embeddings have other shapes"
    if not has_digest(Model._init_weights, STOCK_INIT) or not all(weights[x].equal(usual[x]) for x in wanted):
        return "its attention or its embeddings have first weights of their own"
    if not all(map(_adds_sinusoids, (model.get_encoder(), model.get_decoder()))):
        return "it does not add sinusoids to its embeddings"
    return None


@torch.no_grad()
def _adds_sinusoids(stack: Any) -> bool:
    """Whether one token, at positions 0 and 1, differs in its first dimensions as the sinusoids do."""
    first, second = stack.eval().embed(torch.zeros(1, 2, dtype=torch.long), None, None)[0, :, :2]
    return torch.allclose(second - first, torch.tensor([math.sin(1), math.cos(1) - 1]), atol=1e-3)


@torch.no_grad()
def scale_logits(model: Model, factor: float, pair: Pair) -> None:
    """Small first embeddings give small logits. Multiply the gain of the decoder's last norm to make up.

    A changed model may end in any norm, so the gain is found by trying each vector of weights on `pair`.
    """
    if factor == 1:
        return
    source, labels = (torch.tensor([ids.tolist()], device=model.device) for ids in pair)

    def logits() -> Tensor:
        model.eval()
        output = model(input_ids=source, attention_mask=torch.ones_like(source), labels=labels)
        model.train()
        return output.logits

    wanted = factor * logits()
    for weight in reversed([weight for weight in model.parameters() if weight.ndim < 2]):
        before = weight.clone()
        weight.mul_(factor)
        if (logits() - wanted).norm() <= 1e-3 * wanted.norm():
            return
        weight.copy_(before)
    logger.warning(
        f"No gain in {type(model).__name__} scales its logits, so `logit_factor` does nothing. "
        "Set it to 1 in any run that you compare with this one."
    )
