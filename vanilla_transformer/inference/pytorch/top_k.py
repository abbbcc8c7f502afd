"""The highest few of many logits."""

import torch
from torch import Tensor

BLOCK = 64


def top_k(x: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """`x.topk(k)`. On a CPU a maximum is ten times cheaper, so look only in the blocks with the k highest."""
    (rows, size), blocks = x.shape, x.shape[1] // BLOCK
    if not x.is_cpu or blocks < 4 * k or rows * size < 2**15:
        return x.topk(min(k, size))
    whole = x[:, : blocks * BLOCK].view(rows, blocks, BLOCK)
    best = _highest(whole.amax(2), k)
    candidates = torch.cat([whole[torch.arange(rows)[:, None], best].flatten(1), x[:, blocks * BLOCK :]], 1)
    found = _highest(candidates, k)
    values, order = candidates.gather(1, found).sort(descending=True)
    found, starts = found.gather(1, order), torch.cat([best, best.new_full((rows, 1), blocks)], 1) * BLOCK
    return values, starts.gather(1, found // BLOCK) + found % BLOCK


def _highest(x: Tensor, k: int) -> Tensor:
    """Their indices, in any order. NumPy finds them twice as fast as PyTorch."""
    return torch.from_numpy(x.numpy().argpartition(-k)[:, -k:])
