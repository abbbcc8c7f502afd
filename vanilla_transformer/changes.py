"""How a model differs from the stock one: by an edit of the source, a subclass, a wrapper or a hook.

Fast paths ask here whether they may skip something, and a saved model lists the code that it needs.
Source is compared, not results, because a change may show only on inputs that no probe would try.

Each class and function has a digest in two halves. The first is a hash of its own syntax tree and, for a
user's code, of the constants that it reads. The second is a hash of all that it uses: the functions that it
reaches outside libraries, and the top-level statements that define the names in them. Saved models hold these
digests, so what they cover must not change.
"""

import ast
import hashlib
import inspect
import re
import sys
from abc import ABC
from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import cache
from itertools import compress
from types import CodeType, FunctionType
from typing import Any, Generic

from torch import nn

# Digests of the stock source. Leave them alone when you experiment: they are how an edit is noticed. To make
# an edit the new stock, mend the fast paths, and run `python scripts/update_model_cards.py`.
STOCK = {
    "EncoderLayer": "ccb8b8152cc4f861",
    "DecoderLayer": "c8f9bde1ba7263d5",
    "AddAndNorm": "32d0d1c3c5e86e34",
    "scaled_dot_product_attention": "4f523608ac75b4a7",
    "MultiHeadAttention": "d8bce154b77fc640",
    "FeedForward": "dc20fa4abfd7aea2",
    "PositionalEncoding": "e9f65b074be2785b",
    "Sinusoids": "2eef5008a92662df",
    "attend": "ea0c91a7f2b98dd8",
    "dense": "806409dc447d13a1",
    "additive": "9e10e2a6fb12c01c",
    "cached_keys_and_values": "ae72d6dc8238c448",
    "Dropout": "28800e7e935cd8d1",
    "Stack": "a18c2b6f72887030",
    "VanillaTransformerEncoder": "03776b6cb80feb53",
    "VanillaTransformerDecoder": "ad5161cb83ad96a1",
    "VanillaTransformerModel": "bf80a80590504f2f",
    "VanillaTransformerForConditionalGeneration": "4f99d29033647c29",
    "smoothed_cross_entropy": "cd6c76ec82911133",
    "VanillaTransformerEncoderModel": "f1066597bbe5d108",
    "VanillaTransformerForSequenceClassification": "376bf10aabd90275",
}
STOCK_TORCH_MODULES = (nn.Embedding, nn.LayerNorm, nn.Linear, nn.ModuleList)
LIBRARIES = ("torch.", "transformers.")
# These classes are ours, but they compute no part of the network.
FRAMEWORK = ("SavesItsCode", "SavesVariants", "VanillaTransformerPreTrainedModel")


def is_stock(function_or_class: Any) -> bool:
    """Whether this is one of the model's own functions or classes, and is as it was released."""
    return is_ours(function_or_class) and digest(function_or_class) == STOCK[function_or_class.__name__]


def is_ours(function_or_class: Any) -> bool:
    name, module = getattr(function_or_class, "__name__", ""), getattr(function_or_class, "__module__", "")
    return name in STOCK and module.rpartition(".")[0] == __name__.rpartition(".")[0]


def changed_code(model: nn.Module) -> dict[str, str]:
    """The name and digest of each of the user's classes in the model, and of each of ours that is edited."""
    return {name: digest(code) for name, code in _changed_parts(model).items()}


def library_code(model: nn.Module) -> list[str]:
    """The names in `changed_code` that belong to installed libraries, such as PEFT's layers."""
    return [name for name, code in _changed_parts(model).items() if not _is_users(code.__module__)]


def differing_code(saved: Mapping[str, str], model: nn.Module) -> list[str]:
    """The names of the classes and functions that are not what they were when `changed_code` gave `saved`."""
    now = _changed_parts(model)
    names = dict.fromkeys([*saved, *now])
    return [name for name in names if name not in now or not has_digest(now[name], saved.get(name))]


def _changed_parts(model: nn.Module) -> dict[str, Any]:
    kinds = dict.fromkeys(type(module) for module in model.modules())
    bases = dict.fromkeys(base for kind in kinds for base in kind.__mro__)
    changed = {base.__name__: base for base in bases if not (is_stock(base) or _is_framework(base))}
    # Our classes look functions up in their own module, so that is where a user can replace one.
    for module in dict.fromkeys(inspect.getmodule(base) for base in bases if is_ours(base)):
        functions = {
            name: getattr(module, name) for name in STOCK if name.islower() and hasattr(module, name)
        }
        changed |= {name: function for name, function in functions.items() if not is_stock(function)}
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
    """Whether a hook, other than Transformers' recorders, or a patched method applies to this module."""
    kinds = ("_forward_pre_hooks", "_forward_hooks", "_backward_pre_hooks", "_backward_hooks")
    hooks = [hook for kind in kinds for hook in getattr(module, kind).values()]
    hooks += [hook for kind in kinds for hook in getattr(nn.modules.module, f"_global{kind}").values()]
    if any(not getattr(hook, "__module__", "").startswith("transformers.") for hook in hooks):
        return True
    home = getattr(type(module).forward, "__globals__", {}).get("__name__", "")  # the module that defines it
    if type(module) in STOCK_TORCH_MODULES and not home.startswith("torch."):
        return True
    attributes = vars(module)
    return any(
        hasattr(type(module), name) for name in compress(attributes, map(callable, attributes.values()))
    )


