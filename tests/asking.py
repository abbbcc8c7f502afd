"""Requests to a server that a test has started, with a model that was trained on `sample`."""

import os
import re
import time

import httpx

from vanilla_transformer.app.serving.service import Service

EN, DE = "The man sees the ball.", "Der Mann sieht den Ball."
ASK = {"q": EN, "source": "en", "target": "de"}
client = httpx.Client(trust_env=False, timeout=60)


def post(url, route="translate", headers=None, **changes):
    return client.post(f"{url}/{route}", json=ASK | changes, headers=headers)


def upload(url, name, content, headers=None, **changes):
    files = {"file": (name, content)}
    return client.post(f"{url}/translate_file", data=ASK | changes, files=files, headers=headers)


def until(condition):
    deadline = time.monotonic() + 60
    while not (result := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.01)
    return result


class FaultyService(Service):
    """It fails on HTML, and never finishes a file. A worker process can import it from here."""

    def translate(self, question):
        if question.is_html:
            raise KeyError(question.texts)
        return super().translate(question)

    def translate_file(self, upload, source, target):
        upload.path.with_name(f"{os.getpid()}.pid").touch()
        re.match("(a+)+b", "a" * 100)  # no other thread runs meanwhile
