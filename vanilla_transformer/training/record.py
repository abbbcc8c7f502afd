"""All that `run.json` holds."""

import platform
from dataclasses import asdict, dataclass, field, fields
from typing import Any, Self

import torch
import transformers

from ..runtime import __version__
from ..runtime.processes import ProcessGroup
from .settings import Settings

FORMAT_VERSION = 1  # a release may add fields with defaults. Any other change needs a new version.


@dataclass(frozen=True, kw_only=True)
class DataRecord:
    name: str
    hub_id: str | None
    config: str | None
    source: str  # or several, with commas between
    target: str
    both_directions: bool = False
    clean: bool = False
    overlap_limit: float = 1.0  # as in `Mixture`. A run that records none kept any overlap.
    fingerprint: str  # of the training and validation text
    pairs: int  # those trained on
    validation_pairs: int
    skipped: dict[str, int]
    corpora: list[dict[str, Any]] = field(default_factory=list)  # `Mixture.parts`
    monolingual: list[dict[str, Any]] = field(default_factory=list)  # name, language, lines and left_out
    directions: list[list[str]] = field(default_factory=list)  # each [source, target], with the parent's
    tagged_targets: list[str] | None = None  # those whose sources start with a tag


@dataclass(frozen=True, kw_only=True)
class RunRecord:
    format_version: int = FORMAT_VERSION
    status: str = "running"  # or "finished"
    command: str
    preset: str
    from_model: str | None  # "from" in the file
    revision: str | None = None  # of `from_model` on the Hub
    lineage: list[dict[str, Any]] = field(default_factory=list)  # its parent and ancestors, with their terms
    model_class: str | None = None  # the name of the one asked for
    changed_code: dict[str, str] = field(default_factory=dict)  # as in the model's config
    license: str | None
    data: DataRecord
    requested: dict[str, Any]
    # The settings that a repeated run.json had derived, each as it stood before that
    left_open: dict[str, Any] = field(default_factory=dict)
    settings: dict[str, Any]  # all of them, resolved
    parameters: int
    processes: int
    hardware: str
    precision: str
    versions: dict[str, str] = field(default_factory=dict)
    parent_scores: dict[str, dict[str, Any]] = field(default_factory=dict)  # in the directions that it has
    # Known once the run has finished
    steps: int | None = None
    epochs: float | None = None
    minutes: float | None = None
    stopped_early: bool = False
    saved_step: int | None = None  # the update whose weights were saved: before `steps` if the run overfitted
    kept_parent: bool = False  # no weights beat the parent's, so those were saved
    kept_change: float = 1.0  # the share of the change from the parent's weights that the saved ones have
    back_translation: dict[str, Any] | None = None  # validation BLEU "with" and "without", and "kept"
    back_translated: int = 0  # lines
    fitted_length_penalty: float | None = None  # which the model has in place of the setting's
    scores: dict[str, dict[str, Any]] = field(default_factory=dict)
    gains: list[str] = field(default_factory=list)  # over the parent, in sentences that say how sure they are
    verdict: str | None = None  # why the model is not usable, if it is not

    def to_json(self) -> dict[str, Any]:
        unknown = ("steps", "epochs", "minutes", "saved_step", "scores") if self.steps is None else ()
        content = {name: value for name, value in asdict(self).items() if name not in unknown}
        return {"from" if name == "from_model" else name: value for name, value in content.items()}

    @classmethod
    def from_json(cls, content: Any) -> Self:
        """Raises a `ValueError` for anything but a record of this release or an earlier one."""
        try:
            if content["format_version"] > FORMAT_VERSION:
                raise ValueError("it is from a newer release")
            parts = {
                "from_model": content["from"],
                "data": DataRecord(**_known(DataRecord, content["data"])),
                "requested": dict(content["requested"]),
                # A setting that is newer than the record has `Settings`' default, which is what the run did.
                "settings": asdict(Settings()) | content["settings"],
            }
            return cls(**_known(cls, content) | parts)
        except (KeyError, TypeError, AttributeError) as error:
            raise ValueError(f"it is not a whole record of a run ({error})") from None


def _known(kind: type, content: dict[str, Any]) -> dict[str, Any]:
    names = {spec.name for spec in fields(kind)}
    return {name: value for name, value in content.items() if name in names}


def hardware(group: ProcessGroup) -> str:
    if group.device.type == "cuda":
        return f"{group.size} × {torch.cuda.get_device_name(group.device)}"
    if group.device.type == "cpu":
        return f"{group.size * torch.get_num_threads()} CPU threads ({platform.machine()})"
    return f"{group.size} × {group.device.type}"


def versions() -> dict[str, str]:
    return {
        "vanilla_transformer": __version__,
        "torch": str(torch.__version__),
        "transformers": transformers.__version__,
    }
