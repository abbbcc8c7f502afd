"""Reading one of a model's files, so that any failure names it."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ..errors import UserError


@contextmanager
def reading(model: str | Path, file: str) -> Iterator[None]:
    try:
        yield
    except UserError:
        raise
    except Exception as error:  # `tokenizers` raises this very class, and the others anything at all
        raise UserError(f"{file} in {model} cannot be read: {brief(error)}") from error


def read_json(path: Path, kind: type = dict) -> Any:
    content = json.loads(path.read_text(encoding="utf-8"))
    if not isinstance(content, kind):
        raise ValueError(f"it must hold one JSON {'object' if kind is dict else 'list'}")
    return content


def brief(error: Exception) -> str:
    return " ".join(str(error).split())[:300] or type(error).__name__
