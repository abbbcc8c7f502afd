"""xlsx, PO and XLIFF: the files that translators hand over."""

import gzip
import sys
import zipfile
from datetime import date
from pathlib import Path

import pytest
from openpyxl import Workbook

from vanilla_transformer.data.cache import scan
from vanilla_transformer.data.corpus import load_corpus
from vanilla_transformer.data.readers.columns import NoPairs
from vanilla_transformer.errors import UserError

PAIRS = [("Open the door", "Öffne die Tür"), ("null", "007")]


@pytest.fixture(autouse=True)
def in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def read(name, source="en", target="de", **options):
    corpus = load_corpus(name, source, target, **options)
    return list(scan(corpus.splits["train"])), corpus.notes["train"]


def workbook(sheets, name="c.xlsx", edit=lambda book: None):
    book = Workbook()
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    edit(book)
    book.save(name)
    return name


def rewrite(name, *changes):
    """Change a workbook's XML to what other programs write."""
    with zipfile.ZipFile(name) as archive:
        parts = {part: archive.read(part) for part in archive.namelist()}
    for old, new in changes:
        assert any(old in content for content in parts.values())
        parts = {part: content.replace(old, new) for part, content in parts.items()}
    with zipfile.ZipFile(name, "w") as archive:
        for part, content in parts.items():
            archive.writestr(part, content)


def po(body, *header, name="c.po", encoding="utf-8"):
    fields = "".join(f'"{field}\\n"\n' for field in header)
    Path(name).write_text((f'msgid ""\nmsgstr ""\n{fields}\n' if header else "") + body, encoding=encoding)
    return name


def xliff(*files, name="c.xlf"):
    body = "".join(f"<file {languages}><body>{units}</body></file>" for languages, units in files)
    root = '<xliff version="1.2" xmlns="urn:oasis:names:tc:xliff:document:1.2">'
    Path(name).write_text(f"{root}{body}</xliff>", encoding="utf-8")
    return name


def xliff_2(units, name="c.xliff"):
    root = '<xliff version="2.0" xmlns="urn:oasis:names:tc:xliff:document:2.0" srcLang="en" trgLang="de">'
    Path(name).write_text(f'{root}<file id="f">{units}</file></xliff>', encoding="utf-8")
    return name


def sides(source, target, state=""):
    return f"<source>{source}</source><target {state}>{target}</target>"


EN_DE = 'source-language="en-US" target-language="de"'
ENTRIES = "".join(f'msgid "{a}"\nmsgstr "{b}"\n\n' for a, b in PAIRS)
UNITS = "".join(f"<trans-unit>{sides(*pair)}</trans-unit>" for pair in PAIRS)
WRITERS = {
    "xlsx": lambda name: workbook({"Pairs": [("English", "de"), *PAIRS]}, name),
    "po": lambda name: po(ENTRIES, "Language: de_DE", name=name),
    "xlf": lambda name: xliff((EN_DE, UNITS), name=name),
    "xliff": lambda name: xliff_2(
        "".join(f"<unit><segment>{sides(*x)}</segment></unit>" for x in PAIRS), name
    ),
}


@pytest.mark.parametrize("suffix", WRITERS)
def test_each_format_is_read_in_either_direction_and_never_as_another_language(suffix):
    name = WRITERS[suffix](f"c.{suffix}")
    Path(f"{name}.gz").write_bytes(gzip.compress(Path(name).read_bytes()))
    assert read(name)[0] == read(f"{name}.gz")[0] == PAIRS
    assert read(name, "de", "en")[0] == [(b, a) for a, b in PAIRS]
    with pytest.raises(NoPairs, match=f"c.{suffix}.*de"):
        read(name, "en", "fr")


def test_a_folder_of_splits_may_mix_the_formats(tmp_path):
    for split, suffix in [("train", "xlsx"), ("dev", "po"), ("test", "xlf")]:
        WRITERS[suffix](f"{split}.{suffix}")
    splits = load_corpus(tmp_path, "en", "de").splits
    assert [list(scan(splits[name])) for name in ("train", "validation", "test")] == [PAIRS] * 3


