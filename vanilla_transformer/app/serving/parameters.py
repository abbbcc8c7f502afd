"""A request's parameters and its uploaded file, from JSON, a form or the address, within the limits.

Starlette's form parser is not used, because it reads a form's unescaped UTF-8 as Latin-1.
"""

import codecs
import json
import logging
import re
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from logging.handlers import BufferingHandler
from pathlib import Path, PureWindowsPath
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple, Self
from urllib.parse import parse_qsl

from python_multipart.multipart import Field, FormParser, parse_options_header

from ...errors import UserError
from ...runtime.files import is_unicode
from ..documents import suffixes_handled, why_not_translatable

MOST_CHARACTERS = 50_000  # the limit for all of a request's texts together
MOST_TEXTS = 1000
MOST_FIELDS = MOST_TEXTS + 10
MOST_BYTES = 2_000_000  # the limit for a request's body, and so for a file
MOST_ALTERNATIVES = 10
MOST_IN_CORRECTION = 5000  # the most characters on each side of a correction
CONTROL = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f]")
BYTE_ORDER_MARKS = {  # that of UTF-32 comes first, since it starts with that of UTF-16
    **dict.fromkeys([codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE], "utf-32"),
    **dict.fromkeys([codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE], "utf-16"),
    codecs.BOM_UTF8: "utf-8",
}
WRONG_ENCODING = "If it is text, choose its encoding, such as windows-1252 or utf-16."


class Question(NamedTuple):
    """A request to /translate."""

    texts: list[str]
    source: str
    target: str
    is_html: bool = False
    alternatives: int = 0
    details: bool = False


class Upload(NamedTuple):
    name: str  # the name that the sender gave the file
    path: Path
    encoding: str

    @contextmanager
    def messages(self) -> Iterator[list[str]]:
        """When the block ends, the list has the warnings that were logged in it. They may quote the file.

        This is for a worker process, which handles one request at a time.
        """
        handler, messages = BufferingHandler(capacity=10**9), list[str]()
        handler.setLevel(logging.WARNING)
        logging.root.addHandler(handler)
        try:
            yield messages
        except UserError as error:
            raise UserError(self._reworded(str(error))) from None
        finally:
            logging.root.removeHandler(handler)
        messages += dict.fromkeys(self._reworded(record.getMessage()) for record in handler.buffer)

    def _reworded(self, message: str) -> str:
        """With the sender's name for the file, and no advice about the command line."""
        message = re.sub(r"Mend that line, or name the encoding.*", WRONG_ENCODING, message)
        return message.replace(str(self.path), self.name)


class Parameters(dict[str, Any]):
    @classmethod
    def parse(cls, query: dict[str, Any], content_type: str, body: bytes) -> Self:
        """A form's repeated field is a list, and its file is a (name, content) pair."""
        kind, options = parse_options_header(content_type)
        if b"json" in kind.lower():
            try:
                return cls(query | json.loads(body))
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
        return cls(query | {name: given if len(given) > 1 else given[0] for name, given in form.items()})

    def required(self, name: str, kind: Any = str) -> Any:
        if not (value := self.get(name)):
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
        texts, count = self.texts(), str(self.get("alternatives") or 0)
        if count not in map(str, range(MOST_ALTERNATIVES + 1)):
            raise invalid(f"the alternatives parameter must be a number from 0 to {MOST_ALTERNATIVES}")
        if (kind := self.get("format") or "text") not in ("text", "html"):
            raise invalid("the format parameter must be text or html")
        source, target = self.code("source"), self.code("target")
        return Question(texts, source, target, kind == "html", int(count), self.wants_details())

    def correction(self) -> tuple[str, str]:
        """A text and its right translation."""
        text, translation = (self.required(name).strip() for name in ("q", "s"))
        for name, value in {"q": text, "s": translation}.items():
            if len(value) > MOST_IN_CORRECTION:
                size = f"{len(value):,} characters"
                raise invalid(f"{name} ({size}) exceeds text limit ({MOST_IN_CORRECTION:,})")
            if not value or not is_unicode(value) or CONTROL.search(value):
                raise invalid(f"the {name} parameter must be Unicode text, without control characters")
        if not any(map(str.isalpha, text)):
            raise invalid("q has no words, so it is never translated")
        return text, translation

    @contextmanager
    def upload(self, languages: Collection[str]) -> Iterator[Upload]:
        """Put the file in a private folder for the block. A byte-order mark overrides its `encoding`."""
        name, content = self.required("file", tuple)
        name = "".join(filter(str.isprintable, PureWindowsPath(name).name[-150:])) or "upload.txt"
        asked = self.code("encoding") if self.get("encoding") else "utf-8"
        suffix = _suffix(name, languages)
        if not content or content in BYTE_ORDER_MARKS:
            raise UserError(f"{name} is empty. {_formats()}")
        encoding = next((each for mark, each in BYTE_ORDER_MARKS.items() if content.startswith(mark)), asked)
        try:
            "".encode(encoding)
        except (LookupError, UnicodeError):
            raise UserError(f"{encoding} is not a known text encoding.") from None
        with TemporaryDirectory(prefix="vanilla-transformer-") as folder:
            path = Path(folder, f"upload{suffix}")
            path.write_bytes(content)
            yield Upload(name, path, encoding)

    def wants_details(self) -> bool:
        """Details are not in LibreTranslate's protocol, and a strict client might refuse them."""
        return self.get("details") in (True, "true")


def invalid(problem: str) -> UserError:
    return UserError(f"Invalid request: {problem}")


def _multipart_fields(body: bytes, boundary: bytes | None) -> list[tuple[str, Any]]:
    fields: list[tuple[str, Any]] = []

    def add(part: Any) -> None:
        if len(fields) >= MOST_FIELDS:
            raise ValueError("too many fields")
        if isinstance(part, Field):
            value: Any = (part.value or b"").decode()
        else:
            value = part.file_name.decode(errors="replace"), part.file_object.getvalue()
        fields.append((part.field_name.decode(), value))

    in_memory: Any = {"MAX_MEMORY_FILE_SIZE": MOST_BYTES}
    parser = FormParser("multipart/form-data", add, add, boundary=boundary, config=in_memory)
    parser.write(body)
    parser.finalize()
    return fields


def _suffix(name: str, languages: Collection[str]) -> str:
    """A name with no suffix, or with a language's as in `notes.en`, is plain text."""
    suffix = f".{name.rpartition('.')[2].lower()}" if "." in name else ".txt"
    if suffix in suffixes_handled():
        return suffix
    if suffix[1:] in ("text", "log", *map(str.lower, languages)):
        return ".txt"
    if suffix == ".gz":  # a small archive can unpack to any size
        raise UserError(f"{name} is compressed. Send the file that it holds.")
    unknown = f"{name} is not a kind of file that can be translated. {_formats()}"
    raise UserError(why_not_translatable(Path(name)) or unknown)


def _formats() -> str:
    return f"Documents with these endings work: {' '.join(suffixes_handled())}"
