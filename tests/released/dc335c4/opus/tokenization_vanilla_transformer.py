"""One vocabulary for both languages, on the `tokenizers` library."""

import copy
import json
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, Self

from tokenizers import (
    AddedToken,
    Regex,
    Tokenizer,
    decoders,
    models,
    normalizers,
    pre_tokenizers,
    processors,
    trainers,
)
from transformers import TokenizersBackend

from .sentencepiece_backend import FILES, SentencePieceBackend, for_targets

KINDS = ("bpe", "byte-bpe", "word")
SENTENCEPIECE = "sentencepiece"  # the kind that comes with an OPUS-MT model, and is not learnt here
SPECIAL_TOKENS = {"pad_token": "<pad>", "unk_token": "<unk>", "bos_token": "<s>", "eos_token": "</s>"}
BYTE_TOKENS = [f"<0x{byte:02X}>" for byte in range(256)]
# A word, a number or one other character, with the space before it. No token spans two of these, so none
# that is learnt can spell a special token or a byte token.
PIECE = r" ?(?:[\p{L}\p{M}]+|\p{N}+|[^ ])"


class VanillaTransformerTokenizer(TokenizersBackend):
    """Turns text into ids that end in `</s>`, and back.

    Text is normalised to Unicode NFC, with each run of white space made one space and none left at either
    end. Beyond that, the two subword kinds give back any text unchanged.

    Args:
        kind: "bpe" (characters, and bytes for those it never saw), "byte-bpe" (bytes throughout) or
            "word" (whole words, and `<unk>` for those it never saw). One that was opened with an OPUS-MT
            model is of the kind "sentencepiece", and gives the ids that `MarianTokenizer` does.

    A new tokenizer has no words yet: `train_new_from_iterator` returns one that has.
    """

    model_input_names = ["input_ids", "attention_mask"]
    _auto_class = "AutoTokenizer"  # saving copies this file
    vocab_files_names = TokenizersBackend.vocab_files_names | {"source_spm": FILES[0], "target_spm": FILES[1]}

    def __init__(self, kind: str = "bpe", **kwargs: Any) -> None:
        sides = [kwargs.pop(name, None) for name in ("source_spm", "target_spm")]
        defaults = {**SPECIAL_TOKENS, "split_special_tokens": True, "clean_up_tokenization_spaces": False}
        if kind == SENTENCEPIECE:
            defaults |= {"bos_token": None, "split_special_tokens": False}
            if kwargs.get("tokenizer_object") is None:
                kwargs["tokenizer_object"] = _open_sentencepiece(kwargs.pop("tokenizer_file", None), sides)
        elif kind not in KINDS:
            raise ValueError(f"The tokenizer's kind must be one of {', '.join(KINDS)}, not {kind!r}.")
        elif kwargs.get("tokenizer_object") is None and kwargs.get("tokenizer_file") is None:
            kwargs["tokenizer_object"] = _learn(_pipeline(kind), kind, [], 2**10, [*SPECIAL_TOKENS.values()])
        self.kind = kind
        super().__init__(kind=kind, **(defaults | kwargs))
        self._forget_last_call()

    def _forget_last_call(self) -> None:
        """The backend keeps each call's truncation and padding, and other runtimes would obey a saved one."""
        self.backend_tokenizer.no_truncation()
        self.backend_tokenizer.no_padding()

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        # `text_target` switches the backend for a moment, which other threads must not see.
        own = copy.copy(self) if self.kind == SENTENCEPIECE else self
        return TokenizersBackend.__call__(own, *args, **kwargs)

    def _switch_to_target_mode(self) -> None:
        self._tokenizer = for_targets(self._tokenizer)

    def _save_pretrained(self, save_directory: Any, *args: Any, **kwargs: Any) -> tuple[str, ...]:
        self._forget_last_call()
        saved = super()._save_pretrained(save_directory, *args, **kwargs)
        if isinstance(self.backend_tokenizer, SentencePieceBackend):
            return (*saved, *self.backend_tokenizer.save_sides(save_directory))
        return saved

    @classmethod
    def convert_to_native_format(cls, trust_remote_code: bool = False, **kwargs: Any) -> dict[str, Any]:
        """Load `tokenizer.json` whole. The inherited method would keep only its vocabulary."""
        if kwargs.get("tokenizer_file") is None:
            raise OSError(f"{kwargs.get('name_or_path')} has no tokenizer.json.")
        return TokenizersBackend.convert_to_native_format(trust_remote_code, **kwargs)

    def train_new_from_iterator(  # type: ignore[override]
        self,
        text_iterator: Iterable[str | Sequence[str]],
        vocab_size: int,
        length: int | None = None,
        new_special_tokens: Sequence[str] | None = None,
        placeholders: Sequence[str] = (),
        **kwargs: Any,
    ) -> Self:
        """Learn at most `vocab_size` tokens of the same kind from texts, or from batches of texts.

        Each of `placeholders`, such as "⟦0⟧", is one of those tokens. It is found wherever it stands, and is
        decoded as a word is, with a space before it. Other keywords, such as `min_frequency`, go to the
        `tokenizers` trainer.
        """
        if self.kind == SENTENCEPIECE:
            raise ValueError(f"Only a tokenizer of the kinds {', '.join(KINDS)} can be trained.")
        texts = [text for item in text_iterator for text in ([item] if isinstance(item, str) else item)]
        if kwargs.pop("special_tokens_map", None):
            raise ValueError("special_tokens_map is not supported: ids 0 to 3 are always the same tokens.")
        extra = [*map(str, self.extra_special_tokens), *map(str, new_special_tokens or [])]
        named = {name: x for name, x in self.special_tokens_map.items() if x != SPECIAL_TOKENS.get(name)}
        special = [*dict.fromkeys([*SPECIAL_TOKENS.values(), *extra, *named.values()])]
        pipeline = _pipeline(self.kind, placeholders)
        backend = _learn(pipeline, self.kind, texts, vocab_size, special, placeholders, **kwargs)
        settings = {
            name: getattr(self, name) for name in ("model_max_length", "padding_side", "truncation_side")
        }
        learnt = type(self)(self.kind, tokenizer_object=backend, **settings)
        learnt.add_special_tokens(named | {"extra_special_tokens": extra})
        return learnt

    def _add_tokens(self, new_tokens: list[Any], special_tokens: bool = False) -> int:
        """An added token is found wherever it stands, and the spaces around it are kept.

        The backend reads its special tokens as plain text, so that a literal `</s>` ends no sentence. One
        that a user adds must be found, so the backend gets it as an ordinary token, and `_decode` skips it.
        """
        backend = self.backend_tokenizer
        for token in new_tokens:
            is_special = special_tokens or getattr(token, "special", False)
            if is_special and str(token) not in self.all_special_tokens:
                self._extra_special_tokens.append(token)
        if self.kind == SENTENCEPIECE:
            return super()._add_tokens(new_tokens, special_tokens)
        known = {token.content for token in backend.get_added_tokens_decoder().values()}
        if not (new_tokens := [token for token in new_tokens if str(token) not in known]):
            return 0  # loading adds the saved ones again
        _move_first_space(backend)
        added = super()._add_tokens([_found_after_normalising(token, backend) for token in new_tokens])
        if self.kind == "word":  # the space before an added token is a token of its own
            vocabulary = backend.get_vocab()
            vocabulary.setdefault(" ", len(vocabulary))
            backend.model = models.WordLevel(vocabulary, unk_token="<unk>")
        return added

    def _decode(self, token_ids: Any, skip_special_tokens: bool = False, *args: Any, **kwargs: Any) -> str:
        if not isinstance(token_ids, int | list):
            return super()._decode(token_ids, skip_special_tokens, *args, **kwargs)
        # Trainer pads labels and predictions with -100.
        ids = [token_ids] if isinstance(token_ids, int) else [x for x in token_ids if x != -100]
        if skip_special_tokens and (skipped := self.added_special_ids().intersection(ids)):
            text = super()._decode([x for x in ids if x not in skipped], True, *args, **kwargs)
            return re.sub("  +", " ", text).strip(" ")  # the spaces that stood around them
        return super()._decode(ids, skip_special_tokens, *args, **kwargs)

    def added_special_ids(self) -> set[int]:
        """Those of the special tokens that a user has added."""
        added = [token for token in self.all_special_tokens if token not in SPECIAL_TOKENS.values()]
        return {index for x in added if (index := self.backend_tokenizer.token_to_id(x)) is not None}


