"""What a user asks of `train`, checked before any work."""

import json
import logging
import tomllib
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from transformers.modeling_utils import ALL_ATTENTION_FUNCTIONS

from ..data.directions import as_trained, choose_direction, main_directions
from ..errors import UserError
from ..modeling_vanilla_transformer import VanillaTransformerForConditionalGeneration as Model
from ..runtime.files import check_utf8
from .presets import PRESETS
from .record import RunRecord
from .repeating import derived_again, left_open, repeating
from .settings import COUNT, LENGTHS, check_value

logger = logging.getLogger(__name__)
SettingsSource = str | Path | Mapping[str, Any]


@dataclass(frozen=True)
class Request:
    """`train`'s docstring explains these."""

    data: Any
    source: str | None
    target: str | None
    both_directions: bool
    monolingual: Sequence[str | Path]
    reading: dict[str, Any]  # the other keywords of `load_corpus`
    output: Path
    preset: str
    requested: dict[str, Any]  # the settings that differ from the preset's
    left_open: dict[str, Any]  # as in `RunRecord`
    from_model: str | None
    revision: str | None
    model_class: type[Model] | None
    # These may change when a run resumes.
    on_validation: Callable[[dict[str, float]], object] | None
    attn_implementation: str | None
    precision: str | None
    save_every: int | None
    micro_batch_tokens: int | None
    test: bool
    trackers: Sequence[str]
    license: str | None
    push_to_hub: str | None
    private: bool
    command: str | None

    def __post_init__(self) -> None:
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
        for name, text in {"output": str(self.output), "from_model": self.from_model or ""}.items():
            check_utf8(text, f"`{name}`")
        for path in self.monolingual:
            if not isinstance(path, str | Path):
                raise UserError(f"`monolingual` takes the path of a text file, not a {type(path).__name__}.")
            check_utf8(str(path), "`monolingual`")
        check_utf8(self.command or self.as_call(), "The command")

    @property
    def class_name(self) -> str | None:
        return None if self.model_class in (None, Model) else getattr(self.model_class, "__name__", None)

    def languages(self, parent_config: Any, earlier: RunRecord | None) -> dict[str, Any]:
        """The `source`, `target` and `both_directions` to train. Fine-tuning defaults to the parent's."""
        source, target, both = "", "", False
        if parent_config:
            directions = main_directions(parent_config)
            if self.source or self.target:
                with suppress(UserError):  # a direction that is new to the parent
                    directions = [choose_direction(parent_config, self.source, self.target)]
            source, target, both = as_trained(directions)
        elif earlier and self.from_model:
            source, target, both = earlier.data.source, earlier.data.target, earlier.data.both_directions
        source, target = self.source or source, self.target or target
        if source and source == target and not (self.source and self.target):
            raise UserError(
                f"The model would translate {source} to {source}. Give both `source` and `target`."
            )
        return {
            "source": source or None,
            "target": target or None,
            "both_directions": self.both_directions or (both and not (self.source or self.target)),
        }

    def as_call(self) -> str:
        """The call of `train` that asks for this, for the card."""
        keywords = {
            name: getattr(self, name) for name in ("source", "target", "preset", "from_model", "revision")
        }
        methods = {"both_directions": self.both_directions, "monolingual": list(map(str, self.monolingual))}
        methods["clean"] = self.reading["clean"]
        keywords |= self.requested | {name: value for name, value in methods.items() if value}
        data = repr(str(self.data)) if isinstance(self.data, str | Path) else "data"
        arguments = [data, repr(str(self.output))]
        arguments += [f"{name}={value!r}" for name, value in keywords.items() if value is not None]
        if self.model_class:
            arguments.append(f"model_class={self.model_class.__name__}")
        return f"train({', '.join(arguments)})"


def requested_settings(
    sources: SettingsSource | Sequence[SettingsSource] | None,
    keywords: dict[str, Any],
    preset: str,
    fine_tuning: bool,
) -> tuple[dict[str, Any], dict[str, Any]]:
    """A request's `requested` and `left_open`.

    Each file or mapping overrides those before it. Keywords that are not None come last.
    """
    listed = [sources] if isinstance(sources, str | Path | Mapping) else sources or []
    layers = [x if isinstance(x, Mapping) else read_settings(Path(x), fine_tuning) for x in listed]
    layers.append({name: value for name, value in keywords.items() if value is not None})
    requested, repeated, unchosen = dict[str, Any](), dict[str, Any](), dict[str, Any]()
    for layer in layers:
        given = repeating(layer) if isinstance(layer, RunRecord) else layer
        given = {
            name.replace("-", "_"): x.item() if isinstance(x, np.generic) else x for name, x in given.items()
        }
        replaced = {*given, *(LENGTHS if given.keys() & set(LENGTHS) else ())}
        requested = {name: value for name, value in requested.items() if name not in replaced} | given
        unchosen = {name: value for name, value in unchosen.items() if name not in replaced}
        if isinstance(layer, RunRecord):
            repeated, unchosen = given, left_open(layer)
    for name in derived_again(requested, repeated, unchosen):
        requested[name] = unchosen[name]
        if name not in LENGTHS and unchosen[name] == getattr(PRESETS.get(preset), name, None):
            del requested[name]  # some rules apply only to what is left to the preset
    return requested, unchosen


def read_settings(path: Path, fine_tuning: bool = False) -> dict[str, Any] | RunRecord:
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
