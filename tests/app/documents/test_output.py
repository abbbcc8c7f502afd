"""People's work is never overwritten."""

import errno
import json
import os
import random
import re
import shutil
import subprocess
from collections import Counter
from contextlib import nullcontext
from pathlib import Path
from types import SimpleNamespace

import pytest
from lxml import etree
from stub_translation import dog, translated, translated_pieces, written
from translate.storage.pypo import pofile

from vanilla_transformer.app.documents import document_output
from vanilla_transformer.app.files import translate_file
from vanilla_transformer.app.pipeline.sentence import TranslatedText
from vanilla_transformer.data.directions import Direction
from vanilla_transformer.data.readers.columns import Columns
from vanilla_transformer.data.readers.markup import read_xliff
from vanilla_transformer.errors import UserError
from vanilla_transformer.runtime.files import read_lines
from vanilla_transformer.runtime.output import Output

SAMPLES = Path(__file__).parent / "samples"


def run(input, output, translate=dog, overwrite=False, target="de"):
    def translate_all(texts, fragments):
        return [TranslatedText(translated_pieces(x, translate, target), []) for x in texts]

    direction = Direction("en", target)
    pipeline = SimpleNamespace(direction=direction, translate=translate_all, expecting_terms=nullcontext)
    translate_file(input, document_output(output, input, overwrite=overwrite), pipeline)
    return output.read_bytes().decode()


TEMPLATE = r"""msgid ""
msgstr ""
"POT-Creation-Date: 2025-01-01 10:00+0000\n"
"Content-Type: text/plain; charset=CHARSET\n"

#: new.c:1
msgid "A dog runs."
msgstr ""

msgctxt "menu"
msgid "A dog runs."
msgstr ""

msgid "A dog is back."
msgstr ""

msgid "A dog sits."
msgstr ""

msgid "One dog"
msgid_plural "Many dogs"
msgstr[0] ""
msgstr[1] ""
"""
EARLIER = r"""# By Anna
msgid ""
msgstr ""
"Language: de\n"
"Last-Translator: Anna\n"
"Content-Type: text/plain; charset=ISO-8859-1\n"
"Plural-Forms: nplurals=2; plural=(n != 1);\n"

# Checked twice
#: old.c:1
#, max-length:20
msgid "A dog runs."
msgstr "Ein Köter läuft.\a"

#, fuzzy
#| msgid "A dog sat."
msgid "A dog sits."
msgstr "Ein Köter saß."

msgid "Gone"
msgstr "Fort"

msgid "One dog"
msgstr "Ein Köter"

#~ msgid "A dog is back."
#~ msgstr "Wieder da."
"""


def test_an_existing_po_file_is_merged_as_by_msgmerge(tmp_path, caplog):
    template, output = written(tmp_path, "a.pot", TEMPLATE), written(tmp_path, "de.po", EARLIER, "latin-1")
    text = run(template, output)
    header, *entries = pofile.parsestring(text.encode()).units
    assert [(str(x.target)[:16], x.isfuzzy(), x.isobsolete()) for x in entries] == [
        ("Ein Köter läuft.", False, False),
        ("A Hund runs.", True, False),
        ("Wieder da.", False, False),
        ("Ein Köter saß.", True, False),
        ("Ein Köter", True, False),
        ("Fort", False, True),
    ]
    assert (
        '# Checked twice\n#: new.c:1\n#, max-length:20\nmsgid "A dog runs."\nmsgstr "Ein Köter läuft.\\a"'
        in text
    )
    assert all(part in str(header) for part in ("By Anna", "Translator: Anna", "2025-01-01", "UTF-8"))
    assert '#| msgid "A dog sat."' in text and run(template, output, str.upper) == text
    assert "4 translations are kept, and 1 that the input lacks" in caplog.text
    if shutil.which("msgfmt"):
        subprocess.run(["msgfmt", "-f", "-o", os.devnull, output], check=True)
    assert "Köter" not in run(template, output, overwrite=True)


def xliff(version, *units):
    if version == "1.2":
        body = "".join(f'<trans-unit id="{id}"><source>{a}</source>{b}</trans-unit>' for id, a, b in units)
        return (
            f'<xliff version="1.2"><file original="a" source-language="en"><body>{body}</body></file></xliff>'
        )
    body = "".join(f'<unit id="{id}"><segment><source>{a}</source>{b}</segment></unit>' for id, a, b in units)
    return f'<xliff version="2.0" srcLang="en"><file id="a">{body}</file></xliff>'


