"""Every setting that decides what a run learns, and the values that each may take."""

import math
import re
from dataclasses import dataclass, field, fields
from typing import Any, get_args

from ..errors import UserError

# The least and the greatest value. The greatest is there only to catch a typing mistake early.
COUNT, WIDTH, DEPTH = (1, 999_999_999), (1, 65_536), (1, 1000)
RATE, NOT_NEGATIVE, POSITIVE = (0, 0.999), (0, 1_000_000), (1e-30, 1_000_000)
LONGEST = 4096  # tokens on one side of a pair

LENGTHS = ("steps", "epochs", "minutes")
# The settings that go into a new model's config, and that a trained model fixes
SHAPE = (
    "d_model",
    "d_ff",
    "num_heads",
    "d_k",
    "d_v",
    "encoder_layers",
    "decoder_layers",
    "position_encoding",
    "initializer_factor",
)


def setting(default: Any, about: str, allowed: tuple[Any, ...] = COUNT) -> Any:
    """A field of `Settings`. `about` is its flag's help, and `allowed` its choices or its range."""
    return field(default=default, metadata={"about": about, "allowed": allowed})


@dataclass(frozen=True, kw_only=True)
class Settings:
    """The defaults are the paper's base model. `presets.resolve` fills in the settings that are None."""

    d_model: int = setting(512, "width of the model", WIDTH)
    d_ff: int = setting(2048, "inner width of the feed-forward networks", WIDTH)
    num_heads: int = setting(8, "attention heads", WIDTH)
    d_k: int | None = setting(None, "width of a head's queries and keys", WIDTH)
    d_v: int | None = setting(None, "width of a head's values", WIDTH)
    encoder_layers: int = setting(6, "depth of the encoder", DEPTH)
    decoder_layers: int = setting(6, "depth of the decoder", DEPTH)
    position_encoding: str = setting("sinusoidal", "how positions are encoded", ("sinusoidal", "learned"))
    initializer_factor: float = setting(1.0, "gain of the Xavier initialisation", POSITIVE)
    tokenizer: str = setting("bpe", "kind of vocabulary", ("bpe", "byte-bpe", "word"))
    vocab_size: int | None = setting(
        37_000, "most tokens in the vocabulary, besides any tags", (1, 1_000_000)
    )
    embedding_factor: float = setting(1.0, "initial scale of a new model's embeddings", POSITIVE)
    logit_factor: float = setting(1.0, "initial gain of a new decoder's last layer norm", POSITIVE)
    initializer: str = setting(
        "random",
        "structured starts attention on neighbouring tokens and on copying",
        ("random", "structured"),
    )

    steps: int | None = setting(100_000, "train for this many updates")
    epochs: float | None = setting(None, "train for this many passes over the corpus", POSITIVE)
    minutes: float | None = setting(None, "train for this long, with the schedule fitted to it", POSITIVE)
    patience: int = setting(0, "end after this many of the 20 validations bring no gain; 0 is off", (0, 20))
    batch_tokens: int = setting(25_000, "source tokens, and target tokens, in one update over all processes")
    length_groups: int = setting(1, "groups of like length that share an update", (1, 64))
    max_length: int = setting(256, "skip pairs with more tokens than this on a side", (2, LONGEST))
    augment: float = setting(
        0.0, "share of the pairs to vary in case, length, names, numbers and placeholders; 0 is off", (0, 1)
    )
    seed: int = setting(0, "seed of the weights, the order of the data and the dropout", (0, 2**32 - 1))

    optimizer: str = setting("adam", "Adam throughout, or Muon on the layers' matrices", ("adam", "muon"))
    learning_rate: float | None = setting(None, "peak learning rate", POSITIVE)
    bias_rate: float = setting(1.0, "multiple of the learning rate for biases and layer norms", POSITIVE)
    spelling_rate: float = setting(
        0.0, "multiple of the learning rate for character n-grams that tokens share; 0 is off", NOT_NEGATIVE
    )
    schedule: str = setting("inverse-sqrt", "how the rate falls after warm-up", ("inverse-sqrt", "linear"))
    warmup: int | None = setting(4000, "updates over which the rate rises to its peak")
    adam_beta1: float = setting(0.9, "Adam's β₁", RATE)
    adam_beta2: float = setting(0.98, "Adam's β₂", (0, 0.99999))
    adam_epsilon: float = setting(1e-9, "Adam's ε", POSITIVE)
    weight_decay: float | None = setting(0.0, "decoupled weight decay of the matrices", NOT_NEGATIVE)
    bias_decay: float = setting(0.0, "multiple of the weight decay for biases; 0 is off", NOT_NEGATIVE)
    clip_norm: float = setting(0.0, "largest norm of the gradient; 0 for no clipping", NOT_NEGATIVE)

    dropout: float | None = setting(0.1, "dropout rate", RATE)
    label_smoothing: float = setting(0.1, "label smoothing", RATE)
    consistency: float | None = setting(0.0, "weight of agreement between two dropout passes", NOT_NEGATIVE)
    shortlist: float | None = setting(0.0, "sample this share of the softmax's tokens; 0 is off", (0, 1))
    anchor: float = setting(0.0, "weight of agreement with the parent in fine-tuning; 0 is off", NOT_NEGATIVE)
    replay: float = setting(0.0, "pairs of a parent's other directions to add, for each real pair", (0, 10))
    average: int = setting(5, "the saved model is the mean of this many last snapshots", (1, 10_000))
    average_spacing: float = setting(0.015, "share of the run between those snapshots", (1e-9, 1))

    beams: int = setting(4, "the model's default number of beams", (1, 1000))
    length_penalty: float = setting(0.6, "the model's default length penalty", (0, 10))

    def __post_init__(self) -> None:
        for spec in fields(Settings):
            value = getattr(self, spec.name)
            if (spec.name, value) == ("tokenizer", "sentencepiece"):  # an OPUS-MT parent's; it has no flag
                continue
            if value is not None or type(None) not in get_args(spec.type):
                check_value(spec.name, value, TYPES[spec.name], spec.metadata["allowed"])

    def check_shape(self) -> None:
        from ..configuration_vanilla_transformer import VanillaTransformerConfig  # too slow for `--help`

        try:
            VanillaTransformerConfig(**self.shape())
        except ValueError as error:
            raise UserError(re.sub(rf"\b({'|'.join(SHAPE)})\b", r"`\1`", str(error))) from None

    def check_fits(self, memory_bytes: int) -> None:
        """Refuse a shape whose layers alone could not be trained in this much memory."""
        head = self.d_model // self.num_heads
        attention = 2 * self.d_model * self.num_heads * ((self.d_k or head) + (self.d_v or head))
        feed_forward = 2 * self.d_model * self.d_ff
        parameters = self.encoder_layers * (attention + feed_forward)
        parameters += self.decoder_layers * (2 * attention + feed_forward)
        needed = 12 * parameters  # four bytes each for the weight, its gradient and at least one moment
        if needed > memory_bytes:
            raise UserError(
                f"Training {parameters:,} parameters needs over {needed / 1e9:,.0f} GB, but there are "
                f"{memory_bytes / 1e9:,.0f}. Lower `d_model`, `d_ff`, `encoder_layers` or "
                "`decoder_layers`."
            )

    def shape(self) -> dict[str, Any]:
        """The config fields of a new model, except its vocabulary, languages, dropout and smoothing."""
        return {name: getattr(self, name) for name in SHAPE} | {
            "max_position_embeddings": max(1024, self.max_length)
        }


@dataclass(frozen=True, kw_only=True)
class ResolvedSettings(Settings):
    """With every open setting filled in, and a length in `steps` or `minutes`. A run trains with these."""

    learning_rate: float
    warmup: int
    weight_decay: float
    dropout: float
    consistency: float
    shortlist: float


TYPES: dict[str, Any] = {spec.name: (get_args(spec.type) or [spec.type])[0] for spec in fields(Settings)}


def check_value(name: str, value: Any, kind: type, allowed: tuple[Any, ...]) -> None:
    if kind is str:
        if value not in allowed:
            raise UserError(f"`{name}` must be one of {', '.join(allowed)}, not {value!r}.")
        return
    if type(value) not in (int, kind) or (isinstance(value, float) and not math.isfinite(value)):
        raise UserError(f"`{name}` must be {'a whole number' if kind is int else 'a number'}, not {value!r}.")
    least, greatest = allowed
    if not least <= value <= greatest:
        limits = "positive and at most" if allowed == POSITIVE else f"from {least} to"
        raise UserError(f"`{name}` must be {limits} {greatest:,}, not {value}.")
