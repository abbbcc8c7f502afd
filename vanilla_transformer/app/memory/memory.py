"""`Memory`: approved translations, from any data and from corrections.

Each corpus has a tantivy index on disk for each direction, and the added pairs have one in RAM. An entry is
indexed by two hashes, for exact matches (`exact.py`), and by its words, for near matches (`examples.py`).
"""

import logging
import threading
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from importlib.metadata import version
from itertools import accumulate, count
from operator import itemgetter
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import tantivy
import xxhash
from tantivy import Occur, Query

from ...data.directions import Direction
from ...data.languages import matching
from ...data.readers.columns import Columns, NoPairs
from ...errors import UserError
from ...inference.memory.match import Match
from ...runtime.files import MAX_LINE, is_unicode
from ..text import prose, segments, spans
from ..text.segments import merged
from ..text.spans import Pieces, as_items, as_text, protect
from .exact import normalised, pattern, reuse, sentence_pairs
from .examples import near_matches, terms_of, words_of

if TYPE_CHECKING:
    from datasets import Dataset

    from ...data.sources import Data

logger = logging.getLogger(__name__)
CANDIDATES = 32  # the entries that are fetched from each index, to choose near matches from
MANY_PAIRS = 20_000  # indexing so many takes long enough to mention
VERSION = 4  # raise it if the same pairs would be indexed differently
MAX_TERMS = 128  # a query uses only its first terms
MAX_POSTINGS = 300_000  # a query drops its commonest terms, until the rest occur this often in all
MAX_EXACT = 32  # entries with one key that are tried
WRITER_BYTES = 100_000_000


class Entry(NamedTuple):
    row: int  # the number of the pair that it comes from. A higher one is newer.
    source: str
    target: str


class Index:
    """Entries in one direction. Queries are built from terms and never parsed, so no text is syntax."""

    def __init__(self, direction: Direction, folder: Path | None = None) -> None:
        schema = tantivy.SchemaBuilder()
        schema.add_unsigned_field("row", stored=True, indexed=True, fast=True)
        schema.add_unsigned_field("keys", indexed=True)
        schema.add_text_field("terms", tokenizer_name="whitespace", index_option="freq")
        schema.add_bytes_field("pair", stored=True)
        self.direction, self.folder, self.schema = direction, folder, schema.build()
        self.index = tantivy.Index(self.schema, str(folder) if folder else None)
        self.index.config_reader(reload_policy="manual")

    def update(self, added: Iterable[Entry], removed_rows: Iterable[int] = ()) -> None:
        """A pair of paragraphs is also indexed sentence by sentence."""
        writer = self.index.writer(WRITER_BYTES, num_threads=1)
        for row, *pair in added:
            for source, target in [pair, *sentence_pairs(pair[0], pair[1], self.direction)]:
                document = tantivy.Document()
                document.add_unsigned("row", row)
                for key in set(_keys(protect([source.strip()]))):
                    document.add_unsigned("keys", key)
                document.add_text("terms", " ".join(terms_of(words_of(source))))
                document.add_bytes("pair", source.encode() + b"\xff" + target.encode())  # never in UTF-8
                writer.add_document(document)
        for row in removed_rows:
            writer.delete_documents_by_query(Query.term_query(self.schema, "row", row))
        writer.commit()
        writer.wait_merging_threads()
        self.index.reload()

    def same(self, pieces: Pieces, *, but_for_spans: bool = False) -> list[Entry]:
        """The entries whose source is this text, or is so apart from its spans. The newest come first."""
        query = Query.term_query(self.schema, "keys", _keys(pieces)[but_for_spans])
        return self._search(query, MAX_EXACT, order_by_field="row")

    def similar(self, text: str, count: int) -> list[Entry]:
        """The entries that share the most and the rarest terms with a text, by BM25."""
        terms = list(dict.fromkeys(terms_of(words_of(text))))[:MAX_TERMS]
        searcher = self.index.searcher()
        counts = {term: searcher.doc_freq("terms", term) for term in terms}
        by_rarity = sorted(filter(counts.get, terms), key=counts.__getitem__)
        totals = list(accumulate(counts[term] for term in by_rarity))
        terms = by_rarity[: max(1, bisect_right(totals, MAX_POSTINGS))]
        clauses = [(Occur.Should, Query.term_query(self.schema, "terms", term, "freq")) for term in terms]
        return self._search(Query.boolean_query(clauses), count)

    def _search(self, query: Query, limit: int, order_by_field: str | None = None) -> list[Entry]:
        searcher = self.index.searcher()
        hits = searcher.search(query, limit, count=False, order_by_field=order_by_field).hits
        documents = [searcher.doc(address) for _, address in hits]
        return [Entry(x["row"][0], *map(bytes.decode, x["pair"][0].split(b"\xff"))) for x in documents]


