"""Replaying a small update's forward and backward pass as one CUDA graph.

Launching its kernels one at a time takes the host several times longer than the GPU takes to run them.
"""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor, nn

from .packing import PackedBatch, Shape


class Recording(NamedTuple):
    graph: torch.cuda.CUDAGraph
    numbers: Tensor  # where the graph reads its batch


class CudaGraphs:
    """`differentiate` must leave the weights' gradients in `.grad`, and return the loss.

    It is recorded once for each shape of batch. The recordings share their memory.
    """

    def __init__(self, differentiate: Callable[[PackedBatch], Tensor], weights: list[nn.Parameter]) -> None:
        self.differentiate, self.weights = differentiate, weights
        self.recordings: dict[Shape, Recording] = {}
        self.device = weights[0].device
        self.stream, self.pool = torch.cuda.Stream(self.device), torch.cuda.graph_pool_handle()
        # Where every graph writes its results
        self.gradients = [torch.zeros_like(weight) for weight in weights]
        self.loss = torch.zeros((), device=self.device)

    def __call__(self, batch: PackedBatch) -> Tensor:
        if batch.shape not in self.recordings:
            self.recordings[batch.shape] = self._record(batch)
        graph, numbers = self.recordings[batch.shape]
        numbers.copy_(batch.numbers)
        graph.replay()
        for weight, gradient in zip(self.weights, self.gradients, strict=True):
            weight.grad = gradient
        return self.loss.clone()

    def _record(self, batch: PackedBatch) -> Recording:
        batch, graph = PackedBatch(batch.numbers.clone(), batch.shape), torch.cuda.CUDAGraph()
        self.stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self.stream):
            # Libraries set themselves up in a first run, which cannot be recorded. It must not use up random
            # numbers: a resumed run meets each shape for the first time at another update.
            with torch.random.fork_rng([self.device]):
                self._run(batch)
            graph.capture_begin(self.pool, capture_error_mode="thread_local")
            try:
                self._run(batch)
            finally:
                graph.capture_end()
        torch.cuda.current_stream().wait_stream(self.stream)
        return Recording(graph, batch.numbers)

    def _run(self, batch: PackedBatch) -> None:
        self.loss.copy_(self.differentiate(batch))
        torch._foreach_copy_(self.gradients, [weight.grad for weight in self.weights])  # type: ignore[misc]
        for weight in self.weights:
            weight.grad = None
