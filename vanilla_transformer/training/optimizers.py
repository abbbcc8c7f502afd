"""Adam, as in the paper, and Muon (Jordan et al. 2024), which needs fewer updates."""

from collections import defaultdict
from typing import Any

import torch
from torch import Tensor, nn

from .recipes import Recipe

MOMENTUM = 0.95


def make_optimizer(model: nn.Module, recipe: Recipe) -> torch.optim.Optimizer:
    named = list(model.named_parameters())
    groups: list[dict[str, Any]] = [
        {"params": [p for name, p in named if p.ndim == 2 and ".layers." in name]},
        {"params": [p for name, p in named if p.ndim == 2 and ".layers." not in name]},
        {"params": [p for _, p in named if p.ndim < 2]},
    ]
    kind = Muon if recipe.optimizer == "muon" else torch.optim.AdamW
    betas = recipe.adam_beta1, recipe.adam_beta2
    optimizer = kind(groups, betas=betas, eps=recipe.adam_epsilon, weight_decay=0.0, fused=True)
    set_weight_decay(optimizer, recipe)
    return optimizer


def set_weight_decay(optimizer: torch.optim.Optimizer, recipe: Recipe) -> None:
    for group in optimizer.param_groups[:-1]:  # biases and norms have none
        group["weight_decay"] = recipe.weight_decay or 0.0


class Muon(torch.optim.AdamW):
    """Muon for the first group of parameters, and AdamW for the others.

    Muon steps along the momentum with all its singular values set near 1, scaled to the size of Adam's
    steps so that one learning rate serves both. `torch.optim.Muon` takes one matrix at a time and always
    computes in bfloat16, which most CPUs emulate very slowly.
    """

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._step_supports_amp_scaling = False  # so that fp16's scaler skips a step that overflowed

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        group, alike = self.param_groups[0], defaultdict(list)
        for matrix in group["params"]:
            alike[matrix.shape].append(matrix)
        for shape, matrices in alike.items():
            gradients = torch.stack([matrix.grad for matrix in matrices])
            state = self.state[matrices[0]]  # holds the momentum of all matrices of its shape
            if not state:
                state["momentum"] = torch.zeros_like(gradients)
            state["momentum"].lerp_(gradients, 1 - MOMENTUM)
            directions = orthogonalise(gradients.lerp_(state["momentum"], MOMENTUM))
            torch._foreach_mul_(matrices, 1 - group["lr"] * group["weight_decay"])
            torch._foreach_add_(matrices, directions.unbind(), alpha=-0.2 * max(shape) ** 0.5 * group["lr"])
        for matrix in group["params"]:
            matrix.grad = None  # AdamW passes over these
        super().step()


def orthogonalise(matrices: Tensor) -> Tensor:
    """Push the singular values of each of [count, rows, columns] towards 1, by Newton-Schulz iteration."""
    tall = matrices.shape[1] > matrices.shape[2]
    x = matrices.mT if tall else matrices
    x = x / x.norm(dim=(1, 2), keepdim=True).clamp(min=1e-12)
    if x.is_cuda and torch.cuda.is_bf16_supported(including_emulation=False):
        x = x.bfloat16()
    a, b, c = 3.4445, -4.7750, 2.0315  # x ← ax + b(xxᵀ)x + c(xxᵀ)²x
    for _ in range(5):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=b, alpha=c), x, beta=a)
    return (x.mT if tall else x).to(matrices.dtype).contiguous()
