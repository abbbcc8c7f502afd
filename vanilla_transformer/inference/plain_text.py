"""What BLEU assumes of a text: plain, untokenised sentences, in a script that its tokeniser can split."""

from collections.abc import Sequence
from unicodedata import is_normalized, normalize

import regex

from ..errors import UserError

SAMPLE = 2000  # lines, evenly spread, from which a text is judged
WRAPPED = regex.compile(r"\s*+<[\w?!/][^<>]*+>(?:.*>)?\s*+")
# French puts a space before other marks, but no language does before these two.
ATTACHED = regex.compile(r"[\p{L}\p{M}\d][\"'\p{Pi}\p{Pf})]?[.,](?!\w)")
SPLIT_OFF = regex.compile(r"(?<=[^.\s] )[.,](?! ?\.)(?!\S)|(?<!\S)(?:&quot;|&apos;\p{L}*+|@-@)(?!\S)")
SUBWORD = regex.compile(r"\w@@ |(?<!\S)▁\w|\w ##\w")
LETTER, HAN, KANA = (regex.compile(x) for x in (r"\p{L}", r"\p{Han}", r"[\p{Hiragana}\p{Katakana}]"))
UNSPACED = regex.compile(r"[\p{Line_Break=Complex_Context}\p{Tibetan}\p{Yi}]")  # Thai, Khmer and others


def check_plain(lines: Sequence[str], name: object, may_be_tokenised: bool) -> None:
    """Refuse lines whose score would not be that of their sentences."""
    sample = _sample(lines)
    if 2 * sum("\t" in line.strip() for line in sample) > len(sample):
        raise UserError(
            f"Most lines of {name} hold a tab, so they are columns and not sentences. Put each column in "
            "a file of its own, as `cut -f 2` does. For several references, repeat `references`."
        )
    if 2 * sum(bool(WRAPPED.fullmatch(line)) for line in sample) > len(sample):
        raise UserError(f"Most lines of {name} are in tags, and markup is never scored. Give the text alone.")
    if not may_be_tokenised and (example := tokenised_line(lines)):
        raise UserError(
            f"The text of {name} is tokenised, as in {example[:80]!r}, so its BLEU would mislead. Give "
            "the original text. If both sides are tokenised alike, score them with `tokenize` none."
        )


def tokenised_line(lines: Sequence[str]) -> str | None:
    """An example, if the text has its punctuation split off or its words cut into subwords."""
    sample = _sample(lines)
    in_subwords, split = ([x for x in sample if pattern.search(x)] for pattern in (SUBWORD, SPLIT_OFF))
    if 10 * len(in_subwords) > len(sample):
        return in_subwords[0]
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
    """A text that is decomposed throughout, as macOS saves some, has the letters that a model writes."""
    text = "\n".join(lines)
    is_decomposed = not is_normalized("NFC", text) and is_normalized("NFD", text)
    return [normalize("NFC", line) for line in lines] if is_decomposed else list(lines)


def _sample(lines: Sequence[str]) -> list[str]:
    filled = [line for line in lines if line.strip()]
    return [line[:2000] for line in filled[:: len(filled) // SAMPLE + 1]]
