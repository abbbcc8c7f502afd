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
