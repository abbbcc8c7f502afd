"""The sentences in a file of translations or references. Its markup is never scored."""

import json
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ...data.languages import base_language, matching
from ...data.readers import OTHER_SPREADSHEETS, SUFFIXES, opening_element
from ...data.readers.paths import find_files
from ...data.readers.wmt import Version, in_language, in_order_of, read_versions
from ...errors import UserError
from ...runtime.files import DOCUMENTS, read_lines, suffix

LINE_SUFFIXES = (".txt", ".tsv", ".tab", ".json", ".jsonl", ".ndjson")  # their content says what they hold
JSON_START = re.compile(r'\s*+[\[{][\[{\s]*+"')
NOT_THE_TEXT = re.compile(r"(?i)(.*_)?id|source|src")  # fields of a record
ROLE_NAMES = {"src": "sources", "ref": "references", "hyp": "a system's translations"}

Text = list[str] | Version


def read_texts(path: str | Path, role: str, language: str | None, encoding: str) -> list[Text]:
    """Each reference in the file if `role` is "ref", or its one system's translations if it is "hyp"."""
    kind = suffix(Path(path))
    formats = (*SUFFIXES, *OTHER_SPREADSHEETS, *" ".join(DOCUMENTS.values()).split())
    is_other_format = kind in formats and kind not in LINE_SUFFIXES
    if Path(path).is_file() and (kind == ".xml" or not is_other_format) and opening_element(path):
        return [*_versions(path, role, language, encoding)]
    if is_other_format:
        raise UserError(
            f"{path} is a {kind} file, whose markup would be scored. Give plain text with a sentence on each "
            "line, or score a model on a file of pairs with `data`."
        )
    lines = list(read_lines(path, encoding))
    return [_from_json(lines, path, language) or lines]


def aligned(texts: Sequence[tuple[str | Path, Text]]) -> list[list[str]]:
    """The files' sentences in one order: by their ids, where they have them, and else line by line."""
    versions = [(path, text) for path, text in texts if isinstance(text, Version)]
    lines = [
        in_order_of(versions[-1][1], text, f"{path} and {versions[-1][0]}")
        if isinstance(text, Version)
        else text
        for path, text in texts
    ]
    count, shortest = min((len(side), str(path)) for side, (path, _) in zip(lines, texts, strict=True))
    for side, (path, _) in zip(lines, texts, strict=True):
        if any(map(str.strip, side[count:])):  # only blank lines may be left over
            raise UserError(
                f"{path} has {len(side):,} lines but {shortest} has {count:,}: they are not aligned."
            )
    return [side[:count] for side in lines]


def further_references(
    paths: Sequence[str | Path],
    corpora: Sequence[Any],
    pairs: tuple[list[str], list[str]],
    languages: tuple[str, str],
    encoding: str,
) -> list[list[str]]:
    """Those in `paths`, in the order of the corpora's sources and references: by ids, if both have them."""
    sets = []
    for path in paths:
        for text in read_texts(path, "ref", languages[1], encoding):
            lines = list(text.segments.values()) if isinstance(text, Version) else text
            if isinstance(text, Version) and (own := _own_versions(corpora, languages, encoding)):
                scored = [each for each in own if list(each.segments.values()) in pairs]
                if not scored:
                    raise UserError(
                        f"{path} cannot be paired by its ids, as `data` is not one whole test set. Give its "
                        "sentences as plain lines."
                    )
                lines = in_order_of(scored[0], text, f"{path} and `data`")
            if len(lines) != len(pairs[0]):
                raise UserError(
                    f"{path} has {len(lines):,} lines, but {len(pairs[0]):,} sentences are scored."
                )
            if not (isinstance(text, Version) and lines == pairs[1]):  # the file may be the corpus itself
                sets.append(lines)
    return sets


def _own_versions(corpora: Sequence[Any], languages: tuple[str, str], encoding: str) -> list[Version]:
    """What the corpora's files hold, if they are test sets."""
    found = [find_files(Path(each), *languages) for each in corpora if isinstance(each, str | Path)]
    files = [file for x in found if x for split in (*x.roles.values(), *x.others) for file in split.files]
    test_sets = [file for file in files if suffix(file) not in SUFFIXES and opening_element(file)]
    return [version for file in test_sets for version in read_versions(file, encoding)]


def _versions(path: str | Path, role: str, language: str | None, encoding: str) -> list[Version]:
    everything = read_versions(path, encoding)
    if not (found := [each for each in everything if each.role in (role, "")]):
        held = " and ".join(dict.fromkeys(ROLE_NAMES[each.role] for each in everything))
        raise UserError(f"{path} is given as {ROLE_NAMES[role]}, but its tags say that it holds only {held}.")
    found = in_language(found, language)
    if not found:
        raise UserError(f"{path} has no translations into {language}. Name their language with `target`.")
    if len({each.language for each in found}) > 1:
        raise UserError(f"{path} has several languages. Choose one with `target`.")
    if role == "hyp" and found[1:]:
        raise UserError(
            f"{path} holds {len(found)} translations of each sentence. Give each a file of its own."
        )
    return found


def _from_json(lines: list[str], path: str | Path, language: str | None) -> list[str] | None:
    """The texts in JSON Lines or in one JSON list. None if the file is neither."""
    whole, filled = "\n".join(lines), [(i, line) for i, line in enumerate(lines) if line.strip()]
    if not (filled and ("json" in suffix(Path(path)) or JSON_START.match(whole))):
        return None
    try:
        value = json.loads(whole)
        is_n_best = isinstance(value, list) and not filled[1:] and any(_has(x, "score") for x in value)
        records = value if isinstance(value, list) and not is_n_best else [value]
    except (ValueError, RecursionError) as error:
        if getattr(error, "msg", "") != "Extra data":
            raise _not_json(path, 0, error) from None
        records = [_parsed(line, path, i) for i, line in filled]
    texts = [_text_of(record, language) for record in records]
    if None in texts:
        raise UserError(
            f"{path} is JSON, and its record {texts.index(None) + 1:,} has no one text to score. Keep only "
            "that field, as `jq -r .NAME` does. If the fields are languages, choose one with `target`."
        )
    return [" ".join(text.splitlines()) for text in texts if text is not None]


def _parsed(line: str, path: str | Path, lines_before: int) -> Any:
    try:
        return json.loads(line)
    except (ValueError, RecursionError) as error:
        raise _not_json(path, lines_before, error) from None


def _not_json(path: str | Path, lines_before: int, error: Exception) -> UserError:
    line = lines_before + getattr(error, "lineno", 1)
    return UserError(f"{path}, line {line:,}, is not valid JSON: {getattr(error, 'msg', error)}.")


def _has(record: Any, *fields: str) -> bool:
    return isinstance(record, dict) and all(field in record for field in fields)


def _text_of(record: Any, language: str | None) -> str | None:
    """None unless exactly one part of the record could be the text."""
    if isinstance(record, list) and len(record) == 1:  # as a pipeline returns
        return _text_of(record[0], language)
    if not isinstance(record, dict):
        return record if isinstance(record, str) else None
    names = [name for name, value in record.items() if not isinstance(value, int | float)]
    if _has(record, "translation", "confidence"):  # as `translate --jsonl` writes
        names = ["translation"]
    elif all(map(_is_language, names)):
        names = [names[i] for i in matching(names, language)] if language else names
    else:
        names = [name for name in names if not NOT_THE_TEXT.fullmatch(name)]
    return _text_of(record[names[0]], language) if len(names) == 1 else None


def _is_language(name: str) -> bool:
    return len(base_language(name)) in (2, 3) and name not in (*ROLE_NAMES, "tgt", "trg")
