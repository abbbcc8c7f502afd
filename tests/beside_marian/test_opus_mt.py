"""The oddities of published OPUS-MT models, each planted in a small one that has learnt some sentences.

They come from Transformers' converter, its pull requests 4290, 25459 and 30173, and its issues 26216
and 45005.
"""

import json
import re
import shutil
import zipfile
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from opus import PAIRS, save_opus, stock_marian
from runs import metric
from safetensors.torch import load_file, save_file
from torch.testing import assert_close
from transformers import MarianMTModel, MarianTokenizer
from transformers.trainer_pt_utils import LabelSmoother

from vanilla_transformer import Translator, train
from vanilla_transformer.data.batches import collate
from vanilla_transformer.data.directions import Direction, choose_direction, config_fields
from vanilla_transformer.errors import UserError
from vanilla_transformer.inference.loading import load_model
from vanilla_transformer.sharing.export import export
from vanilla_transformer.training.loss import Loss, Shortlist
from vanilla_transformer.training.packing import pack

SOURCES, TARGETS = map(list, zip(*PAIRS[:12], strict=True))
SHARED, BIAS = "model.shared.weight", "final_logits_bias"


def likely_pad(weights):
    """The converter appends a row and a bias of zero, however low the real tokens' logits lie."""
    weights[BIAS] = weights[BIAS] - 25
    weights[BIAS][0, -1] = weights[SHARED][-1] = 0


def stale_head(weights):
    weights["lm_head.weight"] = torch.randn_like(weights[SHARED])


def stale_head_and_no_shared(weights):
    stale_head(weights)
    weights["model.decoder.embed_tokens.weight"] = weights.pop(SHARED)


def only_head(weights):
    weights["lm_head.weight"] = weights.pop(SHARED)


def every_copy(weights):
    for name in ("model.encoder.embed_tokens.weight", "model.decoder.embed_tokens.weight", "lm_head.weight"):
        weights[name] = weights[SHARED].clone()


def half_positions(weights):
    angles = torch.arange(512.0)[:, None] / 10000 ** (torch.arange(16) / 16)
    for stack in ("encoder", "decoder"):
        weights[f"model.{stack}.embed_positions.weight"] = torch.cat([angles.sin(), angles.cos()], 1).half()


def all_half(weights):
    weights.update({name: weight.half() for name, weight in weights.items()})


def planted(folder, copy, *oddities, old_layout=False):
    """`old_layout` has a pickle, and the settings of the search in config.json."""
    weights = load_file(shutil.copytree(folder, copy) / "model.safetensors")
    for plant in oddities:
        plant(weights)
    save_file(weights, copy / "model.safetensors", {"format": "pt"})
    if old_layout:
        torch.save(weights, copy / "pytorch_model.bin")
        config, search = (json.loads((copy / f"{x}config.json").read_text()) for x in ("", "generation_"))
        search = {name: search[name] for name in ("num_beams", "bad_words_ids", "max_length")}
        legacy = {"forced_eos_token_id": 0, "_num_labels": 3, "static_position_embeddings": True}
        (copy / "config.json").write_text(json.dumps(config | search | legacy))
        for name in ("model.safetensors", "generation_config.json"):
            (copy / name).unlink()
    return copy


def stock_translations(folder, **search):
    marian, tokenizer = MarianMTModel.from_pretrained(folder), MarianTokenizer.from_pretrained(folder)
    output = marian.generate(**tokenizer(SOURCES, padding=True, return_tensors="pt"), **search)
    return tokenizer.batch_decode(output, skip_special_tokens=True)


@pytest.fixture(scope="module")
def expected(learnt_opus):
    found = stock_translations(learnt_opus)
    assert found == TARGETS
    return found


