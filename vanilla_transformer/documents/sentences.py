"""A line of a document as sentences, and their translations as a line again."""

import sentencex

from ..data.languages import CHINESE, base_language

WINDOW = 2_000  # characters given to the splitter at once: on Chinese its time grows with their square


def split_line(line: str, language: str | None = None) -> list[str]:
    """The sentences of a line, or none if it has no words. Only the space between them is dropped."""
    if not has_words(line):
        return []
    sentences: list[str] = []
    current = ""
    for piece in _segment(line, base_language(language) or "en"):
        # Stray punctuation stays with its neighbour. A number, as in a list, stands alone.
        if any(map(str.isalnum, piece)) and any(map(str.isalnum, current)):
            sentences.append(current.strip())
            current = ""
        current += piece
    return [*sentences, current.strip()]


def join_sentences(sentences: list[str], language: str | None = None) -> str:
    """One line, with a space between sentences unless the language is written without spaces."""
    separator = "" if base_language(language) in CHINESE | {"ja"} else " "
    lines = (" ".join(sentence.splitlines()).strip() for sentence in sentences)
    return separator.join(filter(None, lines))


def _segment(line: str, language: str) -> list[str]:
    """Cut a line where the splitter sees a sentence end. The pieces always add up to the line."""
    cuts, start = [0], 0
    while start < len(line):
        window, position = line[start : start + WINDOW], 0
        # The last sentence of a window may go on, so the next window starts with it.
        for sentence in sentencex.segment(language, window.encode(errors="replace").decode())[:-1]:
            found = window.find(sentence, position)
            if sentence and found >= 0:
                position = found + len(sentence)
                cuts.append(start + position)
        start += position if position and start + WINDOW < len(line) else WINDOW
    return [line[a:b] for a, b in zip(cuts, [*cuts[1:], len(line)], strict=True)]


def has_words(text: str) -> bool:
    return any(map(str.isalpha, text))
