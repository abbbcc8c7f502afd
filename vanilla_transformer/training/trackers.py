"""Accelerate's experiment trackers, such as TensorBoard and Weights & Biases."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from accelerate import PartialState
from accelerate.tracking import LOGGER_TYPE_TO_CLASS, GeneralTracker, get_available_trackers

from ..errors import UserError


def check_trackers(names: Sequence[str]) -> None:
    installed = [str(tracker) for tracker in get_available_trackers()]
    for name in names:
        if name not in LOGGER_TYPE_TO_CLASS:
            raise UserError(f"`tracker` must be one of {', '.join(LOGGER_TYPE_TO_CLASS)}, not {name!r}.")
        if name not in installed:
            raise UserError(f"The tracker {name} is not installed: pip install {name}")


@contextmanager
def open_trackers(
    names: Sequence[str], folder: Path, settings: dict[str, Any]
) -> Iterator[list[GeneralTracker]]:
    """One that writes files keeps them in the run's `logs`. A service's project has the run's name."""
    with ExitStack() as leaving:
        trackers = []
        for name in dict.fromkeys(names):
            PartialState()  # their logging needs it to exist
            kind: Any = LOGGER_TYPE_TO_CLASS[name]
            tracker = (
                kind("logs", str(folder)) if kind.requires_logging_directory else kind(folder.resolve().name)
            )
            tracker.start()
            leaving.callback(tracker.finish)
            tracker.store_init_configuration(
                {key: value for key, value in settings.items() if value is not None}
            )
            trackers.append(tracker)
        yield trackers
