import csv
import gzip
import io
import json
import subprocess
import sys
from collections import Counter
from xml.sax.saxutils import escape

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from vanilla_transformer.data.corpus import load_corpus
from vanilla_transformer.data.readers import read_files
from vanilla_transformer.data.readers.columns import Columns
from vanilla_transformer.errors import UserError

PAIRS = [("Hello, world.", "Hallo, Welt."), ('Say "no"; go.', "Sag „nein“."), ("Door", "Tür")]
seeded = settings(derandomize=True, database=None, deadline=None, max_examples=40)


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    folder = tmp_path_factory.mktemp("formats")

    def read(files, *, languages=("en", "de"), columns=(), notes=None, encoding="utf-8", quotes=None):
        for name, content in files.items():
            raw = content.encode() if isinstance(content, str) else content
            (folder / name).write_bytes(gzip.compress(raw) if name.endswith(".gz") else raw)
        notes = Counter() if notes is None else notes
        return list(
            read_files(
                [folder / x for x in files], Columns(*languages, *columns, quotes=quotes), encoding, notes
            )
        )

    return read


def as_aligned(pairs):
    return {f"c.{code}": "".join(pair[i] + "\n" for pair in pairs) for i, code in enumerate(["en", "de"])}


def as_tsv(pairs):
    return {"c.tsv": "".join(f"{a}\t{b}\n" for a, b in [("en", "de"), *pairs])}


def as_csv(pairs, header=(("en", "de"),), **dialect):
    text = io.StringIO()
    csv.writer(text, **dialect).writerows([*header, *pairs])
    return {"c.csv": text.getvalue()}


def as_jsonl(pairs):
    return {"c.jsonl": "".join(json.dumps({"de": b, "en": a}, ensure_ascii=False) + "\n" for a, b in pairs)}


def as_nested_jsonl(pairs):
    return {"c.json": "\n".join(json.dumps({"id": 1, "translation": {"en": a, "de": b}}) for a, b in pairs)}


def as_parquet(pairs, nested=False):
    rows, file = [{"de": b, "en": a} for a, b in pairs], io.BytesIO()
    pq.write_table(
        pa.Table.from_pylist([{"id": 1, "translation": r} for r in rows] if nested else rows), file
    )
    return {"c.parquet": file.getvalue()}


def as_nested_parquet(pairs):
    return as_parquet(pairs, nested=True)


def tmx(*units, prologue=""):
    variant = '<tuv xml:lang="{}"><seg>{}</seg></tuv>'.format
    body = "".join(f"<tu>{''.join(variant(*x) for x in unit.items())}</tu>\n" for unit in units)
    return {"c.tmx": f'{prologue}<tmx version="1.4"><header/><body>{body}</body></tmx>'}


def as_tmx(pairs):
    return tmx(*({"EN-US": escape(a), "de-DE": escape(b)} for a, b in pairs))


CANNOT_HOLD = {
    as_aligned: "\0\n\r\ufeff",
    as_tsv: "\t\n\r",
    as_csv: "",
    as_jsonl: "",
    as_nested_jsonl: "",
    as_parquet: "",
    as_nested_parquet: "",
    as_tmx: "".join(map(chr, range(32))) + "\ufffe\uffff",
}


@pytest.mark.parametrize("write", CANNOT_HOLD)
@seeded
@given(data=st.data(), suffix=st.sampled_from(["", ".gz"]))
def test_any_pairs_that_a_format_can_hold_are_read_back_unchanged(read, write, data, suffix):
    awkward = st.sampled_from([c for c in "\"',;|\t\r\n \\<&\u2028\x85" if c not in CANNOT_HOLD[write]])
    text = st.text(awkward | st.characters(codec="utf-8", exclude_characters=CANNOT_HOLD[write]), max_size=8)
    pairs = data.draw(st.lists(st.tuples(text, text).filter(lambda p: "".join(p).strip()), min_size=1))
    files = {name + suffix: content for name, content in write(pairs).items()}
    assert read(files, quotes="literal" if write is as_tsv else None) == pairs


