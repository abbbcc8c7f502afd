"""After the last update: choosing the weights, and saving the model with its scores and its card."""

import logging
import shutil
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ..changes import differing_code
from ..errors import UserError
from ..inference.engine import ALPHA
from ..inference.model_files import vocabulary_digest
from ..inference.pytorch.generation import generation_config
from ..inference.translator import BareTranslator
from ..runtime.files import flush_to_disk
from ..runtime.processes import ProcessGroup
from ..sharing.card import CURVE, write_card
from .folder import RunFolder
from .loop.state import TrainingState, set_weights
from .loop.validation import learnt_placeholders
from .plan import Plan
from .prepared import PreparedData
from .record import RunRecord
from .request import Request
from .selection import (
    NAMES,
    Choice,
    Scorer,
    Scores,
    best_of_run,
    deciding_metric,
    fit_length_penalty,
    no_worse_than,
)
from .start import share_model
from .verdict import gains, verdict

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Fitted:
    """A run after its last update."""

    translator: BareTranslator
    state: TrainingState
    data: PreparedData
    plan: Plan
    record: RunRecord
    group: ProcessGroup

    def scorer(self, split: str = "validation") -> Scorer:
        return Scorer(self.translator, self.data.scored[split], self.group)


def choose_weights(run: Fitted) -> Choice:
    """The best of the run, or the parent's if they score higher. The run's model is left with them."""
    choice = best_of_run(run.scorer(), run.state)
    if (parent := run.state.parent_weights) and run.record.parent_scores:
        before = Choice(parent, run.record.parent_scores["validation"], step=0, share=0.0)
        choice = no_worse_than(before, choice, run.scorer())
    set_weights(run.translator.model, choice.weights)
    return choice


def choose_back_translated(run: Fitted, without: Choice, made: Choice) -> tuple[Choice, dict[str, Any]]:
    """The weights that were trained with back-translations, if they are better, and a report on them."""
    choice = no_worse_than(without, replace(made, step=run.state.step), run.scorer())
    kept = choice is not without
    report = {
        "without": without.scores["bleu"],
        "with": (choice if kept else made).scores["bleu"],
        "kept": kept,
    }
    logger.log(
        logging.INFO if kept or not run.group.is_main else logging.WARNING,
        f"Validation BLEU is {report['with']:.2f} with back-translation and {report['without']:.2f} without, "
        f"so the model that was trained {'with' if kept else 'without'} it is saved.",
    )
    return choice, report


def finish(run: Fitted, choice: Choice, folder: RunFolder) -> RunRecord:
    """Score the chosen weights, and save them with their card and their record."""
    state, data, translator, group = run.state, run.data, run.translator, run.group
    set_weights(translator.model, choice.weights)
    if data.augmentation:
        translator.model.config.placeholders = group.on_main(
            lambda: learnt_placeholders(translator.model, data)
        )
    choice, fitted_penalty = _with_fitted_length_penalty(run, choice)
    judged = {
        name: run.scorer(name).judge(choice.weights, choice.step)
        for name in data.scored
        if name != "validation"
    }
    scores = {name: _tested(run, name, each) for name, each in ({"validation": choice} | judged).items()}
    record = replace(
        run.record,
        status="finished",
        steps=state.step,
        epochs=state.step / len(data.sampler),
        minutes=state.seconds / 60,
        stopped_early=state.stopped,
        saved_step=choice.step,
        kept_parent=choice.step == 0,
        kept_change=choice.share,
        fitted_length_penalty=fitted_penalty,
        scores=scores,
        gains=[] if choice.step == 0 else gains(scores, run.record.parent_scores),
        verdict=verdict(run.scorer(), choice.scores, run.plan.settings, state.step),
    )
    group.on_main(lambda: _compare_with_parent(record))
    group.on_main(lambda: _save(translator, record, folder))
    return record


