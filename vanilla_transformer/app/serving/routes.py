"""The routes: LibreTranslate's, and the page at `/`. They run on the event loop, and hand slow work on."""

import asyncio
import json
import logging
import re
import secrets
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any
from urllib.parse import quote

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import HTMLResponse, Response
from starlette.routing import Route

from ...data.directions import Direction
from ...errors import UserError
from ...runtime.files import render_page
from ..documents import suffixes_handled
from .corrections import Corrections
from .parameters import MOST_BYTES, MOST_CHARACTERS, Parameters
from .scheduling import MOST_REQUESTS, Failure, Workers, in_thread
from .service import SURE, Service

logger = logging.getLogger(__name__)
SHORT = 1000  # characters: plain text up to this length is quick to parse, so it needs no worker process
MOST_LISTED = 100  # the most corrections in one answer
MOST_DOWNLOADS, DOWNLOAD_SECONDS = 100, 600  # how many translated files are kept in memory, and how long
POLICY = "default-src 'none'; script-src 'unsafe-inline'; style-src 'unsafe-inline'; connect-src 'self'"
HEADERS = {"X-Content-Type-Options": "nosniff", "Cache-Control": "no-store"}

Handler = Callable[[Request, Parameters], Awaitable[Any]]


class Routes:
    """`timeout` is the seconds of work on one request. `trained_on` is a line for the page."""

    def __init__(
        self,
        service: Service,
        timeout: float,
        api_key: str | None = None,
        corrections: Corrections | None = None,
        trained_on: str = "",
    ) -> None:
        self.service, self.timeout, self.api_key = service, timeout, api_key
        self.corrections, self.trained_on = corrections, trained_on
        self.workers = Workers(service, service.shared, timeout)
        self._at_work: set[asyncio.Task[Response]] = set()
        self._downloads: dict[str, tuple[str, bytes]] = {}  # names and contents, by unguessable keys
        if corrections:
            corrections.fill(service.memory_for)

    def app(self, allowed_origins: list[str]) -> Starlette:
        """Pages from the `allowed_origins` may show the server's page in a frame."""
        framers = " ".join(origin for origin in allowed_origins if origin != "null")
        policy = f"{POLICY}; img-src data:; frame-ancestors 'self' {framers}".strip()
        gets: dict[str, Any] = {
            "/": HTMLResponse(render_page(__package__), headers={"Content-Security-Policy": policy}),
            "/health": json_response({"status": "ok"}),
            "/languages": json_response(self.service.languages()),
            "/frontend/settings": json_response(self._settings()),
            "/download_file/{key}": self.download_file,
        }
        posts: dict[str, Handler] = {
            "/translate": self.translate,
            "/translate_file": self.translate_file,
            "/detect": self.detect,
            "/suggest": self.suggest,
            "/withdraw": self.withdraw,
            "/corrections": self.list_corrections,
        }
        routes = [Route(path, answer, methods=["GET"]) for path, answer in gets.items()]
        routes += [Route(path, partial(self._post, work), methods=["POST"]) for path, work in posts.items()]
        errors = {HTTPException: _error, ClientDisconnect: lambda *_: Response(status_code=400)}
        return Starlette(routes=routes, exception_handlers=errors)

    async def translate(self, _: Request, given: Parameters) -> Any:
        question = given.question()
        if question.is_html or sum(map(len, question.texts)) > SHORT:
            answers = await self.workers.run("translate", question)
        else:
            answers = await in_thread(self.service.translate, question)
        return answers if isinstance(given["q"], list) else {name: one for name, (one,) in answers.items()}

    async def translate_file(self, request: Request, given: Parameters) -> Any:
        with given.upload(self.service.codes.public) as upload:
            source, target = given.code("source"), given.code("target")
            content, details = await self.workers.run("translate_file", upload, source, target)
        stem, dot, suffix = upload.name.rpartition(".") if "." in upload.name else (upload.name, "", "")
        name = re.sub(r"[^\w. -]", "_", f"{stem}.{target}{dot}{suffix}")
        key = f"{secrets.token_urlsafe()}.{name}"
        self._downloads[key] = name, content
        asyncio.get_running_loop().call_later(DOWNLOAD_SECONDS, self._downloads.pop, key, None)
        if len(self._downloads) > MOST_DOWNLOADS:
            del self._downloads[next(iter(self._downloads))]
        answer = {"translatedFileUrl": f"{_public_address(request)}/download_file/{quote(key)}"}
        return answer | details if given.wants_details() else answer

    async def download_file(self, request: Request) -> Response:
        if (key := request.path_params["key"]) not in self._downloads:
            minutes = DOWNLOAD_SECONDS // 60
            raise HTTPException(404, f"There is no such file. Each is kept for {minutes} minutes.")
        name, content = self._downloads[key]
        headers = HEADERS | {"Content-Disposition": f"attachment; filename*=UTF-8''{quote(name)}"}
        return Response(content, headers=headers, media_type="application/octet-stream")

    async def detect(self, _: Request, given: Parameters) -> Any:
        return await in_thread(self.service.detect, "\n".join(given.texts()))

    async def suggest(self, _: Request, given: Parameters) -> Any:
        with _using(self.corrections) as corrections:
            text, translation = given.correction()
            chosen = await in_thread(self.service.choose, given.code("source"), given.code("target"), text)
            await in_thread(corrections.add, chosen[0], text, translation)
        return {"success": True}

    async def withdraw(self, _: Request, given: Parameters) -> Any:
        with _using(self.corrections) as corrections:
            direction = Direction(given.code("source"), given.code("target"))
            text, translation = given.required("q").strip(), given.required("s").strip()
            if not await in_thread(corrections.withdraw, direction, text, translation):
                raise HTTPException(404, "There is no such correction.")
        return {"success": True}

    async def list_corrections(self, _: Request, given: Parameters) -> Any:
        with _using(self.corrections) as corrections:
            found = await in_thread(corrections.latest, given.required("q") if given.get("q") else "")
        public = self.service.codes.public
        listed = [
            {"q": x.text, "s": x.translation, "time": x.time}
            | {side: public.get(code, code) for side, code in x.direction._asdict().items()}
            for x in found[:MOST_LISTED]
        ]
        return {"corrections": listed, "count": len(found)}

    async def _post(self, handler: Handler, request: Request) -> Response:
        """Work on a request until it is done, its client leaves or its time is up."""
        body = await _read_body(request)
        if len(self._at_work) >= MOST_REQUESTS:
            raise HTTPException(503, "The server is busy. Try again in a moment.", {"Retry-After": "1"})
        work = asyncio.create_task(self._answer(handler, request, body))
        leaving = asyncio.ensure_future(request.receive())  # after the body, only a disconnection can arrive
        self._at_work.add(work)
        work.add_done_callback(self._at_work.discard)
        await asyncio.wait([work, leaving], timeout=self.timeout, return_when=asyncio.FIRST_COMPLETED)
        leaving.cancel()
        if work.done():
            return work.result()
        if handler not in (self.suggest, self.withdraw):  # a change that has arrived is always saved
            work.cancel()
        limit = f"{self.timeout:g} seconds, this server's limit"  # a client that has left is sent nothing
        raise HTTPException(504, f"The work was stopped after {limit}. Send less at once.")

    async def _answer(self, handler: Handler, request: Request, body: bytes) -> Response:
        try:
            content_type = request.headers.get("content-type", "")
            given = await in_thread(Parameters.parse, dict(request.query_params), content_type, body)
            _check_key(given.get("api_key"), self.api_key)
            return json_response(await handler(request, given))
        except HTTPException as error:
            return _error(request, error)
        except UserError as error:
            return json_response({"error": str(error)}, 400)
        except Exception as error:
            logger.error("A request failed with %s", Failure.of(error))
            return json_response({"error": "The request failed. The server's log says where."}, 500)

    def _settings(self) -> dict[str, Any]:
        source, target = map(self.service.codes.described, self.service.directions[0])
        return {
            "charLimit": MOST_CHARACTERS,
            "frontendTimeout": 300,
            "apiKeys": self.api_key is not None,
            "keyRequired": self.api_key is not None,
            "suggestions": self.corrections is not None,
            "filesTranslation": True,
            "supportedFilesFormat": suffixes_handled(),
            "language": {"source": source, "target": target},
            # LibreTranslate has none of these.
            "byteLimit": MOST_BYTES,
            "timeLimit": self.timeout,
            "sureConfidence": SURE,
            "trainedOn": self.trained_on,
        }


