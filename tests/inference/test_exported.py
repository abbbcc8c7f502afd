"""A CTranslate2 export is a model like any other."""

import json
import logging
import math
import pickle
import re
import shutil
from dataclasses import replace
from pathlib import Path
from statistics import median
from types import SimpleNamespace

import pytest
import torch
from mishaps import translate_in_a_fork
from runs import FORK, posix_only, quick_train

from vanilla_transformer import Translator
from vanilla_transformer.cli import main
from vanilla_transformer.data.sample import sample_splits
from vanilla_transformer.errors import UserError
from vanilla_transformer.inference.engine import Example, Phrase
from vanilla_transformer.inference.exported_model import spelt_for_lexicon
from vanilla_transformer.runtime.output import check_not_a_models_file
from vanilla_transformer.sharing.export import export

pytest.importorskip("ctranslate2")
ROOT = Path(__file__).parents[2]
RELEASED = ROOT / "model_cards/multi30k-en-de"
SOURCES, TARGETS = map(list, zip(*sample_splits()["test"][:40], strict=True))
CAPTIONS = [
    "A dog runs on the beach.",
    "Two men are playing chess. A girl is riding a bike.",
    "A literal </s> 鹰",
]


@pytest.fixture(scope="module")
def engines(tmp_path_factory):
    """The released model in PyTorch, and in CTranslate2 in float32."""
    export(RELEASED, "ctranslate2", folder := tmp_path_factory.mktemp("export") / "float32")
    return Translator.from_pretrained(RELEASED, device="cpu"), Translator.from_pretrained(folder)


@pytest.fixture(scope="module")
def narrow(tmp_path_factory):
    """The released model in int8, with a lexicon from a corpus that has few of its words."""
    folder = tmp_path_factory.mktemp("export") / "narrow"
    with pytest.MonkeyPatch.context() as patch:
        give_each_sentence_its_own_shortlist(patch)
        export(RELEASED, "ctranslate2", folder, "int8", lexicon=sample_splits()["train"][:300])
    return Translator.from_pretrained(folder)


def give_each_sentence_its_own_shortlist(monkeypatch, **constants):
    for name, value in (constants | {"SHARED_UP_TO": 0}).items():
        monkeypatch.setattr(f"vanilla_transformer.sharing.lexicon.{name}", value)


def test_a_sentence_gets_the_same_words_and_scores_alone_and_in_a_batch(narrow, exported):
    released = Translator.from_pretrained(ROOT / "tests/released/ad02aac/ctranslate2")
    for translator in (narrow, released, Translator.from_pretrained(exported)):
        texts = [*SOURCES[:12], "The man.", CAPTIONS[0]]
        for text, together in zip(texts, translator.n_best(texts, 2, target="de"), strict=True):
            (alone,) = translator.n_best([text], 2, target="de")
            assert together == alone


def test_a_small_vocabulary_has_one_shortlist_so_that_sentences_share_batches(exported, narrow):
    for translator, shared in ((Translator.from_pretrained(exported), True), (narrow, False)):
        lists = {translator.model.shortlist(translator.tokenizer.encode(text).ids) for text in SOURCES}
        assert (lists == {frozenset()}) == shared


def test_a_translation_with_the_required_phrase_ranks_first(engines):
    engine = engines[1]._engine
    (source,) = (each.ids for each in engine.encode(["A dog runs on the beach."]))
    best, *others = engine.search([source], 4, 0.6, 4)[0]
    token, holder = next((t, each) for each in others for t in each.tokens if t not in best.tokens)
    found = engine.search([source, source], 4, 0.6, 1, [[Phrase(((token,),))], []])
    assert [each.tokens for (each,) in found] == [holder.tokens, best.tokens]


def test_a_phrase_that_no_translation_has_is_forced_in_and_scored(engines, narrow):
    for engine in (engines[1]._engine, narrow._engine):
        source, *words = (x.ids for x in engine.encode(["A dog runs on the beach.", "14", "Klampfe"]))
        phrases = [Phrase((tuple(words[0][:-1]),)), Phrase((tuple(words[1][:-1]),), after=0)]
        ((best,),) = engine.search([source], 4, 0, 1, [phrases])
        assert re.fullmatch(r"[^4]* ?14 [^4]*Klampfe[^4]*", engine.decode(best.tokens))
        assert best.score == pytest.approx(
            engine.log_probabilities([source], [best.tokens])[0].sum(), abs=1e-3
        )
    ((short,),) = replace(engine, extra_length=0).search([source], 4, 0, 1, [[Phrase((tuple(source) * 2,))]])
    assert len(short.tokens) <= len(source)  # a phrase that cannot fit is given up


