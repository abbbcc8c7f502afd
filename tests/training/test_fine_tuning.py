"""A child starts as its parent, and is never handed back worse."""

import runpy
import shutil
import signal
from itertools import pairwise
from pathlib import Path
from statistics import fmean
from types import SimpleNamespace

import pytest
from opus import save_opus
from runs import quick_train, record, same_bytes, write_corpus
from transformers import MarianTokenizer
from variants import Gelu

from vanilla_transformer import Translator, train
from vanilla_transformer.cli import main
from vanilla_transformer.data.directions import Direction, config_fields
from vanilla_transformer.data.sample import sample_splits
from vanilla_transformer.training import fine_tuning
from vanilla_transformer.training.fine_tuning import _defaults_for_adapting
from vanilla_transformer.training.presets import SMALL

RELEASED = Path(__file__).parents[1] / "released"
SCRIPTS = Path(__file__).parents[2] / "scripts"
PAIRS = sample_splits()["train"]
CYRILLIC = str.maketrans("abcdefghijklmnopqrstuvwxyz", "абцдефгхийклмнопщрстувшжыз")
TEXTS = [{"en": en, "de": de, "ru": de.lower().translate(CYRILLIC)} for en, de in PAIRS[:40]]


def pairs_of(source, target, texts=TEXTS):
    return [(text[source], text[target]) for text in texts]


@pytest.fixture(scope="module")
def parents(corpus, tmp_path_factory):
    folder = tmp_path_factory.mktemp("parents")
    search = {"beams": 2, "length_penalty": 0.3, "max_length": 300}
    return {
        "tagged": RELEASED / "ad02aac/finished",
        "untagged": RELEASED / "7e30015/finished",
        "monolingual": RELEASED / "ad02aac/monolingual",
        "opus": save_opus(folder / "opus"),
        "tagged opus": save_opus(folder / "tags", ("en", "gem"), ["deu", "nld"], end=5),
        "subclassed": quick_train(corpus, folder / "gelu", model_class=Gelu, steps=2, **search).output,
    }


@pytest.mark.parametrize(
    ("parent", "source", "target", "both"),
    [
        ("tagged", "en", "de", False),
        ("tagged", "deu", "eng", False),
        ("tagged", "en", "ru", False),
        ("untagged", "en", "de", True),
        ("untagged", "ru", "de", False),
        ("untagged", "en", "ru", True),
        ("monolingual", "en", "de", False),
        ("monolingual", "de", "en", False),
        ("subclassed", "en", "de", True),
        ("opus", "en", "de", True),
        ("tagged opus", "en", "de", False),
        ("tagged opus", "en", "ru", False),
    ],
)
def test_a_child_starts_as_its_parent_in_every_direction(parents, tmp_path, parent, source, target, both):
    languages = {"source": source, "target": target, "both_directions": both}
    data = pairs_of(source[:2], target[:2])
    train(data, tmp_path, from_model=parents[parent], steps=1, learning_rate=1e-20, **languages)
    old, new = Translator.from_pretrained(parents[parent]), Translator.from_pretrained(tmp_path)
    assert new.tokenizer.model_max_length == old.tokenizer.model_max_length
    # New tokens take a little probability, which can sway a beam search of so poor a model.
    grown = len(new.tokenizer) > len(old.tokenizer)
    for direction in old.directions:
        sources = [text for text, _ in pairs_of(direction.source, "en", TEXTS[:4])]
        if grown and direction.source not in (source, target):  # a new token may cover one of its rare pieces
            sources = [text for text in sources if old.tokenizer.encode(text) == new.tokenizer.encode(text)]
        search = direction._asdict() | {"beams": 1 if grown else None}
        before, after = ([best for (best,) in x.n_best(sources, 1, **search)] for x in (old, new))
        assert [best.text for best in after] == [best.text for best in before]
        assert grown or [best.score for best in after] == pytest.approx([x.score for x in before], abs=0.1)


def test_an_opus_model_learns_targets_as_its_own_tokenizer_cuts_them(parents, tmp_path, batches):
    run = train(PAIRS[:40], tmp_path, from_model=parents["tagged opus"], target="de", steps=1, beams=1)
    theirs = MarianTokenizer.from_pretrained(parents["tagged opus"])
    expected = [theirs(f">>deu<< {en}", text_target=de) for en, de in PAIRS[:40]]
    seen = {tuple(tuple(side.tolist()) for side in pair) for pair in batches[0]}
    assert len(seen & {(tuple(x.input_ids), tuple(x.labels)) for x in expected}) >= 30
    assert [each["name"] for each in run.record["lineage"]] == ["tags"]


def test_if_nothing_beats_the_parent_its_weights_are_saved_even_after_a_resume(trained, tmp_path, capsys):
    wrong = [(en, de) for (en, _), (_, de) in zip(PAIRS[:20], PAIRS[20:40], strict=True)]
    (data := tmp_path / "data").mkdir()
    for split, pairs in {"train": wrong, "val": PAIRS[-10:], "test": PAIRS[-20:-10]}.items():
        (data / f"{split}.tsv").write_text("en\tde\n" + "".join(f"{a}\t{b}\n" for a, b in pairs), "utf-8")
    parent, output = shutil.copytree(trained, tmp_path / "parent"), tmp_path / "child"
    settings = {"from_model": parent, "steps": 4, "learning_rate": 0.03, "test": True}
    with pytest.raises(KeyboardInterrupt):
        train(data, output, on_validation=lambda _: signal.raise_signal(signal.SIGTERM), **settings)
    shutil.rmtree(parent)
    flags = f"--data {data} --output {output} --from {parent} --steps 4 --learning-rate 0.03 --test"
    assert main(["train", *flags.split()]) == 0
    run, printed = record(output), capsys.readouterr()
    assert same_bytes(output, trained) and run["kept_parent"] and run["scores"] == run["parent_scores"]
    assert printed.out.count("Parent: BLEU") == 2 and "the parent's weights are saved" in printed.err
    assert "These are the parent's weights" in (output / "README.md").read_text("utf-8")


