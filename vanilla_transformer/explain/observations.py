"""The recorded values of one sentence: the data of a `Trace`, from which its page is made."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from torch import Tensor

from ..configuration_vanilla_transformer import VanillaTransformerConfig
from ..tokenization_vanilla_transformer import VanillaTransformerTokenizer


@dataclass(frozen=True)
class Candidate:
    """A continuation that the search weighed at one step."""

    ids: list[int]
    text: str
    log_probability: float
    score: float  # the log-probability, divided by the length penalty
    kept: bool


@dataclass(frozen=True, eq=False)
class Observations(Mapping[str, Tensor]):
    """Tensors by name, on the CPU and with no batch dimension. docs/explain.md lists the names."""

    text: str
    translation: str  # what the bare model writes
    usual_translation: str = field(repr=False)  # what `translate` gives, with its handling of real text
    tensors: dict[str, Tensor] = field(repr=False)
    search: list[list[Candidate]] = field(repr=False)  # for each step, likeliest first
    beams: int = field(repr=False)
    length_penalty: float = field(repr=False)  # the search's α
    config: VanillaTransformerConfig = field(repr=False)
    tokenizer: VanillaTransformerTokenizer = field(repr=False)
    changes: list[str] = field(default_factory=list, repr=False)  # what makes the model other than stock

    def __getitem__(self, name: str) -> Tensor:
        return self.tensors[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self.tensors)

    def __len__(self) -> int:
        return len(self.tensors)
