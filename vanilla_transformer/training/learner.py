"""A model, its optimiser, and one update of both over all processes."""

from collections.abc import Sequence
from contextlib import nullcontext
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

from ..data.batches import Batch, collate, halves, micro_batches
from ..data.tokens import Pair
from ..layers import Dropout
from ..modeling_vanilla_transformer import VanillaTransformerForConditionalGeneration
from ..runtime.processes import Team
from ..runtime.threads import side_by_side
from .objective import Objective
from .optimizers import make_optimizer, set_weight_decay
from .recipes import Recipe
from .shortlists import Shortlist

# cuDNN's attention is left out: it makes a new plan for every shape, and no two batches have the same.
ATTENTION_KERNELS = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]
WORTH_SHARING = 900  # target tokens; with fewer, two threads mostly wait for the interpreter's lock


class Learner:
    """Holds all that a checkpoint must: the weights, the optimiser's state and the snapshots' sum."""

    def __init__(
        self,
        model: VanillaTransformerForConditionalGeneration,
        recipe: Recipe,
        team: Team,
        micro_batch_tokens: int | None = None,
    ) -> None:
        self.model, self.team, self.accelerator = model.to(team.device), team, team.accelerator
        self.micro_batch_tokens = micro_batch_tokens or default_micro_batch_tokens(model)
        self.objective = Objective(model, recipe).train()
        self.shared, self.optimizer = self.accelerator.prepare(self.objective, make_optimizer(model, recipe))
        self.weights = dict(model.named_parameters())
        self.snapshot_sum: dict[str, Tensor] = {}
        self.alone_on_cpu = (
            team.size == 1 and team.device.type == "cpu" and self.accelerator.mixed_precision == "no"
        )
        # Setting the count stops MKL from varying it. Do so now, or a resumed run could round differently.
        torch.set_num_threads(torch.get_num_threads())
        self.follow(recipe)

    def follow(self, recipe: Recipe) -> None:
        """Regularise as `recipe` says from now on."""
        self.recipe = self.objective.recipe = recipe
        set_weight_decay(self.optimizer, recipe)
        self.model.config.label_smoothing = recipe.label_smoothing
        self.model.config.dropout = rate = recipe.dropout or 0.0
        for module in self.model.modules():
            if isinstance(module, Dropout):
                module.p = rate

    def update(
        self, pairs: Sequence[Pair], step: int, rate: float, shortlist: Shortlist | None = None
    ) -> Tensor:
        """Learn from the pairs of a whole update. Returns this process's part of their summed loss."""
        # Seeding each update leaves no generator state to save, whatever the number of processes.
        seed = int(np.random.SeedSequence([self.recipe.seed, step, self.team.rank]).generate_state(1)[0])
        torch.default_generator.manual_seed(seed)
        if self.team.device.type != "cpu":
            torch.get_device_module(self.team.device).manual_seed(seed)
        loss = self.accumulate(pairs, shortlist)
        if self.recipe.clip_norm:
            self.accelerator.clip_grad_norm_(self.weights.values(), self.recipe.clip_norm)
        for group in self.optimizer.param_groups:
            group["lr"] = rate
        self.optimizer.step()
        self.optimizer.zero_grad()
        return loss

    def accumulate(self, pairs: Sequence[Pair], shortlist: Shortlist | None = None) -> Tensor:
        """Leave, in every process, the gradient of the mean loss over all the pairs' target tokens."""
        mine, tokens = pairs[self.team.rank :: self.team.size], sum(len(target) for _, target in pairs)
        # Accelerate averages over the processes. One with no pairs must still take part, with no weight.
        weight = self.team.size / tokens if mine else 0.0
        passes = 2 if self.recipe.consistency else 1
        limit = self.micro_batch_tokens // passes
        with sdpa_kernel(ATTENTION_KERNELS):
            if self.alone_on_cpu and passes * tokens >= WORTH_SHARING:
                parts = [part for half in halves(pairs) for part in micro_batches(half, limit // 2)]
                return self._side_by_side(parts, weight, shortlist)
            total = self._in_turn(list(micro_batches(mine or pairs[:1], limit)), weight, shortlist)
        return total if mine else total * 0

    def _in_turn(self, parts: list[Sequence[Pair]], weight: float, shortlist: Shortlist | None) -> Tensor:
        total = torch.zeros((), device=self.team.device)
        for number, part in enumerate(parts, 1):
            with self.accelerator.no_sync(self.shared) if number < len(parts) else nullcontext():
                loss = self.shared(self._collate(part), shortlist)
                self.accelerator.backward(loss * weight)
            total += loss.detach()
        return total

    def _side_by_side(
        self, parts: list[Sequence[Pair]], weight: float, shortlist: Shortlist | None
    ) -> Tensor:
        """Two parts at a time. Each has its own dropout and is added in turn, so timing changes nothing."""
        weights = list(self.weights.values())

        def differentiate(part: Sequence[Pair], seed: int) -> tuple[Tensor, tuple[Tensor, ...]]:
            token = Dropout.generator.set(torch.Generator().manual_seed(seed))
            try:
                loss = self.objective(self._collate(part), shortlist)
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
        return collate(pairs, self.model.config.decoder_start_token_id, self.team.device)

    def rehearse(self, pairs: Sequence[Pair], shortlist: Shortlist | None = None) -> None:
        """Do the work of an update, and change nothing."""
        self.accumulate(pairs, shortlist).item()
        self.optimizer.zero_grad()

    @torch.no_grad()
    def cross_entropy(self, pairs: Sequence[Pair]) -> float:
        """The pairs' summed loss with no dropout or smoothing, in this process alone."""
        self.objective.eval()
        with sdpa_kernel(ATTENTION_KERNELS):
            parts = micro_batches(pairs, self.micro_batch_tokens)
            total = sum(self.objective(self._collate(part)).item() for part in parts)
        self.objective.train()
        return total

    def take_snapshot(self) -> None:
        for name, weight in self.weights.items():
            self.snapshot_sum[name] = self.snapshot_sum.get(name, 0) + weight.detach()

    @torch.no_grad()
    def use_average(self, snapshots: int) -> None:
        for name, weight in self.weights.items():
            weight.copy_(self.snapshot_sum[name] / snapshots)

    def is_finite(self) -> bool:
        return bool(torch.stack([weight.isfinite().all() for weight in self.weights.values()]).all())

    def state(self) -> tuple[dict[str, Tensor], dict[str, Any]]:
        """The tensors, by `kind/parameter`, and the state of fp16's loss scaler."""
        tensors = {f"weight/{name}": weight.detach() for name, weight in self.weights.items()}
        tensors |= {f"sum/{name}": total for name, total in self.snapshot_sum.items()}
        for name, weight in self.weights.items():
            tensors |= {
                f"{kind}/{name}": value for kind, value in self.optimizer.state.get(weight, {}).items()
            }
        return tensors, self.accelerator.scaler.state_dict() if self.accelerator.scaler else {}

    @torch.no_grad()
    def restore(self, tensors: dict[str, Tensor], scaler: dict[str, Any]) -> None:
        for key, saved in tensors.items():
            kind, name = key.split("/")
            if kind == "weight":
                self.weights[name].copy_(saved)
            elif kind == "sum":
                self.snapshot_sum[name] = saved.to(self.team.device, copy=True)
            else:
                self.optimizer.state[self.weights[name]][kind] = saved.to(self.team.device, copy=True)
        if scaler and self.accelerator.scaler:
            self.accelerator.scaler.load_state_dict(scaler)


def default_micro_batch_tokens(model: VanillaTransformerForConditionalGeneration) -> int:
    """As many tokens as a third of a GPU's memory has room for, by a generous count of their activations."""
    if model.device.type != "cuda":
        return 2560  # larger ones fall out of the cache, and are slower
    config = model.config
    token_bytes = 4 * (config.encoder_layers + config.decoder_layers) * (16 * config.d_model + config.d_ff)
    return max(1024, torch.cuda.get_device_properties(model.device).total_memory // 3 // token_bytes)
