import copy
import json
import pickle

import pytest
from opus import PAIRS, save_opus
from tokenizers import AddedToken, Tokenizer
from transformers import AutoTokenizer, MarianTokenizer

from vanilla_transformer import Translator, VanillaTransformerTokenizer
from vanilla_transformer.inference.loading import load_model
from vanilla_transformer.sharing.export import export

SOURCES, TARGETS = map(list, zip(*PAIRS[:5], strict=True))
OURS = ["bpe", "byte-bpe", "word"]


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    folder = save_opus(tmp_path_factory.mktemp("opus") / "model")
    learnt = {kind: VanillaTransformerTokenizer(kind).train_new_from_iterator(PAIRS, 500) for kind in OURS}
    return learnt | {
        "marian": MarianTokenizer.from_pretrained(folder),
        "sentencepiece": load_model(folder)[1],
    }


@pytest.fixture(params=["marian", "sentencepiece", *OURS])
def each(request, made):
    """Stock Marian's is among them, so a test asks of ours only what Marian's does."""
    return copy.deepcopy(made[request.param])


def again(tokenizer, folder):
    tokenizer.save_pretrained(folder)
    return [tokenizer, AutoTokenizer.from_pretrained(folder), pickle.loads(pickle.dumps(tokenizer))]


ADDING_SPECIAL = {
    "additional": lambda x: x.add_special_tokens({"additional_special_tokens": [">>fr<<"]}),
    "extra": lambda x: x.add_special_tokens({"extra_special_tokens": [AddedToken(">>fr<<", special=True)]}),
    "mask": lambda x: x.add_special_tokens({"mask_token": ">>fr<<"}),
    "sep": lambda x: x.add_special_tokens({"sep_token": ">>fr<<"}),
    "add_tokens": lambda x: x.add_tokens([">>fr<<"], special_tokens=True),
}


@pytest.mark.parametrize("way", ADDING_SPECIAL)
def test_an_added_special_token_is_one_token_and_is_skipped_in_decoding(each, way, tmp_path):
    plain, size = each(SOURCES).input_ids, len(each)
    assert ADDING_SPECIAL[way](each) == 1
    for tokenizer in again(each, tmp_path):
        assert tokenizer.convert_tokens_to_ids(">>fr<<") == size and size in tokenizer.all_special_ids
        assert tokenizer(SOURCES).input_ids == plain
        assert tokenizer(f">>fr<< {SOURCES[0]}").input_ids == [size, *plain[0]]
        for text in (">>fr<< The man", "The >>fr<< man", "The man >>fr<<"):
            ids = tokenizer(text).input_ids
            assert ids.count(size) == 1 and ">>fr<<" in tokenizer.decode(ids)
            assert tokenizer.batch_decode([ids], skip_special_tokens=True) == ["The man"]


def test_an_added_word_is_kept_in_decoding_and_may_be_made_special_later(each, tmp_path):
    size = len(each)
    assert each.add_tokens(["zebra", "zebra"]) == 1 and each.add_tokens("zebra") == 0
    assert each.decode(each("The zebra").input_ids, skip_special_tokens=True).replace(" ", "") == "Thezebra"
    each.add_special_tokens({"additional_special_tokens": ["zebra"]})
    for tokenizer in again(each, tmp_path):
        ids = tokenizer("The zebra").input_ids
        assert size in ids and tokenizer.decode(ids, skip_special_tokens=True) == "The"


def test_special_tokens_may_be_given_when_it_is_opened(each, tmp_path):
    each.save_pretrained(tmp_path)
    opened = AutoTokenizer.from_pretrained(tmp_path, extra_special_tokens=[">>fr<<"], mask_token="<mask>")
    assert {len(each), len(each) + 1} <= set(opened(">>fr<< The <mask>").input_ids)


