import pytest
import torch
import transformers

import vanilla_transformer as vt
from vanilla_transformer import VanillaTransformerConfig, VanillaTransformerForConditionalGeneration

BIG = {"d_model": 1024, "d_ff": 4096, "num_heads": 16, "dropout": 0.3}
TABLE_3 = [
    *({"num_heads": h} for h in (1, 4, 16, 32)),
    *({"d_k": d_k} for d_k in (16, 32)),
    *({"encoder_layers": n, "decoder_layers": n} for n in (2, 4, 8)),
    *({"d_model": d_model} for d_model in (256, 1024)),
    *({"d_ff": d_ff} for d_ff in (1024, 4096)),
    *({name: rate} for name in ("dropout", "label_smoothing") for rate in (0, 0.2)),
    {"position_encoding": "learned"},
]
IMPOSSIBLE = [
    ("vocab_size", 0),
    ("d_model", -8),
    ("d_ff", 0),
    ("num_heads", 0),
    ("d_k", 0),
    ("d_v", -1),
    ("encoder_layers", 0),
    ("decoder_layers", -1),
    ("dropout", 1.0),
    ("dropout", float("nan")),
    ("label_smoothing", -0.1),
    ("position_encoding", "rotary"),
    ("max_position_embeddings", 0),
    ("layer_norm_eps", 0.0),
]


def parameters(**settings):
    with torch.device("meta"):
        return VanillaTransformerForConditionalGeneration(
            VanillaTransformerConfig(**settings)
        ).num_parameters()


def test_base_and_big_have_the_parameters_that_the_equations_give():
    assert parameters() == 63_045_632
    assert parameters(**BIG) == 214_171_648


@pytest.mark.parametrize("row", TABLE_3, ids=str)
def test_each_row_of_table_3_has_the_size_that_the_equations_give(row):
    d, d_ff, h = row.get("d_model", 512), row.get("d_ff", 2048), row.get("num_heads", 8)
    attention = 2 * d * h * (row.get("d_k", d // h) + d // h)
    feed_forward = 2 * d * d_ff + d_ff + d
    layer_pair = 3 * attention + 2 * feed_forward + 5 * 2 * d
    positions = 2 * 1024 * d if "position_encoding" in row else 0
    assert parameters(**row) == 37_000 * d + row.get("encoder_layers", 6) * layer_pair + positions


@pytest.mark.parametrize(("field", "value"), IMPOSSIBLE)
def test_an_impossible_value_is_refused_by_name(field, value):
    with pytest.raises(ValueError, match=field):
        VanillaTransformerConfig(**{field: value})


def test_an_impossible_override_of_a_saved_model_is_refused_by_name(build, tmp_path):
    build().save_pretrained(tmp_path)
    for field, value in IMPOSSIBLE:
        with pytest.raises(ValueError, match=field):
            VanillaTransformerForConditionalGeneration.from_pretrained(tmp_path, **{field: value})


def test_heads_must_divide_the_width_unless_their_sizes_are_given():
    with pytest.raises(ValueError, match=r"d_model \(512\).*num_heads \(7\)"):
        VanillaTransformerConfig(num_heads=7)
    assert VanillaTransformerConfig(num_heads=7, d_k=16, d_v=64).d_k == 16


def test_sinusoids_need_an_even_width():
    with pytest.raises(ValueError, match="d_model must be even"):
        VanillaTransformerConfig(d_model=9, num_heads=3)


@pytest.mark.parametrize(
    ("auto", "expected"),
    [
        (transformers.AutoModel, vt.VanillaTransformerModel),
        (transformers.AutoModelForSeq2SeqLM, VanillaTransformerForConditionalGeneration),
        (transformers.AutoModelForTextEncoding, vt.VanillaTransformerEncoderModel),
        (transformers.AutoModelForSequenceClassification, vt.VanillaTransformerForSequenceClassification),
    ],
)
def test_auto_classes_take_a_new_config_or_a_translation_checkpoint(build, tmp_path, auto, expected):
    saved = build()
    assert type(auto.from_config(saved.config)) is expected
    saved.save_pretrained(tmp_path)
    model = auto.from_pretrained(tmp_path)
    assert type(model) is expected
    assert torch.equal(model.get_input_embeddings().weight, saved.lm_head.weight)
