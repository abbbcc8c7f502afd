"""After the last update: choosing the weights, scoring them, and saving the model with its card."""

import inspect
import logging
import shutil
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from statistics import fmean
from typing import Any

from datasets import Dataset

from ..changes import differing_code, is_ours
from ..configuration_vanilla_transformer import copy_code
from ..data.cache import scan
from ..data.directions import Direction
from ..errors import UserError
from ..inference.evaluation import translate_whole
from ..inference.metrics import score
from ..inference.model_files import vocabulary_digest
from ..inference.translator import Translator
from ..runtime.console import few_warnings
from ..runtime.files import flush_to_disk
from ..runtime.processes import ProcessGroup
from ..sharing.card import CURVE, write_card
from . import back_translation
from .folder import RunFolder
from .loop.state import TrainingState, copy_weights, set_weights
from .loop.validation import learnt_placeholders
from .prepared import PreparedData
from .record import RunRecord
from .request import Request
from .start import share_model

logger = logging.getLogger(__name__)


@few_warnings()
def finish(
    translator: Translator,
    state: TrainingState,
    data: PreparedData,
    record: RunRecord,
    folder: RunFolder,
    group: ProcessGroup,
) -> RunRecord:
    def score_split(name: str) -> dict[str, Any]:
        return _combined({d: _score(translator, pairs, d, group) for d, pairs in data.scored[name].items()})

    set_weights(translator.model, state.average())
    saved_step, validation = state.step, score_split("validation")
    if state.best_weights and state.best_step < state.step:
        # BLEU often goes on rising after the loss has turned, so BLEU decides between the two.
        last_weights, last_bleu = copy_weights(translator.model), validation["bleu"]
        set_weights(translator.model, state.best_weights)
        earlier = score_split("validation")
        if earlier["bleu"] >= last_bleu:
            saved_step, validation = state.best_step, earlier
            verdict = "The run overfitted, so those earlier weights are saved"
        else:
            set_weights(translator.model, last_weights)
            verdict = "The last weights translate better all the same, and are saved"
        logger.warning(
            f"The validation loss was lowest at update {state.best_step:,} of {state.step:,}. {verdict}: "
            f"BLEU was {earlier['bleu']:.2f} then, and {last_bleu:.2f} at the end."
        )
    if data.monolingual and not state.back_translations:
        logger.warning("The run ended before it back-translated, so the `monolingual` text was not used.")
    if data.augmentation:
        translator.model.config.placeholders = group.on_main(
            lambda: learnt_placeholders(translator.model, data)
        )
    record = replace(
        record,
        status="finished",
        steps=state.step,
        epochs=state.step / len(data.sampler),
        minutes=state.seconds / 60,
        stopped_early=state.stopped,
        saved_step=saved_step,
        back_translated=back_translation.count(state.back_translations.get("pairs")),
        scores={name: validation if name == "validation" else score_split(name) for name in data.scored},
    )
    group.on_main(lambda: _save(translator, record, folder))
    return record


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


def _score(
    translator: Translator, pairs: Dataset, direction: Direction, group: ProcessGroup
) -> dict[str, Any]:
    sources, references = zip(*scan(pairs), strict=True)
    translations = translate_whole(translator, sources, group, **direction._asdict())
    scores = group.on_main(lambda: score(translations, references, direction.target))
    return scores | {"sentences": len(sources)}


def _combined(scores: dict[Direction, dict[str, Any]]) -> dict[str, Any]:
    """The scores of the one direction, or the mean of several with each one's own under "directions"."""
    each = list(scores.values())
    if len(each) == 1:
        return each[0]
    combined: dict[str, Any] = {name: fmean(one[name] for one in each) for name in ("bleu", "chrf")}
    for name in ("signature", "chrf_signature"):
        combined[name] = " + ".join(dict.fromkeys(one[name] for one in each))
    combined["sentences"] = sum(one["sentences"] for one in each)
    return combined | {"directions": {"-".join(d): d._asdict() | one for d, one in scores.items()}}


def _save(translator: Translator, record: RunRecord, folder: RunFolder) -> None:
    """The record is written last: until it says "finished", the same command redoes these steps."""
    model, tokenizer = translator.model, translator.tokenizer
    with folder.writing():
        if not (folder.path / "config.json").exists():  # or an earlier try wrote these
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
