"""A run's metrics: the progress line, metrics.jsonl and Accelerate's trackers, such as TensorBoard."""

import json
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from accelerate import PartialState
from accelerate.tracking import LOGGER_TYPE_TO_CLASS, GeneralTracker, get_available_trackers
from tqdm import tqdm

from ...errors import UserError
from ...runtime.console import StandardError
from ...runtime.processes import ProcessGroup
from ..folder import RunFolder

SHOWN = {
    "loss": "loss {:.3f}",
    "validation_loss": "val {:.3f}",
    "validation_bleu": "BLEU {:.1f}",
    "validation_chrf": "chrF {:.1f}",
    "tokens_per_second": "{:,.0f} tokens/s",
}


class ProgressLine(tqdm):
    monitor_interval = 0  # or tqdm starts a thread that outlives the run


class Monitor:
    def __init__(
        self,
        group: ProcessGroup,
        folder: RunFolder,
        trackers: Sequence[Any],
        metrics_size: int,
        progress: float,
    ) -> None:
        """metrics.jsonl is cut to `metrics_size` bytes: later rows are of updates that will be made again."""
        self.group, self.folder, self.trackers = group, folder, trackers
        self.latest: dict[str, float] = {}
        self.size = group.on_main(lambda: self._keep_whole_rows(metrics_size))
        stream = StandardError()
        self.line = ProgressLine(
            total=1.0,
            initial=min(progress, 1.0),
            file=stream,
            bar_format="{percentage:3.0f}%|{bar}| {remaining} left{postfix}",
            dynamic_ncols=stream.isatty(),
            disable=not group.is_main,
            mininterval=0.2 if stream.isatty() else 30,
            miniters=0,
            smoothing=0,
        )

    def advance(self, progress: float) -> None:
        self.line.update(min(progress, 1.0) - self.line.n)

    def log(self, step: int, metrics: dict[str, float]) -> None:
        self.size = self.group.on_main(lambda: self._write(step, metrics))
        self.latest |= metrics
        parts = [form.format(self.latest[name]) for name, form in SHOWN.items() if name in self.latest]
        self.line.set_postfix_str(", ".join([f"update {step:,}", *parts]), refresh=False)

    def close(self) -> None:
        self.line.close()

    def _keep_whole_rows(self, size: int) -> int:
        """Cut the file to its last whole line within `size` bytes. A power cut can leave half a line."""
        with self.folder.writing(), self.folder.metrics.open("ab+") as file:
            file.seek(0)
            file.truncate(end := file.read(size).rfind(b"\n") + 1)
            return end

    def _write(self, step: int, metrics: dict[str, float]) -> int:
        if self.group.accelerator:
            self.group.accelerator.log(metrics, step=step)
        for tracker in self.trackers:
            tracker.log(metrics, step=step)
        with self.folder.writing(), self.folder.metrics.open("ab") as file:
            file.write(json.dumps({"step": step, **metrics}).encode() + b"\n")
            return file.tell()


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
    """Start each tracker. Its files go in the run's `logs`, or its project is named after the run."""
    with ExitStack() as leaving:
        trackers = []
        for name in dict.fromkeys(names):
            PartialState()  # Accelerate's logger raises an error unless this exists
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