@pytest.mark.parametrize("version", ["1.2", "2.0"])
def test_an_existing_xliff_file_keeps_its_translations(tmp_path, version):
    new = {1: "A new dog", 2: "A dog", "typo": "Two dogs", "code": 'A <ph id="1"/> dog', "empty": "No dog"}
    old = [(1, "A dog", "Ein Köter"), ("typo", "Too dogs", "Zwei Köter"), ("code", "A big dog", "Groß")]
    old += [("gone", "Gone", "Fort"), ("empty", "No dog", "")]
    input = written(tmp_path, "en.xlf", xliff(version, *[(*unit, "") for unit in new.items()]))
    output = written(
        tmp_path, "de.xlf", xliff(version, *[(id, a, f"<target>{b}</target>") for id, a, b in old])
    )
    text = run(input, output)
    found = [
        (x.get("id"), "".join(x.find(".//target").itertext()), bool(x.xpath(".//@state")))
        for x in etree.fromstring(text.encode()).iter("trans-unit", "unit")
    ]
    assert found == [
        ("1", "A new Hund", True),
        ("2", "Ein Köter", False),
        ("typo", "Zwei Köter", True),
        ("code", "A  Hund", True),
        ("gone", "Fort", False),
        ("empty", "No Hund", True),
    ]
    assert "earlier source: Groß</note>" in text and "Too dogs" not in text
    assert run(input, output, str.upper) == text


@pytest.mark.parametrize("name", ["shop.xlf", "shop2.xlf"])
def test_translating_again_changes_nothing_and_drafts_are_no_training_data(tmp_path, name):
    text = run(SAMPLES / name, tmp_path / "de.xlf")
    assert run(SAMPLES / name, tmp_path / "de.xlf", str.upper) == text
    pairs = read_xliff(tmp_path / "de.xlf", Columns("en", "de"), "utf-8", Counter())
    assert list(pairs) == [("A man waves.", "Ein Herr grüßt.")]


def test_xliff_2_keeps_its_codes_and_what_is_not_to_be_translated():
    text = translated(SAMPLES / "shop2.xlf", dog)
    sources, targets = (re.findall(f"<{side}>(.*)</{side}>", text) for side in ("source", "target"))
    assert targets == ["Ein Herr grüßt.", *(x.replace("A dog", "A Hund") for x in (sources[2], sources[4]))]
    assert 'trgLang="de"' in text and text.count('state="initial"') == 2


@pytest.mark.parametrize(
    "input, output, content, message",
    [
        ("shop.po", "de.po", EARLIER.replace("Language: de", "Language: fr"), "its language is fr"),
        ("shop.po", "de.po", 'msgid "a\n', "not a valid PO file"),
        ("shop.xlf", "de.xlf", xliff("2.0"), "another version"),
        ("shop.xlf", "de.po", EARLIER, "already exists"),
        ("guide.md", "de.md", "Mine", "already exists"),
        ("guide.md", "de", "Mine", "already exists"),
        ("../../../released/corpus/val.en", "de.po", EARLIER, "already exists"),
        ("../../../released/corpus/val.en", "de.csv", "Mine", "already exists"),
        ("../../../released/corpus/val.en", "de.ts", "<?xml?><TS/>", "already exists"),
        ("../../../released/corpus/val.en", "de.po.bak", EARLIER, "already exists"),
        ("../../../released/corpus/val.en", "weights.pt", "PK\0", "already exists"),
        ("../../../released/corpus/val.en", "val.de", "Mine", "already exists"),
        ("../../../released/corpus/val.en", "val.txt", "Mine", "already exists"),
    ],
)
def test_an_output_that_cannot_be_merged_is_left_as_it_is(tmp_path, input, output, content, message):
    with pytest.raises(UserError, match=message):
        run(SAMPLES / input, written(tmp_path, output, content))
    assert (tmp_path / output).read_text("utf-8") == content


@pytest.mark.parametrize("name", ["b.txt", "b.md", "b.de.gz"])
def test_an_output_may_be_empty_or_the_same_already_and_is_else_replaced_only_on_request(tmp_path, name):
    input, output = written(tmp_path, "a.txt", "dog"), written(tmp_path, name, "")
    for _ in range(2):
        document_output(output, input).write(b"Hund")
    with pytest.raises(UserError, match="already exists.*`overwrite`"):
        document_output(output, input).write(b"DOG")
    assert [*read_lines(output, "utf-8")] == ["Hund"]
    document_output(output, input, overwrite=True).write(b"")
    assert [*read_lines(output, "utf-8")] == []


