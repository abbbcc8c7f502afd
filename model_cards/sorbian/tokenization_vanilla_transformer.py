"""One vocabulary for both languages, on the `tokenizers` library."""

import re
import unicodedata
from importlib import import_module
from typing import Any, Self

from tokenizers import AddedToken, Tokenizer, models, normalizers, pre_tokenizers
from transformers import TokenizersBackend

KINDS = ("bpe", "byte-bpe", "word")
SENTENCEPIECE = "sentencepiece"  # the kind that comes with an OPUS-MT model, and is not learnt here
SENTENCEPIECE_FILES = {"source_spm": "source.spm", "target_spm": "target.spm"}
SPECIAL_TOKENS = {"pad_token": "<pad>", "unk_token": "<unk>", "bos_token": "<s>", "eos_token": "</s>"}
LEARNING = "vanilla_transformer.vocabulary_learning"  # so a new vocabulary needs the package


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
    _kinds: tuple[str, ...] = KINDS
    vocab_files_names = TokenizersBackend.vocab_files_names | SENTENCEPIECE_FILES

    def __new__(cls, kind: str = "bpe", **kwargs: Any) -> Self:
        if kind == SENTENCEPIECE and cls is VanillaTransformerTokenizer:  # only such a model has that file
            cls = import_module(".tokenization_sentencepiece", __package__).VanillaTransformerTokenizer
        return super().__new__(cls)

    def __init__(self, kind: str = "bpe", **kwargs: Any) -> None:
        if kind not in self._kinds:
            raise ValueError(f"The tokenizer's kind must be one of {', '.join(self._kinds)}, not {kind!r}.")
        if kwargs.get("tokenizer_object") is None and kwargs.get("tokenizer_file") is None:
            kwargs["tokenizer_object"] = import_module(LEARNING).empty_backend(kind)
        defaults = {**SPECIAL_TOKENS, "split_special_tokens": True, "clean_up_tokenization_spaces": False}
        options = {name: value for name, value in kwargs.items() if name not in SENTENCEPIECE_FILES}
        self.kind = kind
        super().__init__(kind=kind, **(defaults | options))
        self._forget_last_call()

    def _forget_last_call(self) -> None:
        """The backend keeps each call's truncation and padding, and other runtimes would obey a saved one."""
        self.backend_tokenizer.no_truncation()
        self.backend_tokenizer.no_padding()

    def _save_pretrained(self, *args: Any, **kwargs: Any) -> tuple[str, ...]:
        self._forget_last_call()
        return super()._save_pretrained(*args, **kwargs)

    @classmethod
    def convert_to_native_format(cls, trust_remote_code: bool = False, **kwargs: Any) -> dict[str, Any]:
        """Load `tokenizer.json` whole. The inherited method would keep only its vocabulary."""
        if kwargs.get("tokenizer_file") is None:
            raise OSError(f"{kwargs.get('name_or_path')} has no tokenizer.json.")
        return TokenizersBackend.convert_to_native_format(trust_remote_code, **kwargs)

    def train_new_from_iterator(self, *args: Any, **kwargs: Any) -> Self:  # type: ignore[override]
        return import_module(LEARNING).new_tokenizer(self, *args, **kwargs)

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
        """The ids of the special tokens that a user has added."""
        added = [token for token in self.all_special_tokens if token not in SPECIAL_TOKENS.values()]
        return {index for x in added if (index := self.backend_tokenizer.token_to_id(x)) is not None}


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
