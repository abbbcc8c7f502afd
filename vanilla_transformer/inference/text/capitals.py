"""Text in capitals: the model reads it in the case that it knows, and its translation is put in capitals."""

from dataclasses import replace
from itertools import groupby

import regex

from ...data.languages import base_language
from ...documents.spans import Kind
from ..text_model import TextModel
from .words import Word

CAPITAL = r"[\p{Lu}--\p{Cherokee}]"  # to Unicode, ordinary Cherokee is all capitals
TWO_CAPITALS = regex.compile(rf"{CAPITAL}\p{{M}}*{CAPITAL}", regex.V1)
IN_CAPITALS = regex.compile(rf"{CAPITAL}[{CAPITAL}ß\P{{L}}]*", regex.V1)
CAPITALISED_NOUNS = {"de", "lb", "gsw", "nds", "bar"}
DOTTED_I = {"tr", "az"}  # languages in which i and İ are one letter, and ı and I another


def is_all_capitals(words: list[Word]) -> bool:
    text = " ".join(word.text for word in words if _is_language(word))
    return bool(IN_CAPITALS.fullmatch(text) and TWO_CAPITALS.search(text))


def in_usual_case(words: list[Word], model: TextModel) -> tuple[list[Word], list[int]]:
    """The words as the model should read them, and the places of those that were in capitals.

    Among ordinary words, one in capitals may be an abbreviation. It is left alone unless the vocabulary has
    it whole in another case, and, if it stands alone, has more than two letters.
    """
    whole, words, changed = is_all_capitals(words), list(words), []
    lexical = [i for i, word in enumerate(words) if _is_language(word)]
    for in_capitals, group in groupby(lexical, lambda i: bool(IN_CAPITALS.fullmatch(words[i].text))):
        run = list(group)
        long_words = [i for i in run if len(words[i].text) > 1]
        if not in_capitals or not long_words:
            continue
        usual = {i: _usual_case(words[i].text, model) for i in run}
        known = [i for i in long_words if usual[i][1] == 1 and usual[i][0] != words[i].text]
        if not (whole or any(len(words[i].text) > 2 for i in known) or len(known) > 1):
            continue
        for i in run if whole or len(long_words) > 1 else long_words:
            text = usual[i][0]
            if i == lexical[0] or (text == "i" and base_language(model.direction.source) == "en"):
                text = words[i].text[0] + text[1:]
            elif i and words[i - 1].text in "'’" and not words[i].space:
                text = text.lower()
            words[i] = replace(words[i], text=text)
            changed.append(i)
    return words, changed


def restore_case(
    source: list[Word], target: list[Word], in_capitals: list[bool], language: str
) -> list[Word]:
    """The target with some words in capitals. A term that starts a sentence gets one, as other words do."""
    first = next((i for i, word in enumerate(target) if not word.is_punctuation), None)
    starts_with_capital = next((w.text[0].isupper() for w in source if not w.is_punctuation), False)
    result = list(target)
    for i, word in enumerate(target):
        if not word.span:
            result[i] = replace(word, text=_upper(word.text, language)) if in_capitals[i] else word
        elif word.span.kind is Kind.TERM and in_capitals[i]:
            result[i] = replace(word, spelling=_upper(word.span.text, language))
        elif word.span.kind is Kind.TERM and i == first and starts_with_capital:
            term = word.span.text
            if term.split()[0].islower():  # not iPhone
                result[i] = replace(word, spelling=_upper(term[0], language) + term[1:])
    return result


def _upper(text: str, language: str) -> str:
    return (text.replace("i", "İ") if base_language(language) in DOTTED_I else text).upper()


def _is_language(word: Word) -> bool:
    return word.span.kind is Kind.TERM if word.span else word.text[:1].isalpha()


def _usual_case(word: str, model: TextModel) -> tuple[str, int]:
    """Its likeliest spelling, by the vocabulary, and the number of tokens in that."""
    language = base_language(model.direction.source)
    lower = (word.replace("I", "ı").replace("İ", "i") if language in DOTTED_I else word).lower()
    spellings = [lower, word[0] + lower[1:], word][: 1 if len(word) == 1 else 3]
    if language == "de" and "ss" in lower:  # ß becomes SS
        spellings += ["ß".join(spelling.rsplit("ss", 1)) for spelling in spellings[:2]]
    encodings = model.engine.encode(spellings)
    sizes = [len(found) - 1 + 100 * found.tokens.count("<unk>") for found in encodings]
    whole = [i for i, size in enumerate(sizes) if size == 1]
    if language not in CAPITALISED_NOUNS:
        best = min(whole, default=0)
    elif whole:  # commoner tokens have lower ids
        best = min(whole, key=lambda i: encodings[i].ids)
    else:  # most rare words are nouns
        best = min(range(len(sizes)), key=lambda i: (sizes[i], not spellings[i].istitle()))
    return spellings[best], sizes[best]
