"""What a user asks of `train`: its arguments, and whether it is the run in a folder."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import torch
from accelerate import Accelerator
from transformers.modeling_utils import ALL_ATTENTION_FUNCTIONS

from ..data.mixture import Mixture
from ..data.sources import Data
from ..errors import UserError
from ..modeling_vanilla_transformer import VanillaTransformerForConditionalGeneration as Model
from ..runtime.files import check_utf8
from .presets import choose_settings
from .record import RunRecord
from .settings import COUNT, LENGTHS, check_value

SettingsSource = str | Path | Mapping[str, Any]


@dataclass
class Request:
    """The arguments of `train`, checked and each in one form. `train`'s docstring explains them."""

    data: Data | None
    output: Path
    source: str | None
    target: str | None
    both_directions: bool
    monolingual: Sequence[str | Path]
    clean: bool
    preset: str
    settings: Sequence[SettingsSource]
    overrides: dict[str, Any]
    from_model: str | None
    revision: str | None
    continue_from: str | None
    teacher: Sequence[str]
    model_class: type[Model] | None
    data_config: str | None
    source_column: str | None
    target_column: str | None
    encoding: str
    quotes: str | None
    # These may change when a run resumes.
    on_validation: Callable[[dict[str, float]], object] | None
    test: bool
    device: str | torch.device | None
    precision: str | None
    compile: bool | None
    accelerator: Accelerator | None
    attn_implementation: str | None
    micro_batch_tokens: int | None
    save_every: int | None
    keep_checkpoints: int | None
    tracker: Sequence[str]
    license: str | None
    push_to_hub: str | None
    private: bool
    command: str | None
    # What `read_settings` makes of `settings` and `overrides`
    requested: dict[str, Any] = field(default_factory=dict)  # the user's changes to the preset
    left_open: dict[str, Any] = field(default_factory=dict)  # what the run of a repeated run.json derived
    is_preset_open: bool = field(init=False)  # none was given

    def __post_init__(self) -> None:
        self.monolingual, self.settings = _listed(self.monolingual), _listed(self.settings)
        self.tracker, self.teacher = _listed(self.tracker), _listed(self.teacher)
        self.is_preset_open = self.preset is None
        self.preset = "small" if self.is_preset_open else self.preset
        paths = [("output", self.output), ("from_model", self.from_model or "")]
        paths += [("continue_from", self.continue_from or ""), *(("teacher", x) for x in self.teacher)]
        for name, path in paths + [("monolingual", path) for path in self.monolingual]:
            if not isinstance(path, str | PathLike):
                raise UserError(f"`{name}` must be a path, not an object of type {type(path).__name__}.")
            check_utf8(str(path), f"`{name}`")
        self.output = Path(self.output).expanduser()
        self.from_model, self.continue_from = (
            Path(x).expanduser().as_posix() if x else None for x in (self.from_model, self.continue_from)
        )
        self.teacher = [Path(x).expanduser().as_posix() for x in self.teacher]
        self.source, self.target = (
            x if x is None or isinstance(x, str) else ",".join(x) for x in (self.source, self.target)
        )
        self.both_directions, self.clean = bool(self.both_directions), bool(self.clean)
        if self.private and not self.push_to_hub:
            raise UserError("`private` goes with `push_to_hub`.")
        if self.revision and not self.from_model:
            raise UserError("`revision` goes with `from_model`.")
        for name in ("save_every", "keep_checkpoints", "micro_batch_tokens"):
            if getattr(self, name) is not None:
                check_value(name, getattr(self, name), int, COUNT)
        kind = self.model_class or Model
        if not (isinstance(kind, type) and issubclass(kind, Model)):
            given = repr(kind) if isinstance(kind, type) else f"an object of type {type(kind).__name__}"
            raise UserError(f"model_class must be a subclass of {Model.__name__}, not {given}.")
        if self.attn_implementation not in (None, "eager", *ALL_ATTENTION_FUNCTIONS):
            raise UserError(f"`attn_implementation` must be sdpa or eager, not {self.attn_implementation!r}.")
        if not (self.on_validation is None or callable(self.on_validation)):
            raise UserError("on_validation must be a function, which gets each validation's metrics.")
        check_utf8(self.command or self.as_call(), "The command")

    @property
    def class_name(self) -> str | None:
        return None if self.model_class in (None, Model) else getattr(self.model_class, "__name__", None)

    @property
    def scored_splits(self) -> list[str]:
        return ["validation", "test"] if self.test else ["validation"]

    def as_call(self) -> str:
        """The call of `train` that asks for this, for the card."""
        keywords = {x: getattr(self, x) for x in ("source", "target", "preset", "from_model", "revision")}
        methods: dict[str, Any] = {"both_directions": self.both_directions}
        methods["monolingual"] = list(map(str, self.monolingual))
        methods |= {"clean": self.clean, "teacher": self.teacher, "continue_from": self.continue_from}
        keywords |= self.requested | {name: value for name, value in methods.items() if value}
        if self.continue_from:  # the finished run supplies the rest
            given = ("source", "target", "continue_from", "patience", *LENGTHS)
            keywords = {name: keywords.get(name) for name in given} | self.overrides
        data = "None" if self.data is None else "data"
        data = repr(str(self.data)) if isinstance(self.data, str | Path) else data
        arguments = [data, repr(str(self.output))]
        arguments += [f"{name}={value!r}" for name, value in keywords.items() if value is not None]
        if self.model_class:
            arguments.append(f"model_class={self.model_class.__name__}")
        return f"train({', '.join(arguments)})"

    def read_settings(self) -> tuple[dict[str, Any], dict[str, Any]]:
        """`requested` and `left_open`."""
        given = {name: x for name, x in self.overrides.items() if x is not None}
        given |= {name: x.item() for name, x in given.items() if isinstance(x, np.generic)}
        if not self.settings:
            return given, {}
        from .settings_files import read_settings

        return read_settings([*self.settings, given], self.preset, bool(self.from_model))

    def check_same_run(self, old: RunRecord, mixture: Mixture) -> None:
        """Refuse, naming each difference, unless this request is for the run that `old` records."""
        teacher = old.teacher.get("names", [])  # it may move in mid-run, as `distil` compares its weights
        teacher = self.teacher if teacher and self.teacher and old.status != "finished" else teacher
        values = {
            "`preset`": (old.preset, self.preset),
            "`from_model`": (old.from_model, self.from_model),
            "`revision`": (old.revision, self.revision),
            "`continue_from`": (old.continued.get("run"), self.continue_from),
            "`teacher`": (", ".join(teacher) or None, ", ".join(self.teacher) or None),
            "model_class": (old.model_class, self.class_name),
            "`source`": (old.data.source, mixture.source),
            "`target`": (old.data.target, mixture.target),
            "`both_directions`": (old.data.both_directions, mixture.both_directions),
            "`clean`": (old.data.clean, self.clean),
        }
        before, wanted = old.settings | old.requested, asdict(choose_settings(self.preset, self.requested))
        for name in sorted(old.requested.keys() | self.requested.keys()):
            # Release 0.3 kept the number from a run.json, where a setting is now derived again.
            is_open = self.requested.get(name) in (None, self.left_open.get(name))
            if not (name in self.left_open and is_open and not old.left_open):
                values[f"`{name}`"] = before[name], wanted.get(name)
        differences = [
            f"{name} was {was} and is now {now}" for name, (was, now) in values.items() if was != now
        ]
        if old.data.fingerprint != mixture.fingerprint:
            differences.append(f"the data ({mixture.name}) is not the text that it was trained on")
        if differences:
            raise self.different_run("; ".join(differences))

    def different_run(self, how: str) -> UserError:
        return UserError(f"{self.output} holds a different run: {how}. Choose another `output`.")


def _listed(given: Any) -> list[Any]:
    return [given] if isinstance(given, str | Path | Mapping) else list(given or [])