def _with_fitted_length_penalty(run: Fitted, choice: Choice) -> tuple[Choice, float | None]:
    """A penalty that the user chose stays, and so do a parent's and the paper's."""
    record, settings = run.record, run.plan.settings
    is_chosen = "length_penalty" in record.requested and "length_penalty" not in record.left_open
    if is_chosen or record.from_model or settings.length_penalty == ALPHA or settings.beams == 1:
        return choice, None
    fitted, alpha = fit_length_penalty(run.scorer(), choice, settings.length_penalty)
    if alpha == settings.length_penalty:
        return choice, None
    model, tokenizer = run.translator.model, run.translator.tokenizer
    model.generation_config = generation_config(
        model.config, tokenizer, settings.beams, alpha, settings.max_length
    )
    logger.info(f"The model's length penalty is {alpha}, which scores higher than {settings.length_penalty}.")
    return fitted, alpha


def _tested(run: Fitted, split: str, choice: Choice) -> Scores:
    """With the chance that a difference from the parent is luck."""
    if not (run.state.parent_weights and run.record.parent_scores and choice.step):
        return choice.scores
    return run.scorer(split).with_p_values(choice, run.state.parent_weights)


def _compare_with_parent(record: RunRecord) -> None:
    if record.kept_parent:
        logger.warning(
            "No weights beat the parent's on the validation set, so the parent's weights are saved."
        )
        return
    parent, own = record.parent_scores.get("validation"), record.scores["validation"]
    before, after = parent.get("directions", {"": parent}) if parent else {}, own.get("directions", {"": own})
    for name, old in before.items():
        metric = deciding_metric(old, after[name])
        if after[name][metric] < old[metric]:
            logger.warning(
                f"The model is worse than its parent{f' in {name}' if name else ''}: its validation "
                f"{NAMES[metric]} is {after[name][metric]:.2f}, against {old[metric]:.2f}."
            )
    if parent and own[metric := deciding_metric(parent, own)] == parent[metric]:
        logger.info(
            f"{NAMES[metric]} equals the parent's, but the references are likelier, "
            "so the new weights are saved."
        )
    if record.kept_change not in (None, 1):
        logger.info(
            f"The saved weights lie {record.kept_change:.0%} of the way from the parent's to the run's."
        )
    if before and not record.settings["anchor"]:
        logger.warning("With no `anchor`, the model may score far below its parent on other subjects.")


def reopen(record: RunRecord, request: Request, folder: RunFolder, group: ProcessGroup) -> BareTranslator:
    """Open the model of a run that has already finished, and leave its files as they are."""
    if request.license not in (None, record.license):
        raise UserError(f"`license` changes no finished run. State it in {folder.path}/README.md.")
    model, tokenizer = share_model(str(folder.path), request.model_class, group)
    if edited := differing_code(record.changed_code, model):
        raise folder.different_run(f"the code of {', '.join(edited)} has changed")
    logger.info("%s holds this run, finished.", folder.path)
    if request.test and "test" not in record.scores:
        logger.warning("A finished run gains no test score: use `evaluate`.")
    group.on_main(folder.clear_checkpoints)
    return BareTranslator(model.to(group.device), tokenizer)


def _save(translator: BareTranslator, record: RunRecord, folder: RunFolder) -> None:
    """The record is written last: until it says "finished", the same command redoes these steps."""
    model, tokenizer = translator.model, translator.tokenizer
    with folder.writing():
        # If config.json exists, an interrupted save wrote the card and the curve, not the user.
        if not (folder.path / "config.json").exists():
            folder.keep_users_files(["README.md", CURVE])
        model.lineage = record.lineage
        model.config.vocabulary_digest = vocabulary_digest(tokenizer)
        model.save_pretrained(folder.path)
        del model.config.vocabulary_digest  # a later save may go with another tokenizer
        tokenizer.save_pretrained(folder.path)
        for weights in folder.path.glob("model*.safetensors"):  # safetensors makes them private
            shutil.copymode(folder.path / "config.json", weights)
        write_card(folder.path, record.to_json())
        for path in filter(Path.is_file, folder.path.glob("[!.]*")):
            flush_to_disk(path)
    folder.write_record(record)
    folder.clear_checkpoints()
