"""The middle of a run: from its corpus, by way of its tokens, its plan and its model, to its last update."""

import copy
import logging
from dataclasses import replace
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any, TypeVar

import torch

from ..changes import changes
from ..data.augmentation import PLACEHOLDERS, with_title_case
from ..data.cache import cached, scan
from ..data.directions import config_fields
from ..data.tokens import default_vocab_size, learn_vocabulary
from ..errors import UserError
from ..inference.pytorch.generation import generation_config, inheritance
from ..modeling_vanilla_transformer import VanillaTransformerForConditionalGeneration as Model
from ..runtime.checkpoints import Checkpoint, load_checkpoint
from ..runtime.products import has_fast_bfloat16
from ..tokenization_vanilla_transformer import KINDS, VanillaTransformerTokenizer
from .initialisation import initialise, scale_logits, why_not_structured
from .loop import Loop, Updater
from .loss import has_stock_loss
from .presets import LIGHT_DROPOUT, fitted_rate, planned_steps, resolve, trial_settings
from .run import ActiveRun, TrainingData, config_of, copy_weights, needed_tags, set_weights
from .settings import ResolvedSettings, Settings

logger = logging.getLogger(__name__)
S = TypeVar("S", bound=Settings)
BFLOAT16_WIDTH = 128  # the least `d_model` at which bfloat16 has been measured to save a CPU's time


def fit(run: ActiveRun) -> None:
    """Make a run's updates, or those that its checkpoint still lacks."""
    request = run.request

    # The tokens
    checkpoint = _share_checkpoint(run, run.folder.checkpoints)
    is_resumed = bool(checkpoint)
    if checkpoint:
        _start_from_checkpoint(run, checkpoint)
    elif run.previous.get("has_checkpoint"):
        checkpoint = _start_from_finished_run(run)
    elif run.parent:
        from .fine_tuning import start_from_parent

        start_from_parent(run, run.parent)
    else:
        _start_from_scratch(run)
    run.data = run.group.on_each(lambda: TrainingData(run))

    # The plan and the model, unless the checkpoint held them
    if request.precision is None:
        run.group = replace(run.group, precision=_default_precision(run, is_resumed=bool(checkpoint)))
    if not is_resumed:
        planned = _plan(run)
        run.model = _build_model(run, planned)
        run.settings = _without_incompatible_methods(run, planned, run.model)
        if not (checkpoint or run.first_weights):
            initialise(run.model, run.settings)

    # The updates
    updater = Updater(
        run.model, run.settings, run.group, request.micro_batch_tokens, run.tokenizer.backend_tokenizer
    )
    loop, first_batch = Loop(run, updater), run.data.sampler.at(0)
    if run.group.compile:
        logger.info("Compiling the update, which may take a minute.")
    # Processes sum their gradients in another order the first time. Doing that now keeps a resume exact.
    # Compiled code is tuned to its first batch, so it gets a whole one.
    updater.rehearse(first_batch if run.group.compile else first_batch[:1])
    if checkpoint:
        loop.restore(checkpoint)
        if not is_resumed and run.state.is_over(run.settings):  # back-translation has taken its share
            raise UserError(f"That length leaves no update to add to {request.continue_from}. Give more.")
    else:
        scale_logits(run.model, run.settings.logit_factor, first_batch[0])
        run.state.parent_weights = copy_weights(run.model) if run.may_keep_parent else {}
    del checkpoint  # it is three times the model's size
    run.record = run.begin_record()
    if run.parent or run.state.parent_weights:
        from .fine_tuning import Anchor, score_parent

        if run.settings.anchor and run.state.parent_weights:
            updater.add_gradient = Anchor(run, _build_model(run, run.settings), updater.scaler).add_gradient
        if run.parent and request.from_model:
            run.record.parent_scores = score_parent(run, run.parent)
    run.group.on_main(lambda: _write_record_and_announce(run))
    loop.run()
    run.tokenizer.model_max_length = run.settings.max_length


