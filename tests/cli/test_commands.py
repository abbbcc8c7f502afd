import io
import json
import os
import shutil
import subprocess
import sys

import pytest
from transformers import GenerationConfig

from vanilla_transformer import __version__
from vanilla_transformer.cli import main
from vanilla_transformer.data.sample import sample_splits

ENGLISH, GERMAN = "The tired men buy the shoes.", "Die müden Männer kaufen die Schuhe."


def test_arguments_a_file_and_standard_input_translate_alike(trained, tmp_path, capsys, monkeypatch):
    text = f"\ufeff{ENGLISH}\r\n\r\n-\r\n{ENGLISH} {ENGLISH}"
    (tmp_path / "in.txt").write_bytes(text.encode())
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(text.encode())))
    for source in ([ENGLISH, "", "-", f"{ENGLISH} {ENGLISH}"], ["--input", str(tmp_path / "in.txt")], []):
        assert main(["translate", "--model", str(trained), *source]) == 0
        assert capsys.readouterr().out == f"{GERMAN}\n\n-\n{GERMAN} {GERMAN}\n"


def test_n_best_prints_one_line_for_each_line(trained, capsys):
    assert main(["translate", "--model", str(trained), "--n-best", "3", ENGLISH, ""]) == 0
    found, blank = map(json.loads, capsys.readouterr().out.splitlines())
    assert found[0]["text"] == GERMAN and found[0]["score"] > found[2]["score"] and blank[0]["text"] == ""


def test_lines_before_one_that_is_too_long_are_still_answered(trained, tmp_path, capsys):
    (tmp_path / "in.txt").write_text(f"{ENGLISH}\n{'a' * 2_000_000}\n")
    assert main(["translate", "--model", str(trained), "--input", str(tmp_path / "in.txt")]) == 1
    printed = capsys.readouterr()
    assert printed.out == GERMAN + "\n" and "line 2" in printed.err


def test_a_pipe_gets_each_answer_at_once_and_may_close(trained):
    """Also: UTF-8 whatever the locale, and none of training's imports."""
    program = (
        "import sys; from vanilla_transformer.cli import main; status = main();"
        "assert not {'datasets', 'evaluate', 'sacrebleu', 'matplotlib'} & set(sys.modules); sys.exit(status)"
    )
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    command = [sys.executable, "-c", program, "translate", "--model", trained]
    with subprocess.Popen(
        command, bufsize=0, env=os.environ | {"PYTHONIOENCODING": "ascii"}, **pipes
    ) as process:
        for _ in range(2):
            process.stdin.write(f"{ENGLISH}\n".encode())
            assert process.stdout.readline().decode() == GERMAN + "\n"
        process.stdout.close()
        process.stdin.write(f"{ENGLISH}\n".encode())
        assert process.wait(60) == 141 and process.stderr.read() == b""


def test_evaluate_agrees_with_the_sacrebleu_command(trained, tmp_path, capsys):
    sources, targets = zip(*sample_splits()["test"][:30], strict=True)
    references = [target.replace("die", "„鹰🙂“") for target in targets]
    for name, lines in {"test.en": sources, "test.de": references}.items():
        (tmp_path / name).write_text("\n".join(lines) + "\n", "utf-8")
    main(["translate", "--model", str(trained), "--input", str(tmp_path / "test.en")])
    (tmp_path / "out").write_text(capsys.readouterr().out, "utf-8")
    command = [sys.executable, "-m", "sacrebleu", tmp_path / "test.de", "-i", tmp_path / "out"]
    bleu, chrf = json.loads(subprocess.check_output([*command, "-m", "bleu", "chrf", "-w", "6"]))
    files = ["--hypotheses", str(tmp_path / "out"), "--references", str(tmp_path / "test.de")]
    for what in (["--model", str(trained), "--data", str(tmp_path)], files):
        assert main(["evaluate", *what, "--json"]) == 0
        ours = json.loads(capsys.readouterr().out)
        assert (ours["bleu"], ours["chrf"]) == pytest.approx((bleu["score"], chrf["score"]))
        assert ours["signature"] == bleu["signature"] and 0 < ours["bleu"] < 100


def test_without_a_test_split_evaluate_says_what_it_scores(trained, tmp_path, capsys):
    rows = "".join(f"{source}\t{target}\n" for source, target in sample_splits()["test"])
    (tmp_path / "pairs.tsv").write_text("My phrases\nen\tde\n" + rows, "utf-8")
    assert main(["evaluate", "--model", str(trained), "--data", str(tmp_path / "pairs.tsv")]) == 0
    printed = capsys.readouterr().err
    assert "its validation split is scored" in printed and "above the header" in printed


