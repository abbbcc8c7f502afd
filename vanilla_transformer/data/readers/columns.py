"""Which of a file's columns hold the source and the target."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Literal

from ...errors import UserError
from ..languages import matching
from .headings import read_heading

Pairs = Iterator[tuple[str, str]]
Quotes = Literal["literal", "csv"]

HEAD = 50  # rows from which a file's layout is judged
MAX_HEADINGS = 200  # names are looked up in a row's first cells. Codes are found in any.
# Language codes that are also common headings: Indonesian's `id`, Norwegian's `no`, Tongan's `to`...
EVERYDAY_WORDS = {"id", "no", "nr", "sr", "sn", "sl", "si", "ts", "to", "it", "is", "as"}
IDENTIFIER = re.compile(r"(?=.*(?:[\d_]|://))[!-~]+")  # 17, a-01, menu_open, a URL


class NoPairs(UserError):
    """The data has no column or file for one of the languages."""


@dataclass(frozen=True)
class Columns:
    """What the user asked for: two languages, and perhaps their columns' names and how cells are quoted."""

    source: str
    target: str
    source_column: str | None = None
    target_column: str | None = None
    quotes: Quotes | None = None
    oldest_first: bool = False  # sort the pairs of a file that dates them

    def find(self, labels: Sequence[str], where: object) -> tuple[int | None, int | None]:
        """The positions of the two sides among the labels, with None for one that is absent."""
        not_languages = self.not_languages(labels)
        usable = ["" if label in not_languages else label for label in labels]
        sources = (
            _named(labels, self.source_column) if self.source_column else self._naming(usable, self.source)
        )
        targets = (
            _named(labels, self.target_column) if self.target_column else self._naming(usable, self.target)
        )
        if not (sources or targets or self.source_column or self.target_column):
            sources, targets = _by_side(labels)
        if sources and targets and (len(sources) > 1 or len(targets) > 1 or sources == targets):
            raise UserError(self._cannot_tell(labels, where))
        return next(iter(sources), None), next(iter(targets), None)

    def headings(self, labels: Sequence[str], language: str) -> dict[int, tuple[str, ...]]:
        """The position of each label that names a language, with the label's other words."""
        read = (read_heading(label, self.source, self.target) for label in labels[:MAX_HEADINGS])
        found = {i: x.other_words for i, x in enumerate(read) if x and matching([x.code], language)}
        return found | dict.fromkeys(matching(labels, language), ())

    def _naming(self, labels: Sequence[str], language: str) -> list[int]:
        """The positions of the labels that name a language and say nothing else."""
        return matching(labels, language) or [i for i, x in self.headings(labels, language).items() if not x]

    def is_doubtful(self, label: str) -> bool:
        """Whether a label would be taken for a language, but may only be an everyday word."""
        if label.strip().lower() not in EVERYDAY_WORDS or label in (self.source_column, self.target_column):
            return False
        return bool(matching([label], self.source) or matching([label], self.target))

    def not_languages(self, labels: Iterable[str]) -> set[str]:
        """The everyday words among the labels that name no language here, as `id` beside `indonesian`."""
        labels = list(labels)
        doubtful = set(filter(self.is_doubtful, labels))
        if not doubtful:
            return set()
        others = [label for label in labels if label not in doubtful]
        names_a_language = matching(others, self.source) or matching(others, self.target)
        if not names_a_language and all(_by_side(others)):
            return doubtful
        whole_names = [label for label in others if not re.search("[-_]", label)]  # `it` stays beside it-CH
        return {label for label in doubtful if matching(whole_names, label)}

    def holds_languages(self, column: str, fields: Sequence[str]) -> bool:
        """Whether a column with fields of its own, such as `translation`, is where the text is."""
        return column == "translation" or bool(
            matching(fields, self.source) and matching(fields, self.target)
        )

    def numbers(self) -> tuple[int, int] | None:
        """The positions of the two sides, if the flags give them as numbers counted from 1."""
        source, target = self.source_column or "", self.target_column or ""
        if not (source.isdecimal() and target.isdecimal()):
            return None
        positions = int(source) - 1, int(target) - 1
        return positions if min(positions) >= 0 and positions[0] != positions[1] else None

    def order(self, first: str, second: str) -> tuple[int, int] | None:
        """The positions of the two sides in a file that declares its languages, or None if it has others.

        A language that is not declared is "", and fits either side.
        """
        labels = [first, second]
        unnamed = [i for i, label in enumerate(labels) if not label]
        sources, targets = matching(labels, self.source) + unnamed, matching(labels, self.target) + unnamed
        return next(((s, t) for s, t in [(0, 1), (1, 0)] if s in sources and t in targets), None)

    def direction(self, order: tuple[int, int]) -> str:
        """The direction in which a file is written, given the positions that `order` returned."""
        languages = self.source, self.target
        return f"{languages[order[0]]} to {languages[order[1]]}"

    def other_languages(self, declared: Iterable[Sequence[str]], where: object) -> NoPairs:
        found = ", ".join(
            f"{first or 'an unnamed language'} to {second or 'another'}" for first, second in declared
        )
        return NoPairs(
            f"{where} says that it translates {found:.200}, not between {self.source} and {self.target}. "
            "Check --source and --target."
        )

    def error(self, labels: Iterable[str], where: object) -> NoPairs:
        return NoPairs(self._cannot_tell(labels, where))

    def refuse_ids(self, pairs: Pairs, where: object) -> Pairs:
        """Yield the pairs, unless their first rows show a column of ids or language codes."""
        head = list(islice(pairs, HEAD))
        sources, targets = [source for source, _ in head], [target for _, target in head]
        if len(head) > 1 and len(set(head)) == 1 and matching(sources[:1], self.source):
            raise NoPairs(
                f"{where}: the columns that were found hold the languages' names, {head[0]}, and not text. "
                "Name the right ones with --source-column and --target-column."
            )
        for side, language, column, cells, other_cells in [
            ("source", self.source, self.source_column, sources, targets),
            ("target", self.target, self.target_column, targets, sources),
        ]:
            suspect = are_ids(cells) and not are_ids(other_cells)
            if suspect and not column and matching(list(EVERYDAY_WORDS), language):
                raise NoPairs(
                    f"{where}: the column found for {language} holds ids, such as {max(cells)[:40]!r}, and "
                    f"not text. Name the right one with --{side}-column."
                )
        yield from head
        yield from pairs

    def _cannot_tell(self, labels: Iterable[str], where: object) -> str:
        return (
            f"{where}: cannot tell which columns hold {self.source_column or self.source} and "
            f"{self.target_column or self.target}. Found: {', '.join(repr(x[:40]) for x in labels)}. "
            "Check --source and --target, or choose with --source-column and --target-column "
            "(by name, or in CSV, TSV and xlsx both by number, from 1)."
        )


def are_ids(cells: list[str]) -> bool:
    filled = [cell.strip() for cell in cells if cell.strip()]
    return bool(filled) and all(map(IDENTIFIER.fullmatch, filled))


def _by_side(labels: Sequence[str]) -> tuple[list[int], list[int]]:
    return _named(labels, "source", "src"), _named(labels, "target", "tgt", "trg")


def _named(labels: Sequence[str], *names: str) -> list[int]:
    exact = [i for i, label in enumerate(labels) if label in names]
    return exact or [i for i, label in enumerate(labels) if label.strip().lower() in map(str.lower, names)]
