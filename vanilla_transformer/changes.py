"""How a model differs from the stock one: by an edit of the source, a subclass, a wrapper or a hook.

Fast paths ask here whether they may skip something, and a saved model lists the code that it needs.
Source is compared, not results, because a change may show only on inputs that no probe would try.
"""

import hashlib
import inspect
import re
import sys
from functools import cache
from types import CodeType
from typing import Any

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
    layers = sys.modules[__name__.rpartition(".")[0] + ".layers"]
    if not is_stock(layers.scaled_dot_product_attention):
        changed["scaled_dot_product_attention"] = digest(layers.scaled_dot_product_attention)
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
    return any(callable(value) and hasattr(type(module), name) for name, value in vars(module).items())


def digest(function_or_class: Any) -> str:
    """A short hash of a function's source, or of a class's methods, without comments and blank lines."""
    members = vars(function_or_class).values() if inspect.isclass(function_or_class) else [function_or_class]
    code = []
    for member in members:
        while inspect.isfunction(member):  # through decorators, of which only the user's count
            if not member.__globals__.get("__name__", "").startswith(LIBRARIES):
                code.append(member.__code__)
            member = getattr(member, "__wrapped__", None)
    return _digest(tuple(code))


@cache
def _digest(functions: tuple[CodeType, ...]) -> str:
    lines = []
    for code in functions:
        try:
            source = inspect.getsource(code)
        except OSError:  # typed at a prompt
            source = code.co_code.hex()
        lines += [re.sub(r"\s*#.*", "", line) for line in source.splitlines()]
    return hashlib.sha256("\n".join(filter(str.strip, lines)).encode()).hexdigest()[:8]


def _is_framework(base: type) -> bool:
    """Whether it is a class that computes no part of the network, or a library's."""
    libraries = (*LIBRARIES, "builtins", "abc", "typing")
    ours = ("SavesItsCode", "VanillaTransformerPreTrainedModel")
    return base.__module__.startswith(libraries) or base.__name__ in ours
