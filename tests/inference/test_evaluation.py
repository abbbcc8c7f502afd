import json
import random
import subprocess
import sys
from pathlib import Path
from statistics import fmean, stdev

import pytest
import sacrebleu

from vanilla_transformer import Translator
from vanilla_transformer.cli import main
from vanilla_transformer.data.sample import sample_splits
from vanilla_transformer.errors import UserError
from vanilla_transformer.inference.evaluation.comparison import MAX_COMPARED, compare, welch_test
from vanilla_transformer.inference.metrics import make_bleu, score

RELEASED = Path(__file__).parents[1] / "released/7e30015"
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


@pytest.mark.parametrize("name", ["de.po", "out.hyp", "remembered.txt"])
def test_the_translations_replace_no_file_and_no_memory(trained, data, tmp_path, capsys, name):
    (output := tmp_path / name).write_text("Someone's work\n")
    command = ["evaluate", f"--model={trained}", f"--data={data}", f"--output={output}"]
    assert main(command + [f"--memory={output}", "--overwrite"] * (name == "remembered.txt")) == 1
    assert "Choose another" in capsys.readouterr().err and output.read_text() == "Someone's work\n"
    if name == "out.hyp":
        assert main([*command, "--overwrite"]) == main(command) == 0  # it then holds the very same
        assert len(output.read_text("utf-8").splitlines()) == 40


def test_a_failure_leaves_no_output(trained, data, tmp_path):
    assert main(f"evaluate --model {trained} --data {data} --beams 5000 --output {tmp_path}/out".split()) == 1
    assert not (tmp_path / "out").exists()


def test_compound_split_is_the_papers_tokenisation(tmp_path, capsys):
    pytest.importorskip("sacremoses")
    hypotheses = write(
        tmp_path / "h", ["Das Rich-Text-Format ist z. B. “gut”， sagt sie.", "Ein a-b-c Test."]
    )
    references = write(
        tmp_path / "r", ['Das Rich-Text-Dokument ist z. B. "gut", sagt er.', "Ein a-b-d Test."]
    )
    line = "Das Rich ##AT##-##AT## Text ##AT##-##AT## {} ist z. B. &quot; gut &quot; , sagt {} ."
    ours = [line.format("Format", "sie"), "Ein a ##AT##-##AT## b-c Test ."]  # matches do not overlap
    theirs = [line.format("Dokument", "er"), "Ein a ##AT##-##AT## b-d Test ."]
    flags = ["--hypotheses", hypotheses, "--references", references, "--target", "de"]
    found = evaluate(capsys, *flags, "--tokenize", "compound-split")
    assert found["bleu"] == pytest.approx(sacrebleu.corpus_bleu(ours, [theirs], tokenize="none").score)
    assert "|tok:compound-split|" in found["signature"] and found["chrf"] == evaluate(capsys, *flags)["chrf"]


@pytest.mark.parametrize("name", ["none", "intl", "char", "zh"])
def test_any_tokeniser_of_sacrebleus_can_be_chosen(trained, data, tmp_path, capsys, name):
    write(data.with_suffix(".de"), references := [line.replace("en ", "en-") for line in TARGETS])
    found = evaluate(
        capsys, "--model", trained, "--data", data, "--tokenize", name, "--output", tmp_path / "o"
    )
    expected = sacrebleu.corpus_bleu(
        (tmp_path / "o").read_text("utf-8").splitlines(), [references], tokenize=name
    )
    assert found["bleu"] == pytest.approx(expected.score) and f"|tok:{name}|" in found["signature"]


def test_an_unknown_tokeniser_is_refused_with_the_known_ones():
    with pytest.raises(UserError, match="13a.*compound-split; not 'moses'"):
        make_bleu("de", "moses")


def damaged(share, seed):
    choose = random.Random(seed)
    return [" ".join("x" if choose.random() < share else word for word in line.split()) for line in TARGETS]


def test_runs_are_summarised_and_compared_over_seeds(tmp_path, capsys):
    def files(*shares):
        return [write(tmp_path / str(share), damaged(share, str(share))) for share in shares]

    steady, worse, erratic = files(0.1, 0.11, 0.12), files(0.3, 0.31, 0.32), files(0.02, 0.33, 0.5)
    flags = ["--references", write(tmp_path / "references", TARGETS), "--hypotheses"]
    found = evaluate(capsys, *flags, *steady, "--baseline", worse[0], "--baseline", *worse[1:])
    for scores, paths in ((found, steady), (found["baseline"], worse)):
        each = [evaluate(capsys, *flags, path)["bleu"] for path in paths]
        assert [run["bleu"] for run in scores["runs"]] == each
        assert (scores["bleu"], scores["bleu_sd"]) == pytest.approx((fmean(each), stdev(each)))
    assert found["p_value"] < 0.01
    # One seed of the erratic baseline is clearly worse, but that says little about the next.
    assert evaluate(capsys, *flags, steady[0], "--baseline", erratic[2])["p_value"] < 0.01
    assert evaluate(capsys, *flags, *steady, "--baseline", *erratic)["p_value"] > 0.2
    assert main(["evaluate", *flags, *steady, "--baseline", *worse]) == 0
    assert f"BLEU {found['bleu']:.2f} (sd {found['bleu_sd']:.2f})" in capsys.readouterr().out