def _open_sentencepiece(tokenizer_file: str | None, sides: list[Any]) -> SentencePieceBackend:
    if tokenizer_file is None or None in sides:
        raise OSError(f"A SentencePiece tokenizer needs tokenizer.json, {' and '.join(FILES)}.")
    return SentencePieceBackend(Tokenizer.from_file(tokenizer_file), [Path(x).read_bytes() for x in sides])


def _pipeline(kind: str, placeholders: Sequence[str] = ()) -> Tokenizer:
    """Everything but the vocabulary. A token that starts a word starts with a real space."""
    bpe = models.BPE(unk_token="<unk>", byte_fallback=kind == "bpe", ignore_merges=bool(placeholders))
    tokenizer = Tokenizer(models.WordLevel({}, unk_token="<unk>") if kind == "word" else bpe)
    steps, piece = [normalizers.NFC(), normalizers.Replace(Regex(r"\s+"), " ")], PIECE
    if placeholders:  # each gets a space before it, and is then a piece that the vocabulary holds whole
        any_of = "|".join(map(re.escape, sorted(placeholders, key=len, reverse=True)))
        steps.append(normalizers.Replace(Regex(f"(?<=[^ ])(?={any_of})"), " "))
        piece = f" (?:{any_of})|{PIECE}"
    tokenizer.normalizer = normalizers.Sequence([*steps, normalizers.Strip(), normalizers.Prepend(" ")])
    split: list[Any] = [pre_tokenizers.Split(Regex(piece), "isolated")]
    if kind == "byte-bpe":
        split.append(pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False))
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence(split)
    from_bytes = decoders.ByteLevel() if kind == "byte-bpe" else decoders.ByteFallback()
    tokenizer.decoder = decoders.Sequence([from_bytes, decoders.Fuse(), decoders.Replace(Regex(r"\A "), "")])
    end = ("</s>", [*SPECIAL_TOKENS].index("eos_token"))
    tokenizer.post_processor = processors.TemplateProcessing("$A </s>", "$A </s> $B </s>", [end])
    return tokenizer


