"""i18next JSON, Android XML and Apple .strings, as documents and as data."""

import json
from collections import Counter
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from stub_translation import dog, texts, translated, written

from vanilla_transformer.app.documents import read_document
from vanilla_transformer.data.directions import Direction
from vanilla_transformer.data.readers.app_string_formats import PARSERS
from vanilla_transformer.data.readers.app_strings import find_app_strings, read_app_strings
from vanilla_transformer.errors import UserError

SAMPLES = Path(__file__).parent / "samples"
NAMES = ["app.json", "app.xml", "app.strings"]


def sample(name):
    return (SAMPLES / name).read_text("utf-8")


def entries(name, text):
    return PARSERS[Path(name).suffix](text, Path(name)).values()


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le"])
def test_only_the_values_change(tmp_path, name, encoding):
    text = sample(name) if encoding == "utf-8" else "\ufeff" + sample(name).replace("\n", "\r\n")
    path = written(tmp_path, name, text, encoding)
    assert translated(path) == text
    found = translated(path, lambda x: dog(x).replace("cat", "Katze"))
    assert found == dog(text).replace('"Hunds', '"dogs').replace('\n"cat";', '\n"cat" = "Katze";')


@pytest.mark.parametrize(
    "name, content, text",
    [
        (
            "a.xml",
            '<resources><string name="a">\n  A\n  dog "  it\'s" \\u00e4&#228;\n</string></resources>',
            "A dog   it's ää",
        ),
        ("a.strings", r'a = "A \U00e4 \UD83D\UDE00 \101\\";', "A ä 😀 A\\"),
        ("a.json", r'{"a": "A \u00e4\/"}', "A ä/"),
    ],
)
def test_escapes_are_read_as_the_platform_reads_them(tmp_path, name, content, text):
    assert texts(written(tmp_path, name, content)) == [text]
    assert texts(written(tmp_path, name, translated(tmp_path / name))) == [text]


@settings(derandomize=True, database=None, deadline=None, max_examples=25)
@given(st.lists(st.sampled_from([*"\"'\\<>&@?;\n\t ä", "]]>", "/*", "<b>", "&lt;"]), min_size=1).map("".join))
@pytest.mark.parametrize("name", NAMES)
def test_what_the_model_writes_stays_text(name, new):
    document = read_document(SAMPLES / name, "utf-8", Direction("en", "de"))
    found = entries(name, document.write([[new] for _ in document.units]))
    assert [entry.name for entry in found] == [entry.name for entry in entries(name, sample(name))]
    assert {"".join(entry.parts) for entry in found} - {""} == {new}


def test_the_model_cannot_add_a_placeholder(tmp_path):
    found = translated(written(tmp_path, "a.strings", 'a = "%d dog"; b = "dog";'), lambda _: " 5%s {{a}}")
    assert found == 'a = "%d 5%%s ((a))"; b = " 5%s ((a))";'


@pytest.mark.parametrize(
    "language, forms",
    [
        ("de", "One other"),
        ("pl", "One few many other"),
        ("ru", "one few many other"),
        ("hsb", "One two few other"),
    ],
)
def test_a_plural_gains_the_forms_of_the_language(language, forms):
    """A form with a capital has the singular's words."""
    for name in NAMES[:2]:
        found = [x for x in entries(name, translated(SAMPLES / name, target=language)) if x.form]
        assert [
            x.form.category.title() if "One" in x.parts[0] else x.form.category for x in found
        ] == forms.split()
    assert json.loads(translated(SAMPLES / "app.json", target=language))["dogs_other"] == "{{count}} dogs"


@pytest.mark.parametrize(
    "name, old, new, message",
    [
        ("app.json", '"size": 3', '"size": 3,', "line [78]: this is not valid JSON"),
        ("app.json", "A dog runs.", r"\ud800", "line 3: found half a character"),
        ("app.json", sample("app.json"), "[1]", "not an app's strings"),
        ("app.xml", "</b>", "", "line 9"),
        ("app.xml", "resources", "svg", "not Android's strings"),
        ("app.strings", 'runs.";', 'runs."', "line 2: expected"),
    ],
)
def test_a_broken_file_gets_a_message_with_its_place(tmp_path, name, old, new, message):
    with pytest.raises(UserError, match=message):
        translated(written(tmp_path, name, sample(name).replace(old, new)))


@pytest.mark.parametrize(
    "source, target",
    [
        ("en.json", "de.json"),
        ("shop.en.json", "shop.de-DE.json"),
        ("en/translation.json", "de/translation.json"),
        ("values/strings.xml", "values-de-rAT/strings.xml"),
        ("Base.lproj/Main.strings", "de.lproj/Main.strings"),
    ],
)
def test_the_files_of_two_languages_are_paired_by_key(tmp_path, source, target):
    text = sample(f"app{Path(source).suffix}")
    translation = text.replace("A dog runs.", "Ein Hund läuft.").replace("Two dogs", "")
    pair = written(tmp_path, f"app/{source}", text), written(tmp_path, f"app/{target}", translation)
    written(tmp_path, "app/" + target.replace("de", "fr"), text)
    for path in (tmp_path / "app", *pair):
        assert find_app_strings(path, "en", "de") == [pair]
    assert find_app_strings(tmp_path / "app", "de", "en") == [pair[::-1]]
    assert find_app_strings(tmp_path / "app", "en", "it") == []
    assert list(read_app_strings(*pair, "utf-8", notes := Counter())) == [("A dog runs.", "Ein Hund läuft.")]
    assert sum(notes.values()) == 2 * notes["app strings"] - 1


