"""A run's metrics: the progress bar, metrics.jsonl and Accelerate's trackers."""

import json
import sys

from tqdm import tqdm

from ..runtime.processes import Team
from .folder import RunFolder


class Monitor:
    def __init__(self, team: Team, folder: RunFolder, metrics_size: int, progress: float) -> None:
        """Metrics past `metrics_size` bytes belong to updates that were lost, and will be made again."""
        self.team, self.folder, self.size = team, folder, metrics_size
        self.latest: dict[str, float] = {}
        team.on_main(self._truncate)
        self.bar = tqdm(
            total=1.0,
            initial=progress,
            bar_format="{percentage:3.0f}%|{bar}| {remaining} left{postfix}",
            disable=not team.is_main,
            mininterval=0.2 if sys.stderr.isatty() else 30,
            maxinterval=60,
            miniters=0,
            smoothing=0,
        )

    def advance(self, progress: float) -> None:
        self.bar.update(min(progress, 1.0) - self.bar.n)

    def log(self, step: int, **metrics: float) -> None:
        self.size = self.team.on_main(lambda: self._append(json.dumps({"step": step, **metrics})))
        self.team.accelerator.log(metrics, step)
        self.latest |= metrics
        shown = {
            "loss": "loss {:.3f}",
            "validation_loss": "val {:.3f}",
            "tokens_per_second": "{:,.0f} tokens/s",
        }
        parts = [form.format(self.latest[name]) for name, form in shown.items() if name in self.latest]
        self.bar.set_postfix_str(", ".join([f"update {step:,}", *parts]), refresh=False)

    def _truncate(self) -> None:
        with self.folder.writing(), self.folder.metrics.open("ab+") as file:
            file.seek(0)
            file.truncate(file.read(self.size).rfind(b"\n") + 1)  # a power cut can leave half a line

    def _append(self, line: str) -> int:
        with self.folder.writing(), self.folder.metrics.open("ab") as file:
            file.write(line.encode() + b"\n")
            return file.tell()
