"""Matrix products, by the fastest kernel that the processor has.

On x86 that is oneDNN's, which can be twice as fast as `F.linear`. PyTorch reaches it through operators that
are not public. So each is tried once on a small case, and where it is missing or wrong, `F.linear` runs.
"""

from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode

Product = Callable[[Tensor], Tensor]  # x Wᵀ + b, for x of [rows, inputs]

SMALL = 2**19  # multiplications; fewer take less time than oneDNN needs to start
MOST_ROWS = 512  # in one call of oneDNN, while translating
ROWS = 64  # in training, rows are padded to a multiple of this: see `in_few_shapes`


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


def joined(linears: Sequence[Any], dtype: torch.dtype) -> tuple[Tensor, Tensor | None]:
    """The weight and the bias of one product that does the work of all the `linears`."""
    weight = torch.cat([x.weight for x in linears]) if linears[1:] else linears[0].weight
    if all(x.bias is None for x in linears):  # as in the paper's attention
        return weight.to(dtype), None
    biases = [weight.new_zeros(len(x.weight)) if x.bias is None else x.bias for x in linears]
    return weight.to(dtype), (torch.cat(biases) if biases[1:] else biases[0]).to(dtype)


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`F.linear` for x of [rows, inputs], in the weight's type, with its gradients."""
    is_fast = weight.dtype == torch.float32 and is_eager() and len(x) * weight.numel() > 8 * SMALL
    function = _Linear.apply if is_fast and _gains_unpacked(x.device) else F.linear
    return function(x.to(weight.dtype), weight, bias)


def _gains_unpacked(device: torch.device) -> bool:
    """Whether oneDNN is faster in float32 on weights that keep changing. With only AVX2, it is slower."""
    return has_onednn(device, torch.float32) and torch.backends.cpu.get_cpu_capability() == "AVX512"


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        ctx.save_for_backward(x, weight)
        # With gaps between the weight's rows, oneDNN would be 600 times slower.
        return _onednn(x, weight if weight.T.is_contiguous() else weight.contiguous(), bias)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        (x, weight), (of_x, of_weight, of_bias) = ctx.saved_tensors, ctx.needs_input_grad
        return (
            linear(grad, weight.T) if of_x else None,
            weight_gradient(grad, x) if of_weight else None,
            grad.sum(0) if of_bias else None,
        )


def weight_gradient(grad: Tensor, x: Tensor) -> Tensor:
    """gradᵀ x. In float32, oneDNN copies the left factor, so that should be the narrower one."""
    is_wide = x.dtype == torch.float32 and grad.shape[1] > 4 * x.shape[1] and _gains_unpacked(x.device)
    return linear(x.T, grad.T).T if is_wide else linear(grad.T, x.T)


class FastLinear(TorchFunctionMode):
    """In its `with` block, and in that thread only, `F.linear` on a CPU takes the fastest kernel for `dtype`.

    All else stays in float32. `torch.autocast` would also run attention and dropout in bfloat16, where they
    are ten times slower.
    """

    def __init__(self, dtype: torch.dtype = torch.float32) -> None:
        self.dtype = dtype
        keep_freed_memory()

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if function is F.linear and len(args) == 3 and not types and is_eager():
            x, weight, bias = args
            is_plain = x.is_cpu and x.dtype == weight.dtype == torch.float32 and weight.ndim == 2
            # A block in float32 gives way to one around it, which may have another type.
            is_needed = x.numel() * len(weight) > 8 * SMALL and not torch._C._len_torch_function_stack()
            if is_plain and (self.dtype != x.dtype or (is_needed and _gains_unpacked(x.device))):
                rows, bias = x.reshape(-1, x.shape[-1]), None if bias is None else bias.to(self.dtype)
                multiply = partial(linear, weight=weight.to(self.dtype), bias=bias)
                y = (
                    multiply(padded_rows(rows))[: len(rows)]
                    if torch.is_grad_enabled()
                    else in_few_shapes(multiply)(rows)
                )
                return y.float().view(*x.shape[:-1], -1)
        return function(*args, **kwargs or {})


@cache
def keep_freed_memory() -> None:
    """After freeing a large block, glibc keeps smaller ones for reuse. That saves a tenth of an update."""
    torch.empty(31 * 2**20, dtype=torch.uint8)  # "dynamic mmap threshold" in `man mallopt`


def is_eager() -> bool:
    """Whether operations run as they are written: nothing compiles, casts, maps, counts or repeats them."""
    return not (torch.compiler.is_compiling() or torch.is_autocast_enabled("cpu")) and passes(
        lambda: (
            not (
                torch._C._are_functorch_transforms_active()
                or torch._C._len_torch_dispatch_stack()
                or torch._C._autograd._top_saved_tensors_default_hooks(True)
            )
        )
    )


def padded_rows(x: Tensor) -> Tensor:
    return F.pad(x, (0, 0, 0, -len(x) % ROWS)) if x.is_cpu and len(x) % ROWS else x


def fused_attention(
    q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None, scaling: float, causal: bool = False
) -> Tensor:
    """From [batch, heads, length, width] to [batch · length, heads · width]."""
    if q.device.type == "mps":  # Apple's kernel misreads permuted tensors: see `attend`
        q, k, v = q.contiguous(), k.contiguous(), v.contiguous()
    heads = F.scaled_dot_product_attention(q, k, v, mask, is_causal=causal, scale=scaling)
    return heads.transpose(1, 2).flatten(2).flatten(0, 1)


def in_few_shapes(multiply: Product) -> Product:
    """oneDNN compiles a kernel for each number of rows, and keeps it at 0.6 MB. So round that number up."""

    def rounded(x: Tensor) -> Tensor:
        if (rows := x.shape[0]) > MOST_ROWS:
            return torch.cat([*map(rounded, x.split(MOST_ROWS))])
        spare = -rows % (1 if rows < 4 else 4 if rows < 16 else 8 if rows < 64 else 16 if rows < 256 else 64)
        return multiply(F.pad(x, (0, 0, 0, spare)))[:rows] if spare else multiply(x)

    return rounded


def has_fast_bfloat16() -> bool:
    return bool(torch.cpu.get_capabilities().get("avx512_bf16"))


def has_onednn(device: torch.device, dtype: torch.dtype) -> bool:
    return device.type == "cpu" and bool(torch.backends.mkldnn.enabled) and _onednn_works(dtype)


@cache
def _onednn_works(dtype: torch.dtype) -> bool:
    def is_right() -> bool:
        if dtype != torch.float32 and not (dtype == torch.bfloat16 and has_fast_bfloat16()):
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
