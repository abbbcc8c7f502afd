import pytest
import torch

from vanilla_transformer import (
    Translator,
    VanillaTransformerConfig,
    VanillaTransformerForConditionalGeneration,
    VanillaTransformerTokenizer,
)
from vanilla_transformer.data.sample import sample_splits

SMALL = {"d_model": 16, "d_ff": 24, "num_heads": 2, "encoder_layers": 2, "decoder_layers": 3}


@pytest.fixture(scope="session")
def untrained():
    """Makes a translator with random weights. Keywords change its config."""
    texts = [text for pair in sample_splits()["train"][:300] for text in pair]

    def make(kind="bpe", **settings):
        tokenizer = VanillaTransformerTokenizer(kind).train_new_from_iterator(texts, 600)
        torch.manual_seed(0)
        config = VanillaTransformerConfig(**({"vocab_size": len(tokenizer)} | SMALL | settings))
        return Translator(VanillaTransformerForConditionalGeneration(config), tokenizer)

    return make
