"""Saving and opening a variant: a model that is a user's subclass, or whose source is edited.

A variant's config names its class, and lists its changed code with the digests of `changes.py`. Its module is
saved beside the weights if it can be imported there. It opens again only as that class, with that code.
"""

import inspect
import logging
import re
import sys
from collections.abc import Iterable
from contextlib import nullcontext, suppress
from functools import cache
from importlib.metadata import packages_distributions
from pathlib import Path
from typing import Any

from huggingface_hub import HfApi
from transformers.dynamic_module_utils import (
    get_class_from_dynamic_module,
    get_imports,
    get_relative_import_files,
)

from .ancestors import HUB_OPTIONS
from .changes import STOCK, changed_code, differing_code, has_digest, is_ours, library_code
from .configuration_vanilla_transformer import ENCODER_CLASSES, MODELING, TRANSLATION_CLASSES, copy_code
from .errors import UserError
from .lineage import Card, describe, summarised, whole_files, with_lineage, with_tags
from .runtime.products import FastLinear, is_eager
from .saving import EDITED_FILES, SavesItsCode

REMOTE = "transformers_modules."  # the package into which Transformers imports a repository's code
OUR_SOURCE = {*STOCK, EDITED_FILES}  # the names in `changed_code` that mean an edit of our own files
logger = logging.getLogger("vanilla_transformer")


class OtherCodeError(UserError):
    """The weights belong to code that is not the code at hand."""


class SavesVariants(SavesItsCode):
    """The base of the package's models. A copy of the code beside the weights has only `SavesItsCode`."""

    _describe, _read_parent = staticmethod(describe), staticmethod(whole_files)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        """Under `Trainer` too, a CPU trains with its fastest products."""
        is_faster = self.training and getattr(kwargs.get("labels"), "is_cpu", False)
        with FastLinear() if is_faster and is_eager() else nullcontext():
            return super().__call__(*args, **kwargs)

    def _changed_code(self) -> dict[str, str]:
        return changed_code(self)

    def _save_code_and_terms(self, folder: Path) -> None:
        super()._save_code_and_terms(folder)
        vars(self.config).pop("library_code", None)
        if names := library_code(self):
            self.config.library_code = names
        _save_own_module(self, folder)
        if problem := why_not_loadable(vars(self.config), folder):
            logger.warning("%s", problem)

    def push_to_hub(self, repo_id: str, **kwargs: Any) -> Any:  # type: ignore[override]
        """As in Transformers, but `private` refuses a repository that is already public."""
        if kwargs.get("private"):
            create_private(repo_id, kwargs.get("token"))
        return super().push_to_hub(repo_id, **kwargs)

    def _upload_modified_files(self, working_dir: Any, *args: Any, **kwargs: Any) -> Any:
        """The last step of `push_to_hub`, when Transformers has written a card that names no ancestor."""
        if problem := why_not_loadable(vars(self.config), Path(working_dir)):
            raise OtherCodeError(problem)
        metadata, text = Card.read(file := Path(working_dir, "README.md"))
        card = Card(metadata, with_tags(text, _tagged_targets(self.config)))
        file.write_text(str(with_lineage(card, self.lineage or [])), encoding="utf-8")
        return super()._upload_modified_files(working_dir, *args, **kwargs)

    @classmethod
    def from_pretrained(cls, pretrained_model_name_or_path: Any, *args: Any, **kwargs: Any) -> Any:
        """As in Transformers, but a subclass's weights open as that subclass.

        The subclass must be imported, unless it is beside the weights and `trust_remote_code` is given.
        """
        name = pretrained_model_name_or_path
        loaded: Any = super().from_pretrained(name, *args, **kwargs)
        model = loaded[0] if isinstance(loaded, tuple) else loaded
        config, hub = model.config, {key: kwargs[key] for key in HUB_OPTIONS if key in kwargs}
        _upgrade_generation_config(model)
        model.lineage = model.lineage and summarised(model.lineage)
        try:
            if is_ours(cls):
                saved = _remote_class(cls, config, name, hub) if kwargs.get("trust_remote_code") else None
                if (saved := saved or saved_class(vars(config), cls, config.name_or_path)) is not cls:
                    return saved.from_pretrained(name, *args, **kwargs)
            check_code(model)
        except OtherCodeError as error:
            if config.is_encoder_decoder:  # an encoder alone may come from any model
                raise
            logger.warning("%s It is opened as %s all the same.", error, cls.__name__)
        return loaded

    def _check_code(self) -> None:
        """Left to `from_pretrained`, which first looks for the class that saved the weights."""


def create_private(repo: str, token: str | bool | None = None) -> None:
    """The Hub's client ignores `private` if the repository exists."""
    api = HfApi(token=token)
    if not api.model_info(api.create_repo(repo, private=True, exist_ok=True).repo_id).private:
        raise UserError(f"{repo} already exists and is public. Make it private, or choose another name.")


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
    local = [kind for kind in same or named if not kind.__module__.startswith(REMOTE)]
    found = {kind.__module__: kind for kind in local or same or named}
    if len(found) == 1:
        return found.popitem()[1]
    if found:
        problem = f"which {' and '.join(sorted(found))} each define"
    else:
        problem = f"which is not an imported subclass of {stock.__name__}"
    raise OtherCodeError(
        f"{where} was saved by the class {name}, {problem}. In Python, import "
        "that class first, or give it as model_class. If its source was saved too, the Auto classes open it "
        "with trust_remote_code=True."
    )


