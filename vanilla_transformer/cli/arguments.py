"""The command line's grammar."""

import argparse
from collections.abc import Callable
from dataclasses import fields
from pathlib import Path
from typing import Any

from ..training.presets import PRESETS
from ..training.settings import TYPES, Settings
from ..version import __version__


class Once(argparse.Action):
    """For a flag that names one file. By default, a second would replace the first without a word."""

    def __call__(self, parser: Any, namespace: Any, value: Any, flag: str | None = None) -> None:
        if getattr(namespace, self.dest) not in (None, value):
            parser.error(f"{flag} takes one value, but was given twice")
        setattr(namespace, self.dest, value)


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("vanilla-transformer", description="The original Transformer.")
    parser.add_argument("--version", action="version", version=f"%(prog)s {__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, about: str, model: bool = True) -> argparse.ArgumentParser:
        # Without abbreviations, a new flag can never break a command that works today.
        added = commands.add_parser(name, help=about, description=about, allow_abbrev=False)
        if model:
            added.add_argument(
                "--model", action=Once, required=name != "evaluate", help="a folder or a Hub id"
            )
        return added

    train = command("train", "Train a model. The same command again resumes it.", model=False)
    _add_data(train)
    _add_training(train)

    translate = command("translate", "Translate a document, or one line out for each line in.")
    translate.add_argument("text", nargs="*", help="what to translate; by default, standard input")
    translate.add_argument("--input", type=Path, action="append", metavar="FILE", help="translate this file")
    translate.add_argument(
        "--encoding", default="utf-8", help="encoding of the input and the glossary (default: utf-8)"
    )
    translate.add_argument(
        "--glossary",
        action=Once,
        type=Path,
        metavar="FILE",
        help="terms and the translations that they must get",
    )
    add = translate.add_mutually_exclusive_group().add_argument
    about = "write --input here, whole: PO, XLIFF, SRT, WebVTT, Markdown, HTML or plain text"
    add("--output", action=Once, type=Path, metavar="FILE", help=about)
    add("--jsonl", action="store_true", help="print each line's translation, confidence and warnings")
    add(
        "--n-best", type=positive, metavar="N", help="print each line's N best, with scores, as one JSON list"
    )
    _add_direction(translate)
    _add_search(translate)

    evaluate = command("evaluate", "Score a model on a corpus, or score files, with BLEU and chrF.")
    _add_data(evaluate, required=False)
    evaluate.add_argument("--split", help="the split to score (default: test, or else validation)")
    evaluate.add_argument(
        "--hypotheses", action=Once, type=Path, metavar="FILE", help="translations to score"
    )
    evaluate.add_argument(
        "--references", type=Path, action="append", metavar="FILE", help="references; repeat it for several"
    )
    evaluate.add_argument(
        "--baseline",
        action=Once,
        metavar="MODEL",
        help="test the difference in BLEU from this model, or with --hypotheses from this file",
    )
    evaluate.add_argument(
        "--output", action=Once, type=Path, metavar="FILE", help="write the translations here"
    )
    evaluate.add_argument("--json", action="store_true", help="print the result as JSON")
    _add_search(evaluate)

    data = command("data", "Show what would be read from a corpus, and what is skipped.", model=False)
    _add_data(data)
    data.add_argument("--split", help="show only this split")
    _add_clean(data)
    printed = data.add_mutually_exclusive_group()
    printed.add_argument("--jsonl", action="store_true", help="print every non-empty pair as JSON Lines")
    printed.add_argument("--dropped", action="store_true", help="print the pairs that --clean drops, and why")

    explain = command("explain", "Show one sentence going through a model, on a page.")
    explain.add_argument("text", help="the sentence")
    explain.add_argument(
        "--output", action=Once, type=Path, required=True, metavar="PAGE.html", help="the page to write"
    )
    explain.add_argument(
        "--beams",
        type=positive,
        metavar="N",
        help="translations that the search keeps (default: the model's)",
    )
    _add_direction(explain)
    _add_device(explain)

    export = command("export", "Write a model for another runtime.")
    export.add_argument("--to", required=True, choices=["marian", "ctranslate2"], help="the runtime")
    export.add_argument("--output", action=Once, type=Path, required=True, metavar="DIR", help="a new folder")
    export.add_argument(
        "--quantization", choices=["int8"], help="for ctranslate2: smaller and faster weights"
    )
    about = "for ctranslate2: learn from this corpus which words each word can lead to, and score only those"
    export.add_argument("--lexicon", action="append", metavar="DATA", help=about)
    _add_reading(export.add_argument_group("reading the lexicon's corpus").add_argument)

    serve = command("serve", "Serve a page for translating, and LibreTranslate's HTTP API.")
    serve.add_argument(
        "--host",
        default="127.0.0.1",
        help="address to listen on (default: 127.0.0.1, for this computer alone)",
    )
    serve.add_argument(
        "--port", type=int, default=5000, help="port to listen on (default: 5000); 0 takes a free one"
    )
    about = "refuse requests without this key (default: the variable VANILLA_TRANSFORMER_API_KEY, or none)"
    serve.add_argument("--api-key", metavar="KEY", help=about)
    about = "terms and the translations that they must get"
    serve.add_argument("--glossary", action=Once, type=Path, metavar="FILE", help=about)
    _add_search(serve)

    push = command("push", "Upload a model's folder to the Hub.")
    push.add_argument("--repo", required=True, metavar="USER/NAME", help="the repository, new or yours")
    push.add_argument("--private", action="store_true", help="make the repository private")
    return parser


def positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"must be a whole number from 1, not {text!r}")
    return int(text)


