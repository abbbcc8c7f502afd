"""How far a run has come, and the checkpoint that saves that with the model and the optimiser.

A checkpoint's tensors are named `kind/parameter`, as in `weight/lm_head.weight`.
"""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from torch import Tensor, nn

from ...inference.loading import unique_state
from ...inference.pytorch.generation import inheritance
from ...runtime.checkpoints import Checkpoint, load_checkpoint
from ...runtime.processes import ProcessGroup
from ...saving import note_code
from ...tokenization_vanilla_transformer import VanillaTransformerTokenizer
from ..settings import ResolvedSettings
from ..update.updates import Updater

# Any other kind is the optimiser's. Only older checkpoints hold "back", which is ignored.
OWN_KINDS = ("weight", "sum", "best", "parent", "back")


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
    parent_weights: dict[str, Tensor] = field(default_factory=dict)  # if the run could fall back on them

    def progress(self, settings: ResolvedSettings) -> float:
        """The share of the run that is done, by the clock or by updates."""
        if settings.minutes:
            return self.seconds / (60 * settings.minutes)
        return self.step / (settings.steps or 1)

    def is_over(self, settings: ResolvedSettings) -> bool:
        return self.stopped or self.progress(settings) >= 1

    def take_snapshot(self, model: nn.Module) -> None:
        for name, weight in model.named_parameters():
            self.snapshot_sum[name] = self.snapshot_sum.get(name, 0) + weight.detach()
        self.snapshots += 1

    def average(self) -> dict[str, Tensor]:
        return {name: total / self.snapshots for name, total in self.snapshot_sum.items()}

    def keep_if_best(self, model: nn.Module, validation_loss: float) -> None:
        if self.best_loss is None or validation_loss < self.best_loss:
            self.best_step, self.best_loss = self.step, validation_loss
            self.best_weights = copy_weights(model)


def copy_weights(model: nn.Module) -> dict[str, Tensor]:
    return {name: tensor.to("cpu", copy=True) for name, tensor in unique_state(model).items()}


def set_weights(model: nn.Module, weights: dict[str, Tensor]) -> None:
    state = model.state_dict()
    for name, tensor in weights.items():
        state[name].copy_(tensor)


def make_checkpoint(
    updater: Updater, state: TrainingState, tokenizer: VanillaTransformerTokenizer, replay: Sequence[Any]
) -> Checkpoint:
    model = updater.model
    kinds = {"weight": unique_state(model), "sum": state.snapshot_sum, "best": state.best_weights}
    kinds["parent"] = state.parent_weights
    tensors = {f"{kind}/{name}": tensor for kind, named in kinds.items() for name, tensor in named.items()}
    for name, weight in updater.optimised().items():
        tensors |= {
            f"{kind}/{name}": value for kind, value in updater.optimizer.state.get(weight, {}).items()
        }
    note_code(model)
    facts = {
        "position": {name: value for name, value in vars(state).items() if not isinstance(value, dict)},
        "settings": asdict(updater.settings),
        "scaler": updater.gradients.scaler.state_dict(),
        "config": model.config.to_dict(),
        "search": inheritance(model, updater.settings.max_length),
        "replay": replay,
        "tokenizer": tokenizer.backend_tokenizer.to_str(),
    }
    return Checkpoint(tensors, facts)


def restore(checkpoint: Checkpoint, updater: Updater) -> TrainingState:
    """Put the model, the optimiser and fp16's loss scale back as they were."""
    device, weights = updater.group.device, updater.optimised()
    set_weights(updater.model, checkpoint.of_kind("weight"))
    for key, saved in checkpoint.tensors.items():
        kind, _, name = key.partition("/")
        if kind not in OWN_KINDS:
            updater.optimizer.state[weights[name]][kind] = saved.to(device, copy=True)
    if checkpoint.facts["scaler"]:
        updater.gradients.scaler.load_state_dict(checkpoint.facts["scaler"])
    return TrainingState(
        **checkpoint.facts["position"],
        snapshot_sum={name: total.to(device, copy=True) for name, total in checkpoint.of_kind("sum").items()},
        best_weights={name: tensor.clone() for name, tensor in checkpoint.of_kind("best").items()},
        parent_weights={name: tensor.clone() for name, tensor in checkpoint.of_kind("parent").items()},
    )


def share_checkpoint(folder: Path, group: ProcessGroup) -> Checkpoint | None:
    """The latest checkpoint, if any. The main process loads it, and sends it to the others."""
    tensors = {}

    def load() -> dict | None:
        if checkpoint := load_checkpoint(folder):
            tensors.update(checkpoint.tensors)
            return checkpoint.facts
        return None

    facts = group.on_main(load)
    return Checkpoint(group.share_tensors(tensors), facts) if facts else None
