"""Working out the settings that a preset leaves open, from the corpus and the run's length."""

import math
from collections.abc import Callable
from dataclasses import asdict, replace
from typing import Any

from .settings import Settings, SettledSettings

MANY_EPOCHS = 25  # from here on, regularisation pays more than speed
FEW_EPOCHS = 5  # up to here, dropout only slows a run
SMALL_CORPUS = 500_000  # tokens a side: about Multi30k, on which the rule for dropout was fitted
SHORTLIST = 0.15
LIGHT_DROPOUT = 0.05


def settle(settings: Settings, steps: int, updates_per_epoch: int) -> SettledSettings:
    """For a run of `steps` updates: the more often pairs recur, the more regularisation."""
    epochs = steps / updates_per_epoch
    warmup = settings.warmup or max(1, min(200, steps // 10))
    consistency = settings.consistency
    if consistency is None:
        consistency = 2.0 if epochs >= MANY_EPOCHS else 0.0
    # From the paper's 0.3 for a model that is large for its corpus, down to its usual 0.1
    most_dropout = max(0.1, 0.3 * min(1, SMALL_CORPUS / (updates_per_epoch * settings.batch_tokens)))
    # A shortlist saves time, which pays only when it becomes updates that the model still needs.
    pressed_for_time = settings.minutes and epochs < MANY_EPOCHS and not consistency
    defaults = {
        "warmup": warmup,
        "learning_rate": (settings.d_model * warmup) ** -0.5,  # the peak of the paper's equation 3
        "weight_decay": round(min(0.2, max(0.1, 450 / steps)), 2),  # with fewer updates, more in each
        "consistency": consistency,
        "shortlist": SHORTLIST if pressed_for_time else 0.0,
        "dropout": round(min(most_dropout, _dropout(epochs, consistency)), 2),
    }
    values: dict[str, Any] = {
        name: defaults.get(name) if value is None else value for name, value in asdict(settings).items()
    }
    values.update(steps=None if settings.minutes else steps, epochs=None)
    return SettledSettings(**values)


def _dropout(epochs: float, consistency: float) -> float:
    """It rises by 0.1 each time the epochs double. Consistency does part of its work."""
    if consistency:
        return max(0.1, 0.1 * math.log2(epochs / 16))
    return max(LIGHT_DROPOUT, 0.1 * math.log2(epochs / FEW_EPOCHS)) if epochs > FEW_EPOCHS else 0.0


def planned_steps(settings: Settings, pairs: int, updates_per_epoch: int) -> int:
    """The length of a run that has no `minutes`. Larger corpora need fewer passes."""
    epochs = settings.epochs or min(20.0, max(5.0, 20 * (50_000 / pairs) ** 0.5))
    return settings.steps or math.ceil(epochs * updates_per_epoch)


def settle_for_minutes(
    settings: Settings, updates_per_epoch: int, updates_that_fit: Callable[[SettledSettings], int]
) -> SettledSettings:
    """The methods that change an update's cost are chosen first, by timing trials."""

    def estimate(chosen: Settings) -> int:
        costly: dict[str, Any] = {
            name: getattr(chosen, name) or 0.0 for name in ("consistency", "shortlist", "dropout")
        }
        return updates_that_fit(settle(replace(chosen, **costly), 1, updates_per_epoch))

    steps = estimate(settings)
    if settings.consistency is None:
        with_two_passes = settle(settings, math.ceil(steps / 2), updates_per_epoch)
        if with_two_passes.consistency:
            return with_two_passes
        settings = replace(settings, consistency=0.0)
    if settings.shortlist is None:
        settings = replace(settings, shortlist=settle(settings, steps, updates_per_epoch).shortlist)
        if settings.shortlist:
            steps = estimate(settings)
    return settle(settings, steps, updates_per_epoch)
