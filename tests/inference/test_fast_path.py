"""What the fast path adds to the search: int8, half precision, copied weights, batches by memory."""

import gc
import random
import weakref
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch

from vanilla_transformer import (
    Translator,
    VanillaTransformerConfig,
    VanillaTransformerForConditionalGeneration,
)
from vanilla_transformer.errors import UserError
from vanilla_transformer.inference.engine import Phrase
from vanilla_transformer.inference.pytorch import engine, fast_decoder, int8
from vanilla_transformer.inference.pytorch.fast_decoder import Network
from vanilla_transformer.inference.pytorch.search import NextTokens, beam_search
from vanilla_transformer.runtime import products

END, WORDS = 3, 9000
MULTI30K = Path(__file__).parents[2] / "model_cards" / "multi30k-en-de"
SENTENCES = ["A man is riding a bike.", "Dogs.", "Two young women in red dresses sit on a bench in a park."]
x86 = pytest.mark.skipif(not int8.largest_integer(torch.device("cpu")), reason="needs fast int8")


@pytest.fixture
def model(monkeypatch):
    """With random weights, and an output layer that counts as large."""
    monkeypatch.setattr(fast_decoder, "SCREENED", 1)
    torch.manual_seed(0)
    shape = {"d_model": 64, "d_ff": 128, "num_heads": 2, "encoder_layers": 2, "decoder_layers": 2}
    opus = {"activation": "swish", "attention_bias": True, "output_bias": True}
    config = VanillaTransformerConfig(vocab_size=WORDS, tie_word_embeddings=False, **shape, **opus)
    made = VanillaTransformerForConditionalGeneration(config).eval()
    made.lm_head.weight.data.normal_(0, 0.3)
    made.lm_head.bias.data.normal_()
    return made


def random_sources(lengths):
    choose = random.Random(0)
    return [[*choose.choices(range(4, WORDS), k=length), END] for length in lengths]


def assert_as_plain(model, error=0.02, **options):
    sources = random_sources([9, 4, 4, 1])
    fast = beam_search(model, sources, extra_length=2, network=Network(model), **options)
    for (found,), (plain,) in zip(fast, beam_search(model, sources, extra_length=2, **options), strict=True):
        assert found.tokens == plain.tokens and found.score == pytest.approx(plain.score, abs=error)


@x86
@pytest.mark.parametrize(
    "case", ["plain", "banned", "renormalised", "impossible", "phrases", "a common part", "a huge value"]
)
def test_the_int8_pass_over_the_vocabulary_finds_what_float32_finds(model, case, monkeypatch):
    search, head = model.generation_config, model.lm_head
    if case in ("banned", "renormalised", "impossible"):
        head.bias.data[[0, END]] = 12  # they have most of the probability
        search.suppress_tokens, search.renormalize_logits = [0], case == "renormalised"
    if case == "impossible":
        model.config.decoder_start_token_id = search.decoder_start_token_id = 0
    if case == "a common part":
        head.weight.data += 50 * torch.randn(64)
    if case == "a huge value":
        model.model.decoder.layers[-1].feed_forward_norm.norm.bias.data[0] = 1000
        head.weight.data[:, 0] /= 1000
    exact = NextTokens._exact
    monkeypatch.setattr(
        NextTokens, "_exact", lambda self, *x: pytest.fail() if self.screen else exact(self, *x)
    )
    assert_as_plain(model, required=[[Phrase(((77, 78),))]] * 4 if case == "phrases" else ())


@x86
@pytest.mark.parametrize("case", ["an outlier", "huge logits", "the likeliest are banned", "a processor"])
def test_where_int8_cannot_tell_the_likeliest_tokens_every_logit_is_exact(model, case):
    norm, head = model.model.decoder.layers[-1].feed_forward_norm.norm, model.lm_head
    if case == "an outlier":
        norm.bias.data[0], norm.bias.data[1], head.weight.data[:, 0] = 300, -300, head.weight[:, 1].data
    elif case == "huge logits":
        head.bias.data += 200
    elif case == "a processor":
        model.generation_config.sequence_bias = [[[77], 9.0]]
    else:
        head.bias.data[100:200], model.generation_config.suppress_tokens = 20, [*range(100, 200)]
    assert_as_plain(model, error=1e-3)


