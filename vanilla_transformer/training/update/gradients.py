"""The gradient of one update's loss, in parts that fit in memory and over all the processes."""

import copy
from collections.abc import Sequence
from contextlib import nullcontext
from queue import SimpleQueue

import torch
from torch import Tensor, nn

from ...data.batches import Batch, collate, halves, like_lengths, micro_batches, padded_tokens, target_tokens
from ...data.tokens import Pair
from ...dropout import Dropout
from ...modeling_vanilla_transformer import IGNORED
from ...runtime.accelerator import Accelerated
from ...runtime.devices import memory_bytes, side_by_side
from ...runtime.processes import ProcessGroup
from .cuda_graphs import CudaGraphs
from .loss import Loss
from .packing import PackedBatch, pack
from .shortlists import Shortlist

WORTH_SHARING = 900  # With fewer target tokens, two threads mostly wait for the interpreter's lock.
# The largest update that is a CUDA graph, as a share of `micro_batch_tokens`. Graphs keep their memory.
GRAPH_SHARE = 0.25


class Gradients:
    """`prepared.network` is `loss`, as the accelerator prepared it."""

    def __init__(
        self, loss: Loss, prepared: Accelerated, group: ProcessGroup, micro_batch_tokens: int | None
    ) -> None:
        self.loss, self.model, self.group = loss, loss.model, group
        self.accelerator, self.network = prepared.accelerator, prepared.network
        self.scaler = self.accelerator.scaler or torch.amp.GradScaler(enabled=False)
        self.start_token = self.model.config.decoder_start_token_id or 0
        self.passes = 2 if loss.consistency else 1
        self.least_parts = self.accelerator.gradient_accumulation_steps  # `backward` divides by it
        on_cuda, alone = group.device.type == "cuda", group.size == 1
        self.packs = loss.can_pack and group.compile
        self.micro_batch_tokens = micro_batch_tokens or self._default_micro_batch_tokens()
        self.graphs = None
        has_own_graphs = group.compile and group.compile_options()["mode"]  # as in "reduce-overhead"
        if self.packs and on_cuda and self.network is loss and not has_own_graphs:
            # Only without DistributedDataParallel, whose first iterations cannot be recorded
            self.graphs = CudaGraphs(self._whole_update, _trained(loss))
        # A changed or compiled model may keep state or draw random numbers, which threads would share.
        alone_on_cpu = alone and group.device.type == "cpu" and group.precision != "fp16"
        self.uses_threads = alone_on_cpu and loss.stock_model and not group.compile
        self._twins: SimpleQueue[Twin] = SimpleQueue()
        # Setting the count stops MKL from varying it. Do so now, or a resumed run could round differently.
        torch.set_num_threads(torch.get_num_threads())

    def accumulate(self, pairs: Sequence[Pair], shortlist: Shortlist | None = None) -> Tensor:
        """Leave in every process the gradient of the mean loss. Returns this process's part of the sum."""
        group, tokens = self.group, target_tokens(pairs)
        limit = self.micro_batch_tokens // self.passes
        if self.least_parts > 1:
            limit = min(limit, -(-tokens // group.size // self.least_parts))
        if self.uses_threads and self.passes * tokens >= WORTH_SHARING:
            parts = [part for half in halves(pairs) for part in self._parts(half, limit // 2)]
            parts.sort(key=padded_tokens, reverse=True)  # so that the threads end together
            return self._side_by_side(parts, 1 / tokens, shortlist)
        mine = pairs[group.rank :: group.size]
        if not mine:  # it must still join in averaging the gradients, so it runs one pair with weight 0
            return 0 * self._in_turn([pairs[:1]], 0.0, shortlist)
        if not self.packs or shortlist:
            return self._in_turn(self._parts(mine, limit), group.size / tokens, shortlist)
        size = max(target_tokens(mine), sum(len(source) for source, _ in mine))
        if self.graphs and size <= GRAPH_SHARE * limit:
            return self.graphs(self._pack(mine))
        count = min(len(mine), -(-size // limit))
        return self._in_turn([mine[part::count] for part in range(count)], group.size / tokens, None)

    @torch.no_grad()
    def cross_entropy(self, pairs: Sequence[Pair]) -> float:
        """The pairs' summed loss, in this process alone. The model must be in evaluation mode."""
        parts = micro_batches(pairs, self.micro_batch_tokens)
        return sum(self.loss(self._collate(part)).item() for part in parts)

    def _parts(self, pairs: Sequence[Pair], limit: int) -> list[Sequence[Pair]]:
        """On a GPU, another pass costs more than padding does."""
        groups = like_lengths(pairs) if self.group.device.type == "cpu" else [pairs]
        return [part for group in groups for part in micro_batches(group, limit)]

    def _in_turn(self, parts: list[Sequence[Pair]], weight: float, shortlist: Shortlist | None) -> Tensor:
        """The processes exchange gradients only while the last part's backward pass runs."""
        total = torch.zeros((), device=self.group.device)
        for number, part in enumerate(parts, 1):
            batch = self._pack(part) if self.packs and not shortlist else self._collate(part)
            with self.accelerator.no_sync(self.network) if number < len(parts) else nullcontext():
                loss = self.network(batch, shortlist)
                self.accelerator.backward(loss * (weight * self.least_parts))
            total += loss.detach()
        return total

    def _whole_update(self, batch: PackedBatch) -> Tensor:
        """The tokens are counted on the device, because a CUDA graph would keep a number from the host."""
        loss, tokens = self.network(batch), (batch.unpack()[2] != IGNORED).sum() / self.passes
        self.accelerator.backward(loss * self.least_parts / tokens)
        return loss.detach()

    def _side_by_side(
        self, parts: list[Sequence[Pair]], weight: float, shortlist: Shortlist | None
    ) -> Tensor:
        """Two parts at a time. Each has its own dropout and is added in turn, so timing changes nothing."""
        while self._twins.qsize() < 2:
            self._twins.put(Twin(self.loss))

        def differentiate(part: Sequence[Pair], seed: int) -> tuple[Tensor, list[Tensor | None]]:
            twin, token = self._twins.get(), Dropout.generator.set(torch.Generator().manual_seed(seed))
            try:
                loss = twin.loss(self._collate(part), shortlist)
                self.accelerator.backward(loss * (weight * self.least_parts))
                return loss.detach(), [parameter.grad for parameter in twin.weights]
            finally:
                Dropout.generator.reset(token)
                for parameter in twin.weights:
                    parameter.grad = None
                self._twins.put(twin)

        total, weights = torch.zeros(()), _trained(self.loss)
        with side_by_side(2) as each:
            for loss, gradients in each(differentiate, parts, torch.randint(2**62, [len(parts)]).tolist()):
                total += loss
                for parameter, gradient in zip(weights, gradients, strict=True):
                    parameter.grad = gradient if parameter.grad is None else parameter.grad.add_(gradient)
        return total

    def _collate(self, pairs: Sequence[Pair]) -> Batch:
        return collate(pairs, self.start_token, self.group.device)

    def _pack(self, pairs: Sequence[Pair]) -> PackedBatch:
        device = self.group.device
        return pack(pairs, self.start_token, self.passes, device, few_shapes=device.type == "cuda")

    def _default_micro_batch_tokens(self) -> int:
        """As many as fit in a third of a GPU's memory, by a generous count of their activations."""
        if self.group.device.type != "cuda":
            return 2560  # larger ones fall out of the cache, and are slower
        config = self.model.config
        token_bytes = (
            4 * (config.encoder_layers + config.decoder_layers) * (16 * config.d_model + config.d_ff)
        )
        if self.packs:
            token_bytes += 4 * config.vocab_size  # the logits and their gradient, in half precision
        elif not self.loss.stock_loss:
            token_bytes += 16 * config.vocab_size  # the logits, their softmax, and the gradient of each
        return max(1024, memory_bytes(self.group.device) // 3 // token_bytes)


def _trained(module: nn.Module) -> list[nn.Parameter]:
    return [weight for weight in module.parameters() if weight.requires_grad]


class Twin:
    """A copy of the loss that shares the weights' memory but has gradients of its own, for one thread."""

    def __init__(self, loss: Loss) -> None:
        shared = {id(x): nn.Parameter(x.detach(), x.requires_grad) for x in loss.parameters()}
        self.loss = Loss(copy.deepcopy(loss.model, shared), loss.consistency, loss.dtype).train()
        self.weights = _trained(self.loss)
