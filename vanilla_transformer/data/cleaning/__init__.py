"""Finding the bad pairs of a corpus, with models that are learnt from the corpus itself.

Four filters run in turn, and each sees what the earlier ones kept: duplicates and copies (here), a side in
another language (`language.py`), and sides that do not translate each other (`alignment.py`).
"""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import compress, starmap
from math import ceil
from pathlib import Path

import numpy as np
from datasets import Dataset

from ...errors import UserError
from ..cache import cached, scan, write_folder_once
from ..holdout import is_empty, sentence_hash
from .alignment import MAX_BAD, misaligned
from .language import in_another_language, words_of

VERSION = 1  # raise it when the same pairs would be judged otherwise
REASONS = ("duplicate", "copy", "language", "misaligned")
DUPLICATE, COPY, LANGUAGE, MISALIGNED = range(len(REASONS))
KEPT = -1
ALL = slice(None)
MIN_PAIRS = 200  # the fewest pairs from which spelling and alignment can be learnt
BLOCK_PAIRS = 100_000  # a larger corpus is divided into blocks that are judged apart, to bound memory
BLOCK_CHARACTERS = 30_000_000
NOTABLE = 0.03  # if a larger share of pairs is kept without being judged, the user is told
COPIED = 0.8  # the share of a copy's letters that are in shared words, at least
TERM_WORDS = 2
TERM_BYTES = 32  # the longest term, which matters for scripts with no spaces
ROW = [("hash", np.uint64), ("characters", np.int32), ("empty", bool), ("copy", bool), ("terms", bool)]


@dataclass(frozen=True)
class Cleaning:
    pairs: Dataset  # before cleaning
    reasons: np.ndarray  # for each pair, KEPT or an index into REASONS
    remarks: list[str]

    def kept(self, name: str, held_out: Dataset | None = None) -> Dataset:
        """The pairs that are kept, except those with a source sentence of `held_out`."""

        def read(_: object) -> Iterator[tuple[str, str]]:
            unseen = {sentence_hash(source) for source, _ in scan(held_out)} if held_out else set()
            pairs = compress(scan(self.pairs), self.reasons == KEPT)
            return (pair for pair in pairs if sentence_hash(pair[0]) not in unseen)

        key = "kept", VERSION, self.pairs._fingerprint, held_out._fingerprint if held_out else None
        pairs, _ = cached(key, read, name)
        if len(pairs) == 0:
            counts = "; ".join(f"{reason}: {count:,}" for reason, count in self.counts().items())
            raise UserError(f"Cleaning leaves no training pairs of {name} ({counts}).")
        return pairs

    def dropped(self) -> Iterator[dict[str, str]]:
        for reason, (source, target) in zip(self.reasons, scan(self.pairs), strict=True):
            if reason != KEPT:
                yield {"reason": REASONS[reason], "source": source, "target": target}

    def counts(self, rows: slice = ALL) -> dict[str, int]:
        """How many of these rows were dropped, by reason."""
        return {name: int((self.reasons[rows] == code).sum()) for code, name in enumerate(REASONS)}


def judge(pairs: Dataset) -> Cleaning:
    """Decide which pairs to drop. Empty pairs are kept: training skips and counts them."""

    def write(folder: Path) -> None:
        reasons, remarks = _judge(pairs)
        reasons.tofile(folder / "reasons.bin")
        (folder / "remarks.json").write_text(json.dumps(remarks))

    folder = write_folder_once(("cleaning", VERSION, pairs._fingerprint), write)
    remarks = json.loads((folder / "remarks.json").read_text())
    return Cleaning(pairs, np.fromfile(folder / "reasons.bin", np.int8), remarks)


def _judge(pairs: Dataset) -> tuple[np.ndarray, list[str]]:
    rows = np.fromiter(starmap(_row, scan(pairs)), ROW, len(pairs))
    reasons = np.full(len(pairs), DUPLICATE, np.int8)
    reasons[np.unique(rows["hash"], return_index=True)[1]] = KEPT
    reasons[rows["copy"]] = COPY
    reasons[rows["empty"]] = KEPT

    left = (reasons == KEPT) & ~rows["empty"]
    sentences = np.flatnonzero(left & ~rows["terms"])
    if len(sentences) < MIN_PAIRS:
        return reasons, [
            f"Cleaning looked only for duplicates and copies: it needs {MIN_PAIRS} pairs of sentences to "
            f"learn from, and has {len(sentences):,}."
        ]
    size = max(len(sentences) / BLOCK_PAIRS, rows["characters"][sentences].sum() / BLOCK_CHARACTERS)
    missed = np.zeros(min(ceil(size), len(sentences) // MIN_PAIRS))
    for index in range(len(missed)):
        block = sentences[index :: len(missed)]
        reasons[block], missed[index] = _judge_block(*_texts(pairs, block))
    remarks = _remarks_on_missed(missed)
    if (terms := left.sum() - len(sentences)) > NOTABLE * left.sum():
        remarks.append(f"Cleaning kept {terms:,} pairs of one or two words, which are too short to judge.")
    return reasons, remarks


def _row(source: str, target: str) -> tuple[int, int, bool, bool, bool]:
    return (
        sentence_hash(f"{source}\0{target}"),
        len(source) + len(target),
        is_empty(source, target),
        _is_copy(source, target),
        _is_term(source) and _is_term(target),
    )


def _is_copy(source: str, target: str) -> bool:
    """Whether the sides have the same words, or nearly. Digits and punctuation do not count."""
    sources, targets = words_of(source), words_of(target)
    shared = set(sources).intersection(targets)
    words = sources + targets
    return sum(len(word) for word in words if word in shared) >= COPIED * sum(map(len, words))


def _is_term(text: str) -> bool:
    return len(text.encode()) <= TERM_BYTES and len(text.split()) <= TERM_WORDS


def _texts(pairs: Dataset, rows: np.ndarray) -> tuple[list[str], list[str]]:
    wanted = np.zeros(len(pairs), bool)
    wanted[rows] = True
    chosen = list(compress(scan(pairs), wanted))
    return [source for source, _ in chosen], [target for _, target in chosen]


def _judge_block(sources: list[str], targets: list[str]) -> tuple[np.ndarray, float]:
    """The reasons, and the share of pairs that may be misaligned but are kept."""
    native = ~in_another_language(sources, targets)
    reasons = np.where(native, KEPT, LANGUAGE)
    if native.sum() < MIN_PAIRS / 2:
        return reasons, 1.0
    bad, missed = misaligned(list(compress(sources, native)), list(compress(targets, native)))
    reasons[native] = np.where(bad, MISALIGNED, KEPT)
    return reasons, missed


def _remarks_on_missed(missed: np.ndarray) -> list[str]:
    if missed.max() > MAX_BAD:
        return [
            "Cleaning could not look for misaligned pairs: most pairs fit no better than sentences joined at "
            "random. Either the sides are out of step, or too few words recur."
        ]
    if missed.mean() > NOTABLE:
        return [
            f"About {missed.mean():.0%} of the pairs that cleaning kept may be misaligned: too few words "
            "recur to tell them from good pairs."
        ]
    return []
