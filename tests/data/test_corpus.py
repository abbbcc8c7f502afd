import multiprocessing
import os
import signal
import sys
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
        ("d", {"d/en.train": "a", "d/de.train": "A"}),
        ("d/train", {"d/en.train": "a", "d/de.train": "A"}),
        ("d", {"d/EN_train": "a", "d/DE_train": "A", "d/en.srt": "b", "d/de.srt": "B"}),
        ("d/news", {"d/en-US_news.txt": "a", "d/de-DE_news.txt": "A"}),
        ("d", {"d/english-train.txt": "a", "d/german-train.txt": "A"}),
        ("d", {"d/Englisch.txt": "a", "d/Deutsch.txt": "A"}),
        ("d", {"d/train-en.txt": "a", "d/train-de.txt": "A"}),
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
        ("c.docx", {"c.docx": "x"}, "not in a known format"),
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


def test_a_file_is_parsed_again_when_it_has_changed():
    table([("a", "A")])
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


def aligned(prefix, text):
    return {f"{prefix}.en": text, f"{prefix}.de": text.upper()}


def texts(corpus):
    return {name: pairs(split) for name, split in corpus.splits.items()}


@pytest.mark.parametrize(
    "name, text",
    [
        ("test.en", "t"),
        ("test.en.txt", "t"),
        ("src-test.txt", "t"),
        ("test.csv", "id,en\n1,t"),
        ("test.jsonl", '{"en": "t"}'),
    ],
)
def test_a_test_set_with_only_its_source_side_is_mentioned(name, text):
    write(aligned("d/train", "a") | aligned("d/dev", "v") | {f"d/{name}": text})
    corpus = load_corpus("d", "en", "de")
    assert texts(corpus) == {"train": [("a", "A")], "validation": [("v", "V")]}
    (remark,) = corpus.remarks
    assert name in remark


def test_a_test_set_that_is_not_aligned_is_still_refused():
    write(aligned("d/train", "a") | {"d/test.en": "a\nb", "d/test.de": "A"})
    with pytest.raises(UserError, match="not aligned"):
        load_corpus("d", "en", "de")


def test_what_is_not_read_in_a_folder_is_mentioned_and_can_be_named():
    write({"d/train.csv": "a,A", "d/tm.tsv": "b\tB", "d/app.jsonl": "broken", "d/x.docx": "", "d/more/y": ""})
    corpus = load_corpus("d", "en", "de")
    assert texts(corpus) == {"train": [("a", "A")]}
    assert corpus.remarks == [
        "d also holds app.jsonl, tm.tsv: not read, unless --split names one (app, tm).",
        "Not read in d: x.docx, more/.",
    ]
    assert pairs(corpus.evaluation_split("tm")[1]) == [("b", "B")]
    with pytest.raises(UserError, match="app.jsonl, line 1"):
        corpus.split("app")


def test_devtest_is_the_test_set_unless_there_is_one_and_changes_no_fingerprint():
    write(aligned("d/train", "a") | aligned("d/dev", "v"))
    fingerprint = load_corpus("d", "en", "de").fingerprint
    write(aligned("d/devtest", "x"))
    corpus = load_corpus("d", "en", "de")
    assert pairs(corpus.evaluation_split()[1]) == pairs(corpus.split("devtest")[1]) == [("x", "X")]
    assert (corpus.fingerprint, corpus.remarks) == (fingerprint, [])
    name, lone = load_corpus("d/devtest", "en", "de").evaluation_split()
    assert (name, pairs(lone)) == ("test", [("x", "X")])

    write(aligned("d/test", "t"))
    corpus = load_corpus("d", "en", "de")
    assert [pairs(corpus.evaluation_split(x)[1]) for x in (None, "devtest")] == [[("t", "T")], [("x", "X")]]
    assert corpus.fingerprint == fingerprint
    assert load_corpus(["d", [("x", "leak"), ("b", "B")]], "en", "de").parts[1].left_out == 1


def test_a_broken_devtest_does_not_stop_training():
    write(aligned("d/corpus", "a") | {"d/devtest.en": "x\ny", "d/devtest.de": "X"})
    corpus = load_corpus("d", "en", "de")
    assert texts(corpus) == {"train": [("a", "A")]}
    assert "not aligned" in corpus.remarks[0]


def test_split_chooses_among_several_test_sets():
    write(aligned("d/train", "a") | aligned("d/test2016", "x") | aligned("d/test2017", "y"))
    corpus = load_corpus("d", "en", "de")
    assert list(corpus.splits) == ["train"] and "(test2016, test2017)" in corpus.remarks[0]
    assert pairs(corpus.evaluation_split("test2017")[1]) == [("y", "Y")]


def test_a_hub_split_of_any_name_can_be_named(monkeypatch):
    def rows(text):
        return datasets.Dataset.from_list([{"id": "0", "translation": {"en": text, "id": text.upper()}}])

    splits = {"train": rows("a"), "devtest": rows("t"), "medical": rows("m")}
    splits["broken"] = datasets.Dataset.from_dict({"x": [1]})
    monkeypatch.setattr(sources, "load_dataset", lambda *_: splits)
    corpus = load_corpus("owner/name", "en", "id")
    assert texts(corpus) == {"train": [("a", "A")], "test": [("t", "T")]}
    name, medical = corpus.evaluation_split("medical")
    assert (name, pairs(medical)) == ("medical", [("m", "M")])
    assert "medical, broken" in corpus.remarks[0]


@pytest.mark.parametrize(
    "names", [("src-{}.txt", "tgt-{}.txt"), ("{}.src", "{}.trg"), ("{}.source", "{}.target")]
)
def test_files_may_be_named_for_their_side(names):
    for split in ("train", "val"):
        write({f"d/{names[0].format(split)}": f"{split}\tx", f"d/{names[1].format(split)}": "A"})
    corpus = load_corpus("d", "en", "de")
    assert texts(corpus) == {"train": [("train\tx", "A")], "validation": [("val\tx", "A")]}
    assert corpus.remarks == []
    assert texts(load_corpus("d/train", "en", "de")) == {"train": [("train\tx", "A")]}


def test_sides_that_look_swapped_are_mentioned():
    assert "may be swapped" in load_corpus([("Run", "Беги")], "ru", "en").remarks[0]
    assert load_corpus([("Run", "Беги")], "en", "ru").remarks == []


@pytest.mark.skipif(sys.platform != "linux", reason="other systems allow no such names")
def test_a_path_that_is_not_utf8_is_refused_and_such_a_file_in_a_folder_is_read():
    unit = '<tmx><tu><tuv lang="en"><seg>a</seg></tuv><tuv lang="de"><seg>A</seg></tuv></tu></tmx>'
    write({"d/train-\udce9.tmx": unit, "d/caf\udce9.doc": ""})
    with pytest.raises(UserError, match=r"udce9.tmx' is not UTF-8"):
        load_corpus("d/train-\udce9.tmx", "en", "de")
    corpus = load_corpus("d", "en", "de")
    assert texts(corpus) == {"train": [("a", "A")]}
    assert corpus.remarks == ["Not read in d: caf\ufffd.doc."]
