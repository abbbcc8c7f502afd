"""The original Transformer ("Attention Is All You Need"). Importing registers the Auto classes."""

from .runtime.signals import guard_command_start

guard_command_start()  # before the imports, which take seconds

from typing import TYPE_CHECKING, Any

from transformers import (
    AutoConfig,
    AutoModel,
    AutoModelForSeq2SeqLM,
    AutoModelForSequenceClassification,
    AutoModelForTextEncoding,
    AutoTokenizer,
)

from .configuration_vanilla_transformer import VanillaTransformerConfig
from .inference.translator import Translator
from .modeling_vanilla_transformer import (
    VanillaTransformerEncoderModel,
    VanillaTransformerForConditionalGeneration,
    VanillaTransformerForSequenceClassification,
    VanillaTransformerModel,
)
from .tokenization_vanilla_transformer import VanillaTransformerTokenizer
from .version import __version__

__all__ = [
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

if TYPE_CHECKING:
    from .training.api import train


def __getattr__(name: str) -> Any:
    """`train` is imported when it is asked for, so that translating does not load what only it needs."""
    if name != "train":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from .training.api import train

    return train


AutoConfig.register(VanillaTransformerConfig.model_type, VanillaTransformerConfig)
AutoTokenizer.register(VanillaTransformerConfig, VanillaTransformerTokenizer)
# Given several classes, AutoModel takes the one that was saved, or else the first.
AutoModel.register(VanillaTransformerConfig, (VanillaTransformerModel, VanillaTransformerEncoderModel))
AutoModelForSeq2SeqLM.register(VanillaTransformerConfig, VanillaTransformerForConditionalGeneration)
AutoModelForTextEncoding.register(VanillaTransformerConfig, VanillaTransformerEncoderModel)
AutoModelForSequenceClassification.register(
    VanillaTransformerConfig, VanillaTransformerForSequenceClassification
)
