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
    ["training", "serving"],
    ["sharing", "explain"],
    ["inference"],
    ["documents"],
    ["data"],
    ["model", "runtime"],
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
    del graph[ROOT.name], graph[f"{ROOT.name}.__main__"]  # the two ways in
    return graph


def part(module):
    name = module.split(".")[1]
    return name if (ROOT / name).is_dir() or name in TIER else "model"


def test_each_part_imports_only_those_below_it():
    edges = [(module, other) for module, others in imports().items() for other in others]
    upward = [(a, b) for a, b in edges if part(a) != part(b) and TIER[part(a)] >= TIER[part(b)]]
    assert len(edges) > 200 and upward == []


def test_no_imports_form_a_cycle():
    assert len(list(TopologicalSorter(imports()).static_order())) == len(imports())
