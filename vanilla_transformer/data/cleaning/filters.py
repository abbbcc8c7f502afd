"""Which pairs are dropped, and why. Each filter sees what the ones before it kept."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import compress, starmap
from math import ceil
from pathlib import Path

import numpy as np
from datasets import Dataset

from ...errors import UserError
from ..cache import Facts, cached, scan, write_once
from ..holdout import is_empty, sentence_hash
from .language import in_another_language
from .misalignment import MAX_BAD, misaligned
from .words import is_copy, is_term

VERSION = 1  # raise it when the same pairs would be judged otherwise
REASONS = ("duplicate", "copy", "language", "misaligned")
DUPLICATE, COPY, LANGUAGE, MISALIGNED = range(len(REASONS))
KEPT = -1
ALL = slice(None)
MIN_PAIRS = 200  # the fewest pairs from which spelling and alignment can be learnt
BLOCK_PAIRS = 100_000  # a larger corpus is divided into blocks that are judged apart, to bound memory
BLOCK_CHARACTERS = 30_000_000
NOTABLE = 0.03  # the share of pairs that may be kept in doubt, without a remark
ROW = [("hash", np.uint64), ("characters", np.int32), ("empty", bool), ("copy", bool), ("terms", bool)]


@dataclass(frozen=True)
class Cleaning:
    pairs: Dataset  # as they were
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

    def write(path: Path) -> Facts:
        reasons, remarks = _judge(pairs)
        reasons.tofile(path)
        return {"remarks": remarks}

    path, facts = write_once(("cleaning", VERSION, pairs._fingerprint), "reasons.bin", write)
    return Cleaning(pairs, np.fromfile(path, np.int8), facts["remarks"])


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
    remarks = _doubts(missed)
    if (terms := left.sum() - len(sentences)) > NOTABLE * left.sum():
        remarks.append(f"Cleaning kept {terms:,} pairs of one or two words, which are too short to judge.")
    return reasons, remarks


def _row(source: str, target: str) -> tuple[int, int, bool, bool, bool]:
    return (
        sentence_hash(f"{source}\0{target}"),
        len(source) + len(target),
        is_empty(source, target),
        is_copy(source, target),
        is_term(source) and is_term(target),
    )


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
    verdict = misaligned(list(compress(sources, native)), list(compress(targets, native)))
    reasons[native] = np.where(verdict.bad, MISALIGNED, KEPT)
    return reasons, verdict.missed


def _doubts(missed: np.ndarray) -> list[str]:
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
