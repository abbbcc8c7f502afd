"""One update of a model's weights."""

from collections.abc import Sequence

import numpy as np
import torch
from tokenizers import Tokenizer
from torch import Tensor

from ...data.tokens import Pair
from ...modeling_vanilla_transformer import VanillaTransformerForConditionalGeneration as Model
from ...runtime.processes import ProcessGroup
from ..optimizers import make_optimizer
from ..settings import SettledSettings
from .gradients import Gradients
from .shortlists import Shortlist
from .spelling import Spelling


class Updater:
    """A model and its optimiser, on the group's device."""

    def __init__(
        self,
        model: Model,
        settings: SettledSettings,
        group: ProcessGroup,
        micro_batch_tokens: int | None = None,
        tokenizer: Tokenizer | None = None,  # without it, `spelling_rate` does nothing
    ) -> None:
        self.model, self.settings, self.group = model, settings, group
        self.gradients = Gradients(model, settings.consistency, group, micro_batch_tokens)
        self.spelling = None
        if tokenizer and settings.spelling_rate:
            self.spelling = Spelling(tokenizer, model.get_input_embeddings().get_parameter("weight"))
        self.optimizer = make_optimizer(model, settings, group.precision, self.spelling)

    def optimised(self) -> dict[str, Tensor]:
        """By name, all that the optimiser may keep a state for."""
        weights: dict[str, Tensor] = dict(self.model.named_parameters())
        return weights | ({"spelling": self.spelling.step} if self.spelling else {})

    def update(
        self, pairs: Sequence[Pair], step: int, rate: float, shortlist: Shortlist | None = None
    ) -> Tensor:
        """Learn from the pairs of a whole update. Returns this process's part of their summed loss."""
        self._seed(step)
        loss, scaler = self.gradients.accumulate(pairs, shortlist), self.gradients.scaler
        if self.settings.clip_norm:
            scaler.unscale_(self.optimizer)
            torch.nn.utils.clip_grad_norm_(self.model.parameters(), self.settings.clip_norm)
        if self.spelling:
            self.spelling.take_gradient()
        for group in self.optimizer.param_groups:
            group["lr"] = group["rate"] * rate
        scaler.step(self.optimizer)  # in fp16, it skips an update whose gradient overflowed
        scaler.update()
        if self.spelling:
            self.spelling.move_embeddings()
        self.optimizer.zero_grad()
        return loss

    def rehearse(self, pairs: Sequence[Pair], shortlist: Shortlist | None = None) -> None:
        """Work out a gradient, and throw it away."""
        self.gradients.accumulate(pairs, shortlist).item()
        self.optimizer.zero_grad()

    def weights_are_finite(self) -> bool:
        return bool(torch.stack([weight.isfinite().all() for weight in self.model.parameters()]).all())

    def _seed(self, step: int) -> None:
        """Seeding each update leaves no generator state to save, whatever the number of processes."""
        seed = int(np.random.SeedSequence([self.settings.seed, step, self.group.rank]).generate_state(1)[0])
        torch.default_generator.manual_seed(seed)
        if self.group.device.type != "cpu":
            torch.get_device_module(self.group.device).manual_seed(seed)
