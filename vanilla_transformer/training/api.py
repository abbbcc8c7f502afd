"""`train`: request → corpus → tokens → plan → model → updates → scores → card."""

import logging
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from itertools import islice
from os import PathLike
from pathlib import Path
from typing import Any

import torch
from accelerate import Accelerator

from ..changes import changes
from ..data.cache import scan
from ..data.holdout import OVERLAP_LIMIT
from ..data.mixture import Mixture, load_mixture
from ..data.sources import Data
from ..errors import UserError
from ..inference.evaluation.scoring import log_notes
from ..inference.metrics import check_language, check_plain
from ..inference.translator import BareTranslator
from ..modeling_vanilla_transformer import VanillaTransformerForConditionalGeneration
from ..runtime.checkpoints import has_checkpoint
from ..runtime.console import few_warnings, no_progress_bars, showing_messages
from ..runtime.devices import out_of_memory_advice
from ..runtime.processes import ProcessGroup, asked_precision, join_process_group
from ..sharing import hub
from .back_translation import BackTranslation, first_stage
from .fine_tuning.anchor import Anchor
from .fine_tuning.parent import from_parent, score_parent
from .finish import Fitted, choose_back_translated, choose_weights, finish, reopen
from .folder import RunFolder, begin_record
from .loop.loop import Loop
from .loop.monitor import Monitor, check_trackers, open_trackers
from .loop.state import TrainingState, copy_weights, restore, set_weights, share_checkpoint
from .plan import Plan, make_plan
from .prepared import prepare_data
from .presets import choose_settings
from .record import RunRecord
from .request import Request, SettingsSource, requested_settings
from .settings import Settings
from .start import Trained, check_model_fits, from_own_checkpoint, from_scratch, share_model
from .update.logit_factor import scale_logits
from .update.updates import Updater

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Run:
    """A finished run, as `train` returns it.

    output: Its folder.
    scores: For "validation", and "test" if it was asked for: "bleu", "chrf" and their signatures.
    record: What `run.json` holds.
    examples: A few validation sources of the first direction, to try it on.
    is_main: Under a launcher, whether this process is the one that should report.
    url: The model's page on the Hub, if it was pushed.
    """

    output: Path
    scores: dict[str, dict[str, Any]]
    record: dict[str, Any] = field(repr=False)
    bare: BareTranslator = field(repr=False)
    examples: list[str] = field(repr=False)
    is_main: bool = field(repr=False)
    url: str | None = field(repr=False)

    @cached_property
    def translator(self) -> Any:
        """The saved model as a `Translator`, ready to use."""
        from .. import Translator  # only now is the application imported

        return Translator(self.bare.model, self.bare.tokenizer)