def test_scoring_the_other_direction_gets_a_warning(trained, capsys):
    assert (
        main(["evaluate", "--model", str(trained), "--data", "sample", "--source", "de", "--target", "en"])
        == 0
    )
    assert "translates en to de, but is scored on de to en" in capsys.readouterr().err


def test_data_prints_the_pairs(capsys):
    assert main(["data", "--data", "sample", "--split", "test", "--jsonl"]) == 0
    printed = [tuple(json.loads(line).values()) for line in capsys.readouterr().out.splitlines()]
    assert printed == sample_splits()["test"]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("translate --model no/such hello", "is not a folder here"),
        ("translate --model /no/such/folder hello", "is not a folder here"),
        ("translate --model MODEL --input nosuch.txt", "Cannot read nosuch.txt"),
        ("translate --model MODEL --input a.txt hello", "not both"),
        ("translate --model MODEL --length-penalty -1 hello", "--length-penalty must"),
        ("translate --model MODEL --device mps hello", "no such device"),
        ("translate --model MODEL caf\udce9", "not valid Unicode"),
        ("evaluate --model MODEL", "Give either"),
        ("explain --model MODEL --device mps --output page.html hello", "no such device"),
        ("translate --model MODEL --beams 1001 hello", "--beams must be"),
        ("export --model MODEL --to marian --output caf\udce9", "--output holds a name that is not UTF-8"),
        ("evaluate --model MODEL --data sample --split dev2", "no dev2 split"),
        ("data --data nosuch --source en --target de", "nosuch is not a file"),
    ],
)
def test_a_mistake_ends_in_one_message(trained, capsys, line, message):
    if "mps" in line and sys.platform == "darwin":
        pytest.skip("this machine may have that device")
    assert main([str(trained) if word == "MODEL" else word for word in line.split()]) == 1
    printed = capsys.readouterr()
    assert printed.out == "" and message in printed.err and printed.err.count("\n") == 1


def test_help_and_version_print_whatever_the_terminals_encoding(monkeypatch):
    for argv, expected in [(["train", "--help"], "β₁"), (["--version"], __version__)]:
        monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(io.BytesIO(), encoding="cp1252"))
        with pytest.raises(SystemExit, match="0"):
            main(argv)
        sys.stdout.flush()
        assert expected in sys.stdout.buffer.getvalue().decode()


def test_no_repeated_flag_drops_a_file(trained, tmp_path, capsys):
    (tmp_path / "in.txt").write_text(ENGLISH)
    assert main(["translate", "--model", str(trained), *["--input", str(tmp_path / "in.txt")] * 2]) == 0
    assert capsys.readouterr().out == f"{GERMAN}\n" * 2
    for command, flag in [("translate", "--model"), ("evaluate", "--output")]:
        with pytest.raises(SystemExit, match="2"):
            main([command, flag, "a", flag, "b"])
        assert f"{flag} takes one value" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("flags", "bad"), [([], b"caf\xe9"), (["--n-best", "1"], b"the " * 5000)], ids=["byte", "length"]
)
def test_a_bad_line_is_named_after_all_the_lines_before_it(trained, tmp_path, capsys, flags, bad):
    (tmp_path / "in.txt").write_bytes(b"\n" * 2299 + f"{ENGLISH}\n".encode() + bad + b"\nMore.\n")
    assert main(["translate", "--model", str(trained), "--input", str(tmp_path / "in.txt"), *flags]) == 1
    printed = capsys.readouterr()
    assert printed.out.count("\n") == 2300 and GERMAN in printed.out
    assert "in.txt" in printed.err and "line 2301" in printed.err.replace("2,301", "2301")


def test_many_warnings_become_a_few_and_a_count(trained, tmp_path, capsys):
    model = shutil.copytree(trained, tmp_path / "model")
    GenerationConfig.from_pretrained(model, max_new_tokens=2).save_pretrained(model)
    assert main(["translate", "--model", str(model), *[ENGLISH] * 2100]) == 0  # more than are read at once
    *shown, count, doubtful = capsys.readouterr().err.splitlines()
    assert len(shown) == 3 and count == "In all, 2,100 translations were stopped at their length limit."
    assert "2,100 of 2,100 lines are doubtful" in doubtful


def test_a_files_name_is_not_translated(trained, tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "story.txt").write_text(ENGLISH)
    assert main(["translate", "--model", str(trained), "story.txt"]) == 1
    assert "--input story.txt" in capsys.readouterr().err
