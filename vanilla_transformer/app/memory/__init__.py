"""The translation memory: approved translations that are reused, or that guide the search."""
