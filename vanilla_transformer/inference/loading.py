"""Opening a translation model, from a folder, the Hub or an unfinished run. No file of it is run."""

import json
import logging
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import torch

from ..configuration_vanilla_transformer import VanillaTransformerConfig
from ..data.directions import choose_direction
from ..errors import UserError
from ..modeling_vanilla_transformer import VanillaTransformerForConditionalGeneration as Model
from ..runtime.checkpoints import Checkpoint, has_checkpoint, load_checkpoint
from ..runtime.console import no_progress_bars
from ..saving import OtherCodeError, check_code, saved_class
from ..sentencepiece_backend import backend_from_str
from ..tokenization_vanilla_transformer import VanillaTransformerTokenizer
from .exported_model import ExportConfig, find_export, is_export, needs_pytorch, read_export_config
from .marian import languages, load_marian
from .model_checks import check_generation_config, check_weights, load_tokenizer
from .model_files import ModelFiles, check_options
from .provenance import lineage
from .pytorch.generation import generation_config

logger = logging.getLogger(__name__)


def load_model(
    name: str | Path,
    dtype: torch.dtype = torch.float32,
    *,
    model_class: type[Model] | None = None,
    preferred_class: type[Model] | None = None,
    **options: Any,
) -> tuple[Model, VanillaTransformerTokenizer]:
    """The model, on the CPU, and its tokenizer. `options` are those of `from_pretrained`, such as `revision`.

    It opens as `model_class`, or else as the class that saved it. If several imported classes have that one's
    name, it is the one that `preferred_class` is or inherits from.
    """
    if is_export(name, **options):
        raise needs_pytorch(name, "this")
    files = ModelFiles(name, options)
    if checkpoint := _latest_checkpoint(Path(name)):
        step = checkpoint.facts["position"]["step"]
        logger.warning(
            "The run in %s has not finished: this is its checkpoint at update %s.", name, f"{step:,}"
        )
        model_class, _ = class_and_config(files, checkpoint.facts["config"], model_class, preferred_class)
        model, tokenizer = from_checkpoint(checkpoint, name, model_class, _attention(files, options))
        model.lineage = lineage(name)
        return model.to(dtype).eval(), tokenizer

    settings = _read_settings(files)
    if settings.get("model_type") == "marian":
        with no_progress_bars():
            model, tokenizer = load_marian(files, model_class or Model, _attention(files, options))
        return model.to(dtype), tokenizer
    model_class, config = class_and_config(files, settings, model_class, preferred_class)
    check_weights(files, model_class, config)
    check_generation_config(files, config)
    tokenizer = load_tokenizer(files, config, settings.get("vocabulary_digest"))
    with files.reading("model.safetensors"), _refusing_other_code(), no_progress_bars():
        model = model_class.from_pretrained(
            name, dtype=dtype, use_safetensors=True, **options | files.options
        )
    return model, tokenizer


def _attention(files: ModelFiles, options: dict[str, Any]) -> str | None:
    """The one option for a model that Transformers does not open itself."""
    check_options(files.name, options, "attn_implementation")
    return options.get("attn_implementation")


def target_language(
    name: str | Path, source: str | None = None, revision: str | None = None, target: str | None = None
) -> str | None:
    """The language that a model writes, of those given, without opening its weights if it is finished."""
    if folder := find_export(name, revision=revision):
        settings = vars(read_export_config(folder) or ExportConfig())
    elif checkpoint := _latest_checkpoint(Path(name)):
        settings = checkpoint.facts["config"]
    else:
        settings = _read_settings(files := ModelFiles(name, {"revision": revision}))
        settings = languages(files) if settings.get("model_type") == "marian" else settings
    config = SimpleNamespace(**vars(ExportConfig()) | settings)  # with defaults for what an older one lacks
    return choose_direction(config, source, target).target or None


def from_checkpoint(
    checkpoint: Checkpoint, run: str | Path, model_class: type[Model] | None, attention: str | None = None
) -> tuple[Model, VanillaTransformerTokenizer]:
    facts, settings = checkpoint.facts, checkpoint.facts["settings"]
    tokenizer = VanillaTransformerTokenizer(
        settings["tokenizer"],
        tokenizer_object=backend_from_str(facts["tokenizer"]),
        model_max_length=settings["max_length"],
    )
    model_class, config = class_and_config(ModelFiles(run, {}), facts["config"], model_class)
    config._attn_implementation = attention
    model = model_class(config)
    with _refusing_other_code():
        check_code(model)
    saved, wanted = checkpoint.of_kind("weight"), unique_state(model)
    for name in sorted(saved.keys() | wanted.keys()):
        if name not in saved or name not in wanted or saved[name].shape != wanted[name].shape:
            raise UserError(f"The checkpoint in {run} does not fit {model_class.__name__}: {name} differs.")
        wanted[name].copy_(saved[name])
    search = (settings["beams"], settings["length_penalty"], settings["max_length"])
    inherited = facts.get("search") or {"suppress_tokens": facts.get("suppressed") or []}  # as 0.3 saved it
    model.generation_config = generation_config(config, tokenizer, *search, inherited)
    return model, tokenizer


def unique_state(model: torch.nn.Module) -> dict[str, torch.Tensor]:
    """The weights and buffers that a model saves, with a tied one under its first name alone."""
    first_names = dict(model.named_parameters()) | dict(model.named_buffers())
    return {name: tensor for name, tensor in model.state_dict().items() if name in first_names}


def _latest_checkpoint(folder: Path) -> Checkpoint | None:
    """None unless the folder holds an unfinished run. A kill can leave checkpoints beside a finished one."""
    if not has_checkpoint(folder / "checkpoints"):
        return None
    with suppress(OSError, ValueError, KeyError, TypeError):
        if json.loads((folder / "run.json").read_bytes())["status"] == "finished":
            return None
    return load_checkpoint(folder / "checkpoints")


def _read_settings(files: ModelFiles) -> dict[str, Any]:
    if (settings := files.json("config.json")) is not None:
        return settings
    if files.find("adapter_config.json"):
        raise UserError(
            f"{files.name} holds a PEFT adapter, not a whole model. Merge it first: save the model that "
            "merge_and_unload() returns, with its tokenizer. Or use Translator(peft_model, tokenizer)."
        )
    if files.find("run.json"):
        raise UserError(f"The run in {files.name} has no config.json, and has not saved a checkpoint yet.")
    if not files.is_local:
        raise UserError(f"The model {files.name} is not a folder here, and the Hub supplied no config.json.")
    raise UserError(f"{files.name} is not a model's folder: it has no config.json.")


def class_and_config(
    files: ModelFiles,
    settings: dict[str, Any],
    model_class: type[Model] | None,
    preferred: type[Model] | None = None,
) -> tuple[Any, Any]:
    """The class that was given, or else the one that saved the model, and its config."""
    name, kind = files.name, settings.get("model_type")
    if kind != VanillaTransformerConfig.model_type and not settings.get("changed_code") and not model_class:
        raise UserError(
            f"By its config.json, {name} is a model of type {kind}, not vanilla_transformer or marian."
        )
    if not settings.get("is_encoder_decoder", True):
        raise UserError(f"{name} is an encoder alone, so it cannot translate.")
    with files.reading("config.json"), _refusing_other_code():
        chosen: Any = model_class or saved_class(settings, Model, name, preferred)
        return chosen, chosen.config_class.from_dict(settings | {"name_or_path": name})


@contextmanager
def _refusing_other_code() -> Iterator[None]:
    try:
        yield
    except OtherCodeError as error:
        raise UserError(str(error)) from None
