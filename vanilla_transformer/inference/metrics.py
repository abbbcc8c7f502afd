"""BLEU and chrF, as the `sacrebleu` command computes them, with no download.

BLEU assumes plain, untokenised sentences, in a script that its tokeniser can split. On anything else it gives
a misleading figure and no error, so `check_plain` looks at the text first.
"""

import logging
import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from functools import cache, lru_cache
from typing import Any
from unicodedata import is_normalized, normalize

import regex
from sacrebleu.metrics import BLEU, CHRF

from ..data.directions import LEADING_TAG
from ..data.languages import CHINESE, base_language, usual_script
from ..errors import UserError

logger = logging.getLogger(__name__)
COMPOUND_SPLIT = "compound-split"

SAMPLE = 2000  # lines, evenly spread, from which a text is judged
# What a program puts around every line, such as tags, special tokens, a language's code, brackets or quotes
EDGES = [regex.compile(x) for x in (r"""^(?:[<>\[{"']|[^\W_]*+_\w*+)""", r"""[<>\]}"']$""")]
# What a program puts between columns, and in place of characters
SEPARATOR = regex.compile(r"\t|\|\|\|| --> ")
ESCAPE = regex.compile(r"&#?\w{2,8};|\\u[\da-fA-F]{4}")
# French puts a space before other marks, but no language does before these two.
ATTACHED = regex.compile(r"[\p{L}\p{M}\d][\"'\p{Pi}\p{Pf})]?[.,](?!\w)")
SPLIT_OFF = regex.compile(r"(?<=[^.\s] )[.,](?! ?\.)(?!\S)")
TOKENISERS_MARK = regex.compile(r"\w@@ |(?<!\S)▁\w|\w ##\w|(?<!\S)(?:&quot;|&apos;\p{L}*+|@-@)(?!\S)")
LETTER, HAN, KANA = (regex.compile(x) for x in (r"\p{L}", r"\p{Han}", r"[\p{Hiragana}\p{Katakana}]"))
# Thai, Lao, Khmer, Myanmar, Tibetan and Yi put no spaces between words, and have no splitter.
UNSPACED_SCRIPTS = ("Thai", "Laoo", "Khmr", "Mymr", "Tibt", "Yiii")
UNSPACED = regex.compile("|".join(rf"\p{{Script={script}}}" for script in UNSPACED_SCRIPTS))

References = Sequence[str] | Sequence[Sequence[str]]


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


def __getattr__(name: str) -> type:
    """`TranslationMetric` is defined on first use, as importing `evaluate` takes seconds."""
    if name != "TranslationMetric":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return _metric_class()


@cache
def _metric_class() -> type:
    import datasets
    import evaluate

    class TranslationMetric(evaluate.Metric):
        """Corpus BLEU and chrF of detokenised text. Each prediction has one reference, or a list of them."""

        __qualname__ = "TranslationMetric"  # the name by which pickle finds it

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
                    datasets.Features({"predictions": text, "references": x})
                    for x in (datasets.List(text), text)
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
                    f"TranslationMetric has no option {', '.join(others)}: it scores with sacreBLEU's "
                    "defaults. For other settings, use sacrebleu.BLEU."
                )
            scores = score(predictions, references, language, tokenize)
            return scores | {"score": scores["bleu"]}  # the name that scripts written for "sacrebleu" read

    return TranslationMetric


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


def check_plain(
    lines: Sequence[str], name: object, tokenize: str | None = None, *, role: str = "ref", refuse: bool = True
) -> None:
    """Refuse lines whose score would not be that of their sentences, or warn of them.

    Whoever names a tokeniser gets the lines scored as they are. `role` is "src", "ref" or "hyp".
    """
    if role == "src":  # the model obeys or refuses a source's tag
        lines = [LEADING_TAG.sub("", line) for line in lines]
    example = None if tokenize == "none" else tokenised_line(lines)
    if problem := _not_prose(lines, may_have_escapes=tokenize == "none" or bool(example)):
        remedy = "Give the sentences alone, with each reference in a file of its own"
    elif example:
        problem, remedy = f"is tokenised, as in {example[:80]!r}", "Give the original text"
        # BLEU splits a translation's punctuation off in any case, and chrF ignores spaces.
        refuse &= role != "hyp" or any(map(TOKENISERS_MARK.search, _sample(lines)))
    else:
        return
    if refuse and not tokenize:
        raise UserError(
            f"The text of {name} {problem}, so the scores would mislead. {remedy}. To score it as it is, "
            "give `tokenize` 13a, or `tokenize` none if translations and references are tokenised alike."
        )
    logger.warning("The text of %s %s, so its scores may mislead.", name, problem)


def _not_prose(lines: Sequence[str], may_have_escapes: bool) -> str | None:
    """Why the lines look like a program's output: too many have separators, escapes or the same markup."""
    sample = list(dict.fromkeys(line.strip() for line in _sample(lines)))
    for pattern in [SEPARATOR] if may_have_escapes else [SEPARATOR, ESCAPE]:
        found = [*filter(None, map(pattern.search, sample))]
        if _are_many(len(found), len(sample)):
            kind = "columns" if pattern is SEPARATOR else "escapes"
            return f"has {kind} ({found[0][0]!r}) in many lines, as in {found[0].string[:80]!r}"
    for pattern, edge in zip(EDGES, ("start", "end"), strict=True):
        found = [*filter(None, map(pattern.search, sample))]
        for mark, count in Counter(each[0] for each in found).most_common(1):
            if count > max(1, 0.75 * len(sample)):
                example = next(each.string for each in found if each[0] == mark)
                example = example[:80] if edge == "start" else example[-80:]
                return f"has markup ({mark!r}) at the {edge} of most lines, as in {example!r}"
    return None


def _are_many(count: int, total: int) -> bool:
    """Over one in twenty. A single line counts only if there is no other."""
    return count > min(total / 2, max(1, total / 20))


def tokenised_line(lines: Sequence[str]) -> str | None:
    """An example, if the text has its punctuation split off or its words cut into subwords."""
    sample = _sample(lines)
    marked, split = ([x for x in sample if pattern.search(x)] for pattern in (TOKENISERS_MARK, SPLIT_OFF))
    if 10 * len(marked) > len(sample):
        return marked[0]
    text = "\n".join(sample)
    is_usual = len(SPLIT_OFF.findall(text)) > len(ATTACHED.findall(text)) and 5 * len(split) > len(sample)
    return split[0] if is_usual else None


def unspaced_language(lines: Sequence[str]) -> str | None:
    """For text with no spaces between words: "zh", "ja", or "th" for any other such script."""
    text = "".join(line[:200] for line in _sample(lines))
    letters, han, kana, other = (len(x.findall(text)) for x in (LETTER, HAN, KANA, UNSPACED))
    if 4 * (han + kana) > letters:  # each of these stands for several letters
        return "ja" if 10 * kana > han else "zh"
    return "th" if 2 * other > letters else None


def composed(lines: Sequence[str]) -> list[str]:
    """A line that is decomposed throughout, as macOS saves some, gets the letters that a model writes."""
    return [normalize("NFC", line) if is_normalized("NFD", line) else line for line in lines]


def _sample(lines: Sequence[str]) -> list[str]:
    filled = [line for line in lines if line.strip()]
    return [x if len(x) < 2000 else x[:1000] + x[-1000:] for x in filled[:: len(filled) // SAMPLE + 1]]
