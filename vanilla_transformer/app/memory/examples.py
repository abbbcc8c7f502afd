"""Near matches as the token ids that guide an engine's search."""

from collections.abc import Sequence

from tokenizers import Encoding

from ...data.directions import Direction, model_input
from ...inference.engine import Engine, Example, segment_limit
from ...inference.memory.match import Match
from .exact import has_stale_figure
from .similarity import similarity, without_markup, words_of

ENDINGS = ".:!…"  # final punctuation that does not change a sentence's words, as a question mark does


def as_examples(
    matches: Sequence[Sequence[Match]], engine: Engine, direction: Direction, texts: Sequence[str]
) -> list[list[Example]]:
    """For each text's matches, those that are no longer than the model's training sentences.

    `texts` are as the model will read them.
    """
    limit = min(engine.trained_length, segment_limit(engine.config))
    matches = [
        [_adapted(x, text) for x in found if not has_stale_figure(text, x.source, x.target)]
        for found, text in zip(matches, texts, strict=True)
    ]
    flat = [match for found in matches for match in found]
    sources = iter(engine.encode([model_input(engine.config, match.source, direction) for match in flat]))
    targets = iter(engine.encode([match.target for match in flat], target=True))
    encoded = [[_example(next(sources), next(targets), x.score) for x in found] for found in matches]
    return [[x for x in found if max(len(x.source), len(x.target)) <= limit] for found in encoded]


def _example(source: Encoding, target: Encoding, similarity: float) -> Example:
    return Example(source.ids, target.ids, similarity, target.word_ids)


def _adapted(match: Match, text: str) -> Match:
    """Without markup, and with the text's final punctuation and capitals, which are no facts."""
    score, (source, target) = match.score, map(without_markup, match[1:])
    ending, source_ending, target_ending = (x[len(x.rstrip(ENDINGS)) :] for x in (text, source, target))
    if ending != source_ending == target_ending != target and "?" not in text[-1:] + source[-1:]:
        source, target = (side.rstrip(ENDINGS) + ending for side in (source, target))
        score = similarity(words_of(text), words_of(source))
    return Match(score, text if source.casefold() == text.casefold() else source, target)
