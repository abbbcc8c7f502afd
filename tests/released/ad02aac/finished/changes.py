"""How a model differs from the stock one: by an edit of the source, a subclass, a wrapper or a hook.

Fast paths ask here whether they may skip something, and a saved model lists the code that it needs.
Source is compared, not results, because a change may show only on inputs that no probe would try.
"""

import hashlib
import inspect
import re
import sys
from abc import ABC
from collections.abc import Mapping
from contextlib import suppress
from functools import cache
from itertools import compress
from types import CodeType, FunctionType
from typing import Any, Generic

import torch
from torch import nn

# Digests of the stock source. Leave them alone when you experiment: they are how an edit is noticed. To make
# an edit the new stock, mend the fast paths, and copy the digest that `tests/model/test_changes.py` prints.
STOCK = {
    "EncoderLayer": "090eeb05",
    "DecoderLayer": "4de61173",
    "AddAndNorm": "0b267ee9",
    "scaled_dot_product_attention": "84838302",
    "MultiHeadAttention": "14d30aa6",
    "FeedForward": "56c467f5",
    "PositionalEncoding": "0cc55f45",
    "Sinusoids": "afe5a484",
    "attend": "f697a79b",
    "additive": "9b672a63",
    "cached_keys_and_values": "b8139cf1",
    "Dropout": "dee577ce",
    "Stack": "2c9a0ae5",
    "VanillaTransformerEncoder": "69288cb6",
    "VanillaTransformerDecoder": "f688e94f",
    "VanillaTransformerModel": "2513d7cf",
    "VanillaTransformerForConditionalGeneration": "705b1c70",
    "VanillaTransformerEncoderModel": "1ebd22e2",
    "VanillaTransformerForSequenceClassification": "5f5c847e",
}
STOCK_TORCH_MODULES = (nn.Embedding, nn.LayerNorm, nn.Linear, nn.ModuleList)
LIBRARIES = ("torch.", "transformers.")


@torch.compiler.assume_constant_result
def is_stock(function_or_class: Any) -> bool:
    """Whether it is one of the model's own functions or classes, and is as it was released."""
    return is_ours(function_or_class) and digest(function_or_class) == STOCK[function_or_class.__name__]


def is_ours(function_or_class: Any) -> bool:
    name, module = getattr(function_or_class, "__name__", ""), getattr(function_or_class, "__module__", "")
    return name in STOCK and module.rpartition(".")[0] == __name__.rpartition(".")[0]


def changed_code(model: nn.Module) -> dict[str, str]:
    """The name and digest of each of the user's classes in the model, and of each of ours that is edited."""
    kinds = dict.fromkeys(type(module) for module in model.modules())
    bases = dict.fromkeys(base for kind in kinds for base in kind.__mro__)
    changed = {base.__name__: digest(base) for base in bases if not (is_stock(base) or _is_framework(base))}
    layers = sys.modules[__name__.rpartition(".")[0] + ".layers"]  # it imports this module
    functions = {name: getattr(layers, name) for name in STOCK if name.islower()}
    changed |= {name: digest(function) for name, function in functions.items() if not is_stock(function)}
    return changed


def changes(model: nn.Module) -> list[str]:
    """Everything that makes the model other than stock, by name. It is empty for a stock model."""
    found = list(changed_code(model))
    for name, module in model.named_modules():
        kind = type(module)
        if kind.__module__.startswith(LIBRARIES) and kind not in STOCK_TORCH_MODULES:
            found.append(kind.__name__)
        if is_intercepted(module):
            found.append(f"a hook or patch on {name or 'the model'}")
    attention = getattr(getattr(model, "config", None), "_attn_implementation", None)
    if attention not in (None, "eager", "sdpa"):
        found.append(f"the attention {attention!r}")
    return list(dict.fromkeys(found))


def is_intercepted(module: nn.Module) -> bool:
    """Whether this one object has a hook, other than Transformers' recorders, or a method of its own."""
    hooks = [
        *module._forward_pre_hooks.values(),
        *module._forward_hooks.values(),
        *module._backward_pre_hooks.values(),
        *module._backward_hooks.values(),
    ]
    if any(not getattr(hook, "__module__", "").startswith("transformers.") for hook in hooks):
        return True
    attributes = vars(module)
    return any(
        hasattr(type(module), name) for name in compress(attributes, map(callable, attributes.values()))
    )


def digest(function_or_class: Any) -> str:
    """A short hash of a function's source, or of a class's methods, without comments and blank lines.

    For a user's code it also covers the constants that it reads, and the helper functions in its module.
    """
    members = vars(function_or_class) if inspect.isclass(function_or_class) else {"": function_or_class}
    functions = []
    for member in members.values():
        while inspect.isfunction(member):  # through decorators, of which only the user's count
            if not member.__globals__.get("__name__", "").startswith(LIBRARIES):
                functions.append(member)
            member = getattr(member, "__wrapped__", None)
    constants = []
    if not is_ours(function_or_class):
        constants = _constants({name: value for name, value in members.items() if not name.startswith("_")})
        for function in functions:  # the list grows by the helpers that are found
            names = _names_read(function)
            constants += _constants(names)
            helpers = (value for value in names.values() if inspect.isfunction(value))
            functions += [x for x in helpers if x.__module__ == function.__module__ and x not in functions]
    return _digest(tuple(function.__code__ for function in functions), tuple(constants))


def _names_read(function: FunctionType) -> dict[str, Any]:
    """Its globals, and the variables of the function that made it."""
    codes = [function.__code__]
    for code in codes:  # and those of its lambdas and comprehensions
        codes += filter(inspect.iscode, code.co_consts)
    used = [name for code in codes for name in code.co_names if not name.startswith("__")]
    found = {name: function.__globals__[name] for name in used if name in function.__globals__}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # it is not assigned yet
            found[name] = cell.cell_contents
    return found


def _constants(values: Mapping[str, Any]) -> list[str]:
    """Numbers, words, tuples of them, and which of PyTorch's functions is meant."""

    def written(value: Any) -> str | None:
        if isinstance(value, tuple):
            return repr([written(item) for item in value])
        if callable(value) and (getattr(value, "__module__", None) or "").startswith("torch"):
            return getattr(value, "__name__", None)
        return repr(value) if isinstance(value, int | float | str) else None

    return [f"{name} = {text}" for name, value in values.items() if (text := written(value))]


@cache
def _digest(functions: tuple[CodeType, ...], constants: tuple[str, ...]) -> str:
    lines = list(constants)
    for code in functions:
        try:
            source = inspect.getsource(code)
        except OSError:  # typed at a prompt
            source = code.co_code.hex()
        lines += [re.sub(r"\s*#.*", "", line) for line in source.splitlines()]
    return hashlib.sha256("\n".join(filter(str.strip, lines)).encode()).hexdigest()[:8]


def _is_framework(base: type) -> bool:
    """Whether it is a class that computes no part of the network, or a library's."""
    ours = ("SavesItsCode", "VanillaTransformerPreTrainedModel")
    return base.__module__.startswith(LIBRARIES) or base in (object, ABC, Generic) or base.__name__ in ours