@seeded
@given(
    separator=st.sampled_from(",;\t|"),
    line_end=st.sampled_from(["\n", "\r\n"]),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    header=st.sampled_from([None, ("en", "de"), ("EN ", "DE "), ("en-US", "de_DE"), ("English", "deu")]),
    title=st.booleans(),
    mark=st.sampled_from(["", "\ufeff"]),
    blank=st.sampled_from([[], [()], [("", "")]]),
    last_newline=st.booleans(),
)
def test_a_spreadsheet_gives_the_clean_pairs_however_it_is_saved(
    read, separator, line_end, quoting, header, title, mark, blank, last_newline
):
    top = [*[("My phrases",)] * title, *blank, header] if header else []
    rows = [PAIRS[0], *blank, *PAIRS[1:], *blank]
    text = as_csv(rows, top, delimiter=separator, lineterminator=line_end, quoting=quoting)["c.csv"]
    assert read({"c.csv": mark + (text if last_newline else text.removesuffix(line_end))}) == PAIRS


@pytest.mark.parametrize("write", [as_aligned, as_tsv, as_jsonl, as_tmx])
def test_a_file_from_windows_gives_the_clean_pairs(read, write):
    files = {name: "\ufeff" + text.replace("\n", "\r\n").rstrip() for name, text in write(PAIRS).items()}
    assert read(files) == PAIRS


@pytest.mark.parametrize("write", [as_aligned, as_tsv, as_csv, as_jsonl])
@pytest.mark.parametrize("character", "\r\u2028\u2029\x85\x0c")
def test_other_line_breaks_inside_a_sentence_keep_the_pairs_aligned(read, write, character):
    pairs = [(f"one{character}two", "eins zwei"), ("three", "drei")]
    assert read(write(pairs)) == pairs


@pytest.mark.parametrize("write", CANNOT_HOLD)
def test_cells_that_look_like_numbers_or_missing_values_stay_text(read, write):
    pairs = [("null", "NA"), ("007", "1.50"), ("nan", "None"), ("true", "1e3")]
    assert read(write(pairs)) == pairs


@pytest.mark.parametrize(
    "name, text, expected",
    [
        ("c.tsv", '"Open\t"Offen\nb\tB\nShut"\tZu"\n', [('"Open', '"Offen'), ("b", "B"), ('Shut"', 'Zu"')]),
        ("c.txt", "Hi.\tHallo.\tcredit\nGo.\tGeh.\tcredit\n", [("Hi.", "Hallo."), ("Go.", "Geh.")]),
        ("c.tsv", "No\tJa\nlost\n", [("No", "Ja"), ("lost", "")]),
        ("c.tsv", "English\tEnglisch\n", [("English", "Englisch")]),
        ("c.tsv", '"de"\t"en"\n"""A"""\t"a"\n', [("a", '"A"')]),
        ("c.tsv", "en\tde\na\tA\tnote\n", [("a", "A")]),
        ("c.TXT", "de;en\nA;a\n", [("a", "A")]),
        ("c.csv", "id,de,note,en\n1,A,x,a\n", [("a", "A")]),
        ("c.csv", 'en, de\na, "A, B"\n', [("a", "A, B")]),
        ("c.csv", "sep=;\na;A\n", [("a", "A")]),
        ("c.csv", "en-GB,en,de\nx,a,A\n", [("a", "A")]),
        ("c.jsonl", '{"source": "a", "target": "A"}\n\n', [("a", "A")]),
        ("c.jsonl", '{"en": 1.50, "de": null}\n{"EN": "a"}', [("1.50", ""), ("a", "")]),
        ("c.csv", "\n", []),
    ],
)
def test_usual_layouts_are_understood(read, name, text, expected):
    assert read({name: text}) == expected


