"""Inputs that once took quadratic time or worse. scripts/fuzz_time.py looks for more."""

import re

import fuzz_time
import pytest
from fuzz_time import TARGETS, Recipe, Target

SIZE, GENEROUS = 100_000, 4  # characters, and seconds of processor time.


@pytest.mark.parametrize(
    "name, start, repeated, end",
    [
        ("markdown", "a <", "a", ""),
        ("markdown", "", "if a<b then go. ", ""),
        ("markdown", "a", "{{ a dog runs ", ""),
        ("markdown", "a", "{% a dog runs ", ""),
        ("markdown", "a", "[[ a dog runs ", ""),
        ("markdown", "a", "<code> a dog runs ", ""),
        ("html", "<p translate=no>", "<b></i>", ""),
        ("srt", "", "a\n", ""),
        ("vtt", "", "<i>a</i>\n", ""),
        ("po", "", 'a dog runs on the beach"\n"', ""),
        ("sentences", "", "😀 ", ""),
        ("spans", "", "狗", "$"),
        ("android", "", "http://", "'"),
    ],
)
def test_a_long_input_is_read_quickly(name, start, repeated, end):
    target = TARGETS[name]
    text = Recipe(target.before + start, repeated, "", "", end + target.after).text(SIZE)
    assert fuzz_time.seconds(target, text) < GENEROUS


def test_the_fuzzer_tells_quadratic_time_from_linear():
    """The times are computed, since measured ones depend on what else the machine is doing."""
    recipe = Recipe("", "a", "", "", "")
    assert fuzz_time.finding(lambda text: (len(text) / 50_000) ** 2, recipe)
    assert fuzz_time.finding(lambda text: fuzz_time.TIME_LIMIT, recipe)
    assert not fuzz_time.finding(lambda text: len(text) / 50_000, recipe)
    assert not fuzz_time.finding(lambda text: len(text) * min(len(text), 10_000) / 10**9, recipe)  # bounded


def test_the_fuzzer_measures_time_and_runs_its_targets(capsys):
    assert fuzz_time.seconds(Target(re.compile(r"\w+;").search, []), "a" * 10_000) > 0.001
    fuzz_time.main(["--trials", "1", "docx", "i18next"])
    report = capsys.readouterr().out
    assert "in 2 trials" in report and "Error" not in report