def _move_first_space(tokenizer: Tokenizer) -> None:
    """Let the pre-tokenizer put the space before a text's first word. Ordinary text keeps its ids.

    The normaliser is also run on each added token, which would then be found only after a space.
    """
    normalizer: Any = tokenizer.normalizer
    steps = list(normalizer) if type(normalizer).__name__ == "Sequence" else []
    if str(steps[-2:]) != str([normalizers.Strip(), normalizers.Prepend(" ")]):  # done, or the user's own
        return
    tokenizer.normalizer = normalizers.Sequence([*steps[:-2], normalizers.Strip(left=False)])
    first_space = pre_tokenizers.Metaspace(" ", prepend_scheme="first", split=False)
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence([first_space, tokenizer.pre_tokenizer])


def _found_after_normalising(token: str | AddedToken, tokenizer: Tokenizer) -> AddedToken:
    """Match the token after normalising. Matched before, it would lose the space in front of it."""
    text = unicodedata.normalize("NFC", str(token))
    survives = tokenizer.normalizer is None or tokenizer.normalizer.normalize_str(text) == text  # unlike "\n"
    given = AddedToken(token) if isinstance(token, str) else token
    options = {name: getattr(given, name) for name in ("single_word", "lstrip", "rstrip")}
    return AddedToken(str(token), normalized=survives, special=False, **options)


def _learn(
    tokenizer: Tokenizer,
    kind: str,
    texts: list[str],
    size: int,
    special: list[str],
    placeholders: Sequence[str] = (),
    **options: Any,
) -> Tokenizer:
    given = special + [_as_token(tokenizer, placeholder) for placeholder in placeholders]
    reserved = len(given) + (0 if kind == "word" else len(BYTE_TOKENS))
    if size <= reserved:
        raise ValueError(f"vocab_size must be more than {reserved} for a {kind} tokenizer, not {size}.")
    options = {"vocab_size": size, "special_tokens": given, "show_progress": False} | options
    if kind == "byte-bpe":
        options["initial_alphabet"] = pre_tokenizers.ByteLevel.alphabet()
    elif kind == "bpe":
        alphabet = _commonest_characters(texts, (size - reserved) * 3 // 4)
        options |= {"initial_alphabet": alphabet, "limit_alphabet": len(alphabet)}
        options["special_tokens"] = given + BYTE_TOKENS
    trainer: Any = trainers.WordLevelTrainer if kind == "word" else trainers.BpeTrainer
    tokenizer.train_from_iterator(texts, trainer(**options))
    # Only special tokens can be given to a trainer, but decoding must not skip bytes or placeholders.
    state = json.loads(tokenizer.to_str())
    state["added_tokens"] = [x for x in state["added_tokens"] if x["content"] in SPECIAL_TOKENS.values()]
    return Tokenizer.from_str(json.dumps(state))


def _as_token(tokenizer: Tokenizer, placeholder: str) -> str:
    """A placeholder as the vocabulary spells it."""
    if placeholder.split() != [placeholder] or not unicodedata.is_normalized("NFC", placeholder):
        raise ValueError(f"A placeholder must be text in Unicode NFC without spaces, not {placeholder!r}.")
    return tokenizer.pre_tokenizer.pre_tokenize_str(f" {placeholder}")[0][0]


def _commonest_characters(texts: list[str], limit: int) -> list[str]:
    """The trainer can limit its own alphabet, but it breaks ties differently on every run."""
    counts: Counter[str] = Counter()
    for start in range(0, len(texts), 1000):
        counts.update(unicodedata.normalize("NFC", " ".join(texts[start : start + 1000])))
    return [" ", *(character for character, _ in counts.most_common() if not character.isspace())][:limit]