def _start_from_scratch(run: ActiveRun) -> None:
    """Learn a vocabulary, and take the model's shape from the settings."""
    settings, mixture = run.asked, run.mixture
    if settings.anchor:
        raise UserError("`anchor` goes with `from_model`.")
    if settings.tokenizer not in KINDS:
        raise UserError(f"A new model's `tokenizer` must be one of {', '.join(KINDS)}.")
    languages = config_fields(mixture.directions)

    def learn() -> VanillaTransformerTokenizer:
        texts, *more = parts = [mixture.train[direction] for direction in mixture.forward]
        if more:
            key = ("joined", [pairs._fingerprint for pairs in parts])
            texts = cached(key, lambda _: chain(*map(scan, parts)), mixture.name)[0]
        size = settings.vocab_size or default_vocab_size(len(texts), spelling=settings.spelling_rate > 0)
        if settings.augment:
            texts = with_title_case(texts, both_sides=mixture.both_directions)
        placeholders = PLACEHOLDERS if settings.augment else ()
        tokenizer = learn_vocabulary(texts, settings.tokenizer, size, placeholders)
        if tags := needed_tags(languages):
            tokenizer.add_tokens(tags)
        return tokenizer

    run.tokenizer = run.group.on_main(learn)
    run.config = settings.shape() | languages | {"vocab_size": len(run.tokenizer)}


def _share_checkpoint(run: ActiveRun, folder: Path) -> Checkpoint | None:
    """The latest checkpoint, if any. The main process loads it, and sends it to the others."""
    tensors = {}

    def load() -> dict | None:
        if checkpoint := load_checkpoint(folder):
            tensors.update(checkpoint.tensors)
            return checkpoint.facts
        return None

    facts = run.group.on_main(load)
    return Checkpoint(run.group.share_tensors(tensors), facts) if facts else None


def _start_from_checkpoint(run: ActiveRun, checkpoint: Checkpoint) -> None:
    from ..inference.loading import from_checkpoint

    request = run.request
    run.asked = run.settings = ResolvedSettings(**checkpoint.facts["settings"])
    torch.manual_seed(run.settings.seed)  # a changed model may draw tables that it does not save
    run.model, run.tokenizer = from_checkpoint(
        checkpoint, request.output, request.model_class, request.attn_implementation
    )
    run.model_class, run.config = type(run.model), config_of(run.model)
    run.inherited_search = inheritance(run.model, run.settings.max_length)
    run.parent, run.replay = None, checkpoint.facts.get("replay", ())


def _start_from_finished_run(run: ActiveRun) -> Checkpoint:
    from .continuing import reopened

    wanted, folder = run.asked, Path(run.previous["run"], "checkpoints")
    if not (checkpoint := _share_checkpoint(run, folder)):
        raise UserError(f"The checkpoint in {folder}, from which this run goes on, is gone.")
    _start_from_checkpoint(run, checkpoint)
    return run.group.on_each(lambda: reopened(run, wanted, checkpoint))


def _default_precision(run: ActiveRun, is_resumed: bool) -> str:
    """That in which a resumed run last trained, if the device has it. Otherwise the device's fastest."""
    group, began = run.group, run.before.precision if run.before and is_resumed else None
    if group.device.type != "cpu":  # the group's own is bf16 on a GPU that has it. All must agree.
        return began if began in ("no", "fp16") else "no" if group.any(group.precision == "no") else "bf16"
    is_fast = not group.any(not has_fast_bfloat16())
    if began == "bf16" and not is_fast:
        logger.warning("The run goes on in bf16, which is slow on this CPU. `precision` no is faster here.")
    if began in ("no", "bf16"):
        return began
    return "bf16" if is_fast and run.asked.d_model >= BFLOAT16_WIDTH else "no"


def _plan(run: ActiveRun) -> ResolvedSettings:
    """Fill in the open settings. Most follow from the number of updates, which a timed run must measure."""
    asked, sampler = run.asked, run.data.sampler
    if asked.shortlist is None and run.group.compile:  # a compiled update is packed, and has no shortlist
        asked = replace(asked, shortlist=0.0)
    if asked.minutes:
        from .timing import resolve_for_minutes, updates_in_time

        # A model's dropout is fixed when it is built, and depends on this timing. So a trial model is timed.
        trial = _build_model(run, trial_settings(asked))
        asked = _without_incompatible_methods(run, asked, trial)
        updater = Updater(trial, trial_settings(asked), run.group, run.request.micro_batch_tokens)
        settings, steps = resolve_for_minutes(asked, len(sampler), partial(updates_in_time, updater, sampler))
        logger.info(f"About {steps:,} updates should fit in the time.")
    else:
        steps = planned_steps(asked, len(sampler.pairs.usable), len(sampler))
        settings = resolve(asked, steps, len(sampler))
    if run.first_weights and asked.dropout is None:
        # Training without dropout was only measured from scratch, so fine-tuning keeps some.
        return replace(settings, dropout=max(settings.dropout, LIGHT_DROPOUT))
    if not run.first_weights and asked.learning_rate and "learning_rate" not in run.request.requested:
        rate = fitted_rate(asked.learning_rate, steps, asked.d_model, asked.d_ff)
        return replace(settings, learning_rate=rate)
    return settings