def _add_data(parser: argparse.ArgumentParser, required: bool = True) -> None:
    add = parser.add_argument_group("data").add_argument
    add(
        "--data",
        action="append",
        required=required,
        help="a Hub id, a folder, a file, the prefix of two files, or `sample`; repeat it for several",
    )
    add("--source", metavar="LANGUAGE", help="code of the language to read, such as en")
    add("--target", metavar="LANGUAGE", help="code of the language to write, such as de or de,fr")
    _add_reading(add)


def _add_reading(add: Callable[..., Any]) -> None:
    add("--data-config", metavar="NAME", help="a Hub dataset's config, such as de-en")
    add("--source-column", metavar="NAME", help="the source's column, if it is not named after its language")
    add("--target-column", metavar="NAME", help="the target's column, likewise")
    add("--quotes", choices=["literal", "csv"], help="whether a TSV file's quotes are text or enclose cells")
    add("--encoding", default="utf-8", help="encoding of the files (default: utf-8)")


def _add_clean(parser: argparse.ArgumentParser) -> None:
    about = "drop training pairs that are duplicates, copies, in another language or misaligned"
    parser.add_argument("--clean", action="store_true", help=about)


def _add_direction(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("direction, for a model that has several").add_argument
    add("--source", action=Once, metavar="LANGUAGE", help="code of the language to read")
    add("--target", action=Once, metavar="LANGUAGE", help="code of the language to write")


def _add_search(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("search").add_argument
    add(
        "--beams",
        type=positive,
        metavar="N",
        help="translations that the search keeps (default: the model's); 1 is greedy",
    )
    add(
        "--length-penalty",
        type=float,
        metavar="ALPHA",
        help="higher favours longer translations (default: the model's)",
    )
    add("--batch-size", type=positive, metavar="N", help="sentences worked on together")
    _add_device(parser)
    _add_attention(parser)


def _add_device(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--device", choices=["cpu", "cuda", "mps"], help="where to compute (default: a GPU if there is one)"
    )


def _add_attention(parser: argparse.ArgumentParser) -> None:
    about = "eager is the equation in layers.py; the default, sdpa, is PyTorch's kernel unless that is edited"
    parser.add_argument("--attn-implementation", choices=["sdpa", "eager"], help=about)


def _add_training(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--output", action=Once, type=Path, required=True, metavar="DIR", help="where the model is saved")
    add(
        "--preset",
        choices=PRESETS,
        default="small",
        help="model and recipe (default: small); base and big are the paper's",
    )
    add(
        "--settings",
        type=Path,
        action="append",
        metavar="FILE",
        help="recipe settings in TOML or JSON, or a run.json",
    )
    add("--from", action=Once, dest="from_model", metavar="MODEL", help="fine-tune this model")
    add("--both-directions", action="store_true", help="also translate from --target to --source")
    add(
        "--monolingual",
        type=Path,
        action="append",
        metavar="FILE",
        help="back-translate this text in a target language, and train on it too",
    )
    _add_clean(parser)
    add("--test", action="store_true", help="also score the test split at the end")
    add("--save-every", type=positive, metavar="N", help="updates between checkpoints (default: 5 minutes)")
    add("--micro-batch-tokens", type=positive, metavar="N", help="most tokens that a process takes at once")
    add(
        "--precision",
        choices=["no", "bf16", "fp16"],
        help="mixed precision (default: bf16 on a GPU that has it, or with --minutes on such a CPU)",
    )
    _add_device(parser)
    _add_attention(parser)
    add("--tracker", action="append", metavar="NAME", help="also log to this, such as tensorboard or wandb")
    add("--license", metavar="ID", help="the licence to state on the model card, such as cc-by-4.0")
    add("--push-to-hub", metavar="USER/NAME", help="upload the finished model")
    add("--private", action="store_true", help="make that repository private")
    recipe = parser.add_argument_group("recipe (each overrides the preset and the settings file)")
    for spec in fields(Settings):
        kind, about = TYPES[spec.name], spec.metadata["about"]
        if kind is str:
            recipe.add_argument(_flag(spec.name), choices=spec.metadata["allowed"], help=about)
        else:
            recipe.add_argument(_flag(spec.name), type=kind, metavar="N" if kind is int else "X", help=about)


def flags_by_keyword() -> dict[str, str]:
    """The flag for each of the names that the library's messages put in backticks."""
    options = (
        "attn_implementation baseline batch_size device license micro_batch_tokens output precision preset"
    )
    options += " private push_to_hub save_every source target test tracker both_directions clean monolingual"
    options += " lexicon glossary host port"
    return {name: _flag(name) for name in [*TYPES, *options.split()]} | {"from_model": "--from"}


def _flag(keyword: str) -> str:
    return "--" + keyword.replace("_", "-")
