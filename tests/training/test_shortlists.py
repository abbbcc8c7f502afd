import numpy as np
import pytest
import torch
from runs import command, launch, metric, record, same_bytes, small_model, weights
from torch.nn import functional as F

from vanilla_transformer.cli import main
from vanilla_transformer.data.batches import collate
from vanilla_transformer.data.corpus import load_corpus
from vanilla_transformer.data.tokens import learn_vocabulary, tokenise
from vanilla_transformer.training.loss import SAMPLED_UNTIL, Loss, Shortlists


@pytest.fixture(scope="module")
def parts():
    texts = load_corpus("sample").splits["train"]
    tokenizer = learn_vocabulary(texts)
    model, settings = small_model(vocab_size=len(tokenizer), shortlist=0.25, dropout=0.0)
    return tokenise(texts, tokenizer), model.double(), settings


def test_each_token_counts_once_on_average_and_the_targets_always(parts):
    corpus, model, _ = parts
    shortlists, pairs, size = Shortlists(*parts), [corpus[0], corpus[1]], model.config.vocab_size
    counted = torch.zeros(4000, size)
    for step, row in enumerate(counted):
        tokens, importance_weights = shortlists.draw(pairs, step, 0)
        row[tokens] = importance_weights
    assert (counted[:, np.concatenate([target for _, target in pairs]).tolist()] == 1).all()
    standard_error = np.sqrt((1 / shortlists.chances - 1) / len(counted))
    assert (abs(counted.mean(dim=0).numpy() - 1) <= 4.5 * standard_error).all()
    assert 0.15 < (counted > 0).float().mean() < 0.3


def test_the_run_ends_with_the_whole_vocabulary(parts):
    shortlists, pairs = Shortlists(*parts), [parts[0][0]]
    assert shortlists.draw(pairs, 1, SAMPLED_UNTIL - 0.01) and not shortlists.draw(pairs, 1, SAMPLED_UNTIL)


def test_the_loss_is_that_of_a_vocabulary_with_each_token_repeated(parts):
    corpus, model, _ = parts
    pairs = [corpus[0], corpus[1]]
    shortlist = Shortlists(*parts).draw(pairs, 1, 0)
    shortlist.importance_weights.round_()
    batch = collate(pairs, model.config.decoder_start_token_id, torch.device("cpu"))
    sampled = Loss(model, 0.0)(batch, shortlist)

    repeated = shortlist.tokens.repeat_interleave(shortlist.importance_weights.long())
    logits = model(batch.source, batch.source_mask, batch.shifted).logits.flatten(0, 1)[batch.real]
    labels = torch.tensor([repeated.tolist().index(label) for label in batch.labels])
    plain = F.cross_entropy(logits[:, repeated], labels, reduction="sum", label_smoothing=0.1)
    assert len(repeated) > 2 * len(shortlist.tokens)
    torch.testing.assert_close(sampled, plain)
    torch.testing.assert_close(*(torch.autograd.grad(loss, model.parameters()) for loss in (sampled, plain)))


def test_it_changes_the_updates_but_processes_and_accumulation_do_not(corpus, tmp_path):
    flags = "--dropout 0 --adam-epsilon 1e-6 --length-groups 2 --shortlist 0.25"
    assert main(command(corpus, tmp_path / "alone", flags)) == 0
    assert main(command(corpus, tmp_path / "whole", f"{flags} --shortlist 0")) == 0
    assert main(command(corpus, tmp_path / "alike", f"{flags} --length-groups 1")) == 0
    assert not any(same_bytes(tmp_path / "alone", tmp_path / other) for other in ("whole", "alike"))

    argv = command(corpus, tmp_path / "shared", f"{flags} --micro-batch-tokens 25")
    assert launch(argv, tmp_path / "log", 2)[0] == [0, 0]
    torch.testing.assert_close(weights(tmp_path / "shared"), weights(tmp_path / "alone"), atol=2e-5, rtol=0)


def test_a_shortlist_works_with_minutes_consistency_and_bf16(corpus, tmp_path):
    flags = "--shortlist 0.25 --consistency 1 --precision bf16"
    assert launch(command(corpus, tmp_path / "run", flags, "--minutes 0.01"), tmp_path / "log")[0] == [0]
    assert (record(tmp_path / "run")["precision"], record(tmp_path / "run")["settings"]["shortlist"]) == (
        "bf16",
        0.25,
    )
    assert np.isfinite(list(metric(tmp_path / "run", "validation_loss").values())).all()
