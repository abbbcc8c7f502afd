"""The finished translations of an XLIFF file, version 1.2 or 2."""

import re
from collections import Counter
from pathlib import Path

from lxml import etree

from .columns import Columns, Pairs
from .markup import XML_LANG, has_codes, plain_text, read_elements

Segment = tuple[etree._Element | None, etree._Element | None]  # the source and the target

REVIEWED = ("final", "signed-off", "reviewed", "x-approved", "x-reviewed")
# Any other state or qualifier marks a draft, such as `needs-translation` or `leveraged-mt`.
FINISHED_STATES, FINISHED_QUALIFIERS = ("", "translated"), ("", "exact-match", "leveraged-tm")
# Each tool has its own values for XLIFF 2's subState, most of which say nothing of this.
DRAFT_SUBSTATE = re.compile(r"(?i)draft|fuzzy|suggest|reject|machine|auto|pre-?translat|mt(?![a-z])")


def read_xliff(path: Path, columns: Columns, encoding: str, notes: Counter[str]) -> Pairs:
    """One pair for each segment. A file may hold several pairs of languages, in either direction."""
    others: dict[tuple[str, str], None] = {}
    found = False
    for unit in read_elements(path, encoding, "XLIFF", "trans-unit", "unit"):
        for source, target in _segments(unit):
            notes["XLIFF segments"] += 1
            languages = _language(unit, source, "source"), _language(unit, target, "target")
            order = columns.order(*languages)
            if order is None:
                others[languages] = None
                notes["in other languages, left out"] += 1
                continue
            found = True
            texts = ["" if side is None else plain_text(path, side) for side in (source, target)]
            if source is None or target is None or not all(map(str.strip, texts)):
                notes["untranslated, left out"] += 1
            elif _inherited(target, "translate") == "no":
                notes["marked as not to be translated, left out"] += 1
            elif _is_draft(target):
                notes["unfinished or awaiting review, left out"] += 1
            else:
                if has_codes(source) or has_codes(target):
                    notes["kept without their inline codes or placeholders"] += 1
                if not all(languages):
                    notes[f"naming no language, read as {columns.direction(order)}"] += 1
                yield texts[order[0]], texts[order[1]]
    if others and not found:
        raise columns.other_languages(others, path)


def _segments(unit: etree._Element) -> list[Segment]:
    if etree.QName(unit).localname == "unit":
        return [(part.find("{*}source"), part.find("{*}target")) for part in unit.iterfind("{*}segment")]
    # Version 1.2 may divide a unit into sentences with markers, which are paired by their ids.
    sources, targets = (
        {marker.get("mid"): marker for marker in unit.iterfind(f"{{*}}{side}//{{*}}mrk[@mtype='seg']")}
        for side in ("seg-source", "target")
    )
    if sources and targets:
        return [(sources.get(key), targets.get(key)) for key in sources | targets]
    return [(unit.find("{*}source"), unit.find("{*}target"))]


def _language(unit: etree._Element, text: etree._Element | None, side: str) -> str:
    own = "" if text is None else text.get(XML_LANG, "")
    in_version_2 = "srcLang" if side == "source" else "trgLang"
    return own or _inherited(unit, f"{side}-language") or _inherited(unit, in_version_2)


def _is_draft(target: etree._Element) -> bool:
    state, approved = _inherited(target, "state"), _inherited(target, "approved")
    if approved == "yes" or state in REVIEWED:
        return False
    if state not in FINISHED_STATES or _inherited(target, "state-qualifier") not in FINISHED_QUALIFIERS:
        return True
    if DRAFT_SUBSTATE.search(_inherited(target, "subState")):
        return True
    return approved == "no" and not state  # what a fuzzy PO entry is converted to


def _inherited(element: etree._Element, attribute: str) -> str:
    """The attribute of the element, or else of the nearest one around it."""
    return next((x.get(attribute) for x in (element, *element.iterancestors()) if x.get(attribute)), "")
