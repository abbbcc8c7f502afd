"""Corpora in, token batches out."""
