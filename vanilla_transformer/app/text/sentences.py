"""Where the sentences of a line end.

sentencex knows each language's abbreviations. But it never cuts inside quotes or brackets, takes some words
for abbreviations, and panics at some spaces. So it reads a copy of the line without those, of equal length.
"""

import regex
import sentencex

from ...data.languages import base_language

WINDOW = 2_000  # characters given to the splitter at once: on Chinese its time grows with their square

QUOTE = r"""[\p{Ps}\p{Pe}\p{Pi}\p{Pf}"'`]"""
# Words that are on its lists as Illinois, Maine, Michigan and the like.
WORDS = "arc ark art con fed fig id ill mag mar mass may me mich miss no ok ore pa ref wash Art Bart May No"
WORD = "|".join([*WORDS.split(), *WORDS.upper().split()])
CAPITALISED = r"(?![IVX]{2,}\b)(?:\p{Lu}\w|[AI] )"
# Abbreviations that often end a sentence, and words that start one but no name.
MAY_BE_LAST = r"etc|U\.[SK](?:\.A)?|D\.C|[ap]\.m|St|Ave|Rd|Inc|Ltd|Co|Corp|Jr|Sr"
STARTERS = "A|An|The|This|These|That|There|He|She|It|We|They|You"
DISGUISES = [
    (regex.compile(rf"(?<![\w.])(?:{MAY_BE_LAST})(?=\. +(?:{STARTERS}) \p{{Ll}})"), "x"),
    (regex.compile(r"(?<=\w)['’](?=\w)|\p{Cs}"), "x"),
    (regex.compile(rf"[^\S ]|{QUOTE}"), " "),
    (regex.compile(rf"(?<![\w.])(?:{WORD})(?=\. +{CAPITALISED})"), "x"),
    (regex.compile(r"(?<=\w) {1,3}(?=\. )"), "q"),  # no abbreviation has a space before its full stop
    (regex.compile(r"(?<=\p{Ll} )\p{Lu}(?=\. [AI] \p{Ll})"), "0"),  # "plan B. A man" holds no initial
    (regex.compile(r"(?=\d)(?<=\b(?:\p{Ll}{5}|\p{L}{8})\p{Ll}*\. +)."), "X"),  # a number may start one
]

MAY_END_EARLY = regex.compile(r"[\w\s,'-]*+[^\w\s,'-]\W*+\w")
BEFORE_NEXT = regex.compile(rf"(?r)(?<=\s){QUOTE}+|[\p{{Ps}}\p{{Pi}}]*")
# What looks like the end of a sentence, and is not: `"Stop!" he said`, and ordinals, as in `am 3. Mai`.
GOES_ON = regex.compile(rf"(?<=(?:{QUOTE}|\d\.)\s*)\p{{Ll}}|[.,;:]")
GERMAN_ORDINAL = regex.compile(
    r"(?i)(?<=\b(?:[ai]m|zu[mr]|vom|beim|ins|d(?:e[mnrs]|ie|as)|(?:[dms]?ein|ihr|unser|jed)\w{0,2})\s\d{1,3}\.\s)"
)
SHORT_QUOTATION = regex.compile(
    r"""(?<=[\w,:]\s)["“„«»(][^"“”„«»()]{1,50}["“”«»)](?=,?\s\p{Ll})"""  # a sign says "Stop! Go" in red
)


def split_line(line: str, language: str | None = None) -> list[str]:
    """The sentences of a line, each with the space after it. Joined, they are the line."""
    if not MAY_END_EARLY.match(line):
        return [line]
    language = base_language(language) or "en"
    quoted = {i for found in SHORT_QUOTATION.finditer(line) for i in range(found.start() + 1, found.end())}
    cuts = [0]
    for cut in _cuts(_disguised(line), language):
        is_ordinal = language == "de" and GERMAN_ORDINAL.match(line, cut)
        if cut in quoted or is_ordinal or GOES_ON.match(line, cut):
            continue
        cut -= len(BEFORE_NEXT.match(line, cuts[-1], cut)[0])  # an opening quote goes with what it opens
        if cuts[-1] < cut < len(line):
            cuts.append(cut)
    return [line[start:end] for start, end in zip(cuts, [*cuts[1:], len(line)], strict=True)]


def _disguised(line: str) -> str:
    for pattern, character in DISGUISES:
        line = pattern.sub(lambda found, character=character: character * len(found[0]), line)
    return line


def _cuts(line: str, language: str) -> list[int]:
    """Where each sentence but the first starts."""
    cuts, start = [], 0
    while start < len(line):
        window, position = line[start : start + WINDOW], 0
        # The last sentence of a window may go on, so the next window starts with it.
        for sentence in sentencex.segment(language, window)[:-1]:
            found = window.find(sentence, position)
            if sentence and found >= 0:
                position = found + len(sentence)
                cuts.append(start + position)
        start += position if position and start + WINDOW < len(line) else WINDOW
    return cuts
