import io
import json
import logging
import shutil
import signal
import subprocess
import sys
import tempfile
import textwrap
import time
import zipfile
from http.client import HTTPConnection
from unittest import mock
from urllib.parse import urlsplit

import httpx
import pytest
from asking import ASK, DE, EN, client, post, upload
from libretranslatepy import LibreTranslateAPI
from runs import posix_only

from vanilla_transformer import Translator
from vanilla_transformer.app.serving import service
from vanilla_transformer.app.serving.languages import Codes
from vanilla_transformer.cli import main
from vanilla_transformer.errors import UserError


def test_libretranslates_own_client_works(url):
    api = LibreTranslateAPI(url)
    assert api.translate(EN, "en", "de") == api.translate(EN, "auto", "de") == DE
    assert api.languages() == [
        {"code": "en", "name": "English", "targets": ["de"]},
        {"code": "de", "name": "German", "targets": []},
    ]
    (english,), (german,) = api.detect(EN), api.detect(DE)
    assert english["language"] == "en" and german["confidence"] < 60 < english["confidence"] <= 100
    assert client.get(f"{url}/health").json() == {"status": "ok"}


def test_the_answer_has_the_shape_of_the_question(url):
    assert post(url).json() == {"translatedText": DE}
    answer = post(
        url, q=[f" {EN}\n", "", f"{EN} {EN}", "See 4711 balls."], source="auto", alternatives=2
    ).json()
    assert answer["translatedText"][:3] == [f" {DE}\n", "", f"{DE} {DE}"]
    assert [each["language"] for each in answer["detectedLanguage"]] == ["en"] * 4
    others, *none = answer["alternatives"]
    assert none == [[], [], []] and len({f" {DE}\n", *others}) == 3 and others[0].endswith("\n")
    assert client.post(f"{url}/translate", data=ASK | {"q": [EN, EN]}).json() == {"translatedText": [DE, DE]}


def test_a_form_is_utf_8_whether_or_not_it_is_escaped(url):
    def ask(q):
        headers = {"Content-Type": "application/x-www-form-urlencoded"}
        return client.post(f"{url}/translate", content=b"source=en&target=de&q=" + q, headers=headers).json()

    assert ask("🐶 ©".encode()) == ask(b"%F0%9F%90%B6+%C2%A9") == {"translatedText": "🐶 ©"}
    assert "not in UTF-8" in ask(b"caf%E9")["error"]
    for q, expected in [("🐶 ©".encode(), "🐶 ©"), (b"caf\xe9", "not in UTF-8")]:
        answer = client.post(f"{url}/translate?source=en&target=de", files={"q": (None, q)})
        assert expected in str(answer.json())


def test_a_two_way_model_tells_its_languages_apart_and_needs_a_glossary_that_names_them(
    serving, two_way, tmp_path, monkeypatch
):
    monkeypatch.setattr(service, "SURE", 50)  # so small a model is seldom sure
    with serving(two_way) as url:
        assert [post(url, "detect", q=q).json()[0]["language"] for q in (EN, DE)] == ["en", "de"]
        same, other = (post(url, q=DE, source="auto", target=x).json() for x in ("de", "en"))
    assert same["translatedText"] == DE != other["translatedText"]
    assert same["detectedLanguage"]["language"] == other["detectedLanguage"]["language"] == "de"
    (tmp_path / "terms.tsv").write_text("ball\tPuck\n")
    with (
        pytest.raises(UserError, match="Name its languages"),
        serving(two_way, tmp_path / "terms.tsv"),
    ):
        pass


def test_a_wrapped_paragraph_is_translated_as_one(url):
    text = f"{EN} " * 5 + EN
    answer = post(url, q=textwrap.fill(text, 55), details=True).json()
    assert [each["translation"] for each in answer["sentences"]] == [DE] * 6
    assert answer["translatedText"].split() == DE.split() * 6 and answer["translatedText"].count("\n") >= 2


