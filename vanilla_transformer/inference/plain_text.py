"""What BLEU assumes of a text: plain, untokenised sentences, in a script that its tokeniser can split."""

import logging
from collections import Counter
from collections.abc import Sequence
from unicodedata import is_normalized, normalize

import regex

from ..data.directions import LEADING_TAG
from ..errors import UserError

logger = logging.getLogger(__name__)
SAMPLE = 2000  # lines, evenly spread, from which a text is judged
# What a program puts around every line, such as tags, special tokens, a language's code, brackets or quotes
EDGES = [regex.compile(x) for x in (r"""^(?:[<>\[{"']|[^\W_]*+_\w*+)""", r"""[<>\]}"']$""")]
# What it puts between columns, and in place of characters
SEPARATOR = regex.compile(r"\t|\|\|\|| --> ")
ESCAPE = regex.compile(r"&#?\w{2,8};|\\u[\da-fA-F]{4}")
# French puts a space before other marks, but no language does before these two.
ATTACHED = regex.compile(r"[\p{L}\p{M}\d][\"'\p{Pi}\p{Pf})]?[.,](?!\w)")
SPLIT_OFF = regex.compile(r"(?<=[^.\s] )[.,](?! ?\.)(?!\S)")
TOKENISERS_MARK = regex.compile(r"\w@@ |(?<!\S)▁\w|\w ##\w|(?<!\S)(?:&quot;|&apos;\p{L}*+|@-@)(?!\S)")
LETTER, HAN, KANA = (regex.compile(x) for x in (r"\p{L}", r"\p{Han}", r"[\p{Hiragana}\p{Katakana}]"))
# Thai, Lao, Khmer, Myanmar, Tibetan and Yi put no spaces between words, and have no splitter.
UNSPACED_SCRIPTS = ("Thai", "Laoo", "Khmr", "Mymr", "Tibt", "Yiii")
UNSPACED = regex.compile("|".join(rf"\p{{Script={script}}}" for script in UNSPACED_SCRIPTS))


def check_plain(
    lines: Sequence[str], name: object, tokenize: str | None = None, *, role: str = "ref", refuse: bool = True
) -> None:
    """Refuse lines whose score would not be that of their sentences, or warn of them.

    Whoever names a tokeniser gets the lines scored as they are. `role` is "src", "ref" or "hyp".
    """
    if role == "src":  # the model obeys or refuses a source's tag
        lines = [LEADING_TAG.sub("", line) for line in lines]
    example = None if tokenize == "none" else tokenised_line(lines)
    if problem := _not_prose(lines, may_have_escapes=tokenize == "none" or bool(example)):
        remedy = "Give the sentences alone, with each reference in a file of its own"
    elif example:
        problem, remedy = f"is tokenised, as in {example[:80]!r}", "Give the original text"
        # BLEU splits a translation's punctuation off in any case, and chrF ignores spaces.
        refuse &= role != "hyp" or any(map(TOKENISERS_MARK.search, _sample(lines)))
    else:
        return
    if refuse and not tokenize:
        raise UserError(
            f"The text of {name} {problem}, so the scores would mislead. {remedy}. To score it as it is, "
            "give `tokenize` 13a, or `tokenize` none if translations and references are tokenised alike."
        )
    logger.warning("The text of %s %s, so its scores may mislead.", name, problem)


def _not_prose(lines: Sequence[str], may_have_escapes: bool) -> str | None:
    """A mark that any sentence may have is a program's if too many have it."""
    sample = list(dict.fromkeys(line.strip() for line in _sample(lines)))
    for pattern in [SEPARATOR] if may_have_escapes else [SEPARATOR, ESCAPE]:
        found = [*filter(None, map(pattern.search, sample))]
        if _are_many(len(found), len(sample)):
            kind = "columns" if pattern is SEPARATOR else "escapes"
            return f"has {kind} ({found[0][0]!r}) in many lines, as in {found[0].string[:80]!r}"
    for pattern, edge in zip(EDGES, ("start", "end"), strict=True):
        found = [*filter(None, map(pattern.search, sample))]
        for mark, count in Counter(each[0] for each in found).most_common(1):
            if count > max(1, 0.75 * len(sample)):
                example = next(each.string for each in found if each[0] == mark)
                example = example[:80] if edge == "start" else example[-80:]
                return f"has markup ({mark!r}) at the {edge} of most lines, as in {example!r}"
    return None


def _are_many(count: int, total: int) -> bool:
    """Over one in twenty. A single line counts only if there is no other."""
    return count > min(total / 2, max(1, total / 20))


def tokenised_line(lines: Sequence[str]) -> str | None:
    """An example, if the text has its punctuation split off or its words cut into subwords."""
    sample = _sample(lines)
    marked, split = ([x for x in sample if pattern.search(x)] for pattern in (TOKENISERS_MARK, SPLIT_OFF))
    if 10 * len(marked) > len(sample):
        return marked[0]
    text = "\n".join(sample)
    is_usual = len(SPLIT_OFF.findall(text)) > len(ATTACHED.findall(text)) and 5 * len(split) > len(sample)
    return split[0] if is_usual else None


def unspaced_language(lines: Sequence[str]) -> str | None:
    """ "zh", "ja", or "th" for any other script that has no spaces between words, if the text is in one."""
    text = "".join(line[:200] for line in _sample(lines))
    letters, han, kana, other = (len(x.findall(text)) for x in (LETTER, HAN, KANA, UNSPACED))
    if 4 * (han + kana) > letters:  # each of these stands for several letters
        return "ja" if 10 * kana > han else "zh"
    return "th" if 2 * other > letters else None


def composed(lines: Sequence[str]) -> list[str]:
    """A line that is decomposed throughout, as macOS saves some, gets the letters that a model writes."""
    return [normalize("NFC", line) if is_normalized("NFD", line) else line for line in lines]


def _sample(lines: Sequence[str]) -> list[str]:
    filled = [line for line in lines if line.strip()]
    return [x if len(x) < 2000 else x[:1000] + x[-1000:] for x in filled[:: len(filled) // SAMPLE + 1]]
