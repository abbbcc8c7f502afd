"""The punctuation that ends a label or a heading, which a model that knows only sentences would change."""

from unicodedata import normalize

import regex

from ..text.spans import Pieces

LABELS_ENDING = regex.compile(r"[.?!]{0,3}(?::|\.\.\.|…)[?!]{0,3}$")  # `Name:` and `Loading...`
ANY_ENDING = regex.compile(r"(?r)\s*+[\p{Terminal_Punctuation}…]*+$")


def with_same_ending(sentence: Pieces, translation: Pieces, is_fragment: bool) -> Pieces:
    """A colon or an ellipsis is kept. A fragment with no full stop does not gain one."""
    texts = [[x if isinstance(x, str) else "x" * x.is_word for x in each] for each in (sentence, translation)]
    source, target = ("".join(parts).rstrip() for parts in texts)
    if not target:
        return translation
    last = max(i for i, text in enumerate(texts[1]) if text.strip())
    text = piece.rstrip() if isinstance(piece := translation[last], str) else ""
    if found := LABELS_ENDING.search(source):
        if normalize("NFKC", target).endswith(normalize("NFKC", found[0])):
            return translation
        new = [ANY_ENDING.sub("", text, 1) if text else piece, found[0]]
    elif is_fragment and source[-1].isalnum() and regex.search(r"[^.\d][.。]$", target):
        new = [text[:-1]]
    else:
        return translation
    return [*translation[:last], *new, *translation[last + 1 :]]