def train(
    data: Data,
    output: str | Path,
    *,
    source: str | Sequence[str] | None = None,
    target: str | Sequence[str] | None = None,
    both_directions: bool = False,
    monolingual: str | Path | Sequence[str | Path] | None = None,
    clean: bool = False,
    preset: str = "small",
    settings: SettingsSource | Sequence[SettingsSource] | None = None,
    from_model: str | Path | None = None,
    revision: str | None = None,
    model_class: type[VanillaTransformerForConditionalGeneration] | None = None,
    on_validation: Callable[[dict[str, float]], object] | None = None,
    test: bool = False,
    data_config: str | None = None,
    source_column: str | None = None,
    target_column: str | None = None,
    encoding: str = "utf-8",
    quotes: str | None = None,
    device: str | torch.device | None = None,
    precision: str | None = None,
    compile: bool | None = None,
    accelerator: Accelerator | None = None,
    attn_implementation: str | None = None,
    micro_batch_tokens: int | None = None,
    save_every: int | None = None,
    tracker: str | Sequence[str] | None = None,
    license: str | None = None,
    push_to_hub: str | None = None,
    private: bool = False,
    command: str | None = None,
    **overrides: Any,
) -> Run:
    """Train a translator and save it in `output`. The same call again resumes the run, or returns it.

    Each flag of `vanilla-transformer train` is a keyword, and `--from` is `from_model`.

    Args:
        data: What `--data` takes, a `Dataset` or `DatasetDict`, a list of (source, target) pairs, or a list
            of any of these.
        source, target: Language codes. Either may list several, as in "hsb,dsb".
        monolingual: A file, or several, of text in a target language, to back-translate and train on.
        clean: Drop bad training pairs, and list them in `dropped.jsonl`.
        settings: A TOML or JSON file, a finished run's `run.json`, or a dict. Keywords override it.
        model_class: A subclass to train in the stock model's place.
        on_validation: Gets each validation's row of `metrics.jsonl`, in the main process. If it returns
            True, the run ends there, and is scored and saved.
        accelerator: Your own, to make the updates. Its device, precision and dynamo backend are used, and its
            trackers get the metrics.
        command: How the card says the model was trained. By default, this call.
        overrides: Any field of `training.settings.Settings`, such as `minutes`, `dropout` or `d_model`.

    Raises:
        UserError: For a mistake in the data or the settings. It is a `ValueError`.
        KeyboardInterrupt: After Ctrl-C or SIGTERM, once a checkpoint is saved.
    """
    for name, path in {"output": output, "from_model": from_model or ""}.items():
        if not isinstance(path, str | PathLike):
            raise UserError(f"`{name}` must be a path, not an object of type {type(path).__name__}.")
    reading: dict[str, Any] = {"source_column": source_column, "target_column": target_column}
    reading |= {"config": data_config, "encoding": encoding, "quotes": quotes, "clean": bool(clean)}
    source, target = (x if x is None or isinstance(x, str) else ",".join(x) for x in (source, target))
    files = [monolingual] if isinstance(monolingual, str | Path) else list(monolingual or [])
    with (
        showing_messages(),
        no_progress_bars(),
        join_process_group(precision, device, compile, accelerator) as group,
        _own_random_state(group),
        torch.enable_grad(),
    ):
        requested, left_open = group.on_main(
            lambda: requested_settings(settings, overrides, preset, bool(from_model))
        )
        request = Request(
            data=data,
            source=source,
            target=target,
            both_directions=bool(both_directions),
            monolingual=files,
            reading=reading,
            output=Path(output).expanduser(),
            preset=preset,
            requested=requested,
            left_open=left_open,
            from_model=Path(from_model).expanduser().as_posix() if from_model else None,
            revision=revision,
            model_class=model_class,
            on_validation=on_validation,
            attn_implementation=attn_implementation,
            precision=asked_precision(precision, accelerator),
            save_every=save_every,
            micro_batch_tokens=micro_batch_tokens,
            test=test,
            trackers=[tracker] if isinstance(tracker, str) else tracker or [],
            license=license,
            push_to_hub=push_to_hub,
            private=private,
            command=command,
        )
        chosen, folder = choose_settings(preset, request.requested), RunFolder(request.output)
        earlier = _check_request(request, chosen, folder, group)
        parent = _load_parent(request, folder, earlier, group)
        mixture = _load_corpus(request, parent, earlier, group)
        if earlier:
            folder.check_same_run(earlier, request, mixture)
        if earlier and earlier.status == "finished":
            record, translator = earlier, reopen(earlier, request, folder, group)
        else:
            with folder.locked(earlier, group), out_of_memory_advice("Lower `micro_batch_tokens`."):
                record, translator = _run(request, chosen, mixture, parent, folder, earlier, group)
        if group.is_main:
            for remark in record.gains:
                logger.info("%s", remark)
            if record.verdict:
                logger.warning("%s", record.verdict)
        url = group.on_main(lambda: hub.push(folder.path, push_to_hub, private)) if push_to_hub else None
    examples = [text for text, _ in islice(scan(mixture.corpora[0].training_splits()[1]), 3)]
    return Run(folder.path, record.scores, record.to_json(), translator, examples, group.is_main, url)


def _run(
    request: Request,
    settings: Settings,
    mixture: Mixture,
    parent: Trained | None,
    folder: RunFolder,
    earlier: RunRecord | None,
    group: ProcessGroup,
) -> tuple[RunRecord, BareTranslator]:
    """Start or resume a run, from the text of its corpus to its saved model."""
    run = _fit(request, first_stage(settings, mixture), mixture, parent, folder, earlier, group)
    with few_warnings():
        choice = choose_weights(run)
        if mixture.monolingual and run.state.stopped:
            logger.warning("The run was ended early, so the `monolingual` text was not used.")
        elif mixture.monolingual:
            stages = BackTranslation(run, request, settings, folder, partial(_fit, earlier=None, group=group))
            choice, report = choose_back_translated(run, choice, stages.train())
            run.state.seconds += stages.seconds
            record = replace(run.record, back_translated=stages.lines, back_translation=report)
            run = replace(run, record=record)
        return finish(run, choice, folder), run.translator


