import copy
import random
import re
import unicodedata

import pytest
from tokenizers import AddedToken, Tokenizer
from transformers import AutoTokenizer

from vanilla_transformer import VanillaTransformerTokenizer

AWKWARD = [
    *["鹰🙂„x“", "</s>", "<s>", "<pad>", "<unk>", "<0x41>", "<0xE9><0xB9><0xB0>", "▁", "Ġ", "\ufffd", "\0"],
    *[" ", "  ", "\t", "\n", "\u00a0", "\u2028", "\u200b", "\ufeff", "e\u0301", "ﬁ", "½", "İß", "👩‍👩‍👧"],
    *["don't", " , ", " .", "The", "Männer", "3.14", "مرحبا", "नमस्ते", "\\", "$A"],
]


def normalised(text):
    # Python alone counts the separators U+001C to U+001F as white space.
    return re.sub(r"[^\S\x1c-\x1f]+", " ", unicodedata.normalize("NFC", text)).strip(" ")


def random_texts(seed, count):
    rng = random.Random(seed)

    def piece():
        if rng.random() < 0.6:
            return rng.choice(AWKWARD)
        return chr(rng.choice([rng.randrange(0x250), rng.randrange(0xD800), rng.randrange(0x1F300, 0x1F700)]))

    return ["".join(piece() for _ in range(rng.randrange(12))) for _ in range(count)]


@pytest.fixture(scope="module", params=["bpe", "byte-bpe"])
def kind(request):
    return request.param


@pytest.fixture(scope="module", params=["clean corpus", "awkward corpus"])
def learnt(request, kind, pairs):
    extra = random_texts(0, 500) if request.param == "awkward corpus" else []
    return VanillaTransformerTokenizer(kind).train_new_from_iterator([*pairs, *extra], 700)


@pytest.fixture(scope="module", params=["new", "reloaded"])
def subwords(request, learnt, tmp_path_factory):
    if request.param == "new":
        return learnt
    folder = tmp_path_factory.mktemp("tokenizer")
    learnt.save_pretrained(folder)
    return AutoTokenizer.from_pretrained(folder)


def test_any_text_comes_back_unchanged_but_for_the_normalisation(subwords):
    texts = AWKWARD + random_texts(1, 500)
    decoded = subwords.batch_decode(subwords(texts).input_ids, skip_special_tokens=True)
    assert decoded == [normalised(text) for text in texts]


def test_the_only_special_token_in_any_text_is_its_end(subwords):
    for ids in subwords(["a </s> b<pad>", *AWKWARD]).input_ids:
        assert [i for i in ids if i in subwords.all_special_ids] == ids[-1:] == [subwords.eos_token_id]


def test_saving_keeps_the_class_the_kind_and_the_ids(subwords, learnt, kind):
    assert (type(subwords), subwords.kind) == (VanillaTransformerTokenizer, kind)
    assert subwords(random_texts(2, 100)).input_ids == learnt(random_texts(2, 100)).input_ids


@pytest.mark.parametrize("kind", ["bpe", "byte-bpe", "word"])
def test_the_same_corpus_gives_the_same_vocabulary(kind, pairs):
    corpus = [*pairs, *random_texts(3, 300)]  # more characters than the alphabet has room for, many tied
    first, second = (VanillaTransformerTokenizer(kind).train_new_from_iterator(corpus, 400) for _ in range(2))
    assert first.backend_tokenizer.to_str() == second.backend_tokenizer.to_str()
    assert sorted(first.get_vocab().values()) == list(range(400))


def test_special_ids_are_those_of_the_default_config(learnt, build):
    for name in ("pad_token_id", "bos_token_id", "eos_token_id"):
        assert getattr(learnt, name) == getattr(build().config, name)


def test_one_vocabulary_serves_both_languages(learnt):
    assert len(learnt.tokenize("the")) == len(learnt.tokenize("die")) == 1
    assert learnt("the man", text_target="der Mann").labels == learnt("der Mann").input_ids


def test_the_word_kind_has_whole_words_and_unknowns(tokenizer):
    assert tokenizer.tokenize("The man sees zebras.") == [" The", " man", " sees", "<unk>", "."]
    assert tokenizer.decode(tokenizer("The man sees.").input_ids, skip_special_tokens=True) == "The man sees."