class Memory:
    """Approved translations between two languages, for `memory=`. It serves both directions.

    `data` is anything that `train` takes, or a list of such, of which each `train` split is used. A later
    entry is newer than an earlier one, unless a TMX file dates them, and the newest wins. `reading` may hold
    `source_column`, `target_column`, `encoding`, `quotes` and `config`. Threads may share a memory.
    """

    def __init__(self, data: "Data" = (), *, source: str, target: str, **reading: Any) -> None:
        self.direction = Direction(source, target)
        self._corpora = _load(data, self.direction, **reading)
        self._added: dict[int, tuple[str, str]] = {}  # the added pairs, by their rows
        self._removed: set[tuple[int, int]] = set()  # the number of a corpus, and a row of it
        self._rows = count()
        self._indexes: dict[bool, list[Index]] = {}  # by `backward`; the last has the added pairs
        self._changed_rows: dict[bool, set[int]] = {False: set(), True: set()}  # not yet in those indexes
        self._lock = threading.Lock()
        if self._corpora:
            self.prepare(self.direction)

    def __len__(self) -> int:
        return sum(len(pairs) for _, pairs in self._corpora) + len(self._added)

    def __bool__(self) -> bool:
        return True  # an empty memory is still a memory, which `add` may fill

    def add(self, source: str, target: str) -> None:
        """Approve a translation. It is used from the next look-up, and is not written to any file."""
        for text in (source, target):
            if not (isinstance(text, str) and text.strip() and is_unicode(text) and len(text) <= MAX_LINE):
                raise UserError(f"A memory's entry needs two texts, not {source!r:.60} and {target!r:.60}.")
        with self._lock:
            row = next(self._rows)
            self._added[row] = source, target
            self._mark_changed(row)

    def remove(self, source: str, target: str) -> None:
        """Take back the newest `add` of a pair, so that the entry before it wins again.

        A pair that was not added is no longer used from the data, whose files stay as they are.
        """
        with self._lock:
            row = next((row for row in reversed(self._added) if self._added[row] == (source, target)), None)
            if row is not None:
                del self._added[row]
                return self._mark_changed(row)
        for number, index in enumerate(self._open(self.direction)[: len(self._corpora)]):
            for entry in index.same(protect([source.strip()])):
                if normalised(entry.target) == normalised(target):
                    self._removed.add((number, entry.row))

    def match(self, text: str, *, source: str | None = None, target: str | None = None) -> Match | None:
        """The best entry for a text, if any is near. The languages choose the direction."""
        forward, backward = self.direction, self.direction.reverse
        is_backward = bool(
            source and matching(forward, source) == [1] or target and matching(forward, target) == [0]
        )
        usual = backward if is_backward else forward
        direction = Direction(source or usual.source, target or usual.target)
        if found := self.exact(protect([text]), direction):
            return found[1]
        return next(iter(self.similar([text], direction)[0]), None)

    def prepare(self, direction: Direction) -> None:
        """Index a direction now, and not at its first look-up. One that the memory lacks is refused."""
        self._open(direction)

    def exact(self, pieces: Pieces, direction: Direction) -> tuple[Pieces, Match] | None:
        """The approved translation of a text whose spans are picked out, with its own spans put in.

        An entry with the very same spans wins over a newer one with others.
        """
        before, query, after = _trimmed(pieces)
        indexes = self._open(direction)
        for but_for_spans in (False, True)[: 1 + any(not isinstance(piece, str) for piece in query)]:
            for number in reversed(range(len(indexes))):
                entries = indexes[number].same(query, but_for_spans=but_for_spans)
                for entry in self._current(number, entries):
                    source, target = entry.source, self._with_newer_sentences(entry, number, indexes)
                    if translation := reuse(query, source, target):
                        return merged([*before, *translation, *after]), Match(1.0, source, target)
        return None

    def similar(self, texts: Iterable[str], direction: Direction) -> list[list[Match]]:
        """For each text, the entries that are most like it, best first. Each source's newest entry counts."""
        indexes, results = self._open(direction), []
        for text in texts:
            newest = {}
            for number, index in enumerate(indexes):
                for _, source, target in sorted(self._current(number, index.similar(text, CANDIDATES))):
                    newest[normalised(source)] = source, target
            results.append(near_matches(text, list(newest.values())))
        return results

    def _with_newer_sentences(self, entry: Entry, number: int, indexes: list[Index]) -> str:
        """The target of an entry from `indexes[number]`, with each sentence that was approved again since."""
        written, rest = "", entry.target
        for source, target in sentence_pairs(entry.source, entry.target, indexes[number].direction):
            before, _, rest = rest.partition(target)
            versions = [((number, entry.row), target)]
            for later in range(number, len(indexes)):
                found = self._current(later, indexes[later].same(protect([source])))
                versions += [((later, each.row), each.target.strip()) for each in found]
            written += before + max(versions, key=itemgetter(0))[1]
        return written + rest

    def _mark_changed(self, row: int) -> None:
        for rows in self._changed_rows.values():
            rows.add(row)

    def _open(self, direction: Direction) -> list[Index]:
        """A direction's indexes, oldest first, brought up to date."""
        backward = self._is_backward(direction)
        with self._lock:
            if backward not in self._indexes:
                own = self.direction.reverse if backward else self.direction
                stored = [_cached_index(name, pairs, own, backward) for name, pairs in self._corpora]
                self._indexes[backward] = [*stored, Index(own)]
            if rows := self._changed_rows[backward]:
                step = -1 if backward else 1
                added = [Entry(row, *self._added[row][::step]) for row in sorted(rows) if row in self._added]
                self._indexes[backward][-1].update(added, rows - self._added.keys())
                rows.clear()
            return self._indexes[backward][: None if self._added else -1]

    def _is_backward(self, direction: Direction) -> bool:
        """A model that does not name its languages takes the memory's own direction."""
        fits = [matching(self.direction, language) if language else [0, 1] for language in direction]
        for backward in (False, True):
            if int(backward) in fits[0] and int(not backward) in fits[1]:
                return backward
        raise UserError(
            f"The memory holds {self.direction.source} and {self.direction.target}, so it cannot be used to "
            f"translate {direction}."
        )

    def _current(self, number: int, entries: list[Entry]) -> list[Entry]:
        return [entry for entry in entries if (number, entry.row) not in self._removed]


