import random
import time

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from vanilla_transformer.app.text.segments import join, segment
from vanilla_transformer.app.text.spans import Kind, Span, as_text, protect, with_codes_enclosed

SPANS = {
    Kind.NAME: r"""https://a.org/x_(y)?q=1&b=2 www.a.de anna.b+c@example.org <https://a.org> example.com/docs
        `ls` <code>ls</code> foo() max_length getName /usr/bin C:\a\b.txt src/main.py --dry-run @bob C++
        {name} {{x}} ${a} {} %s %1$s %(name)s %@ $HOME <file> <x/> %Y-%m {h}:{m} :name .env
        {0} %.2f %1 %d/%d A320 v1.2.3 550e8400-e29b-41d4-a716-446655440000""",
    Kind.NUMBER: "4711 $4,711.50 -5 50% 20°C 10:30 2024-05-01 4x4 7b ½ ٤٢ $5m 10kg .5 6'2\"",
    Kind.MARK: "🐶 👨‍👩‍👧 🇩🇪 👍🏽 ❤️ 1️⃣ :) © → &amp; [1] <img> </b> <!--x-->",
    Kind.BREAK: r"</p> <br/> \n",
}


@pytest.mark.parametrize("kind", SPANS)
def test_each_span_is_found_whole_and_without_the_punctuation_after_it(kind):
    for text in SPANS[kind].split():
        _, span, rest = protect([f"See {text}, then go."])
        assert (span.text, span.kind, rest) == (text, kind, ", then go.")


@pytest.mark.parametrize(
    "text",
    [
        "It is, e.g., his and/or hers. McDonald's R&D isn't z.B. here! A T-shirt... Mr.Smith, Ph.D.",
        "The dog(s) [sic] (re)load--fast—at km/h & more: 'tis the boys' “rock'n'roll” (etc.).",
        "-Hallo, Lehrer*innen: Ein- und Verkauf, „gut“ oder »schlecht«?! ¿Qué? L’eau – « oui » ; col·legi",
        "Т.е. «кто-то» сказал; Τι κάνεις; Բարև՛ ձեզ։ נ״ל בית־ספר",
        "می\u200cخواهم، چرا؟ यह है। ሰላም፡ዓለም።",
        "他说：“你好（吗）？”《书》、「ジョン・スミス」。 안녕하세요, 세계! สวัสดีๆ",
    ],
)
def test_language_is_no_span(text):
    assert protect([text]) == [text]


@pytest.mark.parametrize("number", ["+1 (555) 123-4567", "+49 30 1234567", "(555) 123-4567"])
def test_a_phone_number_is_one_span(number):
    assert as_text(protect([f"Call {number} now."])[1:2]) == number


def test_a_span_ends_where_chinese_starts():
    assert [as_text([piece]) for piece in protect(["发到a@b.org吧"])] == ["发到", "a@b.org", "吧"]


@pytest.mark.parametrize(
    "text",
    [
        "«%name%» «$t(app.name)» «$(PRODUCT_NAME)» «%1$#@dogs@» «%Ln» «%Id» «%[2]d» «[X0X]»",
        r"«:py:func:`fetch`», «\|product\|». «:material-arrow-right:» Like this«::» a«\N»dog a«\h»dog",
        r"""«\newline» «C:\new\table» «%first name%» «<% a b %>» «[[a b]]» «$t(a, b)» a «[NAME]» «"%s"»""",
        "(«2019») (see «%s») «3»rd «7b» «1990»s «3»-year-old «{n}»-day «%name%»'s Hello,«%name%»!",
        "«&»red«» E«&»xit«» «m²» dog«¹» «_»two words«_» «MP3»-Player «__init__» «*.txt»",
        "你好«%名字%»。 «%name%»님",
    ],
)
def test_the_edges_of_a_span(text):
    pieces = protect([text.replace("«", "").replace("»", "")])
    assert "".join(x if isinstance(x, str) else f"«{x.text}»" for x in pieces) == text


SIGNS = "%$#@^|=+\\§¤"
BRACKETS = ["", "()", "[]", "{}", "<>", "⟦⟧", "::", "!!", "__", "//", "??", ";;"]


def generated_placeholders(count):
    """A name inside signs and brackets. One with only round or square brackets would be prose."""
    choose = random.Random(0)
    for _ in range(count):
        sigil, inner = ("".join(choose.choices(SIGNS, k=choose.randint(0, most))) for most in (2, 1))
        text = inner + choose.choice(["name", "Name", "user_name", "user.name", "NAME", "0", "имя"]) + inner
        brackets = choose.choices(BRACKETS, k=2)
        for pair in brackets:
            text = pair[:1] + text + pair[1:]
        if sigil or inner or set(brackets) - {"", "()", "[]"}:
            yield sigil + text + choose.choice(["", sigil[::-1]])


