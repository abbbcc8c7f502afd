"""A run's metrics: the progress line, metrics.jsonl and the trackers."""

import json
from collections.abc import Sequence
from typing import Any

from tqdm import tqdm

from ..runtime.console import StandardError
from ..runtime.processes import ProcessGroup
from .folder import RunFolder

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
        """Metrics past `metrics_size` bytes belong to updates that were lost, and will be made again."""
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
        """A power cut can leave half a line."""
        with self.folder.writing(), self.folder.metrics.open("ab+") as file:
            file.seek(0)
            file.truncate(end := file.read(size).rfind(b"\n") + 1)
            return end

    def _write(self, step: int, metrics: dict[str, float]) -> int:
        for tracker in self.trackers:
            tracker.log(metrics, step=step)
        with self.folder.writing(), self.folder.metrics.open("ab") as file:
            file.write(json.dumps({"step": step, **metrics}).encode() + b"\n")
            return file.tell()
