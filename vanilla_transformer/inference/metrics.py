"""BLEU and chrF, as the `sacrebleu` command computes them, with no download."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import datasets
import evaluate
from sacrebleu.metrics import BLEU, CHRF

from ..data.formats import read_aligned
from ..data.languages import CHINESE, base_language
from ..errors import UserError


class TranslationMetric(evaluate.Metric):
    """Corpus BLEU and chrF of detokenised text against one reference for each sentence."""

    def __init__(self, **kwargs: Any) -> None:
        # In memory, processes that score at the same time have no cache file to compete for.
        kwargs.setdefault("keep_in_memory", kwargs.get("num_process", 1) == 1)
        super().__init__(**kwargs)

    def _info(self) -> evaluate.MetricInfo:
        text = datasets.Value("string")
        return evaluate.MetricInfo(
            description="Corpus BLEU and chrF by sacreBLEU.",
            citation="Post 2018, A Call for Clarity in Reporting BLEU Scores",
            inputs_description="predictions, references: strings. language: the target language's code.",
            features=datasets.Features({"predictions": text, "references": text}),
        )

    def _compute(
        self, predictions: Sequence[str], references: Sequence[str], language: str | None = None
    ) -> dict[str, Any]:
        bleu, chrf = _bleu(language), CHRF()
        hypotheses, reference_sets = list(predictions), [list(references)]
        return {
            "bleu": bleu.corpus_score(hypotheses, reference_sets).score,
            "chrf": chrf.corpus_score(hypotheses, reference_sets).score,
            "signature": str(bleu.get_signature()),
            "chrf_signature": str(chrf.get_signature()),
        }


def score(
    hypotheses: Sequence[str], references: Sequence[str], language: str | None = None
) -> dict[str, Any]:
    """`bleu`, `chrf`, `signature` and `chrf_signature`. The target language chooses BLEU's tokeniser."""
    if len(hypotheses) != len(references):
        raise UserError(f"There are {len(hypotheses):,} translations but {len(references):,} references.")
    if not len(hypotheses):
        raise UserError("There are no sentences to score.")
    metric = TranslationMetric()
    return metric.compute(predictions=list(hypotheses), references=list(references), language=language)


def score_files(
    hypotheses: str | Path, references: str | Path, language: str | None = None, encoding: str = "utf-8"
) -> dict[str, Any]:
    """`score` for two line-aligned files."""
    pairs = list(read_aligned(hypotheses, references, encoding))
    return score([pair[0] for pair in pairs], [pair[1] for pair in pairs], language)


def bleu_metrics(tokenizer: Any, language: str | None = None) -> Callable[[Any], dict[str, float]]:
    """A `compute_metrics` for `Seq2SeqTrainer` with `predict_with_generate=True`."""
    check_language(language)

    def decode(rows: Any) -> list[str]:
        return [tokenizer.decode([int(i) for i in row if i >= 0], skip_special_tokens=True) for row in rows]

    def compute_metrics(output: Any) -> dict[str, float]:
        predictions, labels = output[0], output[1]
        predictions = predictions[0] if isinstance(predictions, tuple) else predictions
        if getattr(predictions, "ndim", 2) != 2:
            raise UserError("BLEU needs generated tokens, not logits: set predict_with_generate=True.")
        scores = score(decode(predictions), decode(labels), language)
        return {"bleu": scores["bleu"], "chrf": scores["chrf"]}

    return compute_metrics


def check_language(language: str | None) -> None:
    """Fail now, not after training, if this language's BLEU tokeniser is not installed."""
    _bleu(language)


def _bleu(language: str | None) -> BLEU:
    code = base_language(language)
    try:
        return BLEU(trg_lang="zh" if code in CHINESE else code)
    except (ImportError, RuntimeError):
        raise UserError(
            f"BLEU for {language} needs a word splitter: pip install 'sacrebleu[{code}]'"
        ) from None
