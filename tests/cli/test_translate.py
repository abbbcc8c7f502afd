"""Documents, glossaries and confidence, through the command line and with the released model."""

import json
from pathlib import Path

import pytest

from vanilla_transformer import Translator
from vanilla_transformer.cli import main

MODEL = Path(__file__).parents[2] / "model_cards/multi30k-en-de"
ENGLISH, GERMAN = "A dog runs on the beach.", "Ein Hund rennt am Strand."


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Writes the files, and gives the command's status, output and messages."""
    monkeypatch.chdir(tmp_path)

    def run(line, **files):
        for name, text in files.items():
            Path(name.replace("_", ".")).write_bytes(text.encode())
        return main(["translate", "--model", str(MODEL), *line.split()]), *capsys.readouterr()

    return run


def test_a_document_is_written_or_printed_whole(run):
    text = f"# A dog runs\n\n> A man in a **blue** shirt\n> is playing a guitar.\n\n    {ENGLISH}\n"
    expected = (
        f"# Ein Hund rennt\n\n> Ein Mann in einem **blauen** Hemd\n> spielt Gitarre.\n\n    {ENGLISH}\n"
    )
    assert run("--input a.md", a_md=text) == (0, expected, "a.md: 0 of 2 texts are doubtful.\n")
    assert run("--input a.md --output b.md")[:2] == (0, "") and Path("b.md").read_text("utf-8") == expected
    assert sorted(path.name for path in Path().iterdir()) == ["a.md", "b.md"]


def test_a_sentence_over_a_cues_lines_is_translated_as_one(run):
    cue = "1\r\n00:00:01,000 --> 00:00:02,000\r\n{}\r\n{}\r\n"
    status, out, _ = run("--input a.srt", a_srt=cue.format("A woman is reading", "a book on a bench."))
    assert out.split()[4:] == ["Eine", "Frau", "liest", "auf", "einer", "Bank", "ein", "Buch."]
    assert status == 0 and out.count("\r\n") == out.count("\n") == 4


@pytest.mark.parametrize(
    "line, message",
    [
        ("--input a.csv --output b", "a.csv is CSV"),
        ("--input a.txt --output ./a.txt", "would be overwritten"),
        ("--input a.txt --glossary b --output b", "would be overwritten"),
        ("--input a.txt --output no/b", "Cannot write"),
        ("--input a.txt --output .", "is not a file"),
        ("--input a.txt --overwrite", "goes with --output"),
        ("--output b hello", "one --input"),
        ("--input a.srt --output b --overwrite", "a.srt, line 1"),
        ("--input a.txt --glossary none.tsv", "none.tsv"),
        ("--input a.txt --glossary a.csv --n-best 2", "no --glossary"),
    ],
)
def test_a_refusal_leaves_every_file_as_it_was(run, line, message):
    status, out, err = run(line, a_csv=ENGLISH, a_txt=ENGLISH, a_srt=ENGLISH, b=ENGLISH)
    assert (status, out) == (1, "") and message in err and err.count("\n") == 1
    assert [path.read_text() for path in Path().iterdir()] == [ENGLISH] * 4


def test_a_full_disk_leaves_the_old_output_and_no_draft(run, monkeypatch):
    def fail(descriptor):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr("os.fsync", fail)
    assert run("--input a --output b", a=ENGLISH, b=ENGLISH)[0] == 1
    assert [path.read_text() for path in Path().iterdir()] == [ENGLISH] * 2


def test_a_format_that_is_not_handled_gets_a_warning_without_an_output(run):
    status, out, err = run("--input a.csv", a_csv=ENGLISH)
    assert (status, out) == (0, GERMAN + "\n") and "a.csv is CSV" in err and "line by line" in err


def test_doubtful_lines_are_named_counted_and_ranked_lower(run):
    lines = [ENGLISH, "", "Quantum chromodynamics explains confinement.", "A man reads 你好 on a sign."]
    _, out, err = run("--input a.txt", a_txt="\n".join(lines))
    assert "a.txt, line 4: The model has no token for '你好'" in err
    assert err.endswith("a.txt: 2 of 4 lines are doubtful (line 3, 4).\n")
    rows = [json.loads(row) for row in run("--input a.txt --jsonl")[1].splitlines()]
    assert [row["translation"] for row in rows] == out.splitlines()
    assert rows[1] == {"translation": "", "confidence": 1, "warnings": []}
    assert [[warning.split(":")[0] for warning in row["warnings"]] for row in rows[2:]] == [
        ["unfamiliar"]
    ] * 2
    assert rows[0]["confidence"] > 2 * rows[2]["confidence"] and rows[0]["warnings"] == []
    found = Translator.from_pretrained(MODEL).translate_with_confidence(lines)
    assert [row["confidence"] for row in rows] == pytest.approx([x.confidence for x in found], abs=1e-3)


@pytest.mark.parametrize(
    "name, terms", [("g_tsv", "dog\tKöter\n"), ("g_csv", "de;en\r\nKöter;dog\r\nWauwau;dog\r\n;cat\r\n")]
)
def test_a_glossary_is_a_file_of_pairs(run, name, terms):
    status, out, err = run(f"--input a --glossary {name.replace('_', '.')}", a=ENGLISH, **{name: terms})
    assert (status, out) == (0, "Ein Köter rennt am Strand.\n")
    assert ("further translations of a term" in err) == ("Wauwau" in terms)


@pytest.mark.parametrize("line", ["--input a", "--input a --jsonl", "--input a --output b", "--input a.md"])
def test_a_glossary_that_matches_nothing_is_reported(run, line):
    files = {"a": ENGLISH, "a_md": ENGLISH, "right_tsv": "dog\tKöter\n", "swapped_tsv": "Köter\tdog\n"}
    assert "no term of the glossary" not in run(f"{line} --glossary right.tsv", **files)[2]
    assert "glossary occurs in it. The first term is 'Köter'" in run(f"{line} --glossary swapped.tsv")[2]


def test_an_existing_document_is_replaced_only_when_asked(run):
    status, _, err = run("--input a.md --output b.md", a_md=ENGLISH, b_md="Mine.")
    assert status == 1 and "overwrite" in err and Path("b.md").read_text() == "Mine."
    assert run("--input a.md --output b.md --overwrite")[0] == 0 and Path("b.md").read_text() == GERMAN


def test_a_memory_is_used_shown_and_never_overwritten(run):
    files = {
        "a": f"{ENGLISH}\nA dog runs on the grass.\nTwo girls dance!\n",
        "m_tsv": f"en\tde\n{ENGLISH}\tWau.\n",
    }
    exact, near, none = map(json.loads, run("--input a --memory m.tsv --jsonl", **files)[1].splitlines())
    match = {"score": 1, "source": ENGLISH, "target": "Wau."}
    assert exact == {"translation": "Wau.", "confidence": 1, "warnings": [], "match": match}
    assert 0.5 < near["match"]["score"] < 1 and none["match"] is None
    assert run("--input a --memory m.tsv --output b")[0] == 0 and Path("b").read_text().startswith("Wau.\n")
    assert "would be overwritten" in run("--input a --memory m.tsv --output m.tsv --overwrite")[2]


def test_a_wrapped_paragraph_is_printed_as_one(run):
    text = "A young woman in a red shirt is reading a\nbook on a bench in the park.\n"
    whole = run("--input a", a=text.replace("\n", " ", 1))[1]
    assert run("--input a.txt", a_txt=text)[1].split() == whole.split()
