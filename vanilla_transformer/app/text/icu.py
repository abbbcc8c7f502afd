"""ICU messages, such as `You have {n, plural, one {a dog} other {# dogs}}.`

Each branch is translated with the words around it, as a whole sentence. What all the translations then
start or end with is moved out of the braces again.
"""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache
from itertools import takewhile

from babel import Locale, UnknownLocaleError
from babel.plural import PluralRule

from ...data.languages import base_language
from .segments import merged
from .spans import Kind, Pieces, Span, as_items, as_text, has_text

CHOICE = re.compile(r"\{\s*+[\w.$-]++\s*+,\s*+(plural|selectordinal|select)\s*+,\s*+(?:offset:\s*\d+)?")
SELECTOR = re.compile(r"\s*+[^\s{}\ufffc]++\s*+\{")
END_OF_CHOICE = re.compile(r"\s*\}")
ARGUMENT = re.compile(r"\{(?:[^{}\ufffc]++|\{[^{}\ufffc]*+\})*+\}")
QUOTED = re.compile(r"'\{[^'{}\ufffc]*\}'|'[{}#]+'")
MAX_DEPTH = 10
MOST_SENTENCES = 24  # with more branches than this, each is translated without the words around it

Writer = Callable[[Iterator[Pieces]], Pieces]  # takes as many translations as it needs


@dataclass
class Message:
    texts: list[Pieces]  # to translate
    _write: Writer = next
    has_choices: bool = False  # if so, its texts may be fragments

    def join(self, translations: list[Pieces]) -> Pieces:
        return self._write(iter(translations))


@dataclass
class Select:
    """A `plural`, `selectordinal` or `select`, with its branches."""

    source: str
    syntax: list[str]  # what stands before each branch, and after the last
    branches: list[list["Node"]]


Node = str | Span | Select


class NotICU(Exception):
    """The braces do not follow the syntax."""


def split(pieces: Pieces, language: str = "") -> Message:
    """A text with no well-formed `plural` or `select` is its own only text. `language` is the target."""
    if not any(isinstance(piece, str) and "{" in piece for piece in pieces):
        return Message([pieces])
    parser = Parser(pieces, language)
    try:
        nodes = parser.message(0, is_plural=False) if CHOICE.search(parser.text) else []
    except NotICU:
        nodes = []
    if not any(isinstance(node, Select) for node in nodes):
        return Message([pieces])
    texts: list[Pieces] = []
    write = _plan(nodes, texts, doubles_apostrophes="''" in parser.text)
    return Message(texts, lambda translations: merged(write(translations)), has_choices=True)


