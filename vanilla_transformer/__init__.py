"""The original Transformer ("Attention Is All You Need"). Importing registers the Auto classes."""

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

__all__ = [
    "Translator",
    "VanillaTransformerConfig",
    "VanillaTransformerEncoderModel",
    "VanillaTransformerForConditionalGeneration",
    "VanillaTransformerForSequenceClassification",
    "VanillaTransformerModel",
    "VanillaTransformerTokenizer",
]

AutoConfig.register(VanillaTransformerConfig.model_type, VanillaTransformerConfig)
AutoTokenizer.register(VanillaTransformerConfig, VanillaTransformerTokenizer)
# Given several classes, AutoModel takes the one that was saved, or else the first.
AutoModel.register(VanillaTransformerConfig, (VanillaTransformerModel, VanillaTransformerEncoderModel))
AutoModelForSeq2SeqLM.register(VanillaTransformerConfig, VanillaTransformerForConditionalGeneration)
AutoModelForTextEncoding.register(VanillaTransformerConfig, VanillaTransformerEncoderModel)
AutoModelForSequenceClassification.register(
    VanillaTransformerConfig, VanillaTransformerForSequenceClassification
)
