"""Opening a translation model, from a folder, the Hub or an unfinished run. No file of the model is run.

Its files are checked against each other first, so that a damaged one is named before anything large is built.
"""

import json
import logging
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import torch
from safetensors import safe_open
from transformers import GenerationConfig, PreTrainedConfig

from ..configuration_vanilla_transformer import VanillaTransformerConfig
from ..data.directions import choose_direction
from ..errors import UserError
from ..modeling_vanilla_transformer import VanillaTransformerForConditionalGeneration as Model
from ..runtime.checkpoints import Checkpoint, has_checkpoint, load_checkpoint, unique_state
from ..runtime.console import no_progress_bars
from ..runtime.devices import choose_device, side_by_side
from ..saving_variants import check_code, saved_class
from ..tokenization_vanilla_transformer import SENTENCEPIECE, SENTENCEPIECE_FILES, VanillaTransformerTokenizer
from .model_files import ModelFiles, check_options, is_export, needs_pytorch, vocabulary_digest
from .provenance import lineage
from .pytorch.engine import TorchEngine
from .pytorch.generation import check_values, generation_config

logger = logging.getLogger(__name__)
PADDING_ROWS = 128  # a model may have this many more rows than tokens, to reach a round number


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
        raise needs_pytorch(name, "this use of it")
    files = ModelFiles(name, options)
    if checkpoint := _latest_checkpoint(Path(name)):
        if Path(name).is_dir():
            step = checkpoint.facts["position"]["step"]
            logger.warning(f"The run in {name} has not finished: this is its checkpoint at update {step:,}.")
        model_class, _ = class_and_config(files, checkpoint.facts["config"], model_class, preferred_class)
        model, tokenizer = from_checkpoint(checkpoint, name, model_class, _attention(files, options))
        model.lineage = lineage(name)
        return model.to(dtype).eval(), tokenizer

    settings = _read_settings(files)
    if settings.get("model_type") == "marian":
        from .marian import load_marian

        with no_progress_bars():
            model, tokenizer = load_marian(files, model_class or Model, _attention(files, options))
        return model.to(dtype), tokenizer
    model_class, config = class_and_config(files, settings, model_class, preferred_class)
    check_weights(files, model_class, config)
    check_generation_config(files, config)
    tokenizer = load_tokenizer(files, config, settings.get("vocabulary_digest"))
    with files.reading("model.safetensors"), no_progress_bars():
        model = model_class.from_pretrained(
            name, dtype=dtype, use_safetensors=True, **options | files.options
        )
    return model, tokenizer


def load_in_dtype(
    name: str | Path, device: Any, dtype: str | torch.dtype | None, **options: Any
) -> tuple[Model, VanillaTransformerTokenizer, bool]:
    """The model on its device, its tokenizer, and whether to search in int8."""
    kind = str(dtype or options.pop("torch_dtype", None) or "float32").removeprefix("torch.")
    if kind not in ("float32", "bfloat16", "float16", "int8", "float64"):
        raise UserError(f"`dtype` must be float32, bfloat16, float16 or int8, not {dtype!r}.")
    device = choose_device(device or ("cpu" if kind == "int8" else None))
    if (int8 := kind == "int8") and device.type != "cpu":
        raise UserError("int8 is for a CPU. On a GPU, set `dtype` to float16 or bfloat16.")
    # OpenMP gives each calling thread helpers of its own. Idle ones here would slow down a server's thread.
    with side_by_side(1, one_thread_each=True):
        model, tokenizer = load_model(name, torch.float32 if int8 else getattr(torch, kind), **options)
        if int8 and not getattr(TorchEngine(model, tokenizer, 1, int8=True).network, "is_int8", False):
            logger.warning("%s runs in float32: int8 needs the stock model, sdpa and an x86 processor.", name)
    return model.to(device), tokenizer, int8


def _attention(files: ModelFiles, options: dict[str, Any]) -> str | None:
    """`attn_implementation`, the only option for a model that Transformers does not open itself."""
    check_options(files.name, options, "attn_implementation")
    return options.get("attn_implementation")


def target_language(
    name: str | Path, source: str | None = None, revision: str | None = None, target: str | None = None
) -> str | None:
    """The model's target language that fits `source` and `target`. A finished model's weights stay unread."""
    from .exported_model import ExportConfig, export_folder, read_export_config

    if is_export(name, revision=revision):
        settings = vars(read_export_config(export_folder(name, revision=revision)) or ExportConfig())
    elif checkpoint := _latest_checkpoint(Path(name)):
        settings = checkpoint.facts["config"]
    else:
        settings = _read_settings(files := ModelFiles(name, {"revision": revision}))
        if settings.get("model_type") == "marian":
            from .marian import languages

            settings = languages(files)
    config = SimpleNamespace(**vars(ExportConfig()) | settings)  # with defaults for what an older one lacks
    return choose_direction(config, source, target).target or None