def open_memories(data: "Data", directions: Sequence[Direction], **reading: Any) -> dict[Direction, Memory]:
    """A memory for each direction of a model, ready for use. A direction shares its reverse's.

    Each corpus needs the languages of only one direction.
    """
    from ...data.sources import corpora_in

    items = [] if _is_nothing(data) else corpora_in(data)
    memories: dict[Direction, Memory] = {}
    refusals: dict[int, list[NoPairs]] = {number: [] for number in range(len(items))}
    read_as: dict[tuple[int, str], Direction] = {}
    for direction in directions:
        if direction.reverse in memories:
            memories[direction] = memories[direction.reverse]
            continue
        memory = memories[direction] = Memory(source=direction.source, target=direction.target)
        for number, item in enumerate(items):
            try:
                corpora = _load([item], direction, **reading)
            except NoPairs as error:
                refusals[number].append(error)
                continue
            for name, pairs in corpora:
                if (other := read_as.setdefault((number, pairs._fingerprint), direction)) != direction:
                    raise UserError(
                        f"{name} reads the same for {other} as for {direction}. Name its languages."
                    )
            memory._corpora += corpora
    for errors in refusals.values():
        if len(errors) == len({*map(id, memories.values())}):
            raise errors[0]
    for direction, memory in memories.items():
        memory.prepare(direction)
    return memories


