import math
from itertools import pairwise

import pytest
import torch
from torch.nn import functional as F
from torch.testing import assert_close

from vanilla_transformer import Translator
from vanilla_transformer.errors import UserError
from vanilla_transformer.explain import explain

TEXT = "The dog sees a ball."
LEARNED = {"position_encoding": "learned", "max_position_embeddings": 14}
VARIANTS = {
    "paper": {},
    "uneven": {"d_model": 15, "num_heads": 4, "d_k": 3, "d_v": 5, **LEARNED},
    "one eager head": {"num_heads": 1, "attn_implementation": "eager", **LEARNED},
}


@pytest.fixture(scope="module", params=VARIANTS)
def traced(request, untrained):
    translator = untrained(**VARIANTS[request.param])
    return translator.model.requires_grad_(False), explain(translator, TEXT)


def steps_of(trace, prefix):
    return {name.removeprefix(prefix): value for name, value in trace.items() if name.startswith(prefix)}


def check_attention(steps, module, x, looked_at, masked):
    for name, origin in {"q": x, "k": looked_at, "v": looked_at}.items():
        matrices = getattr(module, f"w_{name}").weight.chunk(module.heads)
        assert_close(steps[name], torch.stack([origin @ matrix.T for matrix in matrices]))
    scores = steps["scores"]
    assert_close(scores, steps["q"] @ steps["k"].mT / math.sqrt(steps["q"].shape[-1]))
    assert ("mask" in steps) == masked
    if masked:
        later = torch.ones(len(x), len(x), dtype=torch.bool).triu(1)
        assert torch.equal(steps["mask"], later * torch.finfo(torch.float32).min)
        assert_close(steps["masked_scores"], scores + steps["mask"])
        assert not steps["weights"][:, later].any()
        scores = steps["masked_scores"]
    assert_close(steps["weights"], scores.softmax(-1))
    assert_close(steps["concat"], torch.cat(list(steps["weights"] @ steps["v"]), dim=-1))
    assert_close(steps["output"], steps["concat"] @ module.w_o.weight.T)


def check_feed_forward(steps, module, x):
    assert_close(steps["hidden"], x @ module.w_1.weight.T + module.w_1.bias)
    assert_close(steps["relu"], steps["hidden"].clamp(min=0))
    assert_close(steps["output"], steps["relu"] @ module.w_2.weight.T + module.w_2.bias)


@pytest.mark.parametrize("side", ["encoder", "decoder"])
def test_each_step_follows_from_the_one_before(traced, side):
    model, trace = traced
    stack, start = getattr(model.model, side), steps_of(trace, f"{side}.")
    assert_close(start["embeddings"], stack.embed_tokens.weight[start["ids"]])
    assert_close(start["scaled_embeddings"], start["embeddings"] * math.sqrt(model.config.d_model))
    positions = stack.positional_encoding.table(torch.arange(len(start["ids"])))
    assert_close(start["positions"], positions.float())
    x = start["input"]
    assert_close(x, start["scaled_embeddings"] + start["positions"])
    for index, layer in enumerate(stack.layers):
        for part in ["self_attention", *["cross_attention"] * (side == "decoder"), "feed_forward"]:
            steps, module = steps_of(trace, f"{side}.{index}.{part}."), getattr(layer, part)
            if part == "feed_forward":
                check_feed_forward(steps, module, x)
            elif part == "cross_attention":
                check_attention(steps, module, x, trace["encoder.1.feed_forward.norm"], masked=False)
            else:
                check_attention(steps, module, x, x, masked=side == "decoder")
            assert_close(steps["sum"], x + steps["output"])
            x = steps["norm"]
            assert_close(x, getattr(layer, f"{part}_norm").norm(steps["sum"]))


