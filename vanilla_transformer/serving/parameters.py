"""A request's parameters, from JSON, a form or the address, within the stated limits."""

import asyncio
import json
import secrets
from typing import Any
from urllib.parse import parse_qs

from fastapi import HTTPException, Request
from starlette.types import Message

from ..runtime.lines import is_unicode

MOST_CHARACTERS = 50_000  # in a request's texts together
MOST_TEXTS = 1000
MOST_BYTES = 2_000_000  # in a request, and so in a file
MOST_ALTERNATIVES = 10
PATIENCE = 20  # seconds that a body may pause; a stalled one would keep the server from stopping


class Parameters:
    def __init__(self, values: dict[str, Any]) -> None:
        self.values = values

    def required(self, name: str, kind: Any = str) -> Any:
        if not (value := self.values.get(name)):
            raise invalid(f"missing {name} parameter")
        if not isinstance(value, kind):
            raise invalid(f"the {name} parameter has the wrong type")
        return value

    def language(self, name: str) -> str:
        if len(code := self.required(name)) > 35:
            raise invalid(f"the {name} parameter is not a language's code")
        return code

    def texts(self) -> list[str]:
        q = self.required("q", str | list)
        texts = q if isinstance(q, list) else [q]
        if len(texts) > MOST_TEXTS:
            raise invalid(f"request ({len(texts):,} texts) exceeds text limit ({MOST_TEXTS:,})")
        if not all(isinstance(text, str) and is_unicode(text) for text in texts):
            raise invalid("the q parameter must be Unicode text, or a list of texts")
        if (size := sum(map(len, texts))) > MOST_CHARACTERS:
            raise invalid(f"request ({size:,} characters) exceeds text limit ({MOST_CHARACTERS:,})")
        return texts

    def alternatives(self) -> int:
        count = str(self.values.get("alternatives") or 0)
        if count not in map(str, range(MOST_ALTERNATIVES + 1)):
            raise invalid(f"the alternatives parameter must be a number from 0 to {MOST_ALTERNATIVES}")
        return int(count)

    def check_key(self, key: str | None) -> None:
        if key is None:
            return
        if not (given := self.values.get("api_key")):
            raise HTTPException(400, "This server needs an API key. Ask its operator for it.")
        if not secrets.compare_digest(ascii(given), ascii(key)):
            raise HTTPException(403, "Invalid API key")


def invalid(problem: str) -> HTTPException:
    return HTTPException(400, f"Invalid request: {problem}")


async def read_parameters(request: Request) -> Parameters:
    """A form's repeated field is a list, and its file is a (name, content) pair."""
    request = _within_limit(request)
    values: dict[str, Any] = dict(request.query_params)
    kind = request.headers.get("content-type", "").partition(";")[0].lower()
    if "json" in kind:
        try:
            return Parameters(values | json.loads(await request.body()))
        except (ValueError, TypeError, RecursionError):
            raise invalid("the body is not a JSON object") from None
    if "urlencoded" in kind:  # Starlette would read what `curl -d` sends as Latin-1
        try:
            fields = parse_qs((await request.body()).decode(), keep_blank_values=True, errors="strict")
        except UnicodeDecodeError:
            raise invalid("the form is not in UTF-8") from None
        return Parameters(values | {name: x if len(x) > 1 else x[0] for name, x in fields.items()})
    async with request.form(max_files=1, max_fields=MOST_TEXTS + 10, max_part_size=MOST_BYTES) as form:
        for name in form:
            given = [
                x if isinstance(x, str) else (x.filename or "", await x.read()) for x in form.getlist(name)
            ]
            values[name] = given if len(given) > 1 else given[0]
    return Parameters(values)


def _within_limit(request: Request) -> Request:
    too_large = HTTPException(413, f"The request is larger than {MOST_BYTES / 1e6:g} MB, the limit.")
    if int(request.headers.get("content-length", 0)) > MOST_BYTES:
        raise too_large
    size = 0

    async def receive() -> Message:
        nonlocal size
        try:
            async with asyncio.timeout(PATIENCE):
                message = await request.receive()
        except TimeoutError:
            raise HTTPException(408, "The request stopped arriving.", {"Connection": "close"}) from None
        if (size := size + len(message.get("body", b""))) > MOST_BYTES:
            raise too_large
        return message

    return Request(request.scope, receive)
