"""Translating a split, shared among the processes, and scoring it."""

from typing import Any

from datasets import Dataset

from ..data.cache import scan
from ..runtime.processes import Team
from .metrics import score
from .translator import Translator


def evaluate_pairs(
    translator: Translator, pairs: Dataset, language: str, team: Team, **search: Any
) -> dict[str, Any]:
    """BLEU and chrF. Every segment is translated whole, and none is skipped."""
    sources, references = zip(*scan(pairs), strict=True)
    translations = team.share_out(
        lambda texts: translator.translate(texts, split_sentences=False, **search), sources
    )
    scores = team.on_main(lambda: score(translations, references, language))
    return scores | {"sentences": len(sources)}
