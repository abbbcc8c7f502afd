"""How far a run has come, and the earlier weights that it holds on to."""

from dataclasses import dataclass, field

from torch import Tensor, nn

from ..inference.loading import unique_state
from .settings import SettledSettings


@dataclass
class TrainingState:
    """Every process holds the same values."""

    step: int = 0
    seconds: float = 0.0
    stopped: bool = False  # by `on_validation`
    metrics_size: int = 0  # bytes of metrics.jsonl
    sample_size: int = 0  # validation sentences to translate; it is chosen at the first validation
    snapshots: int = 0
    best_step: int = 0
    best_loss: float | None = None
    snapshot_sum: dict[str, Tensor] = field(default_factory=dict)
    best_weights: dict[str, Tensor] = field(default_factory=dict)
    back_translations: dict[str, Tensor] = field(default_factory=dict)  # "pairs", once they are made

    def progress(self, settings: SettledSettings) -> float:
        return (
            self.seconds / (60 * settings.minutes) if settings.minutes else self.step / (settings.steps or 1)
        )

    def is_over(self, settings: SettledSettings) -> bool:
        return self.stopped or self.progress(settings) >= 1

    def take_snapshot(self, model: nn.Module) -> None:
        for name, weight in model.named_parameters():
            self.snapshot_sum[name] = self.snapshot_sum.get(name, 0) + weight.detach()
        self.snapshots += 1

    def average(self) -> dict[str, Tensor]:
        return {name: total / self.snapshots for name, total in self.snapshot_sum.items()}

    def keep_if_best(self, model: nn.Module, validation_loss: float) -> None:
        if self.best_loss is None or validation_loss < self.best_loss:
            self.best_step, self.best_loss, self.best_weights = (
                self.step,
                validation_loss,
                copy_weights(model),
            )


def copy_weights(model: nn.Module) -> dict[str, Tensor]:
    return {name: tensor.to("cpu", copy=True) for name, tensor in unique_state(model).items()}


def set_weights(model: nn.Module, weights: dict[str, Tensor]) -> None:
    state = model.state_dict()
    for name, tensor in weights.items():
        state[name].copy_(tensor)
