"""The routes: LibreTranslate's, and the page at `/`."""

import asyncio
import json
import logging
import re
import secrets
import threading
import traceback
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import PureWindowsPath
from typing import Any
from urllib.parse import quote

from fastapi import FastAPI, Request, Response
from fastapi.middleware.cors import CORSMiddleware
from fastapi.responses import HTMLResponse
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from ..data.languages import language_name
from ..documents.files import suffixes_handled
from ..documents.spans import as_text
from ..errors import UserError
from ..inference.text.pipeline import Result
from ..runtime.pages import render_page
from .parameters import MOST_BYTES, MOST_CHARACTERS, Parameters, invalid, read_parameters
from .service import Service
from .shared_engine import ABANDONED

logger = logging.getLogger(__name__)
MOST_REQUESTS = 128  # at work or waiting for the model
MOST_DOWNLOADS, DOWNLOAD_SECONDS = 100, 600  # a translated file is kept in memory, for so long
POLICY = "default-src 'none'; script-src 'unsafe-inline'; style-src 'unsafe-inline'; connect-src 'self'"


def make_app(service: Service, api_key: str | None = None, trained_on: str = "") -> FastAPI:
    app = FastAPI(openapi_url=None)
    app.add_middleware(CORSMiddleware, allow_origins=["*"], allow_methods=["*"], allow_headers=["*"])
    app.add_exception_handler(HTTPException, lambda _, error: _error(error))
    app.add_exception_handler(ClientDisconnect, lambda *_: Response(status_code=400))
    workers, page, languages = Workers(), render_page(__package__), _languages(service)
    downloads: dict[str, tuple[str, bytes]] = {}

    async def parameters(request: Request) -> Parameters:
        given = await read_parameters(request)
        given.check_key(api_key)
        return given

    @app.get("/")
    async def index() -> Response:
        return HTMLResponse(page, headers={"Content-Security-Policy": POLICY + "; img-src data:"})

    @app.api_route("/health", methods=["GET", "HEAD"])
    async def health() -> Response:
        return _json({"status": "ok"})

    @app.get("/languages")
    async def list_languages() -> Response:
        return _json(languages)

    @app.get("/frontend/settings")
    async def settings() -> Response:
        source, target = ({"code": code, "name": language_name(code)} for code in service.directions[0])
        return _json(
            {
                "charLimit": MOST_CHARACTERS,
                "frontendTimeout": 300,
                "apiKeys": api_key is not None,
                "keyRequired": api_key is not None,
                "suggestions": False,
                "filesTranslation": True,
                "supportedFilesFormat": suffixes_handled(),
                "language": {"source": source, "target": target},
                "byteLimit": MOST_BYTES,
                "trainedOn": trained_on,
            }
        )

    @app.post("/translate")
    async def translate(request: Request) -> Response:
        return _json(await workers.run(request, _translate, service, await parameters(request)))

    @app.post("/detect")
    async def detect(request: Request) -> Response:
        found = await workers.run(request, service.detect, "\n".join((await parameters(request)).texts()))
        return _json([each._asdict() for each in found])

    @app.post("/translate_file")
    async def translate_file(request: Request) -> Response:
        given = await parameters(request)
        name, content = given.required("file", tuple)
        name, target = PureWindowsPath(name).name[-150:] or "upload.txt", given.language("target")
        done = await workers.run(
            request, service.translate_file, name, content, given.language("source"), target
        )
        stem, dot, suffix = name.rpartition(".") if "." in name else (name, "", "")
        name = re.sub(r"[^\w. -]", "_", f"{stem}.{target}{dot}{suffix}")
        key = f"{secrets.token_urlsafe()}.{name}"
        downloads[key] = name, done.text.encode()
        asyncio.get_running_loop().call_later(DOWNLOAD_SECONDS, downloads.pop, key, None)
        if len(downloads) > MOST_DOWNLOADS:
            del downloads[next(iter(downloads))]
        answer: dict[str, Any] = {"translatedFileUrl": f"{request.base_url}download_file/{quote(key)}"}
        if _wants_details(given):
            answer |= {"doubtfulLines": done.doubtful_lines, "warnings": done.messages}
        return _json(answer)

    @app.get("/download_file/{key}")
    async def download_file(key: str) -> Response:
        if key not in downloads:
            raise HTTPException(
                404, f"There is no such file. Each is kept for {DOWNLOAD_SECONDS // 60} minutes."
            )
        name, content = downloads[key]
        headers = {"Content-Disposition": f"attachment; filename*=UTF-8''{quote(name)}"}
        return Response(content, headers=headers, media_type="application/octet-stream")

    return app


