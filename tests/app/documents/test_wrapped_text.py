"""A sentence that is broken over lines or cues is translated as one."""

import textwrap

import pytest
from stub_translation import dog, texts, translated, written

from vanilla_transformer.app.documents import read_document
from vanilla_transformer.app.documents.plain import has_wrapped_paragraphs
from vanilla_transformer.app.text.spans import Span, as_text
from vanilla_transformer.data.directions import Direction
from vanilla_transformer.data.sample import sample_splits

PARAGRAPH = (
    "A man in a blue shirt is standing on a ladder and cleaning a window while his dog waits. "
    "Two young children are playing with a red ball in the park. A well-known woman and her dog walk by."
)


@pytest.mark.parametrize("width", [40, 72, 100])
@pytest.mark.parametrize("first, rest", [("", ""), ("    ", ""), ("> ", "> "), ("- ", "  "), ("1. ", "   ")])
def test_a_wrapped_paragraph_is_one_text_and_is_wrapped_again(tmp_path, width, first, rest):
    lines = textwrap.wrap(PARAGRAPH, width, initial_indent=first, subsequent_indent=rest)
    path = written(tmp_path, "a.txt", "\r\n".join(["Title", "=====", "", *lines, "", "The end", ""]))
    assert texts(path) == ["Title", PARAGRAPH, "The end"] and has_wrapped_paragraphs(path, "utf-8")
    options = {"initial_indent": first, "subsequent_indent": rest, "break_on_hyphens": False}
    new = textwrap.wrap(dog(PARAGRAPH), max(map(len, lines)), **options)
    assert translated(path, dog) == "\r\n".join(["Title", "=====", "", *new, "", "The end", ""])


@pytest.mark.parametrize(
    "first, space, second",
    [
        ("Ein Mann in einem blauen Hemd steht auf einer Leiter und putzt ein", " ", "Fenster."),
        ("一个穿着蓝色衬衫的男人站在梯子上擦窗户，他的狗在下面等", "", "着他。"),
    ],
)
def test_a_line_may_go_on_without_a_small_letter(tmp_path, first, space, second):
    path = written(tmp_path, "a.txt", f"{first}\n{second}\n")
    assert texts(path) == [first + space + second] and translated(path) == f"{first}\n{second}\n"


@pytest.mark.parametrize("side", [0, 1])
@pytest.mark.parametrize("change", [str, str.lower, lambda x: x.rstrip("."), lambda x: x.lower().rstrip(".")])
def test_a_sentence_to_a_line_stays_line_for_line(tmp_path, side, change):
    lines = [change(pair[side]) for pair in sample_splits()["train"][:200]]
    for count in (2, 5, 200):
        assert texts(written(tmp_path, "a.txt", "\n".join(lines[:count]))) == lines[:count]


@pytest.mark.parametrize(
    "text",
    [
        "Dear Anna and all the family,\nthank you for the lovely flowers,\nsee you on Sunday.",
        "Things to bring for the long trip\nwarm socks and a woollen hat\nbread and cheese for two days\n"
        "a map of the northern hills\nsomething to read at night",
    ],
)
def test_short_lines_that_are_of_like_length_by_chance_stay_apart(tmp_path, text):
    assert texts(written(tmp_path, "a.txt", text)) == text.split("\n")


def test_only_a_txt_file_is_taken_for_wrapped(tmp_path):
    lines = textwrap.wrap(PARAGRAPH, 72)
    assert texts(written(tmp_path, "train.en", "\n".join(lines))) == lines


def srt(*cues, step=2):
    times = (f"00:00:{step * n:02},000 --> 00:00:{step * n + 1:02},900" for n in range(len(cues)))
    return "".join(
        f"{n}\n{time}\n{cue}\n\n" for n, (time, cue) in enumerate(zip(times, cues, strict=True), 1)
    )


@pytest.mark.parametrize(
    "cues, units",
    [
        (["A man is playing", "with his dog.", "He sits."], ["A man is playing\nwith his dog.", "He sits."]),
        (["<i>A man plays with</i>", "{\\an8}<i>Anna.</i>"], ["A man plays with\nAnna."]),
        (["A man plays...", "...with his dog."], ["A man plays\nwith his dog."]),
        (["A man plays with", "- Stop!"], None),
        (["Chapter One", "A man plays."], None),
        (["[dog barks]", "A man plays."], None),
        (["A man plays", "A dog runs"], None),
    ],
)
def test_a_sentence_over_several_cues_is_one_text(tmp_path, cues, units):
    path = written(tmp_path, "a.srt", srt(*cues))
    assert texts(path) == (units or cues) and translated(path, dog) == dog(srt(*cues))


def test_a_long_pause_ends_a_sentence(tmp_path):
    assert len(texts(written(tmp_path, "a.srt", srt("A man plays", "with his dog.", step=10)))) == 2


def test_each_cue_gets_words_and_whole_tags_wherever_the_mark_between_them_goes(tmp_path):
    path = written(tmp_path, "a.srt", srt("A <b>big</b> man plays", "with his black dog."))
    document = read_document(path, "utf-8", Direction("en", "de"))
    bold, end, mark = (piece for piece in document.units[0].pieces if isinstance(piece, Span))
    assert document.write([["Ein ", bold, "sehr", mark, "großer", end, " Mann."]]) == srt(
        "Ein <b>sehr</b>", "<b>großer</b> Mann."
    )
    assert document.write([[mark, "Ein Mann spielt mit dem Hund."]]) == srt(
        "Ein Mann spielt", "mit dem Hund."
    )
    assert document.write([["Ja.", mark]]) == srt("Ja.", "…") and as_text([mark]) == "\n"


@pytest.mark.parametrize(
    "body",
    [
        "\r\r00:00.000 --> 00:01.000\rA dog.\r\rid\r00:02.000 --> 00:03.000\rA dog.",
        "\n\n-->\n00:00.000 --> 00:01.000\nA dog.\nfoo-->\n00:02.000 --> 00:03.000\n   A dog.\n",
        "\nRegion: id=a\n\nstray words\n\n00:00.000 --> x\ncat\n\n00:00.000-->00:01.000 align:end\nA dog.\n",
    ],
)
def test_webvtt_is_read_as_players_read_it(tmp_path, body):
    found = translated(written(tmp_path, "a.vtt", f"WEBVTT{body}"), lambda x: dog(x).replace("cat", "Katze"))
    assert found == dog(f"WEBVTT{body}").replace("\r", "\n")


def test_webvtt_settings_may_follow_the_time_without_a_space(tmp_path):
    text = "WEBVTT\n\n00:00.000 --> 00:01.000align:end\nA dog.\n\n00:02.000 --> 00:03.000\0\nA dog.\n"
    assert translated(written(tmp_path, "a.vtt", text), dog) == dog(text)


def test_a_cue_that_comes_back_unchanged_is_not_touched(tmp_path):
    text = "WEBVTT\n\n00:00.000 --> 00:01.000\nA&nbsp;> \r\n a\rman.\n\n00:02.000 --> 00:03.000\nA dog.\n"
    assert translated(written(tmp_path, "a.vtt", text), dog) == dog(text)


def test_a_cue_of_protected_words_keeps_them(tmp_path):
    text = "WEBVTT\n\n00:00.000 --> 00:01.000\nA dog runs to\n\n00:01.000 --> 00:02.000\nexample.org/a_b\n"
    assert translated(written(tmp_path, "a.vtt", text), dog) == dog(text)