def _is_nothing(data: "Data") -> bool:
    return isinstance(data, list | tuple) and not data


def _load(
    data: "Data", direction: Direction, config: str | None = None, encoding: str = "utf-8", **layout: Any
) -> list[tuple[str, "Dataset"]]:
    """The name and the pairs of each corpus. An empty one is no fault: corrections start as an empty file."""
    if _is_nothing(data):
        return []
    from ...data.cache import scan  # it imports `datasets`, which takes a second
    from ...data.corpus import EmptyCorpus, read_source
    from ...data.sources import corpora_in, open_source

    corpora = []
    columns = Columns(direction.source or "source", direction.target or "target", **layout, oldest_first=True)
    for item in corpora_in(data):
        try:
            corpus = read_source(open_source(item, columns, config, encoding), columns)
        except EmptyCorpus as error:
            logger.warning("%s", error)
            continue
        pairs = corpus.split("train")[1]
        if not any(all(map(str.strip, pair)) for pair in scan(pairs)):
            raise UserError(
                f"{corpus.name} holds no sentence pairs: each of its entries is empty on one side."
            )
        corpora.append((corpus.name, pairs))
        for remark in corpus.remarks:
            logger.warning("%s", remark)
        for what, number in corpus.notes["train"].items():
            if "left out" in what:
                logger.warning("%s: %s: %s", corpus.name, what, f"{number:,}")
    return corpora


def _cached_index(name: str, pairs: "Dataset", direction: Direction, backward: bool) -> Index:
    from ...data.cache import file_hash, scan, write_folder_once

    def entries() -> Iterator[Entry]:
        for row, pair in enumerate(scan(pairs)):
            if all(map(str.strip, pair)):
                yield Entry(row, *pair[:: -1 if backward else 1])

    def write(folder: Path) -> None:
        if len(pairs) >= MANY_PAIRS:
            logger.info(
                "Indexing %s pairs of %s, %s. The index is cached.", f"{len(pairs):,}", name, direction
            )
        try:
            Index(direction, folder).update(entries())
        except ValueError as error:  # how tantivy reports a failed write
            raise OSError(f"the index of {name} could not be written ({error})") from error

    # The keys of exact matches depend on what counts as a span, and on where sentences end.
    code = [file_hash(Path(module.__file__ or "")) for module in (prose, spans, segments)]
    key = "memory", VERSION, version("tantivy"), code, pairs._fingerprint, direction, backward
    return Index(direction, write_folder_once(key, write))


def _trimmed(pieces: Pieces) -> tuple[Pieces, Pieces, Pieces]:
    """The white space before a text, the text, and the white space after it."""
    items = as_items(pieces)
    filled = [place for place, item in enumerate(items) if as_text([item]).strip()]
    start, end = (filled[0], filled[-1] + 1) if filled else (0, 0)
    return merged(items[:start]), merged(items[start:end]), merged(items[end:])


def _keys(pieces: Pieces) -> list[int]:
    """Hashes of a text, and of its pattern."""
    return [
        xxhash.xxh3_64_intdigest(key.encode()) >> 1 for key in (normalised(as_text(pieces)), pattern(pieces))
    ]
