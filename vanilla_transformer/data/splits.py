"""Which split a name stands for."""

import re
from collections.abc import Collection

SPLITS = {"train": "train(ing)?", "validation": "val|valid|validation|dev", "test": "test|tst"}


def split_in(name: str) -> str | None:
    """The split that a name declares: `validation` for `dev` or `corpus.val.tsv`."""
    return next((split for split, words in SPLITS.items() if _has_word(name, words)), None)


def is_devtest(name: str) -> bool:
    return split_in(name) is None and _has_word(name, "devtest")


def declared_split(name: str) -> str | None:
    """`validation` or `test`, if the name says that its pairs are for scoring."""
    split = "test" if is_devtest(name) else split_in(name)
    return None if split == "train" else split


def usual_name(split: str) -> str:
    """`validation` for `dev`. A name that only resembles one, such as `test2018`, is another split."""
    return next((usual for usual, words in SPLITS.items() if re.fullmatch(words, split.lower())), split)


def choose_split(split: str, names: Collection[str]) -> str | None:
    """The one name that is a corpus's `train`, `validation` or `test`. `devtest` may serve as test."""
    if split in names:
        return split
    found = [name for name in names if split_in(name) == split]
    if split == "test" and not found:
        found = [name for name in names if is_devtest(name)]
    return found[0] if len(found) == 1 else None


def _has_word(name: str, words: str) -> bool:
    return bool(re.search(rf"(?<![a-z])(news|newsdiscuss|wmt|flores)?({words})(?![a-z])", name.lower()))
