"""Settling a new run's settings, which for `minutes` takes timing a few updates of a trial model."""

import logging
import statistics
import time
from dataclasses import replace

import torch

from ..errors import UserError
from ..modeling_vanilla_transformer import VanillaTransformerForConditionalGeneration as Model
from ..runtime.processes import ProcessGroup
from .budget import LIGHT_DROPOUT, planned_steps, settle, settle_for_minutes
from .prepared import PreparedData
from .request import Request
from .settings import Settings, SettledSettings
from .start import Start
from .update.loss import has_stock_loss
from .update.shortlists import Shortlists
from .update.updates import Updater

logger = logging.getLogger(__name__)
OVERHEAD = 1.2  # an update with its optimiser, validation and saving, against a rehearsal
NARROWEST = 128  # the least `d_model` at which bfloat16 has been measured to save a CPU's time


def bfloat16_pays(settings: Settings, group: ProcessGroup) -> bool:
    """In a lone CPU's run against the clock. A run of `steps` is meant to repeat, so it keeps float32."""
    if group.size > 1 or group.device.type != "cpu" or not settings.minutes or settings.d_model < NARROWEST:
        return False
    return bool(torch.cpu.get_capabilities().get("avx512_bf16"))


def plan(start: Start, data: PreparedData, request: Request, group: ProcessGroup) -> SettledSettings:
    settings, sampler = start.settings, data.sampler
    if isinstance(settings, SettledSettings):  # a run that resumes
        return settings
    if settings.minutes:
        settled = _plan_minutes(start, data, request, group)
    else:
        steps = planned_steps(settings, len(sampler.pairs.usable), len(sampler))
        settled = settle(settings, steps, len(sampler))
    if start.weights and settings.dropout is None:  # doing without has been measured on new models only
        return replace(settled, dropout=max(settled.dropout, LIGHT_DROPOUT))
    return settled


def _plan_minutes(start: Start, data: PreparedData, request: Request, group: ProcessGroup) -> SettledSettings:
    def updates_that_fit(trial: SettledSettings) -> int:
        model = start.build(trial, request.attn_implementation)
        check_shortlist(model, trial)
        return _time_updates(Updater(model, trial, group, request.micro_batch_tokens), data)

    settings = start.settings
    if settings.shortlist is None and not has_stock_loss(start.build(settle(settings, 1, 1), None)):
        settings = replace(settings, shortlist=0.0)
    return settle_for_minutes(settings, len(data.sampler), updates_that_fit)


def check_shortlist(model: Model, settings: SettledSettings) -> None:
    if settings.shortlist and not has_stock_loss(model):
        raise UserError(
            f"`shortlist` would skip the changed forward or lm_head of {type(model).__name__}. Set it to 0."
        )


def respect_hooks(model: Model, settings: SettledSettings, start: Start, request: Request) -> SettledSettings:
    """A hook on the embeddings' gradient may freeze some rows, which spelling would move all the same."""
    hooked = model.get_input_embeddings().get_parameter("weight")._backward_hooks
    if not (hooked and settings.spelling_rate) or "spelling_rate" in request.requested:
        return settings
    size = settings.vocab_size or start.tokenizer.vocab_size  # without spelling, the default would be half
    logger.warning(
        "The embeddings' gradient has a hook, so `spelling_rate` is 0. "
        f"Give a baseline the same, and a `vocab_size` of {size}."
    )
    return replace(settings, spelling_rate=0.0, vocab_size=size)


def _time_updates(updater: Updater, data: PreparedData) -> int:
    """About how many would fit in the run's minutes."""
    minutes = updater.settings.minutes or 0
    shortlists = Shortlists(data.sampler.pairs, updater.model, updater.settings)
    seconds: list[float] = []
    while len(seconds) < 9 and sum(seconds) < 0.6 * minutes:  # a hundredth of the budget
        pairs = data.sampler.at(len(seconds))
        started = time.monotonic()
        updater.rehearse(pairs, shortlists.draw(pairs, len(seconds), 0))
        seconds.append(updater.group.max(time.monotonic() - started))
    return max(1, int(60 * minutes / OVERHEAD / statistics.median(seconds)))
