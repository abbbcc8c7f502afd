"""The stock model's output projection and loss, without ever holding all the logits."""

from typing import Any

import torch
from torch import Tensor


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
        size = min(tokens, max(256, (2**21 if x.is_cpu else 2**27) // vocabulary) // passes)
        buffer = x.new_empty(passes * size, vocabulary, dtype=dtype)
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
            rows, right = x[:, chunk].reshape(-1, width).to(dtype), labels[chunk].repeat(passes)[:, None]
            logits = torch.mm(rows, columns, out=buffer[: len(rows)])
            if stands_for is not None:
                logits += log_copies
            loss += smoothing * logits.gather(1, right).sum(dtype=loss.dtype)
            p = torch.softmax(logits, 1, out=logits) if dtype == loss.dtype else logits.softmax(1, loss.dtype)
            loss -= p.gather(1, right).clamp(min=torch.finfo(p.dtype).tiny).log().sum()
            if not learning:
                continue
            if consistency:  # own + c · (own - other), for both, in place
                first, second = p.chunk(2)
                first.lerp_(second, -consistency)
                second.mul_((1 + 2 * consistency) / (1 + consistency))
                second.sub_(first, alpha=consistency / (1 + consistency))
            gradient = p.scatter_add_(1, right, p.new_full(right.shape, smoothing - 1)).to(dtype)
            grad_x[:, chunk] += (gradient @ matrix).view(passes, -1, width)
            if dtype == grad_weight.dtype:
                grad_weight.addmm_(gradient.T, rows)
            else:
                grad_weight += gradient.T @ rows
        ctx.save_for_backward(grad_x, grad_weight)
        return loss / passes

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        grad_x, grad_weight = ctx.saved_tensors
        scale = grad / len(grad_x)
        return grad_x * scale, grad_weight * scale, *[None] * 6
