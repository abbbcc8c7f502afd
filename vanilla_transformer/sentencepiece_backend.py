"""OPUS-MT's tokenizer: a SentencePiece model for each side, and one vocabulary whose ids are not theirs.

The `tokenizers` library can only imitate SentencePiece: it normalises some combining marks, and breaks ties
between equally likely cuts, differently. So SentencePiece cuts the text, and `tokenizers` does the rest.
"""

import base64
import json
import re
import struct
from collections.abc import Iterator, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any, Self

from tokenizers import (
    AddedToken,
    Encoding,
    Regex,
    Tokenizer,
    decoders,
    models,
    normalizers,
    pre_tokenizers,
    processors,
)

FILES = ("source.spm", "target.spm")
UNKNOWN = "<unk>"
UNLIKELY = -1e4  # the imitation's score for a token that the source's model lacks

Piece = tuple[str, int, int]  # a token, and where it starts and ends in the text


class SentencePieceBackend:
    """A stand-in for a `tokenizers.Tokenizer`. It encodes, and passes all else on to a real one, `imitation`.

    The imitation holds the vocabulary, decodes, truncates and pads. It is saved as `tokenizer.json`, for
    runtimes that lack SentencePiece. `sides` holds the bytes of the two `FILES`, and `side` says which of
    them cuts text.
    """

    imitation: Tokenizer
    sides: tuple[bytes, ...]
    side: int

    def __init__(self, imitation: Tokenizer, sides: Sequence[bytes], side: int = 0) -> None:
        vars(self).update(imitation=imitation, sides=tuple(sides), side=side)
        for model in self.sides:
            _processor(model)  # a damaged model fails here

    @classmethod
    def from_vocabulary(cls, tokens: list[str], sides: Sequence[bytes]) -> Self:
        source = _processor(sides[0])
        scores = {source.id_to_piece(index): source.get_score(index) for index in range(source.vocab_size())}
        scored = [(token, scores.get(token, UNLIKELY)) for token in tokens]
        imitation = Tokenizer(models.Unigram(scored, tokens.index(UNKNOWN), False))
        imitation.normalizer = normalizers.Sequence(
            [normalizers.NFKC(), normalizers.Replace(Regex(r"\s+"), " "), normalizers.Strip()]
        )
        imitation.pre_tokenizer, imitation.decoder = pre_tokenizers.Metaspace(), decoders.Metaspace()
        end = ("</s>", tokens.index("</s>"))
        imitation.post_processor = processors.TemplateProcessing("$A </s>", "$A $B </s>", [end])
        imitation.add_special_tokens(["</s>", UNKNOWN, "<pad>"])
        return cls(imitation, sides)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        return getattr(self.imitation, name)

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(self.imitation, name, value)

    def __reduce__(self) -> tuple:
        return type(self), (self.imitation, self.sides, self.side)

    def to_str(self) -> str:
        """The whole backend, for `backend_from_str`."""
        sides = [base64.b64encode(model).decode() for model in self.sides]
        return json.dumps({"sentencepiece": sides, "side": self.side, "imitation": self.imitation.to_str()})

    def save_sides(self, folder: str | Path) -> list[str]:
        for name, model in zip(FILES, self.sides, strict=True):
            Path(folder, name).write_bytes(model)
        return [str(Path(folder, name)) for name in FILES]

    def add_tokens(self, tokens: list[Any]) -> int:
        """A new character also becomes a piece of both models, so that it can stand inside a word."""
        added = {token.content for token in self.imitation.get_added_tokens_decoder().values()}
        characters = [
            text for text in dict.fromkeys(map(str, tokens)) if len(text) == 1 and text not in added
        ]
        vars(self)["sides"] = tuple(_with_pieces(model, characters) for model in self.sides)
        return self.imitation.add_tokens(tokens)

    def separate_tokens(self) -> dict[int, AddedToken]:
        """The added tokens that are found before SentencePiece sees the text: all that are not its pieces."""
        source, added = _processor(self.sides[0]), self.imitation.get_added_tokens_decoder()
        return {i: x for i, x in added.items() if len(x.content) > 1 or source[x.content] == source.unk_id()}

    def encode(self, sequence: str, pair: str | None = None, **options: Any) -> Encoding:
        return self.encode_batch([sequence if pair is None else (sequence, pair)], **options)[0]

    def encode_batch(
        self, inputs: Sequence[Any], is_pretokenized: bool = False, add_special_tokens: bool = True
    ) -> list[Encoding]:
        if is_pretokenized:
            raise ValueError("A SentencePiece tokenizer takes whole texts, not lists of words.")
        separate = self.separate_tokens().values()
        found = [x.content for x in separate if not (x.special and self.imitation.encode_special_tokens)]
        added = "|".join(map(re.escape, sorted(found, key=len, reverse=True))) or "(?!)"
        encodings = []
        for item in inputs:
            parts = [self._encoding(text, added) for text in ([item] if isinstance(item, str) else item)]
            pair = parts[1] if parts[1:] else None
            encodings.append(self.imitation.post_process(parts[0], pair, add_special_tokens))
        if padding := self.imitation.padding:  # so far, each encoding was padded alone
            longest = max(map(len, encodings), default=0)
            how = {name: padding[name] for name in ("direction", "pad_id", "pad_type_id", "pad_token")}
            for encoding in encodings:
                encoding.pad(longest, **how)
        return encodings

    encode_batch_fast = encode_batch

    def _encoding(self, text: str, added: str) -> Encoding:
        pieces, find = list(self._pieces(text, added)), self.imitation.token_to_id
        tokens = [UNKNOWN if find(token) is None else token for token, _, _ in pieces]
        state = {
            "ids": list(map(find, tokens)),
            "tokens": tokens,
            "offsets": [piece[1:] for piece in pieces],
            "words": [None] * len(pieces),
            "type_ids": [0] * len(pieces),
            "special_tokens_mask": [0] * len(pieces),
            "attention_mask": [1] * len(pieces),
            "overflowing": [],
            "sequence_ranges": {},
        }
        encoding = Encoding()
        encoding.__setstate__(json.dumps(state).encode())  # it has no other way to take its contents
        return encoding

    def _pieces(self, text: str, added: str) -> Iterator[Piece]:
        """As `MarianTokenizer` cuts: at the pattern `added`, after a leading tag, then by SentencePiece."""
        processor, start = _processor(self.sides[self.side]), 0
        for index, part in enumerate(re.split(f"({added})", text)):
            end = start + len(part)
            if index % 2:
                yield part, start, end
            else:
                if tag := re.match(r"(?s)>>.*?<<", part):
                    yield tag[0], start, start + tag.end()
                    start += tag.end()
                cut = processor.encode_as_offset_mapping(text[start:end])
                for token, (first, last) in zip(cut["pieces"], cut["offsets"], strict=True):
                    yield token, start + first, start + last
            start = end


