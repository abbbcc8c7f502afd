"""The directions in which a model translates, and the tag that tells it which language to write."""

import re
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from ..errors import UserError
from .languages import matching

TAG = re.compile(r">>([\w-]+)<<")


class Direction(NamedTuple):
    """From one language to another. A language is "" if a model does not say."""

    source: str
    target: str

    def __str__(self) -> str:
        return f"{self.source} to {self.target}"

    @property
    def reverse(self) -> "Direction":
        """The other way."""
        return Direction(self.target, self.source)


def tag(language: str) -> str:
    """One token that starts a source, as in OPUS-MT."""
    return f">>{language}<<"


def tagged(text: str, language: str) -> str:
    """A blank text stays blank."""
    return f"{tag(language)} {without_tags(text).lstrip()}" if text.strip() else text


def without_tags(text: str) -> str:
    """A space breaks whatever only looks like a tag, so that it is read as text."""
    return TAG.sub(r">> \1<<", text)


def needs_tags(directions: Iterable[Direction]) -> bool:
    return len({direction.target for direction in directions}) > 1


def directions_of(config: Any) -> list[Direction]:
    pairs = config.directions or [(config.source_language or "", config.target_language or "")]
    return [Direction(*pair) for pair in pairs]


def as_trained(directions: Sequence[Direction]) -> tuple[str, str, bool]:
    """The `source`, `target` and `both_directions` with which `train` makes a model of these directions."""
    forward = [each for index, each in enumerate(directions) if each.reverse not in directions[:index]]
    source, target = (",".join(dict.fromkeys(side)) for side in zip(*forward, strict=True))
    return source, target, len(forward) < len(directions)


def config_fields(directions: Sequence[Direction]) -> dict[str, Any]:
    """The inverse of `directions_of`. A model's language is named only if all its directions share it."""
    sources, targets = (set(side) for side in zip(*directions, strict=True))
    return {
        "source_language": sources.pop() if len(sources) == 1 else None,
        "target_language": targets.pop() if len(targets) == 1 else None,
        "directions": [list(direction) for direction in directions] if len(directions) > 1 else None,
    }


def choose_direction(config: Any, source: str | None, target: str | None) -> Direction:
    """The model's one direction that has the languages given."""
    first, *others = choose_directions(config, source, target)
    if others:
        listed = ", ".join(map(str, directions_of(config)))
        raise UserError(f"Choose a direction with `source` and `target`. The model translates {listed}.")
    return first


def choose_directions(config: Any, source: str | None, target: str | None) -> list[Direction]:
    """All that have the languages given, and at least one."""
    known = directions_of(config)
    if len(known) == 1:
        known = [Direction(known[0].source or source or "", known[0].target or target or "")]
    fitting = known
    for side, language in enumerate([source, target]):
        if language:
            fitting = [fitting[i] for i in matching([direction[side] for direction in fitting], language)]
    if not fitting:
        asked = " ".join(f"{word} {code}" for word, code in [("from", source), ("to", target)] if code)
        raise UserError(f"The model does not translate {asked}. It translates {', '.join(map(str, known))}.")
    return fitting


def model_input(config: Any, text: str, direction: Direction) -> str:
    """A source as the model was trained to read it."""
    directions = directions_of(config)
    if needs_tags(directions):
        return tagged(text, direction.target)
    # A model that has back-translated would obey a source language's tag.
    for language, _ in directions:
        text = text.replace(tag(language), without_tags(tag(language)))
    return text
