import threading

import pytest
import torch
from huggingface_hub import constants, hf_api
from sharing.stand_in_hub import TOKEN, StandInHub
from transformers import GenerationConfig

from vanilla_transformer import (
    VanillaTransformerConfig,
    VanillaTransformerForConditionalGeneration,
    VanillaTransformerTokenizer,
)


@pytest.fixture
def hub(monkeypatch, tmp_path):
    """A stand-in Hub that this process and its children are signed in to."""
    server = StandInHub()
    thread = threading.Thread(target=server.serve_forever, args=[0.01])
    thread.start()
    environment = {
        "HF_ENDPOINT": server.url,
        "HF_TOKEN": TOKEN,
        "HF_HUB_OFFLINE": "0",
        "NO_PROXY": "127.0.0.1",
    }
    for name, value in (environment | {"HF_HUB_DISABLE_TELEMETRY": "1"}).items():
        monkeypatch.setenv(name, value)
    # The client read its environment when it was imported.
    template = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, server.url)
    monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
    monkeypatch.setattr(constants, "ENDPOINT", server.url)
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", True)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub-cache"))
    monkeypatch.setattr(hf_api.api, "endpoint", server.url)
    monkeypatch.setattr("transformers.utils.hub._hf_api", None)
    yield server
    server.shutdown()
    server.server_close()
    thread.join()


@pytest.fixture
def save_model(tmp_path):
    """Saves a small model in which no weight has a neutral value, and returns its folder."""

    def save(dtype=torch.float32, **shape):
        texts = ["The man sees the ball.", "Der Mann sieht den Ball."]
        tokenizer = VanillaTransformerTokenizer().train_new_from_iterator(texts, 300)
        size = {"d_model": 16, "d_ff": 24, "num_heads": 2, "encoder_layers": 2, "decoder_layers": 1}
        torch.manual_seed(0)
        config = VanillaTransformerConfig(**{"vocab_size": len(tokenizer)} | size | shape)
        model = VanillaTransformerForConditionalGeneration(config)
        for weight in model.parameters():
            weight.data += 0.2 * torch.randn_like(weight)
        model.generation_config = GenerationConfig(
            num_beams=4,
            length_penalty=0.6,
            max_length=12,
            suppress_tokens=[0, 1, 2],
            begin_suppress_tokens=[3],
            pad_token_id=0,
            bos_token_id=2,
            eos_token_id=3,
            decoder_start_token_id=2,
        )
        model.to(dtype).save_pretrained(tmp_path / "model")
        tokenizer.save_pretrained(tmp_path / "model")
        return tmp_path / "model"

    return save


@pytest.fixture
def record():
    scores = {"bleu": 31.234, "chrf": 55.5, "signature": "nrefs:1|tok:13a", "chrf_signature": "nc:6|nw:0"}
    return {
        "command": "vanilla-transformer train --data owner/corpus --source en --target de --output model",
        "preset": "small",
        "from": None,
        "license": None,
        "data": {
            "name": "owner/corpus",
            "hub_id": "owner/corpus",
            "config": "de-en",
            "source": "en",
            "target": "de",
            "fingerprint": "0123abcd",
            "pairs": 29000,
            "validation_pairs": 1014,
            "skipped": {"empty": 2, "too_long": 1},
        },
        "settings": {"dropout": 0.25, "seed": 7},
        "parameters": 1234567,
        "steps": 4000,
        "epochs": 12.5,
        "minutes": 9.5,
        "processes": 2,
        "hardware": "2 CPU cores",
        "precision": "no",
        "scores": {
            "validation": scores | {"sentences": 1014},
            "test": scores | {"bleu": 29, "sentences": 1000},
        },
    }
