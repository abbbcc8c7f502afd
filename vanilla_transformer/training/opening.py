"""Opening a saved model in every process of a run: its parent, or its own if it has already finished."""

import logging
from typing import Any

from ..changes import differing_code
from ..errors import UserError
from ..inference.loading import class_and_config, load_model
from ..inference.model_files import ModelFiles
from ..inference.translator import BareTranslator
from ..runtime.checkpoints import unique_state
from .run import ActiveRun, set_weights

logger = logging.getLogger(__name__)


def open_model(run: ActiveRun, name: str, revision: str | None = None) -> BareTranslator:
    """Load a saved model in the main process and send it to the others, which may not see its folder."""
    loaded, preferred = [], run.request.model_class

    def load() -> tuple[dict[str, Any], Any, Any]:
        model, tokenizer = load_model(name, preferred_class=preferred, revision=revision)
        loaded.append(model)
        model._note_code()
        return model.config.to_dict(), model.generation_config, tokenizer

    config, search, tokenizer = run.group.on_main(load)
    weights = run.group.share_tensors(unique_state(loaded[0]) if loaded else {})
    if loaded:
        return BareTranslator(loaded[0], tokenizer)
    model_class, config = class_and_config(ModelFiles(name, {}), config, None, preferred)
    model = model_class(config)
    model.generation_config = search
    set_weights(model, weights)
    return BareTranslator(model, tokenizer)


def reopen(run: ActiveRun) -> None:
    """Open the model of a run that has already finished, and leave its files as they are."""
    assert run.earlier
    request, run.record = run.request, run.earlier
    if request.license not in (None, run.record.license):
        raise UserError(f"`license` changes no finished run. State it in {request.output}/README.md.")
    saved = open_model(run, str(request.output))
    if edited := differing_code(run.record.changed_code, saved.model):
        raise request.different_run(f"the code of {', '.join(edited)} has changed")
    logger.info("%s holds this run, finished.", request.output)
    if request.test and "test" not in run.record.scores:
        logger.warning("A finished run gains no test score: use `evaluate`.")
    run.group.on_main(lambda: run.folder.clear_checkpoints(run.record.keep_checkpoints))
    run.model, run.tokenizer = saved.model.to(run.group.device), saved.tokenizer
