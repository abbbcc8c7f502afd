"""Write docs/reference.md from the flags' help and the docstrings: python scripts/write_reference.py"""

import argparse
import inspect
from collections import defaultdict
from dataclasses import is_dataclass
from functools import cached_property
from importlib import import_module
from pathlib import Path
from textwrap import fill, indent
from typing import Any

import vanilla_transformer
from vanilla_transformer import Translator
from vanilla_transformer.cli import build_parser
from vanilla_transformer.inference.translator import BareTranslator

PAGE = Path(__file__).parents[1] / "docs/reference.md"
# Besides those that the package exports
OTHER_NAMES = """
    training.api.Run training.optimizers.optimizer_and_schedule inference.confidence.CheckedTranslation
    inference.translator.Translation data.directions.Direction data.corpus.load_corpus inference.metrics.score
    inference.metrics.bleu_metrics inference.metrics.TranslationMetric explain.explain explain.Trace
    inference.evaluation.evaluate_models inference.evaluation.evaluate_files inference.memory.match.Match
    word_vectors.load_word_vectors errors.UserError
"""
# Other parts of the package call these, but users should not.
INTERNAL = """
    Translator.pipeline Translator.open_memory Translator.translate_whole Memory.prepare Memory.exact
    Memory.similar VanillaTransformerConfig.impossible_token_id VanillaTransformerConfig.check_shape
    VanillaTransformerForConditionalGeneration.prepare_decoder_input_ids_from_labels
    VanillaTransformerTokenizer.added_special_ids inference.confidence.CheckedTranslation.as_row
    data.directions.Direction.reverse
"""
INTRODUCTION = """# Reference

Every command, flag and public Python name. `scripts/write_reference.py` writes this page from the source.
The classes of `vanilla_transformer.layers` are in [the model](model.md#equations).

Results go to standard output, and progress and warnings to standard error. The exit status is 0 for success,
1 for a mistake in the input, 2 for a wrong flag, and 130 after Ctrl-C.
"""


def commands() -> list[str]:
    """Each command's flags, in the order of its help. One that an earlier command has is only named."""
    (subparsers,) = (x for x in build_parser()._actions if isinstance(x, argparse._SubParsersAction))
    parts, first_command = [], dict[str, str]()
    for name, parser in subparsers.choices.items():
        rows, shared = [], defaultdict(list)
        for action in (
            x for group in parser._action_groups for x in group._group_actions if x.dest != "help"
        ):
            row = f"| `{_usage(action)}` | {action.help} |"
            if (first := first_command.setdefault(row, name)) == name:
                rows.append(row)
            else:
                shared[first].append(f"`{_usage(action).split()[0]}`")
        also = [f"As in [`{first}`](#{first}): {', '.join(flags)}." for first, flags in shared.items()]
        table = "\n".join(["| Flag | Meaning |", "|---|---|", *rows])
        parts += [f"### `{name}`", " ".join([parser.description, *also]), table]
    return parts


def _usage(action: argparse.Action) -> str:
    if not action.option_strings:
        return action.dest.upper()
    value = "\\|".join(action.choices) if action.choices else action.metavar or action.dest.upper()
    return action.option_strings[0] + ("" if action.nargs == 0 else f" {value}")


def public_names() -> dict[str, Any]:
    names = {name: getattr(vanilla_transformer, name) for name in vanilla_transformer.__all__}
    del names["__version__"]
    names = {"train": names["train"]} | dict(sorted(names.items()))
    for path in OTHER_NAMES.split():
        module, _, name = path.rpartition(".")
        names[path] = getattr(import_module(f"vanilla_transformer.{module}"), name)
    return names


def describe(path: str, thing: Any) -> str:
    """A class's methods are listed if they are its own, and not one more case of a library's."""
    if not inspect.isclass(thing):
        return f"### `{path}`\n\n```text\n{_entry(thing.__name__, thing)}\n```"
    library = [base for base in thing.__mro__ if not base.__module__.startswith("vanilla_transformer")]
    entries = [inspect.cleandoc(thing.__doc__)]
    if library == [object] and not is_dataclass(thing):
        entries = [f"{thing.__name__}{_parameters(thing)}\n{_indented(thing.__doc__)}"]
    elif library == [tuple, object]:
        entries.append("A named tuple: " + ", ".join(thing._fields))
    ours = (BareTranslator, Translator) if thing is Translator else (thing,)
    for name, member in {name: x for base in ours for name, x in vars(base).items()}.items():
        is_own = not name.startswith("_") and not any(hasattr(base, name) for base in library)
        if (
            is_own
            and f"{path}.{name}" not in INTERNAL.split()
            and (isinstance(member, property | cached_property) or inspect.isroutine(member))
        ):
            entries.append(_entry(f".{name}", getattr(thing, name)))
    return f"### `{path}`\n\n```text\n" + "\n\n".join(entries) + "\n```"


def _entry(name: str, member: Any) -> str:
    heading = name if isinstance(member, property | cached_property) else name + _parameters(member)
    return f"{fill(heading, 110, subsequent_indent=' ' * 8)}\n{_indented(member.__doc__)}"


def _parameters(function: Any) -> str:
    signature = inspect.signature(function)
    bare = [x.replace(annotation=x.empty) for x in signature.parameters.values() if x.name != "self"]
    return str(signature.replace(parameters=bare, return_annotation=signature.empty))


def _indented(docstring: str) -> str:
    return indent(inspect.cleandoc(docstring), "    ")


def reference() -> str:
    python = [describe(path, thing) for path, thing in public_names().items()]
    heading = "## Python\n\nEach name is under `vanilla_transformer`, as is `__version__`."
    return "\n\n".join([INTRODUCTION.strip(), "## Commands", *commands(), heading, *python]) + "\n"


if __name__ == "__main__":
    PAGE.write_text(reference(), encoding="utf-8")
