"""What the `evaluate` command does: scores, comparisons with a baseline, and the report of failures."""

from .scoring import evaluate_files, evaluate_models

__all__ = ["evaluate_files", "evaluate_models"]
