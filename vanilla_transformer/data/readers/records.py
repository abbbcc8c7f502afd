"""Pairs from records that each name their own languages, as those of JSON Lines and TMX do."""

import json
from collections import Counter
from collections.abc import Iterable
from functools import lru_cache
from pathlib import Path
from typing import Any

from ...errors import UserError
from ...runtime.lines import is_unicode
from .columns import Columns, Pairs

Record = tuple[str, dict[str, Any]]  # its place in the file, and its cells by their labels


def pairs_of_records(
    records: Iterable[Record], columns: Columns, path: Path, notes: Counter[str], *, keep_partial: bool
) -> Pairs:
    """A record that lacks a language is counted. `keep_partial` keeps it, as a pair with an empty side."""
    find = lru_cache(lambda labels: columns.find(labels, path))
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
            source, target = ("" if i is None else _text(cells[i], path, place) for i in positions)
            yield source, target
    if seen and not complete:
        raise columns.error(seen, path)


def _text(cell: Any, path: Path, place: str) -> str:
    if isinstance(cell, list | dict):
        raise UserError(f"{path}, {place}: found a {type(cell).__name__} where a sentence should be.")
    if not isinstance(cell, str):
        return "" if cell is None else json.dumps(cell)
    if not is_unicode(cell):
        raise UserError(f"{path}, {place}: found half a character (a lone surrogate).")
    return cell
