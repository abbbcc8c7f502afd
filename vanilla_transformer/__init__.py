"""The original Transformer ("Attention Is All You Need"). Importing registers the Auto classes.

Each name is imported when it is first used, so that `--help` and an exported model need not wait for PyTorch.
"""

from .runtime.signals import guard_command_start

guard_command_start()

from importlib import import_module
from typing import TYPE_CHECKING, Any

from .inference.registration import register_with_transformers
from .runtime import __version__

if TYPE_CHECKING:
    from .app.memory.memory import Memory
    from .app.translator import Translator
    from .configuration_vanilla_transformer import VanillaTransformerConfig
    from .modeling_vanilla_transformer import (
        VanillaTransformerEncoderModel,
        VanillaTransformerForConditionalGeneration,
        VanillaTransformerForSequenceClassification,
        VanillaTransformerModel,
    )
    from .tokenization_vanilla_transformer import VanillaTransformerTokenizer
    from .training.api import train

__all__ = [
    "Memory",
    "Translator",
    "VanillaTransformerConfig",
    "VanillaTransformerEncoderModel",
    "VanillaTransformerForConditionalGeneration",
    "VanillaTransformerForSequenceClassification",
    "VanillaTransformerModel",
    "VanillaTransformerTokenizer",
    "__version__",
    "train",
]
_MODULES = {
    "Memory": "app.memory.memory",
    "Translator": "app.translator",
    "VanillaTransformerConfig": "configuration_vanilla_transformer",
    "VanillaTransformerEncoderModel": "modeling_vanilla_transformer",
    "VanillaTransformerForConditionalGeneration": "modeling_vanilla_transformer",
    "VanillaTransformerForSequenceClassification": "modeling_vanilla_transformer",
    "VanillaTransformerModel": "modeling_vanilla_transformer",
    "VanillaTransformerTokenizer": "tokenization_vanilla_transformer",
    "train": "training.api",
}


def __getattr__(name: str) -> Any:
    if name in _MODULES:
        if name not in ("Memory", "Translator"):  # wait, if another thread is still registering the classes
            import_module("transformers")
        return getattr(import_module(f".{_MODULES[name]}", __name__), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})


register_with_transformers()
