"""A score is of the text, or there is none."""

import json
import unicodedata
from pathlib import Path
from xml.sax.saxutils import escape

import pytest
from opus import PAIRS
from runs import quick_train
from sacrebleu.metrics import BLEU, CHRF

from vanilla_transformer import Translator
from vanilla_transformer.cli import main
from vanilla_transformer.data.cache import scan
from vanilla_transformer.data.corpus import load_corpus
from vanilla_transformer.errors import UserError
from vanilla_transformer.inference.evaluation import evaluate_files, load_test_set
from vanilla_transformer.inference.metrics import TranslationMetric, score

EVERYDAY = Path(__file__).parents[2] / "model_cards/everyday-en-de"
ENGLISH, GERMAN = map(
    list, zip(*PAIRS[:5], ("Tom & Ann say 1 < 2 today.", "Tom & Ann sagen heute 1 < 2."), strict=True)
)
OTHER = [german for _, german in PAIRS[10:16]]
PARTLY = GERMAN[:3] + OTHER[3:]


def sgml(kind, *versions, language="de", order=(0, 1)):
    """Two documents for each version, with the bare & and < that WMT's files have."""
    lines = [f'<{kind} setid="news" srclang="any" trglang="{language}">']
    for number, texts in enumerate(versions):
        for doc in order:
            lines += [f'<DOC sysid="v{number}" docid="d{doc}" origlang="en">', "<p>"]
            lines += [
                f'<seg id="{i}"> {text} </seg>' for i, text in enumerate(texts[3 * doc : 3 * doc + 3], 1)
            ]
            lines += ["</p>", "</DOC>"]
    return "\n".join([*lines, f"</{kind}>", ""])


def wmt_xml(**versions):
    lines = ["<?xml version='1.0' encoding='utf-8'?>", '<dataset id="wmttest2021"><collection id="general">']
    for doc in (0, 1):
        lines.append(f'<doc id="d{doc}" origlang="en">')
        for name, texts in versions.items():
            role, about = (
                name[:3],
                {
                    "src": 'lang="en"',
                    "ref": f'lang="de" translator="{name}"',
                    "hyp": f'lang="de" system="{name}"',
                },
            )
            segments = (
                f'<seg id="{i}">{escape(text)}</seg>'
                for i, text in enumerate(texts[3 * doc : 3 * doc + 3], 1)
            )
            lines += [f"<{role} {about[role]}><p>", *segments, f"</p></{role}>"]
        lines.append("</doc>")
    return "\n".join([*lines, "</collection></dataset>"])


def lines(texts):
    return "".join(f"{text}\n" for text in texts)


def records(make):
    return lines(json.dumps(make(text)) for text in PARTLY)


def write(folder, files):
    for name, text in files.items():
        (folder / name).write_text(text, "utf-8")
    return folder


@pytest.fixture
def scored(tmp_path):
    def scored(hypotheses, references, names=("out", "ref"), **options):
        paths = [tmp_path / name for name in names]
        for path, text in zip(paths, (hypotheses, references), strict=True):
            path.write_text(text, "utf-8")
        return evaluate_files(paths[:1], paths[1:], **options)

    return scored


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("out.sgm", sgml("tstset", PARTLY)),
        ("out.txt", sgml("tstset", PARTLY, order=(1, 0)).replace("\n", "\r\n")),
        ("out.xml", wmt_xml(src=ENGLISH, refA=GERMAN, hyp=PARTLY)),
        ("out.jsonl", records(lambda text: {"translation": text, "confidence": 0.9, "warnings": []})),
        ("out.de", records(lambda text: {"translation": {"en": "A", "de": text}})),
        ("out.jsonl", records(lambda text: text)),
        ("out.json", json.dumps([{"translation_text": text} for text in PARTLY], indent=2)),
        ("out.de", unicodedata.normalize("NFD", lines(PARTLY))),
        ("out.de", records(lambda text: [{"translation_text": text}])),
        ("out.de", records(lambda text: {"id": "s1", "source": "A", "prediction": text, "score": 1})),
        ("out.de", lines(text.replace(".", " .") for text in PARTLY)),
        ("out.sgm", sgml("tstset", [text.replace(".", "&period;") for text in PARTLY])),
    ],
    ids=range(12),
)
def test_a_file_in_any_form_scores_as_its_sentences_do(scored, name, text):
    expected = [measure.corpus_score(PARTLY, [GERMAN]).score for measure in (BLEU(), CHRF())]
    assert 30 < expected[0] < 70
    for references in lines(GERMAN), sgml("refset", GERMAN), wmt_xml(src=ENGLISH, refA=GERMAN):
        if references == lines(GERMAN) and text.find("d1") < text.find("d0"):
            continue  # plain lines have no ids to put the documents in order
        result = scored(text, references, (name, "ref"), target="de")
        assert [result["bleu"], result["chrf"], result["sentences"]] == [*expected, 6]


