"""BLEU and chrF, as the `sacrebleu` command computes them, with no download."""

import logging
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import datasets
import evaluate
from sacrebleu.metrics import BLEU, CHRF
from sacrebleu.significance import PairedTest

from ..data.languages import CHINESE, base_language, usual_script
from ..data.readers.formats import read_aligned
from ..errors import UserError

logger = logging.getLogger(__name__)
MAX_COMPARED = 50_000  # sentences; the bootstrap holds a thousand copies of their counts
# The Thai, Lao, Khmer, Myanmar, Tibetan and Yi scripts put no spaces between words, and have no splitter.
UNSPACED = {"Thai", "Laoo", "Khmr", "Mymr", "Tibt", "Yiii"}
LONGEST_WORDS = 18  # characters on average; more means that the text is not split at spaces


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
        return score(predictions, references, language)


def score(
    hypotheses: Sequence[str], references: Sequence[str], language: str | None = None
) -> dict[str, Any]:
    """`bleu`, `chrf`, `signature` and `chrf_signature`. The target language chooses BLEU's tokeniser."""
    return compare(hypotheses, None, [references], language)


def compare(
    hypotheses: Sequence[str],
    baseline: Sequence[str] | None,
    reference_sets: Sequence[Sequence[str]],
    language: str | None,
) -> dict[str, Any]:
    """`score` against one or more references. A baseline adds its own scores, and `p_value` for BLEU."""
    for references in reference_sets:
        if len(hypotheses) != len(references):
            raise UserError(f"There are {len(hypotheses):,} translations but {len(references):,} references.")
    if not len(hypotheses):
        raise UserError("There are no sentences to score.")
    bleu, chrf, sets = _bleu(language), CHRF(), [list(references) for references in reference_sets]

    def both(lines: Sequence[str]) -> dict[str, Any]:
        return {
            "bleu": bleu.corpus_score([*lines], sets).score,
            "chrf": chrf.corpus_score([*lines], sets).score,
        }

    scores = both(hypotheses)
    scores |= {"signature": str(bleu.get_signature()), "chrf_signature": str(chrf.get_signature())}
    if baseline is not None:
        check_comparable(len(hypotheses))
        scores["baseline"] = both(baseline)
        if scores["bleu"] == scores["baseline"]["bleu"]:
            scores["p_value"] = 1.0  # sacreBLEU gives a system its smallest p-value against itself
        else:
            systems = [("baseline", baseline), ("model", hypotheses)]
            _, results = PairedTest(systems, {"BLEU": bleu}, sets, test_type="bs")()
            result: Any = results["BLEU"][1]
            scores["p_value"] = float(result.p_value)
    return scores


def score_files(
    hypotheses: str | Path,
    references: str | Path | Sequence[Path],
    language: str | None = None,
    encoding: str = "utf-8",
    baseline: str | Path | None = None,
) -> dict[str, Any]:
    """`compare` for line-aligned files."""
    others: list[str | Path] = [references] if isinstance(references, str | Path) else [*references]
    others += [baseline] if baseline else []
    aligned = [list(read_aligned(hypotheses, path, encoding)) for path in others]
    count = min(map(len, aligned))  # they may differ by blank lines at the end
    if any(line.strip() for pairs in aligned for _, line in pairs[count:]):
        raise UserError(f"{', '.join(map(str, others))} do not all have the same number of lines.")
    translations = [translation for translation, _ in aligned[0][:count]]
    columns = [[line for _, line in pairs[:count]] for pairs in aligned]
    text = " ".join(columns[0])
    if not language and len(text) > LONGEST_WORDS * max(1, len(text.split())):
        logger.warning("The references have few spaces, so BLEU needs their language: give `target`.")
    return compare(translations, columns.pop() if baseline else None, columns, language)


def check_comparable(sentences: int) -> None:
    if sentences > MAX_COMPARED:
        raise UserError(f"`baseline` takes at most {MAX_COMPARED:,} sentences, not {sentences:,}.")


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
    code, script = base_language(language), usual_script(language or "")
    chinese = code in CHINESE or script in ("Hans", "Hant")
    try:
        return BLEU(trg_lang="zh" if chinese else code, tokenize="char" if script in UNSPACED else None)
    except (ImportError, RuntimeError):
        raise UserError(
            f"BLEU for {language} needs a word splitter: pip install 'sacrebleu[{code}]'"
        ) from None
