"""An exact match is the same in every format, and a reviewer can tell it from a guess."""

import html
import json
import random
import re
import zipfile
from pathlib import Path

import pytest
from stub_translation import texts, written

from vanilla_transformer import Memory, Translator
from vanilla_transformer.cli import main

MODEL = Path(__file__).parents[3] / "model_cards/multi30k-en-de"
W = "http://schemas.openxmlformats.org/wordprocessingml/2006/main"


@pytest.fixture(scope="module")
def translator():
    return Translator.from_pretrained(MODEL, device="cpu")


def quoted(text):
    return json.dumps(text, ensure_ascii=False)


def po(flag):
    return lambda i, x: f'#, {flag}\n#: a.c:{i}\nmsgid {quoted(x)}\nmsgstr ""\n\n'


def android(text):
    return html.escape(text.replace("\\", "\\\\").replace("'", "\\'").replace('"', '\\"'), quote=False)


def markdown(text):
    return "".join(f"\\{x}" if x in "\\<>*_[]&`~$" else x for x in text)


# The suffix, the whole file around its units, and a unit.
FORMATS = {
    "c-format": ("po", "@", po("c-format")),
    "python-brace-format": ("po", "@", po("python-brace-format")),
    "po": ("po", "@", po("no-wrap")),
    "json": ("json", '{@"$end": ""}', lambda i, x: f'"k{i}": {quoted(x)},'),
    "apple": ("strings", "@", lambda i, x: f'"k{i}" = {quoted(x)};\n'),
    "android": ("xml", "<resources>@</resources>", lambda i, x: f'<string name="k{i}">{android(x)}</string>'),
    "xliff": (
        "xlf",
        "<xliff><file>@</file></xliff>",
        lambda i, x: f'<trans-unit id="{i}"><source>{html.escape(x)}</source></trans-unit>',
    ),
    "html": ("html", "@", lambda i, x: f"<p>{html.escape(x)}</p>"),
    "markdown": ("md", "@", lambda i, x: f"{markdown(x)}\n\n"),
    "srt": ("srt", "@", lambda i, x: f"{i + 1}\n00:{i:02}:00,000 --> 00:{i:02}:01,000\n{x}\n\n"),
    "vtt": ("vtt", "WEBVTT\n\n@", lambda i, x: f"{i:02}:00.000 --> {i:02}:01.000\n{html.escape(x)}\n\n"),
    "text": ("txt", "@", lambda i, x: f"{x}\n\n"),
    "docx": (
        "docx",
        f'<w:document xmlns:w="{W}">@</w:document>',
        lambda i, x: f"<w:p><w:r><w:t>{html.escape(x)}</w:t></w:r></w:p>",
    ),
}


def saved(folder, name, kind, units):
    suffix, whole, unit = FORMATS[kind]
    content = whole.replace("@", "".join(unit(i, x) for i, x in enumerate(units)))
    if suffix != "docx":
        return written(folder, f"{name}.{suffix}", content)
    with zipfile.ZipFile(folder / f"{name}.docx", "w") as archive:
        archive.writestr("word/document.xml", content)
    return folder / f"{name}.docx"


def translations(translator, folder, kind, sources, memory):
    output = folder / f"out.{FORMATS[kind][0]}"
    translator.translate_file(saved(folder, "in", kind, sources), output, memory=memory, overwrite=True)
    if output.suffix == ".po":
        from translate.storage.pypo import pofile

        return [str(x.target) for x in pofile.parsefile(str(output)).units if not x.isheader()]
    if output.suffix == ".xlf":
        return [
            html.unescape(x.split(">", 1)[1].split("</target")[0])
            for x in output.read_text("utf-8").split("<target")[1:]
        ]
    return texts(output)


def placeholder(generator, kind, name):
    if kind == "c-format":
        return generator.choice(["%s", "%d%%", "%1$d", "%.2f", "%%", f"%({name})s", "100%%", f"{{{name}}}"])
    if kind == "python-brace-format":
        return generator.choice(["{}", f"{{{name}}}", f"{{{{{name}}}}}", "{0:>3}", "%s", "50%"])
    start = generator.choice(["", "", "$", "%", "#", "@", ":", "&"])
    ends = generator.choice(["{ }", "{{ }}", "[ ]", "[[ ]]", "( )", "< >", "% %", "$ $", "__ __", "⟦ ⟧"])
    return generator.choice([start + ends.replace(" ", name)] * 4 + ["%s", "%1$d", "%d%%", "%@", "{0}"])


@pytest.mark.parametrize("kind", FORMATS)
def test_a_document_whose_units_are_all_approved_comes_back_as_approved(translator, tmp_path, kind):
    generator, pairs = random.Random(kind), {}
    shapes = [
        ("Page {} of {} in {}.", "Seite {}/{} in {}."),
        ("Hello {}, it's {} for {}!", "{1} gibt's für „{0}“, {2}!"),
        ("Sent {}. Got {} from {}.", "{} ist fort, und {}{} kam."),
        ("Used {}/{} of {}", "{} von {} belegt: {}"),
    ]
    for i in range(50):
        values = [
            placeholder(generator, kind, "name"),
            placeholder(generator, kind, "n"),
            "W" + "o" * i + "w",
        ]
        source, target = (shape.format(*values) for shape in generator.choice(shapes))
        pairs[source] = target
    memory = Memory(source="en", target="de")
    for pair in pairs.items():
        memory.add(*pair)
    approved = [*pairs.values()]
    if FORMATS[kind][0] not in ("po", "xlf"):
        approved = texts(saved(tmp_path, "approved", kind, approved))
    assert translations(translator, tmp_path, kind, [*pairs], memory) == approved


