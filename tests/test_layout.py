"""Imports point one way."""

import ast
from graphlib import TopologicalSorter
from importlib.util import resolve_name
from pathlib import Path

import vanilla_transformer

ROOT = Path(vanilla_transformer.__file__).parent
# Each part may import itself and those on lower lines. The modules in the package's root are the model.
TIERS = [
    ["cli"],
    ["app.serving"],
    ["app"],  # the modules in its root
    ["app.pipeline"],
    ["app.documents", "app.memory"],
    ["app.text"],
    ["training"],  # the core starts here
    ["sharing", "explain"],
    ["inference"],
    ["data"],
    ["model"],
    ["runtime"],
    ["errors"],
]
TIER = {part: number for number, parts in enumerate(TIERS) for part in parts}


def imports():
    """For each module, ours that it imports: at the top, inside a function, or only for type checking."""
    paths = {
        ".".join(path.relative_to(ROOT.parent).with_suffix("").parts): path for path in ROOT.rglob("*.py")
    }
    graph = {name.removesuffix(".__init__"): set() for name in paths}
    for name, path in paths.items():
        found = set()
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.ImportFrom):
                base = resolve_name("." * node.level + (node.module or ""), name.rpartition(".")[0])
                found |= {f"{base}.{x.name}" if f"{base}.{x.name}" in graph else base for x in node.names}
            elif isinstance(node, ast.Import):
                found |= {alias.name for alias in node.names}
        graph[name.removesuffix(".__init__")] = found & graph.keys()
    ways_in = {ROOT.name, f"{ROOT.name}.__main__"}  # the first imports a public name only when it is used
    return {name: others - ways_in for name, others in graph.items() if name not in ways_in}


def part(module):
    names = module.split(".")[1:]
    return next((x for x in (".".join(names[:2]), names[0]) if x in TIER), "model")


def test_the_core_never_imports_the_application():
    importers = {module for module, others in imports().items() if any(".app." in f"{x}." for x in others)}
    assert {module.split(".")[1] for module in importers} == {"app", "cli"}


def test_each_part_imports_only_those_below_it():
    edges = [(module, other) for module, others in imports().items() for other in others]
    upward = [(a, b) for a, b in edges if part(a) != part(b) and TIER[part(a)] >= TIER[part(b)]]
    assert len(edges) > 200 and upward == []


def test_no_imports_form_a_cycle():
    assert len(list(TopologicalSorter(imports()).static_order())) == len(imports())
