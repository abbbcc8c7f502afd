"""The original Transformer ("Attention Is All You Need"). Importing registers the Auto classes.

Each name is imported when it is first used, so that `--help` and an exported model need not wait for PyTorch.
"""

from .runtime.signals import guard_command_start

guard_command_start()

import sys
from importlib import import_module
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import TYPE_CHECKING, Any

from .runtime import __version__

if TYPE_CHECKING:
    from .app.memory.memory import Memory
    from .app.translator import Translator
    from .configuration_vanilla_transformer import VanillaTransformerConfig
    from .modeling_vanilla_transformer import (
        VanillaTransformerEncoderModel,
        VanillaTransformerForConditionalGeneration,
        VanillaTransformerForSequenceClassification,
        VanillaTransformerModel,
    )
    from .tokenization_vanilla_transformer import VanillaTransformerTokenizer
    from .training.api import train

__all__ = [
    "Memory",
    "Translator",
    "VanillaTransformerConfig",
    "VanillaTransformerEncoderModel",
    "VanillaTransformerForConditionalGeneration",
    "VanillaTransformerForSequenceClassification",
    "VanillaTransformerModel",
    "VanillaTransformerTokenizer",
    "__version__",
    "train",
]
_MODULES = {
    "Memory": "app.memory.memory",
    "Translator": "app.translator",
    "VanillaTransformerConfig": "configuration_vanilla_transformer",
    "VanillaTransformerEncoderModel": "modeling_vanilla_transformer",
    "VanillaTransformerForConditionalGeneration": "modeling_vanilla_transformer",
    "VanillaTransformerForSequenceClassification": "modeling_vanilla_transformer",
    "VanillaTransformerModel": "modeling_vanilla_transformer",
    "VanillaTransformerTokenizer": "tokenization_vanilla_transformer",
    "train": "training.api",
}


def __getattr__(name: str) -> Any:
    if name in _MODULES:
        if name not in ("Memory", "Translator"):  # wait, if another thread is still registering the classes
            import_module("transformers")
        return getattr(import_module(f".{_MODULES[name]}", __name__), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})


class _ImportWatcher:
    """An import hook that registers the classes once Transformers has been imported.

    If one of our modules is importing Transformers, the hook waits until that module has defined its classes.
    """

    unfinished = 0  # watched imports in progress

    def find_spec(self, name: str, *where: Any) -> ModuleSpec | None:
        if name != "transformers" and name.rpartition(".")[0] != __name__:
            return None
        others = [finder for finder in sys.meta_path if not isinstance(finder, _ImportWatcher)]
        spec: Any = next(filter(None, (finder.find_spec(name, *where) for finder in others)), None)
        if spec is None or spec.loader is None:
            return spec
        execute = spec.loader.exec_module

        def execute_and_register(module: ModuleType) -> None:
            self.unfinished += 1
            try:
                execute(module)
            finally:
                self.unfinished -= 1
            if not self.unfinished and sys.modules.get("transformers") and self in sys.meta_path:
                sys.meta_path.remove(self)
                _register()

        spec.loader.exec_module = execute_and_register
        return spec


def _register() -> None:
    import transformers as hf

    from . import modeling_vanilla_transformer as models
    from .configuration_vanilla_transformer import VanillaTransformerConfig as Config
    from .tokenization_vanilla_transformer import VanillaTransformerTokenizer

    hf.AutoConfig.register(Config.model_type, Config)
    hf.AutoTokenizer.register(Config, VanillaTransformerTokenizer)
    # Given several classes, AutoModel takes the one that was saved, or else the first.
    hf.AutoModel.register(Config, (models.VanillaTransformerModel, models.VanillaTransformerEncoderModel))
    hf.AutoModelForSeq2SeqLM.register(Config, models.VanillaTransformerForConditionalGeneration)
    hf.AutoModelForTextEncoding.register(Config, models.VanillaTransformerEncoderModel)
    hf.AutoModelForSequenceClassification.register(Config, models.VanillaTransformerForSequenceClassification)


# Importing Transformers takes seconds, so the classes are registered only once something else has done that.
if sys.modules.get("transformers"):
    _register()
else:
    sys.meta_path.insert(0, _ImportWatcher())
