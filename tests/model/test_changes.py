import importlib.util
import runpy
import sys

import pytest
import torch
import update_model_cards
from torch.nn import functional as F
from transformers import AttentionInterface
from variants import Gelu, unscaled_attention

from vanilla_transformer import dropout, layers
from vanilla_transformer.changes import changes, differing_code, digest

MODULE, SLOPE = sys.modules[__name__], 0.1


def test_the_stock_digests_are_those_of_the_source():
    """It fails while you experiment, as it should."""
    for file, source in update_model_cards.with_new_digests().items():
        assert file.read_text("utf-8") == source, (
            "To make an edit stock: python scripts/update_model_cards.py"
        )


def test_use_leaves_a_model_stock(build, batch):
    model = build()
    model(**batch, output_attentions=True, output_hidden_states=True).loss.backward()
    model.generate(batch["input_ids"], max_new_tokens=2)
    model.resize_token_embeddings(44, mean_resizing=False)
    assert changes(model) == []


def test_each_kind_of_change_is_named(build, monkeypatch):
    assert changes(build(Gelu)) == ["Gelu", "GeluFeedForward"]
    hooked, patched, swapped = build(), build(), build()
    hooked.model.decoder.register_forward_hook(lambda *_: None)
    assert changes(hooked) == ["a hook or patch on model.decoder"]
    patched.lm_head.forward = lambda x: x
    assert changes(patched) == ["a hook or patch on lm_head"]
    swapped.model.encoder.layers[0].feed_forward_norm.norm = torch.nn.RMSNorm(16)
    assert changes(swapped) == ["RMSNorm"]
    monkeypatch.setattr(layers.FeedForward, "forward", lambda self, x: x)
    assert changes(build()) == ["FeedForward"]


@pytest.mark.parametrize(("setting", "fused"), [(None, True), ("sdpa", True), ("eager", False)])
def test_one_setting_chooses_the_attention(build, batch, monkeypatch, setting, fused):
    kernel, calls = F.scaled_dot_product_attention, []
    monkeypatch.setattr(F, "scaled_dot_product_attention", lambda *a, **k: calls.append(1) or kernel(*a, **k))
    build(attn_implementation=setting)(**batch)
    assert bool(calls) == fused


def test_a_replaced_equation_runs_whatever_the_setting(build, batch, monkeypatch):
    stock = build()(**batch).logits
    monkeypatch.setattr(layers, "scaled_dot_product_attention", unscaled_attention)
    default, eager = (build(attn_implementation=name)(**batch).logits for name in (None, "eager"))
    torch.testing.assert_close(default, eager)
    assert not torch.allclose(default, stock, atol=0.01)


def test_a_registered_attention_also_gives_the_weights(build, batch, monkeypatch):
    monkeypatch.setitem(AttentionInterface._global_mapping, "mine", unscaled_attention)
    mine, stock = build(attn_implementation="mine"), build()
    assert changes(mine) == ["the attention 'mine'"]
    ids = batch["input_ids"][:1]
    first, second = (m.model.encoder(ids, output_attentions=True).attentions[0] for m in (mine, stock))
    assert not torch.allclose(first, second, atol=0.01)


def test_the_model_compiles_as_one_graph(build, batch):
    model = build()
    compiled = torch.compile(model, backend="eager", fullgraph=True)
    torch.testing.assert_close(compiled(**batch).logits, model(**batch).logits)


def test_a_digest_covers_the_constants_and_helpers_that_a_users_code_reads(monkeypatch):
    class Mine:
        gain = 1

        def forward(self, x):
            return [activation(item) for item in x]

    digests = [digest(Mine)]
    for owner, name, value in [(Mine, "gain", 2), (MODULE, "SLOPE", 0.2), (MODULE, "activation", F.gelu)]:
        monkeypatch.setattr(owner, name, value)
        digests.append(digest(Mine))
    assert len(set(digests)) == 4 and digest(Mine) == digests[-1]


def test_a_constant_that_our_own_code_reads_is_part_of_it(build, monkeypatch):
    monkeypatch.setattr(dropout, "DRAWS", 2**8)
    assert changes(build()) == ["Dropout"]


LAYER = """
from torch import nn
import helpers
SLOPES, GAIN, UNUSED = [0.1], 2, 0
SHIFT = 3
TABLE = {"a": SHIFT}
TABLE.update(b="first")
if True:
    TABLE["c"] = "second"
from math import sqrt as curve

class Gate:
    def open(self):
        return 4

def leaky(x, slope=SLOPES[0]):
    return helpers.bend(x) * slope * helpers.SCALE

class FeedForward(nn.Module):
    width = 5

    @staticmethod
    def gain():
        return GAIN * 6

    def forward(self, x):
        return leaky(x) * self.gain() + TABLE["a"] + curve(Gate().open())

def unrelated():
    return 9
"""


@pytest.mark.parametrize("module", ["mine", "vanilla_transformer.edited"])
def test_an_edit_of_anything_that_a_layer_uses_is_noticed(tmp_path, monkeypatch, module):
    def digest_after(old, new):
        for name, source in {"helpers": "SCALE = 7\ndef bend(x):\n    return x * 8", module: LAYER}.items():
            (file := tmp_path / f"{len([*tmp_path.iterdir()])}.py").write_text(source.replace(old, new))
            spec = importlib.util.spec_from_file_location(name, file)
            monkeypatch.setitem(sys.modules, name, importlib.util.module_from_spec(spec))
            spec.loader.exec_module(sys.modules[name])
        return digest(sys.modules[module].FeedForward)

    digests = [digest_after(number, "99") for number in "12345678"]
    digests += [digest_after(word, "log") for word in ("first", "second", "sqrt")]
    assert digest_after("import sqrt", "import cos, sqrt") == digest_after("", "")
    assert len({*digests, digest_after("", "")}) == 12 and digest_after("9", "0") == digest_after("", "")


def test_the_digests_that_release_0_3_saved_still_tell_whether_code_changed(build, monkeypatch):
    saved = {"Gelu": "f76d70cb", "GeluFeedForward": "b5170b88"}
    assert differing_code(saved, build(Gelu)) == []
    monkeypatch.setattr("variants.GeluFeedForward.forward", lambda self, x: x)
    assert differing_code(saved, build(Gelu)) == ["GeluFeedForward"]


def test_only_a_change_of_syntax_changes_a_digest(tmp_path):
    sources = [
        "def f(x):\n    return g(x, '#1')",
        'def f(x):\n    """Words."""\n\n    return g(  # more\n        x, "#1"\n    )',
        "def f(x):\n    return g(x, '#2')",
        "fs = [1,\n  lambda x: x + 0]\nf = fs[1]",
        "fs = [1,\n  lambda x: x + False]\nf = fs[1]",
    ]
    digests = []
    for number, source in enumerate(sources):
        (file := tmp_path / f"{number}.py").write_text(source)
        digests.append(digest(runpy.run_path(file)["f"]))
    assert digests[0] == digests[1] and len(set(digests)) == 4


def test_the_digests_that_release_0_2_saved_still_tell_whether_code_changed(build, monkeypatch):
    saved = {"Gelu": "bf994f16", "GeluFeedForward": "a411cde2"}
    assert differing_code(saved, build(Gelu)) == []
    monkeypatch.setattr("variants.GeluFeedForward.forward", lambda self, x: x)
    assert differing_code(saved, build(Gelu)) == ["GeluFeedForward"]


def activation(x):
    return F.leaky_relu(x, SLOPE)
