"""A checkpoint is one safetensors file that appears whole or not at all. A checksum shows any damage."""

import json
import logging
from pathlib import Path
from typing import Any, NamedTuple

import xxhash
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor, nn, uint8

from ..errors import UserError
from .files import write_atomically

logger = logging.getLogger(__name__)
FORMAT_VERSION = 1
KEPT = 2  # checkpoints, at least, while a run goes on: the newest may be damaged


class Checkpoint(NamedTuple):
    tensors: dict[str, Tensor]
    facts: dict[str, Any]  # all that is not a tensor, as JSON

    def of_kind(self, kind: str) -> dict[str, Tensor]:
        """The tensors that are stored as `kind/name`, by name."""
        prefix = f"{kind}/"
        return {
            key.removeprefix(prefix): value for key, value in self.tensors.items() if key.startswith(prefix)
        }


def save_checkpoint(folder: Path, step: int, checkpoint: Checkpoint, keep: int = KEPT) -> None:
    """Write a checkpoint, and only then delete the older ones."""
    tensors = {name: tensor.cpu().contiguous() for name, tensor in checkpoint.tensors.items()}
    facts = json.dumps(checkpoint.facts)
    metadata = {"format_version": str(FORMAT_VERSION), "facts": facts, "checksum": checksum(tensors, facts)}
    folder.mkdir(exist_ok=True)
    path = folder / f"step-{step:09d}.safetensors"
    write_atomically(path, lambda draft: save_file(tensors, draft, metadata))
    # Any checkpoints of a later step were found damaged when this run resumed.
    kept = [other for other in _newest_first(folder) if other <= path][: max(keep, KEPT)]
    for other in set(_newest_first(folder)) - set(kept):
        other.unlink()


def load_checkpoint(folder: Path) -> Checkpoint | None:
    """The newest checkpoint that is whole, or None if none was ever written. `folder` may be one's file."""
    paths = [folder] if folder.is_file() else _newest_first(folder)
    for path in paths:
        try:
            with safe_open(path, "pt") as file:
                metadata, names = file.metadata(), file.keys()
                if int(metadata["format_version"]) > FORMAT_VERSION:
                    raise UserError(f"{path} was written by a newer vanilla-transformer. Upgrade to resume.")
                tensors = {name: file.get_tensor(name) for name in names}
            if checksum(tensors, metadata["facts"]) == metadata["checksum"]:
                return Checkpoint(tensors, json.loads(metadata["facts"]))
        except UserError:
            raise
        except FileNotFoundError:  # the run is going on, and has just replaced this file
            if _newest_first(folder) != paths:
                return load_checkpoint(folder)
        except (SafetensorError, KeyError, TypeError, ValueError):
            pass
        if path == folder:
            raise UserError(f"{path} is not a model's folder, nor a whole checkpoint of a run.")
        logger.warning("The checkpoint %s is damaged, so it is passed over.", path)
    if paths:
        raise UserError(f"Every checkpoint in {folder} is damaged. Delete that folder to start again.")
    return None


def unique_state(model: nn.Module) -> dict[str, Tensor]:
    """The weights and buffers that a model saves, with a tied one under its first name alone."""
    first_names = dict(model.named_parameters()) | dict(model.named_buffers())
    return {name: tensor for name, tensor in model.state_dict().items() if name in first_names}


def has_checkpoint(folder: Path) -> bool:
    return bool(_newest_first(folder))


def delete_checkpoints(folder: Path, keep: int) -> None:
    for path in [*_newest_first(folder)[keep:], folder / ".partial"]:
        path.unlink(missing_ok=True)


def _newest_first(folder: Path) -> list[Path]:
    """A copy under another name, such as `step-000000100-good.safetensors`, is the user's own."""
    return sorted(folder.glob(f"step-{'[0-9]' * 9}.safetensors"), reverse=True)


def checksum(tensors: dict[str, Tensor], facts: str) -> str:
    hasher = xxhash.xxh3_64(facts.encode())
    for name in sorted(tensors):
        hasher.update(name.encode())
        hasher.update(tensors[name].reshape(-1).view(uint8).numpy().data)  # NumPy has no bfloat16
    return hasher.hexdigest()