PLURAL = "You have {n, plural, one {a dog} other {# dogs}}, {name}."


@pytest.mark.parametrize(
    "kind, stored, text, expected",
    [
        ("json", [(PLURAL, "{n, plural, other {# Köter}} hat's, {name}.")], PLURAL, None),
        (
            "json",
            [
                ("You have a dog, {name}.", "Ein Köter, {name}!"),
                ("You have # dogs, {name}.", "# Köter, {name}!"),
            ],
            PLURAL,
            "{n, plural, one {Ein Köter} other {# Köter}}, {name}!",
        ),
        ("docx", [('Say "it\'s good".', "Sag „passt“.")], "Say “it’s good”.", None),
        ("c-format", [("Page %1$d of %2$d", "Seite %1$d/%2$d")], "Page %1$s of %2$s", "Seite %1$s/%2$s"),
        ("c-format", [("%s saves half", "%s spart 50 %")], "%s saves half", "%s spart 50 %%"),
        ("c-format", [("%s of %s", "%2$s: %1$s")], "%s of %s", None),
        ("android", [("Sent by %1$s", "Von %1$s, 100% echt")], "Sent by %1$s", "Von %1$s, 100%% echt"),
        ("json", [("{{a}}/{{b}}", "{{a}} von {{b}}")], "{{a}}/{{b}}", None),
        ("po", [("One dog\nruns.", "Ein\nKöter\nrennt.")], "One dog\nruns.", None),
    ],
)
def test_an_exact_match_is_found_and_spelt_as_the_format_needs(
    translator, tmp_path, kind, stored, text, expected
):
    memory = Memory(stored, source="en", target="de")
    assert translations(translator, tmp_path, kind, [text], memory) == [expected or stored[0][1]]


def test_a_match_and_a_guess_are_marked_differently(translator, tmp_path):
    memory = Memory([("A man sits on a bench.", "Ein Herr hockt auf einer Bank.")], source="en", target="de")
    sources = ["A man sits on a bench.", "A man sits on a chair.", "Dogs run."]
    for kind in ("po", "xliff"):
        translations(translator, tmp_path, kind, sources, memory)
    _, match, near, guess = (tmp_path / "out.po").read_text("utf-8").split("\n\n")
    assert ["fuzzy" in entry for entry in (match, near, guess)] == [False, True, True]
    assert '#| msgid "A man sits on a bench."' in near and "#|" not in guess
    match, *guesses = (tmp_path / "out.xlf").read_text("utf-8").split("<target")[1:]
    assert match.startswith(' state="translated" state-qualifier="exact-match"')
    assert all("mt-suggestion" in guess for guess in guesses)
    input = written(tmp_path, "a.pot", f'msgctxt "menu"\nmsgid "{sources[0]}"\nmsgstr ""\n')
    translator.translate_file(input, tmp_path / "a.po", memory=memory)
    assert "# An exact match in the translation memory.\n#, fuzzy" in (tmp_path / "a.po").read_text("utf-8")


def test_a_match_with_other_placeholders_is_to_be_reviewed(translator, tmp_path):
    pairs = {"Move %s to %d": "Nach %d: %s", "Drop %s": "Weg", "Bye {a}": "Ade {A}", "%s of %d": "%2$d: %1$s"}
    memory = Memory([*pairs.items()], source="en", target="de")
    assert translations(translator, tmp_path, "c-format", [*pairs], memory) == [*pairs.values()]
    entries = (tmp_path / "out.po").read_text("utf-8").split("\n\n")[1:]
    assert ["fuzzy" in entry for entry in entries] == [True, True, True, False]


def test_an_output_may_be_its_own_memory_and_jsonl_lists_each_text(tmp_path, capsys):
    strings = {"a": "A dog runs.", "b": "A dog runs.", "c": "A man sits.", "font": "sans-serif-medium"}
    input = written(tmp_path, "en.json", json.dumps(strings, indent=0))
    output = written(tmp_path, "de.json", '{"a": "Ein Köter rennt."}')
    flags = [f"--model={MODEL}", f"--input={input}", f"--output={output}", f"--memory={output}", "--jsonl"]
    assert not main(["translate", *flags])
    rows = [*map(json.loads, capsys.readouterr().out.splitlines())]
    assert [(x["line"], x["origin"], x["confidence"] == 1, bool(x["warnings"])) for x in rows] == [
        (3, "memory", True, False),
        (4, "model", False, False),
        (5, "input", False, True),
    ]
    expected = ["Ein Köter rennt.", "Ein Köter rennt.", rows[1]["translation"], "sans-serif-medium"]
    assert [*json.loads(output.read_text("utf-8")).values()] == expected
    output.unlink()
    assert not main(["translate", *flags])  # the same command serves the first run


def test_xliffs_codes_that_may_not_be_reordered_keep_their_order(translator, tmp_path):
    def order(attribute):
        source = f'<ph id="1" {attribute}/> is chased by <ph id="2" {attribute}/>.'
        unit = f"<unit id='1'><segment><source>{source}</source></segment></unit>"
        input = written(tmp_path, "a.xlf", f'<xliff version="2.0"><file>{unit}</file></xliff>')
        memory = Memory([("{a} is chased by {b}.", "{b} jagt {a}.")], source="en", target="de")
        translator.translate_file(input, tmp_path / "b.xlf", memory=memory, overwrite=True)
        return re.findall(r'id="(\d)"', (tmp_path / "b.xlf").read_text("utf-8").partition("<target")[2])

    assert (order(""), order('canReorder="no"')) == (["2", "1"], ["1", "2"])
