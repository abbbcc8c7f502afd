"""A trained model's card, written from the record of its run."""

import json
import re
from pathlib import Path
from typing import Any

from huggingface_hub import EvalResult, ModelCard, ModelCardData

from ..data.directions import Direction, needs_tags, tag, tagged
from ..data.languages import base_language
from .curve import draw_curve

TEMPLATE = Path(__file__).with_name("card.jinja")
CURVE = "training_curve.png"
# The Hub's name for each metric, ours, and the record's keys for its value and its signature
METRICS = [("sacrebleu", "BLEU", "bleu", "signature"), ("chrf", "chrF", "chrf", "chrf_signature")]


def write_card(folder: Path, record: dict[str, Any]) -> None:
    """Write `README.md`, and the training curve from `metrics.jsonl`. `record` is `run.json`'s content."""
    data = record["data"]
    synthetic = data["name"] == "sample"
    directions = _directions(data)
    first = directions[0]
    example = "The man sees the ball." if base_language(first.source) == "en" else "Your sentence goes here."
    card = ModelCard.from_template(
        _metadata(folder.resolve().name, record, synthetic),
        template_str=TEMPLATE.read_text(encoding="utf-8"),
        run=record,
        data=data,
        synthetic=synthetic,
        curve=CURVE
        if draw_curve(folder / "metrics.jsonl", folder / CURVE, record.get("saved_step"))
        else None,
        model_id=_literal(folder.as_posix()),
        directions=directions,
        tags=list(dict.fromkeys(tag(each.target) for each in directions)) if needs_tags(directions) else [],
        example=example,
        model_input=tagged(example, first.target) if needs_tags(directions) else example,
        literal=_literal,
        code=_code_span,
        block=_code_block,
    )
    card.save(folder / "README.md")


def _metadata(name: str, record: dict[str, Any], synthetic: bool) -> ModelCardData:
    """The Hub refuses a card whose languages, datasets or base model are not real ids."""
    data, parent = record["data"], record["from"] or ""
    results = [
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
    languages = dict.fromkeys(base_language(code) for direction in _directions(data) for code in direction)
    hub_ids = [part["hub_id"] for part in data.get("corpora") or [data]]
    parent_is_on_hub = re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", parent) and not Path(parent).exists()
    return ModelCardData(
        model_name=name,
        library_name="transformers",
        pipeline_tag="translation",
        tags=["vanilla_transformer"],
        language=[code for code in languages if re.fullmatch("[a-z]{2,3}", code)] or None,
        license=record["license"],
        datasets=list(dict.fromkeys(filter(None, hub_ids))) or None,
        base_model=parent if parent_is_on_hub else None,
        metrics=[metric for metric, *_ in METRICS],
        eval_results=results or None,
    )


def _directions(data: dict[str, Any]) -> list[Direction]:
    return [Direction(*pair) for pair in data.get("directions") or [(data["source"], data["target"])]]


def _literal(text: str) -> str:
    """A string in Python."""
    return json.dumps(text, ensure_ascii=False)


def _code_span(value: object) -> str:
    """Markdown that shows any text literally, on one line."""
    text = " ".join(str(value).split())
    fence = _fence(text, 1)
    return f"{fence} {text} {fence}" if "`" in text or not text else f"`{text}`"


def _code_block(language: str, caller: Any) -> str:
    """The same for the body of a Jinja `call` block."""
    text = caller().strip()
    return f"{_fence(text, 3)}{language}\n{text}\n{_fence(text, 3)}"


def _fence(text: str, shortest: int) -> str:
    return "`" * max([shortest, *(len(run) + 1 for run in re.findall("`+", text))])
