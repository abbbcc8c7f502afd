"""BLEU and chrF, as the `sacrebleu` command computes them, with no download."""

import logging
import re
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache
from typing import Any

import datasets
import evaluate
from sacrebleu.metrics import BLEU, CHRF

from ..data.languages import CHINESE, base_language, usual_script
from ..errors import UserError
from .plain_text import UNSPACED_SCRIPTS, check_plain, composed, unspaced_language

logger = logging.getLogger(__name__)
COMPOUND_SPLIT = "compound-split"

References = Sequence[str] | Sequence[Sequence[str]]


class TranslationMetric(evaluate.Metric):
    """Corpus BLEU and chrF of detokenised text. Each prediction has a reference, or a list of references."""

    def __init__(self, **kwargs: Any) -> None:
        # In memory, processes that score at the same time have no cache file to compete for.
        kwargs.setdefault("keep_in_memory", kwargs.get("num_process", 1) == 1)
        super().__init__(**kwargs)

    def _info(self) -> evaluate.MetricInfo:
        text = datasets.Value("string")
        return evaluate.MetricInfo(
            description="Corpus BLEU and chrF by sacreBLEU.",
            citation="Post 2018, A Call for Clarity in Reporting BLEU Scores",
            inputs_description="predictions, references, language and tokenize: as for `score`.",
            features=[
                datasets.Features({"predictions": text, "references": x}) for x in (datasets.List(text), text)
            ],
        )

    def _compute(
        self,
        predictions: Sequence[str],
        references: References,
        language: str | None = None,
        tokenize: str | None = None,
        **others: Any,
    ) -> dict[str, Any]:
        if others:
            raise UserError(
                f"TranslationMetric has no option {', '.join(others)}: it scores with sacreBLEU's defaults. "
                "For other settings, use sacrebleu.BLEU."
            )
        scores = score(predictions, references, language, tokenize)
        return scores | {"score": scores["bleu"]}  # the name that scripts written for "sacrebleu" read


def score(
    hypotheses: Sequence[str],
    references: References,
    language: str | None = None,
    tokenize: str | None = None,
) -> dict[str, Any]:
    """`bleu`, `chrf`, `signature` and `chrf_signature`. Each hypothesis has a reference, or a list of them.

    The target language, or else the references' script, chooses BLEU's tokeniser. References that are not
    plain, untokenised sentences are refused, unless `tokenize` names one. Such hypotheses get a warning.
    """
    if isinstance(hypotheses, str) or isinstance(references, str):
        raise UserError("Give a list of translations and a list of references, even for one sentence.")
    rows = [list(x) if isinstance(x, Iterable) and not isinstance(x, str) else [x] for x in references]
    if odd := [x for row in (hypotheses, *rows) for x in row if not isinstance(x, str)]:
        raise UserError(f"Each translation and reference must be a string, not {odd[0]!r:.40}.")
    if len(rows) != len(hypotheses):
        raise UserError(f"There are {len(hypotheses):,} translations but {len(rows):,} references.")
    if len({*map(len, rows)}) > 1 or not all(rows):
        raise UserError("Each translation needs the same number of references.")
    sets = list(zip(*rows, strict=True))
    for lines in sets:
        check_plain(lines, "the references", tokenize)
    # A model that is still training may write anything, and that must not stop its run.
    check_plain(hypotheses, "the translations", tokenize, role="hyp", refuse=False)
    return score_as_written(hypotheses, sets, language, tokenize)


def score_as_written(
    hypotheses: Sequence[str],
    reference_sets: Sequence[Sequence[str]],
    language: str | None,
    tokenize: str | None = None,
) -> dict[str, Any]:
    """`score` with no refusals, for training, where a model writes as its corpus does."""
    bleu, chrf = make_bleu(language, tokenize, reference_sets[0] if reference_sets else ()), CHRF()
    scores = corpus_scores(hypotheses, reference_sets, bleu, chrf)
    return scores | {"signature": str(bleu.get_signature()), "chrf_signature": str(chrf.get_signature())}


def corpus_scores(
    hypotheses: Sequence[str], reference_sets: Sequence[Sequence[str]], bleu: BLEU, chrf: CHRF
) -> dict[str, Any]:
    for references in reference_sets:
        if len(hypotheses) != len(references):
            raise UserError(f"There are {len(hypotheses):,} translations but {len(references):,} references.")
    if not len(hypotheses):
        raise UserError("There are no sentences to score.")
    lines, sets = composed(hypotheses), [*map(composed, reference_sets)]
    return {"bleu": bleu.corpus_score(lines, sets).score, "chrf": chrf.corpus_score(lines, sets).score}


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
        check_plain(references := decode(labels), "the references", refuse=False)
        scores = score_as_written(decode(predictions), [references], language)
        return {"bleu": scores["bleu"], "chrf": scores["chrf"]}

    return compute_metrics


def check_language(language: str | None, references: Sequence[str] = ()) -> None:
    """Fail now, not after training, if this language's BLEU tokeniser is not installed."""
    make_bleu(language, None, references)


def make_bleu(language: str | None, tokenize: str | None = None, references: Sequence[str] = ()) -> BLEU:
    """`tokenize` is one of sacreBLEU's tokenisers, or `compound-split`. By default the language chooses.

    If the references have no spaces between words and the language would not split them, their script does.
    """
    if not tokenize and usual_script(language or "") not in ("Hans", "Hant", "Jpan", *UNSPACED_SCRIPTS):
        language = unspaced_language(references) or language
    code, script = base_language(language), usual_script(language or "")
    if tokenize == COMPOUND_SPLIT:
        bleu = BLEU(tokenize="none")
        bleu.tokenizer, bleu.tokenizer_signature = _compound_splitter(code), COMPOUND_SPLIT
        return bleu
    if tokenize not in (None, *BLEU.TOKENIZERS):
        known = ", ".join([*BLEU.TOKENIZERS, COMPOUND_SPLIT])
        raise UserError(f"`tokenize` must be one of {known}; not {tokenize!r}.")
    is_chinese = code in CHINESE or script in ("Hans", "Hant")
    try:
        return BLEU(
            trg_lang="zh" if is_chinese else code,
            tokenize=tokenize or ("char" if script in UNSPACED_SCRIPTS else None),
            force=tokenize == "none",  # the text is meant to be tokenised already
        )
    except (ImportError, RuntimeError):
        splitter = tokenize or f"{code}-mecab"
        package = f"'sacrebleu[{splitter[:2]}]'" if splitter.endswith("mecab") else "sentencepiece"
        raise UserError(f"BLEU's tokeniser {splitter} needs: pip install {package}") from None
    except OSError as error:
        raise UserError(f"sacreBLEU cannot download the model of its tokeniser {tokenize}: {error}") from None


def _compound_splitter(language: str) -> Callable[[str], str]:
    """The steps of tensor2tensor's `get_ende_bleu.sh`, by which the paper's English-German BLEU was taken."""
    try:
        from sacremoses import MosesPunctNormalizer, MosesTokenizer
    except ImportError:
        raise UserError(f'{COMPOUND_SPLIT} needs: pip install ".[moses]" in the clone') from None
    if not language:
        logger.warning("The text is tokenised as German. For another language, give `target`.")
    normaliser, moses = MosesPunctNormalizer(), MosesTokenizer(language or "de")

    @lru_cache(2**16)  # a comparison reads each line several times
    def split(line: str) -> str:
        tokenised = moses.tokenize(normaliser.replace_unicode_punct(line), return_str=True)
        return re.sub(r"(\S)-(\S)", r"\1 ##AT##-##AT## \2", tokenised)

    return split
