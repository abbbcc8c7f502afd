import itertools
import random

import pytest
import torch
from torch.utils.flop_counter import FlopCounterMode

from vanilla_transformer import VanillaTransformerConfig, VanillaTransformerForConditionalGeneration
from vanilla_transformer.changes import changes
from vanilla_transformer.inference.engine import Phrase
from vanilla_transformer.inference.pytorch import fast_decoder, search
from vanilla_transformer.inference.pytorch.decoders import CachedDecoder, PlainDecoder, forward_pairs
from vanilla_transformer.inference.pytorch.fast_decoder import FastDecoder, Network
from vanilla_transformer.inference.pytorch.search import search_with
from vanilla_transformer.inference.pytorch.top_k import top_k

END = 3


def fast(model, sources):
    return FastDecoder(Network(model), model, sources)


def as_on_a_gpu(model, sources):
    decoder = fast(model, sources)
    decoder.look = fast_decoder._gathered
    return decoder


def beam_search(model, *args, **options):
    return search.beam_search(model, *args, **options, network=None if changes(model) else Network(model))


def random_model(seed, vocab_size=6, **fields):
    torch.manual_seed(seed)
    shape = {"d_model": 16, "d_ff": 32, "num_heads": 2, "encoder_layers": 1, "decoder_layers": 2}
    config = VanillaTransformerConfig(vocab_size=vocab_size, initializer_factor=2.0, **shape, **fields)
    return VanillaTransformerForConditionalGeneration(config).double().eval()


@torch.no_grad()
def scores(model, source, outputs, alpha):
    """By the plain forward pass, with no cache. The outputs have one length."""
    labels = torch.tensor(outputs)
    log_p = model(torch.tensor([source] * len(outputs)), labels=labels).logits.log_softmax(-1)
    return (log_p.gather(-1, labels[..., None]).sum((1, 2)) / ((5 + labels.shape[1]) / 6) ** alpha).tolist()


@pytest.mark.parametrize("alpha", [0.0, 0.6, 3.0])
@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("decoder", [fast, CachedDecoder, PlainDecoder])
def test_a_wide_beam_finds_what_exhaustive_search_finds(seed, alpha, decoder):
    model, source, words = random_model(seed), [4, 5, END], [1, 4, 5]
    model.generation_config.suppress_tokens = [0, 2]
    everything = []
    for length in range(2, 6):
        outputs = [[*start, END] for start in itertools.product(words, repeat=length - 1)]
        everything += zip(scores(model, source, outputs, alpha), outputs, strict=True)
    expected = sorted(everything, reverse=True)[:5]
    (found,) = search_with(decoder, model, [source], beams=400, alpha=alpha, n_best=5, extra_length=2)
    assert [h.tokens for h in found] == [output for _, output in expected]
    assert [h.score for h in found] == pytest.approx([score for score, _ in expected])


@pytest.mark.parametrize(
    "fields",
    [
        {},
        {"attn_implementation": "eager", "d_k": 4},
        {"position_encoding": "learned"},
        {"activation": "swish", "attention_bias": True, "output_bias": True},
    ],
)
def test_a_sentence_gets_the_same_results_alone_and_in_a_batch(fields):
    model = random_model(1, vocab_size=9, **fields)
    sources = [[*torch.randint(4, 9, (length,)).tolist(), END] for length in (1, 12, 3, 7)]
    for source, together in zip(sources, beam_search(model, sources, n_best=3, extra_length=4), strict=True):
        (alone,) = beam_search(model, [source], n_best=3, extra_length=4)
        assert len(alone) == 3 and [h.tokens for h in together] == [h.tokens for h in alone]
        for hypothesis in together:
            assert [hypothesis.score] == pytest.approx(scores(model, source, [hypothesis.tokens], 0.6))


