"""The sentences in a file of translations or references. Its markup is never scored."""

import json
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from ...data.languages import matching
from ...data.readers.formats import OTHER_SPREADSHEETS, SUFFIXES
from ...data.readers.wmt import Version, in_language, in_order_of, is_test_set, read_versions
from ...documents.files import is_document
from ...errors import UserError
from ...runtime.files import suffix
from ...runtime.lines import read_lines

LINE_SUFFIXES = (".txt", ".tsv", ".tab", ".json", ".jsonl", ".ndjson")  # their content says what they hold
TEXT_FIELDS = ("translation", "translation_text", "text")  # as `translate` and Transformers write them

Text = list[str] | Version


def read_texts(path: str | Path, role: str, language: str | None, encoding: str) -> list[Text]:
    """Each reference in the file if `role` is "ref", or its one system's translations if it is "hyp"."""
    kind = suffix(Path(path))
    is_other_format = kind not in LINE_SUFFIXES and (
        kind in (*SUFFIXES, *OTHER_SPREADSHEETS) or is_document(Path(path))
    )
    if Path(path).is_file() and (kind == ".xml" or not is_other_format) and is_test_set(path, encoding):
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


def _versions(path: str | Path, role: str, language: str | None, encoding: str) -> list[Version]:
    everything = read_versions(path, encoding)
    found = [each for each in everything if each.role == role] or [x for x in everything if x.role != "src"]
    found = in_language(found or everything, language)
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
    filled = [line for line in lines if line.strip()]
    is_named = "json" in suffix(Path(path))
    if not (is_named or (filled and filled[0].lstrip().startswith(("{", "[")))):
        return None
    records = [*map(_parsed, filled)]
    if (whole := _parsed("\n".join(filled))) is not None and (filled[1:] or _is_list_of_texts(whole)):
        records = whole if isinstance(whole, list) else [whole]
    elif not is_named and 2 * sum(isinstance(x, dict | list) for x in records) <= len(records):
        return None  # sentences that start with a bracket
    texts = [_text_of(record, language) for record in records]
    if None in texts:
        raise UserError(
            f"{path} is JSON, and its record {texts.index(None) + 1:,} has no one text to score. Put it "
            'under "translation", or under a language\'s code and give that as `target`.'
        )
    return [" ".join(text.splitlines()) for text in texts if text is not None]


def _parsed(text: str) -> Any:
    with suppress(ValueError, RecursionError):
        return json.loads(text)
    return None


def _is_list_of_texts(value: Any) -> bool:
    """And not one line's list from `--n-best`."""
    return isinstance(value, list) and not any(isinstance(x, dict) and "score" in x for x in value)


def _text_of(record: Any, language: str | None) -> str | None:
    if not isinstance(record, dict):
        return record if isinstance(record, str) else None
    names = list(record)
    fitting = [names[i] for i in matching(names, language)] if language else []
    fitting = fitting or [name for name in TEXT_FIELDS if name in record][:1] or names
    return _text_of(record[fitting[0]], language) if len(fitting) == 1 else None