def test_runs_that_agree_do_not_make_one_sentences_difference_significant(caplog):
    baseline = ["x", *TARGETS[1:]]
    assert compare([TARGETS] * 3, [baseline] * 3, [TARGETS], make_bleu("de"))["p_value"] > 0.2
    assert "its own seed" in caplog.text


def test_several_models_are_runs_of_one(trained, exported, data, tmp_path, capsys):
    found = evaluate(capsys, "--model", trained, "--model", exported, "--baseline", trained, "--data", data)
    assert len(found["runs"]) == 2 and found["runs"][0] == found["baseline"] and found["p_value"] > 0.2
    assert main(f"evaluate --model {trained} {exported} --data {data} --output {tmp_path}/o".split()) == 1
    assert "is for one run, but 2" in capsys.readouterr().err


def test_the_t_test_gives_the_tables_values():
    """5% of the time, |t| exceeds 2.776 with 4 degrees of freedom, 4.303 with 2, and 1.96 with many."""
    assert welch_test([x + 2.776 * (2 / 3) ** 0.5 for x in (-1, 0, 1)], [-1, 0, 1]) == pytest.approx(
        0.05, abs=1e-4
    )
    assert welch_test([4.303 * (4 / 3) ** 0.5], [-1, 0, 1]) == pytest.approx(0.05, abs=1e-4)
    assert welch_test([1.96, 1.96], [0, 0], other_variance=1) == pytest.approx(0.05, abs=1e-4)


def test_the_report_says_where_translations_fail(tmp_path, capsys):
    long = " ".join(f"w{i}" for i in range(24))
    references = ["er kommt nicht heute an.", "sie geht nicht gern weg.", "", long, "das ist nicht so gut."]
    hypotheses = ["er kommt heute an.", "sie geht doch gern weg!", "", long[:21], references[4]]
    flags = [
        "--hypotheses",
        write(tmp_path / "h", hypotheses),
        "--references",
        write(tmp_path / "r", references),
    ]
    report = evaluate(capsys, *flags, "--report")["report"]
    assert report["length_ratio"] == pytest.approx(24 / 42)
    groups = [(row["length"], row["sentences"], row["length_ratio"]) for row in report["by_length"]]
    assert groups == [("0-10", 4, 17 / 18), ("21-30", 1, 7 / 24)]
    assert report["missed"][0] == {"word": "nicht", "times": 2, "out_of": 3}
    assert report["added"] == [{"word": "doch", "times": 1, "out_of": 1}]
    assert [each["line"] for each in report["worst"]] == [4, 2, 1]
    assert main(["evaluate", *flags, "--report"]) == 0
    assert "nicht (2 of 3)" in capsys.readouterr().out


def test_sentences_that_are_in_the_memory_are_counted_and_the_others_scored_apart(
    trained, data, tmp_path, capsys
):
    """The references are not what the model would write, so only a leak can match them."""
    write(data.with_suffix(".de"), references := [f"Also so: {line}" for line in TARGETS])
    write(tmp_path / "memory.en", [*SOURCES[:9], SOURCES[9].upper()[:-1]])
    write(tmp_path / "memory.de", references[:10])
    flags = ["--model", trained, "--baseline", trained, "--data", data, "--memory", tmp_path / "memory"]
    found = evaluate(capsys, *flags, "--output", tmp_path / "out")
    written, others = (tmp_path / "out").read_text("utf-8").splitlines(), found["memory"]["unmatched"]
    assert written[:9] == references[:9] and found["bleu"] > found["baseline"]["bleu"] + 3
    assert (found["memory"]["matched"], others["sentences"]) == (10, 30)
    assert others["bleu"] == score(written[10:], references[10:])["bleu"] and "p_value" in others
    assert main(["evaluate", *map(str, flags)]) == 0
    assert "In the memory: 10 of the 40 sentences" in capsys.readouterr().out
    everything = Translator.from_pretrained(trained).evaluate(data, memory=data.with_name("test"))
    assert everything["memory"] == {"matched": 40, "unmatched": None}


def test_the_length_limit_can_be_raised():
    """This barely trained model never ends a sentence."""
    pytest.importorskip("ctranslate2")
    for name in ("finished", "ctranslate2"):
        engine = Translator.from_pretrained(RELEASED / name, extra_length=70)._engine
        (source,) = engine.encode(["The man."])
        assert len(engine.search([source.ids], 1, 0.6, 1)[0][0].tokens) == len(source) + 70


def test_too_large_a_comparison_is_refused():
    lines = ["a"] * (MAX_COMPARED + 1)
    with pytest.raises(UserError, match="at most 50,000"):
        compare([lines], [lines], [lines], make_bleu("de"))


@pytest.mark.parametrize(
    ("language", "text"), [("th", "ฉันชอบกินข้าวผัด"), ("khm", "ខ្ញុំចូលចិត្តញ៉ាំបាយ"), ("lo", "ຂ້ອຍມັກກິນເຂົ້າ")]
)
def test_a_script_without_spaces_scores_100_against_itself(language, text):
    scores = score([text], [text], language)
    assert scores["bleu"] == pytest.approx(100) and "tok:char" in scores["signature"]
