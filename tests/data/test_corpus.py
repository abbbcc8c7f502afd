import multiprocessing
import os
import signal
from concurrent.futures import ProcessPoolExecutor

import datasets
import pytest

from vanilla_transformer.data import sources
from vanilla_transformer.data.cache import BATCH, cached
from vanilla_transformer.data.corpus import load_corpus
from vanilla_transformer.errors import UserError

forks = pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")


@pytest.fixture(autouse=True)
def empty_folder_and_cache(tmp_path, monkeypatch):
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / ".cache")
    monkeypatch.chdir(tmp_path)


def write(files):
    for name, text in files.items():
        os.makedirs(os.path.dirname(name) or ".", exist_ok=True)
        with open(name, "w", encoding="utf-8") as file:
            file.write(text)


def table(rows, name="c.tsv"):
    write({name: "".join(f"{a}\t{b}\n" for a, b in rows)})
    return load_corpus(name, "en", "de")


def pairs(dataset):
    return list(zip(dataset[:]["source"], dataset[:]["target"], strict=True))


def numbered(count):
    return [(f"Sentence {n}", f"Satz {n}") for n in range(count)]


@pytest.mark.parametrize(
    "data, files",
    [
        ("c", {"c.en": "a", "c.de": "A", "c.fr": "x"}),
        ("d/c.de-en", {"d/c.de-en.en": "a", "d/c.de-en.de": "A"}),
        ("c", {"c.eng.txt": "a", "c.DE.txt": "A"}),
        ("d", {"d/train_en.txt": "a", "d/train_de.txt": "A"}),
        ("d", {"d/pairs.en": "a", "d/pairs.de": "A", "d/cmn.txt": "b\t乙"}),
        ("d", {"d/deu.txt": "a\tA", "d/cmn.txt": "b\t乙"}),
        ("d", {"d/phrases.csv": "a,A", "d/README.txt": "About"}),
        ("d", {"d/data/train-0-of-2.csv": "en,de\na,A", "d/data/train-1-of-2.csv": "en,de", "d/d.py": "1/0"}),
    ],
)
def test_a_prefix_or_a_folder_with_one_fitting_corpus_is_training_data(data, files):
    write(files)
    corpus = load_corpus(data, "en", "de")
    assert {name: pairs(split) for name, split in corpus.splits.items()} == {"train": [("a", "A")]}
    assert (corpus.name, corpus.hub_id) == (data, None)


def test_a_folder_gives_its_splits_untouched_with_empty_pairs_kept():
    write({"d/train.en": " a  b\n\n", "d/train.de": "A\nB\n", "d/dev.tsv": "v\tV", "d/test.csv": "t,T\nu,"})
    corpus = load_corpus("d", "en", "de")
    assert list(map(pairs, corpus.training_splits())) == [[(" a  b", "A"), ("", "B")], [("v", "V")]]
    name, test = corpus.evaluation_split(None)
    assert (name, pairs(test)) == ("test", [("t", "T"), ("u", "")])
    for alias in ["val", "dev", "valid", "validation"]:
        assert corpus.evaluation_split(alias) == ("validation", corpus.splits["validation"])


@pytest.mark.parametrize(
    "data, files, message",
    [
        ("typo", {}, "typo is not a file, a folder or the prefix"),
        ("d/typo.tsv", {}, "not `sample` or a Hub id"),
        ("c", {"c.en": "a", "c.fr": "b"}, "Expected c.en and c.de, but found c.en, c.fr"),
        ("c.en", {"c.en": "a", "c.de": "A"}, "common prefix"),
        ("c.xlsx", {"c.xlsx": "x"}, "not in a known format"),
        ("d", {"d/train.tsv": "a\tA", "d/val.en": "b"}, "val.en has no partner"),
        ("d", {"d/train.tsv": "a\tA", "d/train.csv": "b,B"}, "several train sets: train.csv, train.tsv"),
        ("d", {"d/fra.txt": "a\tb", "d/cmn.txt": "b\t乙"}, "exactly one en-de corpus. Found: cmn.txt, fra"),
        ("c.csv", {"c.csv": "en,de\n"}, "holds no sentence pairs"),
        ("c.jsonl", {"c.jsonl": '{"en": "\\ud83d", "de": "A"}'}, "half a character"),
    ],
)
def test_wrong_data_gets_a_message_with_the_cause(data, files, message):
    write(files)
    with pytest.raises(UserError, match=message):
        load_corpus(data, "en", "de")


def test_the_languages_must_be_named():
    with pytest.raises(UserError, match="--source and --target"):
        load_corpus("c.tsv", "en")


def test_a_missing_split_is_named_with_those_that_exist():
    write({"d/test.en": "a", "d/test.de": "A"})
    corpus = load_corpus("d", "en", "de")
    with pytest.raises(UserError, match="no train split. It has: test"):
        corpus.training_splits()
    with pytest.raises(UserError, match="no dev split. It has: test"):
        corpus.evaluation_split("dev")


@pytest.mark.parametrize("name, split", [("newstest2014.tsv", "test"), ("dev.tsv", "validation")])
def test_a_lone_file_named_for_evaluation_is_scored_whole(name, split):
    found, dataset = table(numbered(50), name).evaluation_split(None)
    assert (found, pairs(dataset)) == (split, numbered(50))


