"""Tests on a pair's words that need no model: copies, short terms, and words that both sides share."""

import unicodedata

import regex

MAX_CHARACTERS = 300  # only the start of a sentence is read
COPIED = 0.8  # the share of a copy's letters that are in shared words, at least
TERM_WORDS = 2
TERM_BYTES = 32  # the most in a term, which matters for scripts with no spaces

# Where there are no spaces, a name in Latin letters is still a word.
WORD = regex.compile(r"(?V1)[\p{Latin}\p{M}]+|[\p{L}\p{M}--\p{Latin}]+")


def own_words(source: str, target: str) -> tuple[str, str]:
    """Each side without the words of the other, since names and commands belong to no language."""
    sources, targets = _words(source), _words(target)
    shared = set(sources).intersection(targets)
    return (
        " ".join([word for word in sources if word not in shared]),
        " ".join([word for word in targets if word not in shared]),
    )


def is_copy(source: str, target: str) -> bool:
    """Whether the sides have the same words, or nearly. Digits and punctuation do not count."""
    sources, targets = _words(source), _words(target)
    shared = set(sources).intersection(targets)
    words = sources + targets
    return sum(len(word) for word in words if word in shared) >= COPIED * sum(map(len, words))


def is_term(text: str) -> bool:
    return len(text.encode()) <= TERM_BYTES and len(text.split()) <= TERM_WORDS


def _words(text: str) -> list[str]:
    return WORD.findall(unicodedata.normalize("NFKD", text[:MAX_CHARACTERS]).lower())  # ä is a and ¨
