"""The routes: LibreTranslate's, and the page at `/`."""

import json
import logging
import re
import secrets
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import quote

from fastapi import FastAPI, Request, Response
from fastapi.middleware.cors import CORSMiddleware
from fastapi.responses import HTMLResponse
from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Receive, Scope, Send

from ...data.directions import Direction
from ...errors import UserError
from ...runtime.files import render_page
from ..documents.formats import suffixes_handled
from .access import Access
from .corrections import Corrections
from .detection import SAMPLE
from .dispatcher import Dispatcher
from .parameters import MOST_BYTES, MOST_CHARACTERS, Parameters, read_body
from .service import SURE, Question, Service
from .uploads import stored
from .workers import Workers

logger = logging.getLogger(__name__)
SHORT = 1000  # characters: plain text up to this length is quick to parse, so it needs no worker process
MOST_LISTED = 100  # the most corrections in one answer
MOST_DOWNLOADS, DOWNLOAD_SECONDS = 100, 600  # how many translated files are kept in memory, and how long
POLICY = "default-src 'none'; script-src 'unsafe-inline'; style-src 'unsafe-inline'; connect-src 'self'"
HEADERS = {"X-Content-Type-Options": "nosniff", "Cache-Control": "no-store"}

Handler = Callable[[Request, Parameters], Any]


@dataclass(frozen=True)
class Options:
    timeout: float  # seconds of work on one request
    api_key: str | None = None
    access: Access = field(default_factory=Access)
    trained_on: str = ""
    corrections: Corrections | None = None


def make_app(service: Service, workers: Workers, options: Options) -> FastAPI:
    app = FastAPI(openapi_url=None)
    app.add_middleware(Gate, access=options.access)
    app.add_exception_handler(HTTPException, lambda _, error: _error(error))
    app.add_exception_handler(ClientDisconnect, lambda *_: Response(status_code=400))
    dispatcher, downloads = Dispatcher(options.timeout), Downloads()
    page, languages, settings = render_page(__package__), _languages(service), _settings(service, options)
    framers = " ".join(origin for origin in options.access.origins if origin != "null")

    def post(path: str) -> Callable[[Handler], None]:
        """Add a route that needs the key. Its body is parsed, and its handler runs, off the event loop."""

        def add(handler: Handler) -> None:
            def work(request: Request, body: bytes) -> Response:
                given = Parameters.parse(request, body)
                given.check_key(options.api_key)
                return _json(handler(request, given))

            @app.post(path)
            async def route(request: Request) -> Response:
                body = await read_body(request)
                return await dispatcher.run(request, lambda: work(request, body))

        return add

    @app.get("/")
    async def index() -> Response:
        policy = f"{POLICY}; img-src data:; frame-ancestors 'self' {framers}".strip()
        return HTMLResponse(page, headers={"Content-Security-Policy": policy})

    @app.api_route("/health", methods=["GET", "HEAD"])
    async def health() -> Response:
        return _json({"status": "ok"})

    @app.get("/languages")
    async def list_languages() -> Response:
        return _json(languages)

    @app.get("/frontend/settings")
    async def list_settings() -> Response:
        return _json(settings)

    @post("/translate")
    def translate(_: Request, given: Parameters) -> Any:
        question = given.question()
        if _is_weblates_check(question, service):
            answers = {"translatedText": question.texts}
        elif question.is_html or sum(map(len, question.texts)) > SHORT:
            answers = workers.run("translate", question)
        else:
            answers = service.translate(question)
        return answers if isinstance(given.values["q"], list) else {x: one for x, (one,) in answers.items()}

    @post("/detect")
    def detect(_: Request, given: Parameters) -> Any:
        return service.detect("\n".join(given.texts()).strip()[:SAMPLE])

    @post("/translate_file")
    def translate_file(request: Request, given: Parameters) -> Any:
        (name, content, encoding), source, target = given.file(), given.code("source"), given.code("target")
        with stored(name, content, encoding, service.codes.public) as upload:
            content, details = workers.run("translate_file", upload, source, target)
        stem, dot, suffix = name.rpartition(".") if "." in name else (name, "", "")
        key = downloads.add(re.sub(r"[^\w. -]", "_", f"{stem}.{target}{dot}{suffix}"), content)
        answer = {"translatedFileUrl": f"{_public_address(request)}/download_file/{quote(key)}"}
        return answer | details if given.wants_details() else answer

    @app.get("/download_file/{key}")
    async def download_file(key: str) -> Response:
        name, content = downloads.get(key)
        headers = HEADERS | {"Content-Disposition": f"attachment; filename*=UTF-8''{quote(name)}"}
        return Response(content, headers=headers, media_type="application/octet-stream")

    @post("/suggest")
    def suggest(_: Request, given: Parameters) -> Any:
        with _using(options.corrections) as corrections:
            text, translation = given.correction()
            direction = service.choose(given.code("source"), given.code("target"), text)[0]
            corrections.add(direction, text, translation)
        return {"success": True}

    @post("/withdraw")
    def withdraw(_: Request, given: Parameters) -> Any:
        with _using(options.corrections) as corrections:
            direction = Direction(given.code("source"), given.code("target"))
            if not corrections.withdraw(direction, given.required("q").strip(), given.required("s").strip()):
                raise HTTPException(404, "There is no such correction.")
        return {"success": True}

    @post("/corrections")
    def list_corrections(_: Request, given: Parameters) -> Any:
        with _using(options.corrections) as corrections:
            found = corrections.latest(given.required("q") if given.values.get("q") else "")
        listed = [
            {"q": x.text, "s": x.translation, "time": x.time}
            | {side: service.codes.public.get(code, code) for side, code in x.direction._asdict().items()}
            for x in found[:MOST_LISTED]
        ]
        return {"corrections": listed, "count": len(found)}

    return app


