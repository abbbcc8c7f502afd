"""What a model was trained on, in a line for the people who use it."""

import re
from contextlib import suppress
from pathlib import Path

from .reading import read_json


def trained_on(name: str | Path) -> str:
    """By the record of its run, or else its card. It is "" if they do not say. No folder's path is given."""
    with suppress(OSError, ValueError, KeyError, TypeError):
        run = read_json(Path(name, "run.json"))
        corpora = run["data"].get("corpora") or [run["data"]]
        counts: dict[str, int] = {}
        for corpus in corpora:  # a corpus is listed once for each direction
            title = corpus["hub_id"] or Path(corpus["name"]).name
            title = "synthetic sample sentences" if corpus["name"] == "sample" else title
            counts[title] = max(counts.get(title, 0), corpus["pairs"])
        listed = ", ".join(f"{title} ({count:,} sentence pairs)" for title, count in counts.items())
        return listed + (f", starting from the model {Path(run['from']).name}" if run.get("from") else "")
    with suppress(OSError, ValueError):
        from huggingface_hub import ModelCard

        card = ModelCard(Path(name, "README.md").read_text(encoding="utf-8"), ignore_metadata_errors=True)
        title = re.search(r"(?m)^# (.+)", card.text)
        datasets = card.data.get("datasets") or []
        listed = datasets if isinstance(datasets, str) else ", ".join(map(str, datasets))
        return f"{listed} ({title[1].strip()})" if listed and title else listed or (title[1] if title else "")
    return ""
