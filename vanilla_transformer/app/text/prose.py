"""What looks like language: words, and the punctuation of prose. All else in a text is protected.

A text is judged a run at a time, where a run is the characters between two spaces. No syntax of placeholders
is listed, so one that we have never heard of is as safe as `%s`.
"""

import regex

# Scripts that put no space between words.
UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}ー\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}"
LETTER = rf"[[\p{{L}}\p{{M}}\u200c\u200d]--[{UNSPACED}]]"
QUOTE = r"""["'`´\p{Pi}\p{Pf}„‚]"""
# The commas, stops and dashes of other scripts.
OTHER_PUNCTUATION = r"[[\p{Po}\p{Pd}]--[\p{ASCII}§¶†‡•‣‰‱※]]"
CLOSING_PUNCTUATION = rf"[.,;:!?)\]{QUOTE}{OTHER_PUNCTUATION}]"

WORD = rf"(?![a-z]++[A-Z][a-zA-Z]){LETTER}++"  # not camelCase or iOS
OPENING_PUNCTUATION = (
    rf"(?:[(\[,{QUOTE}{OTHER_PUNCTUATION}]|\.\.\."
    rf"|-(?!\w++-\W*\Z)(?=\p{{Lu}}[\p{{Ll}}'’]|[AI]\Z|[\p{{L}}--\p{{ASCII}}]|{LETTER}{{5}}))*+"  # not -rf
)
BETWEEN_WORDS = "|".join(
    [
        rf"\.\.\.|\.?(?:[,;!?()\]\-{QUOTE}{OTHER_PUNCTUATION}]++/?|/)-?",  # T-shirt, and/or, dog(s)
        r"(?<=(?<!\p{L})\p{L}{1,2})\.(?=\p{L}(?!\p{L})|\p{L}{2}\.)",  # e.g., but not main.c
        r"(?<=(?<![\p{L}.])(?:\p{Ll}+|\p{L}{1,3}))\.(?=\p{Lu}\p{Ll})",  # a space is missing
        r"(?<=\p{Ll}):(?=\p{Lu}\p{Ll})",  # Note:The
        r"(?<=[\P{Latin}--\p{ASCII}])[.:](?=\P{Latin})",  # т.е.
        r"(?=:\p{Ll})(?<=[\p{L}--\p{ASCII}]\p{L}{0,20}):",  # a long vowel: ohwén:tsia
        r"(?<=\p{Lu})&(?=\p{Lu})|(?<=\p{Lu}{2}):(?=\p{Ll})|[*:_](?=innen)",  # R&D, EU:s, Lehrer*innen
    ]
)
WORDS = rf"{WORD}(?:(?:{BETWEEN_WORDS}){WORD})*+"
PROSE = regex.compile(
    rf"(?!.*?(?:\(\(|\[\[|::|`.*`))(?:{OPENING_PUNCTUATION}{WORDS}[{CLOSING_PUNCTUATION}\-]*+"
    rf"|[(\[{CLOSING_PUNCTUATION}\-]++|[&/%@])",
    regex.V1,
)

PRINTF = r"[-+#0']*(?:\d+|\*)?(?:\.(?:\d+|\*))?(?:hh|ll|[hlLqjzt])?[diouxXeEfFgGaAcsSprm@]"
DIGITS = r"[-+−±~≈#.]?(?:[A-Z]{0,2}\p{Sc})?\d++(?:[.,:/–x× \xa0\u202f-]\d++|['’]\d{3})*+"
ENDING = r"(?:st|nd|rd|th|er|re|te[mnrs]?|(?<=0)s|\p{L}{4,}|[\p{L}--\p{Latin}]+)"  # 3rd and 1990s, but not 7b
NUMBER = regex.compile(
    r"""\d{1,2}['′] ?\d{1,2}["″]|(?:\+\d+|\(\d+\))(?:[ -](?:\(\d+\)|\d+))+"""  # 6'2", and a phone number
    rf"|{DIGITS}(?:[ \xa0\u202f]?(?:%%?|‰|°[CF]?|\p{{Sc}})|[+-]|[a-zA-Z]{{1,3}}[²³]?|[¼-¾⅐-⅞])?|[¼-¾⅐-⅞]",
    regex.V1,
)

