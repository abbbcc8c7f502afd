"""Matrix products, by the fastest kernel that the processor has.

On x86 that is oneDNN's, which can be twice as fast as `F.linear`. PyTorch reaches it through operators that
are not public. So each is tried once on a small case, and where it is missing or wrong, `F.linear` runs.
"""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode

Product = Callable[[Tensor], Tensor]  # x Wᵀ + b, for x of [rows, inputs]

SMALL = 2**19  # multiplications; fewer take less time than oneDNN needs to start
MOST_ROWS = 512  # in one call of oneDNN


def product(weight: Tensor, bias: Tensor | None, dtype: torch.dtype) -> Product:
    """A product in `dtype`, for weights that stay as they are. The result has the input's type."""
    weight, bias = weight.to(dtype), None if bias is None else bias.to(dtype)
    if not has_onednn(weight.device, dtype):
        return partial(F.linear, weight=weight, bias=bias)
    packed = torch.ops.mkldnn._reorder_linear_weight(weight, MOST_ROWS)
    fast = in_few_shapes(lambda x: _onednn(x, packed, bias))
    if dtype == torch.bfloat16:
        return lambda x: fast(x.to(dtype)).to(x.dtype)
    if weight.numel() > SMALL:
        return fast
    return lambda x: F.linear(x, weight, bias) if x.shape[0] * weight.numel() <= SMALL else fast(x)


class FastLinear(TorchFunctionMode):
    """In its `with` block, and in that thread only, a large `F.linear` in float32 runs in oneDNN."""

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if function is F.linear and len(args) == 3 and not (types or torch.is_autocast_enabled("cpu")):
            x, weight, bias = args
            is_plain = x.dtype == weight.dtype == torch.float32 and weight.ndim == 2
            is_large = x.numel() * weight.shape[0] > 8 * SMALL
            if is_plain and is_large and not torch.is_grad_enabled() and has_onednn(x.device, x.dtype):
                y = in_few_shapes(lambda rows: _onednn(rows, weight, bias))(x.reshape(-1, x.shape[-1]))
                return y.view(*x.shape[:-1], -1)
        return function(*args, **kwargs or {})


def in_few_shapes(multiply: Product) -> Product:
    """oneDNN compiles a kernel for each number of rows, and keeps it at 0.6 MB. So round that number up."""

    def rounded(x: Tensor) -> Tensor:
        if (rows := x.shape[0]) > MOST_ROWS:
            return torch.cat([*map(rounded, x.split(MOST_ROWS))])
        spare = -rows % (1 if rows < 4 else 4 if rows < 16 else 8 if rows < 64 else 16 if rows < 256 else 64)
        return multiply(F.pad(x, (0, 0, 0, spare)))[:rows] if spare else multiply(x)

    return rounded


def has_onednn(device: torch.device, dtype: torch.dtype) -> bool:
    return device.type == "cpu" and bool(torch.backends.mkldnn.enabled) and _onednn_works(dtype)


@cache
def _onednn_works(dtype: torch.dtype) -> bool:
    def is_right() -> bool:
        if dtype != torch.float32 and not (dtype == torch.bfloat16 and torch.cpu._is_avx512_bf16_supported()):
            return False
        weight = torch.arange(6, dtype=dtype).view(2, 3)
        packed = torch.ops.mkldnn._reorder_linear_weight(weight, MOST_ROWS)
        return _onednn(weight, packed, weight[0, 1:]).tolist() == [[6, 16], [15, 52]]

    return torch.backends.cpu.get_cpu_capability().startswith("AVX") and passes(is_right)


def passes(check: Callable[[], bool]) -> bool:
    """The result of trying an operator. One that is missing, or takes other arguments, fails."""
    try:
        return check()
    except (AttributeError, RuntimeError, TypeError):
        return False


def _onednn(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    return torch.ops.mkldnn._linear_pointwise.default(x, weight, bias, "none", [], "")