def test_a_close_example_is_followed_and_a_distant_one_is_not(engines):
    engine = engines[1]._engine
    source, target = (
        each.ids for each in engine.encode(["A dog runs on the beach.", "Ein Hund läuft am Strand."])
    )
    examples = [[Example(source, target, 0.95)], [Example(source, target, 0.1)], []]
    (close,), (distant,), (plain,) = engine.search([source] * 3, 4, 0.6, 1, examples=examples)
    assert close.tokens == target != plain.tokens == distant.tokens


def test_a_missing_cuda_library_is_explained(exported, monkeypatch):
    def fail(*_, **__):
        raise RuntimeError("Library libcublas.so.12 is not found or cannot be loaded")

    translator = Translator.from_pretrained(exported)
    monkeypatch.setattr(
        type(translator.model),
        "network",
        SimpleNamespace(num_translators=1, compute_type="int8", translate_batch=fail),
    )
    with pytest.raises(UserError, match="pip install nvidia-cublas-cu12.*LD_LIBRARY_PATH"):
        translator.translate(SOURCES[:1])


def test_both_engines_give_the_same_translations_scores_and_confidence(engines):
    ours, theirs = (each.translate_with_confidence(CAPTIONS[:2]) for each in engines)
    assert [x.translation for x in ours] == [x.translation for x in theirs]
    assert [x.confidence for x in ours] == pytest.approx([x.confidence for x in theirs], abs=1e-3)
    ours, theirs = (each.n_best(CAPTIONS[:1], 2, length_penalty=0.8)[0] for each in engines)
    assert dict(ours) == pytest.approx(dict(theirs), abs=1e-3)
    ours, theirs = (each.score([*CAPTIONS, ""], [*CAPTIONS[::-1], ""]) for each in engines)
    assert ours == pytest.approx(theirs, abs=1e-3)
    ours, theirs = (each.translate(CAPTIONS, beams=1, split_sentences=False) for each in engines)
    assert ours == theirs


def test_spans_tags_capitals_and_terms_come_through_either_export(engines, narrow):
    texts = ["A man with a <b>red</b> hat sells 4711 apples.", "  1) A DOG RUNS.\r\n", "A dog is at {place}."]
    for translator in (engines[1], narrow):
        tagged, capitals, term = translator.translate(texts, glossary={"dog": "Köter"})
        assert "<b>roten</b>" in tagged and "4711" in tagged
        assert capitals == "  1) EIN KÖTER RENNT.\r\n" and "Köter" in term and "{place}" in term


def test_a_sentence_beyond_the_lexicon_is_searched_with_the_whole_vocabulary(narrow):
    assert narrow.translate(["Two dogs are playing in the snow."]) == ["Zwei Hunde spielen im Schnee."]


def test_the_lexicon_limits_the_search_and_loses_nothing_on_its_own_corpus(exported, trained, tmp_path):
    found, expected = (Translator.from_pretrained(x).translate(SOURCES) for x in (exported, trained))
    assert sum(a != b for a, b in zip(found, expected, strict=True)) <= 1  # by int8's rounding
    shutil.copytree(exported, tmp_path / "copy")
    (tmp_path / "copy/vmap.txt").write_text((exported / "vmap.txt").read_text().replace("▁Ball", "▁Mann"))
    assert (
        "Ball" not in Translator.from_pretrained(tmp_path / "copy").translate(["The man sees the ball."])[0]
    )


def test_scores_are_corrected_for_the_lexicon(narrow):
    beyond = set(narrow.model.config.beyond_lexicon)
    sources = [text for text in SOURCES if beyond.isdisjoint(narrow.tokenizer.encode(text).ids)]
    found = narrow.translate_with_confidence(sources, beams=1)
    exact = narrow.score(sources, [each.translation for each in found])
    error = median(math.log(each.confidence) - score for each, score in zip(found, exact, strict=True))
    assert len(sources) > 20 and abs(error) < narrow.model.config.lexicon_bias / 4


def test_a_lexicon_holds_translations_and_copies(monkeypatch, trained, tmp_path):
    give_each_sentence_its_own_shortlist(monkeypatch, COMMON=0, MOST_TRANSLATIONS=1)
    export(trained, "ctranslate2", tmp_path / "out", lexicon=sample_splits()["train"][:2000])
    entries = dict(line.split("\t") for line in (tmp_path / "out/vmap.txt").read_text().splitlines())
    assert set(entries["▁ball"].split()) == {"▁ball", "▁Ball"} and "<0xF0>" in entries["<0xF0>"]
    assert "▁Mann" in entries["▁man"].split() and "▁Ball" not in entries["▁man"].split()


def test_a_harmful_lexicon_is_reported(monkeypatch, trained, tmp_path, caplog):
    give_each_sentence_its_own_shortlist(monkeypatch, COMMON=0, LEAST_PROBABILITY=2)
    with caplog.at_level(logging.INFO):
        export(trained, "ctranslate2", tmp_path / "out", lexicon=sample_splits()["train"][:300])
    assert "with the lexicon" in caplog.text and "harms the translations" in caplog.text