def test_every_reference_in_a_test_set_counts(scored):
    for references in sgml("refset", GERMAN, OTHER), wmt_xml(src=ENGLISH, refA=GERMAN, refB=OTHER):
        result = scored(lines(PARTLY), references)
        assert result["bleu"] == pytest.approx(100) and "nrefs:2" in result["signature"]


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("ref", "Er sagte : &quot; Das ist gut . &quot;\n" * 6, "is tokenised.*`tokenize` none"),
        ("ref", lines(text.replace("en ", "@@ en ") for text in GERMAN), "is tokenised"),
        ("ref", lines("▁" + text.replace(" ", " ▁") for text in GERMAN), "is tokenised"),
        ("ref", lines(map("\t".join, zip(GERMAN, OTHER, strict=True))), "has columns.*file of its own"),
        ("ref", lines([f"{x}\t{x}" for x in GERMAN[:2]] + GERMAN[2:]), "has columns"),
        ("ref", lines(f"{x} ||| {x}" for x in GERMAN), "has columns"),
        ("ref.txt", lines(f"{i}\n00:0{i},0 --> 00:0{i},9\n{GERMAN[i]}" for i in (1, 2)), "has columns"),
        ("ref", lines(text.replace("e", "&#101;") for text in GERMAN), "has escapes"),
        *(
            ("ref", lines(map(frame.format, GERMAN)), "has markup.*`tokenize` 13a")
            for frame in ("<p>{}</p>", "{}</s>", "<pad> {}", ">>de<< {}", "deu_Latn {}", '"{}"', "[{!r}]")
        ),
        ("ref", records(lambda text: {"translation": {"en": "A", "de": "B"}, "output": text}), "no one text"),
        ("ref", records(lambda text: {"text": "A", "prediction": text}), "no one text"),
        ("ref", records(lambda text: {"text": "A", "predictions": [text]}), "no one text"),
        ("ref", records(lambda text: {"text": text})[:-2], "line 6, is not valid JSON"),
        ("ref.json", '[\n"a",\n"b"\n"c"]', "line 4, is not valid JSON"),
        ("ref.po", lines(GERMAN), "markup would be scored"),
        ("ref.csv", lines(GERMAN), "markup would be scored"),
        ("ref", records(lambda text: {"a": text, "b": text}), "no one text"),
        ("ref", records(lambda text: [{"text": text, "score": -1.0}] * 2), "no one text"),
        ("ref", sgml("refset", GERMAN).replace(" </seg>", "", 1), "line 4: this <seg> is never closed"),
        ("ref", sgml("refset", GERMAN).replace('"d1"', '"d0"'), "given twice"),
        ("ref", sgml("refset", GERMAN[:5]), "not aligned"),
    ],
    ids=lambda value: "",
)
def test_what_is_not_plain_sentences_is_refused_on_either_side(scored, name, text, cause):
    with pytest.raises(UserError, match=cause):
        scored(lines(GERMAN), text, ("out", name))
    with pytest.raises(UserError, match=cause):
        scored(text.replace("refset", "tstset"), lines(GERMAN), (name, "out"))


