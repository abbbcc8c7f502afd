"""What the `evaluate` command does: scores, comparisons with a baseline, and the report of failures."""

from .scoring import (
    evaluate_files,
    evaluate_models,
    languages_to_score,
    load_test_set,
    log_notes,
    translate_whole,
)

__all__ = [
    "evaluate_files",
    "evaluate_models",
    "languages_to_score",
    "load_test_set",
    "log_notes",
    "translate_whole",
]
