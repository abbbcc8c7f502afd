"""The training curve on a model's card."""

import json
from contextlib import suppress
from pathlib import Path

from matplotlib.figure import Figure

# For each panel, its axis's label, and the name and label of each line
PANELS = {
    "loss per token": {"loss": "training", "validation_loss": "validation"},
    "score on a validation sample": {"validation_bleu": "BLEU", "validation_chrf": "chrF"},
}


def draw_curve(metrics: Path, picture: Path, saved_step: int | None) -> bool:
    """Plot the metrics against updates, if the run logged any."""
    series = read_series(metrics)
    panels = {label: lines for label, lines in PANELS.items() if lines.keys() & series.keys()}
    if not panels:
        return False
    figure = Figure(figsize=(4.8 * len(panels), 3.4), layout="constrained")
    for number, (quantity, lines) in enumerate(panels.items(), 1):
        axes = figure.add_subplot(1, len(panels), number, xlabel="update", ylabel=quantity)
        for name, label in lines.items():
            if points := series.get(name):
                axes.plot([*points], [*points.values()], label=label, marker="." if len(points) < 30 else "")
        if saved_step and saved_step < max(series.get("validation_loss") or [0]):
            axes.axvline(saved_step, color="grey", linestyle="--", label="saved")
        axes.grid(alpha=0.3)
        axes.legend(frameon=False)
    figure.savefig(picture, dpi=110)
    return True


def read_series(metrics: Path) -> dict[str, dict[int, float]]:
    """Each metric's values by update. Damaged rows are skipped."""
    series: dict[str, dict[int, float]] = {}
    for line in metrics.read_bytes().splitlines() if metrics.is_file() else []:
        with suppress(ValueError, TypeError, KeyError, AttributeError):
            row = json.loads(line.decode())
            step, values = int(row["step"]), {name: float(value) for name, value in row.items()}
            for name, value in values.items():
                series.setdefault(name, {})[step] = value
    return series
