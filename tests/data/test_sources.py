"""Data in memory, and several corpora as one."""

import json
import random
from pathlib import Path

import datasets
import pytest
from datasets import Dataset, DatasetDict

from vanilla_transformer.data.cache import scan
from vanilla_transformer.data.corpus import Subcorpus, load_corpus
from vanilla_transformer.data.holdout import sentence_hash
from vanilla_transformer.data.report import describe, jsonl
from vanilla_transformer.errors import UserError


@pytest.fixture(autouse=True)
def empty_folder_and_cache(tmp_path, monkeypatch):
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / ".cache")
    monkeypatch.chdir(tmp_path)


def numbered(*bounds):
    return [(f"Sentence {n}", f"Satz {n}") for n in range(*bounds)]


def flat(pairs, names=("en", "de")):
    return Dataset.from_list([dict(zip(names, pair, strict=True)) for pair in pairs])


def tsv(name, pairs):
    Path(name).write_text("".join(f"{a}\t{b}\n" for a, b in pairs), encoding="utf-8")
    return name


def train_of(data):
    return list(scan(load_corpus(data, "en", "de").splits["train"]))


def test_the_same_pairs_are_the_same_corpus_wherever_they_come_from():
    pairs = numbered(60)
    expected = load_corpus(tsv("c.tsv", pairs), "en", "de")
    nested = Dataset.from_list([{"id": 1, "translation": {"de": b, "en": a}} for a, b in pairs])
    in_memory = [pairs, tuple(map(list, pairs)), [pairs], flat(pairs), flat(pairs, ("source", "target"))]
    for data in [Path("c.tsv"), ["c.tsv"], *in_memory, nested, DatasetDict(train=nested)]:
        corpus = load_corpus(data, "en", "de")
        assert corpus.fingerprint == expected.fingerprint
        assert list(scan(corpus.training_splits()[1])) == list(scan(expected.training_splits()[1]))
        assert corpus.parts == [Subcorpus(corpus.name, None, 57, 0)]
        assert corpus.name in ("c.tsv", "list of 60 pairs", "Dataset of 60 rows", "DatasetDict of 60 rows")


def test_fingerprints_and_hold_outs_are_those_of_the_first_release():
    assert load_corpus("sample").fingerprint == "0f50fdbea42bef32"
    corpus = load_corpus([(f"{a} {'ä' * 100}", b) for a, b in numbered(20_001)], "en", "de")
    assert corpus.fingerprint == "6ba7a093b36e9d65"
    assert corpus.training_splits()[1]._fingerprint == "a4d87587691f73b6"


def test_a_dataset_gives_the_rows_that_indexing_it_gives():
    pairs = numbered(300)
    dataset, order = flat(pairs), list(range(0, 300, 7))[::-1]
    assert train_of(dataset.select(order)) == [pairs[i] for i in order]
    assert train_of(dataset.filter(lambda row: row["en"].endswith("7"))) == pairs[7::10]
    shuffled = dataset.shuffle(seed=0)
    assert train_of(shuffled) == [(row["en"], row["de"]) for row in shuffled] != pairs
    for kind in ("numpy", "pandas", "arrow"):
        assert train_of(dataset.with_format(kind)) == pairs
    shouting = dataset.with_transform(lambda rows: rows | {"en": [text.upper() for text in rows["en"]]})
    assert train_of(shouting) == [(a.upper(), b) for a, b in pairs]


def test_two_strings_are_two_corpora_and_a_list_of_two_strings_in_a_list_is_a_pair():
    names = tsv("a.tsv", numbered(40)), tsv("b.tsv", numbered(40, 50))
    assert load_corpus(names, "en", "de").name == "a.tsv + b.tsv"
    assert train_of([names]) == [names]


def test_a_path_is_never_the_sample_or_a_hub_id():
    for path in (Path("sample"), Path("owner/name")):
        with pytest.raises(UserError, match=r"prefix of two files\.$"):
            load_corpus(path, "en", "de")


@pytest.mark.parametrize(
    "data, message",
    [
        (None, "type NoneType"),
        ({"train": [("a", "A")]}, "type dict"),
        ([{"en": "a", "de": "A"}], "list holds an object of type dict"),
        ([], "empty list"),
        ([("a", "A"), ("b", "B", "C")], "Item 2 .* pair of strings"),
        ([("a", "A"), ("b", None)], "Item 2"),
        ([("a", "A"), "no"], "Item 2"),
        (["A dog runs.", "A cat sleeps."], r"Sentences go in a list of \(source, target\) pairs"),
        ([("\ud83d", "A")], "half a character"),
        (flat([("a", "b")], ("en", "fr")), "Found: 'en', 'fr'"),
    ],
)
def test_data_of_another_kind_is_refused(data, message):
    with pytest.raises(UserError, match=message):
        load_corpus(data, "en", "de")


def test_added_corpora_give_their_training_pairs_without_the_firsts_validation_and_test_sentences():
    first = DatasetDict(
        train=flat(numbered(3)), dev=flat([("Val", "Prüf"), ("", "x")]), test=flat([("T", "U")])
    )
    leaks = [("val", "neu"), ("new", " PRÜF"), ("U", "turned round")]
    second = DatasetDict(train=flat([*leaks, ("", "leer"), ("b", "B")]), test=flat([("unused", "x")]))
    corpus = load_corpus([first, second, tsv("test.tsv", [("c", "C")])], "en", "de")
    train, validation = (list(scan(split)) for split in corpus.training_splits())
    assert train == [*numbered(3), ("", "leer"), ("b", "B"), ("c", "C")]
    assert validation == [("Val", "Prüf"), ("", "x")]
    assert list(scan(corpus.evaluation_split()[1])) == [("T", "U")]
    assert [(part.pairs, part.left_out) for part in corpus.parts] == [(3, 0), (2, 3), (1, 0)]
    assert corpus.name == "DatasetDict of 6 rows + DatasetDict of 6 rows + test.tsv"
    assert [json.loads(line)["source"] for line in jsonl(corpus)][-2:] == ["b", "c"]
    report = describe(corpus)
    assert "is used, not test." in report and "Left out 3 pairs" in report and "test.tsv gives 1" in report


@pytest.mark.parametrize("seed", range(3))
def test_the_hold_out_is_the_firsts_alone_and_no_added_pair_shares_a_sentence_with_it(seed):
    rng = random.Random(seed)
    first, added = ([(f"s{rng.randrange(300)}", f"t{rng.randrange(300)}") for _ in range(200)] for _ in "ab")
    alone, corpus = load_corpus(first, "en", "de"), load_corpus([first, added], "en", "de")
    own, held = (list(scan(split)) for split in alone.training_splits())
    banned = {sentence_hash(text) for pair in held for text in pair}
    kept = [pair for pair in added if banned.isdisjoint(map(sentence_hash, pair))]
    assert [list(scan(split)) for split in corpus.training_splits()] == [own + kept, held]
    assert corpus.parts[1].left_out == 200 - len(kept) > 0
    assert corpus.fingerprint != alone.fingerprint
