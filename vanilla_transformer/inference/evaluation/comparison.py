"""The scores of a model's runs beside a baseline's, and whether they differ by more than chance."""

import logging
import math
from collections.abc import Sequence
from statistics import fmean, stdev, variance
from typing import Any

import numpy as np
from sacrebleu.metrics import BLEU, CHRF
from sacrebleu.significance import PairedTest

from ...errors import UserError
from ..metrics import composed, corpus_scores

logger = logging.getLogger(__name__)
MAX_COMPARED = 50_000  # sentences; sacreBLEU's bootstrap holds a thousand copies of their counts
RESAMPLES = 1000

Texts = Sequence[Sequence[str]]  # several versions of the same sentences: one for each run, or reference


def compare(runs: Texts, baselines: Texts, references: Texts, bleu: BLEU) -> dict[str, Any]:
    """The runs' scores. If there are baselines, also theirs, and the `p_value` of the difference in BLEU."""
    chrf = CHRF()
    runs, baselines, references = ([*map(composed, side)] for side in (runs, baselines, references))
    ours, theirs = ([corpus_scores(x, references, bleu, chrf) for x in side] for side in (runs, baselines))
    scores = _summary(ours)
    scores |= {"signature": str(bleu.get_signature()), "chrf_signature": str(chrf.get_signature())}
    if not baselines:
        return scores
    check_comparable(len(runs[0]))
    scores["baseline"] = _summary(theirs)
    if scores["bleu"] == scores["baseline"]["bleu"]:
        return scores | {"p_value": 1.0}  # sacreBLEU gives a system its smallest p-value against itself
    if len(runs) == len(baselines) == 1:
        systems: Any = [("baseline", baselines[0]), ("model", runs[0])]
        result: Any = PairedTest(systems, {"BLEU": bleu}, references, test_type="bs")()[1]["BLEU"][1]
        return scores | {"p_value": float(result.p_value)}
    for side in (runs, baselines):
        if len({tuple(run) for run in side}) < len(side):
            logger.warning("Two runs translate alike, so the p-value is too low. Give each its own seed.")
    noise = _variance_over_sentences(runs, baselines, references, bleu)
    first, second = ([each["bleu"] for each in side] for side in (ours, theirs))
    return scores | {"p_value": welch_test(first, second, noise)}


def check_comparable(sentences: int) -> None:
    if sentences > MAX_COMPARED:
        raise UserError(f"`baseline` takes at most {MAX_COMPARED:,} sentences, not {sentences:,}.")


def welch_test(first: list[float], second: list[float], other_variance: float = 0.0) -> float:
    """The two-sided p-value of the difference in means. A lone value is taken to vary as the others do.

    `other_variance` is added to the variance of the difference, and is taken as known.
    """
    parts = [
        (variance(x if len(x) > 1 else y) / len(x), len(x) - 1) for x, y in [(first, second), (second, first)]
    ]
    if min(len(first), len(second)) == 1:  # both parts come from one estimate
        parts = [(parts[0][0] + parts[1][0], len(first) + len(second) - 2)]
    total, difference = sum(part for part, _ in parts) + other_variance, abs(fmean(first) - fmean(second))
    if not total:
        return float(not difference)
    freedom = 1 / max(sum((part / total) ** 2 / count for part, count in parts), 1e-4)  # Satterthwaite's
    # With t = √freedom · tan(angle), Student's density is proportional to cos(angle)^(freedom - 1).
    tail, whole = (
        np.trapezoid(np.cos(angles := np.linspace(start, math.pi / 2, 10_001)) ** (freedom - 1), angles)
        for start in (math.atan(difference / math.sqrt(total * freedom)), 0)
    )
    return float(tail / whole)


def _summary(runs: list[dict[str, float]]) -> dict[str, Any]:
    if len(runs) == 1:
        return runs[0]
    columns = {name: [run[name] for run in runs] for name in ("bleu", "chrf")}
    means = {name: fmean(values) for name, values in columns.items()}
    return means | {f"{name}_sd": stdev(values) for name, values in columns.items()} | {"runs": runs}


def _variance_over_sentences(runs: Texts, baselines: Texts, references: Texts, bleu: BLEU) -> float:
    """Of the difference in mean BLEU, when the sentences are drawn again with replacement."""
    counts = np.array([_ngram_counts(run, references, bleu) for run in (*runs, *baselines)], np.float64)
    random, size, differences = np.random.default_rng(0), counts.shape[1], []
    for _ in range(RESAMPLES):
        totals = (np.bincount(random.integers(size, size=size), minlength=size) @ counts).astype(int).tolist()
        scores = [BLEU.compute_bleu(x[:4], x[4:8], x[8], x[9], bleu.smooth_method).score for x in totals]
        differences.append(fmean(scores[: len(runs)]) - fmean(scores[len(runs) :]))
    return variance(differences)


def _ngram_counts(translations: Sequence[str], references: Texts, bleu: BLEU) -> list[list[int]]:
    """For each sentence: its right n-grams and all its n-grams (n is 1 to 4), and both lengths."""
    scores = (
        bleu.corpus_score([translation], [[each] for each in its_references])
        for translation, *its_references in zip(translations, *references, strict=True)
    )
    return [[*each.counts, *each.totals, each.sys_len, each.ref_len] for each in scores]