@pytest.mark.parametrize("beams", [1, 4, 40])
@pytest.mark.parametrize("seed", range(3))
def test_the_fast_decoders_find_what_the_plain_one_finds(seed, beams):
    model = random_model(seed, vocab_size=9)
    sources = [[*torch.randint(4, 9, (length,)).tolist(), END] for length in (1, 12, 3, 7, 2, 2, 4, 1)]
    plain, *others = (
        [h for found in search_with(decoder, model, sources, beams, 0.6, beams, 4) for h in found]
        for decoder in (PlainDecoder, CachedDecoder, fast, as_on_a_gpu)
    )
    for found in others:
        assert [h.tokens for h in found] == [h.tokens for h in plain]
        assert [h.score for h in found] == pytest.approx([h.score for h in plain])


def test_the_fast_decoder_keeps_its_past_when_its_buffers_grow():
    model, source = random_model(2, vocab_size=9, d_v=4), [4, 7, END]
    model.generation_config.suppress_tokens = [END]
    ((best,),) = beam_search(model, [source], beams=4, alpha=0, extra_length=60)
    assert len(best.tokens) == 63 and [best.score] == pytest.approx(scores(model, source, [best.tokens], 0))


def test_the_fast_decoder_obeys_a_projection_that_was_given_a_bias():
    model, source = random_model(0, vocab_size=9), [4, 7, END]
    layer = model.model.decoder.layers[0]
    for attention, name in itertools.product([layer.self_attention, layer.cross_attention], ["w_q", "w_o"]):
        setattr(attention, name, torch.nn.Linear(16, 16).double())
    ((best,),) = beam_search(model, [source], extra_length=5)
    assert [best.score] == pytest.approx(scores(model, source, [best.tokens], 0.6))


def test_the_work_grows_in_proportion_to_many_beams():
    model = random_model(0, vocab_size=2000, attn_implementation="eager")
    model.generation_config.suppress_tokens = [END]

    def operations(beams):
        with FlopCounterMode(display=False) as counter:
            beam_search(model, [[4, 5, END]], beams, extra_length=6)
        return counter.get_total_flops()

    assert operations(1000) < 10.1 * operations(100)


@pytest.mark.parametrize("seed", range(4))
def test_one_beam_is_greedy_search(seed):
    model, source = random_model(seed, vocab_size=8), [4, 7, 5, END]
    greedy = model.generate(torch.tensor([source]), max_new_tokens=14, min_new_tokens=1)[0, 1:]
    assert beam_search(model, [source], beams=1, extra_length=10)[0][0].tokens == greedy.tolist()


@pytest.mark.parametrize(
    ("fields", "lengths"),
    [({}, [52, 59]), ({"position_encoding": "learned", "max_position_embeddings": 55}, [52, 55])],
)
def test_a_model_that_never_ends_stops_at_each_sentences_own_limit(fields, lengths):
    model = random_model(0, **fields)
    model.generation_config.suppress_tokens = [END]
    assert [len(best.tokens) for (best,) in beam_search(model, [[4, END], [5] * 8 + [END]])] == lengths


def places(tokens, phrase):
    """Where each occurrence of it ends."""
    ends = range(1, len(tokens) + 1)
    return [end for end in ends for each in phrase.spellings if tuple(tokens[:end][-len(each) :]) == each]


@pytest.mark.parametrize("seed", range(3))
def test_a_wide_constrained_search_finds_the_best_translation_with_the_phrases(seed):
    model, source = random_model(seed, vocab_size=8), [4, 5, END]
    model.generation_config.suppress_tokens = [0, 1, 2]
    first, second = Phrase(((4, 5),), not_before=frozenset({7})), Phrase(((6,),), after=0)
    allowed = []
    for length in (3, 4, 5):
        outputs = [
            [*start, END]
            for start in itertools.product([4, 5, 6, 7], repeat=length)
            if len(a := places(start, first)) == len(b := places(start, second)) == 1
            and a < b
            and start[a[0]] != 7
        ]
        allowed += zip(scores(model, source, outputs, 0.6), outputs, strict=True)
    ((best,),) = beam_search(model, [source], 400, extra_length=3, required=[[first, second]])
    assert best.tokens == max(allowed)[1] and best.score == pytest.approx(max(allowed)[0])


