import pytest
from stub_translation import dog, translated, translated_pieces, written

from vanilla_transformer.app.text import icu
from vanilla_transformer.app.text.spans import as_text

PLURAL = "{n, plural, offset:1 =0 {no dog} one {a dog} other {# dogs}}"


@pytest.mark.parametrize(
    "text, wanted",
    [
        (f"I see {PLURAL}.", ["I see no dog.", "I see a dog.", "I see # dogs."]),
        (
            "{a,select,x{{n,plural,one{a dog}other{# dogs}}}other{{name}}} ran",
            ["a dog ran", "# dogs ran", "{name} ran"],
        ),
        ("{n, selectordinal, one {#st dog''s '{'} other {}}", ["#st dog's '{'"]),
        (f"{PLURAL} and {PLURAL}", [f"{PLURAL} and {PLURAL}", *["no dog", "a dog", "# dogs"] * 2]),
        (f"<b>%s</b> sees {PLURAL}", [f"<b>%s</b> sees {PLURAL}", "no dog", "a dog", "# dogs"]),
    ],
)
def test_each_branch_is_translated_and_the_syntax_holds(text, wanted):
    assert [*map(as_text, icu.split([text]).texts)] == wanted
    assert as_text(translated_pieces([text], dog)) == dog(text)


@pytest.mark.parametrize(
    "text", ["a {b} c", "{n, plural, one {a}", "{n, plural, }", f"{PLURAL} }}", "{n, select, a {" * 2000]
)
def test_other_braces_are_left_to_the_pipeline(text):
    assert icu.split([text]).texts == [[text]]


def test_only_what_the_translations_share_leaves_the_braces():
    message = icu.split(["There {n, plural, one {is a dog} other {are # dogs}} here."])
    count = message.texts[1][1]
    found = message.join([["Hier ist ein Hund."], ["Hier sind ", count, " Hunde."]])
    assert as_text(found) == "Hier {n, plural, one {ist ein Hund} other {sind # Hunde}}."


def test_what_the_model_writes_is_no_syntax():
    message = icu.split(["{n, plural, other {# dogs}}"])
    found = message.join([["} l'", message.texts[0][0], " {#"]])
    assert as_text(found) == "{n, plural, other {) l’# (＃}}"


def test_a_form_for_one_that_also_serves_21_shows_its_number():
    def into(language, text):
        return as_text(translated_pieces([text], dog, language))

    plural = "{n, plural, one {a dog} other {# dogs}}"
    assert into("ru", plural) == "{n, plural, =1 {a Hund} one {# Hunds} other {# Hunds}}"
    assert into("de", plural) == dog(plural)
    assert into("ru", "{n, plural, =1 {a} one {b} other {#}}") == "{n, plural, =1 {a} one {#} other {#}}"
    assert into("ru", counted := plural.replace("a dog", "# dog")) == dog(counted)


def test_a_plural_in_angulars_xliff_keeps_its_codes(tmp_path):
    text = '{VAR_PLURAL, plural, =1 {one dog} other {<x id="INTERPOLATION"/> dogs}}'
    source = f"<xliff><file><trans-unit><source>{text}</source></trans-unit></file></xliff>"
    assert f">{dog(text)}</target>" in translated(written(tmp_path, "a.xlf", source), dog)
