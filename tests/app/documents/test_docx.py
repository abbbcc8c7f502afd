import io
import zipfile

import pytest
from lxml import etree
from stub_translation import dog, texts, translated

from vanilla_transformer.app.documents import read_document
from vanilla_transformer.app.text.spans import Span
from vanilla_transformer.data.directions import Direction
from vanilla_transformer.errors import UserError

W = "http://schemas.openxmlformats.org/wordprocessingml/2006/main"


def run(text, properties=""):
    return f'<w:r><w:rPr>{properties}</w:rPr><w:t xml:space="preserve">{text}</w:t></w:r>'


def field(instruction, result):
    begin, middle, end = (
        f'<w:r><w:fldChar w:fldCharType="{x}"/></w:r>' for x in ("begin", "separate", "end")
    )
    return f"{begin}<w:r><w:instrText>{instruction}</w:instrText></w:r>{middle}{result}{end}"


def part(root, *paragraphs):
    body = "".join(x if x.startswith("<w:tbl") else f"<w:p><w:pPr/>{x}</w:p>" for x in paragraphs)
    return f'<w:{root} xmlns:w="{W}">{body}</w:{root}>'


def saved(folder, *paragraphs, others=None):
    with zipfile.ZipFile(folder / "a.docx", "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in ({"word/document.xml": part("document", *paragraphs)} | (others or {})).items():
            archive.writestr(name, content)
    return folder / "a.docx"


def member(content, name="word/document.xml"):
    return zipfile.ZipFile(io.BytesIO(content)).read(name)


def select(content, path):
    return etree.fromstring(member(content)).xpath(path, namespaces={"w": W})


BOLD, MARK = "<w:b/>", '<w:bookmarkStart w:id="0"/><w:bookmarkEnd w:id="0"/>'
LINK = f'<w:hyperlink w:anchor="a">{run("the dog", "<w:u/>")}</w:hyperlink>'


@pytest.mark.parametrize(
    "paragraph, text",
    [
        (run("A d") + "<w:proofErr/>" + run("og runs", '<w:lang w:val="en-US"/>'), "A dog runs"),
        (run("A d") + MARK + run("og"), "A dog<bookmarkStart 0/><bookmarkEnd 1/>"),
        (run("A dog ") + "<!-- a -->", "A dog <note 0/>"),
        (run("D", BOLD) + run("ogs and a dog"), "Dogs and a dog"),
        (
            run("A ") + run("big ", BOLD) + run("red ", BOLD) + run("dog runs"),
            "A <bold 0>big red</bold 0> dog runs",
        ),
        (
            run("A dog, H") + run("2", '<w:vertAlign w:val="subscript"/>') + run("O"),
            "A dog, H<sub 0>2</sub 0>O",
        ),
        (run("See ") + LINK, "See <link 0>the dog</link 0>"),
        (run("See ") + field('HYPERLINK "dog"', run("the dog")), "See <link 0>the dog</link 0>"),
        (run("A dog on ") + field("PAGE", run("one")), "A dog on <field 0/>"),
        (run("A dog ") + run("cat", '<w:rStyle w:val="VerbatimChar"/>'), "A dog <t 0/>"),
        (
            "<w:r><w:t>A dog</w:t><w:tab/><w:t>x</w:t><w:noBreakHyphen/><w:t>y</w:t></w:r>",
            "A dog<tab 0/>x\u2011y",
        ),
    ],
)
def test_a_paragraph_is_one_text_and_is_written_as_it_was_read(tmp_path, paragraph, text):
    path = saved(tmp_path, paragraph)
    assert texts(path) == [text]
    assert member(translated(path)).endswith(etree.tostring(etree.fromstring(member(path.read_bytes()))))
    path.write_bytes(translated(path, dog))
    assert texts(path) == [dog(text)]


def test_bold_links_and_fields_stay_on_their_words(tmp_path):
    paragraph = (
        run("A man and a ") + run("big", BOLD) + run(" cat see ") + LINK + field("PAGE", run("7")) + MARK
    )
    document = read_document(saved(tmp_path, paragraph), "utf-8", Direction("en", "de"))
    bold, plain, link, unlink, page, start, end = (x for x in document.units[0].pieces if isinstance(x, Span))
    found = document.write(
        [[end, page, " <link 9> & \x07", link, "Hund", unlink, " ", bold, "groß", plain, start]]
    )
    assert select(found, "//w:t/text()") == ["7", " <link 9> & ", "Hund", " ", "groß"]
    assert select(found, "//w:r[w:rPr/w:b]/w:t/text()") == ["groß"]
    assert select(found, "//w:hyperlink[@w:anchor='a']/w:r[w:rPr/w:u]/w:t/text()") == ["Hund"]
    assert select(found, "//w:fldChar/@w:fldCharType") == ["begin", "separate", "end"]
    assert select(found, "//w:p/*[1][self::w:pPr]") and select(
        found, "//w:bookmarkStart/following::w:bookmarkEnd"
    )


def test_all_text_is_translated_and_the_rest_of_the_archive_is_unchanged(tmp_path, caplog):
    inside = f"<w:txbxContent><w:p>{run('A dog')}</w:p></w:txbxContent>"
    box = f'<w:r><w:drawing><docPr descr="A dog"/>{inside}</w:drawing></w:r>'
    table = f"<w:tbl><w:tr><w:tc><w:p>{run('A dog')}</w:p></w:tc></w:tr></w:tbl>"
    stories = {
        f"word/{root}1.xml": part(root, run("A dog")) for root in ("hdr", "ftr", "footnotes", "endnotes")
    }
    kept = {"word/comments.xml": part("comments", run("A dog")), "word/media/a.png": "dog", "a.xml": "<dog>"}
    found = translated(saved(tmp_path, run("A dog") + box, table, others=stories | kept), dog)
    assert select(found, "//w:t/text() | //@descr") == ["A Hund"] * 4
    assert all(b">A Hund<" in member(found, name) for name in stories)
    assert all(member(found, name).decode() == content for name, content in kept.items())
    assert zipfile.ZipFile(io.BytesIO(found)).namelist() == ["word/document.xml", *stories, *kept]
    assert "left untranslated, because it is in comments" in caplog.text


def test_a_file_that_cannot_be_translated_gets_the_cause(tmp_path):
    def refused(path, message):
        with pytest.raises(UserError, match=message):
            translated(path)

    refused(saved(tmp_path, f"<w:ins>{run('dog')}</w:ins>"), "tracked changes, in word/document.xml")
    refused(saved(tmp_path, "\n<w:r>"), "word/document.xml is not well-formed XML.*line 2")
    refused(saved(tmp_path, others={"word/document.xml": "<a/>"}), "has no word/document.xml")
    for name, limit in [("zeros", "200 MB"), ("word/zeros.xml", "30 MB of XML")]:
        with zipfile.ZipFile(path := saved(tmp_path), "a") as archive:
            archive.writestr(name, "")
            archive.getinfo(name).file_size = int(limit.split()[0]) * 10**6 + 1  # as the archive declares it
        refused(path, f"more than the limit of {limit}")
    for content, message in [(path.read_bytes()[:200], "not a zip file"), (b"\xd0\xcf\x11\xe0", "password")]:
        path.write_bytes(content)
        refused(path, message)
