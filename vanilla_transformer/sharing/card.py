"""The card of a trained model, from the record of its run, and the card of an export.

A card is published, so `LocalPaths` keeps this machine's paths out of it: they name its users and hosts.
"""

import json
import os
import re
import shlex
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from huggingface_hub import EvalResult, ModelCard, ModelCardData
from matplotlib.figure import Figure

from ..ancestors import Lineage, inherited, short_name
from ..data.directions import Direction, directions_of, tag, tagged, tagged_targets
from ..data.languages import base_language
from ..lineage import Card, code, code_block, summarised, with_lineage, with_tags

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

ABSOLUTE = re.compile(
    r"""
    (?: (?<=file://) | (?<![\w/\\.<>~*})\]@-]) (?<!\]\() )   # not inside a word, a URL or a link's target
    (?: [A-Za-z]:[/\\]+ | (?:[\w.@-]+:)? (?:~\w*)? / | \\{2,} )  # a drive, [host:][~user]/, or a share
    [\w.] [^\s"'`<>|,;()]*
    (?: [ ] [\w-]+ [/\\] [^\s"'`<>|,;()]* )*                  # a folder's name may hold a space
    """,
    re.VERBOSE,
)
HOMES = ("home", "Users")
NOT_PRIVATE = ("api", "bin", "dev", "etc", "proc", "sys", "usr")
QUOTED = re.compile(r"'((?:\\.|[^'\\])*)'" + r'|"((?:\\.|[^"\\])*)"')


def write_card(folder: Path, record: dict[str, Any]) -> None:
    """Write `README.md`, and the training curve from `metrics.jsonl`. `record` is `run.json`'s content."""
    synthetic = record["data"]["name"] == "sample"
    if record["from"] and not record.get("lineage"):  # release 0.2 started this run
        from ..inference.provenance import is_on_hub, lineage_if_found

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
        eval_results=None
        if record.get("teacher", {}).get("is_agreement")
        else _results(record, synthetic) or None,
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
    license = card.metadata.get("license")
    facts = _metadata(directions, lineage, license, library_name="transformers").to_dict()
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


class LocalPaths:
    """The paths that a run was given, any `others`, and whatever else is plainly an absolute path."""

    def __init__(self, record: dict[str, Any], others: Iterable[str] = ()) -> None:
        data = record.get("data") or {}
        corpora = [*(data.get("corpora") or [data]), *data.get("monolingual", [])]
        public = {each.get("hub_id") for each in [*corpora, *record.get("lineage", [])]}
        given = [*others, record.get("from"), *(each.get("name") for each in corpora)]
        given += [record.get("continued", {}).get("run"), *record.get("teacher", {}).get("names", [])]
        self.short: dict[str, str] = {}
        for word in filter(None, [*given, *_arguments(record.get("command", ""))]):
            flag, path = word.split("=", 1) if re.match(r"--[\w-]+=", word) else ("", word)
            if path not in public and re.search(r"[/\\]", path) and not re.match("https?://", path):
                short = f"{flag}={short_name(path)}" if flag else short_name(path)
                self.short |= dict(zip(_spellings(word), _spellings(short), strict=True)) | {word: short}
        known = "|".join(map(re.escape, sorted(self.short, key=len, reverse=True))) or "(?!)"
        self.known = re.compile(rf"(?<![\w/\\.-])(?:{known})(?![\w-])")

    def shorten(self, value: Any) -> Any:
        """Text, or a JSON value, with each path cut down to its last part."""
        if isinstance(value, dict):
            return {self.shorten(key): self.shorten(item) for key, item in value.items()}
        if isinstance(value, list):
            return [self.shorten(item) for item in value]
        if not isinstance(value, str):
            return value
        text = self.known.sub(lambda path: self.short[path[0]], value)
        return ABSOLUTE.sub(lambda path: short_name(path[0]) if _is_local(path[0]) else path[0], text)


def first_absolute_path(text: str) -> str | None:
    return next(filter(_is_local, ABSOLUTE.findall(text)), None)


def _is_local(path: str) -> bool:
    """Whether a path names a place on someone's machine, unlike a route such as /translate, or /dev/null."""
    if not (from_root := re.match(r"(?:[\w.@-]{2,}:)?/(.*)", path)):
        return bool(re.search(r"\w[/\\]+[\w.]|^~", path.split(":")[-1]))
    top, *rest = from_root[1].split("/")
    if top.strip(".") in ("", *NOT_PRIVATE):
        return False
    return len(rest) >= 2 or top in HOMES or os.path.isdir(f"/{top}")


def _arguments(command: str) -> list[str]:
    """The words of a shell command, or the strings in a call of `train`."""
    if not command.startswith("train("):
        with suppress(ValueError):
            return shlex.split(re.sub(r"--push-to-hub[ =]\S+", "", command))
    return [single or double for single, double in QUOTED.findall(command)]


def _spellings(text: str) -> list[str]:
    """As a shell, Python and JSON quote it."""
    return [shlex.quote(text), repr(text), json.dumps(text, ensure_ascii=False)]