class Parser:
    def __init__(self, pieces: Pieces, language: str) -> None:
        self.language = language
        self.items = as_items(pieces)
        self.text = "".join(item if isinstance(item, str) else "\ufffc" for item in self.items)
        self.position = 0

    def take(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        if found := pattern.match(self.text, self.position):
            self.position = found.end()
        return found

    def message(self, depth: int, is_plural: bool) -> list[Node]:
        """Read up to the brace that closes a branch, or at depth 0 to the end."""
        nodes: list[Node] = []
        while self.position < len(self.text) and (item := self.items[self.position]) != "}":
            if item == "{" and (found := self.take(CHOICE)):
                nodes.append(self.choice(found, depth, is_plural or found[1] != "select"))
            elif item in ("{", "'") and (found := self.take(ARGUMENT) or self.take(QUOTED)):
                nodes.append(Span(found[0], Kind.NAME))
            elif item == "{":
                raise NotICU
            else:
                nodes.append(Span("#", Kind.NAME) if item == "#" and is_plural else item)
                self.position += 2 if self.text.startswith("''", self.position) else 1
        if (self.position < len(self.text)) != (depth > 0):
            raise NotICU
        return nodes

    def choice(self, head: re.Match[str], depth: int, is_plural: bool) -> Select:
        syntax, branches, names = [head[0]], [], []
        while depth < MAX_DEPTH and (selector := self.take(SELECTOR)):
            syntax[-1] += selector[0]
            names.append(selector[0][:-1].strip())
            branches.append(self.message(depth + 1, is_plural))
            syntax.append("}")
            self.position += 1
        if not (branches and (end := self.take(END_OF_CHOICE))):
            raise NotICU
        syntax[-1] += end[0]
        forms = dict(zip(names, branches, strict=True))
        has_count = {name: _has_count(branch) for name, branch in forms.items()}
        lacks_count = head[1] != "select" and has_count.get("other") and not has_count.get("one", True)
        if lacks_count and one_serves_21(plural_rule(self.language, head[1] == "selectordinal")):
            # `a dog` stays for 1, and the other counts that take `one` get a copy of `other`.
            place = names.index("one")
            if "=1" not in forms and "offset" not in head[0]:
                syntax[place : place + 1] = [re.sub(r"one(?=\s*\{$)", "=1", syntax[place]), "} one {"]
                branches.insert(place := place + 1, [])
            branches[place] = forms["other"]
        return Select(as_text(self.items[head.start() : self.position]), syntax, branches)


def _has_count(branch: list[Node]) -> bool:
    return any(isinstance(x, Select) or (isinstance(x, Span) and x.text[:1] in "#{") for x in branch)


def _plan(nodes: list[Node], texts: list[Pieces], doubles_apostrophes: bool) -> Writer:
    """Add the message's texts to `texts`, and return what writes it from their translations."""
    choices = [(index, node) for index, node in enumerate(nodes) if isinstance(node, Select)]
    if len(choices) == 1:
        index, choice = choices[0]
        before, after = _without_choices(nodes[:index]), _without_choices(nodes[index + 1 :])
        if _can_repeat([*before, *after]) and _count_sentences([choice]) <= MOST_SENTENCES:
            writers = [
                _plan([*before, *each, *after], texts, doubles_apostrophes) for each in choice.branches
            ]
            return lambda done: _with_common_ends_outside(
                choice, [write(done) for write in writers], before, after
            )

    # Each choice stands in the text as a placeholder, and its branches are translated alone.
    stand_ins = {index: Span(choice.source, Kind.NAME) for index, choice in choices}
    frame = merged(stand_ins[index] if isinstance(node, Select) else node for index, node in enumerate(nodes))
    if has_text(frame):
        texts.append(frame)
    inner = [[_plan(each, texts, doubles_apostrophes) for each in choice.branches] for _, choice in choices]

    def write(done: Iterator[Pieces]) -> Pieces:
        translation = next(done) if has_text(frame) else frame
        written: dict[str | Span, Pieces] = {
            stand_ins[index]: _spelt(choice, [write(done) for write in writers])
            for (index, choice), writers in zip(choices, inner, strict=True)
        }
        return [
            new for piece in _escaped(translation, doubles_apostrophes) for new in written.get(piece, [piece])
        ]

    return write


def _without_choices(nodes: list[Node]) -> Pieces:
    return [node for node in nodes if not isinstance(node, Select)]


def _can_repeat(context: Pieces) -> bool:
    """Codes and tags must not be doubled, and `#` would count something else inside another choice."""
    has_markup = any(isinstance(piece, Span) and piece.is_markup for piece in context)
    return not has_markup and not re.search(r"[#%<]|\{\}", as_text(context))


def _count_sentences(nodes: list[Node]) -> int:
    return sum(_count_sentences(each) for x in nodes if isinstance(x, Select) for each in x.branches) or 1


def _spelt(choice: Select, branches: list[Pieces]) -> Pieces:
    return [
        piece
        for syntax, branch in zip(choice.syntax, [*branches, []], strict=True)
        for piece in (Span(syntax, Kind.MARK), *branch)
    ]


def _with_common_ends_outside(
    choice: Select, branches: list[Pieces], before: Pieces, after: Pieces
) -> Pieces:
    """Move out the words that all branches start or end with, up to as many as the source had outside."""
    words = [*map(_words, branches)]
    start = _count_common(words, len(_words(before)))
    end = _count_common([each[start:][::-1] for each in words], len(_words(after)))
    inside = _spelt(choice, [each[start : len(each) - end] for each in words])
    return [*words[0][:start], *inside, *words[0][len(words[0]) - end :]]


def _words(pieces: Pieces) -> Pieces:
    return [
        x
        for piece in merged(pieces)
        for x in (re.findall(r"[\w']+|.|\n", piece) if isinstance(piece, str) else [piece])
    ]


def _count_common(branches: list[Pieces], limit: int) -> int:
    def is_common(words: tuple[str | Span, ...]) -> bool:
        is_movable = isinstance(first := words[0], str) or (first.is_word and first.text != "#")
        return is_movable and len({as_text([word]) for word in words}) == 1

    return min(limit, len([*takewhile(is_common, zip(*branches, strict=False))]))


def _escaped(pieces: Pieces, doubles_apostrophes: bool) -> Pieces:
    """Escape what the model wrote, so that it is not read as syntax.

    Not every program takes ICU's escapes, so look-alikes are used, unless the source doubles apostrophes.
    """

    def escape(text: str) -> str:
        text = text.translate(str.maketrans("{}#", "()＃"))
        return text.replace("'", "''") if doubles_apostrophes else re.sub(r"'(?=['|]|\Z)", "’", text)

    return [escape(piece) if isinstance(piece, str) else piece for piece in merged(pieces)]


@cache
def find_locale(language: str) -> Locale | None:
    """What Unicode's CLDR says of a language."""
    try:
        return Locale.parse(language.replace("-", "_"))
    except (ValueError, UnknownLocaleError):
        return None


def plural_rule(language: str, is_ordinal: bool = False) -> PluralRule | None:
    if not (locale := find_locale(base_language(language))):
        return None
    return locale.ordinal_form if is_ordinal else locale.plural_form


def one_serves_21(rule: PluralRule | None) -> bool:
    """Whether 21 takes the form `one`, as in Russian. `One dog` would then be shown for 21 dogs."""
    return rule is not None and rule(21) == rule(101) == "one"