def test_blank_lines_are_no_work(url):
    started, blank = time.monotonic(), b"\n" * 300_000  # at a sentence's cost each, that would take 27 s
    answer = upload(url, "a.txt", blank, details="true").json()
    assert client.get(answer["translatedFileUrl"]).content == blank and "no text" in answer["warnings"][0]
    assert post(url, q="\n" * 50_000).json() == {"translatedText": "\n" * 50_000}
    assert time.monotonic() - started < 15


def test_html_keeps_its_markup(url):
    html = '<p class="a">The man sees the <b>ball</b>.</p><code>The ball</code>'
    expected = '<p class="a">Der Mann sieht den <b>Ball</b>.</p><code>The ball</code>'
    assert post(url, q=[html, "<br>"], format="html").json() == {"translatedText": [expected, "<br>"]}


def test_details_say_which_sentence_is_doubtful(url):
    sentences = post(url, q=f"{EN} Привет, мир.", details=True).json()["sentences"]
    assert [each["doubtful"] for each in sentences] == [False, True] and sentences[0]["translation"] == DE


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"q": ""}, "missing q"),
        ({"q": 5}, "wrong type"),
        ({"q": [EN, None]}, "list of texts"),
        ({"q": "\ud800"}, "Unicode"),
        ({"q": ["a" * 30_000] * 2}, "exceeds text limit (50,000)"),
        ({"q": ["a"] * 1001}, "exceeds text limit (1,000)"),
        ({"source": None}, "missing source"),
        ({"target": "fr"}, "It translates en to de"),
        ({"format": "pdf"}, "text or html"),
        ({"alternatives": "many"}, "from 0 to 10"),
    ],
)
def test_a_bad_request_gets_400_and_its_cause(url, changes, cause):
    headers = {"Content-Type": "application/json"}
    answer = client.post(f"{url}/translate", content=json.dumps(ASK | changes), headers=headers)
    assert answer.status_code == 400 and list(answer.json()) == ["error"] and cause in answer.json()["error"]


@pytest.mark.parametrize("body", ["{", "[1]", "[" * 100_000, b"\xff"])
def test_a_body_that_is_no_json_object_gets_400(url, body):
    answer = client.post(f"{url}/translate", content=body, headers={"Content-Type": "application/json"})
    assert (answer.status_code, answer.json()) == (
        400,
        {"error": "Invalid request: the body is not a JSON object"},
    )


def test_too_large_a_body_gets_413_whether_or_not_it_says_its_size(url):
    assert upload(url, "a.txt", b"a" * 2_000_001).status_code == 413
    chunks = iter([b" " * 1_000_000] * 3)
    answer = client.post(f"{url}/translate", content=chunks, headers={"Content-Type": "application/json"})
    assert answer.status_code == 413 and "2 MB" in answer.json()["error"]


def test_a_file_is_translated_downloaded_and_leaves_no_trace(url, tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    po = f'msgid ""\nmsgstr "Language: fr\\n"\n\nmsgid "{EN}"\nmsgstr ""\n\nmsgid "Секрет"\nmsgstr ""\n'
    with caplog.at_level(logging.INFO, "vanilla_transformer"):
        answer = upload(url, "../my shop.po", po.encode(), details="true").json()
        post(url, q="Секрет", alternatives=1)
    download = client.get(answer["translatedFileUrl"])
    assert f'msgstr "{DE}"' in download.text and "my%20shop.de.po" in download.headers["content-disposition"]
    assert answer["doubtfulLines"] == [7] and answer["warnings"][0].startswith("my shop.po says")
    assert not list(tmp_path.iterdir()) and not [x for x in caplog.records if "vanilla" in x.name]
    assert client.get(f"{url}/download_file/other.my shop.de.po").status_code == 404


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.pdf", b"%PDF", "a.pdf is PDF"),
        ("a.txt", b"\xe4", "a.txt is not utf-8 text at line 1. If it is text, choose its encoding"),
        (
            "a.PNG",
            b"\x89PNG",
            "a.PNG is not a kind of file that can be translated. Documents with these endings",
        ),
        ("run.sh", b"echo hello", "work: .txt .po"),
        (".env", b"NAME=the ball", "not a kind of file"),
        ("a.srt", b"", "a.srt is empty"),
        ("a.md", b"\xff\xfe", "a.md is empty"),
        ("a.gz", b"", "compressed"),
    ],
)
def test_a_bad_file_is_refused_by_its_own_name(url, name, content, cause):
    answer = upload(url, name, content)
    assert answer.status_code == 400 and cause in answer.json()["error"]


