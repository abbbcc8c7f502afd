import json
import os
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import urlencode, urlsplit

import pytest
from asking import ASK, DE, EN, client, post, until, upload
from runs import posix_only

from vanilla_transformer import Memory, Translator
from vanilla_transformer.app.serving import corrections as module
from vanilla_transformer.app.serving.corrections import open_corrections
from vanilla_transformer.data.corpus import load_corpus
from vanilla_transformer.data.directions import Direction
from vanilla_transformer.errors import UserError

RIGHT, EN_DE = "Der Herr erblickt den Ball.", Direction("en", "de")
SAVED = Path(__file__).with_name("corrections.jsonl")  # in the format's first version. Never regenerate it.


@pytest.fixture
def path(tmp_path):
    return tmp_path / "corrections.jsonl"


@pytest.fixture
def correcting(serving, exported, path):
    @contextmanager
    def run(translator=None, memory=(), **options):
        translator = translator or Translator.from_pretrained(exported)
        with (
            open_corrections(path) as saved,
            serving(translator, memory=memory, corrections=saved, **options) as url,
        ):
            yield url

    return run


def translated(url, **changes):
    return post(url, **changes).json()["translatedText"]


def pairs(path):
    return [(each.text, each.translation) for each in saved_in(path)][::-1]


def saved_in(path):
    with open_corrections(path) as corrections:
        return corrections.latest()


def test_the_newest_wins_everywhere_and_taking_it_back_restores_the_one_before(correcting, tmp_path, path):
    (memory := tmp_path / "approved.tsv").write_text(f"en\tde\n{EN}\tAus der Datei.\n")
    link = '<p>See <a href="{}">the ball</a> now.</p>'
    with correcting(memory=[str(memory)]) as url:
        assert client.get(f"{url}/frontend/settings").json()["suggestions"]
        for s in ("Erster Versuch.", RIGHT, RIGHT):
            assert post(url, "suggest", s=f"{s} ", source="auto").json() == {"success": True}
        (sentence,) = post(url, details=True).json()["sentences"]
        assert sentence["match"] == {"score": 1, "source": EN, "target": RIGHT} and not sentence["doubtful"]

        post(url, "suggest", q='See <a href="x">the ball</a> now.', s='Sieh <a href="x">ihn</a> & staune.')
        answer = upload(url, "a.html", f"<h1>{EN}</h1>{link.format('y')}".encode(), details="true").json()
        expected = f'<h1>{RIGHT}</h1><p>Sieh <a href="y">ihn</a> &amp; staune.</p>'
        assert client.get(answer["translatedFileUrl"]).text == expected and answer["approvedSentences"] == 2

        wrapped = "The tired men buy the shoes, and the old woman\nsees the ball."
        post(url, "suggest", q=wrapped, s="Kurz\nund gut.")
        assert translated(url, q=wrapped) == "Kurz\nund gut."

        listed = post(url, "corrections", q="MAN sees").json()
        assert [each["s"] for each in listed["corrections"]] == [RIGHT, "Erster Versuch."]
        for each, then in zip(listed["corrections"], ["Erster Versuch.", "Aus der Datei."], strict=True):
            assert post(url, "withdraw", **each).is_success and translated(url) == then
        assert post(url, "withdraw", s="Aus der Datei.").status_code == 404
    assert len(pairs(path)) == 2


def test_each_direction_is_corrected_and_the_file_is_ordinary_data(correcting, two_way, path):
    german, english = "Sie liest\u2028„viel“.", 'She "reads"\ta lot.'
    with correcting(two_way) as url, ThreadPoolExecutor() as pool:
        assert all(x.is_success for x in pool.map(lambda x: post(url, "suggest", q=x, s=x * 2), "abcdefgh"))
        post(url, "suggest", s=RIGHT)
        post(url, "suggest", q=german, s=english, source="deu", target="en")
        post(url, "suggest", q=DE, s="He sees it.", source="de", target="en")
    with correcting(two_way) as url:
        assert (translated(url), translated(url, q=DE, source="de", target="en")) == (RIGHT, "He sees it.")
    assert Memory(str(path), source="en", target="de").match(EN).target == RIGHT
    train = load_corpus(str(path), "en", "de").splits["train"]
    assert len(train) == 11 and (train[9]["source"], train[9]["target"]) == (english, german)


