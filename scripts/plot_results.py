"""Plot validation BLEU against minutes of training. Each point is a whole run.

The runs are folders that `train` wrote, and a file of the lines that marian_baseline.py printed. For example:
    python scripts/plot_results.py runs/2 runs/10 --marian marian.jsonl --output bleu.png
"""

import argparse
import json
from pathlib import Path

from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("runs", nargs="+", type=Path)
    parser.add_argument("--marian", required=True, type=Path)
    parser.add_argument("--output", required=True)
    args = parser.parse_args(argv)
    ours = [json.loads((run / "run.json").read_text("utf-8")) for run in args.runs]
    marian = map(json.loads, args.marian.read_text("utf-8").splitlines())
    lines = {
        "vanilla-transformer train": [(run["minutes"], run["scores"]["validation"]["bleu"]) for run in ours],
        "MarianMTModel with Seq2SeqTrainer": [(run["minutes"], run["bleu"]) for run in marian],
    }

    figure = Figure(figsize=(6.4, 3.6), layout="constrained")
    axes = figure.subplots()
    for label, points in lines.items():
        axes.plot(*zip(*sorted(points), strict=True), marker="o", label=label)
        for point in points:
            axes.annotate(f"{point[1]:.1f}", point, (0, 7), textcoords="offset points", ha="center")
    axes.margins(x=0.08, y=0.15)
    axes.set(xscale="log", xlabel="minutes of training", ylabel="validation BLEU", ylim=(0, None))
    axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    axes.xaxis.set_major_formatter("{x:g}")
    axes.xaxis.set_minor_formatter(NullFormatter())
    axes.grid(alpha=0.3)
    axes.legend(frameon=False, loc="lower right")
    figure.savefig(args.output, dpi=110)


if __name__ == "__main__":
    main()