@pytest.mark.parametrize(
    "frame", ["A man gives @ a ball.", "@ runs.", "He sees @.", "Hi, @, and (see @) go!"]
)
def test_a_placeholder_of_any_syntax_is_protected_whole(frame):
    def as_read(placeholder):
        parts = segment(protect([frame.replace("@", placeholder)]), "en")
        pieces = [piece for part in parts for piece in (*part.before, *part.sentence, *part.after)]
        return as_text(piece if isinstance(piece, str) else "@" for piece in pieces)

    assert {text: read for text in generated_placeholders(500) if (read := as_read(text)) != frame} == {}


@pytest.mark.parametrize(
    "text, expected",
    [
        ("Drink H<sub>2</sub>O on 5 m<sup>2</sup> now", ["H<sub>2</sub>O", "5", "m<sup>2</sup>"]),
        (
            "A dog<sup>1</sup> and a <ruby>cat<rt>neko</rt></ruby> run",
            ["<sup>1</sup>", "<ruby>", "<rt>neko</rt>", "</ruby>"],
        ),
        ("A 🐶 🐶 🐶 runs", ["🐶 🐶 🐶"]),
    ],
)
def test_markup_inside_a_word_and_a_row_of_marks_are_one_span(text, expected):
    (part,) = segment(protect([text]), "en")
    assert [piece.text for piece in part.sentence if isinstance(piece, Span)] == expected


@pytest.mark.parametrize(
    "fragment", ["🐶", "🐶 ", "🇩", "{{", "{% ", "[[", "<code>", "<!--", "*a ", "\n ", "(", "a.", "狗"]
)
def test_a_long_row_of_one_fragment_takes_linear_time(fragment):
    """The bound is generous: it takes a fraction of a second."""
    text, started = f"A dog. A {fragment * 5_000} runs.", time.process_time()
    parts = segment(protect([text]), "en")
    assert as_text(join(parts, [part.sentence for part in parts], "en", "en")) == text
    assert time.process_time() - started < 5


def test_an_address_that_holds_a_code_is_one_span_without_the_full_stop():
    pieces = with_codes_enclosed(["See http://a.org/", Span("%s", Kind.NAME, is_markup=True), "."], as_text)
    assert [piece.text for piece in pieces if isinstance(piece, Span)] == ["http://a.org/%s"]


def test_soft_hyphens_go_and_the_word_breaks_of_thai_stay():
    assert protect(["gui\xadtar\u200bs ไป\u200bมา"]) == ["guitars ไป\u200bมา"]


@pytest.mark.parametrize(
    "text",
    [
        '"«A dog runs.» «A cat sits.»"',
        "  - [x] «A dog runs.» 🐶",
        "\t1) «Go.»\r\n(b) «Stop.»\t«Now»\r\n",
        "# «A dog»",
        "«File not found»: %s",
        "A. «Go.»\nIV. «Stop.»\n«Home» | «A dog»",
        "«<b>A dog</b> runs.» <i>«A cat sits.»</i>",
        '«"Stop," he said.» «He said "go."»',
        "<p>«One»</p><p>«Two»<br>«Three<br>and four»</p>",
        "«Go to https://a.org/A.B?x.» «Run `a. B` now.» anna@example.org",
        "1. 2. * * * 🙂",
    ],
)
def test_what_surrounds_a_sentence_is_set_aside(text):
    parts = segment(protect([text.replace("«", "").replace("»", "")]), "en")
    marked = [[*x.before, *(["«", *x.sentence, "»"] if x.sentence else []), *x.after] for x in parts]
    assert "".join(map(as_text, marked)) == text


@pytest.mark.parametrize(
    "text, source, target, expected",
    [("Go. Stop.", "en", "zh", "XX"), ("走。停。", "zh", "en", "X X"), ("Go.  Stop.", "en", "de", "X  X")],
)
def test_spaces_between_sentences_follow_the_target_language(text, source, target, expected):
    assert join(segment(protect([text]), source), [["X"], ["X"]], source, target) == [expected]


FRAGMENTS = [
    *" ".join(SPANS.values()).split(),
    *"Aa .!\"'()\n\r\t-*",
    "<b>",
    "<i>",
    "</i>",
    "1) ",
    ". A",
    "  ",
]


@settings(derandomize=True, database=None, deadline=None, max_examples=300)
@given(st.lists(st.sampled_from(FRAGMENTS) | st.characters(max_codepoint=0x10FF, exclude_characters="\xad")))
def test_the_segments_of_any_text_add_up_to_it(fragments):
    text = "".join(fragments)
    parts = segment(protect([text]), "en")
    assert as_text(join(parts, [part.sentence for part in parts], "en", "en")) == text
    assert not any(
        isinstance(p, Span) and "\n" in p.text and not p.is_word for x in parts for p in x.sentence
    )