def check_code(model: Any) -> None:
    """Refuse to run a changed model's weights through stock code, and warn of any other difference."""
    saved, now = model.config.changed_code or {}, changed_code(model)
    where = model.config.name_or_path or "The model"
    absent = [name for name in saved if name not in now]
    if absent and (is_ours(type(model)) or any(name in OUR_SOURCE for name in absent)):
        raise OtherCodeError(
            f"{where} was saved with changed code that is not in {type(model).__name__} here: "
            f"{', '.join(absent)}. Open it with that code, or, if the change does not matter, delete "
            '"changed_code" from its config.json.'
        )
    if different := differing_code(saved, model):
        logger.warning("%s was saved with other code than now runs it: %s.", where, ", ".join(different))


def _remote_class(stock: Any, config: Any, name: Any, hub: dict[str, Any]) -> Any:
    """A changed model's class, from the code that was saved with it. The Auto classes would take ours."""
    if not config.changed_code:
        return None
    for auto, reference in getattr(config, "auto_map", {}).items():
        serves = stock.__name__ in (ENCODER_CLASSES.get(auto), TRANSLATION_CLASSES.get(auto))
        if serves and reference.partition(".")[2] in config.architectures:
            return get_class_from_dynamic_module(reference, name, **hub)
    return None


def _save_own_module(model: Any, folder: Path) -> None:
    """Save a subclass's module beside the weights. A script or a notebook is no module, and stays behind."""
    kind = type(model)
    stock = next(base.__name__ for base in kind.__mro__ if is_ours(base) or base is SavesVariants)
    autos = ENCODER_CLASSES | (TRANSLATION_CLASSES if model.config.is_encoder_decoder else {})
    autos = {auto: name for auto, name in autos.items() if name == stock}
    model.config.auto_map = getattr(model.config, "auto_map", {}) | dict.fromkeys(
        autos, f"{MODELING}.{stock}"
    )
    file = Path(getattr(inspect.getmodule(kind), "__file__", None) or "")
    importable = kind.__module__ != "__main__" and kind.__qualname__ == kind.__name__
    if is_ours(kind) or not importable or file.suffix != ".py" or file.stem == "__init__":
        return
    ours = {each.name: each for each in _with_imports(Path(__file__).with_name(f"{MODELING}.py"))}
    with suppress(FileNotFoundError):  # it imports from a parent package, which cannot be saved with it
        if all(ours.get(each.name, each).samefile(each) for each in _with_imports(file)):
            copy_code(file, folder)
            model.config.auto_map |= dict.fromkeys(autos, f"{file.stem}.{kind.__name__}")


def why_not_loadable(config: dict[str, Any], folder: Path) -> str | None:
    """Why the code in a saved model's folder would not open it on another machine, if it would not."""
    name, changed = next(iter(config.get("architectures") or []), ""), config.get("changed_code") or {}
    if not (own := [each for each in changed if each not in (*OUR_SOURCE, *config.get("library_code", ()))]):
        return None
    modules = [x.partition(".")[0] for x in (config.get("auto_map") or {}).values() if x.endswith(f".{name}")]
    files = [file for x in modules if x.isidentifier() and (file := folder / f"{x}.py").is_file()]
    files = [each for file in files for each in _with_imports(file)]
    code = "".join(file.read_text("utf-8", errors="replace") for file in files)
    if name in STOCK and files:  # our own source was edited, or a layer was swapped into one object
        missing = [each for each in own if not re.search(rf"(?m)^\s*(class|def) {re.escape(each)}\b", code)]
    elif files:
        installed = {"vanilla_transformer", *sys.stdlib_module_names, *_installed_packages()}
        missing = [f"the module {x}" for file in files for x in get_imports(file) if x not in installed]
    else:
        missing = own
    if not missing:
        return None
    return (
        f"The source of {', '.join(dict.fromkeys(missing))} is not saved with the model, so nobody else can "
        "open it. To share it, make the model a top-level subclass in a module of its own, with any helpers "
        "in that file, and not named as one of ours. Import it from there, and save the model again."
    )


@cache
def _installed_packages() -> set[str]:
    return set(packages_distributions())


def _with_imports(file: Path) -> list[Path]:
    return [file, *map(Path, get_relative_import_files(file))]


def _tagged_targets(config: Any) -> list[str]:
    """As in `data/directions.py`, which the model's files do not import."""
    targets = list(dict.fromkeys(target for _, target in config.directions or []))
    usual, listed = targets if targets[1:] else [], getattr(config, "tagged_targets", None)
    return [] if not config.is_encoder_decoder else usual if listed is None else listed


def _upgrade_generation_config(model: Any) -> None:
    """Forbid empty output by `min_length`. Release 0.1's way also forbade ending after a prefix."""
    search = getattr(model, "generation_config", None)
    if search is not None and search.begin_suppress_tokens == [model.config.eos_token_id]:
        search.begin_suppress_tokens, search.min_length = None, search.min_length or 2


def _subclasses(kind: Any) -> Iterable[type]:
    for subclass in kind.__subclasses__():
        yield subclass
        yield from _subclasses(subclass)
