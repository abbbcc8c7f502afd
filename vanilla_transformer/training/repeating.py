"""Repeating a run from its `run.json`: what was chosen stays, and what was derived follows any change."""

from dataclasses import asdict
from typing import Any

from .presets import PRESETS
from .record import RunRecord
from .settings import LENGTHS, Settings

EPOCHS = (*LENGTHS, "batch_tokens")  # what decides how often each pair is seen
BATCHES = ("batch_tokens", "tokenizer", "vocab_size", "max_length")  # and how many updates an epoch has
# The settings that `presets.py` or `selection.py` can derive, and from what. Each is below those it needs.
DERIVED_FROM = {
    "steps": BATCHES,
    "epochs": BATCHES,
    "augment": ("tokenizer",),
    "warmup": LENGTHS,
    "learning_rate": ("d_model", "warmup", *LENGTHS),
    "weight_decay": LENGTHS,
    "consistency": EPOCHS,
    "dropout": (*EPOCHS, "consistency"),
    "shortlist": (*EPOCHS, "consistency"),
    "length_penalty": (),  # every run that is free to do so fits it again
}


def repeating(record: RunRecord) -> dict[str, Any]:
    """The settings that repeat a run. One that was stopped early had its schedule fitted to its plan."""
    return record.settings | ({} if record.stopped_early else {"steps": record.steps, "minutes": None})


def left_open(record: RunRecord) -> dict[str, Any]:
    """The settings that nobody chose for a run, each as it stood before its value was derived."""
    asked = asdict(PRESETS.get(record.preset, Settings())) | record.requested
    found = {name: asked[name] for name in DERIVED_FROM if record.requested.get(name) is None}
    if asked["minutes"] or record.requested.get("steps"):  # a timed run is repeated as the updates it made
        found = {name: value for name, value in found.items() if name not in LENGTHS}
    elif asked["epochs"]:
        found |= {"steps": None, "epochs": asked["epochs"]}
    return found | record.left_open


def derived_again(requested: dict[str, Any], repeated: dict[str, Any], unchosen: dict[str, Any]) -> list[str]:
    """Those of the `unchosen` settings that depend on one in which `requested` differs from `repeated`."""
    changed = {name for name, value in repeated.items() if requested.get(name) != value}
    again = []
    for name in filter(unchosen.__contains__, DERIVED_FROM):
        if changed.intersection(DERIVED_FROM[name]):
            again.append(name)
            changed |= {name} if unchosen[name] is None else set()  # a preset's number stays what it is
    return again