@pytest.mark.parametrize(
    "name, text, message",
    [
        ("c.csv", "en,fr\na,b\n", "Found: 'en', 'fr'"),
        ("c.csv", "English,German notes,Result\na,b,A\n", "Found: 'English', 'German notes', 'Result'"),
        ("c.csv", "German,\nHund,dog\n", "Found: 'German', ''"),
        ("c.csv", "a,A\nGerman course,English course\nb,B\n", "Found: 'German course'"),
        ("c.csv", "es,fr\na,b\n", "Found: 'es', 'fr'"),
        ("c.csv", "en-US,en-GB,de\na,b,c\n", "Found: 'en-US', 'en-GB', 'de'.*--source-column"),
        ("c.tsv", "1\tone\teins\n2\ttwo\tzwei\n", "Found: '1', 'one', 'eins'"),
        ("c.csv", "Hello, world;Hallo, Welt\n", "no one separator"),
        ("c.txt", "Just one, plain text.\nNo, pairs.\n", "no tab"),
        ("c.csv", "en,de\na,A\nYes, sir,Jawohl\n", "line 3: 3 cells in a table of 2"),
        ("c.tsv", "en\tde\na\tA\nYes\tsir\tJawohl\n", "line 3: 3 cells in a table of 2"),
        ("c.csv", 'en,de\n"open,A\nb,B\n', "line 2: not valid CSV"),
        ("c.jsonl", '{"source": "web", "de": "A", "fr": "a"}', "Found: 'source', 'de', 'fr'"),
        ("c.jsonl", '{"en": "a", "de": "A"}\n{"en": "b",\n', "line 2: not JSON Lines"),
        ("c.jsonl", '{"en": ["a"], "de": "A"}', "line 1: found a list"),
        ("c.parquet", "en,de\n", "not a readable Parquet file"),
        ("c.tmx", "<tmx><body>", "not well-formed"),
        ("c.tmx", tmx({"en": "a", "fr": "b"})["c.tmx"], "Found: 'en', 'fr'"),
    ],
)
def test_a_doubtful_file_is_refused_with_the_cause(read, name, text, message):
    with pytest.raises(UserError, match=message):
        read({name: text})


@pytest.mark.parametrize(
    "header",
    [
        "Deutsch;Englisch ",
        " German (DE);English (US) ",
        " German text;English text ",
        " german_text;english_text\n    ",
        " Deutscher Satz;Englische Übersetzung ",
        " Allemand;Anglais ",
        " Немецкий;Английский ",
        " 德语;英语 ",
        " DEUTSCH;ENGLISCH\n    ",
        " Source (de-DE);Target (en-GB) ",
        " Text DE;Text EN ",
        " germanText;englishText ",
        " Deutsch;English\n    ",
        " German (Germany);English (United States) ",
        " Deutsch (Deutschland);Englisch (Vereinigte Staaten)\n    ",
        " Target: German;Source: English ",
        " de text;en text ",
        " German:;English:",
    ],
)
@pytest.mark.parametrize("title", ["", "Our phrases;\n", "Glossary German, English\n"])
def test_a_header_may_name_its_languages_in_any_language_and_among_other_words(read, header, title):
    files = {"c.csv": f"{title}{header.strip()}\nHund;dog\nTür;door\n"}
    assert read(files) == [("dog", "Hund"), ("door", "Tür")]
    assert read(files, languages=("de", "en")) == read(files, columns=("1", "2"))
    assert read(files, languages=("de", "en")) == [("Hund", "dog"), ("Tür", "door")]


@pytest.mark.parametrize(
    "header, source, target",
    [
        ("Cherokee, English,x", "chr", "en"),
        ("ᏣᎳᎩ,ᎩᎵᏏ,x", "chr", "en"),
        ("Obersorbisch,Deutsch,Niedersorbisch", "hsb", "de"),
        ("hornjoserbšćina,němčina,x", "hsb", "de"),
        ("Upper Sorbian text,German text,Lower Sorbian text", "hsb", "de"),
        ("Portuguese (Brazil),English,Portuguese (Portugal)", "pt-BR", "en"),
        ("English (UK),German,English (US)", "en-GB", "de"),
        ("Serbian (Latin),English,Serbian (Cyrillic)", "sr-Latn", "en"),
        ("Chinese (Traditional),English,Chinese (Simplified)", "zh-Hant", "en"),
        ("ドイツ語,英語,x", "de", "en"),
        ("中文原文,英文译文,", "zh", "en"),
        ("Bahasa Indonesia,English,Notes", "id", "en"),
        ("Mandarin,English,Cantonese", "zh", "en"),
        ("Chinese (Hong Kong),English,Chinese (Taiwan)", "zh-HK", "en"),
        ("isiZulu,English,isiXhosa", "zu", "en"),
        ("Malay,English,Malayalam", "ms", "en"),
        ("English,Deutsch,German notes", "en", "de"),
        ("English,German translation,Notes", "en", "de"),
    ],
)
def test_a_header_is_matched_for_small_languages_and_for_varieties(read, header, source, target):
    assert read({"c.csv": f"{header}\na,b,c\n"}, languages=(target, source)) == [("b", "a")]


SENTENCES = "Ein Hund läuft.;A dog runs.\nSie singt.;She sings.\nWer kommt?;Who comes?\n"


