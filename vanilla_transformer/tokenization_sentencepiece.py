"""The tokenizer of a model that comes from OPUS-MT. Only such a model is saved with this file."""

import copy
from pathlib import Path
from typing import Any

from tokenizers import Tokenizer

from .sentencepiece_backend import FILES, SentencePieceBackend, for_targets
from .tokenization_vanilla_transformer import SENTENCEPIECE, SENTENCEPIECE_FILES
from .tokenization_vanilla_transformer import VanillaTransformerTokenizer as Base


class VanillaTransformerTokenizer(Base):
    """It has the name of its base class, because `AutoTokenizer` finds that class by the saved name."""

    _kinds = (SENTENCEPIECE,)

    def __init__(self, kind: str = SENTENCEPIECE, **kwargs: Any) -> None:
        backend, file = kwargs.get("tokenizer_object"), kwargs.pop("tokenizer_file", None)
        if not isinstance(backend, SentencePieceBackend):  # Transformers gives tokenizer.json, read or not
            files = [kwargs.pop(name, None) for name in SENTENCEPIECE_FILES]
            if None in files or not (backend or file):
                raise OSError(f"A SentencePiece tokenizer needs tokenizer.json, {' and '.join(FILES)}.")
            sides = [Path(each).read_bytes() for each in files]
            kwargs["tokenizer_object"] = SentencePieceBackend(backend or Tokenizer.from_file(file), sides)
        super().__init__(kind, **{"bos_token": None, "split_special_tokens": False} | kwargs)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        # `text_target` switches the backend for a moment, which other threads must not see.
        return Base.__call__(copy.copy(self), *args, **kwargs)

    def _switch_to_target_mode(self) -> None:
        self._tokenizer = for_targets(self._tokenizer)

    def _save_pretrained(self, save_directory: Any, *args: Any, **kwargs: Any) -> tuple[str, ...]:
        saved = super()._save_pretrained(save_directory, *args, **kwargs)
        backend: Any = self.backend_tokenizer
        return (*saved, *backend.save_sides(save_directory))
