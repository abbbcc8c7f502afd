"""Which of a file's columns hold the source and the target."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from ..errors import UserError
from .languages import matching


@dataclass(frozen=True)
class Columns:
    """What the user asked for: two languages, and perhaps their columns' names."""

    source: str
    target: str
    source_column: str | None = None
    target_column: str | None = None

    def find(self, labels: Sequence[str], where: object) -> tuple[int | None, int | None]:
        """The positions of the two sides among the labels, with None for one that is absent."""
        sources = _named(labels, self.source_column) if self.source_column else matching(labels, self.source)
        targets = _named(labels, self.target_column) if self.target_column else matching(labels, self.target)
        if not (sources or targets or self.source_column or self.target_column):
            sources, targets = _named(labels, "source", "src"), _named(labels, "target", "tgt", "trg")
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


def _named(labels: Sequence[str], *names: str) -> list[int]:
    exact = [i for i, label in enumerate(labels) if label in names]
    return exact or [i for i, label in enumerate(labels) if label.strip().lower() in map(str.lower, names)]
