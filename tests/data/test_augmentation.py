"""Training pairs that are varied stay translations of each other."""

import re
from random import Random

import pytest
from datasets import Dataset

from vanilla_transformer.data.augmentation import PLACEHOLDERS, Augmentation, Words, with_title_case
from vanilla_transformer.data.sample import sample_splits
from vanilla_transformer.data.tokens import learn_vocabulary, tokenise

PAIRS = sample_splits()["train"][:400]
KNOWN = {word.lower() for pair in PAIRS for word in re.findall(r"\w+", " ".join(pair))}


def prepare(pairs, tag="", max_length=256, placeholders=PLACEHOLDERS):
    texts = Dataset.from_list([{"source": source, "target": target} for source, target in pairs])
    tokenizer = learn_vocabulary(texts, size=600, placeholders=placeholders)
    if tag:
        tokenizer.add_tokens([tag])
        texts = Dataset.from_list(
            [{"source": f"{tag} {source}", "target": target} for source, target in pairs]
        )
    corpus = tokenise(texts, tokenizer, max_length)
    batch = [corpus[row] for row in corpus.usable.tolist()]
    return Augmentation(corpus, tokenizer, 0.5, max_length, seed=0), batch, tokenizer


def vary(augmentation, batch, step, mine=slice(None)):
    return augmentation.vary(batch.__getitem__, len(batch), step, range(len(batch))[mine])


def as_text(pairs, tokenizer):
    return [tuple(tokenizer.decode(side[:-1]) for side in pair) for pair in pairs]


@pytest.mark.parametrize("tag", ["", ">>de<<"])
def test_every_kind_of_change_is_made_and_what_is_new_stands_on_both_sides(tag):
    augmentation, batch, tokenizer = prepare(PAIRS, tag)
    varied = vary(augmentation, batch, 1)
    assert all(side[-1] == 3 and 3 not in side[:-1] for pair in varied for side in pair)
    texts = as_text(varied, tokenizer)
    assert all(source.startswith(tag) and source.count(">>") == bool(tag) for source, _ in texts)
    texts = [(source.removeprefix(tag).strip(), target) for source, target in texts]
    assert 0.35 < sum(pair not in PAIRS for pair in texts) / len(PAIRS) < 0.55
    for pair in texts:
        new = [
            sorted(x for x in re.findall(r"⟦\d⟧|\w+", side.upper()) if x not in {y.upper() for y in KNOWN})
            for side in pair
        ]
        assert new[0] == new[1] and pair[0].isupper() == pair[1].isupper()
    for pattern in ["⟦", r" \d+", r"^[A-Z ]+\.$", r"^([A-Z][a-z]+ )+[A-Z][a-z]+\.$", r"[.?] [A-Z]", "[a-z]$"]:
        assert any(re.search(pattern, source) for source, _ in texts), pattern


def test_the_changes_follow_from_the_seed_and_the_step_and_respect_the_limits():
    (augmentation, batch, tokenizer), (again, *_) = (
        prepare(PAIRS, max_length=14, placeholders=()) for _ in "12"
    )
    first, second = (as_text(vary(augmentation, batch, step), tokenizer) for step in (1, 2))
    assert as_text(vary(again, batch, 2), tokenizer) == second != first
    assert max(len(side) for pair in vary(augmentation, batch, 3) for side in pair) <= 14
    assert not augmentation.placeholders and "⟦" not in str(first)


@pytest.mark.parametrize("processes", [2, 7])
def test_the_processes_shares_together_are_a_lone_ones_pairs(processes):
    augmentation, batch, tokenizer = prepare(PAIRS)
    shares = [vary(augmentation, batch, 1, slice(rank, None, processes)) for rank in range(processes)]
    whole = vary(augmentation, batch, 1)
    assert len(whole) < len(batch)  # some were joined, across two shares
    assert sorted(as_text(sum(shares, []), tokenizer)) == sorted(as_text(whole, tokenizer))


def test_words_are_aligned_only_if_they_translate_each_other():
    words = Words.learn(
        [("The dog is in Bonn.", "Der Hund ist in Bonn.")]
        + [("A dog.", "Ein Hund."), ("A cat.", "Ein Kater.")] * 3
    )
    assert words.aligned(("The dog is in Bonn.", "Der Hund ist in Bonn.")) == [
        ("dog", "Hund"),
        ("Bonn", "Bonn"),
    ]
    assert words.aligned(("dog or dog", "Hund oder Hund")) == words.aligned(("dog", "Kater")) == []


def test_no_name_is_copied_into_another_script():
    pairs = [("кот спит", "cat sleeps"), ("пёс спит", "dog sleeps"), ("кот ест", "cat eats")] * 3
    augmentation, random = prepare(pairs)[0], Random(0)
    targets = [augmentation.with_strings_to_copy(pairs[0], random)[1] for _ in range(100)]
    assert not re.search("[а-я]", " ".join(targets)) and sum("cat" not in target for target in targets) > 30


def test_a_common_word_is_one_token_in_title_case_too():
    texts = Dataset.from_list([{"source": "the dog runs", "target": "er läuft schnell"}] * 30)
    for both_sides in (False, True):
        vocabulary = learn_vocabulary(with_title_case(texts, both_sides), size=400).get_vocab()
        assert {" dog", " Dog"} <= vocabulary.keys() and (" Schnell" in vocabulary) == both_sides


def test_a_word_alone_keeps_its_translation():
    augmentation, random = prepare(PAIRS)[0], Random(0)
    pair = next(filter(augmentation.words.aligned, PAIRS))
    aligned = {(a.lower(), b.lower()) for a, b in augmentation.words.aligned(pair)}
    found = {tuple(map(str.lower, augmentation.word_alone(pair, random))) for _ in range(50)}
    assert aligned < found and all(source == target for source, target in found - aligned)


@pytest.mark.parametrize(
    "pair", [("Tom's dog", "Toms Hund"), ("Toms Hund", "Tom’s dog"), ("Tom's here", "Tom ist da")]
)
def test_a_name_that_is_replaced_keeps_its_ending(pair):
    augmentation, *_ = prepare(PAIRS)
    varied = {augmentation.with_strings_to_copy(pair, Random(seed)) for seed in range(200)}
    assert tuple(side.replace("Tom", "⟦3⟧") for side in pair) in varied
    endings = [side.split()[0].removeprefix("Tom") + " " for side in pair]
    assert all(ending in side for new in varied for ending, side in zip(endings, new, strict=True))
    assert not re.search("ss Hund", str(varied))
