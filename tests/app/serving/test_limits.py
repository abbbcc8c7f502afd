"""No request holds up another, and none lasts for ever."""

import asyncio
import socket
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from urllib.parse import urlsplit

import httpx
import psutil
import pytest
from asking import ASK, DE, EN, FaultyService, client, post, until, upload

from vanilla_transformer import Translator
from vanilla_transformer.app.serving import routes, server
from vanilla_transformer.app.serving.service import Service

HEAD = b"POST /translate HTTP/1.1\r\nHost: localhost\r\n"


def connect(url):
    return socket.create_connection(("127.0.0.1", urlsplit(url).port), timeout=30)


@pytest.mark.parametrize(
    ("start", "status"),
    [
        (HEAD + b"X-Slow: ", b"408"),
        (HEAD + b"Content-Length: 99999\r\n\r\n", b"408"),
        (b"GET /health HTTP/1.1\r\nHost: localhost\r\n\r\n" + HEAD + b"X-Slow: ", b"200"),
        (HEAD + b"Content-Length: 9999999\r\n\r\n", b"413"),
        (HEAD + b"X-Long: " + b"a" * 101_000, b"431"),
    ],
    ids=["headers", "body", "second request", "refused body", "long header"],
)
def test_a_request_that_trickles_in_is_cut_off(url, monkeypatch, start, status):
    monkeypatch.setattr(server, "TRANSFER_SECONDS", 0.2)
    with connect(url) as client_socket:
        client_socket.sendall(start)
        client_socket.settimeout(0.03)
        received, deadline = b"", time.monotonic() + 20
        with suppress(ConnectionError):
            while time.monotonic() < deadline:
                try:
                    if not (more := client_socket.recv(1000)):
                        break
                    received += more
                except TimeoutError:
                    client_socket.sendall(b"a")
    assert time.monotonic() < deadline and received.split()[1] == status


def test_silent_connections_make_room_for_a_new_one(url, monkeypatch):
    monkeypatch.setattr(server, "MOST_CONNECTIONS", 2)
    with connect(url) as first, connect(url), connect(url), connect(url):
        first.settimeout(20)
        assert httpx.get(f"{url}/health", trust_env=False).is_success and first.recv(1) == b""


def test_a_stuck_parser_stalls_nobody_and_is_killed_when_its_client_leaves(
    serving, exported, tmp_path, monkeypatch, caplog
):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    with serving(Translator.from_pretrained(exported), kind=FaultyService) as url:
        request = client.build_request("POST", url, data=ASK, files={"file": ("a.md", b"text")})
        fields = f"Content-Type: {request.headers['content-type']}\r\nContent-Length: {len(request.read())}"
        with connect(url) as stuck:
            stuck.sendall(
                f"POST /translate_file HTTP/1.1\r\nHost: localhost\r\n{fields}\r\n\r\n".encode()
                + request.read()
            )
            worker = int(until(lambda: [*tmp_path.glob("*/*.pid")])[0].stem)
            assert post(url).json() == {"translatedText": DE} and client.get(f"{url}/health").is_success
            assert post(url, q=f"{EN} " * 50).json() == {"translatedText": f"{DE} " * 50}
            failed = post(url, format="html")
        until(lambda: not (psutil.pid_exists(worker) or [*tmp_path.iterdir()]))
    assert failed.status_code == 500 and "KeyError" in caplog.text and EN not in caplog.text + failed.text


def test_a_worker_that_has_died_is_replaced(serving, exported):
    before = set(psutil.Process().children())
    with serving(Translator.from_pretrained(exported)) as url:
        assert post(url, format="html").is_success
        (worker,) = set(psutil.Process().children()) - before
        worker.kill()
        until(lambda: worker.status() == psutil.STATUS_ZOMBIE and worker.num_threads() <= 1)
        assert post(url, format="html").json() == {"translatedText": DE}
    assert set(psutil.Process().children()) <= before


def test_only_the_latest_downloads_are_kept_and_not_for_long(url, monkeypatch):
    monkeypatch.setattr(routes, "DOWNLOAD_SECONDS", 0.1)
    brief = upload(url, "a.txt", b"1").json()["translatedFileUrl"]
    until(lambda: client.get(brief).status_code == 404)
    monkeypatch.setattr(routes, "DOWNLOAD_SECONDS", 60)
    addresses = [upload(url, "a.txt", b"1").json()["translatedFileUrl"] for _ in range(101)]
    assert [client.get(address).status_code for address in addresses[:2]] == [404, 200]


def test_work_ends_at_the_time_limit(serving, exported):
    before = psutil.Process().children()
    with serving(Translator.from_pretrained(exported), kind=FaultyService, timeout=0.2) as url:
        answer = upload(url, "a.md", b"text")
        assert answer.status_code == 504 and "0.2 seconds" in answer.json()["error"]
        until(lambda: set(psutil.Process().children()) <= set(before))


def test_a_short_texts_work_stops_when_its_client_leaves(url, monkeypatch):
    stopped, real = threading.Event(), Service.translate

    def for_ever(*args):
        with suppress(asyncio.CancelledError):
            while not stopped.is_set():
                real(*args)
        stopped.set()
        return {}

    monkeypatch.setattr(Service, "translate", for_ever)
    with pytest.raises(httpx.ReadTimeout):
        client.post(f"{url}/translate", json=ASK, timeout=0.1)
    by_itself = stopped.wait(30)
    stopped.set()
    assert by_itself


def test_a_full_queue_gets_503_and_a_failure_logs_no_text(url, monkeypatch, caplog):
    entered, release = threading.Event(), threading.Event()

    def stall(_, question):
        entered.set()
        release.wait(30)
        raise KeyError(question.texts)

    monkeypatch.setattr(routes, "MOST_REQUESTS", 1)
    monkeypatch.setattr(Service, "translate", stall)
    with ThreadPoolExecutor() as pool:
        first = pool.submit(post, url)
        entered.wait(30)
        refused = post(url)
        release.set()
    assert (refused.status_code, refused.headers["retry-after"]) == (503, "1")
    assert first.result().status_code == 500
    assert "KeyError" in caplog.text and EN not in caplog.text + first.result().text