@pytest.mark.parametrize(
    "header, body",
    [
        *(
            (header, SENTENCES)
            for header in [
                "Vorher;Nachher",
                "A;B",
                "What is it in German?;What is it in English?",
                "Übersetzung (Deutsch);Text (Engl.)",
                "Kunde;Agentur;Datum",
            ]
        ),
        *(
            (header, "Hund;dog\n")
            for header in [
                "Original;Übersetzung ",
                " Source text;Target text ",
                "Column1;Column2",
                "Dt.;Engl.",
                "D;E",
                "Germn;Englsh",
                "🇩🇪;🇬🇧",
                "Zielsprache;Ausgangssprache",
                " Satz A;Satz B\n            ",
                " Deutsch;Ausland ",
                " Englisch;Französisch ",
                " Spanish;French ",
                " Wort;English ",
                " Wort (DE);Word\n            ",
                " English (US);English (UK)",
            ]
        ),
    ],
)
def test_a_first_row_that_may_be_a_header_is_shown_with_the_flags_that_settle_it(read, header, body):
    cells, files = header.strip().split(";"), {"c.csv": f"{header.strip()}\n{body}"}
    with pytest.raises(UserError, match="may be a header.*--source-column 1 --target-column 2") as error:
        read(files)
    assert all(repr(cell) in str(error.value) for cell in cells)
    rows = [tuple(line.split(";")) for line in body.splitlines()]
    assert read(files, columns=(cells[1], cells[0])) == [(b, a) for a, b in rows]
    assert read(files, columns=("1", "2")) == [tuple(cells[:2]), *rows]


@pytest.mark.parametrize(
    "first",
    [
        "dog;Hund ",
        " German shepherd;Deutscher Schäferhund ",
        " I speak English.;Ich spreche Englisch. ",
        " Germany;Deutschland\n    ",
        " de facto;faktisch ",
        " source code;Quellcode ",
        " French fries;Pommes ",
        " Save as;Speichern unter ",
        " Hotel;Hotel ",
        " Vitamin C;Vitamin C\n    ",
        " Translate the text.;Übersetze den Text. ",
        " No;Nein ",
        " OK;OK",
    ],
)
def test_a_first_row_that_is_a_pair_needs_no_flags(read, first):
    rows = [first.strip(), "door;Tür", "A dog runs.;Ein Hund läuft.", "English;Englisch", "German;Deutsch"]
    assert read({"c.csv": "\n".join(rows)}) == [tuple(row.split(";")) for row in rows]


@pytest.mark.parametrize("write", [as_aligned, as_tsv, as_csv, as_jsonl])
def test_a_file_whose_lines_end_in_cr_gives_the_clean_pairs(read, write):
    files = {name: text.replace("\r\n", "\n").replace("\n", "\r") for name, text in write(PAIRS).items()}
    assert read(files) == PAIRS


def test_a_csv_from_a_mac_may_have_line_feeds_in_its_cells(read):
    assert read({"c.csv": 'en,de\r"a\nb",A\rc,C\r'}) == [("a\nb", "A"), ("c", "C")]


def test_a_late_row_that_names_the_languages_is_a_pair(read):
    pairs = [(letter * 4, letter.upper() * 5) for letter in "uvwxyz"] + [("English", "Deutsch"), ("b", "B")]
    assert read(as_csv(pairs, header=())) == pairs
    assert read({"c.csv": "Client:,Acme\nde,en\nB,b\n"}) == [("b", "B")]
    for late in [("de", "en"), ("en", "de"), ("source", "target")]:
        files = as_csv([("dog", "Hund"), late, ("b", "B")], header=())
        with pytest.raises(UserError, match=f"may be a header or a pair. Found: '{late[0]}'"):
            read(files)
        assert read(files, columns=("1", "2")) == [("dog", "Hund"), late, ("b", "B")]
        assert read(files, columns=late) == [("b", "B")]


def test_a_languages_name_in_another_form_is_not_read_as_a_pair(read):
    with pytest.raises(UserError, match="may be a header"):
        read({"c.csv": "Hornjoserbsce;Němsce\npos;Hund\n"}, languages=("de", "hsb"))


def test_json_lines_that_were_cut_within_their_last_line_give_the_lines_before_it(read):
    whole, last = b'{"en": "a", "de": "A"}\n', '{"en": "door", "de": "Tür"}'.encode()
    for size in range(1, len(last)):
        notes = Counter()
        assert read({"c.jsonl": whole + last[:size]}, notes=notes) == [("a", "A")]
        assert notes == {"an unfinished last line, left out": 1}


