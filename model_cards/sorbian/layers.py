"""The parts of the Transformer, in the order and symbols of Vaswani et al. 2017, section 3.

Shapes are in brackets. `length` counts the positions that ask, `keys` those that are looked at.
Edit anything here: training, search and `explain` run what you write.
"""

import math
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from transformers.cache_utils import EncoderDecoderCache
from transformers.modeling_layers import GradientCheckpointingLayer

from .attention import additive, attend, cached_keys_and_values
from .configuration_vanilla_transformer import VanillaTransformerConfig
from .dropout import Dropout


class EncoderLayer(GradientCheckpointingLayer):
    """Section 3.1: self-attention, then a feed-forward network."""

    def __init__(self, config: VanillaTransformerConfig) -> None:
        super().__init__()
        self.self_attention = MultiHeadAttention(config)
        self.self_attention_norm = AddAndNorm(config)
        self.feed_forward = FeedForward(config)
        self.feed_forward_norm = AddAndNorm(config)

    def forward(self, x: Tensor, mask: Tensor | None, **kwargs: Any) -> Tensor:
        x = self.self_attention_norm(x, self.self_attention(x, None, mask, **kwargs)[0])
        return self.feed_forward_norm(x, self.feed_forward(x))


class DecoderLayer(GradientCheckpointingLayer):
    """Section 3.1: masked self-attention, attention over the encoder's output, a feed-forward network."""

    def __init__(self, config: VanillaTransformerConfig, layer_idx: int) -> None:
        super().__init__()
        self.self_attention = MultiHeadAttention(config, layer_idx, is_causal=True)
        self.self_attention_norm = AddAndNorm(config)
        self.cross_attention = MultiHeadAttention(config, layer_idx)
        self.cross_attention_norm = AddAndNorm(config)
        self.feed_forward = FeedForward(config)
        self.feed_forward_norm = AddAndNorm(config)

    def forward(
        self, x: Tensor, memory: Tensor, mask: Tensor | None, memory_mask: Tensor | None, **kwargs: Any
    ) -> Tensor:
        x = self.self_attention_norm(x, self.self_attention(x, None, mask, **kwargs)[0])
        x = self.cross_attention_norm(x, self.cross_attention(x, memory, memory_mask, **kwargs)[0])
        return self.feed_forward_norm(x, self.feed_forward(x))


class AddAndNorm(nn.Module):
    """Sections 3.1 and 5.4: LayerNorm(x + Dropout(Sublayer(x)))."""

    def __init__(self, config: VanillaTransformerConfig) -> None:
        super().__init__()
        self.dropout = Dropout(config.dropout)
        self.norm = nn.LayerNorm(config.d_model, eps=config.layer_norm_eps)

    def forward(self, x: Tensor, sublayer_output: Tensor) -> Tensor:
        return self.norm(x + self.dropout(sublayer_output))


def scaled_dot_product_attention(
    module: nn.Module, q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None, scaling: float, **kwargs: Any
) -> tuple[Tensor, Tensor]:
    """Equation 1: softmax(QKᵀ / √d_k + mask) V.

    It runs, on every path, with `attn_implementation="eager"`, when attention weights are asked for, and as
    soon as you edit or replace it. Otherwise PyTorch's fused kernel computes the same thing.
    """
    scores = q @ k.mT * scaling  # [batch, heads, length, keys]
    scores = scores.to(torch.promote_types(scores.dtype, torch.float32))  # half precision would overflow
    if mask is not None:
        scores = scores + additive(mask)
    weights = scores.softmax(dim=-1).to(v.dtype)
    return (weights @ v).transpose(1, 2), weights  # [batch, length, heads, d_v], and the weights


