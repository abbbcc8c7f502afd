"""Where translations fail: by sentence length, by word, and the worst sentences."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from sacrebleu.metrics import BLEU, CHRF

from .comparison import Texts

SHORTEST = (0, 11, 21, 31, 51)  # the lower bound of each group of lengths, in the reference's tokens
WORDS, SENTENCES = 10, 5  # how many of each the report lists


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