def test_columns_are_chosen_by_name_or_number(read):
    assert read({"c.csv": "Out,In\nA,a\n"}, columns=("in", "out")) == [("a", "A")]
    assert read({"c.tsv": "1\tA\ta\n2\tB\tb\n"}, columns=("3", "2")) == [("a", "A"), ("b", "B")]
    assert read({"c.csv": "en,en,de\nx,a,A\n"}, columns=("2", "3")) == [("a", "A")]
    with pytest.raises(UserError, match="hold in and typo. Found: 'Out', 'In'"):
        read({"c.csv": "Out,In\nA,a\n"}, columns=("in", "typo"))


def test_a_region_is_never_taken_for_another(read):
    assert read({"c.csv": "pt-PT,pt-BR\na,b\n"}, languages=("pt_br", "pt-PT")) == [("b", "a")]
    with pytest.raises(UserError, match="Found: 'en', 'zh-CN'"):
        read(tmx({"en": "a", "zh-CN": "b"}), languages=("en", "zh-TW"))


def test_files_of_unequal_length_are_refused_with_both_names_and_counts(read):
    with pytest.raises(UserError, match=r"c\.en has 3 lines but .*c\.de has 4"):
        read({"c.en": "a\nb\nc\n", "c.de": "A\n\nB\nC\n"})
    assert read({"c.en": "a\n\nb\n", "c.de": "A\nX\nB\n\n"}) == [("a", "A"), ("", "X"), ("b", "B")]


def test_every_tmx_unit_is_accounted_for_and_formatting_codes_are_dropped(read):
    notes = Counter()
    marked = 'A <bpt i="1">&lt;b></bpt><hi>bold</hi><ept i="1">&lt;/b></ept><!-- check --> move'
    files = tmx({"fr": "x", "de": "Kühn", "en": marked}, {"en": "alone"}, {"en": "a", "de": ""})
    assert read(files, notes=notes) == [("A bold move", "Kühn"), ("a", "")]
    assert notes == {"TMX units": 3, "lacking a language, left out": 1}


def test_tmx_is_read_in_the_encoding_that_it_declares_and_without_its_dtd(read):
    prologue = '<?xml version="1.0" encoding="UTF-16"?><!DOCTYPE tmx SYSTEM "tmx14.dtd">'
    text = tmx({"en": "Door", "de": "Tür"}, prologue=prologue)["c.tmx"]
    assert read({"c.tmx": text.encode("utf-16")}) == [("Door", "Tür")]


def test_tmx_in_an_undeclared_encoding_needs_the_flag(read):
    files = {"c.tmx": tmx({"en": "Door", "de": "Tür"})["c.tmx"].encode("cp1252")}
    assert read(files, encoding="cp1252") == [("Door", "Tür")]
    with pytest.raises(UserError, match="--encoding"):
        read(files)


def test_tmx_cannot_read_another_file(read, tmp_path):
    other = tmp_path / "other.txt"
    other.write_text("private")
    prologue = f'<!DOCTYPE tmx [<!ENTITY other SYSTEM "{other.as_uri()}">]>'
    with pytest.raises(UserError, match="&other; are not expanded"):
        read(tmx({"en": "&other;", "de": "A"}, prologue=prologue))


def test_tmx_cannot_expand_entities_without_bound(read):
    entities = "".join(f'<!ENTITY e{n + 1} "{f"&e{n};" * 10}">' for n in range(9))
    with pytest.raises(UserError, match="entit"):
        read(tmx({"en": "&e9;", "de": "A"}, prologue=f'<!DOCTYPE tmx [<!ENTITY e0 "ha">{entities}]>'))


def as_files(rows):
    """The same records in each format that has named columns."""
    parquet = io.BytesIO()
    pq.write_table(pa.Table.from_pylist(rows), parquet)
    files = [{"c.jsonl": "\n".join(map(json.dumps, rows))}, {"c.parquet": parquet.getvalue()}]
    if not any(isinstance(cell, dict) for cell in rows[0].values()):
        files.append(as_csv([row.values() for row in rows], [rows[0]]))
    return files


