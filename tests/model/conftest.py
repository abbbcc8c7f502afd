import pytest
import torch

from vanilla_transformer import (
    VanillaTransformerConfig,
    VanillaTransformerForConditionalGeneration,
    VanillaTransformerTokenizer,
)
from vanilla_transformer.data.sample import sample_splits

TINY = {"vocab_size": 40, "d_model": 16, "d_ff": 24, "num_heads": 4, "encoder_layers": 2, "decoder_layers": 2}


@pytest.fixture
def build():
    """Makes a tiny model in evaluation mode. Equal arguments give equal weights."""

    def build(model_class=VanillaTransformerForConditionalGeneration, **settings):
        torch.manual_seed(0)
        return model_class(VanillaTransformerConfig(**(TINY | settings))).eval()

    return build


@pytest.fixture
def batch():
    """Three pairs of different lengths, padded on the right."""
    source = torch.tensor([[5, 6, 7, 8, 9, 10, 3], [11, 12, 3, 0, 0, 0, 0], [13, 14, 15, 16, 3, 0, 0]])
    labels = torch.tensor([[20, 21, 3, -100, -100], [22, 23, 24, 25, 3], [26, 3, -100, -100, -100]])
    return {"input_ids": source, "attention_mask": (source != 0).long(), "labels": labels}


@pytest.fixture(scope="session")
def pairs():
    return sample_splits()["train"][:200]


@pytest.fixture(scope="session")
def tokenizer(pairs):
    """Whole words, learnt from `pairs`."""
    return VanillaTransformerTokenizer("word").train_new_from_iterator(pairs, 400)