# Words that share a run with a placeholder or a number, as in `Hello,%name%`, `{n}-day` and `3rd`. The first
# pattern matches a word at the run's start. The second matches what stands before words at its end.
LEADING_WORD = regex.compile(
    rf"{WORD}(?:[-'’,:](?=[%{{\p{{Sc}}])|(?<=\p{{L}}{{3}})(?=\{{|%{PRINTF}\Z))"
    rf"|{WORD}-(?=\d{{4}}s?\Z)|{WORD}(?<=\p{{L}}{{3}})(?=[\p{{No}}†‡]+\Z)",
    regex.V1,
)
UP_TO_WORDS = regex.compile(
    rf"(?:(?:{NUMBER.pattern})(?=[-/,])|{DIGITS}(?={ENDING}(?!\p{{L}}))"
    rf"|(?:%(?:\d\$)?{PRINTF}|\W+\w.*[%}}\])>`$@#|]|[a-zA-Z]*\d[a-zA-Z\d]*)(?=[-,])"
    rf"|\{{.*\}}(?=\p{{L}}{{3}})|[^'’]+(?=['’]\p{{L}}{{1,3}}\Z))(?=[-/,'’]?{WORDS}\Z)",
    regex.V1,
)
PARTNERS = dict(zip("([“„«»‘‚‹\"'", [")", "]", "”", "“”", "»", "«", "’", "‘’", "›", '"', "'"], strict=True))
OPENS = regex.compile(rf"[(\[¿¡{QUOTE}--`]", regex.V1)
CLOSES = regex.compile(rf"[{CLOSING_PUNCTUATION}--`]", regex.V1)
LONGEST = 300  # characters in a run that may hold both words and something else


def split_run(run: str, goes_on: bool) -> tuple[str, str, str]:
    """A run's leading prose, the part that must be protected, and its trailing prose. Any may be empty.

    `goes_on` says that a small letter starts the next word, so a full stop here would not end a sentence.
    """
    if PROSE.fullmatch(run):
        return run, "", ""
    if run.endswith("::") and PROSE.fullmatch(run[:-2]):  # in reStructuredText, code comes next
        return run[:-2], "::", ""
    start, end = _without_punctuation(run, goes_on)
    if end - start <= LONGEST:
        if NUMBER.fullmatch(run, start + 1, end - 1) and run[start] in PARTNERS and run[start] != "[":
            start, end = start + 1, end - 1
        if words := LEADING_WORD.match(run[start:end]):
            start += words.end()
        if rest := UP_TO_WORDS.match(run[start:end]):
            end = start + rest.end()
    return run[:start], run[start:end], run[end:]


def _without_punctuation(run: str, goes_on: bool) -> tuple[int, int]:
    """Where a run starts and ends, less the sentence's own punctuation. What is paired within it stays."""
    start, end = 0, len(run)
    while start < min(end - 1, 10) and OPENS.match(run[start]) and not _is_closed(run, start):
        start += 1
    if (number := NUMBER.match(run, start)) and all(map(CLOSES.match, run[number.end() :])):
        return start, number.end()
    prefix = regex.match(r"(?:[\W_]++(?=.))?", run[start:])[0]
    while end > start + 1 and CLOSES.match(run[end - 1]):
        end -= 1
    for place in range(end, min(len(run), end + 10)):
        mark, before = run[place], run[start:place]
        opened = sum(before.count(x) for x, closing in PARTNERS.items() if mark in closing and x != mark)
        is_paired = opened > before.count(mark) or (mark in "\"'" and before.count(mark) % 2)
        # The run ends as it starts, as :name: does.
        is_mirrored = prefix.count(mark) > max(run[len(prefix) + start : place].count(mark), mark == ".")
        if is_paired or is_mirrored or (prefix and goes_on and mark in ".;!?" and place == end):
            end = place + 1
    return start, end


def _is_closed(run: str, start: int) -> bool:
    opening, rest = run[start], run[start + 1 :]
    closings = sum(map(rest.count, PARTNERS.get(opening, "")))
    return closings > (0 if opening in "\"'" else rest.count(opening))