@pytest.mark.parametrize(
    "suffix, module, extra", [("xlsx", "openpyxl", "xlsx"), ("po", "translate.storage.pypo", "documents")]
)
def test_a_missing_library_gives_the_pip_command(suffix, module, extra, monkeypatch):
    Path(f"c.{suffix}").write_text("in no cache")
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(UserError, match=rf'pip install "\.\[{extra}\]"'):
        read(f"c.{suffix}")


@pytest.mark.parametrize(
    "name, content, message",
    [
        ("train.xls", b"x", "train.xls: .xls spreadsheets are not read. Save it as .xlsx"),
        ("train.ods", b"x", "train.ods: .ods spreadsheets are not read"),
        ("train.xlsx", b"en,de\n", "train.xlsx is not a readable Excel workbook"),
        ("train.po", b'msgid "a"\nmsgstr "A"\n\nmsgid "b\n', "train.po is not a valid PO file.*line 4"),
        ("train.po", b'msgid "a"\nmsgstr "T\xfcr"\n', "train.po is not utf-8 text at line 2"),
        ("train.po", b'msgid "a"\nmsgstr ""\n', "no sentence pairs.*untranslated, left out: 1"),
        ("train.xlf", b"<xliff>\n<file></xliff>", "train.xlf is not well-formed XLIFF.*line 2"),
    ],
)
def test_a_bad_file_is_refused_with_the_cause(name, content, message, tmp_path):
    Path(name).write_bytes(content)
    for data in (name, tmp_path):
        with pytest.raises(UserError, match=message):
            read(data)


def test_every_sheet_is_read_or_counted():
    sheets = {
        "About": [("Made in May",), ("by us", "for you")],
        "Doors": [("Phrases",), (), (None, "de", "note", "en"), (None, "A", "x", "a"), (), (None, "B")],
        "More": [("en", "de"), ("c", "C")],
        "Old": [("en", "de"), ("d", "D")],
        "Test": [("en", "de"), ("e", "E")],
    }
    pairs, notes = read(workbook(sheets, edit=lambda book: setattr(book["Old"], "sheet_state", "hidden")))
    assert pairs == [("a", "A"), ("", "B"), ("c", "C")]
    unread = {f"rows of the sheet {name!r}, left out": 2 for name in ("About", "Old", "Test")}
    assert notes == unread | {"rows above the header, left out": 1}


def test_only_a_lone_sheet_may_have_no_header():
    assert read(workbook({"One": PAIRS}))[0] == PAIRS
    assert read("c.xlsx", source_column="2", target_column="1")[0] == [(b, a) for a, b in PAIRS]
    with pytest.raises(NoPairs, match="no sheet has a header"):
        read(workbook({"One": PAIRS, "Two": PAIRS}))


def test_a_sheets_header_is_matched_or_shown_as_a_tables_is():
    assert read(workbook({"S": [("German text", "English text"), ("A", "a")]}))[0] == [("a", "A")]
    assert read(workbook({"S": [("Cherokee", "English"), ("ᎩᏟ", "dog")]}), "chr", "en")[0] == [("ᎩᏟ", "dog")]
    with pytest.raises(UserError, match="may be a header.*'Original', 'Übersetzung'"):
        read(workbook({"S": [("Original", "Übersetzung"), ("A", "a")]}))


def test_an_over_long_cell_is_refused_and_a_huge_one_is_never_loaded(monkeypatch):
    rewrite(workbook({"S": [("en", "de"), ("LONG", "A")]}), (b"LONG", b"a" * 1_000_001))
    with pytest.raises(UserError, match="cell longer than 1,000,000"):
        read("c.xlsx")
    rewrite(workbook({"S": [("en", "de"), ("LONG", "A")]}), (b"LONG", b"a" * 12_000_000))
    monkeypatch.setattr("openpyxl.load_workbook", lambda *_, **__: pytest.fail("loaded"))
    with pytest.raises(UserError, match="cell longer than 1,000,000"):
        read("c.xlsx")