def test_the_output_is_what_an_ordinary_pass_gives(traced):
    model, trace = traced
    assert trace["decoder.ids"].tolist() == [model.config.bos_token_id, *trace["output.ids"][:-1].tolist()]
    assert_close(trace["output.logits"], trace["decoder.2.feed_forward.norm"] @ model.lm_head.weight.T)
    assert_close(trace["output.probabilities"], trace["output.logits"].softmax(-1))
    ordinary = model(trace["encoder.ids"][None], labels=trace["output.ids"][None])
    assert_close(trace["output.logits"], ordinary.logits[0])


def test_the_comparison_drops_only_the_residual_connections(traced):
    model, trace = traced
    assert_close(trace["residual.without"][0], trace["encoder.input"])
    for index, (x, y) in enumerate(pairwise(trace["residual.without"])):
        layer = model.model.encoder.layers[index]
        x = layer.self_attention_norm.norm(layer.self_attention(x[None], None, None)[0][0])
        assert_close(y, layer.feed_forward_norm.norm(layer.feed_forward(x)))
        assert_close(trace["residual.with"][index + 1], trace[f"encoder.{index}.feed_forward.norm"])
    for case in ("with", "without"):
        x = trace[f"residual.{case}"]
        assert_close(trace[f"similarity.{case}"], F.cosine_similarity(x[:, :, None], x[:, None], dim=-1))


@pytest.mark.parametrize("beams", [None, 1, 3])
def test_the_search_is_the_translators(trained, beams):
    translator = Translator.from_pretrained(trained)
    trace = explain(translator, TEXT, beams=beams)
    ((best,),) = translator.n_best([TEXT], 1, beams=beams)
    assert trace.translation == best.text
    output = trace["output.ids"].tolist()
    totals = trace["output.probabilities"][range(len(output)), output].log().cumsum(0)
    for length, total in enumerate(totals.tolist(), 1):
        (winner,) = [c for c in trace.search[length - 1] if c.ids == output[:length]]
        assert winner.kept and winner.log_probability == pytest.approx(total, abs=1e-3)
    assert winner.score == pytest.approx(best.score, abs=1e-4)
    for before, step in pairwise(trace.search):
        assert [c.kept for c in step] == [True] * (beams or 4) + [False] * 3
        assert step == sorted(step, key=lambda c: -c.log_probability)
        assert all(c.ids[:-1] in [parent.ids for parent in before if parent.kept] for c in step)


def test_the_model_is_left_as_it_was_even_after_an_error(untrained):
    translator = untrained(**LEARNED)
    expected = explain(translator, TEXT)["output.logits"]
    model = translator.model.train()
    assert_close(explain(translator, TEXT)["output.logits"], expected)  # so no dropout
    failing = model.register_forward_hook(lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        explain(translator, TEXT)
    failing.remove()
    assert all(m.training and not m._forward_hooks and not m._forward_pre_hooks for m in model.modules())


def test_a_half_precision_model_gives_float32_tensors(untrained):
    translator = untrained(**LEARNED)
    translator.model.bfloat16()
    assert {tensor.dtype for tensor in explain(translator, TEXT).values()} == {torch.float32, torch.int64}


@pytest.mark.parametrize(
    ("settings", "text", "beams", "message"),
    [
        ({}, " \n", None, "blank"),
        ({}, "caf\udce9", None, "Unicode"),
        ({}, "a " * 64, None, "65 tokens.*at most 64"),
        (LEARNED, "a " * 14, None, "at most 14"),
        ({}, TEXT, 0, "1 to 16 beams"),
        ({}, TEXT, 17, "1 to 16 beams"),
    ],
)
def test_what_cannot_be_shown_is_refused(untrained, settings, text, beams, message):
    with pytest.raises(UserError, match=message):
        explain(untrained(**settings), text, beams=beams)


def test_damaged_weights_are_reported(untrained):
    translator = untrained(**LEARNED)
    translator.model.lm_head.weight.data.fill_(math.nan)
    with pytest.raises(UserError, match="damaged"):
        explain(translator, TEXT)