def test_a_correction_needs_the_flag_the_key_and_room(correcting, url, path, monkeypatch):
    routes = ("suggest", "withdraw", "corrections")
    assert {post(url, route, s=RIGHT).status_code for route in routes} == {403}
    with correcting(api_key="key") as url:
        assert {post(url, route, s=RIGHT, api_key="other").status_code for route in routes} == {403}
        for bad in [
            {"s": ""},
            {"s": " "},
            {"s": "a" * 5001},
            {"s": "a\0"},
            {"q": [EN]},
            {"q": "7"},
            {"target": "fr"},
        ]:
            assert post(url, "suggest", **{"s": RIGHT, "api_key": "key"} | bad).status_code == 400, bad
        monkeypatch.setattr(module, "MOST_BYTES", 100)
        assert post(url, "suggest", s=RIGHT, api_key="key").status_code == 507
        assert translated(url, api_key="key") == DE and path.read_bytes() == b""


def test_a_correction_is_saved_though_its_client_does_not_wait(correcting, path):
    with correcting() as url:
        query = urlencode(ASK | {"s": RIGHT, "source": "auto"})
        with socket.create_connection(("127.0.0.1", urlsplit(url).port)) as connection:
            connection.sendall(f"POST /suggest?{query} HTTP/1.1\r\nHost: localhost\r\n\r\n".encode())
        until(lambda: translated(url) == RIGHT)


def test_a_failed_write_leaves_the_file_as_it_was(path, monkeypatch):
    with open_corrections(path) as corrections:
        corrections.add(EN_DE, EN, DE)
        before = path.read_bytes()
        monkeypatch.setattr(os, "fsync", lambda _: os.write(-1, b""))
        with pytest.raises(OSError):
            corrections.add(EN_DE, EN, RIGHT)
        assert path.read_bytes() == before and len(corrections.latest()) == 1


def test_a_file_that_was_cut_anywhere_opens_and_can_be_added_to(path):
    first, second = SAVED.read_bytes().splitlines(keepends=True)
    known = [(EN, RIGHT), ("Die Tür ist schön.", "The door is lovely.")]
    for length in [
        *range(0, len(second) - 2, 7),
        second.index("ü".encode()) + 1,
        len(second) - 1,
        len(second),
    ]:
        path.write_bytes(first + second[:length])
        with open_corrections(path) as corrections:
            corrections.add(EN_DE, "New.", "Neu.")
        assert pairs(path) == [*known[: 1 + (length >= len(second) - 1)], ("New.", "Neu.")]
    assert second[:70] in path.with_name("corrections.jsonl.torn").read_bytes()


def test_edits_by_hand_are_read_and_never_overwritten(path):
    path.write_bytes(b'\xef\xbb\xbf{"en": "One.", "de": "Eins."}\r\n\r\n')
    with open_corrections(path) as corrections:
        with path.open("a") as file:
            file.write('{"translation": {"fr": "Deux.", "de": "Zwei."}, "by": "me"}')
        corrections.add(EN_DE, EN, RIGHT)
        assert corrections.withdraw(EN_DE, "One.", "Eins.")
        with pytest.raises(UserError, match="Another server"):
            saved_in(path)
    assert pairs(path) == [("Deux.", "Zwei."), (EN, RIGHT)] and '"by": "me"' in path.read_text()


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.tmx", "<tmx/>", "must end in .jsonl"),
        ("a.jsonl", '{"step": 1}', "line 1"),
        ("a.jsonl", "{\n{", "line 1"),
    ],
)
def test_another_kind_of_file_is_refused_untouched(tmp_path, name, content, cause):
    (tmp_path / name).write_text(content)
    with pytest.raises(UserError, match=cause):
        saved_in(tmp_path / name)
    assert (tmp_path / name).read_text() == content


@posix_only
def test_a_correction_survives_kill_9(exported, path):
    command = [sys.executable, "-m", "vanilla_transformer", "serve", f"--model={exported}", "--port=0"]
    with subprocess.Popen([*command, f"--corrections={path}"], stdout=subprocess.PIPE, text=True) as server:
        try:
            assert post(server.stdout.readline().strip("/\n"), "suggest", s=RIGHT).is_success
        finally:
            server.kill()
    assert pairs(path) == [(EN, RIGHT)]
    assert json.loads(path.read_text()).keys() == json.loads(SAVED.read_bytes().splitlines()[0]).keys()
