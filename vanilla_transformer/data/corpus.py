"""`load_corpus`: from parallel text of any kind to splits of (source, target) pairs."""

import logging
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import islice
from typing import TYPE_CHECKING

from datasets import Dataset

from ..errors import UserError
from ..runtime.files import printable
from .cache import digest, scan
from .holdout import hold_out, leave_out
from .languages import base_language, looks_backwards
from .readers.columns import HEAD, Columns, NoPairs, Quotes
from .readers.paths import declared_split, is_devtest, usual_name
from .sources import Data, NotFound, Source, Split, corpora_in, is_sample, open_source

if TYPE_CHECKING:
    from .cleaning import Cleaning

logger = logging.getLogger(__name__)
MUCH_DROPPED = 1 / 3  # if cleaning drops a larger share of a corpus, the user is told to check


class EmptyCorpus(UserError):
    """The data can be read, but holds no pairs."""


@dataclass(frozen=True)
class Subcorpus:
    """One of the corpora that the training pairs come from, and how many pairs it gives."""

    name: str
    hub_id: str | None
    pairs: int  # before the empty and the over-long ones are skipped
    left_out: int = 0  # pairs that hold a validation or test sentence of the first corpus
    dropped: dict[str, int] = field(default_factory=dict)  # the pairs that cleaning dropped, by reason


@dataclass
class Corpus:
    """Parallel text as it was read: empty pairs are kept, and the text is untouched."""

    name: str
    source: str
    target: str
    splits: dict[str, Dataset]  # train, validation and test, where it has them
    hub_id: str | None = None
    notes: dict[str, dict[str, int]] = field(default_factory=dict)  # by split: counts of what was not read
    declared_split: str | None = None  # what the name of a lone file, such as test.tsv, says it is
    remarks: list[str] = field(default_factory=list)  # whole sentences, for the user
    aliases: dict[str, str] = field(default_factory=dict)  # each split's usual name, by its name in the data
    other_splits: dict[str, Callable[[], Split]] = field(default_factory=dict)  # read only when named
    joined: list[Subcorpus] = field(default_factory=list)  # its parts, if it is made of several corpora
    cleaning: "Cleaning | None" = None  # if the train split is what cleaning kept

    @property
    def fingerprint(self) -> str:
        """A hash of the training and validation text, wherever and however it is stored."""
        return digest([pairs._fingerprint for name, pairs in self.splits.items() if name != "test"])

    @property
    def parts(self) -> list[Subcorpus]:
        """Each corpus that the training pairs come from."""
        if self.joined:
            return self.joined
        pairs = 0
        with suppress(UserError):  # it may be a corpus for scoring only
            pairs = len(self.training_splits()[0])
        dropped = self.cleaning.counts() if self.cleaning else {}
        return [Subcorpus(self.name, self.hub_id, pairs, dropped=dropped)]

    @property
    def split_names(self) -> list[str]:
        return [*self.splits, *self.other_splits]

    def dropped(self) -> Iterator[dict[str, str]]:
        """The `reason`, `source` and `target` of each pair that cleaning dropped, in order."""
        return self.cleaning.dropped() if self.cleaning else iter(())

    def split(self, name: str) -> tuple[str, Dataset]:
        """A split as it was read, under its usual name (`validation` for `dev`)."""
        if name in self.other_splits:
            pairs, self.notes[name] = self.other_splits[name]()
            if len(pairs) == 0:
                raise UserError(f"The {name} split of {self.name} holds no sentence pairs.")
            return name, pairs
        usual = self.aliases.get(name) or usual_name(name)
        if usual in self.splits:
            return usual, self.splits[usual]
        if self.declared_split == ("test" if is_devtest(name) else usual):
            return self.declared_split, self.splits["train"]
        raise UserError(f"{self.name} has no {name} split. It has: {', '.join(self.split_names)}.")

    def training_splits(self) -> tuple[Dataset, Dataset]:
        """The training and validation pairs. Without a validation split, one is held out."""
        _, train = self.split("train")
        if "validation" in self.splits:
            return train, self.splits["validation"]
        return self._hold_out

    @property
    def holds_out(self) -> bool:
        """Whether its validation pairs are drawn from its training pairs."""
        return "train" in self.splits and "validation" not in (*self.splits, self.declared_split)

    def evaluation_split(self, name: str | None = None) -> tuple[str, Dataset]:
        """The pairs to score, and their split's name. The default is `test`, or else `validation`."""
        if name is None:
            name = "test" if "test" in self.splits else self.declared_split or "validation"
        wants_validation = usual_name(name) == "validation" and name not in self.other_splits
        if wants_validation and self.holds_out:
            return "validation", self.training_splits()[1]
        return self.split(name)

    def scored_splits(self) -> dict[str, Dataset]:
        """Every validation and test set, which training must not see."""
        test = {"test": self.splits["test"]} if "test" in self.splits else {}
        return {"validation": self.training_splits()[1]} | test | _other_scored_splits(self)

    @cached_property
    def _hold_out(self) -> tuple[Dataset, Dataset]:
        if self.cleaning is None:
            return hold_out(self.splits["train"], self.name)
        # Validation is not cleaned, so that `evaluate` finds the same pairs and two runs' scores compare.
        _, validation = hold_out(self.cleaning.pairs, self.name)
        return self.cleaning.kept(self.name, held_out=validation), validation