class Workers:
    """A thread for each request that is at work."""

    def __init__(self) -> None:
        self.threads, self.busy = ThreadPoolExecutor(MOST_REQUESTS), 0

    async def run(self, request: Request, work: Callable[..., Any], *args: Any) -> Any:
        """The work stops if its client leaves."""
        if self.busy >= MOST_REQUESTS:
            raise HTTPException(503, "The server is busy. Try again in a moment.", {"Retry-After": "1"})
        abandoned = threading.Event()

        def in_its_thread() -> Any:
            ABANDONED.set(abandoned)
            return work(*args)

        self.busy += 1
        try:
            result = asyncio.wrap_future(self.threads.submit(in_its_thread))
            while not (await asyncio.wait([result], timeout=0.25))[0]:
                if await request.is_disconnected():
                    abandoned.set()
            return result.result()
        except ConnectionAbortedError:
            raise ClientDisconnect from None
        except HTTPException:
            raise
        except UserError as error:
            raise HTTPException(400, str(error)) from None
        except Exception as error:  # its message may quote the text
            frames = "".join(traceback.format_tb(error.__traceback__))
            logger.error("A request failed with %s:\n%s", type(error).__name__, frames)
            raise HTTPException(500, "The translation failed. The server's log says where.") from None
        finally:
            self.busy -= 1


def _translate(service: Service, given: Parameters) -> dict[str, Any]:
    texts, count, kind = given.texts(), given.alternatives(), given.values.get("format") or "text"
    if kind not in ("text", "html"):
        raise invalid("the format parameter must be text or html")
    sample = re.sub("<[^<>]*>", " ", texts[0]) if kind == "html" else "\n".join(texts)
    direction, detected = service.choose(given.language("source"), given.language("target"), sample)
    answers: dict[str, list[Any]] = {}
    if direction is None:
        answers["translatedText"] = texts
    elif kind == "html":
        answers["translatedText"] = service.translate_html(texts, direction)
    else:
        results = service.translate(texts, direction)
        answers["translatedText"] = [as_text(result.pieces) for result in results]
        if _wants_details(given):
            answers["sentences"] = [*map(_sentences, results)]
    if count:
        others: list[list[str]] = [[] for _ in texts]
        if direction and kind == "text":
            others = service.alternatives(texts, direction, count)
        pairs = zip(answers["translatedText"], others, strict=True)
        answers["alternatives"] = [[text for text in found if text != best][:count] for best, found in pairs]
    if detected:
        answers["detectedLanguage"] = [detected._asdict()] * len(texts)
    return answers if isinstance(given.values["q"], list) else {key: one for key, (one,) in answers.items()}


def _wants_details(given: Parameters) -> bool:
    """They are not in LibreTranslate's protocol, and a strict client might refuse them."""
    return given.values.get("details") in (True, "true")


def _sentences(result: Result) -> list[dict[str, Any]]:
    return [each._asdict() | {"doubtful": each.is_doubtful} for each in result.sentences]


def _languages(service: Service) -> list[dict[str, Any]]:
    codes = dict.fromkeys(code for direction in service.directions for code in direction)
    return [
        {
            "code": code,
            "name": language_name(code),
            "targets": [target for source, target in service.directions if source == code],
        }
        for code in codes
    ]


def _json(content: Any, status: int = 200, headers: Any = None) -> Response:
    return Response(json.dumps(content), status, headers, "application/json")


def _error(error: Any) -> Response:
    return _json({"error": error.detail}, error.status_code, error.headers)