@pytest.mark.parametrize(
    ("encoding", "asked"),
    [
        ("utf-16", ""),
        ("utf-32", ""),
        ("utf-8-sig", "cp1252"),
        ("cp1252", "windows-1252"),
        ("utf-16-le", "utf-16-le"),
    ],
)
def test_a_byte_order_mark_is_honoured_and_an_encoding_can_be_named(url, encoding, asked):
    cue = "1\n00:00:01,000 --> 00:00:02,000\n{}\n\n2\n00:00:03,000 --> 00:00:04,000\n© 5 €\n"
    answer = upload(url, "film.srt", cue.format(EN).encode(encoding), encoding=asked).json()
    assert client.get(answer["translatedFileUrl"]).content.decode("utf-8-sig") == cue.format(DE)


@pytest.mark.parametrize("encoding", ["klingon", "zlib", "idna", "undefined"])
def test_what_is_no_encoding_gets_400(url, encoding):
    answer = upload(url, "a.txt", EN.encode(), encoding=encoding)
    assert answer.status_code == 400 and "encoding" in answer.json()["error"]


def test_weblate_can_add_a_model_of_other_languages_and_codes_have_both_spellings(serving, exported):
    translator = Translator.from_pretrained(exported)
    translator.model.config.source_language, translator.model.config.target_language = "deu", "pt_BR"
    with serving(translator) as url:
        listed = client.get(f"{url}/languages").json()
        assert [(x["code"], x["targets"]) for x in listed] == [("de", ["pt-BR"]), ("pt-BR", [])]
        assert post(url, q=["test"], api_key="").json() == {"translatedText": ["test"]}
        assert (
            post(url, q=["test", "more"]).status_code == post(url, q="test", target="fr").status_code == 400
        )
        for source, target in [("de", "pt-BR"), ("deu", "pt_BR"), ("DE", "pb"), ("auto", "pt")]:
            assert post(url, source=source, target=target).json()["translatedText"] == DE
        assert post(url, "detect").json()[0]["language"] == "de"


def test_codes_are_libretranslates_unless_two_would_be_alike():
    listed = {
        "zh_CN": "zh-Hans",
        "zho_Hant": "zh-Hant",
        "eng_Latn": "en",
        "tgl": "tl",
        "hsb": "hsb",
        "French": "fr",
    }
    listed |= {"src": "src", "simple": "simple", "de": "de", "deu": "deu"}
    codes = Codes(listed)
    assert codes.public == listed and [*map(codes.of_model, listed.values())] == [*listed]
    assert codes.of_model("zt") == "zho_Hant" and codes.described("src")["name"] == "src"


