import pytest
import torch
from runs import command, launch, quick_train, same_bytes, small_model, weights

from vanilla_transformer import VanillaTransformerForConditionalGeneration, VanillaTransformerTokenizer
from vanilla_transformer.cli import main
from vanilla_transformer.data.tokens import default_vocab_size
from vanilla_transformer.training.optimizers import Spelling, optimizer_and_schedule, token_texts

WORDS = "Häuser häuser Häusern Katze"


def learn(kind):
    tokenizer = VanillaTransformerTokenizer(kind).train_new_from_iterator([WORDS] * 5, 400)
    tokenizer.add_tokens([">>de<<", ">>dsb<<"])
    return tokenizer


def matrix(spelling):
    """[tokens, n-grams]"""
    return spelling.by_token.times(torch.eye(len(spelling.step)))


@pytest.mark.parametrize("kind", ["bpe", "byte-bpe", "word"])
def test_a_gradient_moves_the_tokens_that_are_spelt_alike_and_no_others(kind):
    tokenizer = learn(kind)
    texts = token_texts(tokenizer.backend_tokenizer)
    ids = {text: index for index, text in texts.items()}
    assert not {">>de<<", "</s>", "<0xC3>"} & ids.keys()

    embeddings = torch.zeros(len(tokenizer) + 3, 1, requires_grad=True)  # a model may have spare rows
    spelling = Spelling(tokenizer.backend_tokenizer, embeddings)
    embeddings[ids[" Häuser"]].sum().backward()
    spelling.take_gradient()
    torch.optim.SGD([spelling.step], lr=1).step()
    spelling.move_embeddings()

    moved = -embeddings.detach()[:, 0]
    assert moved[ids[" häuser"]] == pytest.approx(1)
    assert 0.3 < moved[ids[" Häusern"]] < 1
    assert moved[ids[" Katze"]] == 0
    assert set(moved.nonzero()[:, 0].tolist()) <= texts.keys()
    assert not spelling.step.any()


def test_it_trains_as_a_model_would_that_kept_the_ngrams_vectors():
    tokenizer = learn("bpe")
    torch.manual_seed(0)
    start, goal = torch.randn(2, len(tokenizer), 4)
    folded, own = start.clone().requires_grad_(), start.clone().requires_grad_()
    spelling = Spelling(tokenizer.backend_tokenizer, folded)
    kept = torch.zeros_like(spelling.step, requires_grad=True)
    optimizer = torch.optim.Adam([folded, spelling.step, own, kept], lr=0.1)
    for _ in range(5):
        for embeddings in (folded, own + matrix(spelling) @ kept):
            (embeddings - goal).square().sum().backward()
        spelling.take_gradient()
        optimizer.step()
        spelling.move_embeddings()
        optimizer.zero_grad()
    assert kept.abs().min() > 0
    torch.testing.assert_close(folded, own + matrix(spelling) @ kept)


def test_a_vocabulary_that_shares_no_ngram_trains_as_usual():
    tokenizer = VanillaTransformerTokenizer("word").train_new_from_iterator(["猫"], 10)
    embeddings = torch.ones(len(tokenizer), 2, requires_grad=True)
    spelling = Spelling(tokenizer.backend_tokenizer, embeddings)
    embeddings.sum().backward()
    spelling.take_gradient()
    torch.optim.AdamW([spelling.step], fused=True).step()
    spelling.move_embeddings()
    assert (embeddings == 1).all()


def test_a_tokenizer_needs_no_decoder():
    backend = learn("bpe").backend_tokenizer
    backend.decoder = None
    assert " Häuser" in token_texts(backend).values()


def test_rows_that_a_hook_freezes_stay_frozen(corpus, tmp_path, caplog):
    class HalfFrozen(VanillaTransformerForConditionalGeneration):
        def __init__(self, config):
            super().__init__(config)
            learns = torch.arange(config.vocab_size)[:, None] % 2
            self.lm_head.weight.data *= learns
            self.lm_head.weight.register_hook(lambda gradient: gradient * learns)

    run = quick_train(corpus, tmp_path / "a", preset="small", model_class=HalfFrozen, steps=2)
    assert not run.translator.model.lm_head.weight[::2].any()
    assert run.record["settings"]["spelling_rate"] == 0 and "has a hook" in caplog.text

    size = run.record["settings"]["vocab_size"]
    assert f"of {size}." in caplog.text
    baseline = quick_train(corpus, tmp_path / "b", preset="small", steps=1, spelling_rate=0, vocab_size=size)
    assert baseline.translator.tokenizer.get_vocab() == run.translator.tokenizer.get_vocab()


def test_a_trainers_optimizer_refuses_spelling_and_takes_a_bias_rate():
    model, _ = small_model()
    with pytest.raises(ValueError, match="only in `train`"):
        optimizer_and_schedule(model, 10, spelling_rate=0.5)
    _, schedule = optimizer_and_schedule(model, 10, learning_rate=0.01, bias_rate=3)
    assert schedule.get_last_lr() == pytest.approx([0.01, 0.01, 0.03])


def test_spelling_doubles_the_default_vocabulary():
    sizes = [[default_vocab_size(n, spelling) for n in (10, 29_000, 10**7)] for spelling in (False, True)]
    assert sizes == [[1000, 6000, 16_000], [1000, 12_000, 32_000]]


def test_it_changes_the_updates_but_processes_do_not(corpus, tmp_path):
    flags = "--dropout 0 --adam-epsilon 1e-6 --bias-rate 4 --logit-factor 2 --spelling-rate 0.5"
    assert main(command(corpus, tmp_path / "alone", flags)) == 0
    assert main(command(corpus, tmp_path / "without", f"{flags} --spelling-rate 0")) == 0
    assert not same_bytes(tmp_path / "alone", tmp_path / "without")

    assert launch(command(corpus, tmp_path / "two", flags), tmp_path / "log", 2)[0] == [0, 0]
    torch.testing.assert_close(weights(tmp_path / "two"), weights(tmp_path / "alone"), atol=1e-3, rtol=0)