def test_long_keys_that_end_alike_are_different_keys(tmp_path):
    keys = [start + " and a dog" * 30 for start in ("A man", "A woman")]
    files = [
        written(tmp_path, f"{name}.json", json.dumps(dict(zip(keys, values, strict=True))))
        for name, values in [("en", ["man", "woman"]), ("de", ["Mann", "Frau"])]
    ]
    assert list(read_app_strings(*files, "utf-8", Counter())) == [("man", "Mann"), ("woman", "Frau")]


def test_only_strings_are_copied_into_an_existing_android_file(tmp_path):
    xml = '<resources><string name="a">{}</string>{}</resources>'.format
    input = written(tmp_path, "en.xml", xml("dog", '<string name="b"/><color name="c">#fff</color>'))
    output = written(tmp_path, "de.xml", xml("Köter", ""))
    assert translated(input, existing=output) == xml("Köter", '\n<string name="b"/>')


def test_json_lines_in_folders_named_for_languages_are_no_app_strings(tmp_path):
    files = [written(tmp_path, f"{name}/a.json", '{"en": "a", "de": "b"}\n' * 2) for name in ("en", "de")]
    assert find_app_strings(files[1], "en", "de") == []


def test_a_placeholder_that_starts_as_printf_does_stays_whole(tmp_path):
    text = 'a = "A dog gives %count% of %dx%d to %sdog%.";'
    assert translated(written(tmp_path, "a.strings", text), dog) == text.replace("A dog", "A Hund")


TEMPLATES = {
    "a.json": '{{"a": "A dog",\n"b": "{}"}}',
    "a.xml": '<resources><string name="a">A dog</string>\n<string name="b">{}</string></resources>',
    "a.strings": 'a = "A dog";\nb = "{}";',
}
SETTINGS = (
    "MMM d, yyyy|yyyy-MM-dd|HH:mm|EEEE|h:mm a|DD/MM/YYYY|M/d/y|h a|h:mma|yyyyMMdd|yMMMd|y年M月d日"
    "|MMMM Do [at] H:mm|YYYY-MM-DDTHH:mm:ssZ|en|EN|en-US|en_US|en-us|pt-BR|zh-Hant|true|false|ltr"
)
LABELS = (
    "No|OK|A|True|it|no|Add|am|AM|a.m.|May|Day|Week|See|Less|Hmm|Add a day|to-do|English|A-Z|%d mm|Size, mm"
    "|Длина, mm|Use yyyy-MM-dd|eBay|Do|d"
)


@pytest.mark.parametrize("name", TEMPLATES)
def test_a_setting_is_left_with_a_warning_and_a_label_is_translated(tmp_path, caplog, name):
    for value in SETTINGS.split("|"):
        path = written(tmp_path, name, text := TEMPLATES[name].format(value))
        assert translated(path, str.swapcase) == text.replace("A dog", "a DOG")
        assert f"line 2: a text is left untranslated, because {value!r} looks like" in caplog.text
    for value in LABELS.split("|"):
        assert texts(written(tmp_path, name, TEMPLATES[name].format(value))) == ["A dog", value]


def test_a_bare_language_code_is_a_setting_only_in_its_own_language(tmp_path):
    document = read_document(
        written(tmp_path, "a.json", '{"a": "it", "b": "en"}'), "utf-8", Direction("it", "de")
    )
    assert [unit.pieces for unit in document.units] == [["en"]] and len(document.left) == 1


def test_apples_short_forms_are_translated(tmp_path):
    path = written(tmp_path, "a.strings", text := '"A \\"dog\\"" /* c */;\ndog;\na = dog;\n"cat";')
    assert translated(path) == text
    assert (
        translated(path, dog) == '"A \\"dog\\"" = "A \\"Hund\\"" /* c */;\ndog = "Hund";\na = "Hund";\n"cat";'
    )


@pytest.mark.parametrize(
    "value",
    [
        "&#160;A dog, 5&#160;kg&#x202F;!",
        "\xa0A dog\xa0",
        '<![CDATA[A <a href="https://example.org/a?b=c" class="d e">dog</a>&#160;runs]]>',
        r"<![CDATA[A <a href=\"a\">dog</a>\'s \"ball\"]]>",
    ],
)
def test_android_keeps_no_break_spaces_and_the_quotes_of_tags(tmp_path, value):
    text = TEMPLATES["a.xml"].format(value)
    assert translated(written(tmp_path, "a.xml", text), dog) == dog(text)


def test_an_amount_keeps_its_no_break_space_though_the_model_writes_a_plain_one(tmp_path):
    path = written(tmp_path, "a.xml", text := TEMPLATES["a.xml"].format("%d&#160;dogs, 5&#160;kg, 6 kg"))
    assert translated(path, lambda x: dog(x).replace("\xa0", " ")) == dog(text)