def test_a_word_file_comes_back_as_one_and_its_doubts_are_readable(url):
    runs = [
        f"<w:r>{bold}<w:t>{text}</w:t></w:r>"
        for bold, text in [("", "Привет,"), ("<w:rPr><w:b/></w:rPr>", "мир")]
    ]
    body = f"<w:p><w:r><w:t>{EN}</w:t></w:r></w:p><w:p>{''.join(runs)}</w:p>"
    namespace = "http://schemas.openxmlformats.org/wordprocessingml/2006/main"
    with zipfile.ZipFile(content := io.BytesIO(), "w") as archive:
        archive.writestr("word/document.xml", f'<w:document xmlns:w="{namespace}">{body}</w:document>')
    answer = upload(url, "a.docx", content.getvalue(), details="true").json()
    with zipfile.ZipFile(io.BytesIO(client.get(answer["translatedFileUrl"]).content)) as archive:
        assert DE in archive.read("word/document.xml").decode()
    (doubt,) = answer["doubtfulSentences"]
    assert doubt["place"] == "paragraph 2" and "w:" not in doubt["source"] and not doubt["markupLeftOut"]
    html = f'<p>Привет <a href="{"x" * 70}">мир</a> <span translate="no">Rex</span>.</p>'
    (doubt,) = upload(url, "a.html", html.encode(), details="true").json()["doubtfulSentences"]
    assert (doubt["source"], doubt["markupLeftOut"]) == ("Привет мир ….", True)


def test_a_key_guards_the_model_and_a_glossary_applies(serving, exported, tmp_path):
    (tmp_path / "terms.tsv").write_text("en\tde\nball\tPuck\n")
    with serving(Translator.from_pretrained(exported), tmp_path / "terms.tsv", api_key="sésame") as url:
        for route in ("translate", "detect", "translate_file"):
            assert [post(url, route, api_key=key).status_code for key in (None, "other")] == [400, 403]
        assert "Puck" in LibreTranslateAPI(url, "sésame").translate(EN, "en", "de")


def test_the_command_says_what_each_member_of_an_ensemble_was_trained_on(trained, tmp_path, monkeypatch):
    other = shutil.copytree(trained, tmp_path / "other", ignore=shutil.ignore_patterns("checkpoints"))
    (other / "run.json").unlink()
    (other / "README.md").write_text("# Recipes")
    server = mock.Mock()
    monkeypatch.setattr("vanilla_transformer.app.serving.server.Server", server)
    members = [f"--ensemble={trained}", f"--ensemble={other}"]
    assert main(["serve", f"--model={trained}", *members, "--port=0"]) == 0
    assert server.call_args.args[0].trained_on == "synthetic sample sentences (5,000 sentence pairs); Recipes"


@posix_only
@pytest.mark.parametrize("is_impatient", [False, True])
def test_the_command_binds_to_loopback_and_finishes_open_requests_after_sigterm(exported, is_impatient):
    command = [sys.executable, "-m", "vanilla_transformer", "serve", "--model", str(exported), "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as server:
        try:
            address = urlsplit(server.stdout.readline().strip())
            assert address.hostname == "127.0.0.1"
            assert "synthetic" in client.get(f"{address.geturl()}frontend/settings").json()["trainedOn"]
            body, connection = json.dumps(ASK).encode(), HTTPConnection(address.netloc, timeout=30)
            headers = {
                "Content-Type": "application/json",
                "Content-Length": len(body),
                "Expect": "100-continue",
            }
            connection.request("POST", "/translate", headers=headers)
            assert b"100 Continue" in connection.sock.recv(100)
            server.send_signal(signal.SIGINT if is_impatient else signal.SIGTERM)
            with pytest.raises(httpx.TransportError):
                while server.poll() is None:  # until it takes no new requests
                    client.get(f"{address.geturl()}health")
            if is_impatient:  # a second signal stops it at once
                server.send_signal(signal.SIGINT)
            else:
                connection.send(body)
                assert json.load(connection.getresponse()) == {"translatedText": DE}
            assert server.wait(30) == (130 if is_impatient else 0) and "Traceback" not in server.stderr.read()
        finally:
            server.kill()


def test_a_port_in_use_and_a_missing_extra_are_named(url, trained, capsys, monkeypatch):
    argv = ["serve", "--model", str(trained), "--port", str(urlsplit(url).port)]
    assert main(argv) == 1 and "Change --host or --port" in capsys.readouterr().err
    monkeypatch.setitem(sys.modules, "uvicorn", None)
    assert main(argv) == 1 and ".[serve]" in capsys.readouterr().err
