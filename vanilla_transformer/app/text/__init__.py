"""Text without a model: its sentences, and the spans in it that are not language."""
