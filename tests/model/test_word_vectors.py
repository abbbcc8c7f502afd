import gzip
import struct

import pytest
import torch
from torch.testing import assert_close

from vanilla_transformer import VanillaTransformerTokenizer
from vanilla_transformer.errors import UserError
from vanilla_transformer.word_vectors import load_word_vectors

(AWKWARD,) = struct.unpack("<f", b"\n \n?")  # a number whose bytes look like separators
VECTORS = {
    "zebra": [AWKWARD, 9, 9, 9],
    "the": [1, 2, 3, 4],
    "Männer": [AWKWARD, 0, -1, 0.5],
    "männer": [7, 7, 7, 7],
    ".": [0, 0, 0, 2],
    "</s>": [5, 5, 5, 5],
    "n": [6, 6, 6, 6],
}


def as_text(vectors):
    lines = [f"{word} {' '.join(map(str, vector))} \n" for word, vector in vectors.items()]
    return "".join([f"{len(vectors)} 4\n", *lines]).encode()


def as_binary(vectors, end=b"\n"):
    records = [word.encode() + b" " + struct.pack("<4f", *vector) + end for word, vector in vectors.items()]
    return b"".join([f"{len(vectors)} 4\n".encode(), *records])


FILES = {
    "vectors.txt": as_text(VECTORS),
    "windows.vec": as_text(VECTORS).replace(b"\n", b"\r\n"),
    "vectors.bin": as_binary(VECTORS),
    "unseparated.bin": as_binary(VECTORS, end=b""),
    "vectors.bin.gz": gzip.compress(as_binary(VECTORS)),
}


@pytest.fixture
def model(build):
    return build(vocab_size=1000, d_model=4)


@pytest.mark.parametrize("name", FILES)
def test_tokens_take_their_words_vectors_and_the_rest_stay(model, tokenizer, tmp_path, name):
    (tmp_path / name).write_bytes(FILES[name])
    expected = model.lm_head.weight.detach().clone()
    words = {" the": "the", " The": "the", " Männer": "Männer", ".": "."}
    for token, word in words.items():
        expected[tokenizer.convert_tokens_to_ids(token)] = torch.tensor(VECTORS[word])
    report = load_word_vectors(model, tokenizer, tmp_path / name, rescale=False)
    assert torch.equal(model.lm_head.weight, expected)
    assert set(report.found) == set(words)
    assert " man" in report.missing
    assert str(report) == f"Found vectors for 4 of {len(tokenizer) - 4} tokens."


@pytest.mark.parametrize("kind", ["bpe", "byte-bpe"])
def test_only_subwords_that_start_a_word_take_its_vector(model, pairs, tmp_path, kind):
    tokenizer = VanillaTransformerTokenizer(kind).train_new_from_iterator(pairs, 1000)
    (tmp_path / "vectors").write_bytes(as_text(VECTORS))
    report = load_word_vectors(model, tokenizer, tmp_path / "vectors")
    assert set(tokenizer.tokenize("The Männer.")) <= set(report.found)
    assert "n" in report.missing


def test_rescaling_gives_the_size_of_fresh_embeddings(model, tokenizer, tmp_path):
    (tmp_path / "vectors").write_bytes(as_text({"men": [0, 0, 0, 10], "women": [70, 0, 0, 0]}))
    load_word_vectors(model, tokenizer, tmp_path / "vectors")
    rows = model.lm_head.weight[tokenizer.convert_tokens_to_ids([" men", " women"])]
    assert_close(rows, torch.tensor([[0, 0, 0, 0.2], [1.4, 0, 0, 0]]))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "cannot be read"),
        (b"the 1 2 3 4\n", "first line"),
        (b"1 3\nthe 1 2 3\n", "have 3 numbers each, but d_model is 4"),
        (b"2 4\nthe 1 2 3 4\n", "breaks off at vector 2 of 2"),
        (as_binary(VECTORS)[:-5], "breaks off at vector 7 of 7"),
        (b"2 4\nthe 1 2 3 4\nman 1 2\n", "Vector 2 .* not 4 finite numbers"),
        (b"1 4\nthe 1 2 nan 4\n", "Vector 1 .* not 4 finite numbers"),
    ],
)
def test_a_bad_file_is_explained_and_changes_nothing(model, tokenizer, tmp_path, content, message):
    before = model.lm_head.weight.clone()
    if content is not None:
        (tmp_path / "vectors").write_bytes(content)
    with pytest.raises(UserError, match=message):
        load_word_vectors(model, tokenizer, tmp_path / "vectors")
    assert torch.equal(model.lm_head.weight, before)
