"""Settings from files, of which a finished run's `run.json` repeats that run."""

import json
import logging
import tomllib
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from ..errors import UserError
from .presets import PRESETS
from .record import RunRecord
from .settings import LENGTHS, Settings

logger = logging.getLogger(__name__)
EXPOSURE = (*LENGTHS, "batch_tokens")  # what decides how often each pair is seen
BATCHES = ("batch_tokens", "tokenizer", "vocab_size", "max_length")  # what decides the updates in an epoch
# The settings that a run can derive, and from what. Each is listed after those that it depends on.
DERIVED_FROM = {
    "steps": BATCHES,
    "epochs": BATCHES,
    "augment": ("tokenizer",),
    "warmup": LENGTHS,
    "learning_rate": ("d_model", "d_ff", "warmup", *LENGTHS),
    "weight_decay": LENGTHS,
    "consistency": EXPOSURE,
    "dropout": (*EXPOSURE, "consistency"),
    "shortlist": (*EXPOSURE, "consistency"),
    "length_penalty": (),  # every run that is free to do so fits it again
}


def read_settings(
    sources: Sequence[Any], preset: str, fine_tuning: bool
) -> tuple[dict[str, Any], dict[str, Any]]:
    """`requested` and `left_open`. Each source overrides those before it.

    A run.json repeats its run: a setting that the user chose stays, and one that the run derived is
    derived again if a setting that it depends on has changed.
    """
    layers = [x if isinstance(x, Mapping) else _read(Path(x), fine_tuning) for x in sources]
    requested, repeated, unchosen = dict[str, Any](), dict[str, Any](), dict[str, Any]()
    for layer in layers:
        given = _settings_to_repeat(layer) if isinstance(layer, RunRecord) else layer
        given = {
            name.replace("-", "_"): x.item() if isinstance(x, np.generic) else x for name, x in given.items()
        }
        replaced = {*given, *(LENGTHS if given.keys() & set(LENGTHS) else ())}
        requested = {name: value for name, value in requested.items() if name not in replaced} | given
        unchosen = {name: value for name, value in unchosen.items() if name not in replaced}
        if isinstance(layer, RunRecord):
            repeated, unchosen = given, _left_open(layer)
    for name in derived_again(requested, repeated, unchosen):
        requested[name] = unchosen[name]
        if name not in LENGTHS and unchosen[name] == getattr(PRESETS.get(preset), name, None):
            del requested[name]  # some rules apply only to what is left to the preset
    return requested, unchosen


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
    methods |= {"monolingual": bool(record.data.monolingual), "teacher": bool(record.teacher)}
    if record.continued:
        logger.warning("The run of %s went on from another. This one makes its updates in one go.", path)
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


def derived_again(requested: dict[str, Any], repeated: dict[str, Any], unchosen: dict[str, Any]) -> list[str]:
    """The settings that a `repeated` run derived (`unchosen`), and whose inputs `requested` has changed."""
    changed = {name for name, value in repeated.items() if requested.get(name) != value}
    again = []
    for name in filter(unchosen.__contains__, DERIVED_FROM):
        if changed.intersection(DERIVED_FROM[name]):
            again.append(name)
            changed |= {name} if unchosen[name] is None else set()  # a preset's number stays what it is
    return again
