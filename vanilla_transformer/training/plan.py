"""The plan of a run: every setting, decided once, before the model that trains is built."""

import logging
import statistics
import time
from dataclasses import dataclass, replace

import torch

from ..errors import UserError
from ..modeling_vanilla_transformer import VanillaTransformerForConditionalGeneration as Model
from ..runtime.processes import ProcessGroup
from .initialisation import obstacle
from .prepared import PreparedData
from .presets import (
    LIGHT_DROPOUT,
    planned_steps,
    rate_for_length,
    resolve,
    resolve_for_minutes,
    trial_settings,
)
from .request import Request
from .settings import ResolvedSettings, Settings
from .start import Start
from .update.loss import has_stock_loss
from .update.shortlists import Shortlists
from .update.updates import Updater

logger = logging.getLogger(__name__)
TIMED_BATCHES = 9
TIMING_SHARE = 0.01  # of the run's minutes, after which no more batches are timed
OVERHEAD = 1.2  # the time of an update with its optimiser, validation and saving, over that of its gradient
NARROWEST = 128  # the least `d_model` at which bfloat16 has been measured to save a CPU's time


@dataclass(frozen=True)
class Plan:
    """`settings` decide what is learnt, and a checkpoint holds them. The rest may change on resuming."""

    settings: ResolvedSettings
    precision: str
    attn_implementation: str | None
    micro_batch_tokens: int | None
    save_every: int | None
    seconds_per_update: float | None = None  # as measured for `minutes`, when the run began


def make_plan(start: Start, data: PreparedData, request: Request, group: ProcessGroup) -> Plan:
    if request.precision is None and _bfloat16_pays(start.settings, group):
        group = replace(group, precision="bf16")
    if isinstance(start.settings, ResolvedSettings):  # the run is resuming
        settings, seconds = start.settings, None
    else:
        settings, seconds = _resolve(start, data, request, group)
    options = request.attn_implementation, request.micro_batch_tokens, request.save_every
    return Plan(settings, group.precision, *options, seconds)


def _bfloat16_pays(settings: Settings, group: ProcessGroup) -> bool:
    """Whether a timed run on one CPU is faster in bfloat16. A run of `steps` keeps float32, to repeat."""
    if group.size > 1 or group.device.type != "cpu" or not settings.minutes or settings.d_model < NARROWEST:
        return False
    return bool(torch.cpu.get_capabilities().get("avx512_bf16"))


def _resolve(
    start: Start, data: PreparedData, request: Request, group: ProcessGroup
) -> tuple[ResolvedSettings, float | None]:
    """A new run's settings, and the seconds of one update if the run is timed.

    Some depend on the model's code or speed. For those, trial models are built and then thrown away.
    """
    start = replace(start, settings=_with_possible_initializer(start, request))
    settings, updates_per_epoch, measured = start.settings, len(data.sampler), []
    if settings.minutes or settings.shortlist or settings.spelling_rate:
        trial = start.build(trial_settings(settings), request.attn_implementation)
        settings = _without_methods_that_skip_changes(trial, start, request)
    if settings.shortlist is None and group.compile:  # its size varies, and a packed batch takes none
        settings = replace(settings, shortlist=0.0)
    if minutes := settings.minutes:
        updater = Updater(trial, trial_settings(settings), group, request.micro_batch_tokens)

        def updates_that_fit(candidate: ResolvedSettings) -> int:
            passes = 2 if settings.anchor else 1  # an anchor costs about as much as the batch does
            measured.append(OVERHEAD * passes * _time_gradient(updater, candidate, data))
            return max(1, int(60 * minutes / measured[-1]))

        resolved, steps = resolve_for_minutes(settings, updates_per_epoch, updates_that_fit)
    else:
        steps = planned_steps(settings, len(data.sampler.pairs.usable), updates_per_epoch)
        resolved = resolve(settings, steps, updates_per_epoch)
    if start.weights and settings.dropout is None:
        # Training without dropout was only measured from scratch, so fine-tuning keeps some.
        resolved = replace(resolved, dropout=max(resolved.dropout, LIGHT_DROPOUT))
    if not start.weights and settings.learning_rate and "learning_rate" not in request.requested:
        resolved = replace(resolved, learning_rate=rate_for_length(settings.learning_rate, steps))
    return resolved, measured[-1] if measured else None


def _with_possible_initializer(start: Start, request: Request) -> Settings:
    """Start at random, if structured weights would aim at nothing or replace the user's own."""
    if start.weights or start.settings.initializer == "random":
        return start.settings
    settings = replace(start.settings, initializer="random")
    model = start.build(trial_settings(settings), request.attn_implementation)
    stock = replace(start, model_class=Model).build(trial_settings(settings), request.attn_implementation)
    if not (reason := obstacle(model, stock)):
        return start.settings
    problem = f"This model cannot have structured first weights: {reason}."
    if "initializer" in request.requested:
        raise UserError(f"{problem} Set `initializer` to random, here and in any baseline.")
    logger.warning(
        f"{problem} Its `initializer` is random, which can cost several BLEU: give a baseline the same."
    )
    return settings


def _without_methods_that_skip_changes(model: Model, start: Start, request: Request) -> Settings:
    """Switch off the default methods that would bypass what a user has changed in the model."""
    settings = start.settings
    if not has_stock_loss(model):
        if settings.shortlist:
            what = "output bias" if model.config.output_bias else "changed forward or lm_head"
            raise UserError(f"`shortlist` would skip the {what} of {type(model).__name__}. Set it to 0.")
        settings = replace(settings, shortlist=0.0)
    # A hook on the embeddings' gradient may freeze some rows, which spelling would move all the same.
    hooked = model.get_input_embeddings().get_parameter("weight")._backward_hooks
    if hooked and settings.spelling_rate and "spelling_rate" not in request.requested:
        size = settings.vocab_size or start.tokenizer.vocab_size  # without spelling, the default is half
        logger.warning(
            "The embeddings' gradient has a hook, so `spelling_rate` is 0. "
            f"Give a baseline the same, and a `vocab_size` of {size}."
        )
        settings = replace(settings, spelling_rate=0.0, vocab_size=size)
    return settings


def _time_gradient(updater: Updater, settings: ResolvedSettings, data: PreparedData) -> float:
    """The median seconds that a batch's gradient takes, once the device is warm.

    A GPU or a compiled model is slow on the first batch of each shape, while it compiles, chooses kernels and
    allocates memory. There each batch is run once before it is timed; elsewhere only the first is.
    """
    shortlists, group = Shortlists(data.sampler.pairs, updater.model, settings), updater.group
    warms_up_slowly = group.device.type != "cpu" or group.compile
    seconds: list[float] = []
    while len(seconds) < TIMED_BATCHES and sum(seconds) < TIMING_SHARE * 60 * (settings.minutes or 0):
        pairs = data.sampler.at(len(seconds))
        shortlist = shortlists.draw(pairs, len(seconds), 0)
        if warms_up_slowly or not seconds:
            updater.rehearse(pairs, shortlist)
        started = time.monotonic()
        updater.rehearse(pairs, shortlist)
        seconds.append(group.max(time.monotonic() - started))
    return statistics.median(seconds)
