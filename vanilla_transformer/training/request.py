"""What a user asks of `train`: its arguments, its settings files, and whether it is the run in a folder."""

import json
import logging
import tomllib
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
from .presets import DERIVED_FROM, PRESETS, choose_settings, derived_again
from .record import RunRecord
from .settings import COUNT, LENGTHS, Settings, check_value

logger = logging.getLogger(__name__)
SettingsSource = str | Path | Mapping[str, Any]


@dataclass
class Request:
    """The arguments of `train`, checked and each in one form. `train`'s docstring explains them."""

    data: Data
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
    tracker: Sequence[str]
    license: str | None
    push_to_hub: str | None
    private: bool
    command: str | None
    # What `read_settings` makes of `settings` and `overrides`
    requested: dict[str, Any] = field(default_factory=dict)  # the user's changes to the preset
    left_open: dict[str, Any] = field(default_factory=dict)  # what the run of a repeated run.json derived

    def __post_init__(self) -> None:
        self.monolingual, self.settings = _listed(self.monolingual), _listed(self.settings)
        self.tracker = _listed(self.tracker)
        paths = [("output", self.output), ("from_model", self.from_model or "")]
        for name, path in paths + [("monolingual", path) for path in self.monolingual]:
            if not isinstance(path, str | PathLike):
                raise UserError(f"`{name}` must be a path, not an object of type {type(path).__name__}.")
            check_utf8(str(path), f"`{name}`")
        self.output = Path(self.output).expanduser()
        self.from_model = Path(self.from_model).expanduser().as_posix() if self.from_model else None
        self.source, self.target = (
            x if x is None or isinstance(x, str) else ",".join(x) for x in (self.source, self.target)
        )
        self.both_directions, self.clean = bool(self.both_directions), bool(self.clean)
        if self.private and not self.push_to_hub:
            raise UserError("`private` goes with `push_to_hub`.")
        if self.revision and not self.from_model:
            raise UserError("`revision` goes with `from_model`.")
        for name in ("save_every", "micro_batch_tokens"):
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
        methods = {"both_directions": self.both_directions, "monolingual": list(map(str, self.monolingual))}
        methods["clean"] = self.clean
        keywords |= self.requested | {name: value for name, value in methods.items() if value}
        data = repr(str(self.data)) if isinstance(self.data, str | Path) else "data"
        arguments = [data, repr(str(self.output))]
        arguments += [f"{name}={value!r}" for name, value in keywords.items() if value is not None]
        if self.model_class:
            arguments.append(f"model_class={self.model_class.__name__}")
        return f"train({', '.join(arguments)})"

    def read_settings(self) -> tuple[dict[str, Any], dict[str, Any]]:
        """`requested` and `left_open`. Each source overrides those before it, and keywords come last.

        A run.json repeats its run: a setting that the user chose stays, and one that the run derived is
        derived again if a setting that it depends on has changed.
        """
        layers = [
            x if isinstance(x, Mapping) else _read(Path(x), bool(self.from_model)) for x in self.settings
        ]
        layers.append({name: value for name, value in self.overrides.items() if value is not None})
        requested, repeated, unchosen = dict[str, Any](), dict[str, Any](), dict[str, Any]()
        for layer in layers:
            given = _settings_to_repeat(layer) if isinstance(layer, RunRecord) else layer
            given = {
                name.replace("-", "_"): x.item() if isinstance(x, np.generic) else x
                for name, x in given.items()
            }
            replaced = {*given, *(LENGTHS if given.keys() & set(LENGTHS) else ())}
            requested = {name: value for name, value in requested.items() if name not in replaced} | given
            unchosen = {name: value for name, value in unchosen.items() if name not in replaced}
            if isinstance(layer, RunRecord):
                repeated, unchosen = given, _left_open(layer)
        for name in derived_again(requested, repeated, unchosen):
            requested[name] = unchosen[name]
            if name not in LENGTHS and unchosen[name] == getattr(PRESETS.get(self.preset), name, None):
                del requested[name]  # some rules apply only to what is left to the preset
        return requested, unchosen

    def check_same_run(self, old: RunRecord, mixture: Mixture) -> None:
        """Refuse, naming each difference, unless this request is for the run that `old` records."""
        values = {
            "`preset`": (old.preset, self.preset),
            "`from_model`": (old.from_model, self.from_model),
            "`revision`": (old.revision, self.revision),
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


def _read(path: Path, fine_tuning: bool) -> dict[str, Any] | RunRecord:
    """Settings from a TOML or JSON file, or a finished run's `run.json`."""
    try:
        text = path.read_text(encoding="utf-8-sig")
        settings = json.loads(text) if path.suffix.lower() == ".json" else tomllib.loads(text)
        if not isinstance(settings, dict):
            raise ValueError("it must hold names and values.")
        record = RunRecord.from_json(settings) if "requested" in settings else None
    except (OSError, ValueError, RecursionError) as error:
        raise UserError(f"Cannot read settings from {path}: {error}") from None
    if record is None:
        for name, value in settings.items():
            if isinstance(value, list | dict):
                raise UserError(
                    f"In {path}, {name} holds a table or a list. A setting is one number or word."
                )
        return settings
    if record.steps is None:
        raise UserError(f"The run of {path} has not finished, so it cannot be repeated yet.")
    if record.from_model and not fine_tuning:
        raise UserError(
            f"The run of {path} fine-tuned a model. To repeat it, add `from_model` {record.from_model}."
        )
    methods = {"both_directions": record.data.both_directions, "clean": record.data.clean}
    methods["monolingual"] = bool(record.data.monolingual)
    if used := [f"`{name}`" for name, is_used in methods.items() if is_used]:
        logger.warning("To repeat the run of %s, its data needs %s too.", path, " and ".join(used))
    return record


def _settings_to_repeat(record: RunRecord) -> dict[str, Any]:
    """A run that was stopped early keeps its planned length, to which its schedule was fitted."""
    return record.settings | ({} if record.stopped_early else {"steps": record.steps, "minutes": None})


def _left_open(record: RunRecord) -> dict[str, Any]:
    """The settings that nobody chose for a run, each as it stood before its value was derived."""
    asked = asdict(PRESETS.get(record.preset, Settings())) | record.requested
    found = {name: asked[name] for name in DERIVED_FROM if record.requested.get(name) is None}
    if asked["minutes"] or record.requested.get("steps"):  # a timed run is repeated as the updates it made
        found = {name: value for name, value in found.items() if name not in LENGTHS}
    elif asked["epochs"]:
        found |= {"steps": None, "epochs": asked["epochs"]}
    return found | record.left_open
