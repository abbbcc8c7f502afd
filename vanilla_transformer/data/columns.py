"""Which of a file's columns hold the source and the target."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from vanilla_transformer.data.languages import matching
from vanilla_transformer.errors import UserError


@dataclass(frozen=True)
class Columns:
    """What the user asked for: two languages, and perhaps their columns' names."""

    source: str
    target: str
    source_column: str | None = None
    target_column: str | None = None

    def find(self, labels: Sequence[str], where: object) -> tuple[int | None, int | None]:
        """The positions of the two sides among the labels, with None for one that is absent."""
        sources = _candidates(labels, self.source_column, self.source, ("source", "src"))
        targets = _candidates(labels, self.target_column, self.target, ("target", "tgt", "trg"))
        if sources and targets and (len(sources) > 1 or len(targets) > 1 or sources == targets):
            raise self.error(labels, where)
        return next(iter(sources), None), next(iter(targets), None)

    def numbers(self) -> tuple[int, int] | None:
        """The positions of the two sides, if the flags give them as numbers counted from 1."""
        source, target = self.source_column or "", self.target_column or ""
        if source.isdecimal() and target.isdecimal() and 0 != int(source) != int(target) != 0:
            return int(source) - 1, int(target) - 1
        return None

    def error(self, labels: Iterable[str], where: object) -> UserError:
        return UserError(
            f"{where}: cannot tell which columns hold {self.source_column or self.source} and "
            f"{self.target_column or self.target}. Found: {', '.join(repr(x[:40]) for x in labels)}. "
            "Check --source and --target, or choose with --source-column and --target-column "
            "(by name, or in CSV and TSV both by number, from 1)."
        )


def _candidates(labels: Sequence[str], column: str | None, language: str, roles: Sequence[str]) -> list[int]:
    plain = [label.strip().lower() for label in labels]
    if column:
        exact = [i for i, label in enumerate(labels) if label == column]
        return exact or [i for i, label in enumerate(plain) if label == column.strip().lower()]
    return matching(labels, language) or [i for i, label in enumerate(plain) if label in roles]