def from_checkpoint(
    checkpoint: Checkpoint, run: str | Path, model_class: type[Model] | None, attention: str | None = None
) -> tuple[Model, VanillaTransformerTokenizer]:
    from ..sentencepiece_backend import backend_from_str

    facts, settings = checkpoint.facts, checkpoint.facts["settings"]
    tokenizer = VanillaTransformerTokenizer(
        settings["tokenizer"],
        tokenizer_object=backend_from_str(facts["tokenizer"]),
        model_max_length=settings["max_length"],
    )
    model_class, config = class_and_config(ModelFiles(run, {}), facts["config"], model_class)
    config._attn_implementation = attention
    model = model_class(config)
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


def _latest_checkpoint(path: Path) -> Checkpoint | None:
    """None unless the path is a checkpoint's file, or the folder of an unfinished run."""
    if path.is_file() and path.suffix == ".safetensors":
        return load_checkpoint(path)
    if not has_checkpoint(path / "checkpoints"):
        return None
    is_finished = (path / "config.json").exists()  # if the record is lost
    with suppress(OSError, ValueError, KeyError, TypeError):
        is_finished = json.loads((path / "run.json").read_bytes())["status"] == "finished"
    return None if is_finished else load_checkpoint(path / "checkpoints")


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
    with files.reading("config.json"):
        chosen: Any = model_class or saved_class(settings, Model, name, preferred)
        return chosen, chosen.config_class.from_dict(settings | {"name_or_path": name})


def check_weights(files: ModelFiles, model_class: type, config: Any) -> None:
    saved = {name.removeprefix("model."): shape for name, shape in _weight_shapes(files).items()}
    problem = f"config.json in {files.name} does not fit model.safetensors"
    if config.encoder_layers + config.decoder_layers > len(saved):  # building them would be slow
        raise UserError(f"{problem}: it has more layers than there are weights.")
    with files.reading("config.json"), torch.device("meta"):
        state = model_class(config).state_dict(keep_vars=True)
    wanted = {name.removeprefix("model."): tensor for name, tensor in state.items()}
    # Tied weights are saved under one of their names.
    supplied = {id(tensor) for name, tensor in wanted.items() if name in saved}
    for name, tensor in wanted.items():
        if id(tensor) not in supplied:
            raise UserError(f"{problem}, which lacks weights, such as {name}.")
        if name in saved and saved[name] != tensor.shape:
            raise UserError(f"{problem}: {name} is {[*saved[name]]} there, and {[*tensor.shape]} by it.")
    if unused := sorted(saved.keys() - wanted.keys()):
        raise UserError(f"{problem}: {model_class.__name__} has no place for {unused[0]}.")


def _weight_shapes(files: ModelFiles) -> dict[str, tuple[int, ...]]:
    """Read from the files' headers, without loading the weights."""
    shards = ["model.safetensors"]
    if not files.find(shards[0]) and (index := files.json("model.safetensors.index.json")):
        with files.reading("model.safetensors.index.json"):
            shards = sorted(set(index["weight_map"].values()))
    shapes: dict[str, tuple[int, ...]] = {}
    for file in shards:
        with files.reading(file), safe_open(files.require(file), "pt") as weights:
            names = weights.keys()
            shapes |= {name: tuple(weights.get_slice(name).get_shape()) for name in names}
    return shapes


def check_generation_config(files: ModelFiles, config: PreTrainedConfig) -> None:
    """Transformers would take a damaged file for a missing one, and say nothing."""
    file = "generation_config.json"
    if (settings := files.json(file)) is None:
        logger.warning("%s has no %s, so the search has the paper's settings.", files.name, file)
        return
    with files.reading(file):
        check_values(GenerationConfig.from_dict(settings), config.vocab_size)


def load_tokenizer(
    files: ModelFiles, config: PreTrainedConfig, digest: str | None
) -> VanillaTransformerTokenizer:
    """The tokenizer, unless it is another model's. Without a `digest`, only its size can show that."""
    kind = (files.json("tokenizer_config.json") or {}).get("kind")
    for file in ("tokenizer.json", *(SENTENCEPIECE_FILES.values() if kind == SENTENCEPIECE else ())):
        files.require(file)
    with files.reading("tokenizer.json or tokenizer_config.json"):
        tokenizer = VanillaTransformerTokenizer.from_pretrained(files.name, **files.options)
        if not tokenizer.model_max_length >= 2:
            raise ValueError("model_max_length must be at least 2")
    problem = f"tokenizer.json in {files.name} is not this model's"
    sizes = f"it has {len(tokenizer):,} tokens, and the weights {config.vocab_size:,}"
    spare = config.vocab_size - len(tokenizer)
    if spare < 0 or (spare and not digest and Path(files.name, "run.json").is_file()):
        raise UserError(f"{problem}: {sizes}.")
    if digest and digest != vocabulary_digest(tokenizer):
        raise UserError(f"{problem}: its vocabulary is not the one that config.json records.")
    if spare >= PADDING_ROWS:
        logger.warning("Perhaps %s: %s.", problem, sizes)
    if config.eos_token_id != tokenizer.eos_token_id and not isinstance(config.eos_token_id, list):
        raise UserError(f"config.json in {files.name} has another eos_token_id than its tokenizer.")
    if (config.decoder_start_token_id or 0) not in range(config.vocab_size):
        raise UserError(f"config.json in {files.name} has a decoder_start_token_id that is no token's.")
    return tokenizer
