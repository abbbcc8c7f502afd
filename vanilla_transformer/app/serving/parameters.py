"""A request's parameters, from JSON, a form or the address, within the stated limits."""

import json
import re
import secrets
from pathlib import PureWindowsPath
from typing import Any, Self
from urllib.parse import parse_qsl

from fastapi import Request
from python_multipart.multipart import FormParser, parse_options_header
from starlette.exceptions import HTTPException

from ...runtime.lines import is_unicode
from .service import Question

MOST_CHARACTERS = 50_000  # the limit for all of a request's texts together
MOST_TEXTS = 1000
MOST_FIELDS = MOST_TEXTS + 10
MOST_BYTES = 2_000_000  # the limit for a request's body, and so for a file
MOST_ALTERNATIVES = 10
MOST_IN_CORRECTION = 5000  # the most characters on each side of a correction
CONTROL = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f]")


async def read_body(request: Request) -> bytes:
    too_large = HTTPException(413, f"The request is larger than {MOST_BYTES / 1e6:g} MB, the limit.")
    if int(request.headers.get("content-length", 0)) > MOST_BYTES:
        raise too_large
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > MOST_BYTES:
            raise too_large
    return bytes(body)


class Parameters:
    def __init__(self, values: dict[str, Any]) -> None:
        self.values = values

    @classmethod
    def parse(cls, request: Request, body: bytes) -> Self:
        """A form's repeated field is a list, and its file is a (name, content) pair."""
        values: dict[str, Any] = dict(request.query_params)
        kind, options = parse_options_header(request.headers.get("content-type", ""))
        if b"json" in kind.lower():
            try:
                return cls(values | json.loads(body))
            except (ValueError, TypeError, RecursionError):
                raise invalid("the body is not a JSON object") from None
        fields: list[tuple[str, Any]] = []
        try:
            if b"urlencoded" in kind.lower():
                fields = parse_qsl(body.decode(), True, errors="strict", max_num_fields=MOST_FIELDS)
            elif kind.lower() == b"multipart/form-data":
                fields = _multipart_fields(body, options.get(b"boundary"))
        except UnicodeDecodeError:
            raise invalid("the form is not in UTF-8") from None
        except ValueError:
            raise invalid(f"the form is malformed, or has over {MOST_TEXTS:,} fields") from None
        form: dict[str, list[Any]] = {}
        for name, value in fields:
            form.setdefault(name, []).append(value)
        return cls(values | {name: given if len(given) > 1 else given[0] for name, given in form.items()})

    def required(self, name: str, kind: Any = str) -> Any:
        if not (value := self.values.get(name)):
            raise invalid(f"missing {name} parameter")
        if not isinstance(value, kind):
            raise invalid(f"the {name} parameter has the wrong type")
        return value

    def code(self, name: str) -> str:
        """The short name of a language or an encoding."""
        if len(code := self.required(name)) > 35 or not code.isprintable():
            raise invalid(f"the {name} parameter is not a code")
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

    def question(self) -> Question:
        texts, count = self.texts(), str(self.values.get("alternatives") or 0)
        if count not in map(str, range(MOST_ALTERNATIVES + 1)):
            raise invalid(f"the alternatives parameter must be a number from 0 to {MOST_ALTERNATIVES}")
        if (kind := self.values.get("format") or "text") not in ("text", "html"):
            raise invalid("the format parameter must be text or html")
        source, target = self.code("source"), self.code("target")
        return Question(texts, source, target, kind == "html", int(count), self.wants_details())

    def correction(self) -> tuple[str, str]:
        """A text and its right translation."""
        text, translation = (self.required(name).strip() for name in ("q", "s"))
        for name, value in {"q": text, "s": translation}.items():
            if len(value) > MOST_IN_CORRECTION:
                raise invalid(
                    f"{name} ({len(value):,} characters) exceeds text limit ({MOST_IN_CORRECTION:,})"
                )
            if not value or not is_unicode(value) or CONTROL.search(value):
                raise invalid(f"the {name} parameter must be Unicode text, without control characters")
        if not any(map(str.isalpha, text)):
            raise invalid("q has no words, so it is never translated")
        return text, translation

    def file(self) -> tuple[str, bytes, str]:
        """Its name without folders, its content and its encoding."""
        name, content = self.required("file", tuple)
        encoding = self.code("encoding") if self.values.get("encoding") else "utf-8"
        name = "".join(filter(str.isprintable, PureWindowsPath(name).name[-150:]))
        return name or "upload.txt", content, encoding

    def wants_details(self) -> bool:
        """They are not in LibreTranslate's protocol, and a strict client might refuse them."""
        return self.values.get("details") in (True, "true")

    def check_key(self, key: str | None) -> None:
        if key is None:
            return
        if not (given := self.values.get("api_key")):
            raise HTTPException(400, "This server needs an API key. Ask its operator for it.")
        if not (isinstance(given, str) and secrets.compare_digest(ascii(given.strip()), ascii(key.strip()))):
            raise HTTPException(403, "Invalid API key")


def invalid(problem: str) -> HTTPException:
    return HTTPException(400, f"Invalid request: {problem}")


def _multipart_fields(body: bytes, boundary: bytes | None) -> list[tuple[str, Any]]:
    fields: list[tuple[str, Any]] = []

    def add(name: Any, value: Any) -> None:
        if len(fields) >= MOST_FIELDS:
            raise ValueError("too many fields")
        fields.append((name.decode(), value))

    parser = FormParser(
        "multipart/form-data",
        lambda field: add(field.field_name, (field.value or b"").decode()),
        lambda file: add(file.field_name, _name_and_content(file)),
        boundary=boundary,
        config={"MAX_MEMORY_FILE_SIZE": MOST_BYTES},
    )
    parser.write(body)
    parser.finalize()
    return fields


def _name_and_content(file: Any) -> tuple[str, bytes]:
    return file.file_name.decode(errors="replace"), file.file_object.getvalue()