def test_a_cell_is_read_as_excel_shows_it_or_is_counted():
    rows = [("half", 0.5), ("day", date(2020, 3, 4)), ("true", True), ("lost", "#N/A"), ("new", "=A1")]
    rows += [("saved", "=A2"), ("blank", "=A3"), (12, 0.1 + 0.2), ("a_x000D_\nb", "B")]
    name = workbook({"S": rows}, edit=lambda book: setattr(book["S"]["B1"], "number_format", "0%"))
    rewrite(
        name,
        (b'<c r="B6"><f>A2</f><v></v>', b'<c r="B6" t="str"><f>A2</f><v>Tag</v>'),
        (b'<c r="B7"><f>', b'<c r="B7" t="str"><f>'),
        (b'ref="A1:B9"', b'ref="A1:A1"'),
    )
    pairs, notes = read(name)
    assert pairs == [("saved", "Tag"), ("blank", ""), ("12", "0.3"), ("a\r\nb", "B")]
    assert {what.split()[3]: count for what, count in notes.items()} == {"date,": 3, "error": 1, "formula": 1}


def test_po_gives_only_finished_entries_without_their_context():
    body = r"""
#: menu.c:1
#, c-format
msgctxt "menu"
msgid ""
"Open \"%s\"\n"
"now"
msgstr "„%s“\nöffnen"

#, fuzzy, c-format
#| msgid "Closed"
msgid "Close"
msgstr "Geschlossen"

msgid "New"
msgstr ""

#~ msgid "Old"
#~ msgstr "Alt"

# The end
"""
    pairs, notes = read(po(body, "Language: de"))
    assert pairs == [('Open "%s"\nnow', "„%s“\nöffnen")]
    assert notes == {"PO entries": 4} | {f"{x}, left out": 1 for x in ("fuzzy", "untranslated", "obsolete")}


@pytest.mark.parametrize(
    "formula, forms, singular, plural",
    [
        ("0", 1, "0", "0"),
        ("(n != 1)", 2, "0", "1"),
        ("n%100==1 ? 0 : n%100==2 ? 1 : n%100==3 || n%100==4 ? 2 : 3", 4, "0", "3"),
        ("n==0 ? 0 : n==1 ? 1 : n==2 ? 2 : n%100>=3 && n%100<=10 ? 3 : n%100>=11 ? 4 : 5", 6, "1", "3"),
    ],
)
def test_plurals_are_paired_by_the_files_own_rule(formula, forms, singular, plural):
    body = 'msgid "file"\nmsgid_plural "files"\n' + "".join(f'msgstr[{n}] "{n}"\n' for n in range(forms))
    pairs, notes = read(po(body, f"Plural-Forms: nplurals={forms}; plural={formula};"))
    assert pairs == [("file", singular), ("files", plural)]
    assert notes.get("further plural forms, left out", 0) == max(forms - 2, 0)


def test_an_escape_that_would_be_misread_is_counted():
    pairs, notes = read(
        po('msgid "Door"\nmsgstr "T\\303\\274r"\n\nmsgid "a\\\\b"\nmsgstr "A"\n', "Language: de")
    )
    assert pairs == [("a\\b", "A")] and list(notes.values()) == [2, 1]


def test_the_languages_of_a_po_file_come_from_its_header_or_else_its_name():
    assert read(po(ENTRIES, name="shop.de.po"), "de", "en")[0] == [(b, a) for a, b in PAIRS]
    assert read(po(ENTRIES), "de", "en") == (
        PAIRS,
        {"PO entries": 2, "naming no language, read as de to en": 2},
    )
    assert "naming no language, read as fr to de" in read(po(ENTRIES, "Language: de"), "fr", "de")[1]
    with pytest.raises(NoPairs, match="translates en to de, not between fr and de"):
        read(po(ENTRIES, "Language: de", "X-Source-Language: en"), "fr", "de")


@pytest.mark.parametrize(
    "declared, actual, flag",
    [("ISO-8859-1", "latin-1", "utf-8"), ("CHARSET", "utf-8-sig", "utf-8"), ("UTF-8", "utf-16", "utf-16")],
)
def test_po_is_read_in_the_encoding_that_it_or_the_flag_names(declared, actual, flag):
    name = po(ENTRIES, f"Content-Type: text/plain; charset={declared}", encoding=actual)
    assert read(name, encoding=flag)[0] == PAIRS


