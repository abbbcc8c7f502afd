"""Saving a model with its code and its lineage, and refusing to run a changed model's weights as stock.

A model is stock if its classes and functions are ours or a library's, and its files have the stock digest.
"""

import copy
import hashlib
import inspect
import json
import logging
import re
import sys
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import torch
from huggingface_hub import ModelCard
from transformers import PreTrainedModel
from transformers.utils import cached_file

from .ancestors import HUB_OPTIONS, INTRODUCTION, Lineage, inherited, quote_records, terms_in, with_parent
from .configuration_vanilla_transformer import MODELING, copy_code

# Digests of the released source. Leave them alone when you experiment: they are how an edit is noticed.
STOCK_FILES = "0dbf1cc662a5533d"
STOCK_EQUATION = "66604c84e253756c"
MODULES = (MODELING, "layers", "attention", "dropout")
SOURCE = "".join(Path(__file__).with_name(f"{name}.py").read_text("utf-8") for name in MODULES)
DEFINED = re.findall(r"(?m)^ *(?:class|def) (\w+)", SOURCE)
EDITED_FILES = "edited model files"  # in a config's `changed_code`


class SavesItsCode(PreTrainedModel):
    """`save_pretrained` and `from_pretrained`, for a model that users subclass and edit."""

    _lineage: Lineage | None = None
    _describe, _read_parent = staticmethod(quote_records), staticmethod(terms_in)

    @property
    def lineage(self) -> Lineage | None:
        """The ancestors of the weights, so a new model from the same config has none."""
        return self._lineage

    @lineage.setter
    def lineage(self, lineage: Lineage | None) -> None:
        for part in self.modules():  # a part, such as the encoder, can be saved alone
            if isinstance(part, SavesItsCode):
                part._lineage = lineage

    def save_pretrained(
        self, save_directory: Any, is_main_process: bool = True, *args: Any, **kwargs: Any
    ) -> None:
        """Every way of saving or pushing comes through here."""
        self._note_code()
        self.config.lineage = self.lineage or None
        if self.should_save_on_this_rank(is_main_process) and not Path(save_directory).is_file():
            self._save_code_and_terms(Path(save_directory))
        super().save_pretrained(save_directory, is_main_process, *args, **kwargs)

    def _save_code_and_terms(self, folder: Path) -> None:
        """The terms get a file of their own, because Trainer writes over the card."""
        copy_code(Path(__file__).with_name(f"{MODELING}.py"), folder)
        notice, lineage = folder / "NOTICE.md", self.lineage or []
        if not notice.exists() or notice.read_bytes().startswith(INTRODUCTION.encode()):  # not a user's file
            notice.unlink(missing_ok=True)
            if any(model[key] for model in lineage for key in model.keys() - {"name", "hub_id", "datasets"}):
                notice.write_bytes(self._describe(lineage).encode())

    def _upload_modified_files(self, working_dir: Any, *args: Any, **kwargs: Any) -> Any:
        """The last step of `push_to_hub`. The new card gains the ancestors' terms and licence."""
        card, lineage = ModelCard.load(file := Path(working_dir, "README.md")), self.lineage
        if lineage and (terms := self._describe(lineage)) not in card.text:
            vars(card.data).update(inherited(lineage, card.data.get("license")) | card.data.to_dict())
            file.write_text(f"---\n{card.data}\n---\n{card.text}\n{terms}", "utf-8")
        return super()._upload_modified_files(working_dir, *args, **kwargs)

    @classmethod
    def from_pretrained(cls, pretrained_model_name_or_path: Any, *args: Any, **kwargs: Any) -> Any:
        name, hub = pretrained_model_name_or_path, {key: kwargs[key] for key in HUB_OPTIONS if key in kwargs}
        loaded: Any = super().from_pretrained(name, *args, **kwargs)
        model = loaded[0] if isinstance(loaded, tuple) else loaded
        _rebuild_unsaved_tensors(model)
        model._check_code()
        if name is not None:
            model.lineage = _read_lineage(str(name), hub, cls._read_parent, model.config.lineage)
        return loaded

    def _note_code(self) -> None:
        """Put the model's class, and the code in it that is not stock, into its config."""
        self.config.architectures = [type(self).__name__]
        self.config.changed_code = self._changed_code() or None

    def _changed_code(self) -> dict[str, str]:
        """The user's classes and functions in the model, and the digest of our files if they are edited."""
        classes = {base for module in self.modules() for base in type(module).__mro__}
        found = [kind.__name__ for kind in classes if _is_users(kind.__module__)]
        ours = [kind for kind in classes if kind.__module__.startswith(f"{__package__}.")]
        for owner in [*ours, *(sys.modules[f"{__package__}.{name}"] for name in MODULES)]:  # find patches
            for name, value in vars(owner).items():
                is_replaced = name in DEFINED and __package__ not in str(getattr(value, "__module__", ""))
                if is_replaced or (inspect.isfunction(value) and _is_users(value.__globals__["__name__"])):
                    found.append(owner.__name__ if owner in ours else name)
        digest = text_digest(SOURCE)
        return dict.fromkeys(sorted(found), "") | ({} if digest == STOCK_FILES else {EDITED_FILES: digest})

    def _check_code(self) -> None:
        here = [*(now := self._changed_code()), *(DEFINED if EDITED_FILES in now else [])]
        if absent := [name for name in self.config.changed_code or {} if name not in here]:
            problem = f"The model was saved with changed code that is not here: {', '.join(absent)}."
            if self.config.is_encoder_decoder and not _is_users(type(self).__module__):
                raise ValueError(problem)
            logging.getLogger("vanilla_transformer").warning("%s", problem)


