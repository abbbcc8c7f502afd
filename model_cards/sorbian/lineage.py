"""The models that a model's weights come from, and their terms. It travels with the weights.

A lineage is a list with the nearest ancestor first. Each has a name, hub_id, license, datasets and terms.
"""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple, Self

Lineage = list[dict[str, Any]]

HUB_OPTIONS = ("cache_dir", "force_download", "local_files_only", "revision", "subfolder", "token")
NOTICE = "NOTICE.md"  # in a saved model's folder
HEADING = "Lineage"  # the section in which our cards quote their ancestors' terms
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
FROM_SCRATCH = "This model was trained from scratch on"  # on Trainer's card, if the parent was a local folder


class Card(NamedTuple):
    """A model's README.md."""

    metadata: dict[str, Any]
    text: str

    @classmethod
    def read(cls, path: str | Path | None) -> Self:
        """Whatever is missing is empty."""
        import yaml

        text = Path(path).read_text(encoding="utf-8-sig", errors="replace") if path else ""
        if header := re.match(r"(?s)\s*---\n(.*?\n)---[ \t]*(\n|\Z)", text):
            with suppress(yaml.YAMLError):
                if isinstance(metadata := yaml.safe_load(header[1]), dict):
                    return cls(metadata, text[header.end() :])
        return cls({}, text)

    def __str__(self) -> str:
        import yaml

        header = yaml.safe_dump(self.metadata, sort_keys=False, allow_unicode=True)
        return f"---\n{header}---\n{self.text}" if self.metadata else self.text


def with_parent(name: str, card: Card, its_lineage: Any) -> Lineage:
    """The lineage of a child of the model `name`. `its_lineage` is what that model's config records."""
    is_local = os.path.exists(name)
    about = {"name": short_name(os.path.abspath(name)) if is_local else name, "terms": _terms(card.text)}
    parent = ancestor(card.metadata | about | {"hub_id": None if is_local else name})
    return [parent, *(each for each in listed(card.metadata.get("lineage") or its_lineage) if each != parent)]


def listed(lineage: Any) -> Lineage:
    """A lineage as a file held it, which may be anything."""
    return [ancestor(x) for x in lineage if isinstance(x, dict)] if isinstance(lineage, list) else []


def ancestor(facts: dict[str, Any]) -> dict[str, Any]:
    """Only the known fields, each of its type."""
    texts = {key: next(iter(words(facts.get(key))), None) for key in ("name", "hub_id", "license", "terms")}
    return texts | {"datasets": words(facts.get("datasets"))}


def words(value: object) -> list[str]:
    """A field of a card's metadata, which may be one string or a list."""
    return [x for x in (value if isinstance(value, list) else [value]) if x and isinstance(x, str)]


def short_name(path: str) -> str:
    """The last part of a path, which says nothing of the machine or, for a home folder, of its user."""
    *folders, name = re.split(r"[/\\]+", path.rstrip("/\\"))
    is_home = folders[-1:] in (["home"], ["Users"]) or Path(path) == Path.home() or name.startswith("~")
    return "home" if is_home else name


def with_lineage(card: Card, lineage: Lineage) -> Card:
    """The card with a section on the ancestors, and with the nearest one's licence if it states none."""
    if not lineage:
        return card

    def nearest(key: str) -> Any:
        return next((model[key] for model in lineage if model[key]), None)

    inherited = {"license": nearest("license"), "base_model": nearest("hub_id")}
    metadata = {key: value for key, value in card.metadata.items() if value is not None}
    metadata |= {key: value for key, value in inherited.items() if value and key not in metadata}
    metadata["lineage"] = [{key: value for key, value in model.items() if value} for model in lineage]
    text = card.text.replace(FROM_SCRATCH, f"This model was fine-tuned from {code(lineage[0]['name'])} on")
    if earlier := listed(card.metadata.get("lineage")):
        text = text.replace(describe(earlier), "")
    return Card(metadata, f"{text.rstrip()}\n\n{describe(lineage)}")


def describe(lineage: Lineage) -> str:
    """A section of Markdown, in which the ancestors' own words stay text."""
    parts = [
        f"## {HEADING}",
        "These weights derive from the following, nearest first. "
        "Their terms and credit hold for this model too.",
    ]
    for model in lineage:
        facts = (
            f"Licence: {code(model['license'])}."
            if model["license"]
            else "Its card gives no licence identifier."
        )
        if model["datasets"]:
            facts += f" Trained on {', '.join(map(code, model['datasets']))}."
        if model["terms"]:
            facts += f" Its card says:\n\n{code_block('text', model['terms'])}"
        parts += [f"### {code(model['name'])}", facts]
    return "\n\n".join(parts) + "\n"


def code(value: object) -> str:
    """Markdown that shows any text literally, on one line."""
    text = " ".join(str(value).split())
    fence = _fence(text, 1)
    return f"{fence} {text} {fence}" if "`" in text or not text else f"`{text}`"


def code_block(language: str, text: str) -> str:
    return f"{_fence(text, 3)}{language}\n{text.strip()}\n{_fence(text, 3)}"


def _fence(text: str, shortest: int) -> str:
    return "`" * max([shortest, *(len(run) + 1 for run in re.findall("`+", text))])


def _terms(text: str) -> str:
    """A card's sections on terms and credit, and each other paragraph or list item that speaks of them."""
    kept = []
    for headings, block in _blocks(STATED_LICENCE.sub("", text)):
        if HEADING in headings:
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
