"""Links to headings. An anchor is made from a heading's words, so a translation is given the old one."""

import html
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path
from urllib.parse import unquote

LINK = re.compile(
    r"""(?:\]\(<?|\]: *<?|(?:href=|ref )["']?)"""
    r"""(?P<page>[^\s#()\[\]<>"']{0,500})#(?P<anchor>[^\s#()\[\]<>"']+)"""
)
OWN_ANCHOR = re.compile(r"""\b(?:id|name)=["']?([^\s"'<>]+)|\{:? ?#([^\s{}]+)""")
INDEX_PAGES = ("index", "_index", "README", "SUMMARY")
MOST_NEIGHBOURS, LONGEST_NEIGHBOUR = 2_000, 1_000_000


class Anchors:
    """Those of a page that are linked to, from the page itself or from the pages around it."""

    def __init__(self, text: str, path: Path) -> None:
        names = {path.stem, path.absolute().parent.name if path.stem in INDEX_PAGES else path.stem}
        linked = {
            unquote(link["anchor"])
            for page in (text, *_neighbours(path))
            for link in LINK.finditer(page)
            if Path(unquote(link["page"])).stem in names or (page is text and not link["page"])
        }
        self._by_key = defaultdict(list)
        for anchor in sorted(linked - {a or b for a, b in OWN_ANCHOR.findall(text)}):
            self._by_key[key(anchor)].append(anchor)
        self._seen: Counter[str] = Counter()
        # Hugo drops HTML by default. It takes `{#anchor}`, as does the renderer of any page that has one.
        self._takes_attributes = bool(re.search(r"(?m)^\{\{[<%]|\{#[\w-]+\}$", text))

    def of_next_heading(self, words: str) -> list[str]:
        """Call it for each heading in turn: the second of the same words has `-1` added, and so on."""
        repeats = self._seen[key(words)]
        self._seen[key(words)] += 1
        return self._by_key.pop(key(words) + str(repeats or ""), [])

    def added(self, heading: str, anchors: list[str]) -> str:
        if self._takes_attributes and not heading.endswith("}") and re.fullmatch(r"[\w-]+", anchors[0]):
            heading, anchors = f"{heading} {{#{anchors[0]}}}", anchors[1:]
        return "".join(f'<a id="{html.escape(anchor)}"></a>' for anchor in anchors) + heading


def key(text: str) -> str:
    """What a heading and its anchor have in common. Renderers differ on punctuation and accents."""
    return "".join(filter(str.isalnum, unicodedata.normalize("NFKD", text).casefold()))


def _neighbours(path: Path) -> Iterator[str]:
    """The Markdown files in the page's folder and its subfolders. So too above it, if an index is there."""
    folders = [path.absolute().parent]
    if any((folders[0].parent / f"{name}.md").is_file() for name in INDEX_PAGES):
        folders.append(folders[0].parent)
    files = (file for folder in folders for pattern in ("*.md", "*/*.md") for file in folder.glob(pattern))
    for file in islice(files, MOST_NEIGHBOURS):
        with suppress(OSError):
            if file.is_file() and file.stat().st_size < LONGEST_NEIGHBOUR:
                yield file.read_text("utf-8", errors="replace")
