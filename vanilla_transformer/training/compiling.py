"""What `--compile` adds to an update: `torch.compile`, and on a GPU, CUDA graphs."""

import logging
from collections.abc import Callable
from functools import partial
from typing import Any, cast

import torch
from torch import Tensor, distributed
from torch._dynamo import config, exc
from torch.fx.experimental import _config

from ..errors import UserError
from ..runtime.devices import PRECISIONS
from ..runtime.processes import exchange_hook
from .packing import PackedBatch, Shape

logger = logging.getLogger(__name__)
# The most that a process takes as a CUDA graph, as a share of `micro_batch_tokens`. Graphs keep their memory.
GRAPH_SHARE = 0.6


def compiled(function: Callable[..., Any], options: dict[str, Any]) -> Callable[..., Any]:
    """`torch.compile` for batches whose shapes vary."""
    shapes: Any = _config
    inner = torch.compile(function, **options)

    def call(*args: Any, **kwargs: Any) -> Any:
        # Compile floats, such as the dropout rate, as constants. Do not assume that two sizes which are
        # equal in the first batch stay equal.
        # Each model that a process trains adds graphs to the same function, hence the higher limit.
        # A layer is not split again for DistributedDataParallel.
        settings = {"specialize_float": True, "recompile_limit": 64, "optimize_ddp": False}
        with config.patch(settings), shapes.patch(use_duck_shape=False):
            try:
                return inner(*args, **kwargs)
            except exc.BackendCompilerFailed as error:
                cause = str(error.inner_exception).strip().partition("\n")[0]
                raise UserError(
                    f"The update cannot be compiled here: {cause}. Give --no-compile, or compile=False."
                ) from error

    return call


def fits_in_a_graph(updater: Any) -> bool:
    """Whether every process's whole share is one batch, and nothing else asks for graphs or a hook."""
    group, tokens = updater.group, updater.passes * updater.settings.batch_tokens / updater.group.size
    is_split = tokens > GRAPH_SHARE * updater.micro_batch_tokens or updater.least_parts > 1
    has_other_hook = exchange_hook(updater.accelerator, group) not in PRECISIONS
    fits = not group.any(is_split or has_other_hook or bool(group.compile_options()["mode"]))
    why = "a process's share is split into several batches" if is_split else "of the accelerator's settings"
    logger.info(
        "Updates are replayed as CUDA graphs." if fits else f"There are no CUDA graphs, because {why}."
    )
    return fits


class CudaGraphs:
    """Replays a batch's forward and backward pass as one CUDA graph, and sums the processes' gradients.

    Launching its kernels one at a time takes the host several times longer than the GPU takes to run them.
    A graph is recorded once for each shape of batch, and the recordings share their memory. They run a twin
    of the `Updater`'s model, because DistributedDataParallel's hooks on the model itself cannot be recorded.
    """

    def __init__(self, updater: Any) -> None:
        self.accelerator, self.group, self.weights = updater.accelerator, updater.group, updater.weights
        self.twin, self.twin_weights = updater.twin()
        self.recordings: dict[Shape, tuple[Callable[[], None], Tensor]] = {}  # each with its input
        self.device, self.pool = self.group.device, cast(Any, None)
        # Where every graph reads the loss's weight and writes its results: the gradients are in `bucket`.
        self.loss_weight, self.loss = (torch.zeros((), device=self.device) for _ in range(2))
        self.bucket = self.weights[0].new_zeros(sum(sizes := [weight.numel() for weight in self.weights]))
        self.gradients = [x.view_as(w) for x, w in zip(self.bucket.split(sizes), self.weights, strict=True)]

    def __call__(self, batch: PackedBatch, loss_weight: float) -> Tensor:
        self.loss_weight.fill_(loss_weight)
        if batch.shape not in self.recordings:
            own = PackedBatch(batch.numbers.clone(), batch.shape)
            self.recordings[batch.shape] = self._record(partial(self._run, own)), own.numbers
        replay, numbers = self.recordings[batch.shape]
        numbers.copy_(batch.numbers)
        replay()
        if self.group.hosts:
            sent = self.bucket.to(PRECISIONS[exchange_hook(self.accelerator, self.group)])
            distributed.all_reduce(sent)
            self.bucket.copy_(sent)
        for weight, gradient in zip(self.weights, self.gradients, strict=True):
            weight.grad = gradient
        return self.loss.clone()

    def _record(self, run: Callable[[], None]) -> Callable[[], None]:
        if not self.pool:
            self.stream, self.pool = torch.cuda.Stream(self.device), torch.cuda.graph_pool_handle()
        graph = torch.cuda.CUDAGraph()
        self.stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self.stream):
            # Libraries set themselves up in a first run, which cannot be recorded. It must not use up random
            # numbers: a resumed run meets each shape for the first time at another update.
            with torch.random.fork_rng([self.device]):
                run()
            graph.capture_begin(self.pool, capture_error_mode="thread_local")
            try:
                run()
            finally:
                graph.capture_end()
        torch.cuda.current_stream().wait_stream(self.stream)
        return graph.replay

    def _run(self, batch: PackedBatch) -> None:
        with torch.autocast(self.device.type, self.twin.dtype, enabled=self.group.precision != "no"):
            loss = self.twin(batch)
        self.accelerator.backward(loss * self.loss_weight)
        self.loss.copy_(loss.detach())
        torch._foreach_copy_(self.gradients, [weight.grad for weight in self.twin_weights])
        self.twin.zero_grad()
