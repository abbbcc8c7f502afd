"""Getting a glossary's terms into a translation.

The sentence is first translated as it is. Where the model has not chosen a term itself, there are two
candidates: the term replaces the words that the model did choose, or the model reads the term in place of the
source's words and must copy it. The model's scores choose between them.
"""

from dataclasses import replace
from enum import Enum, auto

import numpy as np

from ...inference.confidence import Problem, ProblemKind
from .placement import SHARE, best_range
from .sentence import Sentence
from .stand_ins import place_spans, require_stand_ins
from .text_model import TextModel
from .words import Word, split_words


class Outcome(Enum):
    CHOSEN = auto()  # the model wrote the term itself
    REPLACED = auto()
    UNALIGNED = auto()  # there is nothing to replace
    COMPOUND = auto()  # one word translates the term and its neighbour, so more than the term would go


def enforce_terms(sentences: list[Sentence], model: TextModel) -> None:
    """Put each translated sentence's terms into its `target`."""
    sentences = [sentence for sentence in sentences if any(map(_is_pending, sentence.words))]
    alignments = model.align([([*map(_as_plain, each.words)], each.target) for each in sentences])
    copies, lossy = {}, set()
    for sentence, alignment in zip(sentences, alignments, strict=True):
        sentence.target, outcomes = _replace_aligned(sentence.words, sentence.target, alignment)
        if any(outcome is not Outcome.CHOSEN for outcome in outcomes.values()):
            copies[sentence] = replace(sentence, words=[*map(as_translated, sentence.words)])
            require_stand_ins(copies[sentence], model)
        if {Outcome.UNALIGNED, Outcome.COMPOUND} & {*outcomes.values()}:
            lossy.add(sentence)
        sentence.warnings += [
            Problem(
                ProblemKind.TERM, f"{sentence.words[place].text!r} is part of a compound, which may be wrong."
            )
            for place, outcome in outcomes.items()
            if outcome is Outcome.COMPOUND
        ]
    model.translate([*copies.values()])
    model.guide([*copies.values()])
    place_spans([*copies.values()], model)
    pairs = [
        (source, target)
        for sentence, copy in copies.items()
        for target in (sentence.target, copy.target)
        for source in (sentence.words, copy.words)
    ]
    scores = np.reshape(model.score(pairs), (-1, 2, 2)).sum(axis=2)
    for (sentence, copy), (replaced_score, copy_score) in zip(copies.items(), scores, strict=True):
        if sentence in lossy or (copy_score > replaced_score and not copy.guessed):
            sentence.target, sentence.guessed, sentence.ended = copy.target, copy.guessed, copy.ended


def as_translated(word: Word) -> Word:
    """A term becomes its translation, for the model to copy."""
    return replace(word, text=word.span.text, is_stand_in=True) if word.span and word.is_term else word


def _is_pending(word: Word) -> bool:
    return word.is_term and not word.is_stand_in


def _as_plain(word: Word) -> Word:
    return Word(word.space, word.text) if _is_pending(word) else word


def _replace_aligned(
    words: list[Word], translation: list[Word], alignment: np.ndarray
) -> tuple[list[Word], dict[int, Outcome]]:
    """With each term in place of its source's translation. Also, how that went at each term's place."""
    target = list(translation)
    ranges, outcomes = [], {}
    is_taken = np.array([word.span is not None for word in target])
    is_punctuation = np.array([word.is_punctuation for word in target])
    for place, word in enumerate(words):
        if not (word.span and _is_pending(word)):
            continue
        shares = np.where(is_taken, -1e3, alignment[:, place] * ~is_punctuation)
        chosen = _occurrence([part.text.casefold() for part in split_words(word.span.text)], target, shares)
        if not chosen and _is_in_compound(words, place, target, alignment):
            outcomes[place] = Outcome.CHOSEN
            continue
        start, end = chosen or best_range(shares, 0, len(target))[1:]
        # An article may take half of a noun's share. A longer word that takes more has a better claim.
        rivals = [i for i, other in enumerate(words) if i != place and len(other.text) > 3]
        claim = alignment[start:end, rivals].max(initial=SHARE / 2)
        is_aligned = shares[start:end].max() > min(SHARE, claim)
        if chosen or is_aligned:
            is_taken[start:end] = True
            ranges.append((start, end, word.span))
        if chosen:
            outcomes[place] = Outcome.CHOSEN
        elif is_aligned:
            is_compound = _is_compound(words, place, target[start:end], alignment[start:end])
            outcomes[place] = Outcome.COMPOUND if is_compound else Outcome.REPLACED
        else:
            outcomes[place] = Outcome.UNALIGNED
    for start, end, span in sorted(ranges, key=lambda each: -each[0]):
        target[start:end] = [Word(target[start].space, span.text, span)]
    return target, outcomes


def _is_compound(words: list[Word], place: int, replaced: list[Word], alignment: np.ndarray) -> bool:
    """Whether the words also translate a neighbour of the term, as Gitarrenkoffer does in "guitar case"."""
    is_long = sum(len(word.text) for word in replaced) >= len(words[place].text) + 3
    return is_long and any(alignment[:, i].max() > SHARE / 2 for i in _neighbours(words, place))


def _neighbours(words: list[Word], place: int) -> list[int]:
    """The places of the words that could make a compound with this one."""
    return [i for i in (place - 1, place + 1) if 0 <= i < len(words) and len(words[i].text) > 3]


def _is_in_compound(words: list[Word], place: int, target: list[Word], alignment: np.ndarray) -> bool:
    """Whether the model wrote the term, in one word with the translation of its neighbour."""
    term, neighbours = words[place].span, _neighbours(words, place)
    compounds = [i for i, word in enumerate(target) if term and _is_part(term.text, word.text)]
    return bool(neighbours) and any(alignment[i, [place, *neighbours]].sum() > SHARE for i in compounds)


def _is_part(term: str, word: str) -> bool:
    """Whether a compound starts or ends with the term, as Tennisschläger does with Tennis and Schläger."""
    if not (3 < len(term) <= len(word) - 3 and term[1:].islower()):  # an ending makes no compound
        return False
    return word.lower().startswith(term.lower()) or word.endswith(term.lower())


def _occurrence(term: list[str], target: list[Word], shares: np.ndarray) -> tuple[int, int] | None:
    """Where the model wrote the term for these source words, and not for others."""
    texts = [word.text.casefold() for word in target]
    starts = [i for i in range(len(texts)) if texts[i : i + len(term)] == term]
    share, start = max(((shares[i : i + len(term)].sum(), i) for i in starts), default=(0, 0))
    return (start, start + len(term)) if share > SHARE / 2 else None
