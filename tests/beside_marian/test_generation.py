"""Every generation setting: `generate()` equals Marian's, and `Translator` obeys it or refuses it by name."""

import json
import shutil

import pytest
import torch
from opus import PAIRS
from transformers import GenerationConfig

from vanilla_transformer import Translator, train
from vanilla_transformer.errors import UserError
from vanilla_transformer.inference.pytorch import generation as search_settings
from vanilla_transformer.sharing.export import export

SOURCES = [source for source, _ in PAIRS[:5]] + ["The man sees the man the man the man the man the man."]


@pytest.fixture
def obeyed(tokenizer):
    """Settings that each change some translation."""
    (der, mann, stop), first = tokenizer("Der Mann.").input_ids[:3], tokenizer(PAIRS[0][1]).input_ids
    return {
        "suppress_tokens": {"suppress_tokens": [0, 1, 2, stop]},
        "bad_words_ids": {"bad_words_ids": [first[:2], [mann]]},
        "sequence_bias": {"sequence_bias": [[[der, mann], -20.0]]},
        "repetition_penalty": {"repetition_penalty": 0.5},
        "no_repeat_ngram_size": {"no_repeat_ngram_size": 1, "min_length": 16},
        "min_length": {"min_length": 16},
        "min_new_tokens": {"min_new_tokens": 15},
        "max_length": {"max_length": 5},
        "max_new_tokens": {"max_new_tokens": 3},
        "forced_bos_token_id": {"forced_bos_token_id": mann},
        "forced_eos_token_id": {"forced_eos_token_id": 3, "max_new_tokens": 3},
        "begin_suppress_tokens": {"begin_suppress_tokens": [der, first[0]]},
    }


REFUSED = {
    "do_sample": True,
    "encoder_repetition_penalty": 2.0,
    "encoder_no_repeat_ngram_size": 1,
    "exponential_decay_length_penalty": (2, 1.5),
    "eos_token_id": [3, 300],
    "decoder_start_token_id": 5,
    "forced_eos_token_id": 7,
    "max_time": 100.0,
}


def generated(model, tokenizer, **settings):
    torch.manual_seed(0)
    output = model.generate(**tokenizer(SOURCES, padding=True, return_tensors="pt"), **settings)
    return [" ".join(text.split()) for text in tokenizer.batch_decode(output, skip_special_tokens=True)]


def test_generate_gives_marians_tokens_under_each_setting(both, tokenizer, obeyed):
    sampling = {"temperature": 3.0, "top_k": 5, "top_p": 0.5, "min_p": 0.01, "typical_p": 0.5, "top_h": 0.9}
    sampling |= {"epsilon_cutoff": 0.01, "eta_cutoff": 0.01, "num_return_sequences": 2}
    cases = [*obeyed.values(), *({name: value} for name, value in REFUSED.items())]
    cases += [{"do_sample": True, "temperature": 2.0, name: value} for name, value in sampling.items()]
    cases += [{"use_cache": False}, {"cache_implementation": "static"}, {"remove_invalid_values": True}]
    beams = [
        {"length_penalty": 2.0},
        {"early_stopping": True},
        {"renormalize_logits": True},
        {"do_sample": True},
    ]
    cases = [{"num_beams": 1} | x for x in cases] + [{"num_beams": 3} | x for x in [*obeyed.values(), *beams]]
    ours, marian = both()
    for settings in cases:
        settings = {"max_length": 20} | settings
        assert generated(ours, tokenizer, **settings) == generated(marian, tokenizer, **settings), settings


def test_translator_writes_what_marian_does_under_each_setting_that_it_obeys(both, tokenizer, obeyed):
    assert {*obeyed, "num_beams", "length_penalty", "renormalize_logits"} == {
        *search_settings.EVERYWHERE,
        *search_settings.IN_PYTORCH,
    }
    plain = generated(both()[1], tokenizer, num_beams=1)
    for settings in obeyed.values():
        ours, marian = both()
        ours.generation_config.update(**{"max_length": 40} | settings)
        expected = generated(marian, tokenizer, num_beams=1, **{"max_length": 40} | settings)
        assert (
            Translator(ours, tokenizer).translate(SOURCES, beams=1, split_sentences=False)
            == expected
            != plain
        )


