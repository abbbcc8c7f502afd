import json
import shutil

import pytest

from vanilla_transformer import Translator
from vanilla_transformer.app.files import as_available
from vanilla_transformer.data.sample import sample_splits
from vanilla_transformer.errors import UserError

SOURCES, TARGETS = map(list, zip(*sample_splits()["test"][:24], strict=True))


@pytest.fixture
def translator(trained):
    return Translator.from_pretrained(trained)


def test_output_depends_on_neither_batch_nor_threads(translator, two_threads):
    alone = [translator.translate([source])[0] for source in SOURCES]
    assert translator.translate(SOURCES) == alone
    translator.batch_size = 5
    assert translator.translate(iter(SOURCES)) == alone


def test_every_sentence_of_a_line_is_translated_and_lines_stay_lines(translator):
    a, b, c = translator.translate(SOURCES[:3])
    assert translator.translate([" ".join(SOURCES[:3])]) == [f"{a} {b} {c}"]
    assert translator.translate([f"1. {SOURCES[0]} 42"]) == [f"1. {a} 42"]
    assert translator.translate([f"{SOURCES[0]}\n\n{SOURCES[1]}"]) == [f"{a}\n\n{b}"]


def test_lines_with_no_words_pass_through(translator):
    assert translator.translate(["", " ", "-", "* * *", "12."]) == ["", " ", "-", "* * *", "12."]
    assert translator.translate([]) == []


@pytest.mark.parametrize("line", ["the tired men buy the shoes and " * 300, "鹰" * 700])
def test_a_very_long_sentence_is_split_with_a_warning_and_nothing_is_dropped(translator, caplog, line):
    parts = translator.pipeline().model.wrap(line)
    assert "".join(parts) == line
    translator.translate([line], beams=1)
    assert max(len(ids) for ids in translator.tokenizer(parts).input_ids) <= 256
    assert f"translated in {len(parts)} parts" in caplog.text


def test_a_whole_segment_past_the_limit_is_refused_not_cut(translator):
    with pytest.raises(UserError, match="Segment 2 has 5,001 tokens"):
        translator.translate(["the", "the " * 5000], split_sentences=False)


def test_the_user_is_told_when_a_translation_never_ends(translator, caplog):
    translator.model.generation_config.suppress_tokens.append(translator.tokenizer.eos_token_id)
    translator.translate(SOURCES[:1])
    assert "stopped at its length limit" in caplog.text


def test_n_best_is_ranked_and_agrees_with_scoring(translator):
    (found,) = translator.n_best(SOURCES[:1], 6, length_penalty=0)
    assert len(found) == 6 and [t.score for t in found] == sorted((t.score for t in found), reverse=True)
    tokens = len(translator.tokenizer(found[0].text).input_ids)
    assert translator.score(SOURCES[:1], [found[0].text])[0] * tokens == pytest.approx(
        found[0].score, abs=1e-4
    )


def test_misaligned_pairs_score_lower(translator):
    right, wrong = (translator.score(SOURCES, targets) for targets in (TARGETS, TARGETS[1:] + TARGETS[:1]))
    assert all(r > w for r, w in zip(right, wrong, strict=True))
    assert translator.score(SOURCES[5:6], TARGETS[5:6]) == pytest.approx(right[5:6], abs=1e-5)


def test_mistaken_calls_are_named(translator):
    with pytest.raises(TypeError, match="list of strings"):
        translator.translate("The men.")
    with pytest.raises(UserError, match="beams"):
        translator.translate(SOURCES, beams=0)
    with pytest.raises(UserError, match="24 sources and 1 targets"):
        translator.score(SOURCES, TARGETS[:1])


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("config.json", None, "no config.json"),
        ("config.json", "{", "cannot be read"),
        ("config.json", json.dumps({"model_type": "bert"}), "of type bert"),
        ("config.json", json.dumps({"model_type": "vanilla_transformer", "d_ff": 0}), "d_ff"),
        ("model.safetensors", "cut short", "cannot be read"),
        ("model.safetensors", None, "model.safetensors"),
        ("tokenizer.json", None, "tokenizer.json"),
    ],
)
def test_a_broken_folder_gets_a_clear_error(trained, tmp_path, name, content, message):
    path = shutil.copytree(trained, tmp_path / "model") / name
    path.unlink() if content is None else path.write_text(content)
    with pytest.raises(UserError, match=message):
        Translator.from_pretrained(path.parent)


def test_input_is_read_only_a_little_ahead():
    read = []
    groups = as_available((read.append(i) or i for i in range(100_000)), 10)
    taken = next(groups) + next(groups)
    assert taken == list(range(len(taken))) and len(read) <= len(taken) + 11
