"""Names that a model has translated as words, or garbled. Such a name is better copied."""

import math
import unicodedata

import regex

from ...data.languages import base_language
from ..text.segments import merged
from ..text.spans import Kind, Pieces, Span
from .capitals import CAPITAL, CAPITALISED_NOUNS, MAY_BE_A_WORD
from .sentence import Sentence
from .text_model import TextModel

NAME = r"\p{Lu}\p{Ll}{2,}(?:-\p{Lu}\p{Ll}+)?(?!\w)"
# A name after one of these is always kept. `COPYING_COST` alone misses a third of those that are also words.
TITLE = (
    r"(?:Mrs?|Ms|Mx|Dr|Prof|Mme|Mlle|Sra?|Srta|Sig|Hr|Fr)\.?|Miss|Sir|Herrn?|Frau|Monsieur|Madame|Señora?"
    r"|Signora?|Senhora?|[Kk]njez\w{0,2}|[Kk]njeni|[Mm]eneer|[Mm]evrouw"
)
# "Frau" is a title, but after an article it is "woman".
ARTICLE = r"(?i:d(?:e[mnrs]|ie)|(?:[dkms]?ein|ihr|dies|jed)(?:e[mnrs]?)?)(?: \p{Ll}+)?"
AFTER_TITLE = regex.compile(rf"(?=\p{{Lu}})(?<=(?<!\w)(?<!\b{ARTICLE} )(?:{TITLE}) )(?!(?:{TITLE}) ){NAME}")
AFTER_CAPITALISED = regex.compile(rf"(?<!\w)(\p{{Lu}}\p{{Ll}}++) (?=({NAME}))")  # Anna Fischer
ANYWHERE = regex.compile(rf"(?<!\w){NAME}")
MID_SENTENCE = regex.compile(rf"(?=\p{{Lu}})(?<=[\w,] )(?!(?:{TITLE}) ){NAME}")
ABBREVIATION = regex.compile(rf"(?<!\p{{L}}){CAPITAL}{{2,}}+(?!\p{{Ll}}{{2}})", regex.V1)
IN_BRACKETS = regex.compile(r"\[[\p{L}-]++\]|«[\p{L}-]++»")
BRACKET = regex.compile(r'[\p{Ps}\p{Pe}\p{Pi}\p{Pf}"]')
SURE = 0.6  # the confidence with which a model may turn a name that it has no token for into another word
KNOWN = 0.5  # the confidence with which it must translate such a word alone, for that to be no name
# A word is taken for a name if writing it as it is lowers the translation's log-probability by less than
# this. That parts "Anna Fischer" from "Tasse Kaffee". It was chosen on German validation sentences.
COPYING_COST = 3.0
MOST_TRIED = 4  # words of a sentence; each takes a search


def lost_names(sentences: list[Sentence], model: TextModel) -> dict[Sentence, list[str]]:
    """For each translated sentence, the names that are not in its output."""
    lost = {sentence: _lost(_sure_names(sentence, model), sentence) for sentence in sentences}
    unsure = {sentence: _lost(_unknown_words(sentence, model), sentence) for sentence in sentences}
    possible = {sentence: _possible_names(sentence, model) for sentence in sentences}
    in_doubt = [word for words in unsure.values() for word in words]
    in_doubt += [word for found in possible.values() for word, may_be_word in found.items() if may_be_word]
    alone = {word: Sentence([word], input=word) for word in in_doubt}
    model.translate([*alone.values()])
    trials = []
    for sentence in sentences:
        lost[sentence] += [x for x in unsure[sentence] if not _is_known(alone[x], sentence)]
        trials += [
            (sentence, word)
            for word, may_be_word in [*possible[sentence].items()][:MOST_TRIED]
            if word not in lost[sentence] and not (may_be_word and _is_known(alone[word], sentence))
        ]
    for (sentence, word), cost in zip(trials, model.cost_of_writing(trials), strict=True):
        if cost < COPYING_COST:
            lost[sentence].append(word)
    for sentence in sentences:
        if len(BRACKET.findall(sentence.output)) < len(BRACKET.findall(sentence.input)):
            lost[sentence] += IN_BRACKETS.findall(sentence.input)  # [name] may be a placeholder
    return lost


def with_names_protected(source: Pieces, names: list[str]) -> Pieces:
    if not names:
        return source
    pattern = regex.compile(r"(?<!\w)(\L<names>)(?!\w)", names=names)
    pieces: Pieces = []
    for piece in source:
        parts = pattern.split(piece) if isinstance(piece, str) else [piece]
        pieces += [
            Span(str(part), Kind.NAME, MAY_BE_A_WORD) if i % 2 else part for i, part in enumerate(parts)
        ]
    return merged(pieces)


def _sure_names(sentence: Sentence, model: TextModel) -> list[str]:
    names = AFTER_TITLE.findall(sentence.input)
    if unknown := set(sentence.unknown):
        names += [x for x in ANYWHERE.findall(sentence.input) if set(x) & unknown]  # Łukasz
    if not (sentence.in_capitals or ABBREVIATION.search(sentence.output)):  # NATO may well become OTAN
        names += ABBREVIATION.findall(sentence.input) if sentence.words else []
    return names


def _unknown_words(sentence: Sentence, model: TextModel) -> list[str]:
    """The capitalised words that have no token, if the model is unsure and such words are seldom nouns."""
    if (
        math.exp(sentence.log_probability) >= SURE
        or base_language(model.direction.source) in CAPITALISED_NOUNS
    ):
        return []
    return [x for x in MID_SENTENCE.findall(sentence.input) if not model.vocabulary.knows(x)]


def _is_known(alone: Sentence, sentence: Sentence) -> bool:
    """Whether the model translates a word by itself as it did in the sentence, as `Thursday`."""
    word = max(regex.findall(r"\w+", alone.output), key=len, default="")
    return bool(word) and math.exp(alone.log_probability) >= KNOWN and not _is_lost(word, sentence.output)


def _possible_names(sentence: Sentence, model: TextModel) -> dict[str, bool]:
    """The lost words after a capitalised one that is not like "The". Each says if that is like "Speak"."""
    vocabulary = model.vocabulary
    return {
        word: vocabulary.knows(before.lower()) and _is_lost(before, sentence.output)
        for before, word in AFTER_CAPITALISED.findall(sentence.input)
        if _lost([word], sentence) and not vocabulary.is_common(before.lower())
    }


def _lost(names: list[str], sentence: Sentence) -> list[str]:
    terms = " ".join(word.text for word in sentence.words if word.is_term)
    return [name for name in dict.fromkeys(names) if _is_lost(name, sentence.output) and name not in terms]


def _is_lost(name: str, output: str) -> bool:
    """Whether the output lacks the name, allowing for inflection. False if it is in another script."""
    letters = [letter for letter in output if letter.isalpha()]
    is_same_script = not letters or _script(letters[-1]) == _script(name[0])
    return is_same_script and name[: max(3, len(name) - 1)].casefold() not in output.casefold()


def _script(letter: str) -> str:
    return unicodedata.name(letter, "").partition(" ")[0]
