"""What a capital letter means: text in capitals, Title Case, an abbreviation or a name.

A model knows most words only in their usual case. So it reads each word in the spelling that its vocabulary
makes likeliest, and the words that translate those in capitals are put in capitals afterwards. Title Case is
not restored, since languages differ in it.

A model may garble a name, or translate it as a word. So what is surely a name or an abbreviation becomes a
span before the search. After the search, a probable name gets a warning if the translation lacks it.
"""

import unicodedata
from collections.abc import Iterator
from dataclasses import replace
from itertools import groupby, pairwise

import numpy as np
import regex
from rapidfuzz.distance import Indel

from ...data.languages import base_language, usual_script
from ..text.segments import merged
from ..text.spans import Kind, Pieces, Span, as_text
from .sentence import Sentence
from .text_model import TextModel
from .words import SHARE, Word, split_words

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
MAY_BE_A_WORD = "copied word"  # the `name` of a span that is copied, though it may need translating
SHORT = 4  # letters, at most, in a word in capitals that is taken for an abbreviation

NAME = regex.compile(r"(?<!\w)\p{Lu}\p{Ll}{2,}(?:-\p{Lu}\p{Ll}+)?(?!\w)")
ADDRESS = (  # These titles may also come before an office, as in `Mr. President`.
    r"(?:Mr|Mme|Sra?|Sig|Hr|Fr)\.?|Herrn?|Frau|Monsieur|Madame|Señora?|Signora?|Senhora?|[Kk]njez\w{0,2}"
    r"|[Kk]njeni|[Mm]eneer|[Mm]evrouw"
)
TITLE = rf"(?:Mrs|Ms|Mx|Dr|Prof|Mlle|Srta)\.?|Professor|Miss|Sir|{ADDRESS}"
# "Frau" is a title, but after an article it is "woman".
ARTICLE = r"(?i:d(?:e[mnrs]|ie)|(?:[dkms]?ein|ihr|dies|jed)(?:e[mnrs]?)?)(?: \p{Ll}+)?"
AFTER_TITLE = regex.compile(rf"(?<=(?<!\w)(?<!\b{ARTICLE} )(?:{TITLE}) )(?!(?:{TITLE}) )")
AFTER_ADDRESS = regex.compile(rf"(?<=(?:{ADDRESS}) )")
POSSESSIVE = regex.compile(r"['’]s\b")
TITLED_OWNER = regex.compile(rf"{AFTER_TITLE.pattern}{NAME.pattern}(?={POSSESSIVE.pattern})")
NAME_OR_BRACKETS = regex.compile(rf"{NAME.pattern}|\[[\p{{L}}-]++\]|«[\p{{L}}-]++»")
ABBREVIATION = regex.compile(rf"(?<!\p{{L}}){CAPITAL}{{2,}}+(?!\p{{Ll}}{{2}})", regex.V1)
# These limits were chosen on validation sentences.
SURE = 0.6  # the confidence with which a model may turn a rare capitalised word into another word
ODD = 2.2  # how many times more tokens for its length a foreign name takes than the rest of its sentence
SAME_NAME = 0.6  # the least similarity of a first name and its translation, such as Peter and Pětr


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
            if not (words[i].span or model.knows(words[i].text)):
                is_word = i in known and not has_number  # WHO, but also OFF
                words[i] = replace(words[i], span=Span(words[i].text, Kind.NAME, MAY_BE_A_WORD * is_word))
    return words, changed