class MultiHeadAttention(nn.Module):
    """Section 3.2.2: Concat(head₁, …, headₕ) Wᴼ, where headᵢ = Attention(xWᵢQ, xWᵢK, xWᵢV)."""

    def __init__(self, config: VanillaTransformerConfig, layer_idx: int = 0, is_causal: bool = False) -> None:
        super().__init__()
        assert config.d_k and config.d_v
        self.config, self.layer_idx, self.is_causal = config, layer_idx, is_causal
        self.heads, self.scaling = config.num_heads, 1 / math.sqrt(config.d_k)
        bias = config.attention_bias  # the paper has none
        self.w_q = nn.Linear(config.d_model, self.heads * config.d_k, bias=bias)
        self.w_k = nn.Linear(config.d_model, self.heads * config.d_k, bias=bias)
        self.w_v = nn.Linear(config.d_model, self.heads * config.d_v, bias=bias)
        self.w_o = nn.Linear(self.heads * config.d_v, config.d_model, bias=bias)

    def forward(
        self,
        x: Tensor,  # [batch, length, d_model]
        memory: Tensor | None,  # [batch, keys, d_model], or None for self-attention
        mask: Tensor | None,  # [batch, 1, length, keys]
        cache: EncoderDecoderCache | None = None,
        need_weights: bool = False,
    ) -> tuple[Tensor, Tensor | None]:
        q = self.split_heads(self.w_q(x))
        k, v = self.keys_and_values(x, memory, cache)
        heads, weights = attend(scaled_dot_product_attention, self, q, k, v, mask, need_weights)
        return self.w_o(heads.flatten(2)), weights

    def split_heads(self, x: Tensor) -> Tensor:
        return x.unflatten(-1, (self.heads, -1)).transpose(1, 2)  # [batch, heads, length, d_k or d_v]

    def keys_and_values(
        self, x: Tensor, memory: Tensor | None, cache: EncoderDecoderCache | None
    ) -> tuple[Tensor, Tensor]:
        looked_at = x if memory is None else memory

        def project() -> tuple[Tensor, Tensor]:
            return self.split_heads(self.w_k(looked_at)), self.split_heads(self.w_v(looked_at))

        if cache is None:
            return project()
        return cached_keys_and_values(project, cache, self.layer_idx, of_source=memory is not None)


class FeedForward(nn.Module):
    """Equation 2: max(0, xW₁ + b₁)W₂ + b₂."""

    def __init__(self, config: VanillaTransformerConfig) -> None:
        super().__init__()
        self.w_1 = nn.Linear(config.d_model, config.d_ff)
        self.w_2 = nn.Linear(config.d_ff, config.d_model)
        self.is_swish = config.activation == "swish"  # not in the paper, but in OPUS-MT's models

    def forward(self, x: Tensor) -> Tensor:
        return self.w_2(self.activation(self.w_1(x)))

    def activation(self, x: Tensor) -> Tensor:
        return F.silu(x) if self.is_swish else x.relu()


class PositionalEncoding(nn.Module):
    """Sections 3.4, 3.5 and 5.4: Dropout(embedding · √d_model + PE)."""

    def __init__(self, config: VanillaTransformerConfig) -> None:
        super().__init__()
        self.scale = math.sqrt(config.d_model)
        is_learned = config.position_encoding == "learned"
        rows, d_model = config.max_position_embeddings, config.d_model
        self.table = nn.Embedding(rows, d_model) if is_learned else Sinusoids(d_model)
        self.dropout = Dropout(config.dropout)

    def forward(self, embeddings: Tensor, positions: Tensor) -> Tensor:
        return self.dropout(embeddings * self.scale + self.table(positions).to(embeddings.dtype))


class Sinusoids(nn.Module):
    """PE[p, 2i] = sin(p / 10000^(2i / d_model)), and PE[p, 2i + 1] is the cosine of the same angle."""

    def __init__(self, d_model: int) -> None:
        super().__init__()
        self.d_model = d_model

    def forward(self, positions: Tensor) -> Tensor:
        dtype = torch.float32 if positions.device.type == "mps" else torch.float64  # Apple GPUs lack float64
        two_i = torch.arange(0, self.d_model, 2, dtype=dtype, device=positions.device)
        angles = positions[..., None] / 10000 ** (two_i / self.d_model)
        return torch.stack([angles.sin(), angles.cos()], dim=-1).flatten(-2)  # [..., d_model]
