"""Tokens as readable text."""

import re
import unicodedata

from transformers.convert_slow_tokenizer import bytes_to_unicode

from ..tokenization_vanilla_transformer import BYTE_TOKENS, SENTENCEPIECE, VanillaTransformerTokenizer

BYTE_OF = {character: byte for byte, character in bytes_to_unicode().items()}
REACH = 3  # a character has at most four bytes, so it reaches at most this many tokens to either side


class Labels:
    """A token that holds only bytes of a character names that character too: "<0xE7> of 猫"."""

    def __init__(self, tokenizer: VanillaTransformerTokenizer) -> None:
        self.tokenizer, self.added = tokenizer, set(tokenizer.added_tokens_decoder)

    def of(self, ids: list[int]) -> list[str]:
        return [self.at(ids, index) for index in range(len(ids))]

    def at(self, ids: list[int], index: int) -> str:
        """The label of `ids[index]`. Bytes that its neighbours do not complete stand alone: "<0xE7>"."""
        own = self._bytes(ids[index])
        text = own.decode(errors="surrogateescape")
        if self._is_fallback(ids[index]):
            label = f"<0x{own[0]:02X}>"
        else:
            label = re.sub("[\udc80-\udcff]", lambda stray: f"<0x{ord(stray[0]) - 0xDC00:02X}>", text)
        if label == text:
            return _visible(text) if len(text) == 1 and text != " " else text
        before = b"".join(map(self._bytes, ids[max(0, index - REACH) : index]))
        after = b"".join(map(self._bytes, ids[index + 1 : index + 1 + REACH]))
        characters = _shared_characters(before, own, after) or ([text] if text.isascii() else [])
        return f"{label} of {' and '.join(map(_visible, characters))}" if characters else label

    def _is_fallback(self, token: int) -> bool:
        spelling = self.tokenizer.backend_tokenizer.id_to_token(token)
        return self.tokenizer.kind == "bpe" and spelling in BYTE_TOKENS

    def _bytes(self, token: int) -> bytes:
        spelling = self.tokenizer.backend_tokenizer.id_to_token(token)
        if spelling is None:  # a model may have more rows than its tokenizer has tokens
            return f"<{token}>".encode()
        if self._is_fallback(token):
            return bytes([BYTE_TOKENS.index(spelling)])
        if self.tokenizer.kind == "byte-bpe" and token not in self.added:
            return bytes(BYTE_OF[character] for character in spelling)
        return (spelling.replace("▁", " ") if self.tokenizer.kind == SENTENCEPIECE else spelling).encode()


def _shared_characters(before: bytes, own: bytes, after: bytes) -> list[str]:
    """The characters that lie partly in `own` and partly outside it."""
    found, start = [], 0
    for character in (before + own + after).decode(errors="surrogateescape"):
        end = start + len(character.encode(errors="surrogateescape"))
        if start < len(before) < end or start < len(before) + len(own) < end:
            found.append(character)
        start = end
    return found


def _visible(character: str) -> str:
    """An accent sits on a dotted circle, and a character with no shape shows its code point."""
    category = unicodedata.category(character)
    if category in ("Cc", "Cf") or category[0] == "Z" or "VARIATION" in unicodedata.name(character, ""):
        return f"U+{ord(character):04X}"
    return f"◌{character}" if category[0] == "M" else character
