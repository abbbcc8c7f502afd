"""Our classes, as Transformers' `ModelTesterMixin` wants them described. `model_tester.py` runs this."""

import unittest
from typing import Any

import torch
from transformers.models.auto import modeling_auto
from transformers_tests import test_modeling_common as suite

from vanilla_transformer import (
    VanillaTransformerConfig,
    VanillaTransformerEncoderModel,
    VanillaTransformerForConditionalGeneration,
    VanillaTransformerForSequenceClassification,
    VanillaTransformerModel,
)

# The suite learns from these tables which classes take labels. Registering an Auto class leaves them alone.
for table, classes in [
    ("MODEL", [VanillaTransformerModel, VanillaTransformerEncoderModel]),
    ("MODEL_FOR_SEQ_TO_SEQ_CAUSAL_LM", [VanillaTransformerForConditionalGeneration]),
    ("MODEL_FOR_SEQUENCE_CLASSIFICATION", [VanillaTransformerForSequenceClassification]),
]:
    names = tuple(model_class.__name__ for model_class in classes)
    getattr(modeling_auto, f"{table}_MAPPING_NAMES")[VanillaTransformerConfig.model_type] = names


class Inputs:
    """A small config and a batch for it."""

    batch_size, seq_length, vocab_size = 3, 7, 99
    hidden_size, num_hidden_layers, num_attention_heads = 16, 2, 4
    is_training = True

    def __init__(self, is_encoder_decoder: bool) -> None:
        self.is_encoder_decoder = is_encoder_decoder

    def get_config(self) -> VanillaTransformerConfig:
        return VanillaTransformerConfig(
            vocab_size=self.vocab_size,
            d_model=self.hidden_size,
            d_ff=32,
            num_heads=self.num_attention_heads,
            encoder_layers=self.num_hidden_layers,
            decoder_layers=self.num_hidden_layers,
            is_encoder_decoder=self.is_encoder_decoder,
            architectures=None
            if self.is_encoder_decoder
            else ["VanillaTransformerEncoderModel"],  # for AutoModel
            label_smoothing=0,  # the suite compares the loss with plain cross-entropy
        )

    def prepare_config_and_inputs_for_common(self) -> tuple[VanillaTransformerConfig, dict[str, Any]]:
        inputs = {}
        for side in ["", "decoder_"] if self.is_encoder_decoder else [""]:
            ids = suite.ids_tensor([self.batch_size, self.seq_length], self.vocab_size).clamp(min=4)
            inputs |= {f"{side}input_ids": ids, f"{side}attention_mask": torch.ones_like(ids)}
        return self.get_config(), inputs


class TestEncoderDecoder(suite.ModelTesterMixin, suite.GenerationTesterMixin, unittest.TestCase):
    all_model_classes = (VanillaTransformerModel, VanillaTransformerForConditionalGeneration)
    is_encoder_decoder = True
    model_tester = Inputs(is_encoder_decoder)

    @unittest.skip(
        "It wants a warning for `past_key_values`, which is the only name that Transformers 5.17 has."
    )
    def test_bc_cache_name_forward(self) -> None: ...


class TestEncoder(suite.ModelTesterMixin, unittest.TestCase):
    all_model_classes = (VanillaTransformerEncoderModel, VanillaTransformerForSequenceClassification)
    model_tester = Inputs(is_encoder_decoder=False)