@pytest.mark.parametrize("beams", [1, 4])
def test_each_phrase_appears_as_often_as_it_is_listed_alone_and_in_a_batch(beams):
    model, choose = random_model(0, vocab_size=60), random.Random(beams)
    sources, required = [], []
    for count in (0, 1, 1, 2, 3, 12):
        unused = iter(choose.sample(range(4, 60), 56))
        spellings = [tuple(itertools.islice(unused, choose.randint(1, 2))) for _ in range(2 * count)]
        phrases = [Phrase(tuple(spellings[2 * i : 2 * i + 2])) for i in range(count)]
        required.append(phrases + phrases[:1] * (count == 2))
        sources.append([*choose.choices(range(4, 60), k=2 + 3 * count), END])
    together = beam_search(model, sources, beams, extra_length=4, required=required)
    for source, phrases, (best,) in zip(sources, required, together, strict=True):
        assert all(len(places(best.tokens, each)) == phrases.count(each) for each in phrases)
        assert [best.score] == pytest.approx(scores(model, source, [best.tokens], 0.6))
        if phrases:
            assert (
                beam_search(model, [source], beams, extra_length=4, required=[phrases])[0][0].tokens
                == best.tokens
            )


def test_a_phrase_that_cannot_be_written_leaves_a_translation_without_it():
    model, source = random_model(0), [4, 5, END]
    model.generation_config.suppress_tokens = [0, 1, 2, 5]
    model.lm_head = torch.nn.Linear(16, 6).double()
    model.lm_head.bias.data[END] = 50
    assert beam_search(model, [source], required=[[Phrase(((5,),))]]) == beam_search(model, [source])


class Dictation:
    """A guide that makes each sentence say its own target, and keeps the states that it is shown."""

    def __init__(self, targets):
        self.targets, self.states = targets, [[] for _ in targets]

    def adjust(self, log_probs, states, tokens, sentences):
        forced = torch.full_like(log_probs, -torch.inf)
        for row, i in enumerate(sentences):
            forced[row, self.targets[i][tokens.shape[-1] - 1]] = 0
            self.states[i].append(states[row].clone())
        return forced


@pytest.mark.parametrize(("beams", "changed"), [(2, False), (40, False), (2, True)])
def test_a_guide_sees_the_last_layer_and_sets_the_distribution(beams, changed):
    model, sources = random_model(0, vocab_size=9), [[4, END], [5, 6, 7, END], [8, END]]
    if changed:
        model.lm_head.register_forward_hook(lambda *_: None)
    guide = Dictation(targets := [[7, END], [4, 4, 8, 5, END], [6, 5, END]])
    assert [best.tokens for (best,) in beam_search(model, sources, beams, guide=guide)] == targets
    expected = forward_pairs(model, sources, targets, output_hidden_states=True)[0].decoder_hidden_states[-1]
    for seen, states in zip(guide.states, expected, strict=True):
        torch.testing.assert_close(torch.stack(seen), states[: len(seen)])


@pytest.mark.parametrize("size", [10, 1024, 1087, 6000])
def test_the_fast_top_k_is_pytorchs(size):
    x = torch.randn(40, size, generator=torch.Generator().manual_seed(size))
    x[0, -3:] += 9  # in the part that fills no block
    x[1, :4] += 9  # all in one block
    assert all(map(torch.equal, top_k(x, 4), x.topk(4)))


class Scripted:
    """A guide under which token 5 starts `behind` nats behind token 4, and then wins by far."""

    def __init__(self, behind):
        self.behind = behind

    def adjust(self, log_probs, states, tokens, sentences):
        forced = torch.full_like(log_probs, -torch.inf)
        for row, written in enumerate(tokens.tolist()):
            if len(written) == 1:
                forced[row, 4], forced[row, 5] = 0, -self.behind
            else:
                forced[row, END] = 0 if written[1] == 5 else -50
        return forced


@pytest.mark.parametrize(
    ("behind", "options", "first"),
    [(2.9, {}, 5), (3.1, {}, 4), (3.1, {"beams": 5}, 5), (30, {"n_best": 2}, 5), (30, {"beams": 41}, 5)],
)
def test_a_beam_far_behind_is_dropped_but_not_from_a_wide_search_or_an_n_best_list(behind, options, first):
    ((best, *_),) = beam_search(random_model(0), [[4, END]], guide=Scripted(behind), **options)
    assert best.tokens == [first, END]
