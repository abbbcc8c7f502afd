from types import SimpleNamespace

import pytest
import torch

from vanilla_transformer import VanillaTransformerTokenizer
from vanilla_transformer.explain.trace import Candidate, Labels, Trace, finalists, tree


@pytest.fixture(scope="module", params=["bpe", "byte-bpe"])
def tokenizer(request, untrained):
    return untrained(request.param).tokenizer


def labelled(tokenizer, text):
    return Labels(tokenizer).of(tokenizer(text).input_ids)


def test_bytes_name_their_character(tokenizer):
    cat = ["<0xE7> of 猫", "<0x8C> of 猫", "<0xAB> of 猫"]
    assert labelled(tokenizer, "weiß 猫") == [" weiß", " ", *cat, "</s>"]
    characters = [label.partition(" of ")[2] for label in labelled(tokenizer, "😀😁كَ\u200d\ufe0f")[1:-1]]
    assert characters == [*"😀" * 4, *"😁" * 4, *"كك", *["◌َ"] * 2, *["U+200D"] * 3, *["U+FE0F"] * 3]


def test_bytes_that_make_no_character_stand_alone(tokenizer):
    first, second, _ = tokenizer("猫").input_ids[1:-1]
    assert Labels(tokenizer).of([first, second, first, 10**6]) == ["<0xE7>", "<0x8C>", "<0xE7>", "<1000000>"]


def test_a_token_may_hold_bytes_of_two_characters():
    texts = [f"{a}{b}" for a in "Аѐ" for b in "бвг"] * 5  # D0 90 or D1 90, then D0 and another byte
    tokenizer = VanillaTransformerTokenizer("byte-bpe").train_new_from_iterator(texts, 261)
    assert "<0x90><0xD0> of А and б" in labelled(tokenizer, "Аб")


def searched(tokenizer, steps, written):
    """A trace of a search that kept `steps`: for each, the beams' ids and scores."""
    search = [[Candidate(ids, str(ids), score, score, True) for ids, score in step] for step in steps]
    tensors, config = {"output.ids": torch.tensor(written)}, SimpleNamespace(eos_token_id=3)
    return Trace("", "", "", tensors, search, 2, 0.0, config, tokenizer)


def test_a_beams_byte_names_the_character_that_later_steps_complete(tokenizer):
    (a, b), (c, d) = (tokenizer(text).input_ids[1:-1] for text in "كж")
    trace = searched(tokenizer, [[([a], -1), ([c], -2)], [([c, d], -3), ([a, b], -4)]], [a, b])
    steps = tree(trace, Labels(tokenizer))
    assert [[beam["label"][-1] for beam in step] for step in steps] == [["ك", "ж"], ["ж", "ك"]]
    assert [(beam["parent"], beam["fate"]) for beam in steps[1]] == [(1, "kept"), (0, "winner")]


def test_a_likelier_beam_that_was_cut_off_is_not_listed_as_finished(tokenizer):
    trace = searched(tokenizer, [[([9], -1)], [([9, 9], -2), ([9, 3], -5)]], [9, 3])
    assert [beam["text"] for beam in finalists(trace)] == ["[9, 3]"]
