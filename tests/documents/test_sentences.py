import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from vanilla_transformer.documents.sentences import WINDOW, join_sentences, split_line


@pytest.mark.parametrize(
    "language, sentences",
    [
        ("en", ["Dr. Smith paid $3.50.", "Did he?", "Yes!"]),
        ("de-DE", ["Am 3. Mai kam z.B. er.", "Gut."]),
        ("cmn", ["你好。", "我很好！", "你呢？"]),
        ("ja", ["こんにちは。", "元気です。"]),
        ("src", ["One thing.", "Another thing."]),
        (None, ["1.", "Open the door.", "Go in.", "42"]),
    ],
)
def test_a_line_is_split_into_its_sentences_and_joined_again(language, sentences):
    line = ("" if language in ("cmn", "ja") else " ").join(sentences)
    assert split_line(line, language) == sentences
    assert join_sentences(sentences, language) == line


@pytest.mark.parametrize("line", ["", " ", "-", "* * *", "12.", "\t🙂"])
def test_a_line_without_words_has_no_sentences(line):
    assert split_line(line, "en") == []


@pytest.mark.parametrize(
    "language, sentence", [("en", "Then Dr. Smith went home."), ("zh", "我们回家了吧。")]
)
def test_a_long_paragraph_is_cut_only_between_sentences(language, sentence):
    assert split_line(join_sentences([sentence] * 1_000, language), language) == [sentence] * 1_000


def test_a_long_sentence_stays_whole():
    line = "and on " * WINDOW + "it went."
    assert split_line(f"Go. Yes {line} Stop.", "en") == ["Go.", f"Yes {line}", "Stop."]


@settings(derandomize=True, database=None, deadline=None, max_examples=200)
@given(
    st.text(st.sampled_from("Aa 你.。!?\"'()„“»«\r\n\u2028…") | st.characters()),
    st.sampled_from(["en", "de", "zh", "ja", "el", "ar", "hy", "ru", None]),
    st.sampled_from([1, 200]),
)
def test_no_character_but_space_is_lost(text, language, repeats):
    line = "a" + text * repeats
    sentences = split_line(line, language)
    assert "".join("".join(sentences).split()) == "".join(line.split())
    assert len(join_sentences(sentences, language).splitlines()) == 1