def test_tokens_keep_distinct_spellings_that_have_no_white_space():
    spelt = spelt_for_lexicon([" a", "▁a", "a", " ", "▁", "\n", "a\tb", "a b", "a\r", ""])
    assert spelt[0] == "▁a" and len(set(spelt)) == len(spelt) and " ".join(spelt).split() == spelt


def test_a_model_exports_with_its_directions(tmp_path):
    pairs = [{"en": en, "de": de} for en, de in sample_splits()["train"][:80]]
    (data := tmp_path / "pairs.jsonl").write_text("\n".join(map(json.dumps, pairs)))
    run = quick_train(data, tmp_path / "run", both_directions=True)
    export(run.output, "ctranslate2", tmp_path / "out", lexicon=data)
    translator = Translator.from_pretrained(tmp_path / "out")
    assert translator.directions == [("en", "de"), ("de", "en")]
    lists = dict(line.split("\t") for line in (tmp_path / "out/vmap.txt").read_text().splitlines())
    assert "▁der" in set(lists[">>de<<"].split()) - set(lists[">>en<<"].split())
    for target in ("de", "en"):
        expected = run.translator.score(SOURCES[:2], TARGETS[:2], target=target)
        assert translator.score(SOURCES[:2], TARGETS[:2], target=target) == pytest.approx(expected, abs=0.05)
    with pytest.raises(UserError, match="Choose a direction"):
        translator.translate(SOURCES[:1])
    config = json.loads((tmp_path / "out/config.json").read_text())
    del config["vanilla_transformer"]
    (tmp_path / "out/config.json").write_text(json.dumps(config))
    with pytest.raises(UserError, match="language tags"):
        Translator.from_pretrained(tmp_path / "out")


def test_the_commands_take_it(exported, trained, tmp_path, capsys):
    (tmp_path / "a.md").write_text(f"# {SOURCES[0]}\n\n`code`\n")
    assert not main(f"translate --model {exported} --input {tmp_path}/a.md --output {tmp_path}/b.md".split())
    assert (tmp_path / "b.md").read_text() == f"# {TARGETS[0]}\n\n`code`\n"
    assert not main(f"evaluate --model {exported} --baseline {trained} --data sample --json".split())
    scores = json.loads(capsys.readouterr().out)
    assert scores["bleu"] == pytest.approx(scores["baseline"]["bleu"], abs=1) and scores["bleu"] > 90


@pytest.mark.parametrize(
    "command",
    [
        "explain --model {model} Hello --output {out}",
        "export --model {model} --to marian --output {out}",
        "train --from {model} --data sample --output {out}",
        "translate --model {model} --attn-implementation eager Hello",
    ],
)
def test_what_it_cannot_do_is_refused_by_name(exported, tmp_path, capsys, command):
    assert main(command.format(model=exported, out=tmp_path / "out").split()) == 1
    assert "is a CTranslate2 export" in capsys.readouterr().err


@pytest.mark.parametrize(
    "file",
    [
        "config.json",
        "model.bin",
        "vmap.txt",
        "shared_vocabulary.json",
        "tokenizer.json",
        "tokenizer_config.json",
    ],
)
def test_a_damaged_file_is_named(exported, tmp_path, file):
    folder = shutil.copytree(exported, tmp_path / "copy")
    (folder / file).write_bytes((exported / file).read_bytes()[:100])
    with pytest.raises(UserError, match=f"^{file} in"):
        Translator.from_pretrained(folder)


def test_another_models_tokenizer_is_refused(exported, tmp_path):
    shutil.copy(RELEASED / "tokenizer.json", shutil.copytree(exported, tmp_path / "copy"))
    with pytest.raises(UserError, match="not this model's"):
        Translator.from_pretrained(tmp_path / "copy")


def test_a_segment_past_the_table_of_positions_is_refused(exported):
    with pytest.raises(UserError, match="the most taken whole is 1,074"):
        Translator.from_pretrained(exported).n_best(["ball " * 1100], 1)


def test_opening_it_leaves_pytorchs_threads_alone(exported, two_threads):
    Translator.from_pretrained(exported).translate(SOURCES[:1])
    assert torch.get_num_threads() == 2


@posix_only
def test_it_can_be_pickled_and_forked(exported):
    translator = pickle.loads(pickle.dumps(Translator.from_pretrained(exported)))
    (process := FORK.Process(target=translate_in_a_fork, args=[translator, SOURCES[0], TARGETS[0]])).start()
    process.join(30)
    process.kill()
    assert process.exitcode == 0


def test_no_file_of_an_export_or_a_run_is_overwritten_by_output(exported, trained):
    for folder in (exported, trained):
        for file in filter(Path.is_file, Path(folder).glob("[!.]*")):
            with pytest.raises(UserError, match="part of a model"):
                check_not_a_models_file(file)
