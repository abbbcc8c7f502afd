"""The ONNX export, run as transformers.js runs it."""

import json

import numpy as np
import pytest
import torch
from opus import save_opus
from transformers import AutoTokenizer, MarianMTModel

from vanilla_transformer import (
    Translator,
    VanillaTransformerConfig,
    VanillaTransformerForConditionalGeneration,
)
from vanilla_transformer.cli import main
from vanilla_transformer.data.sample import sample_splits
from vanilla_transformer.errors import UserError
from vanilla_transformer.sharing.export import export

onnx, onnxruntime = map(pytest.importorskip, ["onnx", "onnxruntime"])
save_onnx = pytest.importorskip("vanilla_transformer.sharing.onnx").save_onnx
SOURCES = [source for source, _ in sample_splits()["test"][:8]]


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
    is_open = tokens[:, :-1] != model.config.eos_token_id
    np.testing.assert_allclose(logits[is_open], expected.detach().numpy()[is_open], atol=1e-4)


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


def test_a_sentence_that_has_ended_stays_ended(tmp_path):
    model = random_model(output_bias=True)
    model.generation_config.suppress_tokens = [token for token in range(30) if token not in (3, 4)]
    inputs = {"input_ids": [[token, 3] for token in range(4, 30)], "attention_mask": [[1, 1]] * 26}
    start = torch.full((26, 1), model.config.decoder_start_token_id)
    first = model(torch.tensor(inputs["input_ids"]), decoder_input_ids=start).logits[:, 0]
    model.lm_head.bias[3] = (first[:, 4] - first[:, 3]).quantile(0.5)  # half of them end at once
    save_onnx(model, tmp_path)
    logits, tokens = greedy(tmp_path, inputs, 3)
    assert (tokens[:, 1] == 3).sum() == 13 and (logits[tokens[:, :-1] == 3][:, 3] > 1000).all()


def test_a_changed_model_is_refused(tmp_path):
    model = random_model()
    model.model.decoder.layers[1].feed_forward.register_forward_hook(lambda _, __, output: 1.1 * output)
    with pytest.raises(UserError, match="ONNX cannot express this model"):
        save_onnx(model, tmp_path)


def test_the_command_writes_both_precisions_and_they_translate_as_the_model_does(trained, tmp_path):
    assert main(f"export --model {trained} --to onnx --output {tmp_path}/web".split()) == 0
    folder, translator = tmp_path / "web", Translator.from_pretrained(trained)
    tokenizer = AutoTokenizer.from_pretrained(folder)
    for suffix in ("", "_quantized"):
        rows = greedy(folder, tokenizer(SOURCES, padding=True), 40, suffix)[1].tolist()
        found = [tokenizer.decode(row[1 : row.index(tokenizer.eos_token_id)]) for row in rows]
        assert found == translator.translate(SOURCES, beams=1, split_sentences=False)
    whole, rounded = (path.stat().st_size for path in sorted(folder.glob("onnx/decoder*")))
    config = json.loads((folder / "config.json").read_text())
    assert rounded < 0.4 * whole and config["translates"] == [{"source": "en", "target": "de", "tag": ""}]
    with pytest.raises(UserError, match="is an ONNX export"):
        Translator.from_pretrained(folder)


def test_an_opus_mt_model_gives_stock_marians_logits(tmp_path):
    original = save_opus(tmp_path / "opus", ("en", "gmw"), tags=["deu", "nld"])
    export(original, "onnx", folder := tmp_path / "web")
    directions = json.loads((folder / "config.json").read_text())["translates"]
    assert [each["tag"].strip() for each in directions] == [">>deu<<", ">>nld<<"]
    inputs = AutoTokenizer.from_pretrained(folder)(
        [directions[1]["tag"] + x for x in SOURCES[:3]], padding=True
    )
    assert_same_logits(folder, MarianMTModel.from_pretrained(original), inputs)
    assert json.loads((folder / "tokenizer_config.json").read_text())["clean_up_tokenization_spaces"] is False