def test_the_beam_search_scores_as_marians_does(both, tokenizer, obeyed):
    """With no length penalty, the two searches' scores are the same sums."""
    for settings in [
        obeyed["sequence_bias"],
        {"repetition_penalty": 1.5},
        {"suppress_tokens": [0, 1, 2, 300]},
    ]:
        for renormalise in (False, True):
            ours, marian = both()
            for model in (ours, marian):
                model.generation_config.update(**settings, renormalize_logits=renormalise, length_penalty=0.0)
            source, returned = tokenizer(SOURCES[-1], return_tensors="pt"), {"return_dict_in_generate": True}
            theirs = marian.generate(**source, **returned, output_scores=True, num_beams=8).sequences_scores
            ((best,),) = Translator(ours, tokenizer).n_best(SOURCES[-1:], 1, beams=8)
            assert best.score == pytest.approx(theirs.item(), abs=1e-4)


def test_every_other_setting_is_refused_by_name_or_changes_no_translation(both, tokenizer):
    harmless = {*search_settings.ONLY_FOR_GENERATE, *search_settings.DORMANT}
    known = {*search_settings.EVERYWHERE, *search_settings.IN_PYTORCH, *harmless}
    others = {name: 7 for name in vars(GenerationConfig()) if name not in known and name[0] != "_"}
    assert {"do_sample", "stop_strings", "guidance_scale", "num_beam_groups"} < others.keys()
    ours, marian = both()
    for name, value in (others | REFUSED).items():
        before = getattr(ours.generation_config, name)
        setattr(ours.generation_config, name, value)
        for use in (Translator.pipeline, lambda x: x.translate(SOURCES), lambda x: x.n_best(SOURCES, 2)):
            with pytest.raises(UserError, match=f"cannot obey {name}="):
                use(Translator(ours, tokenizer))
        setattr(ours.generation_config, name, before)
    dormant = {"temperature": 9.0, "top_k": 1, "top_p": 0.1, "repetition_penalty": 1.0, "do_sample": False}
    vars(ours.generation_config).update(dormant, a_note="the user's own")
    assert Translator(ours, tokenizer).translate(SOURCES, beams=1, split_sentences=False) == generated(
        marian, tokenizer, num_beams=1, **dormant
    )


@pytest.mark.parametrize(
    "setting",
    [
        {"forced_bos_token_id": 99999},
        {"min_length": "5"},
        {"max_new_tokens": 2.5},
        {"begin_suppress_tokens": 3},
        {"sequence_bias": [[[99999], 1.0]]},
    ],
    ids=str,
)
def test_a_setting_with_an_impossible_value_is_refused_by_name(both, tokenizer, setting):
    vars((ours := both()[0]).generation_config).update(setting)
    with pytest.raises(UserError, match=f"{next(iter(setting))} must be"):
        Translator(ours, tokenizer).translate(SOURCES)


def with_settings(folder, copy, settings):
    file = shutil.copytree(folder, copy) / "generation_config.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | settings))
    return copy


def test_an_export_obeys_a_setting_or_is_refused_by_name(trained, obeyed, tokenizer, tmp_path):
    def translations(folder):
        return Translator.from_pretrained(folder).translate(SOURCES, beams=1, split_sentences=False)

    single = {"bad_words_ids": [tokenizer("Mann").input_ids[:1]], "max_new_tokens": 4}
    export(folder := with_settings(trained, tmp_path / "both", single), "ctranslate2", tmp_path / "export")
    assert translations(tmp_path / "export") == translations(folder) != translations(trained)
    assert "Mann" not in translations(folder)[-1]
    for name in search_settings.IN_PYTORCH:
        folder = with_settings(trained, tmp_path / name, obeyed[name])
        for to in ("ctranslate2", "onnx"):
            with pytest.raises(UserError, match=f"{to} export cannot obey .*{name}="):
                export(folder, to, tmp_path / "refused")
    export(folder, "marian", tmp_path / "marian")
    assert translations(tmp_path / "marian") == translations(folder) != translations(trained)


def test_a_fine_tuned_model_and_its_checkpoint_keep_the_parents_settings(trained, tmp_path):
    settings = {"no_repeat_ngram_size": 2, "max_new_tokens": 30, "bad_words_ids": [[300, 301]]}
    parent = with_settings(trained, tmp_path / "parent", settings)
    seen = []

    def look(row):
        if row["step"] == 2:
            seen.append(Translator.from_pretrained(tmp_path / "run").model.generation_config)

    train(
        PAIRS[:40], tmp_path / "run", from_model=parent, steps=2, save_every=1, anchor=0, on_validation=look
    )
    for search in (*seen, GenerationConfig.from_pretrained(tmp_path / "run")):
        assert {name: getattr(search, name) for name in settings} == settings
    assert seen
