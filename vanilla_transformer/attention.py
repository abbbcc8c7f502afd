"""What runs around the attention equation: the choice of kernel, masks, and the cache of keys and values."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F
from torch.nn.attention.flex_attention import BlockMask, create_mask
from transformers.cache_utils import EncoderDecoderCache
from transformers.integrations.sdpa_attention import sdpa_attention_forward
from transformers.modeling_utils import ALL_ATTENTION_FUNCTIONS

from .saving import is_stock_equation


def attend(
    equation: Callable, module: Any, q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None, need_weights: bool
) -> tuple[Tensor, Tensor | None]:
    """Run `equation`, or the kernel that the config's `attn_implementation` puts in its place.

    The fused kernels (sdpa, flash and flex) compute the stock equation and give no weights. So they are not
    used if the equation was edited or replaced, or if the caller needs the weights.
    """
    name = module.config._attn_implementation or "eager"
    is_flash = "flash" in name
    is_fused = is_flash or name in ("sdpa", "flex_attention")
    if is_fused and (need_weights or not is_stock_equation(equation)):
        name, mask = "eager", dense(mask, module.is_causal, q, k)
    elif is_flash and mask is not None and not module.is_causal and q.shape[2] == k.shape[2]:
        # Transformers would drop the queries where the keys are padding, which is wrong in cross-attention.
        name, mask = "sdpa", dense(mask, False, q, k)
    if name == "eager":
        if mask is None and module.is_causal and q.shape[2] > 1:  # Transformers omits a plain causal mask
            mask = torch.ones(1, 1, q.shape[2], k.shape[2], dtype=torch.bool, device=q.device).tril()
        return equation(module, q, k, v, None if mask is None else additive(mask), scaling=module.scaling)
    if q.device.type == "mps":  # Apple's kernel misreads permuted tensors in PyTorch 2.11 (its issue 181133)
        q, k, v = q.contiguous(), k.contiguous(), v.contiguous()
    kernel = ALL_ATTENTION_FUNCTIONS[name]
    if kernel is sdpa_attention_forward:  # call PyTorch directly: the wrapper adds a tenth to a short search
        causal = q.shape[2] > 1 and mask is None and module.is_causal  # in this order, a bool when compiled
        heads = F.scaled_dot_product_attention(q, k, v, mask, is_causal=causal, scale=module.scaling)
        return heads.transpose(1, 2), None
    return kernel(module, q, k, v, mask, scaling=module.scaling)


def dense(mask: Any, is_causal: bool, q: Tensor, k: Tensor) -> Tensor | None:
    """The mask that Transformers made for flash or flex attention, as [batch, 1, length, keys]."""
    length, keys = q.shape[2], k.shape[2]
    if isinstance(mask, BlockMask):
        return create_mask(mask.mask_mod, len(q), 1, length, keys, q.device)
    if mask is None or mask.ndim == 4:
        return mask
    written = mask.shape[1]  # flash attention's is [batch, keys], without a static cache's unused keys
    allowed = F.pad(mask.bool(), (0, keys - written))[:, None, None, :].expand(-1, 1, length, keys)
    return allowed.tril(written - length) if is_causal else allowed


def additive(mask: Tensor) -> Tensor:
    """A mask to add to the scores. A boolean one is true where a query may look."""
    return torch.where(mask, 0.0, torch.finfo(torch.float32).min) if mask.dtype == torch.bool else mask


def cached_keys_and_values(
    project: Callable[[], tuple[Tensor, Tensor]], cache: EncoderDecoderCache, layer: int, of_source: bool
) -> tuple[Tensor, Tensor]:
    """While decoding, the target's keys and values grow by a step at a time. The source's are made once."""
    if not of_source:
        return cache.self_attention_cache.update(*project(), layer)
    if cache.is_updated.get(layer):
        stored: Any = cache.cross_attention_cache.layers[layer]
        return stored.keys, stored.values
    cache.is_updated[layer] = True
    return cache.cross_attention_cache.update(*project(), layer)
