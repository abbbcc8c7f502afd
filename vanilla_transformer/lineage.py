"""Reading a model's card for its licence and terms, and writing those of its ancestors onto a new card.

A record in a lineage has a name, hub_id, license, datasets and terms. A licence that has no identifier may
add license_name and license_link. The terms are the parts of the card that speak of terms or credit.
"""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple, Self

from .ancestors import (
    INTRODUCTION,
    OWN_LICENCE,
    TERMS,
    TERMS_TITLE,
    UNKNOWN_TERMS,
    Lineage,
    inherited,
)

ABOUT_TAGS = (
    "Outside the `vanilla-transformer` package, start a source with the tag of the language to write:"
)
HEADING = "Lineage"  # the section in which our cards quote their ancestors' terms
NOT_TERMS = re.compile(  # what we write on a card ourselves
    r"Its licence is `[^`]*`\.|Its author has not stated a licence\.|It takes its licence from [^.]*\."
    r"|<!-- push \w+ -->"
)
FROM_SCRATCH = "This model was trained from scratch on"  # on Trainer's card, if the parent was a local folder


class Card(NamedTuple):
    """A model's README.md."""

    metadata: dict[str, Any]
    text: str

    @classmethod
    def read(cls, path: str | Path | None) -> Self:
        return cls.parse(Path(path).read_text("utf-8-sig", errors="replace") if path else "")

    @classmethod
    def parse(cls, text: str) -> Self:
        """Metadata that cannot be read is taken as text. `ModelCard` would refuse the whole card."""
        import yaml

        class Loader(yaml.SafeLoader):
            """Reads dates as text, because people write impossible ones."""

        Loader.add_constructor("tag:yaml.org,2002:timestamp", Loader.construct_yaml_str)
        if header := re.match(r"(?s)\s*---\n(.*?\n)---[ \t]*(\n|\Z)", text):
            with suppress(Exception):  # a bad value raises whatever its type does
                if isinstance(metadata := yaml.load(header[1], Loader), dict):
                    return cls(metadata, text[header.end() :])
        return cls({}, text)

    def __str__(self) -> str:
        import yaml

        header = yaml.safe_dump(self.metadata, sort_keys=False, allow_unicode=True)
        return f"---\n{header}---\n{self.text}" if self.metadata else self.text


def whole_files(card: str, licence: str) -> dict[str, str]:
    """A parent's record for `summarised`, which follows a card's Markdown more closely than `terms_in`."""
    return {"README.md": card, "LICENSE": licence}


def summarised(lineage: Any) -> Lineage:
    """A lineage from any file, with only the known fields. Whole cards are cut down to their terms."""
    records = [x for x in lineage if isinstance(x, dict)] if isinstance(lineage, list) else []
    if not records:
        return []
    facts, *earlier = records
    card = Card.parse("".join(words(facts.get("README.md"))))
    facts = facts | card.metadata | {key: facts.get(key) for key in ("name", "hub_id", "terms")}
    terms = [*words(facts["terms"]), _terms(card.text)]
    if facts.get("license") in (None, "other"):  # no identifier stands for the licence's text
        terms += words(records[0].get("LICENSE"))
    parent = ancestor(facts | {"terms": "\n".join(terms).strip()})
    listed = card.metadata.get("lineage")
    if isinstance(listed, list) and len(listed) >= len(earlier):  # a shorter list is of an earlier save
        earlier = listed
    return [parent, *(each for each in summarised(earlier) if each != parent)]


def ancestor(facts: dict[str, Any]) -> dict[str, Any]:
    """A record with only the known fields, each of its proper type."""
    texts = {key: next(iter(words(facts.get(key))), None) for key in ("name", "hub_id", "license", "terms")}
    texts |= {key: text for key in OWN_LICENCE for text in words(facts.get(key))[:1]}
    return texts | {"datasets": words(facts.get("datasets"))}


def words(value: object) -> list[str]:
    """A field of a card's metadata, which may be one string or a list."""
    return [x for x in (value if isinstance(value, list) else [value]) if x and isinstance(x, str)]


def with_tags(text: str, targets: Sequence[str]) -> str:
    """A card's text, which names the tags of these target languages."""
    tags = [f">>{language}<<" for language in targets]
    return f"{text}\n{ABOUT_TAGS} {', '.join(map(code, tags))}.\n" if tags and tags[0] not in text else text


def with_lineage(card: Card, lineage: Lineage) -> Card:
    """The card with a section on the ancestors, and with the nearest one's licence if it states none."""
    if not lineage:
        return card
    metadata = {key: value for key, value in card.metadata.items() if value is not None}
    metadata |= {
        key: x for key, x in inherited(lineage, metadata.get("license")).items() if key not in metadata
    }
    metadata["lineage"] = [{key: value for key, value in model.items() if value} for model in lineage]
    text = card.text.replace(FROM_SCRATCH, f"This model was fine-tuned from {code(lineage[0]['name'])} on")
    if earlier := summarised(card.metadata.get("lineage")):
        text = text.replace(describe(earlier), "")
    return Card(metadata, f"{text.rstrip()}\n\n{describe(lineage)}")


def describe(lineage: Lineage) -> str:
    """A section of Markdown, in which the ancestors' own words stay text."""
    parts = [INTRODUCTION.strip()]
    for model in lineage:
        licence = ", ".join(code(model[key]) for key in ("license", *OWN_LICENCE) if model.get(key))
        facts = f"Licence: {licence}." if licence else "Its card gives no licence identifier."
        if model["datasets"]:
            facts += f" Trained on {', '.join(map(code, model['datasets']))}."
        if model["terms"] == UNKNOWN_TERMS:
            facts = UNKNOWN_TERMS
        elif model["terms"]:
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
    for headings, block in _blocks(NOT_TERMS.sub("", text)):
        if HEADING in headings:
            continue
        if any(map(TERMS_TITLE.search, headings)) or (TERMS.search(block) and not block.startswith("```")):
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
