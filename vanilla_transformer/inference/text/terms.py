"""Getting a glossary's terms into a translation.

The sentence is first translated as it is. Where the model has not chosen a term itself, there are two
candidates: the term replaces the words that the model did choose, or the model reads the term in place of the
source's words and copies it. The model's scores choose between them.
"""

from dataclasses import replace
from enum import Enum, auto
from itertools import compress

import numpy as np

from ...documents.spans import Kind
from ..text_model import TextModel
from .agreement import agree
from .placement import SHARE, best_range
from .sentence import Sentence
from .stand_ins import translate_words
from .words import Word, spelt_as_in, split_words


class Outcome(Enum):
    CHOSEN = auto()  # the model wrote the term itself
    REPLACED = auto()
    LOSSY = auto()  # there is nothing to replace, or more than the term would go


def translate_with_terms(sentences: list[list[Word]], model: TextModel) -> list[Sentence]:
    """As `translate_words`, for sentences that may hold terms. One that is all terms needs no model."""
    needs_model = [any(not word.span and word.text[0].isalpha() for word in words) for words in sentences]
    translated = iter(_translate(list(compress(sentences, needs_model)), model))
    return [
        next(translated) if needed else Sentence([], words=words, target=[*map(_as_translated, words)])
        for words, needed in zip(sentences, needs_model, strict=True)
    ]


def _translate(sentences: list[list[Word]], model: TextModel) -> list[Sentence]:
    results = translate_words([[_as_plain(word) for word in words] for words in sentences], model)
    with_terms = [i for i, words in enumerate(sentences) if any(map(_is_term, words))]
    alignments = model.align([(results[i].words, results[i].target) for i in with_terms])
    unsettled, lossy, to_copy = [], set(), []
    for i, alignment in zip(with_terms, alignments, strict=True):
        results[i], outcomes = _replace_aligned(sentences[i], results[i], alignment)
        if missed := {place for place, outcome in outcomes.items() if outcome is not Outcome.CHOSEN}:
            unsettled.append(i)
            to_copy.append(
                [_as_translated(x) if place in missed else x for place, x in enumerate(sentences[i])]
            )
        if Outcome.LOSSY in outcomes.values():
            lossy.add(i)
    copies = translate_words(to_copy, model)
    _mend_agreement([results[i] for i in unsettled], [copy.words for copy in copies], model)
    pairs = []
    for i, copy in zip(unsettled, copies, strict=True):
        for candidate in (results[i], copy):
            target = spelt_as_in(copy.words, candidate.target)
            pairs += [(copy.words, target), (spelt_as_in(copy.words, sentences[i]), target)]
    scores = np.reshape(model.score(pairs), (-1, 2, 2)).sum(axis=2)
    for i, copy, (replaced_score, copy_score) in zip(unsettled, copies, scores, strict=True):
        if i in lossy or (copy_score > replaced_score and not copy.guessed):
            results[i] = copy
    return results


def _mend_agreement(candidates: list[Sentence], sources: list[list[Word]], model: TextModel) -> None:
    """For each sentence's first term, then for each one's second, and so on."""
    places = [[i for i, word in enumerate(each.target) if _is_term(word)] for each in candidates]
    for turn in range(max(map(len, places), default=0)):
        due = [i for i, found in enumerate(places) if turn < len(found)]
        pairs = [(sources[i], spelt_as_in(sources[i], candidates[i].target), places[i][turn]) for i in due]
        for i, target in zip(due, agree(pairs, model), strict=True):
            candidates[i].target = spelt_as_in(candidates[i].target, target)


def _is_term(word: Word) -> bool:
    return word.span is not None and word.span.kind is Kind.TERM


def _as_plain(word: Word) -> Word:
    return Word(word.space, word.text) if _is_term(word) else word


def _as_translated(word: Word) -> Word:
    return replace(word, text=word.span.text) if word.span and _is_term(word) else word


def _replace_aligned(
    words: list[Word], plain: Sentence, alignment: np.ndarray
) -> tuple[Sentence, dict[int, Outcome]]:
    """With each term in place of its source's translation. Also, how that went at each term's place."""
    source, target = list(plain.words), list(plain.target)
    ranges, outcomes = [], {}
    is_taken = np.array([word.span is not None for word in target])
    is_punctuation = np.array([word.is_punctuation for word in target])
    for place, word in enumerate(words):
        if not (word.span and _is_term(word)):
            continue
        source[place] = word
        shares = np.where(is_taken, -1e3, alignment[:, place] * ~is_punctuation)
        chosen = _occurrence([part.text.casefold() for part in split_words(word.span.text)], target, shares)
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
        elif is_aligned and not _is_compound(words, place, target[start:end], alignment[start:end]):
            outcomes[place] = Outcome.REPLACED
        else:
            outcomes[place] = Outcome.LOSSY
    for start, end, span in sorted(ranges, key=lambda each: -each[0]):
        target[start:end] = [Word(target[start].space, span.text, span)]
    return replace(plain, words=source, target=target), outcomes


def _is_compound(words: list[Word], place: int, replaced: list[Word], alignment: np.ndarray) -> bool:
    """Whether the words also translate a neighbour of the term, as Gitarrenkoffer does in "guitar case"."""
    is_long = sum(len(word.text) for word in replaced) >= len(words[place].text) + 3
    neighbours = [i for i in (place - 1, place + 1) if 0 <= i < len(words) and len(words[i].text) > 3]
    return is_long and any(alignment[:, i].max() > SHARE / 2 for i in neighbours)


def _occurrence(term: list[str], target: list[Word], shares: np.ndarray) -> tuple[int, int] | None:
    """Where the model wrote the term for these source words, and not for others."""
    texts = [word.text.casefold() for word in target]
    starts = [i for i in range(len(texts)) if texts[i : i + len(term)] == term]
    share, start = max(((shares[i : i + len(term)].sum(), i) for i in starts), default=(0, 0))
    return (start, start + len(term)) if share > SHARE / 2 else None