def _is_users(module: str) -> bool:
    is_library = module.partition(".")[0] in ("torch", "transformers", *sys.stdlib_module_names)
    return not is_library and module not in [f"{__package__}.{name}" for name in (*MODULES, "saving")]


def text_digest(source: str) -> str:
    code = re.sub(r'(?s)\s*(#[^\n]*|""".*?"""|(?=\n))', "", source)  # no comments, docstrings or blank lines
    return hashlib.sha256(code.encode()).hexdigest()[:16]


@torch.compiler.assume_constant_result
def is_stock_equation(equation: Any) -> bool:
    return inspect.isfunction(equation) and _code_digest(equation.__code__) == STOCK_EQUATION


@cache
def _code_digest(code: Any) -> str | None:
    with suppress(OSError):  # it was typed at a prompt
        return text_digest(inspect.getsource(code))
    return None


def _read_lineage(name: str, hub: dict[str, Any], read: Any, ancestors: Any = None) -> Lineage:
    """From the files beside the weights, as the config that was given may be another model's."""

    def find(file: str) -> str | None:
        with suppress(OSError):  # the model has none, or it is not in the cache of a machine that is offline
            return cached_file(name, file, **hub)
        return None

    if file := find("config.json"):
        ancestors = json.loads(Path(file).read_bytes()).get("lineage")
    elif file := find("adapter_config.json"):
        base = json.loads(Path(file).read_bytes()).get("base_model_name_or_path")
        options = {key: value for key, value in hub.items() if key not in ("revision", "subfolder")}
        ancestors = _read_lineage(base, options, read) if base and base != name else None
    return with_parent(name, find, ancestors, read)


def _rebuild_unsaved_tensors(model: Any) -> None:
    """Recompute the tensors that a variant does not save. Transformers leaves them uninitialised."""
    built = None
    for path, module in model.named_modules():
        for name, old in (vars(module) | module._buffers).items():
            if isinstance(old, torch.Tensor) and (old.is_meta or name in module._non_persistent_buffers_set):
                with torch.random.fork_rng([]):
                    built = built or type(model)(copy.deepcopy(model.config))
                new = getattr(built.get_submodule(path), name)
                setattr(module, name, new.to(model.device, model.dtype if new.is_floating_point() else None))