@x86
@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize("dtype", [torch.int8, torch.bfloat16])
def test_in_low_precision_no_bit_of_a_beam_depends_on_its_batch(model, dtype, threads):
    if dtype == torch.bfloat16 and not products.has_fast_bfloat16():
        pytest.skip("this processor multiplies bfloat16 weights in float32")
    network = Network(model if dtype == torch.int8 else model.to(dtype), int8=dtype == torch.int8)
    sources, before = random_sources([40, 17, 17, 15, 6, 6, 6, 1, 0]), torch.get_num_threads()
    together = beam_search(model, sources, extra_length=4, network=network)
    torch.set_num_threads(threads)
    try:
        alone = [beam_search(model, [source], extra_length=4, network=network)[0] for source in sources]
    finally:
        torch.set_num_threads(before)
    assert alone == together


@pytest.mark.parametrize("dtype", ["int8", "bfloat16", "float16", torch.int8, torch.bfloat16])
def test_each_dtype_gives_nearly_the_scores_of_float32(dtype):
    exact, rough = (Translator.from_pretrained(MULTI30K, dtype=x).n_best(SENTENCES, 1) for x in (None, dtype))
    assert rough[0][0].text == exact[0][0].text == "Ein Mann fährt Fahrrad."
    difference = abs(rough[0][0].score - exact[0][0].score)
    assert difference < 0.03 and (difference > 0 or dtype == "float16")  # its weights were saved in float16


def test_a_dtype_that_cannot_be_had_is_refused_or_explained(caplog, monkeypatch):
    with pytest.raises(UserError, match="float32, bfloat16, float16 or int8, not 'int4'"):
        Translator.from_pretrained(MULTI30K, dtype="int4")
    eager = Translator.from_pretrained(MULTI30K, dtype="int8", attn_implementation="eager")
    assert "runs in float32" in caplog.text and eager.translate(SENTENCES[:1]) == ["Ein Mann fährt Fahrrad."]
    monkeypatch.setattr(torch.accelerator, "current_accelerator", lambda **_: torch.device("cuda"))
    assert Translator.from_pretrained(MULTI30K, dtype="int8").model.device.type == "cpu"
    with pytest.raises(UserError, match="int8 is for a CPU"):
        Translator.from_pretrained(MULTI30K, dtype="int8", device="cuda")


@pytest.mark.parametrize("missing", ["mkldnn", "onednn", "quantized", "sampled_addmm"])
def test_without_a_private_operator_the_plain_one_runs(model, missing, monkeypatch):
    probes = (products._onednn_works, int8._largest_integer, fast_decoder._sparse_works)
    with monkeypatch.context() as patch:
        patch.setattr(torch.sparse if missing == "sampled_addmm" else torch.ops, missing, SimpleNamespace())
        try:
            for probe in probes:
                probe.cache_clear()
            assert missing == "sampled_addmm" or not Network(model, int8=True).is_int8
            assert_as_plain(model)
        finally:
            for probe in probes:
                probe.cache_clear()


def test_any_edit_of_the_weights_is_noticed_and_nothing_else_copies_them_again(model):
    layer, first = model.model.decoder.layers[0], Network(model)
    if products.has_onednn(model.device, torch.float32):
        assert (
            Network(model).decoder[0].w_qkv is first.decoder[0].w_qkv
            and Network(model).screen is first.screen
        )
    keys = layer.self_attention.w_k.weight.data
    edits = [
        lambda: keys[5, 7].add_(30),
        lambda: keys.copy_(keys.flip(0)),
        lambda: keys.copy_(keys.flip(1)),
        lambda: keys[1:].copy_(keys[1:].roll(9, 1)),
        lambda: model.lm_head.bias.data[77].add_(20),
        lambda: setattr(layer.feed_forward, "is_swish", False),
        lambda: setattr(layer.cross_attention, "w_v", torch.nn.Linear(64, 64)),
    ]
    for edit in edits:
        edit()
        assert_as_plain(model)