def _build_model(run: ActiveRun, settings: ResolvedSettings, model_class: Any = None) -> Model:
    """A model on the CPU, with the parent's weights or random ones. The same seed gives the same weights."""
    model_class = model_class or run.model_class
    config = model_class.config_class.from_dict(
        copy.deepcopy(run.config)
        | {"dropout": settings.dropout, "label_smoothing": settings.label_smoothing, "use_cache": True},
        attn_implementation=run.request.attn_implementation,
    )
    torch.manual_seed(settings.seed)
    model = model_class(config)
    _check_can_be_saved(model)
    shapes = {name: tensor.shape for name, tensor in model.state_dict().items()}
    for name, tensor in run.first_weights.items():
        if shapes.get(name) != tensor.shape:
            raise UserError(f"{model_class.__name__} has no place for the trained model's {name}.")
    set_weights(model, run.first_weights)
    search = settings.beams, settings.length_penalty, settings.max_length
    model.generation_config = generation_config(config, run.tokenizer, *search, run.inherited_search)
    return model


def _check_can_be_saved(model: Any) -> None:
    """Refuse shared weights that the class does not declare: Transformers could not save them."""
    declared, first_names = model.all_tied_weights_keys, dict[int, str]()
    shared = {
        name: first
        for name, weight in model.named_parameters(remove_duplicate=False)
        if (first := first_names.setdefault(id(weight), name)) != name and not {name, first} & declared.keys()
    }
    if shared:
        raise UserError(
            f"{type(model).__name__} shares weights, which cannot be saved unless the class names them. Give "
            f"it _tied_weights_keys = {(model._tied_weights_keys or {}) | shared}, and end __init__ with "
            "self.post_init()."
        )


def _without_incompatible_methods(run: ActiveRun, settings: S, model: Model) -> S:
    """Switch off the default methods that would bypass or overwrite what a user has changed in the model."""
    requested = run.request.requested
    if settings.initializer == "structured" and not run.first_weights:
        stock = model if type(model) is Model else _build_model(run, trial_settings(settings), Model)
        if reason := why_not_structured(model, stock):
            problem = f"This model cannot have structured first weights: {reason}."
            if "initializer" in requested:
                raise UserError(f"{problem} Set `initializer` to random, here and in any baseline.")
            logger.warning(
                f"{problem} Its `initializer` is random, which can cost several BLEU: "
                "give a baseline the same."
            )
            settings = replace(settings, initializer="random")
    if not has_stock_loss(model):
        if settings.shortlist:
            what = "output bias" if model.config.output_bias else "changed forward or lm_head"
            raise UserError(f"`shortlist` would skip the {what} of {type(model).__name__}. Set it to 0.")
        settings = replace(settings, shortlist=0.0)
    if settings.spelling_rate and "spelling_rate" not in requested:
        # A hook on the embeddings' gradient may freeze some rows, which spelling would move all the same.
        if not model.get_input_embeddings().get_parameter("weight")._backward_hooks:
            return settings
        size = settings.vocab_size or run.tokenizer.vocab_size  # without spelling, the default is half
        logger.warning(
            "The embeddings' gradient has a hook, so `spelling_rate` is 0. "
            f"Give a baseline the same, and a `vocab_size` of {size}."
        )
        settings = replace(settings, spelling_rate=0.0, vocab_size=size)
    return settings


def _write_record_and_announce(run: ActiveRun) -> None:
    record, state, folder = run.record, run.state, run.folder
    folder.write_record(record)
    if record.data.clean:
        from ..data.report import dropped_jsonl

        folder.write_lines(folder.path / "dropped.jsonl", chain(*map(dropped_jsonl, run.mixture.corpora)))
    if state.step:
        logger.info(f"Resuming after update {state.step:,}.")
    skipped = record.data.skipped
    machine = record.hardware + ("" if record.precision == "no" else f" in {record.precision}")
    logger.info(
        f"Training {record.parameters:,} parameters on {record.data.pairs:,} pairs, with {machine}. "
        f"Skipped {skipped['empty']:,} empty pairs and {skipped['too_long']:,} too long."
    )
    if run.settings.anchor and state.parent_weights:
        logger.info(
            "The model is anchored to its parent. With a lower `anchor` it learns more, and forgets more."
        )
    if changed := changes(run.model):
        logger.info(
            f"The model is not stock ({', '.join(changed[:5])}), so fast paths that would skip a change step "
            "aside. Compare it with a baseline at equal steps or epochs, not minutes."
        )
