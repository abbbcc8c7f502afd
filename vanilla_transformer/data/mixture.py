"""All that one model trains on: each direction's pairs and monolingual text, less what is scored.

A pair or a line is left out if it holds a validation or test sentence of any direction. The one exception is
a small overlap of the first corpus with its own splits, which stays, as published scores include it.
"""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from itertools import product
from pathlib import Path
from typing import Any

from datasets import Dataset

from ..errors import UserError
from .cache import cached, cached_by_text, digest, scan
from .corpus import Corpus, load_corpus
from .directions import LEADING_TAG, Direction, tagged, without_tags
from .holdout import OVERLAP_LIMIT, leave_out, measure_overlap, reverse
from .languages import matching
from .readers.columns import NoPairs
from .sources import Data, corpora_in

MOST_LANGUAGES = 50  # on a side


@dataclass
class Mixture:
    """A run's text as it was read. `with_tag` turns it into a model's input."""

    corpora: list[Corpus]  # one for each pair of languages
    overlap_limit: float = OVERLAP_LIMIT
    train: dict[Direction, Dataset] = field(default_factory=dict)  # the model's directions
    # For each direction to translate it in, a file's lines, each paired with itself
    monolingual: list[tuple[Direction, Dataset]] = field(default_factory=list)
    parts: list[dict[str, Any]] = field(default_factory=list)  # `Corpus.parts`, for each direction
    files: list[dict[str, Any]] = field(default_factory=list)  # the counts of each monolingual file
    remarks: list[str] = field(default_factory=list)  # whole sentences, for the user
    warnings: list[str] = field(default_factory=list)
    as_read: str | None = None  # the fingerprint, if a teacher's translations have replaced the text

    @property
    def name(self) -> str:
        return " + ".join(dict.fromkeys(part["name"] for part in self.parts))

    @property
    def source(self) -> str:
        return ",".join(dict.fromkeys(corpus.source for corpus in self.corpora))

    @property
    def target(self) -> str:
        return ",".join(dict.fromkeys(corpus.target for corpus in self.corpora))

    @property
    def both_directions(self) -> bool:
        return len(self.train) > len(self.corpora)

    @property
    def directions(self) -> list[Direction]:
        return list(self.train)

    @property
    def forward(self) -> list[Direction]:
        """The direction of each of `corpora`."""
        return [Direction(corpus.source, corpus.target) for corpus in self.corpora]

    @property
    def fingerprint(self) -> str:
        if self.as_read:
            return self.as_read
        first, (pairs, *others) = self.corpora[0], self.train.values()
        if not (others or self.monolingual) and len(pairs) == len(first.training_splits()[0]):
            return first.fingerprint
        texts = [*self.train.items(), *self.scored("validation").items(), *self.monolingual]
        return digest([(*direction, pairs._fingerprint) for direction, pairs in texts])

    def scored(self, split: str) -> dict[Direction, Dataset]:
        """Each direction's validation or test pairs."""
        found = {}
        for direction, corpus in zip(self.forward, self.corpora, strict=True):
            found[direction] = corpus.training_splits()[1] if split == "validation" else corpus.splits[split]
        return {d: found[d] if d in found else reverse(found[d.reverse]) for d in self.directions}

    def unseen(self) -> list[Dataset]:
        """Every validation and test set, which training must not see."""
        return [pairs for corpus in self.corpora for pairs in corpus.scored_splits().values()]

    def reversed(self, direction: Direction) -> Dataset:
        """A direction's training pairs, the other way round."""
        return self.extended([], reverse(self.train[direction]))

    def extended(self, real: list[Dataset], made: Dataset) -> Dataset:
        """The `real` pairs, and then those of `made` that hold no scored sentence."""
        return leave_out([*real, made], self.unseen(), exempt=sum(map(len, real)))[0]


def with_tag(pairs: Dataset, language: str | None) -> Dataset:
    """Start each source with the tag of `language`, if any. Text that looks like a tag is escaped."""

    def tag_pair(source: str, target: str) -> tuple[str, str]:
        if language and (own := LEADING_TAG.match(source)) and matching([own[1]], language):
            source = source[own.end() :]
        return tagged(source, language) if language else without_tags(source), without_tags(target)

    key = ("tagged once", pairs._fingerprint, language)
    return cached(key, lambda _: (tag_pair(*pair) for pair in scan(pairs)), "The corpus")[0]


def load_mixture(
    data: Data | None,
    source: str | None,
    target: str | None,
    *,
    both_directions: bool = False,
    monolingual: Sequence[str | Path] = (),
    has_teacher: bool = False,
    overlap_limit: float = OVERLAP_LIMIT,
    **reading: Any,
) -> Mixture:
    """`source` and `target` may each list languages, as in "hsb,dsb". `reading` goes to `load_corpus`.

    With no `data`, the corpus is the first `monolingual` file that is in the source language.
    """
    paths, encoding = [*map(Path, monolingual)], reading.get("encoding", "utf-8")
    if paths:
        from .monolingual import add_monolingual, take_corpus
    if data is None and (both_directions or reading.get("clean")):
        raise UserError("`both_directions` and `clean` need `data`.")
    if data is None:
        loaded = [(take_corpus(paths, source, target, encoding), True)]
    else:
        loaded = load_language_pairs(data, source, target, **reading)
    mixture = Mixture([corpus for corpus, _ in loaded], overlap_limit)
    for corpus, leads in loaded:
        add_direction(mixture, corpus, leads)
    for direction, corpus in zip(mixture.forward, mixture.corpora, strict=True):
        if both_directions and direction.reverse not in mixture.forward:
            add_direction(mixture, corpus, leads=False, backward=True)
    for path in paths:
        add_monolingual(mixture, path, encoding, has_teacher, has_pairs=data is not None)
    return mixture


