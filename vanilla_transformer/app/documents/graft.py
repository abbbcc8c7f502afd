"""Bringing the strings that an app's translated file lacks into it. Nothing that it holds is changed."""

import re
from bisect import bisect_left
from collections.abc import Iterator

from ...data.readers.app_strings.entry import Item, space_before
from .document import Edit, line_ending


def missing_items(source: str, root: Item, wanted: list[int], target: str, target_root: Item) -> list[Edit]:
    """The edits to `target` that copy from `source` each item which it lacks, or has left empty.

    Only items that hold one of the places in `wanted` are copied, and the whole rest of a list.
    They go at the end of their group.
    """
    newline = line_ending(target)

    def copy(item: Item) -> str:
        return re.sub(r"\r?\n", newline, source[item.start : item.end])

    def holds_wanted(item: Item) -> bool:
        return bisect_left(wanted, item.start) < bisect_left(wanted, item.end + 1)

    def edits(new: Item, old: Item) -> Iterator[Edit]:
        if not holds_wanted(new):
            return
        if old.is_empty:
            yield Edit(old.start, old.end, copy(new))
            return
        if not (new.children and old.is_group):
            return
        if old.children and type(old.children[0].key) is not type(new.children[0].key):  # a list and a table
            return
        by_key, added = {child.key: child for child in old.children}, ""
        for child in {child.key: child for child in new.children}.values():
            if child.key in by_key:
                yield from edits(child, by_key[child.key])
            elif isinstance(child.key, int) or holds_wanted(child):
                space = space_before(*((target, old.children[-1].start) if by_key else (source, child.start)))
                if old.separator and "\n" not in space:
                    added += f"{old.separator} {copy(child)}"
                else:
                    added += old.separator + newline + space.rpartition("\n")[2] + copy(child)
        if added:
            yield Edit(old.last, old.last, added)

    return [*edits(root, target_root)]