def test_weights_that_the_model_has_given_up_are_not_read(model):
    assert_as_plain(model)
    old = list(model.parameters())
    model.load_state_dict({name: x.clone() for name, x in model.state_dict().items()}, assign=True)
    for weight in old:
        weight.data.neg_()
    assert_as_plain(model)


def halve_the_heads(attention):
    attention.heads //= 2
    for linear in (attention.w_q, attention.w_k, attention.w_v):
        linear.weight, linear.out_features = torch.nn.Parameter(linear.weight[:64]), 64
    attention.w_o.weight = torch.nn.Parameter(attention.w_o.weight[:, :64])


def hook_every_module(_model, patch):
    def halve(module, _inputs, output):
        return output / 2 if type(module).__name__ == "FeedForward" else None

    patch.setitem(torch.nn.modules.module._global_forward_hooks, -1, halve)


@pytest.mark.parametrize(
    "change",
    [
        lambda model, _: halve_the_heads(model.model.encoder.layers[0].self_attention),
        lambda model, _: halve_the_heads(model.model.decoder.layers[1].cross_attention),
        lambda model, _: setattr(model.model.encoder.layers[0].self_attention, "is_causal", True),
        lambda model, _: setattr(model.model.decoder.layers[0].feed_forward_norm.norm, "bias", None),
        lambda model, _: setattr(model.model.decoder.layers[0].feed_forward_norm.dropout.train(), "p", 1.0),
        lambda _, patch: patch.setattr(torch.nn.LayerNorm, "forward", lambda self, x: x.tanh()),
        hook_every_module,
    ],
)
def test_a_change_to_one_layer_or_to_pytorch_is_obeyed(change, monkeypatch):
    fast, plain = (Translator.from_pretrained(MULTI30K, attn_implementation=x) for x in ("sdpa", "eager"))
    before = fast.n_best(SENTENCES[:1], 1)[0][0].score
    for translator in (fast, plain):
        change(translator.model, monkeypatch)
    found, expected = (each.n_best(SENTENCES[:1], 1)[0][0].score for each in (fast, plain))
    assert found == pytest.approx(expected, abs=1e-4) != before


def test_the_copies_of_the_weights_go_with_the_model():
    translator = Translator.from_pretrained(MULTI30K)
    copy = weakref.ref(translator._engine.network.decoder[0].w_qkv)
    translator.translate(SENTENCES)
    del translator
    gc.collect()
    assert copy() is None


def test_a_batch_that_runs_out_of_memory_is_halved(monkeypatch):
    translator, most = Translator.from_pretrained(MULTI30K), [1]
    expected = translator.translate(SENTENCES)

    def search(model, sources, *rest):
        if len(sources) > most[0]:
            raise torch.OutOfMemoryError
        return beam_search(model, sources, *rest)

    monkeypatch.setattr(engine, "beam_search", search)
    assert translator.translate(SENTENCES) == expected
    most[0] = 0
    with pytest.raises(torch.OutOfMemoryError):
        translator.translate(SENTENCES)


def test_a_gpus_batch_grows_with_its_memory(monkeypatch):
    model, sizes = SimpleNamespace(config=VanillaTransformerConfig(), device=torch.device("cuda")), []
    for gigabytes in (4, 16, 80):
        monkeypatch.setattr(engine, "memory_bytes", lambda _, x=gigabytes: x * 2**30)
        sizes.append(engine.default_batch_size(model))
    assert sizes == [181, 727, 2048]
