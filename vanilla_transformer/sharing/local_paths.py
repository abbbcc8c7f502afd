"""Keeping this machine's paths, and the names of its users and hosts in them, out of what is published."""

import json
import os
import re
import shlex
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from ..ancestors import short_name

ABSOLUTE = re.compile(
    r"""
    (?: (?<=file://) | (?<![\w/\\.<>~*})\]@-]) (?<!\]\() )   # not inside a word, a URL or a link's target
    (?: [A-Za-z]:[/\\]+ | (?:[\w.@-]+:)? (?:~\w*)? / | \\{2,} )  # a drive, [host:][~user]/, or a share
    [\w.] [^\s"'`<>|,;()]*
    (?: [ ] [\w-]+ [/\\] [^\s"'`<>|,;()]* )*                  # a folder's name may hold a space
    """,
    re.VERBOSE,
)
HOMES = ("home", "Users")
NOT_PRIVATE = ("api", "bin", "dev", "etc", "proc", "sys", "usr")
QUOTED = re.compile(r"'((?:\\.|[^'\\])*)'" + r'|"((?:\\.|[^"\\])*)"')


class LocalPaths:
    """The paths that a run was given, any `others`, and whatever else is plainly an absolute path."""

    def __init__(self, record: dict[str, Any], others: Iterable[str] = ()) -> None:
        data = record.get("data") or {}
        corpora = [*(data.get("corpora") or [data]), *data.get("monolingual", [])]
        public = {each.get("hub_id") for each in [*corpora, *record.get("lineage", [])]}
        given = [*others, record.get("from"), *(each.get("name") for each in corpora)]
        self.short: dict[str, str] = {}
        for word in filter(None, [*given, *_arguments(record.get("command", ""))]):
            flag, path = word.split("=", 1) if re.match(r"--[\w-]+=", word) else ("", word)
            if path not in public and re.search(r"[/\\]", path) and not re.match("https?://", path):
                short = f"{flag}={short_name(path)}" if flag else short_name(path)
                self.short |= dict(zip(_spellings(word), _spellings(short), strict=True)) | {word: short}
        known = "|".join(map(re.escape, sorted(self.short, key=len, reverse=True))) or "(?!)"
        self.known = re.compile(rf"(?<![\w/\\.-])(?:{known})(?![\w-])")

    def shorten(self, value: Any) -> Any:
        """Text, or a JSON value, with each path cut down to its last part."""
        if isinstance(value, dict):
            return {self.shorten(key): self.shorten(item) for key, item in value.items()}
        if isinstance(value, list):
            return [self.shorten(item) for item in value]
        if not isinstance(value, str):
            return value
        text = self.known.sub(lambda path: self.short[path[0]], value)
        return ABSOLUTE.sub(lambda path: short_name(path[0]) if _is_local(path[0]) else path[0], text)


def first_absolute_path(text: str) -> str | None:
    return next(filter(_is_local, ABSOLUTE.findall(text)), None)


def _is_local(path: str) -> bool:
    """Whether a path names a place on someone's machine, unlike a route such as /translate, or /dev/null."""
    if not (from_root := re.match(r"(?:[\w.@-]{2,}:)?/(.*)", path)):
        return bool(re.search(r"\w[/\\]+[\w.]|^~", path.split(":")[-1]))
    top, *rest = from_root[1].split("/")
    if top.strip(".") in ("", *NOT_PRIVATE):
        return False
    return len(rest) >= 2 or top in HOMES or os.path.isdir(f"/{top}")


def _arguments(command: str) -> list[str]:
    """The words of a shell command, or the strings in a call of `train`."""
    if not command.startswith("train("):
        with suppress(ValueError):
            return shlex.split(re.sub(r"--push-to-hub[ =]\S+", "", command))
    return [single or double for single, double in QUOTED.findall(command)]


def _spellings(text: str) -> list[str]:
    """As a shell, Python and JSON quote it."""
    return [shlex.quote(text), repr(text), json.dumps(text, ensure_ascii=False)]
