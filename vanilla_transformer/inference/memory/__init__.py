"""The part of a translation memory that the search needs. The memory itself is in `app/memory/`."""