def test_other_refusals_and_what_settles_them(scored):
    with pytest.raises(UserError, match="not of one test set"):
        scored(sgml("tstset", GERMAN).replace('"d1"', '"other"'), sgml("refset", GERMAN))
    with pytest.raises(UserError, match="holds 2 translations"):
        scored(wmt_xml(src=ENGLISH, hypA=GERMAN, hypB=OTHER), lines(GERMAN))
    with pytest.raises(UserError, match="Every line .* is blank"):
        scored(lines(GERMAN), "\n" * 6)
    tokenised = [text.replace(".", " .") for text in GERMAN]
    assert scored(lines(tokenised), lines(tokenised), tokenize="none")["bleu"] == pytest.approx(100)
    with pytest.raises(UserError, match="is tokenised"):
        scored(lines(GERMAN), lines(tokenised))
    with pytest.raises(UserError, match="is tokenised"):
        score(GERMAN, tokenised)
    assert score(tokenised, tokenised, tokenize="none")["bleu"] == pytest.approx(100)


def test_a_named_tokeniser_scores_markup_as_it_is_with_a_warning(scored, caplog):
    bold = lines(f"<b>{text}</b>" for text in GERMAN)
    assert scored(bold, bold, tokenize="13a")["bleu"] == pytest.approx(100) and "has markup" in caplog.text


def test_translations_in_python_get_a_warning_and_no_refusal(caplog):
    assert score([f"{text}</s>" for text in GERMAN], GERMAN)["bleu"] < 100 and "has markup" in caplog.text


def test_each_decomposed_line_is_composed(scored):
    doors = ["Die Tür ist heute zu.", "Die Bären sind müde."]
    assert scored(lines([unicodedata.normalize("NFD", doors[0]), doors[1]]), lines(doors))["chrf"] == 100


def test_a_records_id_is_indonesian_only_among_languages(scored):
    for make in (lambda x: {"id": "s1", "translation": x}), (lambda x: {"en": "A", "id": x}):
        assert scored(records(make), lines(PARTLY), target="id")["chrf"] == 100


def test_a_version_of_the_wrong_role_is_refused(scored, tmp_path):
    for text in wmt_xml(src=ENGLISH, ref=GERMAN), sgml("refset", GERMAN), sgml("srcset", ENGLISH):
        with pytest.raises(UserError, match="is given as a system's translations"):
            scored(text, lines(GERMAN))
    for text in wmt_xml(src=ENGLISH), wmt_xml(src=ENGLISH, hyp=GERMAN), sgml("srcset", ENGLISH):
        with pytest.raises(UserError, match="is given as references"):
            scored(lines(GERMAN), text)
    write(tmp_path, {"test.en": sgml("srcset", ENGLISH), "test.de": sgml("tstset", GERMAN)})
    with pytest.raises(UserError, match="a system's output"):
        load_corpus(tmp_path / "test", "en", "de")


def test_ordinary_text_is_not_taken_for_any_of_those(scored):
    for text in [
        "Il a dit : « Viens-tu demain ? » Oui ; bien sûr !",
        "Well . . . I do not know ... do you?",
        "[Applause] Thank you all for coming.",
        "{name} has sent you a message.",
        "<b>Note</b>: the file is in .NET format, at 3.5 %.",
        "1 2 3 4",
    ]:
        assert scored(lines([text] * 2), lines([text] * 2))["bleu"] == pytest.approx(100)


@pytest.mark.parametrize("target", [None, "cn", "en"])
@pytest.mark.parametrize(("text", "tokeniser"), [("我今天想喝咖啡。", "zh"), ("วันนี้ฉันอยากดื่มกาแฟ", "char")])
def test_the_references_script_chooses_the_tokeniser_where_the_language_cannot(
    scored, text, tokeniser, target
):
    for result in scored(text, text, target=target), score([text], [text], target):
        assert result["bleu"] == pytest.approx(100) and f"tok:{tokeniser}" in result["signature"]


def test_references_too_short_for_bleu_say_so(scored, caplog):
    assert scored("Speichern\nDatei öffnen\n", "Speichern\nDatei öffnen\n")["chrf"] == 100
    assert "Use chrF" in caplog.text


