"""The card of a trained model, with its training curve, from the record of its run; and an export's card."""

import json
import re
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from huggingface_hub import EvalResult, ModelCard, ModelCardData
from matplotlib.figure import Figure

from ..ancestors import Lineage, short_name
from ..data.directions import Direction, directions_of, tag, tagged, tagged_targets
from ..data.languages import base_language
from ..inference.provenance import is_on_hub, lineage_if_found
from ..lineage import Card, code, code_block, inherited, summarised, with_lineage, with_tags
from .local_paths import LocalPaths

CURVE = "training_curve.png"
# The Hub's name for each metric, ours, and the record's keys for its value and its signature
METRICS = [("sacrebleu", "BLEU", "bleu", "signature"), ("chrf", "chrF", "chrf", "chrf_signature")]
ABOUT = (
    "The Transformer of [Attention Is All You Need](https://arxiv.org/abs/1706.03762). It opens with the "
    "`vanilla-transformer` package, or in Transformers with `trust_remote_code=True`."
)
CORPUS_SIDES = ("src", "tgt", "trg")  # not listed as languages, though src and trg are valid codes
# For each panel of the curve, its axis's label, and the name and label of each line
PANELS = {
    "loss per token": {"loss": "training", "validation_loss": "validation"},
    "score on a validation sample": {"validation_bleu": "BLEU", "validation_chrf": "chrF"},
}


def write_card(folder: Path, record: dict[str, Any]) -> None:
    """Write `README.md`, and the training curve from `metrics.jsonl`. `record` is `run.json`'s content."""
    synthetic = record["data"]["name"] == "sample"
    if record["from"] and not record.get("lineage"):  # release 0.2 started this run
        record = record | {"lineage": lineage_if_found(record["from"], is_on_hub(record["from"]))}
    record = LocalPaths(record).shorten(record)
    data, lineage = record["data"], record.get("lineage") or []
    directions = [Direction(*pair) for pair in data.get("directions") or [(data["source"], data["target"])]]
    tags = tagged_targets(SimpleNamespace(directions=directions, tagged_targets=data.get("tagged_targets")))
    first = directions[0]
    example = "The man sees the ball." if base_language(first.source) == "en" else "Your sentence goes here."
    has_curve = draw_curve(folder / "metrics.jsonl", folder / CURVE, record.get("saved_step"))
    hub_ids = [corpus["hub_id"] for corpus in data.get("corpora") or [data]]
    metadata = _metadata(
        directions,
        lineage,
        record["license"],
        model_name=_name(folder),
        library_name="transformers",
        datasets=list(dict.fromkeys(filter(None, hub_ids))) or None,
        metrics=[metric for metric, *_ in METRICS],
        eval_results=_results(record, synthetic) or None,
    )
    _write(
        folder,
        "card.jinja",
        metadata,
        lineage,
        model_id=_literal(_name(folder)),
        directions=directions,
        tags=list(map(tag, tags)),
        run=record,
        inherits_licence=bool(metadata.license),
        data=data,
        synthetic=synthetic,
        curve=CURVE if has_curve else None,
        example=example,
        model_input=tagged(example, first.target) if first.target in tags else example,
    )


def write_export_card(
    folder: Path, output: Path, config: Any, lineage: Lineage, runtime: str, quantization: str | None
) -> None:
    """Write `README.md` in `folder`, the draft of `output`. `lineage` starts with the exported model."""
    lineage, directions = LocalPaths({}).shorten(lineage), directions_of(config)
    library = {"marian": "transformers", "onnx": "transformers.js"}.get(runtime, runtime)
    _write(
        folder,
        "export_card.jinja",
        _metadata(directions, lineage, None, library_name=library),
        lineage,
        model_id=_literal(_name(output)),
        directions=directions,
        tags=list(map(tag, tagged_targets(config))),
        runtime=runtime,
        quantization=quantization,
    )


def completed_card(card: Card, folder: Path, config: Any, lineage: Lineage) -> Card:
    """For a model that `train` did not save: its folder's card, if any, with what its config knows."""
    directions, text = directions_of(config), card.text or f"\n# {code(_name(folder))}\n\n{ABOUT}\n"
    facts = _metadata(
        directions, lineage, card.metadata.get("license"), library_name="transformers"
    ).to_dict()
    if not config.is_encoder_decoder:
        del facts["pipeline_tag"]
    else:
        text = with_tags(text, tagged_targets(config))
    own = {key: value for key, value in card.metadata.items() if value}
    return with_lineage(Card(facts | own, text), lineage)


def _write(folder: Path, template: str, metadata: ModelCardData, lineage: Lineage, **facts: Any) -> None:
    text = Path(__file__).with_name(template).read_text(encoding="utf-8")
    helpers: dict[str, Any] = {
        "literal": _literal,
        "code": code,
        "block": lambda x, caller: code_block(x, caller()),
    }
    card = ModelCard.from_template(metadata, template_str=text, lineage=lineage, **helpers, **facts)
    written = with_lineage(Card(card.data.to_dict(), card.text), summarised(lineage))
    (folder / "README.md").write_text(str(written), encoding="utf-8", newline="\n")


def _metadata(
    directions: list[Direction], lineage: Lineage, license: str | None, **fields: Any
) -> ModelCardData:
    codes = dict.fromkeys(
        base_language(code) for pair in directions for code in pair if code not in CORPUS_SIDES
    )
    fields |= {"license": license, "base_model": next((x["name"] for x in lineage if x["name"]), None)}
    fields |= inherited(lineage, license)
    return ModelCardData(
        pipeline_tag="translation",
        tags=["vanilla_transformer"],
        language=[x for x in codes if re.fullmatch("[a-z]{2,3}", x)] or None,  # the Hub takes no others
        **fields,
    )


def _results(record: dict[str, Any], synthetic: bool) -> list[EvalResult]:
    data = record["data"]
    return [
        EvalResult(
            task_type="translation",
            dataset_type=data["hub_id"] or ("synthetic" if synthetic else "custom"),
            dataset_name="sample (synthetic)" if synthetic else data["name"],
            dataset_config=direction or data["config"],
            dataset_split=split,
            metric_type=metric,
            metric_name=title,
            metric_value=round(scores[value], 2),
            metric_args={"signature": scores[signature]},
        )
        for split, combined in record["scores"].items()
        for direction, scores in combined.get("directions", {"": combined}).items()
        for metric, title, value, signature in METRICS
    ]


def draw_curve(metrics: Path, picture: Path, saved_step: int | None) -> bool:
    """Plot the metrics against updates, if the run logged any."""
    series = _read_series(metrics)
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


def _read_series(metrics: Path) -> dict[str, dict[int, float]]:
    """Each metric's values by update. Damaged rows are skipped."""
    series: dict[str, dict[int, float]] = {}
    for line in metrics.read_bytes().splitlines() if metrics.is_file() else []:
        with suppress(ValueError, TypeError, KeyError, AttributeError):
            row = json.loads(line.decode())
            step, values = int(row["step"]), {name: float(value) for name, value in row.items()}
            for name, value in values.items():
                series.setdefault(name, {})[step] = value
    return series


def _name(folder: Path) -> str:
    return short_name(str(folder.resolve()))


def _literal(text: str) -> str:
    """The text as a Python string literal."""
    return json.dumps(text, ensure_ascii=False)