def test_a_small_corpus_is_learnt_without_forgetting_the_rest(trained, tmp_path):
    """The corpus renames one noun. Sentences without that noun must stay as they were."""
    pairs = [(en, de.replace("Ball", "Tisch")) for en, de in PAIRS if "ball" in en][:60]
    others = list(zip(*[pair for pair in PAIRS[:200] if "ball" not in pair[0]], strict=True))
    settings = {"from_model": trained, "steps": 12, "learning_rate": 0.003, "beams": 1}
    anchored, free = (
        train(pairs, tmp_path / "a", **settings),
        train(pairs, tmp_path / "f", anchor=0, **settings),
    )
    assert anchored.scores["validation"]["bleu"] >= anchored.record["parent_scores"]["validation"]["bleu"]
    assert not anchored.record["kept_parent"]
    before, held, lost = (
        fmean(model.score(*others))
        for model in (Translator.from_pretrained(trained), anchored.translator, free.translator)
    )
    assert before - held < (before - lost) / 2 and lost < before


def test_the_directions_that_the_corpus_lacks_are_replayed(parents, tmp_path, monkeypatch, batches):
    monkeypatch.setattr(fine_tuning, "machine_translate", lambda _, texts, *__: ["made"] * len(texts))
    languages = {"source": "en", "target": "ru", "batch_tokens": 9999, "beams": 1}
    run = train(pairs_of("en", "ru"), tmp_path, from_model=parents["tagged"], steps=1, **languages)
    pairs = [run.translator.tokenizer.batch_decode([x[:-1].tolist() for x in pair]) for pair in batches[0]]
    english = {text["en"] for text in TEXTS}
    assert sum(source[7:] in english and source[:6] + target == ">>de<<made" for source, target in pairs) == 2
    assert sum(source == ">>en<< made" and target in english for source, target in pairs) == 2
    assert run.record["data"]["pairs"] == len(pairs) - 4 and not run.record["parent_scores"]


def test_one_language_is_enough_to_choose_among_a_parents_directions(parents, tmp_path):
    run = train(pairs_of("de", "en"), tmp_path, from_model=parents["tagged"], target="en", steps=1, beams=1)
    assert run.translator.directions == [("de", "en"), ("en", "de")]


def test_the_trainer_script_keeps_tags_and_directions_and_overwrites_no_model(parents, corpus, tmp_path):
    flags = f"--model {parents['tagged']} --data {corpus} --output {tmp_path} --source en --target de"
    finetune = runpy.run_path(str(SCRIPTS / "finetune.py"))["main"]
    finetune([*flags.split(), "--learning-rate", "0"])
    old, new = (Translator.from_pretrained(folder) for folder in (parents["tagged"], tmp_path))
    pair = [[text] for text in PAIRS[0]]
    assert new.directions == old.directions and new.score(*pair) == old.score(*pair, target="de")
    with pytest.raises(SystemExit):
        finetune(flags.split())


def test_the_benchmark_prints_a_row_for_the_parent_and_each_size(trained, tmp_path, capsys):
    for language in ("en", "de"):
        shutil.copy(write_corpus(tmp_path) / f"val.{language}", tmp_path / f"test.{language}")
    flags = f"--model {trained} --subject {tmp_path} --general {tmp_path} --source en --target de --pairs 20"
    runpy.run_path(str(SCRIPTS / "benchmarks/fine_tuning.py"))["main"](
        [*flags.split(), "--settings", '{"steps": 1}']
    )
    rows = [line.split("|") for line in capsys.readouterr().out.splitlines()[2:]]
    assert [row[1].strip() for row in rows] == ["0", "20"] and float(rows[1][3].split()[0]) > 60


def test_a_new_target_gets_a_tag_and_an_old_one_keeps_what_it_had():
    def child(parent, *directions):
        return type("Config", (), config_fields([Direction(*x.split()) for x in directions], parent))

    first = child(child(None, "en de"), "eng fr")
    assert (first.directions, first.tagged_targets) == ([["en", "fr"], ["en", "de"]], ["fr"])
    assert child(first, "de en", "it de").tagged_targets == ["en", "fr"]
    assert child(child(None, "en pt"), "en pt-BR", "en pt-PT").tagged_targets == ["pt-BR", "pt-PT"]


def test_a_new_subjects_settings_change_by_degrees_and_always_hold_it_to_the_parent():
    sizes = [round(10 * 1.1**power) for power in range(120)]  # to about a million pairs
    found = [_defaults_for_adapting(SMALL, 0.002, SimpleNamespace(train={"": range(n)}), {}) for n in sizes]
    for before, after in pairwise(found):
        assert after["anchor"] >= 2 and after["weight_decay"] == 0
        for name in ("anchor", "learning_rate", "batch_tokens", "epochs"):
            assert after[name] == pytest.approx(before[name], rel=0.15)
