"""The plan of a run whose length is given in minutes."""

import math
import statistics
import time
from collections.abc import Callable
from dataclasses import replace

from ..data.batches import BatchSampler
from .loop import Updater
from .loss import Shortlists
from .presets import resolve, trial_settings
from .settings import ResolvedSettings, Settings

TIMED_BATCHES = 9
TIMING_SHARE = 0.01  # of the run's minutes, after which no more batches are timed
OVERHEAD = 1.2  # an update's time, with the optimiser, validation and saving, divided by its gradient's


def resolve_for_minutes(
    settings: Settings, updates_per_epoch: int, updates_that_fit: Callable[[ResolvedSettings], int]
) -> tuple[ResolvedSettings, int]:
    """`resolve` for a timed run, and the updates that fit.

    Consistency and a shortlist change how many updates fit, so they are chosen first.
    """
    steps = updates_that_fit(trial_settings(settings))
    if settings.consistency is None:
        with_two_passes = resolve(settings, math.ceil(steps / 2), updates_per_epoch)
        if with_two_passes.consistency:
            return with_two_passes, math.ceil(steps / 2)
        settings = replace(settings, consistency=0.0)
    if settings.shortlist is None:
        settings = replace(settings, shortlist=resolve(settings, steps, updates_per_epoch).shortlist)
        if settings.shortlist:
            steps = updates_that_fit(trial_settings(settings))
    return resolve(settings, steps, updates_per_epoch), steps


def updates_in_time(updater: Updater, sampler: BatchSampler, settings: ResolvedSettings) -> int:
    """How many updates fit in the run's minutes, by the median time of a gradient on a warm device.

    A GPU or a compiled model is slow on the first batch of each shape, while it compiles, chooses kernels and
    allocates memory. There each batch is run once before it is timed; elsewhere only the first is.
    """
    shortlists, group = Shortlists(sampler.pairs, updater.model, settings), updater.group
    warms_up_slowly = group.device.type != "cpu" or group.compile
    seconds: list[float] = []
    while len(seconds) < TIMED_BATCHES and sum(seconds) < TIMING_SHARE * 60 * (settings.minutes or 0):
        pairs = sampler.at(len(seconds))
        shortlist = shortlists.draw(pairs, len(seconds), 0)
        if warms_up_slowly or not seconds:
            updater.rehearse(pairs, shortlist)
        started = time.monotonic()
        updater.rehearse(pairs, shortlist)
        seconds.append(group.max(time.monotonic() - started))
    each = OVERHEAD * statistics.median(seconds) * (2 if settings.anchor else 1)  # an anchor is a second pass
    return max(1, int(60 * (settings.minutes or 0) / each))