@pytest.mark.parametrize(
    "language, row",
    [
        ("id", {"id": 7, "english": "a", "indonesian": "b"}),
        ("id", {"ID": "first", "en": "a", "ind": "b"}),
        ("id", {"id": 7, "source": "a", "target": "b"}),
        ("id", {"id": "7", "translation": {"en": "a", "id": "b"}}),
        ("id", {"id": "7", "text": {"en": "a", "id": "b"}}),
        ("id", {"no": 7, "en": "a", "id": "b"}),
        ("no", {"No": 7, "English": "a", "Norwegian": "b"}),
        ("to", {"to": "Anna", "en": "a", "ton": "b"}),
        ("it", {"it": 7, "en": "a", "Italian": "b"}),
        ("it", {"it-CH": "x", "en": "a", "it": "b"}),
    ],
)
def test_an_everyday_heading_is_not_taken_for_a_language(read, language, row):
    for files in as_files([row]):
        assert read(files, languages=("en", language)) == [("a", "b")]
        if "source" not in row:
            assert read(files, languages=(language, "en")) == [("b", "a")]


@pytest.mark.parametrize("identifier", [17, "s-01", "menu_open"])
def test_ids_are_refused_as_text_unless_their_column_is_named(read, identifier):
    for files in as_files([{"id": identifier, "en": "Open it", "bahasa": "Buka"}]):
        with pytest.raises(UserError, match="found for id holds ids.*--target-column"):
            read(files, languages=("en", "id"))
        assert read(files, languages=("en", "id"), columns=(None, "bahasa")) == [("Open it", "Buka")]
        assert read(files, languages=("en", "id"), columns=(None, "id")) == [("Open it", str(identifier))]


def test_a_record_that_lacks_its_indonesian_does_not_get_its_id(read):
    flat = [{"id": 1, "en": "a"}, {"id": 2, "en": "b", "indonesian": "B"}]
    nested = [{"id": 1, "translation": {"en": "a"}}, {"id": 2, "translation": {"en": "b", "id": "B"}}]
    for rows in (flat, nested):
        assert read(as_files(rows)[0], languages=("en", "id")) == [("a", ""), ("b", "B")]


@pytest.mark.parametrize("header", [[], [("en", "de")]])
@pytest.mark.parametrize("cell", ['She said "stop" twice.', '"Stop"', '12" pizza', "one\ntwo", "one\ttwo"])
def test_a_tsv_from_a_spreadsheet_is_unquoted(read, header, cell):
    pairs, notes = [("a", "A"), (cell, "B"), ("c", cell), ("d", "D"), ("e", "E")], Counter()
    assert read({"c.tsv": as_csv(pairs, header, delimiter="\t")["c.csv"]}, notes=notes) == pairs
    assert list(notes.values()) == [2]


@seeded
@given(st.lists(st.tuples(*[st.text('ab" \t\n', min_size=1, max_size=5).map("x{}".format)] * 2), min_size=1))
def test_a_tsv_from_a_spreadsheet_is_read_right_when_told_so(read, pairs):
    assert read({"c.tsv": as_csv(pairs, delimiter="\t")["c.csv"]}, quotes="csv") == pairs


@pytest.mark.parametrize(
    "pairs",
    [
        [('"Hi," he said.', "Hallo"), ('"Thanks."', '"Danke."')],
        [('"Yes?" "No."', '"Ja?""Nein."'), ("a", "A")],
        [('"Open', "Offen"), ("b", "B"), ('Shut"', "Zu")],
        [('"Open', 'Zu"'), ("b", "B")],
        [("a", '"Never closed'), ("b", "B")],
    ],
)
def test_quotes_that_are_text_stay(read, pairs):
    assert read(as_tsv(pairs)) == pairs


def test_quotes_that_may_be_either_are_counted(read):
    pairs, notes = [('"Yes, sir"', "Jawohl"), ("a", "A")], Counter()
    assert read(as_tsv(pairs), notes=notes) == pairs
    assert "--quotes csv" in next(iter(notes))


@pytest.mark.parametrize(
    "text, reason, literal, quoted",
    [
        ('"a ""b"""\tA\n12" pizza\tB\n', "line 1 is quoted as in CSV, but line 2", '"a ""b"""', 'a "b"'),
        ('"a"\t"A"\n"b"\t"B"\n', "every cell is in quotes", '"a"', "a"),
        ('"a\tA\nlost\nb"\tB\nc\tC\n', "line 1 opens a quote", '"a', "a\tA\nlost\nb"),
    ],
)
def test_ambiguous_quotes_are_refused_until_the_user_chooses(read, text, reason, literal, quoted):
    with pytest.raises(UserError, match=f"{reason}.*--quotes csv.*--quotes literal"):
        read({"c.tsv": text})
    assert read({"c.tsv": text}, quotes="literal")[0][0] == literal
    assert read({"c.tsv": text}, quotes="csv")[0][0] == quoted


