"""Mixed precision on a CPU: matrix products in bfloat16, and all else in float32.

`torch.autocast` would also run attention and dropout in bfloat16, where they are ten times slower.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode

ROWS = 64  # A kernel is compiled for each new shape, so rows are padded to a multiple of this.


class Bfloat16Products(TorchFunctionMode):
    """In this thread, every linear layer multiplies in bfloat16."""

    def __torch_function__(self, function: Callable, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if function is F.linear and not kwargs:
            x, weight, *bias = args
            if x.dtype == weight.dtype == torch.float32 and weight.ndim == 2:
                product = Product.apply(x, weight)
                return product + bias[0] if bias and bias[0] is not None else product
        return function(*args, **(kwargs or {}))


class Product(torch.autograd.Function):
    """x Wᵀ"""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor) -> Tensor:
        rows, matrix = padded_rows(x), weight.bfloat16()
        ctx.save_for_backward(rows, matrix)
        return _unpadded(rows @ matrix.T, like=x)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor]:
        (rows, matrix), grad_rows = ctx.saved_tensors, padded_rows(grad)
        return _unpadded(grad_rows @ matrix, like=grad), (grad_rows.T @ rows).float()


def padded_rows(x: Tensor, dtype: torch.dtype = torch.bfloat16) -> Tensor:
    """From [..., width] to [rows, width], with rows of zeros at the end."""
    count = x.shape[:-1].numel()
    rows = x.new_empty(-(-count // ROWS) * ROWS, x.shape[-1], dtype=dtype)
    rows[:count].view(x.shape).copy_(x)
    rows[count:].zero_()
    return rows


def _unpadded(rows: Tensor, like: Tensor) -> Tensor:
    return rows[: like.shape[:-1].numel()].view(*like.shape[:-1], rows.shape[1]).float()