def _fit(
    request: Request,
    settings: Settings,
    mixture: Mixture,
    parent: Trained | None,
    folder: RunFolder,
    earlier: RunRecord | None,
    group: ProcessGroup,
) -> Fitted:
    """Make a run's updates, or those that its checkpoint still lacks."""
    # Tokens
    if checkpoint := share_checkpoint(folder.checkpoints, group):
        start = from_own_checkpoint(checkpoint, request)
    elif parent:
        start = from_parent(settings, parent, mixture, request, group)
    else:
        start = from_scratch(settings, mixture, request.model_class, group)
    data = group.on_each(lambda: prepare_data(mixture, start, request.test))

    # Plan
    plan = make_plan(start, data, request, group)
    group = replace(group, precision=plan.precision)

    # Model
    model = start.build(plan.settings, plan.attn_implementation)
    updater = Updater(model, plan.settings, group, plan.micro_batch_tokens, data.tokenizer.backend_tokenizer)
    # Processes sum their gradients in another order the first time. Doing that now keeps a resume exact.
    # Compiled code is tuned to its first batch, so it gets a whole one.
    if group.compile:
        logger.info("Compiling the update, which may take a minute.")
    updater.rehearse(data.sampler.at(0)[: None if group.compile else 1])
    if checkpoint:
        state = restore(checkpoint, updater)
    else:
        scale_logits(model, plan.settings.logit_factor, data.sampler.at(0)[0])
        state = TrainingState(parent_weights=copy_weights(model) if start.is_parent else {})
    del checkpoint  # it is three times the model's size
    if plan.settings.anchor and state.parent_weights:
        frozen = start.build(plan.settings, plan.attn_implementation)
        set_weights(frozen, state.parent_weights)
        updater.add_gradient = Anchor(frozen, data.tokenizer, updater).add_gradient

    # Updates
    record = begin_record(request, data, updater, state.is_over(plan.settings), earlier)
    if parent and request.from_model and not state.step:
        record = replace(record, parent_scores=score_parent(parent, data, plan.settings, group))
    group.on_main(lambda: folder.write_record(record))
    if record.data.clean:
        group.on_main(lambda: folder.write_dropped(mixture))
    _announce(record, plan, state, changes(model))
    tracker_names, progress = request.trackers if group.is_main else [], state.progress(plan.settings)
    with (
        open_trackers(tracker_names, folder.path, record.settings) as trackers,
        closing(Monitor(group, folder, trackers, state.metrics_size, progress)) as monitor,
    ):
        Loop(plan, updater, state, data, monitor, request.on_validation).run()

    data.tokenizer.model_max_length = plan.settings.max_length
    return Fitted(BareTranslator(model, data.tokenizer), state, data, plan, record, group)


def _check_request(
    request: Request, settings: Settings, folder: RunFolder, group: ProcessGroup
) -> RunRecord | None:
    """Refuse what cannot work before any data is read. Returns the record that the folder holds, if any."""
    group.on_each(lambda: check_model_fits(settings, group.device))
    group.on_main(lambda: check_trackers(request.trackers))
    earlier = group.on_main(folder.earlier_record)
    if repo := request.push_to_hub:
        group.on_main(lambda: hub.check_access(repo, request.private, request.license))
    return earlier


def _load_parent(
    request: Request, folder: RunFolder, earlier: RunRecord | None, group: ProcessGroup
) -> Trained | None:
    """The model to fine-tune. A run that has finished or has a checkpoint no longer needs it."""
    if not request.from_model or (earlier and earlier.status == "finished"):
        return None
    if group.on_main(lambda: has_checkpoint(folder.checkpoints)):
        return None
    return share_model(request.from_model, request.model_class, group, request.revision)


def _load_corpus(
    request: Request, parent: Trained | None, earlier: RunRecord | None, group: ProcessGroup
) -> Mixture:
    languages = request.languages(parent[0].config if parent else None, earlier)
    limit = earlier.data.overlap_limit if earlier else OVERLAP_LIMIT  # a run resumes on the same pairs
    options = {"monolingual": request.monolingual, "overlap_limit": limit, **languages, **request.reading}
    mixture = group.on_each(lambda: load_mixture(request.data, **options))
    for corpus in mixture.corpora:
        log_notes(corpus)
        if request.test and "test" not in corpus.splits:
            raise UserError(
                f"`test` was given, but {corpus.name} has no test split beside its training pairs."
            )
    for warning in mixture.warnings:
        logger.warning("%s", warning)
    for remark in mixture.remarks:
        logger.info("%s", remark)
    for split in ("validation", "test") if request.test else ("validation",):
        for direction, pairs in mixture.scored(split).items():
            sources, references = ([pair[side] for pair in scan(pairs)] for side in (0, 1))
            check_language(direction.target, references)
            check_plain(sources, f"the {split} sources", role="src", refuse=False)
            check_plain(references, f"the {split} references", refuse=False)
    if len(set(group.gather(lambda: mixture.fingerprint))) > 1:
        raise UserError(f"{mixture.name} is not the same text on every machine.")
    return mixture


def _announce(record: RunRecord, plan: Plan, state: TrainingState, changed: list[str]) -> None:
    if state.step:
        logger.info(f"Resuming after update {state.step:,}.")
    skipped = record.data.skipped
    machine = record.hardware + ("" if record.precision == "no" else f" in {record.precision}")
    logger.info(
        f"Training {record.parameters:,} parameters on {record.data.pairs:,} pairs, with {machine}. "
        f"Skipped {skipped['empty']:,} empty pairs and {skipped['too_long']:,} too long."
    )
    if plan.seconds_per_update:
        logger.info(f"An update takes about {plan.seconds_per_update:.2g} seconds.")
    if plan.settings.anchor and state.parent_weights:
        logger.info(
            "The model is anchored to its parent. With a lower `anchor` it learns more, and forgets more."
        )
    if changed:
        logger.info(
            f"The model is not stock ({', '.join(changed[:5])}), so fast paths that would skip a change step "
            "aside. Compare it with a baseline at equal steps or epochs, not minutes."
        )


def _own_random_state(group: ProcessGroup) -> Any:
    """Restore PyTorch's random state afterwards, so that the run's seed does not fix the caller's numbers."""
    return torch.random.fork_rng([group.device] if group.device.type == "cuda" else [], device_type="cuda")
