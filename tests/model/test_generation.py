import pytest
import torch
from torch.testing import assert_close

from vanilla_transformer.modeling_vanilla_transformer import CACHE

SCORED = {"max_new_tokens": 6, "return_dict_in_generate": True, "output_logits": True}
SHAPES = [
    {"attn_implementation": "eager"},
    {"decoder_layers": 3},
    {"encoder_layers": 3, "position_encoding": "learned"},
    {"d_k": 2, "d_v": 6},
]


@pytest.fixture
def source(batch):
    return {"input_ids": batch["input_ids"], "attention_mask": batch["attention_mask"]}


@pytest.mark.parametrize("attention", ["eager", "sdpa"])
@pytest.mark.parametrize("keyword", ["cache", "past_key_values"])
def test_decoding_in_pieces_with_a_cache_equals_one_pass(build, source, attention, keyword):
    model, target = build(attn_implementation=attention), torch.randint(4, 40, (3, 7))
    cache, logits = None, []
    for piece in target.split([2, 1, 3, 1], dim=1):
        output = model(**source, decoder_input_ids=piece, **{keyword: cache})
        cache = output[CACHE]
        logits.append(output.logits)
    assert_close(torch.cat(logits, dim=1), model(**source, decoder_input_ids=target, use_cache=False).logits)


@pytest.mark.parametrize("settings", SHAPES, ids=str)
@pytest.mark.parametrize("cache", ["dynamic", "static"])
@pytest.mark.parametrize("beams", [1, 3])
def test_cached_and_uncached_generation_agree(build, source, settings, cache, beams):
    model, lengths = build(**settings), []
    uncached = model.generate(**source, **SCORED, num_beams=beams, use_cache=False)
    model.get_decoder().layers[0].register_forward_pre_hook(lambda _, args: lengths.append(args[0].shape[1]))
    cached = model.generate(**source, **SCORED, num_beams=beams, cache_implementation=cache)
    assert lengths == [1] * 6
    assert torch.equal(cached.sequences, uncached.sequences)
    assert_close(cached.logits, uncached.logits)


def test_greedy_generation_takes_the_likeliest_token_each_time(build, source):
    model = build(tie_word_embeddings=False, eos_token_id=None)  # untrained and tied, it would only echo
    output = model.generate(**source, max_new_tokens=6)
    assert torch.equal(model(**source, decoder_input_ids=output[:, :-1]).logits.argmax(-1), output[:, 1:])


def test_beam_scores_are_the_models_log_probabilities(build, source):
    model = build(eos_token_id=None)
    output = model.generate(**source, **SCORED, num_beams=4, length_penalty=0.0, output_scores=True)
    log_probs = model(**source, decoder_input_ids=output.sequences[:, :-1]).logits.log_softmax(-1)
    assert_close(output.sequences_scores, log_probs.gather(2, output.sequences[:, 1:, None]).sum((1, 2)))


def test_sampling_draws_from_the_models_distribution(build):
    model, source = build(), torch.tensor([[5, 6, 3]])
    drawn = model.generate(source, do_sample=True, top_k=0, max_new_tokens=1, num_return_sequences=2000)
    expected = model(source, decoder_input_ids=drawn[:1, :1]).logits[0, 0].softmax(-1)
    assert_close(drawn[:, 1].bincount(minlength=40) / 2000, expected, rtol=0, atol=0.04)


def test_generation_starts_from_embeddings_too(build, source):
    model = build()
    embeddings = model.get_input_embeddings()(source["input_ids"])
    output = model.generate(inputs_embeds=embeddings, attention_mask=source["attention_mask"], **SCORED)
    assert_close(output.logits, model.generate(**source, **SCORED).logits)