@pytest.mark.parametrize(
    ("oddities", "old_layout"),
    [
        ([likely_pad], False),
        ([stale_head], False),
        ([stale_head_and_no_shared], False),
        ([only_head], False),
        ([half_positions], False),
        ([likely_pad, every_copy, half_positions], True),
        ([likely_pad, stale_head, half_positions, all_half], True),
    ],
    ids=lambda value: "+".join(x.__name__ for x in value) if isinstance(value, list) else f"old={value}",
)
def test_both_engines_translate_as_stock_marian_does(learnt_opus, expected, tmp_path, oddities, old_layout):
    folder = planted(learnt_opus, tmp_path / "odd", *oddities, old_layout=old_layout)
    export(folder, "ctranslate2", tmp_path / "export")
    scores = Translator.from_pretrained(learnt_opus).score(SOURCES, TARGETS[::-1])
    for translator in map(Translator.from_pretrained, (folder, tmp_path / "export")):
        for beams in (1, None):
            assert translator.translate(SOURCES, beams=beams, split_sentences=False) == expected
        assert translator.score(SOURCES, TARGETS[::-1]) == pytest.approx(scores, rel=0.01)


def test_a_likely_pad_changes_no_search_score_or_loss(learnt_opus, expected, tmp_path):
    folder, unseen = (
        planted(learnt_opus, tmp_path / "odd", likely_pad),
        [source for source, _ in PAIRS[20:40]],
    )
    tokenizer = MarianTokenizer.from_pretrained(folder)
    batch = tokenizer(SOURCES, text_target=TARGETS[::-1], padding=True, return_tensors="pt")
    assert MarianMTModel.from_pretrained(folder)(**batch).logits.softmax(-1)[..., -1].mean() > 0.9
    assert stock_translations(folder) == expected
    clean, odd = map(Translator.from_pretrained, (learnt_opus, folder))
    assert odd.translate(unseen, split_sentences=False) == clean.translate(unseen, split_sentences=False)

    ignored = {**batch, "labels": batch.labels.masked_fill(batch.labels == tokenizer.pad_token_id, -100)}
    loss = stock_marian(folder)(**ignored).loss
    assert_close([odd.model(**x).loss for x in (batch, ignored)], [loss, loss], atol=1e-3, rtol=0)
    assert_close(odd.model.train()(**batch).loss, clean.model.train()(**batch).loss, atol=1e-3, rtol=0)

    export(folder, "marian", tmp_path / "marian")
    assert stock_translations(tmp_path / "marian") == expected


def test_every_way_to_the_training_loss_leaves_pad_out(learnt_opus, tmp_path):
    model, tokenizer = load_model(planted(learnt_opus, tmp_path / "odd", likely_pad))
    rows = tokenizer(SOURCES, text_target=TARGETS[::-1])
    pairs = [tuple(map(np.array, pair)) for pair in zip(rows.input_ids, rows.labels, strict=True)]
    loss, pad, cpu = Loss(model, 0.0).train(), tokenizer.pad_token_id, torch.device("cpu")
    batch, everything = collate(pairs, pad, cpu), Shortlist(torch.arange(pad + 1), torch.ones(pad + 1))
    found = [
        loss.plain(batch, 0.0),
        loss(batch),
        loss(batch, everything),
        loss(pack(pairs, pad, 1, cpu, False)),
    ]
    assert_close(found, [found[0]] * 4, rtol=1e-4, atol=0)
    for each in found:
        (gradient,) = torch.autograd.grad(each, model.lm_head.bias)
        assert gradient[pad] == 0 and gradient.any()

    settings = {"steps": 1, "learning_rate": 1e-9, "anchor": 0, "source": "en", "target": "de"}
    run = train(PAIRS[:12] * 3, tmp_path / "run", from_model=tmp_path / "odd", **settings)
    assert metric(run.output, "validation_loss")[1] < 0.1


