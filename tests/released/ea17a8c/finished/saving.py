"""Saving a model with its code, and refusing to run its weights through other code."""

import copy
import logging
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from transformers import PreTrainedModel

from .changes import STOCK, changed_code, differing_code, has_digest, is_ours
from .configuration_vanilla_transformer import copy_code

logger = logging.getLogger("vanilla_transformer")


class OtherCodeError(ValueError):
    """The weights belong to code that is not the code at hand."""


class SavesItsCode(PreTrainedModel):
    """`save_pretrained` and `from_pretrained`, for a model that users subclass and edit."""

    _opens_any_encoder = False  # whether it may take its encoder from a model that changed code saved

    def save_pretrained(self, save_directory: str | os.PathLike, *args: Any, **kwargs: Any) -> None:
        """Save the model's code beside its weights. Every way of saving or pushing comes through here."""
        note_code(self)
        if not os.path.isfile(save_directory):  # a config that came as remote code may lack its siblings
            copy_code(Path(__file__).with_name("modeling_vanilla_transformer.py"), Path(save_directory))
        super().save_pretrained(save_directory, *args, **kwargs)

    @classmethod
    def from_pretrained(cls, *args: Any, **kwargs: Any) -> Any:
        """As in Transformers, but a subclass's weights open as that subclass, which must be imported."""
        loaded: Any = super().from_pretrained(*args, **kwargs)
        model = loaded[0] if isinstance(loaded, tuple) else loaded
        config = model.config
        _upgrade_generation_config(model)
        try:
            if is_ours(cls) and (saved := saved_class(vars(config), cls, config.name_or_path)) is not cls:
                return saved.from_pretrained(*args, **kwargs)
            _rebuild_unsaved_tensors(model)
            check_code(model)
        except OtherCodeError as error:
            if not cls._opens_any_encoder:
                raise
            logger.warning("%s It is opened as %s all the same.", error, cls.__name__)
        return loaded


def note_code(model: Any) -> None:
    """Put the model's class, and the code in it that is not stock, into its config."""
    model.config.architectures = [type(model).__name__]
    model.config.changed_code = changed_code(model) or None


def saved_class(config: dict[str, Any], stock: type, where: str, preferred: type | None = None) -> Any:
    """The class that a config names: `stock`, or one of its subclasses that has been imported."""
    name = next(iter(config.get("architectures") or []), "")
    if not name or name in STOCK:
        return stock
    for base in preferred.__mro__ if preferred else ():
        if base.__name__ == name:
            return base
    # A sweep or a notebook can define a name twice. Take the class whose digest matches, or else the latest.
    named = [kind for kind in _subclasses(stock) if kind.__name__ == name]
    same = [kind for kind in named if has_digest(kind, (config.get("changed_code") or {}).get(name))]
    found = {kind.__module__: kind for kind in same or named}
    if len(found) == 1:
        return found.popitem()[1]
    if found:
        problem = f"which {' and '.join(sorted(found))} each define"
    else:
        problem = f"which is not an imported subclass of {stock.__name__}"
    raise OtherCodeError(
        f"{where} was saved by the class {name}, {problem}. In Python, import "
        "that class first, or give it as model_class."
    )


def check_code(model: Any) -> None:
    """Refuse to run a changed model's weights through stock code, and warn of any other difference."""
    saved, now = model.config.changed_code or {}, changed_code(model)
    where = model.config.name_or_path or "The model"
    absent = [name for name in saved if name not in now]
    if absent and (is_ours(type(model)) or any(name in STOCK for name in absent)):
        raise OtherCodeError(
            f"{where} was saved with changed code that is not in {type(model).__name__} here: "
            f"{', '.join(absent)}. Open it with that code, or, if the change does not matter, delete "
            '"changed_code" from its config.json.'
        )
    if different := differing_code(saved, model):
        logger.warning("%s was saved with other code than now runs it: %s.", where, ", ".join(different))


def _rebuild_unsaved_tensors(model: Any) -> None:
    """Recompute the tensors that a variant does not save. Transformers leaves them uninitialised."""
    unsaved = [
        (path, name)
        for path, module in model.named_modules()
        for name, value in (vars(module) | module._buffers).items()
        if isinstance(value, Tensor) and (value.is_meta or name in module._non_persistent_buffers_set)
    ]
    if unsaved:
        with torch.random.fork_rng([]):
            built = type(model)(copy.deepcopy(model.config))
        for path, name in unsaved:
            value = getattr(built.get_submodule(path), name)
            dtype = model.dtype if value.is_floating_point() else value.dtype
            setattr(model.get_submodule(path), name, value.to(model.device, dtype))


def _upgrade_generation_config(model: Any) -> None:
    """Forbid empty output by `min_length`. Release 0.1's way also forbade ending after a prefix."""
    search = getattr(model, "generation_config", None)
    if search is not None and search.begin_suppress_tokens == [model.config.eos_token_id]:
        search.begin_suppress_tokens, search.min_length = None, search.min_length or 2


def _subclasses(kind: type[nn.Module]) -> Iterable[type]:
    for subclass in kind.__subclasses__():
        yield subclass
        yield from _subclasses(subclass)