def for_targets(backend: Any) -> Any:
    """The backend that encodes translations. Only OPUS-MT's tokenizers cut them differently from sources."""
    if isinstance(backend, SentencePieceBackend):
        return SentencePieceBackend(backend.imitation, backend.sides, 1)
    return backend


def backend_from_str(text: str) -> Any:
    """The inverse of either kind of backend's `to_str`."""
    if not text.startswith('{"sentencepiece"'):
        return Tokenizer.from_str(text)
    state = json.loads(text)
    sides = [base64.b64decode(model) for model in state["sentencepiece"]]
    return SentencePieceBackend(Tokenizer.from_str(state["imitation"]), sides, state["side"])


def _with_pieces(model: bytes, characters: list[str]) -> bytes:
    """The model, with each character that it lacks as a piece, as rare as its rarest.

    A model is a protocol buffer. Its field 1 lists the pieces, each with a text (1) and a score (2), and
    such a list grows by appending to the file.
    """
    processor = _processor(model)
    missing = [each.encode() for each in characters if processor[each] == processor.unk_id()]
    score = struct.pack("<f", min(processor.get_score(index) for index in range(processor.vocab_size())))
    pieces = [b"\x0a" + bytes([len(text)]) + text + b"\x15" + score for text in missing]
    return model + b"".join(b"\x0a" + bytes([len(piece)]) + piece for piece in pieces)


@lru_cache(maxsize=16)
def _processor(model: bytes) -> Any:
    try:  # for a clearer message than Transformers gives
        from sentencepiece import SentencePieceProcessor
    except ImportError:
        raise ImportError("An OPUS-MT tokenizer needs: pip install sentencepiece") from None
    if not model:
        raise ValueError("A SentencePiece model is empty.")
    return SentencePieceProcessor(model_proto=model)
