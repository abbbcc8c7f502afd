"""The directions in which a model translates, and the tag that tells it which language to write."""

import re
from collections.abc import Container, Iterable, Sequence
from typing import Any, NamedTuple

from ..errors import UserError
from .languages import best_matching, matching

TAG = re.compile(r">>([\w-]+)<<")
LEADING_TAG = re.compile(rf"(?m)^[ \t]*+{TAG.pattern}[ \t]*+")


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
    """The text after the tag of `language`. A blank text stays blank."""
    return f"{tag(language)} {without_tags(text).lstrip()}" if text.strip() else text


def without_tags(text: str) -> str:
    """Put a space into whatever looks like a tag, so that the model reads it as text."""
    return TAG.sub(r">> \1<<", text)


def asked_target(config: Any, texts: Sequence[str]) -> str | None:
    """The target that the first source's own tag names, if the model has such tags."""
    found = LEADING_TAG.match(next(filter(str.strip, texts), ""))
    return found[1] if found and best_matching(tagged_targets(config), found[1]) else None


def without_own_tag(config: Any, vocabulary: Container[str], text: str, direction: Direction) -> str:
    """A source without the tag that it came with, as in OPUS-MT's test sets. Any other tag is refused."""

    def drop(found: re.Match[str]) -> str:
        targets = [each.target for each in directions_of(config)]
        named = [targets[i] for i in best_matching(targets, found[1])]
        is_known = tag(found[1]) in vocabulary
        if not (is_known or tagged_targets(config)):
            return found[0]  # tags mean nothing to this model, so this one is text
        if found[1] == direction.target or (direction.target in named and found[1] not in targets):
            return ""
        if named:
            remedy = f", or give `target` {named[0]}"
        elif is_known:
            remedy = ', or list that direction under "directions" in config.json'
        else:
            remedy = ": the model has no such tag"
        line = text[found.start() :].splitlines()[0]
        raise UserError(
            f"{line[:60]!r} starts with the tag {tag(found[1])}, but is being translated to "
            f"{direction.target or 'the one target'}. Remove the tag{remedy}."
        )

    return LEADING_TAG.sub(drop, text) if ">>" in text else text


def directions_of(config: Any) -> list[Direction]:
    pairs = config.directions or [(config.source_language or "", config.target_language or "")]
    return [Direction(*pair) for pair in pairs]


def tagged_targets(config: Any) -> list[str]:
    """The target languages whose sources start with a tag. By default all, if there are several."""
    if (listed := getattr(config, "tagged_targets", None)) is not None:
        return listed
    return _all_if_several(direction.target for direction in directions_of(config))


def _all_if_several(languages: Iterable[str]) -> list[str]:
    distinct = list(dict.fromkeys(languages))
    return distinct if len(distinct) > 1 else []


def as_trained(directions: Sequence[Direction]) -> tuple[str, str, bool]:
    """The `source`, `target` and `both_directions` with which `train` makes a model of these directions."""
    forward = [each for index, each in enumerate(directions) if each.reverse not in directions[:index]]
    source, target = (",".join(dict.fromkeys(side)) for side in zip(*forward, strict=True))
    return source, target, len(forward) < len(directions)


def config_fields(trained: Sequence[Direction], parent: Any = None) -> dict[str, Any]:
    """What the config of a model that is trained in these directions says of its languages.

    A fine-tuned model also keeps the directions of the config `parent`, each with the tag that it had or
    with none, so that it reads every source as its parent did. A new target language always gets a tag.
    """
    inherited = [direction for direction in directions_of(parent) if direction.target] if parent else []
    trained = _spelt_as(inherited, trained)
    directions = list(dict.fromkeys([*trained, *inherited]))
    targets = list(dict.fromkeys(direction.target for direction in directions))
    with_tags = usual = _all_if_several(targets)
    if parent:
        # A parent that does not name its languages is taken to write the first target.
        old_targets = {direction.target for direction in inherited} or {targets[0]}
        without = old_targets - set(tagged_targets(parent))
        with_tags = [language for language in targets if language not in without]
    sources, written = (set(side) for side in zip(*trained, strict=True))
    return {
        "source_language": sources.pop() if len(sources) == 1 else None,
        "target_language": written.pop() if len(written) == 1 else None,
        "directions": [list(direction) for direction in directions] if len(directions) > 1 else None,
        "tagged_targets": None if with_tags == usual else with_tags,
    }


def _spelt_as(known: Sequence[Direction], directions: Sequence[Direction]) -> list[Direction]:
    """`directions`, with the codes that `known` uses for the same languages, such as `deu` for `de`."""
    codes = list(dict.fromkeys(language for direction in known for language in direction if language))
    own = list(dict.fromkeys(language for direction in directions for language in direction))
    spelling = {language: codes[i] for language in own for i in best_matching(codes, language)[:1]}
    for language, code in list(spelling.items()):
        if len(matching(own, code)) > 1 or (code != language and code in own):  # pt-BR and pt-PT stay apart
            del spelling[language]
    return [Direction(*(spelling.get(language, language) for language in each)) for each in directions]


def choose_direction(config: Any, source: str | None, target: str | None) -> Direction:
    """The model's one direction that has the languages given.

    If several have them, a fine-tuned model prefers the languages that it was fine-tuned on.
    """
    fitting = choose_directions(config, source, target)
    first, *others = [each for each in fitting if each in main_directions(config)] or fitting
    if others:
        listed = ", ".join(map(str, directions_of(config)))
        raise UserError(f"Choose a direction with `source` and `target`. The model translates {listed}.")
    return first


def main_directions(config: Any) -> list[Direction]:
    """The directions with the config's `source_language` and `target_language`, where it names them."""
    known = directions_of(config)
    named = [
        each
        for each in known
        if config.source_language in (None, each.source) and config.target_language in (None, each.target)
    ]
    return named or known


def choose_directions(config: Any, source: str | None, target: str | None) -> list[Direction]:
    """The model's directions that have the languages given. There must be at least one."""
    known = directions_of(config)
    if len(known) == 1:
        known = [Direction(known[0].source or source or "", known[0].target or target or "")]
    fitting = known
    if target:
        fitting = [fitting[i] for i in best_matching([direction.target for direction in fitting], target)]
    if source:  # a direction that names no source takes any
        named = [fitting[i] for i in best_matching([direction.source for direction in fitting], source)]
        fitting = named or [direction for direction in fitting if not direction.source]
    if not fitting:
        asked = " ".join(f"{word} {code}" for word, code in [("from", source), ("to", target)] if code)
        raise UserError(f"The model does not translate {asked}. It translates {', '.join(map(str, known))}.")
    return fitting


def model_input(config: Any, text: str, direction: Direction) -> str:
    """A source as the model was trained to read it."""
    if with_tags := tagged_targets(config):
        return tagged(text, direction.target) if direction.target in with_tags else without_tags(text)
    # A model that has back-translated would obey a source language's tag.
    for language, _ in directions_of(config):
        text = text.replace(tag(language), without_tags(tag(language)))
    return text
