import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import datasets
import pytest

from vanilla_transformer.data.cache import scan
from vanilla_transformer.data.corpus import load_corpus
from vanilla_transformer.data.tokens import learn_vocabulary, tokenise
from vanilla_transformer.errors import UserError


def zeros_in_the_middle(data):
    start = len(data) // 2
    return (data[:start] + bytes(4096) + data[start + 4096 :])[: len(data)]


DAMAGE = {
    "deleted": None,
    "emptied": lambda data: b"",
    "halved": lambda data: data[: len(data) // 2],
    "zeros": zeros_in_the_middle,
    "one digit": lambda data: b"2".join(data.rsplit(b"1", 1)),
    "other JSON": lambda data: b"[1, 2]",
}


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / "cache")
    monkeypatch.chdir(tmp_path)
    (tmp_path / "c.tsv").write_text("Title\nen\tde\n" + "".join(f"One {n}\tEins {n}\n" for n in range(300)))
    return tmp_path / "cache"


def everything(_=None):
    corpus = load_corpus("c.tsv", "en", "de")
    train, validation = corpus.training_splits()
    tokens = tokenise(train, learn_vocabulary(train, size=300))
    ids = [side.tolist() for row in range(len(train)) for side in tokens[row]]
    return corpus.fingerprint, corpus.notes, list(scan(train)), list(scan(validation)), ids


def cached_files(cache):
    return sorted(path for path in cache.rglob("*.*") if path.is_file())


@pytest.mark.parametrize("damage", DAMAGE)
def test_any_damaged_file_is_made_again(cache, damage):
    expected = everything()
    assert {path.suffix for path in cached_files(cache)} >= {".arrow", ".json"}
    for path in cached_files(cache):
        intact = path.read_bytes()
        path.unlink()
        if DAMAGE[damage]:
            path.write_bytes(DAMAGE[damage](intact))
        assert everything() == expected
        assert path.read_bytes() == intact


def test_nothing_is_parsed_learnt_or_tokenised_twice(cache):
    expected = everything()
    written = {path: path.stat().st_mtime_ns for path in cached_files(cache)}
    Path("c.tsv").write_text(Path("c.tsv").read_text())  # only its content counts
    assert everything() == expected
    assert {path: path.stat().st_mtime_ns for path in cached_files(cache)} == written


def test_a_refused_file_leaves_nothing_in_the_cache(cache):
    Path("c.tsv").write_text(Path("c.tsv").read_text() + "one\ttab\ttoo many\n")
    with pytest.raises(UserError, match="line 303"):
        everything()
    assert cached_files(cache) == []


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_processes_that_meet_the_damage_at_once_agree(cache):
    expected = everything()
    for path in cached_files(cache):
        if path.suffix == ".arrow":
            path.write_bytes(zeros_in_the_middle(path.read_bytes()))
            path.with_name("more").write_bytes(b"left by a kill")
    with ProcessPoolExecutor(3, multiprocessing.get_context("fork")) as pool:
        assert list(pool.map(everything, range(3))) == [expected] * 3
