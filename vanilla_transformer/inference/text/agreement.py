"""Making the words before a glossary's term agree with it: "ein Person" becomes "eine Person".

Their other forms are guessed from the vocabulary, as the words that differ only in their endings. The model's
scores choose among them.
"""

import os
from dataclasses import replace
from itertools import islice, product

from ..text_model import TextModel
from .words import Word

WORDS = 2  # before a term that may change
FORMS = 6  # tried for each, besides the one that is there
TOKENS = 2  # in a term at most: the model has hardly seen a longer one, and cannot know its gender
MARGIN = 0.05  # by which a token's mean log-probability must rise


def agree(pairs: list[tuple[list[Word], list[Word], int]], model: TextModel) -> list[list[Word]]:
    """For each source, target and place of a term in that, the target with the best forms before the term."""
    by_initial: dict[str, list[str]] = {}
    for word in model.whole_words if pairs else []:
        by_initial.setdefault(word[0], []).append(word)
    heads = model.engine.encode([target[place].text.split()[-1] for _, target, place in pairs])
    groups = [
        _variants(target, place, by_initial) if len(head) - 1 <= TOKENS else [target]
        for (_, target, place), head in zip(pairs, heads, strict=True)
    ]
    scored = [
        (source, variant) for (source, _, _), group in zip(pairs, groups, strict=True) for variant in group
    ]
    scores = iter(model.score(scored))
    best = []
    for group in groups:
        found = list(islice(scores, len(group)))
        found[0] += MARGIN
        best.append(group[found.index(max(found))])
    return best


def _variants(target: list[Word], place: int, by_initial: dict[str, list[str]]) -> list[list[Word]]:
    """The first is the target as it is."""
    start = place
    while start > max(0, place - WORDS) and not target[start - 1].span and target[start - 1].text.isalpha():
        start -= 1
    choices = []
    for word in target[start:place]:
        others = (other for other in by_initial.get(word.text[0], []) if _is_other_form(word.text, other))
        choices.append([word, *(replace(word, text=other) for other in islice(others, FORMS))])
    return [[*target[:start], *words, *target[place:]] for words in product(*choices)]


def _is_other_form(word: str, other: str) -> bool:
    stem = len(os.path.commonprefix([word, other]))
    if len(word) == len(other) == 3:  # der, die, das
        return word != other
    return word != other and stem >= 3 and max(len(word), len(other)) - stem <= 2
