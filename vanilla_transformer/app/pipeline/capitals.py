"""Capitals and Title Case: the model reads such words in the case that it knows. Abbreviations are kept."""

from dataclasses import replace
from itertools import groupby

import regex

from ...data.languages import base_language
from ..text.spans import Kind, Pieces, Span
from .text_model import TextModel
from .words import Word

CAPITAL = r"[\p{Lu}--\p{Cherokee}]"  # to Unicode, ordinary Cherokee is all capitals
TWO_CAPITALS = regex.compile(rf"{CAPITAL}\p{{M}}*{CAPITAL}", regex.V1)
IN_CAPITALS = regex.compile(rf"{CAPITAL}[{CAPITAL}ß\P{{L}}]*", regex.V1)
CAPITALISED = regex.compile(rf"(?<![\w'’]){CAPITAL}[\p{{Ll}}\p{{M}}]*+(?!\w)", regex.V1)
LONG_AND_SMALL = regex.compile(r"(?<![\w'’-])\p{Ll}{5}")  # a title leaves only short words small
SMALL_WORD = regex.compile(r"(?<![\w'’-])\p{Ll}")
CAPITALISED_NOUNS = {"de", "lb", "gsw", "nds", "bar"}
# Short words that are put in capitals for stress. A model's scores do not tell them from `WHO` and `MIT`.
STRESSED = "NOT NOR NONE ONLY MUST ALL ANY AND VERY NIE KEIN NUR MUSS ALLE UND SEHR PAS NON NIET GEEN NÃO НЕ"
DOTTED_I = {"tr", "az"}  # languages in which i and İ are one letter, and ı and I another
MAY_BE_A_WORD = "copied word"  # the name of a span that was taken for a name, but may need translating
SHORT = 4  # letters, at most, in a word in capitals that is taken for an abbreviation


def has_unusual_case(text: str, language: str) -> bool:
    return bool(TWO_CAPITALS.search(text)) or _may_be_title(text, language)


def in_usual_case(words: list[Word], model: TextModel) -> tuple[list[Word], list[int]]:
    """The words as the model should read them, and the places of those that were in capitals.

    A word in capitals among ordinary ones is an abbreviation, unless it is long and the vocabulary has it in
    another case, or it is `STRESSED`. An abbreviation that the vocabulary lacks becomes a span.
    """
    words, changed = list(words), []
    lexical = [i for i, word in enumerate(words) if _is_language(word)]
    for in_capitals, group in groupby(lexical, lambda i: bool(IN_CAPITALS.fullmatch(words[i].text))):
        run = list(group)
        long_words = [i for i in run if len(words[i].text) > 1]
        if not in_capitals or not long_words:
            continue
        usual = {i: _usual_case(words[i].text, model) for i in run}
        known = [i for i in long_words if usual[i][1] == 1 and usual[i][0] != words[i].text]
        has_long_word = any(len(words[i].text) > SHORT for i in (long_words if run == lexical else known))
        has_number = any(word.span and word.span.kind is Kind.NUMBER for word in words)  # 300 EUR
        is_whole_text = run == lexical and (len(run) > 1 or not has_number)
        is_stressed = any(words[i].text in STRESSED.split() for i in known)
        if has_long_word or is_stressed or len(known) > 1 or is_whole_text and (known or len(run) > 1):
            for i in run if run == lexical or len(long_words) > 1 else long_words:
                words[i] = replace(words[i], text=_in_place(words, i, usual[i][0], i == lexical[0], model))
                changed.append(i)
            continue
        for i in long_words:
            if not (words[i].span or model.vocabulary.knows(words[i].text)):
                is_word = i in known and not has_number  # WHO, but also OFF
                words[i] = replace(words[i], span=Span(words[i].text, Kind.NAME, MAY_BE_A_WORD * is_word))
    return words, changed


def is_all_capitals(words: list[Word], in_capitals: list[int]) -> bool:
    return bool(in_capitals) and len(in_capitals) == sum(map(_is_language, words))


def with_capitals(target: list[Word], in_capitals: list[bool], language: str) -> list[Word]:
    result = list(target)
    for i, word in enumerate(target):
        if in_capitals[i] and not word.span:
            result[i] = replace(word, text=_upper(word.text, language))
        elif in_capitals[i] and word.span and word.is_term:
            result[i] = replace(word, span=replace(word.span, text=_upper(word.span.text, language)))
    return result


