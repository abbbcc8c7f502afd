"""A model's languages: their codes as LibreTranslate's clients spell them, and which of them a text is in.

To detect a language, the model itself is asked, so any language will do.
"""

import re
from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from langcodes import standardize_tag, tag_is_valid

from ...data.directions import Direction
from ...data.languages import base_language, language_name
from ..pipeline import Pipeline
from ..pipeline.text_model import TextModel
from ..pipeline.words import split_words

SAMPLE = 300  # detection reads only so many characters of a text
UNNAMED = {"source", "target", "src", "tgt", "trg"}  # the sides of a corpus that names no languages
# Where LibreTranslate differs from the standard tag, and the codes that its older releases used
SPELLINGS = {"zh-CN": "zh-Hans", "zh-TW": "zh-Hant", "fil": "tl"}
OLD_CODES = {"pb": "pt-BR", "zt": "zh-Hant"}


class Codes:
    def __init__(self, codes: Iterable[str]) -> None:
        standard = {code: _standard(code) for code in codes}
        uses = Counter(standard.values())  # two codes that are spelt alike stay as they were typed
        self.public = {code: new if uses[new] == 1 else code for code, new in standard.items()}

    def of_model(self, asked: str) -> str:
        """The model's code for a client's. An unlisted one is left for the model to match or refuse."""
        if asked in self.public:
            return asked
        wanted = _standard(OLD_CODES.get(asked.lower(), asked)).lower()
        return next((code for code, public in self.public.items() if public.lower() == wanted), asked)

    def described(self, code: str) -> dict[str, str]:
        public = self.public[code]
        return {"code": public, "name": code if code in UNNAMED else language_name(public)}


def _standard(code: str) -> str:
    """`de` for `deu`, `deu_Latn` or `German`, and `pt-BR` for `pt_BR`."""
    if code in UNNAMED:
        return code
    if len(code) == 2:  # the standard would replace some that are in common use, such as `tl` and `sh`
        return code.lower()
    tag = standardize_tag(code, macro=True) if tag_is_valid(code) else base_language(code) or code
    return SPELLINGS.get(tag, tag)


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
    """How likely the model is to write this very text, when it is asked for each language, as shares."""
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
