import json

import pytest

from vanilla_transformer.data.corpus import load_corpus
from vanilla_transformer.data.report import describe, jsonl
from vanilla_transformer.errors import UserError

KEPT = [("a", "Guten Tag"), ("a " * 300, "Wort"), ("a\u2028a", "Tür")]


@pytest.fixture
def corpus(tmp_path):
    rows = [("Title", ""), ("en", "de"), *KEPT, ("", "Leer"), ("Empty", " "), ("Blank", "")]
    (tmp_path / "train.tsv").write_text("".join(f"{a}\t{b}\n" for a, b in rows), encoding="utf-8")
    (tmp_path / "test.tsv").write_text("A\tTag\nNew\tNeu\n")
    return load_corpus(str(tmp_path), "en", "de")


def test_the_report_accounts_for_every_row(corpus):
    report = describe(corpus, None)
    for expected in [
        "train: 6 pairs",
        "rows above the header, left out: 1",
        "empty: 3 (source 1, target 2)",
        "over 256 tokens: 1",
        "en tokens: median 3, 99% within 301, longest 301",
        "de> 'Guten Tag'",
        "test: 2 pairs",
        "test pairs whose source is also in train: 1",
        "training holds out 1 pairs",
    ]:
        assert expected in report


def test_the_report_can_show_one_split(corpus):
    report = describe(corpus, "test")
    assert "test: 2 pairs" in report and "also in train: 1" in report
    assert "train: 6" not in report
    with pytest.raises(UserError, match="no dev split"):
        describe(corpus, "dev")


def test_a_corpus_of_empty_pairs_is_described_and_not_refused(tmp_path):
    (tmp_path / "c.csv").write_text("en,de\na,\n")
    report = describe(load_corpus(str(tmp_path / "c.csv"), "en", "de"), None)
    assert "empty: 1 (target 1)" in report and "too few" in report


def test_jsonl_has_every_non_empty_pair_before_any_hold_out_or_length_filter(corpus):
    lines = "\n".join(jsonl(corpus, None)).splitlines()
    assert [json.loads(line) for line in lines] == [{"source": a, "target": b} for a, b in KEPT]
    assert len(list(jsonl(corpus, "test"))) == 2