def load_corpus(
    data: Data,
    source: str | None = None,
    target: str | None = None,
    *,
    config: str | None = None,
    source_column: str | None = None,
    target_column: str | None = None,
    encoding: str = "utf-8",
    quotes: Quotes | None = None,
    clean: bool = False,
) -> Corpus:
    """Read one corpus, or a list of them as one, whose validation and test pairs are the first's.

    A corpus is `sample`, a folder of splits, one file, the prefix of two aligned files, a Hub id, a
    `Dataset` or `DatasetDict`, or a list of (source, target) pairs. `clean` drops bad training pairs.
    """
    items = corpora_in(data)
    if all(map(is_sample, items)):
        source = source or ("de" if base_language(target) == "en" else "en")
        target = target or ("en" if base_language(source) == "de" else "de")
    if not source or not target:
        name = data if isinstance(data, str) else "the data"
        raise UserError(f"Name the languages of {name} with --source and --target, such as en and de.")
    if quotes not in (None, "literal", "csv"):
        raise UserError(f"--quotes must be literal or csv, not {quotes!r}.")
    columns = Columns(source, target, source_column, target_column, quotes)
    try:
        sources = [open_source(item, columns, config, encoding) for item in items]
    except NotFound as error:
        if isinstance(data, list | tuple):
            raise UserError(f"{error} Sentences go in a list of (source, target) pairs.") from None
        raise
    if config is not None and not any(found.hub_id or found.name == "sample" for found in sources):
        raise UserError(f"--data-config is for Hub datasets, but {sources[0].name} is on this machine.")
    first, *added = (read_source(found, columns) for found in sources)
    corpus = _join(first, added) if added else first
    return _clean(corpus) if clean else corpus


def read_source(found: Source, columns: Columns) -> Corpus:
    """Read the train, validation and test splits."""
    corpus = Corpus(found.name, columns.source, columns.target, {}, found.hub_id)
    corpus.declared_split, corpus.remarks = found.declared_split, list(found.remarks)
    corpus.other_splits = {name: x for name, x in found.readers.items() if name not in found.roles.values()}
    unused: Counter[str] = Counter()  # what the empty splits held
    for split, name in found.roles.items():
        try:
            pairs, notes = found.readers[name]()
        except UserError as error:
            # Training needs no test set, so one that lacks its references, or a broken devtest, is skipped.
            dispensable = split == "test" and (isinstance(error, NoPairs) or is_devtest(name))
            if not (dispensable and corpus.splits):
                raise
            corpus.remarks.append(printable(f"The {name} split is not read. {error}"))
            continue
        if len(pairs):  # an empty split counts as missing
            corpus.splits[split], corpus.notes[split], corpus.aliases[name] = pairs, notes, split
        elif notes:
            unused.update(notes)
            corpus.remarks.append(f"The {name} split of {found.name} holds no pairs ({_counts(notes)}).")
    if not corpus.split_names:
        raise EmptyCorpus(f"{found.name} holds no sentence pairs{f' ({_counts(unused)})' if unused else ''}.")
    if corpus.splits and not (columns.source_column or columns.target_column):
        head = islice(scan(next(iter(corpus.splits.values()))), HEAD)
        if looks_backwards(head, columns.source, columns.target):
            corpus.remarks.append(
                f"By their scripts, the sources of {found.name} are {columns.target} and its targets "
                f"{columns.source}: its sides may be swapped."
            )
    return corpus


