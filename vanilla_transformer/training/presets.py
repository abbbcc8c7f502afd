"""The presets, and a user's settings laid over one."""

import difflib
from dataclasses import replace
from typing import Any

from ..errors import UserError
from .settings import LENGTHS, TYPES, Settings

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
    steps=None,
    batch_tokens=2048,
    length_groups=2,
    optimizer="muon",
    learning_rate=0.005,
    bias_rate=4.0,
    spelling_rate=0.5,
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
        logit_factor=1.0,
        steps=300,
        batch_tokens=512,
        length_groups=1,
        bias_rate=1.0,
        spelling_rate=0.0,
        weight_decay=0.1,
        dropout=0.1,
        shortlist=0.0,
        length_penalty=1.0,
    ),
    "small": SMALL,
    # The paper wrote a checkpoint every ten minutes: each 1,500 updates of base, and each 600 of big.
    "base": Settings(),
    "big": Settings(
        d_model=1024, d_ff=4096, num_heads=16, dropout=0.3, steps=300_000, average=20, average_spacing=0.002
    ),
}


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
    settings.check_shape()
    return settings
