"""The stock model's output projection and loss, without ever holding all the logits."""

from typing import Any

import torch
from torch import Tensor

from .cpu_bfloat16 import ROWS, padded_rows


class ProjectedLoss(torch.autograd.Function):
    """The output projection and label-smoothed cross-entropy, a chunk of tokens at a time.

    The gradient of the logits is the probabilities minus the smoothed target, so each chunk's is used at
    once, and one buffer serves them all. With two passes the loss is their mean, and each is also drawn
    towards the other's prediction: the gradient, though not the value, includes
    `consistency · KL(other ‖ own)` with the other held fixed.
    """

    @staticmethod
    def forward(
        ctx: Any,
        x: Tensor,  # [passes, tokens, d_model]
        weight: Tensor,  # [vocabulary, d_model]
        stands_for: Tensor | None,  # [vocabulary]: a row counts as this many equal rows; a label's, as one
        labels: Tensor,  # [tokens]
        smoothing: float,
        consistency: float,
        dtype: torch.dtype,  # of the matrix products
        learning: bool,
    ) -> Tensor:
        passes, tokens, width = x.shape
        vocabulary = len(weight)
        most_rows = max(256, (2**21 if x.is_cpu else 2**27) // vocabulary)
        if dtype != weight.dtype:
            most_rows -= most_rows % ROWS  # so that only the last chunk is padded
        size = min(tokens, most_rows // passes)
        buffer = x.new_empty(passes * size, vocabulary, dtype=weight.dtype)
        x, matrix = x.to(weight.dtype), weight.to(dtype)
        copies = weight.new_ones(vocabulary) if stands_for is None else stands_for.to(weight.dtype)
        shares = copies / copies.sum()
        log_copies = copies.log()
        columns = matrix.T.contiguous() if x.is_cpu and tokens > size else matrix.T  # a faster product
        # The smoothed target's even share, ε / vocabulary on every logit, needs no logits at all.
        mean_row = shares @ weight
        loss = -smoothing * (x * mean_row).sum()
        grad_x = (-smoothing * mean_row).expand_as(x).clone()
        grad_weight = torch.outer(shares, -smoothing * x.sum(dim=(0, 1)))

        for start in range(0, tokens, size):
            chunk = slice(start, start + size)
            rows, right = x[:, chunk].reshape(-1, width), labels[chunk].repeat(passes)[:, None]
            count = len(rows)
            if dtype == buffer.dtype:
                logits = torch.mm(rows, columns, out=buffer[:count])
            else:
                rows = padded_rows(rows, dtype)
                narrow = rows @ columns  # [padded rows, vocabulary]; it will hold the gradient too
                logits = buffer[:count].copy_(narrow[:count])
            if stands_for is not None:
                logits += log_copies
            loss += smoothing * logits.gather(1, right).sum()
            p = torch.softmax(logits, 1, out=logits)
            loss -= p.gather(1, right).clamp(min=torch.finfo(p.dtype).tiny).log().sum()
            if not learning:
                continue
            if consistency:  # own + c · (own - other), for both, in place
                first, second = p.chunk(2)
                first.lerp_(second, -consistency)
                second.mul_((1 + 2 * consistency) / (1 + consistency))
                second.sub_(first, alpha=consistency / (1 + consistency))
            gradient = p.scatter_add_(1, right, p.new_full(right.shape, smoothing - 1))
            if dtype == buffer.dtype:
                grad_weight.addmm_(gradient.T, rows)
            else:
                narrow[:count], gradient = gradient, narrow
                grad_weight += gradient.T @ rows
            grad_x[:, chunk] += (gradient @ matrix)[:count].view(passes, -1, width)
        ctx.save_for_backward(grad_x, grad_weight)
        return loss / passes

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        grad_x, grad_weight = ctx.saved_tensors
        scale = grad / len(grad_x)
        return grad_x * scale, grad_weight * scale, *[None] * 6