@pytest.mark.parametrize(
    "language, text",
    [("zh", "Tom在跑。"), ("cmn", "跑"), ("ru", "Беги"), ("ar", "اركض"), ("ja", "はしれ"), ("chr", "ᎣᏏᏲ")],
)
def test_a_file_with_no_header_is_not_read_backwards(read, language, text):
    for files in ({"c.txt": f"Tom runs.\t{text}\tcredit\n"}, {"c.csv": f"Tom runs.,{text}\n"}):
        assert read(files, languages=("en", language)) == [("Tom runs.", text)]
        with pytest.raises(UserError, match="first column is en.*--source-column 2 --target-column 1"):
            read(files, languages=(language, "en"))
        assert read(files, languages=(language, "en"), columns=("2", "1")) == [(text, "Tom runs.")]
        assert read(files, languages=(language, "en"), columns=("1", "2")) == [("Tom runs.", text)]


@pytest.mark.parametrize("languages", [("sr", "en"), ("hi", "en"), ("clean", "noisy")])
def test_one_script_on_both_sides_shows_no_direction(read, languages):
    assert read({"c.tsv": "Zdravo\tHello\n"}, languages=languages) == [("Zdravo", "Hello")]


@pytest.mark.parametrize(
    "segment, text",
    [
        ('First<ph type="lb">x</ph>second', "First second"),
        ("First<ph>&lt;br/></ph><ph>&lt;br></ph>second", "First second"),
        ('First<hi><ph type="x-tab"/></hi>second', "First second"),
        ('<ph type="lb"/>First <ph type="lb"/>second<ph>\\line </ph>', "First second"),
        ("un<bpt>&lt;b></bpt>do<ept>&lt;/b></ept>ne", "undone"),
    ],
)
def test_a_tmx_line_break_keeps_words_apart(read, segment, text):
    assert read(tmx({"en": segment, "de": "A"})) == [(text, "A")]


@pytest.mark.parametrize(
    ("name", "header", "row"),
    [
        ("a.tsv", "", "1.7{n}\tA dog {n}.\tEin Hund {n}."),
        ("a.tsv", "", "s{n}\tA dog {n}.\tEin Hund {n}."),
        ("a.tsv", "", "http://a.example\thttp://b.example\tA dog {n}.\tEin Hund {n}."),
        ("a.tsv", "", "{n}\tA dog {n}."),
        ("a.csv", "german_id,english_id,a,b\n", "{n},{n},Ein Hund {n}.,A dog {n}."),
        ("a.jsonl", "", '{{"source": "en", "target": "de", "src_text": "A dog.", "tgt_text": "Ein Hund."}}'),
    ],
)
def test_what_is_not_the_text_is_not_taken_for_it(tmp_path, name, header, row):
    (tmp_path / name).write_text(header + "".join(row.format(n=n) + "\n" for n in range(1, 9)))
    with pytest.raises(UserError, match="--source-column"):
        load_corpus(tmp_path / name, "en", "de")


WITHOUT_LIBRARIES = """
import sys
sys.modules.update(dict.fromkeys(["language_data", "lxml", "openpyxl", "translate"]))
from vanilla_transformer.data.corpus import load_corpus

for name in sys.argv[1:]:
    print(len(load_corpus(name, "en", "de").splits["train"]))
    if name == "c":
        print([x for x in sys.modules if x.endswith((".readers.tables", ".app_strings", ".data.cleaning"))])
"""


def test_plain_formats_need_no_other_formats_libraries_or_readers(tmp_path):
    files = as_aligned(PAIRS) | as_tsv(PAIRS) | as_jsonl(PAIRS) | as_parquet(PAIRS)
    files |= as_nested_jsonl(PAIRS) | as_csv(PAIRS, [("Anglais", "Allemand")])
    for name, content in files.items():
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
    command = [sys.executable, "-c", WITHOUT_LIBRARIES, "c", *list(files)[2:]]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert result.stdout.split() == ["3", "[]", "3", "3", "3", "3", "3"], result.stderr
