"""Scores in detail: a model's runs beside a baseline's, whether they differ by chance, and what fails."""

import logging
import math
from collections import Counter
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
SHORTEST = (0, 11, 21, 31, 51)  # the lower bound of each group of lengths, in the reference's tokens
WORDS, SENTENCES = 10, 5  # how many of each the report lists

Texts = Sequence[Sequence[str]]  # several versions of the same sentences: one for each run, or reference


def compare(
    runs: Texts, baselines: Texts, references: Texts, bleu: BLEU, perplexities: Sequence[float] = ()
) -> dict[str, Any]:
    """The runs' scores. If there are baselines, also theirs, and the `p_value` of the difference in BLEU.

    `perplexities` are those of the runs, if any, and then of the baselines, if any.
    """
    if baselines:
        check_comparable(len(runs[0]))
    chrf = CHRF()
    runs, baselines, references = ([*map(composed, side)] for side in (runs, baselines, references))
    ours, theirs = ([corpus_scores(x, references, bleu, chrf) for x in side] for side in (runs, baselines))
    for each, perplexity in zip([*ours, *theirs], perplexities, strict=False):
        each["perplexity"] = perplexity
    scores = _summary(ours)
    scores |= {"signature": str(bleu.get_signature()), "chrf_signature": str(chrf.get_signature())}
    if not baselines:
        return scores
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
    columns = {name: [run[name] for run in runs] for name in runs[0]}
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


def report_failures(
    translations: Sequence[str], references: Texts, bleu: BLEU, sources: Sequence[str] = ()
) -> dict[str, Any]:
    """Scores are against all the references. Lengths and words are those of the first."""
    written, expected = ([bleu.tokenizer(x).split() for x in side] for side in (translations, references[0]))

    def group(shortest: int, longest: int | None) -> dict[str, Any] | None:
        rows = [i for i, words in enumerate(expected) if shortest <= len(words) <= (longest or len(words))]
        if not rows:
            return None
        ours, *theirs = ([lines[i] for i in rows] for lines in (translations, *references))
        scores = bleu.corpus_score(ours, theirs)
        return {
            "length": f"{shortest}-{longest}" if longest else f"{shortest}+",
            "sentences": len(rows),
            "bleu": scores.score,
            "chrf": CHRF().corpus_score(ours, theirs).score,
            "length_ratio": scores.ratio,
        }

    longest = [*(start - 1 for start in SHORTEST[1:]), None]
    return {
        "length_ratio": bleu.corpus_score(translations, references).ratio,
        "by_length": [*filter(None, map(group, SHORTEST, longest))],
        "missed": _surplus(expected, written),
        "added": _surplus(written, expected),
        "worst": _worst(translations, references, sources),
    }


def _surplus(sentences: list[list[str]], others: list[list[str]]) -> list[dict[str, Any]]:
    """The words that sentences most often have and their counterparts lack. Punctuation is left out."""
    everywhere = Counter(word for words in sentences for word in words)
    surplus: Counter[str] = Counter()
    for words, counterpart in zip(sentences, others, strict=True):
        surplus.update(Counter(words) - Counter(counterpart))
    # Compound splitting writes ##AT##-##AT## for a hyphen, and &quot; for a quotation mark.
    listed = [word for word, _ in surplus.most_common() if word[0].isalnum()][:WORDS]
    return [{"word": word, "times": surplus[word], "out_of": everywhere[word]} for word in listed]


def _worst(translations: Sequence[str], references: Texts, sources: Sequence[str]) -> list[dict[str, Any]]:
    """By chrF, which unlike BLEU means something for one sentence. A blank line for a blank one is right."""
    chrf = CHRF()
    scores = {
        i: chrf.sentence_score(translation, its_references).score
        for i, (translation, *its_references) in enumerate(zip(translations, *references, strict=True))
        if translation.strip() not in map(str.strip, its_references)
    }
    return [
        {"line": i + 1, "chrf": scores[i]}
        | ({"source": sources[i]} if sources else {})
        | {"reference": references[0][i], "translation": translations[i]}
        for i in sorted(scores, key=scores.__getitem__)[:SENTENCES]
    ]
