import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from vanilla_transformer.app.text.segments import WINDOW, split_line


@pytest.mark.parametrize(
    "language, text",
    [
        ("en", "Dr. Smith paid $3.50. |Did he? |Yes!"),
        ("de-DE", "Am 3. Mai kam z.B. er. |Gut."),
        ("de", "Der 3. Versuch gelang. |Er mag mich. |Hunde wurden gezählt. |12 fehlten."),
        ("hsb", "Wón přińdźe 14. decembra. |Derje."),
        ("cmn", "你好。|我很好！|他说：“你呢？”|「好。」"),
        ("ja", "こんにちは。|元気です。"),
        ("src", "One thing. |Another thing."),
        (None, "1. |Open the door. |Go in. |42"),
        ("en", '"A dog runs on the beach. |A man is playing a guitar. |Two girls are dancing."'),
        ("en", "“A dog runs. |A cat sits.” |'It is a boy's. |It is red.' |(One. |Two.)"),
        ("de", "„Ein Hund rennt. |Er bellt.“ |»Ja. |Nein.«"),
        ("en", 'A man holds a 12" pizza. |A dog runs. |A boy holds a 7" record.'),
        ("en", "A man is ill. |A dog runs. |He said no. |Dogs like art. |Cats like me. |Birds sing."),
        ("en", "He is in the U.S. |A dog eats pears, etc. |The cat is on Main St. |It is in St. Louis."),
        ("en", "A MAN IS ILL. |A DOG RUNS."),
        ("en", "See fig. 3, fig. B and Art. IV with Mr. J. Smith."),
        ("en", "We chose plan B\xa0. |A man chose plan C. |A dog waves."),
        ("en", '"Stop!" he said. |A sign says "Halt! Danger" in red.'),
    ],
)
def test_a_line_is_cut_where_its_sentences_end(language, text):
    assert split_line(text.replace("|", ""), language) == text.split("|")


@pytest.mark.parametrize(
    "language, sentence", [("en", "Then Dr. Smith went home. "), ("zh", "我们回家了吧。")]
)
def test_a_long_paragraph_is_cut_only_between_sentences(language, sentence):
    assert split_line(sentence * 1_000, language) == [sentence] * 1_000


def test_a_long_sentence_stays_whole():
    line = "and on " * WINDOW + "it went. "
    assert split_line(f"Go. Yes {line}Stop.", "en") == ["Go. ", f"Yes {line}", "Stop."]


@settings(derandomize=True, database=None, deadline=None, max_examples=200)
@given(
    st.text(st.sampled_from("AB a 1你..。!?\"'()„“»«\r\n\xa0\u2009\u2028…\ud800") | st.characters()),
    st.sampled_from(["en", "de", "zh", "ja", "el", "ar", "hy", "ru", None]),
    st.sampled_from([1, 200]),
)
def test_the_pieces_of_any_text_add_up_to_it(text, language, repeats):
    assert "".join(split_line(text * repeats, language)) == text * repeats
