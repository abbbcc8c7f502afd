"""Finding the bad pairs of a corpus, with models that are learnt from the corpus itself."""
