"""Which of a model's languages a text is in. The model itself is asked, so any language will do."""

import re
from collections import Counter
from typing import NamedTuple

import numpy as np

from ...data.directions import Direction
from ..pipeline.pipeline import Pipeline
from ..pipeline.text_model import TextModel
from ..pipeline.words import split_words

SAMPLE = 300  # only so many characters of a text are read


class Detection(NamedTuple):
    confidence: float  # from 0 to 100
    language: str


def detect(text: str, pipelines: dict[Direction, Pipeline]) -> list[Detection]:
    """Each source language, the likeliest first."""
    sample = text.strip()[:SAMPLE]
    readers = {direction.source: each.model for direction, each in pipelines.items()}
    writers = {direction.target: each.model for direction, each in pipelines.items()}
    if len(readers) > 1 and readers.keys() <= writers.keys():
        scores = _as_written(sample, {language: writers[language] for language in readers})
    else:
        scores = {language: _as_read(sample, model) for language, model in readers.items()}
        ties = Counter(scores.values())  # languages with the same target get the same score, and share it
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
    """The confidence of the text's translation, times the share of its words that were not just copied."""
    (result,) = Pipeline(model).translate([[text]])
    words, written = (re.findall(r"[^\W\d]+", each.lower()) for each in (text, result.text))
    if not (words and result.sentences):
        return 0.0
    changed = sum(word not in written for word in words) / len(words)
    return changed * sum(sentence.confidence for sentence in result.sentences) / len(result.sentences)