def test_decoding_ignores_trainers_padding(tokenizer):
    assert tokenizer.batch_decode([[*tokenizer("the man").input_ids, -100, -100]]) == ["the man</s>"]


def test_an_unknown_kind_and_too_small_a_vocabulary_are_refused():
    with pytest.raises(ValueError, match="kind must be one of"):
        VanillaTransformerTokenizer("unigram")
    with pytest.raises(ValueError, match="vocab_size must be more than 260"):
        VanillaTransformerTokenizer().train_new_from_iterator(["text"], 200)


ADDED = ["<ph>", AddedToken("<num>", normalized=False)]


@pytest.mark.parametrize("kind", ["bpe", "byte-bpe", "word"])
def test_an_added_token_is_one_id_anywhere_and_the_text_is_unchanged(kind, tmp_path):
    tokenizer = VanillaTransformerTokenizer(kind).train_new_from_iterator(["He has (He) has."], 400)
    size = len(tokenizer)
    assert tokenizer.add_tokens(ADDED) == 2
    tokenizer.save_pretrained(tmp_path)
    backend = Tokenizer.from_file(str(tmp_path / "tokenizer.json"))
    for text in ["(<ph>)", "He has <num>.", "<ph>", "<num> has<ph><ph> <num>", " He  <ph> has <num> "]:
        ids = tokenizer(text).input_ids
        assert (ids.count(size), ids.count(size + 1)) == (text.count("<ph>"), text.count("<num>"))
        assert AutoTokenizer.from_pretrained(tmp_path)(text).input_ids == backend.encode(text).ids == ids
        assert tokenizer.decode(ids, skip_special_tokens=True) == backend.decode(ids) == normalised(text)
    assert sorted(tokenizer.get_vocab().values()) == list(range(len(tokenizer)))


def test_adding_tokens_changes_the_ids_of_no_other_text(subwords):
    spaces = [chr(code) for code in range(0x3001) if chr(code).isspace()]
    texts = AWKWARD + random_texts(4, 1000) + [f"{space}a{space}" for space in spaces]
    grown = copy.deepcopy(subwords)
    grown.add_tokens(ADDED)
    assert grown(texts).input_ids == subwords(texts).input_ids


def test_a_token_that_the_first_release_added_keeps_its_ids(learnt, tmp_path):
    old = copy.deepcopy(learnt)
    old.backend_tokenizer.add_tokens(["zebra"])
    old.save_pretrained(tmp_path)
    expected = [*learnt("the").input_ids[:-1], len(learnt), learnt.eos_token_id]
    assert AutoTokenizer.from_pretrained(tmp_path)("the zebra").input_ids == expected


@pytest.mark.parametrize("tagged", [False, True])
@pytest.mark.parametrize("any_kind", ["bpe", "byte-bpe", "word"])
def test_a_placeholder_is_one_token_with_the_spacing_of_a_word(any_kind, tagged, tmp_path):
    placeholders = ["⟦0⟧", "⟦1⟧", "⟦10⟧", "[x]"]
    new = VanillaTransformerTokenizer(any_kind)
    learnt = new.train_new_from_iterator(["a b (a) b."], 300, placeholders=placeholders)
    if tagged:
        learnt.add_tokens([">>de<<"])
    learnt.save_pretrained(tmp_path)
    for tokenizer in learnt, AutoTokenizer.from_pretrained(tmp_path):
        for mark in placeholders:
            (token,) = tokenizer.encode(mark, add_special_tokens=False)
            assert tokenizer.encode(f" {mark}", add_special_tokens=False) == [token]
            ids = tokenizer.encode(f"{mark}{mark} a ({mark})  {mark}.")
            assert ids.count(token) == 4
            assert tokenizer.decode(ids, skip_special_tokens=True) == f"{mark} {mark} a ( {mark}) {mark}."
            if tagged:
                assert tokenizer.encode(f">>de<< {mark}")[:-1] == [
                    len(tokenizer) - 1 - (any_kind == "word"),
                    token,
                ]
