"""After the last update: choosing the weights, and saving the model with its scores and its card."""

import inspect
import logging
import shutil
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ..changes import differing_code, is_ours
from ..configuration_vanilla_transformer import copy_code
from ..errors import UserError
from ..inference.model_files import vocabulary_digest
from ..inference.translator import Translator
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
from .selection import Choice, Scorer, best_of_run, no_worse_than
from .start import share_model

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Fitted:
    """A run after its last update."""

    translator: Translator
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
    scores = {name: run.scorer(name).scores({}) for name in data.scored if name != "validation"}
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
        scores={"validation": choice.scores} | scores,
    )
    group.on_main(lambda: _compare_with_parent(record))
    group.on_main(lambda: _save(translator, record, folder))
    return record


def _compare_with_parent(record: RunRecord) -> None:
    if record.kept_parent:
        logger.warning(
            "No weights beat the parent's on the validation set, so the parent's weights are saved."
        )
        return
    parent, own = record.parent_scores.get("validation"), record.scores["validation"]
    before, after = parent.get("directions", {"": parent}) if parent else {}, own.get("directions", {"": own})
    for name, old in before.items():
        if (bleu := after[name]["bleu"]) < old["bleu"]:
            logger.warning(
                f"The model is worse than its parent{f' in {name}' if name else ''}: its validation BLEU is "
                f"{bleu:.2f}, against {old['bleu']:.2f}."
            )
    if parent and own["bleu"] == parent["bleu"]:
        logger.info(
            "BLEU equals the parent's, but the references are likelier, so the new weights are saved."
        )
    if record.kept_change not in (None, 1):
        logger.info(
            f"The saved weights lie {record.kept_change:.0%} of the way from the parent's to the run's."
        )
    if before and not record.settings["anchor"]:
        logger.warning("With no `anchor`, the model may score far below its parent on other subjects.")


def reopen(record: RunRecord, request: Request, folder: RunFolder, group: ProcessGroup) -> Translator:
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
    return Translator(model.to(group.device), tokenizer)


def _save(translator: Translator, record: RunRecord, folder: RunFolder) -> None:
    """The record is written last: until it says "finished", the same command redoes these steps."""
    model, tokenizer = translator.model, translator.tokenizer
    with folder.writing():
        # If config.json exists, an interrupted save wrote the card and the curve, not the user.
        if not (folder.path / "config.json").exists():
            folder.keep_users_files(["README.md", CURVE])
        _ship_own_class(model, folder.path)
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


def _ship_own_class(model: Any, folder: Path) -> None:
    """Save a subclass's module beside the weights. A script or a notebook is no module, and stays behind."""
    kind = type(model)
    file = Path(getattr(inspect.getmodule(kind), "__file__", None) or "")
    importable = kind.__module__ != "__main__" and kind.__qualname__ == kind.__name__
    if not is_ours(kind) and importable and file.suffix == ".py" and file.stem != "__init__":
        with suppress(FileNotFoundError):  # it imports from a parent package, which cannot travel
            copy_code(file, folder)
            model.config.auto_map = {"AutoModelForSeq2SeqLM": f"{file.stem}.{kind.__name__}"}
