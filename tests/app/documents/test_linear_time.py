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


def test_the_fuzzer_tells_quadratic_time_from_linear(monkeypatch):
    monkeypatch.setattr(fuzz_time, "SIZES", (1_000,))
    recipe = Recipe("", "a", "", "", "")
    assert fuzz_time.finding(Target(re.compile(r"\w+;").search, []), recipe)
    assert not fuzz_time.finding(Target(re.compile(r"\b\w++;").search, []), recipe)
    assert fuzz_time.main(["--trials", "1", "docx", "i18next"]) == 0
