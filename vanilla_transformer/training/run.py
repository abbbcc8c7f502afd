"""`train`, from a corpus to a folder that `from_pretrained` opens."""

import logging
import platform
import shutil
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import torch
from transformers import GenerationConfig

from ..data.batches import Updates
from ..data.corpus import Corpus
from ..data.tokens import TokenPairs, tokenise
from ..errors import UserError
from ..inference.evaluation import evaluate_pairs
from ..inference.metrics import check_language
from ..inference.translator import Translator, segment_limit
from ..runtime.files import flush_to_disk
from ..runtime.processes import Team
from ..sharing.card import write_card
from ..tokenization_vanilla_transformer import VanillaTransformerTokenizer
from .checkpoints import Checkpoint, save_checkpoint, share_checkpoint
from .folder import FORMAT_VERSION, Record, RunFolder
from .learner import Learner
from .loop import Loop, Position
from .recipes import Recipe, make_recipe
from .start import fit_to_budget, from_checkpoint, from_model, from_scratch

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Request:
    """What the user asked of `train`. Those from `save_every` on may change when a run resumes."""

    output: Path
    preset: str = "small"
    settings: dict[str, Any] = field(default_factory=dict)
    from_model: str | None = None
    save_every: int | None = None
    micro_batch_tokens: int | None = None
    test: bool = False
    license: str | None = None
    data_config: str | None = None
    command: str = ""


def train(corpus: Corpus, request: Request, team: Team) -> Record:
    """Start, resume or leave alone the run in `request.output`, and return its record."""
    check_language(corpus.target)
    if request.test and "test" not in corpus.splits:
        raise UserError(f"--test was given, but {corpus.name} has no test split beside its training pairs.")
    if team.total(corpus.fingerprint != team.on_main(lambda: corpus.fingerprint))[0]:
        raise UserError(f"{corpus.name} is not the same text on every machine.")
    folder, record = RunFolder(request.output), _new_record(corpus, request)
    earlier = team.on_main(folder.earlier_record)
    if earlier:
        folder.check_same_run(earlier, record)
        if earlier["status"] == "finished":
            logger.info("%s holds this run, finished.", folder.path)
            if request.test and "test" not in earlier["scores"]:
                logger.warning("--test changes no finished run: use `evaluate`.")
            if request.license not in (None, earlier["license"]):
                raise UserError(f"--license changes no finished run. State it in {folder.path}/README.md.")
            return earlier
        record = earlier | record | {"license": request.license or earlier["license"]}
    try:
        return _train(corpus, request, team, folder, record)
    except torch.OutOfMemoryError as error:
        raise UserError("Out of memory. Lower --micro-batch-tokens: an update keeps its size.") from error
    finally:
        folder.release()


def _train(corpus: Corpus, request: Request, team: Team, folder: RunFolder, record: Record) -> Record:
    texts, validation_texts = corpus.training_splits()
    recipe = make_recipe(request.preset, request.settings)
    team.on_main(folder.claim)
    checkpoint = share_checkpoint(folder.checkpoints, team)
    if checkpoint:
        model, tokenizer, recipe = from_checkpoint(checkpoint)
    elif request.from_model:
        model, tokenizer, recipe = from_model(recipe, request.from_model, request.settings)
    else:
        model, tokenizer, recipe = from_scratch(recipe, texts, team)
    model.config.source_language, model.config.target_language = corpus.source, corpus.target

    pairs = _usable(tokenise(texts, tokenizer, recipe.max_length), "training", recipe)
    validation = _usable(tokenise(validation_texts, tokenizer, recipe.max_length), "validation", recipe)
    splits = {"validation": validation_texts} | ({"test": corpus.splits["test"]} if request.test else {})
    for name, split in splits.items():
        _check_scorable(tokenise(split, tokenizer), name, segment_limit(model.config))
    updates = Updates(pairs, recipe.batch_tokens, recipe.seed, recipe.length_groups)
    learner = Learner(model, recipe, team, request.micro_batch_tokens)
    # Processes add up their gradients in another order after the first time, which would spoil a resume.
    learner.rehearse([pairs[int(pairs.usable[0])]])
    position = Position(**checkpoint.facts["position"]) if checkpoint else Position()
    if checkpoint:
        learner.restore(checkpoint.tensors, checkpoint.facts["scaler"])
        logger.info("Resuming after update %s.", f"{position.step:,}")
        del checkpoint
    else:
        learner.follow(recipe := fit_to_budget(learner, updates))

    record["data"] |= {"pairs": len(pairs.usable), "validation_pairs": len(validation_texts)}
    record["data"]["skipped"] = pairs.skipped
    record |= {"settings": asdict(recipe), "parameters": model.num_parameters()}
    if position.progress(recipe) < 1:  # otherwise the processes of an earlier command did the training
        record |= _machine(team)
    team.on_main(lambda: folder.write_record(record))
    logger.info(
        f"Training {record['parameters']:,} parameters on {len(pairs.usable):,} pairs, "
        f"with {record['hardware']}. "
        f"Skipped {pairs.skipped['empty']:,} empty pairs and {pairs.skipped['too_long']:,} too long."
    )

    def save() -> None:
        tensors, scaler = learner.state()
        facts: Record = {"position": asdict(position), "settings": asdict(recipe), "scaler": scaler}
        facts |= {"config": model.config.to_dict(), "tokenizer": tokenizer.backend_tokenizer.to_str()}
        with folder.writing():
            save_checkpoint(folder.checkpoints, position.step, Checkpoint(tensors, facts))

    team.accelerator.init_trackers("logs", {k: v for k, v in asdict(recipe).items() if v is not None})
    checks = Updates(validation, min(recipe.batch_tokens, learner.micro_batch_tokens))
    Loop(learner, updates, checks, folder, position, lambda: team.on_main(save), request.save_every).run()

    _set_decoding_defaults(learner, tokenizer)
    translator = Translator(model, tokenizer)
    record |= {
        "steps": position.step,
        "epochs": position.step / len(updates),
        "minutes": position.seconds / 60,
    }
    team.on_main(lambda: _save_model(translator, folder))
    record["scores"] = {
        name: evaluate_pairs(translator, split, corpus.target, team) for name, split in splits.items()
    }
    record["status"] = "finished"
    team.on_main(lambda: _finish(folder, record))
    return record