@pytest.mark.parametrize("side", ["right", "left"])
def test_truncation_and_padding(each, side):
    whole, end, pad = each(SOURCES).input_ids, each.eos_token_id, each.pad_token_id
    each.padding_side = each.truncation_side = side
    kept = [ids[:3] if side == "right" else ids[-4:-1] for ids in whole]
    assert each(SOURCES, truncation=True, max_length=4).input_ids == [[*ids, end] for ids in kept]
    longest = max(map(len, whole))
    for options, length in [
        ({"padding": True}, longest),
        ({"padding": "max_length", "max_length": 90}, 90),
        ({"padding": True, "pad_to_multiple_of": 16}, -(-longest // 16) * 16),
    ]:
        fill = [[pad] * (length - len(ids)) for ids in whole]
        expected = [
            ids + more if side == "right" else more + ids for ids, more in zip(whole, fill, strict=True)
        ]
        for found in each(SOURCES, **options), each.pad({"input_ids": whole}, **options):
            assert found.input_ids == expected
            assert found.attention_mask == [[int(x != pad) for x in ids] for ids in expected]
    assert each(SOURCES).input_ids == whole


def test_the_ways_to_encode_and_decode_agree(each):
    batch = each(SOURCES, text_target=TARGETS, return_special_tokens_mask=True, return_length=True)
    ids, tokens = batch.input_ids[0], each.tokenize(SOURCES[0])
    assert each.encode(SOURCES[0]) == ids == [*each.convert_tokens_to_ids(tokens), each.eos_token_id]
    assert each.convert_ids_to_tokens(ids, skip_special_tokens=True) == tokens
    assert each.convert_tokens_to_string(tokens) == SOURCES[0]
    assert each.batch_decode(batch.labels, skip_special_tokens=True) == TARGETS
    assert (
        each.decode(each(SOURCES[0], return_tensors="pt").input_ids[0], skip_special_tokens=True)
        == SOURCES[0]
    )
    assert batch.special_tokens_mask[0] == [0] * len(tokens) + [1] and batch.length[0] == len(ids)
    assert each.num_special_tokens_to_add() == 1 and len(each.get_vocab()) == len(each)


def test_a_call_leaves_nothing_in_what_is_saved(each, tmp_path):
    whole = each(SOURCES, padding=True).input_ids
    each(SOURCES, truncation=True, max_length=4, padding="max_length", padding_side="left")
    assert again(each, tmp_path)[1](SOURCES, padding=True).input_ids == whole


@pytest.mark.parametrize("to", ["marian", "ctranslate2", "onnx"])
def test_an_export_has_no_truncation_or_padding_of_its_own(trained, tmp_path, to):
    model, tokenizer = load_model(trained)
    tokenizer.add_special_tokens({"additional_special_tokens": [">>fr<<"]})
    model.resize_token_embeddings(len(tokenizer), mean_resizing=False)
    whole = tokenizer(f">>fr<< {SOURCES[0]}").input_ids
    tokenizer(SOURCES, truncation=True, max_length=4, padding="max_length")
    state = tokenizer.backend_tokenizer.to_str()
    for part in (model, tokenizer):
        part.save_pretrained(tmp_path / "model")
    (tmp_path / "model/tokenizer.json").write_text(state, "utf-8")  # as release 0.3 saved it
    export(tmp_path / "model", to, folder := tmp_path / "export")
    assert Tokenizer.from_file(str(folder / "tokenizer.json")).encode(f">>fr<< {SOURCES[0]}").ids == whole
    assert "max_length" not in json.loads((folder / "tokenizer_config.json").read_text())
    if to == "marian":
        assert AutoTokenizer.from_pretrained(folder)(f">>fr<< {SOURCES[0]}").input_ids == whole
    if to != "onnx":
        assert Translator.from_pretrained(folder)._engine.decode(whole) == SOURCES[0]


@pytest.mark.parametrize("kind", OURS)
def test_a_newly_trained_one_keeps_the_special_tokens_and_a_literal_end_stays_text(made, kind, tmp_path):
    """Marian's cannot be trained, and takes a literal `</s>` for the token."""
    old = copy.deepcopy(made[kind])
    old.add_special_tokens({"mask_token": "<mask>", "additional_special_tokens": [">>fr<<"]})
    new = old.train_new_from_iterator(TARGETS, 400, new_special_tokens=[">>es<<"])
    for tokenizer in again(new, tmp_path):
        ids = tokenizer(">>fr<< >>es<< <mask> </s> <pad>").input_ids
        found = [token for token in tokenizer.convert_ids_to_tokens(ids) if token != "<unk>"]
        assert [x for x in found if x in tokenizer.all_special_tokens] == [
            ">>fr<<",
            ">>es<<",
            "<mask>",
            "</s>",
        ]
        assert tokenizer.mask_token == "<mask>" and sorted(tokenizer.get_vocab().values()) == [
            *range(len(new))
        ]
    with pytest.raises(ValueError, match="special_tokens_map"):
        old.train_new_from_iterator(TARGETS, 400, special_tokens_map={"</s>": "[END]"})