def with_capitals(sentence: Sentence, alignment: np.ndarray, language: str) -> list[Word]:
    """The sentence's `target`, with the translations of its words in capitals put in capitals."""
    is_whole = 0 < len(sentence.in_capitals) == sum(map(_is_language, sentence.words))
    result = list(sentence.target)
    for i in np.flatnonzero((alignment[:, sentence.in_capitals].sum(axis=1) > SHARE) | is_whole):
        word = result[i]
        if not word.span:
            result[i] = replace(word, text=_upper(word.text, language))
        elif word.is_term:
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
    """The place and text of the first piece that has a word. A span has no text to change."""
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
    """A title's words in their usual case. Capitals that may be those of names stay: `Tom met Bill`."""
    text = "".join(word.space + word.text if _is_language(word) or not word.span else " " for word in words)
    if not _may_be_title(text, model.direction.source):
        return words
    result, lexical = list(words), [i for i, word in enumerate(words) if _is_language(word)]
    capitalised = [i for i in lexical[1:] if CAPITALISED.fullmatch(words[i].text) and words[i].text != "I"]
    common = [i for i in capitalised if model.is_common(words[i].text.lower())]
    is_surely_title = not all(_may_be_name(words, i, model) for i in common)  # `The`, but not `Anna Green`
    for i in capitalised:
        is_set_off = words[i - 1].text == "." or (words[i - 1].text == "," and len(lexical) < 4)  # Mr. Baker
        if not is_set_off and (is_surely_title or not _may_be_name(words, i, model)):
            result[i] = replace(words[i], text=_usual_case(words[i].text, model, in_title=True)[0])
    lowered = sum(result[i] != words[i] for i in lexical)
    small = sum(words[i].text.islower() and bool(words[i].space) for i in lexical)
    return result if lowered > small else words


def _may_be_name(words: list[Word], place: int, model: TextModel) -> bool:
    """True for a rare word, and for `Baker` in `Call Anna Baker`, but not `Calls` in `Anna Calls Home`."""

    def is_name(word: str) -> bool:
        return not model.knows(word.lower()) or _usual_case(word, model, in_title=True)[0] == word

    before, word, *after = (each.text for each in words[place - 1 : place + 2])
    is_surname = bool(NAME.match(before)) and is_name(before) and not any(map(str.istitle, after))
    return is_surname or is_name(word)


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
    """The word's likeliest spelling, by the vocabulary, and that spelling's number of tokens."""
    language = base_language(model.direction.source)
    lower = (word.replace("I", "ı").replace("İ", "i") if language in DOTTED_I else word).lower()
    spellings = [lower, word[0] + lower[1:], word][: 1 if len(word) == 1 else 3]
    if language == "de" and "ss" in lower and not in_title:  # ß becomes SS
        spellings += ["ß".join(spelling.rsplit("ss", 1)) for spelling in spellings[:2]]
    sizes, ids = zip(*model.sizes(spellings), strict=True)
    whole = [i for i, size in enumerate(sizes) if size == 1]
    if language in CAPITALISED_NOUNS and whole:
        best = min(whole, key=lambda i: ids[i])
    elif language in CAPITALISED_NOUNS:  # most rare words are nouns
        best = min(range(len(sizes)), key=lambda i: (sizes[i], not spellings[i].istitle()))
    elif in_title and len(word) > 1:  # a name is shorter with its capital, or far commoner, as `Tom` is
        best = int(sizes[1] < sizes[0] or (sizes[0] == sizes[1] == 1 and 2 * ids[1] < ids[0]))
    else:
        best = min(whole, default=0)
    return spellings[best], sizes[best]


def with_names_protected(pieces: Pieces, model: TextModel, unreadable: set[str]) -> Pieces:
    """With a span for each name that follows a title, or is among those that the model finds `unreadable`.

    A word in brackets, such as `[name]`, becomes one too if the model would lose the brackets.
    """

    def as_span(found: regex.Match[str], follows_name: bool) -> Span | None:
        text = found[0]
        if not text[0].isalpha():
            return None if model.knows(text[0]) else Span(text, Kind.NAME, MAY_BE_A_WORD)
        is_readable = text not in unreadable or model.knows(text.lower())
        is_surname = follows_name and not _capitalises_nouns(model)
        if is_readable and not (is_surname or AFTER_TITLE.match(found.string, found.start())):
            return None
        if is_readable and POSSESSIVE.match(found.string, found.end()):  # a stand-in's would be read as "is"
            return None
        if len({*map(usual_script, model.direction)} - {""}) > 1:  # the model must transliterate the name
            return None
        if AFTER_ADDRESS.match(found.string, found.start()):
            may_be_word = not _is_spelt_oddly(text, found.string, model)
        else:
            may_be_word = is_surname and model.knows(text.lower())
        return Span(text, Kind.NAME, MAY_BE_A_WORD * (may_be_word or not is_readable))

    def protected(text: str) -> Iterator[str | Span]:
        end = 0  # of the last span
        for found in NAME_OR_BRACKETS.finditer(text):
            follows_name = end > 0 and text[end - 1].isalpha() and text[end : found.start()] == " "
            if span := as_span(found, follows_name):
                yield from (text[end : found.start()], span)
                end = found.end()
        yield text[end:]

    return merged(x for piece in pieces for x in (protected(piece) if isinstance(piece, str) else [piece]))


