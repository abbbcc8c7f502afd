"""Every format, with translators that are functions of the text."""

import gettext
import io
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from lxml import etree, html
from markdown_it import MarkdownIt
from stub_translation import translated, written
from translate.storage.pypo import pofile

from vanilla_transformer.app.documents import check_format, read_document
from vanilla_transformer.app.text.spans import as_text
from vanilla_transformer.data.directions import Direction
from vanilla_transformer.errors import UserError
from vanilla_transformer.runtime.output import Output

SAMPLES = Path(__file__).parent / "samples"
MARKDOWN = MarkdownIt("commonmark").enable(["table", "strikethrough"])


def sample(name):
    return (SAMPLES / name).read_text("utf-8")


def spaceless(text):
    return " ".join(text.split())


@pytest.mark.parametrize("windows", [False, True])
@pytest.mark.parametrize("name", ["film.srt", "film.vtt", "page.html", "guide.md", "story.txt"])
def test_a_translator_that_returns_its_input_gives_the_file_back(tmp_path, name, windows):
    text = "  1. A dog runs.\n\n\tNo end" if name == "story.txt" else sample(name)
    text = "\ufeff" + text.replace("\n", "\r\n") if windows else text
    found = translated(written(tmp_path, name, text))
    if name == "guide.md":
        assert found == text.replace("a [bench]", "a [bench][bench]")
        assert MARKDOWN.render(found) == MARKDOWN.render(text)
    elif name == "page.html":
        assert spaceless(found) == spaceless(text) and "\n" not in found.replace(
            "\r\n" if windows else "\n", ""
        )
    else:
        assert found == text


@pytest.mark.parametrize(
    "name, kept",
    [
        ("film.srt", ""),
        ("film.vtt", "A man wrote this"),
        ("guide.md", 'title: A dog runs|print("A dog runs.")|\n    A dog runs.|a man = b'),
        ("page.html", 'alert("A dog runs.")|A man wrote this|"no">Red Dog|A dog   runs'),
    ],
)
def test_all_the_text_is_translated_and_nothing_else(name, kept):
    found = translated(SAMPLES / name, str.upper)
    for part in filter(None, kept.split("|")):
        assert part in found
        found = found.replace(part, "")
    assert "DOG" in found and not re.search(r"\b(dog|Dog|man|woman|girl|boy|dogs)\b", found)


def test_only_untranslated_entries_of_a_po_file_are_filled_and_they_are_fuzzy(tmp_path):
    before = pofile.parsestring(sample("shop.po").encode()).units
    text = translated(written(tmp_path, "a.po", sample("shop.po").replace("\n", "\r\n")))
    after = pofile.parsestring(text.replace("\r\n", "\n").encode()).units
    assert text.count("\n") == text.count("\r\n") and len(after) == len(before) == 7
    for index, (old, new) in enumerate(zip(before, after, strict=True)):
        if index not in (3, 4, 5):
            assert str(new) == str(old)
            continue
        assert new.isfuzzy() and new.target == old.source and new.getnotes() == old.getnotes()
        assert (new.getcontext(), new.getlocations()) == (old.getcontext(), old.getlocations())
    assert after[4].target.strings == ["One dog runs.", "%(count)d dogs run."]


TEMPLATE = """msgid ""
msgstr ""
"Content-Type: text/plain; charset=CHARSET\\n"
"Plural-Forms: nplurals=INTEGER; plural=EXPRESSION;\\n"

#, c-format
msgid "One dog"
msgid_plural "%d dogs"
msgstr[0] ""
msgstr[1] ""
"""
JAVA = """
#, java-format
msgid "A dog''s {0,number} balls and '{'"
msgstr ""
"""


@pytest.mark.parametrize(
    "language, forms",
    [
        ("de", "One %d"),
        ("ja", "%d"),
        ("hsb", "%d %d %d %d"),
        ("pl", "One %d %d"),
        ("ar", "%d One %d %d %d %d"),
    ],
)
def test_a_template_gets_the_plural_forms_of_the_language(tmp_path, language, forms):
    found = pofile.parsestring(translated(written(tmp_path, "a.pot", TEMPLATE), target=language).encode())
    assert [str(text).split()[0] for text in found.units[1].target.strings] == forms.split()
    assert found.parseheader()["Language"] == language