def test_the_metric_takes_a_list_of_references_for_each_prediction():
    for references, sets in [
        ([[x] for x in GERMAN], [GERMAN]),
        ([*map(list, zip(GERMAN, OTHER[::-1], strict=True))], [GERMAN, OTHER[::-1]]),
    ]:
        result = TranslationMetric().compute(predictions=PARTLY, references=references)
        assert result["score"] == result["bleu"] == BLEU().corpus_score(PARTLY, sets).score
    with pytest.raises(UserError, match="same number of references"):
        score(GERMAN[:2], [GERMAN[:1], GERMAN[:2]])
    with pytest.raises(UserError, match="must be a string, not None"):
        score(GERMAN[:2], [GERMAN[0], None])
    with pytest.raises(UserError, match="Give a list"):
        score(GERMAN[0], GERMAN[0])
    with pytest.raises(UserError, match="no option lowercase, force"):
        TranslationMetric().compute(predictions=GERMAN, references=GERMAN, lowercase=True, force=True)


IWSLT = '<?xml version="1.0" encoding="UTF-8"?>\n<mteval>\n{}</mteval>'


@pytest.mark.parametrize(
    ("files", "given"),
    [
        (
            {"wmttest2021.en-de.xml": wmt_xml(src=ENGLISH, refA=GERMAN, refB=OTHER, hyp=OTHER)},
            ["wmttest2021.en-de.xml", "."],
        ),
        (
            {
                "newstest2014-deen-src.en.sgm": sgml("srcset", ENGLISH),
                "newstest2014-deen-ref.de.sgm": sgml("refset", GERMAN, order=(1, 0)),
                "newstest2014-deen-src.de.sgm": sgml("srcset", OTHER),
                "newstest2014-deen-ref.en.sgm": sgml("refset", OTHER, language="en"),
            },
            ["newstest2014-deen", "newstest2014-deen-src.en.sgm", "newstest2014-deen-ref.de.sgm", "."],
        ),
        (
            {
                "tst2010.de-en.en.xml": IWSLT.format(sgml("srcset", ENGLISH)),
                "tst2010.de-en.de.xml": IWSLT.format(sgml("refset", GERMAN)),
            },
            ["tst2010.de-en", "tst2010.de-en.de.xml", "."],
        ),
        ({"test.en": sgml("srcset", ENGLISH), "test.de": sgml("refset", GERMAN)}, ["test", "."]),
    ],
    ids=["xml", "sgml", "iwslt", "renamed"],
)
def test_a_test_set_is_read_as_data(tmp_path, files, given):
    write(tmp_path, files)
    for name in given:
        split, pairs = load_corpus(tmp_path / name, "en", "de").evaluation_split()
        assert (split, list(scan(pairs))) == ("test", list(zip(ENGLISH, GERMAN, strict=True)))


@pytest.mark.parametrize("names", [("test.en.sgm", "test.de.sgm"), ("test-src.en.sgm", "test-ref.de.sgm")])
def test_plain_files_win_over_the_sgml_beside_them_unless_that_is_named(tmp_path, names):
    write(tmp_path, {"test.en": lines(ENGLISH), "test.de": lines(GERMAN)})
    write(tmp_path, {names[0]: sgml("srcset", ENGLISH), names[1]: sgml("refset", OTHER)})
    for name, expected in [(".", GERMAN), ("test", GERMAN), (names[0], OTHER)]:
        assert load_test_set(tmp_path / name, None, source="en", target="de").references == [expected]


def test_references_beside_data_are_paired_by_their_ids(tmp_path):
    def references(text):
        write(tmp_path, {"more": text})
        return load_test_set(
            tmp_path / "test", None, [tmp_path / "more"], source="en", target="de"
        ).references

    write(tmp_path, {"test.en.sgm": sgml("srcset", ENGLISH), "test.de.sgm": sgml("refset", GERMAN)})
    assert references(sgml("refset", GERMAN, OTHER, order=(1, 0))) == [GERMAN, OTHER]
    with pytest.raises(UserError, match="not of one test set"):
        references(sgml("refset", OTHER).replace('"d1"', '"other"'))


def test_a_test_set_in_other_languages_is_refused_and_its_further_references_can_be_added(trained, tmp_path):
    (file := tmp_path / "test.xml").write_text(wmt_xml(src=ENGLISH, refA=GERMAN, refB=OTHER), "utf-8")
    assert "nrefs:2" in Translator.from_pretrained(trained).evaluate(file, references=file)["signature"]
    assert list(scan(load_corpus(file, "de", "en").evaluation_split()[1]))[0] == (GERMAN[0], ENGLISH[0])
    with pytest.raises(UserError, match="It holds: en, de"):
        load_corpus(file, "en", "fr")


