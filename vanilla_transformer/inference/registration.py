"""Registering our model with the Auto classes, without importing Transformers, which takes seconds."""

import sys
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

PACKAGE = __name__.partition(".")[0]


def register_with_transformers() -> None:
    """Register now if Transformers is imported, or else as soon as it is."""
    if sys.modules.get("transformers"):
        _register()
    else:
        sys.meta_path.insert(0, _ImportWatcher())


class _ImportWatcher:
    """An import hook that registers the classes once Transformers has been imported.

    If one of our modules is importing Transformers, the hook waits until that module has defined its classes.
    """

    unfinished = 0  # watched imports in progress

    def find_spec(self, name: str, *where: Any) -> ModuleSpec | None:
        if name != "transformers" and name.rpartition(".")[0] != PACKAGE:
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
    from transformers import (
        AutoConfig,
        AutoModel,
        AutoModelForSeq2SeqLM,
        AutoModelForSequenceClassification,
        AutoModelForTextEncoding,
        AutoTokenizer,
    )

    from ..configuration_vanilla_transformer import VanillaTransformerConfig as Config
    from ..modeling_vanilla_transformer import (
        VanillaTransformerEncoderModel,
        VanillaTransformerForConditionalGeneration,
        VanillaTransformerForSequenceClassification,
        VanillaTransformerModel,
    )
    from ..tokenization_vanilla_transformer import VanillaTransformerTokenizer

    AutoConfig.register(Config.model_type, Config)
    AutoTokenizer.register(Config, VanillaTransformerTokenizer)
    # Given several classes, AutoModel takes the one that was saved, or else the first.
    AutoModel.register(Config, (VanillaTransformerModel, VanillaTransformerEncoderModel))
    AutoModelForSeq2SeqLM.register(Config, VanillaTransformerForConditionalGeneration)
    AutoModelForTextEncoding.register(Config, VanillaTransformerEncoderModel)
    AutoModelForSequenceClassification.register(Config, VanillaTransformerForSequenceClassification)
