import json
from pathlib import Path

import pytest
import torch
from torch.nn import functional as F
from torch.testing import assert_close
from transformers import AutoConfig, AutoModelForSeq2SeqLM
from transformers.modeling_utils import FLASH_ATTENTION_COMPATIBILITY_MATRIX

from vanilla_transformer import VanillaTransformerConfig as Config

# Its config was saved before configs said what they derived.
OLD = Path(__file__).parents[2] / "model_cards/multi30k-en-de"


def test_the_loss_is_marians_in_evaluation_and_smoothed_in_training(both, batch):
    ours, marian = both()
    theirs = marian(**batch)
    assert_close((ours(**batch).loss, ours(**batch).logits), (theirs.loss, theirs.logits), atol=1e-4, rtol=0)
    smoothed = F.cross_entropy(theirs.logits.flatten(0, 1), batch.labels.flatten(), label_smoothing=0.1)
    assert_close(ours.train()(**batch).loss, smoothed)
    assert smoothed > theirs.loss + 0.1


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        ({"num_heads": 1}, {"encoder_attention_heads": 1, "decoder_attention_heads": 1}),
        ({"num_attention_heads": 8}, {"encoder_attention_heads": 8, "decoder_attention_heads": 8}),
        ({"encoder_layers": 1}, {"encoder_layers": 1}),
        ({"decoder_layers": 1}, {"decoder_layers": 1}),
        ({"activation": "swish"}, {"activation_function": "swish"}),
        ({"decoder_start_token_id": 5}, {"decoder_start_token_id": 5}),
    ],
    ids=str,
)
def test_an_override_makes_the_same_experiment(folders, both, batch, ours, theirs):
    models = [
        AutoModelForSeq2SeqLM.from_pretrained(x, **y) for x, y in zip(folders, (ours, theirs), strict=True)
    ]
    found, expected = (model(**batch).logits for model in models)
    assert_close(found, expected, atol=1e-4, rtol=0)
    assert not torch.allclose(found, both()[0](**batch).logits, atol=0.01)


def widths(config):
    return config.d_k, config.d_v


def test_what_was_derived_is_derived_again_and_what_was_chosen_stays(tmp_path):
    assert widths(AutoConfig.from_pretrained(OLD)) == (32, 32)
    assert widths(AutoConfig.from_pretrained(OLD, num_heads=1)) == (128, 128)
    assert widths(AutoConfig.from_pretrained(OLD, num_heads=3, hidden_size=96)) == (32, 32)
    assert widths(AutoConfig.from_pretrained(OLD, d_k=32, num_heads=1)) == (32, 128)
    assert widths(AutoConfig.from_pretrained(OLD, num_heads=1, d_k=32)) == (32, 128)
    Config(d_k=64).save_pretrained(tmp_path)  # chosen, though it is what would be derived
    config = AutoConfig.from_pretrained(tmp_path, d_model=1024)
    assert widths(config) == (64, 128)
    assert widths(Config(**config.to_dict() | {"num_heads": 4})) == (64, 256)
    assert widths(Config(**config.to_dict() | {"d_v": 16, "num_heads": 4})) == (64, 16)
    config.update({"d_k": None, "num_heads": 2})
    assert widths(config) == (512, 512)
    with pytest.raises(ValueError, match="not a multiple of num_heads"):
        AutoModelForSeq2SeqLM.from_pretrained(OLD, num_heads=3)


def test_an_old_config_keeps_a_width_that_was_chosen(tmp_path):
    old = json.loads((OLD / "config.json").read_text("utf-8"))
    (tmp_path / "config.json").write_text(json.dumps(old | {"d_k": 16}))
    assert widths(AutoConfig.from_pretrained(tmp_path, num_heads=2)) == (16, 64)


def test_resizing_the_embeddings_keeps_them_tied_and_the_old_logits(both, batch):
    for model in both():
        before = model(**batch).logits
        model.resize_token_embeddings(before.shape[-1] + 3, mean_resizing=False)
        assert model.get_output_embeddings().weight is model.get_input_embeddings().weight
        assert_close(model(**batch).logits[..., :-3], before)


def plain_flash_attention(q, k, v, mask, query_length, is_causal, softmax_scale, **_):
    """As Transformers runs the kernel: with as many queries as keys, it drops the padded ones of both."""
    allowed = torch.ones(len(q), 1, query_length, k.shape[1], dtype=torch.bool)
    allowed = allowed.tril(k.shape[1] - query_length) if is_causal else allowed
    if mask is not None:
        allowed = allowed & mask.bool()[:, None, None]
    heads = F.scaled_dot_product_attention(
        *(x.transpose(1, 2) for x in (q, k, v)), allowed, scale=softmax_scale
    )
    heads = heads.transpose(1, 2)
    return heads * mask[..., None, None] if mask is not None and query_length == k.shape[1] else heads


@pytest.mark.filterwarnings("ignore:flex_attention called without")
@pytest.mark.parametrize("name", ["flex_attention", "flash_attention_2"])
@torch.no_grad()
def test_marians_other_attention_kernels_are_accepted(both, folders, batch, monkeypatch, name):
    """Flash attention needs a GPU, so a stand-in takes its kernel's place. Flex attention is not compiled."""
    monkeypatch.setattr(
        "transformers.integrations.flash_attention._flash_attention_forward", plain_flash_attention
    )
    monkeypatch.setattr("transformers.PreTrainedModel._flash_attn_import_error", lambda *_, **__: None)
    monkeypatch.setitem(FLASH_ATTENTION_COMPATIBILITY_MATRIX[2], "general_availability_check", lambda: True)
    monkeypatch.setattr("transformers.modeling_utils.lazy_import_flash_attention", lambda *_, **__: None)
    length = batch.input_ids.shape[1]
    batch["labels"] = F.pad(batch.labels.clamp(min=5), (0, length), value=5)[
        :, :length
    ].clone()  # as many as sources
    batch["decoder_attention_mask"] = (
        torch.arange(length) < torch.arange(length, 0, -1)[:6, None] + 2
    ).long()
    real, source = batch.decoder_attention_mask.bool(), {x: batch[x] for x in ("input_ids", "attention_mask")}
    marian = both(attn_implementation="eager")[1]
    expected = marian(**batch, output_attentions=True)
    with torch.compiler.set_stance("force_eager"):
        ours = AutoModelForSeq2SeqLM.from_pretrained(folders[0], attn_implementation=name)
        assert_close(ours(**batch).logits[real], expected.logits[real], atol=1e-4, rtol=0)
        found = ours(**batch, output_attentions=True)
        for kind in ("decoder_attentions", "cross_attentions"):
            assert_close(found[kind], expected[kind], atol=1e-4, rtol=0)
        search = {"num_beams": 1, "max_length": 5}
        assert ours.generate(**source, **search).tolist() == marian.generate(**source, **search).tolist()