@pytest.mark.parametrize(
    ("tags", "meant"),
    [
        (
            "cjy_Hans cmn cmn_Hans cmn_Hant cmn_Latn lzh yue yue_Hans yue_Hant",
            "zh:cmn_Hans zho:cmn_Hans zh-CN:cmn_Hans zh-TW:cmn_Hant zh-Hant:cmn_Hant "
            "zh_HK:cmn_Hant cmn:cmn yue:yue",
        ),
        ("apc ara ara_Latn arq arz", "ar:ara Arabic:ara ar-Latn:ara_Latn arz:arz"),
        ("pob por", "pt:por pt-PT:por pt-BR:pob"),
        ("srp_Cyrl srp_Latn hrv", "sr:srp_Cyrl sr-Latn:srp_Latn hr:hrv"),
        ("fr fr_BE fr_CA zh_CN zh_TW", "fra:fr fr-CA:fr_CA zh:zh_CN zh-Hant:zh_TW"),
        ("cmn_Hans yue", "zh:cmn_Hans zh-TW:"),
    ],
)
def test_a_code_chooses_the_tag_that_it_means(tags, meant):
    directions = [["en", tag] for tag in tags.split()]
    config = SimpleNamespace(directions=directions, source_language="en", target_language=None)
    for code, tag in (each.split(":") for each in meant.split()):
        if not tag:
            with pytest.raises(UserError, match="does not translate"):
                choose_direction(config, None, code)
            continue
        assert choose_direction(config, None, code).target == tag
        assert config_fields([Direction("en", code)], config)["target_language"] == tag  # in fine-tuning


W = "http://schemas.openxmlformats.org/wordprocessingml/2006/main"
DOCUMENTS = {
    "a.xlf": '<xliff version="1.2" xmlns="urn:oasis:names:tc:xliff:document:1.2"><file source-language="en">'
    '<body><trans-unit id="1"><source>The man</source></trans-unit></body></file></xliff>',
    "a.html": '<html lang="en"><p>The man</p></html>',
    "a.po": 'msgid ""\nmsgstr "Project-Id-Version: a\\n"\n\nmsgid "The man"\nmsgstr ""\n',
}


@pytest.mark.parametrize(("code", "tag"), [("fr", "fr"), ("zh-TW", "zh-Hant")])
def test_a_document_gets_a_valid_language_tag(tmp_path, code, tag):
    folder = save_opus(tmp_path / "model", ("en", "mul"), ["fra", "cmn_Hans", "cmn_Hant"])
    translator = Translator.from_pretrained(folder, extra_length=0)
    for name, text in DOCUMENTS.items():
        (tmp_path / name).write_text(text)
        translator.translate_file(tmp_path / name, tmp_path / f"new.{name}", target=code)
        written = re.search(
            r'(?:target-language="|lang="|Language: )([\w-]+)', (tmp_path / f"new.{name}").read_text("utf-8")
        )
        assert written[1] == (tag.replace("-", "_") if name == "a.po" else tag)
    with zipfile.ZipFile(tmp_path / "a.docx", "w") as docx:
        run = '<w:r><w:rPr><w:lang w:val="en-GB"/></w:rPr><w:t>The man</w:t></w:r>'
        docx.writestr(
            "word/document.xml", f'<w:document xmlns:w="{W}"><w:body><w:p>{run}</w:p></w:body></w:document>'
        )
    translator.translate_file(tmp_path / "a.docx", tmp_path / "new.docx", target=code)
    assert f'w:val="{tag}"' in zipfile.ZipFile(tmp_path / "new.docx").read("word/document.xml").decode()


def test_pad_has_no_probability_and_hardly_weighs_in_trainers_smoothing(tmp_path):
    translator = Translator.from_pretrained(save_opus(tmp_path / "opus"))
    model, batch = (
        translator.model,
        translator.tokenizer("The man.", text_target="Der Mann.", return_tensors="pt"),
    )
    output = model(**batch)
    log_p = output.logits.log_softmax(-1)
    assert log_p[..., model.config.pad_token_id].exp().max() < 1e-30
    real = [i for i in range(model.config.vocab_size) if i != model.config.pad_token_id]
    expected = 0.9 * output.loss - 0.1 * log_p[..., real].mean()
    assert LabelSmoother(0.1)(output, batch["labels"]).item() == pytest.approx(
        expected.item(), abs=11 / len(real)
    )
