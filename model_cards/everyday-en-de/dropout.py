"""Dropout that is cheap on a CPU, where PyTorch's mask costs as much as the layer it follows."""

from contextvars import ContextVar

import numpy as np
import torch
from torch import Tensor, nn

DRAWS = 2**16  # each unit draws one of this many numbers


class Dropout(nn.Dropout):
    """`nn.Dropout`, with masks made of raw random bits.

    Their seed is drawn from PyTorch's generator, so masks follow `torch.manual_seed`, resume with its state,
    and repeat under activation checkpointing. Threads that train side by side each set their own `generator`.
    """

    generator: ContextVar[torch.Generator | None] = ContextVar("generator", default=None)

    def forward(self, x: Tensor) -> Tensor:
        is_plain_cpu = x.is_cpu and x.dtype == torch.float32 and not torch.compiler.is_compiling()
        if not (is_plain_cpu and self.training and 0 < self.p <= 0.999):
            return super().forward(x)
        seed = int(torch.randint(2**62, (), generator=self.generator.get()))
        bits = np.random.SFC64(seed).random_raw(x.numel() // 4 + 1)  # 64 bits serve four units
        draws = torch.from_numpy(bits.view(np.int16)[: x.numel()]).view(x.shape)
        dropped = round(self.p * DRAWS)
        kept = draws.float().ge_(dropped - DRAWS // 2)
        return x * kept.mul_(DRAWS / (DRAWS - dropped))
