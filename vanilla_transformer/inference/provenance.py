"""Where a model comes from, by its card and its run: its data, its ancestors and their terms."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from ..errors import UserError
from .exported_model import SECTION
from .model_files import ModelFiles

HUB_ID = re.compile(r"\w[\w.-]*/\w[\w.-]*")
LINEAGE_HEADING = "Lineage"  # the section in which our cards quote their ancestors' terms
TERMS_HEADING = re.compile(
    r"(?i)\b(terms|licen[cs]|credit|cit(e|ation|ing)|acknowledg|attribution|copyright)"
)
TERMS = re.compile(
    r"(?i)licen[cs]e|terms of|copyright|©|commercial|research (use|purposes|only)|for research"
    r"|\bCC[- ]?(BY|0)|\bcredit\b|attribution|developed by|redistribut"
)
STATED_LICENCE = re.compile(  # on our cards
    r"Its licence is `[^`]*`\.|Its author has not stated a licence\.|It takes its licence from [^.]*\."
)
MOST_GENERATIONS = 20  # that are looked up, for cards that do not list their ancestors


class Card(NamedTuple):
    metadata: dict[str, Any]
    text: str


def read_card(files: ModelFiles) -> Card:
    """The model's README.md. Whatever is missing is empty."""
    import yaml

    path = files.find("README.md")
    text = path.read_text(encoding="utf-8-sig", errors="replace") if path else ""
    if header := re.match(r"(?s)\s*---\n(.*?\n)---[ \t]*(\n|\Z)", text):
        with suppress(yaml.YAMLError):
            if isinstance(metadata := yaml.safe_load(header[1]), dict):
                return Card(metadata, text[header.end() :])
    return Card({}, text)


def short_name(path: str) -> str:
    """The last part of a path, which says nothing of the machine or, for a home folder, of its user."""
    *folders, name = re.split(r"[/\\]+", path.rstrip("/\\"))
    is_home = folders[-1:] in (["home"], ["Users"]) or Path(path) == Path.home() or name.startswith("~")
    return "home" if is_home else name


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
        return listed + (f", starting from the model {short_name(run['from'])}" if run.get("from") else "")
    with suppress(OSError, ValueError):
        card = read_card(files)
        heading = re.search(r"(?m)^#{1,3} (.+)", card.text)
        title, listed = (
            heading[1].strip() if heading else "",
            ", ".join(_words(card.metadata.get("datasets"))),
        )
        return f"{listed} ({title})" if listed and title else listed or title
    return ""


def lineage(name: str | Path, revision: str | None = None, _depth: int = 0) -> list[dict[str, Any]]:
    """The model, then its parent, and so on: each one's name, hub_id, license, datasets and terms."""
    files = ModelFiles(name, {"revision": revision})
    card, run = read_card(files), {}
    about: dict[str, Any] = {"name": files.name, "hub_id": files.name, "terms": _terms(card.text)}
    if files.is_local:
        about |= {"name": short_name(os.path.abspath(name)), "hub_id": None}
        with suppress(UserError):
            run = files.json("run.json") or {}
    itself = _ancestor({"license": run.get("license")} | card.metadata | about)
    if isinstance(listed := card.metadata.get("lineage") or run.get("lineage"), list):
        return [itself, *(_ancestor(each) for each in listed if isinstance(each, dict))]
    # Other people's cards, and those of release 0.2, name only the parent.
    on_hub = list(filter(is_on_hub, _words(card.metadata.get("base_model"))))
    parent = next(iter(on_hub or _words(run.get("from"))), files.name)
    if parent == files.name or _depth == MOST_GENERATIONS:
        return [itself]
    return [itself, *lineage_if_found(parent, is_hub_id=bool(on_hub), _depth=_depth + 1)]


def lineage_if_found(name: str, is_hub_id: bool, _depth: int = 0) -> list[dict[str, Any]]:
    """Of a model that may have been moved or deleted. Its name is then all that is known."""
    if is_hub_id or os.path.isdir(name):
        with suppress(UserError):
            return lineage(name, None, _depth)
    return [_ancestor({"name": name, "hub_id": name} if is_hub_id else {"name": short_name(name)})]


def is_on_hub(name: str) -> bool:
    return bool(HUB_ID.fullmatch(name)) and not os.path.exists(name)


def _ancestor(facts: dict[str, Any]) -> dict[str, Any]:
    """Only the known fields, each of its type, whatever a card held."""
    texts = {key: next(iter(_words(facts.get(key))), None) for key in ("name", "hub_id", "license", "terms")}
    return texts | {"datasets": _words(facts.get("datasets"))}


def _words(value: object) -> list[str]:
    """A field of a card's metadata, which may be one string or a list."""
    return [
        item for item in (value if isinstance(value, list) else [value]) if item and isinstance(item, str)
    ]


def _terms(text: str) -> str:
    """A card's sections on terms and credit, and each other paragraph or list item that speaks of them."""
    kept = []
    for headings, block in _blocks(STATED_LICENCE.sub("", text)):
        if LINEAGE_HEADING in headings:
            continue
        if any(map(TERMS_HEADING.search, headings)) or (TERMS.search(block) and not block.startswith("```")):
            kept.append(block.strip())
    return "\n".join(kept)


def _blocks(markdown: str) -> Iterator[tuple[list[str], str]]:
    """Each paragraph, list item and code block, with the headings that it stands under, below the title."""
    headings: dict[int, str] = {}
    block, fence = "", ""
    for line in [*markdown.splitlines(), ""]:
        heading = re.match(r"(#{1,6}) (.*)", line)
        marker = re.match(r"`{3,}+(?!.*`)|~{3,}", line)
        if not fence and (heading or marker or not line.strip() or re.match(r"[-*+] ", line)):
            if block.strip():
                yield [*headings.values()], block
            block = ""
        if heading and not fence:
            headings = {level: title for level, title in headings.items() if 1 < level < len(heading[1])}
            headings[len(heading[1])] = heading[2].strip()
            continue
        block += f"{line}\n"
        if marker and marker[0].startswith(fence):
            fence = "" if fence else marker[0]