@pytest.fixture(scope="module")
def everyday():
    return Translator.from_pretrained(EVERYDAY)


def test_a_sources_own_tag_chooses_the_direction_or_is_refused(everyday, capsys):
    plain, wanted = ["Where is the station?", "I like tea."], ["Wo ist der Bahnhof?", "Ich mag Tee."]
    for tag in (">>de<< ", " >>deu<<"):
        tagged = [tag + text for text in plain]
        assert (
            everyday.translate(tagged)
            == everyday.translate(tagged, target="de", split_sentences=False)
            == wanted
        )
        assert everyday.score(tagged, wanted) == everyday.score(plain, wanted, target="de")
        assert everyday.evaluate(list(zip(tagged, wanted, strict=True)), target="de")[
            "bleu"
        ] == pytest.approx(100)
    assert main(["translate", "--model", str(EVERYDAY), ">>en<< Ich mag Tee."]) == 0
    assert capsys.readouterr().out == "I like tea.\n"
    for split_sentences in (True, False):
        with pytest.raises(UserError, match="starts with the tag >>en<<.*give `target` en"):
            everyday.translate([">>de<< Hello.", ">>en<< Hallo."], split_sentences=split_sentences)


def test_the_sources_tag_chooses_what_is_scored_and_one_that_the_model_lacks_is_refused(everyday, tmp_path):
    sides = {"en": ["Where is the station?", "I like tea."], "de": ["Wo ist der Bahnhof?", "Ich mag Tee."]}
    for source, target in ("en", "de"), ("de", "en"):
        tagged = [f">>{target}<< {text}" for text in sides[source]]
        write(tmp_path, {f"test.{source}": lines(tagged), f"test.{target}": lines(sides[target])})
        expected = everyday.evaluate(list(zip(sides[source], sides[target], strict=True)), target=target)
        for data in tmp_path, list(zip(tagged, sides[target], strict=True)):
            assert everyday.evaluate(data)["chrf"] == expected["chrf"] > 80
    with pytest.raises(UserError, match="Choose a direction"):
        everyday.evaluate(list(zip(*sides.values(), strict=True)))
    for use in (
        everyday.translate,
        lambda texts, target: everyday.evaluate([(*texts, "Hallo.")], target=target),
    ):
        with pytest.raises(UserError, match=">>fr<<.*has no such tag"):
            use([">>fr<< Hello."], target="de")


@pytest.mark.parametrize(
    ("side", "spoil"),
    [
        ("sources", lambda en, de: (en.replace(".", " ."), de)),
        ("sources", lambda en, de: (f"7\t{en}", de)),
        ("references", lambda en, de: (en, f"{de}\t{de}")),
    ],
)
def test_a_corpus_that_evaluate_refuses_trains_with_a_warning(everyday, tmp_path, caplog, side, spoil):
    pairs = [spoil(*pair) for pair in PAIRS[:60]]
    with pytest.raises(UserError, match=f"The text of the {side}"):
        everyday.evaluate(pairs, target="de")
    quick_train(pairs, tmp_path, steps=1)
    assert f"The text of the validation {side}" in caplog.text


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--model", "no/such/model"], "not a folder"),
        (["--model", str(EVERYDAY), "--source", "fr"], "does not translate from fr"),
        (["--model", str(EVERYDAY), str(EVERYDAY)], "--model has no effect"),
        (["--source", "en"], "--source has no effect"),
        (["--length-penalty", "1"], "--length-penalty has no effect"),
    ],
)
def test_no_flag_beside_hypotheses_is_ignored(tmp_path, capsys, flags, cause):
    file = str(write(tmp_path, {"out": lines(GERMAN)}) / "out")
    assert main(["evaluate", "--hypotheses", file, "--references", file, "--target", "de", *flags]) == 1
    assert cause in capsys.readouterr().err


def test_an_n_best_list_has_distinct_texts(everyday):
    for found in everyday.n_best(["Kangaroos jump.", "Zebras sleep.", "Hi."], 10, target="de"):
        assert len({each.text for each in found}) == 10
        assert [each.score for each in found] == sorted((each.score for each in found), reverse=True)
