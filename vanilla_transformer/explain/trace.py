"""What `explain` returns."""

import html
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from torch import Tensor

from ..configuration_vanilla_transformer import VanillaTransformerConfig
from ..errors import UserError
from ..tokenization_vanilla_transformer import VanillaTransformerTokenizer
from .page import render


@dataclass(frozen=True)
class Candidate:
    """A continuation that the search weighed at one step."""

    ids: list[int]
    text: str
    log_probability: float
    score: float  # the log-probability, divided by the length penalty
    kept: bool


@dataclass(frozen=True, eq=False)
class Trace(Mapping[str, Tensor]):
    """Tensors by name, on the CPU and with no batch dimension. docs/explain.md lists the names."""

    text: str
    translation: str
    tensors: dict[str, Tensor] = field(repr=False)
    search: list[list[Candidate]] = field(repr=False)  # for each step, likeliest first
    length_penalty: float = field(repr=False)  # the search's α
    config: VanillaTransformerConfig = field(repr=False)
    tokenizer: VanillaTransformerTokenizer = field(repr=False)

    def __getitem__(self, name: str) -> Tensor:
        return self.tensors[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self.tensors)

    def __len__(self) -> int:
        return len(self.tensors)

    def to_html(self) -> str:
        """A whole page, which needs no other file and no network."""
        return render(self)

    def save(self, path: str | Path) -> None:
        """Write the page, making its folder if need be."""
        path, page = Path(path), self.to_html()
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(page, encoding="utf-8")
        except OSError as error:
            raise UserError(f"The page cannot be written to {path}: {error.strerror}.") from error

    def _repr_html_(self) -> str:
        """For notebooks. The frame keeps the page's styles and script to itself."""
        attributes = 'title="explain" sandbox="allow-scripts" style="width:100%;height:800px;border:0"'
        return f'<iframe {attributes} srcdoc="{html.escape(self.to_html())}"></iframe>'
