"""What happens when in a run. `progress` is the share of it that is done, by updates or by the clock."""

from .settings import ResolvedSettings

DECAY_SHARE = 0.7  # the linear schedule holds its peak, then falls to zero over this much of the run
VALIDATIONS = 20  # in a run


def learning_rate(settings: ResolvedSettings, step: int, progress: float) -> float:
    """The rate of update number `step`, counted from 1. "inverse-sqrt" is the paper's equation 3."""
    rising = step / settings.warmup
    if settings.schedule == "inverse-sqrt":
        return settings.learning_rate * min(rising, (settings.warmup / step) ** 0.5)
    return settings.learning_rate * min(rising, 1.0, (1 - progress) / DECAY_SHARE)


def validation_is_due(before: float, after: float) -> bool:
    return after >= 1 or int(after * VALIDATIONS) > int(before * VALIDATIONS)


def snapshot_is_due(settings: ResolvedSettings, before: float, after: float) -> bool:
    """The snapshots to average are evenly spaced, and the last is at the run's end."""
    moments = (1 - i * settings.average_spacing for i in range(1, settings.average))
    return after >= 1 or any(before + 1e-12 < moment <= after + 1e-12 for moment in moments)
