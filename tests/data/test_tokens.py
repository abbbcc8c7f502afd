import gzip
import os
import random
import shutil
import subprocess
import sys

import pytest
from datasets import Dataset

from vanilla_transformer.data.cache import scan
from vanilla_transformer.data.corpus import load_corpus
from vanilla_transformer.data.tokens import learn_vocabulary, tokenise


@pytest.fixture(scope="module")
def texts():
    return load_corpus("sample").splits["validation"]


@pytest.fixture(scope="module")
def tokenizer(texts):
    return learn_vocabulary(texts)


def from_pairs(pairs):
    return Dataset.from_dict({"source": [a for a, _ in pairs], "target": [b for _, b in pairs]})


VIEWS = {
    "first rows": lambda texts: texts.select(range(10)),
    "some rows": lambda texts: texts.select([9, 2, 2]),
    "filter": lambda texts: texts.filter(lambda row: "?" in row["source"]),
    "map": lambda texts: texts.map(lambda row: {"source": row["source"].upper()}),
    "transform": lambda texts: texts.with_transform(lambda rows: rows | {"target": rows["source"]}),
    "swapped": lambda texts: texts.rename_columns({"source": "target", "target": "source"}),
    "from_dict": lambda _: from_pairs([("a", "b c")]),
    "no rows": lambda texts: texts.select([]),
    "empty": lambda _: from_pairs([]),
}


@pytest.mark.parametrize("view", VIEWS)
def test_any_dataset_gives_exactly_its_rows(texts, tokenizer, view):
    dataset = VIEWS[view](texts)
    rows = [(row["source"], row["target"]) for row in dataset]
    assert list(scan(dataset)) == rows
    pairs = tokenise(dataset, tokenizer)
    ids = [[side.tolist() for side in pairs[row]] for row in range(len(pairs.lengths))]
    assert ids == [tokenizer(list(row)).input_ids for row in rows]
    expected = type(tokenizer)().train_new_from_iterator(rows, 1_000)
    assert learn_vocabulary(dataset).get_vocab() == expected.get_vocab()


def chinese(length):
    return "".join(random.Random(length).choices([chr(0x4E00 + n) for n in range(3_000)], k=length))


def test_outsize_pairs_are_skipped_and_leave_the_vocabulary_as_it_was(texts, tokenizer):
    outsize = [(chinese(1_000_000), "a"), ("a", "word " * 100_000), *[(chinese(20_000), "a")] * 20]
    dataset = from_pairs([*outsize, ("a", chinese(2_000)), *scan(texts)])
    assert learn_vocabulary(dataset, size=1_000).get_vocab() == tokenizer.get_vocab()
    pairs = tokenise(dataset, tokenizer)
    assert pairs.skipped == {"empty": 0, "too_long": 23}
    assert pairs.lengths[:3].tolist() == [[4_097, 2], [2, 4_097], [4_097, 2]]
    assert [side.tolist() for side in pairs[23]] == tokenizer(list(texts[0].values())).input_ids


def test_a_long_text_within_the_limit_keeps_its_ids(tokenizer):
    for words, max_length in [(4_095, 256), (9_999, 10_000)]:
        pairs = tokenise(from_pairs([("the " * words, " " * 50_000 + "a")]), tokenizer, max_length)
        assert pairs.lengths.tolist() == [[words + 1, 2]]
        assert pairs[0][0].tolist() == tokenizer("the " * words).input_ids


def test_a_corpus_of_documents_still_gets_a_vocabulary():
    assert " word" in learn_vocabulary(from_pairs([("word " * 3_000, "Wort " * 3_000)])).get_vocab()


CAPPED = """
import re, resource, sys
from vanilla_transformer.data.corpus import load_corpus
from vanilla_transformer.data.report import describe

describe(load_corpus([("a", "A"), ("b", "B")], "en", "de"))  # start every library's threads
used = int(re.search(r"VmData:\\s*(\\d+)", open("/proc/self/status").read())[1]) * 1024
resource.setrlimit(resource.RLIMIT_DATA, (used + 100 * 2**20,) * 2)
print(describe(load_corpus(sys.argv[1], "en", "de")))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's limit on a process's data")
def test_long_lines_are_read_and_described_in_less_memory_than_their_text(tmp_path):
    with gzip.open(tmp_path / "c.tsv.gz", "wt", compresslevel=1) as file:
        for n in range(150):
            file.write(f"Sentence {n}\tSatz {n}\n{n}\t{'abcdefgh ' * 100_000}\n")
    command = [sys.executable, "-c", CAPPED, str(tmp_path / "c.tsv.gz")]
    environment = os.environ | {"HF_DATASETS_CACHE": str(tmp_path), "TOKENIZERS_PARALLELISM": "false"}
    result = subprocess.run(command, capture_output=True, text=True, timeout=90, env=environment)
    assert "over 256 tokens: 150" in result.stdout, result.stderr
    assert "longest over 4,096" in result.stdout
    shutil.rmtree(tmp_path / "vanilla_transformer")
