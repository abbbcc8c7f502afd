"""The ONNX export, run as transformers.js runs it."""

import json

import numpy as np
import pytest
import torch

from vanilla_transformer import VanillaTransformerConfig, VanillaTransformerForConditionalGeneration
from vanilla_transformer.errors import UserError
from vanilla_transformer.sharing.onnx import save_onnx

onnx, onnxruntime = map(pytest.importorskip, ["onnx", "onnxruntime"])


def greedy(folder, inputs, steps, suffix=""):
    """Each step's logits [batch, steps, vocabulary], and the tokens, by the folder's own settings."""
    encoder, decoder = (
        onnxruntime.InferenceSession(folder / "onnx" / f"{name}{suffix}.onnx")
        for name in ("encoder_model", "decoder_model_merged")
    )
    search = json.loads((folder / "generation_config.json").read_text())
    (memory,) = encoder.run(["last_hidden_state"], {name: np.array(value) for name, value in inputs.items()})
    feed = {"encoder_hidden_states": memory, "encoder_attention_mask": np.array(inputs["attention_mask"])}
    for each in decoder.get_inputs():
        if each.name.startswith("past_key_values"):  # whatever comes in at the first step is ignored
            feed[each.name] = np.ones((1, each.shape[1], 1, each.shape[3]), np.float32)
    tokens, logits = np.full((len(memory), 1), search["decoder_start_token_id"]), []
    for step in range(steps):
        feed |= {"input_ids": tokens[:, -1:], "use_cache_branch": np.array([step > 0])}
        outputs = dict(
            zip((each.name for each in decoder.get_outputs()), decoder.run(None, feed), strict=True)
        )
        logits.append(outputs.pop("logits"))
        feed |= {name.replace("present", "past_key_values"): value for name, value in outputs.items()}
        allowed = logits[-1].copy()
        allowed[..., search["suppress_tokens"]] = -np.inf
        tokens = np.concatenate([tokens, allowed.argmax(-1)], axis=1)
    return np.concatenate(logits, axis=1), tokens


def assert_same_logits(folder, model, inputs):
    logits, tokens = greedy(folder, inputs, 5)
    tensors = {name: torch.tensor(value) for name, value in inputs.items()}
    expected = model(**tensors, decoder_input_ids=torch.tensor(tokens[:, :-1])).logits
    np.testing.assert_allclose(logits, expected.detach(), atol=1e-4)


def random_model(**fields):
    torch.manual_seed(0)
    shape = {"d_model": 16, "d_ff": 32, "num_heads": 2, "encoder_layers": 1, "decoder_layers": 2}
    config = VanillaTransformerConfig(vocab_size=30, **shape | fields)
    return VanillaTransformerForConditionalGeneration(config).eval().requires_grad_(False)


@pytest.mark.parametrize(
    "fields",
    [
        {},
        {"position_encoding": "learned", "max_position_embeddings": 12, "layer_norm_eps": 0.1},
        {"d_k": 4, "d_v": 6, "tie_word_embeddings": False},
    ],
)
def test_any_shape_gives_the_models_logits_in_a_padded_batch(tmp_path, fields):
    save_onnx(model := random_model(**fields), tmp_path)
    inputs = {"input_ids": [[5, 9, 7, 3], [8, 3, 0, 0]], "attention_mask": [[1, 1, 1, 1], [1, 1, 0, 0]]}
    assert_same_logits(tmp_path, model, inputs)
    for path in (tmp_path / "onnx").iterdir():
        onnx.checker.check_model(path, full_check=True)


def test_a_changed_model_is_refused(tmp_path):
    model = random_model()
    model.model.decoder.layers[1].feed_forward.register_forward_hook(lambda _, __, output: 1.1 * output)
    with pytest.raises(UserError, match="ONNX cannot express this model"):
        save_onnx(model, tmp_path)
