import json
import logging
import signal
import subprocess
import sys
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from http.client import HTTPConnection
from urllib.parse import urlsplit

import httpx
import pytest
from libretranslatepy import LibreTranslateAPI
from runs import posix_only, quick_train

from vanilla_transformer import Translator
from vanilla_transformer.cli import main
from vanilla_transformer.data.sample import sample_splits
from vanilla_transformer.errors import UserError
from vanilla_transformer.serving import app, parameters, service

EN, DE = "The man sees the ball.", "Der Mann sieht den Ball."
ASK = {"q": EN, "source": "en", "target": "de"}
client = httpx.Client(trust_env=False, timeout=60)


def post(url, route="translate", **changes):
    return client.post(f"{url}/{route}", json=ASK | changes)


def upload(url, name, content, **changes):
    return client.post(f"{url}/translate_file", data=ASK | changes, files={"file": (name, content)})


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


def test_a_stalled_request_gets_408(url, monkeypatch):
    monkeypatch.setattr(parameters, "PATIENCE", 0.05)
    connection = HTTPConnection(urlsplit(url).netloc, timeout=30)
    connection.request("POST", "/translate", b"{", {"Content-Type": "application/json", "Content-Length": 9})
    assert connection.getresponse().status == 408


def test_work_stops_when_its_client_leaves(url, monkeypatch):
    stopped, real = threading.Event(), service.Service.translate

    def for_ever(*args):
        with suppress(ConnectionAbortedError):
            while not stopped.is_set():
                real(*args)
        stopped.set()
        return []

    monkeypatch.setattr(service.Service, "translate", for_ever)
    with pytest.raises(httpx.ReadTimeout):
        client.post(f"{url}/translate", json=ASK | {"q": [EN]}, timeout=0.1)
    by_itself = stopped.wait(30)
    stopped.set()
    assert by_itself


def test_a_two_way_model_tells_its_languages_apart_and_needs_a_glossary_that_names_them(
    serving, tmp_path, monkeypatch
):
    monkeypatch.setattr(service, "SURE", 50)  # so small a model is seldom sure
    settings = {"d_model": 32, "steps": 100, "batch_tokens": 512, "learning_rate": 0.02}
    run = quick_train(sample_splits()["train"][:300], tmp_path / "run", both_directions=True, **settings)
    with serving(run.translator) as url:
        assert [post(url, "detect", q=q).json()[0]["language"] for q in (EN, DE)] == ["en", "de"]
        same, other = (post(url, q=DE, source="auto", target=x).json() for x in ("de", "en"))
    assert same["translatedText"] == DE != other["translatedText"]
    assert same["detectedLanguage"]["language"] == other["detectedLanguage"]["language"] == "de"
    (tmp_path / "terms.tsv").write_text("ball\tPuck\n")
    with (
        pytest.raises(UserError, match="Name its languages"),
        serving(run.translator, tmp_path / "terms.tsv"),
    ):
        pass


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
        ("a.docx", b"PK", "a.docx is DOCX"),
        ("a.txt", b"\xe4", "Save it as UTF-8"),
        ("a.gz", b"", "compressed"),
    ],
)
def test_a_bad_file_is_refused_by_its_own_name(url, name, content, cause):
    answer = upload(url, name, content)
    assert answer.status_code == 400 and cause in answer.json()["error"]


def test_a_key_guards_the_model_and_a_glossary_applies(serving, exported, tmp_path):
    (tmp_path / "terms.tsv").write_text("en\tde\nball\tPuck\n")
    with serving(Translator.from_pretrained(exported), tmp_path / "terms.tsv", api_key="sésame") as url:
        for route in ("translate", "detect", "translate_file"):
            assert [post(url, route, api_key=key).status_code for key in (None, "other")] == [400, 403]
        assert "Puck" in LibreTranslateAPI(url, "sésame").translate(EN, "en", "de")


def test_a_full_queue_gets_503_and_a_failure_logs_no_text(url, monkeypatch, caplog):
    entered, release = threading.Event(), threading.Event()

    def stall(_, texts, direction):
        entered.set()
        release.wait(30)
        raise KeyError(texts)

    monkeypatch.setattr(app, "MOST_REQUESTS", 1)
    monkeypatch.setattr(service.Service, "translate", stall)
    with ThreadPoolExecutor() as pool:
        first = pool.submit(post, url)
        entered.wait(30)
        refused = post(url)
        release.set()
    assert (refused.status_code, refused.headers["retry-after"], first.result().status_code) == (
        503,
        "1",
        500,
    )
    assert "KeyError" in caplog.text and EN not in caplog.text + first.result().text


@posix_only
def test_the_command_binds_to_loopback_and_finishes_open_requests_after_sigterm(exported):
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
            server.send_signal(signal.SIGTERM)
            with pytest.raises(httpx.TransportError):
                while server.poll() is None:  # until it takes no new requests
                    client.get(f"{address.geturl()}health")
            connection.send(body)
            assert json.load(connection.getresponse()) == {"translatedText": DE}
            assert server.wait(30) == 0 and "Traceback" not in server.stderr.read()
        finally:
            server.kill()


def test_a_port_in_use_and_a_missing_extra_are_named(url, trained, capsys, monkeypatch):
    argv = ["serve", "--model", str(trained), "--port", str(urlsplit(url).port)]
    assert main(argv) == 1 and "Change --host or --port" in capsys.readouterr().err
    monkeypatch.setitem(sys.modules, "uvicorn", None)
    assert main(argv) == 1 and "vanilla-transformer[serve]" in capsys.readouterr().err