def test_the_hold_out_shares_no_source_with_training_and_loses_no_pair():
    rows = numbered(400) + [(f" sentence  {n}", "Noch einer") for n in range(300)]
    rows += [(f"Sentence {n}", " ") for n in range(100)] + [("", "Leer")] + [("Thanks", "Danke")] * 100
    corpus = table(rows)
    train, validation = map(pairs, corpus.training_splits())
    assert sorted(train + validation) == sorted(rows)
    assert 40 <= len(validation) <= 41
    assert all(a.strip() and b.strip() for a, b in validation)
    assert not {tuple(a.lower().split()) for a, _ in train} & {
        tuple(a.lower().split()) for a, _ in validation
    }
    name, scored = corpus.evaluation_split(None)
    assert (name, pairs(scored)) == ("validation", validation)


def test_the_hold_out_is_capped_and_does_not_depend_on_the_order_of_the_pairs():
    rows = numbered(21_000)
    first, second = (pairs(table(order).training_splits()[1]) for order in (rows, rows[::-1]))
    assert len(first) == 1_000
    assert first == second[::-1]


def test_a_hold_out_needs_two_different_sentences():
    assert list(map(len, table(numbered(2)).training_splits())) == [1, 1]
    with pytest.raises(UserError, match="too few different sentences"):
        table([("a", "A"), ("a", "B"), ("b", "")]).training_splits()


def test_the_fingerprint_follows_the_training_text_and_nothing_else():
    fingerprint = table([("ab", "C")]).fingerprint
    write({"d/train.en": "ab\r\n", "d/train.de": "C", "d/test.tsv": "t\tT"})
    assert load_corpus("d", "en", "de").fingerprint == fingerprint
    write({"d/val.tsv": "v\tV"})
    assert load_corpus("d", "en", "de").fingerprint != fingerprint
    assert table([("a", "bC")]).fingerprint != fingerprint


def test_a_file_is_parsed_again_only_when_it_has_changed(monkeypatch):
    table([("a", "A")])
    assert pairs(table([("b", "B")]).splits["train"]) == [("b", "B")]
    monkeypatch.delattr(sources, "read_files")
    assert pairs(table([("b", "B")]).splits["train"]) == [("b", "B")]


def load_in_another_process(_):
    return [(len(split), split._fingerprint) for split in load_corpus("c.tsv", "en", "de").training_splits()]


@forks
def test_processes_that_load_at_once_agree():
    write({"c.tsv": "".join(f"{a}\t{b}\n" for a, b in numbered(20_000))})
    with ProcessPoolExecutor(3, multiprocessing.get_context("fork")) as pool:
        results = list(pool.map(load_in_another_process, range(3)))
    assert results == [load_in_another_process(None)] * 3
    assert [size for size, _ in results[0]] == [19_000, 1_000]


@forks
def test_a_reader_that_is_killed_leaves_no_half_corpus():
    def read_and_die(_):
        yield from numbered(BATCH + 1)
        os.kill(os.getpid(), signal.SIGKILL)

    process = multiprocessing.get_context("fork").Process(target=cached, args=("key", read_and_die, "c"))
    process.start()
    process.join()
    assert process.exitcode == -signal.SIGKILL
    assert pairs(cached("key", lambda _: numbered(3), "c")[0]) == numbered(3)


@pytest.fixture
def hub(monkeypatch):
    """Serves a local dataset repository with two configs, through the real `load_dataset`."""
    card = "".join(
        f"- config_name: {name}\n  data_files:\n  - split: train\n    path: {name}.jsonl\n"
        f"  - split: dev\n    path: {name}.jsonl\n"
        for name in ["flat", "de-en"]
    )
    nested = '{"id": "0", "translation": {"de": "A", "en": "a"}}'
    write({"repo/README.md": f"---\nconfigs:\n{card}---\n", "repo/de-en.jsonl": nested})
    write({"repo/flat.jsonl": '{"de": "A", "en": "a"}'})
    monkeypatch.setattr(sources, "load_dataset", lambda _, name: datasets.load_dataset("./repo", name))


@pytest.mark.parametrize("config", ["flat", "de-en"])
def test_a_hub_dataset_has_flat_or_translation_columns(hub, config):
    corpus = load_corpus("owner/name", "en", "de", config=config)
    assert corpus.hub_id == "owner/name"
    assert list(map(pairs, corpus.training_splits())) == [[("a", "A")]] * 2
    with pytest.raises(UserError, match="hold en and fr. Found: .*de'"):
        load_corpus("owner/name", "en", "fr", config=config)


@pytest.mark.parametrize("config", [None, "typo"])
def test_a_missing_or_wrong_config_is_answered_with_the_choices(hub, config):
    with pytest.raises(UserError, match="--data-config.*'flat', 'de-en'"):
        load_corpus("owner/name", "en", "de", config=config)


def test_an_unreachable_hub_is_one_message():
    with pytest.raises(UserError, match="owner/name is not a file.*from the Hub failed.*(?i:offline)"):
        load_corpus("owner/name", "en", "de")
