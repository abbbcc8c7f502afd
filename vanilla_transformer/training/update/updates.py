"""One update of a model's weights."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from tokenizers import Tokenizer
from torch import Tensor

from ...data.tokens import Pair
from ...modeling_vanilla_transformer import VanillaTransformerForConditionalGeneration as Model
from ...runtime.accelerator import prepare
from ...runtime.devices import PRECISIONS, current_device
from ...runtime.processes import ProcessGroup
from ..initialisation import position_dims
from ..optimizers import make_optimizer
from ..settings import ResolvedSettings
from .gradients import Gradients
from .loss import Loss
from .shortlists import Shortlist
from .spelling import Spelling


class Updater:
    """A model and its optimiser, on the group's device."""

    def __init__(
        self,
        model: Model,
        settings: ResolvedSettings,
        group: ProcessGroup,
        micro_batch_tokens: int | None = None,
        tokenizer: Tokenizer | None = None,  # without it, `spelling_rate` does nothing
    ) -> None:
        self.model, self.settings, self.group = model.to(group.device), settings, group
        self.add_gradient: Callable[[int], None] | None = None  # of a further term of the loss, by step
        self.weights, self.spelling = list(model.parameters()), None
        if tokenizer and settings.spelling_rate:
            self.spelling = Spelling(tokenizer, model.get_input_embeddings().get_parameter("weight"))
        options = group.compile_options() if group.compile else None
        loss = Loss(model, settings.consistency, PRECISIONS[group.precision], options).train()
        optimizer = make_optimizer(model, settings, group.precision, self.spelling)
        prepared = prepare(loss, optimizer, group, may_skip_weights=not loss.stock_model)
        self.accelerator, self.optimizer = prepared.accelerator, prepared.optimizer
        self._updating = prepared.updating
        self.gradients = Gradients(loss, prepared, group, micro_batch_tokens)

    def optimised(self) -> dict[str, Tensor]:
        """By name, all that the optimiser may keep a state for."""
        weights: dict[str, Tensor] = dict(self.model.named_parameters())
        return weights | ({"spelling": self.spelling.step} if self.spelling else {})

    def update(
        self, pairs: Sequence[Pair], step: int, rate: float, shortlist: Shortlist | None = None
    ) -> Tensor:
        """Learn from the pairs of a whole update. Returns this process's part of their summed loss."""
        with current_device(self.group.device), self._updating():
            self._seed(step)
            loss = self.gradients.accumulate(pairs, shortlist)
            if self.add_gradient:
                self.add_gradient(step)
            if self.settings.clip_norm:
                self.accelerator.clip_grad_norm_(self.weights, self.settings.clip_norm)
            if self.settings.initializer == "structured":
                self._leave_positions_alone()
            if self.spelling:
                self.spelling.take_gradient()
            for group in self.optimizer.param_groups:
                group["lr"] = group["rate"] * rate
            self.optimizer.step()
            if self.spelling:
                self.spelling.move_embeddings()
            self.optimizer.zero_grad()
        return loss

    def rehearse(self, pairs: Sequence[Pair], shortlist: Shortlist | None = None) -> None:
        """Work out a gradient, and throw it away."""
        with current_device(self.group.device), self._updating():
            self.gradients.accumulate(pairs, shortlist).item()
            self.optimizer.zero_grad()

    def weights_are_finite(self) -> bool:
        return bool(torch.stack([weight.isfinite().all() for weight in self.weights]).all())

    def _leave_positions_alone(self) -> None:
        """A structured model's embeddings are zero in their first dimensions, and must stay so."""
        gradient = self.model.get_input_embeddings().get_parameter("weight").grad
        if gradient is not None:
            gradient[:, : position_dims(self.model.config.d_model)] = 0

    def _seed(self, step: int) -> None:
        """Seeding each update leaves no generator state to save, whatever the number of processes."""
        seed = int(np.random.SeedSequence([self.settings.seed, step, self.group.rank]).generate_state(1)[0])
        torch.default_generator.manual_seed(seed)
        if self.group.device.type != "cpu":
            torch.get_device_module(self.group.device).manual_seed(seed)
