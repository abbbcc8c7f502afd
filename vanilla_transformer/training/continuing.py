"""Making a finished run longer, in another folder. Its length counts from the first run's first update."""

import logging
import shutil
from dataclasses import replace
from pathlib import Path
from typing import Any

from ..errors import UserError
from ..runtime.checkpoints import Checkpoint, has_checkpoint
from .fine_tuning import FOR_NEW_MODELS
from .record import RunFolder, RunRecord
from .request import Request
from .run import ActiveRun
from .settings import LENGTHS, Settings

logger = logging.getLogger(__name__)
MAY_CHANGE = (*LENGTHS, "patience")
# A run from scratch derives these again for its whole length, unless the user chose them.
DERIVED = ("learning_rate", "weight_decay", "consistency", "dropout", "shortlist")


def inherit(run: ActiveRun, folder: str) -> None:
    """Fill in the request from the finished run's record or, when the longer run resumes, from its own."""
    request = run.request
    if run.earlier and run.earlier.continued.get("run") == folder:
        old, run.previous = run.earlier, run.earlier.continued
    else:
        old, run.previous = run.group.on_main(lambda: _finished_run(folder))
        run.previous_record = old
    _check_only_longer(request, old, run.previous)
    changes = {name: x for name, x in request.requested.items() if name in MAY_CHANGE and x is not None}
    changes = {name: x - run.previous["uncounted"].get(name, 0) for name, x in changes.items()}
    request.requested = {name: x for name, x in old.requested.items() if name not in LENGTHS} | changes
    request.preset, request.left_open = old.preset, old.left_open
    request.from_model, request.revision = old.from_model, old.revision
    request.source, request.target = request.source or old.data.source, request.target or old.data.target
    request.both_directions, request.clean = old.data.both_directions, old.data.clean
    files = old.teacher.get("monolingual") or [file["name"] for file in old.data.monolingual]
    request.monolingual = request.monolingual or files
    request.teacher = request.teacher or old.teacher.get("names", [])
    if not run.previous["has_checkpoint"]:
        logger.warning(
            f"{folder} kept no checkpoint, so this run goes on from its weights alone: it fine-tunes them "
            "for the rest of the length, with a new optimiser."
        )
        request.from_model, request.revision = folder, None
        request.requested = {name: x for name, x in request.requested.items() if name not in FOR_NEW_MODELS}
    run.choose_settings()


def check_same_text(run: ActiveRun) -> None:
    if run.previous_record and run.previous_record.data.fingerprint != run.mixture.fingerprint:
        raise UserError(
            f"{run.mixture.name} is not the text that {run.request.continue_from} was trained on. To train "
            "its model on other text, use `from_model`."
        )


def _finished_run(name: str) -> tuple[RunRecord, dict[str, Any]]:
    """Its record and its whole length. A run that goes on from weights alone leaves that "uncounted"."""
    folder = RunFolder(Path(name))
    record = folder.earlier_record() if (folder.path / "run.json").is_file() else None
    if record is None:
        raise UserError(f"{name} holds no run.json. To train another kind of model, use `from_model`.")
    if record.status != "finished":
        raise UserError(f"The run in {name} has not finished. Its own command resumes it.")
    uncounted, is_kept = record.continued.get("uncounted", {}), has_checkpoint(folder.checkpoints)
    whole = {length: getattr(record, length) + uncounted.get(length, 0) for length in LENGTHS}
    return record, whole | {
        "run": name,
        "has_checkpoint": is_kept,
        "uncounted": uncounted if is_kept else whole,
    }


def _check_only_longer(request: Request, old: RunRecord, previous: dict[str, Any]) -> None:
    if not any((request.requested.get(name) or 0) > previous[name] for name in LENGTHS):
        raise UserError(
            "Give a whole length that is greater than that of {run}: `steps` {steps}, `epochs` {epochs:.4g} "
            "or `minutes` {minutes:.3g}.".format(**previous)
        )
    had = old.settings | old.requested | vars(old) | vars(old.data)
    given = {name: getattr(request, name) or None for name in ("from_model", "both_directions", "clean")}
    given |= request.requested | {"preset": None if request.is_preset_open else request.preset}
    for name in ("teacher", "monolingual"):  # these may have moved, so their content is compared later
        had[name], given[name] = bool(had[name] or old.teacher), bool(getattr(request, name)) or None
    for name, value in given.items():
        if name not in MAY_CHANGE and value not in (None, had.get(name)):
            raise UserError(
                f"`{name}` was {had.get(name)} in {previous['run']}, and `continue_from` changes only "
                "the length. To train its model in another way, give it as `from_model` instead."
            )


def reopened(run: ActiveRun, wanted: Settings, last: Checkpoint) -> Checkpoint:
    """The finished run's `last` checkpoint as the longer run's first. The run is left ready for its plan."""
    is_fine_tuning, position = bool(run.request.from_model), last.facts["position"]
    changed = MAY_CHANGE if is_fine_tuning else (*MAY_CHANGE, *DERIVED)
    run.asked = replace(Settings(**last.facts["settings"]), **{x: getattr(wanted, x) for x in changed})
    run.first_weights = last.of_kind("weight") if is_fine_tuning else {}

    position = position | {"stopped": False, "snapshots": 0, "stale": 0, "cooling_from": 0, "cooling_to": 0}
    if run.asked.schedule == "linear" or last.facts["position"].get("cooling_to"):  # its rate fell to zero
        # The loss rises with the rate, so the best so far would be an unfair mark for `patience`.
        position |= {"warming_from": position["step"], "best_loss": None}
    if (metrics := RunFolder(Path(run.previous["run"])).metrics).is_file() and run.group.is_main:
        with run.folder.writing():
            shutil.copyfile(metrics, run.folder.metrics)
    tensors = {name: x for name, x in last.tensors.items() if not name.startswith("sum/")}
    return Checkpoint(tensors, last.facts | {"position": position})