def test_xliff_gives_only_finished_units():
    units = f"""
        <trans-unit>{sides("a", "A", 'state="final"')}<alt-trans>{sides("x", "X")}</alt-trans></trans-unit>
        <trans-unit><source>b</source><alt-trans>{sides("x", "X")}</alt-trans></trans-unit>
        <trans-unit>{sides("c", "c", 'state="needs-review-translation"')}</trans-unit>
        <trans-unit approved="no">{sides("d", "D")}</trans-unit>
        <group translate="no"><trans-unit>{sides("e", "e")}</trans-unit></group>
        <trans-unit>
          <seg-source><g><mrk mtype="seg" mid="1">f.</mrk></g> <mrk mtype="seg" mid="2">g.</mrk></seg-source>
          {sides("f. g.", '<mrk mtype="seg" mid="2">G.</mrk> <mrk mtype="seg" mid="1">F.</mrk>')}
        </trans-unit>"""
    backwards = 'source-language="de" target-language="en"', f"<trans-unit>{sides('H', 'h')}</trans-unit>"
    pairs, notes = read(
        xliff((EN_DE, units), ('source-language="en" target-language="fr"', UNITS), backwards)
    )
    assert pairs == [("a", "A"), ("f.", "F."), ("g.", "G."), ("h", "H")]
    assert notes == {
        "XLIFF segments": 10,
        "untranslated, left out": 1,
        "unfinished or awaiting review, left out": 2,
        "marked as not to be translated, left out": 1,
        "in other languages, left out": 2,
    }


def test_an_xliff_suggestion_is_a_draft_until_it_is_reviewed():
    drafts = [
        f'state-qualifier="{x}"' for x in ("leveraged-mt", "mt-suggestion", "fuzzy-match", "tm-suggestion")
    ]
    drafts += [
        'state="translated" state-qualifier="rejected-grammar"',
        'state="x-in-progress"',
        'state-qualifier="x-autoMT"',
        'subState="tool:mt"',
    ]
    finished = ['state="final" state-qualifier="leveraged-mt"', 'state-qualifier="exact-match"']
    units = [f"<trans-unit>{sides('a', 'x', state)}</trans-unit>" for state in drafts]
    units += [f"<trans-unit>{sides('a', 'A', state)}</trans-unit>" for state in finished]
    units.append(f'<trans-unit approved="yes">{sides("a", "A", drafts[0])}</trans-unit>')
    pairs, notes = read(xliff((EN_DE, "".join(units))))
    assert pairs == [("a", "A")] * 3
    assert notes["unfinished or awaiting review, left out"] == len(drafts)


def test_xliff_2_gives_each_finished_segment():
    units = f"""<unit>
        <originalData><data id="d">&lt;br/></data></originalData>
        <segment state="reviewed">{sides('<pc>a</pc><ph dataRef="d"/>b', 'A<cp hex="0007"/>')}</segment>
        <ignorable>{sides("-", "-")}</ignorable>
        <segment state="initial">{sides("c", "c")}</segment>
        <segment>{sides("d", "D")}</segment></unit>"""
    assert read(xliff_2(units))[0] == [("a b", "A\a"), ("d", "D")]


@pytest.mark.parametrize(
    "source, text",
    [
        ("A <bpt>&lt;b></bpt><g>bold</g><ept>&lt;/b></ept> move", "A bold move"),
        ('First<x ctype="lb"/>second<x equiv-text="&lt;br/>"/>third', "First second third"),
        ('<bx/><mrk mtype="x-sdl-deleted">Shut</mrk><mrk mtype="x-sdl-added">Open</mrk><ex/>', "Open"),
    ],
)
def test_inline_codes_are_dropped_and_counted(source, text):
    pairs, notes = read(xliff((EN_DE, f"<trans-unit>{sides(source, 'A')}</trans-unit>")))
    assert pairs == [(text, "A")] and notes["kept without their inline codes or placeholders"] == 1