class Gate(CORSMiddleware):
    """Refuses what `Access` refuses before anything is read, and tells browsers which origins are allowed."""

    def __init__(self, app: ASGIApp, access: Access) -> None:
        super().__init__(app, allow_methods=["*"], allow_headers=["*"])
        self.access = access

    def is_allowed_origin(self, origin: str) -> bool:
        return self.access.allows_origin(origin)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if problem := self.access.refusal(Headers(scope=scope)):
            await _json({"error": problem}, 403)(scope, receive, send)
        else:
            await super().__call__(scope, receive, send)


class Downloads:
    """Translated files, kept in memory under keys that cannot be guessed."""

    def __init__(self) -> None:
        self._files: dict[str, tuple[str, bytes, threading.Timer]] = {}
        self._lock = threading.Lock()

    def add(self, name: str, content: bytes) -> str:
        key = f"{secrets.token_urlsafe()}.{name}"
        expiry = threading.Timer(DOWNLOAD_SECONDS, self._drop, [key])
        expiry.daemon = True
        with self._lock:
            self._files[key] = name, content, expiry
            oldest = [*self._files][:-MOST_DOWNLOADS]
        for each in oldest:
            self._drop(each)
        expiry.start()
        return key

    def get(self, key: str) -> tuple[str, bytes]:
        if not (found := self._files.get(key)):
            raise HTTPException(
                404, f"There is no such file. Each is kept for {DOWNLOAD_SECONDS // 60} minutes."
            )
        return found[:2]

    def _drop(self, key: str) -> None:
        with self._lock:
            if found := self._files.pop(key, None):
                found[2].cancel()


@contextmanager
def _using(corrections: Corrections | None) -> Iterator[Corrections]:
    if corrections is None:
        raise HTTPException(403, "This server keeps no corrections. Its operator can add --corrections.")
    try:
        yield corrections
    except ConnectionAbortedError:
        raise
    except OSError as error:
        logger.error("%s could not be changed: %s.", corrections.path, error.strerror)
        raise HTTPException(507, f"The change was not saved: {error.strerror}.") from None


def _is_weblates_check(question: Question, service: Service) -> bool:
    """Weblate adds a server only if it can send "test" from English to German, whatever its languages."""
    if question != Question(["test"], "en", "de"):
        return False
    try:
        return not service.fitting("en", "de")
    except UserError:
        return True


def _public_address(request: Request) -> str:
    """The server's address as the client knows it. A false header misleads only the client that sent it."""

    def forwarded(name: str, default: str) -> str:
        return request.headers.get(f"x-forwarded-{name}", "").partition(",")[0].strip() or default

    scheme, host = forwarded("proto", request.url.scheme), forwarded("host", request.url.netloc)
    return f"{scheme}://{host}{forwarded('prefix', '').rstrip('/')}"


def _languages(service: Service) -> list[dict[str, Any]]:
    public = service.codes.public
    return [
        service.codes.described(code)
        | {"targets": [public[target] for source, target in service.directions if source == code]}
        for code in public
    ]


def _settings(service: Service, options: Options) -> dict[str, Any]:
    source, target = map(service.codes.described, service.directions[0])
    return {
        "charLimit": MOST_CHARACTERS,
        "frontendTimeout": 300,
        "apiKeys": options.api_key is not None,
        "keyRequired": options.api_key is not None,
        "suggestions": options.corrections is not None,
        "filesTranslation": True,
        "supportedFilesFormat": suffixes_handled(),
        "language": {"source": source, "target": target},
        # LibreTranslate has none of these.
        "byteLimit": MOST_BYTES,
        "timeLimit": options.timeout,
        "sureConfidence": SURE,
        "trainedOn": options.trained_on,
    }


def _json(content: Any, status: int = 200, headers: Any = None) -> Response:
    return Response(json.dumps(content), status, HEADERS | (headers or {}), "application/json")


def _error(error: Any) -> Response:
    return _json({"error": error.detail}, error.status_code, error.headers)
