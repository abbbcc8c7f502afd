"""Train a model. The same command again resumes it."""

import logging
from argparse import ArgumentParser, BooleanOptionalAction, Namespace
from dataclasses import fields
from pathlib import Path

from ..runtime.console import print_scores
from ..training.presets import PRESETS
from ..training.settings import LENGTHS, TYPES, Settings
from .options import Once, add_attention, add_clean, add_data, add_device, add_reading, flag, positive

logger = logging.getLogger(__name__)
# Each group of the settings' flags, by its first setting
SETTING_GROUPS = {
    "d_model": "the model (this group and the later ones override the preset and the settings file)",
    "steps": "stopping early, and batches",
    "optimizer": "the optimiser",
    "dropout": "the loss, and guards against overfitting",
    "beams": "the saved model's search",
}


def add_arguments(parser: ArgumentParser) -> None:
    parser.usage = "%(prog)s --data DATA --source LANGUAGE --target LANGUAGE --output DIR [flags]"
    add = add_common = parser.add_argument_group("most runs need only these").add_argument
    add_data(add, required=False)
    add("--output", action=Once, type=Path, required=True, metavar="DIR", help="where the model is saved")
    about = "default: small, or medium for 150,000 pairs with a GPU or ten hours; base is the paper's"
    add("--preset", choices=PRESETS, help=about)
    add("--from", action=Once, dest="from_model", metavar="MODEL", help="fine-tune this model")
    add("--test", action="store_true", help="also score the test split at the end")
    add("--push-to-hub", metavar="USER/NAME", help="upload the finished model, by default for all to see")
    add("--private", action="store_true", help="make that repository private")
    add_reading(parser)

    add = parser.add_argument_group("what to learn from").add_argument
    add_clean(add)
    add("--both-directions", action="store_true", help="also translate from --target to --source")
    about = "settings in TOML or JSON, or a run.json"
    add("--settings", type=Path, action="append", metavar="FILE", help=about)
    add("--revision", metavar="REV", help="the branch, tag or commit of the --from model on the Hub")
    about = "go on from this finished run, to a greater --steps, --epochs or --minutes in all"
    add("--continue", action=Once, dest="continue_from", metavar="RUN", help=about)
    about = "train on this model's translations of --data and --monolingual; several are an ensemble"
    add("--teacher", action="append", metavar="MODEL", help=about)
    about = "also train on this text, which is back-translated, or translated by --teacher"
    add("--monolingual", type=Path, action="append", metavar="FILE", help=about)

    add = parser.add_argument_group("hardware").add_argument
    add_device(add)
    about = "mixed precision (default: bf16 where the device has it and it is faster)"
    add("--precision", choices=["no", "bf16", "fp16"], help=about)
    about = "compile the update with torch.compile (default: only if the launcher has a dynamo_backend)"
    add("--compile", action=BooleanOptionalAction, help=about)
    add("--micro-batch-tokens", type=positive, metavar="N", help="most tokens that a process takes at once")
    add_attention(add)

    add = parser.add_argument_group("what is saved").add_argument
    add("--save-every", type=positive, metavar="N", help="updates between checkpoints (default: 5 minutes)")
    add("--keep-checkpoints", type=positive, metavar="N", help="how many stay after the run (default: 1)")
    add("--tracker", action="append", metavar="NAME", help="also log to this, such as tensorboard or wandb")
    add("--license", metavar="ID", help="the licence to state on the model card, such as cc-by-4.0")

    for spec in fields(Settings):
        if spec.name in SETTING_GROUPS:
            add = parser.add_argument_group(SETTING_GROUPS[spec.name]).add_argument
        kind, about = TYPES[spec.name], spec.metadata["about"]
        value = {"type": kind, "metavar": "N" if kind is int else "X"}
        value = {"choices": spec.metadata["allowed"]} if kind is str else value
        (add_common if spec.name in LENGTHS else add)(flag(spec.name), help=about, **value)


def run(args: Namespace) -> None:
    from ..training.api import train

    keywords = {name: value for name, value in vars(args).items() if name not in ("command", "command_line")}
    result = train(**keywords, command=args.command_line)
    if not result.is_main:
        return
    teacher = result.record["teacher"]
    for split, scores in result.scores.items():
        before = result.record["parent_scores"].get(split, {})
        for name, each in scores.get("directions", {"": scores}).items():
            direction = f", {each['source']} to {each['target']}" if name else ""
            direction += ", agreement with the teacher" if teacher.get("is_agreement") else ""
            print_scores(each, " + ".join(args.data or [result.record["data"]["name"]]), split + direction)
            if parent := before.get("directions", {"": before}).get(name):
                print(f"Parent: BLEU {parent['bleu']:.2f}, chrF {parent['chrf']:.2f}")
    first = result.bare.directions[0]
    translations = result.bare.translate_whole(result.examples, **first._asdict())
    for text, translation in zip(result.examples, translations, strict=True):
        print(f"{first.source}: {text}\n{first.target}: {translation}")
    if teacher:
        from ..training.distillation import side_by_side

        print(side_by_side(teacher))
    logger.info("The model is in %s.", result.output)
    if result.url:
        print(result.url)