@pytest.mark.skipif(not shutil.which("msgfmt"), reason="needs gettext's msgfmt")
@pytest.mark.parametrize("source", [sample("shop.po"), TEMPLATE + JAVA], ids=["po", "template"])
def test_msgfmt_accepts_a_po_file_whatever_the_model_writes(tmp_path, source):
    def wild(text):
        return text if text.isspace() else f' 5% s "ä" {{ l\' \\ {text}'

    path = written(tmp_path, "b.po", translated(written(tmp_path, "a.po", source), wild, "ru"))
    compiled = subprocess.run(["msgfmt", "-c", "-f", "-o", "-", path], capture_output=True, check=True).stdout
    assert any('"ä"' in text for text in gettext.GNUTranslations(io.BytesIO(compiled))._catalog.values())


def test_a_po_file_in_another_encoding_and_language_becomes_utf8_with_a_warning(tmp_path, caplog):
    text = sample("shop.po").replace("UTF-8", "ISO-8859-1").replace("Language: de", "Language: fr")
    found = translated(written(tmp_path, "a.po", text, "latin-1"))
    assert "grüßt" in found and "charset=UTF-8" in found and "its language is fr" in caplog.text


def test_only_waiting_units_of_an_xliff_file_are_filled_and_they_need_review():
    def inner(element):
        return etree.tostring(element, with_tail=False).partition(b">")[2].rpartition(b"<")[0]

    root = etree.fromstring(translated(SAMPLES / "shop.xlf").encode())
    done, brand, *filled = root.iter("{*}trans-unit")
    assert done.find("{*}target").text == "Ein Herr grüßt." and brand.find("{*}target") is None
    for unit in filled:
        target = unit.find("{*}target")
        assert inner(target) == inner(target.getprevious()) and target.get("state").startswith("needs-review")
    assert len(filled) == 3 and root.find(".//{*}note").text == "Keep it short"


@pytest.mark.parametrize("name", ["film.srt", "film.vtt"])
def test_a_cue_is_one_text(name):
    unit = read_document(SAMPLES / name, "utf-8", Direction("en", "de")).units[0]
    assert as_text(unit.pieces).endswith(" shirt\nis playing a guitar.")


def test_html_in_another_encoding_says_that_it_is_now_utf8(tmp_path):
    path = written(tmp_path, "a.html", '<meta charset="windows-1252"><p>Café</p>', "cp1252")
    assert translated(path, encoding="cp1252") == '<meta charset="utf-8"><p>Café</p>'


@pytest.mark.parametrize(
    "name, text",
    [
        ("a.html", "---\r\ntitle: a\r\n---\r\n<p>dog</p>"),
        ("a.html", "<p>dog <% if a > 3 %> dog <%= a %> <?php echo $a->b; ?> dog</p>"),
        ("a.html", '<a href="{{ url("a>b") }}">dog</a> {% if a<b %}dog{% endif %} {# a note #}'),
        ("a.html", "<script>a = '{{'</script><p>dog</p><script>a = '}}'</script>"),
        ("a.html", '<i class="material-icons">home</i> dog <![a]> dog'),
        ("a.html", '<meta name="robots" content="Set charset=latin1">dog'),
        ("a.md", "---\n\ntitle: a\n---\n\n[TOC]\n\ndog\n"),
        ("a.md", "---\n---\ndog\n\n---\n"),
        ("a.md", '!!! note "dog"\n    dog\n\ndog\n: dog\n'),
        ("a.md", "$$\na = b\n\n- c\n$$\n\ndog\n"),
        ("a.md", "dog https://a.org/__init__.py *dog https://a.org* <script>var a</script> dog\n"),
    ],
)
def test_templates_and_extensions_are_not_text(tmp_path, name, text):
    assert translated(written(tmp_path, name, text), str.upper) == text.replace("dog", "DOG")


def test_a_tag_or_an_address_that_holds_a_placeholder_stays_whole(tmp_path):
    text = r"<a href=\"%s\" class=\"big\">dog</a> https://a.org/%d/a%%20b"
    source = f'#, c-format\nmsgid "{text}"\nmsgstr ""\n\nmsgid "translator-credits"\nmsgstr ""\n'
    *_, entry, credits = pofile.parsestring(
        translated(written(tmp_path, "a.po", source), str.upper).encode()
    ).units
    assert entry.target == entry.source.replace("dog", "DOG") and not credits.target
    text = '&lt;a href="<x id="1"/>" class="big"&gt;dog&lt;/a&gt;'
    source = f"<xliff><file><trans-unit><source>{text}</source></trans-unit></file></xliff>"
    assert text.replace("dog", "DOG") in translated(written(tmp_path, "a.xlf", source), str.upper)


