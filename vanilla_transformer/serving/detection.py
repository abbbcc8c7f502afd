"""Which of a model's languages a text is in. The model itself is asked, so any language will do."""

import re
from collections import Counter
from typing import NamedTuple

import numpy as np

from ..data.directions import Direction
from ..documents.spans import as_text
from ..inference.text.pipeline import translate_texts
from ..inference.text.words import split_words
from ..inference.text_model import TextModel

SAMPLE = 300  # characters


class Detection(NamedTuple):
    confidence: float  # from 0 to 100
    language: str


def detect(text: str, models: dict[Direction, TextModel]) -> list[Detection]:
    """Each source language, the likeliest first."""
    sample = text.strip()[:SAMPLE]
    readers = {direction.source: model for direction, model in models.items()}
    writers = {direction.target: model for direction, model in models.items()}
    if len(readers) > 1 and readers.keys() <= writers.keys():
        scores = _as_written(sample, {language: writers[language] for language in readers})
    else:
        scores = {language: _as_read(sample, model) for language, model in readers.items()}
        ties = Counter(scores.values())  # a model is not told its source language
        scores = {language: score / ties[score] for language, score in scores.items()}
    found = [Detection(round(100 * score, 1), language) for language, score in scores.items()]
    return sorted(found, key=lambda each: -each.confidence)


def _as_written(text: str, writers: dict[str, TextModel]) -> dict[str, float]:
    """How likely the model is to write this very text, when it is asked for each language. They sum to 1."""
    words = split_words(text)
    totals = np.array([model.score([(words, words)])[0] * len(words) for model in writers.values()])
    shares = np.exp(totals - totals.max())
    return dict(zip(writers, (shares / shares.sum()).tolist(), strict=True))


def _as_read(text: str, model: TextModel) -> float:
    """How surely the model translates it, and not by copying its words."""
    (result,) = translate_texts([[text]], model)
    words, written = (re.findall(r"[^\W\d]+", each.lower()) for each in (text, as_text(result.pieces)))
    if not (words and result.sentences):
        return 0.0
    changed = sum(word not in written for word in words) / len(words)
    return changed * sum(sentence.confidence for sentence in result.sentences) / len(result.sentences)
