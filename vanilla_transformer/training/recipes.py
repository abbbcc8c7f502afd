"""Every setting that decides what a run learns, and the presets."""

import json
import math
import tomllib
from dataclasses import asdict, dataclass, field, fields, replace
from pathlib import Path
from typing import Any, Self, get_args

from ..configuration_vanilla_transformer import VanillaTransformerConfig
from ..errors import UserError
from ..tokenization_vanilla_transformer import KINDS


def setting(default: Any, about: str, allowed: tuple[Any, ...] = (1, math.inf)) -> Any:
    """`allowed` is the choices, or the least and greatest number."""
    return field(default=default, metadata={"about": about, "allowed": allowed})


DECAY_SHARE = 0.7  # the linear schedule holds its peak, then falls to zero over this much of the run
RATE, NOT_NEGATIVE, POSITIVE = (0, 0.999), (0, math.inf), (1e-30, math.inf)


@dataclass(frozen=True)
class Recipe:
    """The defaults are the paper's base model. `fitted` works out the settings that are None."""

    d_model: int = setting(512, "width of the model")
    d_ff: int = setting(2048, "inner width of the feed-forward networks")
    num_heads: int = setting(8, "attention heads")
    d_k: int | None = setting(None, "width of a head's queries and keys")
    d_v: int | None = setting(None, "width of a head's values")
    encoder_layers: int = setting(6, "depth of the encoder")
    decoder_layers: int = setting(6, "depth of the decoder")
    position_encoding: str = setting("sinusoidal", "how positions are encoded", ("sinusoidal", "learned"))
    initializer_factor: float = setting(1.0, "gain of the Xavier initialisation", POSITIVE)
    tokenizer: str = setting("bpe", "kind of vocabulary", KINDS)
    vocab_size: int | None = setting(37_000, "most tokens in the vocabulary")
    embedding_factor: float = setting(1.0, "initial scale of a new model's embeddings", POSITIVE)

    steps: int | None = setting(100_000, "train for this many updates")
    epochs: float | None = setting(None, "train for this many passes over the corpus", POSITIVE)
    minutes: float | None = setting(None, "train for this long, with the schedule fitted to it", POSITIVE)
    batch_tokens: int = setting(25_000, "source tokens, and target tokens, in one update over all processes")
    length_groups: int = setting(1, "groups of like length that share an update", (1, 64))
    max_length: int = setting(256, "skip pairs with more tokens than this on a side", (2, 4096))
    seed: int = setting(0, "seed of the weights, the order of the data and the dropout", (0, 2**32 - 1))

    optimizer: str = setting("adam", "Adam throughout, or Muon on the layers' matrices", ("adam", "muon"))
    learning_rate: float | None = setting(None, "peak learning rate", POSITIVE)
    schedule: str = setting("inverse-sqrt", "how the rate falls after warm-up", ("inverse-sqrt", "linear"))
    warmup: int | None = setting(4000, "updates over which the rate rises to its peak")
    adam_beta1: float = setting(0.9, "Adam's β₁", RATE)
    adam_beta2: float = setting(0.98, "Adam's β₂", (0, 0.99999))
    adam_epsilon: float = setting(1e-9, "Adam's ε", POSITIVE)
    weight_decay: float | None = setting(0.0, "decoupled weight decay of the matrices", NOT_NEGATIVE)
    clip_norm: float = setting(0.0, "largest norm of the gradient; 0 for no clipping", NOT_NEGATIVE)

    dropout: float | None = setting(0.1, "dropout rate", RATE)
    label_smoothing: float = setting(0.1, "label smoothing", RATE)
    consistency: float | None = setting(0.0, "weight of agreement between two dropout passes", NOT_NEGATIVE)
    shortlist: float | None = setting(0.0, "sample this share of the softmax's tokens; 0 is off", (0, 1))
    average: int = setting(5, "the saved model is the mean of this many last snapshots")
    average_spacing: float = setting(0.015, "share of the run between those snapshots", (1e-9, 1))

    beams: int = setting(4, "the model's default number of beams", (1, 1000))
    length_penalty: float = setting(0.6, "the model's default length penalty", (0, 10))

    def __post_init__(self) -> None:
        for spec in fields(self):
            value, allowed, kind = getattr(self, spec.name), spec.metadata["allowed"], TYPES[spec.name]
            if value is None and get_args(spec.type):
                continue
            if kind is str:
                if value not in allowed:
                    raise UserError(f"{spec.name} must be one of {', '.join(allowed)}, not {value!r}.")
            elif type(value) not in (int, kind) or not math.isfinite(value):
                wanted = "a whole number" if kind is int else "a number"
                raise UserError(f"{spec.name} must be {wanted}, not {value!r}.")
            elif not allowed[0] <= value <= allowed[1]:
                limits = (
                    f"at least {allowed[0]}" if allowed[1] == math.inf else "from {} to {}".format(*allowed)
                )
                raise UserError(
                    f"{spec.name} must be {'positive' if allowed == POSITIVE else limits}, not {value}."
                )
        try:
            self.config()
        except ValueError as error:
            raise UserError(str(error)) from None

    def config(self, **others: Any) -> VanillaTransformerConfig:
        shape = {name: getattr(self, name) for name in SHAPE}
        return VanillaTransformerConfig(**shape, max_position_embeddings=max(1024, self.max_length), **others)

    def planned_steps(self, pairs: int, updates_per_epoch: int) -> int:
        """The length of a run that has no `minutes`. Larger corpora need fewer passes."""
        epochs = self.epochs or min(20.0, max(5.0, 20 * (50_000 / pairs) ** 0.5))
        return self.steps or math.ceil(epochs * updates_per_epoch)

    def fitted(self, steps: int, updates_per_epoch: int) -> Self:
        """Fill in what follows from a run of `steps`: the more often pairs recur, the more regularisation."""
        epochs = steps / updates_per_epoch
        warmup = self.warmup or max(1, min(200, steps // 10))
        brief = epochs < 25
        consistency = (0.0 if brief else 2.0) if self.consistency is None else self.consistency
        # Dropout rises by 0.1 each time the epochs double. Consistency does part of its work.
        dropout = max(0.1, 0.1 * math.log2(epochs / 16)) if consistency else 0.1 * math.log2(epochs / 5)
        chosen: dict[str, Any] = {
            "warmup": warmup,
            "learning_rate": (self.d_model * warmup) ** -0.5,  # the peak of the paper's equation 3
            "weight_decay": round(min(0.2, max(0.1, 450 / steps)), 2),  # with fewer updates, more in each
            "consistency": consistency,
            # It saves time, which pays only when the time saved becomes updates that the model still needs.
            "shortlist": 0.25 if self.minutes and brief and not consistency else 0.0,
            "dropout": round(min(0.3, max(0.05, dropout)), 2),
        }
        unset = {name: value for name, value in chosen.items() if getattr(self, name) is None}
        return replace(self, **unset, steps=None if self.minutes else steps, epochs=None)

    def rate(self, step: int, progress: float) -> float:
        """The learning rate of update number `step`, counted from 1, with `progress` of the run behind it."""
        assert self.learning_rate and self.warmup
        if self.schedule == "inverse-sqrt":
            return self.learning_rate * min(step / self.warmup, (self.warmup / step) ** 0.5)
        return self.learning_rate * min(step / self.warmup, 1.0, (1 - progress) / DECAY_SHARE)


TYPES: dict[str, Any] = {spec.name: (get_args(spec.type) or [spec.type])[0] for spec in fields(Recipe)}
SHAPE = tuple(TYPES)[: tuple(TYPES).index("tokenizer")]
LENGTHS = ("steps", "epochs", "minutes")

SMALL = Recipe(
    d_model=128,
    d_ff=256,
    num_heads=4,
    encoder_layers=4,
    decoder_layers=2,
    initializer_factor=0.5,
    vocab_size=None,
    embedding_factor=0.4,
    steps=None,
    batch_tokens=2048,
    length_groups=2,
    optimizer="muon",
    learning_rate=0.005,
    schedule="linear",
    warmup=None,
    weight_decay=None,
    clip_norm=1.0,
    dropout=None,
    consistency=None,
    shortlist=None,
    average=1,
    length_penalty=1.5,
)
PRESETS = {
    "tiny": replace(
        SMALL,
        d_model=64,
        d_ff=128,
        encoder_layers=2,
        embedding_factor=1.0,
        steps=300,
        batch_tokens=512,
        length_groups=1,
        weight_decay=0.1,
        dropout=0.1,
        shortlist=0.0,
        length_penalty=1.0,
    ),
    "small": SMALL,
    # The paper wrote a checkpoint every ten minutes: each 1,500 updates of base, and each 600 of big.
    "base": Recipe(),
    "big": Recipe(
        d_model=1024, d_ff=4096, num_heads=16, dropout=0.3, steps=300_000, average=20, average_spacing=0.002
    ),
}


def make_recipe(preset: str, settings: dict[str, Any]) -> Recipe:
    """A preset with some settings changed. Giving a length replaces the preset's."""
    if unknown := sorted(settings.keys() - TYPES.keys()):
        raise UserError(f"{unknown[0]} is not a setting. The settings are: {', '.join(TYPES)}.")
    lengths = [name for name in LENGTHS if settings.get(name) is not None]
    if len(lengths) > 1:
        raise UserError(f"Give the run's length once, not as both {' and '.join(lengths)}.")
    cleared: dict[str, Any] = dict.fromkeys(LENGTHS if lengths else ())
    return replace(PRESETS[preset], **(cleared | settings))


def recorded_settings(record: dict[str, Any]) -> dict[str, Any]:
    """A run's settings. Any newer than its record get `Recipe`'s defaults, which are what it did."""
    return asdict(Recipe()) | record["settings"]


def read_settings(path: Path, fine_tuning: bool = False) -> dict[str, Any]:
    """Settings from a TOML or JSON file. A finished run's `run.json` gives those that repeat it."""
    try:
        text = path.read_text(encoding="utf-8-sig")
        settings = json.loads(text) if path.suffix.lower() == ".json" else tomllib.loads(text)
    except (OSError, ValueError) as error:
        raise UserError(f"Cannot read settings from {path}: {error}") from None
    if not isinstance(settings, dict):
        raise UserError(f"{path} must hold names and values.")
    if "requested" in settings:
        if "steps" not in settings:
            raise UserError(f"The run of {path} has not finished, so it cannot be repeated yet.")
        if settings["from"] and not fine_tuning:
            raise UserError(
                f"The run of {path} fine-tuned a model. To repeat it, add --from {settings['from']}."
            )
        return recorded_settings(settings) | {"steps": settings["steps"], "minutes": None}
    return {name.replace("-", "_"): value for name, value in settings.items()}
