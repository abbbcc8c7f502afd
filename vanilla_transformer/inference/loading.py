"""Opening a saved translation model, from a folder or the Hub, without running or unpickling its files."""

from pathlib import Path
from typing import Any

import torch
from huggingface_hub.errors import StrictDataclassError
from safetensors import SafetensorError
from transformers import PreTrainedConfig

from ..configuration_vanilla_transformer import VanillaTransformerConfig
from ..errors import UserError
from ..modeling_vanilla_transformer import VanillaTransformerForConditionalGeneration
from ..tokenization_vanilla_transformer import VanillaTransformerTokenizer


def read_config(name: str | Path, **hub_options: Any) -> VanillaTransformerConfig:
    """A translation model's config, or a message that says why `name` is not one."""
    name, is_local = str(name), Path(name).exists()
    if is_local and not (Path(name) / "config.json").is_file():
        if (Path(name) / "checkpoints").is_dir():
            raise UserError(f"The run in {name} has not finished. Its `train` command resumes it.")
        raise UserError(f"{name} is not a model's folder: it has no config.json.")
    try:
        settings, _ = PreTrainedConfig.get_config_dict(name, **hub_options)
    except (OSError, ValueError) as error:
        problem = "cannot be read" if is_local else "is not a folder here, and the Hub did not supply it"
        raise UserError(f"The model {name} {problem}: {str(error).splitlines()[0]}") from error
    if settings.get("model_type") != VanillaTransformerConfig.model_type:
        raise UserError(f"{name} is a model of type {settings.get('model_type')}, not vanilla_transformer.")
    if not settings.get("is_encoder_decoder", True):
        raise UserError(f"{name} is an encoder alone, so it cannot translate.")
    try:
        return VanillaTransformerConfig.from_dict(settings)
    except (ValueError, StrictDataclassError) as error:
        raise UserError(f"The config of {name} is not valid: {error}") from error


def load_model(
    name: str | Path, dtype: torch.dtype = torch.float32, **hub_options: Any
) -> tuple[VanillaTransformerForConditionalGeneration, VanillaTransformerTokenizer]:
    """The model, on the CPU, and its tokenizer. `hub_options` are the likes of `revision` and `token`."""
    read_config(name, **hub_options)
    try:
        loaded: Any = VanillaTransformerForConditionalGeneration.from_pretrained(
            name, dtype=dtype, use_safetensors=True, output_loading_info=True, **hub_options
        )
        tokenizer = VanillaTransformerTokenizer.from_pretrained(name, **hub_options)
    except (OSError, ValueError, SafetensorError) as error:
        raise UserError(f"The model {name} cannot be read: {str(error).splitlines()[0]}") from error
    model, report = loaded
    if report["missing_keys"]:
        raise UserError(f"The model {name} lacks weights, such as {min(report['missing_keys'])}.")
    return model, tokenizer