def test_an_output_that_is_replaced_keeps_its_permissions(tmp_path):
    (path := written(tmp_path, "a.txt", "old")).chmod(0o600)
    mode = path.stat().st_mode
    Output(path, overwrite=True).write(b"new")
    assert path.stat().st_mode == mode


@pytest.mark.parametrize(
    "names, warns", [("a.srt b.vtt", 1), ("a.txt b.docx", 1), ("a.pot b.po", 0), ("a.md b", 0)]
)
def test_an_output_named_for_another_format_gets_a_warning(names, warns, caplog):
    check_format(*map(Path, names.split()))
    assert caplog.text.count("not converted") == warns


def structure(name, text):
    """All but the text."""
    if name.startswith("film"):
        return re.findall(r".*-->.*|<.*?>|\{.*?\}|\n\n", text.replace("1 < 2", ""))
    if name == "shop.xlf":
        return [element.tag for element in etree.fromstring(text.encode()).iter()]
    page = MARKDOWN.render(text) if name == "guide.md" else text
    texts = {"alt": "", "title": ""}
    return [(x.tag, x.keys(), dict(x.attrib) | texts) for x in html.fromstring(page).iter()]


SYNTAX = [*"<>&*_`#[]()|\\!-+=~{}:\"' a", "<b>", "</p>", "<!--", "&lt;", "1. ", "](x)", "**", "```", "]]>"]


@settings(derandomize=True, database=None, deadline=None, max_examples=40)
@given(st.lists(st.sampled_from(SYNTAX), min_size=1, max_size=5).map("".join))
@pytest.mark.parametrize("name", ["film.srt", "film.vtt", "page.html", "guide.md", "shop.xlf"])
def test_what_the_model_writes_never_becomes_markup(name, written):
    found = translated(SAMPLES / name, lambda text: f"{written} x y z {written}" if text.strip() else text)
    assert structure(name, found) == structure(name, translated(SAMPLES / name))


@pytest.mark.parametrize(
    "name, old, new, message",
    [
        ("shop.po", 'msgid "A man waves."', 'msgid "A man waves.', "line 15"),
        ("shop.po", 'msgstr "Ein Herr grüßt."', "", "line 14: this entry has no msgstr"),
        ("shop.po", "(n != 1)", "n +", "Plural-Forms"),
        ("shop.xlf", "</note>", "", "line 16"),
        ("shop.xlf", 'version="1.2"', 'version="2.0"', "line 6: XLIFF 2.0 has no <trans-unit>"),
        ("shop.xlf", "<source>Red Dog</source>", "", "line 10"),
        ("film.srt", "00:00:04,000 -->", "00:00:04,000 ->", "line 7"),
        ("film.srt", "shirt\n", "shirt\n\n", "line 5"),
        ("film.vtt", "WEBVTT", "", "line 1"),
        ("page.html", "</code>", "", "line 13: <code> is never closed"),
        ("guide.md", "Two dogs", "Two \udce9", "line 7"),
    ],
)
def test_a_broken_file_gets_a_message_with_its_line(tmp_path, name, old, new, message):
    (tmp_path / name).write_bytes(sample(name).replace(old, new).encode(errors="surrogateescape"))
    with pytest.raises(UserError, match=message):
        translated(tmp_path / name)


@pytest.mark.parametrize("name, library", [("shop.po", "translate.storage"), ("guide.md", "markdown_it")])
def test_a_missing_library_gets_the_pip_command(monkeypatch, name, library):
    monkeypatch.setitem(sys.modules, library, None)
    with pytest.raises(UserError, match=r"pip install .\.\[documents\]"):
        translated(SAMPLES / name)


def test_no_corpus_format_is_translated_as_if_it_were_plain_text():
    from vanilla_transformer.app.documents import is_document, why_not_translatable
    from vanilla_transformer.data.readers import SUFFIXES

    paths = [Path(f"a{suffix}") for suffix in SUFFIXES]
    assert [path.suffix for path in paths if not (is_document(path) or why_not_translatable(path))] == [
        ".txt"
    ]