def load_language_pairs(
    data: Data, source: str | None, target: str | None, **reading: Any
) -> list[tuple[Corpus, bool]]:
    """For each pair of languages: the corpora that have it, joined, and whether they include the first."""
    sources, targets = _listed(source, "source"), _listed(target, "target")
    if len(sources) == len(targets) == 1:
        return [(load_corpus(data, sources[0], targets[0], **reading), True)]
    items, loaded, used = corpora_in(data), [], set()
    uncleaned: dict[str, Any] = reading | {"clean": False}
    read_as: dict[tuple[int, str], str] = {}
    for languages in product(sources, targets):
        if languages[0] == languages[1]:
            continue
        name, having, reasons = " to ".join(map(str, languages)), [], []
        for index, item in enumerate(items):
            try:
                corpus = load_corpus(item, *languages, **uncleaned)
            except NoPairs as error:
                reasons.append(str(error))
                continue
            if (other := read_as.setdefault((index, corpus.fingerprint), name)) != name:
                raise UserError(
                    f"{corpus.name} reads the same for {other} as for {name}. With several languages, each "
                    "corpus must name its own, in its columns or its files' suffixes."
                )
            having.append(index)
        if not having:
            raise UserError(f"No corpus has {name}. {' '.join(reasons)}")
        loaded.append((load_corpus([items[i] for i in having], *languages, **reading), having[0] == 0))
        used.update(having)
    if unused := set(range(len(items))) - used:
        index = min(unused)
        name = str(items[index]) if isinstance(items[index], str | Path) else f"Corpus {index + 1}"
        raise UserError(f"{name} has no pairs from {source} to {target}.")
    return loaded


def _listed(languages: str | None, keyword: str) -> list[Any]:
    if not languages or "," not in languages:
        return [languages]
    listed = list(dict.fromkeys(filter(None, map(str.strip, languages.split(",")))))
    if not 1 <= len(listed) <= MOST_LANGUAGES:
        raise UserError(f"`{keyword}` must list from 1 to {MOST_LANGUAGES} languages, such as hsb,dsb.")
    return listed


def add_direction(mixture: Mixture, corpus: Corpus, leads: bool, backward: bool = False) -> None:
    """Add the training pairs that hold no scored sentence. A corpus `leads` if it was given first."""
    direction = Direction(corpus.source, corpus.target)
    pairs, parts = corpus.training_splits()[0], corpus.parts
    unseen = _unseen_by_first(mixture, corpus) if leads else mixture.unseen()
    if backward:
        direction, pairs = direction.reverse, reverse(pairs)
    mixture.train[direction], left_out = leave_out([pairs], unseen, [part.pairs for part in parts])
    if any(left_out) and not len(mixture.train[direction]):
        raise UserError(
            f"Every training pair of {corpus.name}, {direction}, holds a validation or test sentence. Give "
            "other pairs for those, or give none, and a validation set is held out."
        )
    for part, count in zip(parts, left_out, strict=True):
        counts = {"pairs": part.pairs - count, "left_out": part.left_out + count}
        mixture.parts.append(asdict(part) | counts | direction._asdict())
        if count:
            mixture.remarks.append(
                f"Left out {count:,} pairs of {part.name}, {direction}, that hold a validation or test "
                "sentence."
            )


def _unseen_by_first(mixture: Mixture, corpus: Corpus) -> list[Dataset]:
    """The sentences that the first corpus must not train on. Its own are among them if many overlap."""
    others = [x for other in mixture.corpora if other is not corpus for x in other.scored_splits().values()]
    shares, overlapping, trained = measure_overlap(corpus.training_splits()[0], corpus.scored_splits())
    split, name = max(shares, key=shares.__getitem__), corpus.parts[0].name
    found = f"{shares[split]:.1%} of the {split} pairs of {name} are among its training pairs."
    if shares[split] > mixture.overlap_limit:
        mixture.warnings.append(f"{found} Training goes without those, so that scores are of unseen text.")
        return [*others, cached_by_text(overlapping, name)]
    if shares[split] > OVERLAP_LIMIT:
        mixture.warnings.append(
            f"{found} This run began with them, so its scores measure what the model remembers. A run with "
            "another `output` leaves them out."
        )
    elif count := len(leave_out([trained], others)[0]):
        mixture.remarks.append(
            f"{count:,} training pairs of {name} hold one of its own validation or test sentences. "
            "They are kept, so that scores compare with published ones."
        )
    return others
