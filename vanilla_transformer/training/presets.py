"""The presets, a user's settings laid over one, and the rules for the settings that a preset leaves open."""

import difflib
import math
from dataclasses import asdict, replace
from typing import Any

from ..errors import UserError
from .settings import LENGTHS, TYPES, ResolvedSettings, Settings

MANY_EPOCHS = 25  # from here on, regularisation pays more than speed
FEW_EPOCHS = 5  # up to here, dropout only slows a run
SMALL_CORPUS = 500_000  # tokens a side: about Multi30k, on which the rule for dropout was fitted
SHORTLIST = 0.15  # share of the vocabulary, in a run that is short of time
LIGHT_DROPOUT = 0.05
LONG_RUN = 2_500  # updates. The presets' learning rate was chosen in shorter runs.
MEDIUM_PAIRS, MEDIUM_CPU_MINUTES = 150_000, 600  # the least corpus for `medium`, and its least time on a CPU

SMALL = Settings(
    d_model=128,
    d_ff=256,
    num_heads=4,
    encoder_layers=4,
    decoder_layers=2,
    initializer_factor=0.5,
    vocab_size=None,
    embedding_factor=0.4,
    logit_factor=2.0,
    initializer="structured",
    steps=None,
    batch_tokens=2048,
    length_groups=2,
    augment=0.2,
    optimizer="muon",
    learning_rate=0.005,
    spelling_rate=0.5,
    schedule="linear",
    warmup=None,
    weight_decay=None,
    bias_decay=1.0,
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
        logit_factor=1.0,
        initializer="random",
        steps=300,
        batch_tokens=512,
        length_groups=1,
        spelling_rate=0.0,
        weight_decay=0.1,
        bias_decay=0.0,
        dropout=0.1,
        shortlist=0.0,
        length_penalty=1.0,
    ),
    "small": SMALL,
    "medium": replace(SMALL, d_model=256, d_ff=1024),
    # The paper wrote a checkpoint every ten minutes: each 1,500 updates of base, and each 600 of big.
    "base": Settings(),
    "big": Settings(
        d_model=1024, d_ff=4096, num_heads=16, dropout=0.3, steps=300_000, average=20, average_spacing=0.002
    ),
}


def default_preset(pairs: int, minutes: float | None, on_gpu: bool) -> str:
    """`medium` learns more from each update of a large corpus, but a CPU takes four times as long for one."""
    has_time = on_gpu or (minutes or 0) >= MEDIUM_CPU_MINUTES
    return "medium" if pairs >= MEDIUM_PAIRS and has_time else "small"


def choose_settings(preset: str, requested: dict[str, Any]) -> Settings:
    """A preset with some settings changed. Giving a length replaces the preset's."""
    if preset not in PRESETS:
        raise UserError(f"`preset` must be one of {', '.join(PRESETS)}, not {preset!r}.")
    for name in sorted(requested.keys() - TYPES.keys()):
        close = difflib.get_close_matches(name, [*TYPES, "from_model"], 1, cutoff=0.55)
        hint = f"Did you mean {close[0]}?" if close else f"The settings are: {', '.join(TYPES)}."
        raise UserError(f"{name} is not a setting. {hint}")
    lengths = [f"`{name}`" for name in LENGTHS if requested.get(name) is not None]
    if len(lengths) > 1:
        raise UserError(f"Give the run's length once, not as both {' and '.join(lengths)}.")
    cleared: dict[str, Any] = dict.fromkeys(LENGTHS if lengths else ())
    settings = replace(PRESETS[preset], **(cleared | requested))
    if settings.tokenizer == "word" and "augment" not in requested:  # it cannot spell a word that is new
        settings = replace(settings, augment=0.0)
    settings.check_shape()
    return settings


def resolve(settings: Settings, steps: int, updates_per_epoch: int) -> ResolvedSettings:
    """Fill in the open settings for a run of `steps` updates. The more epochs, the more regularisation."""
    epochs = steps / updates_per_epoch
    warmup = settings.warmup or max(1, min(200, steps // 10))
    consistency = settings.consistency
    if consistency is None:
        consistency = 2.0 if epochs >= MANY_EPOCHS else 0.0
    # From the paper's 0.3 for a model that is large for its corpus, down to its usual 0.1
    most_dropout = max(0.1, 0.3 * min(1, SMALL_CORPUS / (updates_per_epoch * settings.batch_tokens)))
    # A shortlist makes updates cheaper, which helps only a timed run that is still short of updates.
    pressed_for_time = settings.minutes and epochs < MANY_EPOCHS and not consistency
    defaults = {
        "warmup": warmup,
        "learning_rate": (settings.d_model * warmup) ** -0.5,  # the peak of the paper's equation 3
        # A short run needs more weight decay in each update.
        "weight_decay": round(min(0.2, max(0.1, 450 / steps)), 2),
        "consistency": consistency,
        "shortlist": SHORTLIST if pressed_for_time else 0.0,
        "dropout": round(min(most_dropout, _dropout(epochs, consistency)), 2),
    }
    values: dict[str, Any] = {
        name: defaults.get(name) if value is None else value for name, value in asdict(settings).items()
    }
    values.update(steps=None if settings.minutes else steps, epochs=None)
    return ResolvedSettings(**values)


def _dropout(epochs: float, consistency: float) -> float:
    """Dropout rises by 0.1 each time the epochs double. With a consistency loss, less is needed."""
    if consistency:
        return max(0.1, 0.1 * math.log2(epochs / 16))
    return max(LIGHT_DROPOUT, 0.1 * math.log2(epochs / FEW_EPOCHS)) if epochs > FEW_EPOCHS else 0.0


def fitted_rate(rate: float, steps: int, d_model: int, d_ff: int) -> float:
    """A preset's rate, lowered for a long run and for a wider model than `small`."""
    for_size = (SMALL.d_model * SMALL.d_ff / (d_model * d_ff)) ** 0.5  # or its feed-forward units die
    for_length = (LONG_RUN / max(LONG_RUN, steps)) ** (1 / 3)  # Bjorck et al. 2024
    return float(f"{rate * min(1, for_size) * for_length:.2g}")


def planned_steps(settings: Settings, pairs: int, updates_per_epoch: int) -> int:
    """The length of a run that has no `minutes`. Larger corpora need fewer passes."""
    epochs = settings.epochs or min(20.0, max(5.0, 20 * (50_000 / pairs) ** 0.5))
    return settings.steps or math.ceil(epochs * updates_per_epoch)


def trial_settings(settings: Settings) -> ResolvedSettings:
    """Settings to time an update with. A method that changes its cost is off, unless it is already chosen."""
    costly: dict[str, Any] = {
        name: getattr(settings, name) or 0.0 for name in ("consistency", "shortlist", "dropout")
    }
    return resolve(replace(settings, **costly), 1, 1)
