"""The gradient of one update's loss, in parts that fit in memory and over all the processes."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any

import torch
from torch import Tensor
from torch.nn.parallel import DistributedDataParallel

from ...data.batches import Batch, collate, halves, micro_batches, target_tokens
from ...data.tokens import Pair
from ...dropout import Dropout
from ...modeling_vanilla_transformer import VanillaTransformerForConditionalGeneration as Model
from ...runtime.devices import PRECISIONS, attention_kernels, memory_bytes
from ...runtime.processes import ProcessGroup
from ...runtime.threads import side_by_side
from .cpu_bfloat16 import Bfloat16Products
from .loss import Loss, has_stock_loss
from .shortlists import Shortlist

WORTH_SHARING = 900  # target tokens; with fewer, two threads mostly wait for the interpreter's lock


class Gradients:
    def __init__(
        self, model: Model, consistency: float, group: ProcessGroup, micro_batch_tokens: int | None
    ) -> None:
        self.model, self.group = model.to(group.device), group
        self.loss = Loss(model, consistency, PRECISIONS[group.precision]).train()
        self.micro_batch_tokens = micro_batch_tokens or default_micro_batch_tokens(model)
        self.scaler = torch.amp.GradScaler(group.device.type, enabled=group.precision == "fp16")
        self.replica = None
        if group.size > 1:
            self.replica = DistributedDataParallel(
                self.loss, find_unused_parameters=not self.loss.stock_model
            )
        # A changed model may keep state in its modules, or draw random numbers, which threads would share.
        alone_on_cpu = group.size == 1 and group.device.type == "cpu" and group.precision != "fp16"
        self.uses_threads = alone_on_cpu and self.loss.stock_model
        # Setting the count stops MKL from varying it. Do so now, or a resumed run could round differently.
        torch.set_num_threads(torch.get_num_threads())

    def accumulate(self, pairs: Sequence[Pair], shortlist: Shortlist | None = None) -> Tensor:
        """Leave in every process the gradient of the mean loss. Returns this process's part of the sum."""
        group, tokens = self.group, target_tokens(pairs)
        passes = 2 if self.loss.consistency else 1
        limit = self.micro_batch_tokens // passes
        if self.uses_threads and passes * tokens >= WORTH_SHARING:
            parts = [part for half in halves(pairs) for part in micro_batches(half, limit // 2)]
            return self._side_by_side(parts, 1 / tokens, shortlist)
        mine = pairs[group.rank :: group.size]
        if not mine:  # the processes' gradients are averaged, so it must take part all the same
            return 0 * self._in_turn([pairs[:1]], 0.0, shortlist)
        return self._in_turn(list(micro_batches(mine, limit)), group.size / tokens, shortlist)

    @torch.no_grad()
    def cross_entropy(self, pairs: Sequence[Pair]) -> float:
        """The pairs' summed loss, in this process alone. The model must be in evaluation mode."""
        with self._computing():
            parts = micro_batches(pairs, self.micro_batch_tokens)
            return sum(self.loss(self._collate(part)).item() for part in parts)

    def _in_turn(self, parts: list[Sequence[Pair]], weight: float, shortlist: Shortlist | None) -> Tensor:
        total = torch.zeros((), device=self.group.device)
        for number, part in enumerate(parts, 1):
            with self.replica.no_sync() if self.replica and number < len(parts) else nullcontext():
                with self._computing():
                    loss = (self.replica or self.loss)(self._collate(part), shortlist)
                self.scaler.scale(loss * weight).backward()
            total += loss.detach()
        return total

    def _side_by_side(
        self, parts: list[Sequence[Pair]], weight: float, shortlist: Shortlist | None
    ) -> Tensor:
        """Two parts at a time. Each has its own dropout and is added in turn, so timing changes nothing."""
        weights = [parameter for parameter in self.model.parameters() if parameter.requires_grad]

        def differentiate(part: Sequence[Pair], seed: int) -> tuple[Tensor, tuple[Tensor, ...]]:
            token = Dropout.generator.set(torch.Generator().manual_seed(seed))
            try:
                with self._computing():
                    loss = self.loss(self._collate(part), shortlist)
            finally:
                Dropout.generator.reset(token)
            return loss.detach(), torch.autograd.grad(loss * weight, weights)

        total = torch.zeros(())
        with side_by_side(2) as each:
            for loss, gradients in each(differentiate, parts, torch.randint(2**62, [len(parts)]).tolist()):
                total += loss
                for parameter, gradient in zip(weights, gradients, strict=True):
                    if parameter.grad is None:
                        parameter.grad = gradient.contiguous()  # as fused Adam assumes
                    else:
                        parameter.grad += gradient
        return total

    def _collate(self, pairs: Sequence[Pair]) -> Batch:
        return collate(pairs, self.model.config.decoder_start_token_id, self.group.device)

    @contextmanager
    def _computing(self) -> Iterator[None]:
        device, precision = self.group.device, self.group.precision
        mixed: Any = nullcontext()
        if (device.type, precision) == ("cpu", "bf16"):
            mixed = Bfloat16Products()
        elif precision != "no":
            mixed = torch.autocast(device.type, PRECISIONS[precision])
        with mixed, attention_kernels(device):
            yield


def default_micro_batch_tokens(model: Model) -> int:
    """As many tokens as a third of a GPU's memory has room for, by a generous count of their activations."""
    if model.device.type != "cuda":
        return 2560  # larger ones fall out of the cache, and are slower
    config = model.config
    token_bytes = 4 * (config.encoder_layers + config.decoder_layers) * (16 * config.d_model + config.d_ff)
    if not has_stock_loss(model):
        token_bytes += 16 * config.vocab_size  # the logits, their softmax, and the gradient of each
    return max(1024, memory_bytes(model.device) // 3 // token_bytes)