@pytest.mark.parametrize("before", [EARLIER, None])
def test_a_file_that_is_saved_during_the_translation_is_left_as_it_is(tmp_path, before):
    def translate(text):
        written(tmp_path, "de.po", f"{EARLIER}\n# Later\n")
        return text

    with pytest.raises(UserError, match="was saved during"):
        run(
            SAMPLES / "shop.po",
            written(tmp_path, "de.po", before) if before else tmp_path / "de.po",
            translate,
        )
    assert [x.read_text("utf-8")[-8:] for x in tmp_path.iterdir()] == ["# Later\n"]


def test_a_full_disk_is_named(tmp_path, monkeypatch):
    def fail(*_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(Path, "write_bytes", fail)
    with pytest.raises(UserError, match=r"Cannot write .*a\.de: No space.*The disk that holds .* MB free"):
        Output(tmp_path / "a.de").write(b"Hund")


UPDATES = {  # the input, the output before, and the output after
    "json": (
        '{"verb": "dog", "new": {"a": "A dog", "n": 1}, "old": {"a": "dog", "b": "dog", "c": "dog"}, '
        '"x": "dog"}',
        '{\r\n  "old": {\r\n    "a": "Köter",\r\n    "b": ""\r\n  },\r\n  "verb": "dog",\r\n  "x": null,\r\n'
        '  "gone": 1\r\n}',
        '{\r\n  "old": {\r\n    "a": "Köter",\r\n    "b": "Hund",\r\n    "c": "Hund"\r\n  },\r\n'
        '  "verb": "dog",\r\n  "x": "Hund",\r\n  "gone": 1,\r\n  "new": {"a": "A Hund", "n": 1}\r\n}',
    ),
    "strings": (
        '"a" = "dog";\n"b" = "dog";\n"c" = "A dog";\n',
        '/* Anna */\n"b" = "";\n"a" = "Köter"; // sure\n',
        '/* Anna */\n"b" = "Hund";\n"a" = "Köter"; // sure\n"c" = "A Hund";\n',
    ),
    "xml": (
        """<resources xmlns:xliff="urn:x">
  <string name="a">dog</string><string name="b">dog</string><string name="c">dog</string>
  <string name="id" translatable="false">dog</string><string name="d"><xliff:g>%s</xliff:g> dog</string>
  <plurals name="p"><item quantity="one">dog</item><item quantity="other">%d dogs</item></plurals>
</resources>""",
        """<resources>
  <string name="a">Köter</string><string name="b"/><string name="c">@string/a</string>
  <plurals name="p">
    <item quantity="other">%d Köter</item>
  </plurals> <!-- Anna -->
</resources>""",
        """<resources xmlns:xliff="urn:x">
  <string name="a">Köter</string><string name="b">Hund</string><string name="c">@string/a</string>
  <plurals name="p">
    <item quantity="other">%d Köter</item>
    <item quantity="one">Hund</item>
  </plurals> <!-- Anna -->
  <string name="d"><xliff:g>%s</xliff:g> Hund</string>
</resources>""",
    ),
}


@pytest.mark.parametrize("suffix", UPDATES)
def test_an_apps_strings_are_merged_by_key(tmp_path, suffix):
    source, before, after = UPDATES[suffix]
    input, output = written(tmp_path, f"en.{suffix}", source), written(tmp_path, f"de.{suffix}", before)
    assert run(input, output) == after == run(input, output, str.upper)


def test_merging_any_json_keeps_each_translation_and_fills_the_rest(tmp_path):
    generator = random.Random(0)

    def tree(depth):
        keys = generator.sample(["a", "b", "c.d", 'e"', "é"], generator.randint(1, 4))
        return {key: tree(depth - 1) if depth and generator.random() < 0.4 else "dog" for key in keys}

    def versions(source):
        """A translation of some of it, and that once it is filled in."""
        if isinstance(source, str):
            text = generator.choice(["Köter", "dog", ""])
            return text, text or "Hund"
        kept = {key: versions(value) for key, value in source.items() if generator.random() < 0.7}
        filled = json.loads(dog(json.dumps(source))) | {key: new for key, (_, new) in kept.items()}
        return {key: old for key, (old, _) in kept.items()}, filled

    for _ in range(100):
        before, after = versions(source := tree(3))
        output = written(tmp_path, "de.json", json.dumps(before, indent=generator.choice([None, 2])))
        assert json.loads(run(written(tmp_path, "en.json", json.dumps(source)), output)) == after


def test_a_persons_plural_forms_stay_and_a_list_of_another_length_is_pointed_out(tmp_path, caplog):
    input = written(tmp_path, "en.json", '{"n_one": "dog", "n_other": "{{n}} dogs", "l": ["dog", 5, "dog"]}')
    for language, plural in [("ja", '"n_other": "犬"'), ("ru", '"n_one": "1", "n_few": "2", "n_other": "5"')]:
        output = written(tmp_path, f"{language}.json", f'{{{plural}, "l": ["x"]}}')
        assert run(input, output, target=language) == f'{{{plural}, "l": ["x", 5, "Hund"]}}'
    assert "'l' has other items" in caplog.text


@pytest.mark.parametrize(
    "name, content, message",
    [
        ("fr.json", '{"a": "chien"}', "named for fr"),
        ("build/fr.json", '{"a": "chien"}', "named for fr"),
        ("pt-br.json", '{"a": "cão"}', "named for pt-br"),
        ("package.json", '{"port": 80}', "none of the keys"),
        ("de.json", '{"g.x": "Köter"}', "nests 'g.x' otherwise"),
    ],
)
def test_strings_are_not_merged_into_another_languages_or_an_unrelated_file(tmp_path, name, content, message):
    with pytest.raises(UserError, match=message):
        run(
            written(tmp_path, "en.json", '{"a": "dog", "g": {"x": "dog", "y": "dog"}}'),
            written(tmp_path, name, content),
        )
    assert (tmp_path / name).read_text() == content


def test_a_changed_po_string_shows_its_earlier_source(tmp_path):
    entry = 'msgid "{}"\nmsgstr "{}"\n\n'.format
    input = written(tmp_path, "a.pot", entry("The dog is very old.", "") + entry("Good night", ""))
    text = run(input, written(tmp_path, "de.po", entry("The dog is old.", "Der Köter ist alt.")))
    assert '#| msgid "The dog is old."\nmsgid "The dog is very old."' in text and text.count("#|") == 1


def test_no_file_of_a_model_can_be_an_output(tmp_path):
    input = written(tmp_path, "a.txt", "dog")
    for name in ["model.bin", "source.spm", "onnx/decoder_model.onnx", "checkpoints/step-1.safetensors"]:
        (tmp_path / "link").unlink(missing_ok=True)
        (tmp_path / "link").symlink_to(written(tmp_path, f"model/{name}", "weights"))
        for output in (f"model/{name}", "link", "model/vmap.txt"):
            with pytest.raises(UserError, match="part of a model"):
                run(input, tmp_path / output, overwrite=True)
    written(tmp_path, "config.json", "{}")  # of a project that is no model
    assert run(input, written(tmp_path, "README.md", "old"), overwrite=True) == "Hund"
    assert run(input, written(tmp_path, "model/test.de", "")) == "Hund"


def test_all_that_people_put_into_an_xliff_file_stays(tmp_path):
    units = [
        '<trans-unit id="1" translate="no"><source>A dog</source></trans-unit><!-- Ask Anna -->',
        '<trans-unit id="2" approved="yes"><source>No dog</source><target state="final"/></trans-unit>',
        '<trans-unit id="3"><source>Dogs</source><target>Köter</target><context-group/></trans-unit>',
        '<trans-unit id="4"><source>Gone</source><note>Why?</note></trans-unit>',
    ]
    input = written(tmp_path, "en.xlf", xliff("1.2", (1, "A dog", ""), (2, "No dog", ""), (3, "Dogs", "")))
    output = written(tmp_path, "de.xlf", xliff("1.2").replace("<body>", f"<body>{''.join(units)}"))
    text = run(input, output)
    assert "".join(units[:3]) in text and "<note>Why?</note>" in text


def test_no_file_of_a_corpus_that_is_read_and_no_read_only_file_is_replaced(tmp_path):
    input, output = written(tmp_path, "a.txt", "dog"), written(tmp_path, "memory/train.de", "Köter")
    for corpus in ("memory", "memory/train"):
        with pytest.raises(UserError, match="is read, and"):
            document_output(output, input, memories=[tmp_path / corpus], overwrite=True)
    output.chmod(0o444)
    with pytest.raises(UserError, match="read-only"):
        document_output(output, input)