def lost_names(sentence: Sentence, model: TextModel) -> Iterator[str]:
    """The words that are probably names or abbreviations, and that the translation lacks."""
    translation = as_text(sentence.translation)
    found = NAME.match(sentence.input)  # the first word's capital says nothing, so its spelling must
    first = found[0] if found and not any(word.span for word in sentence.words[:1]) else ""
    is_suspect = first and not regex.fullmatch(TITLE, first) and _is_lost(first, translation)
    if is_suspect and _is_spelt_oddly(first, sentence.input, model):
        yield first
    if not any(map(str.isupper, sentence.input[1:])):
        return
    yield from (name for name in TITLED_OWNER.findall(sentence.input) if _is_lost(name, translation))
    for before, word in pairwise([Word("", ""), *(sentence.words or split_words(sentence.input))]):
        if word.span or not word.text[:1].isupper() or not _is_lost(word.text, translation):
            continue
        if ABBREVIATION.match(word.text):  # NATO may well become OTAN
            is_name = not (sentence.in_capitals or ABBREVIATION.search(sentence.output))
        elif not (NAME.match(word.text) and word.space and (before.text == "," or not before.is_punctuation)):
            is_name = False
        elif _is_first_name(as_text([before.piece]), translation, model):
            is_name = not model.is_common(word.text)  # as German's `Sie` is
        elif regex.fullmatch(TITLE, before.text) or _is_kept_name(before.text, translation):
            is_name = not model.knows(word.text)  # `ein Herr Jones`, but not `dem Herrn Geld`
        elif _is_spelt_oddly(word.text, sentence.input, model):
            is_name = True
        else:
            is_name = sentence.confidence < SURE and not (_capitalises_nouns(model) or model.knows(word.text))
        if is_name:
            yield word.text


def _is_first_name(word: str, translation: str, model: TextModel) -> bool:
    """Whether a word is like `Anna` before `Fischer`, and not like `The`, or `Tasse` before `Kaffee`."""
    if not (word.istitle() and _capitalises_nouns(model)):
        return word.istitle() and not model.is_common(word.lower())
    written = regex.findall(r"\p{Lu}\w+", translation)
    if model.knows(word.lower()) or word[:-1] in written:  # `Toms Haus` is `Tom's house`
        return False
    return any(Indel.normalized_similarity(word.lower(), x.lower()) >= SAME_NAME for x in written)


def _is_spelt_oddly(word: str, sentence: str, model: TextModel) -> bool:
    own, rest = model.sizes([word])[0][0], sentence.replace(word, "")
    return own > 2 and own * len(rest) > ODD * model.sizes([rest])[0][0] * len(word)


def _is_kept_name(word: str, translation: str) -> bool:
    return bool(NAME.match(word)) and word in regex.findall(r"\w+", translation)


def _capitalises_nouns(model: TextModel) -> bool:
    return base_language(model.direction.source) in CAPITALISED_NOUNS


def _is_lost(name: str, translation: str) -> bool:
    """Whether the translation lacks the name, allowing for inflection. False if it is in another script."""
    letters = name[0] + "".join(filter(str.isalpha, translation))[-1:]
    scripts = {unicodedata.name(letter, "").partition(" ")[0] for letter in letters}
    return len(scripts) == 1 and name[: max(3, len(name) - 1)].casefold() not in translation.casefold()