def with_first_capital(source: Pieces, translation: Pieces, language: str) -> Pieces:
    """The translation starts with a capital if its source does."""
    (_, original), (index, text) = _first_word(source), _first_word(translation)
    found = regex.match(r"(\W*)(\p{Ll})(?![\p{L}]*\p{Lu})", text)  # not iPhone
    if not (found and regex.match(rf"\W*{CAPITAL}", original, regex.V1)) or base_language(language) == "ka":
        return translation  # Georgian has capitals, but starts no sentence with one
    piece, text = translation[index], found[1] + _upper(found[2], language) + text[found.end() :]
    new = text if isinstance(piece, str) else replace(piece, text=text)
    return [*translation[:index], new, *translation[index + 1 :]]


def _first_word(pieces: Pieces) -> tuple[int, str]:
    """The place and text of the first piece that has a word. A protected one has no text to change."""
    for index, piece in enumerate(pieces):
        if isinstance(piece, str) and any(map(str.isalnum, piece)):
            return index, piece
        if isinstance(piece, Span) and piece.is_word:
            return index, piece.text if piece.kind is Kind.TERM else ""
    return 0, ""


def _may_be_title(text: str, language: str) -> bool:
    """Whether the words start with capitals, as in a heading. German's nouns do so anyway."""
    if LONG_AND_SMALL.search(text) or not any(map(str.islower, text)):
        return False
    capitalised, small = len(CAPITALISED.findall(text)), len(SMALL_WORD.findall(text))
    if base_language(language) in CAPITALISED_NOUNS:
        return capitalised > 2 and not small
    return capitalised > 1 and capitalised > small


def without_title_case(words: list[Word], model: TextModel) -> list[Word]:
    """The words are left as they are if their capitals may as well be those of names: Tom met Bill."""
    text = "".join(word.space + word.text if _is_language(word) or not word.span else " " for word in words)
    if not _may_be_title(text, model.direction.source):
        return words
    result, lexical = list(words), [i for i, word in enumerate(words) if _is_language(word)]
    for i in lexical[1:]:
        is_set_off = words[i - 1].text == "." or (words[i - 1].text == "," and len(lexical) < 4)  # Mr. Baker
        if CAPITALISED.fullmatch(words[i].text) and words[i].text != "I" and not is_set_off:
            result[i] = replace(words[i], text=_usual_case(words[i].text, model, in_title=True)[0])
    lowered = sum(result[i] != words[i] for i in lexical)
    small = sum(words[i].text.islower() and bool(words[i].space) for i in lexical)
    return result if lowered > small else words


def _in_place(words: list[Word], place: int, text: str, is_first: bool, model: TextModel) -> str:
    """A word's usual spelling, given what stands before it."""
    if is_first or (text == "i" and base_language(model.direction.source) == "en"):
        return words[place].text[0] + text[1:]
    return text.lower() if words[place - 1].text in "'’" and not words[place].space else text


def _upper(text: str, language: str) -> str:
    return (text.replace("i", "İ") if base_language(language) in DOTTED_I else text).upper()


def _is_language(word: Word) -> bool:
    return word.is_term if word.span else word.text[:1].isalpha()


def _usual_case(word: str, model: TextModel, in_title: bool = False) -> tuple[str, int]:
    """Its likeliest spelling, by the vocabulary, and the number of tokens in that."""
    language = base_language(model.direction.source)
    lower = (word.replace("I", "ı").replace("İ", "i") if language in DOTTED_I else word).lower()
    spellings = [lower, word[0] + lower[1:], word][: 1 if len(word) == 1 else 3]
    if language == "de" and "ss" in lower and not in_title:  # ß becomes SS
        spellings += ["ß".join(spelling.rsplit("ss", 1)) for spelling in spellings[:2]]
    sizes, ids = zip(*model.vocabulary.sizes(spellings), strict=True)
    whole = [i for i, size in enumerate(sizes) if size == 1]
    if language not in CAPITALISED_NOUNS:
        is_name = in_title and len(sizes) > 1 and sizes[1] < sizes[0]
        best = min(whole, default=int(is_name))
    elif whole:
        best = min(whole, key=lambda i: ids[i])
    else:  # most rare words are nouns
        best = min(range(len(sizes)), key=lambda i: (sizes[i], not spellings[i].istitle()))
    return spellings[best], sizes[best]
