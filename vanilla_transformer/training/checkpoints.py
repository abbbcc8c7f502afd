"""What a run's checkpoint holds: tensors named `kind/parameter`, and facts."""

from dataclasses import asdict
from pathlib import Path

from ..inference.loading import unique_state
from ..runtime.checkpoints import Checkpoint, load_checkpoint
from ..runtime.processes import ProcessGroup
from ..saving import note_code
from ..tokenization_vanilla_transformer import VanillaTransformerTokenizer
from .state import TrainingState, set_weights
from .update.updates import Updater

OWN_KINDS = ("weight", "sum", "best", "back")  # every other kind is a key of the optimiser's state


def make_checkpoint(
    updater: Updater, state: TrainingState, tokenizer: VanillaTransformerTokenizer
) -> Checkpoint:
    model = updater.model
    kinds = {"weight": unique_state(model), "sum": state.snapshot_sum, "best": state.best_weights}
    kinds["back"] = state.back_translations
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
        back_translations={name: tensor.clone() for name, tensor in checkpoint.of_kind("back").items()},
    )


def share_checkpoint(folder: Path, group: ProcessGroup) -> Checkpoint | None:
    """The main process loads the latest, and sends it to the others."""
    tensors = {}

    def load() -> dict | None:
        if checkpoint := load_checkpoint(folder):
            tensors.update(checkpoint.tensors)
            return checkpoint.facts
        return None

    facts = group.on_main(load)
    return Checkpoint(group.share_tensors(tensors), facts) if facts else None
