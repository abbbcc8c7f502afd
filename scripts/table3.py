"""Repeat the paper's Table 3 on any corpus: train each variation with several seeds, and print the table.

Sizes vary by the paper's ratios, rounded, so with `--preset base` the rows are the paper's own. As there,
scores are on the validation set, with no averaging. A run that overfits is scored at its best checkpoint.
`p` is the p-value of a row's difference from the baseline in BLEU. With one seed, it leaves out seeds' noise.
The same command again resumes, and more `--seeds` or `--rows` train only what is missing.

For example:
    python scripts/table3.py --data bentrevett/multi30k --source en --target de --epochs 3 --output runs
"""

import argparse
import itertools
from pathlib import Path
from typing import Any, NamedTuple

from vanilla_transformer import Translator, train
from vanilla_transformer.cli.options import flag, positive
from vanilla_transformer.errors import UserError
from vanilla_transformer.inference.evaluation import evaluate_models
from vanilla_transformer.training.presets import PRESETS
from vanilla_transformer.training.settings import Settings

# What all rows share. A structured start needs sinusoids and several heads, so would favour the baseline.
COMMON = {"initializer": "random", "dropout": 0.1, "consistency": 0.0, "average": 1}


class Row(NamedTuple):
    """A change to the baseline, and the paper's scores for it on newstest2013."""

    group: str
    change: dict[str, Any]
    perplexity: float
    bleu: float


def rows_for(preset: Settings) -> list[Row]:
    """The baseline, and then the paper's variations in its order."""
    heads, d_k = preset.num_heads, preset.d_model // preset.num_heads

    def layers(share: float) -> dict[str, int]:
        return {x: max(1, round(share * getattr(preset, x))) for x in ("encoder_layers", "decoder_layers")}

    return [
        Row("", {}, 4.92, 25.8),
        Row("A", {"num_heads": 1}, 5.29, 24.9),
        Row("A", {"num_heads": heads // 2}, 5.00, 25.5),
        Row("A", {"num_heads": heads * 2}, 4.91, 25.8),
        Row("A", {"num_heads": heads * 4}, 5.01, 25.4),
        Row("B", {"d_k": d_k // 4}, 5.16, 25.1),
        Row("B", {"d_k": d_k // 2}, 5.01, 25.4),
        Row("C", layers(2 / 6), 6.11, 23.7),
        Row("C", layers(4 / 6), 5.19, 25.3),
        Row("C", layers(8 / 6), 4.88, 25.5),
        Row("C", {"d_model": preset.d_model // 2}, 5.75, 24.5),
        Row("C", {"d_model": preset.d_model * 2}, 4.66, 26.0),
        Row("C", {"d_ff": preset.d_ff // 2}, 5.12, 25.4),
        Row("C", {"d_ff": preset.d_ff * 2}, 4.75, 26.2),
        Row("D", {"dropout": 0.0}, 5.77, 24.6),
        Row("D", {"dropout": 0.2}, 4.95, 25.5),
        Row("D", {"label_smoothing": 0.0}, 4.67, 25.3),
        Row("D", {"label_smoothing": 0.2}, 5.47, 25.7),
        Row("E", {"position_encoding": "learned"}, 4.92, 25.7),
    ]


def parse(argv: list[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    add = parser.add_argument
    add("--data", required=True)
    add("--data-config", help="a Hub dataset's config, such as de-en")
    add("--source")
    add("--target")
    add("--output", type=Path, required=True, help="a folder for the runs")
    add("--preset", choices=[name for name in PRESETS if name != "big"], default="small")
    length = parser.add_mutually_exclusive_group()
    length.add_argument("--epochs", type=float)
    length.add_argument("--steps", type=positive)
    add("--seeds", type=positive, default=3, help="runs for each row (default: 3)")
    add("--rows", nargs="+", choices=list("ABCDE"), default=list("ABCDE"), help="only these groups of rows")
    return parser.parse_args(argv)


def main(argv: list[str] | None = None) -> None:
    args = parse(argv)
    preset = PRESETS[args.preset]
    rows = [row for row in rows_for(preset) if not row.group or row.group in args.rows]
    reading = {name: getattr(args, name) for name in ("source", "target", "data_config")}
    same = reading | COMMON | {"preset": args.preset, "epochs": args.epochs, "steps": args.steps}
    same["length_penalty"] = preset.length_penalty  # or each run might fit its own
    seeds = range(1, args.seeds + 1)

    def folder(row: Row, seed: int) -> Path:
        name = "-".join(f"{setting}={value}" for setting, value in row.change.items()) or "baseline"
        return args.output / name / f"seed-{seed}"

    baseline = train(args.data, folder(rows[0], 1), seed=1, **same)
    recipe = recipe_of(baseline.record)
    for seed, row in [*itertools.product(seeds, rows)][1:]:
        # The paper's rate follows d_model alone (equation 3). The defaults of `small` follow d_ff too.
        width = row.change.get("d_model", preset.d_model) / preset.d_model
        own = row.change | {"seed": seed, "learning_rate": recipe["learning_rate"] * width**-0.5}
        run = train(args.data, folder(row, seed), precision=recipe["precision"], **same | own)
        expected = recipe | own
        if others := [name for name, value in recipe_of(run.record).items() if value != expected.get(name)]:
            raise UserError(
                f"{folder(row, seed)} also differs from the baseline in {', '.join(others)}, so the two do "
                "not compare. Remove the older of them, or choose another `output`."
            )
    if not baseline.is_main:
        return

    def translators(row: Row) -> list[Translator]:
        return [Translator.from_pretrained(folder(row, seed)) for seed in seeds]

    print("| Row | Change | Perplexity | BLEU | p | The paper's perplexity | Its BLEU |")
    print("|---|---|---:|---:|---:|---:|---:|")
    for row in rows:
        baselines = translators(rows[0]) if row.change else []
        scores = evaluate_models(translators(row), args.data, "validation", baselines=baselines, **reading)
        change = " ".join(f"{flag(setting)} {value}" for setting, value in row.change.items())
        cells = [row.group, f"`{change}`" if change else "None"]
        cells += [with_spread(scores, "perplexity"), with_spread(scores, "bleu")]
        cells += [f"{scores['p_value']:.2g}" if baselines else "", f"{row.perplexity:.2f}", f"{row.bleu:.1f}"]
        print(f"| {' | '.join(cells)} |", flush=True)


def recipe_of(record: dict[str, Any]) -> dict[str, Any]:
    """How a run was trained. One that an earlier command finished may have had other defaults."""
    release = record["versions"]["vanilla_transformer"]
    return record["settings"] | {"precision": record["precision"], "release": release}


def with_spread(scores: dict[str, Any], name: str) -> str:
    """The mean over the seeds, and their standard deviation, if there is such a score."""
    return " ± ".join(f"{scores[key]:.2f}" for key in (name, f"{name}_sd") if key in scores)


if __name__ == "__main__":
    try:
        main()
    except UserError as error:
        raise SystemExit(f"table3.py: error: {error}") from None
