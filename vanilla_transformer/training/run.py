"""A run, from a corpus to a folder that `from_pretrained` opens."""

import logging
from contextlib import closing
from dataclasses import asdict, replace

from ..changes import changed_code, changes
from ..data.directions import directions_of, tagged_targets
from ..data.mixture import Mixture
from ..errors import UserError
from ..inference.translator import Translator
from ..runtime.processes import ProcessGroup
from .checkpoints import restore, share_checkpoint
from .finish import finish
from .folder import RunFolder
from .loop import Loop
from .monitor import Monitor
from .planning import bfloat16_pays, check_shortlist, plan, respect_hooks
from .prepared import PreparedData, prepare_data
from .record import DataRecord, RunRecord, hardware, versions
from .request import Request
from .settings import Settings
from .start import Trained, from_own_checkpoint, from_scratch, from_trained, share_model
from .state import TrainingState
from .trackers import open_trackers
from .update.logit_factor import scale_logits
from .update.updates import Updater

logger = logging.getLogger(__name__)


def run_training(
    mixture: Mixture,
    settings: Settings,
    parent: Trained | None,
    request: Request,
    folder: RunFolder,
    earlier: RunRecord | None,
    group: ProcessGroup,
) -> tuple[RunRecord, Translator]:
    """Corpus → tokens → settled settings → model → updates → scores → card."""
    checkpoint = share_checkpoint(folder.checkpoints, group)
    if checkpoint:
        start = from_own_checkpoint(checkpoint, request)
    elif parent:
        start = from_trained(settings, parent, mixture, request, group)
    else:
        start = from_scratch(settings, mixture, request.model_class, group)
    data = group.on_each(lambda: prepare_data(mixture, start, request.test))
    if request.precision is None and bfloat16_pays(start.settings, group):
        group = replace(group, precision="bf16")
    settled = plan(start, data, request, group)

    model = start.build(settled, request.attn_implementation)
    check_shortlist(model, settled)
    settled = respect_hooks(model, settled, start, request)
    updater = Updater(model, settled, group, request.micro_batch_tokens, data.tokenizer.backend_tokenizer)
    # Processes add up their gradients in another order after the first time, which would spoil a resume.
    updater.rehearse(data.sampler.at(0)[:1])
    if not checkpoint:
        scale_logits(model, settled.logit_factor, data.sampler.at(0)[0])
    state = restore(checkpoint, updater) if checkpoint else TrainingState()
    del checkpoint  # it is three times the model's size

    record = _new_record(request, data, updater, state, earlier)
    group.on_main(lambda: folder.write_record(record))
    if record.data.clean:
        group.on_main(lambda: folder.write_dropped(mixture))
    _announce(record, state, changes(model))
    with (
        open_trackers(request.trackers if group.is_main else [], folder.path, record.settings) as trackers,
        closing(Monitor(group, folder, trackers, state.metrics_size, state.progress(settled))) as monitor,
    ):
        Loop(updater, state, data, request, monitor).run()

    data.tokenizer.model_max_length = settled.max_length
    translator = Translator(model, data.tokenizer)
    return finish(translator, state, data, record, folder, group), translator


def reopen(record: RunRecord, request: Request, folder: RunFolder, group: ProcessGroup) -> Translator:
    """A run that has finished is left as it is."""
    if request.license not in (None, record.license):
        raise UserError(f"`license` changes no finished run. State it in {folder.path}/README.md.")
    model, tokenizer = share_model(str(folder.path), request.model_class, group)
    now = changed_code(model)
    if edited := [
        name for name in record.changed_code | now if record.changed_code.get(name) != now.get(name)
    ]:
        raise folder.different_run(f"the code of {', '.join(edited)} has changed")
    logger.info("%s holds this run, finished.", folder.path)
    if request.test and "test" not in record.scores:
        logger.warning("A finished run gains no test score: use `evaluate`.")
    group.on_main(folder.clear_checkpoints)
    return Translator(model.to(group.device), tokenizer)


def _new_record(
    request: Request, data: PreparedData, updater: Updater, state: TrainingState, earlier: RunRecord | None
) -> RunRecord:
    mixture, group = data.mixture, updater.group
    if earlier and state.is_over(updater.settings):  # an earlier command's machine did all the training
        return replace(earlier, license=request.license or earlier.license)
    return RunRecord(
        command=request.command,
        preset=request.preset,
        from_model=request.from_model,
        model_class=request.class_name,
        changed_code=changed_code(updater.model),
        license=request.license or (earlier.license if earlier else None),
        data=DataRecord(
            name=mixture.name,
            hub_id=mixture.corpora[0].hub_id,
            config=request.reading["config"],
            source=mixture.source,
            target=mixture.target,
            both_directions=mixture.both_directions,
            clean=request.reading["clean"],
            fingerprint=mixture.fingerprint,
            pairs=len(data.training.usable),
            validation_pairs=sum(map(len, data.scored["validation"].values())),
            skipped=data.training.skipped,
            corpora=mixture.parts,
            monolingual=mixture.files,
            directions=[list(direction) for direction in directions_of(updater.model.config)],
            tagged_targets=tagged_targets(updater.model.config),
        ),
        requested=request.requested,
        settings=asdict(updater.settings),
        parameters=updater.model.num_parameters(),
        processes=group.size,
        hardware=hardware(group),
        precision=group.precision,
        versions=versions(),
    )


def _announce(record: RunRecord, state: TrainingState, changed: list[str]) -> None:
    if state.step:
        logger.info(f"Resuming after update {state.step:,}.")
    skipped = record.data.skipped
    machine = record.hardware + ("" if record.precision == "no" else f" in {record.precision}")
    logger.info(
        f"Training {record.parameters:,} parameters on {record.data.pairs:,} pairs, with {machine}. "
        f"Skipped {skipped['empty']:,} empty pairs and {skipped['too_long']:,} too long."
    )
    if changed:
        logger.info(
            f"The model is not stock ({', '.join(changed[:5])}), so fast paths that would skip a change step "
            "aside. Compare it with a baseline at equal steps or epochs, not minutes."
        )
