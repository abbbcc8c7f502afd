import gzip
import random

import pytest
from datasets import Dataset, DatasetDict

from vanilla_transformer.data.cache import scan
from vanilla_transformer.data.corpus import load_corpus
from vanilla_transformer.data.mixture import load_mixture, with_tag
from vanilla_transformer.data.report import describe
from vanilla_transformer.errors import UserError


def write(folder, target, **splits):
    """Each split lists numbers, which become the sentences "de 1", "hsb 1" and so on."""
    folder.mkdir(exist_ok=True)
    for split, numbers in splits.items():
        for language in ("de", target):
            (folder / f"{split}.{language}").write_text("".join(f"{language} {n}\n" for n in numbers))
    return folder


def sentences(pairs):
    return {text for pair in scan(pairs) for text in pair}


@pytest.mark.parametrize("seed", range(3))
def test_no_scored_sentence_reaches_training(tmp_path, seed):
    rng = random.Random(seed)

    def splits():
        return {name: rng.sample(range(60), n) for name, n in {"train": 40, "val": 4, "test": 4}.items()}

    first, lower = splits(), splits()
    data = [
        write(tmp_path / "hsb", "hsb", **first),
        write(tmp_path / "more", "hsb", train=range(60)),
        write(tmp_path / "dsb", "dsb", **lower),
    ]
    (tmp_path / "text.dsb").write_text("".join(f" DSB  {n}\n" for n in range(60)))
    mixture = load_mixture(data, "de", "hsb,dsb", both_directions=True, monolingual=[tmp_path / "text.dsb"])

    own, others = (set(corpus["val"] + corpus["test"]) for corpus in (first, lower))
    unseen = own | others
    safe = [n for n in range(60) if n not in unseen]
    expected = {
        ("de", "hsb"): [n for n in first["train"] if n not in unseen] + safe,
        ("de", "dsb"): [n for n in lower["train"] if n not in unseen],
        ("hsb", "de"): [n for n in first["train"] if n not in unseen] + safe,
        ("dsb", "de"): [n for n in lower["train"] if n not in unseen],
    }
    assert {d: list(scan(pairs)) for d, pairs in mixture.train.items()} == {
        (source, target): [(f"{source} {n}", f"{target} {n}") for n in numbers]
        for (source, target), numbers in expected.items()
    }
    ((back, lines),) = mixture.monolingual
    assert back == ("dsb", "de") and sentences(lines) == {f" DSB  {n}" for n in range(60) if n not in others}
    assert mixture.files[0]["left_out"] == len(others)
    assert sum(part["pairs"] for part in mixture.parts) == sum(map(len, expected.values()))
    assert [part["pairs"] + part["left_out"] for part in mixture.parts] == [40, 60, 40] * 2
    assert list(scan(mixture.scored("test")["dsb", "de"])) == [(f"dsb {n}", f"de {n}") for n in lower["test"]]


@pytest.mark.parametrize("split", ["val", "test"])
def test_a_large_overlap_in_the_first_corpus_is_left_out(tmp_path, split):
    corpus = write(tmp_path, "hsb", train=range(10), **{"val": range(50, 90), split: range(7, 27)})
    mixture = load_mixture(corpus, "de", "hsb")
    assert list(scan(mixture.train["de", "hsb"])) == [(f"de {n}", f"hsb {n}") for n in range(7)]
    assert mixture.warnings[0].startswith(f"15.0% of the {split}") and mixture.parts[0]["left_out"] == 3
    assert mixture.warnings[0] in describe(mixture.corpora[0])
    assert "This run began with them" in load_mixture(corpus, "de", "hsb", overlap_limit=1).warnings[0]
    # Other pairs are left out for another scored set, so a run on the first cannot resume.
    assert (
        load_mixture(write(tmp_path, "hsb", **{split: range(6, 26)}), "de", "hsb").fingerprint
        != mixture.fingerprint
    )
    with pytest.raises(UserError, match="Every training pair"):
        load_mixture(write(tmp_path, "hsb", **{split: range(10)}), "de", "hsb")
    assert "Not for training: Every" in describe(load_corpus(corpus, "de", "hsb"))


