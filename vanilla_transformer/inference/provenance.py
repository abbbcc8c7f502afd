"""What a model's files say of its data and its ancestors. Nothing here imports PyTorch or Transformers."""

import os
import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from ..ancestors import Lineage, short_name, with_parent
from ..errors import UserError
from ..lineage import Card, ancestor, summarised, whole_files, words
from .model_files import SECTION, ModelFiles

HUB_ID = re.compile(r"\w[\w.-]*/\w[\w.-]*")
MOST_GENERATIONS = 20  # how far back to follow cards that name only their parent


def read_card(files: ModelFiles) -> Card:
    return Card.read(files.find("README.md"))


def trained_on(name: str | Path, revision: str | None = None) -> str:
    """What a model was trained on, in a line for the people who use it. It is "" if nothing says."""
    files = ModelFiles(name, {"revision": revision})
    with suppress(OSError, ValueError, KeyError, TypeError):
        return (files.json("config.json") or {})[SECTION]["trained_on"]  # of an export
    with suppress(OSError, ValueError, KeyError, TypeError):
        run = files.json("run.json") or {}
        counts: dict[str, int] = {}
        for corpus in run["data"].get("corpora") or [run["data"]]:  # each is listed once for each direction
            title = corpus["hub_id"] or short_name(corpus["name"])
            title = "synthetic sample sentences" if corpus["name"] == "sample" else title
            counts[title] = max(counts.get(title, 0), corpus["pairs"])
        listed = ", ".join(f"{title} ({count:,} sentence pairs)" for title, count in counts.items())
        if teachers := run.get("teacher", {}).get("names"):
            listed += f", as translated by {' and '.join(map(short_name, teachers))}"
        return listed + (f", starting from the model {short_name(run['from'])}" if run.get("from") else "")
    with suppress(OSError, ValueError):
        card = read_card(files)
        heading = re.search(r"(?m)^#{1,3} (.+)", card.text)
        title = heading[1].strip() if heading else ""
        listed = ", ".join(words(card.metadata.get("datasets")))
        return f"{listed} ({title})" if listed and title else listed or title
    return ""


def lineage(name: str | Path, revision: str | None = None, _depth: int = 0) -> Lineage:
    """The model, then its parent, and so on. A checkpoint's file stands for its run."""
    if os.path.isfile(name):
        name = Path(name).absolute().parent.parent
        if not (name / "run.json").is_file():  # it was copied elsewhere
            return []
    files = ModelFiles(name, {"revision": revision})
    card, run, config = read_card(files), {}, {}
    with suppress(UserError):
        config = files.json("config.json") or {}
        run = (files.is_local and files.json("run.json")) or {}
    own, *ancestors = with_parent(
        files.name, files.find, run.get("lineage") or config.get("lineage"), whole_files
    )
    found = summarised([own | {"license": run.get("license")}, *ancestors])
    # Other people's cards, and those of release 0.2, name only the parent.
    on_hub = list(filter(is_on_hub, words(card.metadata.get("base_model"))))
    parent = next(iter(on_hub or words(run.get("from"))), files.name)
    if found[1:] or parent == files.name or _depth == MOST_GENERATIONS:
        return found
    return [*found, *lineage_if_found(parent, is_hub_id=bool(on_hub), _depth=_depth + 1)]


def joined_lineage(names: Iterable[str]) -> Lineage:
    """These models, and then their ancestors, each once."""
    each = [lineage(name) for name in names]
    listed = [*(x for found in each for x in found[:1]), *(x for found in each for x in found[1:])]
    return [model for i, model in enumerate(listed) if model not in listed[:i]]


def lineage_if_found(name: str, is_hub_id: bool, _depth: int = 0) -> Lineage:
    """The lineage of a model that may have been moved or deleted. Its name is then all that is known."""
    if is_hub_id or os.path.isdir(name):
        with suppress(UserError):
            return lineage(name, None, _depth)
    return [ancestor({"name": name, "hub_id": name} if is_hub_id else {"name": short_name(name)})]


def is_on_hub(name: str) -> bool:
    return bool(HUB_ID.fullmatch(name)) and not os.path.exists(name)
