"""Matrix products in 8-bit integers, on x86 processors."""

import math
from functools import cache

import torch
from torch import Tensor
from torch.nn import functional as F

from ...runtime.products import MOST_ROWS, Product, has_onednn, in_few_shapes, passes
from .top_k import top_k

ROWS_AT_ONCE = 2048  # of the weights, while they are rounded
RESCORED = 8  # for each token that the search wants, so many are scored exactly
BITS = 1 / math.log(2)  # in a nat; the estimates are in bits, as exp2 is faster than exp
MOST_ERROR = 0.25  # of a logit in int8; a beam with more is scored wholly in float32


class Int8Product:
    """x Wᵀ + b. Each row of W and of x is rounded with its own scale, so no row of x affects another.

    W is a copy that `adjust` makes of the rows of `weight`, and its integers reach ±`largest`.
    """

    def __init__(
        self, weight: Tensor, bias: Tensor | None, largest: int, adjust: Product = torch.clone
    ) -> None:
        integers = torch.empty_like(weight, dtype=torch.int8)
        self.scales, self.sums = torch.empty(2, len(weight), dtype=torch.float32)
        for start in range(0, len(weight), ROWS_AT_ONCE):
            part = adjust(weight[(rows := slice(start, start + ROWS_AT_ONCE))].float())
            self.scales[rows] = scales = part.abs().amax(-1).clamp(min=1e-20) / largest
            integers[rows] = part.div_(scales[:, None]).round_()
            self.sums[rows] = part.sum(-1) * scales
        self.bias = torch.zeros_like(self.sums) if bias is None else bias.float()
        packed = torch.ops.onednn.qlinear_prepack(integers, [MOST_ROWS, weight.shape[1]])
        zeros = torch.zeros(len(weight), dtype=torch.long)
        multiply = torch.ops.onednn.qlinear_pointwise.default
        settings: tuple = (1.0, 0, packed, self.scales, zeros, None, 1.0, 0, torch.float32, "none", [], "")
        self.multiply = in_few_shapes(lambda x: multiply(x, *settings))

    def __call__(self, x: Tensor) -> Tensor:
        # Each row becomes bytes, followed by two floats: x = bytes · scale + least.
        rounded = torch.ops.quantized.embedding_bag_byte_prepack.default(x)
        integers, floats = rounded.split_with_sizes([x.shape[1], 8], 1)
        scale, least = floats.clone(memory_format=torch.contiguous_format).view(torch.float32).chunk(2, 1)
        y = self.multiply(integers)
        return torch.addcmul(self.bias, y, scale, out=y).addcmul_(least, self.sums)


def largest_integer(device: torch.device) -> int | None:
    """The largest weight that this device multiplies rightly, or None if it has no fast int8.

    Without VNNI, a processor adds two products in 16 bits, so the weights get only 7.
    """
    return _largest_integer() if has_onednn(device, torch.float32) else None


@cache
def _largest_integer() -> int | None:
    def is_right(largest: int) -> bool:
        x, weight = torch.arange(64.0, dtype=torch.float32).clamp(max=2)[None] - 1, torch.ones(16, 64)
        return torch.allclose(Int8Product(weight, None, largest)(x), x.sum(), atol=0.1)

    return next((largest for largest in (127, 63) if passes(lambda: is_right(largest))), None)  # noqa: B023


class Screen:
    """The output layer and its softmax. Every logit is estimated in int8, and the highest are made exact.

    The other estimates count only in the softmax's sum, where their errors largely cancel.
    """

    def __init__(self, weight: Tensor, bias: Tensor | None, largest: int) -> None:
        # Bits are wasted on what all the rows share, which does not affect the softmax, and on a state's huge
        # values, which meet small weights. So each column is standardised, by a sample of the rows.
        spread, centre = torch.std_mean(weight[::16].float(), 0)
        self.weight, self.centre, self.spread = weight, centre, (spread := spread.clamp(min=1e-12))
        self.bias = torch.zeros(len(weight), dtype=torch.float32) if bias is None else bias.float()
        self.estimate = Int8Product(weight, self.bias * BITS, largest, lambda x: (x - centre) / spread)

    def __call__(self, states: Tensor, count: int, wanted: Tensor, excluded: Tensor) -> tuple[Tensor, ...]:
        """Each row's likeliest tokens, well over `count`, then its `wanted` ones. `excluded` are impossible.

        Returns their log-probabilities, the tokens, and whether each row's estimates were close enough.
        """
        rough = self.estimate(states * self.spread * BITS).index_fill_(1, excluded, -math.inf)
        highest, tokens = top_k(rough, RESCORED * max(count, 4))
        tokens, found = torch.cat([tokens, wanted], 1), tokens.shape[1]
        logits = F.embedding(tokens, self.weight).float().mul_(states[:, None]).sum(-1)
        logits += self.bias[tokens] - (states * self.centre).sum(-1, keepdim=True)
        exact = logits[:, :found] * BITS
        total = rough.exp2_().sum(1) + (exact.exp2() - highest.exp2()).sum(1)
        is_close = ((exact - highest).abs().amax(1) < MOST_ERROR * BITS) & total.log().isfinite()
        return logits - total.log()[:, None], tokens, is_close