@pytest.mark.parametrize(
    ("validation", "left"),
    [
        ([("word 7.", "Wort 7")], 99),  # only the target is the same
        ([("Wort 7", "word 7")], 99),  # the sides are swapped
        ([("word 7", "Wort 7")] + [("", "")] * 20, 99),  # blank rows do not dilute it
        ([("new", "ja")], 100),  # a common target is no overlap
        ([("word 70", "ja")], 99),  # and takes no other pair with it
    ],
)
def test_what_counts_as_overlap(validation, left):
    train = [(f"word {n}", f"Wort {n}" if n < 50 else "ja") for n in range(100)]
    splits = {"train": train, "validation": validation}
    data = DatasetDict({k: Dataset.from_list([{"en": s, "de": t} for s, t in v]) for k, v in splits.items()})
    assert len(load_mixture(data, "en", "de").train["en", "de"]) == left


def test_a_small_overlap_in_the_first_corpus_is_reported_and_kept_but_not_reversed(tmp_path):
    corpus = write(tmp_path, "hsb", train=range(10), val=range(8, 28))
    (tmp_path / "text").write_text("hsb 30\n")
    mixture = load_mixture(corpus, "de", "hsb", monolingual=[tmp_path / "text"])
    assert len(mixture.train["de", "hsb"]) == 10 and len(mixture.reversed(("de", "hsb"))) == 8
    assert mixture.directions == [("de", "hsb")]
    assert mixture.remarks[0].startswith("2 training pairs")


@pytest.mark.parametrize("spelling", ["GROSSE BÄREN", "große Ba\u0308ren", "große\xa0Bären"])
def test_another_spelling_of_a_scored_sentence_is_left_out(tmp_path, spelling):
    first = write(tmp_path, "hsb", train=range(9), val=["große Bären"])
    assert load_mixture([first, [(f"de {spelling}", "x"), ("a", "b")]], "de", "hsb").parts[1]["left_out"] == 1


def test_text_cannot_pass_for_a_tag(tmp_path):
    mixture = load_mixture(write(tmp_path, "dsb", train=[">>de<<", 2], val=[3]), "de", "dsb")
    read = next(scan(with_tag(mixture.train["de", "dsb"], "dsb")))
    assert read == (">>dsb<< de >> de<<", "dsb >> de<<")


def test_a_language_or_a_corpus_that_would_go_unused_is_refused(tmp_path):
    hsb, dsb, cs = (write(tmp_path / x, x, train=range(9), val=[9]) for x in ("hsb", "dsb", "cs"))
    with pytest.raises(UserError, match="No corpus has de to dsb"):
        load_mixture(hsb, "de", "hsb,dsb")
    with pytest.raises(UserError, match="cs has no pairs from de to hsb,dsb"):
        load_mixture([hsb, dsb, cs], "de", "hsb,dsb")
    with pytest.raises(UserError, match="reads the same for de to hsb as for de to dsb"):
        load_mixture([(f"a {n}", f"b {n}") for n in range(9)], "de", "hsb,dsb")


@pytest.mark.parametrize(
    ("name", "text", "target", "both", "outcome"),
    [
        ("news.txt", "x", "hsb", True, "hsb"),
        ("news.de.txt", "x", "hsb", True, "de"),
        ("news_dsb.gz", "x", "hsb,dsb", False, "dsb"),
        ("news.de", "x", "hsb", False, "is in de, but"),
        ("news.txt", "x", "hsb,dsb", False, "Put the language"),
        ("news-de.txt", "x", "hsb", False, "is in de, but"),
        ("news.fr.gz", "x", "hsb", False, "is in fr, but"),
        ("news.txt", "de de de", "hsb", True, "By its words"),
        ("news.txt", "17\tx", "hsb", False, "has columns"),
        ("news.csv", "x", "hsb", False, "takes plain text"),
        ("news.txt", " \n\n", "hsb", False, "holds no text"),
        ("news.txt", "hsb 9", "hsb", False, "no text besides"),
    ],
)
def test_the_language_of_monolingual_text(tmp_path, name, text, target, both, outcome):
    data = [write(tmp_path / x, x, train=range(9), val=[9]) for x in target.split(",")]
    (tmp_path / name).write_bytes(gzip.compress(text.encode()) if name.endswith("gz") else text.encode())

    def language():
        mixture = load_mixture(data, "de", target, both_directions=both, monolingual=[tmp_path / name])
        return mixture.files[0]["language"]

    if " " in outcome:
        with pytest.raises(UserError, match=outcome):
            language()
    else:
        assert language() == outcome