def digest(function_or_class: Any) -> str:
    """A short hash of a function or a class, and of what it uses. Comments and docstrings do not count."""
    return _syntax_digest(*_contents(function_or_class)) + _uses_digest(*_uses(function_or_class))


def has_digest(function_or_class: Any, saved: str | None) -> bool:
    """Whether the code is that which was saved with this digest. Release 0.3 saved only the first half."""
    contents = _contents(function_or_class)
    return saved in (digest(function_or_class), _syntax_digest(*contents)) or saved == _text_digest(*contents)


def _contents(function_or_class: Any) -> tuple[tuple[CodeType, ...], tuple[str, ...]]:
    """What the first half of a digest covers. For a user's code, that includes its module's helpers.

    The classes of a sweep share their source, and only those constants tell their saved weights apart.
    """
    members = _members(function_or_class)
    functions, constants = _functions(members.values()), []
    if not is_ours(function_or_class):
        constants = _constants({name: value for name, value in members.items() if not name.startswith("_")})
        for function in functions:  # the list grows by the helpers that are found
            names = _names_read(function)
            constants += _constants(names)
            helpers = (value for value in names.values() if inspect.isfunction(value))
            functions += [x for x in helpers if x.__module__ == function.__module__ and x not in functions]
    return tuple(function.__code__ for function in functions), tuple(constants)


def _uses(function_or_class: Any) -> tuple[tuple[FunctionType, ...], tuple[str, ...]]:
    """What the second half covers: the functions reached by name outside libraries, and their constants."""
    reached, functions, constants = [function_or_class], [], []
    for each in reached:
        for function in _functions(_members(each).values()):
            names = _names_read(function)
            for module in [x for x in names.values() if inspect.ismodule(x) and _is_users(x.__name__)]:
                names |= {x: getattr(module, x) for x in _names_used(function.__code__) if hasattr(module, x)}
            names.pop("CACHE", None)  # it depends on the release of Transformers
            functions.append(function)
            constants += _constants(names)
            reached += [x for x in names.values() if _is_helper(x) and x not in reached]
    return tuple(functions), tuple(constants)


def _is_helper(value: Any) -> bool:
    """Whether it is a user's function or class. Layers and our own functions have digests of their own."""
    is_code = inspect.isfunction(value) or (inspect.isclass(value) and not issubclass(value, nn.Module))
    return is_code and _is_users(value.__module__) and not is_ours(value)


@cache
def _is_users(module: str) -> bool:
    """Whether an experiment might edit a module: it is not installed, nor one that detects edits."""
    package = module.partition(".")[0]
    file = getattr(sys.modules.get(module), "__file__", None) or ""
    is_library = (
        package in ("torch", "transformers", "numpy", *sys.stdlib_module_names) or "-packages" in file
    )
    return module == "__main__" or not (is_library or module in (__name__, f"{__package__}.saving"))


def _members(function_or_class: Any) -> Mapping[str, Any]:
    return vars(function_or_class) if inspect.isclass(function_or_class) else {"": function_or_class}


def _functions(members: Iterable[Any]) -> list[FunctionType]:
    functions = []
    for member in members:
        while inspect.isfunction(member):  # through decorators, of which only the user's count
            if not member.__globals__.get("__name__", "").startswith(LIBRARIES):
                functions.append(member)
            member = getattr(member, "__wrapped__", None)
    return functions


def _names_read(function: FunctionType) -> dict[str, Any]:
    """The globals that a function reads, and the variables of the function that made it."""
    used = _names_used(function.__code__)
    found = {name: function.__globals__[name] for name in used if name in function.__globals__}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # it is not assigned yet
            found[name] = cell.cell_contents
    return found


@cache
def _names_used(code: CodeType) -> tuple[str, ...]:
    codes = [code]
    for each in codes:  # and those of its lambdas and comprehensions
        codes += filter(inspect.iscode, each.co_consts)
    return tuple(name for each in codes for name in each.co_names if not name.startswith("__"))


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
def _syntax_digest(functions: tuple[CodeType, ...], constants: tuple[str, ...]) -> str:
    return _hash([*constants, *map(_syntax, functions)])


@cache  # by function, as equal code may stand in an edited file that was imported again
def _uses_digest(functions: tuple[FunctionType, ...], constants: tuple[str, ...]) -> str:
    return _hash([*constants, *(_statements_used(function.__code__) for function in functions)])


