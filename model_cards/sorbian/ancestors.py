"""The models that a model's weights come from, whose licences and terms still hold for it.

A lineage is a list of records, with the nearest ancestor first. The rest of a card may be private.
"""

import os
import re
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from textwrap import indent
from typing import Any

Lineage = list[dict[str, Any]]
HUB_OPTIONS = ("cache_dir", "force_download", "local_files_only", "revision", "subfolder", "token")
LICENCE_FILES = ("LICENSE", "LICENSE.md", "LICENSE.txt")
UNKNOWN_TERMS = "Its card was not at hand, so its terms are unknown. See its page on the Hub."
OWN_LICENCE = ("license_name", "license_link")  # a card's fields beside `license: other`
TERMS_TITLE = re.compile(r"(?i)\b(terms|licen[cs]|credit|cit(e|ation|ing)|acknowledg|attribution|copyright)")
TERMS = re.compile(
    r"(?i)licen[cs]e|terms of|copyright|©|commercial|research (use|purposes|only)|for research"
    r"|\bCC[- ]?(BY|0)|\bcredit\b|attribution|developed by|redistribut"
)
OUR_WORDS = re.compile(r"(?ms)^## Lineage\n.*?(?=^## |\Z)|Its licence is `[^`]*`\.|<!-- push \w+ -->")
INTRODUCTION = (
    "## Lineage\n\nThese weights derive from the following, nearest first. "
    "Their terms and credit hold for this model too.\n"
)


def terms_in(card: str, licence: str) -> dict[str, Any]:
    """A card's licence and data, its sections on terms, and each other paragraph that speaks of them."""
    from huggingface_hub import ModelCard

    metadata: dict[str, Any] = {}
    with suppress(Exception):  # metadata that cannot be read is taken as text
        metadata, card = (parsed := ModelCard(card)).data.to_dict(), parsed.text
    terms = [licence] if metadata.get("license") in (None, "other") else []
    for section in re.split(r"(?m)^(?=## )", OUR_WORDS.sub("", card)):
        for heading, text in re.findall(r"(?ms)(^##+ [^\n]*|\A)(.*?)(?=^##+ |\Z)", section):
            is_on_terms = TERMS_TITLE.search(heading) or TERMS_TITLE.search(section.partition("\n")[0])
            terms += [x.strip() for x in re.split(r"\n(?=\n|[-*+] )", text) if is_on_terms or TERMS.search(x)]
    facts = {key: metadata.get(key) for key in ("license", *OWN_LICENCE, "datasets")}
    return facts | {"terms": "\n".join(terms).strip()}


def quote_records(lineage: Lineage) -> str:
    """A section of Markdown with all that is recorded of each ancestor."""
    records = ("\n".join(f"{key}: {value}" for key, value in model.items() if value) for model in lineage)
    return "".join([INTRODUCTION, *(f"\n{indent(record, '    ')}\n" for record in records)])


def with_parent(name: str, find: Callable, its_lineage: Any, read: Callable) -> Lineage:
    """The lineage of a child of the folder or Hub id `name`. `find` gives its files' paths."""
    files = [next(filter(None, map(find, names)), None) for names in (["README.md"], LICENCE_FILES)]
    texts = [Path(file).read_text("utf-8-sig", errors="replace") if file else "" for file in files]
    is_local = os.path.exists(name)
    parent = {"name": short_name(os.path.abspath(name))} if is_local else {"name": name, "hub_id": name}
    parent |= read(*texts) if any(texts) else {} if is_local else {"terms": UNKNOWN_TERMS}
    return [parent, *(its_lineage if isinstance(its_lineage, list) else [])]


def inherited(lineage: Lineage, license: str | None) -> dict[str, str]:
    """The metadata that a card takes from its ancestors. `license` is the card's own licence."""
    found = {"base_model": next((model["hub_id"] for model in lineage if model.get("hub_id")), None)}
    nearest = next((model for model in lineage if model.get("license")), {})
    found |= {} if license else {key: nearest.get(key) for key in ("license", *OWN_LICENCE)}
    if found.get("license_name") and "://" not in (found.get("license_link") or ""):
        found["license_link"] = "README.md"  # which quotes the ancestor's file
    return {key: value for key, value in found.items() if value}


def short_name(path: str) -> str:
    """The last part of a path, which says nothing of the machine or, for a home folder, of its user."""
    *folders, name = re.split(r"[/\\]+", path.rstrip("/\\"))
    is_home = folders[-1:] in (["home"], ["Users"]) or Path(path) == Path.home() or name.startswith("~")
    return "home" if is_home else name
