import re

import pytest

from vanilla_transformer.data.corpus import load_corpus
from vanilla_transformer.data.sample import SIZES, sample_splits
from vanilla_transformer.errors import UserError

SPLITS = sample_splits()


def test_the_sample_is_always_the_same_and_no_sentence_recurs():
    assert sample_splits() == SPLITS
    assert {name: len(pairs) for name, pairs in SPLITS.items()} == SIZES
    for side in (0, 1):
        assert len({pair[side] for pairs in SPLITS.values() for pair in pairs}) == sum(SIZES.values())


def test_every_word_of_the_test_sentences_is_seen_in_training():
    words = {name: set(re.findall(r"\w+", str(pairs))) for name, pairs in SPLITS.items()}
    assert words["test"] | words["validation"] <= words["train"]


@pytest.mark.parametrize(
    "english, german",
    [
        (r"^An old man ", r"^Ein alter Mann "),
        (r"an old hat", r"einen alten Hut"),
        (r"a new book", r"ein neues Buch"),
        (r"^The .* have bought", r"^Die .* haben .* gekauft\.$"),
        (r"^Now .* can see", r"^Jetzt (kann|können) .* sehen\.$"),
        (r"^I know that .* must find", r"^Ich weiß, dass .* finden (muss|müssen)\.$"),
        (r"^Does .* carry", r"^Trägt .*\?$"),
    ],
)
def test_the_german_agrees_and_reorders(english, german):
    translations = [de for en, de in SPLITS["train"] if re.search(english, en)]
    assert translations
    assert all(re.search(german, de) for de in translations)


def test_the_sample_goes_either_way_between_its_two_languages():
    forward, backward = load_corpus("sample"), load_corpus("sample", source="de")
    assert (forward.source, forward.target, backward.target) == ("en", "de", "en")
    assert forward.splits["test"][0]["source"] == backward.splits["test"][0]["target"] == SPLITS["test"][0][0]
    with pytest.raises(UserError, match="English and German"):
        load_corpus("sample", "en", "fr")
