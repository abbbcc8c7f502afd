"""The parts of the Transformer, in the order and symbols of Vaswani et al. 2017, section 3.

Shapes are in brackets. `length` counts the positions that ask, `keys` those that are looked at.
"""

import math
from contextvars import ContextVar
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from transformers.cache_utils import EncoderDecoderCache
from transformers.modeling_layers import GradientCheckpointingLayer
from transformers.modeling_utils import ALL_ATTENTION_FUNCTIONS

from .configuration_vanilla_transformer import VanillaTransformerConfig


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
    """Equation 1: softmax(QKᵀ / √d_k + mask) V. This is the "eager" attention of Transformers' interface.

    A mask either is added to the scores, or is boolean and true where a query may look.
    """
    scores = q @ k.mT * scaling  # [batch, heads, length, keys]
    scores = scores.to(torch.promote_types(scores.dtype, torch.float32))  # half precision would overflow
    if mask is not None:
        if mask.dtype == torch.bool:
            mask = torch.where(mask, 0.0, torch.finfo(torch.float32).min)
        scores = scores + mask
    weights = scores.softmax(dim=-1).to(v.dtype)
    return (weights @ v).transpose(1, 2), weights  # [batch, length, heads, d_v], and the weights


class MultiHeadAttention(nn.Module):
    """Section 3.2.2: Concat(head₁, …, headₕ) Wᴼ, where headᵢ = Attention(xWᵢQ, xWᵢK, xWᵢV)."""

    def __init__(self, config: VanillaTransformerConfig, layer_idx: int = 0, is_causal: bool = False) -> None:
        super().__init__()
        assert config.d_k and config.d_v
        self.config, self.layer_idx, self.is_causal = config, layer_idx, is_causal
        self.heads, self.scaling = config.num_heads, 1 / math.sqrt(config.d_k)
        self.w_q = nn.Linear(config.d_model, self.heads * config.d_k, bias=False)
        self.w_k = nn.Linear(config.d_model, self.heads * config.d_k, bias=False)
        self.w_v = nn.Linear(config.d_model, self.heads * config.d_v, bias=False)
        self.w_o = nn.Linear(self.heads * config.d_v, config.d_model, bias=False)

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
        implementation = "eager" if need_weights else self.config._attn_implementation
        attention = ALL_ATTENTION_FUNCTIONS.get_interface(implementation, scaled_dot_product_attention)
        heads, weights = attention(self, q, k, v, mask, scaling=self.scaling)
        return self.w_o(heads.flatten(2)), weights

    def split_heads(self, x: Tensor) -> Tensor:
        return x.unflatten(-1, (self.heads, -1)).transpose(1, 2)  # [batch, heads, length, d_k or d_v]

    def keys_and_values(
        self, x: Tensor, memory: Tensor | None, cache: EncoderDecoderCache | None
    ) -> tuple[Tensor, Tensor]:
        """K and V. While decoding, the target's grow by a step at a time and the source's are made once."""
        if cache is not None and memory is not None and cache.is_updated.get(self.layer_idx):
            stored: Any = cache.cross_attention_cache.layers[self.layer_idx]
            return stored.keys, stored.values
        looked_at = x if memory is None else memory
        k, v = self.split_heads(self.w_k(looked_at)), self.split_heads(self.w_v(looked_at))
        if cache is None:
            return k, v
        if memory is None:
            return cache.self_attention_cache.update(k, v, self.layer_idx)
        cache.is_updated[self.layer_idx] = True
        return cache.cross_attention_cache.update(k, v, self.layer_idx)


class FeedForward(nn.Module):
    """Equation 2: max(0, xW₁ + b₁)W₂ + b₂."""

    def __init__(self, config: VanillaTransformerConfig) -> None:
        super().__init__()
        self.w_1 = nn.Linear(config.d_model, config.d_ff)
        self.w_2 = nn.Linear(config.d_ff, config.d_model)

    def forward(self, x: Tensor) -> Tensor:
        return self.w_2(self.w_1(x).relu())


class PositionalEncoding(nn.Module):
    """Sections 3.4, 3.5 and 5.4: Dropout(embedding · √d_model + PE)."""

    def __init__(self, config: VanillaTransformerConfig) -> None:
        super().__init__()
        self.scale = math.sqrt(config.d_model)
        self.table = (
            nn.Embedding(config.max_position_embeddings, config.d_model)
            if config.position_encoding == "learned"
            else Sinusoids(config.d_model)
        )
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


class Dropout(nn.Dropout):
    """`nn.Dropout` with a cheaper mask on CPU, where PyTorch's costs as much as the layer it follows.

    Each unit gets 16 raw random bits. Their seed is drawn from PyTorch's generator, so masks follow
    `torch.manual_seed`, resume with its state, and repeat under activation checkpointing. Threads that train
    side by side each set a `generator` of their own.
    """

    generator: ContextVar[torch.Generator | None] = ContextVar("generator", default=None)

    def forward(self, x: Tensor) -> Tensor:
        if not (self.training and 0 < self.p <= 0.999):
            return super().forward(x)
        if not x.is_cpu or x.dtype != torch.float32 or torch.compiler.is_compiling():
            return super().forward(x)
        seed = int(torch.randint(2**62, (), generator=self.generator.get()))
        bits = np.random.SFC64(seed).random_raw(x.numel() // 4 + 1)
        draws = torch.from_numpy(bits.view(np.int16)[: x.numel()]).view(x.shape)
        dropped = round(self.p * 2**16)
        return x * draws.float().ge_(dropped - 2**15).mul_(2**16 / (2**16 - dropped))
