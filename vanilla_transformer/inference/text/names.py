"""Names that a model has translated as words, or garbled. Such a name is better copied."""

import math
import unicodedata

import regex

from ...data.languages import base_language
from ...documents.segments import merged
from ...documents.spans import Kind, Pieces, Span
from ..text_model import TextModel
from .capitals import CAPITAL, CAPITALISED_NOUNS, MAY_BE_A_WORD
from .sentence import Sentence

NAME = r"\p{Lu}\p{Ll}{2,}(?:-\p{Lu}\p{Ll}+)?(?!\w)"
TITLE = (
    r"(?:Mrs?|Ms|Mx|Dr|Prof|Mme|Mlle|Sra?|Srta|Sig|Hr|Fr)\.?|Miss|Sir|Herrn?|Frau|Monsieur|Madame|Señora?"
    r"|Signora?|Senhora?|[Kk]njez\w{0,2}|[Kk]njeni|[Mm]eneer|[Mm]evrouw"
)
# "Frau" is a title, but after an article it is "woman".
ARTICLE = r"(?i:d(?:e[mnrs]|ie)|(?:[dkms]?ein|ihr|dies|jed)(?:e[mnrs]?)?)(?: \p{Ll}+)?"
AFTER_TITLE = regex.compile(rf"(?=\p{{Lu}})(?<=(?<!\w)(?<!\b{ARTICLE} )(?:{TITLE}) )(?!(?:{TITLE}) ){NAME}")
MID_SENTENCE = regex.compile(rf"(?=\p{{Lu}})(?<=[\w,] ){NAME}")
ABBREVIATION = regex.compile(rf"(?<!\p{{L}}){CAPITAL}{{2,}}+(?!\p{{Ll}}{{2}})", regex.V1)
IN_BRACKETS = regex.compile(r"\[[\p{L}-]++\]|«[\p{L}-]++»")
BRACKET = regex.compile(r'[\p{Ps}\p{Pe}\p{Pi}\p{Pf}"]')
SURE = 0.6  # the confidence with which a model may turn a name that it has no token for into another word


def with_lost_names_protected(sentence: Sentence, model: TextModel) -> Pieces | None:
    """The source with a span for each name that is not in the output, or None if they all are."""
    names = AFTER_TITLE.findall(sentence.input)
    is_unsure = math.exp(sentence.log_probability) < SURE
    if is_unsure and base_language(model.direction.source) not in CAPITALISED_NOUNS:
        names += [x for x in MID_SENTENCE.findall(sentence.input) if not model.vocabulary.knows(x)]
    if not (sentence.in_capitals or ABBREVIATION.search(sentence.output)):  # NATO may well become OTAN
        names += ABBREVIATION.findall(sentence.input) if sentence.words else []
    terms = " ".join(word.text for word in sentence.words if word.is_term)
    lost = [name for name in names if _is_lost(name, sentence.output) and name not in terms]
    if len(BRACKET.findall(sentence.output)) < len(BRACKET.findall(sentence.input)):
        lost += IN_BRACKETS.findall(sentence.input)  # [name] may be a placeholder
    if not lost:
        return None
    pattern = regex.compile(r"(?<!\w)(\L<names>)(?!\w)", names=lost)
    pieces: Pieces = []
    for piece in sentence.source:
        parts = pattern.split(piece) if isinstance(piece, str) else [piece]
        pieces += [
            Span(str(part), Kind.NAME, MAY_BE_A_WORD) if i % 2 else part for i, part in enumerate(parts)
        ]
    return merged(pieces)


def _is_lost(name: str, output: str) -> bool:
    """Whether the output lacks the name, allowing for inflection. False if it is in another script."""
    letters = [letter for letter in output if letter.isalpha()]
    is_same_script = not letters or _script(letters[-1]) == _script(name[0])
    return is_same_script and name[: max(3, len(name) - 1)].casefold() not in output.casefold()


def _script(letter: str) -> str:
    return unicodedata.name(letter, "").partition(" ")[0]
