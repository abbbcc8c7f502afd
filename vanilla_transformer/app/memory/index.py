"""The entries of a memory in one direction, in a tantivy index on disk or in RAM."""

from bisect import bisect_right
from collections.abc import Iterable
from itertools import accumulate
from pathlib import Path
from typing import NamedTuple

import tantivy
import xxhash
from tantivy import Occur, Query

from ...data.directions import Direction
from ..text.spans import Pieces, as_text, protect
from .exact import normalised, pattern, sentence_pairs
from .similarity import terms_of, words_of

VERSION = 4  # raise it when the same pairs would be indexed otherwise
MAX_TERMS = 128  # a query uses only its first terms
MAX_POSTINGS = 300_000  # a query drops its commonest terms, until the rest occur this often in all
MAX_EXACT = 32  # entries with one key that are tried
WRITER_BYTES = 100_000_000


class Entry(NamedTuple):
    row: int  # the number of the pair that it comes from. A higher one is newer.
    source: str
    target: str


class Index:
    """Queries are built from terms and never parsed, so no text can act as query syntax."""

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


def _keys(pieces: Pieces) -> list[int]:
    """Hashes of a text, and of its pattern."""
    return [
        xxhash.xxh3_64_intdigest(key.encode()) >> 1 for key in (normalised(as_text(pieces)), pattern(pieces))
    ]
