"""Which of a file's columns hold the source and the target, judged by the columns' labels."""

import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import islice
from typing import Any, Literal

from ...errors import UserError
from ...runtime.files import is_unicode
from ..languages import matching, read_heading

Pairs = Iterator[tuple[str, str]]
Quotes = Literal["literal", "csv"]
Record = tuple[str, dict[str, Any]]  # its place in the file, and its cells by their labels

HEAD = 50  # rows from which a file's layout is judged
MAX_HEADINGS = 200  # Languages' names are looked for in this many cells of a row, and codes in all.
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
        sources, targets = (
            _named(labels, column) if column else self._positions_of(usable, language)
            for language, column in [(self.source, self.source_column), (self.target, self.target_column)]
        )
        if not (sources or targets or self.source_column or self.target_column):
            sources, targets = _by_side(labels)
        if sources and targets and (len(sources) > 1 or len(targets) > 1 or sources == targets):
            raise UserError(str(self.not_found(labels, where)))  # not `NoPairs`: the languages are there
        return next(iter(sources), None), next(iter(targets), None)

    def headings(self, labels: Sequence[str], language: str) -> dict[int, tuple[str, ...]]:
        """The position of each label that names a language, with the label's other words."""
        read = (read_heading(label, self.source, self.target) for label in labels[:MAX_HEADINGS])
        found = {i: x.other_words for i, x in enumerate(read) if x and matching([x.code], language)}
        return found | dict.fromkeys(matching(labels, language), ())

    def _positions_of(self, labels: Sequence[str], language: str) -> list[int]:
        """The positions of the labels that name a language and say nothing else."""
        return matching(labels, language) or [i for i, x in self.headings(labels, language).items() if not x]

    def not_languages(self, labels: Iterable[str]) -> set[str]:
        """The everyday words among the labels that name no language here, as `id` beside `indonesian`."""
        labels = list(labels)
        doubtful = set(filter(self._is_everyday_word, labels))
        if not doubtful:
            return set()
        others = [label for label in labels if label not in doubtful]
        names_a_language = matching(others, self.source) or matching(others, self.target)
        if not names_a_language and all(_by_side(others)):
            return doubtful
        whole_names = [label for label in others if not re.search("[-_]", label)]  # `it` stays beside it-CH
        return {label for label in doubtful if matching(whole_names, label)}

    def not_languages_beside(self, labels: Iterable[str], nested: Mapping[str, Iterable[str]]) -> list[str]:
        """The everyday words among the labels, if the text is in one of the `nested` columns' fields.

        OPUS has a column `id` beside `translation`, and only the field `translation.id` is Indonesian.
        """
        doubtful = list(filter(self._is_everyday_word, labels))
        for name, fields in nested.items() if doubtful else ():
            if name == "translation" or all(matching([*fields], x) for x in (self.source, self.target)):
                return doubtful
        return []

    def _is_everyday_word(self, label: str) -> bool:
        """Whether a label matches one of the two languages, but may only be a word such as `id` or `no`."""
        if label.strip().lower() not in EVERYDAY_WORDS or label in (self.source_column, self.target_column):
            return False
        return bool(matching([label], self.source) or matching([label], self.target))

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

    def not_found(self, labels: Iterable[str], where: object) -> NoPairs:
        return NoPairs(
            f"{where}: cannot tell which columns hold {self.source_column or self.source} and "
            f"{self.target_column or self.target}. Found: {', '.join(repr(x[:40]) for x in labels)}. "
            "Check --source and --target, or choose with --source-column and --target-column "
            "(by name, or in CSV, TSV and xlsx both by number, from 1)."
        )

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


def pairs_of_records(
    records: Iterable[Record], columns: Columns, where: object, notes: Counter[str], *, keep_partial: bool
) -> Pairs:
    """The pairs of records that each label their own cells, as those of JSON Lines and TMX do.

    A record that lacks a language is counted. `keep_partial` keeps it, as a pair with an empty side.
    """
    find = lru_cache(lambda labels: columns.find(labels, where))
    seen: dict[str, None] = {}
    complete = False
    for place, record in records:
        cells, positions = list(record.values()), find(tuple(record))
        if None in positions:
            if len(seen) < 30:  # enough for the message
                seen.update(dict.fromkeys(record))
            notes[f"lacking a language, {'kept as empty pairs' if keep_partial else 'left out'}"] += 1
        else:
            complete = True
        if keep_partial or None not in positions:
            source, target = ("" if i is None else _text(cells[i], where, place) for i in positions)
            yield source, target
    if seen and not complete:
        raise columns.not_found(seen, where)


def _text(cell: Any, where: object, place: str) -> str:
    if isinstance(cell, list | dict):
        raise UserError(f"{where}, {place}: found a {type(cell).__name__} where a sentence should be.")
    if not isinstance(cell, str):
        return "" if cell is None else json.dumps(cell)
    if not is_unicode(cell):
        raise UserError(f"{where}, {place}: found half a character (a lone surrogate).")
    return cell


def are_ids(cells: list[str]) -> bool:
    filled = [cell.strip() for cell in cells if cell.strip()]
    return bool(filled) and all(map(IDENTIFIER.fullmatch, filled))


def _by_side(labels: Sequence[str]) -> tuple[list[int], list[int]]:
    return _named(labels, "source", "src"), _named(labels, "target", "tgt", "trg")


def _named(labels: Sequence[str], *names: str) -> list[int]:
    exact = [i for i, label in enumerate(labels) if label in names]
    return exact or [i for i, label in enumerate(labels) if label.strip().lower() in map(str.lower, names)]