def json_response(content: Any, status: int = 200, headers: Any = None) -> Response:
    return Response(json.dumps(content), status, HEADERS | (headers or {}), "application/json")


def _error(_: Request, error: Any) -> Response:
    return json_response({"error": error.detail}, error.status_code, error.headers)


async def _read_body(request: Request) -> bytes:
    too_large = HTTPException(413, f"The request is larger than {MOST_BYTES / 1e6:g} MB, the limit.")
    if int(request.headers.get("content-length", 0)) > MOST_BYTES:
        raise too_large
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > MOST_BYTES:
            raise too_large
    return bytes(body)


def _check_key(given: Any, key: str | None) -> None:
    if key is None:
        return
    if not given:
        raise HTTPException(400, "This server needs an API key. Ask its operator for it.")
    if not (isinstance(given, str) and secrets.compare_digest(ascii(given.strip()), ascii(key.strip()))):
        raise HTTPException(403, "Invalid API key")


@contextmanager
def _using(corrections: Corrections | None) -> Iterator[Corrections]:
    if corrections is None:
        raise HTTPException(403, "This server keeps no corrections. Its operator can add --corrections.")
    try:
        yield corrections
    except OSError as error:
        logger.error("%s could not be changed: %s.", corrections.path, error.strerror)
        raise HTTPException(507, f"The change was not saved: {error.strerror}.") from None


def _public_address(request: Request) -> str:
    """The server's address as the client knows it. A false header misleads only the client that sent it."""

    def forwarded(name: str, default: str) -> str:
        return request.headers.get(f"x-forwarded-{name}", "").partition(",")[0].strip() or default

    scheme, host = forwarded("proto", request.url.scheme), forwarded("host", request.url.netloc)
    return f"{scheme}://{host}{forwarded('prefix', '').rstrip('/')}"