def _syntax(code: CodeType) -> str:
    found = _definitions(_source(code)).get((code.co_name, code.co_firstlineno))
    return repr(_plain_tree(found)) if found else code.co_code.hex()


def _statements_used(code: CodeType) -> str:
    """The statements that define a function and the names that it reads, then the names that those read.

    A list, a dict or a tensor counts by the statement that makes it, as its value may change while it runs.
    """
    source = _source(code)
    statements = _statements(source)
    used = [*_definitions(source).get((code.co_name, code.co_firstlineno), [])]
    if "<locals>" not in code.co_qualname:
        used += statements.get(code.co_qualname.partition(".")[0], [])  # its whole class
    for node in used:  # the list grows
        nodes = [each for each in ast.walk(node) if isinstance(each, ast.Name)]
        assigned = {each.id for each in nodes if isinstance(each.ctx, ast.Store)}
        assigned |= {each.arg for each in ast.walk(node) if isinstance(each, ast.arg)}
        for name in (each.id for each in nodes if each.id not in (*assigned, *STOCK, *FRAMEWORK)):
            used += [statement for statement in statements.get(name, []) if statement not in used]
    return repr(_plain_tree(used)) if used else code.co_code.hex()


def _source(code: CodeType) -> str:
    try:
        source = "".join(inspect.findsource(code)[0])
        _definitions(source)
    except (OSError, SyntaxError):  # typed at a prompt
        return ""
    return source


@cache
def _statements(source: str) -> dict[str, list[ast.AST]]:
    """A file's top-level statements, by each name that they define, assign to, or call a method of."""
    found: dict[str, list[ast.AST]] = {}
    variables = set[str]()
    for statement in ast.parse(source).body:
        nodes, names = list[ast.AST]([statement]), list[str]()
        for node in nodes:  # the list grows, but not by the inside of a function or a class
            if isinstance(node, ast.FunctionDef | ast.ClassDef):
                names.append(node.name)
            elif isinstance(node, ast.Import | ast.ImportFrom):
                for alias in node.names:  # each alone, so that importing one more changes nothing
                    alone = ast.ImportFrom(getattr(node, "module", None), [alias], 0)
                    found.setdefault((alias.asname or alias.name).partition(".")[0], []).append(alone)
            elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
                names.append(node.id)
                variables.add(node.id)
            else:
                nodes += ast.iter_child_nodes(node)
                if isinstance(node, ast.Expr) and isinstance(node.value, ast.Call):
                    names += variables & {_root(node.value.func)}
                elif isinstance(getattr(node, "ctx", None), ast.Store | ast.Del):
                    names.append(_root(node))
        for name in dict.fromkeys(names):
            found.setdefault(name, []).append(statement)
    return found


def _root(node: ast.AST) -> str:
    """`a` in `a.b[0].c`."""
    return _root(node.value) if isinstance(node, ast.Attribute | ast.Subscript) else getattr(node, "id", "")


@cache
def _definitions(source: str) -> dict[tuple[str, int], list[ast.AST]]:
    """A file's functions, by name and first line. Several lambdas may share a line."""
    found: dict[tuple[str, int], list[ast.AST]] = {}
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.FunctionDef):
            found[node.name, min([node.lineno, *(each.lineno for each in node.decorator_list)])] = [node]
        elif isinstance(node, ast.Lambda):
            found.setdefault(("<lambda>", node.lineno), []).append(node)
    return found


def _plain_tree(node: Any) -> Any:
    """Nested lists, without docstrings. Empty fields are left out too, as each Python adds some."""
    if isinstance(node, list):
        return [_plain_tree(item) for item in node if not _is_docstring(item)]
    if isinstance(node, ast.Constant):
        return ascii(node.value)
    if isinstance(node, ast.AST):
        fields = {name: _plain_tree(value) for name, value in sorted(ast.iter_fields(node))}
        return [type(node).__name__, {name: value for name, value in fields.items() if value}]
    return node


def _is_docstring(node: Any) -> bool:
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)


@cache
def _text_digest(functions: tuple[CodeType, ...], constants: tuple[str, ...]) -> str:
    """The digest in what release 0.2 saved: of the source's lines, with their docstrings."""
    lines = list(constants)
    for code in functions:
        try:
            source = inspect.getsource(code)
        except OSError:  # typed at a prompt
            source = code.co_code.hex()
        lines += [re.sub(r"\s*#.*", "", line) for line in source.splitlines()]
    return _hash(lines)


def _hash(lines: list[str]) -> str:
    return hashlib.sha256("\n".join(filter(str.strip, lines)).encode()).hexdigest()[:8]


def _is_framework(base: type) -> bool:
    """Whether a class computes no part of the network, or is a library's."""
    return (
        base.__module__.startswith(LIBRARIES) or base in (object, ABC, Generic) or base.__name__ in FRAMEWORK
    )
