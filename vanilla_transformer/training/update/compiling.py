"""`torch.compile` for batches whose shapes vary, and when it is worth its start-up."""

import shutil
from collections.abc import Callable
from importlib.util import find_spec
from typing import Any

import torch

from ...changes import changes
from ...errors import UserError
from ...modeling_vanilla_transformer import VanillaTransformerForConditionalGeneration as Model
from ..settings import Settings

# From either length on, compiling saves a GPU more time than it takes.
LONG_MINUTES = 5
LONG_WORK = 1e16  # updates × tokens × weights: about 6,000 updates of `base`


def compiling_pays(model: Model, settings: Settings, device: torch.device) -> bool:
    """In a long run of the stock model, on a GPU that Triton serves and with the C compiler that it needs."""
    if device.type != "cuda" or changes(model) or torch.cuda.get_device_capability(device) < (8, 0):
        return False
    if not find_spec("triton") or not any(map(shutil.which, ["gcc", "clang"])):
        return False
    work = (settings.steps or 0) * settings.batch_tokens * model.num_parameters()
    return (settings.minutes or 0) >= LONG_MINUTES or work >= LONG_WORK


def compiled(function: Callable[..., Any], options: dict[str, Any]) -> Callable[..., Any]:
    from torch._dynamo import config, exc
    from torch.fx.experimental import _config as shapes

    inner = torch.compile(function, **options)

    def call(*args: Any, **kwargs: Any) -> Any:
        # Rates are constants, and sizes that happen to be equal in the first batch need not stay so.
        # Each model that a process trains adds graphs to the same function, hence the higher limit.
        with config.patch(specialize_float=True, recompile_limit=64), shapes.patch(use_duck_shape=False):
            try:
                return inner(*args, **kwargs)
            except exc.BackendCompilerFailed as error:
                cause = str(error).strip().partition("\n")[0]
                raise UserError(
                    f"The update cannot be compiled here: {cause}. Give --no-compile, or compile=False."
                ) from error

    return call
