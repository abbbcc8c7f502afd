import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from vanilla_transformer.data.batches import BatchSampler, halves, like_lengths, micro_batches, padded_tokens
from vanilla_transformer.data.cache import BATCH, cached
from vanilla_transformer.data.corpus import load_corpus
from vanilla_transformer.data.tokens import learn_vocabulary, tokenise


@pytest.fixture(scope="module")
def texts():
    return load_corpus("sample").splits["train"]


@pytest.fixture(scope="module")
def pairs(texts):
    return tokenise(texts, learn_vocabulary(texts), max_length=10)


@settings(derandomize=True, deadline=None, max_examples=15)
@given(st.integers(40, 60_000), st.integers(0, 99), st.integers(0, 3), st.integers(1, 4))
@example(batch_tokens=40, seed=0, epoch=0, groups=64)
def test_an_epoch_holds_each_usable_pair_once_within_the_budget(pairs, batch_tokens, seed, epoch, groups):
    updates = BatchSampler(pairs, batch_tokens, seed, groups)
    rows = [updates.rows(epoch * len(updates) + index) for index in range(len(updates))]
    assert 0 < len(pairs.usable) < len(pairs.lengths)
    assert sorted(np.concatenate(rows)) == list(pairs.usable)
    assert all(pairs.lengths[update].sum(axis=0).max() <= batch_tokens for update in rows)


def test_updates_are_full_and_follow_from_the_seed_and_step_alone(pairs):
    updates, again, other = (BatchSampler(pairs, 1000, seed) for seed in (0, 0, 1))
    assert len(updates) <= 1.1 * pairs.lengths[pairs.usable].sum(axis=0).max() / 1000 + 1
    first, later = set(updates.rows(0)), set(updates.rows(len(updates)))
    assert later == set(again.rows(len(updates))) and first == set(again.rows(0))
    assert first != later and first != set(other.rows(0))


@settings(derandomize=True, deadline=None)
@given(st.lists(st.tuples(st.integers(1, 60), st.integers(1, 60))), st.integers(1, 400))
def test_micro_batches_lose_nothing_and_fit(lengths, limit):
    pairs = [([number] * s, [number] * t) for number, (s, t) in enumerate(lengths)]
    parts = list(micro_batches(pairs, limit))
    assert sorted(pair for part in parts for pair in part) == pairs
    for part in parts:
        assert len(part) == 1 or len(part) * max(len(side) for pair in part for side in pair) <= limit


@settings(derandomize=True, deadline=None)
@given(st.lists(st.tuples(st.integers(1, 60), st.integers(1, 60)), min_size=1))
def test_halves_and_groups_lose_nothing_and_the_halves_are_even(lengths):
    pairs = [([number] * s, [number] * t) for number, (s, t) in enumerate(lengths)]
    parts = [[pair for group in like_lengths(half) for pair in group] for half in halves(pairs)]
    assert sorted(parts[0] + parts[1]) == pairs
    first, second = (sum(len(source) + len(target) for source, target in part) for part in parts)
    assert 0 <= second - first < 2 * max(map(sum, lengths))


def test_a_few_long_pairs_do_not_pad_the_rest():
    short, long = ([0] * 10, [0] * 10), ([0] * 20, [0] * 20)
    assert [*map(padded_tokens, like_lengths([long, *[short] * 100, long]))] == [2000, 80]
    assert len(like_lengths([long, short, short])) == 1


def test_groups_bring_unlike_lengths_into_one_update(pairs):
    def spread(groups):
        updates = BatchSampler(pairs, 200, groups=groups)
        return np.mean([np.ptp(pairs.lengths[updates.rows(step), 1]) for step in range(len(updates))])

    assert spread(1) < 0.1 and spread(2) > 0.5


def test_target_counts_are_of_the_target_side(texts, pairs):
    tokenizer = learn_vocabulary(texts)
    ids = np.concatenate(tokenizer(list(texts["target"])).input_ids)
    assert (pairs.target_counts(len(tokenizer)) == np.bincount(ids, minlength=len(tokenizer))).all()


def test_ids_are_the_tokenizers_on_both_sides_of_a_chunks_edge(texts):
    rows = [(f"a </s> {i}", f"{i} b") for i in range(BATCH + 2)]
    tokenizer = learn_vocabulary(texts)
    tokenizer(["a", "b c"], padding=True, truncation=True, max_length=2)  # the backend remembers these
    pairs = tokenise(cached("edge", lambda _: rows, "edge")[0], tokenizer)
    for index in (0, BATCH - 1, BATCH, BATCH + 1):
        assert [list(side) for side in pairs[index]] == tokenizer(list(rows[index])).input_ids


def test_cached_ids_are_mapped_and_not_copied(texts, pairs):
    again = tokenise(texts, learn_vocabulary(texts))
    assert (again.lengths == pairs.lengths).all() and not again[0][0].flags.owndata
