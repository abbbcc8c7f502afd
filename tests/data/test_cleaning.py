import json
import random

import datasets
import pytest
from benchmarks import cleaning as benchmark_cleaning

from vanilla_transformer.data import cleaning
from vanilla_transformer.data.cache import scan
from vanilla_transformer.data.corpus import load_corpus
from vanilla_transformer.data.report import describe, dropped_jsonl, jsonl
from vanilla_transformer.data.sample import sample_splits
from vanilla_transformer.errors import UserError

PAIRS = sample_splits()["train"][:1000]
VALIDATION = [("same", "same"), ("same", "same")]
NONE = dict.fromkeys(cleaning.REASONS, 0)


def as_dataset(pairs):
    return datasets.Dataset.from_list([{"en": en, "de": de} for en, de in pairs])


def with_validation(pairs):
    return datasets.DatasetDict(train=as_dataset(pairs), validation=as_dataset(VALIDATION))


def clean(pairs, *added):
    return load_corpus([with_validation(pairs), *added], "en", "de", clean=True)


def dropped(corpus):
    return {(row["source"], row["target"]): row["reason"] for row in corpus.dropped()}


def third_language(text):
    """The same words in the same alphabet, spelt otherwise."""
    return text.lower().translate(str.maketrans("abcdefghiklmnorstuw", "uklmaprsotvzbiwdnec"))


def without_spaces(text):
    """An ideograph for each word."""
    return "".join(chr(0x4E00 + int.from_bytes(word.encode()) % 20_011) for word in text.split()) + "。"


def spoilt(pairs):
    """The pairs, of which every 50th is spoilt in each way, and the reason to drop each bad one."""
    ways = [
        ("copy", lambda en, de, other: (en, en.upper().rstrip(".?"))),
        ("language", lambda en, de, other: (de, en)),
        ("language", lambda en, de, other: (en, other[0])),
        ("language", lambda en, de, other: (third_language(en), de)),
        ("misaligned", lambda en, de, other: (en, other[1])),
    ]
    pairs, bad = list(pairs), {}
    for start, (reason, spoil) in enumerate(ways):
        for i in range(start, len(pairs), 50):
            pairs[i] = spoil(*pairs[i], pairs[i - 20])
            bad[pairs[i]] = reason
    return pairs, bad


@pytest.mark.parametrize("write, blocks", [(str, 1), (without_spaces, 1), (str.upper, 2)])
def test_each_kind_of_noise_is_dropped_for_its_reason(write, blocks, monkeypatch):
    monkeypatch.setattr(cleaning, "BLOCK_PAIRS", len(PAIRS) // blocks)
    pairs, bad = spoilt([(en, write(de)) for en, de in PAIRS])
    corpus = clean(pairs)
    found = dropped(corpus)
    for reason in set(bad.values()):
        planted = [pair for pair in bad if bad[pair] == reason]
        assert sum(found.get(pair) == reason for pair in planted) >= 0.85 * len(planted), reason
    assert len(found.keys() - bad) <= 10
    assert list(scan(corpus.splits["train"])) == [pair for pair in pairs if pair not in found]


def test_the_choice_is_the_same_in_a_new_cache(tmp_path, monkeypatch):
    rng = random.Random(0)
    pairs = [(en, " ".join(rng.sample(de.split(), 3))) for en, de in PAIRS[:400]]  # many close calls
    first = clean(pairs)
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", str(tmp_path))
    assert first.parts[0].dropped["misaligned"] and clean(pairs).fingerprint == first.fingerprint


def test_a_good_corpus_is_left_as_it_is():
    corpus = clean(PAIRS[:500])
    assert corpus.parts[0].dropped == NONE and len(corpus.remarks) == 1
    assert corpus.fingerprint == load_corpus(with_validation(PAIRS[:500]), "en", "de").fingerprint


def test_each_corpus_is_counted_and_validation_is_untouched():
    first = [("A dog", "Ein Hund"), ("A dog", "Ein Köter"), ("", "Leer"), ("", "Leer"), ("Tom!", "tom")]
    corpus = clean(first, [("same", "gleich"), ("a  DOG", "Ein Hund"), ("A cat", "Eine Katze")])
    assert [(part.pairs, part.left_out, part.dropped) for part in corpus.parts] == [
        (4, 0, NONE | {"copy": 1}),
        (1, 1, NONE | {"duplicate": 1}),
    ]
    assert list(scan(corpus.splits["train"])) == [*first[:4], ("A cat", "Eine Katze")]
    assert list(scan(corpus.training_splits()[1])) == VALIDATION
    assert [json.loads(line)["source"] for line in jsonl(corpus)] == ["A dog", "A dog", "A cat"]
    assert list(map(json.loads, dropped_jsonl(corpus))) == [
        {"reason": "copy", "source": "Tom!", "target": "tom"},
        {"reason": "duplicate", "source": "a  DOG", "target": "Ein Hund"},
    ]
    report = describe(corpus)
    assert "dropped 1 of 5 pairs" in report and "duplicate: 1; copy: 0" in report
    assert "only for duplicates and copies" in report and "That is 50% of them" in report


def test_the_hold_out_is_that_of_the_uncleaned_corpus():
    pairs = PAIRS[:100] + [(en, en) for en, _ in PAIRS[100:200]]
    plain, cleaned = (load_corpus(pairs, "en", "de", clean=flag) for flag in (False, True))
    train, validation = (list(scan(split)) for split in plain.training_splits())
    assert list(scan(cleaned.evaluation_split()[1])) == validation
    assert list(scan(cleaned.training_splits()[0])) == [(en, de) for en, de in train if en != de]
    assert cleaned.parts[0].pairs == len(cleaned.training_splits()[0]) and list(plain.dropped()) == []
    # As a filter, it divides the whole file between what it keeps and what it drops.
    assert [tuple(json.loads(line).values()) for line in jsonl(cleaned)] == pairs[:100]
    assert list(dropped(cleaned)) == pairs[100:] and cleaned.parts[0].dropped["copy"] == 100


def test_sides_that_are_out_of_step_get_a_warning_and_are_kept():
    corpus = clean([(en, de) for (en, _), (_, de) in zip(PAIRS[:400], PAIRS[1:], strict=False)])
    assert corpus.parts[0].pairs == 400 and "out of step" in corpus.remarks[-1]


def test_a_word_list_beside_sentences_is_kept():
    terms = [(third_language(en.split()[-1]), de.split()[-1]) for en, de in PAIRS[500:560]]
    corpus = clean(PAIRS[:400], terms)
    assert set(dropped(corpus).values()) <= {"duplicate"} and "too short to judge" in corpus.remarks[-1]


def test_a_corpus_with_nothing_left_is_refused():
    with pytest.raises(UserError, match="leaves no training pairs.*copy: 9"):
        clean([(en, en) for en, _ in PAIRS[:9]])


def test_the_benchmark_reports_each_kind(capsys, monkeypatch):
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", datasets.config.HF_DATASETS_CACHE)
    benchmark_cleaning.main(["--data=sample", "--source=en", "--target=de", "--pairs=400"])
    table = capsys.readouterr().out
    assert "| duplicate | 10 | 100.0% |" in table and "| good | 330 | 0.0% |" in table