def _new_record(corpus: Corpus, request: Request) -> Record:
    data = {"name": corpus.name, "hub_id": corpus.hub_id, "config": request.data_config}
    return {
        "format_version": FORMAT_VERSION,
        "status": "running",
        "command": request.command,
        "preset": request.preset,
        "from": request.from_model and Path(request.from_model).as_posix(),
        "license": request.license,
        "data": data | {"source": corpus.source, "target": corpus.target, "fingerprint": corpus.fingerprint},
        "requested": request.settings,
    }


def _usable(pairs: TokenPairs, name: str, recipe: Recipe) -> TokenPairs:
    if not len(pairs.usable):
        raise UserError(
            f"No {name} pair is left: {pairs.skipped['empty']:,} are empty, "
            f"and {pairs.skipped['too_long']:,} have more than --max-length {recipe.max_length} tokens."
        )
    return pairs


def _check_scorable(pairs: TokenPairs, name: str, limit: int) -> None:
    """Scoring skips nothing, so find before training what would stop it afterwards."""
    row = int(pairs.lengths[:, 0].argmax())
    if (length := pairs.lengths[row, 0]) > limit:
        raise UserError(
            f"The source of {name} pair {row + 1:,} has {length:,} tokens; the limit is {limit:,}."
        )


def _machine(team: Team) -> Record:
    if team.device.type == "cuda":
        hardware = f"{team.size} × {torch.cuda.get_device_name(team.device)}"
    elif team.device.type == "cpu":
        hardware = f"{team.size * torch.get_num_threads()} CPU threads ({platform.machine()})"
    else:
        hardware = f"{team.size} × {team.device.type}"
    return {"processes": team.size, "hardware": hardware, "precision": str(team.accelerator.mixed_precision)}


def _set_decoding_defaults(learner: Learner, tokenizer: VanillaTransformerTokenizer) -> None:
    """What `Translator` and a bare `generate()` will do with the model."""
    config, recipe = learner.model.config, learner.recipe
    config.use_cache, tokenizer.model_max_length = True, recipe.max_length
    learner.model.generation_config = GenerationConfig(
        num_beams=recipe.beams,
        length_penalty=recipe.length_penalty if recipe.beams > 1 else None,
        # Above 1, `generate()`'s own penalty would keep it looking for ever longer translations.
        early_stopping=True if recipe.beams > 1 and recipe.length_penalty > 1 else None,
        max_length=recipe.max_length,
        suppress_tokens=[tokenizer.pad_token_id, tokenizer.unk_token_id, tokenizer.bos_token_id],
        begin_suppress_tokens=[config.eos_token_id],
        pad_token_id=config.pad_token_id,
        bos_token_id=config.bos_token_id,
        eos_token_id=config.eos_token_id,
        decoder_start_token_id=config.decoder_start_token_id,
    )


def _save_model(translator: Translator, folder: RunFolder) -> None:
    with folder.writing():
        translator.model.save_pretrained(folder.path)
        translator.tokenizer.save_pretrained(folder.path)
        for weights in folder.path.glob("model*.safetensors"):  # safetensors makes them private
            shutil.copymode(folder.path / "config.json", weights)


def _finish(folder: RunFolder, record: Record) -> None:
    """The record is written last: until it says "finished", the same command redoes these steps."""
    with folder.writing():
        write_card(folder.path, record)
        for path in filter(Path.is_file, folder.path.glob("[!.]*")):
            flush_to_disk(path)
    folder.write_record(record)
    shutil.rmtree(folder.checkpoints)