def log_notes(corpus: Corpus) -> None:
    """Say what a corpus's files held besides the pairs that were read."""
    for split, notes in corpus.notes.items():
        for what, count in notes.items():
            logger.info("%s: %s: %s", split, what, f"{count:,}")
    for remark in corpus.remarks:
        logger.warning("%s", remark)


def _counts(counts: dict[str, int]) -> str:
    return "; ".join(f"{what}: {count:,}" for what, count in counts.items())


def _join(first: Corpus, added: list[Corpus]) -> Corpus:
    """The first corpus, with the others' training pairs after its own."""
    splits, remarks = dict(first.splits), list(first.remarks)
    if "validation" not in splits:
        splits["train"], splits["validation"] = first.training_splits()
        remarks.append(f"{len(splits['validation']):,} pairs of {first.name} are held out for validation.")
    own = [splits.pop("train")] if "train" in splits else []
    more = [corpus.split("train")[1] for corpus in added]
    unseen = [*splits.values(), *_other_scored_splits(first).values()]
    train, left_out = leave_out(own + more, unseen, exempt=sum(map(len, own)))

    parts = [Subcorpus(first.name, first.hub_id, sum(map(len, own)))]
    train_notes = dict(first.notes.get("train", {}))
    for corpus, pairs, count in zip(added, more, left_out[len(own) :], strict=True):
        parts.append(Subcorpus(corpus.name, corpus.hub_id, len(pairs) - count, count))
        train_notes |= {f"{corpus.name}, {what}": n for what, n in corpus.notes["train"].items()}
        remarks += corpus.remarks
        if corpus.declared_split in ("validation", "test"):
            remarks.append(
                f"By its name {corpus.name} is a {corpus.declared_split} set, but it is trained on."
            )
        if unused := [split for split in corpus.splits if split != "train"]:
            remarks.append(f"Only the train split of {corpus.name} is used, not {' or '.join(unused)}.")
        if count:
            remarks.append(
                f"Left out {count:,} pairs of {corpus.name} that hold a validation or test sentence "
                f"of {first.name}."
            )
    return replace(
        first,
        name=" + ".join(part.name for part in parts),
        splits={"train": train} | {name: splits[name] for name in ("validation", "test") if name in splits},
        notes=first.notes | {"train": train_notes},
        declared_split=None,
        remarks=remarks,
        joined=parts,
    )


def _clean(corpus: Corpus) -> Corpus:
    """The corpus without the bad pairs of its train split."""
    from .cleaning import judge

    _, train = corpus.split("train")
    cleaning = judge(train)
    parts, remarks, start = [], list(corpus.remarks), 0
    for part in corpus.joined or [Subcorpus(corpus.name, corpus.hub_id, len(train))]:
        counts = cleaning.counts(slice(start, start + part.pairs))
        start += part.pairs
        dropped = sum(counts.values())
        parts.append(replace(part, pairs=part.pairs - dropped, dropped=counts))
        remarks.append(
            f"Cleaning dropped {dropped:,} of {part.pairs:,} pairs of {part.name} ({_counts(counts)})."
        )
        if dropped > MUCH_DROPPED * part.pairs:
            remarks.append(
                f"That is {dropped / part.pairs:.0%} of them. Check with `data --clean --dropped` "
                "that these pairs are bad."
            )
    return replace(
        corpus,
        splits=corpus.splits | {"train": cleaning.kept(corpus.name)},
        remarks=remarks + cleaning.remarks,
        joined=parts if corpus.joined else [],
        cleaning=cleaning,
    )


def _other_scored_splits(corpus: Corpus) -> dict[str, Dataset]:
    """Further validation and test sets, such as `devtest` beside `test`."""
    splits = {}
    for name in filter(declared_split, corpus.other_splits):
        with suppress(UserError):  # one that cannot be read cannot be scored either
            splits[name] = corpus.split(name)[1]
    return splits
