"""The models that a model's weights come from, whose licences and terms still hold for it.

A lineage is a list of records, with the nearest ancestor first. A parent is recorded here with the whole text
of its card, and of its licence if the card names none. The package cuts such a record down to the terms.
"""

import os
import re
from collections.abc import Callable
from pathlib import Path
from textwrap import indent
from typing import Any

Lineage = list[dict[str, Any]]

HUB_OPTIONS = ("cache_dir", "force_download", "local_files_only", "revision", "subfolder", "token")
LICENCE_FILES = ("LICENSE", "LICENSE.md", "LICENSE.txt")
UNKNOWN_TERMS = "Its card was not at hand, so its terms are unknown. See its page on the Hub."
INTRODUCTION = (
    "## Lineage\n\nThese weights derive from the following, nearest first. "
    "Their terms and credit hold for this model too.\n"
)


def with_parent(name: str, find: Callable[[str], str | Path | None], its_lineage: Any) -> Lineage:
    """The lineage of a child of the folder or Hub id `name`. `find` gives its files' paths."""
    # The parent's own ancestors are in `its_lineage`, so that section of its card is left out.
    card = re.sub(r"(?ms)^## Lineage\n.*?(?=^## |\Z)", "", read_text(find("README.md")))
    licence = re.match(r"\s*---\n(?:(?!---).*\n)*license: +(?!other|null)(\w\S*)", card)
    licence_file = None if licence else next(filter(None, map(find, LICENCE_FILES)), None)
    texts = {"license": licence and licence[1], "README.md": card, "LICENSE": read_text(licence_file)}
    if os.path.exists(name):
        parent = {"name": short_name(os.path.abspath(name))}
    else:
        parent = {"name": name, "hub_id": name} | ({} if any(texts.values()) else {"terms": UNKNOWN_TERMS})
    return [parent | texts, *(its_lineage if isinstance(its_lineage, list) else [])]


def read_text(path: str | Path | None) -> str:
    return Path(path).read_text("utf-8-sig", errors="replace") if path else ""


def quote_records(lineage: Lineage) -> str:
    """A section of Markdown with all that is recorded of each ancestor."""
    records = ("\n".join(f"{key}: {value}" for key, value in model.items() if value) for model in lineage)
    return "".join([INTRODUCTION, *(f"\n{indent(record, '    ')}\n" for record in records)])


def short_name(path: str) -> str:
    """The last part of a path, which says nothing of the machine or, for a home folder, of its user."""
    *folders, name = re.split(r"[/\\]+", path.rstrip("/\\"))
    is_home = folders[-1:] in (["home"], ["Users"]) or Path(path) == Path.home() or name.startswith("~")
    return "home" if is_home else name
