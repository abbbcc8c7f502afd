"""Settling a new run's settings, which for `minutes` takes timing a few updates of a trial model."""

import logging
import statistics
import time
from dataclasses import replace

import torch

from ..errors import UserError
from ..modeling_vanilla_transformer import VanillaTransformerForConditionalGeneration as Model
from ..runtime.processes import Team
from .budget import planned_steps, settle, settle_for_minutes
from .loss import has_stock_loss
from .prepared import PreparedData
from .request import Request
from .settings import Settings, SettledSettings
from .shortlists import Shortlists
from .start import Start
from .updates import Updater

logger = logging.getLogger(__name__)
OVERHEAD = 1.2  # an update with its optimiser, validation and saving, against a rehearsal
NARROWEST = 128  # the least `d_model` at which bfloat16 has been measured to save a CPU's time


def bfloat16_pays(settings: Settings, team: Team) -> bool:
    """In a lone CPU's run against the clock. A run of `steps` is meant to repeat, so it keeps float32."""
    if team.size > 1 or team.device.type != "cpu" or not settings.minutes or settings.d_model < NARROWEST:
        return False
    return bool(torch.cpu.get_capabilities().get("avx512_bf16"))


def plan(start: Start, data: PreparedData, request: Request, team: Team) -> SettledSettings:
    settings, sampler = start.settings, data.sampler
    if isinstance(settings, SettledSettings):  # a run that resumes
        return settings
    if not settings.minutes:
        return settle(
            settings, planned_steps(settings, len(sampler.pairs.usable), len(sampler)), len(sampler)
        )

    def updates_that_fit(trial: SettledSettings) -> int:
        model = start.build(trial, data.mixture, request.attn_implementation)
        check_shortlist(model, trial)
        return _time_updates(Updater(model, trial, team, request.micro_batch_tokens), data)

    if settings.shortlist is None and not has_stock_loss(
        start.build(settle(settings, 1, 1), data.mixture, None)
    ):
        settings = replace(settings, shortlist=0.0)
    return settle_for_minutes(settings, len(sampler), updates_that_fit)


def check_shortlist(model: Model, settings: SettledSettings) -> None:
    if settings.shortlist and not has_stock_loss(model):
        raise UserError(
            f"`shortlist` would skip the changed forward or lm_head of {type(model).__name__}. Set it to 0."
        )


def respect_hooks(model: Model, settings: SettledSettings, request: Request) -> SettledSettings:
    """A hook on the embeddings' gradient may freeze some rows, which spelling would move all the same."""
    hooked = model.get_input_embeddings().get_parameter("weight")._backward_hooks
    if not (hooked and settings.spelling_rate) or "spelling_rate" in request.requested:
        return settings
    logger.warning("The embeddings' gradient has a hook, so `spelling_rate` is 0. Give a baseline the same.")
    return replace(settings, spelling_rate=0.0)


def _time_updates(updater: Updater, data: PreparedData) -> int:
    """About how many would fit in the run's minutes."""
    minutes = updater.settings.minutes or 0
    shortlists = Shortlists(data.sampler.pairs, updater.model, updater.settings)
    seconds: list[float] = []
    while len(seconds) < 9 and sum(seconds) < 0.6 * minutes:  # a hundredth of the budget
        pairs = data.sampler.at(len(seconds))
        started = time.monotonic()
        updater.rehearse(pairs, shortlists.draw(pairs, len(seconds), 0))
        seconds.append(updater.team.max(time.monotonic() - started))
    return max(1, int(60 * minutes / OVERHEAD / statistics.median(seconds)))
