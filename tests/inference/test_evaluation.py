import json
import subprocess
import sys

import pytest

from vanilla_transformer import Translator
from vanilla_transformer.cli import main
from vanilla_transformer.data.sample import sample_splits
from vanilla_transformer.errors import UserError
from vanilla_transformer.inference.metrics import MAX_COMPARED, compare, score

PAIRS = sample_splits()["test"][:40]
SOURCES, TARGETS = map(list, zip(*PAIRS, strict=True))


def write(path, lines):
    path.write_text("".join(line + "\n" for line in lines), "utf-8")
    return str(path)


def evaluate(capsys, *flags):
    assert main(["evaluate", *map(str, flags), "--json"]) == 0
    return json.loads(capsys.readouterr().out)


@pytest.fixture
def data(tmp_path):
    write(tmp_path / "test.en", SOURCES)
    write(tmp_path / "test.de", TARGETS)
    return tmp_path / "test"


def test_several_references_and_the_p_value_equal_the_sacrebleu_commands(tmp_path, capsys):
    first = write(tmp_path / "first", [line.replace("ie ", "xx ") for line in TARGETS])
    second = write(tmp_path / "second", [line.replace("en ", "yy ") for line in TARGETS])
    ours, theirs = (
        write(tmp_path / str(n), [line if i % n else line[9:] for i, line in enumerate(TARGETS)])
        for n in (5, 3)
    )
    command = [
        sys.executable,
        "-m",
        "sacrebleu",
        first,
        second,
        "-i",
        theirs,
        ours,
        "--paired-bs",
        "-f",
        "json",
    ]
    expected = [
        row["BLEU"] for row in json.loads(subprocess.check_output(command, stderr=subprocess.DEVNULL))
    ]
    found = evaluate(
        capsys, "--hypotheses", ours, "--baseline", theirs, "--references", first, "--references", second
    )
    assert [found["baseline"]["bleu"], found["bleu"]] == pytest.approx([row["score"] for row in expected])
    assert found["p_value"] == pytest.approx(expected[1]["p_value"]) and 0.002 < found["p_value"] < 1
    assert "nrefs:2" in found["signature"]
    assert all(
        evaluate(capsys, "--hypotheses", ours, "--references", one)["bleu"] < found["bleu"]
        for one in (first, second)
    )


def test_python_returns_what_the_command_prints(trained, data, tmp_path, capsys):
    translator, weaker = Translator.from_pretrained(trained), Translator.from_pretrained(trained)
    weaker.model.model.encoder.layers[0].self_attention.w_o.weight.data *= -1
    for part in (weaker.model, weaker.tokenizer):
        part.save_pretrained(tmp_path / "weaker")
    flags = [
        "--model",
        trained,
        "--data",
        data,
        "--baseline",
        tmp_path / "weaker",
        "--output",
        tmp_path / "out",
    ]
    printed = evaluate(capsys, *flags)
    assert printed == translator.evaluate(data, baseline=weaker)
    assert printed["p_value"] < 0.05 and printed["baseline"]["bleu"] == weaker.evaluate(data)["bleu"]
    assert (tmp_path / "out").read_text("utf-8").splitlines() == translator.translate(SOURCES)
    assert main(["evaluate", *map(str, flags)]) == 0
    assert f"p = {printed['p_value']:.3f}" in capsys.readouterr().out


def test_a_model_does_not_differ_from_itself(trained, data):
    assert Translator.from_pretrained(trained).evaluate(data, baseline=trained)["p_value"] == 1


def test_pairs_in_memory_and_repeated_corpora_are_all_scored(trained, data, capsys):
    assert Translator.from_pretrained(trained).evaluate(PAIRS)["sentences"] == 40
    assert evaluate(capsys, "--model", trained, "--data", data, "--data", "sample")["sentences"] == 190


def test_a_corpus_takes_further_references_of_its_own_length(trained, data, tmp_path):
    translator = Translator.from_pretrained(trained)
    own = write(tmp_path / "own", translator.translate(SOURCES))
    assert translator.evaluate(data, references=own)["bleu"] == pytest.approx(100)
    with pytest.raises(UserError, match="has 39 lines, but 40"):
        translator.evaluate(data, references=[write(tmp_path / "short", TARGETS[1:])])


def test_the_translations_never_replace_what_is_scored(trained, data):
    reference = data.with_suffix(".de")
    with pytest.raises(UserError, match="would be overwritten"):
        Translator.from_pretrained(trained).evaluate(data, output=reference)
    assert reference.read_text("utf-8").splitlines() == TARGETS


def test_too_large_a_comparison_is_refused():
    lines = ["a"] * (MAX_COMPARED + 1)
    with pytest.raises(UserError, match="at most 50,000"):
        compare(lines, lines, [lines], "de")


@pytest.mark.parametrize(
    ("language", "text"), [("th", "ฉันชอบกินข้าวผัด"), ("khm", "ខ្ញុំចូលចិត្តញ៉ាំបាយ"), ("lo", "ຂ້ອຍມັກກິນເຂົ້າ")]
)
def test_a_script_without_spaces_scores_100_against_itself(language, text):
    scores = score([text], [text], language)
    assert scores["bleu"] == pytest.approx(100) and "tok:char" in scores["signature"]
