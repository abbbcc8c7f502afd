"""Ensembles, and perplexity."""

import json
import math
from pathlib import Path

import pytest
import torch
from runs import launch, write_corpus

from vanilla_transformer import Translator
from vanilla_transformer.cli import main
from vanilla_transformer.data.sample import sample_splits
from vanilla_transformer.errors import UserError
from vanilla_transformer.inference.engine import length_penalty
from vanilla_transformer.inference.evaluation import evaluate_models

PAIRS = sample_splits()["test"][:6]
SOURCES, TARGETS = ([pair[side] for pair in PAIRS] for side in (0, 1))
CARDS = Path(__file__).parents[2] / "model_cards"


@pytest.fixture(scope="module")
def noisy(trained, tmp_path_factory):
    folder, translator = tmp_path_factory.mktemp("noisy"), Translator.from_pretrained(trained)
    torch.manual_seed(0)
    for weight in translator.model.parameters():
        weight.data += 0.05 * torch.randn_like(weight)
    translator.model.save_pretrained(folder)
    translator.tokenizer.save_pretrained(folder)
    return folder


@torch.no_grad()
def log_probabilities(folders, source, target):
    """Of the mean probability of each token, by the models' own `forward`."""
    each = []
    for translator in map(Translator.from_pretrained, folders):
        batch = translator.tokenizer(source, text_target=target, return_tensors="pt")
        each.append(translator.model(**batch).logits[0].softmax(-1).gather(1, batch.labels.T))
    return torch.stack(each).mean(0).log()


@pytest.mark.parametrize("path", ["fast", "eager", "changed"])
def test_the_search_and_scoring_use_the_mean_probability(trained, noisy, path):
    options = {"attn_implementation": "eager"} if path == "eager" else {}
    ensemble = Translator.from_pretrained([trained, noisy], **options)
    if path == "changed":
        ensemble._others[0].lm_head.register_forward_hook(lambda *_: None)
    best = [each for (each,) in ensemble.n_best(SOURCES[:2], 1, length_penalty=1.0)]
    scores = ensemble.score(SOURCES[:2], [each.text for each in best])
    for source, found, score in zip(SOURCES, best, scores, strict=False):
        wanted = log_probabilities([trained, noisy], source, found.text)
        assert found.score * length_penalty(len(wanted), 1.0) == pytest.approx(wanted.sum().item(), abs=1e-3)
        assert score == pytest.approx(wanted.mean().item(), abs=1e-4)
        assert abs(score - log_probabilities([trained], source, found.text).mean()) > 0.01


def test_spans_glossaries_and_memories_work_as_ever(trained, noisy):
    ensemble = Translator.from_pretrained([trained, noisy])
    assert ensemble.translate(["The man sees the <b>ball</b>."]) == ["Der Mann sieht den <b>Ball</b>."]
    assert "Kugel" in ensemble.translate(["The man sees the ball."], glossary={"ball": "Kugel"})[0]
    memory = [("The man sees the dog.", "Der Mann sieht den Hund.")]
    assert ensemble.translate(["The man sees the ball."], memory=memory) == ["Der Mann sieht den Ball."]


def test_models_that_do_not_fit_are_refused_by_name(trained, exported):
    for other, cause in [
        (CARDS / "multi30k-en-de", "multi30k-en-de cannot be combined: they have different vocabularies"),
        (CARDS / "everyday-en-de", "everyday-en-de cannot be combined: they have different directions"),
        (exported, "exported is a CTranslate2 export"),
    ]:
        with pytest.raises(UserError, match=cause):
            Translator.from_pretrained([trained, other])
    with pytest.raises(UserError, match="list is empty"):
        Translator.from_pretrained([])


def perplexity(folders):
    return math.exp(-torch.cat([log_probabilities(folders, *pair) for pair in PAIRS]).mean())


def test_perplexity_is_for_each_token_and_is_compared_only_for_the_same_tokens(trained, noisy, exported):
    ours, theirs, other = map(Translator.from_pretrained, (trained, noisy, CARDS / "multi30k-en-de"))
    wanted = [perplexity([trained]), perplexity([noisy])]
    scores = evaluate_models([ours, theirs], PAIRS, baselines=[theirs])
    assert [run["perplexity"] for run in scores["runs"]] == pytest.approx(wanted, rel=1e-4)
    assert scores["perplexity"] == pytest.approx(sum(wanted) / 2, rel=1e-4) and scores["perplexity_sd"] > 0
    assert scores["baseline"]["perplexity"] == pytest.approx(wanted[1], rel=1e-4)
    scores = ours.evaluate(PAIRS, baseline=other)
    assert "perplexity" in scores and "perplexity" not in scores["baseline"]
    assert Translator.from_pretrained(exported).evaluate(PAIRS)["perplexity"] == pytest.approx(
        wanted[0], 0.05
    )


def test_a_reference_that_is_too_long_costs_only_the_perplexity(trained):
    scores = Translator.from_pretrained(trained).evaluate([*PAIRS, (SOURCES[0], "Mann " * 5000)])
    assert "bleu" in scores and "perplexity" not in scores


def test_two_processes_score_an_ensemble_as_one_does(trained, noisy, tmp_path, capsys):
    corpus = write_corpus(tmp_path / "corpus")
    argv = ["evaluate", f"--model={trained}", f"--ensemble={noisy}", f"--data={corpus}", "--json"]
    codes, printed = launch(argv, tmp_path / "log", 2)
    assert codes == [0, 0] and main(argv) == 0
    alone, shared = (json.loads(x.splitlines()[-1]) for x in (capsys.readouterr().out, printed))
    assert shared == alone | {"perplexity": pytest.approx(alone["perplexity"], rel=1e-5)}
    assert main([*argv, f"--model={noisy}"]) == 1 and "goes with one --model" in capsys.readouterr().err
