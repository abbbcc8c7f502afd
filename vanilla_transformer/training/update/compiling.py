"""`torch.compile` for batches whose shapes vary."""

from collections.abc import Callable
from typing import Any

import torch

from ...errors import UserError


def compiled(function: Callable[..., Any], options: dict[str, Any]) -> Callable[..., Any]:
    # These take a second to import.
    from torch._dynamo import config, exc
    from torch.fx.experimental import _config

    shapes: Any = _config
    inner = torch.compile(function, **options)

    def call(*args: Any, **kwargs: Any) -> Any:
        # Compile floats, such as the dropout rate, as constants. Do not assume that two sizes which are
        # equal in the first batch stay equal.
        # Each model that a process trains adds graphs to the same function, hence the higher limit.
        # A layer is not split again for DistributedDataParallel.
        settings = {"specialize_float": True, "recompile_limit": 64, "optimize_ddp": False}
        with config.patch(settings), shapes.patch(use_duck_shape=False):
            try:
                return inner(*args, **kwargs)
            except exc.BackendCompilerFailed as error:
                cause = str(error.inner_exception).strip().partition("\n")[0]
                raise UserError(
                    f"The update cannot be compiled here: {cause}. Give --no-compile, or compile=False."
                ) from error

    return call
